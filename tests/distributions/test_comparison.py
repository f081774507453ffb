"""`compare_forecasts` for `Forecast` objects."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scoringrules
from numpy.testing import assert_allclose
from scipy import stats

import boostproper as bp
from boostproper.comparison.distributions import _compute_null_standard_errors
from tests.distributions.families import draw_outcomes, make_counts, make_lognormal_amounts, make_normal


def make_problem(rng, row_count=300, shift=0.5):
    mean = rng.normal(size=row_count) / 2
    forecasts = {"shifted": make_normal(mean + shift, bin_count=150), "true": make_normal(mean, bin_count=211)}
    return rng.normal(mean), forecasts, mean


@pytest.mark.parametrize("is_weighted", [False, True])
def test_table_matches_scoringrules_and_calibration_table(is_weighted, rng):
    y, forecasts, mean = make_problem(rng)
    weight = rng.integers(0, 4, 300) if is_weighted else None
    result = bp.compare_forecasts(y, forecasts, sample_weight=weight)
    expected = [np.average(scoringrules.crps_normal(y, mean + shift, 1.0), weights=weight) for shift in (0.5, 0)]
    assert_allclose(result.table["crps"], expected, rtol=1e-3)
    assert (result.winner, result.better, result.worse) == ("true", ["true"], [])
    columns = ["crps", "residual", "coverage"]
    overall = bp.calibration_table(y, forecasts["true"], sample_weight=weight).iloc[0]
    assert_allclose(result.table.loc["true", columns], overall[columns])


@pytest.mark.parametrize("group_size", [1, 10])
def test_interval_matches_paired_t_test(group_size, rng):
    y, forecasts, _ = make_problem(rng)
    groups = np.arange(300) // group_size if group_size > 1 else None
    table = bp.compare_forecasts(y, forecasts, "true", groups=groups, select_by="crps").table
    losses = [forecast.crps(y).reshape(-1, group_size).mean(axis=1) for forecast in forecasts.values()]
    expected = stats.ttest_rel(*losses).confidence_interval()
    assert_allclose(table.loc["shifted", ["difference_low", "difference_high"]], expected)


def test_decisions_match_scipy_permutation_test(rng):
    decisions = []
    for _ in range(25):
        y, forecasts, _ = make_problem(rng, 150, shift=0.35)
        differences = forecasts["shifted"].crps(y) - forecasts["true"].crps(y)
        test = stats.permutation_test([differences], np.mean, permutation_type="samples", n_resamples=1999, rng=rng)
        if not 0.025 < test.pvalue < 0.08:  # Both tests have Monte Carlo error.
            decisions.append(bp.compare_forecasts(y, forecasts).winner is not None)
            assert decisions[-1] == (test.pvalue < 0.05)
    assert 5 <= sum(decisions) <= len(decisions) - 5


@pytest.mark.parametrize("make_forecast", [make_counts, make_lognormal_amounts, make_normal])
def test_null_standard_error_matches_simulation_from_the_mixture(make_forecast, rng):
    first, second = make_forecast(np.full(100_000, 0.1)), make_forecast(np.full(100_000, 0.3))
    y = np.where(rng.random(100_000) < 0.5, draw_outcomes(first, rng), draw_outcomes(second, rng))
    standard_errors = _compute_null_standard_errors([first, second], np.ones(100_000))
    assert standard_errors[0, 1] == pytest.approx(stats.sem(first.crps(y) - second.crps(y)), rel=0.1)


@pytest.mark.parametrize("make_forecast", [make_counts, make_lognormal_amounts])
def test_absence_of_claims_is_significant_only_if_many_were_expected(make_forecast):
    for row_count, winner in [(100, None), (2000, "low")]:
        forecasts = {name: make_forecast(np.full(row_count, rate)) for name, rate in [("high", 0.01), ("low", 0.005)]}
        assert bp.compare_forecasts(np.zeros(row_count), forecasts).winner == winner


@pytest.mark.parametrize("forecast", [make_counts([1, 2, 3]), bp.Forecast([[1, 0]] * 3, [2, 2, 2])])
def test_identical_forecasts_have_no_winner(forecast):
    assert "forecast alike" in str(bp.compare_forecasts([2, 2, 2], {"a": forecast, "b": forecast}))


def test_result_prints_plots_and_pickles(rng):
    y, forecasts, _ = make_problem(rng)
    names = ["<b>$x^$", "true"]
    weight = (y > 0) * 1.0
    result = bp.compare_forecasts(y, dict(zip(names, forecasts.values(), strict=True)), sample_weight=weight)
    expected_heights = np.histogram(forecasts["true"].pit(y)[y > 0], 20, (0, 1), density=True)[0]
    y[:], weight[:] = 0, 1  # The result has its own copies.
    result = pickle.loads(pickle.dumps(result))
    assert all(text in str(result) for text in ["its CRPS is lower", "90% coverage", "a numeric target"])
    assert_allclose([bar.get_height() for bar in result.plot().axes[1].containers[0]], expected_heights)
    html = result.to_html()
    assert (html.count("<img"), "<b>" in html, "Brier" in html) == (2, False, False)
    for method in (result.model, result.plot_rounds):
        with pytest.raises(ValueError, match="requires a result of compare"):
            method()


@pytest.mark.parametrize(
    ("other", "arguments", "message"),
    [
        ([0.1, 0.2], {}, r"a Forecast for \['a'\] but not for \['b'\]"),
        (make_counts([1]), {}, "2 outcomes, 1 rows in the Forecast 'b'"),
        (bp.Forecast([[np.nan] * 2] * 2, [0, 1, 2]), {}, "the Forecast 'b' must have a distribution for every row"),
        (make_counts([2, 1]), {"select_by": "log"}, "select_by must be 'crps'.*got 'log'"),
        (make_counts([2, 1]), {"pos_label": 1}, "pos_label does not apply"),
        (make_counts([2, 1]), {"groups": pd.Series([1, 2], [1, 0])}, "pandas indexes"),
    ],
)
def test_invalid_arguments_are_refused(other, arguments, message):
    with pytest.raises(ValueError, match=message):
        bp.compare_forecasts(pd.Series([0, 1]), {"a": make_counts([1, 2]), "b": other}, **arguments)
