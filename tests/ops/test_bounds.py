import os
import subprocess
import sys
from pathlib import Path

from fastser.kernels.numba.simd import LANES

TESTS = Path(__file__).parents[1]


def test_every_ops_properties_hold_with_bounds_checks_at_the_other_vector_width():
    selection = ["-k", "(hypothesis or unchecked_lengths or convention) and not mutcl"]
    command = [sys.executable, "-m", "pytest", "-q", TESTS / "ops", TESTS / "nn", *selection]
    other = {"FASTSER_LANES": "8" if LANES == 16 else "16", "NUMBA_BOUNDSCHECK": "1"}
    result = subprocess.run(command, env=os.environ | other, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
