"""Whether a default fit ever takes longer than the same fit on more rows.

    python benchmarks/growth.py [--estimators Spectral GP Auto] [--targets smooth] [--rows ...]

For each size it prints the CPU seconds on one thread, the route, and the error on new rows. The
last column is the time over the shortest time of any larger fit, which should stay below 1.5.
"""

import argparse
import warnings

import numpy as np
from common import machine, rmse, timed_on_one_thread
from surface import friedman, rough_field

import eigenfit

ROWS = [1000, 2000, 3000, 4000, 7000, 10_000, 14_000, 20_000, 30_000, 60_000, 100_000, 300_000]
TARGETS = {"smooth": friedman, "rough": rough_field}
N_TEST = 5000


def route(model):
    fits = getattr(model, "estimators_", [model])
    return ", ".join(f"{fit.solver_} {len(fit.centers_):,}" for fit in fits)


def measure(family, target, sizes):
    X, y = TARGETS[target](N_TEST + max(sizes))
    estimator = getattr(eigenfit, f"{family}Regressor")
    estimator().fit(X[:600], y[:600])  # compiles the loops
    results = []
    for m in sizes:
        rows = slice(N_TEST, N_TEST + m)
        seconds, model = timed_on_one_thread(lambda rows=rows: estimator().fit(X[rows], y[rows]))
        results.append((seconds, route(model), rmse(model.predict(X[:N_TEST]), y[:N_TEST])))
    times = np.array([seconds for seconds, *_ in results])
    for j, (m, (seconds, solvers, error)) in enumerate(zip(sizes, results, strict=True)):
        ratio = f"{seconds / times[j + 1 :].min():.2f}" if j + 1 < len(sizes) else ""
        cells = family, target, f"{m:,}", f"{seconds:.1f}", solvers, f"{error:.4f}", ratio
        print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--estimators", nargs="+", default=["Spectral", "GP", "Auto"])
    parser.add_argument("--targets", nargs="+", default=list(TARGETS), choices=list(TARGETS))
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine())
    print("| Estimator | Target | Rows | Seconds | Solver and centres | RMSE | Over a larger fit |")
    print("|---|---|---:|---:|---|---:|---:|")
    for family in options.estimators:
        for target in options.targets:
            measure(family, target, sorted(options.rows))


if __name__ == "__main__":
    main()
