"""The kernels that fit a tree's scalar leaves to all rows. A node's sums are its gradient, hessian and row count."""

from typing import NamedTuple

import numpy as np

from boostproper.kernels.binary import compute_row_derivatives
from boostproper.kernels.protocols import SupportsBinaryGradients
from boostproper.simd.jit import Kernel, Loop
from boostproper.simd.sums import Values
from boostproper.simd.trace import Array, Block, Flag, Trace, Variable
from boostproper.simd.transpose import to_rows

SUM_COPIES = 8  # Neighboring rows add to separate copies, so that they do not wait for each other in a large leaf.


class NodeParameters(NamedTuple):
    """The booster parameters that determine a node's value. The arrays have one entry per feature."""

    learning_rate: float
    l2: float
    l1: float
    max_step: float
    min_hessian: float
    monotone_signs: np.ndarray
    extra_l2: np.ndarray  # It applies to the children of a split on that feature.
    fits_single_leaf: bool = True  # Otherwise a tree without a split has the value 0.


@Kernel
def sum_binary_leaves(
    trace: Trace,
    formula: SupportsBinaryGradients,
    intercept: Values,
    scale: Values,
    log_loss_weight: Values | None,
    hessian_factor: Values,
    limit: Values | None,
    margin: Array,
    label: Array,
    weight: Array | None,
    previous_values: Array,
    previous_leaf_index: Array,
    leaf_index: Array,
    sums: Array,
) -> list[Flag]:
    """Add the previous tree's values to `margin`, and sum the derivatives by leaf.

    `sums` is a flat array of shape (leaves, `SUM_COPIES`, 4). Each block is summed while the next is computed, which
    hides the latency of the formula.
    """
    builder = trace.builder

    def add_to_sums(block: Block, g: Values, h: Values, count: Values) -> None:
        rows = to_rows([g, h, count, count])
        for lane, (leaf, row) in enumerate(zip(block.load_indices(leaf_index), rows, strict=True)):
            index = builder.add(builder.mul(leaf, leaf.type(4 * SUM_COPIES)), leaf.type(4 * (lane % SUM_COPIES)))
            sums.write(sums.read(index, width=4) + row.to_float64(), index)

    pending_terms = [Variable(trace.make_constant(0)) for _ in range(3)]
    for block in trace.iterate_blocks(margin):
        updated = block.load(margin) + previous_values.gather(block.load_indices(previous_leaf_index))
        block.store(updated, margin)
        w = None if weight is None else block.load(weight)
        g, h, _, _ = compute_row_derivatives(
            formula, updated + intercept, block.load(label), w, scale, log_loss_weight, hessian_factor, limit
        )
        count = block.load_weight(None)
        add_to_sums(block.get_previous(), *(term.get() for term in pending_terms))
        if block.stop is None:
            for term, values in zip(pending_terms, (g, h, count), strict=True):
                term.set(values)
        else:  # The last block, in which `count` is 0 for the repeated rows.
            add_to_sums(block, g * count, h * count, count)
    return []


@Loop
def sum_by_leaf(gradient: np.ndarray, hessian: np.ndarray, leaf_index: np.ndarray, sums: np.ndarray) -> None:
    """Add one tree's rows to `sums`, of shape (leaves, `SUM_COPIES`, 3)."""
    for row in range(len(leaf_index)):
        leaf, copy = leaf_index[row], row & (SUM_COPIES - 1)
        sums[leaf, copy, 0] += gradient[row]
        sums[leaf, copy, 1] += hessian[row]
        sums[leaf, copy, 2] += 1


@Loop
def gather_margins(
    margin: np.ndarray, values: np.ndarray, leaf_index: np.ndarray, row_indices: np.ndarray, output: np.ndarray
) -> None:
    for index in range(len(row_indices)):
        row = np.uint32(row_indices[index])
        output[index] = margin[row] + values[leaf_index[row]]


@Loop
def solve_nodes(
    feature: np.ndarray,
    children: np.ndarray,
    parameters: NodeParameters,
    sums: np.ndarray,
    steps: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Given the leaves' rows of `sums`, fill the splits' rows, each node's Newton step, and each split's gain.

    Under a monotone constraint, the mean of two siblings' steps bounds all the steps below them, as in both boosters.
    """

    def solve_node(node: int, l2: float, lower: float, upper: float) -> float:
        g = sums[node, 0]
        g -= min(max(g, -parameters.l1), parameters.l1)
        # The booster has checked `min_hessian` only on its sample.
        return min(max(-g / (max(sums[node, 1], parameters.min_hessian) + l2), lower), upper)

    def compute_score(node: int, l2: float, step: float) -> float:
        return -step * (2 * sums[node, 0] + (sums[node, 1] + l2) * step) - 2 * parameters.l1 * abs(step)

    for split in range(len(gains) - 1, -1, -1):
        for term in range(3):
            sums[split, term] = sums[children[split, 0], term] + sums[children[split, 1], term]
    bounds = np.empty((len(steps), 2))
    bounds[0, 0], bounds[0, 1] = -parameters.max_step, parameters.max_step
    steps[0] = solve_node(0, parameters.l2, bounds[0, 0], bounds[0, 1])
    for split in range(len(gains)):
        left, right = children[split, 0], children[split, 1]
        lower, upper = bounds[split, 0], bounds[split, 1]
        sign, l2 = parameters.monotone_signs[feature[split]], parameters.l2 + parameters.extra_l2[feature[split]]
        parent_step = solve_node(split, parameters.l2, lower, upper)
        left_step, right_step = solve_node(left, l2, lower, upper), solve_node(right, l2, lower, upper)
        if sign * (right_step - left_step) < 0:
            left_step = right_step = parent_step
        middle = (left_step + right_step) / 2
        steps[left], steps[right] = left_step, right_step
        bounds[left, 0], bounds[left, 1] = middle if sign < 0 else lower, middle if sign > 0 else upper
        bounds[right, 0], bounds[right, 1] = middle if sign > 0 else lower, middle if sign < 0 else upper
        gains[split] = compute_score(left, l2, left_step) + compute_score(right, l2, right_step)
        gains[split] -= compute_score(split, parameters.l2, parent_step)
