import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from eigenfit import AutoRegressor, SparseBasisClassifier, SpectralRegressor, load, save


def test_a_regression_with_intervals_and_kept_columns(run, houses):
    options = ["--interval", 0.8, "--keep", "ID,town"]
    found = run.table("predict", "price.model", "houses.csv", *options, dtype={"id": str})
    assert list(found) == ["id", "town", "prediction", "lower", "upper"]
    assert found["id"].tolist() == houses["id"].tolist()
    model = load("price.model")
    assert_allclose(found["prediction"], model.predict(houses), rtol=1e-12)
    assert_allclose(
        found[["lower", "upper"]], model.predict_interval(houses, coverage=0.8), rtol=1e-12
    )


def test_a_classification(run, houses):
    found, model = run.table("predict", "band.model", "houses.csv"), load("band.model")
    assert list(found) == ["prediction", "probability_cheap", "probability_dear"]
    assert found["prediction"].tolist() == model.predict(houses).tolist()
    assert_allclose(found.iloc[:, 1:], model.predict_proba(houses), rtol=1e-12)


def european(frame, path):
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
    frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(path, index=False, **options)


def in_parts(frame, path):
    Path(path).mkdir()
    for number in range(12):
        frame[10 * number : 10 * number + 10].to_parquet(f"{path}/part.{number}.parquet")


@pytest.mark.parametrize(
    "write",
    [
        european,
        in_parts,
        lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16", compression="gzip"),
        lambda frame, path: frame.to_excel(path, index=False),
    ],
)
def test_files_that_were_saved_differently(run, houses, write):
    write(houses, "other.xlsx")
    for model in ("price.model", "band.model"):
        found, clean = (
            pd.read_csv(io.StringIO(run("predict", model, name).stdout))
            for name in ("other.xlsx", "houses.csv")
        )
        pd.testing.assert_frame_equal(found, clean, rtol=1e-10)  # BLAS rounds by the batch's size
    options = ["--target", "price", "--drop", "band", "--effort", "fast", "-o", "m"]
    run("fit", "other.xlsx", *options)
    assert_allclose(load("m").predict(houses), load("price.model").predict(houses), rtol=1e-3)


def test_reading_options_settle_what_is_ambiguous(run, houses):
    Path("t.txt").write_text("made by\narea:rooms:town:sold\n1.234:2:Oslo:01/02/2023\n")
    arguments = ["predict", "price.model", "t.txt", "--delimiter", ":", "--skip-rows", 1]
    assert "--date-order" in run.error(*arguments)
    found = run.table(*arguments, "--date-order", "dmy", "--decimal", ",")
    row = {"area": 1234, "rooms": 2, "town": "Oslo", "sold": pd.Timestamp("2023-02-01")}
    assert_allclose(found["prediction"], load("price.model").predict([row]), rtol=1e-12)


def test_output_files_and_notes(run, houses):
    houses.assign(town="Bodø", id="=1+1").to_csv("t.csv", index=False)
    result = run("predict", "price.model", "t.csv", "--keep", "id", "-o", "out.csv")
    assert not result.stdout
    assert "'town' has a category that is new to the model in 120 rows" in result.stderr
    assert set(pd.read_csv("out.csv")["id"]) == {"'=1+1"}
    result = run("predict", "price.model", "t.csv", "--interval", 0.999, "-o", "out.parquet")
    assert "infinite" in result.stderr and np.isinf(pd.read_parquet("out.parquet")["upper"]).all()


def test_gaps_that_training_never_had_are_pointed_out(run):
    Path("t.csv").write_text("area,rooms,town,sold,price\n-,-,,,$\n50,2,Oslo,2023-01-05,1\n")
    result = run("predict", "price.model", "t.csv")
    assert len(result.stdout.splitlines()) == 3
    for name in ("area", "town", "sold"):
        assert f"{name!r} is missing in 1 row (first in line 2)" in result.stderr
    assert not run("predict", "price.model", "houses.csv").stderr


def test_a_table_without_rows_gives_a_header(run, houses):
    houses[:0].to_csv("t.csv", index=False)
    result = run("predict", "price.model", "t.csv", "--interval", 0.9, "--keep", "id")
    assert result.stdout == "id,prediction,lower,upper\n"


@pytest.mark.usefixtures("short_fit")
def test_models_that_were_fitted_in_python(run, houses):
    X, y = houses[["area", "rooms"]], houses["price"]
    houses[["id", "area", "rooms"]].to_csv("t.csv", index=False)
    for model in (
        SpectralRegressor().fit(X, y),
        AutoRegressor(effort="fast").fit(X.to_numpy(), y.to_numpy()),
        SpectralRegressor().fit(X.to_numpy(), np.c_[y, -y]),
    ):
        save(model, "m")
        found = run.table("predict", "m", "t.csv", "--keep", "id").filter(like="prediction")
        expected = model.predict(X if hasattr(model, "feature_names_in_") else X.to_numpy())
        assert_allclose(found, expected.reshape(120, -1))
    assert "2 columns without names" in run.error("predict", "m", "houses.csv")

    save(SparseBasisClassifier().fit(X, y > 260), "m")
    houses.assign(dear=np.where(y > 260, "Yes", "No")).to_csv("t.csv", index=False)
    assert "Pass --target" in run.error("evaluate", "m", "t.csv")
    found = run.json("evaluate", "m", "t.csv", "--target", "dear")
    assert found["accuracy"] == pytest.approx(load("m").score(X, y > 260))
    Path("t.csv").write_text("area,rooms\n50,2\n,3\n")
    assert "line 3, column 'area'" in run.error("predict", "m", "t.csv")


def test_evaluate_a_regression(run, houses):
    table = houses.assign(w=np.arange(120) % 3, price=houses["price"].mask(houses.index < 6))
    table.to_csv("t.csv", index=False)
    found = run.json("evaluate", "price.model", "t.csv", "--weight", "w")
    model, rows = load("price.model"), table[6:]
    pair, w = (rows["price"], model.predict(rows)), rows["w"]
    assert found["rows_skipped"] == {"empty": 0, "no_target": 6, "zero_weight": 38}
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair, sample_weight=w))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(*pair, sample_weight=w))
    assert found["r2"] == pytest.approx(metrics.r2_score(*pair, sample_weight=w))
    inside = rows["price"].between(*model.predict_interval(rows).T)
    assert found["coverage_90"] == pytest.approx(np.average(inside, weights=w))
    assert "of the best constant" in run("evaluate", "price.model", "t.csv").stdout


def test_evaluate_a_classification(run, houses):
    bands = houses["band"].mask(houses.index < 5, "free")
    houses.assign(band=bands.str.upper()).to_csv("t.csv", index=False)
    found, model = run.json("evaluate", "band.model", "t.csv"), load("band.model")
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(bands, model.predict(houses)))
    expected = metrics.log_loss(bands[5:], model.predict_proba(houses[5:]))
    assert found["log_loss"] == pytest.approx(expected)
    assert found["baseline_error"] == pytest.approx(1 - bands.value_counts().max() / 120)
    assert "such as 'FREE'" in run("evaluate", "band.model", "t.csv").stderr


@pytest.mark.parametrize("options", [["price.model", "--interval", 0.9], ["band.model"]])
def test_rows_are_scored_once(run, houses, monkeypatch, options):
    model = load(options[0])
    expected = model.predict(houses)
    monkeypatch.setattr(type(model), "predict", None)
    found = run.table("predict", options[0], "houses.csv", *options[1:])["prediction"]
    assert found.tolist() == pytest.approx(expected.tolist())


def test_numbers_in_another_unit_get_a_note(run, houses):
    assert not run("predict", "price.model", "houses.csv").stderr
    houses.assign(area=houses["area"] * 100).to_csv("t.csv", index=False)
    assert "Most of 'area' is far" in run("predict", "price.model", "t.csv").stderr


def test_a_first_row_of_whole_numbers_is_no_header(run):
    save(SpectralRegressor("linear").fit([[0, 1], [1, 0], [2, 2]], [0, 1, 2]), "m")
    Path("t.csv").write_text("3,-4\n5,6\n")
    assert "Add a header" in run.error("predict", "m", "t.csv")
    Path("t.csv").write_text("0,1\n5,6\n")
    assert len(run.table("predict", "m", "t.csv")) == 1


def test_another_unit_than_in_training_is_refused(run, houses):
    def save(area, price):
        written = {"area": houses["area"].map(area.format), "y": houses["price"].map(price.format)}
        pd.DataFrame(written).to_csv("units.csv", index=False)

    save("{} m²", "${}")
    run("fit", "units.csv", "--target", "y", "--kernel", "linear", "-o", "m")
    save("{}", "{} USD")
    run("evaluate", "m", "units.csv")
    save("{} ft²", "${}")
    assert "'area': the unit is 'ft2', but was 'm2'" in run.error("predict", "m", "units.csv")
    save("{} m²", "¥{}")
    assert "'y': the unit is '¥', but was '$'" in run.error("evaluate", "m", "units.csv")


def test_every_row_gets_a_prediction_even_if_it_looks_like_a_total(run, houses):
    rows = "area,rooms,town,sold\n50,2,Oslo,2023-01-05\n70,3,Oslo,2023-01-06\n"
    for last in ("20,1,Total,", "120,5,,Total"):
        Path("t.csv").write_text(f"{rows}{last}\n")
        assert len(run.table("predict", "price.model", "t.csv")) == 3


def test_what_the_training_file_settled_holds_later(run, houses):
    written = {
        "area": houses["area"].mask(houses.index < 9, -999),
        "rooms": houses["rooms"].map("{}0%".format),
        "sold": houses["sold"].dt.strftime("%d/%m/%Y"),
    }
    pd.DataFrame(written | {"y": houses["price"]}).to_csv("t.csv", index=False, header=False)
    options = ["--no-header", "--na-values", "-999,**", "--kernel", "linear"]
    assert run.json("fit", "t.csv", "--target", 4, "-o", "m", *options)["rows_used"] == 120
    Path("t.csv").write_text("-999,30,02/03/2023\n")
    expected = load("m").predict([{"1": None, "2": "30%", "3": "2023-03-02"}])
    assert_allclose(run.table("predict", "m", "t.csv", "--no-header")["prediction"], expected)
    assert_allclose(load("m").predict([{"1": -999, "2": 30, "3": "02/03/2023"}]), expected)


def test_columns_that_were_numbered_in_python_are_matched_by_label(run, houses):
    X = houses[["area", "rooms"]].set_axis([2021, 2022], axis=1)
    save(AutoRegressor(SpectralRegressor("linear")).fit(X, houses["price"]), "m")
    X[[2022, 2021]].to_csv("t.csv", index=False)
    assert_allclose(run.table("predict", "m", "t.csv")["prediction"], load("m").predict(X))
