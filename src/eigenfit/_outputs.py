"""The one rule that decides whether a path may be written."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from eigenfit._atomic import check_writable, is_stream

AnyPath: TypeAlias = str | os.PathLike[str]


class OutputKind(NamedTuple):
    """What messages call a kind of output, and a test of whether a file holds one."""

    description: str
    is_held_by: Callable[[str], bool]


def _starts_with(pattern: bytes, path: str) -> bool:
    with open(path, "rb") as stream:
        return re.match(pattern, stream.read(4096), re.DOTALL) is not None


MODEL = OutputKind(
    "an eigenfit model", partial(_starts_with, rb'.{8}\{"__metadata__":\{"eigenfit":')
)
REPORT = OutputKind(
    "an eigenfit report", partial(_starts_with, rb"\s*<!DOCTYPE html>.*<title>Model report")
)
# ONNX has no magic number. A file starts with the field ir_version, and then the next field's tag.
GRAPH = OutputKind(
    "an ONNX graph", partial(_starts_with, rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]")
)


def check_outputs(
    outputs: Sequence[tuple[AnyPath, OutputKind]], inputs: Sequence[AnyPath] = ()
) -> None:
    """Refuse an output that cannot be written, or whose writing would destroy something.

    An output may not be an input, lie in an input folder, or share its path with another output.
    It may replace only an empty file or a file of its own kind. Call this before any work.
    """
    input_files = {
        identity: os.fspath(path) for path in inputs for identity in _identities_below(path)
    }
    earlier_outputs = set()
    for path, kind in outputs:
        name, target = os.fspath(path), Path(os.path.realpath(path))
        if os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name)):
            continue  # A device or a pipe holds nothing that could be lost.
        for place in (target, *target.parents):
            if (source := input_files.get(_identity(place))) is None:
                continue
            if os.path.isdir(source):
                raise ValueError(
                    f"{name} belongs to the input folder {source}. Write it elsewhere."
                )
            raise ValueError(f"{name} is also an input. Give the output another name.")
        if _identity(target) in earlier_outputs:
            raise ValueError(f"{name} is also another output. Give each its own name.")
        earlier_outputs.add(_identity(target))
        check_writable(name)
        replaces_content = target.exists() and not is_stream(name) and target.stat().st_size > 0
        if replaces_content and not kind.is_held_by(name):
            raise FileExistsError(
                f"{name} exists and is not {kind.description}, so it is not replaced. Give the "
                "output another name, or delete that file first."
            )


def _identity(path: AnyPath) -> tuple[int, int] | str:
    """What all names of a file share, whether they differ by links or by letter case."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _identities_below(path: AnyPath) -> Iterator[tuple[int, int] | str]:
    """The identity of a path, and of everything that it holds or links to if it is a folder."""
    seen, pending = set(), [path] if os.path.exists(path) else []
    while pending:
        if (identity := _identity(entry := pending.pop())) not in seen:
            seen.add(identity)
            yield identity
            if os.path.isdir(entry):
                pending += Path(entry).iterdir()
