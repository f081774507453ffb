"""Parametric rules. Parameters are runtime arguments of the kernels, so changing them causes no recompilation."""

import dataclasses
import math
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
from scipy.special import log_expit

from boostproper.kernels.common import Derivatives
from boostproper.rules.base import Rule
from boostproper.rules.derivatives import (
    compute_negative_log,
    compute_power_derivatives,
    compute_pseudospherical_derivatives,
)
from boostproper.rules.interpolation import PiecewisePolynomial
from boostproper.rules.quadrature import CumulativeIntegral
from boostproper.simd.elementary import evaluate_polynomial
from boostproper.simd.sums import Values, max_over_classes, sum_excluding_self


class Family(Rule):
    """Base class of rules with parameters."""

    def _validate_parameter(self, parameter: str, lower_bound: float, upper_bound: float) -> None:
        value = getattr(self, parameter)
        if not (isinstance(value, Real) and lower_bound < float(value) <= upper_bound):
            raise ValueError(
                f"{self.names[0]} requires {lower_bound:g} < {parameter} <= {upper_bound:g}, got {parameter}={value!r}"
            )
        object.__setattr__(self, parameter, float(value) + 0.0)  # Adding 0.0 converts -0.0 to 0.0.


class WeightDefined(Family):
    """Base class of rules defined by a weight function. Their losses are computed by numerical integration."""

    def log_row_weight(self, log_odds: np.ndarray) -> np.ndarray:
        """Return ln u - `log_unit`."""
        raise NotImplementedError

    @cached_property
    def log_unit(self) -> float:
        """The value of ln u at the maximum of the Fisher hessian."""
        raise NotImplementedError

    @cached_property
    def unit(self) -> float:
        return math.exp(self.log_unit)

    def row_weight(self, p: Values, q: Values) -> Values:
        return np.exp(self.log_row_weight(np.log(p) - np.log(q)))

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        log_odds = np.log(p) - np.log(q)
        positive_integral, negative_integral = self._integrals
        return positive_integral(-log_odds), negative_integral(log_odds)

    @cached_property
    def _integrals(self) -> tuple[PiecewisePolynomial, PiecewisePolynomial]:
        return (
            PiecewisePolynomial(CumulativeIntegral(lambda x: self.log_row_weight(-x) + log_expit(x))),
            PiecewisePolynomial(CumulativeIntegral(lambda x: self.log_row_weight(x) + log_expit(x))),
        )


@dataclasses.dataclass(frozen=True)
class Beta(WeightDefined):
    """The binary rule with weight function p^(a-1)·q^(b-1). Beta(0, 0) is log loss, and Beta(1, 1) is half of Brier.

    Parameters
    ----------
    a, b : float
        Shape parameters in (-1, 400].

    Examples
    --------
    >>> Beta.focused(threshold=0.25, sharpness=4)
    Beta(a=2.0, b=4.0)
    """

    a: float
    b: float
    names = ("beta",)
    examples = ((0.5, 2), (-0.25, -0.5), (3, 7))

    def __post_init__(self) -> None:
        self._validate_parameter("a", -1, 400)  # Above 400, the losses underflow float64.
        self._validate_parameter("b", -1, 400)

    @classmethod
    def focused(cls, threshold: float, sharpness: float) -> Self:
        """Create the beta rule whose weight function has its maximum at a decision threshold.

        Parameters
        ----------
        threshold : float
            The decision threshold, in (0, 1).
        sharpness : float
            A non-negative concentration. Larger values give a narrower peak, and 0 gives a constant weight function.

        Returns
        -------
        Beta
        """
        if not (0 < threshold < 1 and sharpness >= 0):
            raise ValueError(
                "threshold must be in (0, 1) and sharpness must be >= 0, "
                f"got threshold={threshold!r} and sharpness={sharpness!r}"
            )
        return cls(1 + sharpness * threshold, 1 + sharpness * (1 - threshold))

    def log_row_weight(self, log_odds: np.ndarray) -> np.ndarray:
        log_larger = -np.log1p(np.exp(-abs(log_odds)))
        linear_term = self.a * np.minimum(log_odds, 0) - self.b * np.maximum(log_odds, 0)
        return linear_term + (self.a + self.b) * log_larger - self.log_unit

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return self.a * q - self.b * p

    @cached_property
    def convex(self) -> bool:
        return self.a <= 0 and self.b <= 0

    @cached_property
    def log_unit(self) -> float:
        peak = (self.a + 1) / (self.a + self.b + 2)
        return self.a * math.log(peak) + self.b * math.log(1 - peak)


@dataclasses.dataclass(frozen=True)
class Power(Family):
    """The power loss Σ p_k^α + (1 - α·p^(α-1))/(α - 1), where p is the probability of the true class.

    It is halved for two classes. Power(2) is Brier, and the limit α → 1 is log loss (halved for two classes).

    Parameters
    ----------
    alpha : float
        The exponent α, in (1, 50].

    Examples
    --------
    >>> Power(3).loss([1, 0], [0.5, 0.5])
    array([0.1875, 0.1875])
    """

    alpha: float
    names = ("power",)
    examples = ((1.5,), (3,))
    multiclass = True

    def __post_init__(self) -> None:
        self._validate_parameter("alpha", 1, 50)

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        return (self._compute_true_class_term(p, q) + q**self.alpha) / 2, (
            self._compute_true_class_term(q, p) + p**self.alpha
        ) / 2

    def row_weight(self, p: Values, q: Values) -> Values:
        return self.alpha * 0.5 * (p ** (self.alpha - 1) * q + q ** (self.alpha - 1) * p)

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        p_term, q_term = p ** (self.alpha - 1) * q, q ** (self.alpha - 1) * p
        return q - p + (self.alpha - 2) * (p_term * q - q_term * p) / (p_term + q_term)

    def class_losses(self, p: Values, q: Values) -> Values:
        return self._compute_true_class_term(p, q) + sum_excluding_self(p**self.alpha)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        return compute_power_derivatives(y, p, q, self.alpha)

    def _compute_true_class_term(self, p: Values, q: Values) -> Values:
        """Return p^α + (1 - α·p^(α-1))/(α - 1). Near p = 1, a series in ln p avoids cancellation."""
        alpha = self.alpha
        exponent = self.alpha - 1
        log_p = -compute_negative_log(p, q)
        power_minus_one = np.expm1(exponent * log_p)
        coefficients = [alpha * (alpha**n - exponent**n) / math.factorial(n + 1) for n in range(1, 10)]
        return np.where(
            alpha * log_p > -0.1,
            log_p**2 * evaluate_polynomial(log_p, coefficients),
            -power_minus_one / exponent - q * (1 + power_minus_one),
        )


@dataclasses.dataclass(frozen=True)
class Pseudospherical(Family):
    """The loss (1 - (p/‖p‖_α)^(α-1))/(α - 1), where the numerator p is the probability of the true class.

    Pseudospherical(2) is Spherical, and the limit α → 1 is log loss.

    Parameters
    ----------
    alpha : float
        The exponent α, in (1, 50].

    Examples
    --------
    >>> Pseudospherical(2).loss([1, 0], [4 / 7, 4 / 7])
    array([0.2, 0.4])
    """

    alpha: float
    names = ("pseudospherical",)
    examples = ((1.5,), (3,))
    multiclass = True

    def __post_init__(self) -> None:
        self._validate_parameter("alpha", 1, 50)

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        return tuple(self.class_losses(np.array([p, q]), np.array([q, p])))

    def row_weight(self, p: Values, q: Values) -> Values:
        max_p = np.maximum(p, q)
        ratio = np.minimum(p, q) / max_p
        class_weight = ratio ** (self.alpha - 1)
        return class_weight / max_p * (1 + class_weight * ratio) ** (1 / self.alpha - 2)

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        escort = 1 / (1 + (q / p) ** self.alpha)
        return (self.alpha - 1) * (q - p) - (2 * self.alpha - 1) * (escort - p)

    def class_losses(self, p: Values, q: Values) -> Values:
        log_ratio = np.log(p / max_over_classes(p))
        non_max_sum = -max_over_classes(-sum_excluding_self(np.exp(self.alpha * log_ratio)))
        return -np.expm1((self.alpha - 1) * (log_ratio - np.log1p(non_max_sum) / self.alpha)) / (self.alpha - 1)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        return compute_pseudospherical_derivatives(y, p, self.alpha)
