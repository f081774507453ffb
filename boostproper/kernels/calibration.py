"""Log loss and its derivatives in a slope and intercepts. One pass gives one Newton step of calibration.

The calibrated margin is base + slope·x + intercept, where x = margin - base - center. The loss is capped, so
the rows in a divergent leaf have a constant loss and a zero gradient.
"""

import numpy as np

from boostproper.kernels import binary, multiclass
from boostproper.kernels.common import LOSS_CAP, compute_residual
from boostproper.simd.elementary import exp_in_range, log1p_in_range
from boostproper.simd.jit import Kernel
from boostproper.simd.per_class import ClassBlock, sum_terms_over_classes
from boostproper.simd.sums import Values, max_over_classes, sum_over_classes
from boostproper.simd.trace import Array, Sum, Trace


@Kernel
def sum_binary_terms(
    trace: Trace,
    label: Array,
    weight: Array | None,
    weight_scale: Values,
    base: Array | None,
    margin: Array,
    center: Array,
    slope: Values,
    intercept: Array,
) -> list[Sum]:
    """Return the loss, its gradient in (slope, intercept), and the upper triangle of its hessian."""
    sums = [trace.create_sum() for _ in range(6)]
    origin, shift = (array.broadcast(0).to_float32() for array in (center, intercept))
    for block in trace.iterate_blocks(margin):
        base_margin = 0 if base is None else block.load(base).to_float32()
        x = block.load(margin).to_float32() - base_margin - origin
        y = block.load(label)
        w = block.load_weight(weight, weight_scale)
        log_odds = base_margin + slope * x + shift
        clipped, p, q = binary.compute_sigmoid(np.clip(log_odds, -LOSS_CAP, LOSS_CAP))
        loss = log1p_in_range(exp_in_range(-abs(clipped))) + np.where(clipped > 0, 1 - y, -y) * clipped
        active_weight = np.where(abs(log_odds) < LOSS_CAP, w, 0)
        g, h = active_weight * compute_residual(y, p, q), active_weight * p * q
        for total, term in zip(sums, (w * loss, g * x, g, h * x * x, h * x, h), strict=True):
            total.add(term)
    return sums


@Kernel
def sum_multiclass_terms(
    trace: Trace,
    label: Array,
    weight: Array | None,
    weight_scale: Values,
    base: Array | None,
    scratch: Array,
    margin: Array,
    center: Array,
    slope: Values,
    intercept: Array,
    class_sums: Array,
    pair_sums: Array,
) -> list[Sum]:
    """Return the loss and its first two derivatives in the slope.

    Adds the gradient in the intercepts and its derivative in the slope to `class_sums`, and Σ p_j·p_k for j < k to
    `pair_sums`.
    """
    sums = [trace.create_sum() for _ in range(3)]
    for block in trace.iterate_blocks(margin):
        classes = ClassBlock(block, scratch)
        base_margin = 0 if base is None else classes.load(base)
        x = classes.load(margin) - base_margin - classes.broadcast(center)
        y = classes.load_labels(label)
        w = block.load_weight(weight, weight_scale)
        gap, p, q = multiclass.compute_softmax(base_margin + slope * x + classes.broadcast(intercept))
        deviation = x - sum_over_classes(p * x)
        losses = -gap - np.log(max_over_classes(p))
        active_y: Values = np.where(losses < LOSS_CAP, y, 0)
        loss, active_total, label_deviation = sum_terms_over_classes(
            y * np.minimum(losses, LOSS_CAP), active_y, active_y * deviation
        )
        for total, term in zip(
            sums, (loss, -label_deviation, active_total * sum_over_classes(p * deviation * deviation)), strict=True
        ):
            total.add(w * term)
        error = (active_total - active_y) * p - active_y * q
        for k in classes:
            weighted = w * active_total * p[k]
            class_sums.accumulate(w * error[k], 0, k)
            class_sums.accumulate(weighted * deviation[k], 1, k)
            for j in trace.range(k):
                pair_sums.accumulate(weighted * p[j], k, j)
    return sums
