"""The gradient and hessian that a booster receives each round."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.compute.backend import ComputeBackend
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.kernels.formulas import GradientParameters
from boostproper.objectives.backend import ObjectiveBackend
from boostproper.objectives.hessians import TableFormula
from boostproper.objectives.normalization import (
    compute_gradient_limit,
    compute_normalization,
    compute_rare_class_log_weight,
    compute_weight_scale,
)
from boostproper.rules.base import Rule
from boostproper.tasks.targets import Targets


class Gradients:
    """The derivatives of one rule on one dataset. Every call refills the same two buffers, which both boosters copy.

    The log-odds are slope·margin + intercept. With `normalize=False`, the rule's derivatives are not rescaled.
    """

    def __init__(
        self,
        backend: ObjectiveBackend,
        rule: Rule,
        targets: Targets,
        intercept: np.ndarray | None = None,
        slope: float = 1.0,
        normalize: bool = True,
        is_shared: bool = False,
        compute: ComputeBackend = STANDALONE_BACKEND,
    ) -> None:
        task = targets.task
        rule.require_classes(task.classes)
        formula, hessian_factor = backend.get_gradient_formula(rule, task, is_shared)
        scales = [
            _compute_scales(rule, label_targets, slope, normalize, is_shared)
            for label_targets in (targets.by_label if task.is_multi_label else [targets])
        ]
        scale, log_loss_weight, limit = np.array(scales).T.copy() if task.is_multi_label else scales[0]
        has_log_loss = any(label_weight for _, label_weight, _ in scales)
        self.is_limited = any(label_limit < np.inf for _, _, label_limit in scales)
        self.parameters = GradientParameters(
            formula,
            slope,
            intercept,
            scale,
            log_loss_weight if has_log_loss else None,
            hessian_factor * slope,
            # A table formula always takes the limit, so that one kernel serves every parameter of its family.
            limit if self.is_limited or isinstance(formula, TableFormula) else None,
        )
        self.targets = targets
        self.total_weight = targets.total * compute_weight_scale(targets.total)  # As the derivatives are weighted.
        self.compute = compute
        self.load_margins = compute.bind_margin_loader(targets)
        self.kernel = compute.bind_gradients(self.parameters, task, len(targets.label))
        self.buffers: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, margin: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        margin = self.load_margins(margin)
        if self.buffers is None:
            self.buffers = self.compute.allocate_derivatives(margin)
        if self.kernel(margin, *self._inputs, *self.buffers)[0]:
            validation.validate_margins(margin)
        return self.buffers

    @cached_property
    def _inputs(self) -> tuple[np.ndarray, np.ndarray | None]:
        label, weight = self.targets.label, self.targets.weight
        return self.compute.upload(label), None if weight is None else self.compute.upload(weight)


def _compute_scales(
    rule: Rule, targets: Targets, slope: float, normalize: bool, is_shared: bool
) -> tuple[float, float, float]:
    """Return the factors of the rule and of log loss, and the clipping threshold for a row's gradient."""
    # By the chain rule, the gradient gains one factor of `slope` and the hessian two. Normalization cancels them.
    scale = rule.unit * slope
    log_loss_weight = 0.0
    limit = np.inf
    if normalize:
        scale, log_loss_weight = (x / slope for x in compute_normalization(rule, tuple(targets.prior.tolist())))
        if not log_loss_weight:
            limit = compute_gradient_limit(rule, targets) * scale
    if is_shared and targets.task.classes > 2:
        log_loss_weight += compute_rare_class_log_weight(rule, tuple(targets.prior.tolist()))
    weight_scale = compute_weight_scale(targets.total)
    return scale * weight_scale, log_loss_weight * weight_scale, limit * weight_scale
