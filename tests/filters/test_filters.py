"""Each filter against its definition, evaluated in high precision."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

from eigenfit.filters import (
    Coefficient,
    Cutoff,
    Filter,
    GradientFlow,
    IteratedTikhonov,
    Landweber,
    NuMethod,
    Tikhonov,
)
from eigenfit.filters._names import FILTERS, as_filter

EIGENVALUES = np.array([1e-30, 1e-17, 1e-9, 1e-5, 3e-3, 0.07, 0.6, 1.0])


def jacobi_residual(nu, step=1):
    def residual(s, reg):
        t, a = max(int(mp.sqrt(1 / (step * reg))), 1), 2 * mp.mpf(nu) - 0.5
        return mp.jacobi(t, a, -0.5, 1 - 2 * step * s) / mp.jacobi(t, a, -0.5, 1)

    return residual


DEFINITIONS = [
    (Tikhonov(), lambda s, reg: reg / (s + reg)),
    (IteratedTikhonov(), lambda s, reg: (reg / (s + reg)) ** 3),
    (IteratedTikhonov(7), lambda s, reg: (reg / (s + reg)) ** 7),
    (Coefficient(), lambda s, reg: reg / (s**2 + reg)),
    (GradientFlow(), lambda s, reg: mp.exp(-s / reg)),
    (Cutoff(), lambda s, reg: mp.mpf(s < reg)),
    (Landweber(), lambda s, reg: (1 - s) ** int(1 / reg)),
    (Landweber(step=0.25), lambda s, reg: (1 - s / 4) ** int(4 / reg)),
    (NuMethod(), jacobi_residual(1)),
    (NuMethod(0.5), jacobi_residual(0.5)),
    (NuMethod(2.5, step=0.25), jacobi_residual(2.5, 0.25)),
]


@pytest.mark.parametrize("reg", [0.9, 0.013, 7e-5])
@pytest.mark.parametrize(("g", "residual"), DEFINITIONS, ids=[repr(g) for g, _ in DEFINITIONS])
def test_filter_equals_its_definition(g, residual, reg):
    with mp.workdps(100):
        left = [residual(mp.mpf(s), mp.mpf(reg)) for s in EIGENVALUES]
        gains = [float((1 - r) / mp.mpf(s)) for r, s in zip(left, EIGENVALUES, strict=True)]
    assert_allclose(g(EIGENVALUES, reg), gains, rtol=1e-11)
    # A recursion has absolute accuracy only; the closed forms keep their digits near zero.
    atol = 1e-12 if isinstance(g, NuMethod) else 1e-300
    assert_allclose(g.residual(EIGENVALUES, reg), np.array(left, float), rtol=1e-11, atol=atol)


@pytest.mark.parametrize(
    ("g", "limit"),
    [
        (Tikhonov(), 100),
        (IteratedTikhonov(4), 400),
        (Coefficient(), 0),
        (GradientFlow(), 100),
        (Cutoff(), 0),
        (Landweber(), 100),
        (Landweber(step=0.5), 100),
        (NuMethod(2), 2 * 10 * (10 + 4) / 9),
    ],
    ids=repr,
)
def test_limit_at_zero(g, limit):
    s = [0, 5e-324, 1e-300, 1e-200]
    assert_allclose(g(s, 0.01), limit, rtol=1e-12, atol=1e-190)
    assert_allclose(g.residual(s, 0.01), 1, rtol=1e-12)


@pytest.mark.parametrize("name", FILTERS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(s=st.floats(0, 1), reg=st.floats(1e-5, 1e3))
def test_fitted_and_residual_shares_add_to_one(name, s, reg):
    g = as_filter(name)
    assert_allclose(s * g([s], reg) + g.residual([s], reg), 1, atol=1e-11)
    assert abs(g.residual([s], reg)[0]) <= 1 + 1e-12


@pytest.mark.parametrize(
    "g",
    [Tikhonov(), Coefficient(), GradientFlow(), *map(IteratedTikhonov, [1, 2, 3, 8, 16])],
    ids=repr,
)
@pytest.mark.parametrize("reg", [1e-9, 0.02, 50.0])
def test_shifts_reproduce_the_filter(g, reg):
    switch = reg**g._alpha
    s = switch * np.append(0, np.geomspace(1e-6, 1e12, 200))
    nodes, weights = g._shifts(reg)
    rebuilt = (weights / (s[:, None] + nodes)).sum(axis=1).real
    assert_allclose((s + switch) * rebuilt, (s + switch) * g(s, reg), rtol=0, atol=1e-9)


@pytest.mark.parametrize("g", [Cutoff(), Landweber(), NuMethod(), IteratedTikhonov(17)], ids=repr)
def test_no_shifts_where_none_are_accurate(g):
    assert g._shifts(0.1) is None


def test_coefficient_filter_is_odd_and_its_shift_holds_below_zero():
    g, s = Coefficient(), np.array([0.01, 0.5])
    assert_allclose(g(-s, 0.1), -g(s, 0.1))
    nodes, weights = g._shifts(0.1)
    assert_allclose((weights / (nodes - s)).real, g(-s, 0.1))


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_grid_runs_from_little_fit_to_full_fit(name, scale):
    s = scale * np.array([0.01, 1e-3, 2e-4, 0])
    g = as_filter(name)._for_kernel(scale)
    grid = g.grid(s)
    assert (np.diff(grid) < 0).all() and grid[-1] > 0
    gains, residuals = g._table(s, grid)
    assert residuals[0].min() > 0.95
    assert np.abs(residuals[-1, :3]).max() < 0.01
    middle = len(grid) // 2
    assert_allclose(gains[middle], g(s, grid[middle]))
    # The same fits, whatever the kernel's units.
    unit = as_filter(name)
    assert_allclose(residuals, unit._table(s / scale, unit.grid(s / scale))[1], atol=1e-9)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("eigenvalues", [[], [0.0, 0.0], [0.3], [1, 1e-300]])
def test_grid_of_a_degenerate_spectrum_is_short_and_positive(name, eigenvalues):
    grid = as_filter(name).grid(eigenvalues)
    assert 2 <= len(grid) <= 100
    assert np.isfinite(grid).all() and (grid > 0).all()


def test_cutoff_grid_keeps_tied_eigenvalues_together():
    s = np.array([0.5, 0.2 + 1e-12, 0.2, 0.01])
    assert [(s >= reg).sum() for reg in Cutoff().grid(s)] == [0, 1, 3, 4]


@pytest.mark.parametrize("g", [Landweber(0.37), NuMethod(step=0.37)], ids=repr)
def test_reg_after_some_steps_means_those_steps(g):
    steps = np.arange(1, 5000)
    assert (g._n_steps(g._reg_after(steps)) == steps).all()


@pytest.mark.parametrize("g", [Landweber(0.5), NuMethod(1.5, 0.5)], ids=repr)
def test_iterating_on_a_matrix_applies_the_filter(g):
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    s, y = rng.uniform(0, 2, 6), rng.normal(size=6)
    matrix = (vectors * s) @ vectors.T
    iterates = g._iterate(np.zeros(6), lambda c: y - matrix @ c)
    for steps in range(1, 12):
        expected = vectors @ (g(s, float(g._reg_after(steps))) * (vectors.T @ y))
        assert_allclose(next(iterates), expected, atol=1e-12)


@pytest.mark.parametrize("kind", [Landweber, NuMethod])
def test_step_comes_from_the_kernel_unless_given(kind):
    g = kind()
    assert g._for_kernel(4).step == 0.25 and g.step is None
    assert kind(step=0.1)._for_kernel(4).step == 0.1
    with pytest.raises(ValueError, match="too long"):
        kind(step=1)([1.5], 0.1)


def test_nu_method_refuses_an_endless_iteration():
    with pytest.raises(ValueError, match="gradient_flow"):
        NuMethod()([0.1], 1e-14)


def test_a_function_becomes_a_filter_with_its_limit_at_zero():
    g = as_filter(lambda s, reg: (1 - np.exp(-s / reg)) / s)
    s = np.array([0, 0.01, 1])
    assert_allclose(g(s, 0.1), GradientFlow()(s, 0.1), rtol=1e-5)
    assert_allclose(g.residual(s, 0.1), GradientFlow().residual(s, 0.1), rtol=1e-9)
    with pytest.raises(ValueError, match="one value for each"):
        as_filter(lambda s, reg: 1.0)(s, 0.1)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("tikonov", "Did you mean 'tikhonov'"),
        (Tikhonov, r"write Tikhonov\(\)"),
        (None, "must be one of"),
        (IteratedTikhonov(0), "order"),
        (IteratedTikhonov(2.5), "order"),
        (NuMethod(-1), "nu"),
        (Landweber(0), "step"),
    ],
)
def test_bad_filters_are_refused(bad, message):
    with pytest.raises(ValueError, match=message):
        as_filter(bad)


def test_filters_clone_and_the_base_class_is_abstract():
    assert clone(NuMethod(2, 0.5)).get_params() == {"nu": 2, "step": 0.5}
    with pytest.raises(NotImplementedError):
        Filter()([1.0], 0.1)
