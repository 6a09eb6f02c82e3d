"""The checksum is written anew after each edit, so that only the validator stands guard."""

import copy
import random
import re

import numpy as np
import pytest
from models import make

from eigenfit import load, save
from eigenfit._storage.container import read_file, write_file

NAMES = [
    "SpectralRegressor",
    "SpectralClassifier",
    "SparseBasisRegressor",
    "SparseBasisClassifier",
    "GPRegressor",
    "GPClassifier",
    "nearest",
    "basis",
    "AutoRegressor",
    "AutoClassifier",
    "amounts",
    "given",
    "CompressedRegressor",
    "CompressedClassifier",
    "AdditiveRegressor",
    "AdditiveClassifier",
    "CompressedAdditiveRegressor",
    "RegressionStages",
    "ClassificationStages",
]
ODD_VALUES = [None, -1, 10**15, "os.system", [], {}, True, {"class": "Popen", "fields": {}}]
ODD_VALUES += [{"class": "NotKept", "fields": {"message": ""}}, {"class": "Kernel", "fields": {}}]
ARRAY_CHANGES = [
    lambda array: array[:0],
    lambda array: array[:-1],
    lambda array: array[..., :-1],
    lambda array: array[None],
    lambda array: array.astype(bool),
    lambda array: array + 1000 if array.dtype == np.int64 else array.T,
]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def paths_in(node, start=()):
    """The keys that lead to each value of a JSON tree, but for the ends of long lists."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(min(len(node), 9)):
            yield (*start, key)
            yield from paths_in(node[key], (*start, key))


def edited(original, paths, step, pick):
    """It shares with the original whatever the edit does not lie in."""
    (*parents, key), (tree, tensors) = pick(paths), map(copy.copy, original)
    holder = tree
    for parent in parents:
        holder[parent] = copy.copy(holder[parent])
        holder = holder[parent]
    if step % 3 == 0:
        key = pick(sorted(tensors))
        tensors[key] = np.ascontiguousarray(pick(ARRAY_CHANGES)(tensors[key]))
    elif step % 3 == 1:
        holder[key] = pick(ODD_VALUES)
    else:
        del holder[key]
    return tree, tensors


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_file_is_refused_or_still_predicts(fitted, name, path):
    save(fitted[name], path)
    original, pick, n_refused = read_file(path)[:2], random.Random(0).choice, 0
    rows = make.rich_table(3)[0][fitted[name].feature_names_in_].to_numpy()
    paths = list(paths_in(original[0]))
    for step in range(60):
        write_file(path, *edited(original, paths, step, pick))
        try:
            model = load(path)
        except ValueError as error:
            assert "is damaged" in str(error)
            n_refused += 1
        else:
            assert len(model.predict(rows)) == 3
    assert n_refused > 25


@pytest.mark.parametrize("name", ["GPRegressor", "nearest", "amounts", "CompressedRegressor"])
def test_no_array_of_a_compiled_loop_may_lose_a_row_or_a_column(fitted, name, path):
    save(fitted[name], path)
    tree, tensors, _ = read_file(path)
    chosen = [
        key
        for key in tensors
        if ".posterior." in key or re.search(r"function\.(?!members|repeats|typical)", key)
    ]
    matrices = [key for key in chosen if tensors[key].ndim == 2 and tensors[key].size]
    assert len(matrices) >= 4
    for key in matrices:
        for cut in tensors[key][:-1], tensors[key][:, :-1]:
            write_file(path, tree, tensors | {key: cut.copy()})
            with pytest.raises(ValueError, match="is damaged"):
                load(path)


def test_a_file_that_holds_no_estimator(path):
    write_file(path, {"class": "RBF", "fields": {"length_scale": 1.0}}, {})
    with pytest.raises(ValueError, match="holds no estimator"):
        load(path)


def test_a_small_file_cannot_ask_for_a_huge_factor(fitted, path, monkeypatch):
    monkeypatch.setattr("eigenfit._backends.cpu.CpuBackend.free_memory", lambda _: 10**9)
    save(fitted["centres"], path)
    tree, tensors, _ = read_file(path)
    for name in "centers", "coef", "ridges":
        key = f"model._fit_.posterior.{name}"
        tensors[key] = np.tile(tensors[key], (1000, 1))
    write_file(path, tree, tensors)
    with pytest.raises(ValueError, match="variance of 20,000 centres needs"):
        load(path).predict_interval(make.table(3)[0][["a", "b"]])
