"""Weighted mean losses on a dataset, computed by the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.compute.backend import ComputeBackend, WeightedLabels
from boostproper.compute.compilation import cache_by_rule, make_kernel_argument
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.device_arrays import multiply_columns, to_host
from boostproper.distributions.crps import Crps
from boostproper.kernels.common import LOSS_CAP, MAX_ABS_MARGIN, MAX_MARGIN_GAP
from boostproper.kernels.protocols import SupportsLosses
from boostproper.kernels.table import CLASS_TABLE_RANGE, look_up_by_class, look_up_nonnegative, tabulate
from boostproper.rules.base import Rule, compute_weighted_mean
from boostproper.rules.builtin import Exponential, Log
from boostproper.rules.clipping import clip_probabilities
from boostproper.rules.derivatives import compute_negative_log
from boostproper.rules.families import Family
from boostproper.rules.one_vs_rest import OneVsRest
from boostproper.simd.elementary import exp_in_range, log1p_in_range
from boostproper.simd.sums import Values, sum_excluding_self
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets, return_local_sums

_ZEROS = np.zeros(validation.MAX_CLASSES)

type Slope = float | np.ndarray  # An array, with one value per label, only for multi-label targets.
type BoundLosses = Callable[[ArrayLike, Slope, np.ndarray], list[float]]


@dataclass(frozen=True)
class CappedLog(Log):
    """Log loss as the boosters report it: capped per row, so that one divergent leaf cannot decide early stopping."""

    cap: float = LOSS_CAP

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        return self.class_losses(p, q), self.class_losses(q, p)

    def class_losses(self, p: Values, q: Values) -> Values:
        return np.minimum(compute_negative_log(p, q), self.cap)


@dataclass(frozen=True)
class RuleLosses:
    """Implements `SupportsLosses` with the rule's formulas."""

    rule: Any  # A `Rule` or an object with its traced methods, as `make_kernel_argument` returns.
    is_capped: ClassVar[bool] = False

    def compute_binary_losses(self, log_odds: Values, p: Values, q: Values) -> tuple[Values, Values]:
        return self.rule.partial_losses(p, q)

    def compute_class_losses(self, p: Values, q: Values) -> Values:
        return self.rule.class_losses(p, q)


class LogLosses(RuleLosses):
    def compute_binary_losses(self, log_odds: Values, p: Values, q: Values) -> tuple[Values, Values]:
        # Computed from the log-odds, both losses share one logarithm.
        common_term = log1p_in_range(exp_in_range(-abs(log_odds)))
        return common_term + np.maximum(-log_odds, 0), common_term + np.maximum(log_odds, 0)


class CappedLogLosses(LogLosses):
    is_capped = True

    def compute_binary_losses(self, log_odds: Values, p: Values, q: Values) -> tuple[Values, Values]:
        return super().compute_binary_losses(np.clip(log_odds, -self.rule.cap, self.rule.cap), p, q)


class ExponentialLosses(RuleLosses):
    def compute_binary_losses(self, log_odds: Values, p: Values, q: Values) -> tuple[Values, Values]:
        sqrt_odds = exp_in_range(log_odds * 0.5)
        return 1 / sqrt_odds, sqrt_odds


@dataclass(frozen=True)
class TableLosses:
    if_one: np.ndarray
    if_zero: np.ndarray
    is_capped: ClassVar[bool] = False

    def compute_binary_losses(self, log_odds: Values, p: Values, q: Values) -> tuple[Values, Values]:
        return look_up_nonnegative(self.if_one, log_odds)[0], look_up_nonnegative(self.if_zero, log_odds)[0]

    def compute_class_losses(self, p: Values, q: Values) -> Values:
        """Return the one-vs-rest loss: the outcome's loss as a positive, plus the other classes' as negatives."""
        return look_up_by_class(self.if_one, p, q) + sum_excluding_self(
            look_up_by_class(self.if_zero, p, q).materialize()
        )


@cache_by_rule
def get_loss_formula(rule: Rule, task: Task) -> SupportsLosses:
    rule.require_classes(task.classes)
    rule = rule.for_two_classes if task.classes == 2 else rule
    if isinstance(rule, OneVsRest):
        return TableLosses(*tabulate(rule.partial_losses, CLASS_TABLE_RANGE))
    if isinstance(rule, Family) and task.classes == 2:
        return TableLosses(*tabulate(rule.partial_losses))
    formula_types: dict[type, type[RuleLosses]] = {
        Log: LogLosses,
        CappedLog: CappedLogLosses,
        Exponential: ExponentialLosses,
    }
    return formula_types.get(type(rule), RuleLosses)(make_kernel_argument(rule, task, rule.margin_loss))


class _BoundRules:
    """The mean losses of several rules on one dataset, from a fused kernel."""

    def __init__(self, rules: Sequence[Rule], targets: Targets, compute: ComputeBackend, is_probability: bool) -> None:
        self.load_predictions = compute.bind_margin_loader(targets)
        self.is_multi_label = targets.task.is_multi_label
        self.targets = targets = targets.by_cell if self.is_multi_label else targets
        self.rules = rules
        self.compute = compute
        self.is_probability = is_probability
        self.formulas = [get_loss_formula(rule, targets.task) for rule in rules]
        self.units = [rule.unit for rule in rules]
        self.labels = WeightedLabels(targets.label, targets.weight, 1 / targets.total)
        self.kernel = compute.bind_losses(self.formulas, targets.task, self.labels, is_probability)

    def compute_losses(self, prediction: ArrayLike, slope: Slope = 1.0, shift: np.ndarray | None = None) -> list[float]:
        prediction = self.load_predictions(prediction)
        if self.is_multi_label:
            prediction, slope, shift = _transform_cells(prediction, slope, shift), 1.0, None
        if shift is None:
            shift = _ZEROS[: self.targets.task.columns]
        task = self.targets.task
        if task.columns == 2:
            prediction = (task.reduce_probabilities if self.is_probability else task.reduce_margins)(prediction)
            shift = task.reduce_margins(shift)
        results = self.kernel(prediction, float(slope), shift)
        losses = [
            self._recompute_loss(index, to_host(prediction), slope, shift)
            if results[2 * index + 1]
            else results[2 * index] * unit
            for index, unit in enumerate(self.units)
        ]
        if self.targets.allreduce_sum is return_local_sums:
            return losses
        return self.targets.allreduce_sum(np.array(losses)).tolist()

    def _recompute_loss(self, index: int, prediction: np.ndarray, slope: Slope, shift: np.ndarray) -> float:
        """Score the rows near the kernels' clipping limits in float64, and the other rows with the kernel."""
        rule = self.rules[index]
        task = self.targets.task
        label, weight, weight_scale = self.labels
        if self.is_probability:
            values = validation.validate_probabilities(prediction, hint='. If these are margins, use on="margin"')
        else:
            with np.errstate(over="ignore"):
                values = slope * validation.validate_margins(prediction) + shift
        is_clipped = _find_clipped_rows(values, self.is_probability)
        unclipped = WeightedLabels(label[~is_clipped], None if weight is None else weight[~is_clipped], weight_scale)
        kernel = self.compute.bind_losses([self.formulas[index]], task, unclipped, self.is_probability)
        loss = kernel(prediction[~is_clipped], float(slope), shift)[0] * rule.unit
        clipped_weight = np.ones(is_clipped.sum()) if weight is None else weight[is_clipped].astype(float)
        if clipped_weight.any():
            if self.is_probability:
                exact = rule.loss(label[is_clipped], clip_probabilities(rule, prediction[is_clipped]))
            else:
                exact = rule.margin_loss(label[is_clipped], values[is_clipped])
            loss += compute_weighted_mean(exact, clipped_weight) * float(clipped_weight.sum()) / self.targets.total
        return float(loss)


def _transform_cells(margin: np.ndarray, slope: Slope, shift: np.ndarray | None) -> np.ndarray:
    """Return slope·margin + shift, flattened in the order of `Targets.by_cell`."""
    if np.any(slope != 1):
        margin = multiply_columns(margin, slope)
    if shift is not None and shift.any():
        margin = np.add(margin, np.asarray(shift, like=margin), out=np.empty(margin.shape, like=margin))
    return margin.reshape(-1)


def _find_clipped_rows(values: np.ndarray, is_probability: bool) -> np.ndarray:
    """Return a mask of the rows that are within 1 of the margin at which the kernels clip, or beyond it."""
    if values.ndim == 1 and is_probability:
        return np.minimum(values, 1 - values) < np.exp(1 - MAX_ABS_MARGIN)
    if values.ndim == 1:
        return abs(values) > MAX_ABS_MARGIN - 1
    if is_probability:
        return values.min(axis=1) < np.exp(1 - MAX_MARGIN_GAP)
    return values.min(axis=1) <= values.max(axis=1) - (MAX_MARGIN_GAP - 1)


def bind_losses(
    losses: Sequence[Rule | Crps], targets: Targets, compute: ComputeBackend, target_values: np.ndarray | None = None
) -> BoundLosses:
    """Return a function of (margin, slope, shift) that gives the weighted mean of each of `losses`, in order.

    The log-odds are slope·margin + shift, where `shift` is a float array with one value per column. Up to three rules
    share one pass over the margins. A `Crps` needs the numeric `target_values`, and takes a separate pass.
    """
    rules = [loss for loss in losses if not isinstance(loss, Crps)]
    compute_rule_losses = _BoundRules(rules, targets, compute, is_probability=False).compute_losses if rules else None
    if compute_rule_losses and len(rules) == len(losses):
        return compute_rule_losses
    load_margins = compute.bind_margin_loader(targets)
    crps_functions = []
    for index, loss in enumerate(losses):
        if isinstance(loss, Crps):
            if target_values is None:
                raise ValueError(f"target_values is required for the {loss.name} metric, got None")
            crps_functions.append((index, loss.bind(target_values, targets, compute)))

    def compute_losses(margin: ArrayLike, slope: Slope, shift: np.ndarray) -> list[float]:
        margin = load_margins(margin)
        values = compute_rule_losses(margin, slope, shift) if compute_rule_losses else []
        for index, compute_crps in crps_functions:
            values.insert(index, compute_crps(margin, float(slope), shift))
        return values

    return compute_losses


def compute_mean_loss(
    rule: Rule,
    targets: Targets,
    prediction: ArrayLike,
    slope: Slope = 1.0,
    intercept: np.ndarray | None = None,
    is_probability: bool = False,
    compute: ComputeBackend = STANDALONE_BACKEND,
) -> float:
    """`prediction` holds probabilities, or margins whose log-odds are slope·margin + intercept."""
    shift = None if intercept is None else np.asarray(intercept, float)
    return _BoundRules([rule], targets, compute, is_probability).compute_losses(prediction, slope, shift)[0]
