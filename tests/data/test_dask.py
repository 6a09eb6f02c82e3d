"""Fits on a real cluster of separate worker processes, against fits of the same rows in memory."""

import gc
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

from eigenfit import (
    AutoClassifier,
    AutoRegressor,
    GPRegressor,
    SparseBasisRegressor,
    SpectralClassifier,
    SpectralRegressor,
    certify,
)
from eigenfit._backends.progress import Progress
from eigenfit.kernels import RBF

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

# More rows than the sample takes, so that nothing is collected.
N = 20_000
UNEVEN = (0, 7000, 1, 0, 3999, 2000, 4000, 3000, 0)

random = np.random.default_rng(0)
X = random.normal(size=(N, 3))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.1 * random.normal(size=N)
w = random.integers(0, 4, N).astype(float)
w[7001:11_000] = 0  # a whole partition
labels = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
CENTERS, NEW = X[:60], random.normal(size=(200, 3))
FIXED = {"kernel": RBF(1.5), "centers": CENTERS, "reg": 1e-5}


def spread(values, rows=UNEVEN):
    return da.from_array(values, chunks=(rows, *values.shape[1:]))


@pytest.fixture(scope="module")
def client(quick_workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Even with no dashboard the scheduler serves HTTP, and warns if its usual port is taken.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.run(exec, "import eigenfit._input.dask_source")
        yield client


def assert_same_fit(model, local, dasked):
    expected, found = clone(model).fit(*local), clone(model).fit(*dasked)
    assert_allclose(found._scores(NEW), expected._scores(NEW), rtol=0, atol=1e-6)
    return found, expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reg": np.geomspace(1, 1e-12, 13), "selection": "loo", "centers": X[:150]},
        {"filter": "landweber", "reg": 1e-3, "fit_intercept": False},
        {"solver": "iterative", "tol": 1e-10},
        {"cv": 3},
    ],
    ids=["moments", "loo", "landweber", "iterative", "cv"],
)
@pytest.mark.filterwarnings("ignore:The best reg")
def test_uneven_and_empty_partitions_give_the_local_fit(client, options):
    model = SpectralRegressor(**FIXED | options)
    found, expected = assert_same_fit(model, (X, y, w), map(spread, (X, y, w)))
    assert (found.reg_, found.solver_) == (expected.reg_, expected.solver_)
    if "selection" in options:
        assert_allclose(found.path_["score"], expected.path_["score"], rtol=1e-6)


def test_classes_that_some_partitions_lack(client):
    order = np.argsort(labels, kind="stable")
    local = X[order], labels[order], w
    model = SpectralClassifier(class_weight="balanced", **FIXED)
    found, expected = assert_same_fit(model, local, map(spread, local))
    assert_array_equal(found.classes_, expected.classes_)


def test_sparse_basis(client, monkeypatch):
    monkeypatch.setattr("eigenfit._thresholds.MOST_COLLECTED_ROWS", 1000)
    assert_same_fit(SparseBasisRegressor(reg=0.01), (X, y), map(spread, (X, y)))


def test_inputs_are_paired_by_position_however_they_are_cut(client):
    Y, kept = np.column_stack([y, X[:, 0]]), X[:, 0] < 1.5
    unknown = da.from_array(X, chunks=(3000, 2))[spread(kept, 3000)]
    assert np.isnan(unknown.shape[0])
    dasked = unknown, spread(Y[kept], 1100), w[kept]
    assert_same_fit(SpectralRegressor(**FIXED), (X[kept], Y[kept], w[kept]), dasked)


def test_frames_after_a_filter_and_a_shuffle(client):
    table = pd.DataFrame(X, columns=list("abc")).assign(y=y, site=np.arange(N) % 50)
    table["site"] = table["site"].astype(str)
    frame = dd.from_pandas(table, npartitions=5)
    frame = frame[frame.a < 2].shuffle("site")
    found = SpectralRegressor(**FIXED).fit(frame[list("abc")], frame.y, groups=frame.site)
    expected = SpectralRegressor(**FIXED).fit(X[X[:, 0] < 2], y[X[:, 0] < 2])
    assert found.selection_ == "cv"
    assert list(found.feature_names_in_) == list("abc")
    assert_allclose(found.predict(table[list("abc")]), expected.predict(X), rtol=0, atol=1e-6)


def test_small_data_gives_the_model_of_an_ordinary_fit(client):
    local = X[:300], y[:300]
    dasked = spread(X[:300], (100, 0, 200)), spread(y[:300], 70)
    found, _ = assert_same_fit(SpectralRegressor(), local, dasked)
    assert len(found.centers_) == 300


@pytest.mark.usefixtures("short_search")
def test_automatic_choices_on_the_cluster(client):
    model = SpectralRegressor(centers=200).fit(spread(X), spread(y))
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 0.11
    low, high = model.predict_interval(X).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.03)


def test_lazy_input_is_computed_once(client, tmp_path):
    def logged(block):
        with open(tmp_path / "log", "a") as file:
            file.write(".")
        return block

    both = spread(np.column_stack([X, y]), 5000).map_blocks(logged, meta=np.empty((0, 0)))
    SpectralRegressor(solver="iterative", **FIXED).fit(both[:, :3], both[:, 3])
    assert (tmp_path / "log").read_text() == "...."


@pytest.mark.usefixtures("short_fit")
def test_predictions_are_lazy_and_equal_the_local_ones(client):
    def refuse(block):
        raise AssertionError("computed too early")

    small, two = X[:200], np.column_stack([y, -y])[:200]
    regression = ["predict", "predict_interval"]
    classification = ["predict", "decision_function", "predict_proba"]
    cases = [
        (SpectralRegressor().fit(small, y[:200]), regression),
        (SpectralRegressor().fit(small, two), regression),
        (SparseBasisRegressor().fit(small, two), regression),
        (AutoRegressor(effort="fast").fit(small, two), regression),
        (SpectralClassifier().fit(small, labels[:200]), classification),
        (SpectralClassifier().fit(small, y[:200] > 0), classification),
        (AutoClassifier(effort="fast").fit(small, labels[:200]), [*classification, "novelty"]),
    ]
    rows = da.from_array(NEW, chunks=((150, 0, 50), 2))
    for model, methods in cases:
        for name in methods:
            method = getattr(model, name)
            method(rows.map_blocks(refuse, meta=NEW[:0]))
            lazy, expected = method(rows), method(NEW)
            assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
            same = assert_allclose if expected.dtype.kind == "f" else assert_array_equal
            same(lazy.compute(), expected)
    for model in (cases[3][0], GPRegressor("rbf").fit(X[:30], y[:30])):
        lazy, expected = (model.predict_quantiles(own, [0.1, 0.5, 0.7]) for own in (rows, NEW))
        assert_allclose(lazy.compute(), expected)


def test_lazy_predictions_join_their_frame_and_outlive_a_refit(client):
    table = pd.DataFrame(NEW, columns=list("abc"))
    model = SpectralRegressor().fit(table, NEW[:, 0])
    frame = dd.from_pandas(table, npartitions=3)
    expected, lazy = model.predict(table), model.predict(frame)
    narrow, expected_narrow = (model.predict_interval(t, coverage=0.5) for t in (frame, table))
    model.fit(table, NEW[:, 1])
    assert_allclose(frame.assign(predicted=lazy).compute()["predicted"], expected)
    assert_allclose(narrow.compute(scheduler="sync"), expected_narrow)


def test_score_pairs_the_rows_of_frames_of_unknown_length(client):
    table = pd.DataFrame(X[:300], columns=list("abc")).assign(y=y[:300], w=w[:300], c2=labels[:300])
    frame = dd.from_pandas(table, npartitions=3)
    frame, kept, names = frame[frame.a < 1].shuffle("w"), table[table.a < 1], list("abc")
    for model, target in [(SpectralRegressor(), "y"), (SpectralClassifier(), "c2")]:
        expected = model.fit(table[names], table[target]).score(kept[names], kept[target], kept.w)
        assert model.score(frame[names], frame[target], frame.w) == pytest.approx(expected)
    with pytest.raises(ValueError, match="different indexes"):
        model.score(frame[names], kept.c2)
    model.fit(X[:300], labels[:300])
    expected = model.score(X[:300], labels[:300])
    assert model.score(spread(X[:300], (100, 0, 200)), labels[:300]) == expected


def test_the_workers_move_the_progress_bar(client, monkeypatch):
    amounts = []
    monkeypatch.setattr(Progress, "advance", lambda _, amount=1: amounts.append(amount))
    SpectralRegressor(verbose=True, **FIXED).fit(spread(X, 5000), spread(y, 5000))
    assert amounts.count(5000) == 4


def raw_table(n):
    table = pd.DataFrame({"a": X[:n, 0], "b": np.where(w[:n] == 3, np.nan, X[:n, 1])})
    table["colour"] = np.array(["red", "green", "blue"])[np.arange(n) % 3]
    return table.assign(price=np.sin(table.a) + (table.colour == "red") + 0.1 * X[:n, 2])


@pytest.mark.parametrize("kind", [AutoRegressor, AutoClassifier])
def test_auto_estimators_make_their_final_fit_on_the_cluster(client, monkeypatch, kind):
    monkeypatch.setattr("eigenfit._thresholds.MOST_AUTO_ROWS", 1000)
    table = raw_table(N)
    if kind is AutoClassifier:
        table["price"] = np.where(table.price > 0.5, "dear", "cheap")
        table.loc[12_345, "price"] = "rare"
    frame = dd.from_pandas(table, npartitions=4)
    member = SpectralClassifier if kind is AutoClassifier else SpectralRegressor
    model = kind(member(RBF(2.0), centers=100)).fit(frame.drop(columns="price"), frame.price)
    assert (model._record_.n_rows, model._record_.target_name) == (N, "price")
    assert model.estimators_[0].path_["n_samples"][0] == N
    assert model.score(table.drop(columns="price"), table.price) > 0.93
    if kind is AutoClassifier:
        assert list(model.classes_) == ["cheap", "dear", "rare"]


@pytest.mark.usefixtures("short_fit")
def test_the_auto_recipe_refits_its_members_on_the_cluster(client, shrink):
    shrink(MOST_AUTO_ROWS=600, FEW_CENTERS=100, MANY_CENTERS=100)
    table = raw_table(N)
    frame = dd.from_pandas(table, npartitions=3)
    model = AutoRegressor(effort="fast").fit(frame.drop(columns="price"), frame.price)
    assert model.estimators_[0].path_["n_samples"][0] == N
    assert model.score(table, table.price) > 0.93


@pytest.mark.usefixtures("short_fit")
def test_small_raw_table_gives_the_model_of_an_ordinary_fit(client):
    table = raw_table(300)
    columns, frame = table.drop(columns="price"), dd.from_pandas(table, npartitions=3)
    found = AutoRegressor(effort="fast").fit(frame.drop(columns="price"), frame.price)
    expected = AutoRegressor(effort="fast").fit(columns, table.price)
    assert_allclose(found.predict(frame).compute(), expected.predict(columns), atol=1e-6)


def bytes_sent(client, action):
    """What the action makes the client, the scheduler and the workers write to their sockets."""

    def start():
        from distributed.comm.tcp import TCP

        async def write(self, *args, **options):
            size = await TCP.plain_write(self, *args, **options)
            TCP.sent += size
            return size

        TCP.sent, TCP.plain_write, TCP.write = 0, TCP.write, write

    def stop():
        from distributed.comm.tcp import TCP

        TCP.write = TCP.plain_write
        return TCP.sent

    client.run(start)
    start()
    try:
        action()
    finally:
        total = stop() + sum(client.run(stop).values())
    return total


def on_workers(client, n_partitions, n_rows, n_columns):
    """X and y, with the same number of partitions made on each worker."""

    def make(seed):
        return np.random.default_rng(seed).normal(size=(n_rows, n_columns + 1))

    workers = list(client.nthreads())
    made = [client.submit(make, i, workers=workers[i % 2], pure=False) for i in range(n_partitions)]
    distributed.wait(made)
    both = da.concatenate([da.from_delayed(f, (n_rows, n_columns + 1), float) for f in made])
    return both[:, 1:], both[:, 0]


def test_traffic_grows_with_neither_rows_nor_partitions(client):
    model = SpectralRegressor(RBF(3.0), centers=random.normal(size=(300, 10)), reg=1e-3)

    def traffic(n_partitions, n_rows):
        data = on_workers(client, n_partitions, n_rows, 10)
        return bytes_sent(client, lambda: model.fit(*data))

    base = traffic(2, 20_000)
    assert base > 8 * 300**2
    # Moving the rows would add 28 MB, and a Gram matrix for each partition 22 MB.
    # The rows' fingerprint grows up to 2 MB, and is passed on several times.
    assert traffic(2, 160_000) < 1.1 * base + 6 * 2**21
    assert traffic(32, 1250) < 1.1 * base


def test_large_arguments_are_sent_once_and_changed_ones_again(client):
    from eigenfit._data.dask_input import loaded

    large = np.ones(2**19)

    def total():
        return batches.reduce(lambda *_: large.sum())

    with loaded(*on_workers(client, 8, 10, 2), None, None) as batches:
        assert large.nbytes < bytes_sent(client, total) < 3.5 * large.nbytes
        client.amm.run_once()  # drops spare replicas, as it does every two seconds
        time.sleep(0.2)
        assert bytes_sent(client, lambda: [total() for _ in range(3)]) < 0.1 * large.nbytes
        large *= 2
        assert total() == 8 * 2 * 2**19


def test_a_fit_leaves_nothing_on_the_workers(client):
    gc.collect()
    gc.disable()
    try:
        SpectralRegressor(**FIXED | {"centers": X[:200]}).fit(spread(X), spread(y, 3000))
        deadline = time.monotonic() + 10
        while client.who_has() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not client.who_has()
    finally:
        gc.enable()


def test_tasks_use_one_thread_each(client):
    def kernel(A, B):
        import threading

        from threadpoolctl import threadpool_info

        name = threading.current_thread().name
        if os.getpid() != parent:
            assert "Dask" in name, name
            assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {1}
        return (1 + A @ B.T) ** 2

    parent = os.getpid()
    model = SpectralRegressor(kernel, centers=CENTERS, reg=1e-3, n_jobs=2)
    model.fit(spread(X, 10_000), spread(y, 10_000))
    assert_allclose(model.predict(spread(X, 10_000)).compute(), model.predict(X), atol=1e-9)


def test_bad_input_is_refused_with_its_cause(client):
    model, holed = SpectralRegressor(**FIXED), X.copy()
    holed[7002, 1] = np.nan
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=2)
    for arguments, message in [
        ((spread(X), spread(y[1:], 5000)), "X has 20,000 rows, but y has 19,999"),
        ((spread(holed), y), "In partition 4: X contains NaN in column 1, row 1"),
        ((spread(X), None), "requires y"),
        ((spread(y), y), "column for each feature"),
        ((spread(X)[:0], y[:0]), "no rows"),
        ((spread(X), y, 0 * w), "no rows of positive weight"),
        ((frame, pd.Series(y)[::-1]), "different indexes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="number of folds"):
        SpectralRegressor(cv=KFold(), **FIXED).fit(spread(X), y)
    with pytest.raises(ZeroDivisionError):
        model.fit(spread(X).map_blocks(lambda block: 1 / 0, meta=X[:0]), y)
    with pytest.raises(ValueError, match="in memory"):
        certify(model, spread(X), y, y_range=(-99, 99))
    with pytest.raises(NotFittedError):
        SpectralRegressor().predict(spread(X))
    with pytest.raises(ValueError, match="coverage"):
        model.fit(X, y).predict_interval(spread(X), coverage=90)


@pytest.mark.parametrize(("solver", "fatal_call"), [("eigh", 3), ("iterative", 8)])
def test_a_killed_worker_changes_nothing(client, tmp_path, solver, fatal_call):
    client.wait_for_workers(2)
    pids, fuse = set(client.run(os.getpid).values()), tmp_path / "fuse"

    def kernel(A, B):
        """Ends the worker of this cluster that makes a certain call, in the middle of a pass."""
        if os.getpid() in pids and fuse.exists():
            with open(fuse, "ab") as file:
                file.write(b".")
                file.flush()
                if file.tell() == fatal_call:
                    os.kill(os.getpid(), 9)
        return np.exp(A @ B.T / 2 - (A**2).sum(1)[:, None] / 4 - (B**2).sum(1) / 4)

    model = SpectralRegressor(kernel, centers=40, reg=1e-5, solver=solver, tol=1e-10)
    data = spread(X, 2000), spread(y, 2000)
    expected = clone(model).fit(*data)
    fuse.touch()
    model.fit(*data)
    assert len(pids & set(client.run(os.getpid).values())) == 1
    assert_array_equal(model.centers_, expected.centers_)
    assert_allclose(model.predict(NEW), expected.predict(NEW), rtol=0, atol=1e-6)


def test_dask_is_imported_only_when_needed_and_a_fit_asks_for_a_client():
    script = """
import sys, eigenfit
model = eigenfit.SpectralRegressor().fit([[0], [1], [2]], [0, 1, 2])
eigenfit.AutoRegressor, model.predict([[1]])
assert not {"dask", "distributed"} & set(sys.modules)
import dask.array as da
assert model.predict(da.ones((4, 1))).compute().shape == (4,)
model.fit(da.ones((4, 1)), da.ones(4))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ValueError: Fitting Dask data needs a running" in done.stderr


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_a_gaussian_process_on_the_cluster(client, shrink, likelihood):
    shrink(MOST_LEARNING_ROWS=200)
    noise = {"noise": 0.01} if likelihood == "gaussian" else {}
    model = GPRegressor(1 * RBF(1.5), likelihood=likelihood, centers=CENTERS, trend=[0], **noise)
    local = X, np.abs(y), w
    found, expected = clone(model).fit(*map(spread, local)), clone(model).fit(*local)
    assert_allclose(found.predict(spread(X)[:50]).compute(), expected.predict(X[:50]), rtol=0.02)
    assert_allclose(
        found.predict_interval(X[:50]), expected.predict_interval(X[:50]), atol=0.05 + (not noise)
    )
