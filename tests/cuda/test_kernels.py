"""Every kernel on the GPU, against the same kernel on the CPU."""

import re
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import boostproper as bp
from boostproper.calibration.temperature import create_calibrator
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.cuda.launch import BoundDeviceKernel
from boostproper.device_arrays import to_host
from boostproper.distributions.bins import Bins
from boostproper.distributions.crps import Crps
from boostproper.metrics.losses import CappedLog, bind_losses
from boostproper.objectives.gradients import Gradients
from boostproper.simd.jit import CompileTimeConstant
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets
from boostproper.training.shared_trees.solvers import LEAF_SOLVERS
from boostproper.xgboost.backend import BACKEND
from tests.cuda.conftest import HAS_GPU
from tests.simd.test_simd import FORMULAS, apply_by_row

ROW_COUNT = 300_007 if HAS_GPU else 23  # Each thread then has several rows, and some have one fewer.
LEAF_COUNT = 7
TASKS = {"binary": get_task(1), "two_columns": get_task(2), "softmax": get_task(5), "multi_label": get_task(3, True)}


def make_inputs(task, is_weighted=True, is_soft=False, scale=3, row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    label = rng.integers(0, task.classes, (row_count, task.columns) if task.is_multi_label else row_count)
    label = rng.dirichlet(np.ones(task.classes), row_count) if is_soft else label
    targets = Targets(label, rng.random(row_count) if is_weighted else None, task)
    return targets, (scale * rng.normal(size=targets.shape)).astype(np.float32)


def compute_gradients(rule, compute, targets, margin):
    return Gradients(BACKEND, rule, targets, compute=compute)(margin)


def compute_losses(rule, compute, targets, margin):
    shift = np.linspace(0.1, 0.5, targets.task.columns)
    return bind_losses([CappedLog(), rule], targets, compute)(margin, 0.7, shift)


def compute_crps(compute, targets, margin):
    crps = Crps(Bins(np.arange(6.0)))
    return bind_losses([crps], targets, compute, targets.label + 0.3)(margin, 0.7, np.zeros(5))


def fit_calibration(has_base, compute, targets, margin):
    base = np.roll(margin, 1, axis=0) / 4 if has_base else None
    slope, shift, _ = create_calibrator(targets, base, compute=compute).fit(margin)
    return slope, shift - shift.mean() * (targets.task.link == "softmax")  # A softmax ignores a common shift.


def run_shared_tree_rounds(trees, rule, compute, targets, margin):
    rng = np.random.default_rng(0)
    outputs = []
    row_count, column_count = margin.shape
    kernels = compute.bind_shared_trees(compute.upload(margin), LEAF_SOLVERS[trees](targets.prior, column_count))
    kernels.bind_gradients(Gradients(BACKEND, rule, targets, is_shared=True, compute=compute))
    for _ in range(2):
        outputs += [to_host(array).copy() for array in kernels.project(rng.normal(size=column_count))]
        kernels.leaf_index[:row_count] = compute.upload(rng.integers(0, LEAF_COUNT, row_count, np.uint32))
        pairs, *products = (sums / row_count for sums in kernels.sum_by_leaf(LEAF_COUNT))
        # The rest is padding.
        outputs.append(
            pairs.reshape(LEAF_COUNT, -1, 2, 4).swapaxes(1, 2).reshape(LEAF_COUNT, 2, -1)[..., :column_count]
        )
        outputs += [sums.reshape(LEAF_COUNT, -1)[:, : column_count * (column_count - 1) // 2] for sums in products]
        kernels.pending_values = rng.normal(size=(LEAF_COUNT, column_count)).astype(np.float32)
    return outputs


def assert_matches_cpu(cuda_backend, function, targets, margin, rtol=1e-4, atol=1e-5):
    actual, expected = (function(compute, targets, margin) for compute in (cuda_backend, STANDALONE_BACKEND))
    for actual_values, expected_values in zip(actual, expected, strict=True):
        assert np.isfinite(expected_values).all()
        assert_allclose(to_host(actual_values), expected_values, rtol=rtol, atol=atol)


def assert_computes_in_float32(listings):
    """Most GPUs are 32 or 64 times slower in float64, which only the sums may use."""
    assert listings
    for ptx in listings:
        assert re.search(r"(add|mul|fma)[.a-z]*\.f32", ptx)
        assert not re.search(r"(setp.[gl][et]|selp|sqrt|abs|neg)[.a-z]*\.f64", ptx)


@pytest.mark.parametrize("name", FORMULAS, ids=lambda name: getattr(name, "__name__", name))
def test_operations_match_numpy(cuda_backend, rng, name):
    x, y = rng.uniform(-4, 4, (2, 23)).astype(np.float32)
    y[::5] = x[::5]
    output = cuda_backend.allocate_margins(x.shape)
    formula = CompileTimeConstant(FORMULAS[name], FORMULAS[name])
    BoundDeviceKernel(cuda_backend.device, len(x), 1.0, apply_by_row, formula)(x, y, output)
    assert_allclose(to_host(output), FORMULAS[name](x.astype(float), y.astype(float)), rtol=3e-6, atol=1e-6)


@pytest.mark.parametrize("function", [compute_gradients, compute_losses])
def test_binary_rule_matches_cpu(cuda_backend, compile_launched_kernels, rule, function):
    assert_matches_cpu(cuda_backend, partial(function, rule), *make_inputs(TASKS["binary"]))
    assert_computes_in_float32(compile_launched_kernels())


@pytest.mark.parametrize("function", [compute_gradients, compute_losses])
def test_multiclass_rule_matches_cpu(cuda_backend, compile_launched_kernels, create_multiclass_rule, function):
    assert_matches_cpu(cuda_backend, partial(function, create_multiclass_rule(5)), *make_inputs(TASKS["softmax"]))
    assert_computes_in_float32(compile_launched_kernels())


class UserRule(bp.Rule):
    """The Brier score, times a factor that can change."""

    name = "user_rule"
    convex = False
    factor = 1.0

    def partial_losses(self, p, q):
        return self.factor * q * q, self.factor * p * p

    def row_weight(self, p, q):
        return 2 * self.factor * p * q

    def row_weight_slope(self, p, q):
        return q - p


PASSES = {
    **{
        f"{name}-{task_name}": (function, task)
        for name, function in {
            "gradients": partial(compute_gradients, bp.Brier()),
            "losses": partial(compute_losses, bp.Brier()),
            "calibration": partial(fit_calibration, False),
            "calibration_with_base": partial(fit_calibration, True),
        }.items()
        for task_name, task in TASKS.items()
    },
    "crps": (compute_crps, TASKS["softmax"]),
    "shared": (partial(run_shared_tree_rounds, "shared", bp.Brier()), TASKS["softmax"]),
    "shared-multi_label": (partial(run_shared_tree_rounds, "shared", bp.Log()), TASKS["multi_label"]),
    "ordered": (partial(run_shared_tree_rounds, "ordered", bp.rule("rps")), TASKS["softmax"]),
}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", PASSES)
def test_pass_matches_cpu(cuda_backend, compile_launched_kernels, name, is_weighted):
    function, task = PASSES[name]
    assert_matches_cpu(cuda_backend, function, *make_inputs(task, is_weighted))
    if is_weighted:
        assert_computes_in_float32(compile_launched_kernels())


@pytest.mark.parametrize("name", ["gradients-softmax", "losses-softmax", "calibration-softmax", "shared"])
def test_soft_labels_match_cpu(cuda_backend, name):
    function, task = PASSES[name]
    assert_matches_cpu(cuda_backend, function, *make_inputs(task, is_soft=True))


@pytest.mark.parametrize("name", ["gradients-binary", "gradients-softmax", "losses-binary", "losses-softmax"])
def test_margins_beyond_the_clipping_limits_match_cpu(cuda_backend, name):
    function, task = PASSES[name]
    assert_matches_cpu(cuda_backend, function, *make_inputs(task, scale=100))


@pytest.mark.parametrize("name", ["gradients-binary", "gradients-softmax", "losses-binary", "losses-softmax"])
def test_nan_margin_is_reported_with_its_row(cuda_backend, name):
    function, task = PASSES[name]
    targets, margin = make_inputs(task)
    margin[-2] = np.nan
    with pytest.raises(ValueError, match=f"margins must be numbers, got NaN in row {ROW_COUNT - 2}"):
        function(cuda_backend, targets, margin)


def test_leaf_sums_do_not_depend_on_the_order_of_their_terms(cuda_backend):
    """The atomic operations of a GPU run in a different order each time."""
    row_count = 256 * (1000 if HAS_GPU else 1)
    targets, margin = make_inputs(TASKS["softmax"], scale=10, row_count=row_count)
    results = []
    for shift in (0, row_count // 2):
        label, weight, shifted = (np.roll(array, shift, axis=0) for array in (targets.label, targets.weight, margin))
        kernels = cuda_backend.bind_shared_trees(shifted, LEAF_SOLVERS["shared"](targets.prior, 5))
        kernels.bind_gradients(Gradients(BACKEND, bp.Log(), Targets(label, weight, targets.task), is_shared=True))
        results += kernels.sum_by_leaf(1)
    assert results[0].any()
    assert_array_equal(*results)


@pytest.mark.parametrize("function", [compute_gradients, compute_losses])
def test_user_subclass_is_compiled_again_when_its_values_change(cuda_backend, function, monkeypatch):
    for factor in (1.0, 3.0):
        monkeypatch.setattr(UserRule, "factor", factor)
        assert_matches_cpu(cuda_backend, partial(function, UserRule()), *make_inputs(TASKS["binary"]))
