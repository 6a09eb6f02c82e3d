"""The examples run, and their conclusions hold at a small size."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose

from eigenfit import SpectralRegressor, theory

EXAMPLES = Path(__file__).parents[2] / "examples"
SIZES = (32, 64, 128, 256)


def load(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("examples") / "not yet there"


@pytest.fixture(scope="module")
def rates():
    return load("rates_and_saturation")


@pytest.fixture(scope="module")
def errors(rates, folder):
    return rates.main(folder, SIZES)


@pytest.fixture(scope="module")
def entropy():
    return load("entropy_capacity")


@pytest.fixture(scope="module")
def capacities(entropy, folder):
    return entropy.main(folder, m=300, many=3000)


def test_each_example_draws_a_picture(errors, capacities, folder):
    for name in ("rates_and_saturation", "entropy_capacity"):
        assert imread(folder / f"{name}.png").std() > 0.05


def test_the_spectrum_is_the_known_one_and_the_bias_is_that_of_a_fit(rates):
    x = np.arange(400) / 400
    K, y = rates.kernel(x, x), rates.targets(x, [2.0])[:, 0]
    for g in rates.SATURATION_FILTERS.values():
        reg = 0.02 ** (1 / theory.filter_constants(g).alpha)
        model = SpectralRegressor("precomputed", filter=g, reg=reg, fit_intercept=False).fit(K, y)
        error = np.sqrt(np.mean((model.predict(K) - y) ** 2))
        assert error == pytest.approx(rates.bias(g, reg, 2.0), rel=0.01)
    assert_allclose(model.spectrum_.eigenvalues[:10], rates.EIGENVALUES[:5].repeat(2), rtol=1e-3)


@pytest.mark.parametrize("name", ["tikhonov", "coefficient"])
@pytest.mark.parametrize("r", [0.25, 0.5, 1.0])
def test_the_corollaries_schedules_reach_their_rates(rates, errors, name, r):
    scheduled, exponent = errors[name, "paper", r], rates.papers_rate(name, 100, r).exponent
    measured = -rates.slope(SIZES, scheduled)
    assert measured > exponent - 0.04
    assert r > 0.5 or measured < exponent + 0.04
    assert (errors[name, "auto", r] < scheduled / 1.5).all()
    assert rates.best_bound(name, SIZES[-1], r) > 10 * scheduled[-1]


def test_filters_saturate_at_their_qualification(rates, errors):
    for g, qualification in zip(rates.SATURATION_FILTERS.values(), [1, 2, 3, np.inf], strict=True):
        for r in rates.SATURATION_SOURCES:
            assert rates.bias_slope(g, r) == pytest.approx(min(r, qualification), abs=0.07)
    assert errors["coefficient", "auto", 2.0][-1] < 0.85 * errors["tikhonov", "auto", 2.0][-1]


def test_figure_1_doubles_the_vc_dimension_but_not_the_capacity(capacities):
    five, close, local, control = capacities[0].values()
    assert [case.vc_dimension for case in (five, close, local, control)] == [5, 10, 10, 10]
    for case in (close, local):
        assert_allclose(case.singular_values, np.sqrt(2) * five.singular_values, atol=0.05)
        assert five.capacity <= case.capacity < 1.3 * five.capacity
    assert control.capacity > 1.6 * five.capacity


def test_the_hundredfold_gain_needs_low_rank_and_a_narrow_margin(capacities):
    gains = {name: comparison.gain for name, comparison in capacities[1].items()}
    assert [name for name in gains if gains[name] > 100] == [
        "plane, narrow gap, linear",
        "the same, more rows",
    ]
    assert gains["digits 0 or 1, RBF"] < 1
    assert 1 < gains["digits 0 or 1, linear"] < 10
    assert 1 < gains["plane, wide gap, linear"] < 10
    assert all(comparison.entropy > 1 for comparison in capacities[1].values())


def test_only_the_entropy_bound_says_something_with_many_rows(entropy):
    comparison = entropy.compare_bounds(*entropy.plane(200_000, 0.08), None)
    assert comparison.entropy < 1 < comparison.classical
