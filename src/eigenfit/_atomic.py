"""Replacing a file in one step, so that a failed run leaves the old one whole."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

_OWNER_ONLY, _AS_THE_UMASK_ALLOWS = 0o600, 0o666


@contextmanager
def atomic_write(path: str | os.PathLike[str], private: bool = False) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces `path` once the block ends without error.

    A `private` file is for its owner alone, from the moment that it is created. Otherwise an
    existing file keeps its permissions. A symbolic link is followed. Devices and pipes, such as
    /dev/stdout, cannot be replaced and are written directly.
    """
    name = os.fspath(path)
    if is_stream(name):
        with _naming_the_file(name), open(name, "ab") as stream:  # This respects a shell's ">>".
            yield stream
        return
    with _naming_the_file(name), _temporary_beside(name, private) as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        stream.close()
        os.replace(stream.name, os.path.realpath(name))


def check_writable(name: str) -> None:
    """Raise what `atomic_write` would raise on opening this file, and change nothing."""
    if not is_stream(name):
        with _temporary_beside(name, private=True):
            pass


def is_stream(name: str) -> bool:
    """Whether this is a device, a pipe or an open descriptor, even one that leads to a file."""
    absolute = os.path.abspath(name)
    return (
        absolute in ("/dev/stdout", "/dev/stderr")
        or absolute.startswith(("/dev/fd/", "/proc/self/fd/"))
        or (os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name))
    )


@contextmanager
def _temporary_beside(name: str, private: bool) -> Iterator[BinaryIO]:
    """A new file with the permissions that `name` is to have. It is removed unless it is moved."""
    target = os.path.realpath(name)
    if os.path.isdir(target) or name.endswith(os.sep):
        raise IsADirectoryError(f"Cannot write {name}: it is a folder. Give a file name.")
    exists = os.path.exists(target)
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {name}: the file is read-only.")

    temporary = os.path.join(os.path.dirname(target), f".eigenfit-{os.urandom(6).hex()}.tmp")
    mode = _OWNER_ONLY if private or exists else _AS_THE_UMASK_ALLOWS
    try:
        with _create(temporary, mode, name) as stream:
            if exists and not private:
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield stream
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _create(temporary: str, mode: int, name: str) -> BinaryIO:
    try:
        return open(temporary, "xb", opener=partial(os.open, mode=mode))
    except FileNotFoundError:
        raise FileNotFoundError(f"Cannot write {name}: its folder does not exist.") from None
    except OSError as error:
        raise type(error)(f"Cannot write {name}: {error.strerror}.") from None


@contextmanager
def _naming_the_file(name: str) -> Iterator[None]:
    """A failed write names no file, and a failed replacement names the temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or error.filename2:
            raise OSError(error.errno, error.strerror, name) from None
        raise
