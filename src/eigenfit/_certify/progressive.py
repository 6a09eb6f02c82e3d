"""A bound from stages that are each tested on the rows that the next one adds."""

from typing import Any

from eigenfit._certify import losses
from eigenfit._certify.certificate import Claim
from eigenfit._certify.draws import Draws
from eigenfit._certify.stages import ClassificationStages, RegressionStages, Stages
from eigenfit._text import counted
from eigenfit.theory._holdout import progressive_bound


def certify_progressive(
    estimator: Any, draws: Draws, delta: float, limits: losses.Limits | None
) -> Claim:
    model: Stages
    if limits is None:
        model = ClassificationStages(estimator, draws.seed)
    else:
        model = RegressionStages(estimator, limits, draws.seed)
    row_losses = model._fit_stages(draws)
    bound, n = progressive_bound(row_losses, delta), len(row_losses)
    evidence = (
        f"The estimator is the mean of {len(model.estimators_)} stages, the first of which was "
        f"fitted on {counted(len(draws) - n, draws.noun)}. Their mean loss was "
        f"{row_losses.mean():.3g} on the other {n:,}, each tested before it joined a fit."
    )
    if limits is None:
        return Claim(model, bound, n, f"{losses.BRIER_SCORE} {evidence}", metric="brier")
    evidence = f"{losses.squared_error_text(bound, limits)} {evidence}"
    assumptions = (losses.range_assumption(limits),)
    return Claim(model, bound, n, evidence, assumptions, risk="mean clipped loss")
