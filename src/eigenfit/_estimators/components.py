"""A Gaussian process's latent function, divided among the terms of its kernel."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._estimators.series_kernel import CYCLES
from eigenfit._solvers.mixture import MixturePosterior, mixed_moments
from eigenfit._solvers.outputs import SeparatePosteriors
from eigenfit._solvers.posterior import ExpansionPosterior, Posterior
from eigenfit._solvers.stacked import StackedPosteriors
from eigenfit._solvers.state_space.posterior import StateSpacePosterior
from eigenfit.kernels import Kernel, Levels, Oscillator
from eigenfit.kernels._base import leaves, varying_leaves
from eigenfit.kernels._series import Disturbance, SameSeries, Season, Walk
from eigenfit.kernels._terms import terms_of

#: For each name, the means (n, k) and the variances, which are 0 unless they were asked for.
Parts = dict[str, tuple[Array, Array]]


class Components:
    """Gives a GP estimator `predict_components`."""

    def predict_components(self: Any, X: ArrayLike, return_std: bool = False) -> Any:
        """Each term's part of the function. The parts add up to it.

        Under a log link they add up to its logarithm, but for a nearly constant factor.

        Parameters
        ----------
        X : array-like of shape (n, d)
        return_std : bool, default=False

        Returns
        -------
        means : dict of ndarray of shape (n,) or (n, k)
            "trend" holds the unpenalised terms. With a date, ``kernel="auto"`` adds its wandering
            trend to that, and has "daily", "weekly", "yearly", "cycle" and "short-term" as far as
            they apply. Other terms are named by their classes, such as "Periodic*Matern".
        stds : dict of ndarray
            With `return_std`: each part's standard deviation.
        """
        X, posterior = self._checked_rows(X), self._fit_.posterior
        columns = [str(name) for name in getattr(self, "feature_names_in_", range(X.shape[1]))]
        parts = _parts(posterior, X, columns, return_std, self._backend)
        means = {name: self._squeezed(mean) for name, (mean, _) in parts.items()}
        stds = {name: self._squeezed(np.sqrt(variance)) for name, (_, variance) in parts.items()}
        return (means, stds) if return_std else means


def _parts(
    posterior: Any, X: Any, columns: list[str], with_variance: bool, backend: Backend
) -> Parts:
    if isinstance(posterior, StackedPosteriors) and len(posterior.shared):
        raise ValueError(
            "Targets that fill one another's gaps have no components of their own. Fit one target."
        )
    if isinstance(posterior, SeparatePosteriors):
        each = [_parts(part, X, columns, with_variance, backend) for part in posterior.parts]
        names, nothing = dict.fromkeys(n for p in each for n in p), (np.zeros((X.shape[0], 1)),) * 2
        joined = {
            name: zip(*[part.get(name, nothing) for part in each], strict=True) for name in names
        }
        return {
            name: (np.hstack(next(pair)), np.hstack(next(pair))) for name, pair in joined.items()
        }
    parts = {}
    for name, chosen in _named_terms(posterior.kernel, columns).items():
        draws = posterior.draws if isinstance(posterior, MixturePosterior) else [posterior]
        options = chosen, name == "trend", X, with_variance, backend
        parts[name] = mixed_moments([_part(draw, *options) for draw in draws])
    return parts


def _part(
    posterior: Posterior,
    chosen: list[int],
    with_trend: bool,
    X: Any,
    with_variance: bool,
    backend: Backend,
) -> tuple[Array, Array]:
    """That of the sum of the terms at these positions."""
    if isinstance(posterior, StateSpacePosterior):
        return posterior.marginals_of_terms(chosen, with_trend, X)
    if not isinstance(posterior, ExpansionPosterior):
        raise ValueError(
            "A fit by the nearest rows has no components. Fit with centers='all' or a count."
        )
    terms = [term for j, term in enumerate(terms_of(posterior.kernel)) if j in chosen]
    H = posterior.trend(X) * with_trend
    mean, variance = H @ posterior.trend_coef, np.zeros((X.shape[0], 1))
    if not terms and not with_variance:
        return mean, variance + 0 * mean
    (system,) = posterior.systems(backend) if with_variance else (None,)
    if terms:
        own = replace(posterior, kernel=sum(terms))
        mean = mean + own._kernel_part(X, backend)
    for block in blocks(X.shape[0] * with_variance, 256):
        cross = np.zeros((len(H[block]), len(posterior.coef)))
        if terms:
            kernel, centers, rows = own._as_dense(X[block])
            cross, variance[block, 0] = kernel._matrix(rows, centers), kernel._diagonal(rows)
        assert system
        V, T = system.reduction(backend.asarray(cross), H[block])
        variance[block, 0] += (T * T).sum(axis=1) - backend.to_numpy((V * V).sum(1))
    return mean, np.maximum(variance, 0) * posterior.units**2 + 0 * mean


def _named_terms(kernel: Kernel, columns: list[str]) -> dict[str, list[int]]:
    """The positions among `terms_of` of the terms that make up each part."""
    terms = terms_of(kernel)
    is_series = any(isinstance(leaf, Walk) for leaf, _ in leaves(kernel))
    names = [_name(term, columns, is_series, False) for term in terms]
    counts = Counter(names)
    names = [_name(t, columns, is_series, counts[n] > 1) for t, n in zip(terms, names, strict=True)]
    counts, positions = Counter(names), defaultdict[str, list[int]](list, trend=[])
    for j, name in enumerate(names):
        is_numbered = counts[name] > 1 and name != "trend"
        positions[f"{name}_{names[: j + 1].count(name)}" if is_numbered else name].append(j)
    return dict(positions)


def _name(term: Kernel, columns: list[str], is_series: bool, shows_columns: bool) -> str:
    views = varying_leaves(term, np.arange(len(columns)))
    if is_series:
        for leaf, _ in views:
            if isinstance(leaf, Season) and leaf.period in CYCLES:
                return CYCLES[leaf.period][0]
            for kind, name in ((Walk, "trend"), (Oscillator, "cycle"), (Disturbance, "short-term")):
                if isinstance(leaf, kind):
                    return name
        if all(isinstance(leaf, SameSeries) for leaf, _ in views):
            return "trend"
    labels = []
    for leaf, seen in views:
        names = [columns[j] for j in seen]
        names = names if len(names) <= 3 else [names[0], "...", names[-1]]
        is_shown = (shows_columns or is_series or isinstance(leaf, Levels)) and len(seen) < len(
            columns
        )
        labels.append(type(leaf).__name__ + f"({', '.join(names)})" * is_shown)
    return "*".join(labels) or "Constant"
