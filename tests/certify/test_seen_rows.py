"""A bound never rests on rows that one of our models was fitted on."""

import json
import pickle
import warnings
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from eigenfit import (
    AutoClassifier,
    GPClassifier,
    GPRegressor,
    SparseBasisClassifier,
    SpectralClassifier,
    SpectralRegressor,
    certify,
    compress,
    load,
    save,
)
from eigenfit._certify.overlap import Overlap, count_training_rows
from eigenfit._cli.commands import command
from eigenfit._input import fingerprint
from eigenfit._input.batch import Batch
from eigenfit._storage.legacy import RetainedRows
from eigenfit.kernels import RBF


def refused():
    return pytest.raises(ValueError, match="was fitted on")


def rows(n, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    return X, np.where(X[:, 0] + random.normal(size=n) > 0, "yes", "no")


def table(n, seed):
    (X, y), random = rows(n, seed), np.random.default_rng(seed + 100)
    frame = pd.DataFrame({"size": X[:, 0], "gap": np.where(X[:, 1] > 1, np.nan, X[:, 1])})
    frame["town"] = pd.Categorical(random.choice(["Oslo", "Bergen", "Tromsø"], n))
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=n), "D")
    return frame.assign(new=X[:, 2] > 0, id=[f"k{seed}-{i}" for i in range(n)]), y


X, Y = rows(80, 0)
NEW_X, NEW_Y = rows(60, 1)
ORDER = np.random.default_rng(2).permutation(140)
MIXED = np.vstack([X, NEW_X])[ORDER], np.append(Y, NEW_Y)[ORDER]


def spectral(**options):
    return SpectralClassifier(RBF(1.0), reg=1e-3, **options)


def binomial_limit(model, X, y):
    wrong = (model.predict(X) != y).sum()
    return pytest.approx(stats.beta.ppf(0.95, wrong + 1, len(y) - wrong))


def without_fingerprint(model):
    """As the first two releases stored it."""
    model = deepcopy(model)
    model._fingerprint_ = RetainedRows("") if isinstance(model, AutoClassifier) else None
    return model


MODELS = {
    "few centres": spectral(centers=5),
    "linear": SpectralClassifier("linear"),
    "GP": GPClassifier(RBF(1.0)),
    "sparse": SparseBasisClassifier(),
    "Auto": AutoClassifier(effort="fast"),
    "Auto with a tree": AutoClassifier(DecisionTreeClassifier(random_state=0)),
    "pipeline": make_pipeline(StandardScaler(), spectral()),
    "search": GridSearchCV(make_pipeline(StandardScaler(), spectral()), {}, cv=2),
    "calibrated": CalibratedClassifierCV(spectral(), cv=2),
    "bagged": BaggingClassifier(spectral(), 2, max_features=2, bootstrap=False, random_state=0),
}


@pytest.mark.usefixtures("short_descent")
@pytest.mark.parametrize("name", MODELS)
def test_only_the_new_rows_count(name):
    model = pickle.loads(pickle.dumps(deepcopy(MODELS[name]).fit(X, Y)))
    certificate = certify(model, *MIXED, prefit=True)
    assert (certificate.bound, certificate.n_certified) == (binomial_limit(model, NEW_X, NEW_Y), 60)
    assert "leaves out 80 rows" in str(certificate)
    with refused():
        certify(FrozenEstimator(model), X[::-2], Y[::-2])


def test_other_forms_of_the_same_numbers(tmp_path):
    weights = np.arange(80.0)  # The first row has none, and so stays new.
    save(spectral().fit(X, Y, weights), tmp_path / "model")
    for form in (X.astype(np.float32), sparse.csr_matrix(X), X.tolist(), np.asfortranarray(X)):
        assert certify(load(tmp_path / "model"), form, Y, prefit=True).n_certified == 1


def test_other_forms_of_the_same_table(tmp_path, monkeypatch):
    (frame, y), (new, new_y) = table(80, 0), table(60, 1)
    model = AutoClassifier(spectral()).fit(frame, pd.Series(y, name="y"))
    monkeypatch.chdir(tmp_path)
    save(model, "model")
    both = pd.concat([frame.assign(y=y), new.assign(y=new_y)]).iloc[ORDER, ::-1].assign(extra=1)
    both.astype({"size": np.float32}).drop(columns="id").to_csv("both.csv", index=False)
    text = pd.read_csv("both.csv")
    expected = binomial_limit(model, new, new_y)
    assert certify(load("model"), text, text["y"], prefit=True).bound == expected
    run = CliRunner().invoke
    certified = json.loads(run(command, "certify both.csv --prefit model --json").stdout)
    assert (certified["bound"], certified["n_certified"]) == (expected, 60)
    evaluated = run(command, "evaluate model both.csv --json")
    assert json.loads(evaluated.stdout)["rows_in_training"] == 80
    assert "fitted on about 80 of these 140 rows" in evaluated.stderr


@pytest.mark.filterwarnings("ignore:.*are new to the model")
def test_texts_and_lists_tell_rows_apart():
    random, words = np.random.default_rng(0), [f"word{letter}" for letter in "abcdefghijkl"]
    notes = [" ".join(random.choice(words, 9)) for _ in range(140)]
    for cells in (notes, [list(random.normal(size=1 + i % 3)) for i in range(140)]):
        frame, y = pd.DataFrame({"note": cells}), MIXED[1]
        model = AutoClassifier(spectral()).fit(frame[:80], y[:80])
        assert count_training_rows(model, frame[50:], y[50:]) == 30


@pytest.mark.parametrize("model", [spectral(centers=5), AutoClassifier(spectral(centers=5))])
def test_streamed_rows(model, shrink):
    shrink(MOST_COLLECTED_ROWS=20, MOST_AUTO_ROWS=40)
    model.fit_batches(
        [(X[start : start + 20], Y[start : start + 20]) for start in range(0, 80, 20)]
    )
    assert certify(model, *MIXED, prefit=True).n_certified == 60


def test_rows_on_a_cluster(shrink):
    distributed, array = map(pytest.importorskip, ("distributed", "dask.array"))
    shrink(MOST_AUTO_ROWS=40)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        for model in (spectral(centers=5), AutoClassifier(spectral(centers=5))):
            model.fit(array.from_array(X, (20, 3)), array.from_array(Y, 20))
            assert count_training_rows(model, *MIXED) == 80


def test_regressors_after_more_rows_a_change_of_target_or_stages():
    both, options = MIXED[0], {"y_range": (-9, 9), "prefit": True}
    process = GPRegressor(RBF(1.0)).fit(X[:50], X[:50, 0]).partial_fit(X[50:], X[50:, 0])
    ridge = SpectralRegressor(RBF(1.0), reg=1e-3)
    rescaled = TransformedTargetRegressor(ridge, transformer=StandardScaler()).fit(X, X[:, 0])
    stages = certify(ridge, X, X[:, 0], method="progressive", y_range=(-9, 9)).estimator
    for model in (process, rescaled, stages):
        bound = certify(model, NEW_X, NEW_X[:, 0], **options).bound
        assert certify(model, both, both[:, 0], **options).bound == pytest.approx(bound)
    counts = [count_training_rows(stage, X, X[:, 0]) for stage in stages.estimators_]
    assert counts == [32, 40, 48, 56, 64, 72]


def test_new_rows_of_a_training_group_do_not_count(tmp_path, monkeypatch):
    model = spectral().fit(X, Y, groups=np.arange(80) // 4)
    groups = [str(10 + i // 2) for i in range(60)]  # The fit had 0 to 19.
    assert certify(model, NEW_X, NEW_Y, prefit=True, groups=groups).n_certified == 20
    with refused():
        certify(model, NEW_X[:20], NEW_Y[:20], prefit=True, groups=groups[:20])
    with pytest.warns(UserWarning, match="fitted with groups"):
        certify(model, NEW_X, NEW_Y, prefit=True)
    # One row of the fit rules out its group, whatever that is called.
    both = np.vstack([X[:1], NEW_X[1:]]), np.append(Y[:1], NEW_Y[1:])
    assert certify(model, *both, prefit=True, groups=99 + np.arange(60) // 2).n_certified == 29

    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X).add_prefix("x").assign(y=Y, g=np.arange(80) // 4).to_csv("a.csv", index=False)
    pd.DataFrame(NEW_X).add_prefix("x").assign(y=NEW_Y, g=groups).to_csv("b.csv", index=False)
    run = CliRunner().invoke
    run(command, "fit a.csv --target y --group g --kernel rbf -o model")
    printed = run(command, "certify b.csv --prefit model --group g --json").stdout
    assert json.loads(printed)["n_certified"] == 20


class Memory(SpectralClassifier):
    """Predicts the last label that it saw for a value, so its training rows flatter it."""

    intercept_ = 0.0

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.array([0, 1]), 1
        self.labels_ = np.zeros(10_000, int)
        self.labels_[X[:, 0]] = y
        self._fingerprint_ = fingerprint.Fingerprint.of(Batch(X, y, np.ones(len(y)))).finished()
        return self

    def predict(self, X):
        return self.labels_[X[:, 0]]

    def decision_function(self, X):
        return self.predict(X) - 0.5


def simulate_discrete(n_values, n_seen, n_new, n_trials, delta=0.2):
    """Bounds and true risks. Common values have noisy labels, so dropping them would flatter."""
    chances = np.where(np.arange(n_values) < n_values // 4, 9.0, 1.0)
    chances, ones = chances / chances.sum(), np.where(chances > 1, 0.4, 0.0)
    results = []
    for random in np.random.default_rng(n_values).spawn(n_trials):
        x = random.choice(n_values, (300 + n_new, 1), p=chances)
        y = (random.random(len(x)) < ones[x[:, 0]]).astype(int)
        model, tested = Memory().fit(x[:300], y[:300]), slice(300 - n_seen, None)
        options = {"groups": np.arange(n_seen + n_new), "delta": delta, "prefit": True}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            bound = certify(model, x[tested], y[tested], **options).bound
        results.append((bound, chances @ np.abs(model.labels_[:n_values] - ones)))
    return np.transpose(results)


@pytest.mark.parametrize("n_seen", [0, 300])
@pytest.mark.parametrize("n_values", [4, 200, 10_000])
def test_the_bound_holds_where_new_rows_equal_training_rows_by_chance(n_values, n_seen):
    bounds, risks = simulate_discrete(n_values, n_seen, 300, 10)
    assert (bounds < risks).sum() <= 3 and bounds.mean() < 0.75


@given(st.integers(0, 1000), st.integers(0, 4), st.integers(0, 3))
def test_no_choice_of_the_new_draws_gives_a_larger_bound(seed, n_by_chance, n_hidden):
    random = np.random.default_rng(seed)
    losses, is_seen = random.random(12) ** 2, np.arange(12) < 4 * bool(n_by_chance)

    def limit(losses, _):
        return (losses.sum() + 1) / (len(losses) + 1)

    bound = Overlap(is_seen, n_by_chance, n_hidden).bound(losses, np.arange(12), 0.1, limit)
    choices = (np.arange(2**12)[:, None] >> np.arange(12)) % 2
    possible = (choices @ is_seen <= n_by_chance) & ((1 - choices) @ ~is_seen <= n_hidden)
    limits = (choices @ losses + 1) / (choices.sum(axis=1) + 1)
    assert bound == pytest.approx(limits[possible].max())


@pytest.mark.usefixtures("short_serving")
def test_a_compressed_model_tells_many_rows_but_not_one(tmp_path):
    (X, y), (new_X, new_y) = rows(600, 3), rows(600, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        save(compress(spectral().fit(X, y), n_centers=8), tmp_path / "small")
    small = load(tmp_path / "small")
    with refused():
        certify(small, np.vstack([X, new_X]), np.append(y, new_y), prefit=True)
    both = np.vstack([X[:30], new_X]), np.append(y[:30], new_y)
    wrong = (small.predict(new_X) != new_y).sum()
    assert (
        stats.beta.ppf(0.95, wrong + 1, 600 - wrong)
        < certify(small, *both, prefit=True).bound
        < 0.6
    )

    sketch = small._fingerprint_.rows
    assert not len(sketch.keys) and set(sketch.votes) <= {-1, 0, 1}
    seen, new = (sketch.agreements(fingerprint.row_keys(part, None)) for part in (X, new_X))
    for answer in (-1, 0, 1):
        assert 1 / 6 < (seen == answer).mean() / (new == answer).mean() < 2


def test_many_rows_take_a_bounded_room(monkeypatch):
    monkeypatch.setattr(fingerprint, "MOST_KEYS", 100)
    monkeypatch.setattr(fingerprint, "N_BUCKETS", 256)
    (X, y), new = rows(400, 3), rows(400, 4)
    model = spectral(centers=5).fit_batches([(X[i::8], y[i::8]) for i in range(8)])
    whole = spectral(centers=5).fit(X, y)._fingerprint_.rows
    assert not len(whole.keys) and (whole.votes == model._fingerprint_.rows.votes).all()
    with refused():
        certify(model, X, y, prefit=True)
    assert certify(model, *new, prefit=True).bound < 0.6


def test_a_model_without_a_fingerprint_uses_the_rows_that_it_holds():
    for model in (spectral(), GPClassifier(RBF(1.0)), AutoClassifier(spectral())):
        old = without_fingerprint(model.fit(X, Y))
        assert certify(old, *MIXED, prefit=True).bound == binomial_limit(old, NEW_X, NEW_Y)
    for partial in (without_fingerprint(spectral(centers=5).fit(X, Y)), SVC().fit(X, Y)):
        with refused():
            certify(partial, *MIXED, prefit=True)
    with pytest.warns(UserWarning, match="too little to recognise"):
        old = without_fingerprint(SparseBasisClassifier().fit(X, Y))
        assert "too little to recognise" in str(certify(old, NEW_X, NEW_Y, prefit=True))
