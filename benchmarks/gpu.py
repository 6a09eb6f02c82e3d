"""Check a CUDA card against the CPU, then time large fits beside its matrix-product floor.

    python benchmarks/gpu.py [--device cuda] [--scale 1] [WORKLOAD ...]

The data is generated. The exit status is 1 if a check fails.
"""

import argparse
import sys
from functools import partial

import numpy as np
import torch
from common import rmse, timed
from sklearn.base import clone
from speed import friedman

from eigenfit import AutoRegressor, SpectralClassifier, SpectralRegressor
from eigenfit._backends import get_backend
from eigenfit.kernels import RBF, Laplacian, Matern


def scaled(options, n_rows, n_centers):
    """Rows shrink with the scale, and centres with its square root."""
    n_rows = max(200, round(n_rows * options.scale))
    return n_rows, int(np.clip(round(n_centers * options.scale**0.5), 10, n_rows // 2))


def product_time(device, shape, dtype):
    """Seconds for a bare (a, b) @ (b, c) product, from a slice of it that fits on the device."""
    backend, sides = get_backend(device), list(shape)
    longest = int(np.argmax(shape))
    sides[longest] = min(shape[longest], max(4096, 2 * backend.tile_entries // sorted(shape)[1]))
    A, B = (backend.zeros(size, dtype).uniform_() for size in (sides[:2], sides[1:]))

    def multiply():
        return float((A @ B)[0, 0])  # reading an entry waits for the card

    with backend.running():
        return timed(multiply, 5)[0] * shape[longest] / sides[longest]


def check(options):
    """Each route on the device and on the CPU, with gaps as a share of the target's spread."""
    n_rows, n_centers = scaled(options, 5000, 1000)  # enough to reach the fused loops
    (X, y), (X_test, _) = friedman(n_rows), friedman(1000, 1)
    ridge = partial(SpectralRegressor, reg=1e-4)
    iterate = partial(ridge, RBF(4.08), solver="iterative")
    # Where a search or a stopping rule is involved, rounding can tip a choice.
    cases = [
        ("eigh", ridge(Matern(4.08, nu=0.5), solver="eigh"), np.float64, 1e-6),
        ("Nyström", ridge(RBF(4.08), centers=n_centers, solver="eigh"), np.float64, 1e-6),
        ("Cholesky", ridge(Laplacian(20), solver="cholesky"), np.float64, 1e-6),
        ("iterative", iterate(centers="all", tol=1e-9), np.float64, 1e-6),
        ("iterative, centres", iterate(centers=n_centers, tol=1e-9), np.float64, 1e-6),
        ("iterative, float32", iterate(centers="all"), np.float32, 1e-2),
        ("tuned", SpectralRegressor(), np.float64, 5e-2),
        ("Auto", AutoRegressor(), np.float64, 5e-2),
    ]
    passed = True
    for name, model, dtype, limit in cases:
        found, expected = (
            clone(model).set_params(device=on).fit(X.astype(dtype), y).predict(X_test.astype(dtype))
            for on in (options.device, "cpu")
        )
        gap = rmse(found, expected) / y.std()
        passed &= bool(gap <= limit)
        print(
            f"  {name:<20} gap {gap:.0e}, limit {limit:.0e}: {'ok' if gap <= limit else 'FAILED'}"
        )
    return passed


def time_fit(options, model, X, y, floor):
    model.set_params(device=options.device)
    first, _ = timed(lambda: model.fit(X, y))  # compiles, and fills torch's memory pools
    seconds, _ = timed(lambda: model.fit(X, y), 2 if first < 10 else 1)
    print(f"  {len(X):,} x {X.shape[1]} {X.dtype}, {model.centers:,} centres, {model.solver_}")
    print(
        f"  {seconds:.3g} s against a floor of {floor:.3g} s: {seconds / floor:.2f}x; "
        f"the first fit took {first:.3g} s"
    )


def on_friedman(options, n_rows, n_centers, dtype, floor, **settings):
    (X, y), (X_test, y_test) = friedman(n_rows), friedman(20_000, 1)
    model = SpectralRegressor(RBF(4.08), centers=n_centers, **settings)
    time_fit(options, model, X.astype(dtype), y, floor)
    error = rmse(model.predict(X_test.astype(dtype)), y_test)
    print(f"  RMSE {error:.4f}, of which the noise is 1; iterations: {model.n_iter_}")


def gram_time(options, n_rows, n_centers):
    """The bare float64 product FᵀF. Torch computes both triangles, where a fit needs one."""
    return product_time(options.device, (n_centers, n_rows, n_centers), np.float64)


def path(options):
    shape = scaled(options, 2_000_000, 2000)
    on_friedman(options, *shape, np.float64, gram_time(options, *shape), solver="eigh")


def iterate(options):
    shape = scaled(options, 200_000, 2000)
    floor = gram_time(options, *shape)
    on_friedman(options, *shape, np.float64, floor, solver="iterative", reg=0.01 / shape[0])


def images(options):
    """Ten classes of 784 columns in [0, 1], about as far apart as small photographs are."""
    n_rows, n_centers = scaled(options, 60_000, 10_000)
    random = np.random.default_rng(0)
    factors = random.standard_normal((n_rows + 2000, 30), np.float32)
    X = 0.5 + factors @ random.standard_normal((30, 784), np.float32) / 20
    X = np.clip(X + random.standard_normal(X.shape, np.float32) / 10, 0, 1)
    y = factors[:, :10].argmax(axis=1)
    model = SpectralClassifier(RBF(5.5), centers=n_centers, solver="iterative", reg=0.006 / n_rows)
    floor = product_time(options.device, (n_rows, 784, n_centers), np.float32)
    time_fit(options, model, X[:n_rows], y[:n_rows], floor)
    print(f"  accuracy {model.score(X[n_rows:], y[n_rows:]):.1%}; iterations: {model.n_iter_}")


def large(options):
    n_rows, n_centers = scaled(options, 10_000_000, 20_000)
    floor = product_time(options.device, (n_rows, 10, n_centers), np.float32)
    on_friedman(options, n_rows, n_centers, np.float32, floor, solver="iterative", reg=0.5 / n_rows)


WORKLOADS = {function.__name__: function for function in (check, path, iterate, images, large)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or torch:cpu to try it out")
    parser.add_argument("--scale", type=float, default=1, help="the share of the rows to use")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if options.device == "cpu" or not options.scale > 0:
        parser.error("--device must be one of torch's, and --scale positive")
    try:
        device = get_backend(options.device).device
    except ValueError as error:
        parser.error(str(error))
    title = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU tensors, no GPU"
    print(f"{title}; torch {torch.__version__}; scale {options.scale:g}")
    for name in options.workloads or WORKLOADS:
        print(name, flush=True)
        if WORKLOADS[name](options) is False:
            sys.exit("The device disagrees with the CPU, so its timings would mean nothing.")


if __name__ == "__main__":
    main()
