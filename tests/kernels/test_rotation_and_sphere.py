"""Rotated length scales and the sphere, against their formulas and in fits."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import rmse
from sklearn.metrics.pairwise import haversine_distances

from eigenfit import GPRegressor, SpectralRegressor, load, save
from eigenfit._backends import CpuBackend
from eigenfit._data.rows import Rows
from eigenfit._inference.learner import Learner
from eigenfit._inference.likelihoods import Gaussian
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.process import Process
from eigenfit._solvers.nearest.vecchia import Neighborhoods
from eigenfit._solvers.trend import Trend
from eigenfit.kernels import RBF, Laplacian, Linear, Matern, Sphere
from eigenfit.kernels._radial import with_free_size

TURN = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)


def places(n, seed=0):
    """Longitudes and latitudes that cover the globe evenly, and their points on the unit sphere."""
    points = np.random.default_rng(seed).normal(size=(n, 3))
    x, y, z = (points := points / np.linalg.norm(points, axis=1, keepdims=True)).T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arcsin(z)])), points


@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([0.5, 1.5, 2.5]))
def test_a_matrix_of_length_scales_maps_the_rows(seed, d, nu):
    random = np.random.default_rng(seed)
    X, matrix = random.normal(size=(600, d)), random.normal(size=(d, d)) + 2 * np.eye(d)
    mapped = X @ np.linalg.inv(matrix)
    expected = oracles.matern(mapped[:4], mapped, 1, nu)
    assert_allclose(Matern(matrix, nu)(X[:4], X), expected, atol=1e-7)
    assert_allclose(Matern(matrix, nu)._matrix(X[:1], X), expected[:1], atol=1e-7)


@given(st.integers(0, 999), st.floats(1, 100))
def test_the_sphere_measures_chords_in_degrees(seed, scale):
    X = places(12, seed)[0]
    chords = np.degrees(2 * np.sin(haversine_distances(np.radians(X[:, ::-1])) / 2))
    expected = np.exp(-((chords / scale) ** 2) / 2)
    assert_allclose(Sphere(RBF(scale))(X, X + np.array([360, 0])), expected, atol=1e-9)


@pytest.mark.parametrize("by_neighbors", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [
        RBF("rotated"),
        Matern("rotated", 0.5).on([0, 2]) + Matern("rotated", 2.5),
        Matern() + with_free_size(Matern(np.array([[40.0, 9], [-20, 30]]), 0.5)).on([0, 1]),
        with_free_size(Matern([30.0, 20, 9])),
        Sphere(Matern("shared")).on([0, 1]) * RBF().on([2, 1]),
    ],
    ids=range(5),
)
def test_the_gradient_of_the_evidence(kernel, by_neighbors):
    random = np.random.default_rng(0)
    X = np.column_stack([places(40)[0], random.normal(0, 10, 40)])
    rows = Rows(X, random.normal(size=(40, 1)), np.ones(40), np.arange(40))
    if by_neighbors:
        rows = Neighborhoods(**vars(rows[20:]), near=random.integers(0, 20, (5, 20)), among=rows)
    process = Process(kernel, Trend.constant(), Gaussian(), 0.5)
    parameters = KernelParameters(process, True, X, X.std(axis=0), 1.0)
    objective = Learner(parameters, rows, np.arange(len(rows)), CpuBackend()).objective
    point = random.normal(0, 0.2, len(parameters.widths))
    steps = 1e-5 * np.eye(len(point))
    slopes = [(objective(point + s)[0] - objective(point - s)[0]) / 2e-5 for s in steps]
    assert_allclose(objective(point)[1](), slopes, atol=1e-5 * np.abs(slopes).max())


@pytest.mark.parametrize("m, centers", [(250, "auto"), (900, "nearest")])
def test_a_field_at_45_degrees_is_fitted_as_well_as_along_the_axes(m, centers, tmp_path):
    random = np.random.default_rng(0)
    X = random.random((m + 300, 2))
    covariance = oracles.matern(X / [0.8, 0.1], X / [0.8, 0.1], 1, 1.5) + 1e-9 * np.eye(len(X))
    f = np.linalg.cholesky(covariance) @ random.normal(size=len(X))
    y, turned = f[:m] + random.normal(0, 0.02, m), X @ TURN
    along, across = (GPRegressor(centers=centers).fit(Z[:m], y) for Z in (X, turned))
    assert rmse(across.predict(turned[m:]), f[m:]) < 1.1 * rmse(along.predict(X[m:]), f[m:])
    assert not along.parameters_.index.str.contains("tilt").any()
    found = across.parameters_["estimate"]
    assert found["Matern.angle"] == pytest.approx(45, abs=3)
    ratio = found["Matern.length_scale[longest]"] / found["Matern.length_scale[shortest]"]
    assert ratio == pytest.approx(8, rel=0.3)
    save(across, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(turned), across.predict(turned), 1e-12)


@pytest.mark.parametrize("centers", ["all", "nearest"])
def test_a_fit_on_the_sphere_is_one_on_its_points(centers, tmp_path):
    X, points = places(230)
    y = np.sin(3 * points[:, 0]) * points[:, 2] + np.random.default_rng(1).normal(0, 0.05, 230)
    options = {"noise": 0.01, "centers": centers}
    model = GPRegressor(1 * Sphere(Matern(30.0)), **options).fit(X[30:], y[30:])
    plain = GPRegressor(1 * Matern(np.radians(30)), **options).fit(points[30:], y[30:])
    save(model, tmp_path / "model")
    found = load(tmp_path / "model").predict(X[:30], return_std=True)
    assert_allclose(found, plain.predict(points[:30], return_std=True), atol=1e-7)
    rises = [model.predict(X[:30] + step) - found[0] for step in 1e-6 * np.eye(2)]
    assert_allclose(model.predict_gradient(X[:30]), np.transpose(rises) / 1e-6, atol=1e-6)
    learnt = GPRegressor(Sphere(Matern()), centers=centers).fit(X[30:], y[30:])
    assert rmse(learnt.predict(X[:30]), y[:30]) < 0.1
    assert np.ptp(learnt.predict([[180, 10], [-180, 10]])) < 1e-9
    assert np.ptp(learnt.predict([[0, 90], [77, 90]])) < 1e-9


@pytest.mark.parametrize(
    "model, X, message",
    [
        (GPRegressor(Laplacian("rotated")), np.eye(5), "cannot be rotated"),
        (GPRegressor(RBF("rotated")), np.eye(20), "up to 16 columns"),
        (GPRegressor(RBF(np.ones((2, 2)))), np.eye(5, 2), "must be invertible"),
        (SpectralRegressor(RBF("rotated")), np.eye(5, 2), "learnt by GPRegressor"),
        (GPRegressor(Sphere(RBF())), np.eye(5), "two columns"),
        (GPRegressor(Sphere(RBF())), 120 * np.eye(5, 2), "order of the two columns"),
        (GPRegressor(Sphere(Linear())), np.eye(5, 2), "one length scale"),
        (GPRegressor(Sphere(RBF([1, 2]))), np.eye(5, 2), "one length scale"),
    ],
    ids=range(8),
)
def test_what_makes_no_sense_is_refused(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.arange(len(X)))
