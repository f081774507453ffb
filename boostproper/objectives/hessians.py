"""Formulas that convert a rule's derivatives to the gradient and the positive hessian that a booster receives."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from boostproper.compute.compilation import cache_by_rule, make_kernel_argument
from boostproper.kernels.common import Derivatives, compute_residual
from boostproper.kernels.protocols import SupportsGradients
from boostproper.kernels.table import CLASS_TABLE_RANGE, look_up_by_class, look_up_nonnegative, tabulate
from boostproper.rules.base import Rule
from boostproper.rules.builtin import Exponential, Log
from boostproper.rules.derivatives import compute_binary_derivatives, compute_separable_derivatives
from boostproper.rules.families import Family
from boostproper.rules.one_vs_rest import OneVsRest
from boostproper.simd.elementary import exp_in_range
from boostproper.simd.sums import Values
from boostproper.tasks import Task


def compute_damped_hessian(derivatives: Derivatives, max_step: float) -> Values:
    """Return the Fisher hessian, floored to limit the step. It vanishes faster than the gradient for large errors."""
    return np.maximum(derivatives.fisher, abs(derivatives.gradient) * (1 / max_step))


@dataclass(frozen=True)
class GradientFormula:
    """Uses the rule's formulas directly. The hessian of a non-convex loss is damped, since Newton steps diverge."""

    rule: Any  # A `Rule` or an object with its traced methods, as `make_kernel_argument` returns.
    max_class_step: ClassVar[float] = 1.0  # Chosen by validation error: see docs/training.md.

    def compute_binary_derivatives(
        self, y: Values, log_odds: Values, p: Values, q: Values, scale: Values
    ) -> tuple[Values, Values]:
        rule = self.rule
        derivatives = compute_binary_derivatives(
            y, p, q, scale * rule.row_weight(p, q), lambda: rule.row_weight_slope(p, q)
        )
        return derivatives.gradient, derivatives.exact() if rule.convex else compute_damped_hessian(
            derivatives, max_step=4
        )

    def compute_class_derivatives(self, y: Values, p: Values, q: Values, scale: Values) -> tuple[Values, Values]:
        derivatives = self.rule.class_derivatives(y, p, q)
        return scale * derivatives.gradient, scale * compute_damped_hessian(derivatives, self.max_class_step)


class LogFormula(GradientFormula):
    def compute_class_derivatives(self, y: Values, p: Values, q: Values, scale: Values) -> tuple[Values, Values]:
        # Undamped, as in the built-in objectives.
        return scale * compute_residual(y, p, q), scale * p * q


class ExponentialFormula(GradientFormula):
    max_class_step = 4.0

    def compute_binary_derivatives(
        self, y: Values, log_odds: Values, p: Values, q: Values, scale: Values
    ) -> tuple[Values, Values]:
        # Computing this from the log-odds avoids a square root.
        sqrt_odds = exp_in_range(log_odds * 0.5)
        positive_term, negative_term = y / sqrt_odds, (1 - y) * sqrt_odds
        return (negative_term - positive_term) * (scale * 0.5), (negative_term + positive_term) * (scale * 0.25)


@dataclass(frozen=True)
class TableFormula:
    """Reads the row weight from a table, which is faster than computing powers and compiles once for all parameters."""

    table: np.ndarray
    convex: float

    def compute_binary_derivatives(
        self, y: Values, log_odds: Values, p: Values, q: Values, scale: Values
    ) -> tuple[Values, Values]:
        u, u_slope = look_up_nonnegative(self.table, log_odds)
        derivatives = compute_binary_derivatives(y, p, q, scale * u, lambda: u_slope / np.maximum(u, 1e-30))
        return derivatives.gradient, np.where(
            self.convex > 0, derivatives.exact(), compute_damped_hessian(derivatives, max_step=4)
        )


@dataclass(frozen=True)
class OneVsRestTable:
    """Replaces a `OneVsRest` rule in a kernel, with the binary rule's row weight in a table."""

    table: np.ndarray

    @classmethod
    def from_rule(cls, rule: Rule) -> OneVsRestTable:
        # A larger weight could overflow float32 once it is divided by q.
        return cls(tabulate(lambda p, q: np.minimum(rule.row_weight(p, q) + 0 * p, 1e11), CLASS_TABLE_RANGE))

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        return compute_separable_derivatives(
            y, p, q, (look_up_by_class(self.table, p, q) / q).materialize(), lambda: None
        )


@cache_by_rule
def get_gradient_formula(rule: Rule, task: Task) -> SupportsGradients:
    rule = rule.for_two_classes if task.classes == 2 else rule
    if isinstance(rule, OneVsRest):
        return GradientFormula(OneVsRestTable.from_rule(rule))
    if isinstance(rule, Family) and task.classes == 2:
        return TableFormula(tabulate(rule.row_weight), float(rule.convex))
    formula_types: dict[type, type[GradientFormula]] = {Log: LogFormula, Exponential: ExponentialFormula}
    curvature: Literal["exact", "fisher"] = "exact" if rule.convex and task.classes == 2 else "fisher"
    return formula_types.get(type(rule), GradientFormula)(
        make_kernel_argument(rule, task, lambda y, margin: rule.grad_hess(y, margin, curvature))
    )
