import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def parts(houses):
    """Twelve Parquet files, one of them empty, with some targets missing or spelled otherwise."""
    table = houses.assign(w=np.arange(120) % 5, agent=[f"a{i % 12}" for i in range(120)])
    table.loc[3, "price"], table.loc[4, "band"] = np.nan, "n/a"
    table.loc[5, "band"] = table.loc[5, "band"].upper()
    Path("parts").mkdir()
    ends = [0, 0, *range(20, 121, 10)]
    for number in range(12):
        table[ends[number] : ends[number + 1]].to_parquet(f"parts/part.{number}.parquet")
    return "parts"


@pytest.fixture(scope="module")
def address(quick_workers):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize(
    "options",
    [
        ["--target", "price", "--drop", "band", "--weight", "w", "--group", "agent"],
        ["--target", "band", "--drop", "price,w,agent", "--categorical", "rooms"],
    ],
)
@pytest.mark.usefixtures("short_fit")
def test_a_cluster_gives_the_local_result(run, parts, address, options):
    local = run.json("fit", parts, *options, "--effort", "fast", "-o", "local")
    remote = run.json("fit", parts, *options, "--effort", "fast", "-o", "m", "--scheduler", address)
    for key in ("rows_used", "rows_skipped", "classes"):
        assert remote[key] == local[key]
    found = run.table("predict", "m", parts, "--keep", "id", "--scheduler", address)
    pd.testing.assert_frame_equal(found, run.table("predict", "local", parts, "--keep", "id"))
    assert found["id"].tolist() == list(range(120))


def test_a_cluster_reads_the_parts_and_types_that_were_checked(run, houses, address):
    for year, name in ((2023, "a.parquet"), (2024, "b")):
        Path(f"t/year={year}").mkdir(parents=True)
        houses[["area", "price"]][year % 2 :: 2].to_parquet(f"t/year={year}/{name}")
    options = ["--target", "price", "--kernel", "linear", "-o", "m", "--scheduler", address]
    assert [c["kind"] for c in run.json("fit", "t", *options)["columns"]] == ["number"] * 2
    assert len(run.table("predict", "m", "t", "--scheduler", address)) == 120
    houses[["price"]].assign(tags=[["a"]] * 120).to_parquet("lists")
    assert "--drop 'tags'" in run.error("fit", "lists", *options)


def test_a_cluster_reads_text_and_lists(run, houses, address):
    notes = houses["band"] + " house " + houses["id"]
    sizes = [[area, rooms] for area, rooms in zip(houses["area"], houses["rooms"], strict=True)]
    Path("t").mkdir()
    for part in (0, 1):
        houses[["price"]].assign(notes=notes, sizes=sizes)[part::2].to_parquet(f"t/{part}.parquet")
    options = ["--target", "price", "--text", "notes", "--kernel", "linear"]
    run("fit", "t", *options, "-o", "local")
    found = run.json("fit", "t", *options, "-o", "m", "--scheduler", address)
    assert [column["kind"] for column in found["columns"]] == ["text", "list"]
    pd.testing.assert_frame_equal(
        run.table("predict", "m", "t", "--scheduler", address), run.table("predict", "local", "t")
    )


def test_without_dask(run, parts, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.dataframe", None)
    arguments = ["predict", "price.model", parts, "--scheduler", "127.0.0.1"]
    assert "eigenfit[dask]" in run.error(*arguments)
