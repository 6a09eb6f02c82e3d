"""Speed and memory, as ratios to something timed in the same run.

    python benchmarks/speed.py --data FOLDER [WORKLOAD ...]

Each workload runs in a process of its own, after a warm-up. Calls are timed by the clock, on one
thread and on all, so the machine should be idle. A call's serial share is the part of its time that
Amdahl's law gives to one thread, if the rest gains as much as a matrix product does in that run.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
from common import geometric_mean, machine, numeric_split, rmse, timed
from scipy.ndimage import gaussian_filter
from sklearn.datasets import make_friedman1, make_friedman3
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as their_kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from eigenfit import AutoRegressor, GPRegressor, SpectralClassifier, SpectralRegressor
from eigenfit.kernels import RBF, Laplacian

LIMITS = {"one thread": 1, "all threads": None}


def in_turns(options, *calls, repeats=None):
    """Median seconds (n_calls, n_limits), and each call's last result.

    Turns even out a machine's changes of speed.
    """
    seconds = np.zeros((repeats or options.repeats, len(calls), len(options.limits)))
    results = [None] * len(calls)
    for turn, limit, call in np.ndindex(seconds.transpose(0, 2, 1).shape):
        with threadpool_limits(LIMITS[options.limits[limit]]):
            seconds[turn, call, limit], results[call] = timed(calls[call])
        time.sleep(0.15)  # BLAS's threads spin for a while after a call.
    return np.median(seconds, axis=0), results


@cache
def product_gain():
    """How many times as fast a large matrix product is on all threads as on one."""
    A = np.random.default_rng(0).random((2000, 2000))
    both = argparse.Namespace(limits=list(LIMITS), repeats=3)
    one, every = in_turns(both, lambda: A @ A)[0][0]
    return one / every


def report(options, title, seconds, baseline=None, note=""):
    """Print a call's seconds for each limit, and return their ratios to the baseline's."""
    cells = [f"{limit} {each:.3g} s" for limit, each in zip(options.limits, seconds, strict=True)]
    ratios = None if baseline is None else seconds / baseline
    if baseline is not None:
        pairs = zip(cells, baseline, ratios, strict=True)
        cells = [
            f"{cell} against {other:.3g} s, {described(ratio)}" for cell, other, ratio in pairs
        ]
    if len(seconds) == 2 and (best := product_gain()) > 1.2:
        gain = seconds[0] / seconds[1]
        serial = np.clip((1 / gain - 1 / best) / (1 - 1 / best), 0, 1)
        cells.append(
            f"gain {gain:.2f}, {gain / best:.2f} of a product's; serial share {serial:.0%}"
        )
    print(f"  {title}: {'; '.join(filter(None, [*cells, note]))}", flush=True)
    return ratios


def described(ratio):
    return f"{1 / ratio:.1f}x faster" if ratio < 0.13 else f"{ratio:.2f}x the time"


def peak_memory(call):
    """The process's size before the call and at its largest, in bytes, and the call's result."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        done.set()
        watcher.join()
    return sizes[0], max(sizes), result


def centred_split(options, name, n_train):
    """Distinct rows and a centred target, since the peer has no intercept."""
    if name == "friedman":
        (X, y), (X_test, y_test) = friedman(n_train), friedman(2000, 1)
    else:
        X, y, X_test, y_test = numeric_split(options.data, name, n_train, distinct=True)
    return X, y - y.mean(), X_test, y_test - y.mean()


def against(options, peer_for, names, n_train, peer_repeats=None, share=1.0):
    """The default fit beside a peer that is made for each table's count of columns.

    A peer that does only a `share` of its work has its time scaled up, and its error left out.
    """
    ratios, errors = [], []
    for name in filter(options.is_chosen, names):
        X, y, X_test, y_test = centred_split(options, name, n_train)
        theirs, ours = (partial(m.fit, X, y) for m in (peer_for(X.shape[1]), SpectralRegressor()))
        (peer_time,), (peer,) = in_turns(options, theirs, repeats=peer_repeats)
        (seconds,), (model,) = in_turns(options, ours)
        error = rmse(model.predict(X_test), y_test)
        note = f"RMSE {error:.5g}"
        if share == 1:
            errors.append(error / rmse(peer.predict(X_test), y_test))
            note += f", {errors[-1]:.3f}x the peer's"
        ratios.append(report(options, name, seconds, peer_time / share, note))
    means = zip(options.limits, map(geometric_mean, np.transpose(ratios)), strict=True)
    cells = [f"{limit} {described(ratio)}" for limit, ratio in means]
    cells += [f"{geometric_mean(errors):.3f}x the error"] if errors else []
    print(f"  geometric mean: {'; '.join(cells)}")


def tune(options):
    def search(d):
        grid = {"gamma": np.array([0.1, 0.3, 1, 3, 10]) / d, "alpha": np.geomspace(1e-5, 10, 10)}
        if options.quick:  # Every point of the grid takes about as long.
            return GridSearchCV(KernelRidge(kernel="rbf"), {"gamma": [1 / d]}, refit=False)
        return GridSearchCV(KernelRidge(kernel="rbf"), grid)

    names = "kin8nm", "protein", "california", "friedman"
    # One search is already 251 fits.
    against(options, search, names, 3000, peer_repeats=1, share=0.02 if options.quick else 1)


def one_fit(options):
    names = "protein", "california", "diamonds", "friedman"
    against(options, lambda _: KernelRidge(kernel="rbf"), names, 10_000)


def gram_seconds(options):
    """Those of the float64 product FᵀF for 200,000 rows and 2,000 centres."""
    F = np.random.default_rng(0).random((10_000, 2000))  # BLAS runs at the same rate on these.
    return 20 * in_turns(options, lambda: F.T @ F, repeats=3)[0][0]


def default(options):
    baseline = gram_seconds(options)
    for name in filter(options.is_chosen, FUNCTIONS):
        (X, y), (X_test, y_test) = FUNCTIONS[name](200_000), FUNCTIONS[name](20_000, 1)
        (seconds,), (model,) = in_turns(options, partial(SpectralRegressor().fit, X, y))
        note = f"RMSE {rmse(model.predict(X_test), y_test):.5g}, {route(model)}"
        report(options, name, seconds, baseline, note)


def route(model):
    fits = getattr(model, "estimators_", [model])
    return ", ".join(f"{fit.solver_} on {len(fit.centers_):,} centres" for fit in fits)


def threads(options):
    families = {"spectral": SpectralRegressor, "gp": GPRegressor, "auto": AutoRegressor}
    sizes = {"spectral": (3000, 200_000), "gp": (1500, 6000), "auto": (1000, 5000)}
    for family, estimator in families.items():
        chosen = [m for m in sizes[family] if options.is_chosen(family, f"{family}-{m}")]
        if chosen:
            estimator().fit(*friedman(350))  # This loads the compiled loops.
        for m in chosen:
            (seconds,), (model,) = in_turns(options, partial(estimator().fit, *friedman(m)))
            report(options, f"{family}-{m}", seconds, note=route(model))


def gp(options):
    """Friedman's function on 1,500 rows, with a scale for each of ten columns."""
    X, y = make_friedman1(4500, noise=1.0, random_state=0)
    (X, X_test), (y, y_test) = np.split(X, [1500]), np.split(y, [1500])
    kernel = their_kernels.ConstantKernel() * their_kernels.RBF(np.ones(10))
    peer = GaussianProcessRegressor(kernel + their_kernels.WhiteKernel(), normalize_y=True)
    peer_time = in_turns(options, partial(peer.fit, X, y), repeats=1)[0][0]
    GPRegressor().fit(X[:350], y[:350])
    for name in ("auto", "rbf"):
        (seconds,), (model,) = in_turns(options, partial(GPRegressor(name).fit, X, y))
        error = rmse(model.predict(X_test), y_test) / rmse(peer.predict(X_test), y_test)
        report(options, f"kernel={name!r}", seconds, peer_time, f"{error:.3f}x the error")


def memory(options):
    for m, solver in ((10_000, "auto"), (5000, "eigh")):
        X, y, *_ = centred_split(options, "protein", m)
        fit = SpectralRegressor(solver=solver).fit
        before, peak, _ = peak_memory(lambda: fit(X, y))  # noqa: B023
        print(f"  {m:,} rows, solver={solver}: {(peak - before) / (8 * m * m):.2f} m x m matrices")


def friedman(n, seed=0):
    X, y = make_friedman1(n, noise=1, random_state=seed)
    return (X - 0.5) * np.sqrt(12), y


def phase(n, seed=0):
    """Friedman's third function, whose slope is unbounded in one corner."""
    return make_friedman3(n, noise=0.1, random_state=seed)


def waves(n, seed=0):
    """A wave and a product, of normal columns with long tails."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n, 8))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.standard_normal(n)


FUNCTIONS = {"friedman": friedman, "phase": phase, "waves": waves}


def predict(options):
    (X, y), (X_new, _) = friedman(4000), friedman(100_000, 1)
    peer = KernelRidge(kernel="rbf", gamma=0.1, alpha=0.1).fit(X, y)
    model = SpectralRegressor(RBF(np.sqrt(5)), reg=0.1 / 4000, fit_intercept=False).fit(X, y)
    parts = np.split(X_new, 5)  # The peer would hold a matrix of 3.2 GB.
    inputs = X_new, X_new.astype(np.float32)
    (peer_time, *times), (expected, *predictions) = in_turns(
        options,
        lambda: np.hstack([peer.predict(part) for part in parts]),
        *(partial(model.predict, rows) for rows in inputs),
    )
    for rows, seconds, found in zip(inputs, times, predictions, strict=True):
        gap = np.abs(found - expected).max()
        report(options, rows.dtype, seconds, peer_time, f"largest gap {gap:.1e}")


def sums(options):
    """Sums and multiples of kernels, beside their terms."""
    (X, y), new = friedman(4000), friedman(100_000, 1)[0]

    def seconds(kernel):
        model = SpectralRegressor(kernel, reg=1e-4).fit(X, y)
        return timed(lambda: model.predict(new), 5)[0]

    rbf, laplacian = seconds(RBF(4.0)), seconds(Laplacian(9.0))
    print(f"  2 * RBF: {seconds(2 * RBF(4.0)) / rbf:.2f}x the time of RBF")
    print(f"  RBF + Laplacian: {seconds(RBF(4.0) + Laplacian(9.0)) / (rbf + laplacian):.2f}x both")


def on_friedman(options, **settings):
    (X, y), (X_test, y_test) = friedman(200_000), friedman(20_000, 1)
    fit = partial(SpectralRegressor(RBF(4.08), centers=2000, **settings).fit, X, y)
    _, peak, ((seconds,), (model,)) = peak_memory(lambda: in_turns(options, fit))
    note = f"RMSE {rmse(model.predict(X_test), y_test):.4f}; process peak {peak / 1e9:.2f} GB"
    report(options, "friedman", seconds, gram_seconds(options), note)


def path(options):
    on_friedman(options, solver="eigh")


def iterate(options):
    on_friedman(options, solver="iterative", reg=5e-8)


def generated_images():
    """Ten overlapping classes of blurred shapes, with the size and spread of Fashion-MNIST."""
    random = np.random.default_rng(0)
    shapes = gaussian_filter(random.standard_normal((60, 28, 28)), (0, 1.5, 1.5)).reshape(60, -1)
    shapes *= (np.arange(1, 61) ** -0.6 / shapes.std(axis=1))[:, None]
    styles = 0.6 * random.standard_normal((50, 60))
    for n in (60_000, 10_000):
        style = random.integers(50, size=n)
        X = (styles[style] + 0.8 * random.standard_normal((n, 60))) @ shapes
        X = X.astype(np.float32) / 4 + 0.1 * random.standard_normal(X.shape, np.float32)
        yield np.clip(X + 0.2, 0, 1)
        yield style % 10


def fashion(folder):
    def read(name, header):
        with gzip.open(Path(folder) / f"{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    if not Path(folder).exists():
        print(f"  {folder} is missing, so the images are generated")
        yield from generated_images()
        return
    for part in ("train", "t10k"):
        yield read(f"{part}-images-idx3", 16).reshape(-1, 784).astype(np.float32) / 255
        yield read(f"{part}-labels-idx1", 8)


def images(options):
    X, y, X_test, y_test = fashion(options.images)
    X, y = X[: options.image_rows].copy(), y[: options.image_rows]
    model = SpectralClassifier(RBF(5.5), centers=10_000, reg=1e-7)
    centers = X[:10_000].copy()
    (seconds, eighth), _ = in_turns(
        options, lambda: model.fit(X, y), lambda: (X[: len(X) // 8] @ centers.T).shape
    )
    note = f"accuracy {model.score(X_test, y_test):.2%} after {model.n_iter_} iterations"
    report(options, f"{len(X):,} images", seconds, 8 * eighth, note)


def images_untuned(options):
    X, y, X_test, y_test = fashion(options.images)
    seconds, model = timed(lambda: SpectralClassifier().fit(X, y))
    accuracy = model.score(X_test, y_test)
    print(f"  {seconds:.1f} s, accuracy {accuracy:.2%}, {len(model.centers_):,} centres")


def growth(options):
    X, y, *_ = centred_split(options, "protein", 10_000)
    unit, _ = timed(lambda: KernelRidge(kernel="rbf").fit(X, y), 3)
    print(f"  one KernelRidge fit of 10,000 rows: {unit:.2f} s")
    for name in ("protein", "california"):
        X, y, X_test, y_test = numeric_split(options.data, name)
        sizes = [m for m in (5000, 10_000, 14_000, 16_000, 25_000) if m < len(y)] + [len(y)]
        for kernel in ("rbf", "laplacian"):
            errors = []
            for m in sizes:
                fit = SpectralRegressor(kernel).fit
                seconds, model = timed(lambda: fit(X[:m], y[:m]))  # noqa: B023
                errors.append(rmse(model.predict(X_test), y_test))
            steps = ", ".join(f"{m:,}: {e:.5g}" for m, e in zip(sizes, errors, strict=True))
            worst = max(errors[1:] / np.minimum.accumulate(errors)[:-1]) - 1
            print(f"  {name}, {kernel}: RMSE {steps}")
            print(f"    worst change {worst:+.1%}; all rows {seconds:.1f} s, {seconds / unit:.1f}x")


class FriedmanBatches:
    def __init__(self, n_rows):
        self.n_rows = n_rows

    def __iter__(self):
        return (friedman(50_000, seed) for seed in range(1, 1 + self.n_rows // 50_000))


def stream(options):
    X_test, y_test = friedman(20_000)
    for n_rows in (500_000, 5_000_000):
        fit, batches = SpectralRegressor(centers=1000).fit_batches, FriedmanBatches(n_rows)
        _, peak, (seconds, model) = peak_memory(lambda: timed(lambda: fit(batches)))  # noqa: B023
        print(
            f"  {n_rows:,} rows: {seconds:.1f} s, {seconds / n_rows * 1e6:.1f} s a million; "
            f"RMSE {rmse(model.predict(X_test), y_test):.4f}; process peak {peak / 1e9:.2f} GB"
        )


def many_targets(options):
    from himalaya.kernel_ridge import KernelRidgeCV

    random = np.random.default_rng(0)
    X = random.standard_normal((4000, 10))
    clean = np.tanh(X @ random.standard_normal((10, 30)) / 3) @ random.standard_normal((30, 1000))
    Y = clean + random.standard_normal(clean.shape) * np.geomspace(0.3, 10, 1000)
    alphas = np.geomspace(1e-4, 1e2, 20)
    models = {
        "himalaya": KernelRidgeCV(alphas, kernel="rbf", kernel_params={"gamma": 1 / 32}),
        "eigenfit": SpectralRegressor(RBF(4), reg=alphas / 3000, per_target=True),
    }
    times = []
    for name, model in models.items():
        times.append(timed(lambda: model.fit(X[:3000], Y[:3000]))[0])  # noqa: B023
        print(
            f"  {name}: {times[-1]:.1f} s, RMSE {rmse(model.predict(X[3000:]), clean[3000:]):.4f}"
        )
    print(f"  {times[0] / times[1]:.1f}x faster")


SMALL_JOB = """
import time
start = time.perf_counter()
from eigenfit import SpectralRegressor
imported = time.perf_counter()
import numpy as np
X = np.random.default_rng(0).standard_normal((500, 8))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * np.cos(1000 * X[:, 3])
model = SpectralRegressor().fit(X, y)
first = time.perf_counter()
model.fit(X, y)
second = time.perf_counter()
model.predict(X[:1])
ready = time.perf_counter()
for _ in range(200):
    model.predict(X[:1])
print(
    f"import {imported - start:.2f} s, first 500-row fit {first - imported:.2f} s, "
    f"next {second - first:.3f} s, one-row predict {(time.perf_counter() - ready) * 5:.2f} ms"
)
"""


def small(options):
    with tempfile.TemporaryDirectory() as cache:
        for title in ("compiling", "from the cache"):
            print(f"  {title}: ", end="", flush=True)
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", SMALL_JOB], env=environment, check=True)


WORKLOADS = {
    function.__name__.replace("_", "-"): function
    for function in (
        *(default, threads, tune, one_fit, gp, memory, predict, sums, small, many_targets),
        *(path, iterate, images, images_untuned, growth, stream),
    )
}


def warm_up():
    for n, d, dtype in ((1200, 10, np.float64), (1200, 10, np.float32), (1200, 40, np.float32)):
        X = np.random.default_rng(0).random((n, d)).astype(dtype)
        y = X[:, 0] + np.cos(1000 * X[:, 1])
        SpectralRegressor().fit(X, y).predict(X)
        SpectralRegressor(RBF(1.0), reg=1e-4, centers=100, solver="iterative").fit(X, y)
    time.sleep(0.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--data", required=True, help="the folder with datasets.json")
    parser.add_argument("--images", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--image-rows", type=int, default=60_000, help="fewer save memory")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing; the median counts")
    parser.add_argument("--threads", choices=["one", "all", "both"], default="both")
    parser.add_argument("--only", help="some rows of a workload, as in friedman,waves or gp-1500")
    parser.add_argument("--quick", action="store_true", help="time a fiftieth of tune's grid")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if len(options.workloads) != 1:
        flags = [word for word in sys.argv[1:] if word not in options.workloads]
        for name in options.workloads or WORKLOADS:
            subprocess.run([sys.executable, __file__, name, *flags], check=False)
        return
    options.limits = [each for each in LIMITS if options.threads in ("both", each.split()[0])]
    options.is_chosen = lambda *names: not options.only or set(names) & {*options.only.split(",")}
    warnings.simplefilter("ignore")
    print(f"{options.workloads[0]}: {machine()}", flush=True)
    warm_up()
    if options.threads == "both":
        print(f"  a matrix product gains {product_gain():.2f} from all threads")
    WORKLOADS[options.workloads[0]](options)


if __name__ == "__main__":
    main()
