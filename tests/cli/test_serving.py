"""``compress``, ``export`` and ``predict --reasons``."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eigenfit
from eigenfit._auto.procedure import AutoFit

pytestmark = pytest.mark.usefixtures("short_serving")


def test_a_compressed_model_serves_the_other_commands(run, briefly):
    with briefly(200):
        said = run.json("compress", "price.model", "houses.csv", "-o", "small", "--centers", 16)
    assert said["n_centers"] == 16 and said["bytes"] == os.path.getsize("small")
    options = "houses.csv", "--interval", 0.9, "--quantiles", 0.5, "--novelty", "--reasons", 1
    full, small = (run.table("predict", name, *options) for name in ("price.model", "small"))
    assert list(small) == list(full)
    for name in ("prediction", "lower", "upper"):
        assert (small[name] - full[name]).std() < 0.1 * full[name].std()
    assert run.json("evaluate", "small", "houses.csv")["validation_error"] == said["scores"]["rmse"]
    assert "full model" in run.error("report", "small", "-o", "page.html")
    assert "only on the processor" in run.error(
        "predict", "small", "houses.csv", "--device", "cuda"
    )


@pytest.mark.parametrize("target", ["band", "town"])
def test_so_does_a_compressed_classifier(run, briefly, target):
    dropped = "price,sold" if target == "band" else "band,sold"
    options = "--target", target, "--drop", dropped, "--effort", "fast"
    run("fit", "houses.csv", *options, "-o", "full")
    with briefly(250):
        run("compress", "full", "-o", "small", "--centers", 96)
    options = "houses.csv", *["--threshold", 0.3] * (target == "band")
    full, small = (run.table("predict", m, *options, "--reasons", 1) for m in ("full", "small"))
    assert list(small) == list(full)
    shares = [own.filter(like="probability").to_numpy() for own in (small, full)]
    assert np.abs(shares[0] - shares[1]).mean() < 0.05
    assert run.json("evaluate", "small", *options)["auc"] > 0.5
    assert "was fitted on" in run.error("certify", "houses.csv", "--prefit", "small")
    pd.read_csv("houses.csv").eval("area = area + 0.001").to_csv("new.csv", index=False)
    assert run.json("certify", "new.csv", "--prefit", "small", "-o", "bounded")["bound"] <= 1
    if find_spec("onnx"):
        assert "training rows" not in run("export", "bounded", "-o", "small.onnx").stderr


def test_compress_says_what_was_lost(run):
    text = run("compress", "band.model", "-o", "small", "--centers", 8).stdout
    assert all(part in text for part in ("Log loss", "AUC", "8 centres", "made-up rows"))
    assert "compressed already" in run.error("compress", "small", "-o", "smaller")
    assert "also an input" in run.error("compress", "band.model", "-o", "band.model")
    assert "--sheet is for" in run.error("compress", "band.model", "-o", "x", "--sheet", "2")
    Path("empty.csv").write_text("area,rooms,town,sold\n")
    assert "no rows" in run.error("compress", "band.model", "empty.csv", "-o", "x")


def test_export(run, houses):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    assert "training rows" in run("export", "price.model", "-o", "price.onnx").stderr
    feed = {name: houses[name].to_numpy(float) for name in ("area", "rooms")}
    feed["sold"] = (pd.to_datetime(houses["sold"]) - pd.Timestamp("1970")).dt.total_seconds().values
    outputs = ["prediction", "lower", "upper"]
    session = runtime.InferenceSession("price.onnx")
    found = session.run(outputs, feed | {"town": list(houses["town"])})
    expected = run.table("predict", "price.model", "houses.csv", "--interval", 0.9)[outputs]
    assert_allclose(np.transpose(found), expected, 1e-5)


@pytest.mark.usefixtures("short_fit")
def test_a_graph_knows_every_spelling_in_the_training_file(run):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    firms = ["Acme Inc", "Acme Inc", "ACME INC. ", "\u2003Acme Inc", "007", "7", "7.0", "\uff21cme"]
    paid = ["Yes", "No", " YES", "no\t", "No."]
    rows = pd.DataFrame({"firm": [*firms, "Acme"] * 10, "paid": paid * 18})
    rows["y"] = np.arange(90) % 9 + np.arange(90) % 5 * 0.3
    rows.to_csv("firms.csv", index=False)
    run("fit", "firms.csv", "--target", "y", "--effort", "fast", "-o", "firms.model")
    run("export", "firms.model", "-o", "firms.onnx")
    feed = {name: list(rows[name]) for name in ("firm", "paid")}
    found, unknown = runtime.InferenceSession("firms.onnx").run(None, feed)[:2]
    assert not unknown.any()
    assert_allclose(found, run.table("predict", "firms.model", "firms.csv")["prediction"], 1e-5)


@pytest.mark.usefixtures("short_fit")
def test_fit_says_before_its_work_that_a_column_will_stop_an_export(run, houses, monkeypatch):
    def announced(*arguments):
        print("The work begins.", file=sys.stderr)
        return fit_table(*arguments)

    fit_table = AutoFit._fit_table
    monkeypatch.setattr(AutoFit, "_fit_table", announced)
    houses.assign(remark=houses["town"] + " is " + houses["band"]).to_csv("told.csv", index=False)
    options = "--target", "price", "--text", "remark", "--effort", "fast"
    said = run("fit", "told.csv", *options, "-o", "told.model").stderr
    assert said.index("'remark' will stop an export to ONNX") < said.index("The work begins.")
    assert "the text column 'remark'" in run.error("export", "told.model", "-o", "told.onnx")


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_reasons_name_the_largest_contributions_with_their_cells(run, houses, name):
    rows = houses[:12].rename(columns={"area": "AREA"}).assign(town=["=1+1", None, *["Oslo"] * 10])
    rows.to_csv(name, index=False) if name.endswith("csv") else rows.to_parquet(name)
    options = "--reasons", 2, "--keep", "id,town"
    found = run.table("predict", "price.model", name, *options, dtype=str)
    assert list(found)[:6] == ["id", "town", "prediction", *[f"reason_1{e}" for e in ENDINGS]]
    model = eigenfit.load("price.model")
    names = ["AREA" if name == "area" else name for name in model.feature_names_in_]
    effects = pd.DataFrame(model.explain(rows)[:, :-1], columns=names)
    for i, own in effects.iterrows():
        for rank, column in enumerate(own.abs().nlargest(2).index, 1):
            reason, cell, effect = (found[f"reason_{rank}{end}"][i] for end in ENDINGS)
            assert (reason, float(effect)) == (column, pytest.approx(own[column]))
            if column in ("AREA", "town"):
                assert str(cell) == str(rows.fillna("nan")[column][i]).replace("=", "'=")


ENDINGS = "", "_value", "_effect"


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("positive", ["cheap", "dear"])
def test_a_reason_speaks_for_the_positive_class(run, houses, positive):
    options = "--target", "band", "--drop", "price", "--effort", "fast", "--positive", positive
    run("fit", "houses.csv", *options, "-o", "own.model")
    result = run("predict", "own.model", "houses.csv", "--reasons", 9, "-o", "out.csv")
    assert "uses 4 columns" in result.stderr
    found = pd.read_csv("out.csv")
    total = found.filter(like="_effect").sum(axis=1)
    assert np.corrcoef(total, found[f"probability_{positive}"])[0, 1] > 0.8


def test_reasons_of_a_model_that_has_none(run, houses):
    eigenfit.save(eigenfit.SpectralRegressor().fit(houses[["area"]], houses["price"]), "single")
    assert "--reasons" in run.error("predict", "single", "houses.csv", "--reasons", 1)
