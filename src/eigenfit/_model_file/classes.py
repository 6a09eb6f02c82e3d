"""The classes that a model file may hold, and how each is taken apart and put together.

A file names a class of `_schema.SCHEMA` or one of a few of scikit-learn's. Nothing else is built.
"""

import inspect
from collections.abc import Iterator
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from sklearn import model_selection
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from eigenfit import _schema
from eigenfit._certify.certificate import Certificate, certificate_of
from eigenfit._common import Array
from eigenfit._estimators.base import Estimator

TRANSFORMERS = (PolynomialFeatures, SplineTransformer)
_REPEATED = (model_selection.RepeatedKFold, model_selection.RepeatedStratifiedKFold)
_SPLITTERS = (
    *_REPEATED,
    model_selection.GroupKFold,
    model_selection.GroupShuffleSplit,
    model_selection.KFold,
    model_selection.LeaveOneGroupOut,
    model_selection.LeaveOneOut,
    model_selection.LeavePGroupsOut,
    model_selection.LeavePOut,
    model_selection.PredefinedSplit,
    model_selection.ShuffleSplit,
    model_selection.StratifiedGroupKFold,
    model_selection.StratifiedKFold,
    model_selection.StratifiedShuffleSplit,
    model_selection.TimeSeriesSplit,
)
_FOREIGN = {cls.__name__: cls for cls in (*_SPLITTERS, *TRANSFORMERS)}

#: Time or memory grows with these, while the file does not.
MOST_DEGREE, MOST_KNOTS = 1000, 4000


def stored_name(cls: type) -> str:
    """What a file calls the class, or "" if it may not hold one. A subclass may be any code."""
    return vars(cls).get("_stored_as", cls.__name__ * (cls in _FOREIGN.values()))


def fields_of(name: str, instance: Any) -> dict[str, Any]:
    if name in _schema.SCHEMA:
        stored = dict(instance._for_file())
        if isinstance(stored.get("certificate_"), Certificate) and not certificate_of(instance):
            del stored["certificate_"]  # A shallow copy has that of its original.
        keys = sorted(stored, key=lambda key: (key.endswith("_"), key))
        return {key: stored[key] for key in keys if _takes(name, key)}
    if isinstance(instance, _REPEATED):
        return {
            "n_splits": instance.get_n_splits() // instance.n_repeats,
            "n_repeats": instance.n_repeats,
            "random_state": instance.random_state,
        }
    cls: type = type(instance)
    fields = {key: getattr(instance, key) for key in _parameters(cls)}
    if not isinstance(instance, TRANSFORMERS):
        return fields
    # Their private attributes differ between releases of scikit-learn, so loading refits them.
    if hasattr(instance, "bsplines_"):
        fields["knots_"] = np.transpose([spline.t for spline in instance.bsplines_])
    elif hasattr(instance, "n_features_in_"):
        fields["row_"] = np.zeros((1, instance.n_features_in_))
    if fields.keys() & {"knots_", "row_"}:
        _check_size(instance, fields.get("knots_", ()))
    return fields


def build(name: str, fields: dict[str, Any], format: int) -> Any:
    """The inverse of `fields_of`, for a file of this format."""
    name = _schema.REPLACED.get(name, name)
    if name in _schema.SCHEMA:
        _schema.upgrade(name, fields, format)
        cls = _schema.find_class(name)
        lacking = set(_parameters(cls)) - set(fields)
        if odd := lacking | {key for key in fields if not _takes(name, key)}:
            raise ValueError(f"{name} lacks or does not take {min(odd)!r}")
    elif (cls := _FOREIGN.get(name)) is None:
        raise ValueError(f"it names the unknown class {name!r}")
    is_record = hasattr(cls, "__dataclass_fields__")
    arguments = _parameters(cls) if is_record else [key for key in fields if key[-1] != "_"]
    given = {key: value for key, value in fields.items() if key in arguments}
    fitted = {key: value for key, value in fields.items() if key not in arguments}
    if is_record:
        hints = _annotations(cls)
        for key, value in given.items():
            if not _conforms(value, hints[key]):
                raise ValueError(f"{name}.{key} has the wrong type")
    if cls in TRANSFORMERS:
        return _transformer(cls, given, **fitted)
    instance = cls(**given)
    vars(instance).update(fitted if name in _schema.SCHEMA else {})
    if isinstance(certificate := fitted.get("certificate_"), Certificate):
        vars(certificate)["estimator"] = instance
    return instance


def models_in(model: Any) -> Iterator[Any]:
    """The estimator, and those that it holds."""
    if isinstance(model, Estimator):
        yield model
        for part in (getattr(model, "estimator", None), *getattr(model, "estimators_", ())):
            yield from models_in(part)


@cache  # A wide table's encoder holds thousands of instances.
def _parameters(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


@cache
def _annotations(cls: type) -> dict[str, Any]:
    return get_type_hints(cls)


def _takes(name: str, key: str) -> bool:
    """Whether the field is in the schema, or is a user's own note such as ``model.version_``."""
    return key in _schema.SCHEMA[name].fields.split() or (key.endswith("_") and key[0] != "_")


def _transformer(
    cls: type, given: dict[str, Any], knots_: Array | None = None, row_: Array | None = None
) -> Any:
    # Older releases of scikit-learn lack it, and our estimators pass on no missing values.
    if "handle_missing" not in _parameters(cls):
        given.pop("handle_missing", None)
    transformer = cls(**given)
    if row_ is not None:
        _check_size(transformer, ())
        transformer.fit(row_)
    elif knots_ is not None:
        _check_size(transformer, knots_)
        if not (np.diff(knots_, axis=0) >= 0).all() or transformer.degree < 0:
            raise ValueError("a spline's knots are out of order")
        asked = transformer.knots
        # Automatic knots may coincide, which given ones must not: so fit on stand-ins.
        shape = (len(knots_) - 2 * transformer.degree, knots_.shape[1])
        ranks = np.indices(shape, dtype=np.float64)[0]
        transformer.set_params(knots=ranks).fit(ranks).set_params(knots=asked)
        for spline, knots in zip(transformer.bsplines_, knots_.T, strict=True):
            spline.t = np.ascontiguousarray(knots, np.float64)
    return transformer


def _check_size(transformer: Any, knots: Any) -> None:
    if np.max(transformer.degree) > MOST_DEGREE or len(knots) > MOST_KNOTS:
        raise ValueError(
            f"A model file takes a basis of up to degree {MOST_DEGREE} and {MOST_KNOTS} knots. "
            "Use pickle for a larger one."
        )


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a value fits a dataclass field's annotation."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is list and arguments:
        return isinstance(value, list) and all(_conforms(item, arguments[0]) for item in value)
    if origin is dict and arguments:
        return isinstance(value, dict) and all(
            _conforms(key, arguments[0]) and _conforms(item, arguments[1])
            for key, item in value.items()
        )
    if hint == Array:
        return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    loose: dict[Any, Any] = {float: Real, int: Integral, bool: bool | np.bool_, Any: object}
    return isinstance(value, loose.get(origin, origin))
