"""Damaged and oversized files end in a result or in one line, and never cost the old output."""

import gzip
import io
import random
import re
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from eigenfit._cli.commands import command
from eigenfit._files import workbook
from eigenfit._storage.container import read_file, write_file

PIECES = [b'"', b",", b"\n", b"\0", b"\xff", b"1e308", b"9" * 400, b""]
COMMANDS = [
    "predict price.model bad --interval 0.9 -o out.csv",
    "predict band.model bad -o out.csv",
    "evaluate price.model bad",
]


def spoilt(content, draw):
    i = draw.randrange(len(content))
    cut, flipped = content[:i], bytes([content[i] ^ 1 << draw.randrange(8)])
    return draw.choice(
        [cut, *(cut + new + content[i + 1 :] for new in (flipped, draw.choice(PIECES)))]
    )


def spoilt_xml(content, draw):
    value = draw.choice(list(re.finditer(rb'(?<==")[^"]+|(?<=>)[^<]+', content)))
    new = draw.choice([b"", b"-1", b"x", b"1e308", b"ZZZ9"])
    return content[: value.start()] + new + content[value.end() :]


def repacked(path, part, change):
    packed = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if part in name else old.read(name))
    return packed.getvalue()


@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet", "xlsx", "sheet1", "workbook.xml"])
def test_damaged_tables(houses, form):
    path = Path("t." + (form if form in ("csv", "csv.gz", "parquet") else "xlsx"))
    write = {".parquet": "to_parquet", ".xlsx": "to_excel"}.get(path.suffix, "to_csv")
    getattr(houses[:12], write)(path, index=False)
    draw, n_refused = random.Random(0), 0
    for line in COMMANDS * 5:
        if path.name.endswith(form):
            Path("bad").write_bytes(spoilt(path.read_bytes(), draw))
        else:
            Path("bad").write_bytes(repacked(path, form, lambda xml: spoilt_xml(xml, draw)))
        Path("out.csv").write_text("prediction\n1\n")
        result = CliRunner().invoke(command, line.split(), catch_exceptions=False)
        if result.exit_code:
            n_refused += 1
            assert re.match(r"Error: .*\bbad\b", result.stderr.splitlines()[-1])
            assert Path("out.csv").read_text() == "prediction\n1\n"
    assert n_refused and not list(Path().glob(".eigenfit-*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: gzip.compress(b"a" * 10**6) * 5000, "a line of more than"),
        (lambda: gzip.compress(b"area\n" + b"1\n" * 99 + b"a" * 10**7), "a line of more than"),
        (lambda: b"a," * 100_001, "the limit is 100,000"),
    ],
    ids=["first line", "later line", "columns"],
)
def test_text_past_a_limit(run, content, message):
    Path("bad").write_bytes(content())
    assert message in run.error("fit", "bad", "--target", "area", "-o", "m")


@pytest.mark.parametrize(
    ("rows", "count", "most_bytes"),
    [
        (b"<row/>", 2_000_000, workbook.MOST_BYTES),
        (b'<row r="2000000000"><c><v>1</v></c></row>', 1, workbook.MOST_BYTES),
        (b'<row r="100000"><c><v>1</v></c></row>', 1, 10**5),
    ],
    ids=["packing", "row number", "cells"],
)
def test_workbooks_past_a_limit(run, houses, monkeypatch, rows, count, most_bytes):
    monkeypatch.setattr(workbook, "MOST_BYTES", most_bytes)
    houses[:9].to_excel("t.xlsx", index=False)
    end = b"</sheetData>"
    Path("bad").write_bytes(
        repacked("t.xlsx", "sheet1", lambda x: x.replace(end, rows * count + end))
    )
    assert "unpacks to more than" in run.error("predict", "price.model", "bad")


@pytest.mark.parametrize(
    "tensor",
    [
        "_record_.importances",
        "_predictor_.calibration.support",
        "_predictor_.function.members[0].estimator.posterior.coef",
    ],
)
def test_a_model_that_would_predict_nan(run, tensor):
    tree, tensors, _ = read_file("price.model")
    name = f"model.{tensor}"
    write_file("bad", tree, tensors | {name: tensors[name] * float("nan")})
    assert "bad is damaged" in run.error("predict", "bad", "houses.csv")
