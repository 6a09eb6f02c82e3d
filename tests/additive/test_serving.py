"""An additive model as a file, a graph, a compressed model, a report and a command."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from in_process import run_eigenfit

import eigenfit
from eigenfit import AdditiveClassifier, AdditiveRegressor

RANDOM, N = np.random.default_rng(0), 700
X = pd.DataFrame(
    {
        "salary": np.r_[9_876_543.21, RANDOM.lognormal(10, 0.5, N - 1)],
        "town": ["Secretville"] * 2 + RANDOM.choice(["North", "=1+1", "<b>"], N - 2).tolist(),
        "urban": RANDOM.integers(0, 2, N),
        "sex": RANDOM.choice(["F", "M"], N),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RANDOM.integers(0, 800, N), unit="D"),
    }
)
X.loc[5:60, "salary"] = np.nan
LINK = (X["town"] == "North") * (1 + X["urban"]) / 2 + (X["day"].dt.day_of_week > 4) / 2
LINK += 0.4 * np.log(X["salary"].fillna(9e3).clip(upper=1e5)) - 3 + (X["sex"] == "M") / 3
COUNTS = RANDOM.poisson(np.exp(LINK))


@pytest.fixture(scope="module", params=["counts", "classes"])
def models(request):
    full = AdditiveRegressor().fit(X, COUNTS)
    if request.param == "classes":
        full = AdditiveClassifier().fit(X, np.digitize(COUNTS, [4, 8]))
    return full, eigenfit.compress(full, X)


def answers(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)


def test_files_and_pickles_keep_everything_and_no_row(models, tmp_path):
    for model in models:
        eigenfit.save(model, tmp_path / "model")
        for loaded in (eigenfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(answers(loaded, X), answers(model, X))
            pd.testing.assert_frame_equal(loaded.effects("town"), model.effects("town"))
    encoded = models[0]._predictor_.encoder.transform(X)[100:200, 0]
    content = pickle.dumps(models[0])
    for kind in (np.float32, np.float64):
        assert sum(cell.tobytes() in content for cell in encoded.astype(kind)) < 50


def test_compressing_changes_only_rare_values(models):
    full, small = models
    is_usual = (X["town"] != "Secretville") & X["salary"].between(1e4, 5e4)
    np.testing.assert_allclose(answers(small, X[is_usual]), answers(full, X[is_usual]), rtol=0.01)
    np.testing.assert_array_equal(answers(small, X[1:2]), answers(small, X[1:2].assign(town="new")))
    if hasattr(full, "classes_"):
        assert np.mean(small.predict_set(X) == full.predict_set(X)) > 0.95
    assert b"ecretville" in pickle.dumps(full)
    assert b"ecretville" not in pickle.dumps(small)
    assert small.effects("salary")["salary"].max() < 5e5
    with pytest.raises(ValueError, match="full model"):
        small.contrast(X, X)


def test_text_and_lists_are_terms_and_rare_words_are_not_shared():
    words = RANDOM.choice(["great", "awful", "fine", "plain", "box", "late"], (200, 4))
    rows = pd.DataFrame(
        {"note": list(map(" ".join, words)), "size": list(RANDOM.normal(size=(200, 3)))}
    )
    rows.loc[:2, "note"] += " zygote"
    y = rows["note"].str.contains("great") + rows["size"].str[1] + RANDOM.normal(0, 0.1, 200)
    model = AdditiveRegressor(text="note").fit(rows, y)
    assert model.terms_[:2] == ["size (2)", "note (great)"]
    small = eigenfit.compress(model)
    assert b"zygote" not in pickle.dumps(small)
    assert np.median(np.abs(small.predict(rows) - model.predict(rows))) < 0.01


def test_the_graph_predicts_alike(models, tmp_path):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    rows = X.assign(town=X["town"].shift(fill_value="new"), salary=1.5 * X["salary"])
    feed = {name: rows[name].to_numpy(object) for name in ("town", "sex")}
    feed |= {name: rows[name].to_numpy(float) for name in ("salary", "urban")}
    feed["day"] = (rows["day"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    for model in models:
        eigenfit.to_onnx(model, tmp_path / "model.onnx")
        outputs = runtime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
        np.testing.assert_allclose(outputs[hasattr(model, "classes_")], answers(model, rows), 1e-9)


def test_it_is_certified():
    certificate = eigenfit.certify(AdditiveClassifier(), X.drop(columns="day"), COUNTS > 5)
    assert certificate.bound < 0.4


def test_the_report_draws_effects_and_pairs_without_rare_values(models, tmp_path):
    eigenfit.report(models[0], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "effect with its band" in page and "&lt;b&gt;" in page and "Saturday" in page
    assert ("Columns that act together" in page) == any(
        isinstance(t, tuple) for t in models[0].terms_
    )
    assert not re.search(r"ecretville|\d,\d00,000|\de\+06", page)


def test_the_command_fits_and_writes_multipliers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(claims=COUNTS).to_csv("t.csv", index=False)
    fit = ["fit", "t.csv", "--target", "claims", "-o", "m", "--monotone", "salary=up"]
    assert "Add --model additive" in run_eigenfit(*fit).stderr
    fit += ["--model", "additive"]
    assert "'town'" in run_eigenfit(*fit, "--monotone", "town=down").stderr
    assert run_eigenfit(*fit, "--monotone", "urban").status == 2
    assert run_eigenfit(*fit, "--likelihood", "poisson").status == 0
    for name in ("e.csv", "e.xlsx") * 2:
        assert run_eigenfit("effects", "m", "-o", name).status == 0
    assert run_eigenfit("effects", "m", "-o", "t.csv").status != 0
    whole, sheets = pd.read_csv("e.csv"), pd.read_excel("e.xlsx", sheet_name=None)
    expected = np.exp(eigenfit.load("m").effects("salary")["effect"])
    np.testing.assert_allclose(whole.query("term == 'salary'")["multiplier"], expected)
    np.testing.assert_allclose(sheets["salary"]["multiplier"], expected)
    assert (np.diff(expected[:-1]) >= 0).all()
    assert "'=1+1" in set(whole["value"]) and "=1+1" in set(sheets["town"]["town"])
    assert run_eigenfit("predict", "m", "t.csv", "--reasons", "2", "--interval", "0.9").status == 0
    assert run_eigenfit("compress", "m", "-o", "s").status == 0
    assert "multiplier" in run_eigenfit("effects", "s").stdout


def test_a_direction_is_that_of_the_positive_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(risk=np.where(COUNTS > 5, "bad", "good")).to_csv("t.csv", index=False)
    options = ["--model", "additive", "--monotone", "salary=up", "--positive", "bad"]
    assert run_eigenfit("fit", "t.csv", "--target", "risk", "-o", "m", *options).status == 0
    assert np.diff(eigenfit.load("m").effects("salary")["effect"][:-1]).sum() < -1
