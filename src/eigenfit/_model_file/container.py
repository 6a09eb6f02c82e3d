"""The file around a model: safetensors, with a version and a checksum in its header."""

import hashlib
import json
import os
from typing import Any

import safetensors.numpy

import eigenfit
from eigenfit import _schema
from eigenfit._atomic import atomic_write
from eigenfit._common import Array

# One metadata entry, since safetensors writes several in an order that varies from run to run.
_KEY = "eigenfit"
_OPENING = b'{"__metadata__":{"eigenfit":'
_LONGEST_HEADER = 100_000_000  # safetensors reads no more

Path = str | os.PathLike[str]


def write_file(path: Path, tree: Any, tensors: dict[str, Array], private: bool = True) -> None:
    header = {"format": _schema.FORMAT, "release": eigenfit.__version__, "model": tree}
    header["checksum"] = _checksum(header, tensors)
    text = _compact(header)
    if len(json.dumps(text)) + 200 * len(tensors) > _LONGEST_HEADER:
        raise ValueError(
            "Cannot save the model: its lists and text exceed 100 MB. Give long lists as NumPy "
            "arrays, or use pickle."
        )
    content = safetensors.numpy.save(tensors, {_KEY: text})
    with atomic_write(path, private) as stream:
        stream.write(content)


def read_file(path: Path) -> tuple[Any, dict[str, Array], int]:
    """The model's tree, its tensors and its format, as they were written."""
    name = os.fspath(path)
    if not os.path.exists(name):
        raise FileNotFoundError(f"{name} does not exist.")
    if not os.path.isfile(name):
        raise ValueError(f"{name} is a folder, a pipe or a device, not an eigenfit model file.")
    with open(name, "rb") as stream:
        start = stream.read(8 + len(_OPENING))

    header = None
    try:
        with safetensors.safe_open(name, "numpy") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            version = header["format"]
            known = type(version) is int and 1 <= version <= _schema.FORMAT
            names = file.keys() if known else []
            tensors = {key: file.get_tensor(key) for key in names}
        intact = header.pop("checksum", None) == _checksum(header, tensors)
    except Exception as error:  # safetensors raises its own errors, and NumPy's for odd types.
        if header is None and start[8:] != _OPENING:
            raise _foreign(name, start) from None
        raise damaged(name, "it is cut short, or its header is corrupt") from error

    if type(version) is int and version > _schema.FORMAT:
        raise ValueError(
            f"{name} has format {version}, from a newer release. eigenfit {eigenfit.__version__} "
            f"reads up to format {_schema.FORMAT}. Upgrade eigenfit to open it."
        )
    if not (intact and known):
        raise damaged(name, "its checksum does not match")
    return header.get("model"), tensors, version


def damaged(path: Path, cause: str) -> ValueError:
    cause = repr(cause)[1:-1] if not cause.isprintable() else cause
    return ValueError(
        f"{os.fspath(path)} is damaged: {cause[:300].rstrip('.')}. Copy the file again, or save "
        "the model anew."
    )


def _foreign(name: str, start: bytes) -> ValueError:
    if not start:
        return damaged(name, "it is empty")
    pickled = start[:2] in (b"\x80\x03", b"\x80\x04", b"\x80\x05")
    hint = "It looks like a pickle, which is never loaded here. " if pickled else ""
    return ValueError(
        f"{name} is not an eigenfit model file. {hint}Give a file that eigenfit.save or "
        "'eigenfit fit' wrote."
    )


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _checksum(header: dict[str, Any], tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(_compact(header).encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(_compact([key, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
