"""Which terms a model has: all columns at first, then pairs in rounds, and last the useful."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from eigenfit._additive.knots import Variable
from eigenfit._additive.learning import TermLearner
from eigenfit._additive.pairs import rank_pairs
from eigenfit._additive.priors import (
    INTERCEPT,
    AxisBasis,
    TermPrior,
    basis_of,
    main_prior,
    pair_prior,
)
from eigenfit._common import Array

_PAIR_KNOTS, _PAIR_LEVELS = (16, 24), 32
_MONOTONE_PAIR_KNOTS = 10  # Each of such a pair's cells is one more constraint.
_MOST_SCREENED = 40
_ROUNDS, _PAIRS_PER_ROUND = 3, 12
_LEAST_GAIN = 1.5
#: With more degrees of freedom for each row, the columns' curves may have taken up a pair's effect.
_MOST_FREEDOM_TO_SCREEN = 0.08
_WIGGLY = 4.0  # the mean degrees of freedom of columns that could do so
_DROPPED_SHARE, _DROPPED_SIZE = 0.002, 0.3
#: A pair gets all its columns' knots once it uses this share of its roughest coefficients.
_SATURATION, _MOST_FINE_PAIRS = 0.08, 3
_NEGLIGIBLE_SIZE = 6.0  # in squared standard errors


class Structure:
    """Learns the terms. `interactions` is None, a count, or pairs of the variables' positions.

    `monotone` are the positions of the raw columns that will be constrained.
    """

    def __init__(
        self,
        learner: TermLearner,
        variables: list[Variable],
        interactions: int | list[tuple[int, int]] | None,
        monotone: set[int],
    ) -> None:
        self._is_monotone = [variable.axis.source in monotone for variable in variables]
        self._learner, self._variables, self._interactions = learner, variables, interactions
        self._mains = {j: main_prior(variable) for j, variable in enumerate(variables)}
        self._mains = {j: term for j, term in self._mains.items() if term.spectra.size}
        self._pairs: dict[tuple[int, int], TermPrior] = {}
        self._fine: set[tuple[int, int]] = set()
        self._basis = cache(self._coarse_basis)

    def learn(self, variance: float) -> None:
        """`variance` is a rough guess at that of the latent values."""
        learner, asked = self._learner, self._interactions
        n_major = max(sum(not variable.is_minor for variable in self._variables), 1)
        start = float(np.log(variance / n_major / 4))
        self._set_terms(dict.fromkeys(self._mains.values(), start))
        learner.learn(7, measured=(0, 1, 3, 5))
        if isinstance(asked, list):
            self._change_pairs(dict.fromkeys(asked, start), 6)
        tried: set[tuple[int, int]] = set()
        for rounds_left in range(_ROUNDS, 0, -1):
            new = {}
            if asked is None:
                new = self._best_pairs(tried, _PAIRS_PER_ROUND, may_refuse=True)
            elif isinstance(asked, int) and (missing := asked - len(self._pairs)):
                new = self._best_pairs(tried, -(-missing // rounds_left), may_refuse=False)
            tried.update(new)
            if not self._change_pairs(new, 4):
                break
        if not self._change_pairs({}, 3):
            learner.learn(3, measured=(0,))
        self._drop_columns()

    def _set_terms(self, starts: Mapping[TermPrior, Array | float]) -> None:
        self._learner.set_terms([INTERCEPT, *self._mains.values(), *self._pairs.values()], starts)

    def _coarse_basis(self, position: int) -> AxisBasis:
        variable = self._variables[position]
        n_knots = int(np.clip(self._learner.n_rows ** (1 / 3), *_PAIR_KNOTS))
        n_knots = _MONOTONE_PAIR_KNOTS if self._is_monotone[position] else n_knots
        return basis_of(variable.coarser(n_knots if variable.axis.n_ordered else _PAIR_LEVELS))

    def _best_pairs(
        self, tried: set[tuple[int, int]], count: int, may_refuse: bool
    ) -> dict[tuple[int, int], Array]:
        """Among the columns with the largest effects, and with their starting log variances."""
        sizes = dict(zip(self._mains, self._sizes().sum(axis=0)[1:].round(6), strict=False))
        eligible = [j for j in sizes if not self._variables[j].is_minor]
        screened = sorted(sorted(eligible, key=lambda j: -sizes[j])[:_MOST_SCREENED])
        if len(screened) < 2:
            return {}
        learner, ranked = self._learner, rank_pairs(self._learner, list(map(self._basis, screened)))
        new = {(screened[each.first], screened[each.second]): each for each in ranked}
        new = {pair: each for pair, each in new.items() if pair not in tried}
        curves = learner.term_totals(learner.freedom)[:, 1 : 1 + len(self._mains)].mean(axis=0)
        is_blind = (
            curves.mean() > _WIGGLY
            and learner.freedom.sum(axis=1).max() > _MOST_FREEDOM_TO_SCREEN * learner.n_rows
        )
        if may_refuse and not is_blind:
            # The j-th best of N useless pairs gains about log(N / j).
            gains = np.array([each.gain for each in new.values()])
            ranks = len(self._pairs) + 1 + np.arange(len(gains))
            is_clear = gains > _LEAST_GAIN + np.log(len(ranked) / ranks)
            count = min(count, np.flatnonzero(is_clear).max(initial=-1) + 1)
        return {pair: each.log_variances[:, None] for pair, each in list(new.items())[:count]}

    def _change_pairs(self, new: dict, n_steps: int) -> bool:
        """Add these, drop the useless and refine the coarse. Says whether any has changed."""
        learner, starts, before = self._learner, {}, list(self._pairs.values())
        known = dict(zip(learner.terms, learner.by_term(learner.log_variances), strict=True))
        saturated = self._saturated()
        if self._interactions is None:
            is_useless = np.all(self._is_useless()[:, 1 + len(self._mains) :], axis=0).tolist()
            pairs = zip(self._pairs.items(), is_useless, strict=True)
            self._pairs = dict(
                item for item, useless in pairs if not useless or item[0] in saturated
            )
        for pair in saturated:
            old = self._pairs[pair]
            bases = [
                basis_of(self._variables[j]) if axis.n_ordered else self._basis(j)
                for j, axis in zip(pair, old.axes, strict=True)
            ]
            self._pairs[pair] = pair_prior(*bases)
            starts[self._pairs[pair]] = known[old]
            self._fine.add(pair)
        for pair, start in new.items():
            self._pairs[pair] = pair_prior(*map(self._basis, pair))
            starts[self._pairs[pair]] = start
        if has_changed := list(self._pairs.values()) != before:
            self._set_terms(starts)
            learner.learn(n_steps, measured=(0,))
        return has_changed

    def _saturated(self) -> list[tuple[int, int]]:
        """The pairs that would use more knots, and those of most degrees of freedom first."""
        freedoms = self._learner.design.split(self._learner.freedom)[1 + len(self._mains) :]
        saturated = {}
        for (pair, term), freedom in zip(self._pairs.items(), freedoms, strict=True):
            knots = [self._variables[j].axis.n_ordered for j in pair]
            is_coarse = knots != [axis.n_ordered for axis in term.axes]
            is_rough = term.spectra[-1] <= np.median(term.spectra[-1])
            used = freedom.reshape(len(freedom), -1)[:, is_rough].mean(axis=1).max()
            if is_coarse and used > _SATURATION and not any(self._is_monotone[j] for j in pair):
                saturated[pair] = freedom.sum()
        ranked = sorted(saturated, key=lambda pair: -saturated[pair])
        return ranked[: _MOST_FINE_PAIRS - len(self._fine)]

    def _sizes(self) -> Array:
        """Each term's (k, n_terms), in squared standard errors as if it stood alone."""
        learner = self._learner
        return learner.term_totals(learner.coef**2 * learner.curvature.diagonal)

    def _is_useless(self, least_gain: float = 0.0) -> Array:
        """Two terms that say the same thing each add little evidence, but are not small."""
        freedom = self._learner.term_totals(self._learner.freedom)
        return (self._learner.gains() < least_gain) & (self._sizes() < _NEGLIGIBLE_SIZE + freedom)

    def _drop_columns(self) -> None:
        """Their terms stay, for the sake of their bands."""
        paired = {j for pair in self._pairs for j in pair}
        is_alone = [not (j in paired or self._variables[j].is_minor) for j in self._mains]
        may_go = np.array([0, *is_alone, *[0] * len(self._pairs)], bool)
        # Many weak effects can matter together, so only a small share of the whole may go.
        sizes = self._sizes()
        allowed = max(_DROPPED_SHARE * sizes[:, 1:].sum(), _DROPPED_SIZE)
        sizes = np.where(self._is_useless(1.0) & may_go, sizes, np.inf).ravel()
        order = np.argsort(sizes.round(9), kind="stable")
        is_dropped = np.isin(np.arange(len(sizes)), order[np.cumsum(sizes[order]) <= allowed])
        self._learner.drop(is_dropped.reshape(-1, len(may_go)))
