from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import beta
from sklearn.model_selection import TimeSeriesSplit, train_test_split

from eigenfit import AutoClassifier, AutoRegressor, SpectralRegressor, load
from eigenfit._cli import examples
from eigenfit._files import Table

FEATURES = ["area", "rooms", "town", "sold"]
PRICE = ["--target", "price", "--drop", "band,id", "-o", "out.model"]
FAST = ["--effort", "fast"]


def assert_same_model(path, expected, houses):
    assert_allclose(load(path).predict(houses), expected.predict(houses), rtol=1e-7)


def test_the_models_are_those_of_the_library(houses):
    expected = AutoRegressor(effort="fast").fit(houses[FEATURES], houses["price"])
    assert_same_model("price.model", expected, houses)
    expected = AutoClassifier(effort="fast").fit(houses[FEATURES], houses["band"])
    assert_allclose(load("band.model").predict_proba(houses), expected.predict_proba(houses), 1e-6)


@pytest.mark.usefixtures("short_fit")
def test_summary_and_report(run, houses):
    gaps = houses.astype({"price": object})
    gaps.loc[[3, 4, 5], "price"] = ["", "NA", "#N/A"]
    Path("gaps.csv").write_text(gaps.to_csv(index=False) + ",,,,,,\n", encoding="utf-8")
    arguments = ["fit", "gaps.csv", "--target", "PRICE", "--drop", "band", "-o", "m", *FAST]
    result = run(*arguments, "--report", "page.html")
    model = load("m")
    assert "This is a regression" in result.stderr
    assert "117 rows used; skipped 1 empty, 3 without a target" in result.stdout
    assert "dropped: an identifier" in result.stdout and "category with 3 levels" in result.stdout
    assert f"RMSE: {model.validation_error_:.4g}, against " in result.stdout
    assert "skipped 3 rows" in Path("page.html").read_text(encoding="utf-8")
    summary = run.json(*arguments)
    assert summary["validation_error"] == model.validation_error_
    assert [c["name"] for c in summary["columns"] if c["used"]] == FEATURES
    assert summary["validation_error"] < 20 < 80 < summary["baseline_error"]
    run("report", "m", "-o", "again.html")
    assert Path("again.html").read_bytes() == Path("page.html").read_bytes()


@pytest.mark.usefixtures("short_fit")
def test_a_single_model_with_weights_and_groups(run, houses):
    table = houses.assign(w=np.arange(120) % 4, agent=[f"a{i % 12}" for i in range(120)])
    table.to_csv("t.csv", index=False)
    options = ["--kernel", "matern", "--filter", "gradient_flow", "--reg", "1e-4", "--seed", 3]
    summary = run.json("fit", "t.csv", *PRICE, *options, "--weight", "w", "--group", "agent")
    assert (summary["rows_used"], summary["rows_skipped"]["zero_weight"]) == (90, 30)
    expected = AutoRegressor(SpectralRegressor("matern", filter="gradient_flow", reg=1e-4))
    expected.set_params(random_state=3)
    expected.fit(table[FEATURES], table["price"], sample_weight=table["w"], groups=table["agent"])
    assert_same_model("out.model", expected, houses)
    assert load("out.model").estimators_[0].selection_ == "cv"


@pytest.mark.usefixtures("short_fit")
def test_a_named_likelihood_is_used(run, houses):
    run("fit", "houses.csv", *PRICE, *FAST, "--likelihood", "gamma")
    expected = AutoRegressor(effort="fast", likelihood="gamma")
    assert_same_model("out.model", expected.fit(houses[FEATURES], houses["price"]), houses)


@pytest.mark.usefixtures("short_fit")
def test_time_sorts_the_rows_and_validates_on_later_ones(run, houses):
    run("fit", "houses.csv", *PRICE, *FAST, "--time", "sold")
    ordered = houses.sort_values("sold")
    expected = AutoRegressor(effort="fast", cv=TimeSeriesSplit(5))
    assert_same_model("out.model", expected.fit(ordered[FEATURES], ordered["price"]), houses)


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        ([0, 1], [], [0, 1]),
        ([2, 10, 30], [], [2, 10, 30]),
        ([2, 10, 30], ["--task", "regression"], None),
        (range(12), [], None),
        (range(12), ["--task", "classification"], list(range(12))),
        ([0.5, 1.5], [], None),
        ([0.5, 1.5], ["--task", "classification"], ["0.5", "1.5"]),
        (["Yes", "no", "Yes", " yes", "n/a", "NA"], [], ["Yes", "no"]),
        (["Ca", "Mg", "Na"], [], ["Ca", "Mg", "Na"]),
        (["ALP", "NAT", "NULL"], ["--categorical", "y"], ["ALP", "NAT", "NULL"]),
        (["None", "Mild"], [], ["Mild", "None"]),
    ],
)
def test_the_task(run, houses, values, options, classes):
    houses[["area"]].assign(y=np.resize(list(values), 120)).to_csv("t.csv", index=False)
    summary = run.json("fit", "t.csv", "--target", "y", "-o", "m", "--kernel", "linear", *options)
    assert summary["classes"] == classes
    assert summary["task"] == ("classification" if classes else "regression")
    assert run.json("evaluate", "m", "t.csv")["rows_used"] == summary["rows_used"]


def test_a_large_table_is_streamed(run, houses, monkeypatch):
    monkeypatch.setattr(examples, "MOST_CELLS", 10)
    monkeypatch.setattr(Table, "read", None)
    run("fit", "houses.csv", *PRICE, *FAST)
    assert_same_model("out.model", load("price.model"), houses)
    assert "Sort it by 'sold'" in run.error("fit", "houses.csv", *PRICE, "--time", "sold")
    monkeypatch.setattr("eigenfit._thresholds.MOST_AUTO_ROWS", 100)
    options = ["--target", "band", "--drop", "price", "-o", "m", *FAST]
    assert run.json("fit", "houses.csv", *options)["rows_used"] == 120
    assert np.mean(load("m").predict(houses) == houses["band"]) > 0.9


@pytest.mark.usefixtures("short_fit")
def test_certify_a_classifier(run, houses):
    options = ["--target", "band", "--drop", "price", "--delta", 0.1, "-o", "m", *FAST]
    found = run.json("certify", "houses.csv", *options)
    _, test = train_test_split(houses, test_size=0.3, random_state=0)
    wrong = (load("m").predict(test) != test["band"]).sum()
    assert found["bound"] == pytest.approx(beta.ppf(0.9, wrong + 1, len(test) - wrong))
    assert found["statement"].startswith("With 90% confidence")


@pytest.mark.usefixtures("short_fit")
def test_certify_a_regression(run):
    arguments = ["certify", "houses.csv", "--target", "price", *FAST]
    assert "--y-range LOW HIGH" in run.error(*arguments)
    assert "outside --y-range 0 100" in run.error(*arguments, "--y-range", 0, 100)
    assert "RMSE of at most" in run(*arguments, "--y-range", -10, 600).stdout


@pytest.mark.usefixtures("short_fit")
def test_certify_in_stages_and_use_the_model(run, houses):
    options = ["--target", "price", "--drop", "band", "--y-range", -10, 600, "--kernel", "linear"]
    found = run.json("certify", "houses.csv", *options, "--method", "progressive", "-o", "m")
    model = load("m")
    assert (found["n_certified"], found["statement"]) == (72, str(model.certificate_))
    expected = np.mean([stage.predict(houses) for stage in model.estimators_], axis=0)
    predicted = run.table("predict", "m", "houses.csv", "--interval", 0.9)
    assert predicted["prediction"].to_numpy() == pytest.approx(expected)
    error = np.sqrt(np.mean((expected - houses["price"]) ** 2))
    assert run.json("evaluate", "m", "houses.csv")["rmse"] == pytest.approx(error)


def test_certify_a_fitted_model_by_class_and_by_group(run, houses):
    new = houses.assign(area=houses["area"] + 9, street=np.arange(120) // 3)
    new.loc[0, "band"], new.loc[1, "band"] = "unheard of", None
    new.to_csv("new.csv", index=False)
    arguments = ["certify", "new.csv", "--prefit", "band.model"]
    found = run.json(*arguments, "--metric", "class_error")
    dear = new[new["band"] == "dear"]
    wrong = (load("band.model").predict(dear) != "dear").sum()
    limit = beta.ppf(1 - 0.05 / 2, wrong + 1, len(dear) - wrong)
    assert found["class_bounds"]["dear"] == pytest.approx(limit)
    assert (found["class_bounds"]["unheard of"], found["n_certified"]) == (1, 119)
    assert run.json(*arguments, "--group", "street", "--metric", "brier")["n_certified"] == 40
    assert "--effort is for a new fit" in run.error(*arguments, *FAST)
    assert "use --method holdout" in run.error(*arguments, "--method", "progressive")
    assert "--test-size is" in run.error(*arguments, "--test-size", 50)
    assert "Missing option '--target'" in run.error("certify", "new.csv")


@pytest.mark.usefixtures("short_fit")
def test_names_and_cells_cannot_steer_the_terminal(run, houses):
    name = "[bold red]\x1b]0;title\x07\u202e"
    table = houses[["area", "price"]].assign(
        **{name: np.resize(["a\x1b[2J", "A\x1b[2J", "b"], 120)}
    )
    table.to_csv("t.csv", index=False)
    output = run("fit", "t.csv", "--target", "price", "-o", "m", *FAST).output
    assert r"[bold red]\x1b]0;title\x07\u202e" in output
    assert all(line.isprintable() for line in output.split("\n"))


@pytest.mark.usefixtures("short_fit")
def test_a_warning_is_one_line(run):
    Path("t.csv").write_text("a,y\n" + "".join(f"1,{i}.5\n" for i in range(9)))
    result = run("fit", "t.csv", "--target", "y", "-o", "m", *FAST)
    assert result.stderr.count("Warning: ") == 1 and ".py" not in result.stderr
    assert_allclose(run.table("predict", "m", "t.csv")["prediction"], np.full(9, 4.5))


def test_notes_on_a_derived_column_a_useless_model_and_row_numbers(run, houses):
    def notes(**columns):
        houses[["rooms", "price"]].assign(**columns).to_csv("t.csv", index=False)
        return run.json("fit", "t.csv", "--target", "price", "--kernel", "rbf", "-o", "m")["notes"]

    assert notes(area=houses["area"], year=1900 + houses.index) == []
    [derived] = notes(fee=0.035 * houses["price"])
    assert "almost perfectly" in derived and "--drop 'fee'" in derived
    noise = houses["price"].sample(frac=1, random_state=0).to_numpy()
    useless, counter = notes(lot=500 + houses.index, price=noise)
    assert "no better than a constant" in useless and "--drop 'lot'" in counter
