import csv
import os
import stat
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from eigenfit._atomic import atomic_write
from eigenfit._files import TableFile, write_table

RISKY = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
SAFE = ["-2.5", "-1,5", "-", 'say "hi"', "a;=1", "two\nlines"]


@pytest.mark.parametrize("name", ["o.csv", "o.TSV", "o.csv.gz", "o.parquet", "o.xlsx"])
def test_batches_come_back_in_order(name, tmp_path):
    frame = pd.DataFrame({"x": [-0.1, np.nan, 2.5e-30], "word": ["é", "b,c", None]})
    write_table([frame[:2], frame[:0], frame[2:]], tmp_path / name)
    back = TableFile(tmp_path / name).scan().read()
    assert back["x"].iloc[[0, -1]].tolist() == [-0.1, 2.5e-30]
    assert back["word"].fillna("é").tolist() == ["é", "b,c", "é"]


def test_csv_cells_cannot_become_formulas(capsys):
    write_table([{"=name": RISKY + SAFE, "x": np.full(12, -1.5)}])
    rows = list(csv.reader(capsys.readouterr().out.splitlines(keepends=True)))
    assert [row[0] for row in rows] == ["'=name", *("'" + cell for cell in RISKY), *SAFE]
    assert {row[1] for row in rows[1:]} == {"-1.5"}


def test_xlsx_cells_are_stored_as_text(tmp_path):
    write_table([{"=name": [*RISKY, "a\x1bb"], "x": np.full(7, -1.5)}], tmp_path / "o.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "o.xlsx").active
    assert [cell.value for cell in sheet["A"]] == ["=name", *RISKY, "a\ufffdb"]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert sheet["B2"].value == -1.5


def test_a_lone_missing_value_keeps_its_row(tmp_path):
    write_table([{"x": np.array([1.0, np.nan])}], tmp_path / "o.csv")
    assert len(TableFile(tmp_path / "o.csv").scan().read()) == 2


@pytest.mark.parametrize("name", ["o.csv", "o.csv.gz", "o.parquet", "o.xlsx"])
def test_an_interruption_leaves_the_old_file(name, tmp_path):
    def batches():
        yield {"x": np.ones(3)}
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(batches(), tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


def test_unwritable_paths_are_named(tmp_path):
    for path, message in ((tmp_path / "no/o.csv", "folder does not exist"), (tmp_path, "a folder")):
        with pytest.raises(OSError, match=message):
            write_table([{"x": [1]}], path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_permissions_and_links_survive(tmp_path):
    target, link, plain = tmp_path / "target", tmp_path / "link", tmp_path / "plain"
    plain.touch()
    with atomic_write(target):
        pass
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o600)
    link.symlink_to(target)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o600)


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout")
def test_redirected_standard_output_is_not_replaced(tmp_path):
    code = "from eigenfit._atomic import *\nwith atomic_write('/dev/stdout') as f: f.write(b'new')"
    (tmp_path / "log").write_text("old ")
    with open(tmp_path / "log", "ab") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "old new"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("exists", [False, True])
def test_a_private_file_is_never_open_to_others(tmp_path, exists):
    target = tmp_path / "target"
    if exists:
        target.touch()
        target.chmod(0o666)
    with atomic_write(target, private=True):
        [temporary] = set(tmp_path.iterdir()) - {target}
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
