"""Scales a rule so that a booster's regularization has the same strength as under log loss."""

import math

import numpy as np

from boostproper.compute.compilation import cache_by_rule
from boostproper.kernels.common import MAX_ABS_MARGIN
from boostproper.rules.base import Rule
from boostproper.tasks.targets import ABSENT_PRIOR, Targets

MAX_RELATIVE_HESSIAN = 1e6
MAX_TOTAL_WEIGHT = 1e18
MIN_MARGIN_BOUND = 5
TIE_BREAKING_LOG_WEIGHT = 0.1  # The weight of log loss that is added to a rule that is not strictly proper.
MIN_RELATIVE_HESSIAN = 0.02
RARE_CLASS_LOG_WEIGHT = 0.1


@cache_by_rule
def compute_normalization(rule: Rule, prior: tuple[float, ...]) -> tuple[float, float]:
    """Return the scale at which the Fisher hessian equals that of log loss at `prior`, and the log loss weight to add.

    The scale is in multiples of `rule.unit`. If the rule is nearly flat at the prior, the scale is capped and log loss
    supplies the remaining hessian. The sum is still proper, and training does not stall.
    """
    probabilities = np.array(prior)
    relative_hessian = (
        _compute_fisher_hessian(rule, np.log(probabilities)[None]).sum() / (probabilities * (1 - probabilities)).sum()
    )
    max_scale = MAX_RELATIVE_HESSIAN / _compute_max_relative_hessian(rule.for_two_classes)
    rule_weight = 1.0 if rule.is_strict else 1 - TIE_BREAKING_LOG_WEIGHT
    return (
        (rule_weight / relative_hessian, 1 - rule_weight)
        if relative_hessian * max_scale >= rule_weight
        else (max_scale, 1 - relative_hessian * max_scale)
    )


@cache_by_rule
def compute_rare_class_log_weight(rule: Rule, prior: tuple[float, ...]) -> float:
    """Return the extra log loss weight that shared trees need if the rule is nearly flat at a class's base rate.

    A tree per class follows that class's gradient at any magnitude. In a shared tree, the other classes dominate it.
    """
    probabilities = np.array(prior)
    scale, log_loss_weight = compute_normalization(rule, prior)
    relative_hessian = (
        scale * _compute_fisher_hessian(rule, np.log(probabilities)[None])[0] / (probabilities * (1 - probabilities))
        + log_loss_weight
    )
    return RARE_CLASS_LOG_WEIGHT * max(
        0.0, 1 - float(relative_hessian[probabilities > ABSENT_PRIOR].min()) / MIN_RELATIVE_HESSIAN
    )


def compute_gradient_limit(rule: Rule, targets: Targets) -> float:
    """Return the clipping threshold for a weighted gradient, in multiples of `rule.unit`, or inf if it is bounded.

    A fit to n rows does not assign an observed label a probability below about 1/n. A larger error comes from the
    initial margin, and that row's hessian would outweigh those of all the other rows.
    """
    rule = rule.for_two_classes
    if _compute_max_gradient(rule, MIN_MARGIN_BOUND) == math.inf:
        return math.inf
    max_weight = 1.0 if targets.weight is None else float(targets.weight.max(initial=0)) or targets.total
    margin_bound = max(math.ceil(math.log(targets.total / max_weight)), MIN_MARGIN_BOUND)
    return _compute_max_gradient(rule, margin_bound) * max_weight * math.sqrt(targets.task.classes / 2)


def compute_weight_scale(total_weight: float) -> float:
    """Return a factor that keeps huge weights from overflowing float32. Regularization is negligible at that scale."""
    return min(1.0, MAX_TOTAL_WEIGHT / total_weight)


@cache_by_rule
def _compute_max_gradient(rule: Rule, margin_bound: int) -> float:
    max_within_bound, max_overall = (
        max(abs(rule.grad_hess(y, np.linspace(-bound, bound, 161), "fisher")[0]).max() for y in (0, 1))
        for bound in (margin_bound, MAX_ABS_MARGIN)
    )
    return max_within_bound / rule.unit if max_overall > 2 * max_within_bound else math.inf


@cache_by_rule
def _compute_max_relative_hessian(rule: Rule) -> float:
    """Return the rule's largest Fisher hessian, divided by the largest of log loss."""
    return 4 * _compute_fisher_hessian(rule, np.linspace(-10, 10, 401)).max()


def _compute_fisher_hessian(rule: Rule, margin: np.ndarray) -> np.ndarray:
    return rule.grad_hess(0, margin, "fisher")[1] / rule.unit
