"""Independent mpmath implementations of every rule's formula, with numerical derivatives."""

from functools import cache

import mpmath as mp

import boostproper as bp
from boostproper.rules.distances import Distances
from boostproper.rules.one_vs_rest import OneVsRest

mp.mp.dps = 150


def _compute_norm(p, alpha):
    return mp.fsum(x**alpha for x in p) ** (1 / mp.mpf(alpha))


def _compute_vince_loss(rule, p, y):
    return (mp.e if y else 1) - (1 + y - p[1]) * mp.exp(p[1])


def _compute_beta_loss(rule, p, y):
    a, b = mp.mpf(rule.a), mp.mpf(rule.b)
    return mp.betainc(b + 1, a, 0, p[0]) if y else mp.betainc(a + 1, b, 0, p[1])


def _compute_power_loss(alpha, p, y):
    value = mp.fsum(x**alpha for x in p) + (1 - alpha * p[y] ** (alpha - 1)) / (alpha - 1)
    return value / 2 if len(p) == 2 else value


def compute_focal_margin_loss(gamma, m):
    return (1 + mp.exp(m)) ** -gamma * mp.log(1 + mp.exp(-m))


@cache
def _find_focal_margin(gamma, log_odds):
    def compute_residual(a):
        negative_slope, positive_slope = (
            mp.diff(lambda m: compute_focal_margin_loss(gamma, m), point) for point in (-a, a)
        )
        return mp.log(negative_slope / positive_slope) - log_odds

    return mp.findroot(compute_residual, log_odds / (1 + gamma), tol=1e-200, verify=False)


def _compute_focal_loss(rule, p, y):
    margin = _find_focal_margin(mp.mpf(rule.gamma), mp.log(p[1] / p[0]))
    return compute_focal_margin_loss(mp.mpf(rule.gamma), margin if y else -margin)


def _compute_one_vs_rest_loss(rule, p, y):
    formula = FORMULAS[type(rule.rule)]
    if len(p) == 2:
        return formula(rule.rule, p, y)
    return mp.fsum(formula(rule.rule, [1 - x, x], int(k == y)) for k, x in enumerate(p))


def _compute_kernel_score(rule, p, y):
    mean_distances = [mp.fsum(x * mp.mpf(d) for x, d in zip(p, row, strict=True)) for row in rule.matrix.tolist()]
    return mean_distances[y] - mp.fsum(x * d for x, d in zip(p, mean_distances, strict=True)) / 2


FORMULAS = {
    bp.Log: lambda rule, p, y: -mp.log(p[y]),
    bp.Brier: lambda rule, p, y: mp.fsum((x - (k == y)) ** 2 for k, x in enumerate(p)) / (2 if len(p) == 2 else 1),
    bp.Exponential: lambda rule, p, y: mp.fsum(mp.sqrt(x / p[y]) for k, x in enumerate(p) if k != y),
    bp.Spherical: lambda rule, p, y: 1 - p[y] / _compute_norm(p, 2),
    bp.Vince: _compute_vince_loss,
    bp.RankedProbability: lambda rule, p, y: mp.fsum((mp.fsum(p[: k + 1]) - (y <= k)) ** 2 for k in range(len(p))),
    bp.Beta: _compute_beta_loss,
    bp.Power: lambda rule, p, y: _compute_power_loss(mp.mpf(rule.alpha), p, y),
    bp.Pseudospherical: lambda rule, p, y: (
        (1 - (p[y] / _compute_norm(p, rule.alpha)) ** (rule.alpha - 1)) / (rule.alpha - 1)
    ),
    bp.Focal: _compute_focal_loss,
    OneVsRest: _compute_one_vs_rest_loss,
    Distances: _compute_kernel_score,
}


def make_binary_distribution(p):
    return [1 - mp.mpf(p), mp.mpf(p)]


def compute_softmax(margins):
    odds = [mp.exp(m) for m in margins]
    return [x / mp.fsum(odds) for x in odds]


def compute_expected_loss(rule, truth, p):
    return mp.fsum(probability * FORMULAS[type(rule)](rule, p, y) for y, probability in enumerate(truth) if probability)


def compute_derivatives(rule, truth, margins, k):
    """Return the first and second derivatives of the expected loss with respect to margin k."""
    step = mp.mpf(10) ** -12
    low, middle, high = (
        compute_expected_loss(
            rule, truth, compute_softmax([mp.mpf(float(m)) + offset * (j == k) for j, m in enumerate(margins)])
        )
        for offset in (-step, 0, step)
    )
    return float((high - low) / (2 * step)), float((high - 2 * middle + low) / step**2)
