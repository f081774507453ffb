"""Trees in a form that both boosters convert to, and their traversal."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boostproper.compute.chunks import bind_chunks
from boostproper.kernels import traversal
from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.features import BinnedFeatures

MAX_LEAF_COUNT = 2**16
ZERO_TOLERANCE = float(np.float32(1e-35))  # LightGBM reads a value of at most this magnitude as 0.
_MIN_VECTOR_ROWS = 16


class Tree(NamedTuple):
    """A tree with S splits and S + 1 leaves. The arrays have one entry per split, and parents precede their children.

    Attributes:
        feature: The feature's index.
        threshold: A numeric value goes left if it is at most this.
        default_left: Whether a missing value goes left.
        children: Of shape (S, 2). An entry below S is a split, and S + i is the leaf i.
        categories: By categorical split, the categories that go right. Any other goes left.
        zero_splits: The numeric splits that treat 0 as missing.
    """

    feature: np.ndarray
    threshold: np.ndarray
    default_left: np.ndarray
    children: np.ndarray
    categories: Mapping[int, np.ndarray]
    zero_splits: Sequence[int] = ()

    @property
    def leaf_count(self) -> int:
        return len(self.feature) + 1


class Forest:
    """Trees whose splits are expressed in the codes of `bins`."""

    def __init__(self, trees: Sequence[Tree], bins: FeatureBins) -> None:
        self.trees, self.bins = trees, bins
        self.max_leaf_count = max(tree.leaf_count for tree in trees)
        if self.max_leaf_count > MAX_LEAF_COUNT:
            raise ValueError(
                f"a tree has {self.max_leaf_count:,} leaves, but row sampling takes at most {MAX_LEAF_COUNT:,}"
            )
        tree_starts = np.cumsum([0, *(len(tree.feature) for tree in trees)])
        splits = np.empty(tree_starts[-1], traversal.SPLIT_DTYPE)
        tables = [np.empty(0, np.uint8)]
        lookup_size = self._table_count = 0
        for tree, (start, stop) in zip(trees, pairwise(tree_starts.tolist()), strict=True):
            tree_splits = splits[start:stop]
            traversal.encode_splits(
                bins.table, tree.feature, tree.threshold, tree.default_left, tree.children, tree_splits
            )
            for table_index, (indices, table) in enumerate(_create_tables(tree, tree_splits, bins)):
                for bit, index in enumerate(indices):
                    feature, *_, left, right, left_leaf, right_leaf = tree_splits[index].item()
                    lookup = 1, 255, 1 << bit, lookup_size, table_index
                    tree_splits[index] = feature, *lookup, left, right, left_leaf, right_leaf
                tables.append(table)
                lookup_size += len(table)
                self._table_count = max(self._table_count, table_index + 1)
        if (splits["first"] < 0).any():
            feature = splits["feature"][splits["first"].argmin()]
            raise RuntimeError(f"the booster split feature {feature} inside a bin: did a callback change its bins?")
        self._table = traversal.SplitTable(splits, tree_starts, np.concatenate(tables))

    def assign_leaves(
        self, features: BinnedFeatures, thread_count: int = 1, leaf_index: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each row's leaf in each tree, as uint16 of shape (trees, rows), in `leaf_index` if it is given.

        A `leaf_index` that is shorter than `trees` selects the first trees.
        """
        row_count = features.row_count
        if leaf_index is None:
            leaf_index = np.empty((len(self.trees), row_count), np.uint16)
        if self.max_leaf_count <= traversal.MAX_VECTOR_LEAVES and row_count >= _MIN_VECTOR_ROWS:
            kernel = partial(traversal.assign_leaves_by_split, features.table, self._table, self._table_count)
        else:
            kernel = partial(traversal.assign_leaves_by_row, features.table, self._table)
        bind_chunks(
            lambda rows: lambda: kernel(rows.start, rows.stop, leaf_index) or (),
            row_count,
            len(leaf_index),
            thread_count,
        )()
        return leaf_index


def _create_tables(tree: Tree, splits: np.ndarray, bins: FeatureBins) -> Iterator[tuple[list[int], np.ndarray]]:
    """Group the splits that no range of codes describes, and yield each group with its table, in order of first use.

    Bit i of a code's entry says whether the group's split i sends that code to the right.
    """
    groups: list[list[int]] = []
    open_groups: dict[int, list[int]] = {}
    for index in sorted([*tree.categories, *tree.zero_splits]):
        feature = int(tree.feature[index])
        if feature not in open_groups or len(open_groups[feature]) == traversal.SPLITS_PER_TABLE:
            open_groups[feature] = []
            groups.append(open_groups[feature])
        open_groups[feature].append(index)
    for indices in groups:
        edges = bins.get_edges(tree.feature[indices[0]])
        goes_right = np.zeros((len(indices), len(edges) + 2), bool)
        for index, row in zip(indices, goes_right, strict=True):
            if index in tree.categories:
                row[edges.searchsorted(tree.categories[index])] = True
            else:
                row[splits[index]["first"] :] = True
                first_zero, last_zero = edges.searchsorted([-ZERO_TOLERANCE, ZERO_TOLERANCE])
                row[first_zero : last_zero + 1] = not tree.default_left[index]
            row[-1] = not tree.default_left[index]
        yield indices, np.packbits(goes_right, axis=0, bitorder="little")[0]
