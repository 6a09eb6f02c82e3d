import json
import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from models import make
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, SplineTransformer

import eigenfit
from eigenfit import (
    AutoClassifier,
    AutoRegressor,
    GPClassifier,
    GPRegressor,
    SparseBasisRegressor,
    SpectralClassifier,
    SpectralRegressor,
    kernels,
    load,
    save,
)
from eigenfit._storage import container, registry
from eigenfit._storage.values import Packer, Unpacker
from eigenfit.filters._names import FILTERS

NAMES = [name for name in registry.MODULES if name.endswith(("Regressor", "Classifier"))]
X = np.random.default_rng(0).uniform(-2, 2, (60, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + np.random.default_rng(1).normal(0, 0.2, 60)
NEW = np.random.default_rng(2).uniform(-2.5, 2.5, (9, 3))


def stored(instance):
    """Its attributes, less the caches, and less the rows of a linear model."""
    kept = instance.__getstate__()
    return {key: value for key, value in instance._for_file().items() if key in kept}


def assert_same(a, b):
    """Equal in type and content, all the way down."""
    assert type(a) is type(b)
    if isinstance(a, np.ndarray | np.generic):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes()
    elif isinstance(a, dict):
        assert set(a) == set(b)
        for key in a:
            assert_same(a[key], b[key])
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif sparse.issparse(a):
        assert a.shape == b.shape and not (a != b).nnz
    elif isinstance(a, np.random.RandomState):
        assert_same(a.get_state(), b.get_state())
    elif type(a).__module__.startswith("eigenfit"):
        assert_same(*[stored(each) for each in (a, b)])
    else:
        assert repr(a) == repr(b)


def assert_survives(model, path, rows=NEW):
    save(model, path)
    loaded = load(path)
    assert_same(model, loaded)
    for method in ("predict", "predict_interval", "predict_proba", "decision_function"):
        for part in (rows, rows[:1]) if hasattr(model, method) else ():
            assert_same(getattr(model, method)(part), getattr(loaded, method)(part))
    return loaded


@pytest.mark.filterwarnings("ignore:Most rows are unlike")  # Their dates are later.
@pytest.mark.parametrize("name", NAMES)
def test_every_estimator_comes_back_bit_for_bit(fitted, name, path):
    rows = make.rich_table(40, 700)[0][fitted[name].feature_names_in_]
    loaded = assert_survives(fitted[name], path, rows)
    first = path.read_bytes()
    save(loaded, path)
    assert path.read_bytes() == first
    assert_same(clone(loaded), clone(fitted[name]))


@pytest.mark.parametrize(
    "options",
    [
        *({"filter": name, "kernel": kernels.RBF(1.5)} for name in FILTERS),
        *({"kernel": name} for name in ("matern", "laplacian", "linear", "polynomial")),
        {"kernel": "sigmoid", "filter": "coefficient"},
        {"kernel": kernels.RBF([1, np.inf, 2]) * kernels.Polynomial(2) + np.float32(0.5)},
        {"kernel": kernels.Basis(PolynomialFeatures((1, 3)), penalty=np.arange(1.0, 21))},
        {"kernel": kernels.Basis(SplineTransformer(extrapolation="periodic")) + kernels.RBF(1)},
        {"centers": np.asfortranarray(X[:20]), "reg": (1e-4,), "fit_intercept": False},
        {"centers": np.int64(20), "solver": "iterative", "reg": 1e-3},
        {"random_state": np.random.RandomState(3), "solver": "cholesky"},
        {"cv": list(splitters.KFold(3).split(X))},
    ],
    ids="-".join,
)
def test_options(options, path):
    model = SpectralRegressor(**options).fit(X, Y)
    loaded = assert_survives(model, path)
    assert_same(clone(loaded).fit(X, Y).predict(NEW), clone(model).fit(X, Y).predict(NEW))


@pytest.mark.usefixtures("short_fit")
def test_several_targets_single_precision_and_precomputed_kernels(path):
    both = np.column_stack([Y, X[:, 2] + Y])
    assert_survives(SpectralRegressor(per_target=True).fit(X, both), path)
    assert_survives(SparseBasisRegressor().fit(X, both), path)
    assert_survives(AutoRegressor(effort="fast").fit(X, both), path)
    assert_survives(AutoRegressor(SparseBasisRegressor()).fit(X, Y[:, None]), path)
    assert_survives(SpectralRegressor().fit(X.astype("f4"), Y), path, NEW.astype("f4"))
    assert_survives(SpectralRegressor().fit(X[:1], Y[:1]), path)
    k = kernels.RBF(1.0)
    assert_survives(SpectralRegressor("precomputed").fit(k(X), Y), path, k(NEW, X))


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    "options",
    [{"likelihood": "tweedie"}, {"centers": 20, "trend": "linear"}, {"trend": None, "noise": 0}],
    ids="-".join,
)
def test_gaussian_processes_rebuild_their_factor(options, path):
    model = GPRegressor("matern", **options).fit(X, np.maximum(Y, 0))
    loaded = assert_survives(model, path)
    assert_same(loaded.predict(NEW, return_cov=True), model.predict(NEW, return_cov=True))
    assert all(
        np.sort(tensor.shape)[-2:].prod() < 60 * 20
        for tensor in container.read_file(path)[1].values()
        if tensor.ndim
    )


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("kind", [SpectralRegressor, GPRegressor])
def test_the_file_of_a_linear_model_holds_no_rows(kind, path):
    model = kind("linear").fit(X, Y)
    save(model, path)
    assert X[5].tobytes() not in path.read_bytes()
    loaded = load(path)
    assert_same(loaded.predict(NEW), model.predict(NEW))
    np.testing.assert_allclose(loaded.predict(NEW), NEW @ loaded.coef_ + loaded.intercept_)
    if kind is GPRegressor:
        with pytest.raises(ValueError, match=r"holds none.*pickle"):
            loaded.predict_interval(NEW)


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("counts", [False, True])
def test_a_linear_process_keeps_the_rows_that_its_predictions_need(counts, path):
    model = GPRegressor("linear", likelihood="poisson") if counts else GPClassifier("linear")
    save(model.fit(X[:20], (X[:20, 0] > np.median(X[:20, 0])).astype(int)), path)
    assert_same(load(path).predict(NEW), model.predict(NEW))


@pytest.mark.usefixtures("short_fit")
def test_a_classifying_process_inside_an_auto_model(path):
    assert_survives(AutoClassifier(GPClassifier("rbf")).fit(X[:30], Y[:30] > 0), path)


def test_splines_with_coinciding_knots(path):
    basis = SplineTransformer(8, knots="quantile")
    assert_survives(SparseBasisRegressor(basis, reg=0.01).fit(X.round(), Y), path)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["é\n", "\ud800", "longer"]),
        np.array(["a", "b", "c"], dtype=object),
        np.array([False, True, True]),
        np.array([2**63 + 1, 0, 7], dtype=np.uint64),
        np.array([1, 2, 3], dtype=np.float32),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], dtype="M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels(labels, path):
    y = labels[np.digitize(Y, [-0.4, 0.4])]
    weights = {labels.tolist()[0]: 2.0}
    assert_survives(SpectralClassifier(kernels.RBF(1), class_weight=weights).fit(X, y), path)


def test_frames_as_parameters_come_back_as_arrays(path):
    save(SpectralRegressor(centers=pd.DataFrame(X[:20])).fit(X, Y), path)
    np.testing.assert_array_equal(load(path).centers, X[:20])


@pytest.mark.parametrize(
    "cv",
    [
        splitters.KFold(3, shuffle=True, random_state=np.random.RandomState(1)),
        splitters.RepeatedKFold(n_splits=3, n_repeats=2, random_state=1),
        splitters.ShuffleSplit(2, test_size=0.3, random_state=1),
        splitters.StratifiedKFold(4),
        splitters.TimeSeriesSplit(3, gap=2),
        splitters.LeaveOneOut(),
        splitters.PredefinedSplit(np.arange(60) % 3 - 1),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_splitters(cv):
    packer = Packer()
    loaded = Unpacker(packer.tensors, registry.FORMAT).unpack(
        json.loads(json.dumps(packer.pack(cv, "cv")))
    )
    assert_same(list(loaded.split(X, Y > 0)), list(cv.split(X, Y > 0)))


KINDS = st.sampled_from(["?", "i1", "u8", "f2", "f4", "f8", "U3", "S2", "M8[ns]", "m8[s]"])
ARRAYS = arrays.arrays(KINDS, arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
MOMENTS = st.datetimes().map(lambda moment: moment.replace(fold=0))
VALUES = st.recursive(
    LEAVES | st.dates() | MOMENTS | ARRAYS | ARRAYS.map(np.transpose),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(VALUES)
def test_any_plain_value_survives(tmp_path_factory, value):
    path, packer = tmp_path_factory.getbasetemp() / "value", Packer()
    container.write_file(path, packer.pack(value, "value"), packer.tensors)
    tree, *rest = container.read_file(path)
    assert_same(Unpacker(*rest).unpack(tree), value)


class RBF(kernels.RBF):
    """A user's subclass, under the name of ours."""


@pytest.mark.parametrize(
    ("model", "where"),
    [
        (SpectralRegressor(lambda A, B: A @ B.T), "model.kernel"),
        (SpectralRegressor(RBF(1.0) + kernels.Linear()), "model.kernel.k1"),
        (SpectralRegressor(filter=lambda s, reg: 1 / (s + reg)), "model.filter"),
        (SparseBasisRegressor(FunctionTransformer(np.sin)), "model.basis"),
        (AutoRegressor(Ridge()), "model.estimator"),
        (make_pipeline(SpectralRegressor()), "the model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_code_is_refused_and_the_old_file_stays(model, where, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=f"Cannot save {where} .*pickle"):
        save(model.fit(X, Y), path)
    assert path.read_text() == "old"


def test_a_users_own_note_is_saved_and_private_state_is_not(path):
    model = SpectralRegressor().fit(X, Y)
    model.trained_on_, model._cache_ = "May", np.zeros(3)
    save(model, path)
    assert set(vars(model)) - set(vars(load(path))) == {"_cache_"}


def test_mistakes_in_the_call(path):
    with pytest.raises(NotFittedError):
        save(AutoClassifier(), path)
    with pytest.raises(ValueError, match="model first"):
        save(path, SpectralRegressor())
    with pytest.raises(FileNotFoundError, match="does not exist"):
        load(path)
    with pytest.raises(ValueError, match="folder"):
        load(path.parent)


def test_a_model_from_a_gpu_loads_on_the_processor(fitted, path):
    save(fitted["given"], path)
    tree, tensors, _ = container.read_file(path)
    text = json.dumps(tree)
    assert text.count('"device": "cpu"') > 1
    container.write_file(path, json.loads(text.replace('"cpu"', '"cuda"')), tensors)
    assert_same(load(path), fitted["given"])


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\n1,2\n" * 9,
        b"\xff" * 99,
        pickle.dumps(SpectralRegressor()),
        safetensors.numpy.save({"weights": np.ones(3)}),
        safetensors.numpy.save({}, {"format": "pt"}),
    ],
    ids=["text", "noise", "pickle", "tensors", "metadata"],
)
def test_foreign_files(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not an eigenfit model file"):
        load(path)


def test_a_newer_format(fitted, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(registry, "FORMAT", registry.FORMAT + 1)
        save(fitted["SpectralRegressor"], path)
    with pytest.raises(ValueError, match=r"newer release.*Upgrade"):
        load(path)


def test_every_cut_and_flipped_bit_is_noticed(fitted, path):
    save(fitted["SpectralRegressor"], path)
    whole = path.read_bytes()
    for position in range(0, len(whole), 41):
        flipped = bytearray(whole)
        flipped[position] ^= 1 << position % 8
        for content in (whole[:position], flipped):
            path.write_bytes(content)
            with pytest.raises(ValueError, match="is damaged" if position > 64 else "model"):
                load(path)


@pytest.mark.parametrize("field", ["centers", "coef"])
def test_shapes_that_compiled_loops_rely_on(field, path):
    save(SpectralRegressor().fit(X, Y), path)
    tree, tensors, _ = container.read_file(path)
    name = f"model._fit_.posterior.{field}"
    container.write_file(path, tree, tensors | {name: tensors[name][..., :-1].copy()})
    with pytest.raises(ValueError, match=f"{field} does not fit"):
        load(path)


def posterior_in(tree):
    return tree["fields"]["_fit_"]["fields"]["posterior"]["fields"]


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("field", "value"), [("n_features_in_", 10**15), ("units", 1e300)])
def test_numbers_that_would_exhaust_memory_or_overflow(kernel, field, value, path):
    save(GPRegressor(kernel).fit(X, Y), path)
    tree, tensors, _ = container.read_file(path)
    (posterior_in(tree) if field == "units" else tree["fields"])[field] = value
    container.write_file(path, tree, tensors)
    with pytest.raises(ValueError, match="does not fit"):
        load(path)


def test_a_degree_that_would_never_finish(path):
    save(SpectralRegressor("polynomial").fit(X, Y), path)
    tree, tensors, _ = container.read_file(path)
    posterior_in(tree)["kernel"]["fields"]["degree"] = 10**12
    container.write_file(path, tree, tensors)
    with pytest.raises(ValueError, match="degree"):
        load(path)


@pytest.mark.parametrize("name", ["AutoRegressor", "SpectralClassifier"])
def test_a_loaded_model_can_be_reported_on(name, tmp_path):
    eigenfit.report(load(make.HERE / "format-1" / f"{name}.eigenfit"), tmp_path / "page.html")
    assert "<svg" in (tmp_path / "page.html").read_text(encoding="utf-8")
