"""Run pages of the manual, and renew their pictures and the output that they quote.

    python docs/images/redraw.py [PAGE.md ...]

A text block that directly follows an example is taken to be that example's output. A function
here that is named after a page draws its pictures, from the variables that the examples leave.
"""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np

IMAGES = Path(__file__).resolve().parent
DOCS, ROOT = IMAGES.parent, IMAGES.parents[1]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(\n```text\n.*?^```\n)?", re.S | re.M)
BLUE, ORANGE = "#1f6fb2", "#d9661f"
TRUTH = {"color": "black", "linestyle": "--", "linewidth": 1, "label": "truth"}
BAND = {"color": BLUE, "alpha": 0.2, "linewidth": 0}


@contextlib.contextmanager
def picture(name, n_panels=1, height=3.4):
    size = (7 if n_panels == 1 else 10, height)
    with plt.rc_context({"axes.spines.top": False, "axes.spines.right": False}):
        figure, panels = plt.subplots(1, n_panels, figsize=size, layout="constrained")
        yield panels
        figure.savefig(IMAGES / f"{name}.png", dpi=100)
    plt.close(figure)


def tutorial(page):
    with picture("tutorial-intervals") as axes:
        is_inside = (page.lower <= page.rent_new) & (page.rent_new <= page.upper)
        axes.vlines(page.predicted, page.lower, page.upper, alpha=0.3, label="90% interval")
        for rows, color, side in ((is_inside, "black", "inside"), (~is_inside, ORANGE, "outside")):
            points = page.predicted[rows], page.rent_new[rows]
            axes.scatter(*points, s=9, color=color, zorder=2, label=f"true rent, {side}")
        axes.set(xlabel="predicted rent", ylabel="rent")
        axes.legend(loc="upper left")
    with picture("tutorial-curve") as axes:
        axes.fill_between(
            page.distances, *page.model.predict_interval(page.flat).T, **BAND, label="90% interval"
        )
        axes.plot(page.distances, page.curve, color=BLUE, label="prediction")
        axes.plot(page.distances, 70 * (10 + 12 * np.exp(-page.distances / 2.5)), **TRUTH)
        axes.set(xlabel="km to the centre", ylabel="rent of 70 m² in fair condition")
        axes.legend()
    with picture("tutorial-reasons", height=2.6) as axes:
        parts, base = page.reasons.iloc[:-1], page.reasons.iloc[-1]
        cells = page.X_new.iloc[1].items()
        names = [f"{name} = {cell}:  {parts[name]:+.0f}" for name, cell in cells]
        colors = np.where(parts > 0, BLUE, ORANGE)
        axes.barh(names, parts, left=base + parts.cumsum() - parts, color=colors)
        axes.axvline(base, color="grey", linewidth=1, label=f"base value, {base:.0f}")
        total = page.reasons.sum()
        axes.axvline(total, **TRUTH | {"label": f"prediction, {total:.0f}"})
        axes.use_sticky_edges = False
        axes.margins(x=0.05)
        axes.invert_yaxis()
        axes.set(xlabel="rent")
        axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)


def error_bars(page):
    with picture("error-bars") as axes:
        grid = np.linspace(0, 12, 200)[:, None]
        interval = page.model.predict_interval(grid)
        axes.fill_between(grid[:, 0], *interval.T, **BAND, label="90% interval")
        axes.plot(grid, page.model.predict(grid), color=BLUE, label="prediction")
        axes.scatter(page.X, page.y, s=6, color="black")
        outlier = f"row 7, at {page.y[7]:.0f}"
        axes.scatter(page.X[7], 35, marker="^", color=ORANGE, label=outlier)
        axes.set(xlabel="x", ylabel="y", ylim=(3, 36))
        axes.legend(loc="lower left", ncols=3)


def draw_effect(axes, model, column, truth, values, scale=lambda effect: effect):
    """A curve and its band, beside the true one, which is centred on `values` as effects are."""
    table = model.effects(column)
    axes.fill_between(
        table[column], scale(table["lower"]), scale(table["upper"]), **BAND, label="90% band"
    )
    axes.plot(table[column], scale(table["effect"]), color=BLUE, label="fitted")
    axes.plot(table[column], scale(truth(table[column]) - truth(values).mean()), **TRUTH)
    axes.set(xlabel=column)


def additive(page):
    with picture("additive", 2) as (months, fee):
        draw_effect(months, page.model, "months", lambda x: -np.log(x) / 2, page.X["months"])
        draw_effect(fee, page.model, "fee", lambda x: x / 50, page.X["fee"])
        months.set(ylabel="effect on the log odds of leaving")
        months.legend()


def pricing(page):
    truths = {
        "age": lambda x: np.log1p(1.5 * np.exp((18 - x) / 6)),
        "power": lambda x: 0.6 * np.log(x),
    }
    with picture("pricing", 3, height=3) as (age, power, area):
        for axes, (name, truth) in zip((age, power), truths.items(), strict=True):
            draw_effect(axes, page.frequency, name, truth, page.policies[name], np.exp)
        table = page.frequency.effects("area").set_index("area").loc[["rural", "town", "city"]]
        area.bar(
            table.index, np.exp(table.upper) - np.exp(table.lower), 0.4, np.exp(table.lower), **BAND
        )
        area.plot(table.index, np.exp(table.effect), "o", color=BLUE)
        area.plot(table.index, np.array([0.7, 1, 1.5]) / 1.05 ** (1 / 3), "k_", markersize=30)
        area.use_sticky_edges = False
        area.set(xlabel="area")
        age.set(ylabel="multiplier")
        age.legend()


def simulators(page):
    x, truth = page.grid[:, 0], page.simulator(page.grid)
    with picture("simulators", 3) as (surrogate, fidelities, search):
        band = page.mean - 2 * page.std, page.mean + 2 * page.std
        surrogate.fill_between(x, *band, **BAND, label="± 2 std")
        surrogate.plot(x, page.mean, color=BLUE, label="surrogate")
        surrogate.plot(page.runs, page.simulator(page.runs), "ko", label="runs")
        fidelities.plot(x, page.both.predict(page.grid)[:, 1], color=BLUE, label="surrogate")
        fidelities.plot(page.X, page.cheap, ".", color=ORANGE, label="cheap runs")
        fidelities.plot(page.X, page.expensive, "ko", label="expensive runs")
        search.plot(page.tried[:5], page.results[:5], "ko", label="first five runs")
        search.plot(page.tried[5:], page.results[5:], "o", color=ORANGE, label="chosen runs")
        titles = "A surrogate", "Two fidelities", "Optimisation"
        for axes, title in zip((surrogate, fidelities, search), titles, strict=True):
            axes.plot(x, truth, **TRUTH)
            axes.set(title=title, xlabel="input")
            axes.legend(loc="upper left")


def series(page):
    dates = page.months["month"]
    with picture("series", 2) as (forecast, parts):
        forecast.fill_between(dates[72:], *page.interval.T, **BAND, label="90% interval")
        forecast.plot(dates[72:], page.forecast, color=BLUE, label="forecast")
        forecast.plot(dates[:72], page.sales[:72], color="black", linewidth=1, label="training")
        forecast.plot(dates[72:], page.sales[72:], "k.", markersize=4, label="what happened")
        forecast.set(ylabel="sales")
        for name, color in (("trend", BLUE), ("yearly", ORANGE)):
            parts.plot(dates, page.parts[name] - page.parts[name].mean(), color=color, label=name)
        parts.set(ylabel="part of log(sales), less its mean")
        forecast.legend()
        parts.legend()


def maps(page):
    east, north = (page.grid[name].to_numpy().reshape(40, 40) for name in ("east", "north"))
    layers = ("mean", page.mean, "RdBu_r"), ("std", page.std, "Oranges")
    with picture("maps", 2, height=4) as panels:
        for axes, (title, values, colors) in zip(panels, layers, strict=True):
            axes.figure.colorbar(
                axes.contourf(east, north, values.reshape(40, 40), 14, cmap=colors)
            )
            axes.plot(page.sites.east, page.sites.north, "k.", markersize=3)
            axes.set(title=title, xlabel="east", ylabel="north", aspect="equal")


def run(path):
    variables = {"__name__": "__main__"}

    def with_output(example):
        language, code, quoted = example.groups()
        if language == "sh":
            script = code.replace("python examples/", f"python {ROOT}/examples/")
            output = subprocess.check_output(["sh", "-ec", script], text=True)
        else:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, variables)
            output = printed.getvalue()
        return f"```{language}\n{code}```\n" + (f"\n```text\n{output}```\n" if quoted else "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = EXAMPLE.sub(with_output, path.read_text(encoding="utf-8"))
    path.write_text(text, encoding="utf-8")
    if draw := DRAWINGS.get(path.stem.replace("-", "_")):
        draw(SimpleNamespace(**variables))


def quotes_output(path):
    return any(quoted for *_, quoted in EXAMPLE.findall(path.read_text(encoding="utf-8")))


DRAWINGS = {
    draw.__name__: draw
    for draw in (tutorial, error_bars, additive, pricing, simulators, series, maps)
}

if __name__ == "__main__":
    pages = [DOCS / Path(name).name for name in sys.argv[1:]] or [
        path for path in sorted(DOCS.glob("*.md")) if quotes_output(path) or path.stem in DRAWINGS
    ]
    for path in pages:
        print(path.name, flush=True)
        run(path)
