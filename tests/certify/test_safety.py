"""Ways in which a certificate could mislead, and what becomes of it afterwards."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from eigenfit import (
    Certificate,
    GPClassifier,
    GPRegressor,
    SpectralClassifier,
    certify,
    load,
    report,
    save,
)
from eigenfit.kernels import RBF, Additive, Basis
from eigenfit.theory._holdout import mean_loss_bound

METHODS = pytest.mark.parametrize("method", ["holdout", "progressive", "pac_bayes"])
NEAREST = KNeighborsClassifier(1)


def rows(m=100, seed=0, noise=0.5):
    random = np.random.default_rng(seed)
    X = random.normal(size=(m, 3))
    return X, (X[:, 0] + noise * random.normal(size=m) > 0).astype(int)


def coin_flips(m=100):
    """Each row four times. Every model errs on half of new rows."""
    X, y = rows(m, noise=1e9)
    return np.tile(X, (4, 1)), np.tile(y, 4)


@METHODS
@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_copies_count_once(method, jitter):
    X, y = coin_flips()
    X += jitter * np.random.default_rng(1).normal(size=X.shape)
    model = SVC(gamma=100) if method == "pac_bayes" else NEAREST
    with pytest.warns(UserWarning, match="of the 400 rows are copies"):
        found = certify(model, X, y, method=method)
    assert found.bound > (0.25 if method == "progressive" else 0.5)
    assert found.n_certified == {"holdout": 30, "progressive": 60, "pac_bayes": 90}[method]
    assert "100 sets of copies" in str(found)


@pytest.mark.parametrize("form", ["sparse", "identifier", "text"])
def test_copies_are_found_in_any_table(form):
    X, y = coin_flips(40)
    model = DummyClassifier()
    if form == "sparse":
        X = sparse.coo_matrix(X)
    elif form == "identifier":
        X = pd.DataFrame({"id": [f"k{i}" for i in range(160)], "a": X[:, 0], "up": X[:, 1] > 0})
    else:
        X, model = [f"it is {x:.6f}" for x in X[:, 0]], make_pipeline(CountVectorizer(), model)
    with pytest.warns(UserWarning, match="120 of the 160 rows"):
        assert certify(model, X, y).n_certified == 12


def test_groups_overrule_copies_with_a_warning():
    with pytest.warns(UserWarning, match="in another group"):
        found = certify(NEAREST, *coin_flips(), groups=np.arange(400))
    assert found.n_certified == 120 and "Clopper-Pearson" in str(found)
    assert certify(NEAREST, *coin_flips(), groups=np.arange(400) % 50).n_certified == 15


def test_a_few_copies_and_repeated_settings_raise_no_warning():
    X, y = rows()
    assert certify(NEAREST, np.r_[X, X[:5]], np.r_[y, y[:5]], test_size=0.5).n_certified == 50
    assert certify(NEAREST, X[:, :2] > 0, y, test_size=50).n_certified == 50


@METHODS
@pytest.mark.parametrize("form", ["column", "text", "index"])
def test_rows_in_order_of_date(method, form):
    X, y = rows(40)
    dates = pd.date_range("2024-01-01", periods=40)[::-1]
    table = pd.DataFrame({"x": X[:, 0], "day": dates.astype(str) if form == "text" else dates})
    table = table.set_index("day") if form == "index" else table
    last = GaussianNB() if method == "progressive" else SVC()
    model = make_pipeline(FunctionTransformer(lambda X: X[["x"]].to_numpy()), last)
    with pytest.warns(UserWarning, match="in order of"):
        assert "nothing about later dates" in str(certify(model, table, y, method=method))
    if method == "holdout":
        shuffled = np.random.default_rng(0).permutation(40)
        assert "Warning" not in str(certify(model, table.iloc[shuffled], y[shuffled]))


class BestHalf(LogisticRegression):
    def predict(self, X):
        return (self.decision_function(X) >= np.median(self.decision_function(X))).astype(int)


@pytest.mark.parametrize("prefit", [False, True])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (LogisticRegression(), {}),
        (NEAREST, {"metric": "class_error"}),
        (GaussianNB(), {"metric": "brier"}),
        (Ridge(), {"y_range": (0, 1)}),
        (GaussianNB(), {"method": "progressive"}),
        (None, {}),
    ],
)
def test_a_step_that_depends_on_the_batch_is_refused(model, options, prefit):
    centring = FunctionTransformer(lambda X: X - X.mean(axis=0))
    model = (BestHalf() if model is None else make_pipeline(centring, model)).fit(*rows(seed=1))
    with pytest.raises(ValueError, match="depends on the rows"):
        certify(model, *rows(), prefit=prefit and "method" not in options, **options)


def test_a_random_model_cannot_be_checked():
    guessing = DummyClassifier(strategy="uniform", random_state=np.random.RandomState(0))
    with pytest.warns(UserWarning, match="from call to call"):
        assert certify(guessing, *rows()).bound > 0.5


def test_a_class_that_is_never_found():
    X, y = rows(1000)[0], np.where(np.arange(1000) % 50, "common", "rare")
    overall = certify(DummyClassifier(), X, y)
    assert overall.bound < 0.05 and overall.class_bounds is None
    assert "rows of 'rare'" in str(overall)
    found = certify(DummyClassifier(), X, y, metric="class_error")
    assert found.vacuous and found.class_bounds["rare"] == 1 > 0.02 > found.class_bounds["common"]


@settings(max_examples=10)
@given(seed=st.integers(0, 999), m=st.integers(3, 60), delta=st.floats(0.01, 0.5))
def test_a_fitted_model_is_tested_on_all_rows(seed, m, delta):
    X, y = rows(m, seed + 1)
    model = GaussianNB().fit(*rows(30))
    wrong, options = model.predict(X) != y, {"prefit": True, "delta": delta}

    def binomial_limit(errors, delta):
        return 1 if errors.all() else stats.beta.isf(delta, errors.sum() + 1, (~errors).sum())

    found = certify(model, X, y, **options)
    assert (found.bound, found.n_certified) == (pytest.approx(binomial_limit(wrong, delta)), m)
    assert certify(FrozenEstimator(model), X, y, delta=delta).bound == found.bound
    assert "after a fit" not in str(found)
    limits = {label: binomial_limit(wrong[y == label], delta / 2) for label in (0, 1)}
    found = certify(model, X, y, metric="class_error", **options)
    assert found.class_bounds == pytest.approx(limits)
    assert found.bound == max(found.class_bounds.values())

    groups = np.random.default_rng(seed).integers(m // 2, size=m)
    within = pd.DataFrame({"y": y, "p": model.predict_proba(X)[:, 1], "wrong": wrong})
    scores = [brier_score_loss(part.y, part.p, pos_label=1) for _, part in within.groupby(groups)]
    found = certify(model, X, y, groups=groups, metric="brier", **options)
    assert found.bound == pytest.approx(mean_loss_bound(scores, delta))
    rates = within[y == y[0]].groupby(groups[y == y[0]]).wrong.mean()
    found = certify(model, X, y, groups=groups, metric="class_error", **options)
    assert found.class_bounds[y[0]] == pytest.approx(mean_loss_bound(rates, delta / 2))


def test_a_fitted_model_is_copied_and_its_own_rows_are_noticed():
    X, y = rows()
    model = SpectralClassifier(RBF(2)).fit(X[:50], y[:50])
    assert certify(model, X[40:], y[40:], prefit=True).n_certified == 50
    found, expected = certify(model, X[50:], y[50:], prefit=True), model.predict(X)
    assert not hasattr(model, "certificate_")
    model.fit(X, 1 - y)
    assert (found.estimator.predict(X) == expected).all()


@METHODS
def test_the_bound_is_on_new_groups(method):
    X, y = coin_flips()
    X += 0.2 * np.random.default_rng(1).normal(size=X.shape)
    model = SVC(gamma=100) if method == "pac_bayes" else NEAREST
    found = certify(model, X, y, groups=[f"p{i % 100}" for i in range(400)], method=method)
    assert found.bound > (0.25 if method == "progressive" else 0.5)
    assert found.n_certified == {"holdout": 30, "progressive": 60, "pac_bayes": 90}[method]
    assert "over new groups" in str(found)


def test_groups_reach_the_estimators_that_use_them():
    (X, y), groups = rows(), np.arange(100) // 4
    found = certify(SpectralClassifier(RBF(2)), X, y, groups=groups)
    assert found.estimator.selection_ == "cv"
    found = certify(SpectralClassifier(RBF(2), selection="gcv"), X, y, groups=groups)
    assert found.estimator.selection_ == "gcv"
    search = make_pipeline(GridSearchCV(SVC(), {"C": [1]}, cv=GroupKFold(2)))
    assert certify(search, X, y, groups=groups, test_size=5).n_certified == 5


def test_a_certificate_follows_its_model_until_a_refit(tmp_path):
    X, y = rows(60)
    labels = np.array(["<b>no", "yes\x1b"])[y]
    found = certify(GPClassifier(1.0 * RBF(2)), X, labels, metric="class_error")
    save(found.estimator, tmp_path / "model")
    for model in (load(tmp_path / "model"), pickle.loads(pickle.dumps(found.estimator))):
        assert vars(model.certificate_) == vars(found) | {"estimator": model}
    report(model, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "With 95% confidence" in page and "&lt;b&gt;no" in page
    assert "<b>no<" not in page and "<b>no'" not in page and "\x1b" not in page
    save(copy.copy(model), tmp_path / "model")
    assert not hasattr(load(tmp_path / "model"), "certificate_")
    assert not hasattr(model.fit(X[:20], y[:20]), "certificate_")
    with pytest.raises(ValueError, match="certificate's estimator"):
        save(found, tmp_path / "model")


def test_added_rows_drop_a_certificate():
    X, y = rows(40)
    model = certify(GPRegressor(1.0 * RBF(2), noise=0.1), X, y, y_range=(0, 1)).estimator
    assert model.certificate_.n_certified == 12
    assert not hasattr(model.partial_fit(X[:2] + 1, y[:2]), "certificate_")


def test_a_certificate_in_the_state_that_the_first_release_pickled():
    old = Certificate.__new__(Certificate)
    fields = {"estimator": None, "bound": 0.1, "gibbs_bound": None, "delta": 0.05}
    old.__setstate__(fields | {"method": "holdout", "_wording": "With 95%"})
    assert (str(old), old.metric, old.n_certified) == ("With 95%", "auto", None)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (SVC(), {"prefit": True}, "not fitted"),
        (SVC(), {"prefit": "yes"}, "True or False"),
        (SVC().fit([[0] * 3, [1] * 3], ["a", "b"]), {"prefit": True}, "No label in y"),
        (SVC(), {"prefit": True, "test_size": 0.5}, "tested on all rows"),
        (SVC(), {"test_size": 1.0}, "a share between"),
        (SVC(), {"test_size": 100}, "leaves none"),
        (SVC(), {"groups": [0] * 100}, "at least 2 groups"),
        (SVC(), {"groups": [0, 1]}, "shape"),
        (SVC(), {"metric": "brier"}, "predict_proba"),
        (SVC(), {"metric": "class_error", "method": "pac_bayes"}, "only the error rate"),
        (SVC(), {"metric": "class-error"}, "Did you mean"),
        (Ridge(), {"metric": "brier", "y_range": (0, 1)}, "for classifiers"),
        (SpectralClassifier(cv=GroupKFold()), {}, "Pass the independent groups"),
    ],
)
def test_refusals(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        certify(estimator, *rows(), **options)


@pytest.mark.parametrize("wrap", [lambda k: k, lambda k: k.on([0]), Additive])
def test_a_basis_is_learnt_only_from_the_rows_set_aside(wrap):
    sizes = []

    class Scaler(StandardScaler):
        def fit(self, X, y=None):
            sizes.append(len(X))
            return super().fit(X, y)

    certify(SpectralClassifier(wrap(Basis(Scaler()))), *rows(100), method="pac_bayes")
    assert set(sizes) == {10}
