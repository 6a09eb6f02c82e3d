"""How well a model predicted the rows that were held out from it.

No point, bar or count stands for fewer sources than `_data/disclosure.py` allows.
"""

from typing import Any

import numpy as np
from scipy.stats import binomtest

from eigenfit._common import Array
from eigenfit._data.disclosure import Sources
from eigenfit._data.weights import mean_square
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._estimators.model import Model
from eigenfit._estimators.quality import Verdict, positive_class
from eigenfit._estimators.ranking import Ranking
from eigenfit._estimators.summary import FitSummary
from eigenfit._input.targets import winning_codes
from eigenfit._report import charts
from eigenfit._report.text import output_names
from eigenfit._spectral.leave_one_out import has_exact_leave_one_out
from eigenfit._text import time_span

_FEWEST_DOTS, _AMOUNT_DOTS, _MOST_DOTS, _MOST_TARGETS = 2, 10, 40, 6
_MOST_MATRIX_CLASSES, _MOST_MISTAKES = 30, 8
_FEWEST_FLAGGED, _FLAGGED_SHARES = 10, np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7])


def validation(fit: FitSummary) -> dict[str, Any]:
    """Which rows the error rests on, and whether their predictions are those of true refits."""
    weights = fit.held_out["weights"]
    member = fit.members[0].estimator if fit.members else None
    exact = member is not None and (
        not isinstance(member, Model | KernelFit)
        or member.selection_ == "cv"
        or (hasattr(member, "filter_") and has_exact_leave_one_out(member.filter_))
    )
    return {
        "exact": exact,
        "n_rows": fit.n_validation_rows,
        "n_kept": len(weights),
        "weighted": bool(np.ptp(weights) > 1e-9 * weights.max()),
    }


def regression(fit: FitSummary, sources: Sources) -> dict[str, Any]:
    predicted, Y, w = (fit.held_out[key] for key in ("predictions", "targets", "weights"))
    errors = Y - predicted
    # Measured from a row's own value, so that a constant target has a spread of exactly zero.
    deviations = Y - Y[0] - np.average(Y - Y[0], axis=0, weights=w)
    error = _known(fit.validation_error, _root_mean_square(errors, w))
    baseline = _known(fit.baseline_error, _root_mean_square(deviations, w))
    scores = fit.validation_scores or {}
    has_amounts = "deviance" in scores
    dots = [
        _pooled_means(*pair, w, sources, has_amounts)
        for pair in zip(predicted.T[:_MOST_TARGETS], Y.T, strict=False)
    ]
    targets = [
        {
            "name": name,
            "error": _root_mean_square(errors[:, [j]], w),
            "baseline": _root_mean_square(deviations[:, [j]], w),
            "chart": charts.against_truth(*dots[j]),
        }
        for j, name in enumerate(output_names(fit)[:_MOST_TARGETS])
    ]
    sizes = sources.blur(np.abs(errors[:, 0]))
    return {
        "error": error,
        "baseline": baseline,
        "explained": 1 - min(error / baseline, 1) ** 2 if deviations.any() and baseline else None,
        "amounts": scores if has_amounts else None,
        "total_error": _error_of_mean(errors[:, 0], w)
        / (np.average(predicted[:, 0], weights=w) or 1)
        * np.sqrt(len(w) / fit.n_validation_rows),
        "forecast": (scores["forecast_rmse"], time_span(scores["forecast_days"]))
        if "forecast_rmse" in scores
        else None,
        "has_charts": dots[0].shape[1] >= _FEWEST_DOTS,
        "n_targets": Y.shape[1],
        "targets": targets,
        # A blurred quantile can be far from its level, so each comes with its true share.
        "sizes": [
            (size, np.average(np.abs(errors[:, 0]) <= size, weights=w))
            for size in np.unique(np.quantile(sizes, [0.5, 0.9], weights=w, method="inverted_cdf"))
        ],
        "misses": charts.misses(*_histogram(errors[:, 0], w, sources)) if Y.shape[1] == 1 else None,
    }


def classification(fit: FitSummary, sources: Sources, weighs_classes: bool) -> dict[str, Any]:
    scores, Y, w = (fit.held_out[key] for key in ("predictions", "targets", "weights"))
    truth, predicted = winning_codes(Y), winning_codes(scores)
    error = _known(fit.validation_error, np.average(truth != predicted, weights=w))
    baseline = _known(fit.baseline_error, 1 - np.bincount(truth, w).max() / w.sum())
    # Unequal weights leave fewer rows' worth of validation.
    n_rows = round(fit.n_validation_rows * w.mean() ** 2 / (w**2).mean()) or 1
    interval = binomtest(round((1 - error) * n_rows), n_rows).proportion_ci(method="wilson")

    labels, positive = [str(label) for label in fit.classes], positive_class(fit)
    named = predicted if positive is None else np.full_like(predicted, positive)
    stated = fit.held_out["probabilities"][np.arange(len(w)), named]
    return {
        "right": 1 - error,
        "baseline": 1 - baseline,
        "interval": interval,
        "labels": labels,
        "verdict": Verdict.of(fit),
        "has_auc": len(np.unique(truth)) > 1,
        "positive": None if positive is None else labels[positive],
        "thresholds": None
        if positive is None
        else _thresholds(stated, named == truth, w, sources, weighs_classes),
        "matrix": _matrix(truth, predicted, len(labels), sources),
        "mistakes": _commonest_mistakes(truth, predicted, labels, sources),
        "calibration": charts.calibration(*_reliability(stated, named == truth, w, sources)),
    }


def _pooled_means(
    predicted: Array, y: Array, w: Array, sources: Sources, has_amounts: bool = False
) -> Array:
    """Shape (3, n_pools): the mean prediction and target of rows, and their errors' deviation.

    Single counts and amounts scatter far more than their predictions. So they get larger pools,
    and two standard errors of the mean in the place of the deviation.
    """
    pools = sources.pools(predicted, len(y) // (_AMOUNT_DOTS if has_amounts else _MOST_DOTS))
    # An outlier or a heavy weight would make a mean speak of one row.
    units = np.where(w > 0, w / w.max(), 1) if has_amounts else 1  # A short exposure is no outlier.
    predicted, totals, w = (
        np.clip(v, *sources.blur_with_bounds(v)[1]) for v in (predicted, y * units, w)
    )
    y = totals / units
    means = []
    for rows in pools:
        weights = w[rows] if w[rows].any() else np.ones(len(rows))
        errors = y[rows] - predicted[rows]
        errors -= np.average(errors, weights=weights)
        centre = np.average([predicted[rows], y[rows]], axis=1, weights=weights)
        spread = _root_mean_square(errors[:, None], weights)
        means.append([*centre, 2 * _error_of_mean(errors, weights) if has_amounts else spread])
    return np.transpose(means)


def _error_of_mean(errors: Array, w: Array) -> float:
    """The standard error of their weighted mean, if the rows are independent."""
    terms = w / w.sum() * (errors - np.average(errors, weights=w))
    return _root_mean_square(terms[:, None], np.ones(len(w))) * float(np.sqrt(len(w)))


def _histogram(errors: Array, w: Array, sources: Sources) -> tuple[Array, Array]:
    """The edges of bars, and the share of the rows for each usual width of a bar.

    The outermost bars take all that lies beyond them, and a bar of too few sources is joined to the
    next.
    """
    n_bars = 2 * int(np.clip(np.sqrt(len(errors)) / 2, 3, 15)) + 1
    low, high = np.quantile(sources.blur(errors), [0.005, 0.995], method="nearest")
    edges = np.linspace(*charts.padded(np.array([low, high])), n_bars + 1)
    bars, firsts = _joined_bins(np.searchsorted(edges[1:-1], errors), sources)
    widths = np.diff(np.append(firsts, n_bars))
    return edges[np.append(firsts, n_bars)], np.bincount(bars, w) / w.sum() / widths


def _joined_bins(bins: Array, sources: Sources) -> tuple[Array, Array]:
    """Join neighbouring bins until each has enough sources.

    Returns each row's new bin, and the first old bin of each new one.
    """
    firsts = [0]
    for stop in np.unique(bins) + 1:
        if sources[(firsts[-1] <= bins) & (bins < stop)].are_enough:
            firsts.append(stop)
    del firsts[-1]  # What is left after the last whole bin joins it.
    return np.searchsorted(firsts, bins, "right") - 1, np.array(firsts)


def _thresholds(
    stated: Array, in_class: Array, w: Array, sources: Sources, weighs_classes: bool
) -> dict | None:
    """What flagging the rows from some probability on would find. None if there is no choice."""
    # Weights that only balance the classes would overstate the precision on real rows.
    unweighted = weighs_classes and all(
        np.allclose(weights, weights[:1], atol=0) for weights in (w[in_class], w[~in_class])
    )
    w = np.ones(len(w)) if unweighted else w
    ranking = Ranking.of(stated, in_class, w)
    if not ranking.has_both or len(ranking.scores) < 2:
        return None

    blurred = sources.blur(stated)

    def flagging(shares: Array) -> Array:
        return np.quantile(blurred, 1 - shares, weights=w, method="inverted_cdf")

    def spaced(thresholds: Array) -> Array:
        """Those with enough sources between them, or else their figures would tell of a few."""
        starts = _joined_bins(np.searchsorted(thresholds, stated, "right"), sources)[1][1:]
        return thresholds[starts - 1]

    # The top few rows say little, and their precision would set the charts' scale.
    least = min(max(_FEWEST_FLAGGED / len(w), 0.005), 0.2)
    shares = np.union1d(np.geomspace(least, 1, 60), np.linspace(least, 1, 60))
    drawn = np.unique(flagging(shares))
    drawn = np.append(0, spaced(np.union1d(drawn, np.linspace(drawn[0], drawn[-1], 60))))
    # Rounded first, so that a reader who types one gets what its line says.
    rounded = [_typeable(p) for p in flagging(_FLAGGED_SHARES[least <= _FLAGGED_SHARES])]
    listed = spaced(np.unique([0.5, *rounded]))
    # The usual threshold is also worth a line where it flags nothing.
    listed = (listed if stated.max() >= 0.5 else np.union1d(listed, 0.5))[::-1]
    curve = ranking.at(drawn)
    return {
        "lines": list(zip(listed, *ranking.at(listed), strict=True)),
        "rate": np.average(in_class, weights=w),
        "n_rows": int(in_class.sum()),
        "ignores_weights": unweighted,
        "counts_class_weights": weighs_classes and not unweighted,
        "tradeoff": charts.tradeoff(drawn, curve.precision, curve.recall),
        "lift": charts.lift(curve.share, curve.lift),
    }


def _typeable(probability: float) -> float:
    """With two digits of its distance from 0 or 1."""
    near = float(f"{min(probability, 1 - probability):.2g}")
    return round(near if probability <= 0.5 else 1 - near, 6)


def _known(stated: float | None, of_sample: float) -> float:
    return of_sample if stated is None else stated


def _root_mean_square(errors: Array, w: Array) -> float:
    unit = np.abs(errors).max() or 1.0
    return float(unit * np.sqrt(mean_square(errors / unit, w)))


def _matrix(
    truth: Array, predicted: Array, n_classes: int, sources: Sources
) -> list[list[int | None]] | None:
    """The counts, with None for those of too few sources."""
    if n_classes > _MOST_MATRIX_CLASSES:
        return None
    cells = truth * n_classes + predicted
    counts = np.bincount(cells, minlength=n_classes**2).astype(object)
    counts[(counts > 0) & ~sources.common(cells, n_classes**2)] = None
    return counts.reshape(n_classes, n_classes).tolist()


def _commonest_mistakes(
    truth: Array, predicted: Array, labels: list[str], sources: Sources
) -> list[tuple]:
    """The actual class, the predicted class and the count of each."""
    pairs, codes, counts = np.unique(
        np.c_[truth, predicted], axis=0, return_inverse=True, return_counts=True
    )
    is_shown = (pairs[:, 0] != pairs[:, 1]) & sources.common(codes.ravel(), len(pairs))
    pairs, counts = pairs[is_shown], counts[is_shown]
    commonest = np.argsort(-counts, kind="stable")[:_MOST_MISTAKES]
    return [(labels[pairs[i, 0]], labels[pairs[i, 1]], int(counts[i])) for i in commonest]


def _reliability(
    stated: Array, happened: Array, w: Array, sources: Sources
) -> tuple[Array, Array, Array]:
    """For each range of stated probability: its mean, what happened, and its share of the rows."""
    n_bins = 10 if len(w) >= 500 else 5
    # A rare class's probabilities are all small, and would share one of ten ranges up to 1.
    top = min(1.25 * np.quantile(stated, 0.98), 1) or 1
    bins = np.minimum(stated / top * n_bins, n_bins - 1).astype(int)
    bins = _joined_bins(bins, sources)[0]
    mass, said, seen = (np.bincount(bins, w * values) for values in (1, stated, happened))
    used = mass > 0
    return said[used] / mass[used], seen[used] / mass[used], mass[used] / mass.sum()
