"""The additive estimators against their peers, and their bands against a known truth.

python benchmarks/additive.py arena --data DIR [--peers FILE]
python benchmarks/additive.py claims --table FILE.parquet
python benchmarks/additive.py million [--rows N]
python benchmarks/additive.py coverage [--seeds 40]

arena     Errors over the published CatBoost's, and times over default CatBoost's and LightGBM's.
claims    Poisson deviances on five splits of the insuranceData package's dataCar.
million   Time over default LightGBM's, and peak memory, on 20 generated columns.
coverage  How often 90% bands and contrasts hold the truth.

Times are CPU seconds on one thread.
"""

import argparse
import json
import resource
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from arena import default_catboost, error, load
from common import geometric_mean, machine, timed_on_one_thread
from scipy.special import expit
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from eigenfit import AdditiveClassifier, AdditiveRegressor


def predictions(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def peer_times(task, X, y, X_test):
    import lightgbm

    levels = list(X.select_dtypes(exclude=["number", "bool"]))
    model, texts, _ = default_catboost(task, X, X_test, thread_count=1)
    fitting = timed_on_one_thread(lambda: model.fit(texts, y))[0]
    both = pd.concat([X, X_test]).astype(dict.fromkeys(levels, "category"))
    both = both.set_axis(range(X.shape[1]), axis=1)
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    trees, new = kind(verbose=-1, n_jobs=1).fit(both[: len(X)], y), both[len(X) :]
    return fitting, timed_on_one_thread(lambda: predictions(trees, new), 5)[0]


def arena(options):
    index = json.loads((options.data / "index.json").read_text())
    published = pd.read_csv(options.data / "published.csv", index_col="table")
    path, rows = options.peers, {}
    peers = json.loads(path.read_text()) if path and path.exists() else {}
    for name in options.tables or [name for name in index if not name.startswith("polish")]:
        (X, y, X_test, y_test), task = load(options.data, name, index[name]), index[name]["task"]
        if name not in peers:
            peers[name] = peer_times(task, X, y, X_test)
            if path:
                path.write_text(json.dumps(peers))
        model = (AdditiveRegressor if task == "regression" else AdditiveClassifier)(n_jobs=1)
        seconds = timed_on_one_thread(lambda: model.fit(X, y))[0]  # noqa: B023
        predicting, predicted = timed_on_one_thread(lambda: predictions(model, X_test), 5)  # noqa: B023
        rows[name] = {
            "error": error(task, y_test, predicted) / published["CatBoost"][name],
            "EBM's": published["EBM"][name] / published["CatBoost"][name],
            "seconds": seconds,
            "fit": seconds / peers[name][0],
            "predict": predicting / peers[name][1],
        }
    table = pd.DataFrame(rows).T
    table.loc["Geometric mean"] = table.apply(geometric_mean)
    print(table.round(3).to_string())


def claims(options):
    import lightgbm

    frame = pd.read_parquet(options.table)
    years, rates = frame["exposure"], frame["numclaims"] / frame["exposure"]
    X, signs = (
        frame.drop(columns=["exposure", "numclaims", "claimcst0"]),
        {"veh_value": 1, "agecat": -1},
    )
    dummies = pd.get_dummies(X, drop_first=True, dtype=float)
    constraints = [signs.get(name, 0) for name in X]
    models = {
        "additive": (AdditiveRegressor(), X),
        "monotone additive": (AdditiveRegressor(likelihood="poisson", monotonic_cst=signs), X),
        "Poisson GLM": (PoissonRegressor(alpha=1e-8, solver="newton-cholesky"), dummies),
        "monotone LightGBM": (
            lightgbm.LGBMRegressor(
                objective="poisson", monotone_constraints=constraints, verbose=-1
            ),
            X,
        ),
    }
    for n_rows in (10_000, 2 * len(X) // 3):
        deviances = []
        for seed in range(5):
            train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [n_rows])
            deviances.append({})
            for name, (model, columns) in models.items():
                model.fit(columns.iloc[train], rates.iloc[train], sample_weight=years.iloc[train])
                judged = rates.iloc[test], model.predict(columns.iloc[test])
                deviances[-1][name] = mean_poisson_deviance(*judged, sample_weight=years.iloc[test])
        table = pd.DataFrame(deviances)
        table.loc["mean"] = table.mean()
        print(f"{n_rows:,} policies\n{table.round(5).to_string()}\n")


def million(options):
    import lightgbm

    random = np.random.default_rng(0)
    X = random.random((options.rows + 20_000, 20))
    truth = (
        10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:10].sum(axis=1)
    )
    cases = {
        "numbers": (AdditiveRegressor, lightgbm.LGBMRegressor, random.normal(truth)),
        "classes": (AdditiveClassifier, lightgbm.LGBMClassifier, random.logistic(truth / 3) > 3.5),
    }
    for name, (*kinds, y) in cases.items():
        for kind in kinds:
            model = kind(n_jobs=1, verbose=False if kind is kinds[0] else -1)
            seconds = timed_on_one_thread(lambda: model.fit(X[20_000:], y[20_000:]))[0]  # noqa: B023
            task = "regression" if name == "numbers" else "binary"
            missed = error(task, y[:20_000], predictions(model, X[:20_000]))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{name}, {kind.__name__}: {seconds:.1f} s, error {missed:.4f}, peak {peak:.2f} GB"
            )


CURVES = {
    "wave": lambda x: 0.8 * np.sin(2 * x),
    "line": lambda x: 0.5 * x,
    "hinge": lambda x: 0.7 * np.maximum(x, 0),
    "faint": lambda x: 0.1 * x**2,
    "nothing": lambda x: 0 * x,
}


def simulated(random, kind, n_rows, correlation, offer):
    """The offer goes more often to rows of a high "line", so that column confounds it."""
    shared, own = random.normal(size=(n_rows, 1)), random.normal(size=(n_rows, len(CURVES)))
    X = pd.DataFrame(
        correlation**0.5 * shared + (1 - correlation) ** 0.5 * own, columns=list(CURVES)
    )
    X["offer"] = 1 * (random.logistic(1.5 * X["line"]) > 0)
    link = sum(curve(X[name]) for name, curve in CURVES.items())
    mean = {"numbers": lambda x: x, "classes": expit, "counts": np.exp}[kind]
    draw = {
        "numbers": random.normal,
        "classes": lambda p: random.binomial(1, p),
        "counts": random.poisson,
    }
    return X, draw[kind](mean(link + offer * X["offer"])), np.mean(mean(link + offer) - mean(link))


def covered(kind, n_rows, correlation, seed):
    random = np.random.default_rng(seed)
    X, y, difference = simulated(random, kind, n_rows, correlation, [0, 0.1, 0.25, 0.5][seed % 4])
    model = (AdditiveClassifier if kind == "classes" else AdditiveRegressor)(n_jobs=1).fit(X, y)
    shares = {}
    for name, curve in CURVES.items():
        table = model.effects(name)
        truth = curve(table[name]) - curve(X[name]).mean()
        shares[name] = np.mean((table["lower"] <= truth) & (truth <= table["upper"]))
    _, low, high = model.contrast(X.assign(offer=1), X.assign(offer=0))
    return shares | {
        "all curves": np.mean([*shares.values()]),
        "contrast": low <= difference <= high,
    }


def coverage(options):
    rows = {
        (kind, n_rows, correlation): pd.DataFrame(
            [covered(kind, n_rows, correlation, seed) for seed in range(options.seeds)]
        ).mean()
        for kind in ("numbers", "classes", "counts")
        for n_rows, correlation in ((500, 0.0), (2000, 0.8))
    }
    print(pd.DataFrame(rows).T.rename_axis(["target", "rows", "correlation"]).round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    jobs = {job.__name__: job for job in (arena, claims, million, coverage)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--peers", type=Path, help="a file of the peers' times, to resume from")
    parser.add_argument("--table", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=40)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine())
    X = np.random.default_rng(0).normal(size=(3000, 3))
    AdditiveRegressor().fit(X, X[:, 0] * X[:, 1] + X[:, 2].round())  # compiles the loops
    jobs[options.job](options)


if __name__ == "__main__":
    main()
