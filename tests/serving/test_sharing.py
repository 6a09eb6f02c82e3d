"""What is meant to be shared holds nothing of one row or one group."""

import dataclasses
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import make
from sklearn.base import is_regressor

from eigenfit import (
    AutoClassifier,
    AutoRegressor,
    SparseBasisRegressor,
    SpectralRegressor,
    compress,
    load,
    report,
    save,
    to_onnx,
)
from eigenfit._columns.codings import NumberCoding
from eigenfit._columns.decoding import decode_numbers
from eigenfit._data.disclosure import Sources, redacted
from eigenfit._data.linkage import link_rows
from eigenfit._estimators.sources import FitSources
from eigenfit._report import charts

pytestmark = [
    pytest.mark.usefixtures("short_fit", "short_serving"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
WORDS = ["mild", "pain", "fever", "cough", "rest", "advised", "stable", "review", "sleep", "diet"]


def people(n, visits, with_text):
    """A table and its targets, in which every salary, debt and target is one person's alone."""
    random = np.random.default_rng(n)
    X = pd.DataFrame(
        {
            "salary": random.lognormal(11, 0.4, n),
            "debt": random.uniform(1e5, 9e5, n),
            "prize": np.r_[0, 734_561.3, np.zeros(n - 2)],
            "clinic": random.choice(["North", "South", "Harbour"], n).astype(object),
            "flat": ["Common"] * (n - 1) + ["zqxflat"],
        }
    )
    X.loc[0, "salary"], X.loc[2, "debt"], X.loc[3:9, "debt"] = 8_765_432.1, -654_321.7, np.nan
    # One person, four people, and a rare spelling of a rare level.
    X.loc[10:15, "clinic"] = ["Zqxone", *["Zqxfour"] * 4, "ZQXONE"]
    if with_text:
        X["note text"] = [" ".join(random.choice(WORDS, 6)) for _ in range(n)]
        X.loc[16:19, "note text"] += " zqxword zqxpair"
        X["readings"] = [[value, 7.0 * (i == 20) * 61_234.5] for i, value in enumerate(X.debt / 3)]
        X["history"] = [[value] * (1 + i % 3) * (i % 9 > 0) for i, value in enumerate(X.salary / 7)]
    y = 3e5 + 2 * X.salary.clip(upper=2e5) + 9e4 * (X.clinic == "North") + random.normal(0, 2e4, n)
    y[21] = 43_219_876.5
    rows = np.repeat(np.arange(n), visits)
    X = X.iloc[rows].reset_index(drop=True).assign(pulse=random.integers(60, 66, len(rows)))
    return X, y.to_numpy()[rows], rows


def numbers_in(value):
    """Every number that a model's parts hold."""
    if isinstance(value, np.ndarray):
        return [value.ravel().astype(float)] if value.dtype.kind in "fiu" else []
    if isinstance(value, float):
        return [np.array([value])]
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [numbers for part in parts for numbers in numbers_in(part)]
    is_part = dataclasses.is_dataclass(value) or hasattr(value, "_predictor_")
    return numbers_in(vars(value)) if is_part else []


def in_raw_units(small, j):
    """What the model holds of a numeric column, whether encoded or not."""
    column = small._predictor_.encoder.columns[j]
    if not isinstance(column.coding, NumberCoding) or not column.coding.spread:
        return np.empty(0)
    at, features, margins = (
        column.start,
        small._predictor_.function.features,
        small._predictor_.novelty.margins,
    )
    halves = np.array([[-0.5], [0.5]]) / features.slopes
    encoded = [
        small._predictor_.explainer.estimates[0].walks.starts[:, at],
        (features.middles + halves)[:, features.numbers == at].ravel(),
        margins.knots[margins.columns.tolist().index(at)][0],
    ]
    if quantiles := is_regressor(small) and small._predictor_.calibration:
        ramps = quantiles.residuals[0].ramps
        encoded.append(
            np.array([ramps.starts, ramps.starts + ramps.widths])[:, ramps.columns == at].ravel()
        )
        encoded.append([quantiles.reach.low[at], quantiles.reach.high[at]])
    coding = column.coding
    return np.r_[coding.restore(np.concatenate(encoded)), coding.grid, coding.median]


def matches(found, markers, tolerance=2e-6):
    found, markers = (np.unique(v[np.isfinite(v) & (v != 0)]) for v in (found, np.array(markers)))
    return markers[np.isclose(found[:, None], markers, rtol=tolerance, atol=0).any(axis=0)].tolist()


def drawn_report(model, path, monkeypatch):
    """The page's text, and the numbers that it shows or that its charts were drawn from."""
    drawn, as_svg = [], charts._svg

    def recording(axes):
        drawn.extend([*axes.get_xlim(), *axes.get_ylim(), *axes.dataLim.get_points().ravel()])
        drawn.extend(value for line in axes.lines for value in line.get_xydata().ravel())
        return as_svg(axes)

    monkeypatch.setattr(charts, "_svg", recording)
    report(model, path)
    page = path.read_text(encoding="utf-8")
    shown = re.findall(r"\d[\d,]*\.?\d*(?:e[-+]\d+)?", re.sub(r"<[^>]*>", " ", page))
    return page, np.array(drawn + [float(number.replace(",", "")) for number in shown])


@pytest.mark.parametrize(
    ("estimator", "n", "visits", "grouped", "with_text"),
    [
        (AutoRegressor(effort="fast"), 151, 1, False, False),
        (AutoRegressor(effort="fast"), 61, 6, True, True),
        (AutoRegressor(effort="fast"), 61, 10, False, True),
        (AutoRegressor(SparseBasisRegressor()), 101, 1, False, False),
        (AutoClassifier(effort="fast"), 61, 6, False, False),
        (SpectralRegressor(), 61, 6, True, False),
    ],
    ids=["rows", "groups", "visits", "given", "classes", "single"],
)
def test_no_marker_is_shared(estimator, n, visits, grouped, with_text, tmp_path, monkeypatch):
    X, y, groups = people(n, visits, with_text)
    X.insert(0, "patient", [f"Zqx Name{i}" for i in groups])
    if isinstance(estimator, SpectralRegressor):
        X = X.select_dtypes("number").fillna(5e5)
    target = y
    if isinstance(estimator, AutoClassifier):
        target = np.where(groups == 21, "zqxclass", np.where(y > np.median(y), "high", "low"))
    model = estimator.fit(X, target, groups=groups if grouped else None)
    save(model, tmp_path / "full")
    model = load(tmp_path / "full")
    assert isinstance(model, SpectralRegressor) or b"zqx" in pickle.dumps(model).lower()
    save(compress(model, n_centers=8), tmp_path / "small")
    small = load(tmp_path / "small")
    page, drawn = drawn_report(model, tmp_path / "page.html", monkeypatch)
    shared = [(tmp_path / "small").read_bytes(), pickle.dumps(small), page.encode()]
    numbers = [*numbers_in(small), drawn]
    if not with_text:
        onnx = pytest.importorskip("onnx")
        to_onnx(small, tmp_path / "graph")
        shared.append((tmp_path / "graph").read_bytes())
        initialisers = onnx.load(tmp_path / "graph").graph.initializer
        numbers += numbers_in([onnx.numpy_helper.to_array(tensor) for tensor in initialisers])

    assert not [content for content in shared if b"zqx" in content.lower()]
    assert isinstance(model, SpectralRegressor) or b"Harbour" in shared[1]
    assert not with_text or b"fever" in shared[1]
    own_cells = X[["salary", "debt", "prize"]].replace(5e5, np.nan)
    markers = np.r_[own_cells.to_numpy().ravel(), X.salary / 7, X.debt.replace(5e5, 0) / 3, y]
    assert matches(np.concatenate(numbers), markers, 1e-7) == []
    extremes = np.r_[own_cells.min(), own_cells.max(), y.min(), y.max(), 7 * 61_234.5]
    assert matches(np.concatenate(numbers), extremes, 1e-5) == []
    for name, cells in own_cells.items():
        assert matches(in_raw_units(small, X.columns.get_loc(name)), cells) == []
    assert len(in_raw_units(small, X.columns.get_loc("salary"))) > 20
    # Its mean would give away the only prize.
    assert small.columns_["prize"].startswith("dropped")
    assert np.abs(small._scores(X)).max() < 0.2 * y.max()


def test_a_rare_level_is_an_unseen_one_and_five_groups_keep_theirs():
    X, y, groups = people(61, 3, False)
    X.loc[(groups >= 30) & (groups < 35), "clinic"] = "Five"
    small = compress(
        AutoRegressor(effort="fast").fit(X, y.clip(max=1e6), groups=groups), n_centers=8
    )
    rare, unseen, five = (small.predict(X[:9].assign(clinic=c)) for c in ("Zqxfour", "New", "Five"))
    assert (rare == unseen).all() and (five != unseen).all()


def test_four_groups_are_too_few(tmp_path):
    X, y, groups = people(61, 1, False)
    model = AutoRegressor(effort="fast").fit(X, y, groups=groups % 4)
    with pytest.raises(ValueError, match="5 groups have in common, and this model has kept 4"):
        compress(model)
    report(model, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "too few rows" in page and "<svg" not in page


def test_the_groups_of_kept_and_held_out_rows_are_the_given_ones():
    X = np.random.default_rng(0).permutation(120)[:, None] * 1.0
    model = AutoRegressor(effort="fast").fit(X, X[:, 0], groups=(X[:, 0] // 4).astype(str))
    sources = FitSources(fit := model._summary())
    kept = decode_numbers(fit.encoder.columns[0].coding, fit.kept_rows.astype(float))
    for cells, found in [(kept, sources.kept), (fit.held_out["targets"][:, 0], sources.held_out)]:
        assert (pd.factorize(cells.round() // 4)[0] == pd.factorize(found.labels)[0]).all()


@pytest.mark.parametrize("estimator", [SpectralRegressor(), AutoRegressor(effort="fast")], ids=repr)
def test_held_out_copies_count_once(estimator):
    X = np.repeat(np.random.default_rng(0).normal(size=(40, 3)), 6, axis=0)
    sources = FitSources(fit := estimator.fit(X, X.sum(axis=1))._summary())
    labels = pd.Series(sources.held_out.labels).groupby(fit.held_out["targets"][:, 0])
    assert labels.nunique().max() == 1 and sources.held_out.fewest == 5


@pytest.mark.parametrize("format", [1, 2])
def test_a_stored_model_follows_the_rule(format, tmp_path):
    model = load(Path(make.HERE, f"format-{format}", "AutoRegressor.eigenfit"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        X = make.table(110)[0]
        small = compress(model, X if format == 1 else None, n_centers=8)
    for j, column in enumerate(small._predictor_.encoder.columns):
        assert column.kind != "text"
        if column.kind == "number" and (cells := X.get(column.name, pd.Series())).nunique() > 100:
            assert matches(in_raw_units(small, j), cells.astype(float)) == []
    report(model, tmp_path / "page.html")
    assert ("too old" in (tmp_path / "page.html").read_text(encoding="utf-8")) == (format == 1)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 40)), min_size=1, max_size=150))
def test_a_shareable_number_is_common_or_no_cell(pairs):
    labels, picks = np.transpose(pairs)
    values = np.random.default_rng(0).lognormal(size=41)[picks]
    holders = pd.Series(labels).groupby(values).nunique()
    shareable = Sources(labels).shareable(values)
    assert bool(len(shareable)) == (len(set(labels)) >= 5)
    assert set(matches(shareable, values, 1e-12)) == set(holders.index[holders >= 5])
    pools = Sources(labels).pools(values)
    assert all(len(set(labels[rows])) >= 5 for rows in pools)
    assert not pools or sorted(np.concatenate(pools)) == list(range(len(values)))


def test_the_size_of_an_outlier_changes_nothing():
    values, sources = np.random.default_rng(0).normal(size=100), Sources(np.arange(100) // 2)
    one, other = (sources.blur_with_bounds(np.r_[far, far, values[2:]]) for far in (50, 1e9))
    assert (one[0] == other[0]).all() and one[1] == other[1]


@pytest.mark.parametrize(
    ("n_fixed", "n_varying", "jitter", "n"), [(4, 1, 0, 100), (2, 6, 0, 300), (6, 0, 1e-3, 100)]
)
def test_visits_are_linked_and_strangers_are_not(n_fixed, n_varying, jitter, n):
    random, person = np.random.default_rng(0), np.repeat(np.arange(n), 10)
    X = np.c_[random.normal(size=(n, n_fixed))[person], random.normal(size=(10 * n, n_varying))]
    labels = link_rows(X + jitter * random.normal(size=X.shape))
    assert pd.Series(labels).groupby(person).nunique().max() == 1 and labels.max() > 0.8 * n
    assert link_rows(random.normal(size=X.shape)).max() > 0.9 * len(X)
    assert link_rows(random.integers(3, size=(500, 3))).max() == 499


def test_related_categories_do_not_chain_strangers_together():
    levels = np.random.default_rng(0).integers(200, size=(1200, 2))
    assert np.bincount(link_rows(np.repeat(levels, 2, axis=1))).max() < 80


def test_a_warning_keeps_its_advice_and_loses_its_cells():
    quoting = "Read 'a \\'b' and \"O'Neil\" in 'name' as the rows' \"category\"; use reg='auto'."
    assert redacted(quoting, ["name"]) == (
        "Read '…' and '…' in 'name' as the rows' \"category\"; use reg='auto'."
    )
    y = np.r_[987_654.0, 1234 + np.arange(99.0)]
    with pytest.warns(UserWarning, match="987654") as caught:
        SpectralRegressor("linear").fit(np.arange(100.0)[:, None] % 7, y)
    message = redacted(str(caught[0].message), [])
    assert "makes up most of the variance" in message and not re.search(r"\d", message)
