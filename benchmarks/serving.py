"""Compressed models, their graphs and explanations, on a folder of tables as for arena.py.

    pip install '.[onnx]' onnxruntime lightgbm
    python benchmarks/serving.py --data DIR [--models DIR] [compress] [serve] [explain]

Times are CPU times on one thread, as the median of three after a warm-up. The peer is LightGBM
with its default 100 trees.
"""

import argparse
import json
import tempfile
import time
import warnings
from functools import partial
from math import comb
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
from arena import error, load
from common import cpu_seconds, geometric_mean

import eigenfit
from eigenfit._explain.shapley import Walks


def stored(path, make):
    """The model in this file, which is made if it is not there."""
    if not path.exists():
        eigenfit.save(make(), path)
    return eigenfit.load(path)


def fitted(folder, name, task, X, y):
    kind = eigenfit.AutoRegressor if task == "regression" else eigenfit.AutoClassifier
    return stored(folder / f"{name}-{len(y)}.eigenfit", lambda: kind(n_jobs=1).fit(X, y))


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def graph_of(model, path):
    """A function from a frame to the graph's inputs, and one from those to its last prediction."""
    eigenfit.to_onnx(model, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    output = ["probabilities" if hasattr(model, "classes_") else "prediction"]

    def feed(X):
        return {
            own.name: X[own.name].to_numpy(float, na_value=np.nan)
            if own.type == "tensor(double)"
            else np.array(["" if pd.isna(cell) else str(cell) for cell in X[own.name]], object)
            for own in session.get_inputs()
        }

    return feed, lambda inputs: session.run(output, inputs)[0]


def graph_error(model, X, path):
    """The largest difference, as a share of the predictions' range."""
    (feed, run), expected = graph_of(model, path), outputs(model, X)
    return np.abs(run(feed(X)) - expected).max() / np.ptp(expected)


def trees(task, X, y):
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    return kind(n_jobs=1, verbose=-1).fit(X, y)


def as_numbers(X):
    texts = X.select_dtypes(exclude=["number", "bool"])
    return X.assign(**{name: pd.factorize(X[name])[0] for name in texts}).to_numpy(float)


def after_warm_up(call, repeats=1):
    call()
    return cpu_seconds(lambda: [call() for _ in range(repeats)], 3) / repeats


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def show_header(*cells):
    print()
    show(*cells)
    show("---", *["---:"] * (len(cells) - 1))


def compress(tables, folder):
    show_header("Table", "Error over the full model's", "Estimated", "kB", "Full, kB", "Seconds")
    ratios, graph_errors, coverages = [], [], []
    for name, task, (X, y, X_test, y_test) in tables:
        full, path = fitted(folder, name, task, X, y), folder / f"{name}-small.eigenfit"
        start = time.process_time()
        small = stored(path, lambda: eigenfit.compress(full))  # noqa: B023
        seconds, both = time.process_time() - start, (full, small)
        before, after = (error(task, y_test, outputs(model, X_test)) for model in both)
        ratios.append(after / before)
        scores = small.compression_["full_scores"], small.validation_scores_
        estimate = 1 + small.compression_["error_increase"]
        if task == "binary":
            estimate = (1 - scores[1]["auc"]) / (1 - scores[0]["auc"])
        sizes = (own.stat().st_size for own in (path, folder / f"{name}-{len(y)}.eigenfit"))
        figures = f"{ratios[-1]:.3f}", f"{estimate:.3f}", *(f"{n / 1000:,.0f}" for n in sizes)
        show(name, *figures, f"{seconds:.0f}")
        graph_errors.append([graph_error(m, X_test[:200], folder / "graph.onnx") for m in both])
        if task == "regression":
            ends = [model.predict_interval(X_test).T for model in both]
            coverages.append([np.mean((low <= y_test) & (y_test <= high)) for low, high in ends])
    show("Geometric mean", f"{geometric_mean(ratios):.3f}", "", "", "", "")
    print("\nCoverage of 90% intervals, full and compressed:", np.mean(coverages, axis=0).round(3))
    print("Largest error of a graph, full and compressed:", np.max(graph_errors, axis=0))


def serve(tables, folder):
    [(name, task, (X, y, X_test, _))] = (table for table in tables if table[0] == "houses")
    full, peer = fitted(folder, name, task, X, y), trees(task, X, y)
    small = stored(folder / f"{name}-small.eigenfit", lambda: eigenfit.compress(full))
    feed, run = graph_of(small, folder / "graph.onnx")
    many = X_test.sample(100_000, replace=True, random_state=0)
    ways = {
        "Frame; `LGBMRegressor`": (lambda X: X, small.predict, lambda X: X, peer.predict),
        "Array; `LGBMRegressor`": (as_numbers, small.predict, as_numbers, peer.predict),
        "Array; the bare `Booster`": (as_numbers, small.predict, as_numbers, bare(peer)),
        "onnxruntime; the bare `Booster`": (feed, run, as_numbers, bare(peer)),
    }
    show_header("Ours; LightGBM's", "100,000 rows, ms", "Ratio", "One row, µs", "Ratio")
    for title, (our_form, ours, their_form, theirs) in ways.items():
        cells = []
        for rows, repeats, unit in ((many, 1, 1e3), (many[:1], 300, 1e6)):
            a, b = (
                unit * after_warm_up(partial(predict, form(rows)), repeats)
                for form, predict in ((our_form, ours), (their_form, theirs))
            )
            cells += [f"{a:.0f}; {b:.0f}", f"{a / b:.2f}"]
        show(title, *cells)


def bare(peer, **options):
    return partial(peer.booster_.predict, num_threads=1, **options)


def by_definition(model, background, X, path):
    """Shapley values (n, k, d), over all sets of columns and all rows of the background.

    That takes 768,000 predictions a row, so they are the quick ones that are good to three digits.
    """
    d, predict, encoder = X.shape[1], model._predictor_.quick_decisions(), model._predictor_.encoder
    steps = np.arange(2**d) ^ np.arange(2**d) >> 1  # Each set differs from the last by one column.
    sets = (steps[:, None] >> np.arange(d) & 1) > 0
    factors = [[(2 * has - 1) / (d * comb(d - 1, s.sum() - has)) for has in s] for s in sets]
    found, others = list(np.load(path)) if path.exists() else [], encoder.transform(background)
    for row in encoder.transform(X)[len(found) :]:
        worth = 0
        for part in np.array_split(others, len(others) // 8):
            mixed = np.where(sets[:, encoder.sources], row, part[:, None]).reshape(-1, len(row))
            worth += predict(mixed, len(sets)).reshape(len(part), len(sets), -1).sum(axis=0)
        found.append(worth.T @ factors / len(others))
    np.save(path, found)
    return np.array(found)


def by_sampling(model, background, X):
    """The same values from 1,500 random walks, which leave an error of their own."""
    predict, encoder = model._predictor_.quick_decisions(), model._predictor_.encoder
    used, players = np.unique(encoder.sources, return_inverse=True)
    walks = Walks.of(encoder.transform(background[:1500]), players, predict)
    found = np.zeros((len(X), walks.scores.shape[1], X.shape[1]))
    for values, row in zip(found, encoder.transform(X)[:, None], strict=True):
        for part in np.array_split(np.arange(1500), 150):
            changes = walks[part].changes(row[None], predict(row)[None], predict)
            values[:, used] += changes[0].sum(axis=0).T / 1500
    return found


def explain(tables, folder):
    """Tables that can be cut to 3,000 rows, and those whose few columns allow brute force."""
    show_header("Table", "Rows", "Columns", "Error", "ms a row", "Over TreeSHAP", "First call, s")
    for name, task, (X, y, X_test, _) in tables:
        if len(y) < 3000 and X.shape[1] > 8:
            continue
        kept = np.random.default_rng(0).permutation(len(y))[:3000]
        X, y = (X, y) if len(y) < 3000 else (X.iloc[kept], y[kept])
        model, rows = fitted(folder, name, task, X, y), X_test.sample(100, random_state=0)
        first = cpu_seconds(partial(model.explain, rows[:1]))
        ours = after_warm_up(partial(model.explain, rows)) / len(rows)
        numbers = as_numbers(pd.concat([X, rows]))
        peer = bare(trees(task, numbers[: len(y)], y), pred_contrib=True)
        theirs = after_warm_up(partial(peer, numbers[len(y) :])) / len(rows)
        if X.shape[1] <= 8:
            expected = by_definition(model, X, rows[:12], folder / f"{name}-shapley.npy")
        else:
            expected = by_sampling(model, X, rows[:12])
        found = model.explain(rows[:12])[..., :-1].reshape(expected.shape)
        miss = f"{np.linalg.norm(found - expected) / np.linalg.norm(expected):.1%}"
        times = f"{1e3 * ours:.1f}", f"{ours / theirs:.1f}", f"{first:.1f}"
        show(name, f"{len(y):,}", str(X.shape[1]), miss, *times)


def main():
    parts = {"compress": compress, "serve": serve, "explain": explain}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--models", type=Path, help="a folder of models to add to and resume from")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    index = json.loads((options.data / "index.json").read_text())
    names = options.tables or index
    tables = [(name, index[name]["task"], load(options.data, name, index[name])) for name in names]
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            parts[part](tables, options.models or Path(folder))


if __name__ == "__main__":
    main()
