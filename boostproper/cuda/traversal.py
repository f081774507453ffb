"""Sends rows of raw features down one round's trees, on the GPU."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boostproper.cuda.device import Device
from boostproper.traversal.forest import Tree

cuda: Any = None  # `Device.compile_kernel` binds both.
libdevice: Any = None

# The columns of a split table. A negative child c is the leaf ~c. A numeric split has a negative CATEGORY_COUNT.
FEATURE, LEFT, RIGHT, IF_MISSING, THRESHOLD_BITS, CATEGORY_START, CATEGORY_COUNT = range(7)
ROOT, FIRST_COLUMN = range(2)  # The table starts with one row for each tree.


def traverse_trees(
    X: Any,
    row_indices: Any,
    missing: float,
    splits: Any,
    category_bits: Any,
    tree_count: int,
    values: Any,
    margin: Any,
    leaf_index: Any,
) -> None:
    """Add each tree's leaf values to `margin`, and write the last tree's leaves to `leaf_index`. Both may be empty."""
    # Lengths are compared with 0, because numba-cuda-mlir 0.7 would test only their lowest bit.
    row = np.int64(cuda.grid(1))
    while row < margin.shape[0]:
        source_row = np.int64(row_indices[row]) if row_indices.shape[0] > 0 else row
        for tree in range(tree_count):
            node = splits[tree, ROOT]
            while node >= 0:
                x = np.float32(X[source_row, splits[node, FEATURE]])
                category_count = splits[node, CATEGORY_COUNT]
                if x != x or x == missing:
                    branch = IF_MISSING
                elif category_count < 0:
                    branch = LEFT if x <= libdevice.int_as_float(splits[node, THRESHOLD_BITS]) else RIGHT
                elif x < 0 or x >= category_count:
                    branch = LEFT
                else:
                    byte = np.int32(category_bits[splits[node, CATEGORY_START] + (np.int32(x) >> 3)])
                    branch = RIGHT if byte >> (np.int32(x) & 7) & 1 else LEFT
                node = splits[node, branch]
            if leaf_index.shape[0] > 0:
                leaf_index[row] = ~node
            for k in range(values.shape[1]):
                margin[row, splits[tree, FIRST_COLUMN] + k] += values[~node, k]
        row += cuda.gridsize(1)


class DeviceFeatures(NamedTuple):
    """The rows `row_indices` of the device array `X`, or all of them if that is empty. `missing` stands for NaN."""

    X: Any
    row_indices: Any
    missing: float


def upload_batches(device: Device, batches: Iterable[np.ndarray], shape: tuple[int, int]) -> Any:
    """Concatenate the batches of rows on the device."""
    X, start = device.allocate(shape), 0
    for batch in batches:
        X[start : start + len(batch)] = device.cupy.asarray(batch)
        start += len(batch)
    return X


class DeviceForest:
    """Trees on the device, whose leaves are numbered consecutively. Tree t adds to the margins from `columns[t]` on."""

    def __init__(self, device: Device, trees: Sequence[Tree], columns: Sequence[int]) -> None:
        self._device, self._tree_count = device, len(trees)
        splits = np.full((len(trees) + sum(len(tree.feature) for tree in trees), CATEGORY_COUNT + 1), -1, np.int32)
        bit_sets: list[np.ndarray] = []
        start, leaf_start, byte_count = len(trees), 0, 0
        for index, (tree, column) in enumerate(zip(trees, columns, strict=True)):
            count = len(tree.feature)
            splits[index, ROOT], splits[index, FIRST_COLUMN] = start if count else ~leaf_start, column
            rows = splits[start : start + count]
            rows[:, FEATURE] = tree.feature
            children = tree.children + start
            rows[:, LEFT : RIGHT + 1] = np.where(tree.children < count, children, ~(tree.children - count + leaf_start))
            rows[:, IF_MISSING] = np.where(tree.default_left, rows[:, LEFT], rows[:, RIGHT])
            rows[:, THRESHOLD_BITS] = tree.threshold.astype(np.float32).view(np.int32)
            for split, categories in tree.categories.items():
                goes_right = np.bincount(categories).astype(bool)
                bit_sets.append(np.packbits(goes_right, bitorder="little"))
                rows[split, CATEGORY_START:] = byte_count, len(goes_right)
                byte_count += len(bit_sets[-1])
            start, leaf_start = start + count, leaf_start + tree.leaf_count
        self._splits = device.cupy.asarray(splits)
        self._category_bits = device.upload(np.concatenate(bit_sets)) if bit_sets else device.allocate(0, np.uint8)

    def add_values(self, features: DeviceFeatures, values: np.ndarray, margin: Any) -> None:
        """Add `values`, of shape (leaves, columns per tree), to `margin`, of shape (n,) or (n, K)."""
        margin = margin[:, None] if margin.ndim == 1 else margin
        self._launch(
            features, self._device.cupy.asarray(values, np.float32), margin, self._device.allocate(0, np.uint32)
        )

    def assign_leaves(self, features: DeviceFeatures, leaf_index: Any) -> None:
        """Write each row's leaf in the only tree to the uint32 `leaf_index`."""
        self._launch(features, self._device.allocate((0, 0)), self._device.allocate((len(leaf_index), 0)), leaf_index)

    def _launch(self, features: DeviceFeatures, values: Any, margin: Any, leaf_index: Any) -> None:
        X, row_indices, missing = features
        tables = self._splits, self._category_bits, self._tree_count
        arguments = X, row_indices, np.float32(missing), *tables, values, margin, leaf_index
        self._device.launch(
            self._device.compile_kernel(traverse_trees), self._device.count_blocks(len(margin)), arguments
        )
