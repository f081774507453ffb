"""The feature of a model that `calibrate(..., by=)` names."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from boostproper.calibration.segment_tree import SegmentTree
from boostproper.training.model import Model
from boostproper.training.row_sampling.adapter import parse_monotone_signs

_MAX_BIN_COUNT = 20


class SegmentFeature[BoosterT](ABC):
    """`by` is an index or a name. Each of `name_lists` has a name for every feature, or is None."""

    is_categorical: bool

    def __init__(
        self,
        model: Model[BoosterT],
        by: str | int,
        feature_count: int,
        name_lists: Sequence[Sequence[str] | None],
        monotone_constraints: object,
    ) -> None:
        bins = model.bins
        if bins and not (bins.has_integer_support and len(bins.labels) <= _MAX_BIN_COUNT):
            raise ValueError(
                f"by={by!r} supports a regressor only for integers in at most {_MAX_BIN_COUNT} bins, because an "
                f"intercept per bin cannot shift a wider distribution, but the model has {len(bins.labels)} bins from "
                f"{bins.edges[0]:.6g} to {bins.edges[-1]:.6g}: omit by, or retrain with recent rows"
            )
        if feature_encoder := getattr(model.estimator, "coding_", None):
            name_lists = [[str(feature.source) for feature in feature_encoder.features], *name_lists]
        self.index = _find_feature(by, feature_count, [names for names in name_lists if names])
        if parse_monotone_signs(monotone_constraints, feature_count)[self.index]:
            raise ValueError(
                f"by={by!r} has a monotone constraint, which an intercept for each of its values would violate: "
                "choose another feature, or omit by"
            )

    @abstractmethod
    def read_values(self, X: Any) -> np.ndarray:
        """Return the feature as the trees see it: with the model's category codes, and NaN where it is missing."""

    @abstractmethod
    def add_tree(self, booster: BoosterT, tree: SegmentTree) -> BoosterT:
        """Return a copy of the logistic or softmax `booster`, with `tree` as an additional round."""


def read_sparse_column(matrix: sparse.csr_matrix, index: int, absent_value: float) -> np.ndarray:
    entries = np.flatnonzero(matrix.indices == index)
    values = np.full(matrix.shape[0], absent_value)
    values[np.searchsorted(matrix.indptr, entries, "right") - 1] = matrix.data[entries]
    return values


def _find_feature(by: str | int, feature_count: int, name_lists: Sequence[Sequence[str]]) -> int:
    if isinstance(by, str):
        for names in name_lists:
            if by in names:
                return names.index(by)
        hint = f"its features are {name_lists[0]!s:.200}" if name_lists else "it has no feature names, so pass an index"
        raise ValueError(f"by={by!r} is not a feature of the model: {hint}")
    if not isinstance(by, Integral) or isinstance(by, bool):
        raise TypeError(f"by must be the name or the index of one feature of the model, got {type(by).__name__}")
    if not 0 <= by < feature_count:
        raise ValueError(f"by must be a feature index from 0 to {feature_count - 1}, got {by}")
    return int(by)
