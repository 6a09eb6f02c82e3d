"""From a learned kernel to a member: the process given the sites of all rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._auto.design import LearnedKernels
from eigenfit._auto.members import HeldOutScores, Member
from eigenfit._auto.parameters import SMALLEST_NOISE, LearnedKernel
from eigenfit._auto.recipe import MOST_SMALL_ROWS
from eigenfit._auto.terms import GroupTerm
from eigenfit._auto.thinning import quickened
from eigenfit._backends import Backend, CpuBackend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._data.weights import mean_square
from eigenfit._estimators.model import as_rows
from eigenfit._estimators.spectral_fit import SpectralResult, fit_spectral
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._inference.blocks import BLOCK_ACCURACY, propagate_in_blocks
from eigenfit._inference.evidence import Evidence
from eigenfit._inference.likelihoods import Gaussian
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import CavityApproximation, Sites
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._solvers.centers import ridges_at_centers, sample_size
from eigenfit._solvers.plan import Request, make_plan
from eigenfit._solvers.problem import HeldOut, Problem
from eigenfit._solvers.solver import Pilot
from eigenfit._solvers.trend import Trend
from eigenfit._solvers.two_level import LEAST_FLOAT32_ALPHA
from eigenfit.filters import Tikhonov
from eigenfit.kernels import RBF, Kernel

# Classes are ranked better with a smaller ridge than blocks of a large table give evidence for.
# Calibration takes back the confidence that comes with it.
_SHARPENING = (5000, 20_000), (1, 4)  # by training rows
_CHECKED_ROWS, _LARGER_ALPHAS, _CLEARLY_LOWER = 2000, (0.001, 0.01, 0.03, 0.1, 0.3), 0.97
_PILOT_ROWS, _CENTERS_PER_GROUP, _CENTERS_PER_DIMENSION = 1000, 10, 3
_MOST_CONCURRENT_ROWS = 8000
_MOST_COMMON_LEVELS = 500
_SMALLEST_ITERATED_ALPHA = 3e-4  # Any less needs many more iterations.
_FLOAT32_ALPHA = 1.01 * LEAST_FLOAT32_ALPHA


@dataclass(frozen=True)
class FittedMember:
    """A member, and what is needed to give it further rows."""

    member: Member
    kernel: LearnedKernel
    cavities: CavityApproximation | None
    alpha: float  # the ridge of a row of mean weight
    warnings: list[str]


@dataclass(frozen=True)
class Fitter:
    """Fits learned kernels on one training set, each within a budget of about `seconds`.

    `groups` are those of its rows, if each is to have a random effect.
    """

    training: TrainingSet
    targets: Targets
    seconds: float
    backend: Backend
    seed: int
    groups: Array | None = None

    def fit_all(self, learned: LearnedKernels) -> tuple[list[FittedMember], list[HeldOutScores]]:
        """The members, and held-out scores that do not flatter them on the validation rows."""
        scoring = self.training.for_scoring().array

        def fit_member(j: int) -> tuple[FittedMember, HeldOutScores]:
            kernel = learned.kernels[j]
            fitted, ids, latent = self._fit(kernel, learned.is_validation, not learned.trials)
            scores = np.full(scoring.Y.shape, np.nan)
            scores[ids], final = latent, latent
            for part, trial in zip(
                learned.parts, learned.trials[j] if learned.trials else [], strict=False
            ):
                _, ids, latent = self._fit(trial, part, settled_alpha=fitted.alpha)
                if kernel.scaling.has_classes:
                    # Calibration must see scores of the final kernel's size, which is larger.
                    gain = final.std() / max(latent.std(), 1e-12)
                    latent = final.mean(axis=0) + gain * (latent - latent.mean(axis=0))
                scores[part] = np.nan
                scores[ids[part[ids]]] = latent[part[ids]]
            ids = np.flatnonzero(~np.isnan(scores[:, 0]))
            rows, member = scoring.rows(ids), fitted.member
            member.targets = member.targets.calibrated(scores[ids], rows.Y, rows.w)
            return fitted, self.at_positions(rows, member.targets.back(scores[ids]))

        # A large solve has tasks for all threads, and two at once would double the peak memory.
        numbers = range(len(learned.kernels))
        is_small = scoring.n_rows <= _MOST_CONCURRENT_ROWS
        results = self.backend.map(fit_member, numbers) if is_small else [*map(fit_member, numbers)]
        return [fitted for fitted, _ in results], [scores for _, scores in results]

    def at_positions(self, rows: Rows, predicted: Array) -> HeldOutScores:
        """Predictions for rows of the training set, as those for the rows that were given."""
        observations = self.training.observations(HeldOut(rows, rows.Y - predicted))
        return observations.positions, observations.predictions

    def pilot_predictions(self, kernel: LearnedKernel, rows: Rows) -> tuple[Array, Array]:
        """The positions of held-out rows in a fit on these rows alone, and their predictions."""
        few = TrainingSet(ArrayDataset(rows.X, rows.Y, rows.w), None)
        fitted, ids, latent = replace(self, training=few, groups=None)._fit(
            kernel, np.zeros(len(rows), bool)
        )
        return ids, fitted.member.targets.back(latent)

    def fit_plain(self) -> tuple[Member, HeldOutScores]:
        """A plain kernel on the encoded rows, whose search for a length scale finds fine detail."""
        problem = self._problem(self.training, RBF(), None)
        fit, held_out, _ = fit_spectral(self.training, problem, Request(), self.targets)
        return Member(fit), self.at_positions(held_out.rows, held_out.rows.Y - held_out.residuals)

    def _fit(
        self,
        kernel: LearnedKernel,
        is_validation: Array,
        is_judged: bool = True,
        settled_alpha: float | None = None,
    ) -> tuple[FittedMember, Array, Array]:
        """Also returns the ids of held-out rows, with all validation rows, and their scores.

        The trials of a kernel take the `settled_alpha` of its final fit.
        """
        data, scaling, m = self.training.array, kernel.scaling, self.training.array.n_rows
        width = kernel.columns(data.rows(slice(1)).X).shape[1]
        X: Array = np.empty(
            (m, width), np.float64 if m <= thresholds.MOST_CHOLESKY_ROWS else np.float32
        )
        for part in blocks(m, 1 + 2**21 // width):
            X[part] = kernel.columns(data.rows(part).X, are_training_rows=True)
        if has_effects := self._fits_group_effects:
            X = np.hstack([X, GroupTerm.columns_of(np.asarray(self.groups))], dtype=X.dtype)
            kernel = kernel.with_group_term()
        rows = Rows(X, *scaling.standardise(data.Y, data.w), np.arange(m))
        sites = cavities = None
        if not scaling.likelihood.is_gaussian:
            # A row's site repeats its cavity for all but the likeliest classes, and with it the
            # labels of its neighbours. So the rows that judge a fit shape no sites but their own.
            apart = is_validation & (is_judged and data.n_targets > 1 and not is_validation.all())
            order = data.order[~apart[data.order]]
            sites, cavities = propagate_in_blocks(kernel.process, rows, order, self.backend)
        rows = _observations(kernel, rows, sites)
        capped = self.training.scoring_weights
        scoring = None if capped is None else rows.w * capped / data.w

        alpha = 1 / (kernel.amplitude * rows.w.mean())
        if scaling.has_classes:
            # Many classes share one precision, under which their sites settle only part of the way.
            alpha /= max(data.n_targets - 1, 1) * np.interp(m, *_SHARPENING)
        # Leave-one-out chooses the ridge where that costs nothing more.
        searches = sites is None and m <= thresholds.EIGH_ROWS
        if sites is None and not searches and settled_alpha is None:
            few = data.order[:_CHECKED_ROWS]
            weights = (rows.w if scoring is None else scoring)[few]
            alpha = max(alpha, self._least_alpha(kernel, rows[few], weights, alpha))

        table = ArrayDataset(
            X,
            scaling.scores(rows.Y),
            rows.w,
            n_distinct=data.n_distinct,
            seed=self.seed,
            is_validation=is_validation,
        )
        training = TrainingSet(table, self.training.folds, None, np.arange(m), None, scoring)
        # The evidence has allowed for the groups, of which there may be too few for a search.
        searches = (searches or training.folds is not None) and not has_effects
        if settled_alpha is not None:
            alpha, searches = settled_alpha, False
        fit, held_out, warnings = self._solve(kernel, training, alpha, searches)
        if has_effects:  # A new row is of a new group, for which the last term is 0.
            posterior = fit.posterior
            centers = np.ascontiguousarray(posterior.centers[:, :width])
            fit.posterior = replace(posterior, kernel=posterior.kernel.k1, centers=centers)
        member = Member(fit, kernel.columns, scaling.targets)
        if m > MOST_SMALL_ROWS:
            self._quicken(member, training, held_out)
        fitted = FittedMember(member, kernel, cavities, fit.reg_ * m, warnings)
        return fitted, held_out.rows.ids, held_out.rows.Y - held_out.residuals

    def _quicken(self, member: Member, training: TrainingSet, held_out: HeldOut) -> None:
        fit = member.estimator
        problem = self._problem(training, fit.kernel_, None)
        fit.posterior, member.in_float32 = quickened(fit.posterior, problem, held_out), True

    @property
    def _fits_group_effects(self) -> bool:
        """Only a group that has centres can have an effect."""
        if self.groups is None:
            return False
        has_few = _CENTERS_PER_GROUP * len(np.unique(self.groups)) <= thresholds.FEW_CENTERS
        return has_few or len(self.groups) <= thresholds.MOST_EIGH_ROWS

    def _least_alpha(
        self, kernel: LearnedKernel, rows: Rows, weights: Array, alpha: float
    ) -> float:
        """An alpha whose leave-one-out error is clearly lower than that of the evidence's, or 0.

        Where the noise differs much between rows, the evidence explains the loud ones by a rough
        function and learns the noise of the quiet ones.
        """

        def error(candidate: float) -> float:
            noise = candidate * kernel.amplitude * rows.w.mean()
            process = replace(kernel.process, noise=noise)
            evidence = Evidence(process, rows, self.backend, None, BLOCK_ACCURACY)
            return mean_square(rows.Y - evidence.held_out().mean, weights)

        alphas = [alpha, *(larger for larger in _LARGER_ALPHAS if larger > 2 * alpha)]
        if len(alphas) == 1:
            return 0.0
        errors = np.array(self.backend.map(error, alphas))
        errors[1:] /= _CLEARLY_LOWER
        return [0.0, *alphas[1:]][int(errors.argmin())]

    def _problem(self, training: TrainingSet, kernel: Kernel, alpha: float | None) -> Problem:
        """Ridge regression with the ridge alpha for a row of mean weight. None searches for it."""
        data = training.data
        regs = None if alpha is None else np.array([alpha / data.n_rows])
        options = Tikhonov(), "auto", False, self.seed
        return Problem(data, kernel, regs, training.folds, True, self.backend, *options)

    def _pilot(self, problem: Problem, alpha: float) -> Pilot:
        """The degrees of freedom, on which the cost of iterations depends."""
        data = problem.data
        if data.n_rows <= _PILOT_ROWS * 4:  # So few rows can all be centres.
            return Pilot(dimension=np.inf)
        rows = data.sample(_PILOT_ROWS)
        process = Process(problem.kernel, Trend.constant(), Gaussian(), alpha * rows.w.mean())
        evidence = Evidence(process, rows, self.backend, None, BLOCK_ACCURACY)
        return Pilot(dimension=evidence.dimension(data.n_rows))

    def _solve(
        self, kernel: LearnedKernel, training: TrainingSet, alpha: float, searches: bool
    ) -> SpectralResult:
        """With `searches`, an exact solver takes alpha only as a hint at its cost."""
        counts = np.geomspace(thresholds.FEW_CENTERS, thresholds.MANY_CENTERS, 16).astype(int)
        # A sample cannot show how many centres groups, or levels that are rare, will need.
        n_levels = max(len(term.lengths) for term in kernel.columns.terms)
        needs_all = self.groups is not None or n_levels > _MOST_COMMON_LEVELS
        request = Request(
            counts=tuple(counts.tolist()),
            seconds=self.seconds,
            centers_per_dimension=np.inf if needs_all else _CENTERS_PER_DIMENSION,
            needs_spectrum=False,
        )
        problem = self._problem(training, kernel.correlation, alpha)
        plan = make_plan(problem, request, pilot := self._pilot(problem, alpha))
        if (plan.n_centers or np.inf) < 2 * pilot.dimension and alpha < _FLOAT32_ALPHA:
            # Fine detail loses less by a ridge that float32 can resolve than by too few centres.
            coarser = self._problem(training, problem.kernel, _FLOAT32_ALPHA)
            if (whole := make_plan(coarser, request, pilot)).takes_all_rows:
                plan, problem, alpha = whole, coarser, _FLOAT32_ALPHA
        request = Request(plan.centers, plan.solver.name)
        if plan.solver.name == "iterative" or not plan.takes_all_rows:
            problem = self._problem(training, problem.kernel, max(alpha, _SMALLEST_ITERATED_ALPHA))
        elif searches:
            problem, request = replace(problem, regs=None), Request("all")
        result = fit_spectral(training, problem, request, self.targets)

        posterior, k = result.fit.posterior, training.data.n_targets
        posterior.ridges = ridges_at_centers(problem, posterior.centers, result.fit.reg_)[:, None]
        slopes = np.diff(kernel.scaling.scores(np.repeat([[0.0], [1.0]], k, axis=1)), axis=0)[0]
        posterior.units = np.sqrt(kernel.amplitude) * slopes
        return result

    def refit_on_stream(self, fitted: FittedMember, source: Source) -> None:
        """Give a member all encoded rows, of which the training set was a sample."""
        as_sites = partial(_streamed_sites, fitted.kernel, fitted.cavities, self.targets, self.seed)
        data = source.dataset(as_sites, self.backend)
        data.survey(sample_size(thresholds.MANY_CENTERS), self.seed, self.backend)
        training = TrainingSet(data, None)
        result = self._solve(fitted.kernel, training, fitted.alpha, searches=False)
        fitted.member.estimator = result.fit
        self._quicken(fitted.member, training, result.held_out)


def _observations(kernel: LearnedKernel, rows: Rows, sites: Sites | None) -> Rows:
    """Standardised rows with their sites as targets and precisions. Gaussian ones are their own."""
    Y, precision = (
        (sites.observed, sites.precision[:, 0]) if sites else (rows.Y, rows.w / kernel.noise)
    )
    # No row can be fitted more closely than rounding allows.
    return replace(rows, Y=Y, w=np.minimum(precision, 1 / (SMALLEST_NOISE * kernel.amplitude)))


def _streamed_sites(
    kernel: LearnedKernel,
    cavities: CavityApproximation | None,
    targets: Targets,
    seed: int,
    batch: Batch,
) -> Rows:
    """An encoded batch as the rows that a member's solver gets."""
    rows = as_rows(targets, seed, replace(batch, groups=None))
    if not len(rows):
        return replace(rows, X=kernel.columns(batch.X[:1])[:0].astype(np.float32))
    X = kernel.columns(rows.X).astype(np.float32)
    rows = Rows(X, *kernel.scaling.standardise(rows.Y, rows.w), rows.ids)
    sites = cavities.sites(kernel.process, rows, CpuBackend()) if cavities else None
    rows = _observations(kernel, rows, sites)
    return replace(rows, Y=kernel.scaling.scores(rows.Y))
