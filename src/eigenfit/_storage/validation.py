"""Whether a model is as its classes declare, in the terms of `_state.py`.

The checksum finds accidents. This finds files that were edited, before their arrays reach compiled
loops that check no bounds.
"""

import dataclasses
import inspect
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import numpy as np

from eigenfit._certify.certificate import certificate_of
from eigenfit._common import Array
from eigenfit._state import MAY_BE_UNSET, Sizes, Stored, require

_ACCEPTED: dict[Any, Any] = {float: Real, int: Integral, bool: bool | np.bool_, Any: object}


@cache  # A wide table's encoder holds thousands of instances.
def parameters(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


@cache
def declared_fields(cls: type) -> dict[str, Any]:
    """The annotation of each stored field, with those of base classes first."""
    if dataclasses.is_dataclass(cls):
        return {field.name: field.type for field in dataclasses.fields(cls)}
    hints: dict[str, Any] = dict.fromkeys(parameters(cls), Any)
    for base in reversed(cls.__mro__):
        annotations = inspect.get_annotations(base).items()
        hints |= {name: hint for name, hint in annotations if name.endswith("_")}
    return hints


def validate(instance: Stored, inherited: Sizes) -> None:
    """Raise a ValueError that names the first field that is missing or does not fit."""
    cls: type = type(instance)
    sizes, fields = dict(inherited), vars(instance)
    for name, hint in declared_fields(cls).items():
        if name in fields:
            _check_value(fields[name], hint, name, sizes)
        elif not _may_be_unset(cls, name):
            raise ValueError(f"the model lacks {name}")
    for base in reversed(cls.__mro__):
        if "_check_state" in vars(base):
            vars(base)["_check_state"](instance, sizes)
    for name, part, sizes_of_part in instance._dependent_parts(sizes):
        _check_value(part, Stored, name, sizes_of_part)
    if certificate := certificate_of(instance):
        validate(certificate, {})


def _may_be_unset(cls: type, name: str) -> bool:
    """An attribute may be left to its class's default."""
    has_default = hasattr(cls, name) and not inspect.ismethoddescriptor(getattr(cls, name))
    return has_default or MAY_BE_UNSET in getattr(declared_fields(cls)[name], "__metadata__", ())


def _check_value(value: Any, hint: Any, name: str, sizes: Sizes) -> None:
    origin, arguments = get_origin(hint), get_args(hint)
    require(_has_type(value, hint), name)
    if origin is Annotated:
        _check_value(value, arguments[0], name, sizes)
        is_left_out = value is None and arguments[0] is not Any  # as the annotation allows
        require(is_left_out or all(rule(value, sizes) for rule in arguments[1:]), name)
    elif origin in (Union, UnionType):
        _check_value(value, next(each for each in arguments if _has_type(value, each)), name, sizes)
    elif origin in (list, tuple):
        for item in value:
            _check_value(item, arguments[0], name, sizes)
    elif origin is dict:
        for key, item in value.items():
            _check_value(key, arguments[0], name, sizes)
            _check_value(item, arguments[1], name, sizes)
    elif hint is not Any and isinstance(value, Stored):
        validate(value, sizes)


def _has_type(value: Any, hint: Any) -> bool:
    """Whether the value is of the annotated type, whatever it holds."""
    origin = get_origin(hint) or hint
    if origin is Annotated:
        return _has_type(value, get_args(hint)[0])
    if origin in (Union, UnionType):
        return any(_has_type(value, option) for option in get_args(hint))
    if hint == Array:
        return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return value is None if hint is None else isinstance(value, _ACCEPTED.get(origin, origin))
