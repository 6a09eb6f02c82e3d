"""A wide sparse X stays sparse, and gives the model of its dense form."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from eigenfit import (
    GPClassifier,
    GPRegressor,
    SpectralClassifier,
    SpectralRegressor,
    load,
    report,
    save,
)
from eigenfit._storage.container import read_file, write_file
from eigenfit.kernels import RBF, Laplacian, Linear, Matern, Polynomial, Tanimoto

pytestmark = pytest.mark.usefixtures("short_averaging")

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.poisson(0.25, (150, 30)).astype(float)
DENSE[5], DENSE[9] = DENSE[4], 0
y = np.sin(DENSE[:, :4].sum(axis=1)) + DENSE[:, 5] + 0.1 * RANDOM.normal(size=150)


def widened(width):
    """The same rows among many empty columns."""
    narrow = sparse.csr_matrix(DENSE)
    return sparse.csr_matrix(
        (narrow.data, narrow.indices * (width // 30), narrow.indptr), (150, width)
    )


WIDE = widened(600)


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    "model",
    [
        *[
            SpectralRegressor(kernel)
            for kernel in (Linear(), Tanimoto(), RBF(3.0), Polynomial(2, 0.1))
        ],
        SpectralRegressor(Matern("shared", nu=0.5), cv=3),
        SpectralRegressor(
            RBF(np.linspace(2, 4, 600)) + Tanimoto().on(slice(300)), solver="cholesky"
        ),
        SpectralRegressor(Matern(3.0, nu=2.5), reg=1e-3, solver="iterative", tol=1e-9),
        SpectralClassifier(Tanimoto(), centers=40),
        GPRegressor(Tanimoto() + Linear()),
        GPRegressor(2 * Matern(3.0), noise=0.1, centers=40),
        GPClassifier(4 * RBF(3.0)),
    ],
    ids=range(11),
)
def test_the_model_is_that_of_the_dense_rows(model, device, tmp_path):
    target = y > 0.5 if "Classifier" in type(model).__name__ else y
    found = clone(model).set_params(device=device).fit(WIDE[:120].tocoo(), target[:120])
    expected = clone(model).fit(WIDE[:120].toarray(), target[:120])
    assert sparse.issparse(found.centers_)
    save(found, tmp_path / "model")
    method = "predict_proba" if target.dtype == bool else "predict_interval"
    for version, new in [(found, WIDE[120:]), (load(tmp_path / "model"), WIDE[120:].toarray())]:
        assert_allclose(
            getattr(version, method)(new), getattr(expected, method)(WIDE[120:]), atol=1e-3
        )


@pytest.mark.parametrize(
    "model",
    [SpectralRegressor(), SpectralRegressor("linear"), GPRegressor(Tanimoto())],
    ids=range(3),
)
def test_a_million_columns(model, tmp_path):
    X = widened(1_000_020)
    tracemalloc.start()
    model.fit_batches([(X[:70], y[:70]), (X[70:120], y[70:120])])
    save(model, tmp_path / "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120 * 8e6 / 8
    assert (tmp_path / "model").stat().st_size < (9e6 if hasattr(model, "coef_") else 1e5)
    narrow = (
        clone(model).set_params(kernel=RBF("shared")) if model.kernel == "rbf" else clone(model)
    )
    expected = narrow.fit(DENSE[:120], y[:120]).predict(DENSE[120:])
    assert_allclose(load(tmp_path / "model").predict(X[120:]), expected, atol=1e-5)


def test_what_needs_dense_rows_says_so(tmp_path):
    assert not sparse.issparse(SpectralRegressor(Laplacian(9.0)).fit(WIDE, y).centers_)
    model = SpectralRegressor(RBF(3.0)).fit(WIDE, y)
    report(model, tmp_path / "page.html")
    with pytest.raises(ValueError, match="dense X"):
        model.predict_gradient(WIDE)
    with pytest.raises(ValueError, match="Add Linear"):
        GPRegressor(trend=[0]).fit(WIDE, y)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(WIDE * np.nan)


def test_a_file_whose_indices_point_outside_is_refused(tmp_path):
    save(SpectralRegressor(RBF(3.0)).fit(WIDE, y), path := tmp_path / "model")
    tree, tensors, _ = read_file(path)
    columns, starts = (f"model._fit_.posterior.centers[{j}]" for j in (1, 2))
    ends_empty = np.append(tensors[starts][:-1], 0).astype(tensors[starts].dtype)
    for edit in {columns: tensors[columns] + 600}, {starts: ends_empty}:
        write_file(path, tree, tensors | edit)
        with pytest.raises(ValueError, match="is damaged"):
            load(path)


def test_partial_fit_adds_sparse_rows():
    model = GPRegressor(2 * Tanimoto(), noise=0.1)
    expected = model.fit(WIDE[:120], y[:120]).predict_interval(WIDE[120:])
    model.fit(WIDE[:60], y[:60]).partial_fit(WIDE[60:120], y[60:120])
    assert sparse.issparse(model.centers_)
    assert_allclose(model.predict_interval(WIDE[120:]), expected, atol=1e-8)
