"""The bins of a model's features. Every threshold of a tree is a bin edge, so a value's bin decides its leaf.

A numeric feature with E edges has the codes 0 to E: the number of edges below the value. A categorical feature with E
categories has their indices as codes, and E for any other value. For both, a missing value has the code E + 1.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from boostproper.kernels.binning import BinTable, encode_columns

MAX_EDGE_COUNT = 2**16 - 2  # A code has at most two bytes.


class FeatureBins:
    """`edges` has each feature's sorted edges, or its categories if its index is in `categorical_features`.

    `absent_value` is the value of an entry that a sparse matrix omits. `category_floor` is as in `BinTable`.
    """

    def __init__(
        self,
        edges: Sequence[np.ndarray],
        categorical_features: Collection[int],
        absent_value: float,
        category_floor: float,
    ) -> None:
        self.feature_count = len(edges)
        self.edge_counts = np.array([len(feature_edges) for feature_edges in edges])
        if self.edge_counts.max() > MAX_EDGE_COUNT:
            raise ValueError(
                f"feature {self.edge_counts.argmax()} has {self.edge_counts.max():,} bins or categories, "
                f"but row sampling takes at most {MAX_EDGE_COUNT:,}"
            )
        is_categorical = np.zeros(len(edges), bool)
        is_categorical[list(categorical_features)] = True
        offsets = np.concatenate([[0], self.edge_counts.cumsum()])
        self.table = BinTable(np.concatenate(edges, dtype=float), offsets, is_categorical, float(category_floor))
        self.absent_codes = self.encode(np.full(len(edges), absent_value, np.float32), np.arange(len(edges) + 1))

    def get_edges(self, feature: int) -> np.ndarray:
        return self.table.edges[self.table.offsets[feature] : self.table.offsets[feature + 1]]

    def encode(self, values: np.ndarray, column_starts: np.ndarray) -> np.ndarray:
        """Return the uint16 codes of `values`, which hold one feature after another."""
        codes = np.empty(len(values), np.uint16)
        encode_columns(self.table, as_kernel_input(values), column_starts.astype(np.int64), codes)
        return codes

    @cached_property
    def code_starts(self) -> np.ndarray:
        """The index in `code_values` of each feature's first code."""
        return self.table.offsets[:-1] + 2 * np.arange(self.feature_count)

    @cached_property
    def code_values(self) -> np.ndarray:
        """A float32 value for every code, if the edges are float32 values. An unknown category's is NaN."""
        edges, offsets, is_categorical, _ = self.table
        values = np.insert(edges.astype(np.float32), np.repeat(offsets[1:], 2), np.nan)
        top_codes = (self.code_starts + self.edge_counts)[~is_categorical & (self.edge_counts > 0)]
        values[top_codes] = np.nextafter(values[top_codes - 1], np.float32(np.inf))
        return values


def as_kernel_input(values: np.ndarray) -> np.ndarray:
    """Return `values` as a read-only array in C order, so that a kernel is compiled only once per dtype."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
