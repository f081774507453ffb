"""The margins through which an exposure shifts the distribution of a count.

If a count is negative binomial with size r and mean μ·e, the log-probability of the value k depends on the exposure e
through k·log(e / (1 + e·μ/r)). Poisson counts are the limit of an infinite r.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from boostproper import validation
from boostproper.data.columns import append_column
from boostproper.device_arrays import to_host

EXPOSURE_FEATURE = "boostproper_exposure"
_MAX_EVALUATION_RATIO = 10
_MIN_CORRECTED_SATURATION = 0.6  # Stored models depend on this value.
_EXPOSURE_RANGE = 1e-30, 1e30  # The boosters read the exposure as a float32 feature.


@dataclass(frozen=True, eq=False)
class ExposureOffset:
    """Bin k has the base margin `intercepts[k] + slopes[k] * log(e / (e + half_saturation))` at the exposure e.

    `min_exposure` and `max_exposure` are the range of the training rows.
    """

    intercepts: np.ndarray
    slopes: np.ndarray
    half_saturation: float
    min_exposure: float
    max_exposure: float

    @classmethod
    def from_list(cls, values: Sequence[float]) -> Self:
        intercepts, slopes = np.array(values[:-3], float).reshape(2, -1)
        return cls(intercepts, slopes, *map(float, values[-3:]))

    def to_list(self) -> list[float]:
        """Return the numbers that a model file stores."""
        scalars = self.half_saturation, self.min_exposure, self.max_exposure
        return np.concatenate([self.intercepts, self.slopes, scalars]).tolist()

    @property
    def needs_correction(self) -> bool:
        """Whether trees may split on exposure. Near the Poisson limit the offset is exact, so splits add noise."""
        return self.max_exposure > _MIN_CORRECTED_SATURATION * self.half_saturation

    def compute_margins(self, exposure: np.ndarray) -> np.ndarray:
        """Return float32 base margins of shape (n, K)."""
        margin = np.multiply.outer(-np.log1p(self.half_saturation / exposure), self.slopes, dtype=np.float32)
        margin += self.intercepts.astype(np.float32)
        return margin

    def extrapolate(self, margin: np.ndarray, ratio: np.ndarray, centers: np.ndarray, truncate: bool) -> np.ndarray:
        """Shift `margin` in place, so that each row's mean over the bins' `centers` is multiplied by its `ratio`."""
        low, high = self.slopes[[0, -1]]
        if not len(rows := np.flatnonzero(ratio != 1)) or low == high:
            return margin
        means = np.full(len(margin), low)
        means[rows] = softmax(margin[rows], axis=1) @ centers * ratio[rows]
        validation.raise_if_any(
            np.where(ratio > 1, means > high, means < low) & (not truncate),
            means,
            f"the bins cover only the training counts, so a distribution's mean must lie in [{low:.6g}, {high:.6g}]",
            f", whose exposure is outside the training range [{self.min_exposure:.6g}, {self.max_exposure:.6g}]. Check "
            "the unit of exposure, call predict for the mean, or pass truncate=True for the nearest distribution",
        )
        targets = means[rows].clip(low + 1e-12 * (high - low), high - 1e-3 * (high - low))
        margin[rows] += np.outer(_solve_tilts(margin[rows], self.slopes, centers, targets), self.slopes)
        return margin


class BoosterInputs(NamedTuple):
    """`ratio` is each row's exposure over the one that `X` and `base_margin` encode."""

    X: Any
    base_margin: Any = None
    ratio: Any = 1.0


def encode_exposure(
    offset: ExposureOffset | None, X: Any, exposure: Any, name: str = "exposure", is_clipped: bool = True
) -> BoosterInputs:
    """Convert `exposure` to base margins, and to a last feature with which the trees can correct them.

    With `is_clipped`, it is first clipped to the training range, since the trees cannot correct them beyond it.
    """
    if offset is None and exposure is None:
        return BoosterInputs(X)
    if offset is None:
        raise ValueError(f"{name} was given, but the model is trained without exposure")
    if exposure is None:
        raise ValueError(
            f"{name} is missing, and the model is trained with exposure: pass one value per row, or 1 for the rate. "
            'In cross-validation, enable scikit-learn\'s metadata routing, and score with boostproper.scorer("crps")'
        )
    validation.check_consistent_index(features=X, exposures=exposure)
    encoded = values = validate_exposure(exposure, np.shape(X)[0], name)
    if is_clipped:
        encoded = values.clip(offset.min_exposure, offset.max_exposure)
    else:
        limit = f"{_MAX_EVALUATION_RATIO} times the largest in training, {offset.max_exposure:.6g}"
        is_too_large = values > _MAX_EVALUATION_RATIO * offset.max_exposure
        validation.raise_if_any(is_too_large, values, f"{name} must not exceed {limit}", ". Check its unit")
    X = append_column(X, EXPOSURE_FEATURE, encoded.astype(np.float32) * offset.needs_correction)
    return BoosterInputs(X, offset.compute_margins(encoded), values / encoded)


def validate_exposure(values: ArrayLike, row_count: int, name: str = "exposure") -> np.ndarray:
    """Return an array of shape (row_count,). A scalar applies to every row."""
    if (dtype := np.asarray(to_host(values)).dtype).kind in "cmM":
        raise ValueError(f"{name} must be real numbers, got {dtype}: divide a duration by its unit of time")
    exposure = validation.to_numeric_array(values, name)
    if exposure.shape not in ((), (row_count,)):
        raise ValueError(
            f"{name} must be a number or have one for each of {row_count} rows, got shape {exposure.shape}"
        )
    hint = ". Leave out the rows that were not observed"
    validation.raise_if_any(~(exposure > 0), exposure, f"{name} must be positive", hint)
    low, high = _EXPOSURE_RANGE
    validation.raise_if_any((exposure < low) | (exposure > high), exposure, f"{name} must lie in [{low:g}, {high:g}]")
    return np.broadcast_to(exposure, row_count)


def validate_counts(values: np.ndarray) -> None:
    validation.raise_if_any(
        (values < 0) | (values % 1 != 0),
        values,
        "with exposure, y must be counts",
        ". For an amount, make the exposure a column of X instead",
    )


def _solve_tilts(margin: np.ndarray, slopes: np.ndarray, centers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return for each row the t at which `margin + t * slopes` has the mean in `targets`."""
    from scipy.optimize import elementwise

    def compute_error(tilt: np.ndarray, rows: np.ndarray) -> np.ndarray:
        mean = softmax(margin[rows] + np.outer(tilt, slopes), axis=1) @ centers
        return (mean - targets[rows]) / (mean + targets[rows])

    step, arguments = 1 / np.ptp(slopes), (np.arange(len(margin)),)
    bracket = elementwise.bracket_root(compute_error, -step, step, factor=8, args=arguments).bracket
    return elementwise.find_root(compute_error, bracket, args=arguments, tolerances={"fatol": 1e-7}).x
