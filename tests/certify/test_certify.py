import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, NuSVC

from eigenfit import (
    AutoClassifier,
    AutoRegressor,
    SparseBasisClassifier,
    SpectralClassifier,
    SpectralRegressor,
    Spectrum,
    certify,
    theory,
)
from eigenfit._certify.pac_bayes import _along_prior
from eigenfit._certify.space import Space
from eigenfit._certify.split import CertifiedSplit
from eigenfit._data.dataset import ArrayDataset
from eigenfit._tuning.units import other_units
from eigenfit.kernels import RBF, Basis, Linear, Polynomial
from eigenfit.theory._pac_bayes import best_posterior_around

MARGIN_METHODS = pytest.mark.parametrize("method", ["pac_bayes", "entropy"])


def blobs(m=120, gap=6.0, seed=0):
    """Unit Gaussians at -gap and +gap on the first axis."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=m)
    return random.normal(size=(m, 2)) + np.outer(2 * y - 1, [gap, 0]), y


def true_error(model, gap):
    """Exact, for a linear rule on `blobs`."""
    at_zero, *at_units = model.decision_function(np.vstack([np.zeros(2), np.eye(2)]))
    w = np.array(at_units) - at_zero
    return stats.norm.cdf((-gap * w[0] + np.array([-1, 1]) * at_zero) / np.hypot(*w)).mean()


class Spy(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.seen_ = np.array(X)
        return self

    def transform(self, X):
        return X


# The entropy bound lies too far above any risk for a count of failures to show an error in it.
# It is compared with its formula instead.
@pytest.mark.parametrize(("method", "gap", "trials"), [("holdout", 1, 100), ("pac_bayes", 1.5, 30)])
def test_failures_stay_within_delta(method, gap, trials):
    failed = 0
    for seed in range(trials):
        found = certify(SVC(kernel="linear"), *blobs(150, gap, seed), method=method, delta=0.1)
        assert not found.vacuous
        failed += true_error(found.estimator, gap) > found.bound
    assert failed <= 0.1 * trials


def test_regression_failures_stay_within_delta():
    failed = 0
    for seed in range(100):
        y = np.random.default_rng(seed).uniform(10, 14, 200)
        found = certify(DummyRegressor(), y[:, None], y, y_range=(10, 14), delta=0.1)
        assert found.bound < 0.2
        failed += (16 / 12 + (found.estimator.constant_.item() - 12) ** 2) / 16 > found.bound
    assert failed <= 10


def test_holdout_is_the_binomial_limit_on_unseen_rows():
    X, y = blobs(200, 0.5)
    given = make_pipeline(Spy(), LogisticRegression())
    found = certify(given, X, y, delta=0.01)
    unseen = ~np.isin(X[:, 0], found.estimator[0].seen_)
    errors = np.sum(found.estimator.predict(X[unseen]) != y[unseen])
    assert stats.binom.cdf(errors, unseen.sum(), found.bound) == pytest.approx(0.01)
    assert (found.method, found.delta, found.gibbs_bound) == ("holdout", 0.01, None)
    assert not hasattr(given[0], "seen_")
    assert "99% confidence" in str(found)
    assert "independent" in str(found)
    assert float(str(found).split("at most ")[1].split(". ")[0]) >= found.bound
    # The split must not look at the labels.
    assert_array_equal(certify(given, X, np.sort(y)).estimator[0].seen_, found.estimator[0].seen_)


def test_a_useless_model_is_vacuous():
    X, y = blobs()
    found = certify(DummyRegressor(strategy="constant", constant=99), X, y, y_range=(0, 1))
    assert found.vacuous
    assert "vacuous" in str(found)


def test_holdout_takes_a_precomputed_kernel():
    X, y = blobs(gap=1)
    direct = certify(SVC(gamma=0.5), X, y)
    found = certify(SVC(kernel="precomputed"), rbf_kernel(X, gamma=0.5), y)
    assert found.bound == direct.bound
    assert_array_equal(
        found.estimator.predict(rbf_kernel(X[:9] + 1, X, gamma=0.5)),
        direct.estimator.predict(X[:9] + 1),
    )
    assert certify(SpectralClassifier("precomputed"), rbf_kernel(X), y).bound < 0.5


@pytest.mark.usefixtures("short_fit")
def test_holdout_takes_raw_tables_and_many_classes():
    X, y = blobs()
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 0, "up", "down")})
    frame.loc[3, "size"] = np.nan
    frame.index = frame.index[::-1]
    labels = frame["kind"] + y.astype(str)
    assert certify(AutoClassifier(effort="fast"), frame, labels).bound < 0.25
    assert certify(AutoRegressor(effort="fast"), frame, y * 5.0, y_range=(0, 5)).bound < 0.25


MODELS = {
    "default": SpectralClassifier(),
    "no intercept": SpectralClassifier(RBF(4), fit_intercept=False, reg=1e-3),
    "linear": SpectralClassifier("linear"),
    "sum": SpectralClassifier(RBF() + Basis(StandardScaler()), filter="landweber"),
    "centres": SpectralClassifier(centers=20, selection="gcv"),
    "function": SpectralClassifier(rbf_kernel, filter="coefficient"),
    "weight decay": SpectralClassifier(Basis(StandardScaler())),
    "network": SpectralClassifier(Basis(np.tanh, [[2, 1], [1, 3]])),
    "sparse": SparseBasisClassifier(),
    "sparse basis": SparseBasisClassifier(StandardScaler(), selection="eric"),
    "svc": SVC(),
    "svc poly": SVC(kernel="poly", coef0=1),
    "svc function": SVC(kernel=rbf_kernel),
    "nu": NuSVC(),
    "nested": make_pipeline(StandardScaler(), make_pipeline("passthrough", SVC())),
}


@MARGIN_METHODS
@pytest.mark.parametrize("name", MODELS)
def test_every_model_class(name, method):
    X, y = blobs()
    frame, labels = pd.DataFrame(X + np.array([2, 0]), columns=["a", "b"]), np.array(["n", "p"])[y]
    found = pickle.loads(pickle.dumps(certify(MODELS[name], frame, labels, method=method)))
    assert found.estimator.score(frame, labels) > 0.97
    if method == "pac_bayes":
        assert 0 < found.bound == 2 * found.gibbs_bound < 1
    else:
        assert found.vacuous
        assert "reconstructed" in str(found)


def quadratic_features(X):
    """Those of the kernel (x z / 2 + 1) ** 2."""
    a, b = X.T
    return np.column_stack([np.ones(len(X)), a, b, a**2 / 2, b**2 / 2, a * b / np.sqrt(2)])


@pytest.mark.parametrize(
    ("estimator", "features", "own_constant"),
    [
        (SVC(kernel="linear"), lambda X: X, False),
        (SpectralClassifier(Linear(), reg=0.01), lambda X: X, False),
        (SpectralClassifier(Linear(), reg=0.01, centers=5), lambda X: X, False),
        (SpectralClassifier(Basis(np.tanh, [4, 9])), lambda X: np.tanh(X) / [2, 3], False),
        (SparseBasisClassifier(np.tanh), np.tanh, False),
        (SpectralClassifier(Polynomial(2), reg=0.01), quadratic_features, True),
    ],
)
def test_norm_spectrum_and_prior_against_explicit_features(estimator, features, own_constant):
    X, y = blobs(60, 1)
    X, y = np.vstack([X, X[:30]]) + 0.5, np.append(y, y[:30])  # copies count as rows
    split = CertifiedSplit(clone(estimator), X, y, "pac_bayes", 0)
    space = Space.of(split.kernel, True, split.X_aside)
    margins = split.fit(space)

    def design(X):
        return np.column_stack([features(X), np.full(len(X), space.offset)])

    F, G = design(split.X), design(split.X_aside)
    coef = np.linalg.lstsq(F, margins * split.signs)[0]
    assert len(margins) == 81
    assert split.classifier.norm(space, split.X) == pytest.approx(np.linalg.norm(coef), rel=1e-5)
    values = np.sort(space.decompose(split.X)[0])[::-1]
    rank = F.shape[1] - own_constant
    assert_allclose(values[:rank], np.linalg.svd(F)[1][:rank] ** 2 / 81, rtol=1e-8)
    ridge = 0.03 * np.sum(G**2) / len(G)
    prior = Ridge(ridge, fit_intercept=False).fit(G, split.signs_aside).coef_
    expected = coef @ prior / np.linalg.norm(prior)
    assert _along_prior(split, space) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("ball", "n_rows", "gap", "delta"),
    [("l1", 300_000, 12, 0.05), ("l2", 300_000, 12, 0.05), ("l2", 100_000, 8, 0.1)],
)
def test_entropy_is_theorem_1(ball, n_rows, gap, delta):
    X, y = blobs(n_rows, gap)
    estimator = SparseBasisClassifier(reg=0.01) if ball == "l1" else SVC(kernel="linear")
    found = certify(estimator, X, y, method="entropy", delta=delta)
    X, aside, y, _ = train_test_split(X, y, test_size=0.1, random_state=0)
    offset, m = np.sqrt(np.mean(aside**2) * 2), len(X)
    F = np.column_stack([X, np.full(m, offset)])
    coef = np.append(found.estimator.coef_, found.estimator.intercept_ / offset)
    capacity = theory.capacity(
        Spectrum(np.linalg.eigvalsh(F.T @ F / m), m),
        np.min((2 * y - 1) * (F @ coef)),
        radius=np.linalg.norm(coef, int(ball[1])),
        ball=ball,
        n_basis=3 if ball == "l1" else None,
    )
    assert found.bound == pytest.approx(theory.margin_bound(m, capacity, delta))
    assert not found.vacuous


@MARGIN_METHODS
def test_nothing_but_the_fit_sees_the_certified_rows(method):
    X, y = blobs(200)
    aside = train_test_split(X, test_size=0.1, random_state=0)[1]

    def fitted(estimator):
        return certify(estimator, X, y, method=method).estimator

    spy, svc = fitted(make_pipeline(Spy(), SVC()))
    assert_array_equal(spy.seen_, aside)
    assert svc.gamma == pytest.approx(1 / (2 * aside.var()))
    basis = fitted(SpectralClassifier(Basis(Spy()))).kernel_.transformer
    assert_array_equal(basis.__self__.seen_, aside)
    assert_array_equal(fitted(SparseBasisClassifier(Spy())).basis_.__self__.seen_, aside)
    scale = fitted(SpectralClassifier()).kernel_.k1.length_scale
    units = [aside.std(axis=0), np.ptp(aside, axis=0), np.ones(2)]
    units += other_units(ArrayDataset(aside, aside, np.ones(len(aside))))
    assert any(scale[0] / scale[1] == pytest.approx(unit[0] / unit[1]) for unit in units)


@MARGIN_METHODS
def test_sparse_rows_and_swapped_labels_change_nothing(method):
    X, y = blobs()
    bound = certify(SVC(tol=1e-8), X, y, method=method).bound
    other = certify(SVC(tol=1e-8), sparse.csr_matrix(X), 1 - y, method=method)
    assert other.bound == pytest.approx(bound, rel=1e-4)


def test_digits():
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y % 2, train_size=1200, random_state=0)
    found = certify(SpectralClassifier(), X, y, method="pac_bayes")
    assert found.gibbs_bound <= 0.17
    assert 1 - found.estimator.score(X_test, y_test) < 0.05


@MARGIN_METHODS
@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SpectralClassifier(class_weight="balanced"), "class_weight"),
        (SpectralClassifier("sigmoid", filter="coefficient"), "indefinite"),
        (SpectralClassifier(RBF() + Polynomial(coef0=-1)), "indefinite"),
        (SpectralClassifier(lambda X, Z: -X @ Z.T, filter="coefficient"), "indefinite"),
        (SVC(kernel="sigmoid"), "indefinite"),
        (SVC(kernel="precomputed"), "precomputed"),
        (make_pipeline(StandardScaler(), SpectralClassifier(cv=GroupKFold())), "independent"),
        (make_pipeline(FunctionTransformer(stats.zscore), SVC()), "depends on the rows"),
        (make_pipeline(FunctionTransformer(np.random.normal), SVC()), "one fixed function"),
        (DummyClassifier(), "holdout"),
        (SpectralRegressor(), "holdout"),
    ],
)
def test_failed_assumptions(estimator, message, method):
    with pytest.raises(ValueError, match=message):
        certify(estimator, *blobs(), method=method)


HOLED = np.where(np.arange(240).reshape(120, 2) == 101, np.nan, blobs()[0])
ONE_UNFITTED = np.arange(120) == train_test_split(np.arange(120), random_state=0)[1][0]


@pytest.mark.parametrize(
    ("estimator", "data", "options", "message"),
    [
        (SVC(), blobs(gap=0.3), {"method": "entropy"}, "no training error"),
        (SVC(), (blobs()[0], np.arange(120) % 3), {"method": "pac_bayes"}, "two classes"),
        (SVC(), (blobs()[0] * [1, np.nan], blobs()[1]), {"method": "entropy"}, "column 1, row 0"),
        (SpectralClassifier(), (HOLED, blobs()[1]), {}, "column 1, row 50"),
        (DummyClassifier(), (HOLED, pd.array(["a", "b", None] * 40)), {}, "y is missing in row 2"),
        (SVC(), (blobs()[0], ONE_UNFITTED), {}, "split left only the class False"),
        (SVC(), (blobs()[0], ONE_UNFITTED), {"method": "entropy"}, "split left only"),
        (SVC(), blobs(12), {"method": "pac_bayes"}, "at least 20"),
        (SpectralClassifier(), blobs(50_000), {"method": "pac_bayes"}, "the limit is"),
        (SVC(), blobs(), {"method": "pac-bayes"}, "Did you mean"),
        (SVC(), blobs(), {"delta": 1}, "delta"),
        (SVC(), blobs(), {"y_range": (0, 1)}, "for regression"),
        (Ridge(), blobs(), {}, "y_range"),
        (Ridge(), blobs(), {"y_range": (1, 0)}, "low then high"),
        (Ridge(), blobs(), {"y_range": (0, 0.5)}, "outside"),
        (SpectralClassifier(cv=TimeSeriesSplit()), blobs(), {}, "independent"),
        (SpectralClassifier(cv=[([0], [1])]), blobs(), {}, "by position"),
        (StandardScaler(), blobs(), {}, "classifier or a regressor"),
    ],
)
def test_refusals(estimator, data, options, message):
    with pytest.raises(ValueError, match=message):
        certify(estimator, *data, **options)


@pytest.mark.parametrize("cosine", [-0.5, 0.6])
def test_a_moved_prior_against_the_gaussian_formula(cosine):
    X, y = blobs(100, 1.5)
    signs, f = 2.0 * y - 1, np.array([1.0, 0.0])
    values, vectors = Space(Linear(), 0.0).decompose(X)
    found = best_posterior_around(values, vectors, (signs * (X @ f))[None], [1.0], 0.05, 3, cosine)
    covariance = np.linalg.inv(np.eye(2) + found.beta * X.T @ X / 100)
    means = np.outer([0, *np.geomspace(1, 10, 7)], [cosine, np.sqrt(1 - cosine**2)])
    distance = np.min(np.sum((found.scale * f - means) ** 2, axis=1))
    kl = (distance + np.trace(covariance) - 2 - np.linalg.slogdet(covariance)[1]) / 2
    noise = np.sqrt(np.sum(X @ covariance * X, axis=1))
    risk = stats.norm.cdf(-found.scale * signs * (X @ f) / noise).mean()
    budget = (kl + np.log(2 * 10 * 3 * 8 / 0.05)) / 100
    assert stats.entropy([risk, 1 - risk], [found.bound, 1 - found.bound]) == pytest.approx(budget)
