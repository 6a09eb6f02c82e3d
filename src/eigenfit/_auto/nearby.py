"""A member that predicts from the nearest rows, for detail that the other members blur."""

from dataclasses import dataclass

import numpy as np

from eigenfit._auto.design import LearnedKernels
from eigenfit._auto.fitting import Fitter
from eigenfit._auto.maps import ColumnMap
from eigenfit._auto.members import HeldOutScores, Member
from eigenfit._backends import CpuBackend
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.weights import mean_square
from eigenfit._estimators.process_fit import SMOOTHNESSES, describe_process, process_task
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._inference.nearest_route import fit_nearest
from eigenfit._inference.neighborhoods import NeighborhoodLearner, coarse_learner
from eigenfit._input.batch import Batch
from eigenfit._input.targets import Targets
from eigenfit._solvers import roughness
from eigenfit._solvers.trend import Trend
from eigenfit._tabular.scalings import Scaling


@dataclass(frozen=True)
class NearestMember:
    member: Member
    held_out: HeldOutScores
    skip_other_members: bool


def fit_nearest_member(
    fitter: Fitter,
    learned: LearnedKernels,
    scaling: Scaling,
    is_number: Array,
    groups: Array | None,
) -> NearestMember | None:
    """On the encoded columns that are numbers, if the target is rough in them.

    `groups` are those of the training set's rows.
    """
    training, data = fitter.training, fitter.training.array
    if not (
        scaling.likelihood.is_gaussian and is_number.any() and roughness.can_use_neighbors(data)
    ):
        return None

    def as_scores(Y: Array) -> Array:
        return scaling.scores(scaling.standardise(Y, np.ones(len(Y)))[0])

    scoring = training.for_scoring().array
    pilot = roughness.pilot_rows(scoring)
    held, predicted = fitter.pilot_predictions(learned.kernels[0], pilot)
    error = mean_square(as_scores(pilot.Y[held]) - as_scores(predicted), pilot.w[held])
    Y, units = as_scores(data.Y), scoring.spread * is_number
    if roughness.rough_units(scoring, training.folds, error, units, Y=Y) is None:
        return None

    columns = ColumnMap(matrix=None if is_number.all() else np.eye(len(is_number))[:, is_number])
    X, last = columns(data.rows().X), learned.is_validation
    table = ArrayDataset(X, Y, data.w, seed=fitter.seed, is_validation=last)
    numbers = TrainingSet(
        table, None, None, table.ids, None, training.scoring_weights, groups=groups
    )
    host, process = CpuBackend(fitter.backend.n_jobs), (list(SMOOTHNESSES), Trend.constant())
    task = process_task(numbers, *process, scaling.likelihood, None, host, fitter.seed)
    with fitter.backend.progress.stage("Learning from the nearest rows"), host.running():
        neighborhoods = NeighborhoodLearner(task, coarse_learner(task).process)
        errors = neighborhoods.errors(table.rows(pilot.ids))
        result = fit_nearest(task, neighborhoods)
    fit = describe_process(result, task, numbers, fitter.targets.is_single)
    predicted = scaling.targets.back(result.held_out_scores)
    return NearestMember(
        Member(fit, columns, scaling.targets),
        fitter.at_positions(scoring.rows(result.held_out.ids), predicted),
        roughness.neighbors_suffice(error, *errors),
    )


def is_dense_stream(sample: Batch, targets: Targets, pilot: Observations, is_number: Array) -> bool:
    """Whether a stream is rough enough to gain from that member."""
    if not is_number.any():
        return False
    error = mean_square(pilot.Y - pilot.predictions, pilot.w)
    rows = ArrayDataset(sample.X, *targets.encode(sample.y, sample.w)[1:])
    return roughness.is_rough(rows, None, error, rows.spread * is_number)
