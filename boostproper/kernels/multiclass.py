"""The kernels for K margins per row, in either memory order."""

import numpy as np

from boostproper.kernels.common import MAX_MARGIN_GAP
from boostproper.kernels.protocols import SupportsLosses
from boostproper.simd.elementary import exp_in_range
from boostproper.simd.jit import Kernel
from boostproper.simd.per_class import ClassBlock, sum_terms_over_classes
from boostproper.simd.sums import Values, max_over_classes, sum_excluding_self, sum_over_classes
from boostproper.simd.trace import Array, Flag, Sum, Trace


def compute_softmax(margin: Values) -> tuple[Values, Values, Values]:
    """Return each margin minus the row's maximum, the softmax p, and q = 1 - p."""
    max_margin = max_over_classes(margin)
    gap: Values = np.where(margin == max_margin, 0, margin - max_margin)  # Infinite margins would give NaN.
    write_through_odds, odds = gap.map(exp_in_range, np.maximum(gap, -MAX_MARGIN_GAP)).materialize_lazily()
    # The maximal classes have odds of exactly 1. Summing them separately keeps q accurate when p is close to 1.
    is_below_max = gap < 0
    other_sum, max_count = sum_terms_over_classes(
        np.where(is_below_max, write_through_odds, 0), np.where(is_below_max, 0, write_through_odds)
    )
    inverse_sum = 1 / (other_sum + max_count)
    return gap, odds * inverse_sum, (other_sum + (max_count - odds)) * inverse_sum


@Kernel
def compute_gradients(
    trace: Trace,
    formula: Values,  # A `ColumnFormula`, whose module imports this one.
    scratch: Array,
    margin: Array,
    label: Array,
    weight: Array | None,
    gradient: Array,
    hessian: Array,
) -> list[Flag]:
    """Fill `gradient` and `hessian`. Return whether a margin was NaN."""
    has_nan = trace.create_flag()
    for block in trace.iterate_blocks(margin):
        classes = ClassBlock(block, scratch)
        raw = classes.load(margin)
        g, h, *_ = formula.compute_derivatives(classes, raw, classes.load_labels(label), classes.load_weights(weight))
        for k in classes.iterate_and_store({gradient: g, hessian: h}):
            has_nan.set_where(raw[k] != raw[k])
    return [has_nan]


@Kernel
def sum_losses(
    trace: Trace,
    formulas: tuple[SupportsLosses, ...],
    label: Array,
    weight: Array | None,
    weight_scale: Values,
    is_probability: bool,
    scratch: Array,
    prediction: Array,
    slope: Values,
    intercept: Array,
) -> list[Sum | Flag]:
    """Return, for each formula, the weighted sum of its losses and whether a NaN or a clipped row invalidates it."""
    results = [(trace.create_sum(), trace.create_flag()) for _ in formulas]
    for block in trace.iterate_blocks(prediction):
        classes = ClassBlock(block, scratch)
        raw: Values = classes.load(prediction)
        y = classes.load_labels(label)
        if is_probability:
            p, q = raw, sum_excluding_self(raw)
            is_clipped = np.maximum(raw, float(np.exp(-MAX_MARGIN_GAP))) != raw
            is_inexact = is_clipped | (abs(sum_over_classes(raw) - 1) > 1e-4)
        else:
            gap, p, q = compute_softmax(raw * slope + classes.broadcast(intercept))
            is_inexact = ((gap < -MAX_MARGIN_GAP) & (y > 0)) | (raw != raw)  # Clipping is harmless where y is 0.
        for k in classes:
            for formula, (_, needs_fallback) in zip(formulas, results, strict=True):
                needs_fallback.set_where((raw != raw if formula.is_capped and not is_probability else is_inexact)[k])
        for formula, (loss, _) in zip(formulas, results, strict=True):
            with classes.reuse_slots():
                row_losses = sum_over_classes(y * formula.compute_class_losses(p, q))
                loss.add(row_losses * block.load_weight(weight, weight_scale))
    return [result for pair in results for result in pair]


@Kernel
def sum_class_weights(trace: Trace, label: Array, weight: Array | None, sums: Array, scratch: Array) -> list[Flag]:
    """Add each class's total weight to `sums`. Return whether a label or a weight is out of range."""
    is_invalid = trace.create_flag()
    for block in trace.iterate_blocks(label):
        classes = ClassBlock(block, scratch)
        y = classes.load_labels(label)
        w = block.load_weight(weight)
        if label.ndim == 2:
            sum_error = abs(sum_over_classes(y) - 1)
            is_invalid.set_where((np.minimum(sum_error, 1e-4) != sum_error) | (max_over_classes(-y) > 0))
        else:
            is_invalid.set_where(classes.clip_class_index(block.load(label)) != block.load(label))
        is_invalid.set_where(w < 0)
        for k in classes:
            sums.accumulate(y[k] * w, k)
    return [is_invalid]
