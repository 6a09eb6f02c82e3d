"""The recorded files hold every stored class, and the schema lets the classes change."""

import inspect
import json
import pickle

import numpy as np
import pytest
from models import make, release_1
from numpy.testing import assert_array_equal
from oracles import NEW, sine_data

from eigenfit import SpectralRegressor, _schema, kernels, load, save
from eigenfit._model_file.container import read_file

FIRST = release_1.FOLDER


def test_every_class_of_the_first_release_is_in_a_recorded_file():
    text = "".join(json.dumps(read_file(path)[0]) for path in FIRST.glob("*.eigenfit"))
    ours = {*_schema.SCHEMA, *_schema.REPLACED} & set(
        json.loads((FIRST / "fields.json").read_text())
    )
    assert len(ours) == 35
    assert [name for name in ours if f'"class": "{name}"' not in text] == []


def test_every_class_is_in_a_recorded_file():
    def classes(pattern):
        text = "".join(json.dumps(read_file(path)[0]) for path in make.HERE.glob(pattern))
        return {name for name in _schema.SCHEMA if f'"class": "{name}"' in text}

    only_in_old_models = {"JoinedMap", "NoiseModel", "TargetMeans"}
    assert set(_schema.SCHEMA) - classes("format-2/*.eigenfit") == only_in_old_models
    assert only_in_old_models <= classes("format-1/*.eigenfit")


@pytest.mark.parametrize("name", _schema.SCHEMA)
def test_the_schema_lists_each_constructor_argument(name):
    cls = _schema.find_class(name)
    listed = [field for field in _schema.SCHEMA[name].fields.split() if not field.endswith("_")]
    assert sorted(listed) == sorted(inspect.signature(cls).parameters)
    assert cls._stored_as == name


class Gaussian(kernels.RBF):
    """RBF as a later release might have it: moved, renamed, with a new and a renamed parameter."""

    def __init__(self, width="auto", cutoff=None):
        self.width, self.cutoff = width, cutoff

    length_scale = property(lambda self: self.width)


@pytest.mark.parametrize("form", ["file", "pickle"])
def test_a_model_survives_changed_parameters_and_a_raised_format(form, tmp_path, monkeypatch):
    model = SpectralRegressor(kernels.RBF(1.5)).fit(*sine_data())
    expected, pickled = model.predict(NEW), pickle.dumps(model)
    save(model, tmp_path / "model")

    def rename(name, fields):
        if name == "RBF":
            fields["width"] = fields.pop("length_scale")

    entry = _schema.Entry("kernels._base.Gaussian", "width cutoff", {"cutoff": 3.0})
    monkeypatch.setattr(kernels._base, "Gaussian", Gaussian, raising=False)
    monkeypatch.setattr(kernels._radial, "RBF", Gaussian)
    monkeypatch.setitem(_schema.SCHEMA, "RBF", entry)
    monkeypatch.setitem(_schema.UPGRADES, _schema.FORMAT, rename)
    monkeypatch.setattr(_schema, "FORMAT", _schema.FORMAT + 1)
    later = load(tmp_path / "model") if form == "file" else pickle.loads(pickled)
    assert vars(later.kernel_) == {"width": 1.5, "cutoff": 3.0}
    assert_array_equal(later.predict(NEW), expected)


def test_a_users_own_note_is_saved_and_private_state_is_not(tmp_path):
    model = SpectralRegressor().fit(*sine_data())
    model.trained_on_, model._cache_ = "May", np.zeros(3)
    save(model, tmp_path / "model")
    assert set(vars(model)) - set(vars(load(tmp_path / "model"))) == {"_cache_"}
