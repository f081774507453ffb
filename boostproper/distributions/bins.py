"""Ordered bins of a numeric target, with a uniform distribution within each bin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.distributions.exposure import ExposureOffset

MAX_ABS_TARGET = 1e300  # Above this, the difference of two targets could overflow.


@dataclass(frozen=True, eq=False)
class Bins:
    """Bin k spans `edges[k]` to `edges[k + 1]`. A zero-width bin is a point mass.

    `inlier_range` is the range of the edges without the outlier bins, or None if there are no outliers.
    `exposure_offset` is set for a model of counts that was trained with an exposure.
    """

    edges: np.ndarray
    inlier_range: tuple[float, float] | None = None
    exposure_offset: ExposureOffset | None = None

    def clip_outliers(self) -> Bins:
        """Return the bins with their edges clipped to `inlier_range`."""
        return self if self.inlier_range is None else Bins(self.edges.clip(*self.inlier_range))

    def to_list(self) -> list[float]:
        """Return the numbers that a model file stores, which `parse_bins` reads."""
        return self.edges.tolist() + (self.exposure_offset.to_list() if self.exposure_offset else [])

    @property
    def labels(self) -> np.ndarray:
        return np.arange(len(self.edges) - 1)

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.edges)

    @cached_property
    def centers(self) -> np.ndarray:
        return self.edges[:-1] + self.widths / 2

    @cached_property
    def has_integer_support(self) -> bool:
        """Whether the support is the integers, which is indicated by distinct half-integer edges."""
        return bool(np.all(self.edges % 1 == 0.5) and self.widths.all())

    def mean(self, p: np.ndarray) -> np.ndarray:
        """Return the mean of each row of `p`, relative to the middle bin since float32 rows sum only roughly to 1."""
        middle = self.centers[len(self.centers) // 2]
        return middle + np.einsum("nk,k->n", p, self.centers - middle)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return the bin index of each value. Out-of-range values map to the first or last bin."""
        index = self.edges.searchsorted(y)
        is_point_mass = np.append(self.widths == 0, [False, False])[index] & (self.edges.take(index, mode="clip") == y)
        return (index - ~is_point_mass).clip(0, len(self.widths) - 1)


def validate_target_values(y: ArrayLike, name: str = "y") -> np.ndarray:
    if (dtype := np.asarray(y).dtype).kind in "cmM":
        raise ValueError(f"{name} must be real numbers, got {dtype}")
    values = validation.to_numeric_array(y, name)
    if values.ndim > 1:
        raise ValueError(f"{name} must have a single column, got shape {values.shape}")
    validation.raise_if_any(~np.isfinite(values), values, f"{name} must not contain NaN or infinity")
    validation.raise_if_any(abs(values) > MAX_ABS_TARGET, values, f"{name} must lie within ±{MAX_ABS_TARGET:g}")
    return values


def parse_bins(values: Sequence[Any], bin_count: int) -> Bins | None:
    """Return None unless `values` has the length of `Bins.to_list` for `bin_count` bins."""
    edges, rest = values[: bin_count + 1], values[bin_count + 1 :]
    if len(edges) <= bin_count or len(rest) not in (0, 2 * bin_count + 3):
        return None
    return Bins(np.array(edges, float), exposure_offset=ExposureOffset.from_list(rest) if rest else None)
