"""The float32 kernels match the float64 functions, which tests/rules checks against mpmath."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import boostproper as bp
from boostproper.metrics.losses import CappedLog, compute_mean_loss
from boostproper.objectives.gradients import Gradients
from boostproper.objectives.hessians import get_gradient_formula
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets, count_columns

# The margin layouts of XGBoost and LightGBM.
LAYOUTS = pytest.mark.parametrize(("dtype", "order"), [(np.float32, "C"), (np.float64, "F")])
EXTREME_MARGINS = np.array([-np.inf, -3e38, -800, -90, -41, 0, 41, 90, 800, 3e38, np.inf])


STUB_BACKEND = SimpleNamespace(
    get_gradient_formula=lambda rule, task, is_shared: (get_gradient_formula(rule, task), 1.0)
)


def make_targets(y, weight, columns):
    return Targets(y, weight, get_task(columns))


def compute_kernel_derivatives(rule, y, margin, weight=None):
    return Gradients(STUB_BACKEND, rule, make_targets(y, weight, count_columns(margin)), normalize=False)(margin)


def compute_expected_derivatives(rule, y, margin):
    gradient, exact = rule.grad_hess(y, margin)
    if rule == bp.Log() or (rule.convex and margin.ndim == 1):
        return gradient, exact
    max_step = 4 if margin.ndim == 1 or rule == bp.Exponential() else 1
    return gradient, np.maximum(rule.grad_hess(y, margin, "fisher")[1], abs(gradient) / max_step)


@LAYOUTS
@pytest.mark.parametrize("label", [0, 1])
def test_binary_derivatives_match_float64(rule, dtype, order, label):
    margin = np.linspace(-30, 30, 4001).astype(dtype)
    y = np.full(len(margin), label)
    assert_allclose(
        compute_kernel_derivatives(rule, y, margin),
        compute_expected_derivatives(rule, y, margin),
        rtol=1e-5,
        atol=1e-30,
    )


def test_derivatives_support_soft_labels_and_weights(rule, rng):
    margin = rng.uniform(-30, 30, 999).astype(np.float32)
    y, w = rng.random((2, 999), np.float32)
    gradient, hessian = compute_kernel_derivatives(rule, y, margin, w)
    exact = margin.astype(float)
    u = rule.grad_hess(y, margin, "fisher")[1] / (expit(exact) * expit(-exact))
    tolerance = 1e-5 * w * u * np.maximum(expit(exact), y) + 1e-30
    assert np.all(
        abs(np.array([gradient, hessian]) - w * np.array(compute_expected_derivatives(rule, y, margin))) <= tolerance
    )


@LAYOUTS
@pytest.mark.parametrize("classes", [3, 11])
def test_multiclass_derivatives_match_float64(create_multiclass_rule, rng, dtype, order, classes):
    rule = create_multiclass_rule(classes)
    margin = np.asarray(rng.normal(size=(1003, classes)) * rng.choice([0.5, 3, 7], (1003, 1)), dtype, order=order)
    y = rng.integers(0, classes, 1003)
    w = rng.random(1003)
    actual = np.array(compute_kernel_derivatives(rule, y, margin, w))
    expected = compute_expected_derivatives(rule, y, margin)
    # A gradient crosses zero where two terms of about p·q cancel, so its error is relative to those.
    p = softmax(margin.astype(float), axis=1)
    assert np.all(abs(actual / w[:, None] - expected) <= 1e-5 * np.maximum(np.abs(expected), p * (1 - p)) + 1e-30)
    assert all(array.flags[order] for array in compute_kernel_derivatives(rule, y, margin, w))


def test_kernels_accept_probability_rows_as_labels(create_multiclass_rule, rng):
    rule = create_multiclass_rule(4)
    margin = rng.normal(size=(50, 4)).astype(np.float32)
    y = rng.dirichlet(np.ones(4), 50)
    assert_allclose(
        compute_kernel_derivatives(rule, y, margin), compute_expected_derivatives(rule, y, margin), atol=3e-6
    )
    expected = rule.score(y, softmax(margin.astype(float), axis=1))
    assert_allclose(compute_mean_loss(rule, make_targets(y, None, 4), margin), expected, rtol=1e-6)


@pytest.mark.parametrize("row_count", [1, 15, 16, 17, 33])
def test_binary_kernel_writes_exactly_its_rows(rng, row_count):
    margin = rng.normal(size=row_count).astype(np.float32)
    y = rng.integers(0, 2, row_count)
    gradients = Gradients(STUB_BACKEND, bp.Log(), make_targets(y, None, 1))
    memory = np.full((2, 64), 7, np.float32)
    gradients.buffers = memory[0, :row_count], memory[1, :row_count]
    assert_allclose(gradients(margin)[0], expit(margin) - y, rtol=1e-5)
    assert_array_equal(memory[:, row_count:], 7)
    assert_allclose(
        compute_mean_loss(bp.Brier(), gradients.targets, margin), np.mean((expit(margin) - y) ** 2), rtol=1e-6
    )


@pytest.mark.parametrize("classes", range(3, 10))
@pytest.mark.parametrize("row_count", [1, 16, 17, 32, 33, 50])
def test_row_major_kernel_writes_exactly_its_rows(rng, row_count, classes):
    margin = rng.normal(size=(row_count, classes)).astype(np.float32)
    y = rng.integers(0, classes, row_count)
    gradients = Gradients(STUB_BACKEND, bp.Log(), make_targets(y, None, classes))
    memory = np.full((2, 64, classes), 7, np.float32)
    gradients.buffers = memory[0, :row_count], memory[1, :row_count]
    p = softmax(margin.astype(float), axis=1)
    assert_allclose(gradients(margin), [p - np.eye(classes)[y], p * (1 - p)], rtol=1e-5)
    assert_array_equal(memory[:, row_count:], 7)


@pytest.mark.parametrize("label", [0, 1])
def test_extreme_margins_give_finite_gradients_and_positive_hessians(rule, label):
    gradient, hessian = compute_kernel_derivatives(
        rule, np.full(len(EXTREME_MARGINS), label), EXTREME_MARGINS.astype(np.float32)
    )
    assert np.isfinite([gradient, hessian]).all()
    assert np.all(hessian > 0)
    assert np.all(gradient * (1 - 2 * label) >= 0)


def test_extreme_multiclass_margins_give_finite_derivatives_and_exact_losses(create_multiclass_rule, rng):
    rule = create_multiclass_rule(3)
    margin = rng.choice(EXTREME_MARGINS, (500, 3)).astype(np.float32)
    y = rng.integers(0, 3, 500)
    gradient, hessian = compute_kernel_derivatives(rule, y, margin)
    assert np.isfinite([gradient, hessian]).all()
    assert np.all(hessian > 0)
    assert_allclose(
        compute_mean_loss(rule, make_targets(y, None, 3), margin),
        rule.margin_loss(y, margin).mean(),
        rtol=1e-6,
    )


@LAYOUTS
@pytest.mark.parametrize("scale", [0.1, 3, 30])
def test_binary_metric_matches_float64(rule, rng, dtype, order, scale):
    margin = (rng.normal(size=5001) * scale).astype(dtype)
    y = rng.random(5001) < expit(margin / 10)
    w = rng.random(5001)
    expected = np.average(rule.margin_loss(y, margin), weights=w)
    assert_allclose(compute_mean_loss(rule, make_targets(y, w, 1), margin), expected, rtol=1e-6)


def test_metric_keeps_relative_precision_for_tiny_losses(rule, rng):
    margin = rng.uniform(10, 18, 1000).astype(np.float32)
    actual = compute_mean_loss(rule, make_targets(np.zeros(1000), np.ones(1000), 1), -margin)
    assert_allclose(actual, rule.margin_loss(0, -margin).mean(), rtol=1e-6, atol=1e-30)


@LAYOUTS
@pytest.mark.parametrize("scale", [1, 25])
def test_multiclass_metric_matches_float64(create_multiclass_rule, rng, dtype, order, scale):
    rule = create_multiclass_rule(5)
    margin = np.asarray(rng.normal(size=(2001, 5)) * scale, dtype, order=order)
    y = rng.integers(0, 5, 2001)
    w = rng.random(2001)
    expected = np.average(rule.margin_loss(y, margin), weights=w)
    assert_allclose(compute_mean_loss(rule, make_targets(y, w, 5), margin), expected, rtol=1e-6)


@pytest.mark.parametrize("columns", [1, 2, 4])
@pytest.mark.parametrize("has_certain_rows", [False, True])
def test_metric_on_probabilities_matches_float64(create_multiclass_rule, rng, columns, has_certain_rows):
    rule = create_multiclass_rule(max(columns, 2))
    classes = max(columns, 2)
    y = rng.integers(0, classes, 500)
    p = rng.dirichlet(np.ones(classes), 500)
    if has_certain_rows:
        p[:5] = np.eye(classes)[y[:5]]
    p = p[:, 1] if columns == 1 else p
    actual = compute_mean_loss(rule, make_targets(y, None, columns), p, is_probability=True)
    assert_allclose(actual, rule.score(y, p), rtol=1e-6)


@pytest.mark.parametrize("shape", [(500,), (500, 3)])
def test_capped_log_loss_is_exact_for_clipped_margins(rng, shape):
    margin = rng.choice([*EXTREME_MARGINS, 1, -2], shape).astype(np.float32)
    targets = make_targets(rng.integers(0, 2, 500), None, margin[0].size)
    expected = np.minimum(bp.Log().margin_loss(targets.label, margin), 34.5).mean()
    assert_allclose(compute_mean_loss(CappedLog(34.5), targets, margin), expected, rtol=1e-6)
    margin[7] = np.nan
    with pytest.raises(ValueError, match="NaN in row 7"):
        compute_mean_loss(CappedLog(34.5), targets, margin)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_loss_of_a_certain_mistake_follows_its_margin_or_dtype(dtype):
    p = np.array([0, 0.5], dtype)
    actual = compute_mean_loss(bp.Log(), make_targets([1, 0], None, 1), p, is_probability=True)
    assert actual == pytest.approx(log_loss([1, 0], p), rel=1e-6)
    assert compute_mean_loss(bp.Log(), make_targets([1, 0], None, 1), np.array([-300.0, -300.0])) == pytest.approx(150)
