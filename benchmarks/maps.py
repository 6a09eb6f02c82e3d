"""Maps with gaps, rotated fields, draws of whole maps, and the intervals of ``parameters_``.

python benchmarks/maps.py satellite draws --data FOLDER   # it holds satellite.parquet
python benchmarks/maps.py gaps rotation parameters

The satellite map is that of Heaton et al. (2019), with the columns lon, lat, temperature and
is_test. Times are CPU seconds on one thread.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from common import machine, rmse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, cg
from scipy.stats import norm

from eigenfit import GPRegressor
from eigenfit.kernels import Matern

SIDE, NOISE = 200, 0.1  # of a generated map, in pixels; its noise's deviation


def read_satellite(folder):
    table = pd.read_parquet(folder / "satellite.parquet")
    parts = table[~table["is_test"]], table[table["is_test"]]
    return [part[name].to_numpy() for part in parts for name in (["lon", "lat"], "temperature")]


def scores(model, X, y):
    """The RMSE, the CRPS of a normal as wide as the 95% interval, and that interval's coverage."""
    low, high = model.predict_interval(X, coverage=0.95).T
    errors, deviation = y - model.predict(X), (high - low) / (2 * norm.ppf(0.975))
    z = errors / deviation
    crps = deviation * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    return rmse(errors, 0), crps.mean(), np.mean((low <= y) & (y <= high))


def satellite(folder):
    X, y, new, truth = read_satellite(folder)
    for seed in range(5):
        start = time.process_time()
        model = GPRegressor(random_state=seed, n_jobs=1).fit(X, y)
        fitted = time.process_time()
        model.predict_interval(new)
        times = f"fit {fitted - start:.2f} s, intervals {time.process_time() - fitted:.2f} s"
        line = "RMSE {:.3f}, CRPS {:.3f}, coverage {:.1%}".format(*scores(model, new, truth))
        print(f"seed {seed}: {line}; {times}", flush=True)


def draws(folder):
    X, y, new, _ = read_satellite(folder)
    model = GPRegressor(n_jobs=1).fit(X, y)
    mean, deviation = model.predict(new, return_std=True)
    for n in (len(new) // 4, len(new)):
        tracemalloc.start()
        start = time.process_time()
        z = (model.sample_y(new[:n], 20) - mean[:n, None]) / deviation[:n, None]
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        line = (
            f"{seconds:.1f} s, {peak / 2**20:.0f} MB; {rmse(z, 0):.3f} times the stated deviation"
        )
        print(f"20 draws at {n:,} sites: {line}")


def spectra():
    """Of four fields of variance 1, on a torus of twice the map's side."""
    u, v = np.meshgrid(*[2 * np.pi * np.fft.fftfreq(2 * SIDE)] * 2)

    def matern(scale, nu, squares=u * u + v * v):
        spectrum = (2 * nu / scale**2 + squares) ** -(nu + 1)
        return spectrum / spectrum.mean()

    tilted = (0.8 * u + 0.6 * v) ** 2 * 9 + (0.6 * u - 0.8 * v) ** 2
    return {
        "exponential": matern(40, 0.5),
        "two scales": 0.25 * matern(2, 2.5) + 0.75 * matern(40, 1.5),
        "three scales": 0.1 * matern(1.5, 1.5) + 0.2 * matern(8, 2.5) + 0.7 * matern(60, 2.5),
        "tilted": 0.3 * matern(2, 1.5, tilted) + 0.7 * matern(25, 0.5, tilted),
    }


def masks(random):
    """True where the map is not observed."""
    i, j = np.indices((SIDE, SIDE))
    clouds = sum(w * gaussian_filter(random.normal(size=i.shape), w) for w in (3, 12))
    return {
        "clouds": clouds > np.quantile(clouds, 0.65),
        "discs": np.hypot(i % 100 - 50, j % 100 - 50) < 30,
        "stripes": (i + 0.4 * j) % 70 < 22,
    }


def convolve(image, spectrum):
    shape = spectrum.shape
    return np.fft.irfft2(np.fft.rfft2(image, shape) * spectrum[:, : SIDE + 1])[:SIDE, :SIDE]


def best_prediction(image, is_gap, spectrum):
    """The exact posterior mean under the true spectrum, by conjugate gradients."""

    def times(values, factors):
        padded = np.zeros(image.shape)
        padded[~is_gap] = values
        return convolve(padded, factors)

    def operator(factors):
        shape = (np.sum(~is_gap),) * 2
        return LinearOperator(shape, lambda values: times(values, factors)[~is_gap], dtype=float)

    total = spectrum + NOISE**2
    coef, failed = cg(operator(total), image[~is_gap], M=operator(1 / total), rtol=1e-4)
    assert not failed
    return times(coef, spectrum)[is_gap]


def gaps(_):
    random, X, ratios = np.random.default_rng(0), np.indices((SIDE, SIDE)).transpose(1, 2, 0), []
    for field, spectrum in spectra().items():
        for name, is_gap in masks(random).items():
            image = convolve(random.normal(size=spectrum.shape), np.sqrt(spectrum))
            image += random.normal(0, NOISE, image.shape)
            best = rmse(best_prediction(image, is_gap, spectrum)[::4], image[is_gap][::4])
            model = GPRegressor(random_state=len(ratios), n_jobs=1).fit(X[~is_gap], image[~is_gap])
            error, _, coverage = scores(model, X[is_gap][::4], image[is_gap][::4])
            ratios.append(error / best)
            line = f"{ratios[-1]:.3f} times the best error, coverage {coverage:.1%}"
            print(f"{field}, {name} ({model.solver_}): {line}", flush=True)
    print(f"Geometric mean {np.exp(np.mean(np.log(ratios))):.3f}, worst {max(ratios):.3f}")


def rotation(_):
    """The same field and sites, with a length scale that is 8 times longer along one direction."""
    turn = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)
    for m, nu, scale in ((100, 2.5, 0.15), (500, 2.5, 0.05), (2000, 0.5, 0.1), (20_000, 0.5, 0.1)):
        ratios = []
        for seed in range(3):
            random = np.random.default_rng(seed)
            X, frequencies = random.random((m + 1000, 2)), random.normal(size=(2, 1000))
            frequencies /= np.sqrt(random.chisquare(2 * nu, 1000) / (2 * nu))
            phases = (X / [8 * scale, scale]) @ frequencies + random.uniform(0, 2 * np.pi, 1000)
            f = np.cos(phases).sum(axis=1) / np.sqrt(500)
            y = f[:m] + random.normal(0, 0.05, m)
            along, across = (
                rmse(GPRegressor(n_jobs=1).fit(Z[:m], y).predict(Z[m:]), f[m:])
                for Z in (X, X @ turn)
            )
            ratios.append(f"{across / along:.3f}")
        print(f"{m:,} rows: the error at 45° is {', '.join(ratios)} times that along the axes")


def parameters(_):
    """How often the 90% intervals hold the parameters of the process that made the rows."""
    for m, scale, centers, n_fits in (
        (25, 0.3, "auto", 60),
        (200, 0.15, "auto", 60),
        (2000, 0.05, "nearest", 30),
    ):
        truth, hits = np.array([2, scale, 2 * scale, 0.1]), []
        for seed in range(n_fits):
            random = np.random.default_rng(seed)
            X = random.random((m, 2))
            covariance = (truth[0] * Matern(truth[1:3]))(X) + truth[3] * np.eye(m)
            y = np.linalg.cholesky(covariance) @ random.normal(size=m)
            found = GPRegressor(Matern(), centers=centers, n_jobs=1).fit(X, y).parameters_
            hits.append((found["lower"] < truth) & (truth < found["upper"]))
        shares = ", ".join(
            f"{name} {share:.0%}" for name, share in pd.DataFrame(hits).mean().items()
        )
        print(f"{m:,} rows, {n_fits} fits: {shares}", flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (satellite, draws, gaps, rotation, parameters)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--data", type=Path, default=Path())
    options = parser.parse_args()
    print(machine())
    warm = np.random.default_rng(0).random((400, 2))
    GPRegressor(centers="nearest").fit(warm, np.sin(9 * warm.sum(axis=1))).predict(warm)  # compiles
    for job in options.jobs:
        jobs[job](options.data)
