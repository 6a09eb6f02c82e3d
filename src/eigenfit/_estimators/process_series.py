"""Whether the parts of a series add or multiply."""

import numpy as np

from eigenfit._common import Array
from eigenfit._estimators.process_trial import ProcessTrial
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._inference.series_route import has_cycle
from eigenfit._solvers.state_space.solver import Kalman
from eigenfit.kernels._base import leaves
from eigenfit.kernels._series import Walk

LEAST_RATIO = 1.2  # Within a narrower range, the logarithm is as good as a straight line.
LOG_ODDS_OF_MULTIPLYING = 3.0  # before the rows are seen. Most positive series grow by percentages.
_MOST_ROWS = 10_000


def is_series(plain: ProcessTrial) -> bool:
    kernel = plain.setup.kernels[0]
    return has_cycle(kernel) or any(isinstance(leaf, Walk) for leaf, _ in leaves(kernel))


def on_likelier_scale(plain: ProcessTrial, extremes: Array) -> tuple[ProcessTrial, Array]:
    """The fit to y or to its logarithm, whichever has the greater evidence, and its extremes.

    Held-out rows lie between their neighbours, and so hardly show how a trend or a season grows.
    """
    low, high = extremes
    if low <= 0 or high < LEAST_RATIO * low or plain.observed.known_errors is not None:
        return plain, extremes
    logged = ProcessTrial.of(plain.setup, NUMERIC["lognormal"], plain.observed)
    gain = learnt_evidence(logged, True) - learnt_evidence(plain, False)
    return (logged, np.log(extremes)) if gain > -LOG_ODDS_OF_MULTIPLYING else (plain, extremes)


def learnt_evidence(trial: ProcessTrial, is_logged: bool) -> float:
    """The log evidence of y, for the rows that the kernel was learnt from if those are known."""
    evidence, logs = trial.fit.log_evidence, trial.observed.data.sample(_MOST_ROWS).Y
    n_rows = trial.observed.data.n_rows
    if trial.fit.solver == Kalman.name and len((learner := trial.fit.learners[0]).descent.point):
        evidence, logs, n_rows = -learner.descent.value, learner.rows.Y, len(learner.rows)
    # The trend's flat prior takes up some of the rows.
    return float(evidence - is_logged * (n_rows - trial.setup.trend.n_terms) * logs.mean())
