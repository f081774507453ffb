"""Rules built from user-defined NumPy functions.

The function is sampled once, and only the samples are stored. A custom rule therefore trains through the same lookup
tables as the built-in families, and is picklable even if the function is not.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicHermiteSpline, CubicSpline, PPoly, make_interp_spline
from scipy.special import expit, log_expit

from boostproper.rules.base import validate_rule_name
from boostproper.rules.families import WeightDefined
from boostproper.rules.links import Link, logit
from boostproper.rules.margin_loss import MarginLoss
from boostproper.rules.numerical import (
    GRID,
    POINTS_PER_UNIT,
    SAMPLE_POINTS,
    ArrayFunction,
    Estimate,
    compute_log_curve,
    differentiate,
)
from boostproper.rules.propriety import check_proper, evaluate_elementwise
from boostproper.simd.sums import Values


@dataclass(frozen=True)
class Curve:
    """A function of the log-odds, stored as samples on GRID and extrapolated linearly outside it."""

    samples: bytes = field(repr=False)

    @classmethod
    def from_values(cls, values: np.ndarray) -> Curve:
        return cls(values.astype("<f8").tobytes())

    @cached_property
    def spline(self) -> CubicSpline:
        return CubicSpline(GRID, np.frombuffer(self.samples, "<f8"))

    def __call__(self, log_odds: np.ndarray) -> np.ndarray:
        clipped = np.clip(log_odds, GRID[0], GRID[-1])
        end_slopes = np.round(
            (self.spline(GRID[[POINTS_PER_UNIT, -1]]) - self.spline(GRID[[0, -1 - POINTS_PER_UNIT]])), 9
        )
        return self.spline(clipped) + np.where(log_odds > 0, end_slopes[1], end_slopes[0]) * (log_odds - clipped)

    def compute_slope(self, log_odds: np.ndarray) -> np.ndarray:
        return self.spline(np.clip(log_odds, GRID[0], GRID[-1]), 1)

    def __reduce__(self) -> tuple[type[Curve], tuple[bytes]]:
        return Curve, (self.samples,)


@dataclass(frozen=True)
class CurveLink(Link):
    """An odd, increasing link. `log_stretch` is the logarithm of its derivative with respect to the log-odds."""

    log_stretch: Curve
    margin_loss: MarginLoss | None = field(default=None, compare=False)

    def from_log_odds(self, log_odds: np.ndarray) -> np.ndarray:
        clipped = np.minimum(abs(log_odds), GRID[-1])
        # A bounded link, such as that of squared loss, is not extrapolated.
        is_bounded = self.log_stretch.compute_slope(GRID[-1:])[0] < -0.1
        extrapolation = 0 if is_bounded else (abs(log_odds) - clipped) * np.exp(self.log_stretch(clipped))
        return np.sign(log_odds) * (self._margin_spline(clipped) + extrapolation)

    def to_log_odds(self, margin: np.ndarray) -> np.ndarray:
        knots = self._margin_spline.x
        max_margin = self._margin_spline(knots[-1])
        clipped = np.minimum(abs(margin), max_margin)
        log_odds = np.interp(clipped, self._margin_spline(knots), knots)
        for _ in range(2):
            step = (clipped - self._margin_spline(log_odds)) / np.exp(self.log_stretch(log_odds))
            log_odds = log_odds + np.clip(step, -1 / POINTS_PER_UNIT, 1 / POINTS_PER_UNIT)
        return np.sign(margin) * (log_odds + (abs(margin) - clipped) / np.exp(self.log_stretch(knots[-1:])[0]))

    @cached_property
    def _margin_spline(self) -> PPoly:
        knots = GRID[GRID >= 0]
        link_derivative = np.exp(self.log_stretch(knots))
        return CubicHermiteSpline(
            knots, link_derivative, link_derivative * self.log_stretch.compute_slope(knots)
        ).antiderivative()

    def __reduce__(self) -> tuple[type[CurveLink], tuple[Curve, MarginLoss | None]]:
        return CurveLink, (self.log_stretch, self.margin_loss)


@dataclass(frozen=True)
class CustomRule(WeightDefined):
    """A binary rule returned by `from_loss`, `from_entropy`, `from_weight` or `probability_scale`."""

    title: str
    log_u: Curve = field(repr=False)
    link: Link = field(default=logit, repr=False)

    @property
    def name(self) -> str:
        return self.title

    def log_row_weight(self, log_odds: np.ndarray) -> np.ndarray:
        return self.log_u(np.clip(log_odds, -750, 750)) - self.log_unit

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return self.log_u.compute_slope(np.log(p) - np.log(q))

    @cached_property
    def convex(self) -> bool:
        slope = self.log_u.compute_slope(GRID)
        return bool(np.all((slope < expit(GRID) + 1e-5) & (slope > -expit(-GRID) - 1e-5)))

    @cached_property
    def log_unit(self) -> float:
        return float(np.max(self.log_u(GRID) + log_expit(GRID) + log_expit(-GRID)) + np.log(4))


def from_weight(weight: Callable[[np.ndarray], ArrayLike], name: str = "custom") -> CustomRule:
    """Create the proper binary rule that has a given weight function.

    Parameters
    ----------
    weight : callable
        `weight(p)` maps an array of decision thresholds elementwise to their positive importance.
    name : str, default="custom"
        The rule's name, which is also its metric name.

    Returns
    -------
    CustomRule
        A binary rule.

    Examples
    --------
    >>> from_weight(lambda p: 2).loss([1, 0], [0.75, 0.75]).round(6)
    array([0.0625, 0.5625])
    """
    p = expit(SAMPLE_POINTS)
    w = evaluate_elementwise(weight, p)
    if not np.all(is_valid := w >= 0):
        raise ValueError(f"weight(p) must be >= 0, got {w[~is_valid][0]:.3g} at p={p[~is_valid][0]:.3g}")
    # A narrow peak underflows to 0 through tiny values, unlike a function that is exactly 0 on an interval.
    is_underflow = (w < 1e-250) & (w[w > 0].min(initial=1) < 1e-100)
    if np.any(is_zero := (w == 0) & ~is_underflow):
        raise ValueError(
            f"weight(p) is 0 at p={p[is_zero][0]:.3g}, so the rule is not strictly proper: add a small constant"
        )
    u = np.where(is_underflow, 0, w * p * expit(-SAMPLE_POINTS))
    return _make_custom_rule(name, Estimate(u, np.zeros_like(u)))


def from_loss(loss: Callable[[np.ndarray, np.ndarray], ArrayLike], name: str = "custom") -> CustomRule:
    """Create a binary rule from a strictly proper loss function.

    Parameters
    ----------
    loss : callable
        `loss(y, p)` maps arrays of labels (0 or 1) and probabilities elementwise to losses.
    name : str, default="custom"
        The rule's name, which is also its metric name.

    Returns
    -------
    CustomRule
        A binary rule. Its loss is `loss` shifted so that a perfect forecast scores zero.

    Examples
    --------
    >>> from_loss(lambda y, p: -np.log(np.where(y, p, 1 - p))).loss([1], [0.5]).round(6)
    array([0.693147])
    """
    if not (propriety := check_proper(loss)).strict:
        raise ValueError(f"loss must be strictly proper, but it is {propriety}")
    u = differentiate(
        lambda log_odds: (
            evaluate_elementwise(loss, expit(log_odds), 0) - evaluate_elementwise(loss, expit(log_odds), 1)
        ),
        SAMPLE_POINTS,
    )
    return _make_custom_rule(name, u)


def from_entropy(entropy: Callable[[np.ndarray], ArrayLike], name: str = "custom") -> CustomRule:
    """Create the proper binary rule that has a given entropy (minimum expected loss).

    Parameters
    ----------
    entropy : callable
        `entropy(p)` is a strictly concave, elementwise function of probabilities, such as a tree impurity.
    name : str, default="custom"
        The rule's name, which is also its metric name.

    Returns
    -------
    CustomRule
        A binary rule.

    Examples
    --------
    >>> from_entropy(lambda p: p * (1 - p)).loss([1, 0], [0.75, 0.75]).round(6)
    array([0.0625, 0.5625])
    """
    p, q = expit(SAMPLE_POINTS), expit(-SAMPLE_POINTS)
    # The weight function is -H''(p). Finite differences are more accurate in the log-odds than in p.
    curvature, error = differentiate(
        lambda log_odds: -evaluate_elementwise(entropy, expit(log_odds)),
        SAMPLE_POINTS,
        first_factor=p - q,
        second_factor=1,
    )
    if np.any(is_convex := (curvature < -1e3 * error) & (curvature < -1e-9 * np.nanmax(abs(curvature), initial=0))):
        convex_p = p[is_convex][np.argmin(abs(SAMPLE_POINTS[is_convex]))]
        raise ValueError(f"entropy must be concave, but it is convex at p={convex_p:.3g}: check its sign")
    return _make_custom_rule(name, Estimate(curvature / (p * q), error / (p * q)))


def probability_scale(margin_loss: Callable[[np.ndarray], ArrayLike], name: str = "custom") -> CustomRule:
    """Create the proper binary rule and the link that correspond to a margin loss.

    Parameters
    ----------
    margin_loss : callable
        An elementwise function of s·a, where s = ±1 is the label and a is the margin.
    name : str, default="custom"
        The rule's name, which is also its metric name.

    Returns
    -------
    CustomRule
        A binary rule with a `link` attribute. `link.inverse(a)` converts the margins of a model trained on
        `margin_loss` to probabilities, and `objective(rule, link=rule.link)` trains such a model.

    Examples
    --------
    >>> adaboost = probability_scale(lambda m: np.exp(-m))
    >>> adaboost.link.inverse([np.log(2)]).round(6), adaboost.loss([1], [0.8]).round(6)
    (array([0.8]), array([0.5]))
    """

    def compute_descent(margin: np.ndarray) -> Estimate:
        return differentiate(lambda m: -evaluate_elementwise(margin_loss, m), margin)

    at_zero = compute_descent(np.zeros(1))
    if not at_zero.value[0] > at_zero.error[0]:
        raise ValueError(f"margin_loss must be decreasing at 0, but its slope there is {-at_zero.value[0] + 0:.3g}")
    # Wider than SAMPLE_POINTS, since margins lose no precision as p approaches 1.
    sample_points = GRID[abs(GRID) <= 22]
    log_odds = sample_points[sample_points > 0]
    margin = _find_optimal_margins(lambda m: compute_descent(m).value, log_odds)
    correct_descent, incorrect_descent = compute_descent(margin), compute_descent(-margin)
    with np.errstate(all="ignore"):
        error = np.nan_to_num(
            abs(np.log(incorrect_descent.value / correct_descent.value) - log_odds)
            + correct_descent.error / correct_descent.value,
            nan=np.inf,
        )
    if np.any(is_unsolved := (error > 1e-6) & (log_odds < 2)):
        raise ValueError(
            f"margin_loss has no link: no unique margin corresponds to p={expit(log_odds[is_unsolved][0]):.3g}. The "
            "optimal margin must increase smoothly with p, which is not the case for hinge or sigmoid loss"
        )

    def mirror_values(half: np.ndarray, middle: float) -> np.ndarray:
        return np.concatenate([half[::-1], [middle], half])

    link_derivative = make_interp_spline(sample_points, np.sign(sample_points) * mirror_values(margin, 0), k=5)(
        sample_points, 1
    )
    relative_error = mirror_values(error, 0) * POINTS_PER_UNIT
    u = link_derivative * mirror_values(correct_descent.value + incorrect_descent.value, 2 * at_zero.value[0])
    log_stretch = Curve.from_values(
        compute_log_curve(
            sample_points, Estimate(link_derivative, link_derivative * relative_error), "the link's slope"
        )
    )
    loss = MarginLoss.from_function(
        lambda m: evaluate_elementwise(margin_loss, m), float(1 / link_derivative[len(log_odds)])
    )
    return _make_custom_rule(name, Estimate(u, u * relative_error), sample_points, CurveLink(log_stretch, loss))


def _find_optimal_margins(compute_descent: ArrayFunction, log_odds: np.ndarray) -> np.ndarray:
    """Find the margin a that minimizes p·φ(a) + q·φ(-a) for each of `log_odds`, by vectorized bisection."""

    def is_loss_decreasing(margin: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.exp(log_odds) * compute_descent(margin) > compute_descent(-margin)

    low, high = np.zeros_like(log_odds), np.full_like(log_odds, 2.0**-6)
    for _ in range(20):
        if not np.any(is_below_optimum := is_loss_decreasing(high)):
            break
        low, high = np.where(is_below_optimum, high, low), np.where(is_below_optimum, 2 * high, high)
    for _ in range(46):
        middle = (low + high) / 2
        is_below_optimum = is_loss_decreasing(middle)
        low, high = np.where(is_below_optimum, middle, low), np.where(is_below_optimum, high, middle)
    return low


def _make_custom_rule(
    name: str, u: Estimate, sample_points: np.ndarray = SAMPLE_POINTS, link: Link = logit
) -> CustomRule:
    log_u = Curve.from_values(compute_log_curve(sample_points, u, "the weight function"))
    for endpoint, inward_slope in zip((0, 1), log_u.compute_slope(GRID[[0, -1]]) * [1, -1], strict=True):
        if inward_slope < -1 + 1e-6:
            raise ValueError(
                f"the weight function grows too fast towards p={endpoint}: the loss is infinite for every forecast"
            )
    return CustomRule(validate_rule_name(name), log_u, link)
