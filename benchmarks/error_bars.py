"""Error bars on few simulator runs, on motor claims and on noise that varies.

python benchmarks/error_bars.py simulators [--seeds 6]
python benchmarks/error_bars.py claims motor_claims.parquet [--rows 10000]
python benchmarks/error_bars.py mcycle mcycle.parquet
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from calibration import interval_score
from calibration_cases import friedman
from process import borehole, branin, hartmann
from scipy.stats import qmc
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from eigenfit import AutoRegressor, GPRegressor


def ishigami(X):
    a, b, c = np.pi * (2 * X.T - 1)
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


SIMULATORS = {branin: 2, ishigami: 3, hartmann: 6, borehole: 8, friedman: 10}


def simulators(arguments):
    """Latin hypercubes of 10 to 60 runs. The error is over the function's deviation."""
    rows = []
    for function, n_columns in SIMULATORS.items():
        new = np.random.default_rng(0).random((1000, n_columns))
        truth = function(new)
        for n_runs in (10, 20, 40, 60):
            for seed in range(arguments.seeds):
                X = qmc.LatinHypercube(n_columns, seed=seed).random(n_runs)
                for likelihood in ("auto", "gaussian"):
                    model = GPRegressor(likelihood=likelihood, n_jobs=1).fit(X, function(X))
                    low, high = model.predict_interval(new).T
                    inside = np.mean((low <= truth) & (truth <= high))
                    error = np.sqrt(np.mean((model.predict(new) - truth) ** 2)) / truth.std()
                    rows.append((function.__name__, n_runs, likelihood, inside, np.log(error)))
    table = pd.DataFrame(rows, columns=["function", "runs", "likelihood", "coverage", "error"])
    for index in (["function", "runs"], "function"):
        means = table.pivot_table(["coverage", "error"], index, "likelihood", margins=True)
        means["error"] = np.exp(means["error"])
        print(means.round(4).to_string(), end="\n\n")


def claims(arguments):
    """The table dataCar of de Jong and Heller. Five random samples each predict all other rows."""
    X = pd.read_parquet(arguments.table)
    counts, years = X.pop("numclaims").to_numpy(), X.pop("exposure").to_numpy()
    del X["claimcst0"]
    numbers = make_column_selector(dtype_include="number")
    encoder = make_column_transformer(
        (StandardScaler(), numbers), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    models = {
        "Auto": AutoRegressor(n_jobs=1),
        "Poisson GLM": make_pipeline(encoder, PoissonRegressor(alpha=1e-6, max_iter=1000)),
    }
    rows = []
    for train, test in ShuffleSplit(5, train_size=arguments.rows, random_state=0).split(X):
        rates = counts / years
        constant = np.full(len(test), counts[train].sum() / years[train].sum())
        rows.append(
            (
                "constant",
                mean_poisson_deviance(rates[test], constant, sample_weight=years[test]),
                1.0,
            )
        )
        for name, model in models.items():
            key = "sample_weight" if name == "Auto" else "poissonregressor__sample_weight"
            model.fit(X.iloc[train], rates[train], **{key: years[train]})
            predicted = model.predict(X)
            deviance = mean_poisson_deviance(
                rates[test], predicted[test], sample_weight=years[test]
            )
            rows.append((name, deviance, counts[train].sum() / (predicted * years)[train].sum()))
    table = pd.DataFrame(rows, columns=["model", "deviance", "observed over predicted"])
    print(table.groupby("model").agg(["mean", "min", "max"]).round(4).to_string())


def mcycle(arguments):
    """Ten folds."""
    X = pd.read_parquet(arguments.table)
    y = X.pop("accel").to_numpy()
    for model in (GPRegressor(), GPRegressor(likelihood="gaussian"), AutoRegressor()):
        ends = np.empty((len(y), 2))
        for train, test in KFold(10, shuffle=True, random_state=0).split(X):
            ends[test] = model.fit(X.iloc[train], y[train]).predict_interval(X.iloc[test])
        inside = np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))
        print(f"{model}: interval score {interval_score(y, *ends.T):.1f}, coverage {inside:.3f}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (simulators, claims, mcycle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("table", nargs="?")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=6)
    warnings.simplefilter("ignore")
    given = parser.parse_args()
    jobs[given.job](given)
