"""A sampled margin loss φ(s·a), for training on the scale of its link instead of the log-odds."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from boostproper.kernels.common import margin_to_position, position_to_margin
from boostproper.rules.numerical import GRID, ArrayFunction

_MAX_RELATIVE_CHANGE = (
    # The loss is extrapolated linearly where it overflows, or differs from φ(0) by more than this multiple of its
    # decrease near 0.
    1e6
)


@dataclass(frozen=True)
class MarginLoss:
    """Samples of φ at the positions in GRID, shifted to a minimum of 0. `slope` is d(log-odds)/d(margin) at 0."""

    slope: float
    samples: bytes = field(repr=False)

    @classmethod
    def from_function(cls, function: ArrayFunction, slope: float) -> MarginLoss:
        margin = position_to_margin(GRID, slope)
        middle = len(GRID) // 2
        with np.errstate(all="ignore"):
            values = np.array(function(margin))
            is_out_of_range = ~(
                abs(values - values[middle]) < _MAX_RELATIVE_CHANGE * (values[middle - 32] - values[middle])
            )
        for side in (slice(middle, None), slice(middle, None, -1)):
            side_margin, side_loss = margin[side], values[side]
            if last_index := max(int(is_out_of_range[side].argmax()) - 1, 0):
                end_slope = (side_loss[last_index] - side_loss[last_index - 1]) / (
                    side_margin[last_index] - side_margin[last_index - 1]
                )
                side_loss[last_index:] = side_loss[last_index] + end_slope * (
                    side_margin[last_index:] - side_margin[last_index]
                )
        min_loss = CubicSpline(GRID, values)(np.linspace(0, GRID[-1], 64 * middle)).min()
        return cls(slope, (values - min_loss).astype("<f8").tobytes())

    def __call__(self, margin: np.ndarray, order: int = 0) -> np.ndarray:
        """Return the loss (`order` 0), or its first or second derivative with respect to the margin."""
        position = margin_to_position(margin, self.slope)
        if order == 0:
            return self._spline(position)
        position_slope = self.compute_position_slope(position)
        first_derivative = self._spline(position, 1)
        return (
            first_derivative * position_slope
            if order == 1
            else (self._spline(position, 2) - first_derivative * np.tanh(position / 2) / 2) * position_slope**2
        )

    def compute_position_slope(self, position: np.ndarray) -> np.ndarray:
        """Return d(position)/d(margin)."""
        return self.slope / np.cosh(position / 2)

    @cached_property
    def convex(self) -> bool:
        slopes = np.diff(np.frombuffer(self.samples, "<f8")) / np.diff(position_to_margin(GRID, self.slope))
        return bool(np.all(np.diff(slopes) > -1e-6 * abs(slopes[len(slopes) // 2])))

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(GRID, np.frombuffer(self.samples, "<f8"))

    def __reduce__(self) -> tuple[type[MarginLoss], tuple[float, bytes]]:
        return MarginLoss, (self.slope, self.samples)
