"""How a row's weight and its known error bear on the error of its prediction."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from eigenfit._common import Array
from eigenfit._state import Bounds, Stored

_DEGREES = 8.0  # of the Student likelihood, which limits an outlier's say
_CLEAR_GAIN = 3.0  # in log likelihood
#: The declaration of a stored variance.
Variance = Annotated[float, Bounds(at_least=0, below=np.inf)]


class NewRows(NamedTuple):
    """What is known of the rows to predict: weights (n, 1) and squared known errors (n, k)."""

    w: Array | None = None
    known: Array | None = None

    def of_rows(self, rows: slice) -> "NewRows":
        return NewRows(*(None if values is None else values[rows] for values in self))

    def of_target(self, target: int) -> "NewRows":
        return NewRows(self.w, None if self.known is None else self.known[:, [target]])


@dataclass
class RowVariances(Stored):
    """The variance is ``common + per_weight / weight + y_std²``.

    Weights that count rows or say how much they matter leave `per_weight` at 0.
    """

    common: Variance
    per_weight: Variance = 0.0

    @classmethod
    def fit(cls, residuals: Array, w: Array, known: Array | float) -> "RowVariances":
        """From held-out residuals (n,), their rows' weights, and the squares of known errors."""
        unit, typical_weight = float(np.mean(residuals**2)) or 1.0, float(np.median(w))
        if not (np.ptp(w) or np.any(known)):
            return cls(unit)
        squares = residuals**2 * _DEGREES / (_DEGREES - 2)
        unit = float(np.median(squares)) or unit

        def law(logs: Array) -> "RowVariances":
            return cls(*(np.exp(logs) * [unit, unit * typical_weight][: len(logs)]).tolist())

        def loss(logs: Array) -> float:
            variances = law(logs)(w, known)
            falls = (_DEGREES + 1) * np.log1p(squares / variances / _DEGREES)
            return float(np.sum(np.log(variances / unit) + falls) / 2)

        def best(n: int) -> tuple[float, Array]:
            result = minimize(loss, np.zeros(n), method="L-BFGS-B", bounds=[(-20, 20)] * n)
            return result.fun, result.x

        plain, weighted = best(1), best(2) if np.ptp(w) else None
        return law(weighted[1] if weighted and weighted[0] < plain[0] - _CLEAR_GAIN else plain[1])

    def __call__(self, w: Array | float, known: Array | float) -> Any:
        return self.common + self.per_weight / w + known
