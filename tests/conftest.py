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
import shortcuts  # noqa: E402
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
def short_search(monkeypatch):
    shortcuts.shorten_search(monkeypatch)


@pytest.fixture
def short_descent(monkeypatch):
    shortcuts.shorten_descent(monkeypatch)


@pytest.fixture
def short_averaging(monkeypatch):
    shortcuts.shorten_averaging(monkeypatch)


@pytest.fixture
def one_reweighting(monkeypatch):
    shortcuts.reweight_once(monkeypatch)


@pytest.fixture
def short_fit():
    """For a test of anything but how well a model predicts, or how true its intervals are."""
    with shortcuts.short_fit():
        yield


@pytest.fixture
def blank_charts(monkeypatch):
    """Charts are put together but not drawn, which would take most of a report's time."""
    from matplotlib.text import Text

    def savefig(figure, buffer, **options):
        buffer.write('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1"></svg>')

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", savefig)
    monkeypatch.setattr("matplotlib.figure.Figure.tight_layout", lambda *_, **__: None)
    monkeypatch.setattr("matplotlib.axes.Axes.get_xticklabels", lambda _: [Text()])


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
    options = {"multiprocessing-method": method, "profile.enabled": False}
    with dask.config.set({f"distributed.worker.{name}": value for name, value in options.items()}):
        yield
