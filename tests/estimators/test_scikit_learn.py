"""The spectral estimators among scikit-learn's tools, threads and processes."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import NEW, rbf, sine_data
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

from eigenfit import SpectralClassifier, SpectralRegressor
from eigenfit.kernels import RBF


@pytest.mark.filterwarnings("default")
@parametrize_with_checks([SpectralRegressor(), SpectralClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search_over_nested_parameters():
    pipeline = make_pipeline(StandardScaler(), SpectralRegressor(RBF()))
    grid = {"spectralregressor__kernel__length_scale": [0.01, 1]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2).fit(*sine_data())
    assert search.best_estimator_[-1].kernel_.length_scale == 1
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("kind", [SpectralRegressor, SpectralClassifier])
def test_cross_val_score_with_a_precomputed_kernel(kind):
    X, y = sine_data()
    y = y if kind is SpectralRegressor else y > 0
    found = cross_val_score(kind("precomputed"), rbf(X, X), y)
    assert_allclose(found, cross_val_score(kind(RBF(1)), X, y), atol=1e-8)


@pytest.mark.usefixtures("short_search")
def test_a_pickle_is_small_and_predicts_alike():
    model = SpectralRegressor().fit(*sine_data(900))
    saved = pickle.dumps(model)
    assert len(saved) < 900**2 / 4
    assert_array_equal(pickle.loads(saved).predict_interval(NEW), model.predict_interval(NEW))


@pytest.mark.usefixtures("two_threads", "short_search")
def test_overlapping_fits_agree_and_restore_the_blas_threads():
    def fit(seed):
        return SpectralRegressor().fit(*sine_data(300 + 250 * seed, seed=seed)).predict(NEW)

    expected, before = [fit(seed) for seed in range(4)], threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(fit, range(4))), expected, atol=1e-8)
    assert threadpool_info() == before


@pytest.mark.usefixtures("two_threads", "short_search")
def test_the_model_does_not_depend_on_the_threads():
    X, y = sine_data(1500)
    found = [SpectralRegressor(n_jobs=n).fit(X, y).predict(NEW) for n in (1, -1)]
    assert_allclose(*found, atol=1e-8)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.usefixtures("two_threads")
def test_fitting_after_a_fork():
    script = """
import multiprocessing, numpy as np
from eigenfit import SpectralRegressor
X = np.random.default_rng(0).random((700, 2))
def fit(_): return SpectralRegressor().fit(X, X[:, 0]).score(X, X[:, 0])
fit(0)
with multiprocessing.get_context("fork").Pool(1) as pool: print(pool.map(fit, [0])[0] > 0.99)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert done.stdout.strip() == b"True", done.stderr
