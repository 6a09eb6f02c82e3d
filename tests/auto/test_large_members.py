"""Crosses of categories, and predicting from fewer centres."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from eigenfit import AutoClassifier, load, save
from eigenfit._auto.thinning import quickened
from eigenfit._backends import get_backend
from eigenfit._data.dataset import ArrayDataset
from eigenfit._solvers.cholesky import solve_ridge
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._solvers.problem import Problem
from eigenfit._tabular.crosses import Crosses
from eigenfit.filters import Tikhonov
from eigenfit.kernels import Laplacian, Matern


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 1000))
def test_a_cross_counts_the_row_and_the_training_rows_that_share_its_pair(seed):
    random = np.random.default_rng(seed)
    Z = random.integers(1, [500, 5, 4], (1200, 3)).astype(float)
    Z[:, 2] = Z[:, 0] % 3 + 1  # The first column determines this one, so they are not crossed.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eigenfit._tabular.crosses._RARE", 200)
        crosses, frame = Crosses.fit(Z[:1000], np.array([500, 5, 4]), 24), pd.DataFrame(Z)
    assert crosses.pairs.T.tolist() == [[0, 1]]
    known = frame[:1000].groupby([0, 1]).size()
    counts = known.reindex(pd.MultiIndex.from_frame(frame[[0, 1]]), fill_value=0).to_numpy()
    logs = np.log(counts + (np.arange(1200) >= 1000))
    found = [
        crosses.values(np.array([0]), rows[:, :1], rows[:, 1:2], are_counted)
        for rows, are_counted in ((Z[:1000], True), (Z[1000:], False))
    ]
    expected = (logs - logs[:1000].mean()) / logs[:1000].std()
    np.testing.assert_allclose(np.vstack(found)[:, 0], expected, atol=1e-12)


@pytest.fixture(scope="module")
def requests():
    """A team mostly asks for its own resources. A request for another's is refused."""
    random = np.random.default_rng(0)
    resource, is_unusual = random.integers(400, size=1900), random.random(1900) < 0.3
    team = np.where(is_unusual, random.integers(30, size=1900), resource % 30)
    X = pd.DataFrame({"resource": resource, "team": team}).astype("category")
    X["hour"] = random.uniform(size=1900)
    X["resource"] = X["resource"].cat.rename_categories("r{}".format)
    X["team"] = X["team"].cat.rename_categories("t{}".format)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eigenfit._tabular.crosses._RARE", 200)
        model = AutoClassifier(effort="fast").fit(X[:1400], is_unusual[:1400])
    return model, X[1400:], is_unusual[1400:]


def test_an_unusual_pair_is_recognised_as_well_as_the_validation_says(requests, tmp_path):
    model, X, y = requests
    auc = roc_auc_score(y, model.predict_proba(X)[:, 1])
    assert auc > 0.9
    assert model.validation_scores_["auc"] == pytest.approx(auc, abs=0.04)
    save(model, tmp_path / "model.eigenfit")
    found = load(tmp_path / "model.eigenfit").predict_proba(X)
    np.testing.assert_array_equal(found, model.predict_proba(X))


def test_crosses_are_explained(requests, short_serving):
    model, X, _ = requests
    sizes = np.abs(model.explain(X[:20])).mean(axis=0)
    assert sizes[2] < 0.2 * sizes[:2].min()


def test_crosses_are_exported(requests, tmp_path):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    from eigenfit import to_onnx

    model, X, _ = requests
    to_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    cells = {name: X[name].to_numpy(float if name == "hour" else object) for name in X}
    feed = {
        each.name: cells[each.name].reshape(-1, *each.shape[1:]) for each in session.get_inputs()
    }
    found = session.run(["probabilities"], feed)[0]
    np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "noise", "is_thinned"), [(Matern(2.0), 0.5, True), (Laplacian(0.3), 0.01, False)]
)
def test_fewer_centres_add_next_to_nothing_to_the_error_on_new_rows(kernel, noise, is_thinned):
    random = np.random.default_rng(0)
    X, backend = random.uniform(size=(2000, 3)), get_backend()
    y = np.sin(X @ [[3], [2], [1]] * (1 if is_thinned else 4)) + noise * random.normal(
        size=(2000, 1)
    )
    data = ArrayDataset(X[:1500], y[:1500], np.ones(1500))
    problem = Problem(data, kernel, None, None, True, backend, Tikhonov(), "loo", False)
    ridge = solve_ridge(problem, data.rows(), noise**2 / 1500, "exact")
    whole = ExpansionPosterior.of(ridge.fit)
    quick = quickened(whole, problem, ridge.leave_one_out(1500)[0])
    assert len(quick.centers) == (256 if is_thinned else 1500)
    expected, found = whole.mean(X[1500:], backend), quick.mean(X[1500:].astype("f4"), backend)
    assert np.mean((found - expected) ** 2) < 0.003 * np.mean((y[1500:] - expected) ** 2)


@pytest.mark.usefixtures("short_fit")
def test_the_model_is_the_same_for_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("eigenfit._backends.threads._cores", lambda: 5)
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=1700), "b": random.choice(list("pqr"), 1700)})
    y = X["a"] * (X["b"] == "p") + random.normal(size=1700) > 0
    monkeypatch.setattr("eigenfit._auto.recipe.MOST_SMALL_ROWS", 0)
    found = [AutoClassifier(n_jobs=n).fit(X, y).predict_proba(X[:50]) for n in (1, 5)]
    np.testing.assert_array_equal(*found)
