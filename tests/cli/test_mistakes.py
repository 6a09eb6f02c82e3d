"""Mistakes, interruptions and closed pipes."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from eigenfit import SpectralRegressor
from eigenfit._cli.commands import command
from eigenfit._selection import SELECTIONS
from eigenfit.filters._names import FILTERS
from eigenfit.kernels._names import KERNELS

FIT = "fit houses.csv -o price.model --target"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} prise", "no column 'prise'. Did you mean 'price'?"),
        (f"{FIT} price --drop band,twon", "Did you mean 'town'?"),
        (f"{FIT} price --drop price", "cannot be dropped"),
        (f"{FIT} price --drop id,area,rooms,town,sold,band", "no column to predict"),
        (f"{FIT} price --weight price", "must be different columns"),
        (f"{FIT} price --weight town", "line 2, column 'town'"),
        (f"{FIT} price --time town", "--time needs dates or numbers"),
        (f"{FIT} price --time sold --group town", "Give only one"),
        (f"{FIT} price --kernel matren", "Did you mean 'matern'?"),
        (f"{FIT} price --kernel rbf --effort fast", "--effort is for the automatic model"),
        (f"{FIT} price --reg much", "--reg"),
        (f"{FIT} price --reg -1", "--reg"),
        (f"{FIT} price --filter cutoff --selection loo", "Use --selection cv or --selection gcv"),
        (f"{FIT} price --selection gcv --group town", "--selection gcv treats rows"),
        (f"{FIT} sample_weight", "no column 'sample_weight'"),
        (f"{FIT} price --device gpu", "--device must be one of"),
        (f"{FIT} price --task classification", "too many for classes"),
        (f"{FIT} price --encoding klingon", "klingon"),
        (f"{FIT} price --report nowhere/page.html", "its folder does not exist"),
        (f"{FIT} price --report price.model", "also another output"),
        (f"{FIT} price --scheduler 127.0.0.1", "needs a folder of Parquet files"),
        (f"{FIT} town --task regression", "line 2, column 'town'"),
        (f"{FIT} sold", "holds dates"),
        ("fit houses.csv --target price", "Missing option '-o'"),
        ("fit houses.csv --target price -o houses.csv", "also an input"),
        ("fit nothing.csv --target price -o m", "nothing.csv does not exist"),
        ("fit price.model --target price -o m", "price.model"),
        ("predict houses.csv price.model", "houses.csv is not an eigenfit model file"),
        ("predict price.model houses.csv -o houses.csv", "also an input"),
        ("predict price.model houses.csv --interval 90", "--interval"),
        ("predict price.model houses.csv --interval nan", "between 0 and 1"),
        ("predict band.model houses.csv --interval 0.9", "--interval is for regression"),
        ("predict price.model -", "cannot be piped in"),
        ("evaluate price.model houses.csv --target area", "is an input of the model"),
        ("evaluate band.model houses.csv --target id", "No target is one of the model's classes"),
        ("report price.model -o -", "no name for the file"),
        ("report price.model -o .", "it is a folder"),
        ("certify houses.csv --target band --y-range 0 1", "--y-range is for regression"),
        ("fti", "No such command"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run.error(*line.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,y\n", [], "a header but no rows"),
        ("a,y\n1,\n2,\n", [], "No row of t.csv has a value of 'y'"),
        ("a,y\n1,2\n2,1e308\n", [], "line 3, column 'y': the target is too large"),
        ("a,y\n1,x\n2,x\n", [], "is 'x' in every row"),
        ("a,w,y\n1,1,2\n2,-1,3\n", ["--weight", "w"], "line 3, column 'w': the weight is negative"),
        ("a,g,y\n1,a,2\n2,,3\n", ["--group", "g"], "line 3, column 'g': the group is missing"),
    ],
)
def test_tables_that_cannot_be_fitted(run, text, options, message):
    Path("t.csv").write_text(text)
    assert message in run.error("fit", "t.csv", "--target", "y", "-o", "m", *options)


def test_columns_that_prediction_needs(run, houses):
    houses.rename(columns={"area": "areas"}).to_csv("t.csv", index=False)
    assert "no column 'area'. Did you mean 'areas'?" in run.error("predict", "price.model", "t.csv")
    houses.assign(area=houses["sold"]).to_csv("t.csv", index=False)
    assert "needs numbers in this column" in run.error("predict", "price.model", "t.csv")
    houses.assign(prediction=1).to_csv("t.csv", index=False)
    arguments = ["predict", "price.model", "t.csv", "--keep", "prediction"]
    assert "has the name of a result" in run.error(*arguments)


def test_one_message_names_the_flag_or_the_argument(run, houses):
    message = run.error(*f"{FIT} price --filter cutoff --selection loo".split())
    assert "--selection gcv" in message and "=" not in message
    model = SpectralRegressor(filter="cutoff", selection="loo")
    with pytest.raises(ValueError, match="selection='gcv'"):
        model.fit(houses[["area"]], houses["price"])


def test_a_name_that_looks_like_an_argument_stays_as_it_is(run):
    assert "no column 'a kernel=1'" in run.error(*FIT.split(), "a kernel=1")


def test_the_help_lists_every_name():
    helps = {option.name: option for option in command.commands["fit"].params}
    for option, names in (("kernel", KERNELS), ("filter", FILTERS), ("selection", SELECTIONS)):
        assert all(name in helps[option].help for name in names if name != "auto")


def test_the_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "eigenfit", "fit", "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--target" in result.stdout and "click" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "rich", "sklearn"}


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_closed_pipe_ends_quietly():
    arguments = [sys.executable, "-m", "eigenfit", "predict", "price.model", "houses.csv"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        # On a busy machine the command lasts long enough to log its progress.
        said = re.sub(rb"(?m)^\[\d+:\d\d:\d\d\] .*\n", b"", process.stderr.read())
        assert (said, process.wait()) == (b"", 141)


INTERRUPTED_WHILE_WRITING = """
import os, sys, threading, time
import eigenfit
from eigenfit._atomic import atomic_write
from eigenfit._cli import main

def report(model, path):
    threading.Thread(target=time.sleep, args=(600,)).start()
    with atomic_write(path) as stream:
        stream.write(b"half")
        os.kill(os.getpid(), {number})
        time.sleep(600)

eigenfit.load, eigenfit.report = str, report
sys.argv[1:] = ["report", "price.model", "-o", "page.html"]
main()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_at_once_and_keeps_the_old_file(number):
    Path("page.html").write_text(old := "<!DOCTYPE html><title>Model report</title>")
    before = set(Path().iterdir())
    # A test run in the background inherits an ignored SIGINT.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script += INTERRUPTED_WHILE_WRITING.format(number=int(number))
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (130, b"")
    assert Path("page.html").read_text() == old and set(Path().iterdir()) == before
