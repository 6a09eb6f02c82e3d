"""How much memory this process can still get, and arrays that start on a cache line."""

import math
from collections.abc import Callable

import numpy as np
import psutil
from numpy.typing import DTypeLike

from eigenfit._backends import cgroups
from eigenfit._common import Array


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike, make: Callable = np.empty) -> Array:
    """An array that starts on a cache line. A vector load across two lines takes twice as long."""
    size = math.prod(shape)
    buffer = make(size + 16, dtype)
    start = -buffer.__array_interface__["data"][0] % 64 // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


def aligned_copy(array: Array, dtype: DTypeLike) -> Array:
    out = aligned_empty(array.shape, dtype)
    out[...] = array
    return out


def free_host_memory() -> int:
    """The least of what the machine, its control groups and ``ulimit -v`` leave, in bytes."""
    process = psutil.Process()
    used = process.memory_info()
    limits = [psutil.virtual_memory().available, *cgroups.free_bytes(used.rss)]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - used.vms)
    return max(0, min(limits))


def require_memory(needed: float, free: int, job: str, remedy: str) -> None:
    """Refuse a job that would get the process killed."""
    if needed > free:
        sizes = f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
        raise NotEnoughMemory(f"{job} needs about {sizes}.", remedy)


class NotEnoughMemory(MemoryError, ValueError):
    """Options that ask for more memory than there is: callers may catch either kind.

    Its arguments are the cause and the remedy.
    """

    def __str__(self) -> str:
        return " ".join(self.args)
