"""Numba's cache on disk, made optional: it only saves time, so its faults must not stop a fit."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba


@cache
def _sources() -> str:
    """A digest of the files whose code and constants are inlined into compiled loops."""
    folder = Path(__file__).parent
    files = sorted([*folder.glob("numba_*.py"), *folder.glob("profiles.py")])
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _CheckedEntries:
    """Numba's files of one function, where each entry carries its own key and a checksum.

    Numba numbers the files and takes no lock. Two processes that save at once can pick the same
    number, and the index then names the other's code. Such an entry is a miss, and is replaced.
    """

    def __init__(self, files: Any, dumps: Callable[[Any], bytes]) -> None:
        self._files = files
        self._dumps = dumps
        self.flush = files.flush

    def save(self, key: Any, code: Any) -> None:
        # Numba watches only a loop's own file, and would run stale code after an upgrade.
        key = key, _sources()
        entry = self._dumps((key, code))
        self._files.save(key, (sha256(entry).digest(), entry))

    def load(self, key: Any) -> Any:
        key = key, _sources()
        checksum, entry = self._files.load(key) or (None, b"")
        if checksum != sha256(entry).digest():
            return None
        saved_key, code = pickle.loads(entry)
        return code if saved_key == key else None


def _optional_cache(function: Callable) -> Any:
    from numba.core.caching import FunctionCache
    from numba.core.serialize import dumps

    def emptied_on_error(method: Callable) -> Callable:
        def guarded(*arguments: Any) -> Any:
            try:
                return method(*arguments)
            except Exception:  # Unpickling a damaged file can fail in any way.
                with suppress(OSError):
                    entries.flush()
                return None

        return guarded

    disk: Any = FunctionCache(function)
    disk._cache_file = entries = _CheckedEntries(disk._cache_file, dumps)
    disk.load_overload = emptied_on_error(disk.load_overload)
    disk.save_overload = emptied_on_error(disk.save_overload)
    return disk


def cached_njit(function: Callable, **options: Any) -> Callable:
    """As ``numba.njit(function, cache=True, **options)``."""
    dispatcher = numba.njit(function, **options)
    # This fails if no folder can be written, or if this version of numba has other internals.
    with suppress(RuntimeError, ImportError, AttributeError, TypeError):
        dispatcher._cache = _optional_cache(function)
    return dispatcher
