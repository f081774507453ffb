"""Reads the caller's features in batches, with the values that the booster reads from them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from boostproper.data.dataset import FeatureSource
from boostproper.device_arrays import is_device_array, to_host
from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.features import Batch, BinnedFeatures, bin_batches
from boostproper.validation import convert_to_pandas

VALUES_PER_BATCH = 1 << 20

type Categories = Sequence[Sequence[Any]]  # The model's categories, for each categorical column of a table.


def is_readable(X: object) -> bool:
    """Whether `X` is an array, a sparse matrix or a table."""
    is_array = isinstance(X, np.ndarray) or (is_device_array(X) and isinstance(getattr(X, "dtype", None), np.dtype))
    is_table = hasattr(type(X), "iloc") or hasattr(type(X), "to_pandas")
    return (is_array or sparse.issparse(X) or is_table) and len(getattr(X, "shape", ())) == 2


def split_batches(row_count: int, value_count: int) -> Iterator[slice]:
    """Split rows that hold `value_count` values in total."""
    batch_size = max(VALUES_PER_BATCH * row_count // max(value_count, 1), 1)
    return (slice(start, min(start + batch_size, row_count)) for start in range(0, row_count, batch_size))


def bin_source(
    source: FeatureSource, bins: FeatureBins, categories: Categories | None, max_dtype: DTypeLike, thread_count: int
) -> BinnedFeatures:
    batches, entry_count = read_batches(source, categories, max_dtype)
    return bin_batches(bins, batches, source.row_count, entry_count, thread_count)


def read_batches(
    source: FeatureSource, categories: Categories | None, max_dtype: DTypeLike
) -> tuple[Iterator[Batch], int | None]:
    """Return batches of rows with NaN for missing values, and the number of entries if they are sparse.

    `max_dtype` is the widest type that the booster reads. Without `categories`, a table's own codes are used.
    """
    X, row_count = convert_to_pandas(source.X), source.row_count
    entry_count = None
    if sparse.issparse(X):
        X = X.tocsr()
        entry_count = X.nnz * row_count // max(X.shape[0], 1)
    categorical_columns: list[int] = []
    if hasattr(X, "iloc"):
        X, categorical_columns = _replace_categories(X, categories)

    def read_batch(rows: slice) -> Batch:
        part = to_host(getattr(X, "iloc", X)[rows if source.indices is None else source.indices[rows]])
        if hasattr(part, "iloc"):
            dtype = np.float32 if all(dtype == np.float32 for dtype in part.dtypes) else max_dtype
            batch = part.to_numpy(dtype, copy=bool(categorical_columns), na_value=np.nan)
            for column in categorical_columns:
                batch[batch[:, column] < 0, column] = np.nan
        else:
            dtype = max_dtype if part.dtype == np.float64 else np.float32
            if sparse.issparse(part):  # Its own `astype` would add up duplicate entries.
                batch = sparse.csr_matrix((part.data.astype(dtype, copy=False), part.indices, part.indptr), part.shape)
            else:
                batch = part.astype(dtype, copy=False)
        return batch if np.isnan(source.missing) else _mark_missing(batch.copy(), source.missing, categorical_columns)

    slices = split_batches(row_count, row_count * X.shape[1] if entry_count is None else entry_count)
    return map(read_batch, slices), entry_count


def _replace_categories(frame: Any, categories: Categories | None) -> tuple[Any, list[int]]:
    """Return `frame` with codes in its categorical columns, where -1 is missing, and the indices of those columns."""
    columns = [index for index, dtype in enumerate(frame.dtypes) if hasattr(dtype, "categories")]
    if categories is not None and len(categories) != len(columns):
        raise ValueError(f"the model has {len(categories)} columns of dtype category, but the data has {len(columns)}")
    frame = frame.copy(deep=False)
    for position, index in enumerate(columns):
        column = frame.iloc[:, index].array
        frame.isetitem(index, (column if categories is None else column.set_categories(categories[position])).codes)
    return frame, columns


def _mark_missing(batch: Batch, missing: float, categorical_columns: list[int]) -> Batch:
    """As in XGBoost, `missing` does not apply to the codes of a table's categorical columns."""
    values = batch if isinstance(batch, np.ndarray) else batch.data
    is_missing = values == values.dtype.type(missing)
    is_missing[..., categorical_columns] = False
    values[is_missing] = np.nan
    return batch
