"""Our loops use an Intel processor's widest vectors, and the user's code stays as it was."""

import os
import platform
import subprocess
import sys

import pytest

# It only compiles, so this processor need not have these instructions.
SCRIPT = """
import numba
from eigenfit._backends.numba_tiles import compiled

def halve(values):
    for i in range(len(values)):
        values[i] *= 0.5

for loop in (compiled(halve), numba.njit(halve)):
    loop.compile("(float64[::1],)")
    code = loop.inspect_asm(loop.signatures[0])
    print(next(register for register in ("zmm", "ymm", "xmm") if register in code))
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs Intel's code")
def test_only_our_loops_take_512_bits_on_a_xeon(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    xeon = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx512f"}
    found = subprocess.check_output([sys.executable, tmp_path / "job.py"], env=os.environ | xeon)
    assert found.split() == [b"zmm", b"ymm"]
