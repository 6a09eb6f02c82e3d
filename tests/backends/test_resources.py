"""Limits on memory and disk space."""

import errno
import os
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import psutil
import pytest
from numba.core.caching import IndexDataCacheFile
from oracles import sine_data

from eigenfit import SpectralRegressor
from eigenfit._backends import cgroups, numba_cache
from eigenfit._backends.memory import free_host_memory
from eigenfit._backends.numba_tiles import compiled

MB = 10**6
MACHINE = 22_000


@pytest.fixture
def linux(tmp_path, monkeypatch):
    """Lays out the kernel's files, for groups given as (limit, use, cached files) in MB."""
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=MACHINE * MB))

    def lay_out(version, own, groups, root="/"):
        mount = tmp_path / "control groups"
        for path, (limit, use, cached) in groups.items():
            prefix = "total_" if version == 1 else ""
            stat = "".join(f"{prefix}{a}_file {cached * MB // 2}\n" for a in ("active", "inactive"))
            if version == 1:
                files = {
                    "limit_in_bytes": limit * MB if limit else 2**63,
                    "usage_in_bytes": use * MB,
                }
            else:
                files = {"max": limit * MB if limit else "max", "current": use * MB}
            (mount / path).mkdir(parents=True, exist_ok=True)
            for name, text in (files | {"stat": f"shmem {MB}\n{stat}"}).items():
                (mount / path / f"memory.{name}").write_text(f"{text}\n")
        lines = f"5:cpu:/other\n4:memory:{own}\n0::/\n" if version == 1 else f"0::{own}\n"
        (tmp_path / "cgroup").write_text(lines)
        system = "cgroup cgroup rw,memory" if version == 1 else "cgroup2 cgroup2 rw"
        point = str(mount).replace("\\", r"\134").replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(
            "27 1 8:1 / / rw - ext4 /dev/root rw\n"
            "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
            f"40 36 0:36 {root} {point} rw,relatime shared:9 - {system}\n"
        )
        return mount

    return lay_out


CASES = {
    "no limit": ("/user", {"user": (None, 900, 0)}, "/", MACHINE),
    "own group": ("/slurm/job", {"slurm/job": (2000, 300, 0)}, "/", 1700),
    "a group above": ("/job/task", {"job": (2000, 800, 0), "job/task": (None, 300, 0)}, "/", 1200),
    "the tighter": ("/job/task", {"job": (9000, 8900, 0), "job/task": (2000, 300, 0)}, "/", 100),
    "not a neighbour": ("/a", {"a": (2000, 300, 0), "b": (100, 100, 0)}, "/", 1700),
    "filled by others": ("/", {"": (8000, 7950, 0)}, "/", 50),
    "filled with cached files": ("/", {"": (8000, 7950, 7000)}, "/", 7050),
    "over the limit": ("/", {"": (8000, 8001, 0)}, "/", 0),
    "mounted in part": ("/box/a", {"": (8000, 500, 0), "a": (2000, 300, 0)}, "/box", 1700),
    "mounted under another name": ("/", {"": (2000, 300, 0)}, "/box", 1700),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_free_memory_is_what_the_control_groups_leave(linux, version, case):
    *layout, expected = CASES[case]
    linux(version, *layout)
    assert free_host_memory() == expected * MB


def test_a_limit_above_the_visible_groups(linux):
    mount = linux(1, "/", {"": (None, 300, 0)})
    (mount / "memory.stat").write_text(f"hierarchical_memory_limit {2000 * MB}\n")
    assert free_host_memory() == 1700 * MB


def test_a_group_that_does_not_state_its_use_holds_at_least_this_process(linux):
    (linux(2, "/", {"": (9000, 0, 0)}) / "memory.current").unlink()
    expected = 9000 * MB - psutil.Process().memory_info().rss
    assert free_host_memory() == pytest.approx(expected, abs=10 * MB)


def test_a_system_without_control_groups(linux):
    assert free_host_memory() == MACHINE * MB


def test_a_fit_beyond_a_jobs_limit_is_refused(linux):
    linux(2, "/job/task", {"job": (2000, 500, 0), "job/task": (None, 300, 0)})
    with pytest.raises(MemoryError, match=r"about 2\.4 GB of memory, and 1\.5 GB is free"):
        SpectralRegressor(centers="all", solver="eigh").fit(*sine_data(10_000))


def test_more_rows_than_lapack_can_index_are_refused(monkeypatch):
    for module in ("_backends.cpu", "_solvers.plan"):
        monkeypatch.setattr(f"eigenfit.{module}.free_host_memory", lambda: 10**12)
    with pytest.raises(MemoryError, match=r"limit of 32,000 on device='cpu'\. Use centers=4000"):
        SpectralRegressor(centers="all", solver="eigh").fit(*sine_data(32_001))


def double(x):
    return 2 * x


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def comes_from_the_cache():
    function = compiled(double)
    assert function(2) == 4
    return bool(function.stats.cache_hits)


@pytest.mark.parametrize("step", ["_save_index", "_save_data"])
def test_a_full_disk_only_costs_the_cache(step, cache_folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    # Code for another signature, under the name that the next file would take.
    assert compiled(double)(0.25) == 0.5
    next(cache_folder.rglob("*.nbi")).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, step, full)
        assert not comes_from_the_cache()
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]


def test_a_change_to_another_loop_outdates_the_cache(cache_folder, monkeypatch):
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]
    monkeypatch.setattr(numba_cache, "_sources", lambda: "those of the next release")
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_cache_that_was_cut_short_is_replaced(pattern, cache_folder):
    assert not comes_from_the_cache()
    next(cache_folder.rglob(pattern)).write_bytes(b"")
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]


def test_code_that_another_process_saved_under_the_same_name_is_not_run(cache_folder):
    """Two that save at once pick the same file, so the index may name the other one's code."""
    function = compiled(double)
    assert (function(2), function(0.25)) == (4, 0.5)
    first, second = sorted(cache_folder.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]


def test_damaged_machine_code_is_not_run(cache_folder):
    assert not comes_from_the_cache()
    path = next(cache_folder.rglob("*.nbc"))
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]


PREDICTIONS = """
import numpy as np
from eigenfit import SpectralRegressor
from eigenfit.kernels import RBF, Laplacian

X = np.random.default_rng(0).normal(size=(12, 2))
for kernel in (RBF(1.0), Laplacian(1.0)):
    print(*SpectralRegressor(kernel, reg=0.01, fit_intercept=False).fit(X, X[:, 0]).predict(X))
"""
WITHOUT_INTERNALS = """
import builtins

def without_internals(name, globals=None, *arguments, original=builtins.__import__, **options):
    if name.startswith("numba.core") and "eigenfit" in (globals or {}).get("__name__", ""):
        raise ImportError(name)
    return original(name, globals, *arguments, **options)

builtins.__import__ = without_internals
"""


@pytest.mark.parametrize(
    ("prelude", "environment"),
    [("", {"NUMBA_DISABLE_JIT": "1"}), (WITHOUT_INTERNALS, {})],
    ids=["no compiler", "other internals"],
)
def test_a_fit_needs_neither_the_compiler_nor_its_internals(prelude, environment):
    command = [sys.executable, "-c", prelude + PREDICTIONS]
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)
    X = np.random.default_rng(0).normal(size=(12, 2))
    gaps = X[:, None] - X
    matrices = np.exp(-(gaps**2).sum(axis=2) / 2), np.exp(-np.abs(gaps).sum(axis=2))
    expected = [K @ np.linalg.solve(K + 0.12 * np.eye(12), X[:, 0]) for K in matrices]
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), expected, atol=1e-5)
