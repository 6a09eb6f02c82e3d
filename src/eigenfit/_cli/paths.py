"""Options that name files. Their types let every subcommand check its outputs before any work."""

import re
from typing import Any

import click

from eigenfit._outputs import OutputKind, check_outputs

#: The columns that ``eigenfit predict`` writes after those that it keeps.
_RESULT_COLUMN = re.compile(
    r"(prediction|lower|upper)(_\d+)?|(probability|in_set|quantile|reason)_.*|novelty", re.DOTALL
)


class InputPath(click.Path):
    """A file or a folder that the subcommand reads."""

    def __init__(self) -> None:
        super().__init__(readable=False)  # The readers give better messages than click would.


class OutputPath(click.Path):
    """A file of some kind that the subcommand writes."""

    def __init__(self, kind: OutputKind) -> None:
        super().__init__(readable=False)
        self.kind = kind


def _column_names(path: str) -> list[str]:
    from eigenfit._files import ReadOptions, TableFile

    try:
        return list(TableFile(path, ReadOptions(skip_rows=0)).columns)
    except ValueError:
        return []


def _holds_predictions(path: str) -> bool:
    """Whether a table ends in the columns of ``eigenfit predict``, with none added after them."""
    names = _column_names(path)
    starts = [j for j, name in enumerate(names) if name in ("prediction", "prediction_1")]
    return bool(starts) and all(map(_RESULT_COLUMN.fullmatch, names[starts[-1] :]))


def _holds_effects(path: str) -> bool:
    names = _column_names(path)
    return names[:3] + names[-3:] == ["term", "value", "second_value", "lower", "upper", "rows"]


PREDICTIONS = OutputKind("an earlier table of predictions", _holds_predictions)
EFFECTS = OutputKind("an earlier table of effects", _holds_effects)


def check_paths(parameters: list[click.Parameter], values: dict[str, Any]) -> None:
    """Apply the rule for outputs to the paths that a subcommand was given."""
    inputs, outputs = [], []
    for parameter in parameters:
        if (path := values.get(parameter.name or "")) is None:
            continue
        if isinstance(parameter.type, InputPath):
            inputs.append(path)
        elif isinstance(parameter.type, OutputPath):
            if path == "-" and parameter.type.kind in (PREDICTIONS, EFFECTS):
                continue  # They go to standard output.
            if path in ("", "-"):
                raise ValueError(f"{path!r} is no name for the file to write. Give another.")
            outputs.append((path, parameter.type.kind))
    check_outputs(outputs, inputs)
