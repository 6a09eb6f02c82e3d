"""Nested loops share their threads, stop together, and give the same bits on any number of them."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from eigenfit import GPRegressor, SpectralRegressor
from eigenfit._backends import CpuBackend, cpu

PATIENCE = 30  # seconds, after which a test fails in place of hanging


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr("eigenfit._backends.threads._cores", lambda: 16)
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@pytest.fixture
def small_tasks(monkeypatch):
    for name, size in {"_SERIAL_SIZE": 200, "_LEAST_TASK": 2**16, "_LEAST_ROWS": 64}.items():
        monkeypatch.setattr(cpu, name, size)


@pytest.mark.parametrize("widths", [(2, 4), (1, 5), (6, 0), (0, 6)])
def test_idle_threads_join_inner_loops(widths):
    """The inner tasks end only if all of them run at once."""
    backend, together = CpuBackend(6), threading.Barrier(sum(widths), timeout=PATIENCE)
    turns = backend.map(lambda n: backend.map(lambda _: together.wait(), range(n)), widths)
    assert sorted(turns[0] + turns[1]) == list(range(sum(widths)))


@pytest.mark.parametrize("seed", range(5))
def test_any_nesting_keeps_its_order_and_its_limit(seed):
    n_threads, seen = 2 + seed, set()

    def tree(path, apply):
        seen.add(threading.get_ident())
        n_children = np.random.default_rng([seed, *path]).integers(1, 5) * (len(path) < 4)
        return path, apply(lambda i: tree((*path, i), apply), range(n_children))

    expected = tree((), lambda function, items: list(map(function, items)))
    assert tree((), CpuBackend(n_threads).map) == expected
    assert len(seen) <= n_threads


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_the_inner_loops_of_other_tasks(error):
    backend, has_started = CpuBackend(3), threading.Event()

    def endless(items):
        for _ in items:
            has_started.set()
        raise AssertionError("The loop was not stopped.")

    def task(number):
        if number == 0:
            backend.add_up(endless, range(10**9))
        assert has_started.wait(PATIENCE)
        raise error("the cause")

    with pytest.raises(error, match="the cause"):
        backend.map(task, range(2))
    assert backend.map(abs, [-1, -2]) == [1, 2]


def test_large_tasks_are_not_all_run_at_once():
    lock, counts = threading.Lock(), [0]

    def task(_):
        for change in (1, -1):
            with lock:
                counts.append(counts[-1] + change)
            threading.Event().wait(0.001)

    CpuBackend(8).map(task, range(20), bytes_each=2**31)
    assert max(counts) <= 2


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("n", [530, 910])
def test_tiled_algebra_is_right_and_the_same_on_any_threads(n):
    F = np.random.default_rng(n).standard_normal((n + 100, n))

    def results(backend):
        L = np.eye(n)
        with backend.running():
            backend.add_gram(L, F)
            assert backend.cholesky(L)
            return np.tril(L), backend.invert_lower(L), backend.solve_lower(L, F.copy())

    L = linalg.cholesky(np.eye(n) + F.T @ F, lower=True)
    expected = L, linalg.inv(L), linalg.solve_triangular(L, F.T, lower=True).T
    for one, several, truth in zip(*map(results, map(CpuBackend, (1, 5))), expected, strict=True):
        assert_array_equal(one, several)
        assert_allclose(one, truth, atol=1e-11)
    indefinite = np.diag(np.append(np.ones(n - 1), -1))
    assert not CpuBackend(5).cholesky(indefinite)


@pytest.mark.usefixtures("small_tasks", "short_search")
@pytest.mark.parametrize(
    ("kind", "m", "options"),
    [
        (SpectralRegressor, 700, {"solver": "cholesky"}),
        (SpectralRegressor, 7000, {"centers": 200}),
        (SpectralRegressor, 7000, {"centers": 200, "solver": "iterative"}),
        (GPRegressor, 400, {"kernel": "rbf"}),
    ],
)
def test_a_fit_has_the_same_bits_for_any_n_jobs(kind, m, options):
    random = np.random.default_rng(0)
    X = random.standard_normal((m, 4))
    y = np.sin(X[:, 0]) * X[:, 1] + 0.3 * random.standard_normal(m)
    assert_array_equal(*(kind(n_jobs=n, **options).fit(X, y).predict(X[:50]) for n in (1, 5)))
