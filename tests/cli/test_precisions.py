"""Exposures and known errors, of the training rows and of new ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eigenfit

ADDITIVE = ["--model", "additive", "--interactions", "0"]


@pytest.fixture
def policies():
    random, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame({"age": random.uniform(0, 1, n), "years": random.uniform(0.05, 2, n)})
    frame["claims"] = random.poisson(0.08 * np.exp(frame["age"]) * frame["years"])
    frame.to_csv("policies.csv", index=False)
    return frame


def test_a_count_over_an_exposure(run, policies):
    options = ["fit", "policies.csv", "--target", "claims", *ADDITIVE, "--likelihood", "poisson"]
    result = run(*options, "--exposure", "years", "-o", "m", "--report", "m.html")
    assert "Regression of 'claims per years'" in result.stdout
    assert "constant" not in result.stderr, "the gain is small, but far beyond chance"
    model, (years, claims) = eigenfit.load("m"), (policies["years"], policies["claims"])
    expected = eigenfit.AdditiveRegressor(likelihood="poisson", interactions=0)
    expected.fit(policies[["age"]], claims / years, sample_weight=years)
    assert_allclose(model.predict(policies), expected.predict(policies), rtol=1e-6)
    assert run.json("evaluate", "m", "policies.csv")["observed_over_predicted"] == pytest.approx(1)

    policies.assign(years=years.mask(years > 1.5)).to_csv("new.csv", index=False)
    ends = run.table("predict", "m", "new.csv", "--interval", 0.9)[["lower", "upper"]].to_numpy()
    known, typical = (
        model.predict_interval(policies, sample_weight=years),
        model.predict_interval(policies),
    )
    assert_allclose(ends, np.where((years > 1.5).to_numpy()[:, None], typical, known))
    assert not np.allclose(known, typical)
    assert "--exposure 'years'" in run(*options, "--weight", "years", "-o", "mistaken").stderr


def test_a_rate_is_evaluated_with_its_exposure(run, policies):
    policies.assign(claims=policies["claims"] / policies["years"]).to_csv("rates.csv", index=False)
    options = ["--target", "claims", "--weight", "years", "--likelihood", "poisson", *ADDITIVE]
    assert "--exposure" not in run("fit", "rates.csv", *options, "-o", "m").stderr
    assert run.json("evaluate", "m", "rates.csv")["observed_over_predicted"] == pytest.approx(1)


def test_known_errors(run):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), "error": random.uniform(0.1, 2, 200)})
    frame["y"] = frame["x"] + frame["error"] * random.normal(size=200)
    frame.to_csv("readings.csv", index=False)
    run("fit", "readings.csv", "--target", "y", "--y-std", "error", *ADDITIVE, "-o", "m")
    expected = eigenfit.AdditiveRegressor(interactions=0)
    expected.fit(frame[["x"]], frame["y"], y_std=frame["error"])
    table = run.table("predict", "m", "readings.csv", "--quantiles", "0.9", "--y-std", "error")
    quantiles = expected.predict_quantiles(frame, [0.9], y_std=frame["error"])
    assert_allclose(table[["quantile_0.9"]], quantiles, rtol=1e-6)
    lower, upper = expected.predict_interval(frame, y_std=frame["error"]).T
    inside = run.json("evaluate", "m", "readings.csv", "--y-std", "error")["coverage_90"]
    assert inside == pytest.approx(frame["y"].between(lower, upper).mean())


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("fit houses.csv --target band --exposure area -o m", "'band' holds labels"),
        ("fit houses.csv --target price --exposure area --weight rooms -o m", "Give only one"),
        ("fit houses.csv --target rooms --y-std area --task classification -o m", "for numbers"),
        ("predict price.model houses.csv --weight rooms", "only the --interval"),
        ("evaluate band.model houses.csv --y-std area", "regressor"),
    ],
)
def test_pairings_that_cannot_work(run, arguments, message):
    assert message in run.error(*arguments.split())


def test_a_process_of_dates_and_categories_reads_a_file(run, houses):
    X = houses[["area", "town", "sold"]]
    model = eigenfit.GPRegressor(eigenfit.kernels.RBF(100.0), likelihood="gaussian", noise=150)
    eigenfit.save(model.fit(X[:60], houses["price"][:60]), "m")
    table = run.table("predict", "m", "houses.csv", "--interval", 0.9, "--y-std", "rooms")
    assert_allclose(table[["lower", "upper"]], model.predict_interval(X, y_std=houses["rooms"]))
    assert run.json("evaluate", "m", "houses.csv", "--target", "price")["rows_in_training"] == 60


def test_sets_replace_earlier_sets(run):
    for _ in range(2):
        run("predict", "band.model", "houses.csv", "--set", 0.9, "-o", "sets.csv")
    assert "in_set_dear" in pd.read_csv("sets.csv")
