import re
import subprocess
import sys
from functools import cache
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import (
    confusion_matrix,
    log_loss,
    precision_score,
    r2_score,
    recall_score,
    roc_auc_score,
    root_mean_squared_error,
)
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from eigenfit import (
    AutoClassifier,
    AutoRegressor,
    GPClassifier,
    GPRegressor,
    SparseBasisClassifier,
    SparseBasisRegressor,
    SpectralClassifier,
    SpectralRegressor,
    load,
    report,
    save,
)
from eigenfit._data.disclosure import Sources
from eigenfit._estimators.sources import FitSources
from eigenfit._estimators.summary import FitSummary
from eigenfit._report import accuracy, charts, columns, text
from eigenfit.kernels import RBF, Basis, Sigmoid

pytestmark = pytest.mark.usefixtures("short_averaging")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = 3 * X[:, 0] + 0.5 * RNG.normal(size=60)
X1 = X[:, :1]
LABELS = np.where(Y + RNG.normal(size=60) > 0, "yes", "no")
GRAM = RBF(1.0)(X1, X1)


class Page(HTMLParser):
    """A parsed report, which has passed the checks that hold for every one."""

    def __init__(self, model, folder):
        super().__init__()
        self.open, self.tags, self.ids, self.links, self.pieces = [], set(), [], [], []
        report(model, folder / "page.html")
        self.source = (folder / "page.html").read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join("".join(self.pieces).split())
        assert not self.open
        assert not re.search(r"[a-z)]\.[A-Z][a-z]", self.source)  # sentences that run together
        assert not self.tags & {"script", "img", "image", "link", "iframe"}
        assert len(self.ids) == len(set(self.ids))
        assert {link.removeprefix("#") for link in self.links} <= set(self.ids)
        assert not re.search(r"\b(nan|inf|None)\b|://|@import", self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.open += [] if tag == "meta" else [tag]
        for name, value in attributes:
            self.ids += [value] if name == "id" else []
            self.links += [value] if name.endswith(("href", "src")) else []
            self.links += re.findall(r"url\((.*?)\)", value) if name != "title" else []

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.pieces += [] if "style" in self.open else [data]


@cache
def ridge():
    return SpectralRegressor("precomputed", reg=0.01).fit(GRAM, Y)


@pytest.mark.usefixtures("blank_charts")
def test_regression_figures_are_those_of_refits(tmp_path):
    model = SpectralRegressor(RBF(2.0), reg=0.01, cv=KFold(4)).fit(X, Y)
    predicted = cross_val_predict(SpectralRegressor(RBF(2.0), reg=0.01), X, Y, cv=KFold(4))
    page = Page(model, tmp_path)
    error = root_mean_squared_error(Y, predicted)
    assert f"misses by {error:.3g}, against {Y.std():.3g} for" in page.text
    assert f"{r2_score(Y, predicted):.0%}of the variance" in page.text
    stated = re.findall(r"(\d+)% (?:of the predictions )?are within (\d+\.\d+)", page.text)
    for (share, size), level in zip(np.array(stated, float), (50, 90), strict=True):
        assert share == pytest.approx(100 * np.mean(abs(Y - predicted) <= size), abs=2)
        assert share == pytest.approx(level, abs=8)
    assert "60 held-out predictions: rows of the training data, each predicted by" in page.text
    s = model.spectrum_.eigenvalues
    assert f"adds up to {(s / (s + 0.01)).sum():.3g} patterns" in page.text
    order = ["summary", "held-out", "columns", "effects", "spectrum", "warnings"]
    assert [name for name in page.ids if name in [*order, "selection"]] == order
    assert "not causes" in page.text and "This section is approximate" in page.text


@pytest.mark.usefixtures("blank_charts")
def test_classification_figures_are_those_of_refits(tmp_path):
    options = {"kernel": "precomputed", "reg": 0.01}
    model = SpectralClassifier(cv=KFold(4), **options).fit(GRAM, LABELS)
    predicted = cross_val_predict(SpectralClassifier(**options), GRAM, LABELS, cv=KFold(4))
    page = Page(model, tmp_path)
    commonest = pd.Series(LABELS).value_counts(normalize=True).max()
    assert (
        f"{np.mean(predicted == LABELS):.1%}right (accuracy), against {commonest:.1%}" in page.text
    )
    shares = model.held_out_predictions_[:, 1]
    assert f"{roc_auc_score(LABELS, shares):.3f}AUC" in page.text
    assert f"{log_loss(LABELS, shares):.3g}log loss" in page.text
    cells = re.findall(r'<td class="(?:right|wrong|zero)[^>]*>(\w+)<', page.source)
    counts = confusion_matrix(LABELS, predicted).ravel()
    assert cells == ["few" if 0 < count < 5 else str(count) for count in counts]
    assert "columns" not in page.ids  # a precomputed kernel has none


@pytest.mark.usefixtures("blank_charts")
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_thresholds_of_a_rare_class_are_those_of_real_rows(class_weight, tmp_path):
    random = np.random.default_rng(1)
    rows = random.normal(size=(800, 1))
    is_bad = rows[:, 0] + 1.5 * random.normal(size=800) > 2.8
    model = SpectralClassifier("linear", class_weight=class_weight)
    page = Page(model.fit(rows, np.where(is_bad, "bad", "good")), tmp_path)
    assert "only one of which is bad," in page.text and "no better" not in page.text
    lines = re.findall("<tr>" + r"<td>([\d.]+)%?</td>" * 5, page.source)
    assert len(lines) > 5
    for threshold, *shown in np.array(lines, float):
        flagged = model.held_out_predictions_[:, 0] >= threshold
        precision, recall = precision_score(is_bad, flagged), recall_score(is_bad, flagged)
        assert shown[:3] == pytest.approx(100 * np.r_[flagged.mean(), precision, recall], abs=0.51)
        assert shown[3] == pytest.approx(precision / is_bad.mean(), abs=0.051)


@pytest.mark.usefixtures("blank_charts")
def test_noise_is_called_no_better_than_chance(tmp_path):
    model = SpectralClassifier("linear").fit(X[:, 1:], np.arange(60) % 2)
    assert "no better than chance" in Page(model, tmp_path).text


def test_the_dots_are_weighted_means_of_five_rows_in_order():
    predicted, w = np.repeat([2.0, 1, 0], 6), np.tile([1.0, 3], 9)
    y = np.tile([0.0, 4], 9)
    found = accuracy._pooled_means(predicted, y, w, Sources(np.arange(18), fewest=6))
    np.testing.assert_allclose(found, [[0, 1, 2], [3, 3, 3], [3**0.5] * 3])


def test_bins_of_few_sources_are_joined():
    bins = np.repeat([0, 1, 3, 4, 6], [2, 4, 9, 5, 1])
    labels = np.r_[np.arange(6), np.full(9, 6), np.arange(7, 13)]
    joined, firsts = accuracy._joined_bins(bins, Sources(labels))
    assert joined.tolist() == [0] * 6 + [1] * 15 and firsts.tolist() == [0, 2]


def test_weights_count():
    w = np.where(Y > 0, 5.0, 1.0)
    model = SpectralRegressor("precomputed", reg=0.01).fit(GRAM, Y, sample_weight=w)
    with charts.style():
        found = accuracy.regression(FitSummary.of(model), Sources(np.arange(60)))
    assert found["baseline"] == pytest.approx(np.sqrt(np.cov(Y, aweights=w, ddof=0)))
    assert accuracy.validation(FitSummary.of(model))["weighted"]


def test_reliability_groups_rows_by_probability():
    stated, happened = np.array([0.1, 0.1, 0.9, 1.0]), np.array([False, True, True, True])
    found = accuracy._reliability(
        stated, happened, np.array([3.0, 1, 2, 2]), Sources(np.arange(4), 2)
    )
    np.testing.assert_allclose(found, [[0.1, 0.95], [0.25, 1], [0.5, 0.5]])


def test_shares_at_the_centres_are_those_of_the_true_function(monkeypatch):
    rows = pd.DataFrame(RNG.normal(size=(250, 3)), columns=["idle", "weak", "strong"])
    model = SpectralRegressor(RBF(10.0), reg=1e-8).fit(rows, rows.weak - 2 * rows.strong)
    monkeypatch.setattr(charts, "effect", lambda x, _, y, *__: np.polyfit(x, y[:, 0], 1)[0])
    found = columns.describe(model, fit := FitSummary.of(model), FitSources(fit))
    assert dict(found["bars"]) == pytest.approx({"strong": 0.8, "weak": 0.2, "idle": 0}, abs=0.06)
    assert [panel["chart"] for panel in found["effects"]] == pytest.approx([-2, 1], abs=0.02)
    assert list(model.feature_names_in_) == list(rows)


def test_a_column_of_zeros_and_ones_is_two_levels():
    rows = np.c_[X[:, 0], X[:, 1] > 0]
    model = SpectralRegressor(RBF(10.0), reg=1e-8).fit(rows, rows @ [1, 3])
    with charts.style():
        found = columns.describe(model, fit := FitSummary.of(model), FitSources(fit))
    (off, low, _), (on, high, _) = next(p for p in found["effects"] if p["name"] == "x1")["levels"]
    assert (off, on) == ("0", "1")
    assert high - low == pytest.approx(3, abs=0.02)


def test_names_stay_text(tmp_path):
    names = ["<script>alert(1)</script>", r"$\frac{$ & 価格 كلفة", "_a\x00\n\u202eb", "L" * 5000]
    labels = np.array(['"><img src=x>', "_$x^$ 猫", "{{ 7 * 7 }}"])
    codes = np.arange(60) % 3
    table = pd.DataFrame(dict(zip(names, [labels[codes], *X.T, np.ones(60)], strict=True)))
    model = AutoClassifier(LogisticRegression()).fit(table, pd.Series(labels[codes], name="</h1>"))
    page = Page(model, tmp_path)
    for shown in [*names[:2], r"_a\x00\n\u202eb", "L…L", *labels, "Predicting </h1>"]:
        assert shown in page.text
    assert "left out, being the same in every row" in page.text
    assert "L" * 61 not in page.text and "smoothing" not in page.ids


@pytest.mark.usefixtures("short_fit")
def test_auto_regressor_on_dates_durations_and_categories(tmp_path):
    table = pd.DataFrame(
        {
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, 60), "D"),
            "wait": pd.to_timedelta(RNG.integers(0, 900, 60), "min"),
            "kind": LABELS,
            "flag": X[:, 1] > 0,
        }
    )
    model = AutoRegressor(effort="fast").fit(table, Y)
    page = Page(model, tmp_path)
    assert f"misses by {model.validation_error_:.3g}" in page.text
    assert f"rests on {model._record_.n_validation_rows} held-out" in page.text
    assert f"kind{text.percent(model.feature_importances_[2])}" in page.text.replace(" ", "")
    assert "2021-" in page.text and "hours" in page.text
    save(model, tmp_path / "model")
    assert Page(load(tmp_path / "model"), tmp_path).source == page.source


def spectral(*arguments, **options):
    return SpectralRegressor(*arguments or ["precomputed"], **options)


WIDE = RNG.normal(size=(40, 300))
VARIANTS = {
    "per target": (
        spectral(RBF(1.0), per_target=True),
        (X1, np.c_[Y, 1e3 + X[:, 1]]),
        "Each target has its own",
    ),
    "26 classes": (
        SpectralClassifier(RBF(1.0), reg=0.01),
        (X1, np.argsort(np.argsort(Y)) % 26),
        "the 4 that move most",
    ),
    "too many classes for a matrix": (
        SpectralClassifier("precomputed", reg=0.01),
        (np.kron(np.eye(40), np.ones((3, 3))) + np.eye(120), np.arange(120) // 3),
        "No mistake is common",
    ),
    "wide": (spectral(RBF(30.0), reg=0.1), (WIDE, WIDE[:, 7]), "288 other columns"),
    "basis": (spectral(Basis(PolynomialFeatures())), (X, Y), "x0 x1"),
    "unnamed basis": (SparseBasisRegressor(np.tanh, selection="eric"), (X, Y), "function 0"),
    "sparse classifier": (SparseBasisClassifier(), (X, LABELS), "the score for yes"),
    "nothing kept": (SparseBasisRegressor(reg=1e3), (X, Y), "uses 0 of its 2 columns"),
    "own filter": (
        spectral(filter=lambda s, reg: (1 - np.exp(-s / reg)) / s, selection="gcv"),
        (GRAM, Y),
        "an approximation of what a fit without it",
    ),
    "indefinite": (
        spectral(filter="coefficient"),
        (Sigmoid(gamma=2.0)(X, X), Y),
        "crosses mark negative eigenvalues",
    ),
    "infinite scores": (spectral(selection="lepskii"), (GRAM, Y), "ruled out"),
    "no smoothing": (spectral(reg=0), (GRAM, Y), "reg was 0."),
    "unknown dimensions": (
        spectral(RBF(1.0), filter="nu_method", solver="iterative", centers=8),
        (X1, Y),
        "This spectrum is approximate",
    ),
    "constant": (spectral(), (GRAM, np.full(60, 0.1)), "nothing to explain"),
    "one row": (spectral("rbf"), (X[:1], Y[:1]), "too few rows to tell"),
    "two rows": (spectral("rbf"), (X1[:2], Y[:2]), "too few rows to tell"),
    "noise": (spectral("linear", reg=1e-9), (X[:12, 1:], Y[:12]), "no better than always guessing"),
    "auto on two rows": (AutoClassifier(effort="fast"), (X1[:2], ["a", "b"]), "2 rows"),
    "auto with ours": (AutoRegressor(SparseBasisRegressor()), (X1, Y), "A penalty shrinks"),
}


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name, tmp_path):
    model, data, expected = VARIANTS[name]
    assert expected in Page(model.fit(*data), tmp_path).text


@pytest.mark.usefixtures("blank_charts")
def test_warnings_are_shown(tmp_path):
    with pytest.warns(UserWarning, match="No column of X varies"):
        model = SpectralRegressor().fit(np.ones((60, 1)), Y)
    page = Page(model, tmp_path)
    assert "1 warning" in page.text and "No column of X varies" in page.text


def test_matplotlib_settings_neither_matter_nor_change(tmp_path):
    plain = Page(ridge(), tmp_path).source
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 40}):
        before = matplotlib.rcParams.copy()
        assert Page(ridge(), tmp_path).source == plain
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_matplotlib_is_imported_late_and_pyplot_never():
    code = (
        "import sys, eigenfit; assert callable(eigenfit.report);"
        "assert 'matplotlib' not in sys.modules; import eigenfit._report.page;"
        "assert callable(eigenfit.report) and 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (AutoRegressor(), NotFittedError, "Call fit before report"),
        (SparseBasisClassifier(), NotFittedError, "Call fit before report"),
        (Ridge(), TypeError, "got a Ridge"),
        (make_pipeline(SpectralRegressor()), TypeError, "last step"),
        ("prices.model", TypeError, "load"),
    ],
)
def test_refusals(model, error, message, tmp_path):
    with pytest.raises(error, match=message):
        report(model, tmp_path / "page.html")
    assert not list(tmp_path.iterdir())


def test_a_failure_leaves_the_old_page(tmp_path, monkeypatch):
    path = tmp_path / "page.html"
    path.write_text(old := "<!DOCTYPE html><title>Model report</title>")
    monkeypatch.setattr(charts, "spectrum", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        report(ridge(), path)
    assert path.read_text() == old and len(list(tmp_path.iterdir())) == 1


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300))
def test_numbers_read_back_to_three_digits(value):
    shown = text.number(value).replace("−", "-").replace(",", "")
    assert float(shown) == pytest.approx(value, rel=0.0051, abs=1e-320)


def test_rounding_never_claims_all_or_nothing():
    shown = [text.percent(share, 1) for share in (0, 1e-4, 0.5, 0.9999, 1)]
    assert shown == ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]


@pytest.mark.usefixtures("blank_charts")
def test_shuffling_that_would_take_too_long_is_declined(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_MOST_SHUFFLING", 100)
    page = Page(SpectralRegressor(RBF(1.0), reg=0.01).fit(X, Y), tmp_path)
    assert "Not measured" in page.text and "effects" not in page.ids


@pytest.mark.usefixtures("blank_charts")
@pytest.mark.usefixtures("short_fit")
def test_several_targets_go_by_their_names(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = AutoRegressor(effort="fast").fit(X, X**2)
    model._record_.target_name = ["height", "<weight>"]
    report(model, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("&lt;weight&gt;") > 2 and "<weight>" not in page and "target 1" not in page


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    "model, target",
    [
        (GPRegressor(), Y),
        (GPRegressor("rbf", likelihood="poisson"), Y > 0),
        (GPClassifier("rbf"), LABELS),
    ],
    ids=["gaussian", "poisson", "classes"],
)
def test_a_gaussian_process_is_described_by_its_own_parts(model, target, tmp_path):
    page = Page(model.fit(X, target), tmp_path).source
    assert "RBF" in page or "Matern" in page
    assert "evidence" in page and page.count("<svg") >= 4
