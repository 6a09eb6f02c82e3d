"""Inputs that are awkward but ordinary. Any warning that a test does not expect fails it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import NEW, clean, rbf, rmse, sine_data
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from sklearn.model_selection import TimeSeriesSplit

from eigenfit import SpectralClassifier, SpectralRegressor
from eigenfit.kernels import RBF

pytestmark = pytest.mark.usefixtures("short_averaging")

X, y = sine_data()


def predictions(X, y, w=None, new=NEW, **options):
    return SpectralRegressor(**options).fit(X, y, w).predict(new)


ROUTES = {
    "eigh": (100, "eigh", {}),
    "cholesky": (600, "cholesky", {}),
    "nystrom": (600, "eigh", {"centers": 60}),
    "iterative": (500, "iterative", {"solver": "iterative"}),
}


@pytest.fixture(params=ROUTES)
def route(request, shrink, short_search):
    """Data, options, and the predictions that every variant must give."""
    shrink(EIGH_ROWS=500)
    return plain_fit(request.param)


@cache
def plain_fit(name):
    m, solver, options = ROUTES[name]
    X, y = sine_data(m)
    model = SpectralRegressor(**options).fit(X, y)
    expected = model.predict(NEW)
    assert model.solver_ == solver and rmse(expected, clean(NEW)) < 0.1
    return X, y, options, expected


def test_shifted_and_scaled_targets(route):
    X, y, options, expected = route
    assert_allclose(predictions(X, y + 1e6, **options) - 1e6, expected, atol=1e-6)
    assert_allclose(predictions(X, y * 1e-6, **options) * 1e6, expected, atol=1e-6)
    found = predictions(X.astype("f"), y + 1e9, new=NEW.astype("f"), **options)
    assert_allclose(found - 1e9, expected, atol=3e-3)


def test_shifted_scaled_and_constant_columns(route):
    X, y, options, expected = route
    assert_allclose(predictions(X + 1e9, y, new=NEW + 1e9, **options), expected, atol=1e-4)
    assert_allclose(predictions(X * [1e5, 1], y, new=NEW * [1e5, 1], **options), expected, 0, 1e-6)
    wider, new = np.insert(X, 1, 0.1, axis=1), np.insert(NEW, 1, 7, axis=1)
    assert_allclose(predictions(wider, y, new=new, **options), expected, atol=1e-6)


def test_a_linear_kernel_far_from_the_origin():
    expected = predictions(X, y, kernel="linear", reg=1e-3)
    found = predictions(X + 1e9, y, new=NEW + 1e9, kernel="linear", reg=1e-3)
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_sizes_whose_squares_do_not_exist_are_refused(factor):
    for data in ((X * factor, y), (X, y * factor)):
        with pytest.raises(ValueError, match="Rescale"):
            predictions(*data)


def test_a_constant_target(route):
    X, _, options, _ = route
    assert_allclose(predictions(X, np.full(len(X), 0.3), **options), 0.3)


@pytest.mark.parametrize("m", [1, 2, 3])
@pytest.mark.parametrize("name", ["tikhonov", "coefficient", "cutoff", "landweber"])
def test_very_few_rows(m, name):
    found = predictions(X[:m], y[:m], filter=name)
    assert (np.abs(found - y[:m].mean()) <= 3 * np.ptp(y[:m]) + 1e-12).all()


def test_far_more_columns_than_rows():
    wide = np.random.default_rng(0).standard_normal((60, 5000))
    found = predictions(wide[:40], y[:40], new=wide[40:])
    assert np.abs(found - y[:40].mean()).max() < y.std()


@pytest.mark.parametrize("m", [4, 100, 20_000])
@pytest.mark.usefixtures("short_search")
def test_no_column_varies(m):
    targets = sine_data(m)[1]
    with pytest.warns(UserWarning, match="No column"):
        assert_allclose(predictions(np.full((m, 2), 0.1), targets), targets.mean())


@pytest.mark.parametrize("jitter", [0, 1e-13, 1e-9])
@pytest.mark.parametrize("options", [{}, {"selection": "gcv"}, {"cv": 5}, {"filter": "cutoff"}])
def test_every_row_twice(jitter, options):
    X, y = sine_data(noise=0.5)
    copy = X + jitter * np.random.default_rng(1).standard_normal(X.shape)
    found = predictions(np.vstack([X, copy]), np.tile(y, 2), **options)
    assert_allclose(found, predictions(X, y, **options), atol=1e-6)


def test_copies_in_a_precomputed_kernel():
    X, y = sine_data(noise=0.5)
    twice = np.vstack([X, X])
    found = predictions(rbf(twice, twice), np.tile(y, 2), new=rbf(NEW, twice), kernel="precomputed")
    assert_allclose(found, predictions(X, y, kernel=RBF(1)), atol=1e-7)


def test_close_rows_stay_apart_beside_a_wild_one():
    wild = np.vstack([X, [1e15, 0]])
    assert len(SpectralRegressor(RBF(1)).fit(wild, np.append(y, 0)).centers_) == 101


def test_equal_rows_with_different_targets():
    both = SpectralRegressor().fit(np.vstack([X, X]), np.concatenate([y - 1, y + 1]))
    single = SpectralRegressor().fit(X, y)
    assert_allclose(both.predict(NEW), single.predict(NEW), atol=1e-8)
    assert_allclose(both.path_["score"], single.path_["score"] + 1)
    assert np.ptp(both.predict_interval(NEW[:1])) > 2


def test_many_observations_at_a_few_settings():
    random = np.random.default_rng(0)
    bits = random.integers(0, 2, (400, 2))
    odd = bits.sum(axis=1) % 2
    assert SpectralClassifier().fit(bits, odd).score(bits, odd) == 1
    assert_allclose(
        predictions(bits, odd + 0.3 * random.standard_normal(400), new=bits), odd, 0, 0.1
    )


def test_autocorrelated_noise():
    time = np.linspace(0, 10, 330)[:, None]
    noise = gaussian_filter1d(np.random.default_rng(0).standard_normal(330), 3)
    series = 0.3 * time[:, 0] + 0.3 * noise / noise.std()
    with pytest.warns(UserWarning, match="TimeSeriesSplit"):
        fooled = predictions(time[:300], series[:300], new=time[300:])
    honest = predictions(time[:300], series[:300], new=time[300:], cv=TimeSeriesSplit())
    assert rmse(honest, series[300:]) < 0.6 < rmse(fooled, series[300:])


def test_repeated_measurements():
    X, y = sine_data(60, noise=0.5)
    groups = np.repeat(np.arange(60), 5)
    jitter = np.random.default_rng(1).normal(0, 0.01, (300, 3))
    rows, targets = X[groups] + jitter[:, :2], y[groups] + jitter[:, 2]
    with pytest.warns(UserWarning, match="groups|near copies"):
        fooled = predictions(rows, targets, selection="loo")
    honest = SpectralRegressor().fit(rows, targets, groups=groups).predict(NEW)
    assert rmse(predictions(rows, targets), clean(NEW)) < 0.4  # It finds the groups itself.
    assert rmse(honest, clean(NEW)) < 0.4 < rmse(fooled, clean(NEW))


@pytest.mark.parametrize("noise", [0, 0.1, 0.5])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_sorted_rows_with_independent_noise_give_no_warning(noise, kernel):
    x = np.linspace(-3, 3, 200)[:, None]
    targets = np.sin(2 * x[:, 0]) + noise * np.random.default_rng(0).standard_normal(200)
    assert (
        rmse(predictions(x, targets, new=x, kernel=kernel), np.sin(2 * x[:, 0])) < 0.01 + noise / 2
    )


def test_weights(route):
    X, y, options, expected = route
    counts = np.random.default_rng(2).integers(0, 4, len(y))
    weighted = predictions(X, y, counts, **options)
    repeated = predictions(X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(weighted, repeated, atol=1e-6)
    assert_allclose(predictions(X, y, 1000 * counts, **options), weighted, atol=1e-6)
    padded = np.vstack([X[:9] * 1e6, X]), np.append(np.full(9, 1e9), y)
    w = np.append(np.zeros(9), np.ones(len(y)))
    assert_allclose(predictions(*padded, w, **options), expected, atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_numbers_are_named(bad):
    frame = pd.DataFrame(X.copy(), columns=["width", "depth"])
    frame.loc[7, "depth"] = bad
    with pytest.raises(ValueError, match="column 'depth', row 7"):
        SpectralRegressor().fit(frame, y)
    with pytest.raises(ValueError, match=r"\by\b"):
        SpectralRegressor().fit(X, np.append(y[1:], bad))
    for weight in (bad, -1):
        with pytest.raises(ValueError, match="sample_weight"):
            SpectralRegressor().fit(X, y, np.append(np.ones(99), weight))


@pytest.mark.parametrize(
    "convert", [np.int8, np.bool_, np.ndarray.tolist, sparse.csc_array, np.asfortranarray]
)
def test_other_kinds_of_array(convert):
    bits = np.random.default_rng(0).integers(0, 2, (100, 9)).astype(float)
    targets = bits @ np.arange(9) + y
    bits.flags.writeable = targets.flags.writeable = False
    expected = predictions(bits, targets, new=bits)
    assert_allclose(predictions(convert(bits), targets, new=convert(bits)), expected, atol=1e-9)


@pytest.mark.parametrize("solver", ["eigh", "cholesky"])
def test_the_input_is_neither_changed_nor_kept(solver):
    rows, K = X.copy(), rbf(X, X)
    SpectralRegressor("precomputed", solver=solver).fit(K, y)
    assert_array_equal(K, rbf(X, X))
    model = SpectralRegressor(solver=solver).fit(rows, y)
    before = model.predict(NEW)
    rows[:] = 0
    assert_array_equal(model.predict(NEW), before)


@pytest.mark.parametrize("options", [{}, {"solver": "cholesky", "reg": 9}, {"centers": 20}])
def test_an_indefinite_kernel(options):
    with pytest.raises(ValueError, match="coefficient"):
        predictions(X, y, kernel="sigmoid", **options)
    assert rmse(predictions(X, y, kernel="sigmoid", filter="coefficient"), clean(NEW)) < 0.2


def test_negatives_of_rounding_size_are_clipped():
    found = predictions(rbf(X, X).astype("f"), y, new=rbf(NEW, X), kernel="precomputed")
    assert_allclose(found, predictions(X, y, kernel=RBF(1)), atol=1e-3)


def test_a_precomputed_matrix_must_be_symmetric():
    with pytest.raises(ValueError, match="not symmetric"):
        SpectralRegressor("precomputed").fit(np.triu(rbf(X, X)), y)


@pytest.mark.parametrize("reg", [0, 1e-300])
@pytest.mark.parametrize("options", [{}, {"cv": TimeSeriesSplit(2)}, {"filter": "coefficient"}])
def test_no_regularization_with_conflicting_copies(reg, options):
    rows, targets = np.vstack([X[:30], X[:30]]), np.concatenate([y[:30] - 1, y[:30] + 1])
    found = predictions(rows, targets, kernel=RBF(0.5), reg=reg, fit_intercept=False, **options)
    expected = rbf(NEW, rows, 0.5) @ np.linalg.pinv(rbf(rows, rows, 0.5), 1e-12) @ targets
    assert_allclose(found, expected, atol=1e-7)


def test_the_edge_of_a_grid():
    with pytest.warns(UserWarning, match="smaller"):
        predictions(X, y, kernel=RBF(1), reg=[1, 0.1])
    with pytest.warns(UserWarning, match="larger"):
        predictions(X, y, kernel=RBF(1), reg=[1e-9, 1e-10])
    for reg in ("auto", [1e-3, 1e-6, 1e-9]):
        assert rmse(predictions(X, clean(X), reg=reg), clean(NEW)) < 0.02


def test_string_labels_and_a_class_of_one():
    labels = np.where(y > 0, "high", "low").astype(object)
    labels[0] = "rare"
    for cv in (None, 5):
        model = SpectralClassifier(cv=cv).fit(X, labels)
        assert model.classes_.tolist() == ["high", "low", "rare"]
        assert model.score(X, labels) > 0.9
        assert model.predict_proba(NEW).shape == (300, 3)


def test_labels_as_variable_width_strings():
    labels = np.where(y > 0, "high", "low").astype(np.dtypes.StringDType())
    assert SpectralClassifier().fit(X, labels).classes_.tolist() == ["high", "low"]


@pytest.mark.parametrize("dtype", ["boolean", "Int64"])
def test_nullable_labels_keep_their_type(dtype):
    labels = pd.Series(y > 0).astype(dtype)
    assert SpectralClassifier().fit(X, labels).predict(X).dtype == labels.dtype.numpy_dtype
    labels[3] = pd.NA
    with pytest.raises(ValueError, match="missing labels"):
        SpectralClassifier().fit(X, labels)


def test_dates_and_text_are_refused_by_name():
    days = pd.date_range("2020-01-01", periods=100)
    for column in (days, days.tz_localize("UTC"), days.day_name()):
        with pytest.raises(ValueError, match=r"'day'.*AutoRegressor"):
            SpectralRegressor().fit(pd.DataFrame({"x": X[:, 0], "day": column}), y)
    with pytest.raises(ValueError, match="dates"):
        SpectralRegressor().fit(days.to_numpy()[:, None], y)


def test_a_wild_value_does_not_flatten_its_column(route):
    X, y, options, _ = route
    wild = X.copy()
    wild[3, 0] = 99999
    assert rmse(predictions(wild, y, **options), clean(NEW)) < 0.12


def test_columns_lost_in_a_linear_kernel_are_reported():
    with pytest.warns(UserWarning, match="StandardScaler"):
        predictions(X * [1e5, 0.01], y, kernel="linear")


@pytest.mark.parametrize("options", [{}, {"centers": 100}])
@pytest.mark.parametrize("seed", [0, 3])
def test_a_rare_class_with_balanced_weights(options, seed, shrink):
    shrink(EIGH_ROWS=400, COARSE_ROWS=120, MOST_FINE_ROWS=550, HELD_OUT_ROWS=800)
    random = np.random.default_rng(1)
    Z = random.normal(size=(30_000, 4))
    rare = random.random(30_000) < 1 / (1 + np.exp(8 - 2 * Z[:, 0] - Z[:, 1]))
    model = SpectralClassifier(class_weight="balanced", random_state=seed, **options)
    assert model.fit(Z[:1600], rare[:1600]).predict(Z[1600:][rare[1600:]]).mean() > 0.5


def test_iterations_on_noise_free_data():
    X, y = sine_data(500, noise=0)
    assert rmse(predictions(X, y, solver="iterative"), clean(NEW)) < 0.01


def test_frame_columns_in_another_order():
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        SpectralRegressor().fit(frame, y).predict(frame[["b", "a"]])


def test_a_matrix_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match=r"3,840\.\d GB.*centers="):
        SpectralRegressor(centers="all", solver="eigh").fit(*sine_data(400_000))


@pytest.mark.parametrize("m", [40, 450])
@pytest.mark.parametrize("filter", ["tikhonov", "landweber"])
def test_no_regularization_with_an_automatic_scale(m, filter):
    X, y = sine_data(m, noise=0)
    model = SpectralRegressor(filter=filter, reg=0).fit(X, y)
    assert rmse(model.predict(NEW), clean(NEW)) < 0.1
