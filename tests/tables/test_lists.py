"""Columns that hold lists of numbers, and categories that come with an order."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.stats import zscore

from eigenfit._columns import TableEncoder, as_table, concat_rows
from eigenfit._files import TableFile

pytestmark = pytest.mark.usefixtures("messages_name_flags")

ROWS = np.random.default_rng(0).normal(3, np.arange(1, 13), (30, 12)).round(3)
FORMS = {
    "lists": pd.DataFrame({"c": ROWS.tolist()}),
    "arrays": pd.DataFrame({"c": list(ROWS)}),
    "json": pd.DataFrame({"c": map(json.dumps, ROWS.tolist())}),
    "printed": pd.DataFrame({"c": map(str, ROWS)}),
    "scalars": pd.DataFrame({"c": [str(list(row)) for row in ROWS]}),
    "arrow": pa.table({"c": ROWS.tolist()}),
    "polars list": pl.DataFrame({"c": ROWS.tolist()}),
    "polars array": pl.DataFrame({"c": ROWS}),
}


def column(cells):
    return pd.DataFrame({"c": cells})


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_one_length_gives_a_column_a_position(form, coded):
    assert_allclose(TableEncoder(coded=coded).fit_transform(FORMS[form]), zscore(ROWS))


def test_an_embedding_keeps_its_distances():
    rows = np.c_[ROWS, ROWS**2, np.sin(ROWS), np.ones(30)]
    expected = (rows - rows.mean(axis=0)) * np.sqrt(8 / rows.var(axis=0).sum())
    assert_allclose(TableEncoder().fit_transform(column(list(rows))), expected)


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_a_file_reads_as_its_frame(ending, tmp_path):
    X = column([*ROWS.tolist(), None, [], [None, *ROWS[0, 1:].tolist()]]).assign(n=1)
    write = {"csv": X.to_csv, "parquet": X.to_parquet, "xlsx": X.to_excel}[ending]
    write(path := tmp_path / f"t.{ending}", index=False)
    table, expected = TableFile(path).scan(), TableEncoder().fit_transform(X)
    assert_allclose(TableEncoder().fit_transform(table.read()), expected)
    assert_allclose(TableEncoder().fit_transform(concat_rows(list(table))), expected)
    assert expected[:, -1].tolist() == [0] * 30 + [1] * 3
    assert not expected[30:32, :-1].any() and expected[32, 0] == 0


def test_varying_lengths_give_summaries():
    lists = [row[: 1 + i % 7] for i, row in enumerate(ROWS)]
    plain = [[len(x), x.mean(), x.std(), x.min(), x.max(), x[-1]] for x in lists]
    expected = TableEncoder().fit_transform(plain)
    assert_allclose(TableEncoder().fit_transform(column(lists)), expected, atol=1e-12)


def test_one_odd_length_gets_a_warning():
    [warning] = TableEncoder().fit(column([*ROWS, [1.0]])).warnings
    assert "Most lists in 'c' have 12 numbers" in warning


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1, 2], "has 2 numbers, but 12 in training"),
        ([np.inf] * 12, "holds infinity"),
        ("[1, 2, ..., 12]", "not a flat list"),
        ("[1,5 2,5]", "not a flat list"),
        (3.0, "not a flat list"),
    ],
)
def test_a_bad_cell_is_named(cell, message):
    with pytest.raises(ValueError, match=f"Column 'c', row 1: .*{message}"):
        TableEncoder().fit(FORMS["lists"]).transform(column([ROWS[0], cell]))


def test_a_stray_cell_in_a_file_is_named(tmp_path):
    column([*ROWS.tolist(), "failed"]).assign(n=1).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=r"line 32.*'failed' is not a flat list.*--na-values"):
        TableFile(tmp_path / "t.csv").scan()


def test_a_few_bins_in_brackets_are_categories():
    assert TableEncoder().fit(column(["[0, 9]", "[10, 19]"] * 9)).kinds == {"c": "category"}


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "batch", "parts", "parquet"])
def test_an_order_of_levels_is_used(form, coded, tmp_path):
    levels, places = ["low", "mid", "high", "top"], np.array([2, 0, 3, 1, 0, 0])
    X = column(pd.Categorical.from_codes(places, levels, ordered=True))
    enum = pl.DataFrame({"c": X["c"].tolist()}, {"c": pl.Enum(levels)})
    X.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    X = {
        "pandas": X,
        "polars": enum,
        "arrow": pa.table(X),
        "batch": pa.record_batch(X),
        "parts": concat_rows([as_table(enum[:2]), as_table(enum[2:])]),
        "parquet": TableFile(tmp_path / "t.parquet").scan().read(),
    }[form]
    Z = TableEncoder(coded=coded).fit_transform(X)
    assert_allclose(np.corrcoef(Z[:, -1], places)[0, 1], 1)
