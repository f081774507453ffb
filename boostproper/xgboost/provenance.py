"""Reads rows back from a DMatrix, to recognise training rows."""

import numpy as np
import xgboost as xgb
from scipy import sparse
from xgboost import collective

from boostproper.data.provenance import QUERIED_ROW_COUNT, RECORDED_ROW_COUNT, RowSample
from boostproper.data.row_hashes import get_sample_indices

_MAX_BINNED_VALUES = 5_000_000  # A QuantileDMatrix cannot be sliced, so it is read whole or not at all.


def sample_matrix(data: xgb.DMatrix, max_rows: int, bins: xgb.DMatrix | None = None) -> RowSample | None:
    """With `bins`, the sample holds bin indices under that matrix's cuts. Without, binned data gives None."""
    label, indices = data.get_label(), get_sample_indices(data.num_row(), max_rows)
    if collective.is_distributed() or len(label) != data.num_row() or isinstance(data, xgb.ExtMemQuantileDMatrix):
        return None
    if isinstance(data, xgb.QuantileDMatrix):
        if bins is None or data.num_nonmissing() > _MAX_BINNED_VALUES:
            return None
        X = data.get_data()[indices]
    else:
        try:
            X = (data if len(indices) == len(label) else data.slice(indices, allow_groups=True)).get_data()
        except xgb.core.XGBoostError:  # A DMatrix over an iterator is in external memory too.
            return None
    return RowSample.from_sample(X if bins is None else _to_bin_indices(X, bins), label[indices], len(label))


def has_overlapping_rows(train: xgb.DMatrix, valid: xgb.DMatrix) -> bool:
    """Whether `valid` holds copies of rows of `train`."""
    bins = next((data for data in (train, valid) if isinstance(data, xgb.QuantileDMatrix)), None)
    train_sample = sample_matrix(train, RECORDED_ROW_COUNT, bins) if train.num_col() == valid.num_col() else None
    valid_sample = train_sample and sample_matrix(valid, QUERIED_ROW_COUNT, bins)
    return bool(train_sample and valid_sample and train_sample.has_copies_in(valid_sample))


def _to_bin_indices(X: sparse.csr_matrix, bins: xgb.DMatrix) -> sparse.csc_matrix:
    (offsets, cuts), columns = bins.get_quantile_cut(), X.tocsc()
    for index in range(X.shape[1]):
        values = columns.data[columns.indptr[index] : columns.indptr[index + 1]]
        values[:] = np.searchsorted(cuts[offsets[index] + 1 : offsets[index + 1] - 1], values, "right")
    return columns
