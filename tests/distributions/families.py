"""Parametric distributions, discretized as `Forecast` objects."""

import numpy as np
from scipy import stats

import boostproper as bp


def make_forecast(distribution, edges, nonzero_probability=None):
    """Discretize a SciPy distribution with parameters of shape (n, 1), optionally with a point mass at zero."""
    p = np.atleast_2d(np.diff(distribution.cdf(edges)))
    p /= p.sum(axis=1, keepdims=True)
    if nonzero_probability is None:
        return bp.Forecast(p, edges)
    probability = np.reshape(nonzero_probability, (-1, 1))
    return bp.Forecast(np.column_stack([1 - probability, probability * p]), [0, *edges])


def make_counts(mean):
    return make_forecast(stats.poisson(np.reshape(mean, (-1, 1))), np.arange(13) - 0.5)


def make_overdispersed_counts(mean):
    edges = np.array([*range(10), 10, 12, 15, 20, 30, 50, 100]) - 0.5
    return make_forecast(stats.nbinom(0.3, 0.3 / (0.3 + np.reshape(mean, (-1, 1)))), edges)


def make_lognormal_amounts(probability, sigma=1.5):
    return make_forecast(stats.lognorm(sigma, scale=1000), [0, *np.geomspace(10, 1e7, 24)], probability)


def make_pareto_amounts(probability):
    return make_forecast(stats.pareto(1.5, scale=100), [0, *np.geomspace(100, 1e7, 24)], probability)


def make_normal(mean, std=1, bin_count=24):
    return make_forecast(stats.norm(np.reshape(mean, (-1, 1)), std), np.linspace(-6, 6, bin_count + 1))


def draw_outcomes(forecast, rng):
    return forecast.sample(1, rng)[:, 0]
