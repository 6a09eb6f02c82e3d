"""The compressed estimators. They answer as the Auto estimators do, with a network for members."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, NoReturn

import numpy as np
from sklearn.utils.validation import check_is_fitted

from eigenfit._auto.classifier import AutoClassifier
from eigenfit._auto.model import AutoModel
from eigenfit._auto.novelty import Novelty
from eigenfit._auto.quick import QuickScores
from eigenfit._auto.regressor import AutoRegressor
from eigenfit._auto.shapley import Explainer
from eigenfit._backends import get_backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._compress.network import Network
from eigenfit._compress.plain import PlainRows
from eigenfit._estimators.summary import FitSummary
from eigenfit._state import Entries, Where

_BLOCK_ROWS = 2048
_COST = 3000  # of a row, in kernel entries


class Compressed(AutoModel):
    """What `compress` returns.

    Parameters
    ----------
    n_jobs : int, default=None
        Threads for a large batch. None uses all cores, or as many as BLAS has been limited to.
    """

    _network_: Network
    _novelty_: Novelty
    _explainer_: Annotated[Explainer, Where(lambda explainer: len(explainer.estimates) == 1)]
    compression_: Annotated[
        dict[str, Any], Entries(deviation=[Where(lambda value: isinstance(value, float))])
    ]
    # What a fit would have left, and a summary asks for.
    _repeats_ = _background_ = None  # type: ignore[assignment]
    _members_ = _effects_ = _warnings_ = _notes_ = ()  # type: ignore[assignment]
    _n_rows_, _n_validation_rows_, _baseline_error_ = 0, 0, np.nan

    def __init__(self, *, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def _check_options(self) -> NoReturn:
        raise ValueError(
            "A compressed model cannot be fitted. Fit the full model, and compress that."
        )

    @cached_property
    def _plain_rows(self) -> PlainRows:
        check_is_fitted(self)
        return PlainRows(self._encoder_)

    def _scores(self, X: Any) -> Array:
        Z = self._plain_rows(X)
        return super()._scores(X) if Z is None else self._blend_at(Z)

    def _blend_at(self, Z: Array) -> Array:
        if len(Z) <= _BLOCK_ROWS:
            return self._supported(self._network_(Z))
        parts = [Z[part] for part in blocks(len(Z), _BLOCK_ROWS)]
        return np.concatenate(get_backend("cpu", self.n_jobs).map(self._blend_at, parts))

    def _quick_scores(self) -> QuickScores:
        return QuickScores(lambda Z, _: self._supported(self._network_(Z)), _COST)

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), is_compressed=True, explains=True)

    @property
    def _held_out_(self) -> dict[str, Array]:  # type: ignore[override]
        none = np.empty((0, self._n_targets_))
        return {"predictions": none, "targets": none, "weights": np.empty(0)}

    @property
    def held_out_predictions_(self) -> NoReturn:
        raise AttributeError("A compressed model has no held_out_predictions_. The full one has.")


class CompressedRegressor(Compressed, AutoRegressor):
    """A compressed regressor. See `compress`."""


class CompressedClassifier(Compressed, AutoClassifier):
    """A compressed classifier. See `compress`."""
