"""The kernels of a shared-tree round: one pass before the booster grows its tree, and one after.

The second pass recomputes the derivatives, which is faster than reading them from memory.
"""

from typing import Any

import numpy as np

from boostproper.kernels.common import HESSIAN_FLOOR, RowDerivatives
from boostproper.kernels.formulas import ColumnFormula, SoftmaxFormula
from boostproper.simd.jit import Kernel, Loop
from boostproper.simd.per_class import sum_terms_over_classes
from boostproper.simd.sums import Values
from boostproper.simd.tiles import Tile, iterate_tiles
from boostproper.simd.trace import Array, Flag, Trace
from boostproper.simd.transpose import GROUP_SIZE


def _compute_tile_derivatives(
    formula: ColumnFormula[Any], tile: Tile, margin: Array, label: Array, weight: Array
) -> RowDerivatives:
    return formula.compute_derivatives(tile, tile.load(margin), tile.load_labels(label), tile.load_weights(weight))


@Kernel
def project_derivatives(
    trace: Trace,
    formula: ColumnFormula[Any],
    margin: Array,
    label: Array,
    weight: Array,
    leaf_index: Array,
    scratch: Array,
    gradient: Array,
    hessian: Array,
    leaf_values: Array,
    direction: Array,
) -> list[Flag]:
    """Add the previous tree's `leaf_values` to `margin`, and write each row's derivatives along `direction`."""
    for tile in iterate_tiles(trace, margin, scratch):
        tile.add_rows(margin, leaf_values, leaf_index)
        derivatives = _compute_tile_derivatives(formula, tile, margin, label, weight)
        g, h = formula.project(derivatives, tile.broadcast(direction))
        tile.block.store(g, gradient)
        tile.block.store(np.maximum(h, HESSIAN_FLOOR), hessian)
    return []


@Kernel
def compute_derivative_norms(
    trace: Trace,
    formula: ColumnFormula[Any],
    margin: Array,
    label: Array,
    weight: Array,
    scratch: Array,
    gradient: Array,
    hessian: Array,
) -> list[Flag]:
    """Write the Euclidean norms of each row's gradient and hessian."""
    for tile in iterate_tiles(trace, margin, scratch):
        g, h, _, _ = _compute_tile_derivatives(formula, tile, margin, label, weight)
        for squared_norm, output in zip(sum_terms_over_classes(g * g, h * h), (gradient, hessian), strict=True):
            tile.block.store(np.sqrt(squared_norm), output)
    return []


@Kernel
def sum_diagonal_terms(
    trace: Trace,
    formula: ColumnFormula[Any],
    margin: Array,
    label: Array,
    weight: Array,
    leaf_index: Array,
    scratch: Array,
    sums: Array,
) -> list[Flag]:
    """Sum each class's gradient and hessian by leaf."""
    for tile in iterate_tiles(trace, margin, scratch):
        g, h, _, _ = _compute_tile_derivatives(formula, tile, margin, label, weight)
        tile.add_pairs_to(sums, leaf_index, g, h)
    return []


@Kernel
def sum_polynomial_terms(
    trace: Trace,
    formula: SoftmaxFormula,
    margin: Array,
    label: Array,
    weight: Array,
    leaf_index: Array,
    scratch: Array,
    basis_indices: range,
    basis: Array,
    sums: Array,
    products: Array,
) -> list[Flag]:
    """Sum by leaf the gradient and u·p into `sums`, and the lower triangle of u·m·mᵀ into `products`.

    u is the hessian ratio, and m is the mean of `basis` under p.
    """
    for tile in iterate_tiles(trace, margin, scratch):
        g, h, p, q = _compute_tile_derivatives(formula, tile, margin, label, weight)
        polynomials: list[Values] = [tile.broadcast(basis, j) for j in basis_indices]
        hessian_trace, log_loss_trace, *m = sum_terms_over_classes(h, p * q, *(p * values for values in polynomials))
        u = formula.compute_hessian_ratio(hessian_trace, log_loss_trace)
        tile.add_pairs_to(sums, leaf_index, g, p * u)
        tile.add_terms_to(products, leaf_index, [u * m[i] * m[j] for i in basis_indices for j in range(i + 1)])
    return []


@Loop
def index_distinct_deltas(
    margin: np.ndarray,
    previous_margin: np.ndarray,
    previous_max: float,
    relative_error: float,
    delta_index: np.ndarray,
    table: np.ndarray,
    deltas: np.ndarray,
) -> tuple[int, float, float]:
    """Group the rows into buckets by margin - previous_margin, and then copy `margin` into `previous_margin`.

    Writes each row's bucket to `delta_index`, and one delta per bucket to `deltas`. `table` is scratch memory for a
    hash table of (key, index + 1). Returns the bucket count, the bucket width and the largest absolute margin. The
    count is -1, and nothing is copied, if `deltas` is too short or a margin is not finite.
    """
    # Absolute values are ordered as their bits are, with NaN last. An integer maximum is vectorized.
    max_bits = np.float64(1e-30).view(np.int64)
    for row in range(len(margin)):
        bits = np.float64(abs(margin[row])).view(np.int64)
        max_bits = bits if bits > max_bits else max_bits
    max_margin = np.int64(max_bits).view(np.float64)
    width = (max_margin if max_margin > previous_max else previous_max) * relative_error
    if not max_margin < np.inf:
        return -1, width, max_margin
    for slot_index in range(len(table)):
        table[slot_index, 0] = table[slot_index, 1] = 0
    count = 0
    mask = np.uint64(len(table) - 1)
    inverse_width = 1 / width
    for row in range(len(margin)):
        delta = np.float64(margin[row]) - np.float64(previous_margin[row])
        key = np.int64(delta * inverse_width)
        slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & mask
        while table[slot, 0] != key or table[slot, 1] == 0:
            if table[slot, 1] != 0:
                slot = (slot + np.uint64(1)) & mask
            elif count == len(deltas):
                return -1, width, max_margin
            else:
                deltas[count] = delta
                count += 1
                table[slot, 0] = key
                table[slot, 1] = count
        delta_index[row] = table[slot, 1] - 1
    for row in range(len(margin)):
        previous_margin[row] = margin[row]
    return count, width, max_margin


@Loop
def find_gap_midpoints(sorted_values: np.ndarray, min_gap: float) -> int:
    """Overwrite the start of `sorted_values` with the midpoints of its gaps above `min_gap`. Returns their count."""
    count = 0
    for index in range(len(sorted_values) - 1):
        low, high = sorted_values[index], sorted_values[index + 1]
        if high - low > min_gap:
            sorted_values[count] = (low + high) / 2
            count += 1
    return count


@Loop
def gather_values(values: np.ndarray, indices: np.ndarray, output: np.ndarray) -> None:
    for row in range(len(indices)):
        output[row] = values[indices[row]]


@Loop
def solve_diagonal_leaves(sums: np.ndarray, l1: float, l2: float, values: np.ndarray, hessian: np.ndarray) -> None:
    """From the `sums` of `sum_diagonal_terms`, write Newton steps to `values` and ΣH + l2 by class to `hessian`."""
    for k in range(len(hessian)):
        group = k // GROUP_SIZE
        lane = k % GROUP_SIZE
        total = 0.0
        for leaf in range(len(values)):
            g, h = sums[leaf, group, lane], sums[leaf, group, GROUP_SIZE + lane]
            if l1:
                g -= l1 if g > l1 else -l1 if g < -l1 else g
            values[leaf, k] = -g / (h + l2)
            total += h
        hessian[k] = total + l2


@Loop
def add_leaf_values(margin: np.ndarray, values: np.ndarray, leaf_index: np.ndarray) -> None:
    if margin.shape[1] == 1:  # A loop over one column would take most of the time.
        for row in range(len(margin)):
            margin[row, 0] += values[np.uint32(leaf_index[row]), 0]
        return
    for row in range(len(margin)):
        leaf = np.uint32(leaf_index[row])
        for k in range(margin.shape[1]):
            margin[row, k] += values[leaf, k]
