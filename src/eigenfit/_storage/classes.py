"""The classes that a model file may hold, and how each is taken apart and put together.

A file names a class of the registry or one of a few of scikit-learn's. Nothing else is built.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import model_selection

from eigenfit._certify.certificate import Certificate, certificate_of
from eigenfit._common import Array
from eigenfit._estimators.base import Estimator
from eigenfit._state import Stored
from eigenfit._storage import registry
from eigenfit._storage.validation import declared_fields, parameters
from eigenfit.kernels._basis import STORED_TRANSFORMERS
from eigenfit.kernels._dot_product import MOST_STORED_DEGREE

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
_FOREIGN = {cls.__name__: cls for cls in (*_SPLITTERS, *STORED_TRANSFORMERS)}

#: Time and memory grow with their square, while the file does not.
_MOST_KNOTS = 4000


def stored_name(cls: type) -> str:
    """What a file calls the class, or "" if it may not hold one. A subclass may be any code."""
    name = vars(cls).get("_stored_as", cls.__name__ * (cls in _FOREIGN.values()))
    return "" if name in registry.PICKLED_ONLY else name


def fields_of(instance: Any) -> dict[str, Any]:
    if isinstance(instance, Stored):
        stored = dict(instance._for_file())
        if isinstance(stored.get("certificate_"), Certificate) and not certificate_of(instance):
            del stored["certificate_"]  # A shallow copy has that of its original.
        keys = sorted(stored, key=lambda key: (key.endswith("_"), key))
        return {key: stored[key] for key in keys if _takes(type(instance), key)}
    if isinstance(instance, _REPEATED):
        return {
            "n_splits": instance.get_n_splits() // instance.n_repeats,
            "n_repeats": instance.n_repeats,
            "random_state": instance.random_state,
        }
    cls: type = type(instance)
    fields = {key: getattr(instance, key) for key in parameters(cls)}
    if not isinstance(instance, STORED_TRANSFORMERS):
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
    if name in _FOREIGN:
        return _foreign(_FOREIGN[name], fields)
    if name not in (registry.MODULES | registry.FORMER_NAMES) or name in registry.PICKLED_ONLY:
        raise ValueError(f"it names the unknown class {name!r}")
    instance = object.__new__(registry.find_class(name))
    instance.__setstate__(fields | {"__format__": format})
    cls: type = type(instance)  # A migration may have changed it.
    keys = set(vars(instance))
    if odd := set(parameters(cls)) - keys | {key for key in keys if not _takes(cls, key)}:
        raise ValueError(f"{name} lacks or does not take {min(odd)!r}")
    if isinstance(certificate := fields.get("certificate_"), Certificate):
        vars(certificate)["estimator"] = instance
    return instance


def models_in(model: Any) -> Iterator[Any]:
    """The estimator, and those that it holds."""
    if isinstance(model, Estimator):
        yield model
        for part in (getattr(model, "estimator", None), *getattr(model, "estimators_", ())):
            yield from models_in(part)


def _takes(cls: type, key: str) -> bool:
    """Whether the field is declared, or is a user's own note such as ``model.version_``."""
    return key in declared_fields(cls) or (key.endswith("_") and key[0] != "_")


def _foreign(cls: type, fields: dict[str, Any]) -> Any:
    fitted = {key: fields.pop(key) for key in list(fields) if key.endswith("_")}
    return _transformer(cls, fields, **fitted) if cls in STORED_TRANSFORMERS else cls(**fields)


def _transformer(
    cls: type, given: dict[str, Any], knots_: Array | None = None, row_: Array | None = None
) -> Any:
    # Older releases of scikit-learn lack it, and our estimators pass on no missing values.
    if "handle_missing" not in parameters(cls):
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
    if np.max(transformer.degree) > MOST_STORED_DEGREE or len(knots) > _MOST_KNOTS:
        raise ValueError(
            f"A model file takes a basis of up to degree {MOST_STORED_DEGREE} and {_MOST_KNOTS} "
            "knots. Use pickle for a larger one."
        )
