"""Whether error bars hold: every estimator at its defaults, on many kinds of ordinary data.

python benchmarks/calibration.py [--seeds 20] [--estimators GP Auto] [KIND ...]

coverage  The share of new targets in the 90% intervals or sets. For two targets, the worse one's.
score     The interval score at 90%, or the log loss. Lower is better.
stated    The held-out RMSE or error rate over that of new rows, from the means over all seeds.
total     The predicted over the observed total of the training rows, for targets of at least 0.
constant  The RMSE or log loss over that of a constant, on average and for the worst seed.
"""

import argparse
import time
import warnings
from inspect import signature

import numpy as np
import pandas as pd
from calibration_cases import KINDS

import eigenfit

COVERAGE = 0.9
FAMILIES = ("GP", "Auto", "Additive", "Spectral")


def accepted(method, arguments):
    """The Spectral estimators are least squares, and know nothing of each row's error."""
    return {name: arguments[name] for name in arguments if name in signature(method).parameters}


def interval_score(y, low, high, coverage=COVERAGE):
    misses = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    return np.mean(high - low + 2 / (1 - coverage) * misses)


def mean_square(errors, weights):
    return np.average(errors**2, axis=0, weights=weights).mean()


def judge_regressor(model, case):
    ends = model.predict_interval(case.X_new, **accepted(model.predict_interval, case.new))
    low, high, y_new = ends[..., 0], ends[..., 1], case.y_new
    is_kept = np.ones(len(case.y), bool)
    is_kept[getattr(model, "outliers_", [])] = False
    X, y, w = (
        case.X[is_kept],
        case.y[is_kept],
        case.fit.get("sample_weight", 1.0 * is_kept)[is_kept],
    )
    # Where the new rows' weights are not known, errors are compared without any.
    w_new = case.new.get("sample_weight")
    held_out = model.held_out_predictions_[is_kept]
    is_held = ~np.isnan(held_out.reshape(len(y), -1)[:, 0])
    stated = mean_square((held_out - y)[is_held], None if w_new is None else w[is_held])
    if hasattr(model, "validation_error_") and np.ptp(w) == 0:
        stated = model.validation_error_**2
    error = mean_square(model.predict(case.X_new) - y_new, w_new)
    is_amount = y.ndim == 1 and y.min() >= 0
    return {
        "coverage": ((low <= y_new) & (y_new <= high)).mean(axis=0),
        "score": interval_score(y_new, low, high),
        "stated": stated**0.5,
        "error": error**0.5,
        "total": w @ model.predict(X) / (w @ y) if is_amount else np.nan,
        "constant": (error / mean_square(np.average(y, 0, w) - y_new, w_new)) ** 0.5,
    }


def judge_classifier(model, case):
    truth, shares = (np.arange(len(case.y_new)), case.y_new), model.predict_proba(case.X_new)
    held_out = model.held_out_predictions_
    is_held = ~np.isnan(held_out[:, 0])
    stated = np.mean(held_out[is_held].argmax(axis=1) != case.y[is_held])
    loss, prior = -np.log(shares[truth]).mean(), np.bincount(case.y) / len(case.y)
    sets = model.predict_set(case.X_new) if hasattr(model, "predict_set") else np.nan * shares
    return {
        "coverage": sets[truth].mean(),
        "score": loss,
        "stated": getattr(model, "validation_error_", stated),
        "error": np.mean(shares.argmax(axis=1) != case.y_new),
        "total": np.nan,
        "constant": loss / -np.log(prior[case.y_new]).mean(),
    }


def run(kind, family, seeds, **options):
    """The figures of one estimator on one kind of data."""
    results, start = [], time.process_time()
    for seed in seeds:
        case = KINDS[kind](np.random.default_rng([seed, *kind.encode()]))
        model = getattr(eigenfit, family + ("Classifier" if case.has_classes else "Regressor"))
        model = model(n_jobs=1, **options)
        model.fit(case.X, case.y, **accepted(model.fit, case.fit))
        results.append((judge_classifier if case.has_classes else judge_regressor)(model, case))
    means = {name: np.mean([each[name] for each in results], axis=0) for name in results[0]}
    return {
        "coverage": max(np.atleast_1d(means["coverage"]), key=lambda share: abs(share - COVERAGE)),
        "score": means["score"],
        "stated": means["stated"] / means["error"],
        "total": means["total"],
        "constant": means["constant"],
        "worst": max(each["constant"] for each in results),
        "seconds": (time.process_time() - start) / len(results),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--estimators", nargs="+", default=FAMILIES, choices=FAMILIES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for family in arguments.estimators:
        rows = {kind: run(kind, family, range(arguments.seeds)) for kind in arguments.kinds}
        print(f"{family}\n{pd.DataFrame(rows).T.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
