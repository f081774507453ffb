"""The kernels for one margin per row. The log-odds are slope·margin + intercept."""

import numpy as np

from boostproper.kernels.common import MAX_ABS_MARGIN, RowDerivatives, postprocess_derivatives
from boostproper.kernels.protocols import SupportsBinaryGradients, SupportsLosses
from boostproper.simd.elementary import exp_in_range
from boostproper.simd.jit import Kernel
from boostproper.simd.sums import Values
from boostproper.simd.trace import Array, Block, Flag, Sum, Trace


def compute_sigmoid(log_odds: Values) -> tuple[Values, Values, Values]:
    """Return the clipped log-odds, p and q = 1 - p."""
    log_odds = np.clip(log_odds, -MAX_ABS_MARGIN, MAX_ABS_MARGIN)
    odds = exp_in_range(log_odds)
    q = 1 / (1 + odds)
    return log_odds, odds * q, q


def compute_row_derivatives(
    formula: SupportsBinaryGradients,
    log_odds: Values,
    y: Values,
    weight: Values,
    scale: Values,
    log_loss_weight: Values,
    hessian_factor: Values,
    limit: Values,
) -> RowDerivatives:
    log_odds, p, q = compute_sigmoid(log_odds)
    g, h = formula.compute_binary_derivatives(y, log_odds, p, q, scale)
    return RowDerivatives(*postprocess_derivatives(g, h, y, p, q, weight, log_loss_weight, hessian_factor, limit), p, q)


class ClassWeightAccumulator:
    """Accumulates the total weights of class 0 and class 1, and whether a label or a weight is out of range.

    Without weights, the total of class 0 stays zero: the caller derives it from the row count.
    """

    def __init__(self, trace: Trace) -> None:
        self.results = trace.create_sum(), trace.create_sum(), trace.create_flag()

    def add(self, block: Block, y: Values, weight: Array | None) -> None:
        negative_weight, positive_weight, is_invalid = self.results
        w = block.load_weight(weight)
        is_invalid.set_where(y * (1 - y) < 0)  # A NaN propagates to the sums.
        if weight is not None:
            is_invalid.set_where(w < 0)
            negative_weight.add(w * (1 - y))
        positive_weight.add(w * y)


@Kernel
def compute_gradients(
    trace: Trace,
    formula: SupportsBinaryGradients,
    slope: Values,
    intercept: Values,
    scale: Values,
    log_loss_weight: Values | None,
    hessian_factor: Values,
    limit: Values | None,
    is_streamed: bool,
    sums_class_weights: bool,
    margin: Array,
    label: Array,
    weight: Array | None,
    gradient: Array,
    hessian: Array,
) -> list[Sum | Flag]:
    """Fill `gradient` and `hessian`. Return whether a margin was NaN, followed by the class weights if requested."""
    has_nan = trace.create_flag()
    accumulator = ClassWeightAccumulator(trace)
    for block in trace.iterate_blocks(margin):
        raw = block.load(margin).to_float32()
        y = block.load(label)
        has_nan.set_where(raw != raw)
        w = None if weight is None else block.load(weight)
        g, h, _, _ = compute_row_derivatives(
            formula, raw * slope + intercept, y, w, scale, log_loss_weight, hessian_factor, limit
        )
        for values, array in ((g, gradient), (h, hessian)):
            (block.stream if is_streamed else block.store)(values, array)
        if sums_class_weights:
            accumulator.add(block, y, weight)
    return [has_nan, *accumulator.results]


@Kernel
def sum_losses(
    trace: Trace,
    formulas: tuple[SupportsLosses, ...],
    label: Array,
    weight: Array | None,
    weight_scale: Values,
    is_probability: bool,
    prediction: Array,
    slope: Values,
    intercept: Array,
) -> list[Sum | Flag]:
    """Return, for each formula, the weighted sum of its losses and whether a NaN or a clipped row invalidates it."""
    results = [(trace.create_sum(), trace.create_flag()) for _ in formulas]
    shift = intercept.broadcast(0).to_float32()
    for block in trace.iterate_blocks(prediction):
        raw: Values = block.load(prediction)
        if is_probability:
            p, q = raw.to_float32(), (1 - raw).to_float32()
            log_odds = np.clip(np.log(p / q), -MAX_ABS_MARGIN, MAX_ABS_MARGIN)
            is_inexact = (np.minimum(p, q) < float(np.exp(-MAX_ABS_MARGIN))) | (p != p)
        else:
            unclipped = raw.to_float32() * slope + shift
            log_odds, p, q = compute_sigmoid(unclipped)
            is_inexact = log_odds != unclipped
        y = block.load(label)
        w = block.load_weight(weight, weight_scale)
        for formula, (loss, needs_fallback) in zip(formulas, results, strict=True):
            needs_fallback.set_where(raw != raw if formula.is_capped and not is_probability else is_inexact)
            if_one, if_zero = formula.compute_binary_losses(log_odds, p, q)
            loss.add((y * if_one + (1 - y) * if_zero) * w)
    return [result for pair in results for result in pair]


@Kernel
def sum_class_weights(trace: Trace, label: Array, weight: Array | None) -> list[Sum | Flag]:
    accumulator = ClassWeightAccumulator(trace)
    for block in trace.iterate_blocks(label):
        accumulator.add(block, block.load(label), weight)
    return list(accumulator.results)
