"""A 64-bit hash of each row, equal for the same values in any container."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from boostproper.device_arrays import is_device_array, to_host
from boostproper.validation import convert_to_pandas

_CHUNK_CELLS = 1 << 18
_DEVICE_CHUNK_CELLS = 1 << 24


class RowHashes(NamedTuple):
    """One uint64 per row for its features, and one for its label."""

    features: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_rows(cls, X: Any, y: Any) -> Self | None:
        """Return None if `X` is not a numeric table, such as a path. The booster validates those."""
        try:
            features = hash_rows(X)
        except TypeError, ValueError, ImportError:
            return None
        labels = np.asarray(y)
        return cls(features, hash_rows(labels.reshape(len(labels), -1))) if len(features) == len(labels) > 0 else None

    @property
    def pairs(self) -> np.ndarray:
        """A hash of the features and the label together."""
        return self.features + self.labels * np.uint64(0x9E3779B97F4A7C15)


def hash_rows(X: Any) -> np.ndarray:
    """Return a random linear map of each row's float32 bits, modulo 2**64. Missing values hash as zeros."""
    if sparse.issparse(X):
        X = X.tocsr()
        return sparse.csr_array((_get_bits(X.data), X.indices, X.indptr), X.shape) @ _get_multipliers(X.shape[1])
    X = _encode_categories(X)
    multipliers = _get_multipliers(X.shape[1])
    if is_device_array(X):  # Copying the rows to the host would take longer than a fit on the device.
        multipliers = np.asarray(multipliers, like=X)
        return np.concatenate([to_host((_get_bits(chunk) * multipliers).sum(axis=1)) for chunk in _iterate_chunks(X)])
    return np.concatenate([np.einsum("nk,k->n", _get_bits(chunk), multipliers) for chunk in _iterate_chunks(X)])


def estimate_entropy(X: Any, max_cells: int = _CHUNK_CELLS) -> float:
    """Return the sum of the columns' entropies in nats, computed on a sample of rows."""
    row_count, column_count = np.shape(X)
    sample = sample_rows(X, get_sample_indices(row_count, max(max_cells // column_count, 64)))
    matrix = sample.toarray() if sparse.issparse(sample) else np.vstack([*_iterate_chunks(_encode_categories(sample))])
    bits = _get_bits(matrix)
    columns = np.arange(column_count, dtype=np.uint64) << np.uint64(32)
    frequencies = np.unique(bits + columns, return_counts=True)[1] / len(bits)
    return float(-frequencies @ np.log(frequencies))


def get_sample_indices(row_count: int, max_rows: int) -> np.ndarray:
    """Return at most `max_rows` sorted, deterministic indices: one from each of as many equal ranges of rows."""
    if row_count <= max_rows:
        return np.arange(row_count)
    edges = np.arange(max_rows + 1) * row_count // max_rows
    return edges[:-1] + _get_multipliers(max_rows).view(np.uint32)[1::2] % np.diff(edges)


def sample_rows(X: Any, indices: np.ndarray) -> Any:
    if is_device_array(X):
        return to_host(X[indices])
    if len(indices) == np.shape(X)[0]:
        return X
    if sparse.issparse(X):
        return X.tocsr()[indices]
    if hasattr(X, "columns"):
        return X.take(indices) if hasattr(X, "take") else X[indices]
    return (X if hasattr(X, "shape") else np.asarray(X))[indices]


def _encode_categories(X: Any) -> Any:
    """Return `X` as a two-dimensional array, or as a pandas DataFrame with categories replaced by their codes."""
    X = convert_to_pandas(X)
    if not (hasattr(X, "iloc") or is_device_array(X)):
        X = np.asarray(X)
    if X.ndim != 2 or not X.shape[1]:
        raise ValueError(f"X must have two dimensions, got shape {X.shape}")
    if hasattr(X, "iloc") and (
        categorical_indices := [i for i, dtype in enumerate(X.dtypes) if hasattr(dtype, "categories")]
    ):
        X = X.copy(deep=False)
        for index in categorical_indices:
            X.isetitem(index, X.iloc[:, index].array.codes.clip(0))
    return X


def _iterate_chunks(X: Any) -> Iterator[np.ndarray]:
    chunk_size = max((_DEVICE_CHUNK_CELLS if is_device_array(X) else _CHUNK_CELLS) // X.shape[1], 1024)
    for start in range(0, len(X), chunk_size):
        if hasattr(X, "iloc"):
            yield X.iloc[start : start + chunk_size].to_numpy(float, na_value=np.nan)
        else:
            yield X[start : start + chunk_size]


def _get_bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.add(values, np.float32(0), dtype=np.float32, casting="unsafe")  # The sum turns -0.0 into 0.0.
    np.copyto(values, 0, where=np.isnan(values))
    return values.view(np.uint32).astype(np.uint64)


def _get_multipliers(count: int) -> np.ndarray:
    """Return odd random integers. Stored checksums depend on this stream, which NumPy keeps stable across versions."""
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)
