"""Built-in rules without parameters. The registry, tests and benchmarks discover every class defined here."""

import math
from dataclasses import dataclass

import numpy as np

from boostproper.kernels.common import Derivatives, compute_residual
from boostproper.rules.base import Rule
from boostproper.rules.derivatives import (
    compute_negative_log,
    compute_power_derivatives,
    compute_pseudospherical_derivatives,
)
from boostproper.simd.elementary import evaluate_series, exp_in_range
from boostproper.simd.sums import (
    Values,
    exclusive_cumsum,
    reverse_exclusive_cumsum,
    sum_excluding_self,
    sum_over_classes,
)


@dataclass(frozen=True)
class Log(Rule):
    """Log loss, -ln p, where p is the probability of the true class. The boosters' native objectives minimize it.

    Examples
    --------
    >>> round(Log().score([1, 0], [0.5, 0.5]), 4)
    0.6931
    """

    names = ("log", "logloss", "log_loss")
    convex = multiclass = True

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        return compute_negative_log(p, q), compute_negative_log(q, p)

    def row_weight(self, p: Values, q: Values) -> Values:
        return 1

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return 0

    def class_losses(self, p: Values, q: Values) -> Values:
        return compute_negative_log(p, q)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        return Derivatives(compute_residual(y, p, q), p * q, lambda: p * q)


@dataclass(frozen=True)
class Brier(Rule):
    """The squared error (p - y)². For more than two classes, it is summed over the classes.

    Examples
    --------
    >>> Brier().loss([1, 0], [0.75, 0.75])
    array([0.0625, 0.5625])
    """

    names = ("brier",)
    multiclass = True

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        return q * q, p * p

    def row_weight(self, p: Values, q: Values) -> Values:
        return 2 * p * q

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return q - p

    def class_losses(self, p: Values, q: Values) -> Values:
        return q * q + sum_excluding_self(p * p)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        return compute_power_derivatives(y, p, q, alpha=2)


@dataclass(frozen=True)
class Exponential(Rule):
    """AdaBoost's loss exp(-s·a) on the probability scale: √(q/p), where p is the probability of the true class.

    For K classes, it is the sum of √(p_k/p) over the other classes k.

    Examples
    --------
    >>> Exponential().loss([1, 0], [0.8, 0.8])
    array([0.5, 2. ])
    """

    names = ("exponential", "adaboost")
    convex = multiclass = True

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        root_odds = np.sqrt(p / q)
        return 1 / root_odds, root_odds

    def row_weight(self, p: Values, q: Values) -> Values:
        return 0.5 / np.sqrt(p * q)

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return (p - q) * 0.5

    def class_losses(self, p: Values, q: Values) -> Values:
        root = np.sqrt(p)
        return sum_excluding_self(root) / root

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        root = np.sqrt(p)
        scaled_label = y / root
        other_class_term, true_class_term = (
            root * sum_excluding_self(scaled_label),
            scaled_label * sum_excluding_self(root),
        )
        return Derivatives(
            (other_class_term - true_class_term) * 0.5,
            root * sum_excluding_self(root) * 0.5,
            lambda: (other_class_term + true_class_term) * 0.25,
        )


@dataclass(frozen=True)
class Spherical(Rule):
    """The spherical loss 1 - p/‖p‖₂, where the numerator is the probability of the true class.

    Examples
    --------
    >>> Spherical().loss([1, 0], [4 / 7, 4 / 7])
    array([0.2, 0.4])
    """

    names = ("spherical",)
    multiclass = True

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        norm = np.sqrt(p * p + q * q)
        return q * q / (norm * (norm + p)), p * p / (norm * (norm + q))

    def row_weight(self, p: Values, q: Values) -> Values:
        squared_norm = p * p + q * q
        return p * q / (squared_norm * np.sqrt(squared_norm))

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return (q - p) * (1 + 3 * p * q / (p * p + q * q))

    def class_losses(self, p: Values, q: Values) -> Values:
        norm = np.sqrt(sum_over_classes(p * p))
        return sum_excluding_self(p * p) / (norm * (norm + p))

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        return compute_pseudospherical_derivatives(y, p, alpha=2)


@dataclass(frozen=True)
class Vince(Rule):
    """The binary loss e - (2 - p)·eᵖ for y = 1 and 1 - q·eᵖ for y = 0.

    It is the reward (1 + y - p)·eᵖ, negated and shifted so that a perfect forecast scores zero.

    Examples
    --------
    >>> Vince().loss([1, 0], [0.0, 1.0]).round(4)
    array([0.7183, 1.    ])
    """

    names = ("vince",)

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        # The Taylor series of 1 - (1 - x)·eˣ avoids cancellation near x = 0.
        coefficients = [(n - 1) / math.factorial(n) for n in range(2, 21)]
        return math.e * q * q * evaluate_series(-q, coefficients), p * p * evaluate_series(p, coefficients)

    def row_weight(self, p: Values, q: Values) -> Values:
        return exp_in_range(p) * p * q

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return p * q + q - p


@dataclass(frozen=True)
class RankedProbability(Brier):
    """The ranked probability score for ordered classes: the squared error of the cumulative probabilities.

    For two classes, it equals `Brier`.

    Examples
    --------
    >>> RankedProbability().loss([0, 0], [[0, 1, 0], [0, 0, 1]])
    array([1., 2.])
    """

    names = ("rps",)

    def class_losses(self, p: Values, q: Values) -> Values:
        below, above = exclusive_cumsum(p) + p, reverse_exclusive_cumsum(p)
        return exclusive_cumsum(below**2) + above**2 + reverse_exclusive_cumsum(above**2)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        # Increasing margin k raises the cumulative probability at indices >= k and lowers it at indices < k.
        below, above = exclusive_cumsum(p) + p, reverse_exclusive_cumsum(p)
        cumulative_error = below * reverse_exclusive_cumsum(y) - above * (exclusive_cumsum(y) + y)
        gradient = (
            2
            * p
            * (
                cumulative_error * above
                + reverse_exclusive_cumsum(cumulative_error * above)
                - exclusive_cumsum(cumulative_error * below)
            )
        )
        fisher = 2 * p * p * (above**2 + reverse_exclusive_cumsum(above**2) + exclusive_cumsum(below**2))
        return Derivatives(gradient, fisher, lambda: fisher + (q - p) * gradient)
