"""The kernels for a margin loss with a nonlinear link. They interpolate the loss and its derivatives from tables."""

import numpy as np

from boostproper.kernels.common import HESSIAN_FLOOR, margin_to_position
from boostproper.kernels.table import evaluate_cubic
from boostproper.simd.jit import Kernel
from boostproper.simd.sums import Values
from boostproper.simd.trace import Array, Flag, Sum, Trace


def _interpolate_expectation(table: Array, position: Values, if_one: Values, if_zero: Values) -> Values:
    return if_one * evaluate_cubic(table, position)[0] + if_zero * evaluate_cubic(table, -position)[0]


@Kernel
def compute_gradients(
    trace: Trace,
    gradient_table: Array,
    hessian_table: Array,
    slope: Values,
    scale: Values,
    margin: Array,
    label: Array,
    weight: Array | None,
    gradient: Array,
    hessian: Array,
) -> list[Sum | Flag]:
    """The tables hold a positive row's gradient and hessian. Return whether a margin was NaN."""
    has_nan = trace.create_flag()
    for block in trace.iterate_blocks(margin):
        raw = block.load(margin).to_float32()
        y = block.load(label)
        has_nan.set_where(raw != raw)
        position = margin_to_position(raw, slope)
        w = 1.0 if weight is None else block.load(weight)
        block.store(_interpolate_expectation(gradient_table, position, y, y - 1) * scale * w, gradient)
        block.store(
            np.maximum(_interpolate_expectation(hessian_table, position, y, 1 - y) * scale, HESSIAN_FLOOR) * w, hessian
        )
    return [has_nan]


@Kernel
def sum_losses(
    trace: Trace,
    loss_table: Array,
    slope: Values,
    weight_scale: Values,
    margin: Array,
    label: Array,
    weight: Array | None,
) -> list[Sum | Flag]:
    loss = trace.create_sum()
    has_nan = trace.create_flag()
    for block in trace.iterate_blocks(margin):
        raw = block.load(margin).to_float32()
        y = block.load(label)
        has_nan.set_where(raw != raw)
        loss.add(
            _interpolate_expectation(loss_table, margin_to_position(raw, slope), y, 1 - y)
            * block.load_weight(weight, weight_scale)
        )
    return [loss, has_nan]
