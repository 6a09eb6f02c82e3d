"""Pickles hold the state of the model file, and open wherever the classes have moved."""

import gzip
import json
import pickle
import re
import shutil
import subprocess
import sys
from copy import copy, deepcopy
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from models import make
from numpy.testing import assert_allclose, assert_array_equal
from oracles import NEW, sine_data
from sklearn.linear_model import Ridge

import eigenfit
from eigenfit import AutoRegressor, GPRegressor, SpectralRegressor, filters, kernels, load, save
from eigenfit._storage import migrations, registry
from eigenfit._storage.container import read_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

#: Between them, they hold each class that only a migration makes.
OLD_FILES = ["format-1/AutoRegressor", "format-1/AutoGiven", "format-2/AutoRegressor"]
PRIVATE_MODULE = re.compile(rb"eigenfit\.[\w.]+")


def test_every_stored_class_comes_back_from_a_file_and_a_pickle(fitted, path):
    met = set()
    for model in [*fitted.values(), *(load(make.HERE / f"{n}.eigenfit") for n in OLD_FILES)]:
        save(model, path)
        content, pickled = path.read_bytes(), pickle.dumps(model)
        met |= set(re.findall(r'"class": "(\w+)"', json.dumps(read_file(path)[0])))
        assert not PRIVATE_MODULE.findall(pickled)
        for again in (load(path), pickle.loads(pickled), deepcopy(model)):
            save(again, path)
            assert path.read_bytes() == content
    assert set(registry.MODULES) - met == registry.PICKLED_ONLY


def cosine(X, Z):
    return np.cos(X[:, :1] - Z[:, 0])


def ridge_filter(s, reg):
    return 1 / (s + reg)


class OwnKernel(kernels.Kernel):
    def __call__(self, X, Z=None):
        return cosine(X, X if Z is None else Z)


class Shifted(SpectralRegressor):
    def fit(self, X, y):
        self.shift = 1.0
        return super().fit(X, y)

    def predict(self, X):
        return super().predict(X) + self.shift


@pytest.mark.parametrize(
    "model",
    [
        SpectralRegressor(kernels.RBF(1.0) + cosine, filter=ridge_filter),
        SpectralRegressor(OwnKernel()),
        Shifted(),
        AutoRegressor(Ridge()),
    ],
    ids=["functions", "kernel", "subclass", "foreign"],
)
def test_a_users_code_is_pickled_and_copied(model):
    pickled = pickle.dumps(model.fit(*sine_data()))
    assert not PRIVATE_MODULE.findall(pickled)
    by_value = cloudpickle.loads(cloudpickle.dumps(model))
    for again in (pickle.loads(pickled), by_value, copy(model), deepcopy(model)):
        assert type(again) is type(model)
        assert_array_equal(again.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_parts_are_pickled_on_their_own(fitted, protocol):
    certificate = fitted["RegressionStages"].certificate_
    for part in (2 * kernels.Matern(nu=1.5), filters.NuMethod(2), GPRegressor(), certificate):
        pickled = pickle.dumps(part, protocol)
        assert str(again := pickle.loads(pickled)) == str(part)
        assert not PRIVATE_MODULE.findall(pickled)
    assert again.estimator.certificate_ is again


def test_caches_stay_out_of_a_pickle(fitted):
    for name in ("GPRegressor", "CompressedClassifier", "given"):
        model = pickle.loads(pickle.dumps(fitted[name]))
        size, rows = len(pickle.dumps(model)), make.rich_table(2)[0][model.feature_names_in_]
        getattr(model, "explain", getattr(model, "predict_interval", None))(rows)
        assert len(pickle.dumps(model)) < size + 200


def test_a_pickle_from_a_newer_release(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(registry, "FORMAT", registry.FORMAT + 1)
        pickled = pickle.dumps(kernels.RBF())
    with pytest.raises(ValueError, match=r"newer release.*Upgrade"):
        pickle.loads(pickled)


@pytest.mark.parametrize("form", ["file", "pickle"])
def test_a_later_format_can_replace_a_class_and_its_fields(form, path, monkeypatch):
    model = SpectralRegressor(kernels.Laplacian(1.5)).fit(*sine_data())
    save(model, path)
    pickled = pickle.dumps(model)

    def step(name, fields):
        if name == "Laplacian":
            fields["nu"] = 0.5
            return "Matern"

    monkeypatch.setitem(migrations.STEPS, registry.FORMAT, step)
    monkeypatch.setattr(registry, "FORMAT", registry.FORMAT + 1)
    later = load(path) if form == "file" else pickle.loads(pickled)
    assert repr(later.kernel_) == repr(kernels.Matern(1.5, nu=0.5))


OPEN_ALL = """
import gzip, json, pickle, sys
import eigenfit
from models import make

opened = [pickle.loads(gzip.decompress(open(path, "rb").read())) for path in sys.argv[1:]]
predictions = [make.outputs(model, ["predict"])["predict"].tolist() for model in opened]
print(json.dumps([eigenfit.__file__, predictions]))
"""


def test_pickles_open_after_their_modules_have_moved(fitted, tmp_path):
    """In a copy of the package, one package is renamed and one module is left without classes."""
    package = tmp_path / "eigenfit"
    shutil.copytree(Path(eigenfit.__file__).parent, package)
    (package / "_auto").rename(package / "_blend")
    (package / "kernels/_radial.py").rename(package / "kernels/_round.py")
    for source in package.rglob("*.py"):
        if source.name != "old_pickles.py":
            text = source.read_text(encoding="utf-8")
            moved = re.sub(r'(eigenfit\.|")_auto\b', r"\1_blend", text)
            if (moved := moved.replace("kernels._radial", "kernels._round")) != text:
                source.write_text(moved, encoding="utf-8")
    (package / "kernels/_radial.py").touch()

    paths = [make.HERE / f"format-{n}/AutoRegressor.pickle.gz" for n in (1, 2)]
    paths.append(tmp_path / "today.pickle.gz")
    paths[-1].write_bytes(gzip.compress(pickle.dumps(fitted["amounts"])))
    script = f"import sys; sys.path[:0] = {[str(tmp_path), str(make.HERE.parent)]!r}\n{OPEN_ALL}"
    finished = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True)
    assert finished.returncode == 0, finished.stderr.decode()
    imported, predictions = json.loads(finished.stdout)
    assert Path(imported).parent == package
    for path, predicted in zip(paths, predictions, strict=True):
        model = pickle.loads(gzip.decompress(path.read_bytes()))
        assert_allclose(predicted, make.outputs(model, ["predict"])["predict"], rtol=1e-6)
