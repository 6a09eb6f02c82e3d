"""The public names and signatures. A release may add to this list, but never take from it.

After a deliberate addition, run this file as a script to write the list again.
"""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path

import eigenfit

LISTING = Path(__file__).parents[1] / "public_api.txt"
ROOT = Path(__file__).parents[2]


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def describe(name, thing):
    if inspect.ismodule(thing):
        for member in sorted(thing.__all__):
            if not inspect.ismodule(value := getattr(thing, member)) or thing is eigenfit:
                yield from describe(f"{name}.{member}", value)
        return
    yield name + signature(thing)
    if name.startswith("eigenfit.theory.") and is_dataclass(
        result := thing.__annotations__["return"]
    ):
        yield from (f"{name}().{field.name}" for field in fields(result))
    if inspect.isclass(thing):
        if is_dataclass(thing):
            yield from (f"{name}.{f.name}" for f in fields(thing) if not f.name.startswith("_"))
        for member, value in inspect.getmembers(thing):
            ours = str(getattr(getattr(value, "fget", value), "__module__", "")).startswith(
                "eigenfit"
            )
            if ours and (member == "__call__" or not member.startswith("_")):
                yield f"{name}.{member}" + (signature(value) if callable(value) else "")


def test_the_public_api_is_the_listed_one():
    assert list(describe("eigenfit", eigenfit)) == LISTING.read_text().splitlines()


def test_the_reference_names_everything():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    modules = eigenfit, eigenfit.filters, eigenfit.kernels, eigenfit.theory
    assert [name for module in modules for name in module.__all__ if name not in reference] == []


if __name__ == "__main__":
    LISTING.write_text("\n".join(describe("eigenfit", eigenfit)) + "\n")
