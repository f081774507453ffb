"""Formulas shared by several rules."""

from collections.abc import Callable

import numpy as np

from boostproper.kernels.common import Derivatives, compute_residual
from boostproper.simd.sums import Values, max_over_classes, sum_excluding_self, sum_over_classes


def compute_negative_log(p: Values, q: Values) -> Values:
    """Return -ln p. The first term corrects the rounding error of p when q is tiny."""
    return (q - (1 - p)) - np.log(p)


def compute_binary_derivatives(
    y: Values, p: Values, q: Values, u: Values, compute_slope: Callable[[], Values]
) -> Derivatives:
    """Return the derivatives of a smooth binary rule, whose gradient is that of log loss times the row weight `u`."""
    gradient, fisher = u * compute_residual(y, p, q), u * p * q
    return Derivatives(gradient, fisher, lambda: fisher + compute_slope() * gradient)


def compute_separable_derivatives(
    y: Values, p: Values, q: Values, class_weight: Values, compute_slope: Callable[[], Values]
) -> Derivatives:
    """Return the softmax derivatives of a binary rule summed over the classes.

    `class_weight` is the binary rule's w·p, and `compute_slope` returns its `row_weight_slope`.
    """
    class_gradient = class_weight * compute_residual(y, p, q)
    other_class_gradient = sum_excluding_self(class_gradient)
    fisher = q * (q * class_weight) * p + p * (p * sum_excluding_self(class_weight * p))

    def compute_exact_hessian() -> Values:
        slope_value = compute_slope()
        return (
            fisher
            + slope_value * q * class_gradient
            + p * (p * sum_excluding_self((slope_value + p) / q * class_gradient) - q * other_class_gradient)
        )

    return Derivatives(q * class_gradient - p * other_class_gradient, fisher, compute_exact_hessian)


def compute_power_derivatives(y: Values, p: Values, q: Values, alpha: Values) -> Derivatives:
    return compute_separable_derivatives(y, p, q, alpha * p ** (alpha - 1), lambda: (alpha - 1) * q - p)


def compute_pseudospherical_derivatives(y: Values, p: Values, alpha: Values) -> Derivatives:
    max_p = max_over_classes(p)
    ratio = p * (1 / max_p)  # Without this scaling, a high power of p could underflow in every class.
    class_weight = ratio ** (alpha - 1)
    power_sum = sum_over_classes(class_weight * ratio)
    norm = power_sum ** (1 / alpha)
    escort = class_weight * ratio * (1 / power_sum)  # The escort distribution, softmax(alpha·margin).
    escort_complement = sum_excluding_self(class_weight * ratio) * (1 / power_sum)
    reward = y * class_weight * (norm / power_sum)
    other_reward = sum_excluding_self(reward)
    return Derivatives(
        escort * other_reward - escort_complement * reward,
        max_p * norm * escort * escort_complement,
        lambda: (
            alpha * escort * escort_complement * (reward + other_reward)
            - (alpha - 1) * (escort * escort * other_reward + escort_complement * escort_complement * reward)
        ),
    )
