"""From a training set to a fit with a filter."""

from typing import NamedTuple

import numpy as np

from eigenfit._estimators.advice import advise_on_centers, advise_on_dependence, give_advice
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input.targets import Targets
from eigenfit._solvers.plan import Request
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._solvers.problem import HeldOut, Problem, Solution
from eigenfit._tuning.fit import fit_problem


class SpectralResult(NamedTuple):
    fit: KernelFit
    held_out: HeldOut
    warnings: list[str]


def fit_spectral(
    training: TrainingSet, problem: Problem, request: Request, targets: Targets
) -> SpectralResult:
    """The problem must have the training set's rows and folds."""
    problem, plan, solution = fit_problem(problem, request, training.scoring_weights)
    if not np.isfinite(solution.fit.coef).all():
        raise ValueError("The coefficients overflow. Rescale y, or use a larger reg.")
    posterior = ExpansionPosterior.of(solution.fit).scaled(training.units)
    posterior.allows_float32 = _allows_float32(problem, solution)

    curve, is_per_target = solution.curve, problem.per_target and not targets.is_single
    regs, scores = curve.regs[curve.best], curve.scores
    if plan.selection in ("loo", "cv"):
        scores = scores + (training.scatter() if is_per_target else np.mean(training.scatter()))
    fit = KernelFit(
        posterior,
        targets.is_single,
        filter_=problem.filter,
        selection_=plan.selection,
        solver_=plan.solver.name,
        reg_=regs if is_per_target else float(regs[0]),
        path_={
            "reg": curve.regs,
            "score": scores if is_per_target else scores[:, 0],
            "effective_dimension": curve.dimensions,
            "n_samples": np.full(len(curve.regs), curve.n_samples),
        },
        spectrum_=training.describe(solution.spectrum),
        n_iter_=solution.n_iter,
    )
    warnings = give_advice(problem, solution, training)
    if targets.classes is None:
        warnings += advise_on_dependence(problem, solution) + advise_on_centers(problem, solution)
    return SpectralResult(fit, solution.held_out, warnings)


def _allows_float32(problem: Problem, solution: Solution) -> bool:
    """Whether rounding in float32 tiles is lost in the model's own error."""
    error = np.sqrt((solution.held_out.residuals**2).mean(axis=0))
    rounding = 2e-7 * problem.kappa2 * np.linalg.norm(solution.fit.coef, axis=0)
    return problem.kernel._suits_float32 and bool((rounding <= 0.02 * error).all())
