"""What users can ask of a stored model, by public names alone.

record.py puts these questions to a release, and the tests put them to today's code. An answer is
plain JSON, and holds nothing that a later release may fairly change, such as wording.
"""

import gzip
import inspect
import io
import json
import pickle
import traceback
from copy import deepcopy
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from in_process import run_eigenfit
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import eigenfit

#: Stands for the answer where the code has no such method or attribute, or refuses in due form.
NO_ANSWER = "<no answer>"

ATTRIBUTES = """
    n_features_in_ feature_names_in_ classes_ reg_ selection_ solver_ centers_ dual_coef_ coef_
    intercept_ spectrum_ path_ n_iter_ noise_ log_marginal_likelihood_value_ trend_coef_ weights_
    columns_ feature_importances_ validation_error_ validation_scores_ likelihood_ compression_
    held_out_predictions_ certificate_ trained_on_ highest_ outliers_ terms_ parameters_
"""
FIELDS = {
    "Certificate": "bound gibbs_bound vacuous delta method metric n_certified class_bounds",
    "Spectrum": "eigenvalues n_samples centered exact weighted",
}
_MOST_LISTED = 32


def opened(path):
    if path.suffix == ".gz":
        return pickle.loads(gzip.decompress(path.read_bytes()))
    return eigenfit.load(path) if path.suffix == ".eigenfit" else joblib.load(path)


def estimator_in(stored):
    return stored.estimator if isinstance(stored, eigenfit.Certificate) else stored


def summarised(value):
    """A value as JSON. Of a long array, a few weighted means stand for the entries."""
    if type(value).__name__ in FIELDS:
        names = FIELDS[type(value).__name__].split()
        return {name: summarised(getattr(value, name)) for name in names if hasattr(value, name)}
    if hasattr(value, "get_params"):
        return {"class": type(value).__name__, **summarised(value.get_params(deep=False))}
    if isinstance(value, pd.DataFrame):
        columns = {name: np.asarray(column) for name, column in value.items()}
        return summarised({"index": list(map(str, value.index)), **columns})
    if isinstance(value, dict):
        return {str(key): summarised(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [summarised(entry) for entry in value]
    if sparse.issparse(value):
        return summarised(value.toarray())
    if isinstance(value, np.ndarray):
        entries = value.ravel()
        if value.dtype.kind != "f":
            entries = entries.astype(str)
        elif value.size > _MOST_LISTED:
            waves = np.cos(np.outer(np.arange(5), np.arange(value.size) + 0.5))
            entries = waves @ np.nan_to_num(entries, nan=-1, posinf=-2, neginf=-3) / value.size**0.5
        return {"shape": list(value.shape), "entries": summarised(entries.tolist())}
    if isinstance(value, float | np.floating):
        return float(f"{value:.10g}")
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | None) else type(value).__name__


def answer(question):
    """A missing name, or an error that eigenfit raises on purpose, is no answer.

    Any other exception is a fault.
    """
    try:
        return summarised(question())
    except Unanswered:
        return NO_ANSWER
    except (ValueError, TypeError) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = Path(origin.filename).is_relative_to(Path(eigenfit.__file__).parent)
        if (is_ours and origin.line.startswith("raise")) or isinstance(error, NotFittedError):
            return NO_ANSWER
        raise


class Unanswered(Exception):
    """The code has no such name, or the command refuses."""


def get(owner, name):
    """As getattr, but an AttributeError about any other name is a fault."""
    try:
        return getattr(owner, name)
    except AttributeError as error:
        if error.name not in (name, None) and hasattr(owner, "n_features_in_"):
            raise
        raise Unanswered from None


@cache
def rows_of(table, n_rows, start):
    return table(n_rows, start)


@cache
def probe_rows(table):
    """Two training rows, five new ones, and one unlike any in training."""
    rows = pd.concat([table(2, 1), table(6, 1001)], ignore_index=True)
    unusual = {"a": 7.5, "colour": "mauve", "shop": "new", "note": "words never met before"}
    for column in set(unusual) & set(rows):
        rows.loc[7, column] = unusual[column]
    return rows


def _of_fit(model):
    """The questions that need no rows."""
    questions = {name: partial(get, model, name) for name in ATTRIBUTES.split()}

    def centers():
        return get(model, "centers_")[:4]

    def kernel_values():
        kernel = get(model, "kernel_")
        if not callable(kernel) or getattr(model, "centers_", None) is None:
            return kernel
        return kernel(centers())

    def member(estimator):
        questions = _of_fit(estimator)
        if getattr(estimator, "centers_", None) is not None:
            questions["predict"] = lambda: get(estimator, "predict")(estimator.centers_[:4])
        return {name: answer(question) for name, question in questions.items()}

    return questions | {
        "kernel_": kernel_values,
        "filter_": lambda: get(model, "filter_")(np.array([0.001, 0.1]), 0.01),
        "effective_dimension": lambda: get(get(model, "spectrum_"), "effective_dimension")(0.01),
        "estimators_": lambda: [member(estimator) for estimator in get(model, "estimators_")],
    }


def quick_questions(stored, case):
    """Predictions, options and fitted attributes."""
    model, (X, y) = estimator_in(stored), case.select(probe_rows(case.table))

    def call(method, *arguments, **options):
        return lambda: get(model, method)(X, *arguments, **options)

    def with_deviation(option):
        if type(model).__name__ != "GPRegressor":
            raise Unanswered
        return model.predict(X, **{option: True})

    def effects():
        return [model.effects(term) for term in get(model, "terms_")[:3]]

    def interval_given(name):
        method = get(model, "predict_interval")
        if name not in inspect.signature(method).parameters:
            raise Unanswered
        return method(X, **{name: np.linspace(0.2, 2, len(y))})

    methods = """
        predict predict_interval predict_proba decision_function predict_gradient novelty
        predict_set predict_components
    """
    return {
        **{method: call(method) for method in methods.split()},
        "half_interval": call("predict_interval", coverage=0.5),
        "predict_quantiles": call("predict_quantiles", [0.02, 0.5, 0.8]),
        "return_std": partial(with_deviation, "return_std"),
        "return_cov": partial(with_deviation, "return_cov"),
        "interval given y_std": partial(interval_given, "y_std"),
        "interval given sample_weight": partial(interval_given, "sample_weight"),
        "effects": effects,
        "contrast": lambda: get(model, "contrast")(X[:4], X[4:]),
        "score": call("score", y),
        "basis_": lambda: get(get(model, "basis_"), "transform")(np.asarray(X)),
        "get_params": lambda: stored,
        **_of_fit(model),
    }


def command_questions(path, case, folder):
    """What `predict` and `evaluate` print for a model file."""
    X, y = case.select(probe_rows(case.table))
    rows = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
    rows.to_csv(folder / "new.csv", index=False)
    rows.assign(truth=pd.DataFrame(y).iloc[:, 0]).to_csv(folder / "known.csv", index=False)

    def predict(*options):
        printed = pd.read_csv(io.StringIO(run("predict", path, folder / "new.csv", *options)))
        return {name: np.asarray(values) for name, values in printed.items()}

    def evaluate():
        return json.loads(
            run("evaluate", path, folder / "known.csv", "--target", "truth", "--json")
        )

    model = opened(path)
    usual = () if is_classifier(model) else ("--interval", 0.8)
    later = ("--threshold", 0.3) if is_classifier(model) else ("--quantiles", "0.1,0.9")
    questions = {"command predict": partial(predict, *usual), "command evaluate": evaluate}
    if hasattr(model, "predict_quantiles") or len(getattr(model, "classes_", ())) == 2:
        questions[f"command {later[0]}"] = partial(predict, *later)
    if hasattr(model, "feature_importances_"):
        questions["command --novelty"] = partial(predict, "--novelty")
    return questions


def run(*words):
    """The command's output. An exception that it does not handle is a fault."""
    finished = run_eigenfit(*words)
    if finished.status:
        assert finished.stderr.strip()
        raise Unanswered(finished.stderr)
    return finished.stdout


def _scores(model, X):
    return (model.decision_function if is_classifier(model) else model.predict)(X)


def tasks(stored, case, folder, is_sample):
    """The costly uses. Each checks its own result, since a later release may do them better.

    Only the catalogue's samples get the costliest.
    """
    model, (X, _) = estimator_in(stored), case.select(probe_rows(case.table))

    def save():
        eigenfit.save(model, folder / "saved.eigenfit")
        return True

    def refit():
        rows = case.select(rows_of(case.table, 60 if case.convert else 36, 0))
        fresh, again = clone(model).fit(*rows), deepcopy(model).fit(*rows)
        np.testing.assert_array_equal(again.predict(X), fresh.predict(X))
        return fresh.predict(X).shape

    def partial_fit():
        updated = deepcopy(model)
        get(updated, "partial_fit")(*case.select(rows_of(case.table, 5, 500)))
        return updated.predict(X, return_std=True)

    def sample_y():
        draws = get(model, "sample_y")(X, 400)
        mean, deviation = model.predict(X, return_std=True)
        # Under a log link, the mean at a far row leaves out the tail that the draws have.
        has_long_tail = (draws > 0).all(axis=-1) & (deviation > 2 * mean)
        is_close = np.abs(draws.mean(axis=-1) - mean) <= 0.5 * deviation + 1e-9
        assert is_close[:7].all() and (is_close | has_long_tail).all()
        return draws.shape

    def explain():
        shares = get(model, "explain")(X)
        np.testing.assert_allclose(shares.sum(axis=-1), _scores(model, X), rtol=1e-4, atol=1e-4)
        return shares

    def certify():
        if eigenfit.__version__ < "0.2":  # It had no prefit.
            raise Unanswered
        rows = rows_of(case.table, 40, 2001)
        new, truth = case.select(rows.assign(a=rows["a"] + 0.013) if "a" in rows else rows)
        limits = None if is_classifier(model) else (-10, 200)
        claim = eigenfit.certify(deepcopy(model), new, truth, prefit=True, y_range=limits)
        if is_classifier(model):
            loss = np.mean(model.predict(new) != truth)
        else:
            loss = np.mean(((model.predict(new).clip(*limits) - np.asarray(truth)) / 210) ** 2)
        assert loss <= claim.bound <= 1
        return True

    def report():
        eigenfit.report(model, folder / "page.html")
        assert "</html>" in (folder / "page.html").read_text(encoding="utf-8")
        return True

    def compress():
        small = get(eigenfit, "compress")(model, n_centers=4)
        assert np.isfinite(_scores(small, X)).all()
        return small.predict(X).shape

    def to_onnx():
        get(eigenfit, "to_onnx")(model, folder / "graph.onnx")
        from_graph, expected = _run_graph(folder / "graph.onnx", X[:7]), X[:7]
        if is_classifier(model):
            pair = from_graph["probabilities"], model.predict_proba(expected)
        else:
            pair = from_graph["prediction"], model.predict(expected)
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-3)
        return True

    named = save, refit, partial_fit, sample_y, explain, certify, report, compress, to_onnx
    left_out = () if is_sample else (refit, certify, report, compress)
    return {task.__name__: task for task in named if task not in left_out}


def _as_graph_numbers(column):
    """A graph takes dates and durations in seconds, and cannot read a number from text."""
    if column.dtype.kind == "M":
        column = column.dt.tz_localize(None) - pd.Timestamp(0)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind == "O":
        raise Unanswered
    return column.to_numpy(float, na_value=np.nan)


def _run_graph(path, X):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(X).add_prefix("x")
    feed = {
        given.name: np.array([str(cell) for cell in X[given.name]], object)
        if given.type == "tensor(string)"
        else _as_graph_numbers(X[given.name])
        for given in session.get_inputs()
    }
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))
