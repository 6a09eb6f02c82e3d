"""The charts, as SVG. They hold numbers and our own words; names go beside them in HTML."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO

import matplotlib.style
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from eigenfit._common import Array
from eigenfit._report.text import number

#: These stay distinct under the common kinds of colour blindness.
COLOURS = ("#1f6fb2", "#d9730d", "#12947a", "#b8508f", "#6b5b1e", "#62b5e5")
_INK, _FAINT = "#4a5565", "#e6e9ee"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "eigenfit",  # one model, one page
    "font.size": 9.5,
    "axes.edgecolor": "#b6bdc8",
    "axes.labelcolor": _INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "grid.color": _FAINT,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.8,
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SHADES, _NO_EFFECT = 8, np.array([0.93, 0.93, 0.93])
_LEAST_ROOM = 0.12  # of an axis, for the middle 80% of the rows
_STYLE_LOCK = threading.Lock()


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this block. Matplotlib's settings are global, so threads take turns."""
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLE]):
        yield


def inline(svg: str, label: str, prefix: str) -> Markup:
    """An element of the page. Every chart has the same ids until it gets its `prefix`."""
    svg = re.sub(r"<style.*?</style>|<g id=\"[^\"]*\"/>", "", svg, flags=re.DOTALL)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    svg = re.sub(r'( id="|url\(#|href="#)', rf"\1{prefix}", svg)
    box, body = re.findall(r'<svg[^>]* (viewBox="[^"]*")[^>]*>(.*)', svg, flags=re.DOTALL)[0]
    body = re.sub(r"\s+", " ", body)
    return Markup(f'<svg role="img" aria-label="{escape(label)}" {box}>{body}')


def padded(values: Array) -> tuple[float, float]:
    """Limits around the values, which are apart even if the values are all equal."""
    low, high = float(np.min(values)), float(np.max(values))
    margin = max(0.05 * (high - low), 1e-9 * abs(high)) if high > low else 0.05 * abs(high) or 1
    return low - margin, high + margin


def against_truth(predicted: Array, truth: Array, deviations: Array) -> str:
    """The mean prediction and target of each pool of rows, and the deviation of its errors."""
    axes = _axes("Predicted", "Actual")
    lows, highs = truth - deviations, truth + deviations
    limits = padded(np.concatenate([lows, highs, predicted]))
    axes.plot(limits, limits, color=_INK, linewidth=1, linestyle="--")
    axes.vlines(predicted, lows, highs, color=COLOURS[0], alpha=0.3, linewidth=2)
    axes.plot(predicted, truth, "o", color=COLOURS[0], markeredgewidth=0, markersize=4.5)
    # Predictions of a noisy target span a small part of its range.
    axes.set(xlim=padded(predicted), ylim=limits)
    return _svg(axes)


def misses(edges: Array, shares: Array) -> str:
    """A histogram of the errors. Its bars differ in width, so their areas are the shares."""
    axes = _axes("Actual minus predicted", "Density of rows")
    axes.stairs(shares, edges, fill=True, color=COLOURS[0], alpha=0.75)
    axes.vlines(edges, 0, shares.max(), color="white", linewidth=0.8)
    axes.grid(False, axis="x")
    axes.axvline(0, color=_INK, linewidth=1, linestyle="--")
    axes.set_yticks([])
    return _svg(axes)


def calibration(stated: Array, observed: Array, shares: Array) -> str:
    axes = _axes("Probability the model gave", "How often it came true")
    axes.plot([0, 1], [0, 1], color=_INK, linewidth=1, linestyle="--")
    axes.scatter(stated, observed, 14 + 260 * shares, COLOURS[0], alpha=0.8, linewidths=0, zorder=3)
    limits = np.array([-0.06, 1.06]) * min(1.2 * max(*stated, *observed, 0.005), 1)
    axes.set(xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_percent_tick)
    return _svg(axes)


def tradeoff(thresholds: Array, precision: Array, recall: Array) -> str:
    axes = _axes("Threshold (probability)", "")
    for line, colour in zip((precision, recall), COLOURS, strict=False):
        axes.plot(thresholds, line, color=colour)
    axes.set_ylim(-0.04, 1.04)
    axes.yaxis.set_major_formatter(_percent_tick)
    return _svg(axes)


def lift(shares: Array, lifts: Array) -> str:
    axes = _axes("Share of rows flagged, likeliest first", "Lift")
    axes.axhline(1, color=_INK, linewidth=1, linestyle="--")
    axes.plot(shares, lifts, color=COLOURS[0])
    axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.08 * lifts.max()))
    axes.xaxis.set_major_formatter(_percent_tick)
    return _svg(axes)


def effect(values: Array, kind: str, means: Array, limits: tuple, probability: bool) -> str:
    """A line for each column of `means` (n_values, n_lines)."""
    axes = _axes("", "", size=(3.0, 1.8))
    values = _along(axes.xaxis, values, kind)
    for line, colour in zip(means.T, COLOURS, strict=False):
        axes.plot(values, line, color=colour, marker="o" if len(values) < 8 else "", markersize=4)
    axes.set_ylim(limits)
    if probability:
        axes.yaxis.set_major_formatter(_percent_tick)
    return _svg(axes)


def band(
    knots: Array, kind: str, curves: Array, rows: Array, limits: tuple, multiplies: bool
) -> str:
    """`curves` (3, n_lines, n_knots) are effects and their bands' ends, over the `rows` at each."""
    axes = _axes("", "", size=(3.0, 1.9))
    x, (low, high) = _along(axes.xaxis, knots, kind, rows), limits
    edges, floor = _edges(x), low - 0.2 * (high - low)
    # Pooling neighbours evens out the density, and the cap keeps a spike from flattening it.
    bins = np.unique(np.searchsorted(edges, np.linspace(edges[0], edges[-1], 25)[:-1]))
    bins = bins[bins < len(x)]
    edges = np.append(edges[bins], edges[-1])
    density = np.add.reduceat(rows, bins) / np.diff(edges)
    density = np.minimum(
        density / (2 * np.average(density, weights=density * np.diff(edges) + 1e-300) or 1), 1
    )
    heights = floor + (low - floor) * density / (density.max() or 1)
    axes.stairs(heights, edges, baseline=floor, fill=True, color="#c9ced7")
    axes.axhline(0, color=_INK, linewidth=0.8, linestyle="--")
    for (line, *ends), colour in zip(curves.swapaxes(0, 1), COLOURS, strict=False):
        axes.fill_between(x, *np.clip(ends, low, high), color=colour, alpha=0.2, linewidth=0)
        axes.plot(x, line, color=colour, marker="o" if len(x) < 8 else "", markersize=4)
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
    if multiplies:
        factors = np.asarray(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(*np.exp(limits)))
        if high - low > 1.5:
            steps = [1, 2, 5] if high - low < 4.5 else [1]
            factors = np.outer(10.0 ** np.arange(-12, 13), steps).ravel()
        ticks = np.log(factors[factors > 0])
        axes.yaxis.set_major_formatter(lambda tick, _: f"×{np.exp(tick):g}")
    axes.set_yticks(ticks[(low <= ticks) & (ticks <= high)])
    axes.set_ylim(floor, high)
    return _svg(axes)


def pair_map(across: tuple[Array, str], up: tuple[Array, str], effects: Array, reach: float) -> str:
    """For the knots and the kind of each side. `effects` (n_across, n_up) are NaN where blank."""
    axes, is_filled = _axes("", ""), np.isfinite(effects)
    x = _edges(_along(axes.xaxis, *across, is_filled.sum(axis=1)))
    y = _edges(_along(axes.yaxis, *up, is_filled.sum(axis=0)))
    # One path for each shade is far smaller than one for each cell.
    shades = np.round(_SHADES * effects / reach)
    for shade in np.unique(shades[is_filled]):
        i, j = np.nonzero(shades == shade)
        corners = np.array([[x[i], y[j]], [x[i + 1], y[j]], [x[i + 1], y[j + 1]], [x[i], y[j + 1]]])
        path = Path.make_compound_path_from_polys(corners.transpose(2, 0, 1))
        tint = np.array(to_rgb(COLOURS[int(shade > 0)]))
        colour = _NO_EFFECT + abs(shade) / _SHADES * (tint - _NO_EFFECT)
        axes.add_artist(PathPatch(path, color=tuple(colour), linewidth=0.3))
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    axes.grid(False)
    return _svg(axes)


def _edges(knots: Array) -> Array:
    return np.concatenate([knots[:1], (knots[1:] + knots[:-1]) / 2, knots[-1:]])


def _along(axis: Axis, values: Array, kind: str, rows: Array | None = None) -> Array:
    """Where to draw increasing values on an axis, which gets the ticks that suit their kind.

    If most `rows` would crowd into a corner, each value gets the same room.
    """
    span = np.ptp(values)
    if kind == "date":
        ticks = values[0] + span * np.array([0.15, 0.85] if span < 3e5 else [0.1, 0.5, 0.9])
        unit = "s" if span < 300 else "m" if span < 3e5 else "D" if span < 3e7 else "M"
        labels = ticks.astype(np.int64).astype("M8[s]").astype(f"M8[{unit}]").astype(str)
        axis.set_ticks(ticks, [label.replace("T", "\n") for label in labels])
        return values
    if kind == "season":
        axis.set_ticks([0, 90, 181, 273], ["Jan", "Apr", "Jul", "Oct"])
    elif kind == "time of day":
        axis.set_ticks([0, 6, 12, 18, 24], ["0:00", "6:00", "12:00", "18:00", "24:00"])
    elif kind == "duration":
        units = {"days": 86400, "hours": 3600, "minutes": 60}
        name = next((name for name, size in units.items() if span >= 2 * size), "seconds")
        values = values / units.get(name, 1)
        axis.set_label_text(name)
    if rows is None or not rows.any():
        return values
    inner = np.interp([0.1, 0.9], np.cumsum(rows) / rows.sum(), values)
    if np.ptp(inner) > _LEAST_ROOM * np.ptp(values):
        return values
    places = np.arange(len(values))
    ticks = np.unique(
        [float(f"{each:.2g}") for each in values[np.linspace(0, len(values) - 1, 4).astype(int)]]
    )
    ticks = np.clip(ticks, values[0], values[-1])
    axis.set_ticks(np.interp(ticks, values, places), [number(each) for each in ticks])
    axis.set_label_text(f"{axis.get_label_text()} (uneven scale)".strip())
    return 1.0 * places


def spectrum(eigenvalues: Array, kept: Array) -> str:
    """Non-zero eigenvalues in decreasing size, and the share (n, n_lines) kept of each."""
    axes = _axes("Patterns, strongest first", "Strength (eigenvalue)")
    ranks = np.arange(1, len(eigenvalues) + 1)
    shown = np.unique(np.geomspace(1, len(ranks), 400).round().astype(int)) - 1
    x, y = np.log10(ranks[shown]), np.log10(np.abs(eigenvalues[shown]))
    for marker, chosen in (("o", eigenvalues[shown] > 0), ("x", eigenvalues[shown] < 0)):
        axes.plot(x[chosen], y[chosen], marker, color=_INK, markersize=2.6)
    _powers_of_ten(axes, "x", x)
    _powers_of_ten(axes, "y", y)

    right = axes.twinx()
    assert isinstance(right, Axes)
    for line, colour in zip(kept[shown].T, COLOURS, strict=False):
        right.plot(x, line, color=colour, marker="o" if len(x) < 4 else "", markersize=4)
    if kept.shape[1] == 1:
        right.fill_between(x, kept[shown, 0], color=COLOURS[0], alpha=0.12, linewidth=0)
    # Some filters overshoot, and a negative eigenvalue can be amplified without limit.
    right.set_ylim(padded(np.clip(np.append(kept[np.isfinite(kept)], [0, 1]), -1, 2)))
    right.set_ylabel("Share kept by the filter", color=COLOURS[0])
    right.tick_params(labelcolor=COLOURS[0])
    right.yaxis.set_major_formatter(_percent_tick)
    right.grid(False)
    return _svg(axes)


def selection(regs: Array, scores: Array, chosen: Array, label: str) -> str:
    """Scores (n_regs, n_lines) at decreasing, positive regs, and each line's chosen reg."""
    axes = _axes("Smoothing (reg), weak to strong", label)
    x = np.log10(regs)
    for line, reg, colour in zip(scores.T, chosen, COLOURS, strict=False):
        axes.plot(x, line, color=colour, marker="o" if len(x) < 12 else "", markersize=3)
        best = regs == reg
        axes.plot(x[best], line[best], "o", color="white", mec=colour, mew=2, markersize=8)
    # Scores can explode where reg is small, which would flatten the part that matters.
    finite = scores[np.isfinite(scores)]
    smoothest = scores[0][np.isfinite(scores[0])]
    ceiling = max([np.median(finite), *smoothest])
    axes.set_ylim(padded(np.minimum(finite, 2 * ceiling - finite.min())))
    _powers_of_ten(axes, "x", x)
    return _svg(axes)


def _axes(x: str, y: str, size: tuple[float, float] = (3.7, 2.75)) -> Axes:
    axes = Figure(figsize=size).add_subplot(xlabel=x, ylabel=y)
    axes.locator_params(nbins=5, steps=[1, 2, 2.5, 5, 10])
    return axes


def _percent_tick(share: float, _: object) -> str:
    return f"{round(100 * share, 10) + 0.0:g}%".replace("-", "−")


def _powers_of_ten(axes: Axes, name: str, logs: Array) -> None:
    """Label an axis of logarithms. Matplotlib's own log scale would typeset formulas."""
    low, high = padded(logs)
    if np.floor(high) - np.ceil(low) < 1:
        low, high = padded(np.array([np.floor(logs.min()), np.floor(logs.max()) + 1]))
    axes.set(**{f"{name}lim": (low, high)})
    axis = getattr(axes, f"{name}axis")
    axis.set_major_locator(MaxNLocator(5, integer=True))
    axis.set_major_formatter(
        lambda power, _: (
            f"{10.0**power:,g}"
            if -2 <= power <= 4
            else "10" + str(round(power)).translate(_SUPERSCRIPTS)
        )
    )


def _svg(axes: Axes) -> str:
    figure, buffer = axes.figure, StringIO()
    assert isinstance(figure, Figure)
    longest = max(len(label.get_text()) for label in axes.get_xticklabels())
    if longest > 5 and isinstance(locator := axes.xaxis.get_major_locator(), MaxNLocator):
        locator.set_params(nbins=3)  # or the labels would touch
    figure.tight_layout(pad=0.4)
    figure.set_layout_engine(None)  # or saving would draw everything twice
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", transparent=True, metadata=no_metadata)
    return buffer.getvalue()
