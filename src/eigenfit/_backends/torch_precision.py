"""Full float32 products, whatever the calling program has asked of torch.

TF32 and autocast keep about three digits, and a kernel solve magnifies that error many times.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

_LIBRARIES: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
_SWITCHES = [library.matmul for library in _LIBRARIES]

# The switches are process-wide and fits may overlap, so the last one out restores them.
_lock = threading.Lock()
_users = 0
_restore: Callable[[], None] | None = None


@contextmanager
def full_precision(device_type: str) -> Iterator[None]:
    global _users, _restore
    with _lock:
        _restore = _restore or _switch_off()
        _users += 1
    try:
        with torch.autocast(device_type, enabled=False):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users and _restore:
                _restore()
                _restore = None


def _switch_off() -> Callable[[], None] | None:
    """Turn reduced precision off. If it was on, return a way to turn it on again."""
    previous = [switch.fp32_precision for switch in _SWITCHES]
    if set(previous) <= {"none", "ieee"}:
        return None
    # Torch has an older setting for the same thing, and raises while the two disagree.
    for switch in _SWITCHES:
        switch.fp32_precision = "ieee"
    legacy_setting = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")

    def restore() -> None:
        torch.set_float32_matmul_precision(legacy_setting)
        for switch, value in zip(_SWITCHES, previous, strict=True):
            switch.fp32_precision = "none"  # "none" inherits the parent's setting.
            if switch.fp32_precision != value:
                switch.fp32_precision = value

    return restore
