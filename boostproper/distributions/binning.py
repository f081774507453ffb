"""Selection of bins for a numeric target.

The sorted distinct values are split greedily into runs, minimizing the sum of weight times width. Width is measured
partly in target units, which keeps the CRPS low, and partly in normal scores, which gives more resolution to dense
regions. Point masses and wide gaps therefore need no special case.
"""

import heapq
from bisect import insort
from itertools import pairwise
from numbers import Integral

import numpy as np
from scipy.special import ndtri

from boostproper import validation
from boostproper.distributions.bins import Bins

MIN_BINS = 3  # Two bins would select a binary model instead of a softmax model.
MIN_BIN_ROWS = 4  # Not enforced for a split next to a value that occurs at least this often.
MAX_OUTLIER_ROWS = 5
MAX_OUTLIER_FRACTION = 0.05
OUTLIER_FACTOR = 10
_MAX_HALF_INTEGER = 2.0**51


def compute_bins(y: np.ndarray, weight: np.ndarray | None, max_bins: int) -> Bins:
    """Choose from MIN_BINS to `max_bins` bins for the target values `y`."""
    if not (isinstance(max_bins, Integral) and MIN_BINS <= max_bins <= validation.MAX_CLASSES):
        raise ValueError(f"n_bins must be an integer from {MIN_BINS} to {validation.MAX_CLASSES}, got {max_bins!r}")
    values, row_counts, weight_fractions = _count_distinct_values(y, weight)
    if len(values) == 1:
        return Bins(values.repeat(MIN_BINS + 1))
    are_integers = len(values) >= MIN_BINS and not np.any(values % 1) and abs(values).max() < _MAX_HALF_INTEGER
    inliers = _find_inliers(values, row_counts, weight_fractions)
    for min_rows in (MIN_BIN_ROWS, 2, 1):
        splitter = _RunSplitter(values, row_counts, weight_fractions, min_rows, are_integers, inliers)
        edges = splitter.compute_split_edges(int(max_bins))
        if len(edges) > MIN_BINS:
            break
    edges = np.append(edges, edges[-1].repeat(max(MIN_BINS + 1 - len(edges), 0)))
    if Bins(edges).has_integer_support and not are_integers:  # The edges are half-integers by coincidence.
        edges[0] = np.nextafter(edges[0], -np.inf)
    if inliers == slice(0, len(values)):
        return Bins(edges)
    first, last = Bins(edges).encode(values[inliers][[0, -1]])
    return Bins(edges, (edges[first], edges[last + 1]))


def _count_distinct_values(y: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct values of `y` that have positive weight, their row counts and their weight fractions."""
    if weight is None:
        values, row_counts = np.unique(y, return_counts=True)
        return values, row_counts, row_counts / len(y)
    values, inverse, row_counts = np.unique(y[weight > 0], return_inverse=True, return_counts=True)
    sums = np.bincount(inverse, weight[weight > 0] / weight.max())
    return values, row_counts, sums / sums.sum()


def _find_inliers(values: np.ndarray, row_counts: np.ndarray, weight_fractions: np.ndarray) -> slice:
    """Return the slice of the sorted `values` that excludes outliers.

    Outliers are rare values that are over OUTLIER_FACTOR times as far from the median as the next value inward.
    """
    median = values[weight_fractions.cumsum().searchsorted(0.5)]

    def count_outliers(tail: slice) -> int:
        is_candidate = (row_counts[tail].cumsum() <= MAX_OUTLIER_ROWS) & (
            weight_fractions[tail].cumsum() <= MAX_OUTLIER_FRACTION
        )
        distance = abs(values[tail][: is_candidate.sum() + 1] - median)
        is_far = (distance[:-1] > OUTLIER_FACTOR * distance[1:]) & (distance[1:] > 0)
        return int(np.flatnonzero(is_far).max(initial=-1)) + 1

    low, high = count_outliers(slice(MAX_OUTLIER_ROWS + 1)), count_outliers(slice(None, -MAX_OUTLIER_ROWS - 2, -1))
    return slice(low, len(values) - high)


class _RunSplitter:
    """Splits sorted distinct values into runs of consecutive values, each of which becomes a bin."""

    def __init__(
        self,
        values: np.ndarray,
        row_counts: np.ndarray,
        weight_fractions: np.ndarray,
        min_rows: int,
        are_integers: bool,
        inliers: slice,
    ):
        self.inliers = inliers
        self.values = values
        self.min_rows = min_rows
        self.are_integers = are_integers
        self.cumulative_weight = np.append(0, weight_fractions.cumsum())
        self.cumulative_rows = np.append(0, row_counts.cumsum())
        self.is_next_to_tie = np.maximum(row_counts[:-1], row_counts[1:]) >= min_rows
        normal_scores = ndtri(np.clip(self.cumulative_weight[:-1] + weight_fractions / 2, 1e-12, 1 - 1e-12))
        pair_weight = weight_fractions[:-1] + weight_fractions[1:]
        # Scale the two axes so that each alone would have the same optimal cost.
        value_position, score_position = (
            (axis - axis[0]) / max(np.sqrt(abs(np.diff(axis)) * pair_weight).sum() ** 2, 1e-300)
            for axis in (values.clip(*values[inliers][[0, -1]]), normal_scores)
        )
        self.position = value_position + score_position

    def compute_split_edges(self, max_bins: int) -> np.ndarray:
        starts = self._isolate_outliers(max_bins)
        edges = self._compute_edges(starts)
        heap = sorted(candidate for run in pairwise(starts) for candidate in self._find_best_split(*run))
        while heap and len(edges) <= max_bins:
            _, split_index, start, stop = heapq.heappop(heap)
            insort(starts, split_index)
            if len(refined := self._compute_edges(starts)) > max_bins + 1:
                starts.remove(split_index)
                continue
            edges = refined
            for candidate in self._find_best_split(start, split_index) + self._find_best_split(split_index, stop):
                heapq.heappush(heap, candidate)
        return edges

    def _isolate_outliers(self, max_bins: int) -> list[int]:
        """Return the initial run boundaries. Outliers get separate runs, since a wide bin would bias the mean."""
        value_count = len(self.values)
        first, stop = self.inliers.start, self.inliers.stop
        starts = [0, value_count]
        for start in (stop, first, *range(value_count - 1, stop, -1), *range(1, first)):
            refined = sorted({*starts, start})
            if len(self._compute_edges(refined)) - 1 <= max(max_bins // 2, min(max_bins, 5)):
                starts = refined
        return starts

    def _find_best_split(self, start: int, stop: int) -> list[tuple[float, int, int, int]]:
        """Return [(cost change, split index, start, stop)] for the best allowed split of a run, or [] if none."""
        inner = slice(start + 1, stop)
        position = self.position[start:stop]
        lower_weight = self.cumulative_weight[inner] - self.cumulative_weight[start]
        upper_weight = self.cumulative_weight[stop] - self.cumulative_weight[inner]
        change = -lower_weight * (position[-1] - position[:-1]) - upper_weight * (position[1:] - position[0])
        row_counts = self.cumulative_rows[inner]
        has_min_rows = (row_counts >= self.cumulative_rows[start] + self.min_rows) & (
            row_counts <= self.cumulative_rows[stop] - self.min_rows
        )
        if not np.any(is_allowed := has_min_rows | self.is_next_to_tie[start : stop - 1]):
            return []
        best_index = int(np.where(is_allowed, change, np.inf).argmin())
        return [(change[best_index], start + 1 + best_index, start, stop)]

    def _compute_edges(self, starts: list[int]) -> np.ndarray:
        """Convert run boundaries to bin edges.

        The gap between two runs is divided in proportion to their widths. If it exceeds their combined width, it
        becomes an empty bin.
        """
        low, high = self.values[starts[:-1]], self.values[np.array(starts[1:]) - 1]
        width = high - low
        padding = 0.5 * self.are_integers
        low, high = low - padding, high + padding
        gap = low[1:] - high[:-1]
        combined_width = width[:-1] + width[1:]
        lower_gap = gap * (width[:-1] / np.maximum(combined_width, 1e-300))
        shared_edge = np.where(
            width[1:] > 0, high[:-1] + (np.round(lower_gap) if self.are_integers else lower_gap), low[1:]
        )
        is_empty = gap > combined_width
        # A value equal to an edge belongs to the lower bin, unless it has a zero-width bin.
        just_below = np.minimum(np.nextafter(low, -np.inf), low - 1e-9 * width)
        upper_edge = np.where((width > 0) & (padding == 0), just_below, low)[1:]
        pairs = np.column_stack([np.where(is_empty, high[:-1], shared_edge), upper_edge])
        inner = pairs[np.column_stack([np.ones_like(is_empty), is_empty])]
        return np.concatenate([low[:1], inner, high[-1:]])
