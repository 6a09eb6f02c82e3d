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
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
from arena import error, load
from common import cpu_seconds, geometric_mean

import eigenfit
from eigenfit._backends import CpuBackend
from eigenfit._explain.parts import changes_to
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


def by_sampling(model, background, X):
    """Shapley values (n, k, d) from one walk for each of 3,000 rows, which errs by about 1%."""
    predict, encoder = model._predictor_.quick_decisions(), model._predictor_.encoder
    used, players = np.unique(encoder.sources, return_inverse=True)
    starts = np.tile(encoder.transform(background), (-(-3000 // len(background)), 1))
    walks = Walks.of(starts, players, predict, seed=1000)
    changes = changes_to(encoder.transform(X), walks, predict, CpuBackend(1))
    values = np.zeros((len(X), changes.shape[3], X.shape[1]))
    values[..., used] = changes.mean(axis=1).transpose(0, 2, 1)
    return values


def explain(tables, folder):
    """On at most 3,000 training rows."""
    times = "ms a row", "Over TreeSHAP", "First call, s"
    show_header("Table", "Rows", "Columns", "Error", "Estimated", *times)
    for name, task, (X, y, X_test, _) in tables:
        kept = np.random.default_rng(0).permutation(len(y))[:3000]
        X, y = (X, y) if len(y) < 3000 else (X.iloc[kept], y[kept])
        model, rows = fitted(folder, name, task, X, y), X_test.sample(100, random_state=0)
        first = cpu_seconds(partial(model.explain, rows[:1]))
        ours = after_warm_up(partial(model.explain, rows)) / len(rows)
        numbers = as_numbers(pd.concat([X, rows]))
        peer = bare(trees(task, numbers[: len(y)], y), pred_contrib=True)
        theirs = after_warm_up(partial(peer, numbers[len(y) :])) / len(rows)
        expected = by_sampling(model, X, rows[:24])
        found = model.explain(rows[:24])[..., :-1].reshape(expected.shape)
        miss = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        errors = f"{miss:.1%}", f"{model._explainer_.explainer.error:.1%}"
        times = f"{1e3 * ours:.1f}", f"{ours / theirs:.1f}", f"{first:.1f}"
        show(name, f"{len(y):,}", str(X.shape[1]), *errors, *times)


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
