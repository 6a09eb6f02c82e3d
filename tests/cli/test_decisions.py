"""--positive, --threshold, --quantiles and --novelty."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import release_1
from numpy.testing import assert_allclose
from sklearn import metrics

from eigenfit import GPRegressor, SpectralRegressor, load, save

FAST = ["--effort", "fast", "-o", "m"]


def test_a_rare_class_is_ranked_and_found_by_a_threshold(run):
    random = np.random.default_rng(0)
    loans = pd.DataFrame({"rate": random.normal(size=900)})
    is_bad = loans.rate + random.logistic(size=900) > 3
    loans.assign(outcome=np.where(is_bad, "bad", "good")).to_csv("t.csv", index=False)
    result, model = run("fit", "t.csv", "--target", "outcome", *FAST), load("m")
    assert "'bad' is the positive" in result.stdout
    assert f"AUC: {model.validation_scores_['auc']:.3f}" in result.stdout
    assert "no better" not in result.stderr and "--threshold" in result.stderr

    shares = model.predict_proba(loans)[:, 0]
    found = run.table("predict", "m", "t.csv", "--threshold", 0.1)
    assert found["prediction"].tolist() == np.where(shares >= 0.1, "bad", "good").tolist()
    assert_allclose(found["probability_bad"], shares)
    found = run.json("evaluate", "m", "t.csv", "--threshold", 0.1)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(is_bad, shares))
    assert found["precision"] == pytest.approx(metrics.precision_score(is_bad, shares >= 0.1))
    assert found["recall"] == pytest.approx(metrics.recall_score(is_bad, shares >= 0.1))
    assert found["accuracy"] == pytest.approx(np.mean(is_bad == (shares >= 0.1)))
    assert run.json("evaluate", "m", "t.csv", "--threshold", 1)["precision"] is None


@pytest.mark.usefixtures("short_fit")
def test_a_class_of_a_few_rows_gets_a_caveat(run):
    pd.DataFrame({"x": np.arange(200) % 67, "y": np.arange(200) % 40 == 0}).to_csv("t.csv")
    result = run("fit", "t.csv", "--target", "y", *FAST)
    assert "has only 5 held-out rows" in result.stderr


@pytest.mark.usefixtures("short_fit", "blank_charts")
def test_the_positive_class_among_many(run, houses):
    options = ["--target", "rooms", "--drop", "price,band", *FAST]
    assert run.json("fit", "houses.csv", *options)["positive"] is None
    assert "--positive" in run.error("predict", "m", "houses.csv", "--threshold", 0.2)
    found = run.json("fit", "houses.csv", *options, "--positive", "3.0", "--report", "page")
    assert (found["positive"], found["validation_scores"]) == (3, load("m").validation_scores_)
    assert ">3</bdi></b> makes up" in Path("page").read_text(encoding="utf-8")
    shares = pd.DataFrame(load("m").predict_proba(houses), columns=range(1, 7))
    threshold = round(shares[3].median(), 9)
    expected = shares.drop(columns=3).idxmax(axis=1).mask(shares[3] >= threshold, 3)
    found = run.table("predict", "m", "houses.csv", "--threshold", threshold)
    assert found["prediction"].tolist() == expected.tolist()


@pytest.mark.usefixtures("short_fit")
def test_quantiles_and_novelty(run, houses):
    options = ["--quantiles", "0.95,.05", "--interval", 0.5, "--novelty"]
    found, model = run.table("predict", "price.model", "houses.csv", *options), load("price.model")
    names = ["prediction", "lower", "upper", "quantile_0.95", "quantile_0.05", "novelty"]
    assert list(found) == names
    quantiles = model.predict_quantiles(houses, [0.25, 0.75, 0.95, 0.05])
    assert_allclose(found, np.c_[model.predict(houses), quantiles, model.novelty(houses)])

    X, y = houses[["area"]], houses["price"]
    save(model := GPRegressor("rbf").fit(X, y), "m")
    found = run.table("predict", "m", "houses.csv", "--quantiles", 0.1)
    assert_allclose(found, np.c_[model.predict(X), model.predict_quantiles(X, [0.1])])
    save(SpectralRegressor().fit(X, y), "m")
    assert "--quantiles" in run.error("predict", "m", "houses.csv", "--quantiles", 0.1)


def test_a_column_in_another_unit_gets_one_note(run, houses):
    for factor, said in [(0.01, "values of 'area' were rare"), (1000, "Most of 'area' is far")]:
        houses.assign(area=factor * houses["area"]).to_csv("t.csv", index=False)
        (line,) = run("predict", "price.model", "t.csv").stderr.splitlines()
        assert said in line
    houses.assign(sold="2030-01-01").to_csv("t.csv", index=False)
    assert "To forecast, fit with --time" in run("predict", "price.model", "t.csv").stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["predict", "price.model", "--threshold", 0.2], "is for classes"),
        (["evaluate", "price.model", "--threshold", 0.2], "is for classes"),
        (["predict", "band.model", "--threshold", 20], "--threshold"),
        (["predict", "band.model", "--threshold", "nan"], "--threshold"),
        (["predict", "band.model", "--quantiles", 0.5], "is for regression"),
        (["predict", "price.model", "--quantiles", "5,95"], "between 0 and 1"),
        (["predict", "price.model", "--quantiles", ""], "between 0 and 1"),
        (["predict", release_1.FOLDER / "command.eigenfit", "--novelty"], "cannot give"),
        (["predict", release_1.FOLDER / "command.eigenfit", "--reasons", 2], "cannot give"),
        (["predict", release_1.FOLDER / "command.eigenfit", "--quantiles", 0.5], "cannot give"),
        (["fit", "--target", "band", "--positive", "free", *FAST], "such as 'cheap', 'dear'"),
        (["fit", "--target", "price", "--positive", 1, *FAST], "--task classification"),
    ],
)
def test_refusals(run, arguments, said):
    assert said in run.error(*arguments, "houses.csv")


def test_sets_of_classes(run, houses):
    found = run.table("predict", "band.model", "houses.csv", "--set", 0.95)
    expected = load("band.model").predict_set(houses, coverage=0.95)
    assert (found[["in_set_cheap", "in_set_dear"]].to_numpy() == expected).all()
    assert "--interval" in run.error("predict", "price.model", "houses.csv", "--set", 0.9)


def test_a_typo_is_named_by_its_line(run, houses):
    table = houses[["area", "town", "price"]].copy()
    table.loc[2, "price"], table.loc[40, "price"] = np.nan, 100 * table.loc[40, "price"]
    table.to_csv("t.csv", index=False)
    result = run("fit", "t.csv", "--target", "price", *FAST)
    assert re.search(r"discounted 1 row .* (line|row) 42\.", " ".join(result.stderr.split()))
    assert run.json("fit", "t.csv", "--target", "price", *FAST)["outliers"] == [42]


@pytest.mark.usefixtures("short_fit", "blank_charts")
def test_counts_are_judged_by_the_deviance_and_the_total(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.normal(size=300), "years": random.uniform(0.2, 2, 300)})
    table["rate"] = random.poisson(table.years * np.exp(table.age)) / table.years
    table.to_csv("t.csv", index=False)
    result = run(
        "fit", "t.csv", "--target", "rate", "--weight", "years", *FAST, "--report", "r.html"
    )
    assert "Held-out deviance" in result.stdout
    assert "observed over predicted total" in Path("r.html").read_text()
    found, predicted = (
        run.json("evaluate", "m", "t.csv", "--weight", "years"),
        load("m").predict(table[["age"]]),
    )
    for name, means in (
        ("deviance", predicted),
        ("baseline_deviance", 0 * predicted + np.average(table.rate, weights=table.years)),
    ):
        expected = metrics.mean_poisson_deviance(table.rate, means, sample_weight=table.years)
        assert found[name] == pytest.approx(expected)
    assert found["observed_over_predicted"] == pytest.approx(1)
