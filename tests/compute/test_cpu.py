"""Every pass of the CPU backend, in chunks and on several threads."""

import itertools
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import boostproper as bp
from boostproper.calibration.temperature import create_calibrator
from boostproper.compute import chunks, cpu, executor
from boostproper.compute.cpu import STANDALONE_BACKEND, CpuBackend, get_default_thread_count
from boostproper.distributions.bins import Bins
from boostproper.distributions.crps import Crps
from boostproper.metrics.losses import CappedLog, bind_losses
from boostproper.objectives.gradients import Gradients
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets
from boostproper.training.shared_trees.solvers import LEAF_SOLVERS
from tests.kernels.test_kernels import LAYOUTS, STUB_BACKEND

TASKS = {"binary": get_task(1), "two_columns": get_task(2), "softmax": get_task(5), "multi_label": get_task(3, True)}
LEAF_COUNT = 7


def make_inputs(task_name, row_count, dtype=np.float32, order="C", seed=0):
    rng = np.random.default_rng(seed)
    task = TASKS[task_name]
    label = rng.integers(0, task.classes, (row_count, task.columns) if task.is_multi_label else row_count)
    targets = Targets(label, rng.random(row_count), task)
    return targets, np.asarray(2 * rng.normal(size=targets.shape), dtype, order=order)


def compute_gradients(compute, targets, margin):
    gradients = Gradients(STUB_BACKEND, bp.Brier(), targets, compute=compute)
    gradients.buffers = compute.allocate_derivatives(margin)
    for buffer in gradients.buffers:
        buffer.fill(np.nan)
    return gradients(margin)


def compute_losses(compute, targets, margin):
    shift = np.linspace(0.1, 0.5, targets.task.columns)
    return bind_losses([CappedLog(), bp.Brier()], targets, compute)(margin, 0.7, shift)


def compute_crps(compute, targets, margin):
    crps = Crps(Bins(np.arange(6.0)))
    return bind_losses([crps], targets, compute, targets.label + 0.3)(margin, 0.7, np.zeros(5))


def fit_calibration(compute, targets, margin):
    return create_calibrator(targets, compute=compute).fit(margin)[:2]


def run_shared_tree_rounds(trees, compute, targets, margin):
    rng = np.random.default_rng(0)
    outputs = []
    row_count, column_count = margin.shape
    kernels = compute.bind_shared_trees(margin, LEAF_SOLVERS[trees](targets.prior, column_count))
    kernels.bind_gradients(Gradients(STUB_BACKEND, bp.Brier(), targets, is_shared=True, compute=compute))
    for _ in range(2):
        outputs += map(np.copy, kernels.project(rng.normal(size=column_count)))
        kernels.leaf_index[:row_count] = rng.integers(0, LEAF_COUNT, row_count)
        outputs += kernels.sum_by_leaf(LEAF_COUNT)
        kernels.pending_values = rng.normal(size=(LEAF_COUNT, column_count)).astype(np.float32)
    return outputs


def add_leaf_values(compute, targets, margin):
    rng = np.random.default_rng(0)
    margin = margin.copy(order="K")
    values = rng.normal(size=(LEAF_COUNT, margin.shape[1])).astype(np.float32)
    leaf_index = rng.integers(0, LEAF_COUNT, len(margin), np.uint32)
    expected = margin + values[leaf_index]
    compute.add_leaf_values(margin, values, leaf_index)
    assert_array_equal(margin, expected)
    return [margin]


PASSES = {
    **{
        f"{function.__name__}-{task_name}": (function, task_name)
        for function, task_name in itertools.product([compute_gradients, compute_losses, fit_calibration], TASKS)
    },
    "crps": (compute_crps, "softmax"),
    "shared": (partial(run_shared_tree_rounds, "shared"), "softmax"),
    "shared-multi_label": (partial(run_shared_tree_rounds, "shared"), "multi_label"),
    "ordered": (partial(run_shared_tree_rounds, "ordered"), "softmax"),
    "add_leaf_values": (add_leaf_values, "softmax"),
}


def flatten_outputs(outputs):
    return np.concatenate([np.ravel(output) for output in outputs])


def run_pass(name, compute, row_count=1003, **options):
    function, task_name = PASSES[name]
    return flatten_outputs(function(compute, *make_inputs(task_name, row_count, **options)))


@LAYOUTS
@pytest.mark.parametrize("name", PASSES)
def test_pass_is_independent_of_chunks_and_threads(request, name, dtype, order):
    row_counts = [64, 65, 97, 1003]  # The last chunk is full, partial, or a single row.
    run = partial(run_pass, name, dtype=dtype, order=order)
    unchunked = [run(STANDALONE_BACKEND, row_count) for row_count in row_counts]
    assert_array_equal(run(CpuBackend(3), row_counts[-1]), unchunked[-1])
    request.getfixturevalue("small_chunks")
    for row_count, expected in zip(row_counts, unchunked, strict=True):
        serial = run(CpuBackend(1), row_count)
        assert np.isfinite(serial).all()
        assert_allclose(serial, expected, rtol=1e-5, atol=1e-6)
        for thread_count in (2, 5):
            assert_array_equal(run(CpuBackend(thread_count), row_count), serial)


@pytest.fixture
def task_threads(monkeypatch):
    """For each parallel pass, the threads that ran it. Its first two chunks wait for each other."""
    threads_by_pass = []

    def run_synchronized(tasks, thread_count):
        barrier = threading.Barrier(min(thread_count, 2), timeout=30)
        threads = set()

        def run_task(index, task):
            threads.add(threading.current_thread())
            if index < 2:
                barrier.wait()
            return task()

        threads_by_pass.append(threads)
        return executor.run_tasks([partial(run_task, *item) for item in enumerate(tasks)], thread_count)

    for module in (chunks, cpu):
        monkeypatch.setattr(module, "run_tasks", run_synchronized)
    return threads_by_pass


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", PASSES)
def test_pass_runs_on_several_threads(task_threads, name):
    run_pass(name, CpuBackend(2))
    assert set(map(len, task_threads)) == {2}


@pytest.mark.usefixtures("small_chunks")
def test_pass_below_the_threshold_runs_on_one_thread(task_threads, monkeypatch):
    monkeypatch.setattr(chunks, "MIN_PARALLEL_MARGINS", 5 * 1003)
    for row_count in (1002, 1003):
        run_pass("compute_losses-softmax", CpuBackend(2), row_count)
    assert list(map(len, task_threads)) == [1, 2]


def test_single_chunk_bypasses_the_pool(task_threads):
    for name in PASSES:
        run_pass(name, CpuBackend(4))
    assert task_threads == []


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("thread_count", [1, 3])
def test_chunk_results_are_added_in_row_order(thread_count):
    # List concatenation is not commutative, whereas reordered float64 sums often round to the same value.
    kernel = chunks.bind_chunks(lambda rows: lambda: (list(rows),), 1003, 1, thread_count)
    assert kernel() == (list(range(1003)),)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", ["compute_gradients-softmax", "shared"])
def test_chunks_write_only_their_own_rows(monkeypatch, name):
    expected = run_pass(name, CpuBackend())
    monkeypatch.setattr(chunks, "run_tasks", lambda tasks, _: [task() for task in reversed(tasks)][::-1])
    assert_array_equal(run_pass(name, CpuBackend()), expected)


@pytest.mark.parametrize("name", ["compute_gradients-binary", "compute_gradients-softmax", "compute_losses-softmax"])
def test_large_pass_is_independent_of_threads(name):
    # With the default constants, chunks are long enough to overlap in time, and binary gradients are streamed.
    row_count = chunks.MIN_PARALLEL_MARGINS // TASKS[PASSES[name][1]].columns + 5
    expected = run_pass(name, CpuBackend(1), row_count)
    assert np.isfinite(expected).all()
    assert_array_equal(run_pass(name, CpuBackend(3), row_count), expected)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("function", [compute_gradients, compute_losses])
@pytest.mark.parametrize("task_name", ["binary", "softmax"])
def test_nan_in_any_chunk_raises(function, task_name):
    targets, margin = make_inputs(task_name, 1003)
    margin[500] = np.nan
    with pytest.raises(ValueError, match="NaN in row 500"):
        function(CpuBackend(3), targets, margin)


@pytest.mark.usefixtures("small_chunks")
def test_concurrent_callers_share_the_pool():
    def run_job(thread_count, job):
        name, seed = job
        return run_pass(name, CpuBackend(thread_count), seed=seed)

    jobs = list(itertools.product(["compute_gradients-softmax", "fit_calibration-softmax", "shared"], range(6)))
    with ThreadPoolExecutor(6) as pool:
        for job, actual in zip(jobs, pool.map(partial(run_job, 3), jobs), strict=True):
            assert_array_equal(actual, run_job(1, job))


@pytest.mark.usefixtures("small_chunks", "task_threads")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the platform cannot fork")
def test_parallel_pass_works_after_a_fork():
    expected = run_pass("shared", CpuBackend(2))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(run_pass, ("shared", CpuBackend(2))).get(60), expected)


def test_pending_values_are_added_once():
    targets, margin = make_inputs("softmax", 50)
    direction = np.arange(5.0)
    values = np.linspace(-1, 1, 15, dtype=np.float32).reshape(3, 5)
    leaf_index = np.arange(50) % 3
    updated, reference = (
        CpuBackend().bind_shared_trees(initial_margin, LEAF_SOLVERS["shared"](targets.prior, 5))
        for initial_margin in (margin, margin + values[leaf_index])
    )
    for kernels in (updated, reference):
        kernels.bind_gradients(Gradients(STUB_BACKEND, bp.Brier(), targets, is_shared=True))
    updated.leaf_index[:50] = leaf_index
    updated.pending_values = values
    for _ in range(2):
        assert_array_equal(updated.project(direction), reference.project(direction))


@pytest.mark.parametrize("column_count", [1, 5, 1000])
@pytest.mark.parametrize("row_count", [0, 1, 32_767, 32_768, 1_048_577, 10_000_001])
def test_chunks_partition_the_rows(row_count, column_count):
    row_chunks = chunks.split_rows(row_count, column_count)
    assert [0, *(rows.stop for rows in row_chunks)] == [*(rows.start for rows in row_chunks), row_count]
    assert all(rows.start % 16 == 0 for rows in row_chunks)
    min_size = max(chunks.MIN_ROWS_PER_CHUNK, chunks.MARGINS_PER_CHUNK // column_count)
    assert all(min_size <= len(rows) <= 2 * min_size for rows in row_chunks[:-1])
    assert (len(row_chunks) > 1) == (row_count >= 2 * min_size)


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("4,2", 4), (" 2", 2), ("0", 11), ("", 11), ("many", 11)])
def test_default_thread_count_follows_openmp(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 11)
    assert get_default_thread_count() == expected


def test_streamed_outputs_have_distinct_page_offsets():
    outputs = CpuBackend().allocate_derivatives(np.empty(cpu.MIN_STREAMED_ROWS))
    assert [output.ctypes.data % 4096 for output in outputs] == [2048, 3072]
    assert [len(output) for output in outputs] == [cpu.MIN_STREAMED_ROWS] * 2


def test_backend_is_picklable():
    assert pickle.loads(pickle.dumps(CpuBackend(3))).thread_count == 3


def test_thread_count_must_be_positive():
    with pytest.raises(ValueError, match="thread_count must be at least 1, got 0"):
        CpuBackend(0)
