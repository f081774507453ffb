"""Training with a nonlinear link: the trees sum to the margin a, and minimize the margin loss φ(s·a) directly."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.kernels.common import position_to_margin
from boostproper.kernels.margin_loss import compute_gradients, sum_losses
from boostproper.kernels.table import tabulate
from boostproper.objectives.normalization import MAX_RELATIVE_HESSIAN, compute_weight_scale
from boostproper.rules.base import Rule
from boostproper.rules.links import Link
from boostproper.rules.margin_loss import MarginLoss
from boostproper.tasks.targets import Targets

_MAX_STEP = 4  # In the coordinate of `margin_to_position`, which equals the log-odds near 0.


def uses_margin_loss(rule: Rule, link: Link) -> bool:
    return link.margin_loss is not None and getattr(rule, "link", None) == link


def compute_margin_loss_gradients(
    link: Link, targets: Targets, margin: ArrayLike, normalize: bool
) -> tuple[np.ndarray, np.ndarray]:
    loss = _get_margin_loss(link)
    margin = targets.validate_predictions(margin)
    scale = compute_weight_scale(targets.total) * (
        _compute_normalization(link, float(targets.prior[1])) if normalize else 1.0
    )
    outputs = np.empty(len(margin), np.float32), np.empty(len(margin), np.float32)
    if compute_gradients(
        *_build_tables(link, loss)[1:], loss.slope, scale, margin, targets.label, targets.weight, *outputs
    )[0]:
        validation.validate_margins(margin)
    return outputs


def compute_mean_margin_loss(link: Link, targets: Targets, margin: ArrayLike) -> float:
    loss = _get_margin_loss(link)
    margin = targets.validate_predictions(margin)
    table = _build_tables(link, loss)[0]
    total, has_nan, *_ = sum_losses(table, loss.slope, 1 / targets.total, margin, targets.label, targets.weight)
    if has_nan:
        validation.validate_margins(margin)
    return float(targets.allreduce_sum(np.array([total]))[0])


def _get_margin_loss(link: Link) -> MarginLoss:
    assert link.margin_loss is not None
    return link.margin_loss


def _compute_fisher_hessian(link: Link, margin: np.ndarray) -> np.ndarray:
    loss = _get_margin_loss(link)
    p = link.inverse(margin)
    return p * loss(margin, 2) + (1 - p) * loss(-margin, 2)


def _compute_normalization(link: Link, rate: float) -> float:
    """Return the scale at which the Fisher hessian equals that of log loss at the base rate `rate`."""
    hessian_at_rate, hessian_at_zero = _compute_fisher_hessian(link, link([rate, 0.5]))
    return rate * (1 - rate) / max(hessian_at_rate, rate * (1 - rate) * hessian_at_zero / MAX_RELATIVE_HESSIAN)


@lru_cache(64)
def _build_tables(link: Link, loss: MarginLoss) -> tuple[np.ndarray, ...]:
    """Tabulate a positive row's loss, gradient and hessian. A non-convex loss uses the Fisher hessian."""

    def compute_table_values(p: np.ndarray, q: np.ndarray) -> list[np.ndarray]:
        position = np.log(p) - np.log(q)
        margin = position_to_margin(position, loss.slope)
        gradient = loss(margin, 1)
        hessian = loss(margin, 2) if loss.convex else _compute_fisher_hessian(link, margin)
        return [
            loss(margin),
            gradient,
            np.maximum(hessian, abs(gradient) * loss.compute_position_slope(position) / _MAX_STEP),
        ]

    return tuple(tabulate(compute_table_values))
