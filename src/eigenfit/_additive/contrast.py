"""The difference between the mean predictions for two sets of rows, by the delta method."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from eigenfit._additive.axes import Layout, locate_rows
from eigenfit._additive.function import AdditiveFunction
from eigenfit._additive.posterior import CoefficientPosterior
from eigenfit._backends.base import blocks
from eigenfit._common import Array


class Contrast(NamedTuple):
    """Floats, or arrays with an entry for each of several targets or of over two classes."""

    estimate: Any
    lower: Any
    upper: Any


def mean_difference(
    function: AdditiveFunction,
    posterior: CoefficientPosterior,
    sides: list[Iterable[Array]],
    has_classes: bool,
    coverage: float,
) -> Contrast:
    """Arrays (k,). `sides` has the blocks of encoded rows, and then those to compare them with."""
    design = posterior.design(function.terms)
    (mean, in_cells), (base, base_in_cells) = (
        _mean_and_gradient(function, design.layout, encoded, has_classes) for encoded in sides
    )
    gradients = np.array([design.contract(each) for each in in_cells - base_in_cells])
    return Contrast(mean - base, *posterior.interval(mean - base, gradients, coverage))


def _mean_and_gradient(
    function: AdditiveFunction, layout: Layout, encoded: Iterable[Array], has_classes: bool
) -> tuple[Array, Array]:
    """The mean prediction (k,), and its gradient (k, k, n_cells) in the tables."""
    k, n_rows = len(function.intercept), 0
    total, gradient = np.zeros(k), np.zeros((k, k, layout.size))
    for Z in (block[part] for block in encoded for part in blocks(len(block), 4096)):
        link, positions = function.link(Z), locate_rows(layout.axes, Z)
        if has_classes:
            predicted = slopes = expit(link) if k == 1 else softmax(link, axis=1)
        else:
            predicted = function.scores(link)
            slopes = predicted if function.has_log_link else 1.0 * (predicted == link)
        others = predicted.T if has_classes else 0  # One class gains what the others lose.
        for j in range(k):
            gradient[j] += layout.totals(positions, slopes[:, j] * (np.eye(k)[:, [j]] - others))
        total, n_rows = total + predicted.sum(axis=0), n_rows + len(Z)
    return total / n_rows, gradient / n_rows
