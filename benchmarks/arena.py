"""The Auto estimators against boosting, on folders of Parquet tables with an index.json.

    python benchmarks/arena.py --data DIR [--effort default fast best] [--catboost] [--splits 3]

An error is the RMSE, 1 - AUC or the log loss, as in TabArena. A folder with published.csv has each
table's first split in the column is_test, and errors on it are given over the published CatBoost's.
In any other folder a random third of the rows is tested, and the reference is LightGBM, bagged over
eight folds and stopped early. Two further splits test the other thirds, and serve to compare the
efforts. Times are those of the default call by the clock, and --catboost gives them over default
CatBoost's. One table would sway every mean, so it is run only if it is named.
"""

import argparse
import json
import resource
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import geometric_mean, machine, rmse, timed
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from eigenfit import AutoClassifier, AutoRegressor

LEFT_OUT = "polish_companies_bankruptcy"


def load(folder, name, entry, split=0):
    """X, y, X_test, y_test."""
    frame = pd.read_parquet(folder / f"{name}.parquet")
    if "is_test" in frame:
        is_test = frame.pop("is_test").to_numpy(bool)
    else:
        is_test = np.argsort(np.random.default_rng(0).permutation(len(frame))) < len(frame) // 3
    if split:
        others = np.random.default_rng(1).permutation(np.flatnonzero(~is_test))
        is_test = np.isin(np.arange(len(frame)), others[split - 1 :: 2])
    y = frame.pop(entry["target"]).to_numpy()
    y = y.astype(float) if entry["task"] == "regression" else np.unique(y, return_inverse=True)[1]
    return frame[~is_test], y[~is_test], frame[is_test], y[is_test]


def error(task, truth, predicted):
    if task == "regression":
        return rmse(predicted, truth)
    if task == "binary":
        return 1 - roc_auc_score(truth, predicted[:, 1])
    return log_loss(truth, predicted, labels=np.arange(predicted.shape[1]))


def bagged_lightgbm(task, X, y, X_test):
    import lightgbm

    both = pd.concat([X, X_test]).set_axis(range(X.shape[1]), axis=1)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude=["number", "bool"]), "category"))
    X, X_test, found, regression = both[: len(X)], both[len(X) :], [], task == "regression"
    folds = (KFold if regression else StratifiedKFold)(8, shuffle=True, random_state=0)
    for train, stop in folds.split(X, y):
        kind = lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier
        model = kind(n_estimators=5000, learning_rate=0.05, verbose=-1)
        stopping = [lightgbm.early_stopping(50, verbose=False)]
        model.fit(X.iloc[train], y[train], eval_set=[(X.iloc[stop], y[stop])], callbacks=stopping)
        found.append(model.predict(X_test) if regression else model.predict_proba(X_test))
    return np.mean(found, axis=0)


def default_catboost(task, X, X_test, **options):
    """The model, and the tables with their categories as it takes them."""
    import catboost

    levels = list(X.select_dtypes(exclude=["number", "bool"]))
    kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
    tables = (
        table.assign(**{name: table[name].astype(object).fillna("").astype(str) for name in levels})
        for table in (X, X_test)
    )
    return kind(verbose=0, allow_writing_files=False, cat_features=levels, **options), *tables


def measure(method, task, X, y, X_test, y_test):
    if method == "LightGBM":
        return {"error": error(task, y_test, bagged_lightgbm(task, X, y, X_test))}
    if method == "CatBoost":
        model, X, X_test = default_catboost(task, X, X_test)
    else:
        model = (AutoRegressor if task == "regression" else AutoClassifier)(effort=method)
    fitting = timed(lambda: model.fit(X, y))[0]
    predict = model.predict if task == "regression" else model.predict_proba
    predicting, predicted = timed(lambda: predict(X_test))
    return {"error": error(task, y_test, predicted), "fit": fitting, "predict": predicting}


def warm_up():
    """Compile the loops for numbers and for categories, in both precisions."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(6000, 3))).assign(c=list("abc") * 2000)
    for table in (X, X.drop(columns="c")):
        AutoRegressor(effort="fast").fit(table, X[0] + X[1][::-1].to_numpy())


def run(options, methods):
    """One record for each table, split and method. Those in the results file are not rerun."""
    path, records = options.results, []
    known = list(map(json.loads, path.read_text().splitlines())) if path and path.exists() else []
    index = json.loads((options.data / "index.json").read_text())
    warm_up()
    names = options.tables or [name for name in index if name != LEFT_OUT]
    for name, split in product(names, range(options.splits)):
        parts = load(options.data, name, index[name], split)
        for method in options.effort if split else methods:
            key = {"table": name, "split": split, "method": method}
            record = next((r for r in known if key.items() <= r.items()), None)
            if record is None:
                record = key | measure(method, index[name]["task"], *parts)
                if path:
                    with path.open("a") as file:
                        print(json.dumps(record), file=file)
            records.append(record)
    return pd.DataFrame(records)


def summary(records, efforts, reference):
    """For the first split: errors over the reference's, seconds, and times over CatBoost's."""
    first = records[records["split"] == 0]
    errors, fits, predicts = (
        first.pivot(index="table", columns="method", values=name).loc[first["table"].unique()]
        for name in ("error", "fit", "predict")
    )
    reference = errors["LightGBM"] if reference is None else reference[errors.index]
    parts = {"error": errors[efforts].div(reference, axis=0), "seconds": (fits + predicts)[efforts]}
    if "CatBoost" in fits:
        parts["time"] = parts["seconds"].div((fits + predicts)["CatBoost"], axis=0)
        parts["predict"] = predicts[efforts].div(predicts["CatBoost"], axis=0)
    table = pd.concat(parts, axis=1)
    means = {"Geometric mean": table.apply(geometric_mean), "Median": table.median()}
    return pd.concat([table, pd.DataFrame(means).T])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--effort", nargs="+", default=["default"])
    parser.add_argument("--splits", type=int, choices=(1, 2, 3), default=1)
    parser.add_argument("--catboost", action="store_true", help="time default CatBoost too")
    parser.add_argument("--results", type=Path, help="a file of results to add to and resume from")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    path, efforts = options.data / "published.csv", options.effort
    published = pd.read_csv(path, index_col="table")["CatBoost"] if path.exists() else None
    peers = ["LightGBM"] * (published is None) + ["CatBoost"] * options.catboost
    records = run(options, efforts + peers)
    print(machine())
    print(summary(records, efforts, published).round(3).to_string())
    errors = records.pivot(index=["table", "split"], columns="method", values="error")
    for effort in efforts[1:]:
        ratio = geometric_mean(errors[effort] / errors[efforts[0]])
        print(f"The error of {effort} over that of {efforts[0]}, on all splits: {ratio:.3f}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
