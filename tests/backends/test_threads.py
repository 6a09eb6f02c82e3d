"""Limits on threads hold during a fit and are restored after it, whichever thread runs it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import NEW, rbf, sine_data
from sklearn.model_selection import cross_val_score

from eigenfit import AutoClassifier, AutoRegressor, SpectralRegressor
from eigenfit._backends import CpuBackend, blas_limits, threads

pytestmark = pytest.mark.usefixtures("two_threads")


@contextmanager
def lasting_threads(count):
    """Functions that each make a call in one thread of their own."""
    with ExitStack() as stack:
        pools = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(count)]
        yield [lambda *call, pool=pool: pool.submit(*call).result() for pool in pools]


def use_libraries(monkeypatch, *controllers):
    libraries = [blas_limits._Library(controller) for controller in controllers]
    monkeypatch.setattr(blas_limits, "_libraries", cache(lambda: libraries))


@pytest.fixture
def limits(blas):
    """Reads the limits of the real libraries."""
    if not any(info.get("threading_layer") == "pthreads" for info in blas.info()):
        pytest.skip("needs a BLAS with one limit for the whole process")
    return lambda: {info["num_threads"] for info in blas.info()}


class Shared:
    """A library with one limit for the process."""

    num_threads = 8

    def set_num_threads(self, count):
        self.num_threads = count


class PerThread(threading.local, Shared):
    """A library such as MKL."""


def test_fits_on_joblibs_threads_are_limited_and_leave_no_limit(limits):
    seen = set()

    def kernel(A, B):
        seen.update(limits())
        return rbf(A, B)

    def score(model, X, y):
        return 0.0  # predictions are not the point

    with joblib.parallel_config(backend="threading"):
        cross_val_score(SpectralRegressor(kernel), *sine_data(), scoring=score, n_jobs=2)
    assert seen == {1}
    assert limits() == {2} and threads.thread_count(None) == 2


def test_the_last_request_to_end_restores_the_limit_though_another_thread_set_it(limits):
    first, second = threads.blas_threads(1), threads.blas_threads(1)
    with lasting_threads(2) as (one, other):
        one(first.__enter__), other(second.__enter__)
        one(first.__exit__, None, None, None)
        assert limits() == {1} and threads.thread_count(None) == 2
        other(second.__exit__, None, None, None)
        assert limits() == {2}


def test_a_user_can_set_limits_after_a_fit_in_another_thread(blas, limits):
    with lasting_threads(1) as (other,):
        other(SpectralRegressor().fit, *sine_data(20))
        with blas.limit(limits=1):
            assert limits() == {1} and other(threads.thread_count, None) == 1


@pytest.mark.parametrize(("kind", "between"), [(Shared, [4, 4, 4]), (PerThread, [8, 8, 4])])
def test_requests_end_in_any_order(kind, between, monkeypatch):
    use_libraries(monkeypatch, library := kind())
    first, second = threads.blas_threads(1), threads.blas_threads(4)

    def read():
        return library.num_threads

    with lasting_threads(2) as (one, other):
        one(first.__enter__)
        assert one(read) == 1
        other(second.__enter__), one(first.__exit__, None, None, None)
        assert [read(), one(read), other(read)] == between
        other(second.__exit__, None, None, None)
        assert [read(), one(read), other(read)] == [8, 8, 8]


@pytest.mark.parametrize("kind", [Shared, PerThread])
def test_the_threads_that_we_start_have_their_limit(kind, monkeypatch):
    use_libraries(monkeypatch, library := kind())

    def read(*_):
        return library.num_threads

    assert CpuBackend(2).map(read, range(3)) == [1, 1, 1]
    assert threads.interruptible(read, 4) == 4
    assert CpuBackend(2).map(lambda _: threads.interruptible(read, 4), range(2)) == [1, 1]
    assert read() == 8


def test_a_forked_child_does_not_keep_the_limit_of_a_thread_that_it_lacks(monkeypatch):
    use_libraries(monkeypatch, library := Shared())
    with threads.blas_threads(1):
        assert library.num_threads == 1
        blas_limits._reset_after_fork()
        assert library.num_threads == 8
    assert library.num_threads == 8


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 16),
        ({"VECLIB_MAXIMUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "4,2", "OPENBLAS_NUM_THREADS": "6"}, 4),
        ({"OMP_NUM_THREADS": "", "MKL_NUM_THREADS": "0", "BLIS_NUM_THREADS": "all"}, 16),
        ({"OMP_NUM_THREADS": "64"}, 16),
    ],
)
def test_the_environment_counts_where_no_blas_is_visible(environment, expected, monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 16)
    for name in blas_limits._VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    use_libraries(monkeypatch)
    assert (threads.thread_count(None), threads.thread_count(5)) == (expected, 5)
    use_libraries(monkeypatch, Shared())  # which has read the environment itself
    assert threads.thread_count(None) == 8


@pytest.mark.usefixtures("short_descent")
@pytest.mark.parametrize("kind", [AutoRegressor, AutoClassifier])
def test_auto_does_not_depend_on_the_threads(kind):
    X, y = sine_data(60)
    y, output = (y, "predict") if kind is AutoRegressor else (np.sign(y), "predict_proba")
    assert_allclose(*(getattr(kind(n_jobs=n).fit(X, y), output)(NEW) for n in (1, 2)), atol=1e-8)
