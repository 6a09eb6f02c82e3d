"""The fused GPU loops against the dense formula, in Triton's interpreter, which needs no card."""

import os
import subprocess
import sys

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


def compare(n, width, k, dtype):
    from eigenfit._backends import get_backend, triton_tiles

    triton_tiles._FEWEST_ENTRIES, triton_tiles._triton_works = 0, lambda: True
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
