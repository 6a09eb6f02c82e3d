"""The compressed estimators: models of a raw table whose function is a network or tables."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, NoReturn

import numpy as np

from eigenfit._additive.posterior import FixedBands
from eigenfit._additive.reading import EffectTables
from eigenfit._common import Array
from eigenfit._compress.network import Network
from eigenfit._compress.plain import PlainRows
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.table_model import (
    TableClassifier,
    TableModel,
    TableRegressor,
    predictor_of,
)
from eigenfit._state import Entries, Floats, Sizes, Where, require
from eigenfit._uncertainty.conformal import Calibrator


def no_held_out_rows(n_targets: int) -> dict[str, Array]:
    shapes = {"predictions": (0, n_targets), "targets": (0, n_targets), "weights": (0,)}
    return {name: np.empty(shape) for name, shape in shapes.items()}


class Compressed(TableModel):
    """What `compress` returns.

    Parameters
    ----------
    n_jobs : int, default=None
        Threads for a large batch. None uses all cores, or as many as BLAS has been limited to.
    """

    _held_out_: Annotated[
        dict[str, Array],
        Entries(weights=[Floats(0)], predictions=[Floats(0, "k")], targets=[Floats(0, "k")]),
    ]
    compression_: Annotated[
        dict[str, Any], Entries(deviation=[Where(lambda value: isinstance(value, float))])
    ]

    def __init__(self, *, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def _check_options(self) -> NoReturn:
        raise ValueError(
            "A compressed model cannot be fitted. Fit the full model, and compress that."
        )

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), is_compressed=True)

    @property
    def held_out_predictions_(self) -> NoReturn:
        raise AttributeError("A compressed model has no held_out_predictions_. The full one has.")


class CompressedNetwork(Compressed):
    """One whose function is a small network."""

    @cached_property
    def _plain_rows(self) -> PlainRows:
        return PlainRows(predictor_of(self).encoder)

    def _scores(self, X: Any) -> Array:
        if (Z := self._plain_rows(X)) is None:
            return super()._scores(X)
        network: Any = self._predictor_.function
        return network.evaluate(Z)

    def _check_state(self, sizes: Sizes) -> None:
        require(isinstance(self._predictor_.function, Network), "function")
        require(self._predictor_.background is None, "background")


class CompressedTables(Compressed, EffectTables):
    """One whose function is an additive model's."""

    _posterior_: FixedBands

    def contrast(self, X: Any, X_base: Any, *, coverage: float = 0.9) -> NoReturn:
        raise ValueError(
            "A compressed model keeps no covariance, which could reveal single rows. Call contrast "
            "on the full model."
        )


class CompressedRegressor(CompressedNetwork, TableRegressor):
    """A compressed regressor. See `compress`."""


class CompressedClasses(TableClassifier):
    """Keeps what `predict_set` needs, in the place of held-out rows."""

    _set_calibrator_: Annotated[
        Calibrator | None, Where(lambda stored: stored.scores.shape[1] == 1)
    ] = None

    def _set_calibrator(self) -> Calibrator:
        if self._set_calibrator_ is None:
            raise ValueError(
                "This model is from an earlier release, which kept too little for predict_set. "
                "Compress the full model again."
            )
        return self._set_calibrator_


class CompressedClassifier(CompressedNetwork, CompressedClasses):
    """A compressed classifier. See `compress`."""


class CompressedAdditiveRegressor(CompressedTables, TableRegressor):
    """A compressed additive regressor. See `compress`."""


class CompressedAdditiveClassifier(CompressedTables, CompressedClasses):
    """A compressed additive classifier. See `compress`."""
