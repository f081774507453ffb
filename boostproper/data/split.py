"""Rows of features with their labels, before any booster has binned them."""

from typing import Any, NamedTuple


class DataSplit(NamedTuple):
    """Row-aligned arrays or tables. `X` has any type that the booster accepts."""

    X: Any
    y: Any
    weight: Any = None
    base_margin: Any = None
    target_values: Any = None  # The numeric target, when `y` holds its bin indices.
    exposure: Any = None  # The caller's, until a regressor converts it to a feature and to base margins.
