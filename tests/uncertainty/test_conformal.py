"""The calibrator against the definition of conformal prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigenfit._uncertainty.conformal import Calibrator


@pytest.mark.parametrize("n", [9, 19, 50])
def test_of_exchangeable_rows_the_promised_share_is_covered(n):
    """Each of n + 1 rows is in turn the new one, so the share is exact."""
    random = np.random.default_rng(n)
    scale = random.uniform(0.1, 10, size=(n + 1, 1))
    residuals, n_covered = scale * random.standard_t(3, size=(n + 1, 1)), 0
    for new in range(n + 1):
        known = np.arange(n + 1) != new
        calibrator = Calibrator.of_sizes(residuals[known], np.ones(n), n, scale[known])
        low, high = calibrator.interval(np.zeros((1, 1)), 0.9, scale[[new]]).ravel()
        n_covered += low <= residuals[new, 0] <= high
    assert n_covered == -(-9 * (n + 1) // 10)


def test_too_few_rows_give_an_unbounded_interval():
    calibrator = Calibrator.of_sizes(np.ones((8, 1)), np.ones(8), 8)
    assert_array_equal(calibrator.interval(np.zeros((1, 1)), 0.9).ravel(), [-np.inf, np.inf])


def test_signed_scores_give_their_order_statistics():
    scores, ranks = np.random.default_rng(0).exponential(size=999), np.array([1, 500, 999])
    calibrator = Calibrator.of_signed_scores(scores, np.ones(999), 999)
    assert_allclose(calibrator.quantiles(ranks / 1000), np.sort(scores)[ranks - 1])
