"""The search for the length scale, and for a reg to start from.

It runs on samples, and uses ridge regression whatever the filter. A coarse stage scores the whole
path on a few hundred rows, and a fine stage descends on a few thousand. The best alpha = m reg
changes little with m, so alpha is what carries over from a sample to all rows.

The columns start in units of their spreads. Other units, and patches that are as dense as the
table, are searched only if a quick test shows that they may do better.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._solvers import roughness
from eigenfit._solvers.cholesky import SMALLEST_ALPHA, curve_of, search_reg, try_reg
from eigenfit._solvers.dual import Dual
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.line_search import curvature_at, descend, vertex
from eigenfit._solvers.primal import Primal
from eigenfit._solvers.problem import Curve, Problem
from eigenfit._solvers.solver import Pilot, Plan
from eigenfit._spectral.spectrum import Spectrum
from eigenfit._tuning.units import other_units
from eigenfit.filters import Coefficient, Tikhonov
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import leaves
from eigenfit.kernels._radial import has_automatic_scale, with_scale
from eigenfit.kernels._sparse import SparseRows

# Length scales are a typical distance times 2 ** octave.
_OCTAVES = -20, 6
_SCAN = (0, -1, 1, -2, -4, -6)
_DENSE_SCAN = range(-2, -19, -1)
_STEPS_PER_OCTAVE = 2
_CLEARLY_BETTER = 0.97
# Beyond so many fine rows, a quarter of them are searched first, at a small share of the cost.
_MOST_ROWS_OF_ONE_STAGE = 2500


@dataclass(frozen=True)
class Tuned:
    kernel: Kernel
    pilot: Pilot
    spectrum: Spectrum  # of a sample


def fine_rows(m: int, n_centers: int | None) -> int:
    """The size of the fine sample, at which the search costs at most about one final solve."""
    # With few centres, a model cannot represent the detail that more rows would show.
    most = min(thresholds.MOST_FINE_ROWS, max(3 * (n_centers or m), 1500))
    return min(m, int(np.clip(19 * np.sqrt(m), 1000, most)))


def tune(problem: Problem, plan: Plan, needs_reg: bool, all_rows: bool) -> Tuned:
    """Settle the kernel. With `needs_reg`, also search reg with care.

    `all_rows` says that all rows can be centres, which the finest detail needs.
    """
    automatic = has_automatic_scale(problem.kernel)
    search = _Search(problem, plan.n_centers, problem.data.spread if automatic else np.empty(0))
    octave, count = 0.0, plan.n_centers
    if automatic:
        search, octave = _best_search(search, all_rows)
        has_few_centers = search.refines and count and count <= thresholds.FEW_CENTERS
        if has_few_centers and search.dimension(octave) > (count or 0) / 3:
            octave = search.octave_for_centers(octave, plan.centers)
    curve = search.curve(octave) if search.refines and needs_reg else None
    spectrum = replace(search.coarse(octave)[2], exact=False)
    reg = search.alpha(octave) / problem.data.n_distinct
    return Tuned(search.kernel(octave), Pilot(reg, search.dimension(octave), curve), spectrum)


def _best_search(first: "_Search", all_rows: bool) -> tuple["_Search", float]:
    """The search whose units and samples did best, and its octave."""
    problem, first_octave = first.problem, first.coarse_octave()
    score, alpha, _ = first.coarse(first_octave)
    per_column = any(getattr(k, "_is_per_column", False) for k, _ in leaves(problem.kernel))
    others = [first.in_units(units) for units in (other_units(problem.data) if per_column else [])]
    best = first
    octave, lowest = first.finish(first_octave)
    for other in others:
        if not other.may_beat(score, first_octave, alpha):
            continue
        other_octave = other.coarse_octave()
        if other.coarse(other_octave)[0] < 0.9 * score:
            other_octave, other_score = other.finish(other_octave)
            if other_score < _CLEARLY_BETTER * lowest:
                best, octave, lowest = other, other_octave, other_score

    all_rows = all_rows and not isinstance(problem.kernel, SparseRows)
    if not (all_rows and first.refines):
        return best, octave
    candidates = [first, *others]
    Y = first.targets(problem.array.Y)
    units = [search.units for search in candidates]
    rough = roughness.rough_units(problem.array, problem.folds, lowest, *units, Y=Y)
    if rough is not None:
        dense = candidates[rough].in_patches()
        other_octave, score = dense.finish(dense.coarse_octave())
        # Patches can be easier than the table, so the other kernel is tried on them too.
        if score < 0.85 * min(lowest, dense.score_of(best.kernel(octave), best.alpha(octave))):
            return dense, other_octave
    return best, octave


class _Search:
    """Searches the factor that scales the units, on random samples or on `dense` patches."""

    def __init__(
        self,
        problem: Problem,
        n_centers: int | None,
        units: Array,
        dense: bool = False,
        n_fine: int = 0,
    ) -> None:
        data, filter = problem.data, problem.filter
        self._indefinite = filter._takes_negative_eigenvalues and not problem.kernel._definite
        self._filter = Coefficient() if self._indefinite else Tikhonov()
        self.problem = problem
        self._n_centers = n_centers
        self.units = units
        self._dense = dense
        extra_rows = 100 if data.n_rows <= 400 else 0
        self.coarse_rows = min(data.n_rows, thresholds.COARSE_ROWS + extra_rows)
        self.refines = data.n_rows > self.coarse_rows and not self._indefinite
        self._coarse_sample = self._sample(self.coarse_rows)
        self._n_fine = n_fine or fine_rows(data.n_rows, n_centers)
        self._fine_sample = cache(lambda: self._sample(self._n_fine))
        self._smaller: _Search | None = None  # on part of the fine sample
        self.coarse = cache(self._coarse)
        # The best alpha on the fine sample, by octave.
        self._alphas: dict[float, float] = {}
        self._dimensions: dict[float, float] = {}
        # The score's curvature in log reg, keyed by the ratio between steps.
        self._curvatures: dict[float, float] = {}

    def in_units(self, units: Array) -> "_Search":
        return _Search(self.problem, self._n_centers, units)

    def in_patches(self) -> "_Search":
        return _Search(self.problem, self._n_centers, self.units, dense=True)

    def kernel(self, octave: float) -> Kernel:
        kernel = self.problem.kernel
        return with_scale(kernel, self.units, 2.0**octave) if len(self.units) else kernel

    def targets(self, Y: Array) -> Array:
        """The targets as the search scores them."""
        if self.problem.per_target:  # Scale them so that each counts equally.
            Y = Y / np.where(spread := self.problem.data.targets.spread, spread, 1)
        if Y.shape[1] > 32:  # a random projection keeps sums of squares
            Y = Y @ np.random.default_rng(0).normal(0, Y.shape[1] ** -0.5, (Y.shape[1], 32))
        return Y

    def may_beat(self, score: float, octave: float, alpha: float) -> bool:
        """Whether a fit in these units, at one of a few nearby scales, beats the given score."""
        if self._indefinite:
            return False
        for step in (0, -1.5, 1.5):
            sample = replace(self._coarse_sample, kernel=self.kernel(octave + step))
            trial_alpha = (
                np.clip(alpha / sample.kappa2, 1e-6, 0.3) * 2 ** min(-step, 0) * sample.kappa2
            )
            with suppress(NotDefinite):
                if try_reg(sample, trial_alpha / sample.data.n_distinct, "exact").score < score:
                    return True
        return False

    def score_of(self, kernel: Kernel, alpha: float) -> float:
        """The score of one fit with this kernel and alpha on the fine sample."""
        sample = replace(self._fine_sample(), kernel=kernel)
        alpha = max(alpha, 10 * SMALLEST_ALPHA * sample.kappa2)
        return try_reg(sample, alpha / sample.data.n_distinct, "rough").score

    def finish(self, start: float) -> tuple[float, float]:
        """The best octave near a coarse one, and its score."""
        if self._n_fine > _MOST_ROWS_OF_ONE_STAGE and self.refines:
            arguments = self.problem, self._n_centers, self.units, self._dense
            self._smaller = smaller = _Search(*arguments, self._n_fine // 4)
            smaller.coarse = self.coarse
            start = _rounded(smaller.finish(start)[0], _STEPS_PER_OCTAVE)
            self._curvatures = dict(smaller._curvatures)
        score = cache(lambda o: self._fine(o, ratio=4)[0] if self.refines else self.coarse(o)[0])
        return _downhill(score, self._fine_start(score, start) if self.refines else start)

    def _sample(self, n: int) -> Problem:
        problem = self.problem
        patches = None
        if self._dense:
            patches = problem.array.rows(roughness.patches(problem.array, self.units, n))
        sample = problem.on_rows(patches or problem.data.weighted_sample(n))
        rows = sample.array.rows()
        regs = problem.regs
        if regs is not None:
            ratio = problem.data.n_distinct / sample.data.n_distinct
            regs = (regs**problem.filter._alpha * ratio) ** (1 / self._filter._alpha)
        table = ArrayDataset.of(replace(rows, Y=self.targets(rows.Y)), problem.data.n_distinct)
        return replace(sample, data=table, filter=self._filter, regs=regs, per_target=False)

    def _coarse(self, octave: float) -> tuple[float, float, Spectrum]:
        """The best score on the path, its alpha, and the spectrum."""
        route = Dual(replace(self._coarse_sample, kernel=self.kernel(octave)))
        curve = route.curve()[0]
        best = curve.best[0]
        alpha = curve.regs[best] ** self._filter._alpha * curve.n_samples
        score = curve.scores[best, 0] * _small_alpha_penalty(alpha, route.problem)
        return score, alpha, route.whole.spectrum(self.coarse_rows)

    def coarse_octave(self) -> float:
        """Scan the octaves, since the score may have several minima, and descend from the best."""
        scan = _DENSE_SCAN if self._dense else _SCAN
        scores = self.problem.backend.map(lambda octave: self.coarse(octave)[0], scan)
        # The first of those that tie but for rounding, as all do for a constant target.
        start = scan[int(np.argmax(scores <= np.min(scores) * (1 + 1e-9)))]
        best, values = descend(lambda octave: self.coarse(octave)[0], start, *_OCTAVES)
        return _rounded(vertex(best, values)[0], _STEPS_PER_OCTAVE)

    def alpha(self, octave: float) -> float:
        """The best alpha known, from the nearest octaves of the fine sample if there are any."""
        octaves = sorted(self._alphas, key=lambda other: abs(other - octave))[:2]
        if not octaves:
            return self._smaller.alpha(octave) if self._smaller else self.coarse(octave)[1]
        logs = np.log([self._alphas[other] for other in octaves])
        slope = -1.5
        if len(octaves) > 1:
            slope = (logs[1] - logs[0]) / (octaves[1] - octaves[0])
        elif self._smaller:
            slope = np.log(self._smaller.alpha(octave + 0.5) / self._smaller.alpha(octave - 0.5))
        return float(np.exp(logs[0] + np.clip(slope, -4, 0) * (octave - octaves[0])))

    def dimension(self, octave: float) -> float:
        """The degrees of freedom on all rows, extrapolated from the coarse and fine samples."""
        if self._dense or not self._dimensions:
            return np.inf
        nearest = min(self._dimensions, key=lambda other: abs(other - octave))
        n, dimension = self._fine_sample().data.n_distinct, self._dimensions[nearest]
        spectrum = self.coarse(nearest)[2]
        smaller = spectrum.effective_dimension(self._alphas[nearest] / spectrum.n_samples)
        growth = np.log((1 + dimension) / (1 + smaller)) / np.log(max(n / spectrum.n_samples, 2))
        return dimension * (self.problem.data.n_distinct / n) ** np.clip(growth, 0, 1)

    def _least_dimension(self, octave: float, alpha: float) -> float:
        """A low guess at the degrees of freedom on the fine sample."""
        if dimensions := self._dimensions or (self._smaller and self._smaller._dimensions):
            return dimensions[min(dimensions, key=lambda other: abs(other - octave))]
        if self._dense:
            return np.inf
        return float(self.coarse(octave)[2].effective_dimension(alpha / self._n_fine))

    def _fine(self, octave: float, ratio: float) -> tuple[float, Curve]:
        """The best score over reg, and the curve."""
        sample = replace(self._fine_sample(), kernel=self.kernel(octave))
        n = sample.data.n_distinct
        guess = np.clip(self.alpha(octave), 10 * SMALLEST_ALPHA * sample.kappa2, 10 * sample.kappa2)
        if not (
            self._alphas or self._smaller
        ):  # The coarse sample cannot tell a small alpha from 0.
            guess = max(guess, 0.01 * sample.kappa2)
        if sample.regs is not None:
            usable = np.maximum(sample.regs, SMALLEST_ALPHA * sample.kappa2 / n)
            nearest = np.argsort(np.abs(np.log(usable * n / guess)))[:3]
            sample = replace(sample, regs=np.unique(usable[nearest])[::-1])
        dimension = self._least_dimension(octave, guess)
        # Nearby scales have similar curves, so two regs usually locate the best one.
        expected = self._curvatures.get(ratio, 0.0)
        curve = curve_of(search_reg(sample, guess / n, "rough", ratio, dimension, expected), n)
        best, scores = int(curve.best[0]), dict(enumerate(curve.scores[:, 0]))
        position, score = float(best), scores[best]
        if sample.regs is None:
            position, score = vertex(best, scores, expected)
            self._curvatures[ratio] = curvature_at(best, scores) or expected
        self._alphas[octave] = curve.regs[best] * n * ratio ** (best - _rounded(position, 8))
        log_alphas, log_dimensions = np.log(curve.regs * n), np.log1p(curve.dimensions)
        at_best = np.interp(-np.log(self._alphas[octave]), -log_alphas, log_dimensions)
        self._dimensions[octave] = float(np.expm1(at_best))
        return score * _small_alpha_penalty(self._alphas[octave], sample), curve

    def _fine_start(self, score: Callable[[float], float], start: float) -> float:
        # More rows may resolve detail that was noise to the coarse sample, or show up as noise what
        # it took for detail.
        probes = [0] if start < -2.5 else []
        probes += [octave for octave in _SCAN[3:] if octave < start - 1]
        for probe in probes:
            sample = replace(self._fine_sample(), kernel=self.kernel(probe))
            n, alpha = sample.data.n_distinct, 0.1 * sample.kappa2
            regs = sample.regs if sample.regs is not None else np.array([alpha / n])
            if regs[-1] * n < SMALLEST_ALPHA * sample.kappa2:
                break
            trial = try_reg(sample, regs[np.abs(np.log(regs * n / alpha)).argmin()], "rough")
            if trial.score < score(start):
                self._alphas = {probe: trial.reg * n}
                self._dimensions, self._curvatures = {}, {}
                return probe
            # At this scale the fit nearly interpolates, so shorter scales cannot help.
            if probe and trial.dimension > 0.75 * n:
                break
        return start

    def curve(self, octave: float) -> Curve:
        """The search of reg at the chosen scale, with regs converted to all rows."""
        curve = self._fine(octave, ratio=2)[1]
        return replace(curve, regs=curve.regs * curve.n_samples / self.problem.data.n_distinct)

    def octave_for_centers(self, start: float, centers: int | Array) -> float:
        """The best octave with few centres, which favour a longer scale than the exact fit does."""
        count = centers if isinstance(centers, int) else len(centers)
        m = self.problem.data.n_distinct
        sample = self._sample(max(5 * count, 3000))
        points = sample.data.sample(count).X if isinstance(centers, int) else centers
        sample = replace(sample, selection="cv" if sample.folds else "gcv")

        def score(octave: float) -> float:
            trial = replace(sample, kernel=self.kernel(octave))
            reg = self.alpha(start) / sample.data.n_distinct
            curve = Primal(trial, CenterFeatures.of(trial, points), reg).curve()[0]
            # All rows pay less for each degree of freedom than the sample does.
            on_sample, on_all = (1 - curve.dimensions / n for n in (curve.n_samples, m))
            return (curve.scores[:, 0] * np.maximum(on_sample, 0.5) / np.maximum(on_all, 0.5)).min()

        return _downhill(score, _rounded(start, _STEPS_PER_OCTAVE))[0]


def _small_alpha_penalty(alpha: float, sample: Problem) -> float:
    """A penalty factor for fits that need a tiny alpha, about the size of the score's noise.

    Long scales with tiny alphas form a flat valley. Its far end scores better only by chance,
    extrapolates wildly and costs precision.
    """
    decades = max(0.0, np.log10(0.01 / max(alpha / sample.kappa2, 1e-16)))
    return 1 + 2 * decades / sample.data.n_distinct


def _downhill(score: Callable[[float], float], start: float) -> tuple[float, float]:
    """The best octave, and the lowest score."""
    steps = (np.array([start, *_OCTAVES]) * _STEPS_PER_OCTAVE).round().astype(int).tolist()
    best, values = descend(lambda step: score(step / _STEPS_PER_OCTAVE), *steps)
    # Round to a lattice, so that rounding errors in the scores do not change the model.
    return _rounded(vertex(best, values)[0] / _STEPS_PER_OCTAVE, 8), values[best]


def _rounded(octave: float, steps: int) -> float:
    return round(octave * steps) / steps
