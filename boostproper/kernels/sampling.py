"""The kernels that draw and weight an importance sample. A row's importance is √(g² + `HESSIAN_SHARE`·h²)."""

import numpy as np

from boostproper.simd.jit import Kernel, Loop
from boostproper.simd.sums import Values
from boostproper.simd.trace import Array, Sum, Trace

HESSIAN_SHARE = 0.1
BUCKET_SHIFT = 20  # A float32's leading bits give eight buckets per power of two.
BUCKET_COUNT = 1 << 32 - BUCKET_SHIFT
FINITE_BUCKET_COUNT = 0x7F800000 >> BUCKET_SHIFT


@Loop
def summarize_importances(gradient: np.ndarray, hessian: np.ndarray, importance: np.ndarray, sums: np.ndarray) -> None:
    """Write each row's importance s. For each bucket of s, add 1, s, g² and g² / s to its row of `sums`."""
    for row in range(len(gradient)):
        g, h = np.float64(gradient[row]), np.float64(hessian[row])
        importance[row] = np.sqrt(g * g + HESSIAN_SHARE * h * h) + 1e-37
    for row in range(len(gradient)):
        s, squared_gradient = importance[row], np.float64(gradient[row]) ** 2
        bucket = np.float32(s).view(np.uint32) >> BUCKET_SHIFT
        sums[bucket, 0] += 1
        sums[bucket, 1] += s
        sums[bucket, 2] += squared_gradient
        sums[bucket, 3] += squared_gradient / s


@Loop
def draw_rows(importance: np.ndarray, threshold: float, seed: int, row_indices: np.ndarray) -> int:
    """Keep each row with the probability min(1, importance / `threshold`). Return the number of `row_indices`."""
    count = 0
    scale = threshold / 2.0**53
    for row in range(len(importance)):
        bits = np.uint64(seed) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        row_indices[np.uint64(count)] = row
        count += np.int64(bits >> np.uint64(11)) * scale < importance[row]
    return count


@Kernel
def sum_magnitudes(trace: Trace, gradient: Array, hessian: Array, weight: Array) -> list[Sum]:
    """Return the weighted sums of |g| and of h."""
    gradient_sum, hessian_sum = Sum(trace), Sum(trace)
    for block in trace.iterate_blocks(gradient):
        w = block.load_weight(weight)
        gradient_sum.add(abs(block.load(gradient)) * w)
        hessian_sum.add(block.load(hessian) * w)
    return [gradient_sum, hessian_sum]


@Kernel
def weight_derivatives(
    trace: Trace,
    gradient: Array,
    hessian: Array,
    weight: Array,
    correction: Array,
    hessian_factor: Values,
    magnitude_factor: Values,
    weighted_gradient: Array,
    weighted_hessian: Array,
) -> list[Sum]:
    for block in trace.iterate_blocks(gradient):
        g, h, w = block.load(gradient), block.load(hessian), block.load(weight)
        block.store(g * w + block.load(correction), weighted_gradient)
        block.store((hessian_factor * h + magnitude_factor * abs(g)) * w, weighted_hessian)
    return []


@Kernel
def add_corrections(trace: Trace, steps: Array, leaf_index: Array, hessian: Array, correction: Array) -> list[Sum]:
    """Add each row's hessian times its leaf's step to `correction`."""
    for block in trace.iterate_blocks(hessian):
        row_steps = steps.gather(block.load_indices(leaf_index))
        block.store(block.load(correction) + block.load(hessian) * row_steps, correction)
    return []
