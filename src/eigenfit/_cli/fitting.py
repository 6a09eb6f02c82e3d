"""``eigenfit fit``."""

from typing import Any

from sklearn.model_selection import TimeSeriesSplit

import eigenfit
from eigenfit._cli import cluster
from eigenfit._cli.examples import Examples
from eigenfit._cli.files import open_table
from eigenfit._cli.summary import advice, show_summary, summarise
from eigenfit._cli.terminal import note, on_terminal, show_json
from eigenfit._options import option
from eigenfit._text import shown

Options = dict[str, Any]

_SINGLE_MODEL = ("kernel", "filter", "reg", "selection")
_TIME_SPLITS = 5


def fit(
    table: str,
    output: str,
    page: str | None,
    roles: Options,
    settings: Options,
    scheduler: str | None,
    as_json: bool,
    reading: Options,
) -> None:
    check_settings(settings)
    roles = with_implied_task(roles, settings)
    if scheduler and roles["y_std"]:
        raise ValueError("--y-std needs the table in memory. Leave out --scheduler.")
    file = open_table(table, reading)
    if scheduler:
        with cluster.connected(scheduler, file):
            examples = Examples(file, read_features=False, **roles)
            model = new_estimator(examples, settings)
            X, y, extras = examples.split(cluster.usable_rows(examples))
            model.fit(X, y, **extras)
    else:
        examples = Examples(file, **roles)
        model = new_estimator(examples, settings)
        if examples.streamed:
            model.fit_batches(examples)
        else:
            X, y, extras = examples.whole()
            model.fit(X, y, **extras)
    model.set_params(verbose=False)
    summary = summarise(model, examples)
    eigenfit.save(model, output)
    if page:
        eigenfit.report(model, page)
    if as_json:
        show_json(summary)
    else:
        show_summary(summary)
        for text in advice(model, examples, summary["outliers"]):
            note(text)
    note(f"Wrote {output}{f' and {page}' if page else ''}.")


def with_implied_task(roles: Options, settings: Options) -> Options:
    """Some options are for numbers only, so a count of 0, 1 or 2 is then no class."""
    given = {name: roles.get(name) for name in ("exposure", "y_std")}
    given["likelihood"] = settings["likelihood"] not in (None, "auto")
    flags = [option(name) for name, value in given.items() if value]
    if flags and roles["task"] == "classification":
        raise ValueError(f"{flags[0]} is for numbers, and --task says classes. Give only one.")
    return roles | {"numeric_option": flags[0] if flags else None}


def check_settings(settings: Options) -> None:
    single = [name for name in _SINGLE_MODEL if settings[name] is not None]
    if settings["time_limit"] is not None and (single or settings["model"] == "additive"):
        other = f"--{single[0]}" if single else "--model additive"
        remedy = f"Leave out {other}" if single else "Use --model auto"
        raise ValueError(
            f"--time-limit is for the automatic model, which {other} replaces. {remedy}, or leave "
            "out --time-limit."
        )
    if settings["model"] == "additive":
        unused = [name for name in ("effort", *_SINGLE_MODEL) if settings[name] is not None]
        if unused := unused + ["device"] * (settings["device"] != "cpu"):
            raise ValueError(f"--model additive has no use for --{unused[0]}. Give only one.")
    elif given := [name for name in ("monotone", "interactions") if settings[name] is not None]:
        raise ValueError(f"--{given[0]} is for an additive model. Add --model additive.")
    for name in ("effort", "likelihood"):
        if single and settings[name]:
            raise ValueError(
                f"--{name} is for the automatic model, which --{single[0]} replaces. Give only one."
            )


def new_estimator(examples: Examples, settings: Options) -> Any:
    if examples.task == "classification":
        auto, spectral = eigenfit.AutoClassifier, eigenfit.SpectralClassifier
    else:
        auto, spectral = eigenfit.AutoRegressor, eigenfit.SpectralRegressor  # type: ignore[assignment]
    single = {name: settings[name] for name in _SINGLE_MODEL if settings[name] is not None}
    likelihood = (
        {} if settings["likelihood"] in (None, "auto") else {"likelihood": settings["likelihood"]}
    )
    shared: Options = {
        "cv": _time_splits(examples) if "time" in examples.roles else None,
        "random_state": settings["seed"],
        "verbose": on_terminal(),
        **likelihood,
    }
    if settings["model"] == "additive":
        is_classes = examples.task == "classification"
        return (eigenfit.AdditiveClassifier if is_classes else eigenfit.AdditiveRegressor)(
            interactions="auto" if settings["interactions"] is None else settings["interactions"],
            monotonic_cst=_signs(examples, settings["monotone"] or []) or None,
            **shared,
        )
    return auto(
        spectral(**single) if single else None,
        effort=settings["effort"] or "default",
        device=settings["device"],
        time_limit=settings["time_limit"],
        **shared,
    )


def _signs(examples: Examples, directions: list[tuple[str, int]]) -> dict[str, int]:
    """A direction is that of the positive class, and a sign that of the second."""
    signs: dict[str, int] = {}
    for given, sign in directions:
        if (name := examples.file.find(given)) not in examples.features:
            raise ValueError(f"--monotone names {name!r}, which the model does not predict from.")
        if signs.setdefault(name, sign) != sign:
            raise ValueError(f"--monotone gives the column {name!r} two directions. Keep one.")
    if not signs or examples.task != "classification" or len(examples.labels) != 2:
        return signs
    position = examples.positive_position
    note(
        f"--monotone holds for the probability of {shown(examples.label_texts[position])} "
        "(--positive overrides)."
    )
    return {name: sign if position else -sign for name, sign in signs.items()}


def _time_splits(examples: Examples) -> TimeSeriesSplit:
    if examples.streamed and not examples.in_time_order:
        raise ValueError(
            f"{examples.file.path} is read in pieces, so it cannot be sorted here. Sort it by "
            f"{examples.roles['time']!r}, earliest first."
        )
    if examples.n_used <= _TIME_SPLITS:
        raise ValueError(f"--time needs more than {_TIME_SPLITS} rows to validate on later ones.")
    return TimeSeriesSplit(_TIME_SPLITS)
