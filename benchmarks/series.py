"""Forecasts against an automatic ETS, intervals on random walks, and speed against celerite2.

    python benchmarks/series.py forecasts FOLDER
    python benchmarks/series.py walks
    python benchmarks/series.py speed [ROWS]

FOLDER holds series.parquet, with the columns "series", "date" and "value". The peers are
statsmodels and celerite2.
"""

import argparse
import resource
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from eigenfit import AutoRegressor, GPRegressor
from eigenfit.kernels import Oscillator

MODELS = {"GP": GPRegressor, "Auto": AutoRegressor}


def automatic_ets(y, period):
    """The forecast of a year and its 90% interval, by the model with the lowest AICc."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    fits, trends = [], [(None, False), ("add", False), ("add", True)]
    for error, (trend, damped), season in product(["add", "mul"], trends, [None, "add", "mul"]):
        if (error, season) != ("add", "mul"):  # That pair is unstable.
            model = ETSModel(pd.Series(y), error, trend, damped, season, period if season else None)
            fits.append(model.fit(disp=False))
    best = min(fits, key=lambda fit: np.nan_to_num(fit.aicc, nan=np.inf))
    frame = best.get_prediction(len(y), len(y) + period - 1).summary_frame(0.1)
    return frame["mean"].to_numpy(), frame[["pi_lower", "pi_upper"]].to_numpy()


def origins(folder, years=(1, 2, 3, 4)):
    """Each series' name, its rows up to so many years before its end, and the year after."""
    for name, rows in pd.read_parquet(Path(folder) / "series.parquet").groupby("series"):
        period = round(365 / rows["date"].diff().dt.days.median())
        for end in (len(rows) - back * period for back in years):
            if end >= 2 * period:
                yield name, rows.iloc[:end], rows.iloc[end : end + period]


def scores(y, predicted, interval):
    covered = (interval[:, 0] <= y) & (y <= interval[:, 1])
    return {"square": np.mean((y - predicted) ** 2), "coverage": covered.mean()}


def forecasts(folder):
    records = []
    for name, past, future in origins(folder):
        y, truth = past["value"].to_numpy(), future["value"].to_numpy()
        results = {"ETS": automatic_ets(y, len(future))}
        for label, make in MODELS.items():
            model, X = make().fit(past[["date"]], y), future[["date"]]
            results[label] = model.predict(X), model.predict_interval(X)
        records += [{"series": name, "model": k, **scores(truth, *v)} for k, v in results.items()]
    means = pd.DataFrame(records).groupby(["series", "model"]).mean().unstack()
    ratios = np.sqrt(means["square"].div(means["square", "ETS"], axis=0))
    table = pd.concat({"RMSE over ETS's": ratios, "90% coverage": means["coverage"]}, axis=1)
    table.loc["mean"] = [*np.exp(np.log(ratios).mean()), *means["coverage"].mean()]
    print(table.round(3).to_string())


def walks(n_walks=20):
    """400 days, and the next 100. Every other walk has a second column, and shuffled rows."""
    coverages = {label: [] for label in MODELS}
    for seed in range(n_walks):
        random = np.random.default_rng(seed)
        X = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=500)})
        y, past = np.cumsum(random.normal(size=500)), np.arange(400)
        if seed % 2:
            X["promotion"] = random.normal(size=500)
            y, past = y + X["promotion"].to_numpy(), random.permutation(400)
        for label, make in MODELS.items():
            interval = make().fit(X.iloc[past], y[past]).predict_interval(X[400:])
            coverages[label].append(scores(y[400:], 0, interval)["coverage"])
    for label, shares in coverages.items():
        print(f"{label}: 90% intervals cover {np.mean(shares):.3f}")


def speed(n_rows):
    """Two oscillators at irregular times, with gaps. The peer starts from half the true values."""
    import celerite2

    def process(logs, t):
        values = np.exp(logs)
        terms = [
            celerite2.terms.SHOTerm(sigma=s, rho=p, Q=q) for s, p, q in values[:6].reshape(2, 3)
        ]
        return celerite2.GaussianProcess(terms[0] + terms[1], t, diag=np.full(len(t), values[6]))

    random, truth = np.random.default_rng(0), np.log([1.0, 3.0, 10.0, 0.7, 40.0, 1.0, 1e-8])
    t = np.sort(random.uniform(0, n_rows / 20, int(n_rows / 0.9)))
    f = process(truth, t).dot_tril(random.normal(size=len(t)))
    is_gap, y = t % 30 > 27, f + random.normal(0, 0.3, len(t))
    known, y = t[~is_gap], y[~is_gap]

    def ours():
        model = GPRegressor(Oscillator() + Oscillator()).fit(known[:, None], y)
        return lambda: model.predict(t[is_gap, None])

    def peer():
        start = np.append(truth[:6], np.log(0.09)) - np.log(2) * np.array([1, 0.2, 1, 1, 0.2, 1, 1])
        logs = minimize(
            lambda v: -process(v, known).log_likelihood(y),
            start,
            method="L-BFGS-B",
            bounds=[(-8, 8)] * 7,
        ).x
        return lambda: process(logs, known).predict(y, t[is_gap])

    GPRegressor(Oscillator()).fit(known[:500, None], y[:500])  # This compiles the loops.
    seconds = {}
    for fit in (ours, peer) if n_rows <= 200_000 else (ours,):
        start = time.process_time()
        predict = fit()
        seconds[fit] = time.process_time() - start
        error = np.sqrt(np.mean((predict() - f[is_gap]) ** 2))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{fit.__name__}: {seconds[fit]:.2f} CPU s, RMSE in gaps {error:.4f}, {peak:.2f} GB")
    if peer in seconds:
        print(f"ratio {seconds[ours] / seconds[peer]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    jobs = parser.add_subparsers(dest="job", required=True)
    jobs.add_parser("forecasts").add_argument("folder")
    jobs.add_parser("walks")
    jobs.add_parser("speed").add_argument("n_rows", type=int, nargs="?", default=100_000)
    options = vars(parser.parse_args())
    warnings.simplefilter("ignore")
    {"forecasts": forecasts, "walks": walks, "speed": speed}[options.pop("job")](**options)
