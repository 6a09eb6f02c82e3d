"""All that a model of a raw table needs to predict: an encoding, a function and a calibration."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from eigenfit._backends import Backend, get_backend
from eigenfit._backends.base import blocks
from eigenfit._cells.reading import Readings
from eigenfit._columns import TableEncoder, as_table, count_codes, take_rows
from eigenfit._common import Array
from eigenfit._explain.background import Background
from eigenfit._explain.sampling import PROMISED_ERROR, explain_by_parts
from eigenfit._explain.shapley import Explainer, Explanation, QuickScores
from eigenfit._input import checks
from eigenfit._state import Floats, Gives, NotKept, Sizes, Stored, Where, require
from eigenfit._uncertainty.novelty import FEWEST_JUDGED_ROWS, Novelty, complaint, judged_rows
from eigenfit._uncertainty.probabilities import ClassCalibration
from eigenfit._uncertainty.quantiles import Quantiles
from eigenfit._uncertainty.row_variances import NewRows

#: The sizes that an encoder sets for all parts that see encoded rows.
_ENCODED_SIZES = Gives(
    width=lambda encoder: encoder.width,
    n_codes=count_codes,
    sources=lambda encoder: encoder.sources,
    n_players=lambda encoder: len(np.unique(encoder.sources)),
)
#: What no numeric target is below: 0 or minus infinity. None for the scores of classes.
Lowest = Annotated[
    Array | None,
    Floats("k", finite=False),
    Where(lambda lowest: np.isin(lowest, (0, -np.inf)).all()),
]


class Hardware(NamedTuple):
    """Where to predict. A small job may do without a back end, which takes time to set up."""

    device: str
    n_jobs: int | None

    def backend(self) -> Backend:
        return get_backend(self.device, self.n_jobs)


class Function(Stored):
    """From encoded rows (n, width) to scores (n, k), such as a blend or a compressed network."""

    lowest: Lowest

    def __call__(self, Z: Array, hardware: Hardware) -> Array:
        raise NotImplementedError

    def quick(self) -> QuickScores:
        """The same function for very many rows, to about three digits."""
        raise NotImplementedError

    def copied_share(self, Z: Array) -> Array | float:
        """The share (n, 1) of each prediction that is a copy of a known target."""
        return 0.0

    def clipped(self, scores: Array) -> Array:
        """The nearest values that a target can take."""
        return scores if self.lowest is None else np.maximum(scores, self.lowest)


@dataclass
class Predictor(Stored):
    """A fitted model of a raw table, without the options or the record of its fit.

    Attributes
    ----------
    background : Background or None
        The training rows to explain against. A model that is to be shared has none.
    explainer : Explainer or None
        In the place of a background.
    """

    encoder: Annotated[TableEncoder, _ENCODED_SIZES]
    function: Function
    calibration: Quantiles | ClassCalibration | NotKept
    novelty: Novelty | NotKept
    background: Background | NotKept | None = None
    explainer: Annotated[Explainer | None, Where(lambda stored: len(stored.estimates) == 1)] = None

    def _check_state(self, sizes: Sizes) -> None:
        require((self.background is None) != (self.explainer is None), "explainer")

    def encoded_blocks(self, X: Any, warn: bool = True) -> Iterable[Array]:
        """New rows, encoded a bounded number at a time."""
        X = as_table(checks.on_host(X))
        n, encode = X.shape[0], partial(self.encoder.transform, warn=warn)
        parts = blocks(n, 1 + 2**23 // (self.encoder.width + 200))
        whole = encode(X) if len(parts) == 1 else None
        # The command has notes of its own, on a whole file.
        if warn and n >= FEWEST_JUDGED_ROWS and Readings.KEY not in getattr(X, "attrs", {}):
            rows = judged_rows(n)
            self._warn_if_unusual(
                encode(take_rows(X, rows), warn=False) if whole is None else whole[rows]
            )
        return (encode(take_rows(X, np.r_[part])) for part in parts) if whole is None else [whole]

    def scores(self, X: Any, hardware: Hardware) -> Array:
        """The function at raw rows, of shape (n, k)."""
        return np.concatenate([self.function(Z, hardware) for Z in self.encoded_blocks(X)])

    def quantiles(self, Z: Array, predicted: Array, new: NewRows, levels: Array) -> Array:
        """Shape (n, k, n_levels), for encoded rows and their predictions (n, k)."""
        assert not isinstance(self.calibration, ClassCalibration)
        return self.calibration(Z, predicted, levels, self.function.copied_share(Z), new)

    def interval(
        self, Z: Array, predicted: Array, new: NewRows, coverage: float, hardware: Hardware
    ) -> Array:
        """Shape (n, k, 2), for encoded rows and their predictions (n, k)."""
        assert isinstance(self.calibration, Quantiles)
        ends = self.calibration.ends(Z, predicted, coverage, self.function.copied_share(Z), new)
        return np.stack(ends, axis=1)

    def novelties(self, X: Any) -> Array:
        """Shape (n,), from 0 to 1."""
        ranks = np.concatenate([self.novelty(Z) for Z in self.encoded_blocks(X, warn=False)])
        return np.maximum(ranks, self.encoder.find_unprecedented(checks.on_host(X)))

    def decisions(self, scores: Array) -> Array:
        """What reasons add up to: the predictions, or the logits of classes."""
        if isinstance(self.calibration, ClassCalibration):
            return self.calibration.decisions(scores)
        return scores

    def quick_decisions(self) -> QuickScores:
        quick = self.function.quick()
        if not isinstance(self.calibration, ClassCalibration):
            return quick
        return quick.then(self.decisions)

    def prepare_reasons(self, backend: Backend) -> Explanation:
        """This takes seconds, unless the explainer is stored."""
        if self.background is None:
            assert self.explainer is not None
            return Explanation(self.explainer, [self.quick_decisions()])
        rows = self.background.evenly_weighted()
        return explain_by_parts(self.quick_decisions(), rows, self.encoder.sources, backend)

    def reasons(
        self, encoded: Iterable[Array], prepared: Explanation, hardware: Hardware, backend: Backend
    ) -> Array:
        """Shapley values (n, k, n_columns + 1), with the base value last, for encoded blocks."""
        explainer, used = prepared.explainer, np.append(np.unique(self.encoder.sources), -1)
        if explainer.error is not None and explainer.error > PROMISED_ERROR:
            remedy = "fit on fewer columns" if self.background else "explain the full model"
            warnings.warn(
                "The reasons add up exactly, but their division among the columns is off by about "
                f"{explainer.error:.0%}, since many columns of this model interact. Rely only on "
                f"the largest reasons, or {remedy}.",
                UserWarning,
                stacklevel=3,
            )
        parts = []
        for Z in encoded:
            decisions = self.decisions(self.function(Z, hardware))
            values = np.zeros((*decisions.shape, len(self.encoder.columns) + 1))
            values[..., used] = explainer(Z, decisions, prepared.parts, backend)
            parts.append(values)
        return np.concatenate(parts)

    def _warn_if_unusual(self, Z: Array) -> None:
        if not self.novelty:
            return
        if message := complaint(self.novelty.count_unusual(Z, self.encoder), len(Z), self.encoder):
            warnings.warn(message, UserWarning, stacklevel=2)
