import gc
import os
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec

# Before NumPy is imported. Test processes already fill the cores, and on such small problems a
# second thread mostly waits. Tests that need it ask for `two_threads`; idle ones must then sleep.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ.update(POLARS_MAX_THREADS="1", OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector from walking through the imported libraries again and again."""
    gc.disable()
    # A first import compiles to bytecode. Processes that start at opposite ends share that work.
    if os.environ.get("PYTEST_XDIST_WORKER") == "gw1":
        for name in ("torch", "distributed", "matplotlib.figure", "polars"):
            with suppress(ImportError):
                import_module(name)
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(params=["cpu", "torch:cpu"])
def device(request):
    """Each back end that is installed."""
    if request.param == "cpu":
        yield request.param
        return
    if not find_spec("torch"):
        pytest.skip("torch is not installed")
    from strict_device import LikeACard

    with LikeACard():
        yield request.param


@pytest.fixture(scope="session")
def blas():
    """threadpoolctl's handle on the BLAS of NumPy and of SciPy."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@pytest.fixture
def two_threads(blas, monkeypatch):
    """Two cores and no lower limit on threads, however many the machine has."""
    monkeypatch.setattr("eigenfit._backends.threads._cores", lambda: 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    monkeypatch.delenv("MKL_NUM_THREADS")
    with blas.limit(limits=2):
        yield


@pytest.fixture
def shrink(monkeypatch):
    """Sets thresholds by name for one test, so that a small fit crosses them."""

    def set_thresholds(**sizes):
        for name, size in sizes.items():
            monkeypatch.setattr(f"eigenfit._thresholds.{name}", size)

    return set_thresholds


@pytest.fixture
def short_search(shrink):
    """Every stage of the search for a length scale, on smaller samples."""
    shrink(COARSE_ROWS=150, MOST_FINE_ROWS=400)


@pytest.fixture
def short_descent(monkeypatch):
    """Every stage of Auto's learning of a kernel, with two steps in each."""
    from eigenfit._inference.learner import Learner

    def descend(learner, stages, *others, **options):
        brief = [stage._replace(n_steps=min(stage.n_steps, 2)) for stage in stages]
        whole_descent(learner, brief, *others, **options)

    whole_descent = Learner.descend_on_blocks
    monkeypatch.setattr(Learner, "descend_on_blocks", descend)


@pytest.fixture
def short_averaging(monkeypatch):
    """Every stage of a GP's fit to few rows, with few draws, folds and steps."""
    for name, count in {"N_DRAWS": 2, "_WARM_UP": 0, "_LEAPS": 1}.items():
        monkeypatch.setattr(f"eigenfit._inference.averaging.{name}", count)
    for name, count in {"_FOLDS": 2, "_STEPS": 1}.items():
        monkeypatch.setattr(f"eigenfit._inference.few_rows.{name}", count)


@pytest.fixture
def one_reweighting(monkeypatch):
    """A model of the noise is fitted once, and not until its weights settle."""
    monkeypatch.setattr("eigenfit._uncertainty.noise._MOST_ROUNDS", 1)


@pytest.fixture(scope="session")
def briefly():
    """A context in which compression and the choice of walks do a fraction of their work."""

    @contextmanager
    def context(n_steps=60):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("eigenfit._compress.distillation._STEPS", n_steps)
            patch.setattr("eigenfit._compress.distillation._MADE_UP_ROWS", (20 * n_steps,) * 2)
            patch.setattr("eigenfit._compress._TESTED_ROWS", 600)
            patch.setattr("eigenfit._explain.sampling._CHOICE_WORK", 1e7)
            yield

    return context


@pytest.fixture
def short_serving(briefly):
    with briefly():
        yield


@pytest.fixture(scope="session")
def quick_workers():
    """Dask's workers fork from one process that has imported the libraries, where they can."""
    pytest.importorskip("distributed")
    import multiprocessing.forkserver

    import dask

    method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    if method == "forkserver":
        libraries = ["distributed", "dask.array", "dask.dataframe", "sklearn.model_selection"]
        multiprocessing.set_forkserver_preload([*libraries, "numba.np.arraymath"])
        multiprocessing.forkserver.ensure_running()
    with dask.config.set({"distributed.worker.multiprocessing-method": method}):
        yield
