"""Focal loss on the probability scale."""

import dataclasses
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import expit, log_expit

from boostproper.rules.families import Family
from boostproper.rules.interpolation import PiecewisePolynomial
from boostproper.rules.links import Link
from boostproper.rules.margin_loss import MarginLoss
from boostproper.simd.sums import Values


@dataclasses.dataclass(frozen=True)
class FocalLink(Link):
    """The link to the margin a that minimizes the expected focal loss φ. The log-odds are ln(φ'(-a)/φ'(a))."""

    gamma: float

    @property
    def margin_loss(self) -> MarginLoss:
        return _sample_margin_loss(self)

    def compute_loss(self, margin: np.ndarray) -> np.ndarray:
        return -(expit(-margin) ** self.gamma) * log_expit(margin)

    def to_log_odds(self, margin: np.ndarray) -> np.ndarray:
        margin = np.clip(margin, -750, 750)
        return self.compute_log_descent(-margin)[0] - self.compute_log_descent(margin)[0]

    def from_log_odds(self, log_odds: np.ndarray) -> np.ndarray:
        target = np.clip(log_odds, -750, 750)
        margin = target / (1 + 2.5 * self.gamma)
        for _ in range(50):
            negative, negative_slope, _ = self.compute_log_descent(-margin)
            positive, positive_slope, _ = self.compute_log_descent(margin)
            step = (negative - positive - target) / (negative_slope + positive_slope)
            margin = margin + step
            if np.all(abs(step) < 1e-9):  # Convergence is quadratic, so the next step would be below 1e-17.
                break
        return np.where(np.isinf(log_odds), log_odds, margin)

    def compute_log_descent(self, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return ln(-φ'(m)) and its first two derivatives at m = `margin`.

        -φ' = t^(γ+1)·(1 - γ·s·ln(s)/t), where s = σ(m) and t = σ(-m).
        """
        gamma = self.gamma
        s, t = expit(margin), expit(-margin)
        log_s = log_expit(margin)
        factor = 1 + gamma * s * np.where(margin > 40, 1, -log_s / np.maximum(t, 1e-300))
        linear_term = 1 + gamma + gamma * log_s
        first_derivative = -s * linear_term / factor
        second_derivative = -s * ((t - s) * linear_term + gamma * t) / factor
        return (
            (gamma + 1) * (log_s - margin) + np.log(factor),
            first_derivative - gamma * s,
            second_derivative - first_derivative**2 - gamma * s * t,
        )


@lru_cache(64)
def _sample_margin_loss(link: FocalLink) -> MarginLoss:
    return MarginLoss.from_function(link.compute_loss, float(-2 * link.compute_log_descent(np.zeros(1))[1][0]))


@dataclasses.dataclass(frozen=True)
class Focal(Family):
    """The proper binary rule that corresponds to focal loss, φ(m) = -σ(-m)^γ·ln σ(m). Focal(0) is log loss.

    `link.inverse` converts the margins of a model trained on standard focal loss to probabilities.

    Parameters
    ----------
    gamma : float
        The focusing parameter γ, in [0, 20].

    Examples
    --------
    >>> Focal(2).link.inverse([0.0, 1.0]).round(3)
    array([0.5  , 0.936])
    """

    gamma: float
    names = ("focal",)
    examples = ((2,),)

    def __post_init__(self) -> None:
        if self.gamma == 0:
            object.__setattr__(self, "gamma", 0.0)
        else:
            self._validate_parameter("gamma", 0, 20)

    @property
    def link(self) -> FocalLink:
        """The link between probabilities and the margins of standard focal loss."""
        return FocalLink(self.gamma)

    @cached_property
    def convex(self) -> bool:
        return self.gamma == 0

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        margin = self._compute_margin(p, q)
        return self.link.compute_loss(margin), self.link.compute_loss(-margin)

    def row_weight(self, p: Values, q: Values) -> Values:
        margin = self._compute_margin(p, q)
        negative, negative_slope, _ = self.link.compute_log_descent(-margin)
        positive, positive_slope, _ = self.link.compute_log_descent(margin)
        return -(np.exp(negative) + np.exp(positive)) / (negative_slope + positive_slope)

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        margin = self._compute_margin(p, q)
        _, negative_slope, negative_curvature = self.link.compute_log_descent(-margin)
        _, positive_slope, positive_curvature = self.link.compute_log_descent(margin)
        log_odds_slope = -(negative_slope + positive_slope)  # d(log-odds)/d(margin).
        curvature_difference = negative_curvature - positive_curvature
        return (q * positive_slope - p * negative_slope) / log_odds_slope - curvature_difference / log_odds_slope**2

    def _compute_margin(self, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        return self._interpolated_link(np.log(p) - np.log(q))

    @cached_property
    def _interpolated_link(self) -> PiecewisePolynomial:
        return PiecewisePolynomial(self.link.from_log_odds)
