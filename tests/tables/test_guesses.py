"""A guess speaks or refuses."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from eigenfit import AutoRegressor
from eigenfit._columns import TableEncoder, concat_rows
from eigenfit._files import ReadOptions, TableFile

pytestmark = pytest.mark.usefixtures("messages_name_flags")

N = np.arange(200)
SHUFFLED = np.random.default_rng(0).permutation(200)
NOISE = np.random.default_rng(1).normal(size=200)


@pytest.fixture
def scan(tmp_path):
    def read(cells, **options):
        pd.DataFrame({"c": cells, "n": 1}).to_csv(tmp_path / "t.csv", index=False)
        return TableFile(tmp_path / "t.csv", ReadOptions(**options)).scan()

    return read


def fit(name, cells, y=SHUFFLED):
    return TableEncoder().fit(pd.DataFrame({name: cells}), y[: len(cells)])


@pytest.mark.parametrize("name", ["Index", "NO", "€", "Number", "%", "obs"])
def test_a_measurement_with_a_name_like_a_counter_is_kept(name):
    assert fit(name, SHUFFLED).uses == {name: "number"}


@pytest.mark.parametrize(
    ("name", "cells", "y", "warned"),
    [
        ("index", N, NOISE, False),
        ("index", N, N + NOISE, True),
        ("order_id", SHUFFLED, NOISE, False),
        ("ID", SHUFFLED, (SHUFFLED - 100.0) ** 2, True),
        ("customer", [f"C{i}" for i in N], NOISE, False),
        ("customer", [f"C{i}" for i in N], N, True),
        ("Name", [f"Lee, Mrs. Ann Mary {i} (Jo Day)" for i in N], NOISE, False),
        ("size", [f"{i}x{j}" for i, j in zip(N, SHUFFLED, strict=True)], SHUFFLED, True),
        ("place", [f"({i}.5, {i % 7}.25)" for i in N], NOISE, True),
    ],
)
def test_an_identifier_gets_a_warning_if_it_may_inform(name, cells, y, warned):
    encoder = fit(name, cells, y)
    assert encoder.uses[name].startswith("dropped: an identifier")
    assert [f"Dropped {name!r}" in text for text in encoder.warnings] == [True] * warned


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"c": [["a", "b"], ["c"]]}),
        pd.DataFrame({"c": [np.eye(2), np.eye(2)]}),
        pa.table({"c": [[[1.0, 2.0]], [[3.0]]]}),
        pl.DataFrame({"c": [["a", "b"], ["c"]]}),
        pl.DataFrame({"c": [{"a": 1}, {"a": 2}]}),
    ],
)
def test_nested_cells_other_than_lists_of_numbers_are_refused_by_name(X):
    with pytest.raises((ValueError, TypeError), match=r"Column 'c'.*drop"):
        TableEncoder().fit(X)


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (["58:10", "1:02:10"], ["0:58:10", "1:02:10"], "as minutes and seconds"),
        (["09:30", "10:02:10"], ["9:30:00", "10:02:10"], "as hours and minutes"),
        (["1:58.5", "2:01.0"], ["0:01:58.5", "0:02:01"], None),
        (["15/03/55", "30/09/85"], ["1955-03-15", "1985-09-30"], "as 1955 to 1985"),
        (["15/03/55", "30/09/85", "1/1/04"], ["1955-03-15", "1985-09-30", "2004-01-01"], "1955"),
        (["15/03/55", "30/09/1985"], ["1955-03-15", "1985-09-30"], "as 1955"),
        (["15/03/98", "30/09/24"], ["1998-03-15", "2024-09-30"], None),
        (["1749-01", "1750-12"], ["1749-01-01", "1750-12-01"], None),
        (["Sep-63", "Jan-72"], ["1963-09-01", "1972-01-01"], "as 1963 to 1972"),
        (["1963M09", "3/1972", "1980 Feb"], ["1963-09-01", "1972-03-01", "1980-02-01"], None),
        (["2020Q2", "Q4 2021"], ["2020-04-01", "2021-10-01"], None),
    ],
)
def test_a_column_of_times_has_one_reading(scan, cells, expected, note):
    table, encoder = scan(cells), fit("c", cells)
    expected = pd.to_timedelta(expected) if ":" in cells[0] else pd.to_datetime(expected)
    assert table.read()["c"].tolist() == expected.tolist()
    for said in (table.notes, encoder.warnings):
        assert [note in text for text in said] == [True] * bool(note)
    Z = TableEncoder().fit_transform(pd.DataFrame({"c": expected}))
    for either in (encoder, TableEncoder().fit(table.read()[["c"]])):
        assert_allclose(either.transform(pd.DataFrame({"c": cells[:1]})), Z[:1])


@pytest.mark.parametrize(
    "cells",
    [
        ["Ca", "Mg", "Na"],
        ["ALP", "LIB", "NAT"],
        ["Ann", "Nan", "Nat"],
        [f"{year}{result}" for year in range(2000, 2020) for result in ("PASS", "FAIL")],
        [f"{row}{seat}" for row in range(1, 30) for seat in "AC"],
        [*map(str, range(1, 54)), "At-Large"],
        ["1", "2", "3", "At-Large"],
        [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2015)],
    ],
)
def test_codes_are_categories_and_all_stay(scan, cells):
    assert scan(cells * 2).read()["c"].tolist() == cells * 2
    encoder = fit("c", cells * 2)
    assert (encoder.uses, encoder.warnings) == ({"c": f"category with {len(cells)} levels"}, [])


def test_categorical_keeps_words_that_would_be_missing(scan):
    cells = ["null", "alt", "NaN", "?"]
    assert sorted(scan(cells).missing_words("c")) == ["?", "NaN", "null"]
    assert scan(cells, categorical=["c"]).read()["c"].tolist() == cells


@pytest.mark.parametrize("marker", ["Unknown", "**"])
def test_a_word_among_numbers_names_the_option(scan, marker):
    cells = [*N[:40], marker, marker]
    with pytest.raises(ValueError, match="--na-values") as caught:
        scan(cells)
    assert "--categorical" not in str(caught.value)
    assert_allclose(scan(cells, na_values=[marker]).read()["c"], [*N[:40], np.nan, np.nan])
    few = [*"123" * 4, marker, marker]
    assert "--na-values" in scan(few).notes[0]
    assert "a word is among them" in fit("c", few).warnings[0]


def test_one_word_among_repeated_numbers_is_a_slip(scan):
    with pytest.raises(ValueError, match="line 32, column 'c': 'three' is not a number"):
        scan([*"123" * 10, "three"])


def test_numbers_that_may_be_excels_days_get_a_note(scan):
    assert "day numbers" in scan(45292 + SHUFFLED).notes[0]


def test_a_placeholder_is_named_and_then_missing_for_good(scan):
    cells = [1.5, -999, 3, 4]
    assert "--na-values=-999" in scan(cells).notes[0]
    table = scan(cells, na_values=["-999"])
    assert (table.notes, table.read()["c"].isna().tolist()) == ([], [False, True, False, False])
    encoder = TableEncoder().fit(table.read())
    assert_allclose(encoder.transform(pd.DataFrame({"c": cells})), encoder.transform(table.read()))


def test_a_doubtful_comma_in_a_frame_gets_a_warning():
    assert "as in English" in fit("c", ["1,250", "2,500"]).warnings[0]


def test_the_order_of_a_category_is_used_in_every_container(tmp_path):
    levels = [f"g{i}" for i in SHUFFLED[:60]]
    X = pd.DataFrame({"c": pd.Categorical(levels[1:] * 2, levels, ordered=True)})
    X.to_parquet(tmp_path / "t")
    enum = pl.DataFrame({"c": pl.Series(X["c"].tolist(), dtype=pl.Enum(levels))})
    for form in (X, enum, concat_rows([X[:9], X[9:]]), TableFile(tmp_path / "t").scan().read()):
        places = TableEncoder().fit(form).transform(pd.DataFrame({"c": levels}))[:, -1]
        assert_allclose(np.diff(places), places[1] - places[0])
        assert places[1] > places[0]


def test_wide_integers_are_numbers():
    X = pl.LazyFrame({"c": pl.Series([1, 2, 10**25], dtype=pl.Int128), "t": [dt.time(1)] * 3})
    assert TableEncoder().fit(X).uses == {"c": "number", "t": "dropped: the same in every row"}


def test_an_estimator_warns_and_tells_how_it_used_each_column():
    X = pd.DataFrame({"id": N, "x": NOISE, "town": np.resize(["Oslo", "Lima"], 200)})
    with pytest.warns(UserWarning, match="Dropped 'id'"):
        model = AutoRegressor(effort="fast").fit(X, N + NOISE)
    assert model.columns_ == {
        "id": "dropped: an identifier: each row has its own value",
        "x": "number",
        "town": "category with 2 levels",
    }
    assert "Dropped 'id'" in model._summary().warnings[0]
    with pytest.warns(UserWarning, match="Most values of 'town'"):
        model.predict(X.assign(town=N % 2))
    assert not hasattr(AutoRegressor(), "columns_")


@pytest.mark.parametrize("n_levels", [65, 100])
def test_many_levels_are_told_apart_and_the_stated_error_is_true(n_levels):
    random = np.random.default_rng(0)
    level, x = random.integers(n_levels, size=3000), random.uniform(size=3000)
    y = random.normal(size=n_levels)[level] + 5 * x + random.normal(0, 0.1, 3000)
    X = pd.DataFrame({"shop": [f"s{i}" for i in level], "x": x})
    model = AutoRegressor(effort="fast").fit(X[:1000], y[:1000])
    error = np.sqrt(np.mean((model.predict(X[1000:]) - y[1000:]) ** 2))
    lower, upper = model.predict_interval(X[1000:]).T
    assert error < 0.15
    assert model.validation_error_ == pytest.approx(error, rel=0.2)
    assert np.mean((lower < y[1000:]) & (y[1000:] < upper)) > 0.85


@pytest.mark.parametrize(
    "style",
    [
        "%Y.%m.%d.",
        "%Y. %m. %d.",
        "%Y. %m. %d. %H:%M",
        "%Y.%m.%d. %H.%M.%S",
        "%d.%m.%Y.",
        "%d.%m.%y.",
        "%d.%m.%y",
        "%d. %m. %Y. %H:%M:%S",
        "%d.%m.%Y %H.%M",
        "%d.%m.%Y klo %H.%M.%S",
        "%d.%m.%Y, %H:%M Uhr",
        "%d.%b.%Y",
        "%Y. %b. %d.",
        "%Y.%m.",
        "%Y-%m-%d-%H.%M.%S.%f",
        "%d-%b-%y %I.%M.%S.%f %p",
        "%Y年%m月%d日",
        "%Y년 %m월 %d일 %H:%M",
        "%H.%M.%S",
        "%I.%M.%S %p",
    ],
)
def test_dotted_dates_and_times_agree_with_strptime(scan, style):
    moments = pd.to_datetime(np.random.default_rng(0).integers(0, 2 * 10**9, 60), unit="s")
    cells = [moment.strftime(style) for moment in moments.to_pydatetime()]
    expected = [dt.datetime.strptime(cell, style) for cell in cells]
    if "%m" not in style and "%b" not in style:
        expected = [moment - dt.datetime(1900, 1, 1) for moment in expected]
    assert scan(cells).read()["c"].tolist() == expected
    Z = TableEncoder().fit_transform(pd.DataFrame({"c": expected}))
    assert_allclose(TableEncoder().fit_transform(pd.DataFrame({"c": cells})), Z)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["01.02.24", "01.03.24", "01.04.24"], "date"),
        (["10.10.10", "18.00.00", "9.05.00"], "duration"),
        (["1.2.10", "1.13.11", "2.0.1", "2.14.40", "2.15.41"], "category"),
        (["45.20.30", "10.20.30", "62.31.40", "11.25.50", "12.26.51"], "category"),
        (["18.30", "9.15", "12.00"], "number"),
    ],
)
def test_the_whole_column_says_what_dotted_digits_are(scan, cells, kind):
    assert scan(cells).kinds["c"] == kind
