"""method="progressive", against refits by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from eigenfit import AutoRegressor, SpectralClassifier, SpectralRegressor, certify, load, save
from eigenfit._certify import leading_blocks
from eigenfit._estimators.summary import FitSummary
from eigenfit.kernels import RBF
from eigenfit.theory._holdout import progressive_bound

STAGED = {"method": "progressive", "y_range": (-2, 2)}


def waves(m=63, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (m, 2))
    return X, np.sin(2 * X[:, 0]) + random.uniform(-0.5, 0.5, m)


class Wild(RegressorMixin, BaseEstimator):
    """Remembers its rows. Its fits differ greatly, and leave the range of y."""

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return self

    def predict(self, X):
        return np.where(X[:, 1] > 1.8, np.nan, 3 * self.seen_[-1] * X[:, 0])


@settings(max_examples=10)
@given(m=st.integers(10, 80), size=st.integers(1, 3), seed=st.integers(0, 99))
def test_each_draw_is_tested_once_by_the_last_stage_without_it(m, size, seed):
    X, y = waves(m * size, seed)
    groups = np.random.default_rng(seed).permutation(m * size) % m
    found = certify(Wild(), X, y, groups=groups, random_state=seed, delta=0.1, **STAGED)
    stages = found.estimator.estimators_
    seen = [np.isin(X[:, 0], stage.seen_) for stage in stages] + [np.ones(len(y), bool)]
    clipped = [np.clip(np.nan_to_num(stage.predict(X)), -2, 2) for stage in stages]
    losses, mean = [], 0
    for before, after, predicted in zip(seen, seen[1:], clipped, strict=False):
        assert after[before].all() and not set(groups[before]) & set(groups[~before])
        tested = np.unique(groups[after & ~before])
        losses += [np.mean((predicted - y)[groups == group] ** 2) / 16 for group in tested]
        mean += len(tested) * predicted
    assert found.n_certified == len(losses) == m - 4 * m // 10
    assert found.bound == pytest.approx(progressive_bound(losses, 0.1))
    assert_allclose(found.estimator.predict(X), mean / len(losses), atol=1e-12)


def test_classes_get_the_brier_score_even_if_a_stage_lacks_one():
    X, y = waves(60)
    order = certify(Wild(), X, y, **STAGED).estimator.estimators_[-1].seen_
    order = np.array([np.flatnonzero(X[:, 0] == x)[0] for x in order])
    order = np.r_[order, np.setdiff1d(np.arange(60), order)]
    labels = np.where(y > 0, "up", "down").astype(object)
    labels[order[[40, 41]]], labels[order[-1]] = "late", "never fitted"
    found = certify(GaussianNB(), X, labels, method="progressive")

    names, losses, mean = np.array(["down", "late", "up", "never fitted"]), [], 0
    for end in range(24, 60, 6):
        stage = GaussianNB().fit(X[order[:end]], labels[order[:end]])
        shares = stage.predict_proba(X) @ (stage.classes_[:, None] == names)
        tested = order[end : end + 6]
        losses += list(((shares - (labels[:, None] == names))[tested] ** 2).sum(axis=1) / 2)
        mean += shares[:, :3] / 6
    assert found.bound == pytest.approx(progressive_bound(losses, 0.05))
    assert found.metric == "brier" and "Brier score of this estimator's predict_proba" in str(found)
    assert_allclose(found.estimator.predict_proba(X), mean, atol=1e-12)
    assert_array_equal(found.estimator.predict(X), names[mean.argmax(axis=1)])


@pytest.mark.parametrize("reg", [1e-2, 1e-7, "auto"])
@pytest.mark.parametrize("intercept", [False, True])
def test_stages_from_one_factor_are_the_refits(reg, intercept, monkeypatch, device):
    factors, build = [], leading_blocks.Factor
    monkeypatch.setattr(leading_blocks, "Factor", lambda *a: factors.append(a) or build(*a))
    X, y = waves()
    Y = np.c_[y, np.cos(y)]
    given = SpectralRegressor(RBF(1), reg=reg, fit_intercept=intercept, device=device)
    first, *later = certify(given, X, Y, **STAGED).estimator.estimators_
    assert len(factors) == 1 and [len(s.centers_) for s in later] == [31, 37, 44, 50, 56]
    for stage in later:
        rows = [np.flatnonzero(X[:, 0] == x)[0] for x in stage.centers_[:, 0]]
        alpha = first.reg_ * 25 if reg == "auto" else reg * len(rows)
        refit = KernelRidge(alpha=alpha, kernel="rbf", gamma=0.5)
        if intercept:
            refit = SpectralRegressor(RBF(1), reg=alpha / len(rows), solver="eigh")
        assert_allclose(stage.predict(X), refit.fit(X[rows], Y[rows]).predict(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore:The best reg")
@pytest.mark.parametrize(
    "options",
    [{"kernel": "rbf"}, {"filter": "cutoff"}, {"centers": 9}, {"reg": [1e-3, 1]}, {"reg": 0}],
)
def test_other_fits_do_not_share_a_factor(options, monkeypatch):
    monkeypatch.setattr(leading_blocks, "Factor", None)
    given = SpectralRegressor(**{"kernel": RBF(1), "reg": 1e-3} | options)
    y = np.sin(waves(20)[0][:, 0])
    assert len(certify(given, waves(20)[0], y, **STAGED).estimator.estimators_) == 6


def test_a_precomputed_kernel_gives_the_same_stages():
    X, y = waves()
    direct = certify(KernelRidge(kernel="rbf", gamma=1), X, y, **STAGED)
    found = certify(KernelRidge(kernel="precomputed"), rbf_kernel(X, gamma=1), y, **STAGED)
    assert found.bound == pytest.approx(direct.bound)


@pytest.mark.parametrize("classes", [False, True])
def test_stages_are_saved_and_refitted(classes, tmp_path):
    X, y = waves()
    if classes:
        y = y > 0
        found = certify(SpectralClassifier(RBF(1)), X, y, method="progressive")
    else:
        found = certify(SpectralRegressor(RBF(1)), X, y, **STAGED)
    expected = found.estimator.predict(X)
    save(found.estimator, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), expected)
    assert loaded.certificate_.bound == found.bound
    assert_array_equal(clone(loaded).fit(X, y).predict(X), expected)
    assert not hasattr(loaded.fit(X[:40], y[:40]), "certificate_")
    found.estimator.weights_[0] += 0.1
    with pytest.raises(ValueError, match="weights_"):
        save(found.estimator, tmp_path / "model")


def test_a_column_that_only_an_early_stage_uses_is_still_read():
    X, y = waves(30)
    given = AutoRegressor(SpectralRegressor("linear"))
    model = certify(given, X, y, **STAGED).estimator
    model.estimators_[-1] = clone(given).fit(X * [1, 0], y)
    assert list(FitSummary.of(model).encoder.kinds) == ["x0", "x1"]
    assert "dropped" in model.estimators_[-1].columns_["x1"]


@pytest.mark.parametrize(
    ("estimator", "m", "options", "message"),
    [
        (SVC(), 40, {}, "needs predict_proba"),
        (GaussianNB(), 40, {"metric": "class_error"}, "method='holdout'"),
        (GaussianNB(), 40, {"test_size": 0.5}, "leave it out"),
        (GaussianNB(), 40, {"prefit": True}, "makes its own fits"),
        (GaussianNB(), 9, {}, "at least 10 rows"),
    ],
)
def test_refusals(estimator, m, options, message):
    X, y = waves(m)
    with pytest.raises(ValueError, match=message):
        certify(estimator, X, y > 0, method="progressive", **options)
