"""A dataset's features as bin codes: one byte per value, or a sparse matrix of codes."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from boostproper.compute.executor import run_tasks
from boostproper.kernels.binning import transpose_rows
from boostproper.kernels.traversal import CodeTable
from boostproper.traversal.bins import FeatureBins, as_kernel_input

type Batch = np.ndarray | sparse.csr_matrix  # Consecutive rows, in float32 or float64. NaN is missing.

MAX_SPARSE_DENSITY = 1 / 6  # A sparse entry takes six bytes.


class CodeBlock(NamedTuple):
    """uint16 `codes` of consecutive features and rows: an array of shape (features, rows), or whole rows as CSC."""

    first_feature: int
    first_row: int
    codes: Any


class BinnedFeatures:
    """The codes of `row_count` rows, which `blocks` cover. With `is_sparse`, those are CSC matrices, in order."""

    def __init__(self, bins: FeatureBins, blocks: Iterable[CodeBlock], row_count: int, is_sparse: bool = False) -> None:
        self.bins, self.row_count, self.is_sparse = bins, row_count, is_sparse
        low_bytes = np.empty((0, 0) if is_sparse else (bins.feature_count, row_count), np.uint8)
        high_bytes: dict[int, np.ndarray] = {}
        sparse_parts = []
        for first_feature, first_row, codes in blocks:
            if is_sparse:
                sparse_parts.append(codes)
                continue
            rows = slice(first_row, first_row + codes.shape[1])
            low_bytes[first_feature : first_feature + len(codes), rows] = codes
            for index in np.flatnonzero(codes.max(axis=1) > 255).tolist():
                if (feature := first_feature + index) not in high_bytes:
                    high_bytes[feature] = np.zeros(row_count, np.uint8)
                high_bytes[feature][rows] = codes[index] >> 8

        high_index = np.full(bins.feature_count, -1, np.int32)
        high_index[list(high_bytes)] = np.arange(len(high_bytes))
        stacked_high_bytes = np.empty((len(high_bytes), row_count), np.uint8)
        for feature in list(high_bytes):  # Each is freed as soon as it is copied.
            stacked_high_bytes[high_index[feature]] = high_bytes.pop(feature)
        self._sparse_codes = matrix = sparse.vstack(sparse_parts, "csc") if self.is_sparse else None
        self.value_count = low_bytes.size if matrix is None else matrix.nnz
        column_starts, row_indices, codes = (
            ((), (), ()) if matrix is None else (matrix.indptr, matrix.indices, matrix.data)
        )
        self.table = CodeTable(
            low_bytes,
            stacked_high_bytes,
            high_index,
            np.asarray(column_starts, np.int64),
            np.asarray(row_indices, np.int32),
            np.asarray(codes, np.uint16),
            bins.absent_codes,
        )

    @cached_property
    def sparse_rows(self) -> sparse.csr_matrix | None:
        """The sparse codes by row, or None if the codes are dense."""
        return None if self._sparse_codes is None else self._sparse_codes.tocsr()

    def take_columns(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the codes of the given rows, with the shape (features, rows)."""
        if self.sparse_rows is not None:
            return _to_dense_codes(self.sparse_rows[row_indices].tocsc(), self.bins)
        codes = self.table.low_bytes.take(row_indices, axis=1).astype(np.uint16)
        for feature in np.flatnonzero(self.table.high_index >= 0):
            high_bytes = self.table.high_bytes[self.table.high_index[feature]]
            codes[feature] |= high_bytes.take(row_indices).astype(np.uint16) << 8
        return codes


def bin_batches(
    bins: FeatureBins, batches: Iterable[Batch], row_count: int, entry_count: int | None = None, thread_count: int = 1
) -> BinnedFeatures:
    """`entry_count` is the number of stored values if the batches are sparse. With few enough, so are the codes."""
    is_sparse = entry_count is not None and entry_count < MAX_SPARSE_DENSITY * row_count * bins.feature_count

    def encode_batches() -> Iterator[CodeBlock]:
        first_row = 0
        for group in batched(batches, thread_count, strict=False):
            tasks = [partial(_encode_batch, bins, batch, is_sparse) for batch in group]
            for batch, codes in zip(group, run_tasks(tasks, thread_count), strict=True):
                yield CodeBlock(0, first_row, codes)
                first_row += batch.shape[0]

    return BinnedFeatures(bins, encode_batches(), row_count, is_sparse)


def _encode_batch(bins: FeatureBins, batch: Batch, is_sparse: bool) -> Any:
    row_count, feature_count = batch.shape
    if feature_count != bins.feature_count:
        raise ValueError(f"the model has {bins.feature_count} features, but the data has {feature_count}")
    if isinstance(batch, np.ndarray):
        columns = batch.T
        if not columns.flags.c_contiguous and abs(batch.strides[0]) > abs(batch.strides[1]):
            transpose_rows(as_kernel_input(batch), columns := np.empty(columns.shape, batch.dtype))
        return bins.encode(columns.reshape(-1), np.arange(feature_count + 1) * row_count).reshape(columns.shape)
    entries = _drop_duplicates(batch.tocsc())
    entry_codes = bins.encode(entries.data, entries.indptr)
    sparse_codes = sparse.csc_matrix((entry_codes, entries.indices, entries.indptr), batch.shape)
    return sparse_codes if is_sparse else _to_dense_codes(sparse_codes, bins)


def _drop_duplicates(entries: sparse.csc_matrix) -> sparse.csc_matrix:
    """Keep the last of the entries for one row and column, as the boosters do. Each column's rows must be sorted."""
    if entries.has_canonical_format:
        return entries
    is_last = np.append(entries.indices[:-1] != entries.indices[1:], True)
    is_last[entries.indptr - 1] = True
    column_starts = np.append(0, is_last.cumsum())[entries.indptr]
    return sparse.csc_matrix((entries.data[is_last], entries.indices[is_last], column_starts), entries.shape)


def _to_dense_codes(sparse_codes: sparse.csc_matrix, bins: FeatureBins) -> np.ndarray:
    row_count, feature_count = sparse_codes.shape
    codes = np.repeat(bins.absent_codes, row_count).reshape(feature_count, row_count)
    codes[np.repeat(np.arange(feature_count), np.diff(sparse_codes.indptr)), sparse_codes.indices] = sparse_codes.data
    return codes
