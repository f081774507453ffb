"""Rebuilds a sample's rows from their bin codes, since a QuantileDMatrix cannot be sliced."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost as xgb
from scipy import sparse

from boostproper.optional_imports import require_extra
from boostproper.traversal.features import BinnedFeatures
from boostproper.traversal.sources import split_batches
from boostproper.xgboost.traversal import Categories


class RowDecoder:
    """Converts bin codes to values in the same bins, in the formats that XGBoost reads fastest."""

    def __init__(self, features: BinnedFeatures, categories: Categories) -> None:
        self.features, self._categories = features, categories

    def decode_rows(self, row_indices: np.ndarray) -> Any:
        features, code_values = self.features, self.features.bins.code_values
        starts = features.bins.code_starts
        if features.sparse_rows is not None and not self._categories:
            rows = features.sparse_rows[row_indices]
            return sparse.csr_matrix(
                (code_values[starts[rows.indices] + rows.data], rows.indices, rows.indptr), rows.shape
            )
        codes = features.take_columns(row_indices)
        columns = [code_values[start:].take(column) for start, column in zip(starts, codes, strict=True)]
        if self._categories:
            return self._create_table(columns)
        values = np.stack(columns, axis=1)
        column_indices = np.tile(np.arange(len(columns), dtype=np.int32), len(row_indices))
        row_starts = np.arange(len(row_indices) + 1, dtype=np.int32) * len(columns)
        return sparse.csr_matrix((values.reshape(-1), column_indices, row_starts), values.shape)

    def _create_table(self, columns: list[np.ndarray]) -> Any:
        """Only a table has the names of categories, which XGBoost requires once the model has them."""
        with require_extra("all"):
            import pandas as pd
        arrays: dict[int, Any] = dict(enumerate(columns))
        for feature, names in self._categories.items():
            codes = np.nan_to_num(columns[feature], nan=-1).astype(np.int32)
            arrays[feature] = pd.Categorical.from_codes(codes, pd.Index(names.to_pandas()), validate=False)
        return pd.DataFrame(arrays, copy=False)


class SampleIterator(xgb.DataIter):
    """Decodes a sample in batches, so that its values never exist all at once."""

    def __init__(self, decoder: RowDecoder, row_indices: np.ndarray, reference: xgb.DMatrix) -> None:
        super().__init__()
        self._decoder = decoder
        value_count = decoder.features.value_count * len(row_indices) // max(decoder.features.row_count, 1)
        self._batches = [row_indices[rows] for rows in split_batches(len(row_indices), value_count)] or [row_indices]
        self._options = {"feature_names": reference.feature_names, "feature_types": reference.feature_types}
        self._position = 0

    def reset(self) -> None:
        self._position = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._position == len(self._batches):
            return False
        input_data(data=self._decoder.decode_rows(self._batches[self._position]), **self._options)
        self._position += 1
        return True
