"""The fused GPU loops with no card: in Triton's interpreter, and through its compiler."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_error_sums
from sklearn.metrics.pairwise import rbf_kernel


def test_the_fused_loops_match_the_formula():
    pytest.importorskip("torch")
    pytest.importorskip("triton", minversion="3.7")  # earlier interpreters fail with NumPy 2.4
    # Triton reads the switch once, so in this process it would also reach a real card's tests.
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    run = subprocess.run([sys.executable, __file__], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


@pytest.mark.parametrize("capability", [75, 80, 90, 100, 120])
@pytest.mark.parametrize(("dtype", "d", "k"), [(np.float32, 10, 2), (np.float64, 32, 32)])
def test_the_fused_loops_compile_for_real_cards(capability, dtype, d, k, monkeypatch, tmp_path):
    pytest.importorskip("torch")
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from eigenfit._backends import get_backend, triton_tiles

    def compile_only(loop, grid):
        return lambda *args, **options: compiled.append(loop.warmup(*args, grid=grid, **options))

    compiled = []
    card = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", card)
    monkeypatch.setattr(triton.runtime.JITFunction, "__getitem__", compile_only)
    monkeypatch.setattr(triton_tiles.FusedTiles, "_fuses", lambda *_: True)
    X, backend = np.ones((3, d)), get_backend("torch:cpu")
    tiles = triton_tiles.FusedTiles(X, np.ones(d), "gaussian", backend, dtype)
    tiles(X), tiles.block(X, k).at_rows(backend.zeros((k, 3), dtype))
    assert [loop.name for loop in compiled] == ["fill", "multiply"]
    for loop in compiled:
        assert f".target sm_{capability}" in loop.asm["ptx"] and loop.asm["cubin"]


def compare(n, width, k, dtype):
    from eigenfit._backends import get_backend, triton_tiles

    triton_tiles._FEWEST_ENTRIES = 0
    random, backend = np.random.default_rng(n), get_backend("torch:cpu")
    X, Z, coef = (random.standard_normal(shape) for shape in ((n, 3), (width, 3), (width, k)))
    tiles = triton_tiles.FusedTiles(Z, np.full(3, 0.5), "gaussian", backend, dtype)
    K, atol = rbf_kernel(X, Z, gamma=1 / 8), 100 * np.finfo(dtype).eps
    assert_allclose(backend.to_numpy(tiles(X)), K, atol=atol)
    assert_allclose(tiles.times(X, coef), K @ coef, atol=atol)
    block = tiles.block(X, k + 1)
    assert isinstance(block, triton_tiles._FusedBlock)
    assert_error_sums(block, K, k, backend, dtype)


if __name__ == "__main__":
    compare(1, 1, 1, np.float64)
    # The long side takes two blocks of held points, and three spans of the others.
    compare(520, 35, 2, np.float64)
    compare(35, 520, 1, np.float32)
