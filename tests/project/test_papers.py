"""docs/papers.md is complete, and what it cites exists."""

import re
from operator import attrgetter
from pathlib import Path

import pytest

import eigenfit

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (\w+ \(?\d\S*) \| .+ \| (.+) \| (.+) \|$", PAGE, re.MULTILINE)
CITATION = r"`(tests/[\w/]+\.py)::(\w+)`"
STATEMENTS = {
    "Definition": "1.1",
    "Example": "1.2 1.3 1.4 1 2 3 4",
    "Lemma": "2.1 2.2 2.3 2.4",
    "Proposition": "3.1 1 2 3 4",
    "Theorem": "1.5 1",
    "Corollary": "4.1 4.2",
    "Figure": "1",
}


def test_every_statement_has_a_row_with_a_test():
    tested = {statement for statement, _, tests in ROWS if re.search(CITATION, tests)}
    assert {f"{kind} {n}" for kind in STATEMENTS for n in STATEMENTS[kind].split()} <= tested


@pytest.mark.parametrize(("file", "name"), sorted(set(re.findall(CITATION, PAGE))))
def test_cited_test_exists(file, name):
    assert f"\ndef {name}(" in (ROOT / file).read_text(encoding="utf-8")


def test_cited_code_exists():
    for _, code, _ in ROWS:
        names = re.findall(r"`(\w+\.\w+|[A-Z]\w+|certify)`", code)
        scripts = re.findall(r"`(examples/.+?)`", code)
        assert names or scripts
        assert all(callable(attrgetter(name)(eigenfit)) for name in names)
        assert all((ROOT / script).is_file() for script in scripts)
