"""Fused, bound losses against separate passes and against the float64 functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import boostproper as bp
from boostproper.compute.cpu import CpuBackend
from boostproper.distributions.bins import Bins
from boostproper.distributions.crps import Crps
from boostproper.metrics.losses import CappedLog, bind_losses, compute_mean_loss
from boostproper.simd import jit
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets
from tests.compute.test_cpu import TASKS, make_inputs
from tests.kernels.test_kernels import LAYOUTS

RULES = [CappedLog(), bp.Brier()]


def assert_fused_equals_separate(rules, targets, margin, slope=0.7):
    shift = np.linspace(0.1, 0.5, targets.task.columns)
    actual = bind_losses(rules, targets, CpuBackend())(margin, slope, shift)
    assert all(type(loss) is float for loss in actual)
    # The compiler may choose different fused multiply-adds in the two kernels.
    assert_allclose(actual, [compute_mean_loss(rule, targets, margin, slope, shift) for rule in rules], rtol=1e-7)
    return actual, slope * margin.astype(float) + shift


def test_fused_binary_losses_equal_separate_losses(rule):
    assert_fused_equals_separate([CappedLog(), rule], *make_inputs("binary", 203))


def test_fused_multiclass_losses_equal_separate_losses(create_multiclass_rule):
    assert_fused_equals_separate([CappedLog(), create_multiclass_rule(5)], *make_inputs("softmax", 203))


@LAYOUTS
@pytest.mark.parametrize("task_name", TASKS)
@pytest.mark.parametrize("scale", [1, 100], ids=["unclipped", "clipped"])
def test_fused_losses_match_float64(task_name, dtype, order, scale):
    targets, margin = make_inputs(task_name, 203, dtype, order)
    slope = np.array([0.5, 1, 2]) if targets.task.is_multi_label else 0.7
    actual, log_odds = assert_fused_equals_separate([CappedLog(), bp.Log()], targets, scale * margin, slope)
    if targets.task.is_multi_label:
        targets = targets.by_cell
        log_odds = log_odds.reshape(-1)
    losses = bp.Log().margin_loss(targets.label, log_odds)
    expected = np.average([np.minimum(losses, CappedLog().cap), losses], axis=1, weights=targets.weight)
    assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("task_name", ["binary", "softmax"])
def test_more_losses_than_one_kernel_returns(task_name):
    rules = [CappedLog(), bp.Brier(), bp.Spherical(), bp.Log(), bp.Exponential()]
    assert_fused_equals_separate(rules, *make_inputs(task_name, 203))


def test_fused_losses_reuse_scratch_memory():
    class ManyRoots(bp.Rule):
        multiclass = True

        def class_losses(self, p, q):
            return sum(np.sqrt(q + index) for index in range(9))

    assert_fused_equals_separate([ManyRoots(), ManyRoots()], *make_inputs("softmax", 20))


def test_bound_losses_accept_a_new_layout_in_each_call():
    targets, margin = make_inputs("softmax", 203)
    compute_losses = bind_losses(RULES, targets, CpuBackend())
    expected = [compute_mean_loss(rule, targets, margin) for rule in RULES]
    for converted in [margin, np.asfortranarray(margin, float), margin.tolist(), margin]:
        assert_allclose(compute_losses(converted, 1, np.zeros(5)), expected, rtol=1e-7)
    with pytest.raises(ValueError, match="203 labels, 202 predictions"):
        compute_losses(margin[1:], 1, np.zeros(5))


@pytest.mark.parametrize("task_name", TASKS)
def test_arguments_are_described_only_in_the_first_call(monkeypatch, task_name):
    targets, margin = make_inputs(task_name, 203)
    compute_losses = bind_losses(RULES, targets, CpuBackend())
    shift = np.zeros(targets.task.columns)
    expected = compute_losses(margin, 1.0, shift)
    monkeypatch.delattr(jit, "describe_argument")
    assert compute_losses(margin.copy(), 1.0, shift) == expected


def test_crps_keeps_its_index_among_rules():
    targets, margin = make_inputs("softmax", 203)
    crps = Crps(Bins(np.arange(6.0)))
    target_values = targets.label + 0.3
    shift = np.linspace(0, 1, 5)
    log_loss, brier = bind_losses(RULES, targets, CpuBackend())(margin, 0.7, shift)
    compute_losses = bind_losses([RULES[0], crps, RULES[1]], targets, CpuBackend(), target_values)
    assert compute_losses(margin, 0.7, shift) == [
        log_loss,
        crps.bind(target_values, targets)(margin, 0.7, shift),
        brier,
    ]
    with pytest.raises(ValueError, match="target_values is required for the crps metric"):
        bind_losses([crps], targets, CpuBackend())


def test_no_losses_give_an_empty_list():
    targets, margin = make_inputs("binary", 20)
    assert bind_losses([], targets, CpuBackend())(margin, 1.0, np.zeros(1)) == []


def test_losses_are_summed_over_workers():
    local_targets, margin = make_inputs("binary", 203)
    # This allreduce simulates a second worker with the same rows.
    targets = Targets(local_targets.label, local_targets.weight, get_task(1), lambda sums: 2 * sums)
    actual, expected = (bind_losses(RULES, x, CpuBackend())(margin, 1.0, np.zeros(1)) for x in (targets, local_targets))
    assert_allclose(actual, expected, rtol=1e-7)
