"""Loading, splitting and timing, as every benchmark does it."""

import json
import platform
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info, threadpool_limits


def table_names(folder, task=None):
    """The tables that ``datasets.json`` in the folder describes."""
    catalogue = json.loads((Path(folder) / "datasets.json").read_text())
    return [name for name, entry in catalogue.items() if task in (None, entry["task"])]


def load_table(folder, name):
    """The raw feature frame, the target and the task."""
    entry = json.loads((Path(folder) / "datasets.json").read_text())[name]
    frame = pd.read_csv(Path(folder) / entry["file"])
    return frame.drop(columns=entry["target"]), frame[entry["target"]].to_numpy(), entry["task"]


def split(n, n_train=None, seed=0):
    """Positions of the training rows and of up to 2,000 test rows."""
    order = np.random.default_rng(seed).permutation(n)
    n_test = min(n // 5, 2000)
    return order[n_test:][:n_train], order[:n_test]


def numeric_split(folder, name, n_train=None, seed=0, distinct=False):
    """X, y, X_test, y_test with categories as 0/1 columns, gaps filled, and all standardised."""
    frame, y, _ = load_table(folder, name)
    if distinct:
        kept = ~frame.duplicated().to_numpy()
        frame, y = frame[kept], y[kept]
    frame = pd.get_dummies(frame, dtype=float)
    train, test = split(len(y), n_train, seed)
    X = frame.fillna(frame.iloc[train].median()).to_numpy(dtype=float)
    spread = X[train].std(axis=0)
    X = (X - X[train].mean(axis=0)) / np.where(spread > 0, spread, 1)
    return X[train], y[train], X[test], y[test]


def machine():
    """The processor and the BLAS kernels, on which every ratio depends."""
    listing = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\s*: (.*)", listing.read_text())) if listing.exists() else {}
    name = fields.get("model name") or platform.processor() or platform.machine()
    pools = {
        f"{pool['internal_api']} {pool.get('architecture', '')} on {pool['num_threads']} threads"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return f"{name} ({get_host_cpu_name()}); {', '.join(sorted(pools))}"


def timed(call, repeats=1, clock=time.perf_counter):
    """The median time of the calls in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = call()
        times.append(clock() - start)
    return float(np.median(times)), result


def timed_on_one_thread(call, repeats=1):
    """As `timed`, in CPU seconds on one thread, so that other work on the machine hardly counts."""
    with threadpool_limits(1):
        return timed(call, repeats, time.process_time)


def cpu_seconds(call, repeats=1):
    return timed_on_one_thread(call, repeats)[0]


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
