"""The torch back end against dense formulas and against the CPU back end.

Every test of the `card` fixture runs on CPU tensors that are as strict as a card's, and again on a
real card where there is one.
"""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_error_sums
from scipy.spatial.distance import cdist
from sklearn.base import clone, is_classifier
from sklearn.gaussian_process import kernels as reference
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

import eigenfit
from eigenfit import (
    AutoClassifier,
    AutoRegressor,
    GPClassifier,
    GPRegressor,
    SpectralClassifier,
    SpectralRegressor,
)
from eigenfit._auto import recipe
from eigenfit._backends import get_backend
from eigenfit._data.copies import label_copies
from eigenfit._data.dataset import ArrayDataset
from eigenfit._inference import learner
from eigenfit._inference.blocks import BlockSteps
from eigenfit._solvers import cholesky, iterative
from eigenfit.kernels import (
    RBF,
    Additive,
    Basis,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    Sigmoid,
    Tanimoto,
)

pytestmark = pytest.mark.usefixtures("short_averaging")

torch = pytest.importorskip("torch")

from strict_device import LikeACard  # noqa: E402

from eigenfit._backends import torch_backend, triton_tiles  # noqa: E402

DEVICES = ["torch:cpu", *["cuda"] * torch.cuda.is_available()]
PROFILES = {"gaussian": np.inf, "matern12": 0.5, "matern32": 1.5, "matern52": 2.5, "laplacian": 0}


@pytest.fixture(params=[*DEVICES, *["fused"] * torch.cuda.is_available()])
def card(request, monkeypatch):
    monkeypatch.setattr(torch_backend, "_PANEL", 96)  # so that small matrices have several
    if request.param == "fused":  # the loops that otherwise only large jobs reach
        monkeypatch.setattr(triton_tiles, "_FEWEST_ENTRIES", 0)
    with LikeACard():
        yield request.param.replace("fused", "cuda")


def make_data(n=150, d=3, k=0, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (n, d))
    Y = np.sin(2 * X[:, :1] + np.arange(k or 1)) + X[:, 1:2] / 2
    Y += 0.1 * random.standard_normal(Y.shape)
    return X, Y if k else Y[:, 0]


def assert_same_fit(model, device, X, y, atol=1e-8, **extras):
    expected = clone(model).fit(X, y, **extras)
    found = clone(model).set_params(device=device).fit(X, y, **extras)
    output = "predict_proba" if is_classifier(model) else "predict"
    assert_allclose(getattr(found, output)(X[:200]), getattr(expected, output)(X[:200]), atol=atol)
    assert b"torch._utils" not in pickle.dumps(found), "a tensor is in the fitted state"
    if hasattr(model, "solver"):
        assert (found.solver_, found.selection_) == (expected.solver_, expected.selection_)
        assert_allclose(found.reg_, expected.reg_, rtol=1e-4)
    return found


def dense(X, Z, profile):
    if profile == "laplacian":
        return np.exp(-cdist(X, Z, "cityblock"))
    return reference.Matern(1.0, nu=PROFILES[profile])(X, Z)


def test_the_strict_mode_catches_what_a_card_would(card):
    backend, host = get_backend(card), np.ones((2, 2))
    A = backend.asarray(host)
    mistakes = [
        lambda: A + host,
        lambda: host @ A,
        lambda: np.sqrt(A),
        lambda: np.hstack([A, A]),
        lambda: A.numpy(),
        lambda: A + torch.eye(2),
    ]
    for mistake in mistakes:
        with pytest.raises(TypeError):
            mistake()
    A += 1
    backend.to_numpy(A)[:] = 7
    assert (host == 1).all() and (backend.to_numpy(A) == 2).all()


@pytest.mark.parametrize("profile", PROFILES)
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    d=st.sampled_from([1, 3, 40]),
    spread=st.sampled_from([1e-3, 1, 30]),
    offset=st.sampled_from([0, 1e6]),
    single=st.booleans(),
)
def test_tiles_match_the_formula_near_and_far(card, profile, d, spread, offset, single):
    random = np.random.default_rng(d)
    Z = offset + spread * random.standard_normal((30, d))
    X = np.vstack([Z + gap * random.standard_normal(Z.shape) for gap in (0, 1e-7, 1e-3, 1, 1e30)])
    scale = 2.0 ** random.integers(-1, 2, d)
    backend = get_backend(card)
    backend.tile_entries = 200  # many blocks, and many batches of repairs in each
    tiles = backend.radial(Z, scale, profile, np.float32 if single else np.float64)
    expected = dense(X * scale, Z * scale, profile)
    atol = (1e-5 if single else 1e-13) * max(1, spread)
    assert_allclose(backend.to_numpy(tiles.matrix(X)), expected, atol=atol)
    assert_allclose(tiles.times(X, np.eye(30)), expected, atol=atol)
    assert_allclose(backend.to_numpy(tiles(Z)).diagonal(), 1, atol=1e-5 if single else 1e-14)


@pytest.mark.parametrize(("profile", "dtype"), [("gaussian", np.float64), ("matern32", np.float32)])
@pytest.mark.parametrize(("n", "width", "k"), [(1, 1, 1), (3001, 777, 3), (70, 5003, 7)])
def test_products_with_a_block_match_the_formula(card, n, width, k, profile, dtype):
    random, backend = np.random.default_rng(n), get_backend(card)
    X, Z = random.standard_normal((n, 5)), random.standard_normal((width, 5))
    tiles, K = backend.radial(Z, np.full(5, 0.5), profile, dtype), dense(X / 2, Z / 2, profile)
    assert_error_sums(tiles.block(X, k + 1), K, k, backend, dtype)


@pytest.mark.parametrize("n", [1, 96, 250])
def test_dense_algebra_reads_only_the_lower_triangle(card, n):
    backend, random = get_backend(card), np.random.default_rng(n)
    F, B = random.standard_normal((2 * n, n)), random.standard_normal((5, n))
    A = F.T @ F + np.eye(n)
    L, junk = np.linalg.cholesky(A), np.triu(np.full((n, n), np.nan), 1)

    C = backend.asarray(np.eye(n) + junk)
    backend.add_gram(C, backend.asarray(F))
    assert_allclose(np.tril(backend.to_numpy(C)), np.tril(A), atol=1e-10)
    values, vectors = backend.eigh(backend.asarray(A + junk))
    vectors = backend.to_numpy(vectors)
    assert_allclose(backend.to_numpy(backend.symmetric(backend.asarray(A + junk))), A)
    assert_allclose(vectors.T * values @ vectors, A, atol=1e-10)
    assert backend.cholesky(C)
    assert_allclose(np.tril(backend.to_numpy(C)), L, atol=1e-10)
    for transpose, M in ((False, L), (True, L.T)):
        rows = backend.asarray(B)
        assert backend.multiply_lower(C, rows, transpose) is rows
        assert_allclose(backend.to_numpy(rows), B @ M.T, atol=1e-10)
        assert backend.solve_lower(C, rows, transpose) is rows
        assert_allclose(backend.to_numpy(rows), B, atol=1e-10)
    corner = np.s_[n // 5 :, n // 5 :]
    inverse = backend.to_numpy(backend.invert_lower(C[corner]))
    assert_allclose(inverse, np.linalg.inv(L[corner]), atol=1e-10)
    A[-1, -1] = -1
    assert not backend.cholesky(backend.asarray(A))


def test_any_layout_of_array_crosses_without_a_warning(card, tmp_path):
    backend, A = get_backend(card), np.arange(12.0).reshape(3, 4)
    np.save(tmp_path / "a.npy", A)
    layouts = [
        *(A.T, A[::-1], A[:, ::-2], A[:1][::-1], A[:0], np.broadcast_to(A[0], (3, 4))),
        *(A.astype(kind) for kind in (">f8", "u2", bool, np.float16, np.longdouble)),
        np.load(tmp_path / "a.npy", mmap_mode="r"),
        np.ones((1, 1), "f8,i1")["f0"],
    ]
    for array in layouts:
        assert_array_equal(backend.to_numpy(backend.asarray(array)), array)


KERNELS = [
    *("rbf", "laplacian", "linear", Matern(nu=0.5), Matern(), Matern(nu=2.5), Polynomial()),
    2 * RBF(1.0) * Linear() + Laplacian([1, 2, np.inf]) + 1,
    rbf_kernel,
    Periodic(3.0, 1.0).on([0]) + Additive(Matern(1.0)),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: str(kernel)[:14])
@pytest.mark.parametrize(
    "route",
    [{}, {"centers": 40}, {"solver": "cholesky"}, {"solver": "iterative", "tol": 1e-10}],
    ids=["exact", "nystrom", "cholesky", "iterative"],
)
def test_every_kernel_on_every_route(card, kernel, route):
    X, y = make_data(120)
    w = np.arange(len(y)) % 4
    model = SpectralRegressor(kernel, reg=1e-3, **route)
    assert_same_fit(model, card, X, y, sample_weight=w)


@pytest.mark.parametrize("centers", ["all", 40])
@pytest.mark.parametrize(
    "options",
    [
        *({"selection": name} for name in ("loo", "cv", "gcv", "evidence", "lepskii", "eric")),
        *({"filter": name} for name in ("iterated_tikhonov", "coefficient", "landweber")),
        *({"filter": name} for name in ("nu_method", "gradient_flow", "cutoff")),
        {"filter": "landweber", "solver": "iterative", "reg": 0.02},
        {"filter": "nu_method", "solver": "iterative"},
        {"per_target": True},
        {"fit_intercept": False},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_filters_and_selections(card, options, centers):
    model = SpectralRegressor(RBF(1.0), centers=centers, **options)
    assert_same_fit(model, card, *make_data(k=2), atol=1e-6)


def test_indefinite_precomputed_and_basis_kernels(card):
    X, y = make_data()
    assert_same_fit(SpectralRegressor(Sigmoid(), filter="coefficient", reg=1e-6), card, X, y)
    assert_same_fit(SpectralRegressor("precomputed"), card, rbf_kernel(X), y)
    basis = Basis(PolynomialFeatures(3), penalty=np.arange(1.0, 21))
    assert_same_fit(SpectralRegressor(basis), card, X, y)


def test_groups_and_classes(card):
    X, y = make_data()
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
    model = SpectralClassifier(class_weight="balanced")
    assert_same_fit(model, card, X, labels, atol=1e-6, groups=np.arange(len(y)) % 7)


def spy(monkeypatch, owner, name):
    """The list of the arguments of each call."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    "model",
    [
        GPRegressor(),
        GPRegressor(Periodic().on([0]) + Additive(RBF()), trend="linear"),
        GPRegressor(Tanimoto()),
        GPRegressor("rbf", centers=20),
        GPRegressor("laplacian", likelihood="poisson"),
        GPClassifier("rbf"),
    ],
    ids=["auto", "sum", "tanimoto", "centres", "poisson", "classes"],
)
def test_the_evidence_is_computed_on_the_device(card, model, monkeypatch):
    def recorded(process, rows, backend, *options):
        devices.add(backend.name)
        return inference(process, rows, backend, *options)

    devices, inference = set(), learner.Evidence
    monkeypatch.setattr(learner, "Evidence", recorded)
    X, y = make_data(60, d=2)
    y = np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else np.exp(y)
    assert_same_fit(model, card, X + 2, y, atol=1e-4)
    assert len(devices) == 2


def test_a_float32_factor_is_refined_to_the_float64_answer(card, monkeypatch):
    calls = spy(monkeypatch, cholesky.Ridge, "_refine")
    X, y = make_data(1900, d=2)
    model = SpectralRegressor(RBF(1.0), reg=1e-4, fit_intercept=False, device=card).fit(X, y)
    K = rbf_kernel(X, gamma=0.5)
    assert_allclose(model.predict(X), K @ np.linalg.solve(K + 0.19 * np.eye(1900), y), atol=1e-8)
    assert calls


@pytest.mark.parametrize("single", [False, True], ids=["float64", "float32"])
@pytest.mark.parametrize("d", [3, 40], ids=["streamed", "stored"])
@pytest.mark.parametrize(
    ("name", "centers"), [("TwoLevel", "all"), ("SampleMoments", 50), ("SquaredKernel", 150)]
)
def test_each_preconditioner(card, monkeypatch, name, centers, d, single):
    monkeypatch.setattr("eigenfit._thresholds.MOST_PIVOTED_CENTERS", 100)
    calls = spy(monkeypatch, getattr(iterative, name), "prepare")
    X, y = make_data(400, d)
    options = {"reg": 1e-3, "centers": centers, "solver": "iterative"}
    model = SpectralRegressor(RBF(d**0.5 / 2), tol=None if single else 1e-10, **options)
    X = X.astype(np.float32) if single else X
    assert_same_fit(model, card, X, y, atol=5e-3 if single else 1e-7)
    assert len(calls) == 2


def test_the_search_on_float32_factors(card):
    X, y = make_data(410)
    assert_same_fit(SpectralRegressor(solver="cholesky"), card, X.astype(np.float32), y, atol=1e-3)


@pytest.mark.parametrize("solver", ["eigh", "iterative"])
def test_batches_stream_through(card, monkeypatch, solver):
    monkeypatch.setattr("eigenfit._thresholds.MOST_COLLECTED_ROWS", 100)
    batches = [make_data(900, seed=seed) for seed in range(3)]
    model = SpectralRegressor(RBF(1.0), reg=1e-4, centers=60, solver=solver, cv=3)
    X = batches[0][0]
    expected = model.fit_batches(batches).predict(X)
    assert_allclose(
        model.set_params(device=card).fit_batches(batches).predict(X), expected, 0, 1e-7
    )


@pytest.mark.parametrize("solver", ["eigh", "iterative"])
def test_no_transfer_grows_with_the_rows(solver):
    """Few centres and many columns: the rows, and not the tile, are then what fills a card."""
    X, y = make_data(40_000, d=32)
    model = SpectralRegressor(RBF(8.0), reg=1e-4, centers=X[:4], solver=solver, device="torch:cpu")
    with LikeACard() as mode:
        model.fit(X, y).predict(X)
    assert max(map(np.prod, mode.sent)) <= 4 * get_backend("torch:cpu").tile_entries < X.size


def test_the_search_for_copies_leaves_a_full_card_alone(monkeypatch):
    X, backend = make_data(120_000)[0], get_backend("torch:cpu")
    X[-1] = X[0]
    monkeypatch.setattr(backend, "free_memory", lambda: 10**6)
    with LikeACard() as mode:
        labels = label_copies(ArrayDataset(X, X[:, :1], np.ones(len(X))), backend)
    assert labels[-1] == 0 and not mode.sent


def test_an_iteration_does_not_send_its_factor_in_each_step():
    X, y = make_data()
    model = SpectralRegressor(Laplacian(1.0), filter="landweber", reg=0.02, solver="iterative")
    with LikeACard() as mode:
        model.set_params(centers=X[:37], device="torch:cpu").fit(X, y)
    assert model.n_iter_ > 10 and mode.sent.count((37, 37)) <= 1


@pytest.mark.parametrize(("kind", "effort"), [(AutoRegressor, "default"), (AutoClassifier, "fast")])
@pytest.mark.usefixtures("short_fit")
def test_auto_estimators(card, kind, effort):
    X, y = make_data(80)
    table = pd.DataFrame(X, columns=list("abc")).assign(side=np.where(X[:, 1] > 0, "up", "down"))
    target = y if kind is AutoRegressor else y > 0
    groups = np.arange(len(y)) % 3 if kind is AutoClassifier else None
    model = assert_same_fit(kind(effort=effort), card, table, target, atol=1e-2, groups=groups)
    if kind is AutoRegressor:
        low, high = model.predict_interval(table).T
        assert 0.8 < np.mean((low <= y) & (y <= high)) <= 1


SMALL_LIMITS = {
    "EIGH_ROWS": 60,
    "MOST_CHOLESKY_ROWS": 100,
    "MOST_EXACT_ROWS": 100,
    "MOST_LEARNING_ROWS": 80,
    "FEW_CENTERS": 30,
    "MOST_EIGH_CENTERS": 40,
    "MANY_CENTERS": 50,
    "COARSE_ROWS": 60,
    "MOST_FINE_ROWS": 100,
    "HELD_OUT_ROWS": 100,
    "FEWEST_NEAREST_ROWS": 150,
    "NEIGHBORS": 12,
    "MOST_COLLECTED_ROWS": 100,
    "MOST_AUTO_ROWS": 260,
    "PILOT_ROWS": 120,
}


@pytest.mark.parametrize(
    ("target", "how"),
    [
        ("numbers", "groups"),
        ("numbers", "stream"),
        ("rough", "array"),
        ("counts", "stream"),
        ("two classes", "groups"),
        ("three classes", "array"),
    ],
)
@pytest.mark.parametrize("family", ["Spectral", "GP", "Auto"])
@pytest.mark.usefixtures("short_fit")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_route_of_a_large_fit_runs_on_the_device(
    card, family, target, how, shrink, monkeypatch
):
    """With limits so low that these rows take centres, iterations, neighbours and local blocks."""
    shrink(**SMALL_LIMITS)
    monkeypatch.setattr("eigenfit._inference.blocks._BLOCK_ROWS", 60)
    stages = BlockSteps(2, 60), BlockSteps(2, 60, 1)
    monkeypatch.setattr(recipe, "_FAST", replace(recipe._FAST, stages=stages))
    X, smooth = make_data(400 if how == "stream" else 250, d=2)
    y = {
        "numbers": smooth,
        "rough": np.sin(5 * X[:, 0]) * np.sin(5 * X[:, 1]),
        "counts": np.random.default_rng(0).poisson(3 * np.exp(smooth)),
        "two classes": smooth > 0,
        "three classes": np.digitize(smooth, [-0.5, 0.5]),
    }[target]
    model = getattr(eigenfit, family + ("Classifier" if "classes" in target else "Regressor"))()
    options = {"Auto": {"effort": "fast"}, "GP": {"kernel": "rbf"}}.get(family, {})
    if target == "counts" and family != "Spectral":
        options["likelihood"] = "poisson"

    def score(device):
        fitted = clone(model).set_params(device=device, **options)
        if how == "stream":
            fitted.fit_batches([(X[:150], y[:150]), (X[150:], y[150:])])
        else:
            fitted.fit(X, y, groups=np.arange(len(y)) // 5 if how == "groups" else None)
        assert np.isfinite(getattr(fitted, "predict_interval", fitted.predict)(X[:5])).all()
        return fitted.score(X, y)

    assert score(card) == pytest.approx(score("cpu"), abs=0.03)


@pytest.mark.parametrize("where", [name.removeprefix("torch:") for name in DEVICES])
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
@pytest.mark.parametrize("family", ["Spectral", "SparseBasis", "Auto"])
@pytest.mark.usefixtures("short_fit")
def test_tensors_are_accepted_as_input(family, task, where):
    X, y = make_data(60)
    arrays = X, y if task == "Regressor" else np.sign(y), 1.0 + np.arange(60) % 3, np.r_[:60.0] % 6
    tensors = [torch.tensor(array, device=where, requires_grad=True) for array in arrays]
    model = getattr(eigenfit, family + task)(**({"effort": "fast"} if family == "Auto" else {}))
    expected = clone(model).fit(*arrays)
    found = model.fit(*tensors).predict(tensors[0])
    assert type(found) is np.ndarray
    assert_allclose(found, expected.predict(X))
    assert model.score(*tensors[:3]) == pytest.approx(expected.score(*arrays[:3]))
    model.fit_batches([(*tensors[:2], {"sample_weight": tensors[2], "groups": tensors[3]})])
    assert_allclose(model.predict(X), found)


def test_unusual_tensors_and_centres():
    X, y = make_data(60)
    rounded = torch.tensor(X).bfloat16()
    model = SpectralRegressor(centers=rounded[:20]).fit(rounded, y)
    plain = rounded.float().numpy()
    expected = SpectralRegressor(centers=plain[:20]).fit(plain, y).predict(plain)
    assert_array_equal(model.predict(rounded.to_sparse()), expected)
    certificate = eigenfit.certify(SpectralClassifier(), rounded, torch.tensor(y > 0))
    assert certificate.bound == eigenfit.certify(SpectralClassifier(), plain, y > 0).bound


def precisions():
    return [part.matmul.fp32_precision for part in (torch.backends.cuda, torch.backends.mkldnn)]


@pytest.mark.parametrize("way", ["older", "newer", "inherited"])
def test_reduced_precision_is_off_inside_and_restored_after(card, way):
    X, y = make_data()
    X, seen = X.astype(np.float32), []

    def watching(X, Z):
        seen.append(precisions())
        return rbf_kernel(X, Z)

    model = SpectralRegressor(device=card).fit(X, y)
    expected = model.predict(X)
    try:
        if way == "older":
            torch.set_float32_matmul_precision("medium")
        else:
            owner = torch.backends.cuda.matmul if way == "newer" else torch.backends
            owner.fp32_precision = "tf32"
        before = precisions()
        with torch.autocast(get_backend(card).device.type):
            assert_array_equal(model.predict(X), expected)
        SpectralRegressor(watching, device=card).fit(X, y).predict(X)
        assert {value for pair in seen for value in pair} == {"ieee"}
        assert precisions() == before and "tf32" in before
        if way == "older":
            assert torch.get_float32_matmul_precision() == "medium"
        elif way == "inherited":
            torch.backends.fp32_precision = "ieee"
            assert precisions() == ["ieee", "ieee"]
    finally:
        torch.set_float32_matmul_precision("highest")
        for owner in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            owner.fp32_precision = "none"


def test_the_back_end_pickles(card):
    backend = get_backend(card, n_jobs=1)
    copy = pickle.loads(pickle.dumps(backend))
    assert (type(copy), copy.device) == (type(backend), backend.device)


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    ("kind", "options"), [(SpectralRegressor, {}), (AutoRegressor, {"effort": "fast"})]
)
def test_a_missing_card_is_refused_and_the_fit_is_kept(kind, options, monkeypatch):
    X, y = make_data(30)
    model = kind(**options).fit(X, y)
    expected = model.predict(X)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for call in (lambda: model.fit(X, y), lambda: model.predict(X)):
        model.set_params(device="cuda")
        with pytest.raises(RuntimeError, match=r"needs a CUDA GPU.*set_params\(device='cpu'\)"):
            call()
    assert_array_equal(model.set_params(device="cpu").predict(X), expected)


@pytest.mark.parametrize("name", ["gpu", "CUDA", "cuda:", "cuda:-1", "mps", None, 0])
def test_unknown_devices_are_refused(name):
    with pytest.raises(ValueError, match="device must be one of 'cpu', 'cuda'"):
        SpectralRegressor(device=name).fit(*make_data(10))


@pytest.fixture
def pretended_cards(monkeypatch):
    """A stand-in for torch.cuda describes two cards of 8 GB. Nothing is sent to them."""
    answers = {
        "is_available": True,
        "device_count": 2,
        "current_device": 1,
        "get_device_properties": SimpleNamespace(total_memory=8 * 10**9),
        "mem_get_info": (10**9, 8 * 10**9),
        "memory_reserved": 5 * 10**8,
        "memory_allocated": 2 * 10**8,
    }
    for name in answers:
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: answers[name])
    monkeypatch.setattr("eigenfit._estimators.training_set.label_copies", lambda *_: None)
    return answers


def test_memory_is_that_of_the_card(pretended_cards):
    assert get_backend("cuda").device == torch.device("cuda:1")
    with pytest.raises(RuntimeError, match="the last card here is 'cuda:1'"):
        get_backend("cuda:2")
    with pytest.raises(MemoryError, match=r"needs about 0.8 GB of memory, and 0.3 GB is free"):
        SpectralRegressor(solver="cholesky", device="cuda:0").fit(*make_data(10_000))


@pytest.mark.parametrize(("device", "size"), [("cpu", 2.4), ("torch:cpu", 3.2), ("cuda", 4.0)])
def test_the_plan_counts_the_workspace_of_eigh(device, size, pretended_cards, monkeypatch):
    monkeypatch.setattr(type(get_backend(device)), "free_memory", lambda _: 2 * 10**9)
    with pytest.raises(MemoryError, match=f"needs about {size} GB of memory, and 2.0 GB is free"):
        SpectralRegressor(centers="all", solver="eigh", device=device).fit(*make_data(10_000))


def test_eigh_on_a_large_card_meets_the_host_or_the_solvers_limit(pretended_cards, monkeypatch):
    pretended_cards["mem_get_info"] = 10**11, 10**11
    model = SpectralRegressor(centers="all", solver="eigh", device="cuda")
    monkeypatch.setattr("eigenfit._solvers.plan.free_host_memory", lambda: 15 * 10**9)
    with pytest.raises(MemoryError, match=r"limit of 23,000 on device='cuda'.*solver='iterative'"):
        model.fit(*make_data(24_000))
    with pytest.raises(MemoryError, match=r"needs about 21\.6 GB of memory, and 15\.0 GB is free"):
        model.fit(*make_data(30_000))


def test_a_card_that_triton_cannot_compile_for_runs_torchs_operations(monkeypatch, capsys):
    class Loop:
        def __getitem__(self, grid):
            print("The assembly that failed")
            raise RuntimeError("ptxas fatal: Value 'sm_121a' is not defined for option 'gpu-name'")

    loops = SimpleNamespace(RUN=SimpleNamespace(value=32), fill=Loop(), multiply=Loop())
    monkeypatch.setitem(sys.modules, "eigenfit._backends.triton_loops", loops)
    monkeypatch.setattr(triton_tiles, "find_spec", lambda name: True)
    monkeypatch.setattr(triton_tiles, "_FEWEST_ENTRIES", 0)
    untried = cache(triton_tiles._triton_works.__wrapped__)
    monkeypatch.setattr(triton_tiles, "_triton_works", untried)
    (X, coef), backend = make_data(40, k=2), get_backend("torch:cpu")
    K = dense(X, X, "gaussian")
    with LikeACard():
        tiles = triton_tiles.FusedTiles(X, np.ones(3), "gaussian", backend, np.float64)
        with pytest.warns(RuntimeWarning, match="torch's own, slower operations.*sm_121a"):
            assert_allclose(backend.to_numpy(tiles(X)), K, atol=1e-13)
        assert_allclose(tiles.times(X, coef), K @ coef, atol=1e-12)  # with no second warning
        assert_error_sums(tiles.block(X, 3), K, 2, backend, np.float64)
    assert not capsys.readouterr().out


def test_running_out_of_memory_names_a_remedy(card, monkeypatch):
    def full(*args, **options):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.linalg, "eigh", full)
    with pytest.raises(MemoryError, match=r"ran out of memory.*fewer centers"):
        SpectralRegressor(device=card).fit(*make_data(30))


WITHOUT_TORCH = """
import pickle, sys
import numpy as np

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name == "torch":
            asked.append(name)
            raise ModuleNotFoundError("No module named 'torch'", name=name)

asked = []
sys.meta_path.insert(0, Absent())
import eigenfit

X, saved = pickle.load(sys.stdin.buffer)
for model, path, expected in saved:
    try:
        model.predict(X)
    except ImportError as error:
        print(error)
    asked.clear()
    np.testing.assert_allclose(model.set_params(device="cpu").predict(X), expected, atol=1e-6)
    np.testing.assert_allclose(eigenfit.load(path).predict(X), expected, atol=1e-6)
    eigenfit.SpectralRegressor().fit(X, expected)
    assert not asked
"""


@pytest.mark.usefixtures("short_fit")
def test_a_model_predicts_where_there_is_no_torch(card, tmp_path):
    X, y = make_data(50)
    models = [SpectralRegressor(device=card), AutoRegressor(effort="fast", device=card)]
    parts = []
    for model in models:
        path = tmp_path / type(model).__name__
        eigenfit.save(model.fit(X, y), path)
        parts.append((model, path, model.predict(X)))
    saved = pickle.dumps((X, parts))
    run = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], input=saved, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    for remedy in (b"pip install torch", b"set_params(device='cpu')"):
        assert run.stdout.count(remedy) == 2
