"""A rule's weighted derivatives for K margins per row: under a softmax, or with K independent log-odds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from boostproper.kernels import binary, multiclass
from boostproper.kernels.common import RowDerivatives, postprocess_derivatives
from boostproper.kernels.protocols import SupportsBinaryGradients, SupportsClassGradients, SupportsGradients
from boostproper.simd.per_class import ClassBlock, sum_terms_over_classes
from boostproper.simd.sums import Values


class GradientParameters(NamedTuple):
    """Describes the loss scale·rule + log_loss_weight·log loss, at the log-odds slope·margin + intercept.

    For multi-label targets, `scale`, `log_loss_weight` and `limit` have one value per label. None omits a term.
    """

    rule_formula: SupportsGradients
    slope: float
    intercept: np.ndarray | None
    scale: float | np.ndarray
    log_loss_weight: float | np.ndarray | None
    hessian_factor: float
    limit: float | np.ndarray | None


@dataclass(frozen=True)
class ColumnFormula[RuleFormula](ABC):
    """`GradientParameters` with a slope of 1, as the argument of a kernel over K columns."""

    rule_formula: RuleFormula
    intercept: Values
    scale: Values
    log_loss_weight: Values
    hessian_factor: Values
    limit: Values

    @abstractmethod
    def compute_derivatives(self, classes: ClassBlock, margin: Values, y: Values, weight: Values) -> RowDerivatives: ...

    @abstractmethod
    def project(self, derivatives: RowDerivatives, direction: Values) -> Sequence[Values]:
        """Return the first and second derivatives along `direction`."""

    def add_intercept(self, classes: ClassBlock, margin: Values) -> Values:
        return margin if self.intercept is None else margin + classes.broadcast(self.intercept)


class SoftmaxFormula(ColumnFormula[SupportsClassGradients]):
    def compute_derivatives(self, classes: ClassBlock, margin: Values, y: Values, weight: Values) -> RowDerivatives:
        _, p, q = multiclass.compute_softmax(self.add_intercept(classes, margin))
        g, h = self.rule_formula.compute_class_derivatives(y, p, q, self.scale)
        g, h = postprocess_derivatives(g, h, y, p, q, weight, self.log_loss_weight, self.hessian_factor, self.limit)
        return RowDerivatives(g, h, p, q)

    def project(self, derivatives: RowDerivatives, direction: Values) -> Sequence[Values]:
        # The second derivative of log loss along `direction` is the variance of `direction` under p.
        g, h, p, q = derivatives
        gradient, hessian_trace, log_loss_trace, mean, mean_square = sum_terms_over_classes(
            g * direction, h, p * q, p * direction, p * direction**2
        )
        return gradient, self.compute_hessian_ratio(hessian_trace, log_loss_trace) * (mean_square - mean * mean)

    @staticmethod
    def compute_hessian_ratio(hessian_trace: Values, log_loss_trace: Values) -> Values:
        """The denominator has a floor, since below it the variance that the ratio scales is mostly rounding error."""
        return hessian_trace / np.maximum(log_loss_trace, 1e-4)


class MultiLabelFormula(ColumnFormula[SupportsBinaryGradients]):
    def compute_derivatives(self, classes: ClassBlock, margin: Values, y: Values, weight: Values) -> RowDerivatives:
        def compute_label_derivatives(
            log_odds: Values, y: Values, weight: Values, scale: Values, log_loss_weight: Values, limit: Values
        ) -> RowDerivatives:
            return binary.compute_row_derivatives(
                self.rule_formula, log_odds, y, weight, scale, log_loss_weight, self.hessian_factor, limit
            )

        factors = [None if x is None else classes.broadcast(x) for x in (self.scale, self.log_loss_weight, self.limit)]
        derivatives = y.map(compute_label_derivatives, self.add_intercept(classes, margin), y, weight, *factors)
        return RowDerivatives(*(derivatives.map(itemgetter(index), derivatives) for index in range(4)))

    def project(self, derivatives: RowDerivatives, direction: Values) -> Sequence[Values]:
        return sum_terms_over_classes(derivatives.g * direction, derivatives.h * direction**2)


def make_column_formula(parameters: GradientParameters, is_multi_label: bool) -> ColumnFormula[Any]:
    formula_type: type[ColumnFormula[Any]] = MultiLabelFormula if is_multi_label else SoftmaxFormula
    rule_formula, _, *fields = parameters
    return formula_type(rule_formula, *fields)
