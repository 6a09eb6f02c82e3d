"""Whether the parts of a series add or multiply."""

import numpy as np

from eigenfit._common import Array
from eigenfit._estimators.process_trial import ProcessTrial
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._inference.series_route import has_cycle
from eigenfit.kernels._base import leaves
from eigenfit.kernels._series import Walk

_LEAST_RATIO = 1.2  # Within a narrower range, the logarithm is as good as a straight line.


def is_series(plain: ProcessTrial) -> bool:
    kernel = plain.setup.kernels[0]
    return has_cycle(kernel) or any(isinstance(leaf, Walk) for leaf, _ in leaves(kernel))


def on_likelier_scale(plain: ProcessTrial, extremes: Array) -> tuple[ProcessTrial, Array]:
    """The fit to y or to its logarithm, whichever has the greater evidence, and its extremes.

    Held-out rows lie between their neighbours, and so hardly show how a trend or a season grows.
    """
    low, high = extremes
    if low <= 0 or high < _LEAST_RATIO * low or plain.observed.known_errors is not None:
        return plain, extremes
    logged = ProcessTrial.of(plain.setup, NUMERIC["lognormal"], plain.observed)
    if log_evidence_of_y(logged) > plain.fit.log_evidence:
        return logged, np.log(extremes)
    return plain, extremes


def log_evidence_of_y(logged: ProcessTrial) -> float:
    """For a fit to logarithms. The trend's flat prior takes up some of the rows."""
    data = logged.observed.data
    n_free = data.n_rows - logged.setup.trend.n_terms
    return float(logged.fit.log_evidence - n_free * data.sample(100_000).Y.mean())
