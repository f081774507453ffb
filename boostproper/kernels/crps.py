"""The CRPS of probabilities over bins: one formula, for float64 arrays and for the kernel."""

import numpy as np

from boostproper.kernels.multiclass import compute_softmax
from boostproper.simd.jit import Kernel
from boostproper.simd.per_class import ClassBlock
from boostproper.simd.sums import Values, exclusive_cumsum, sum_over_classes
from boostproper.simd.trace import Array, Sum, Trace


def compute_crps(
    p: Values,
    y: Values,
    center: Values,
    half_width: Values,
    inverse_width: Values,
    within_bin_term: Values,
    integer_correction: Values,
) -> Values:
    """Return E|X - y| - E|X - X'|/2.

    `within_bin_term` is the second term within one bin. `integer_correction` corrects the first for integer targets.
    """
    offset = center - y
    edge_distance = np.maximum(half_width - abs(offset), 0)
    distance = abs(offset) + np.maximum(edge_distance * edge_distance - integer_correction, 0) * inverse_width
    return sum_over_classes(p * (distance - offset * (2 * exclusive_cumsum(p) + p - 1) - p * within_bin_term))


@Kernel
def sum_crps(
    trace: Trace,
    y: Array,
    weight: Array | None,
    weight_scale: Values,
    integer_correction: Array,
    bin_terms: Array,
    scratch: Array,
    margin: Array,
    slope: Values,
    intercept: Array,
) -> list[Sum]:
    """`bin_terms` has shape (4, bins), with one row for each of the per-bin arguments of `compute_crps`."""
    loss = trace.create_sum()
    for block in trace.iterate_blocks(margin):
        classes = ClassBlock(block, scratch)
        _, p, _ = compute_softmax(classes.load(margin) * slope + classes.broadcast(intercept))
        center, half_width, inverse_width, within_bin_term = (classes.broadcast(bin_terms, row) for row in range(4))
        losses = compute_crps(
            p, block.load(y), center, half_width, inverse_width, within_bin_term, block.load(integer_correction)
        )
        loss.add(losses * block.load_weight(weight, weight_scale))
    return [loss]
