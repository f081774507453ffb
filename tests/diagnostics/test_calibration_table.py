import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss

import boostproper as bp


def make_forecasts(rng, row_count=2000):
    margin = rng.normal(-1, 1.5, row_count)
    return (rng.random(row_count) < expit(0.7 * margin + 0.3)).astype(int), expit(margin)


def fit_reference_slope(y, p, weight=None):
    # Scaling the feature by 1e4 makes the L2 penalty negligible.
    return LogisticRegression(tol=1e-10).fit(1e4 * logit(p)[:, None], y, weight).coef_.item() * 1e4


@pytest.mark.parametrize("weighted", [False, True])
def test_each_segment_matches_scikit_learn(rng, weighted):
    y, p = make_forecasts(rng)
    by = rng.choice(["a", "b"], 2000)
    weight = rng.random(2000) * 3 if weighted else np.ones(2000)
    table = bp.calibration_table(y, p, by, weight if weighted else None)
    log_skill = bp.calibration_table(y, p, by, weight, rule="log")["skill"]
    assert table.index.tolist() == ["overall", "a", "b"]
    for name, rows in {"overall": by != "", "a": by == "a", "b": by == "b"}.items():
        y_, p_, w = y[rows], p[rows], weight[rows]
        slope = fit_reference_slope(y_, p_, w)
        intercept = optimize.brentq(lambda a, y_=y_, p_=p_, w=w: w @ (y_ - expit(logit(p_) + a)), -5, 5)
        base = np.full(len(w), np.average(y_, weights=w))
        brier, log = (
            1 - f(y_, p_, sample_weight=w) / f(y_, base, sample_weight=w) for f in (brier_score_loss, log_loss)
        )
        actual = table.loc[name, ["rows", "events", "expected", "ratio", "slope", "intercept", "skill"]]
        assert_allclose(actual, [len(w), w @ y_, w @ p_, w @ y_ / (w @ p_), slope, intercept, brier], rtol=1e-5)
        assert log_skill[name] == pytest.approx(log)


def test_slope_uses_all_chunks(rng):
    y, p = make_forecasts(rng, 40_000)
    y[-5000:] = 1 - y[-5000:]
    assert bp.calibration_table(y, p).loc["overall", "slope"] == pytest.approx(fit_reference_slope(y, p), rel=1e-5)


def test_constant_forecast_matches_jeffreys_interval_and_p_value():
    row, posterior = bp.calibration_table(np.arange(400) < 13, np.full(400, 0.02)).iloc[0], stats.beta(13.5, 387.5)
    assert_allclose(row[["ratio_low", "ratio_high"]], np.divide(posterior.interval(0.95), 0.02))
    assert row["p_value"] == pytest.approx(2 * posterior.cdf(0.02))
    assert np.isnan(row["slope"])


@pytest.mark.parametrize("weights", ["none", "trials", "exposure", "by outcome"])
@pytest.mark.parametrize(
    ("row_count", "center", "spread", "slope", "shift"),
    [(200, 0, 1.5, 1, 0), (2000, -4, 1.2, 1, 0), (300, -5, 1, 1, 0), (500, -1, 1, 0.4, 0), (500, -2, 1.5, 1, 0.7)],
    ids=["balanced", "rare", "three events", "overconfident", "too low"],
)
def test_intervals_have_nominal_coverage_and_match_p_values(rng, weights, row_count, center, spread, slope, shift):
    margin = rng.normal(center, spread, (600, row_count))
    truth, p = expit(margin), expit((margin - center) / slope + center - shift)
    weight = {"trials": rng.integers(1, 30, p.shape), "exposure": rng.lognormal(size=p.shape)}.get(weights)
    y = rng.binomial(weight, truth) / weight if weights == "trials" else rng.random(p.shape) < truth
    true_values = {"ratio": np.average(truth, 1, weight) / np.average(p, 1, weight), "slope": slope}
    true_values |= {"intercept": shift} if slope == 1 else {}
    if weights == "by outcome":
        weight = np.where(y, 1, 5 * (rng.random(p.shape) < 0.2))
    samples = np.arange(600).repeat(row_count)
    table = bp.calibration_table(y.ravel(), p.ravel(), samples, None if weight is None else weight.ravel())[1:]
    # Three standard errors of 95% coverage over 600 samples are 0.027. Weighted intervals can be conservative.
    for name, value in true_values.items():
        coverage = ((table[f"{name}_low"] <= value) & (value <= table[f"{name}_high"]))[table[name].notna()].mean()
        assert 0.923 < coverage <= (0.98 if weights in ("none", "trials") else 1)
    assert ((table["p_value"] < 0.05) == ((table["ratio_low"] > 1) | (table["ratio_high"] < 1))).all()
    if shift:
        assert (table["p_value"] < 0.05).mean() > 0.7


def test_proportions_with_trial_weights_match_expanded_rows(rng):
    p, trials = rng.random(40), rng.integers(1, 20, 40)
    successes = rng.binomial(trials, p)
    y = np.concatenate(
        [np.arange(count) < success_count for success_count, count in zip(successes, trials, strict=True)]
    )
    tables = bp.calibration_table(successes / trials, p, None, trials), bp.calibration_table(y, p.repeat(trials))
    assert_allclose(*(table.drop(columns="rows") for table in tables), rtol=1e-6)


def test_by_accepts_dates_categoricals_and_multiple_columns(rng):
    y, p = make_forecasts(rng, 6)

    def get_row_counts(by):
        return list(bp.calibration_table(y, p, by)["rows"].items())[1:]

    days = pd.to_datetime(["2024-02-29", "2024-01-31", None, "2024-02-01", "2023-12-31", "2024-01-01"])
    for by in (
        days,
        days.to_numpy(),
        pd.Series(days).dt.date,
        days.tz_localize("Asia/Tokyo"),
        pl.Series(days.to_numpy("M8[ms]")),
    ):
        assert get_row_counts(by) == [("2023-12", 1), ("2024-01", 2), ("2024-02", 2), ("missing", 1)]
    grade = pd.Categorical(["low", "high"] * 3, ["low", "mid", "high"])
    assert get_row_counts(grade) == [("low", 3), ("high", 3)]
    assert get_row_counts(pd.DataFrame({"grade": grade, "n": [1, 1, 1, 2, 2, 2]})) == [
        ("low, 1", 2), ("low, 2", 1), ("high, 1", 1), ("high, 2", 2)
    ]  # fmt: skip


def test_bins_have_equal_row_counts_and_do_not_split_ties(rng):
    y, p = make_forecasts(rng)
    table = bp.calibration_table(y, p, 10)[1:]
    assert table["rows"].tolist() == [200] * 10
    assert_allclose(table["expected"], np.sort(p).reshape(10, -1).sum(axis=1))
    assert bp.calibration_table(y[:6], [0.1] * 4 + [0.5, 0.6], 3).index.tolist() == ["overall", "0.1", "0.5 to 0.6"]


def test_string_and_multiclass_labels_match_binary_table(rng):
    y, p = make_forecasts(rng)
    named = bp.calibration_table(np.where(y, "bad", "good"), p, pos_label="bad")
    pd.testing.assert_frame_equal(named, bp.calibration_table(y, p))
    columns, labels = rng.dirichlet([1, 1, 1], 2000), rng.choice(["c", "a", "b"], 2000)
    table = bp.calibration_table(labels, columns, 4)
    pd.testing.assert_frame_equal(
        table.loc["b"], bp.calibration_table(labels == "b", columns[:, 1], 4), check_index_type=False
    )


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1), st.integers(0, 2)), min_size=1, max_size=12), st.booleans())
def test_intervals_contain_estimate_or_are_nan(rows, weighted):
    y, p, by = np.transpose(rows)
    table = bp.calibration_table(y, p, by, 1 + by if weighted else None)
    assert table["p_value"].between(0, 1).all()
    assert_allclose(table[["rows", "events", "expected"]][1:].sum(), table.iloc[0, :3])
    for name in ("ratio", "slope", "intercept"):
        assert not (table[f"{name}_low"] > table[name]).any()
        assert not (table[f"{name}_high"] < table[name]).any()


@pytest.mark.parametrize("shift", [-25, -8, 8, 25])
def test_large_log_odds_shift_changes_only_intercept(rng, shift):
    y, p = make_forecasts(rng)
    unshifted, shifted = (bp.calibration_table(y, expit(logit(p) + x)).iloc[0] for x in (0, shift))
    assert_allclose(shifted[["slope", "intercept"]], [unshifted["slope"], unshifted["intercept"] - shift], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "month"}, "for each of the 20001 rows: got 'month'"),
        ({"by": [1, 2]}, "got 2 values"),
        ({"by": 0}, "at least 1 bin"),
        ({"by": np.arange(20_001.0)}, "20,001 segments.*qcut"),
        ({"by": pd.Series(np.zeros(20_001))[::-1]}, "indexes of the labels and the segments"),
        ({"level": 95}, "got 95"),
    ],
)
def test_invalid_input_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        bp.calibration_table(pd.Series(np.zeros(20_001)), np.full(20_001, 0.5), **options)
