"""Imports point one way, and the heavy libraries stay where they belong."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import eigenfit

ROOT = Path(eigenfit.__file__).parent
LAYERS = [
    "_displays",
    *("_options", "_common", "_thresholds", "_state", "_atomic", "_outputs"),
    *("filters", "_backends", "kernels", "_data"),
    *(
        "_spectral",
        "theory",
        "_selection",
        "_solvers",
        "_tuning",
        "_inference",
        "_text",
        "_cells",
        "_columns",
    ),
    *("_files", "_input", "_uncertainty", "_explain", "_estimators"),
    *("_tabular", "_auto", "_additive", "_compress", "_export", "_certify"),
    *("_storage", "_report", "_cli"),
    "__main__",
]
#: It names modules only by text, and so every layer may import it.
REGISTRY = ["_storage", "registry"]
MODULES = sorted(path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py")


@cache
def imports(path):
    """The parts of each dotted name that a module imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [[*node.module.split("."), alias.name] for alias in node.names]
    return names


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_to_earlier_layers(path):
    layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
    for package, *rest in imports(path):
        if package == "eigenfit" and rest and rest[0] in LAYERS and rest != REGISTRY:
            assert LAYERS.index(rest[0]) <= LAYERS.index(layer)
        if package in ("numba", "torch"):
            assert layer == "_backends"
        if package == "onnx":
            assert layer == "_export"
        if package == "sklearn":
            assert not any(part.startswith("_") for part in rest)


def test_there_is_no_import_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""

    def name(path):
        return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        )

    names = set(map(name, MODULES))
    graph = {name(path): set() for path in MODULES}
    for path in MODULES:
        for parts in imports(path):
            found = [module for n in (None, -1) if (module := ".".join(parts[:n])) in names]
            graph[name(path)].update(found[:1])
    assert sum(map(len, graph.values())) > len(graph)
    TopologicalSorter(graph).prepare()


def test_the_command_and_the_report_leave_a_models_private_members_alone():
    for path in [*ROOT.glob("_cli/*.py"), *ROOT.glob("_report/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "os"):
                assert not re.fullmatch(r"_[a-z]\w*", node.attr), (path.name, node.lineno)
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not re.fullmatch(r"_[a-z]\w*_", node.value), (path.name, node.lineno)
