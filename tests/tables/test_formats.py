"""Headers, encodings, and what is particular to xlsx and Parquet."""

import datetime as dt
import errno
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from eigenfit._atomic import atomic_write
from eigenfit._files import ReadOptions, TableFile, parquet, write_table

pytestmark = pytest.mark.usefixtures("messages_name_flags")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


def read(path, columns=None, **options):
    return TableFile(path, ReadOptions(**options)).scan(columns).read()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    "text",
    [
        "5,3,8\n1,2,0\n",
        "1,1,0\n0,1,1\n",
        "5.1,3.5,setosa\n4.9,3.0,setosa\n",
        "39,State,7751\n50,Self,8331\n",
        "p,x,s\ne,x,y\np,b,s\n",
    ],
)
def test_a_file_without_a_header(path, text):
    path.write_text(text)
    with pytest.raises(ValueError, match=r"line 1.*--no-header"):
        read(path)
    frame = read(path, no_header=True)
    assert (list(frame), len(frame)) == (["1", "2", "3"], text.count("\n"))
    workbook(line.split(",") for line in text.split()).save(path)
    pd.testing.assert_frame_equal(read(path, no_header=True), frame)


@pytest.mark.parametrize("header", ["0,1,2", "land,2019,2021", "400,410,420", "Red,Blue,Green"])
def test_headers_that_are_somewhat_like_data(path, header):
    path.write_text(f"{header}\nRed,Blue,\nRed,,Green\n")
    table = TableFile(path).scan()
    assert list(table.kinds) == header.split(",")
    assert ["--no-header" in note for note in table.notes] == [True] * header[0].isdigit()


def test_repeated_names_are_numbered_unless_one_is_asked_for(path):
    path.write_text("a,b,a,a (2)\n1,2,3,4\n")
    table = TableFile(path).scan()
    assert table.read().iloc[0].to_dict() == {"a (1)": 1, "b": 2, "a (3)": 3, "a (2)": 4}
    assert "Numbered the columns named 'a'" in table.notes[0]
    with pytest.raises(ValueError, match=r"more than one column named 'a'.*'a \(3\)'"):
        TableFile(path).find("a")


def test_a_long_cell_and_quotes_across_blocks(path):
    path.write_text(f'a,b\n"{"x" * 200_000}",1\n"y\nz",2\nw,3\n')
    assert read(path)["a"].map(len).astype(int).to_dict() == {2: 200_000, 3: 3, 5: 1}


@pytest.mark.parametrize("saved", [b"", b"0"])
def test_formulas_without_a_value_are_refused(path, tmp_path, saved):
    workbook([["a", "b"], [1, "=A2*2"], [2, "=A3*2"]]).save(tmp_path / "first")
    with zipfile.ZipFile(tmp_path / "first") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%s</v>" % saved, old.read(name)))
    with pytest.raises(ValueError, match="row 2, column 'b': the formula has no saved value"):
        read(path)
    assert read(path, ["a"])["a"].tolist() == [1, 2]


def test_merged_cells_are_filled(path):
    book = workbook([["town", "a", "b"], ["Oslo", 1, 5], [None, 7], ["Lima", 2, 4]])
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("B3:C3")
    book.save(path)
    assert read(path).to_numpy().tolist() == [["Oslo", 1, 5], ["Oslo", 7, 7], ["Lima", 2, 4]]


def test_day_numbers_of_a_1904_workbook_and_long_durations(path):
    long = dt.timedelta(hours=36)
    book = workbook([["day", "time"], [dt.date(2024, 1, 2), long], [45292 - 1462, long]])
    book.epoch = CALENDAR_MAC_1904
    book.save(path)
    assert read(path).to_numpy().tolist() == [[dt.datetime(2024, 1, d), long] for d in (2, 1)]


def test_long_identifiers_are_written_to_xlsx_as_text(tmp_path):
    write_table([{"id": [1234567890123456789], "n": [12]}], tmp_path / "o.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "o.xlsx").active[2]
    assert [cell.value for cell in cells] == ["1234567890123456789", 12]


def test_parquet_times_of_every_type(path):
    far = dt.datetime(9999, 12, 31)
    pq.write_table(
        pa.table({"t": [far]}), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read(path)["t"].tolist() == [far]
    zoned = pd.to_datetime(["2020-01-01 09:00+05:30"])
    frame = {"t": pd.period_range("2020-01", periods=1, freq="M"), "z": zoned}
    pd.DataFrame(frame | {"bin": pd.interval_range(0, 1)}).to_parquet(path)
    assert read(path).iloc[0].tolist() == [dt.datetime(2020, 1, 1), zoned[0], "(0, 1]"]


def test_a_struct_is_refused_by_name(path):
    pq.write_table(pa.table({"s": [{"day": dt.date(9999, 12, 31)}], "x": [1]}), path)
    with pytest.raises(ValueError, match="--drop 's'"):
        read(path)
    assert read(path, ["x"]).shape == (1, 1)


def test_folders_above_a_table_are_no_columns_and_logs_are_refused(path):
    (part := path / "year=2024").mkdir(parents=True)
    pd.DataFrame({"x": [1]}).to_parquet(part / "a.parquet")
    assert [list(read(p)) for p in (part / "a.parquet", part, path)] == [["x"]] * 2 + [
        ["x", "year"]
    ]
    (path / "_delta_log").mkdir()
    for folder in (path, part):
        with pytest.raises(ValueError, match="Delta Lake"):
            read(folder)


@pytest.mark.parametrize("encoding", ["dictionary", "delta", "zeros"])
def test_parquet_that_unpacks_too_far_is_refused(path, monkeypatch, encoding):
    monkeypatch.setattr(parquet, "MOST_BYTES", 1 << 20)
    cells = np.zeros(10**6) if encoding == "zeros" else ["x" * 20_000] * 1000
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    options = delta if encoding == "delta" else {}
    pq.write_table(pa.table({"c": cells}), path, compression="zstd", **options)
    with pytest.raises(ValueError, match="unpacks to more than"):
        read(path)


def test_a_full_disk_names_the_file(path):
    with pytest.raises(OSError, match="table") as caught, atomic_write(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(path)


def test_a_workbook_with_dates_before_1900(path):
    days = [dt.datetime(1749, 1, 1), dt.datetime(1899, 6, 30), dt.datetime(1950, 3, 1)]
    workbook([["day"], *([day] for day in days)]).save(path)
    assert read(path)["day"].tolist() == days
