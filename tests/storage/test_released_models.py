"""Whatever a release stored still opens, and answers as that release did.

models/record.py recorded the answers. The questions use public names only, so that they hold across
any change of the library's insides. With EVERY_TASK=1 in the environment, the costly tasks and the
command run on every model, and not just on some of each kind. That takes a few minutes.
"""

import io
import json
import lzma
import math
import pickle
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from in_process import run_eigenfit
from models import catalogue, make, questions, release_1
from models.catalogue import SAMPLES, folder_of, is_sample
from models.questions import NO_ANSWER, answer, estimator_in, opened
from numpy.testing import assert_allclose
from shortcuts import short_fit
from sklearn.base import clone, is_classifier

from eigenfit import __version__, load, report, save
from eigenfit._storage import registry
from eigenfit._storage.container import read_file

FOLDERS = sorted(make.HERE.glob("format-*"))
STORED = [path for folder in FOLDERS for path in catalogue.stored_in(folder)]
FIRST = release_1.FOLDER

MEMBER_ATTRIBUTES = ("estimators_", "weights_")

# Small tables and unusual rows draw warnings, as do scikit-learn's objects of another version.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def for_each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: p.relative_to(make.HERE).as_posix())


def gets_tasks(path):
    """A model of today's format needs no migration, and other tests give its like these tasks."""
    return is_sample(path) or folder_of(path).name != f"format-{registry.FORMAT}"


@cache
def answers_of(folder):
    return json.loads(lzma.decompress((folder / "answers.json.xz").read_bytes()))


def recorded_answers(path):
    if path.name == "SparseBasisRegressor.pickle.gz":
        pytest.importorskip("scipy", "1.17")  # It holds SciPy's splines, whose state changed then.
    folder = folder_of(path)
    answers = answers_of(folder)[path.relative_to(folder).as_posix()]
    if path == FIRST / "more" / "subclass.pickle.gz":
        # The first release centred intervals on an overridden `predict`, and the second did not.
        return {name: value for name, value in answers.items() if "interval" not in name}
    if path.name.startswith(("Compressed", "small-")) and folder.name == "format-2":
        # A compressed model has no members. The manual never named the empty lists it inherited.
        assert (answers["estimators_"], answers["weights_"]["shape"]) == ([], [0])
        return {key: value for key, value in answers.items() if key not in MEMBER_ATTRIBUTES}
    if path.name.startswith("wide-sparse"):
        # Its rows are so coarse that most new ones equal a training row, which certify refuses.
        return {name: value for name, value in answers.items() if name != "certify"}
    return answers


def tolerance_of(path):
    """Another processor rounds differently, which shows most in models that work in float32."""
    in_float32 = (
        "Compressed",
        "small-",
        "iterative",
        "auto-float32",
        "auto-iterative",
        "auto-nearest",
    )
    return 1e-4 if path.name.startswith(in_float32) else 1e-6


def assert_agrees(today, recorded, tolerance, where):
    """Today's answer may have more keys than the recorded one."""
    if isinstance(recorded, dict):
        assert isinstance(today, dict), f"{where}: {today}"
        for key, value in recorded.items():
            if value != NO_ANSWER:
                assert key in today, f"{where} lacks {key}"
                assert_agrees(today[key], value, tolerance, f"{where}: {key}")
    elif isinstance(recorded, list):
        assert isinstance(today, list), f"{where}: {today}"
        assert len(today) == len(recorded), where
        for position, pair in enumerate(zip(today, recorded, strict=True)):
            assert_agrees(*pair, tolerance, f"{where}[{position}]")
    elif ": columns_: " in where:
        assert today.startswith(recorded), where  # A remark may follow how a column is used.
    elif today != recorded:
        assert isinstance(recorded, float), f"{where}: {today!r} was {recorded!r}"
        is_close = math.isclose(today, recorded, rel_tol=tolerance, abs_tol=tolerance)
        assert is_close or (math.isnan(today) and math.isnan(recorded)), (where, today, recorded)


def ask(asked, recorded, tolerance):
    """A question that the release could not answer must get an answer or a proper refusal."""
    today = {name: answer(question) for name, question in asked.items()}
    expected = {name: recorded[name] for name in asked if name in recorded}
    assert_agrees(today, expected, tolerance, "answers")
    return today


def saved_and_loaded(model, folder):
    save(model, folder / "again.eigenfit")
    return load(folder / "again.eigenfit")


@for_each(STORED)
def test_it_answers_as_its_release_did_also_once_stored_again(path, tmp_path):
    recorded, stored, case = recorded_answers(path), opened(path), catalogue.case_of(path)
    assert "predict" in recorded or path.name.startswith("unfitted")
    if is_sample(path):  # Whatever is lost on opening is also missing once it is stored again.
        ask(questions.quick_questions(stored, case), recorded, tolerance_of(path))
    again = pickle.loads(pickle.dumps(stored))
    if path.suffix == ".eigenfit":
        again = saved_and_loaded(again, tmp_path)
    ask(questions.quick_questions(again, case), recorded, tolerance_of(path))

    model = estimator_in(stored)
    assert repr(model).startswith(f"{type(model).__name__}(")
    assert repr(clone(model)) == repr(model)
    assert str(stored)
    model.set_params(**model.get_params(deep=False))
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=1)
    if path.suffix != ".eigenfit" and ("save" in recorded or not catalogue.is_first_form(path)):
        model = saved_and_loaded(model, tmp_path)  # A file may keep less than a pickle.
    predict = {"predict": questions.quick_questions(model, case)["predict"]}
    ask(predict, recorded, tolerance_of(path))


@for_each([path for path in STORED if path.suffix == ".eigenfit" and is_sample(path)])
def test_the_command_prints_what_its_release_did(path, tmp_path):
    asked = questions.command_questions(path, catalogue.case_of(path), tmp_path)
    ask(asked, recorded_answers(path), tolerance_of(path))


@pytest.mark.usefixtures("blank_charts")
@for_each([path for path in STORED if catalogue.is_first_form(path) and gets_tasks(path)])
def test_it_serves_every_task_that_it_did(path, tmp_path, briefly):
    recorded = recorded_answers(path)
    tasks = questions.tasks(opened(path), catalogue.case_of(path), tmp_path, is_sample(path))
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        del tasks["to_onnx"]
    with briefly(n_steps=2):
        # Shapley values are estimates. The task itself checks that their sum is exact.
        shares = answer(tasks.pop("explain"))
        # The release's answer to this one comes from a whole fit.
        ask({"partial_fit": tasks.pop("partial_fit")}, recorded, tolerance_of(path))
        with short_fit():
            ask(tasks, recorded, tolerance_of(path))
    if "explain" in recorded:
        assert shares["shape"] == recorded["explain"]["shape"]
        today, then = np.array(shares["entries"]), np.array(recorded["explain"]["entries"])
        assert np.linalg.norm(today - then) <= 0.25 * np.linalg.norm(then)


@pytest.mark.usefixtures("blank_charts")
@for_each([path for path in STORED if path.name.startswith("command") and is_sample(path)])
def test_the_command_reports_compresses_and_exports_its_own_models(path, tmp_path, briefly):
    tasks = {"report": "report", "compress": "compress"}
    if find_spec("onnx"):
        tasks["export"] = "to_onnx"
    for subcommand, task in tasks.items():
        with briefly(n_steps=2):
            finished = run_eigenfit(subcommand, path, "-o", tmp_path / subcommand)
        if finished.status == 0:
            assert (tmp_path / subcommand).stat().st_size
        else:
            assert task not in recorded_answers(path), finished.stderr
            assert finished.stderr


@for_each([path for path in catalogue.stored_in(FIRST) if path.name.lower().startswith("auto")])
def test_a_first_release_auto_model_gets_the_later_attributes(path):
    model = opened(path)
    assert len(model.columns_) == model.n_features_in_
    scores = model.validation_scores_
    metric = "error_rate" if is_classifier(model) else "rmse"
    assert scores[metric] == pytest.approx(recorded_answers(path)["validation_error_"])
    assert np.isfinite(list(scores.values())).all()


@for_each([FIRST / f"{name}.eigenfit" for name in ("SpectralRegressor", "polynomial", "landweber")])
def test_a_first_release_spectral_model_gets_a_gradient(path):
    model, X = opened(path), make.table(5, start=1001)[0][["a", "b"]]
    differences = [model.predict(X + step) - model.predict(X - step) for step in 1e-4 * np.eye(2)]
    assert_allclose(model.predict_gradient(X), np.transpose(differences) / 2e-4, atol=1e-4)


@for_each([path for path in STORED if path.parent in FOLDERS and path.stem != "command"])
def test_it_predicts_what_it_did_before_it_was_stored(path):
    recorded_answers(path)  # Skips a pickle that this SciPy cannot open.
    listings = [json.loads(file.read_text()) for file in path.parent.glob("*predictions.json")]
    expected = {name: outputs for listing in listings for name, outputs in listing.items()}[
        path.name.split(".")[0]
    ]
    outputs = {
        name: values.tolist() for name, values in make.outputs(opened(path), expected).items()
    }
    assert_agrees(outputs, expected, tolerance_of(path), "outputs")


@pytest.mark.usefixtures("blank_charts")
def test_a_model_from_the_command_keeps_its_units_weights_and_notes(tmp_path):
    model, new = FIRST / "command.eigenfit", tmp_path / "new.csv"
    rows = release_1.sales(12, start=1001)
    rows.to_csv(new, index=False)
    printed = run_eigenfit("predict", model, new, "--interval", "0.9").stdout
    assert_allclose(pd.read_csv(io.StringIO(printed)), pd.read_csv(FIRST / "command.csv"), 1e-7)

    finished = run_eigenfit("evaluate", model, new, "--json")
    expected = json.loads((FIRST / "command.json").read_text())
    assert_agrees(json.loads(finished.stdout), expected, 1e-6, "evaluate")
    assert "--weight 'count'" in finished.stderr
    for column, old, other in [("mass", "kg", "lb"), ("price", "$", "€")]:
        rows.assign(**{column: rows[column].str.replace(old, other)}).to_csv(new, index=False)
        assert "in training" in run_eigenfit("evaluate", model, new).stderr
    report(load(model), tmp_path / "page.html")
    assert "skipped 8 rows" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_every_model_of_the_catalogue_is_recorded():
    for format, folder in enumerate(FOLDERS, 1):
        paths = {path.relative_to(folder).as_posix() for path in catalogue.stored_in(folder)}
        assert paths == set(answers_of(folder))
        assert set(SAMPLES[folder.name].split()) <= {Path(p).name.split(".")[0] for p in paths}
        for name, case in catalogue.MORE.items():
            assert format not in case.formats or f"more/{name}.{case.forms[0]}" in paths


def test_every_stored_class_is_in_a_recorded_file():
    """A new class needs a new format, and a release needs a record of its format."""
    folder = make.HERE / f"format-{registry.FORMAT}"
    if "dev" in __version__ and not folder.exists():
        pytest.skip("this format is recorded at its release")
    trees = json.dumps([read_file(path)[0] for path in folder.rglob("*.eigenfit")])
    recorded = set(re.findall(r'"class": "(\w+)"', trees))
    assert set(registry.MODULES) - recorded == registry.PICKLED_ONLY, "See models/record.py."
