"""The memory that Linux's control groups leave to this process, as in a container or a job."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# By file system: the limit's file, the usage's file, and the prefix of totals in memory.stat.
_NAMES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def free_bytes(process_usage: int) -> Iterator[int]:
    """The bytes left under each limit. `process_usage` is used if a group states none."""
    for kind, folder in _groups():
        limit_name, usage_name, prefix = _NAMES[kind]
        if not (limit := _read(folder / limit_name)).isdecimal():  # absent, or "max"
            continue
        usage = _read(folder / usage_name)
        pairs = re.findall(r"^(\w+) (\d+)$", _read(folder / "memory.stat"), re.MULTILINE)
        sizes = {name: int(size) for name, size in pairs}
        # The use includes cached files, which the kernel drops before it kills anything.
        cached = sum(sizes.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
        # Version 1 also reports limits of parent groups that a container cannot see.
        lowest = min(int(limit), sizes.get("hierarchical_memory_limit", int(limit)))
        yield lowest - (int(usage) - cached if usage.isdecimal() else process_usage)


def _groups() -> Iterator[tuple[str, Path]]:
    """The file system and folder of this process's group, and of each visible one above it."""
    paths = {}
    for controllers, path in re.findall(r"^\d+:(.*?):(.*)$", _read(_PROCESS / "cgroup"), re.M):
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, point, kind, options in re.findall(mounts, _read(_PROCESS / "mountinfo"), re.M):
        if kind in paths and (kind == "cgroup2" or "memory" in options.split(",")):
            # A container may see only its own part of the tree, mounted as if it were the whole.
            below = PurePosixPath()
            with suppress(ValueError):
                below = paths[kind].relative_to(_unescaped(root))
            for group in (below, *below.parents):
                yield kind, Path(_unescaped(point), group)


def _unescaped(field: str) -> str:
    """The list of mounts writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:  # not Linux, or no such controller
        return ""
