"""Landweber's iteration and the ν-method, run on the data instead of on its eigenvalues."""

import warnings
from functools import partial
from itertools import pairwise

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from eigenfit._common import Array
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.problem import Expansion, Fit, Problem, Solution
from eigenfit._solvers.product_systems import AllRows, FewerCenters, System
from eigenfit._solvers.validation import Validation, held_out_curve, with_hold_out
from eigenfit.filters._iterations import Iteration

MAX_STEPS = 2000


def stop_early(problem: Problem, features: CenterFeatures | None) -> Solution:
    """Step, with and without the held-out rows, until their error has stopped falling."""
    problem = with_hold_out(problem)
    filter, backend = problem.filter, problem.backend
    assert isinstance(filter, Iteration)
    limit = problem.max_iter or MAX_STEPS
    regs = problem.regs
    if regs is None:
        regs = filter._reg_after(np.unique(np.geomspace(1, limit, 40).round()))
    stops = filter._n_steps(regs).astype(int)
    system: System
    if features:
        system = FewerCenters(problem, features.expansion)
    else:
        system = AllRows(problem, Expansion(problem.kernel, problem.array.rows().X))
    no_reg = np.zeros(problem.data.n_targets * (len(system.splits) + 1))

    def descent(unknowns: Array) -> Array:
        gradient = system.residual(unknowns, no_reg)
        if not features:
            return gradient
        # Whitening twice gives the direction of steepest descent in the kernel's norm.
        whiten = partial(features.whiten, backend=backend)
        return backend.on_columns(lambda rows: whiten(whiten(rows), transpose=True), gradient)

    steps = filter._iterate(np.zeros((system.expansion.tiles(backend).width, len(no_reg))), descent)
    tried: list[tuple[Validation, Fit]] = []
    with backend.progress.stage("Stepping", stops[-1]):
        for taken, stop in pairwise([0, *stops]):
            for _ in range(stop - taken):
                unknowns = next(steps)
                backend.progress.advance()
            *fits, full_fit = system.fits(unknowns)
            tried.append((Validation(problem, 1), full_fit))
            for split, fit in zip(system.splits, fits, strict=True):
                tried[-1][0].add(split, fit)
            errors = np.array([validation.errors[0] for validation, _ in tried])
            scores = errors.mean(axis=1)
            best_stop = stops[np.argmax(scores <= 1.001 * scores.min())]
            if problem.regs is None and stop > 2 * best_stop + 20:
                break
    if problem.regs is None and best_stop == limit:
        warnings.warn(
            f"The held-out error was still falling after {limit} steps, so the iteration did not "
            "converge. Raise max_iter, or use filter='tikhonov'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    curve = held_out_curve(problem, regs[: len(tried)], errors)
    validation, fit = tried[curve.best[0]]
    return Solution(fit, curve, validation.held_out(), n_iter=int(stops[curve.best[0]]))
