"""Finds each row's leaf in the newest tree from the change in the booster's margins, without reading the features.

Leaves whose values differ by less than the margins' rounding error are merged, both here and in the final model.
"""

from typing import NamedTuple

import numpy as np

from boostproper.kernels.shared_trees import find_gap_midpoints, gather_values, index_distinct_deltas

RELATIVE_ERROR = {4: 2.0**-24, 8: 2.0**-44}  # By item size: a bound on a delta's error over the largest margin.
_MIN_LEAF_GAP = 8  # In multiples of that error. The deltas of one leaf span at most four.
_SLOTS_PER_DELTA = 8

_find_gap_midpoints = find_gap_midpoints.bind()


class LeafPartition(NamedTuple):
    """Indexes a tree's leaves in the order of the values that the booster gave them. `edges` separate those values."""

    edges: np.ndarray

    @classmethod
    def from_deltas(cls, deltas: np.ndarray, error: float) -> LeafPartition:
        values = deltas.copy()
        values.sort()
        return cls(values[: _find_gap_midpoints(values, float(_MIN_LEAF_GAP * error))])

    def __len__(self) -> int:
        return len(self.edges) + 1

    def find_leaves(self, values: np.ndarray) -> np.ndarray:
        return self.edges.searchsorted(values)


class LeafIndexer:
    """Tracks the booster's margins on one dataset. `find_deltas` must be called once after each tree."""

    def __init__(self, row_count: int) -> None:
        self.previous_margin: np.ndarray | None = None
        self.previous_max = 1e-30
        self.delta_index = np.zeros(row_count, np.uint32)
        self._allocate_table(256)
        self._index_deltas = index_distinct_deltas.bind()
        self._gather_values = gather_values.bind()

    def find_deltas(self, margin: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the distinct changes in `margin` since the previous call, and a bound on their rounding error."""
        if self.previous_margin is None:
            self.previous_margin = np.zeros_like(margin)
        relative_error = RELATIVE_ERROR[margin.itemsize]
        while True:
            deltas = np.empty(self.capacity)
            count, error, max_margin = self._index_deltas(
                margin, self.previous_margin, self.previous_max, relative_error, self.delta_index, self.table, deltas
            )
            if count >= 0:
                self.previous_max = max_margin
                return deltas[:count], error
            if not max_margin < np.inf:
                raise ValueError(f"the booster's margins overflowed to {max_margin}: lower the learning rate")
            self._allocate_table(4 * self.capacity)

    def write_leaf_indices(self, leaf_index: np.ndarray, leaf_by_delta: np.ndarray) -> None:
        """Write each row's leaf to `leaf_index`, given the leaf of each delta that `find_deltas` last returned."""
        self._gather_values(leaf_by_delta, self.delta_index, leaf_index)

    def _allocate_table(self, capacity: int) -> None:
        self.capacity = capacity
        self.table = np.empty((_SLOTS_PER_DELTA * capacity, 2), np.int64)
