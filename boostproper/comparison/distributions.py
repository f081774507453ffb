"""Scores distributional forecasts by their CRPS, and tests the differences between models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from boostproper.comparison.significance import PairedTest, compute_standard_errors, sample_row_indices
from boostproper.diagnostics.distributions import DEFAULT_COVERAGE, DistributionSample
from boostproper.distributions.forecast import Forecast

_GRID_POINT_COUNT = 512
_MAX_SAMPLED_FORECASTS = 2000  # Rows times models.


def score_distributions(
    samples: Sequence[DistributionSample], clusters: np.ndarray, random_state: Any
) -> tuple[pd.DataFrame, PairedTest]:
    """Return a table with one row per model, and the test. All `samples` have the same outcomes and weights."""
    y, _, weight = samples[0]
    weight = weight / weight.max()
    forecasts = [sample.forecast for sample in samples]
    losses = np.array([forecast.crps(y) for forecast in forecasts])
    test = PairedTest(losses, weight, clusters, None, _compute_null_standard_errors(forecasts, weight), random_state)
    residuals = [y - forecast.mean() for forecast in forecasts]
    coverages = [sample.compute_interval_fractions(DEFAULT_COVERAGE)["coverage"] for sample in samples]
    columns = {
        "crps": test.mean_losses,
        "residual": np.average(residuals, axis=1, weights=weight),
        "coverage": np.average(coverages, axis=1, weights=weight),
    }
    return pd.DataFrame(columns), test


def _compute_null_standard_errors(forecasts: list[Forecast], weight: np.ndarray) -> np.ndarray:
    """Return each pair's standard error at equal expected CRPS, with all forecasts discretized on one grid."""
    indices = sample_row_indices(weight, _MAX_SAMPLED_FORECASTS // len(forecasts))
    edges = np.unique(np.concatenate([forecast.bin_edges for forecast in forecasts]))
    grid = np.quantile(edges, np.linspace(0, 1, _GRID_POINT_COUNT))
    cdf = np.array([forecast[indices].cdf(grid[None]).T for forecast in forecasts])
    spacing = np.diff(grid, append=grid[-1])[:, None]
    # When the outcome moves to the next grid point, the integrand between them changes from (1 - F)² to F².
    increments = spacing * (2 * cdf - 1)
    losses = np.sum(spacing * (1 - cdf) ** 2, axis=1, keepdims=True) + increments.cumsum(axis=1) - increments
    return compute_standard_errors(np.diff(cdf, axis=1, prepend=0), losses, weight)
