"""The kernels that send binned rows down trees."""

from typing import NamedTuple

import numpy as np

from boostproper.kernels.binning import BinTable
from boostproper.simd.jit import Loop

MAX_VECTOR_LEAVES = 256  # `assign_leaves_by_split` keeps a row's leaf in one byte.
BLOCK_ROW_COUNT = 8192
SPLITS_PER_TABLE = 8


class CodeTable(NamedTuple):
    """The bin codes of n rows and F features, in either the dense or the sparse fields. The others are empty.

    Attributes:
        low_bytes: The dense codes' low bytes, of shape (F, n).
        high_bytes: Their high bytes, only for the features that have a code above 255.
        high_index: Each feature's row in `high_bytes`, or -1.
        column_starts, row_indices, sparse_codes: The sparse codes, in CSC format with sorted rows.
        absent_codes: Each feature's code in the rows that have no sparse entry.
    """

    low_bytes: np.ndarray
    high_bytes: np.ndarray
    high_index: np.ndarray
    column_starts: np.ndarray
    row_indices: np.ndarray
    sparse_codes: np.ndarray
    absent_codes: np.ndarray


# A split sends a row to the right if `first <= key & mask <= last`. The key is the row's code for `feature`, or
# `lookup[table_start + code]` if `table_start` is not negative. Each byte of `lookup` serves up to eight splits.
SPLIT_DTYPE = np.dtype(
    [
        (name, np.int32)
        for name in (
            *("feature", "first", "last", "mask", "table_start"),
            "table_index",  # Counts the tables of one tree.
            *("left", "right"),  # As in `Tree.children`.
            *("left_leaf", "right_leaf"),  # The leftmost leaf below each child.
        )
    ]
)


class SplitTable(NamedTuple):
    """Tree t has the splits from `tree_starts[t]` to `tree_starts[t + 1]`, with every parent before its children."""

    splits: np.ndarray
    tree_starts: np.ndarray
    lookup: np.ndarray


@Loop
def encode_splits(
    bins: BinTable,
    feature: np.ndarray,
    threshold: np.ndarray,
    default_left: np.ndarray,
    children: np.ndarray,
    splits: np.ndarray,
) -> None:
    """Fill one tree's `splits` as if all were numeric. A threshold that is not a bin edge gets `first` = -1."""
    split_count = len(splits)
    for index in range(split_count - 1, -1, -1):
        split = splits[index]
        start, stop = bins.offsets[feature[index]], bins.offsets[feature[index] + 1]
        position = start
        while position < stop and bins.edges[position] <= threshold[index]:
            position += 1
        split["first"] = position - start + (threshold[index] == np.inf)
        if np.isfinite(threshold[index]) and (position == start or bins.edges[position - 1] != threshold[index]):
            split["first"] = -1
        split["last"] = stop - start + (not default_left[index])
        split["feature"] = feature[index]
        split["mask"] = split["table_start"] = split["table_index"] = -1
        left, right = children[index, 0], children[index, 1]
        split["left"], split["right"] = left, right
        split["left_leaf"] = splits[left]["left_leaf"] if left < split_count else left - split_count
        split["right_leaf"] = splits[right]["left_leaf"] if right < split_count else right - split_count


@Loop
def assign_leaves_by_split(
    codes: CodeTable, forest: SplitTable, table_count: int, start: int, stop: int, leaf_index: np.ndarray
) -> None:
    """Fill `leaf_index[:, start:stop]`, applying one split at a time to a whole block of rows with byte vectors.

    A row is labeled with the leftmost leaf below its node, so a split relabels only the rows that go right.
    """
    block_size = min(BLOCK_ROW_COUNT, stop - start)
    leaves = np.empty(block_size, np.uint8)
    wide_codes = np.empty(block_size, np.uint16)
    table_keys = np.empty((table_count, block_size), np.uint8)
    is_sparse = len(codes.column_starts) > 0
    for block_start in range(start, stop, BLOCK_ROW_COUNT):
        row_count = min(BLOCK_ROW_COUNT, stop - block_start)
        for tree in range(len(leaf_index)):
            splits = forest.splits[forest.tree_starts[tree] : forest.tree_starts[tree + 1]]
            root_leaf = splits[0]["left_leaf"] if len(splits) else 0
            for row in range(row_count):
                leaves[row] = root_leaf
            filled_table_count = 0
            for index in range(len(splits)):
                split = splits[index]
                feature, first, last, table = split["feature"], split["first"], split["last"], split["table_index"]
                is_wide = is_sparse or codes.high_index[feature] >= 0
                keys = leaves if is_sparse else codes.low_bytes[feature, block_start:]
                needs_codes = table < 0 or table == filled_table_count
                if needs_codes and is_sparse:
                    absent_code = codes.absent_codes[feature]
                    for row in range(row_count):
                        wide_codes[row] = absent_code
                    entry, column_stop = codes.column_starts[feature], codes.column_starts[feature + 1]
                    upper = column_stop
                    while entry < upper:
                        middle = (entry + upper) >> 1
                        entry, upper = (
                            (middle + 1, upper) if codes.row_indices[middle] < block_start else (entry, middle)
                        )
                    while entry < column_stop and codes.row_indices[entry] < block_start + row_count:
                        wide_codes[codes.row_indices[entry] - block_start] = codes.sparse_codes[entry]
                        entry += 1
                elif needs_codes and is_wide:
                    high_bytes = codes.high_bytes[codes.high_index[feature], block_start:]
                    for row in range(row_count):
                        wide_codes[row] = keys[row] | high_bytes[row] << 8

                if table == filled_table_count:
                    filled_table_count += 1
                    lookup, output = forest.lookup[split["table_start"] :], table_keys[table]
                    if is_wide:
                        for row in range(row_count):
                            output[row] = lookup[wide_codes[row]]
                    else:
                        for row in range(row_count):
                            output[row] = lookup[keys[row]]
                if table >= 0:
                    keys, is_wide = table_keys[table], False

                # The casts keep the arithmetic in narrow lanes, and their wraparound tests both ends of the range.
                leaf, change = np.uint8(split["left_leaf"]), np.uint8(split["left_leaf"] ^ split["right_leaf"])
                if is_wide and first <= last:
                    wide_first, wide_span = np.uint16(first), np.uint16(last - first)
                    for row in range(row_count):
                        goes_right = np.uint16(wide_codes[row] - wide_first) <= wide_span
                        leaves[row] ^= change * (goes_right & (leaves[row] == leaf))
                elif first <= min(last, 255):
                    mask, low_first, span = np.uint8(split["mask"]), np.uint8(first), np.uint8(min(last, 255) - first)
                    for row in range(row_count):
                        goes_right = np.uint8((keys[row] & mask) - low_first) <= span
                        leaves[row] ^= change * (goes_right & (leaves[row] == leaf))
            block_leaf_index = leaf_index[tree, block_start:]
            for row in range(row_count):
                block_leaf_index[row] = leaves[row]


@Loop
def assign_leaves_by_row(codes: CodeTable, forest: SplitTable, start: int, stop: int, leaf_index: np.ndarray) -> None:
    """Fill `leaf_index[:, start:stop]`, moving each unfinished row of a block down one level at a time."""
    rows = np.empty(min(BLOCK_ROW_COUNT, stop - start), np.uint32)
    nodes = np.empty(len(rows), np.uint32)
    is_sparse = len(codes.column_starts) > 0
    for block_start in range(start, stop, BLOCK_ROW_COUNT):
        for tree in range(len(leaf_index)):
            splits = forest.splits[forest.tree_starts[tree] : forest.tree_starts[tree + 1]]
            active_count = min(BLOCK_ROW_COUNT, stop - block_start)
            for index in range(active_count):
                rows[index], nodes[index] = block_start + index, 0
                leaf_index[tree, block_start + index] = 0
            while active_count and len(splits):
                remaining_count = 0
                for index in range(active_count):
                    row, split = rows[index], splits[nodes[index]]
                    feature = np.uint32(split["feature"])
                    if is_sparse:
                        entry, upper = codes.column_starts[feature], codes.column_starts[feature + 1]
                        key = np.int64(codes.absent_codes[feature])
                        while entry < upper:
                            middle = (entry + upper) >> 1
                            key = np.int64(codes.sparse_codes[middle]) if codes.row_indices[middle] == row else key
                            entry, upper = (middle + 1, upper) if codes.row_indices[middle] < row else (entry, middle)
                    else:
                        key = np.int64(codes.low_bytes[feature, row])
                        if codes.high_index[feature] >= 0:
                            key |= np.int64(codes.high_bytes[codes.high_index[feature], row]) << 8
                    if split["table_start"] >= 0:
                        key = np.int64(forest.lookup[split["table_start"] + key]) & split["mask"]
                    goes_right = (split["first"] <= key) & (key <= split["last"])
                    node = split["left"] + goes_right * (split["right"] - split["left"])
                    leaf_index[tree, row] = node - len(splits)  # Overwritten unless the node is a leaf.
                    rows[remaining_count], nodes[remaining_count] = row, node
                    remaining_count += node < len(splits)
                active_count = remaining_count
