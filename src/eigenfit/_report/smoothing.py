"""The spectrum, the filter on it, and how the filter's strength was chosen."""

from typing import Any

import numpy as np

from eigenfit._common import Array
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._estimators.model import Model
from eigenfit._estimators.summary import FitSummary
from eigenfit._report import charts
from eigenfit._report.text import output_names
from eigenfit.filters._base import FunctionFilter
from eigenfit.kernels._base import varying_leaves


def describe(fit: FitSummary) -> dict[str, Any] | None:
    """Of a blend, one member is shown. None for an estimator from another library."""
    members = [member.estimator for member in fit.members]
    if not isinstance(members[0], Model | KernelFit):
        return None
    # Members come heaviest first. One that searched for its reg has more to show.
    position = next((j for j, member in enumerate(members) if len(member.path_["reg"]) > 1), 0)
    member, weight, mapped = fit.members[position]
    regs = np.atleast_1d(member.reg_)[: len(charts.COLOURS)]
    return {
        "n_members": len(members),
        "weight": weight,
        "lines": output_names(fit)[: len(regs)] if len(regs) > 1 else [],
        "n_regs": np.size(member.reg_),
        "regs": regs.tolist(),
        "spectrum": _spectrum(member, regs) if hasattr(member, "spectrum_") else None,
        "selection": _selection(member, regs, in_own_units=not mapped and fit.classes is None),
        "settings": _settings(member),
    }


def _spectrum(member: Any, regs: Array) -> dict[str, Any]:
    spectrum = member.spectrum_
    values = spectrum.eigenvalues[spectrum.eigenvalues != 0]
    values = values[np.argsort(-np.abs(values), kind="stable")]
    facts = {"exact": spectrum.exact, "n_rows": spectrum.n_samples, "n_patterns": len(values)}
    if not len(values):
        return facts
    regs = np.maximum(regs, 1e-40 * abs(values[0]))  # a filter may divide by reg
    with np.errstate(all="ignore"):
        kept = np.transpose([1 - member.filter_.residual(values, reg) for reg in regs])
    return facts | {
        "n_negative": int((values < 0).sum()),
        "kept": kept[:, 0].sum() if len(regs) == 1 and np.isfinite(kept).all() else None,
        "chart": charts.spectrum(values, kept),
    }


def _selection(member: Any, chosen: Array, in_own_units: bool) -> dict[str, Any]:
    path, held_out = member.path_, member.selection_ in ("loo", "cv")
    regs = path["reg"]
    scores = path["score"].reshape(len(regs), -1)[:, : len(chosen)]
    scores = np.where(np.isfinite(scores), scores, np.nan)[regs > 0]
    drawn = int(np.isfinite(scores).any(axis=1).sum())
    label = "Score"
    if held_out:
        scores, label = np.sqrt(scores), "Held-out error" if in_own_units else "Held-out score"
    return {
        "criterion": member.selection_,
        "n_tried": len(regs),
        "n_hidden": len(regs) - drawn,
        "n_rows": int(path["n_samples"].max()),
        "chart": (
            charts.selection(regs[regs > 0], scores, chosen, label)
            if drawn and len(regs) > 1
            else None
        ),
    }


def _settings(member: Any) -> dict[str, str]:
    if not hasattr(member, "filter_"):
        return {"penalty": "l1", "selection": member.selection_}
    kernel, filter = member.kernel_, member.filter_
    kernels = [] if isinstance(kernel, str) else kernel if isinstance(kernel, list) else [kernel]
    parts = [leaf for each in kernels for leaf in varying_leaves(each)]
    names = dict.fromkeys(type(part).__name__ for part, _ in parts)
    settings = {
        "kernel": kernel if isinstance(kernel, str) else ", ".join(names),
        "filter": "a given function" if type(filter) is FunctionFilter else type(filter).__name__,
        "selection": member.selection_,
        "solver": member.solver_,
    }
    if member.centers_ is not None:
        settings["centres"] = f"{member.centers_.shape[0]:,}"
    return settings
