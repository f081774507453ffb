"""Splits rows into segments by one feature's value, and builds the tree that looks up each segment's offset."""

import math
from typing import NamedTuple

import numpy as np

from boostproper.traversal.forest import ZERO_TOLERANCE

MAX_SEGMENT_COUNT = 5000
_MAX_CATEGORY_BITS = 10**9  # A categorical split stores a bit for every code up to its largest.
_MAX_FLOAT32_INTEGER = 2**24


class SegmentTree(NamedTuple):
    """A tree that splits one feature. Its arrays have an entry for each node, and missing values go left.

    Attributes:
        left_children: -1 for a leaf. A right child follows its sibling.
        thresholds: At a numeric split, the largest value that goes left.
        categories: By categorical split, the codes that go right. The list is empty for a numeric feature.
        values: Of shape (nodes, columns). A split has the mean of its leaves.
        row_counts: Each is at least 1, because SHAP values divide by them.
    """

    left_children: np.ndarray
    thresholds: np.ndarray
    categories: list[np.ndarray]
    values: np.ndarray
    row_counts: np.ndarray


class Segments:
    """The distinct `values` of a feature. `indices` has each row's segment: i + 1 for `values[i]`, and 0 if missing."""

    def __init__(self, row_values: np.ndarray, is_categorical: bool, column_count: int) -> None:
        self.is_categorical = is_categorical
        row_values = np.trunc(row_values) if is_categorical else _round_values(row_values)
        is_present = np.isfinite(row_values) & ((row_values >= 0) | (not is_categorical))
        self.values, value_indices = np.unique(row_values[is_present], return_inverse=True)
        self.indices = np.zeros(len(row_values), np.intp)
        self.indices[is_present] = value_indices + 1
        if not len(self.values):
            raise ValueError("the feature named by `by` is missing, or an unknown category, in every row of X")
        if len(self.values) > MAX_SEGMENT_COUNT:
            raise ValueError(
                f"the feature named by `by` has {len(self.values):,} distinct values in X, and the limit is "
                f"{MAX_SEGMENT_COUNT:,}: choose a categorical or discrete feature"
            )
        if is_categorical and len(self.values) * self.values[-1] * column_count > _MAX_CATEGORY_BITS:
            raise ValueError(
                f"the feature named by `by` has {len(self.values):,} categories with codes up to "
                f"{self.values[-1]:,.0f}, and the model has {column_count} outputs. The limit for their product is "
                f"{_MAX_CATEGORY_BITS:,}: train on fewer categories, with consecutive codes"
            )

    def create_tree(self, offsets: np.ndarray) -> SegmentTree:
        """`offsets` has a row for each segment. Any value outside the segments gets 0."""
        # From left to right, the leaves are 0 and then each category, or 0 around each numeric value.
        stride = 1 if self.is_categorical else 2
        leaf_count = stride * len(self.values) + 1
        segment_leaves = np.r_[0, 1:leaf_count:stride]
        leaf_row_counts, leaf_sums = np.ones(leaf_count, int), np.zeros((leaf_count, offsets.shape[1]))
        leaf_row_counts[segment_leaves] = np.maximum(np.bincount(self.indices), 1)
        leaf_sums[segment_leaves] = offsets * leaf_row_counts[segment_leaves, None]

        ranges, left_children = [(0, leaf_count)], []  # Each node's leaves, in breadth-first order.
        for start, stop in ranges:
            left_children.append(len(ranges) if stop - start > 1 else -1)
            if stop - start > 1:
                middle = self._choose_split(start, stop)
                ranges += [(start, middle), (middle, stop)]
        row_counts = np.array([leaf_row_counts[start:stop].sum() for start, stop in ranges])
        values = np.array([leaf_sums[start:stop].sum(axis=0) for start, stop in ranges]) / row_counts[:, None]

        children, right_ranges = np.array(left_children), np.array(ranges[2::2]) - 1
        thresholds, categories = np.zeros(len(ranges)), []
        if self.is_categorical:
            categories = [self.values[start:stop].astype(np.int64) for start, stop in right_ranges]
        else:
            thresholds[children >= 0] = _compute_bounds(self.values)[right_ranges[:, 0]]
        return SegmentTree(children, thresholds, categories, values, row_counts)

    def _choose_split(self, start: int, stop: int) -> int:
        """Return the first leaf of the right child.

        Categories form a chain of groups, each of which is a chain of single categories. The ONNX converter visits a
        right subtree once for each of its categories, which takes it minutes on a balanced tree of a few hundred.
        """
        if not self.is_categorical:
            return (start + stop) // 2
        group_size = math.isqrt(len(self.values))
        return stop - (group_size if stop - start > group_size else 1)


def _round_values(values: np.ndarray) -> np.ndarray:
    """Round to float32, so that a value has the same segment in both precisions. Large integers stay distinct."""
    is_small = abs(values) < _MAX_FLOAT32_INTEGER
    rounded = values.astype(float)
    rounded[is_small] = values[is_small].astype(np.float32)
    return np.where(abs(rounded) <= ZERO_TOLERANCE, 0, rounded)


def _compute_bounds(values: np.ndarray) -> np.ndarray:
    """Return an exclusive lower and an inclusive upper bound for each value, in one sorted array.

    Below 2²⁴ they still enclose the value after a converter has rounded them to float32.
    """
    lower, upper = np.nextafter(values, -np.inf), values.copy()
    is_small = abs(values) < _MAX_FLOAT32_INTEGER
    small_values = values[is_small].astype(np.float32)
    lower[is_small] = np.nextafter(small_values, -np.inf)
    upper[is_small] = np.nextafter((values[is_small] + np.nextafter(small_values, np.inf)) / 2, -np.inf)
    lower[values == 0], upper[values == 0] = -ZERO_TOLERANCE, ZERO_TOLERANCE
    return np.maximum.accumulate(np.column_stack([lower, upper]).ravel())
