"""The Nyström and iterative routes, and data in batches."""

import _thread
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import (
    FILTERS,
    NEW,
    clean,
    dense_predict,
    laplacian,
    nystrom_kernel,
    refit_error,
    rmse,
    sine_data,
    weights,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

from eigenfit import SpectralClassifier, SpectralRegressor
from eigenfit.kernels import RBF, Laplacian

pytestmark = [
    pytest.mark.filterwarnings("ignore:The best reg"),
    pytest.mark.usefixtures("two_threads", "short_search"),
]


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("kernel", [RBF(1), Laplacian(2)], ids=["smooth", "rough"])
@pytest.mark.parametrize("intercept", [False, True])
def test_every_row_as_a_centre_gives_the_exact_fit(name, kernel, intercept, device):
    (X, y), w = sine_data(200), weights(200)
    options = {"filter": name, "reg": 1e-4, "fit_intercept": intercept, "selection": "gcv"}
    exact = SpectralRegressor(kernel, **options).fit(X, y, w)
    model = SpectralRegressor(kernel, centers=X, device=device, **options).fit(X, y, w)
    assert_allclose(model.predict(NEW), exact.predict(NEW), atol=1e-8)


@pytest.mark.parametrize("selection", ["loo", "cv", "gcv", "evidence", "lepskii", "eric"])
def test_every_row_as_a_centre_gives_the_exact_scores(selection):
    (X, y), w = sine_data(150), weights(150)
    options = {"reg": np.geomspace(1e-5, 0.1, 9), "selection": selection}
    exact = SpectralRegressor(Laplacian(2), **options).fit(X, y, w)
    model = SpectralRegressor(Laplacian(2), centers=150, **options).fit(X, y, w)
    if selection in ("loo", "cv"):  # a held-out row's own centre is of no use to ridge regression
        assert_allclose(model.predict_interval(NEW), exact.predict_interval(NEW), atol=1e-7)
    assert_allclose(model.path_["score"], exact.path_["score"], rtol=1e-7)


@pytest.mark.parametrize("cv", [None, KFold(3), KFold(12), TimeSeriesSplit(3)])
@pytest.mark.parametrize("name", ["tikhonov", "gradient_flow"])
def test_held_out_scores_with_few_centres_equal_refits(cv, name):
    (X, y), w = sine_data(60), weights(60)
    options = {"cv": cv} if cv else {"selection": "loo"}
    model = SpectralRegressor(Laplacian(1), centers=NEW[:15], filter=name, reg=1e-3, **options)
    K, splits = nystrom_kernel(laplacian, NEW[:15])(X, X), (cv or LeaveOneOut()).split(X)
    expected = refit_error(K, y, FILTERS[name], 1e-3, splits, w, True, None if cv else w.sum())
    assert model.fit(X, y, w).path_["score"][0] == pytest.approx(expected, rel=1e-7)


def test_whitening_the_moments_late_changes_little():
    X, y = sine_data(25_000, d=6)
    centers, new = X[:1000], sine_data(50, d=6, seed=3)[0]
    model = SpectralRegressor(Laplacian(6), centers=centers, reg=1e-5, fit_intercept=False)
    F = laplacian(X, centers, 6)
    coef = np.linalg.solve(F.T @ F + 0.25 * laplacian(centers, centers, 6), F.T @ y)
    assert_allclose(model.fit(X, y).predict(new), laplacian(new, centers, 6) @ coef, atol=1e-7)


@pytest.mark.parametrize("preconditioner", ["low rank", "moments", "squared"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("d", [2, 40], ids=["computed", "stored"])
def test_conjugate_gradients_equal_the_direct_solve(
    preconditioner, intercept, d, device, monkeypatch
):
    (X, y), w = sine_data(300, d=d), weights(300)
    Y, new = np.column_stack([y, y**2 + 5]), sine_data(50, d=d, seed=3)[0]
    monkeypatch.setattr("eigenfit._solvers.two_level.low_rank", lambda m, alpha: 40)
    monkeypatch.setattr("eigenfit._solvers.two_level.BLOCK_ROWS", 70)
    if preconditioner == "squared":
        monkeypatch.setattr("eigenfit._thresholds.MOST_PIVOTED_CENTERS", 0)
    options = {"reg": [1e-2, 1e-3], "cv": 3, "fit_intercept": intercept}
    options["centers"] = "all" if preconditioner == "low rank" else X[:50]
    direct = SpectralRegressor(Laplacian(d), solver="eigh", **options).fit(X, Y, w)
    model = SpectralRegressor(Laplacian(d), solver="iterative", tol=1e-11, device=device, **options)
    assert_allclose(model.fit(X, Y, w).predict(new), direct.predict(new), atol=1e-8)
    assert_allclose(model.path_["score"], direct.path_["score"], rtol=1e-7)


@pytest.mark.parametrize("all_rows", [False, True])
def test_iterating_with_every_row_as_a_centre_gives_the_exact_fit(all_rows):
    X, y = sine_data(300)
    centers = "all" if all_rows else X
    model = SpectralRegressor(RBF(1), reg=1e-4, centers=centers, solver="iterative").fit(X, y)
    exact = SpectralRegressor(RBF(1), reg=1e-4).fit(X, y)
    assert_allclose(model.predict(NEW), exact.predict(NEW), atol=1e-8)


@pytest.mark.parametrize("name", ["landweber", "nu_method"])
@pytest.mark.parametrize("few", [False, True])
def test_matrix_free_iterations_equal_their_filters(name, few, device):
    (X, y), w = sine_data(100), weights(100)
    kernel = nystrom_kernel(laplacian, X[:30]) if few else laplacian
    options = {"filter": name, "centers": X[:30] if few else "all", "device": device}
    model = SpectralRegressor(Laplacian(1), reg=0.01, solver="iterative", **options).fit(X, y, w)
    expected = dense_predict(kernel(X, X), kernel(NEW, X), y, FILTERS[name], 0.01, w)
    assert_allclose(model.predict(NEW), expected, atol=1e-8)
    assert model.n_iter_ == (100 if name == "landweber" else 10)


@pytest.mark.parametrize("name", ["tikhonov", "landweber", "nu_method"])
def test_iterations_choose_their_own_reg(name):
    X, y = sine_data(600, noise=0.5)
    model = SpectralRegressor(filter=name, solver="iterative").fit(X, y)
    assert rmse(model.predict(NEW), clean(NEW)) < 0.2


@pytest.mark.filterwarnings("ignore:The target has finer detail")
def test_a_solve_that_does_not_converge_says_so():
    X, y = sine_data(6000)
    options = {"centers": 50, "solver": "iterative", "max_iter": 2}
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SpectralRegressor(Laplacian(1), reg=1e-6, tol=1e-12, **options).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SpectralRegressor(Laplacian(1), filter="landweber", **options).fit(X, y)


def test_pivoted_centres_reach_a_small_distant_cluster():
    X, y = sine_data(3000)
    X[-5:] += 50
    y[-5:] = 9
    model = SpectralRegressor(RBF(1), centers=100).fit(X, y)
    assert len(model.centers_) == 100
    assert_allclose(model.predict(X[-5:]), 9, atol=0.3)


def test_a_linear_kernel_needs_only_as_many_centres_as_columns():
    X, y = sine_data(20_000, d=5)
    model = SpectralRegressor("linear", reg=1e-3, fit_intercept=False).fit(X, y)
    assert len(model.centers_) == 5
    assert_allclose(model.predict(np.eye(5)), np.linalg.solve(X.T @ X + 20 * np.eye(5), X.T @ y))


def test_a_memory_mapped_array(tmp_path):
    X, y = sine_data(3000)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    found = SpectralRegressor(centers=50).fit(mapped, y).predict(mapped)
    assert_allclose(found, SpectralRegressor(centers=50).fit(X, y).predict(X))


def in_batches(X, y, **extras):
    cuts = [0, 0, 7, *range(20_000, len(y), 20_000), len(y)]
    parts = [slice(a, b) for a, b in zip(cuts[:-1], cuts[1:], strict=True)]  # noqa: RUF007
    return [(X[p], y[p], {name: value[p] for name, value in extras.items()}) for p in parts]


@pytest.fixture(scope="module")
def sorted_rows():
    X, y = sine_data(160_000)
    order = np.argsort(X[:, 0])
    return X[order], y[order]


@pytest.mark.parametrize("m", [500, 160_000], ids=["collected", "streamed"])
@pytest.mark.parametrize("solver", ["eigh", "iterative"])
def test_batches_equal_one_array(m, solver):
    (X, y), w = sine_data(m), weights(m)
    model = SpectralRegressor(Laplacian(2), centers=NEW[:40], reg=1e-5, solver=solver, tol=1e-10)
    expected = model.fit(X, y, w).predict(NEW)
    found = model.fit_batches(in_batches(X, y, sample_weight=w)).predict(NEW)
    assert_allclose(found, expected, atol=1e-8)


def test_sorted_batches_are_sampled_throughout(sorted_rows):
    X, y = sorted_rows
    model = SpectralRegressor(centers=60).fit_batches(in_batches(X, y))
    assert model.selection_ == "gcv"
    assert rmse(model.predict(NEW), clean(NEW)) < 0.01
    assert np.ptp(model.predict_interval(NEW[:1])) == pytest.approx(0.329, rel=0.06)


def test_groups_and_late_classes_in_batches(sorted_rows):
    X, _ = sorted_rows
    labels = np.array(["left", "middle", "right"])[np.digitize(X[:, 0], [0, 1.7])]
    groups = np.char.add("site ", (np.arange(len(X)) % 97).astype(str))
    model = SpectralClassifier(centers=60, class_weight="balanced")
    model.fit_batches(in_batches(X, labels, groups=groups))
    assert model.selection_ == "cv"
    assert model.score(X[::50], labels[::50]) > 0.95


def test_batches_must_be_readable_again():
    X, y = sine_data()

    class Once:
        rest = iter(in_batches(X[:50], y[:50]) * 2)

        def __iter__(self):
            return self.rest

    with pytest.raises(ValueError, match="Pass a list"):
        SpectralRegressor().fit_batches(batch for batch in in_batches(X, y))
    with pytest.raises(ValueError, match="same rows"):
        SpectralRegressor().fit_batches(Once())
    with pytest.raises(ValueError, match="number of folds"):
        SpectralRegressor(cv=TimeSeriesSplit()).fit_batches(in_batches(X, y))


def test_verbose_shows_progress_on_standard_error(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # Standard error then counts as a terminal.
    SpectralRegressor(centers=30, verbose=True).fit(*sine_data(2000))
    shown = capsys.readouterr()
    assert not shown.out
    assert "Passing over the rows" in shown.err and "100%" in shown.err and "left" in shown.err


@pytest.fixture
def ctrl_c():
    """A test run in the background inherits an ignored SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_the_threads_of_a_pass():
    calls = []

    def kernel(A, B):
        if len(A) > 700 and len(B) == 200:
            calls.append(len(A))
            if len(calls) == 3:
                _thread.interrupt_main()
        return laplacian(A, B)

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        SpectralRegressor(kernel, centers=NEW[:200]).fit(*sine_data(200_000))
    assert sum(calls) < 100_000
    assert threading.active_count() == before


@pytest.mark.parametrize(("system", "centers"), [("AllRows", "all"), ("FewerCenters", 150)])
def test_iterations_that_rounding_stalls_go_on_in_float64(system, centers, monkeypatch, shrink):
    from eigenfit._solvers import product_systems

    def spoilt(self, unknowns, regs):
        types.append(self.expansion.dtype)
        image = apply(self, unknowns, regs)
        return image if types[-1] == np.float64 else np.roll(image, 1, axis=0)

    (X, y), types, apply = sine_data(400), [], getattr(product_systems, system).apply
    shrink(MOST_PIVOTED_CENTERS=0)
    options = {"kernel": Laplacian(2.0), "reg": 1e-3, "centers": centers, "solver": "iterative"}
    expected = SpectralRegressor(tol=1e-9, **options).fit(X, y).predict(NEW)
    monkeypatch.setattr(getattr(product_systems, system), "apply", spoilt)
    found = SpectralRegressor(**options).fit(X.astype(np.float32), y).predict(NEW)
    assert (types[0], types[-1]) == (np.float32, np.float64)
    assert_allclose(found, expected, atol=0.05)
