"""Kernels access no memory outside their arrays, checked with NUMBA_BOUNDSCHECK=1."""

from pathlib import Path

import pytest

from tests.processes import run_python


@pytest.mark.integration
def test_random_shapes_cause_no_out_of_bounds_access():
    output = run_python("from tests.fuzz import main; main()", cwd=Path(__file__).parents[2], NUMBA_BOUNDSCHECK="1")
    assert int(output) > 100


@pytest.mark.integration
def test_bounds_check_detects_an_out_of_bounds_read():
    code = """
import numpy as np, pytest
from boostproper.kernels import binary
with pytest.raises(IndexError):
    binary.sum_class_weights(np.zeros(32, np.float32), np.ones(31, np.float32))
"""
    run_python(code, NUMBA_BOUNDSCHECK="1")
