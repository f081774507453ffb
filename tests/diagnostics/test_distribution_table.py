"""`calibration_table` for a `Forecast`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import boostproper as bp
from boostproper.diagnostics.distributions import _compute_capped_moments
from boostproper.distributions.bins import Bins
from tests.distributions.families import (
    draw_outcomes,
    make_counts,
    make_lognormal_amounts,
    make_normal,
    make_overdispersed_counts,
    make_pareto_amounts,
)

FAMILIES = {
    "rare counts": lambda risk: make_counts(0.02 * risk),
    "overdispersed counts": lambda risk: make_overdispersed_counts(risk),
    "lognormal amounts": lambda risk: make_lognormal_amounts(0.2 * risk),
    "pareto amounts": lambda risk: make_pareto_amounts(0.2 * risk),
    "signed": lambda risk: make_normal(risk - 1),
}
RISK = np.linspace(0.5, 1.5, 150)


def simulate_segments(forecast, truth, rng, weight=None, segment_count=600):
    """Return a table whose segments are independent samples from `truth`, and their true mean residual."""
    y = truth.sample(segment_count, rng).T.ravel()
    rows = np.tile(np.arange(len(forecast)), segment_count)
    by = np.arange(segment_count).repeat(len(forecast))
    table = bp.calibration_table(y, forecast[rows], by, None if weight is None else weight[rows])
    return table.iloc[1:], np.average(truth.mean() - forecast.mean(), weights=weight)


def compute_coverage(table, true_residual):
    return ((table["residual_low"] <= true_residual) & (true_residual <= table["residual_high"])).mean()


@pytest.mark.parametrize("family", FAMILIES)
def test_sums_and_means_match_pandas(family, rng):
    forecast = FAMILIES[family](RISK)
    y, weight, by = draw_outcomes(forecast, rng), rng.integers(0, 4, 150), rng.choice(["a", "b"], 150)
    frame = pd.DataFrame({"actual": y, "expected": forecast.mean(), "crps": forecast.crps(y), "weight": 1})
    sums = frame.mul(weight, axis=0).groupby(by).sum()
    table = bp.calibration_table(y, forecast, by, weight).iloc[1:]
    assert table["rows"].tolist() == [np.sum(weight[by == name] > 0) for name in "ab"]
    assert_allclose(table[["actual", "expected"]], sums[["actual", "expected"]])
    assert_allclose(table["crps"], sums["crps"] / sums["weight"])
    assert_allclose(table["residual"], (sums["actual"] - sums["expected"]) / sums["weight"])
    assert_allclose(table["ratio"], np.nan if family == "signed" else sums["actual"] / sums["expected"])


@pytest.mark.parametrize("count", [0, 1, 4, 30])
def test_rare_counts_get_the_mid_p_poisson_interval(count):
    row = bp.calibration_table(np.arange(20_000) < count, make_counts(np.full(20_000, 4e-4))).iloc[0]

    def compute_lower_tail(mean):
        return stats.poisson.cdf(count, mean) - stats.poisson.pmf(count, mean) / 2

    def find_bound(tail):
        return optimize.brentq(lambda mean: compute_lower_tail(mean) - tail, 1e-9, 100) / 8

    assert_allclose(row[["ratio_low", "ratio_high"]], [find_bound(0.975) if count else 0, find_bound(0.025)], rtol=2e-3)
    assert row["p_value"] == pytest.approx(2 * min(compute_lower_tail(8), 1 - compute_lower_tail(8)), rel=0.01)


def test_signed_target_gets_a_normal_interval_for_its_residual(rng):
    forecast = make_normal(rng.normal(size=500), std=0.5)
    residuals = rng.normal(0.1, 1, 500)
    row = bp.calibration_table(forecast.mean() + residuals, forecast, level=0.8).iloc[0]
    reference = stats.ttest_1samp(residuals, 0)
    assert_allclose(row[["residual_low", "residual_high"]], reference.confidence_interval(0.8), atol=2e-4)
    assert row["p_value"] == pytest.approx(2 * stats.norm.sf(abs(reference.statistic)))


@pytest.mark.parametrize("forecast", [make_normal(0), make_counts(4)])
def test_forecast_variance_uses_squared_weights(forecast, rng):
    rows, weight = forecast[np.zeros(2000, int)], rng.exponential(size=2000)
    row = bp.calibration_table(rows.mean(), rows, sample_weight=weight).iloc[0]
    standard_error = forecast.std()[0] * np.linalg.norm(weight) / weight.sum()
    assert row["residual_low"] == pytest.approx(stats.norm.ppf(0.025) * standard_error, rel=0.02)


@pytest.mark.parametrize(("mean", "has_ratio"), [(-3, False), (0, False), (0.5, False), (2, True)])
def test_ratio_is_missing_where_negative_values_cancel_the_sum(mean, has_ratio, rng):
    forecast = make_normal(np.full(300, mean))
    row = bp.calibration_table(draw_outcomes(forecast, rng), forecast).iloc[0]
    assert row[["ratio", "ratio_low", "ratio_high"]].notna().tolist() == [has_ratio] * 3
    assert row["residual_low"] < row["residual"] < row["residual_high"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("risk_factor", "is_weighted"), [(1, False), (0.5, True), (2, True)])
def test_intervals_cover_the_true_residual(family, risk_factor, is_weighted, rng):
    weight = rng.uniform(0.05, 1, 150) if is_weighted else None
    table, true_residual = simulate_segments(FAMILIES[family](RISK), FAMILIES[family](risk_factor * RISK), rng, weight)
    # Counts are discrete, so the mid-p interval covers about 92% at its worst, which is near these 3 expected claims.
    assert compute_coverage(table, true_residual) > (0.9 if "counts" in family else 0.93)
    assert (table["p_value"] < 0.05).equals((table["residual_low"] > 0) | (table["residual_high"] < 0))


def test_intervals_widen_for_overdispersion_that_the_forecast_omits(rng):
    table, true_residual = simulate_segments(make_counts(RISK), make_overdispersed_counts(RISK), rng)
    assert 0.91 < compute_coverage(table, true_residual) < 0.98


def test_heavy_tail_does_not_hide_a_shortfall(rng):
    table, _ = simulate_segments(make_pareto_amounts(RISK / 2), make_pareto_amounts(RISK / 6), rng, segment_count=100)
    assert (table["p_value"] < 0.05).mean() > 0.75


def test_segment_without_claims_is_bounded_by_the_expected_claim_count():
    row = bp.calibration_table(np.zeros(2000), make_pareto_amounts(np.full(2000, 0.01))).iloc[0]
    assert_allclose(row[["ratio", "ratio_low", "ratio_high"]], [0, 0, -np.log(0.05) / 20], rtol=0.02)
    assert row["p_value"] == pytest.approx(0.99**2000, rel=0.15)


@pytest.mark.parametrize("edges", [[0, 0, 1.2, 2, 2, 5], [-0.5, 0.5, 1.5, 2.5, 3.5, 4.5]])
def test_capped_moments_match_capped_quantiles(edges, rng):
    cap = np.array([1e-6, 0.7, 1.2, 2, 2.2, 4, 5, 90])
    forecast = bp.Forecast(rng.dirichlet(np.ones(5), len(cap)), edges)
    values = np.minimum(forecast.quantile((np.arange(20_000) + 0.5) / 20_000), cap[:, None])
    moments = _compute_capped_moments(Bins(forecast.bin_edges), forecast.probabilities, cap)
    assert_allclose(moments, [values.mean(axis=1), values.var(axis=1)], rtol=2e-3)


@pytest.mark.parametrize("value", [0, 0.1, -0.1])
def test_exact_forecast_of_a_constant_is_not_rejected(value):
    row = bp.calibration_table(np.full(7, value), bp.Forecast([[0.3, 0.3, 0.4]] * 7, [value] * 4)).iloc[0]
    assert_allclose(row[["p_value", "coverage"]], [1, 0.9], atol=1e-3)
    assert_allclose(row[["residual_low", "residual_high", "crps"]], 0, atol=1e-6)


def test_outcome_with_no_forecast_probability_is_rejected():
    row = bp.calibration_table([0, 0, 3], bp.Forecast([[1, 0, 0]] * 3, [0, 0, 0.7, 5.1])).iloc[0]
    assert row[["expected", "ratio", "p_value"]].tolist() == [0, np.inf, 0]


@pytest.mark.parametrize("coverage", [0.5, 0.9])
@pytest.mark.parametrize("forecast", [make_counts(0.03), make_counts(2), make_lognormal_amounts(0.2)])
def test_calibrated_counts_and_point_masses_have_nominal_coverage(forecast, coverage):
    y = forecast.quantile((np.arange(5000) + 0.5) / 5000)[0]
    low, high = forecast.interval(coverage)[0]
    assert np.mean((low <= y) & (y <= high)) > coverage + 0.04
    row = bp.calibration_table(y, forecast[np.zeros(5000, int)], coverage=coverage).iloc[0]
    assert_allclose(row[["coverage", "below", "above"]], [coverage, (1 - coverage) / 2, (1 - coverage) / 2], atol=5e-4)


def test_continuous_coverage_is_the_fraction_inside_the_interval(rng):
    forecast, y = make_normal(np.zeros(400)), rng.normal(1, 3, 400)
    low, high = forecast.interval(0.9).T
    row = bp.calibration_table(y, forecast).iloc[0]
    assert_allclose(row[["below", "above"]], [np.mean(y < low), np.mean(y > high)])


@pytest.mark.parametrize(
    "by",
    [
        pd.Categorical(["x", None, "b"] * 50, ["x", "b"]),
        pd.date_range("2024-01-01", periods=150),
        pd.DataFrame({"a": [1, 2, 3] * 50, "b": [True, False] * 75}),
    ],
)
def test_segments_are_those_of_class_probabilities(by, rng):
    forecast = make_counts(RISK)
    y = draw_outcomes(forecast, rng)
    table, reference = bp.calibration_table(y, forecast, by), bp.calibration_table(y > 0, RISK / 2, by)
    pd.testing.assert_series_equal(table["rows"], reference["rows"])


def test_integer_by_bins_the_predicted_mean():
    probability = np.array([0.4, 0.1, 0.3, 0.2])
    forecast = bp.Forecast(np.column_stack([1 - probability, probability]), [0, 0, 246_800])
    table = bp.calibration_table([8, 1, 4, 2], forecast, by=2)
    assert table["actual"].to_dict() == {"overall": 15, "12300 to 24700": 3, "37000 to 49400": 12}


@given(st.sampled_from(list(FAMILIES)), st.integers(0, 1000), st.integers(1, 40), st.sampled_from([1e-200, 3, 1e200]))
def test_inference_ignores_row_order_and_weight_scale(family, seed, row_count, factor):
    rng = np.random.default_rng(seed)
    forecast = FAMILIES[family](rng.uniform(0.1, 4, row_count))
    y, weight, order = draw_outcomes(forecast, rng), rng.lognormal(size=row_count), rng.permutation(row_count)
    row, other = (
        bp.calibration_table(*arguments).drop(columns=["actual", "expected"]).iloc[0]
        for arguments in [(y, forecast, None, weight), (y[order], forecast[order], None, factor * weight[order])]
    )
    assert_allclose(other, row, rtol=1e-6, atol=1e-9)
    assert row["residual_low"] <= row["residual"] < row["residual_high"]
    assert 0 <= row["p_value"] <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pos_label": 1}, "pos_label does not apply to a Forecast"),
        ({"rule": "brier"}, "scored by its CRPS, got 'brier'"),
        ({"coverage": 90}, r"coverage must be in \(0, 1\), such as 0.9, got 90"),
        ({"p": [0.1, 0.2], "coverage": 0.9}, "coverage requires a Forecast"),
        ({"y": 1}, "1 outcomes, 2 rows in the Forecast"),
        ({"y": [0, np.nan]}, "y must not contain NaN"),
        ({"by": ["a"]}, "each of the 2 rows"),
        ({"sample_weight": [1, -1]}, "weights must be finite and not negative"),
        ({"y": pd.Series([0, 1]), "by": pd.Series(["a", "b"], [1, 0])}, "pandas indexes"),
        ({"p": bp.Forecast([[0.5, 0.5], [np.nan] * 2], [0, 1, 2])}, "NaN in row 1. oof_distribution_"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        bp.calibration_table(**{"y": [0, 1], "p": make_counts([1, 2])} | arguments)


@pytest.mark.parametrize("function", [bp.reliability, bp.decompose, bp.murphy])
def test_other_diagnostics_name_the_alternatives(function):
    with pytest.raises(ValueError, match="use calibration_table, compare_forecasts"):
        function([0, 1], make_counts([1, 2]))
