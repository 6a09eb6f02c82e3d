"""The manual's code and commands run, its links lead somewhere, and docstring examples hold."""

import doctest
import re
import runpy
import shlex
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shortcuts
from in_process import run_eigenfit

import eigenfit

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {"dask.md": "distributed", "serving.md": "onnx"}

SHELLS = ("sh", "bash", "shell")
#: Installation, make, the benchmarks and their settings, and what needs a cluster or a card.
NOT_RUN = r"^(pip|uv|make|export|dask|python benchmarks/\S+)( |$)|--scheduler|--device[ =]cuda"
OUTPUT_OPTIONS = ("-o", "--output", "--report")
COLUMN_OPTIONS = ("--target", "--weight", "--group", "--time", "--drop", "--keep", "--monotone")
WRITERS = {".csv": "to_csv", ".parquet": "to_parquet"}


@pytest.fixture
def quick_fits(monkeypatch, short_search, short_descent, short_averaging, short_serving):
    """The examples make default calls. Here those do a small part of their work.

    The GP and additive models still learn to the end, since examples assert what they predict.
    """
    for estimator in (eigenfit.AutoRegressor, eigenfit.AutoClassifier):
        monkeypatch.setitem(estimator.__init__.__kwdefaults__, "effort", "fast")
    monkeypatch.setattr("eigenfit._inference.starts._MOST_STARTS", 1)
    shortcuts.reweight_once(monkeypatch)
    shortcuts.shorten_propagation(monkeypatch)
    shortcuts.shorten_description(monkeypatch)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


def made_up_table(columns, start):
    """Houses, with a further column of positive numbers for each other name in `columns`."""
    random, n_rows = np.random.default_rng(start), 120
    area, district = random.uniform(40, 200, n_rows), random.choice(["north", "south"], n_rows)
    value = area * np.where(district == "north", 3000, 2000) * random.lognormal(0, 0.1, n_rows)
    table = {"id": start + np.arange(n_rows), "area": area.round(), "district": district}
    others = {name: (value * random.lognormal(0, 0.2, n_rows)).round() for name in columns}
    return pd.DataFrame(others | table)


def write_small_demo_tables():
    flats = runpy.run_path(ROOT / "examples" / "demo_table.py")["flats"](120)
    flats[:100].to_csv("flats.csv", index=False)
    flats[100:].to_csv("new-flats.csv", index=False)


def run_shell_block(block):
    """Run the eigenfit commands. A table that the page has not written by now is made up."""
    lines = block.replace("\\\n", " ").splitlines()
    commands = [words for line in lines if (words := shlex.split(line, comments=True))]
    columns = {
        re.sub("=.*", "", name)
        for words in commands
        for option, names in pairwise(words)
        if option in COLUMN_OPTIONS
        for name in names.split(",")
    }
    for words in commands:
        line = " ".join(words)
        if re.search(NOT_RUN, line):
            continue
        if line == "python examples/demo_table.py .":
            write_small_demo_tables()
            continue
        assert words[0] == "eigenfit", f"This test cannot run: {line}"
        if words[1] == "export" and not find_spec("onnx"):
            continue
        outputs = [Path(word) for option, word in pairwise(words) if option in OUTPUT_OPTIONS]
        for position, path in enumerate(map(Path, words)):
            if path.suffix in WRITERS and path not in outputs and not path.exists():
                table = made_up_table(sorted(columns | known_columns()), 1000 * position)
                getattr(table, WRITERS[path.suffix])(path, index=False)
        finished = run_eigenfit(*words[1:])
        assert finished.status == 0, f"{line}\n{finished.stderr}"
        assert all(path.stat().st_size for path in outputs), line
        assert outputs or finished.stdout, line


def known_columns():
    """Those of the page's earlier tables, which a model from an earlier block may need."""
    return {name for path in Path().glob("*.csv") for name in pd.read_csv(path, nrows=0)}


@pytest.mark.parametrize("line", ["eigenfit fit a.csv --target y --no-such-option", "cat a.csv"])
def test_a_wrong_or_unknown_shell_example_fails(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError, match=line):
        run_shell_block(line)


@pytest.mark.usefixtures("quick_fits", "blank_charts")
@pytest.mark.filterwarnings("ignore:Compression raises")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_the_links_resolve(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", text):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    if page.name in NEEDS and not find_spec(NEEDS[page.name]):
        pytest.skip(f"{NEEDS[page.name]} is not installed")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
        elif language in SHELLS:
            run_shell_block(block)


def test_the_pages_that_the_code_names_exist():
    scripts = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    text = "".join(script.read_text(encoding="utf-8") for script in scripts)
    named = set(re.findall(r"docs/([\w-]+\.md)", text))
    assert named
    assert named <= {page.name for page in PAGES}


@pytest.mark.usefixtures("quick_fits")
@pytest.mark.filterwarnings("ignore:Compression raises")  # It is cut short here.
@pytest.mark.parametrize("name", eigenfit.__all__)
def test_docstring_examples(name):
    runner, public = doctest.DocTestRunner(), getattr(eigenfit, name)
    assert ">>> " in public.__doc__, f"{name} has no example"
    for example in doctest.DocTestFinder().find(public, name, globs={}):
        runner.run(example)
    assert runner.tries
    assert not runner.failures
