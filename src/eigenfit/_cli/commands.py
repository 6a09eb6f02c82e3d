"""The subcommands and their options. Each imports its work only when it runs."""

from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import click

from eigenfit import __version__
from eigenfit._cli.paths import EFFECTS, PREDICTIONS, InputPath, OutputPath, check_paths
from eigenfit._cli.terminal import Commands
from eigenfit._options import spelled_as
from eigenfit._outputs import GRAPH, MODEL, REPORT, OutputKind

Decorator = Callable[[Callable], Callable]

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
#: The library's arguments whose flags have another name.
_RENAMED_FLAGS = {
    "coverage": "--interval",
    "cv=TimeSeriesSplit()": "--time",
    "groups": "--group",
    "monotonic_cst": "--monotone",
    "sample_weight": "--weight",
}


def flags() -> dict[str, str]:
    """The flag that sets each of the library's arguments."""
    return _RENAMED_FLAGS | {
        parameter.name or "": next(flag for flag in parameter.opts if flag.startswith("--"))
        for subcommand in command.commands.values()
        for parameter in subcommand.params
        if isinstance(parameter, click.Option)
    }


class _Subcommand(click.Command):
    """Checks where its results will go before any work, and has messages name flags."""

    def invoke(self, ctx: click.Context) -> Any:
        check_paths(self.params, ctx.params)
        with spelled_as(flags()):
            return super().invoke(ctx)


class _Subcommands(Commands):
    command_class = _Subcommand


def _bundle(name: str, **options: dict[str, Any]) -> Decorator:
    """Options that reach the subcommand together, as the dict `name`."""

    def decorate(function: Callable) -> Callable:
        @wraps(function)
        def gather(**given: Any) -> None:
            bundled = {key: given.pop(key) for key in options}
            function(**given, **{name: bundled})

        adders = [
            click.option(f"--{key.replace('_', '-')}", **settings)
            for key, settings in options.items()
        ]
        return reduce(lambda inner, add: add(inner), reversed(adders), gather)

    return decorate


def _regs(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text in (None, "auto"):
        return text
    try:
        regs = [float(part) for part in str(text).split(",")]
    except ValueError:
        raise click.BadParameter(f"give auto, 1e-4 or 1e-5,1e-4, not {text!r}.") from None
    return regs if len(regs) > 1 else regs[0]


def _levels(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        levels = [float(part) for part in text.split(",")] if text is not None else []
    except ValueError:
        levels = [0.0]
    if not all(0 < level < 1 for level in levels):
        raise click.BadParameter(f"give shares between 0 and 1, as in 0.05,0.95, not {text!r}.")
    return tuple(dict.fromkeys(levels))


def _directions(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Pairs of a column and its sign. None if there are none, as for the other settings."""
    signs, directions = {"up": 1, "down": -1}, []
    for text in texts:
        column, _, direction = text.rpartition("=")
        if not column or direction.lower() not in signs:
            raise click.BadParameter(f"give COLUMN=up or COLUMN=down, not {text!r}.")
        directions.append((column, signs[direction.lower()]))
    return directions or None


_reading = _bundle(
    "reading",
    encoding=dict(metavar="NAME", help="The text's encoding, if it is not recognised."),
    delimiter=dict(metavar="CHAR", help="A character, 'tab' or 'space'."),
    decimal=dict(type=click.Choice([".", ","]), help="The decimal mark."),
    date_order=dict(type=click.Choice(["dmy", "mdy"]), help="Whether day or month comes first."),
    skip_rows=dict(type=int, metavar="N", help="The number of lines above the header."),
    no_header=dict(is_flag=True, help="The first row is data. The columns are named 1, 2, ..."),
    na_values=dict(multiple=True, metavar="TEXT", help="Read as missing. Repeatable."),
    sheet=dict(metavar="NAME", help="The worksheet, by name or position."),
    categorical=dict(multiple=True, metavar="COLUMN", help="Read as codes. Repeatable."),
)
_columns: dict[str, dict[str, Any]] = {
    "target": dict(required=True, metavar="COLUMN", help="The column to predict."),
    "task": dict(
        type=click.Choice(["regression", "classification"]), help="By default it is inferred."
    ),
    "drop": dict(multiple=True, metavar="COLUMN", help="Leave a column out. Repeatable."),
    "text": dict(multiple=True, metavar="COLUMN", help="Read as free text. Repeatable."),
}
_weight: dict[str, Any] = dict(metavar="COLUMN", help="The rows' weights.")
_y_std: dict[str, Any] = dict(
    metavar="COLUMN", help="The known error of each row's target, as a standard deviation."
)
_threshold: dict[str, Any] = dict(
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Predict the positive class from this probability on.",
)
_device: dict[str, Any] = dict(default="cpu", metavar="NAME", help="cpu (the default) or cuda.")
_settings = _bundle(
    "settings",
    model=dict(
        type=click.Choice(["auto", "additive"]),
        help="additive fits a table of effects for each column, which can be read.",
    ),
    monotone=dict(
        multiple=True,
        metavar="COLUMN=up",
        callback=_directions,
        help="An additive model's prediction may only go up, or down, with it. Repeatable.",
    ),
    interactions=dict(
        type=click.IntRange(0),
        metavar="N",
        help="An additive model's number of pairs of columns. By default it chooses.",
    ),
    effort=dict(
        type=click.Choice(["fast", "default", "best"]),
        help="fast learns one kernel briefly; best takes up to ten times as long as default.",
    ),
    time_limit=dict(
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="End the automatic model's fit after about this time, with the best model so far.",
    ),
    likelihood=dict(
        metavar="NAME",
        help="Of a numeric target: gaussian, student, lognormal, poisson, negative_binomial, gamma "
        "or tweedie. auto, the default, recognises outliers, counts and amounts.",
    ),
    kernel=dict(
        metavar="NAME",
        help="Fit one spectral model, with rbf, matern, laplacian, linear, polynomial, sigmoid "
        "or tanimoto.",
    ),
    filter=dict(
        metavar="NAME",
        help="Its filter: tikhonov, iterated_tikhonov, coefficient, landweber, nu_method, "
        "gradient_flow or cutoff.",
    ),
    reg=dict(metavar="VALUE", callback=_regs, help="Its regularization, or a list to choose from."),
    selection=dict(metavar="NAME", help="Its criterion: loo, cv, gcv, evidence, lepskii or eric."),
    seed=dict(type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="0 by default."),
    device=_device,
)
_table = click.argument("table", type=InputPath())
_model = click.argument("model_path", metavar="MODEL", type=InputPath())
_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Work on this Dask cluster. TABLE must be Parquet."
)


def _output(kind: OutputKind, metavar: str, help: str, required: bool = False) -> Decorator:
    return click.option(
        "-o", "--output", type=OutputPath(kind), metavar=metavar, help=help, required=required
    )


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def command() -> None:
    """Predict a column of a table, with a kernel model that tunes itself.

    A TABLE is delimited text (also gzipped), Parquet or xlsx.

    \b
      eigenfit fit houses.csv --target price -o houses.eigenfit --report houses.html
      eigenfit predict houses.eigenfit new.csv --interval 0.9
    """


@command.command()
@_table
@_output(MODEL, "MODEL", "The model file to write.", required=True)
@click.option(
    "--report", "page", type=OutputPath(REPORT), metavar="PAGE.html", help="Also write a report."
)
@_bundle(
    "roles",
    **_columns,
    positive=dict(metavar="CLASS", help="The class to find, for the report and --threshold."),
    weight=_weight,
    exposure=dict(
        metavar="COLUMN",
        help="The time or volume over which the target was counted. The model predicts the rate.",
    ),
    y_std=_y_std,
    group=dict(metavar="COLUMN", help="Hold out rows of one group together."),
    time=dict(metavar="COLUMN", help="Validate on rows later than those fitted."),
)
@_settings
@_scheduler
@_json
@_reading
def fit(**options: Any) -> None:
    """Fit a model that predicts one column from the others."""
    from eigenfit._cli.fitting import fit

    fit(**options)


@command.command()
@_model
@_table
@_output(
    PREDICTIONS,
    "OUT",
    "A .csv, .tsv, .csv.gz, .parquet or .xlsx file. By default, standard output.",
)
@_bundle(
    "asked",
    interval=dict(type=_SHARE, metavar="SHARE", help="Add lower and upper, as in 0.9."),
    quantiles=dict(metavar="LIST", callback=_levels, help="Add these, as in 0.05,0.5,0.95."),
    threshold=_threshold,
    set=dict(type=_SHARE, metavar="SHARE", help="Add sets of classes that are right so often."),
    novelty=dict(is_flag=True, help="Add how unusual the row is, from 0 to 1."),
)
@click.option(
    "--reasons",
    type=click.IntRange(1),
    metavar="N",
    help="Add the N columns that count most, in the target's unit or, for classes, in log odds.",
)
@click.option(
    "--weight",
    "--exposure",
    "weight",
    metavar="COLUMN",
    help="The rows' weights or exposures, for intervals. By default the fit's, if TABLE has it.",
)
@click.option("--y-std", **_y_std)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column along. Repeatable.")
@click.option("--device", **_device)
@_scheduler
@_reading
def predict(**options: Any) -> None:
    """Write a prediction for each row of a table."""
    from eigenfit._cli.predicting import predict

    predict(**options)


@command.command()
@_model
@_table
@click.option("--target", metavar="COLUMN", help="The true values, if not named as in training.")
@click.option("--weight", **_weight)
@click.option("--y-std", **_y_std)
@click.option("--threshold", **_threshold)
@click.option("--device", **_device)
@_json
@_reading
def evaluate(**options: Any) -> None:
    """Measure a model's error on rows whose target is known."""
    from eigenfit._cli.evaluating import evaluate

    evaluate(**options)


@command.command()
@_model
@_output(REPORT, "PAGE.html", "The page to write.", required=True)
def report(model_path: str, output: str) -> None:
    """Write one HTML page that explains a model."""
    import eigenfit

    eigenfit.report(eigenfit.load(model_path), output)


@command.command()
@_model
@_output(EFFECTS, "FILE", "A .csv, .tsv, .parquet or .xlsx file. By default, standard output.")
@click.option(
    "--interval", type=_SHARE, default=0.9, metavar="SHARE", help="Of the bands; 0.9 by default."
)
def effects(**options: Any) -> None:
    """Write an additive model's tables of effects, as multipliers under a log link."""
    from eigenfit._cli.effects import effects

    effects(**options)


@command.command()
@_model
@click.argument("table", type=InputPath(), required=False)
@_output(MODEL, "SMALL", "The model file to write.", required=True)
@click.option(
    "--centers", type=click.IntRange(1, 4096), default=256, metavar="N", help="256 by default."
)
@_json
@_reading
def compress(**options: Any) -> None:
    """Make a small, fast model that holds no training row.

    TABLE may add rows like those to be predicted. It needs no target.
    """
    from eigenfit._cli.serving import compress

    compress(**options)


@command.command()
@_model
@_output(GRAPH, "MODEL.onnx", "The graph to write.", required=True)
def export(**options: Any) -> None:
    """Write a model as ONNX, to predict without Python."""
    from eigenfit._cli.serving import export

    export(**options)


@command.command()
@_table
@_bundle(
    "roles",
    **_columns | {"target": _columns["target"] | {"required": False}},
    group=dict(metavar="COLUMN", help="Keep each group together, and bound the error on new ones."),
)
@_bundle(
    "claim",
    method=dict(
        type=click.Choice(["holdout", "progressive"]),
        default="holdout",
        help="progressive tests 60% of the rows, and covers a mean of six fits.",
    ),
    metric=dict(
        type=click.Choice(["auto", "class_error", "brier"]),
        default="auto",
        help="class_error bounds the error within every class, and brier that of probabilities.",
    ),
    y_range=dict(
        type=(float, float),
        metavar="LOW HIGH",
        help="For regression: limits on the target that are known without looking at the data.",
    ),
    delta=dict(
        type=_SHARE, default=0.05, help="The chance that the bound is wrong; 0.05 by default."
    ),
    test_size=dict(
        default=0.3, metavar="SIZE", help="The share or count held out; 0.3 by default."
    ),
)
@click.option(
    "--prefit", type=InputPath(), metavar="MODEL", help="Test this model on all the rows."
)
@_output(MODEL, "MODEL", "Save the model that the bound covers, with its certificate.")
@_settings
@_json
@_reading
def certify(**options: Any) -> None:
    """Bound a model's error on new rows, from rows that it has not seen."""
    from eigenfit._cli.certifying import certify

    certify(**options)
