"""Validated distributional forecasts with their outcomes, and their calibration statistics by segment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.diagnostics.totals import Totals, estimate_non_negative_total, estimate_signed_total
from boostproper.distributions.bins import Bins, validate_target_values
from boostproper.distributions.forecast import Forecast
from boostproper.distributions.pit import iterate_pit_cdf

DEFAULT_COVERAGE = 0.9
# A ratio is reported only if the expected negative values cancel at most this fraction of the positive ones.
_MAX_CANCELLED_FRACTION = 0.1


class DistributionSample(NamedTuple):
    """Validated outcomes, forecasts and weights of the same rows. The weights default to 1."""

    y: np.ndarray
    forecast: Forecast
    weight: np.ndarray

    @classmethod
    def from_inputs(
        cls, y: ArrayLike, forecast: Forecast, sample_weight: ArrayLike | None, name: str = "the Forecast"
    ) -> DistributionSample:
        outcomes = np.atleast_1d(validate_target_values(y))
        validation.check_consistent_length(outcomes=outcomes, **{f"rows in {name}": forecast.probabilities})
        first_column = forecast.probabilities[:, 0]
        validation.raise_if_any(
            np.isnan(first_column),
            first_column,
            f"{name} must have a distribution for every row",
            ". oof_distribution_ is NaN in the rows that no fold held out: "
            "with rows = ~numpy.isnan(forecast.mean()), pass y[rows] and forecast[rows]",
        )
        weight = validation.validate_weights(sample_weight, len(outcomes))
        return cls(outcomes, forecast, np.ones(len(outcomes)) if weight is None else weight)

    def compute_interval_fractions(self, coverage: float) -> dict[str, np.ndarray]:
        """Return each row's probability that its randomized PIT is inside, below and above the central interval.

        An outcome at a jump of the CDF is split between the three, so their means are nominal for any calibrated
        forecast, including counts and point masses.
        """
        below, not_above = iterate_pit_cdf(self.forecast.cdf, self.y, [(1 - coverage) / 2, (1 + coverage) / 2])
        return {"coverage": not_above - below, "below": below, "above": 1 - not_above}


def make_distribution_table(
    sample: DistributionSample, segment_rows: Sequence[np.ndarray | slice], coverage: float, level: float
) -> pd.DataFrame:
    """Return the columns of `calibration_table`, with one row for each element of `segment_rows`."""
    y, forecast, weight = sample
    max_weight = weight.max()
    weight = weight / max_weight
    bins = Bins(forecast.bin_edges)
    # `Forecast.mean` subtracts the middle bin's center, and its rounding error would make a mean of 0 nonzero.
    mean, negative_mean = (forecast.probabilities @ values for values in (bins.centers, -bins.centers.clip(max=0)))
    variance = forecast.std() ** 2
    row_statistics = sample.compute_interval_fractions(coverage) | {"crps": forecast.crps(y)}

    def summarize_segment(rows: np.ndarray | slice) -> dict[str, float]:
        w = weight[rows]
        outcomes, means = w * y[rows], w * mean[rows]
        actual, expected, negative_part = outcomes.sum(), means.sum(), w @ negative_mean[rows]
        is_signed = negative_part > 0 or outcomes.min() < 0
        # Subtract the segment's bias from the residuals: it is additive for a signed target, and otherwise a factor.
        fitted = means + w * (actual - expected) / w.sum() if is_signed else means * (actual / (expected or 1))
        cap = max(outcomes.max(), 1e-12 * expected)  # Without a positive outcome, the limit counts nonzero outcomes.
        capped_mean, capped_variance = _compute_capped_moments(bins, forecast.probabilities[rows], cap / w)
        return {
            "rows": len(w),
            "weight": w.sum(),
            "actual": actual,
            "expected": expected,
            "forecast_variance": w**2 @ variance[rows],
            "residual_variance": np.sum((outcomes - fitted) ** 2) * len(w) / max(len(w) - 1, 1),
            "capped_expected": w @ capped_mean,
            "capped_variance": w**2 @ capped_variance,
            "is_signed": is_signed,
            "has_ratio": negative_part <= _MAX_CANCELLED_FRACTION * (expected + negative_part),
        } | {name: w @ values[rows] / w.sum() for name, values in row_statistics.items()}

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # The sums can be 0.
        summary = pd.DataFrame(map(summarize_segment, segment_rows))
        totals = Totals(*summary[list(Totals._fields)].to_numpy().T)
        capped = totals._replace(
            expected=summary["capped_expected"].to_numpy(), forecast_variance=summary["capped_variance"].to_numpy()
        )
        low, high, p_value = np.where(
            summary["is_signed"],
            estimate_signed_total(totals, level),
            estimate_non_negative_total(totals, capped, level),
        )
        estimates = np.column_stack([totals.actual, low, high])
        table = summary[["rows"]].join(summary[["actual", "expected"]] * max_weight)
        denominator = np.where(summary["has_ratio"], totals.expected, np.nan)
        table[["ratio", "ratio_low", "ratio_high"]] = estimates / denominator[:, None]
    table["p_value"] = np.where(totals.actual == totals.expected, 1, p_value)
    residual_sums = estimates - totals.expected[:, None]
    table[["residual", "residual_low", "residual_high"]] = residual_sums / summary[["weight"]].to_numpy()
    return table.join(summary[list(row_statistics)])


def _compute_capped_moments(bins: Bins, p: np.ndarray, cap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of min(Y, cap) for each row, with Y uniform over the range of values of each bin."""
    half_step = 0.5 * bins.has_integer_support
    low, high = bins.edges[:-1] + half_step, bins.edges[1:] - half_step

    def compute_uniform_moments(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(low)), (low + high) / 2, (low * low + low * high + high * high) / 3])

    cap = cap.clip(max=high[-1])
    cap_bin = high.searchsorted(cap)
    moments = (p * (bins.labels < cap_bin[:, None])) @ compute_uniform_moments(low, high)
    start, stop = low[cap_bin], high[cap_bin]
    uncapped_fraction = np.divide(cap - start, stop - start, out=np.zeros(len(cap)), where=cap > start)
    moments += (p[np.arange(len(p)), cap_bin] * uncapped_fraction)[:, None] * compute_uniform_moments(start, cap)
    uncapped_probability, first_moment, second_moment = moments.T
    mean = first_moment + (1 - uncapped_probability) * cap
    return mean, second_moment + (1 - uncapped_probability) * cap**2 - mean**2
