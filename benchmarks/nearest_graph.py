"""The ONNX graph of a nearest-neighbour process, against the same prediction in Python.

    pip install '.[onnx]' onnxruntime
    python benchmarks/nearest_graph.py [--rows N]

Times are CPU times on one thread, for predictions with their intervals.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from common import timed_on_one_thread

import eigenfit


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    random = np.random.default_rng(0)
    X, new = random.random((parser.parse_args().rows, 2)), random.random((2000, 2))
    y = random.normal(np.sin(90 * X[:, 0]) * np.cos(75 * X[:, 1]), 0.1)
    model = eigenfit.GPRegressor(centers="nearest").fit(X, y)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        eigenfit.to_onnx(model, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    for n in 1, len(new):
        feed = {"x0": new[:n, 0].copy(), "x1": new[:n, 1].copy()}
        graph, ends = timed_on_one_thread(partial(session.run, ["lower", "upper"], feed), 3)
        python, expected = timed_on_one_thread(partial(model.predict_interval, new[:n]), 3)
        print(
            f"{n:>5} rows: {1e6 * graph / n:,.0f} µs each, {graph / python:.1f} times Python's; "
            f"largest difference {np.abs(np.transpose(ends) - expected).max():.0e}"
        )


if __name__ == "__main__":
    main()
