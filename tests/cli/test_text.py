"""Free text and lists, from a file to predictions and a report."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import eigenfit

FIT = ["fit", "t.csv", "--target", "price", "--kernel", "linear", "-o", "m"]


@pytest.fixture
def table(houses):
    table = houses[["price"]].assign(
        notes="a " + houses["band"] + " house in " + houses["town"] + ", ref " + houses["id"],
        tags=houses["band"] + "|<b>" + houses["id"],
        sizes=houses[["area", "rooms"]].to_numpy().tolist(),
    )
    table.to_csv("t.csv", index=False)
    return table


def kinds(summary):
    return [column["kind"] for column in summary["columns"]]


@pytest.mark.usefixtures("blank_charts")
def test_text_is_guessed_or_named(run, table):
    assert "--text 'tags'" in run(*FIT).stderr
    assert kinds(run.json(*FIT, "--categorical", "notes")) == ["dropped", "dropped", "list"]
    assert kinds(run.json(*FIT, "--text", "tags", "--report", "p.html")) == ["text", "text", "list"]
    assert "one common word" in Path("p.html").read_text(encoding="utf-8")
    found = run.table("predict", "m", "t.csv")["prediction"]
    assert_allclose(found, eigenfit.load("m").predict(table))
    assert (found - table["price"]).std() < 15  # The noise is 12, and the town adds 60.

    table[:2].assign(notes="sehr gut").to_csv("new.csv", index=False)
    assert "only words that are new to the model in 2 rows" in run("predict", "m", "new.csv").stderr
    table[:2].assign(sizes="[1]").to_csv("new.csv", index=False)
    assert "1 number, but 2 in training" in run.error("predict", "m", "new.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--text", "price"], "both name 'price'"),
        (["--text", "tags", "--categorical", "tags"], "both name 'tags'"),
        (["--text", "note"], "Did you mean 'notes'"),
        (["--target", "sizes"], "--target needs one value in a row"),
    ],
)
def test_mistakes(run, table, options, message):
    assert message in run.error(*FIT, *options)
