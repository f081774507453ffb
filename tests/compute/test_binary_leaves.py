"""The fused pass of a binary model under row sampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import boostproper as bp
from boostproper.compute import chunks
from boostproper.compute.cpu import CpuBackend
from boostproper.lightgbm.backend import BACKEND
from boostproper.objectives.gradients import Gradients
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets


@pytest.mark.parametrize("row_count", [2, 15, 16, 17, 32, 33, 1000])
def test_sums_follow_the_margins_on_any_thread_count(row_count, rng, monkeypatch):
    for name, value in {"MIN_PARALLEL_MARGINS": 0, "MARGINS_PER_CHUNK": 96, "MIN_ROWS_PER_CHUNK": 96}.items():
        monkeypatch.setattr(chunks, name, value)
    y, weight = np.arange(row_count) % 2, rng.random(row_count)
    margin = rng.standard_normal(row_count, np.float32)
    gradients = Gradients(BACKEND, bp.rule("log"), Targets(y, weight, get_task(1)), np.array([0.5]))
    serial, parallel = (CpuBackend(thread_count).bind_binary_leaves(margin.copy()) for thread_count in (1, 2))
    for leaf_count in (5, 300, 1):
        leaf_index = rng.integers(leaf_count, size=row_count, dtype=np.uint16)
        values = rng.standard_normal(leaf_count, np.float32)
        p = expit(margin + 0.5)
        terms = weight * (p - y), weight * p * (1 - p), None
        sums = []
        for kernels in (serial, parallel):
            kernels.bind_gradients(gradients)
            sums.append(kernels.sum_by_leaf(leaf_index, leaf_count))
            kernels.add_tree(values, leaf_index)
        assert_allclose(sums[0].T, [np.bincount(leaf_index, term, leaf_count) for term in terms], 1e-5, 1e-5)
        assert_array_equal(*sums)
        margin += values[leaf_index]
        assert_array_equal(serial.get_margins(np.arange(row_count, dtype=np.int32)[::2].copy()), margin[::2])
        assert_array_equal(parallel.get_margins(None), margin)
