import csv
import datetime as dt
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from eigenfit._columns import TableEncoder
from eigenfit._files import ReadOptions, TableFile, delimited
from eigenfit._files import table as table_module

pytestmark = pytest.mark.usefixtures("messages_name_flags")

CLEAN = "city,price,sold\nZürich,1250.5,2021-03-14\nOslo,-3.25,2021-04-02\nOslo,,2022-11-25\n"
EXPECTED = {
    "city": ["Zürich", "Oslo", "Oslo"],
    "price": [1250.5, -3.25, None],
    "sold": [dt.datetime(2021, 3, 14), dt.datetime(2021, 4, 2), dt.datetime(2022, 11, 25)],
}
SEMICOLONS = CLEAN.replace(",", ";")
FORMS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1250", "1\u202f250"),
    "money": CLEAN.replace("1250.5", '"$1,250.50"').replace("-3.25", "($3.25)"),
    "units": CLEAN.replace("1250.5", "1250.5 kg").replace("-3.25", "−3.25kg"),
    "percent": CLEAN.replace("1250.5", "125050%").replace("-3.25", "-325 %"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Sales, by city\n\n" + CLEAN,
    "title over semicolons": "Sales, by city\n" + SEMICOLONS.replace(".", ","),
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "comments": "# by city, price, date\n# draft\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\nOslo", "\n\n  \n,,\nOslo") + "\n\n",
    "spaces": CLEAN.replace(",", " , ").replace("-3.25 ", '"-3.25"'),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters in rows": CLEAN.replace("\n", ",\n").replace("sold,", "sold"),
    "letter case": CLEAN.replace("Oslo,,", "oslo,,"),
    "totals": CLEAN + "Total,1247.25,\n",
    "day first": CLEAN.replace("2021-03-14", "14/03/2021").replace("2021-04-02", "2/4/21"),
    "month first": CLEAN.replace("2021-03-14", "3/14/2021").replace("2021-04-02", "4/2/2021"),
    "month names": CLEAN.replace("2021-03-14", "14-Mar-21").replace("2021-04-02", "April 2 2021"),
    "dots": CLEAN.replace("2021-04-02", "02.04.2021 12:00 AM"),
} | {word: CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "#N/A", "?", "NaN", "-")}


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.dat"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read_table(path, options=None):
    return TableFile(path, options).scan().read()


def cells(frame):
    return {name: [None if pd.isna(v) else v for v in frame[name]] for name in frame}


@pytest.mark.parametrize("block_size", [1, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_as_the_clean_file(form, block_size, save, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block_size)
    assert cells(read_table(save(FORMS[form]))) == EXPECTED


def test_parquet_files_and_folders(tmp_path):
    frame = pd.DataFrame(EXPECTED)
    frame.set_axis([5, 3, 9]).to_parquet(tmp_path / "one")
    assert cells(read_table(tmp_path / "one")) == EXPECTED
    frame.to_parquet(tmp_path / "parts", partition_cols=["city"], index=False)
    assert cells(read_table(tmp_path / "parts").sort_values("sold")) == EXPECTED
    (tmp_path / "mixed").mkdir()
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "mixed/a.parquet")
    pd.DataFrame({"x": [1.5]}).to_parquet(tmp_path / "mixed/b.parquet")
    assert cells(read_table(tmp_path / "mixed")) == {"x": [1, 1.5]}


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in (["Sales"], [], list(EXPECTED), [], *zip(*EXPECTED.values(), strict=True)):
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    table = TableFile(path, ReadOptions(decimal=",")).scan()
    assert cells(table.read()) == EXPECTED
    assert (table.read().index.tolist(), table.n_empty_rows) == ([5, 6, 7], 1)
    assert "'Data'" in table.notes[0]
    assert TableFile(path, ReadOptions(sheet="1")).columns == ["Read me"]
    with pytest.raises(ValueError, match=r"no sheet 'x'.*'Data'"):
        TableFile(path, ReadOptions(sheet="x"))


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a;b\n1.234;x\n", "line 2, column 'a'.*--decimal", {"decimal": ","}, [1234]),
        ("a\tb\n1,234\tx\n", "line 2, column 'a'.*--decimal", {"decimal": ","}, [1.234]),
        ("a\n01/02/2024\n", "--date-order", {"date_order": "mdy"}, [dt.datetime(2024, 1, 2)]),
        ("a\n1\n2\n3\nx\n", "line 5.*'x'.*--categorical", {"categorical": ["A"]}, list("123x")),
        ("0.5,1.5\n1,2\n", "looks like data.*--skip-rows 0", {"skip_rows": 0}, [1]),
    ],
)
def test_an_option_settles_what_is_ambiguous(content, message, options, expected, save):
    with pytest.raises(ValueError, match=message):
        read_table(save(content))
    column = read_table(save(content), ReadOptions(**options)).iloc[:, 0].tolist()
    assert column == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"a": 1, "b": 2}\n', "JSON"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: 3 cells"),
        ("a,b\n1,2\n\n3\n6,7\n", "line 4: 1 cell"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2: a quote"),
        ("a,b\n" + "1,x\n" * 99 + '1,"x\n2,y\n3,"z\n', "line 101: a quote"),
        ("a,b\n1,2\n-inf,3\n", "line 3, column 'a'.*infinity"),
        ("a;b\n1,5;x\n2,5;x\n3.5;x\n", "line 4.*decimal comma"),
        ("a\n10%\n20%\n30%\n40\n", "line 5.*'%'"),
        ("a\n1 mW\n2 mw\n3 mW\n4 MW\n", "line 5.*'4 MW'"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("a\n13/01/2024\n14/01/2024\n01/15/2024\n", "line 4.*day first"),
        ("a\n" + "2024-01-31\n" * 5 + "2024-02-30\n", "line 7.*not a date"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "incomplete gzip"),
        (b"PK\x03\x04 and no more", "damaged workbook"),
        (b"PAR1\x15 and no more", "Parquet"),
        (bytes(range(256)) * 9 + b"x", "--encoding"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_files_get_one_line_that_names_the_file(content, message, save):
    with pytest.raises(ValueError, match=f"table.dat.*{message}") as caught:
        read_table(save(content))
    assert "\n" not in str(caught.value)


def test_late_surprises_are_seen_before_the_first_batch(save, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 1 << 15)
    text = "n,word\n" + "".join(f"{i},plain\n" for i in range(20_000))
    table = TableFile(save((text + "1.5,café\n").encode("cp1252"))).scan()
    batches = list(table)
    assert len(batches) > 3
    assert sum(map(len, table)) == table.n_rows == 20_001
    assert all(batch["n"].dtype == np.float64 for batch in batches)
    assert batches[-1].iloc[-1].tolist() == [1.5, "café"]
    with pytest.raises(ValueError, match="line 20002, column 'n': 'oops'"):
        TableFile(save(text + "oops,plain\n")).scan()


@pytest.mark.parametrize("word", ["É", "½ −3", "€12", "Москва"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_sample_of_any_length_shows_the_encoding(save, monkeypatch, word, encoding):
    path = save(("a,b\n" + f"#N/A,x {word}\n" * 9).encode(encoding))
    for size in range(40, 70, 2):
        monkeypatch.setattr(delimited, "_SAMPLE_BYTES", size)
        assert set(read_table(path)["b"]) == {f"x {word}"}


def test_windows_text_beyond_the_sample_names_the_option(save, monkeypatch):
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 20)
    with pytest.raises(ValueError, match=r"not UTF-8 text throughout.*--encoding"):
        read_table(save(("a\n" * 20 + "café\n").encode("cp1252")))


def test_alike_spellings_are_merged_only_with_a_note(save):
    path = save("town,gene,ok\nOslo,AA,y\nOslo,Aa,Y\nOSLO,aa,y\nLima,aa,n\n")
    table = TableFile(path).scan()
    assert table.read().nunique().tolist() == [2, 3, 2]
    assert "--categorical 'town' keeps them apart" in table.notes[0]
    assert "Kept 'aa' and 'AA' in 'gene' apart" in table.notes[1]
    assert read_table(path, ReadOptions(categorical=["town"]))["town"].nunique() == 3


def test_a_last_row_of_average_quality_is_data(save):
    assert len(read_table(save("quality,x\ngood,1\npoor,2\naverage,3\n"))) == 3


def test_one_column(save):
    table = TableFile(save('x\n1,5\n\n2,5\n""\n\n')).scan()
    assert (cells(table.read()), table.n_empty_rows) == ({"x": [1.5, None, 2.5, None]}, 1)
    assert cells(read_table(save("full name\nAnn Lee\n"))) == {"full name": ["Ann Lee"]}


def test_a_blank_name_and_version_numbers(save):
    frame = read_table(save("a,,c\nx,y,1.2.10\nx,z,1.3.11\n"))
    assert cells(frame) == {"a": ["x", "x"], "Unnamed: 1": ["y", "z"], "c": ["1.2.10", "1.3.11"]}


def test_na_is_a_category_among_codes(save):
    frame = read_table(save("region,colour\nNA,NA\nEU,red\n#N/A,blue\n"))
    assert cells(frame) == {"region": ["NA", "EU", None], "colour": [None, "red", "blue"]}


def test_original_text_and_skipped_rows(save):
    table = TableFile(save("ID;x\n007;1,50\n\n;\nNA;2\n")).scan(["X"])
    [(frame, text)] = table.with_text(["id", "x"])
    assert cells(frame) == {"X": [1.5, 2]}
    assert cells(text) == {"id": ["007", "NA"], "x": ["1,50", "2"]}
    assert (frame.index.tolist(), table.n_empty_rows) == ([2, 5], 2)


def test_a_header_alone_is_an_empty_table(save):
    table = TableFile(save("a,b\n")).scan(kinds={"a": "date", "b": "category"})
    assert (table.n_rows, list(table), table.read().shape) == (0, [], (0, 2))


def test_prediction_files_saved_differently(save, tmp_path):
    text = "code,x,day,ok\n01,1.5,2024-01-13,yes\n02,4,2024-03-01,no\nA,9,2024-02-07,no\nB,2,,no\n"
    training = read_table(save(text))
    encoder = TableEncoder().fit(training)
    row = pd.DataFrame({"ok": [True], "day": [dt.date(2024, 1, 13)], "x": [1.5], "code": [1.0]})
    row.to_parquet(tmp_path / "row.parquet")
    row.to_excel(tmp_path / "row.xlsx", index=False)
    typed = save("X;Code;OK;Day\n1,5;1;WAHR;13.01.2024\n")
    for path in (typed, tmp_path / "row.parquet", tmp_path / "row.xlsx"):
        frame = TableFile(path).scan(list(encoder.kinds), encoder.kinds).read()
        assert_array_equal(encoder.transform(frame), encoder.transform(training)[:1])


def test_excel_serials_are_dates_among_dates_or_where_dates_are_expected(save):
    table = TableFile(save("day;n\n2024-01-13;1\n45304,5;1\n45292;1\n")).scan()
    expected = [dt.datetime(2024, 1, 13), dt.datetime(2024, 1, 13, 12), dt.datetime(2024, 1, 1)]
    assert table.read()["day"].tolist() == expected
    assert "2 numbers in 'day' as Excel's dates" in table.notes[0]
    file = TableFile(save("day\n45304\n"))
    assert file.scan(kinds={"day": "date"}).read()["day"].tolist() == expected[:1]
    assert file.scan().kinds == {"day": "number"}
    with pytest.raises(ValueError, match=r"'99999' is not a date.*date format\)\.$"):
        TableFile(save("day\n" + "2024-01-13\n" * 5 + "99999\n")).scan()
    with pytest.raises(ValueError, match="'2024-01-13' is not a number"):
        TableFile(save("price\n" + "45304\n" * 20 + "2024-01-13\n")).scan()


def test_a_currency_is_a_unit_that_some_cells_may_lack(save):
    table = TableFile(save("a,b\n$5,1 EUR\n7,€2\n8,3 €\n9,4\nUSD 4,0\n")).scan()
    assert table.units == {"a": "$", "b": "€"}
    assert cells(table.read()) == {"a": [5, 7, 8, 9, 4], "b": [1, 2, 3, 4, 0]}
    for signs in ("$$$¥", "$€£¥"):
        with pytest.raises(ValueError, match="Convert the column to one unit"):
            read_table(save("a\n" + "".join(f"{signs[i % 4]}{i}\n" for i in range(40))))


def test_a_frame_must_have_the_unit_of_training():
    encoder = TableEncoder().fit(pd.DataFrame({"w": ["1 kg", "5 kg"]}))
    assert_array_equal(*(encoder.transform(pd.DataFrame({"w": [w]})) for w in ("2 KG", 2)))
    with pytest.raises(ValueError, match="the unit is 'lb', but was 'kg' in training"):
        encoder.transform(pd.DataFrame({"w": ["2 lb"]}))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.text('ab ,;"\n', max_size=6), st.floats(-1e9, 1e9)), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([1, 20, 1000]),
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, rows, delimiter, block_size):
    stream = io.StringIO()
    rows = [(f"a{text}", number) for text, number in rows]
    csv.writer(stream, delimiter=delimiter).writerows([("text", "number"), *rows])
    path = tmp_path_factory.getbasetemp() / "random.csv"
    path.write_bytes(stream.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_SIZE", block_size)
        parts = list(TableFile(path, ReadOptions(decimal=".")).scan(["number"]).with_text(["text"]))
    assert [t for _, text in parts for t in text["text"]] == [text for text, _ in rows]
    assert [x for frame, _ in parts for x in frame["number"]] == [number for _, number in rows]


@pytest.mark.parametrize(
    "style",
    ["%Y/%m/%d %H:%M:%S", "%d/%m/%Y %I:%M:%S %p", "%m-%d-%y %H:%M:%S", "%d %B %Y, %H:%M:%S"],
)
def test_dates_agree_with_strftime(style, save):
    times = pd.to_datetime(np.random.default_rng(0).integers(0, 2 * 10**9, 300), unit="s")
    frame = read_table(save("t;n\n" + "".join(f"{t:{style}};1\n" for t in times)))
    assert frame["t"].tolist() == times.tolist()


def test_offsets_and_durations(save):
    frame = read_table(save("t,d\n2024-01-01T05:30+05:30,1:30\n2024-01-01 00:00Z,2 days 0:00:01\n"))
    assert frame["t"].tolist() == [pd.Timestamp("2024-01-01", tz="UTC")] * 2
    assert_allclose(frame["d"].dt.total_seconds(), [5400, 172_801])


def test_one_column_settles_the_convention_for_the_others(save):
    frame = read_table(save("a;b;c;d\n1.234;0,5;01/02/2024;01/31/2024\n"))
    assert frame.iloc[0, :3].tolist() == [1234, 0.5, dt.datetime(2024, 1, 2)]


@pytest.mark.parametrize("block_size", [1, 30, 1 << 20])
def test_lines_are_counted_through_blank_rows_and_long_cells(save, monkeypatch, block_size):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block_size)
    text = 'n,word\n2,a\n\n4,"b\n\nc"\n7,5" pipe\n , \n9, "d, e"\n10,f,\n11,"g, ""h"""\n\n'
    table = TableFile(save(text)).scan()
    frame = table.read()
    assert frame.index.tolist() == frame["n"].tolist() == [2, 4, 7, 9, 10, 11]
    assert frame["word"].tolist() == ["a", "b\n\nc", '5" pipe', "d, e", "f", 'g, "h"']
    assert table.n_empty_rows == 3


@pytest.mark.parametrize("form", ["clean", "money", "totals", "empty rows", "letter case"])
def test_a_small_file_is_read_once_and_a_large_one_again(form, save, monkeypatch):
    path = save(FORMS[form])
    small = TableFile(path).scan()
    monkeypatch.setattr(table_module, "MOST_KEPT_BYTES", 10)
    large = TableFile(path).scan()
    assert cells(large.read()) == EXPECTED
    path.unlink()
    assert cells(small.read()) == EXPECTED
    with pytest.raises(FileNotFoundError):
        large.read()
