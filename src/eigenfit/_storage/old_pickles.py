"""Lets pickle find the classes that formats 1 and 2 named by their private modules.

Such a module may since have lost a class, or be gone. Either way, it answers for a name that it
lacks with the class of that name in the registry. Later formats name no module, so the list of
modules never changes.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from eigenfit._storage.registry import find_class

_PACKAGES = {
    "_auto": "background classifier contrasts maps margins members noise novelty prototypes "
    "quantiles ramps reach regressor repeats residuals shapley",
    "_certify": "certificate stages",
    "_columns": "codings column encoder lists text",
    "_compress": "features models network",
    "_estimators": "auto_classifier auto_regressor classifier gp regressor sparse spectral",
    "_process": "posterior",
    "_spectral": "spectrum",
    "_tables": "codings encoder",
    "_tuning": "maps noise split_sum",
    "filters": "_base _closed_form _iterations",
    "kernels": "_additive _base _basis _dot_product _mixed _names _periodic _radial",
}
RELEASED_MODULES = {
    f"eigenfit.{package}.{name}" for package, names in _PACKAGES.items() for name in names.split()
}
_RELEASED_PACKAGES = {f"eigenfit.{package}" for package in _PACKAGES}


class ReleasedModules:
    """An import hook for `RELEASED_MODULES`. It must come first in ``sys.meta_path``."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in RELEASED_MODULES and name not in _RELEASED_PACKAGES:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, ReleasedModules))
        spec: Any = next(
            filter(None, (each.find_spec(name, path, target) for each in others)), None
        )
        if spec is None:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if name in RELEASED_MODULES:
            spec.loader, spec.loader_state = self, spec.loader
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """A module that still exists goes back to its own loader, which runs its code."""
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = find_class
        spec.loader, spec.loader_state = spec.loader_state or self, None  # type: ignore[assignment]
        return module

    def exec_module(self, module: ModuleType) -> None:
        """A module that is gone has no code."""
