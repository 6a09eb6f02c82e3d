"""Choosing as many walks as bring the estimated error of the Shapley values within bounds.

Candidate walks go to some probe rows. Their scatter gives the standard error of their plain mean.
Fewer walks can do as well if they are picked and weighted to reproduce that mean. The error of
such a choice is measured on probes that had no part in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._explain.parts import (
    Part,
    PilotWalks,
    changes_to,
    divide,
    interactions,
    norm,
    units_of,
)
from eigenfit._explain.shapley import Estimate, Explainer, Explanation, QuickScores, Walks

#: Errors are norms, as shares of the values' norm. Beyond this one, `explain` warns.
PROMISED_ERROR = 0.05
#: The error that is accepted rises with the work for a row, which is counted in kernel entries.
_WORKS, _ERRORS = (2e6, 1.2e7, 5e7), (0.02, 0.03, 0.04)
_TOLERATED_ERROR = 0.045  # Beyond it, the choice is made again from more candidates.
_MOST_WORK = 2e9
#: Making a model to store must not take minutes for the sake of its reasons alone.
_MOST_REPEATED_WORK = 2e8
_CHOICE_WORK = 5e9  # of the candidates' walks to all probes, unless the error needs more
_FEWEST_PROBES, _MOST_PROBES = 24, 96
_MOST_CANDIDATES, _MOST_CELLS = 8192, 2**24
_MOST_CHOSEN, _MOST_CHOSEN_FROM = 512, 1024
_OFFSET_ERROR, _MOST_OFFSET_WALKS = 0.006, 16384
_RIDGES = 0.01, 0.1, 1.0  # They keep the weights from fitting the probes' accidents.
_ROUNDS, _FEWEST_BATCHES = 3, 8
_BALANCED_PLAYERS, _MOST_RIVALS = 8, 16


class Choice(NamedTuple):
    """Some of the candidates, their weights, and the variance (k,) of their weighted mean."""

    walks: Array
    weights: Array
    variance: Array


@dataclass
class PartTrial:
    """What the candidates of one part showed.

    Attributes
    ----------
    values : ndarray of shape (n_probes, d, k)
        The probes' Shapley values, from all candidates.
    variance : ndarray of shape (k,)
        That of a single walk, summed over the players.
    offsets : ndarray of shape (n_candidates, d, k)
        What each candidate misses on average.
    """

    candidates: Walks
    values: Array
    variance: Array
    offsets: Array
    choices: list[Choice]

    def estimate(self, choice: Choice) -> Estimate:
        offset = np.tensordot(choice.weights, self.offsets[choice.walks], 1)
        return Estimate(self.candidates[choice.walks], choice.weights, offset)


def explain_by_parts(
    predict: QuickScores, rows: Array, sources: Array, backend: Backend
) -> Explanation:
    """
    Parameters
    ----------
    rows : ndarray of shape (m, width)
        The distribution to explain against, in random order.
    sources : ndarray of shape (width,)
        Each encoded column's raw column.
    """
    pilot = PilotWalks.of(predict, rows, np.unique(sources, return_inverse=True)[1], backend)
    parts = divide(predict, pilot)
    return Explanation(_fit(parts, pilot, None), [part.predict for part in parts])


def explainer_to_store(
    predict: QuickScores, rows: Array, sources: Array, backend: Backend, starts: Array
) -> Explainer:
    """One for the whole function, which keeps some of the `starts` and none of the `rows`."""
    pilot = PilotWalks.of(predict, rows, np.unique(sources, return_inverse=True)[1], backend)
    return _fit([pilot.run(predict)], pilot, starts)


def _fit(parts: list[Part], pilot: PilotWalks, starts: Array | None) -> Explainer:
    costs, n_cells = np.array([part.cost for part in parts]), parts[0].changes[0, 0].size
    units = units_of(np.sum([part.changes.mean(axis=1) for part in parts], axis=0))
    scatters = np.array([part.scatter(units) for part in parts])
    most_walks = np.clip(_MOST_CELLS // (_FEWEST_PROBES * n_cells), 8, _MOST_CANDIDATES)
    budget = _CHOICE_WORK
    if starts is not None:  # They walk to the probes as well as the rows, and few can be stored.
        most_walks, budget = min(most_walks, _MOST_CHOSEN_FROM), budget / 2
    for attempt in range(_ROUNDS):
        # With counts that follow Neyman's allocation, work times squared error is `effort` squared.
        effort = float(scatters @ np.sqrt(costs)) + 1e-9
        affordable = effort * np.sqrt(_FEWEST_PROBES / budget)
        error = np.clip(affordable, 0.5 * _ERRORS[0], _ERRORS[-1]) / 1.4**attempt
        work = min((effort / error) ** 2, _MOST_WORK)
        per_scatter = work / effort / np.sqrt(costs)
        counts = np.clip(per_scatter * scatters, 4, most_walks).astype(int)
        n_probes = min(budget / (counts @ costs), _MOST_CELLS / (counts.max() * n_cells))
        probes = pilot.probes(int(np.clip(n_probes, _FEWEST_PROBES, _MOST_PROBES)))
        trials = [
            _try(part, count, probes, units, pilot, starts, seed)
            for seed, (part, count) in enumerate(zip(parts, counts, strict=True))
        ]
        units = units_of(np.sum([trial.values for trial in trials], axis=0))
        scatters = np.sqrt([(trial.variance / units**2).sum() for trial in trials])
        needed = np.minimum(per_scatter * scatters, most_walks).astype(int)
        for j in np.flatnonzero(needed > 3 * counts):  # The pilot has missed rare rows.
            trials[j] = _try(parts[j], needed[j], probes, units, pilot, starts, int(j))
        choices, error = _allocate(trials, costs, units)
        is_slow = starts is not None and work > _MOST_REPEATED_WORK
        if error <= _TOLERATED_ERROR or is_slow or work == _MOST_WORK or counts.max() == most_walks:
            break
    estimates = [trial.estimate(choice) for trial, choice in zip(trials, choices, strict=True)]
    return Explainer(estimates, np.sum([estimate.base for estimate in estimates], axis=0), error)


def _try(
    part: Part,
    count: int,
    probes: Array,
    units: Array,
    pilot: PilotWalks,
    starts: Array | None,
    seed: int,
) -> PartTrial:
    """With `count` candidates. Each part has its own seed, so that their errors are independent."""
    predict, backend, n_probes = part.predict, pilot.backend, len(probes)
    random = np.random.default_rng(seed)
    rows = random.permutation(pilot.rows)
    # The offset needs every row, unless the part is small or the rows are very many.
    for_spread = (norm(part.changes / units) / _OFFSET_ERROR) ** 2
    for_rare_row = pilot.extreme_effects(predict, units).max() / _OFFSET_ERROR
    needed = int(min(max(for_spread, for_rare_row), _MOST_OFFSET_WALKS))
    n_walks = max(needed, 3 * count, n_probes)
    if 2 * n_walks > len(rows):
        n_walks = len(rows) * -(-max(3 * count, n_probes) // len(rows))
    # The shuffle keeps the copies of a row from all meeting the same probe.
    everyone = Walks.of(rows[random.permutation(n_walks) % len(rows)], pilot.players, predict, seed)
    variances = ((interactions(part.changes) / units) ** 2).sum(axis=(0, 1, 3))
    candidates = Walks.of(
        _balanced(rows, count, variances, pilot.players), pilot.players, predict, seed
    )
    changes = changes_to(probes, candidates, predict, backend)
    scatter = interactions(changes)
    variance = (scatter**2).sum(axis=(0, 1, 2)) / ((n_probes - 1) * (count - 1))
    floor = variance / n_walks
    if n_walks < len(rows):
        floor = floor + changes.mean(axis=0).var(axis=0).sum(axis=0) / n_walks

    sums = scatter.cumsum(axis=1)
    of_reference = floor + _variance_of_mean(sums, count)
    choices, reference = [], changes.mean(axis=1, keepdims=True)
    if starts is None:
        choices += [
            Choice(np.arange(n), np.full(n, 1 / n), floor + _variance_of_mean(sums, n))
            for n in _counts_up_to(count)
        ]
    else:  # Their plain mean would be biased, as they are not drawn as the rows are.
        candidates = Walks.of(starts[: max(count, 64)], pilot.players, predict)
        changes = changes_to(probes, candidates, predict, backend)
    errors, is_test = (changes - reference)[:, :_MOST_CHOSEN_FROM], np.arange(n_probes) % 3 == 1
    errors -= errors[~is_test].mean(axis=0)
    # The test probes may be easier or harder than the others.
    easiness = (scatter**2).mean() and (scatter[is_test] ** 2).mean() / (scatter**2).mean()
    tested = np.ascontiguousarray(errors[is_test].swapaxes(0, 1)) / np.sqrt(easiness or 1)
    for walks, weights in _weighted_choices(errors[~is_test] / units):
        missed = (np.tensordot(weights, tested[walks], 1) ** 2).sum(axis=1).mean(axis=0)
        choices.append(Choice(walks, weights, of_reference + missed))

    # Every row walks to one probe, which shows what all of them add on average.
    total = sum(
        changes_to(probes[[j]], everyone[j::n_probes], predict, backend)[0].sum(axis=0)
        for j in range(n_probes)
    )
    shares = np.bincount(np.arange(n_walks) % n_probes) / n_walks
    offsets = total / n_walks - np.tensordot(shares, changes, 1)
    values = reference[:, 0] + (total / n_walks - np.tensordot(shares, reference[:, 0], 1))
    return PartTrial(candidates, values, variance, offsets, choices)


def _variance_of_mean(sums: Array, n: int) -> Array:
    """That (k,) of the mean of the first n walks, by the method of batch means.

    `sums` (n_probes, n_walks, d, k) are the cumulative sums of their scatter. Neighbouring walks
    balance one another, so the variance is less than for independent ones.
    """
    n_probes, n_walks = sums.shape[:2]
    size = int(np.clip(n_walks // _FEWEST_BATCHES, 1, n))
    means = np.diff(sums[:, size - 1 :: size], axis=1, prepend=0) / size
    variance = means.var(axis=1, ddof=1).sum(axis=(0, 1)) / (n_probes - 1)
    # The offset is measured on the probes, which adds their own error.
    return variance * size / n * (1 + 1 / n_probes)


def _balanced(rows: Array, count: int, variances: Array, players: Array) -> Array:
    """Some rows, in an order that spreads each of the most variable players evenly over its ranks.

    The values of a pair of players depend only on these distributions. Each row is the best of a
    few, by how empty its bins are in histograms of every resolution.
    """
    n_rivals = min(len(rows) // count, _MOST_RIVALS)
    if n_rivals < 2:
        return rows[np.arange(count) % len(rows)]
    leading, rows = np.argsort(-variances)[:_BALANCED_PLAYERS], rows[: count * n_rivals]
    ranks = (
        rows[:, np.searchsorted(players, leading)].argsort(axis=0, kind="stable").argsort(axis=0)
    )
    n_bins = 2 ** np.arange(1, int(count).bit_length() + 1)
    bins = n_bins + ranks[..., None] * n_bins // len(rows)
    bins += 2 * n_bins[-1] * np.arange(len(leading))[:, None]
    bins = bins.reshape(count, n_rivals, -1)
    filled, weights = np.zeros(bins.max() + 1), np.repeat(variances[leading], len(n_bins))
    picks = np.empty(count, np.intp)
    for i, rivals in enumerate(bins):
        picks[i] = (filled[rivals] @ weights).argmin()
        filled[rivals[picks[i]]] += 1
    return rows[np.arange(count) * n_rivals + picks]


def _counts_up_to(most: int) -> list[int]:
    return np.unique(np.geomspace(1, most, 2 + int(5 * np.log(most))).round()).astype(int).tolist()


def _weighted_choices(errors: Array) -> Iterator[tuple[Array, Array]]:
    """Ever more walks, and weights under which their errors (n_probes, n_walks, d, k) cancel.

    It is forward selection in a ridge regression, with one more equation for the weights' sum.
    """
    flat = errors.swapaxes(0, 1).reshape(errors.shape[1], -1)
    products = flat @ flat.T
    products /= products.diagonal().mean() or 1
    counts = _counts_up_to(min(len(products), _MOST_CHOSEN))
    for ridge in _RIDGES:
        gram = products + ridge * np.eye(len(products))
        factor, chosen = np.empty((counts[-1], len(gram))), np.empty(counts[-1], np.intp)
        left, residuals = gram.diagonal() + 10, np.ones(len(gram))
        for n in range(counts[-1]):
            gains = residuals**2 / np.maximum(left, 1e-9)
            gains[chosen[:n]] = -1
            chosen[n] = best = gains.argmax()
            factor[n] = (gram[best] + 10 - factor[:n, best] @ factor[:n]) / np.sqrt(left[best])
            residuals = residuals - factor[n] * (residuals[best] / np.sqrt(left[best]))
            left = left - factor[n] ** 2
        for n in counts:
            weights = np.linalg.solve(gram[np.ix_(chosen[:n], chosen[:n])], np.ones(n))
            yield chosen[:n], weights / weights.sum()


def _allocate(trials: list[PartTrial], costs: Array, units: Array) -> tuple[list[Choice], float]:
    """The cheapest choices whose error is acceptable, or else nearly the best, and that error."""
    variances = [
        np.array([each.variance for each in trial.choices]) @ units**-2 for trial in trials
    ]
    works = [
        cost * np.array([len(each.walks) for each in trial.choices])
        for trial, cost in zip(trials, costs, strict=True)
    ]
    tables = list(zip(variances, works, strict=True))
    # Close to the least error, much more work would gain little.
    good_enough = 1.02 * np.sqrt(sum(variance.min() for variance in variances))
    for price in np.geomspace(1e-6, 1e-16, 240):  # of work, in squared error
        picks = [int((variance + price * work).argmin()) for variance, work in tables]
        squared, work = np.sum([(v[j], w[j]) for (v, w), j in zip(tables, picks, strict=True)], 0)
        if squared <= max(np.interp(work, _WORKS, _ERRORS), good_enough) ** 2:
            break
    return [trial.choices[j] for trial, j in zip(trials, picks, strict=True)], float(squared**0.5)
