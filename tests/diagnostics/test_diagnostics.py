import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_diagnostics import scoring
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.isotonic import IsotonicRegression

import boostproper as bp


def make_forecasts(rng, row_count=2000, slope=1.0, decimals=2):
    margin = rng.normal(size=row_count) * 1.5
    return (rng.random(row_count) < expit(margin)).astype(int), expit(slope * margin).round(decimals).clip(0.01, 0.99)


def make_multiclass_forecasts(rng, row_count=2000, slope=1.0):
    margin = rng.normal(size=(row_count, 3)) * 1.5
    return (margin + rng.gumbel(size=(row_count, 3))).argmax(axis=1), softmax(slope * margin, axis=1)


def get_components(result):
    return [result.miscalibration, result.discrimination, result.uncertainty, result.score]


@pytest.mark.parametrize(("name", "reference_score"), [("brier", scoring.SquaredError()), ("log", scoring.LogLoss())])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [1, 9])
def test_decomposition_agrees_with_model_diagnostics(rng, name, reference_score, weighted, decimals):
    y, p = make_forecasts(rng, slope=1.7, decimals=decimals)
    weight = rng.random(len(y)) if weighted else None
    expected = scoring.decompose(y, p, weights=weight, scoring_function=reference_score).row(0)
    assert_allclose(get_components(bp.decompose(y, p, name, weight)), expected, rtol=1e-9)


def test_decomposition_reproduces_triptych_table(reference_data):
    data = pd.read_csv(reference_data / "published/ex_binary.csv", float_precision="round_trip")
    for row in pd.read_csv(reference_data / "published/decomposition.csv").itertuples():
        components = get_components(bp.decompose(data["y"], data[row.forecast]))
        assert [float(f"{value:.3g}") for value in components] == [row.MCB, row.DSC, row.UNC, row.mean_score]


@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from([0, 0.1, 0.5, 0.51, 1]), st.integers(1, 3)), min_size=1))
def test_integer_weights_match_repeated_reordered_rows(rows):
    y, p, counts = map(np.array, zip(*rows, strict=True))
    repeated = y.repeat(counts)[::-1], p.repeat(counts)[::-1]
    result = bp.decompose(y, p, "spherical", counts)
    assert_allclose(get_components(result), get_components(bp.decompose(*repeated, "spherical")), atol=1e-12)
    assert min(get_components(result)) >= 0
    assert_allclose(bp.murphy(y, p, counts).cost, bp.murphy(*repeated).cost, atol=1e-12)
    curves = bp.reliability(y, p, counts, n_resamples=3), bp.reliability(*repeated, n_resamples=3)
    assert_allclose(*(np.interp(p, curve.forecast, curve.observed) for curve in curves), atol=1e-12)


def test_decomposition_matches_isotonic_regression(rule, rng):
    y, p = make_forecasts(rng, slope=2)
    result = bp.decompose(y, p, rule)
    recalibrated = IsotonicRegression().fit_transform(p, y)
    assert_allclose(result.miscalibration, rule.score(y, p) - rule.score(y, recalibrated))
    assert_allclose(result.score, result.miscalibration - result.discrimination + result.uncertainty)


def test_discrimination_is_finite_for_infinite_score():
    result = bp.decompose([1, 0, 0, 1, 1], [0, 0.2, 0.3, 0.8, 1], "log", n_resamples=19)
    assert result.score == result.miscalibration == np.inf
    assert 0 < result.discrimination < result.uncertainty < 1
    assert result.p_value == 0.05
    assert result.plot().get_xlim()[1] < np.inf


def test_multiclass_decomposition_detects_overconfidence(create_multiclass_rule, rng):
    (y, calibrated_p), (_, overconfident_p) = (
        make_multiclass_forecasts(np.random.default_rng(0), 20_000, slope) for slope in (1, 2.5)
    )
    rule = create_multiclass_rule(calibrated_p.shape[1])
    calibrated, overconfident = (bp.decompose(y, p, rule) for p in (calibrated_p, overconfident_p))
    assert overconfident.miscalibration == pytest.approx(overconfident.score - calibrated.score, rel=0.25)
    assert overconfident.discrimination == pytest.approx(calibrated.discrimination, rel=0.05)
    assert calibrated.uncertainty == pytest.approx(rule.score(y, np.tile(np.bincount(y) / len(y), (len(y), 1))))
    assert "one-vs-rest" in calibrated.method


@pytest.mark.parametrize("make_data", [make_forecasts, make_multiclass_forecasts])
def test_p_value_is_uniform_if_calibrated_and_small_otherwise(rng, make_data):
    results = [bp.decompose(*make_data(rng, 300), n_resamples=19, random_state=seed) for seed in range(100)]
    assert np.mean([result.p_value <= 0.1 for result in results]) <= 0.17
    assert np.mean([result.p_value for result in results]) == pytest.approx(0.525, abs=0.08)
    assert np.mean([result.miscalibration for result in results]) == pytest.approx(
        np.mean([result.noise for result in results]), rel=0.15
    )
    assert bp.decompose(*make_data(rng, slope=2), n_resamples=99).p_value == 0.01


def test_reliability_curve_matches_isotonic_regression(rng):
    y, p = make_forecasts(rng, slope=2)
    weight = rng.random(2000)
    curve = bp.reliability(y, p, weight)
    assert_allclose(
        np.interp(p, curve.forecast, curve.observed), IsotonicRegression().fit_transform(p, y, sample_weight=weight)
    )
    assert_allclose(curve.histogram, np.histogram(p, curve.edges, weights=weight)[0] / weight.sum(), atol=1e-12)


@pytest.mark.parametrize(("row_count", "weighted"), [(1000, False), (20_000, False), (20_000, True)])
def test_reliability_band_has_nominal_coverage(rng, row_count, weighted):
    p, weight = rng.beta(2, 2, row_count), rng.lognormal(size=row_count) if weighted else None
    band = bp.reliability(rng.random(row_count) < p, p, weight)
    curves = [bp.reliability(rng.random(row_count) < p, p, weight, n_resamples=0) for _ in range(60)]
    observed = np.array([np.interp(band.band_forecast, curve.forecast, curve.observed) for curve in curves])
    assert np.mean((observed >= band.lower) & (observed <= band.upper)) == pytest.approx(0.9, abs=0.04)


def test_multiclass_reliability_matches_binary_curves(rng):
    y, p = make_multiclass_forecasts(rng)
    curves = bp.reliability(y, p)
    assert_allclose(curves[2].observed, bp.reliability(y == 2, p[:, 2]).observed)
    assert [text.get_text() for text in curves.plot(labels="abc").get_legend().texts] == list("abc")


def test_murphy_cost_matches_mean_decision_cost(rng):
    y, p = make_forecasts(rng)
    weight = rng.random(2000)
    thresholds = [0, 0.2, 0.555, 1]
    expected = [np.average(np.where(p > t, t * (1 - y), (1 - t) * y), weights=weight) for t in thresholds]
    assert_allclose(bp.murphy(y, p, weight, thresholds=thresholds).cost, expected, atol=1e-15)


def test_score_equals_weighted_area_under_murphy_curve(rule, rng):
    y, p = make_forecasts(rng, decimals=9)
    curve = bp.murphy(y, p, thresholds=expit(np.linspace(-25, 25, 50_000)))
    assert_allclose(
        np.trapezoid(curve.cost * rule.weight(curve.thresholds), curve.thresholds), rule.score(y, p), rtol=1e-3
    )


def test_multiclass_murphy_area_equals_half_brier_score(rng):
    y, p = make_multiclass_forecasts(rng)
    curve = bp.murphy(y, p)
    assert_allclose(2 * np.trapezoid(curve.cost, curve.thresholds), bp.Brier().score(y, p), rtol=1e-3)


@pytest.mark.parametrize("diagnostic", [bp.reliability, bp.murphy])
def test_plots_overlay_and_escape_labels(rng, diagnostic):
    ax = diagnostic(*make_forecasts(rng)).plot(label=r"$\bad{$")
    assert diagnostic(*make_forecasts(rng)).plot(ax, label="_second") is ax
    ax.figure.canvas.draw()
    assert len(ax.get_legend().texts) == 2


@pytest.mark.parametrize("diagnostic", [bp.decompose, bp.reliability, bp.murphy])
@pytest.mark.parametrize(
    ("y", "p", "message"),
    [([], [], "no rows"), ([0, 1], [0.5], "lengths"), ([0, 1], [0.5, np.nan], "NaN"), ([-1, 1], [0, 1], "-1/")],
)
def test_invalid_input_raises_value_error(diagnostic, y, p, message):
    with pytest.raises(ValueError, match=message):
        diagnostic(y, p)


def test_weighted_sort_orders_adjacent_floats(rng):
    rank = rng.permutation(3000)
    y, weight = rng.random(3000) < rank / 3000, rng.random(3000)
    adjacent_floats = np.where(rank == 0, -0.0, 0.5 + rank * np.finfo(float).epsneg)
    actual, expected = (bp.decompose(y, p, "brier", weight).discrimination for p in (adjacent_floats, rank / 3000))
    assert actual == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("center", "scale"), [(0, "linear"), (-4, "logit"), (4, "logit")])
def test_reliability_selects_scale_from_forecasts(rng, center, scale):
    p = bp.logit.inverse(rng.normal(center, 1, 5000))
    curve = bp.reliability(rng.random(5000) < p, p)
    assert curve.plot().get_yscale() == curve.scale == scale
    assert_allclose(curve.histogram, np.histogram(p.clip(*curve.edges[[0, -1]]), curve.edges)[0] / 5000, atol=1e-12)
    assert bp.reliability(p > 0.5, p, scale="linear").plot().get_xscale() == "linear"


@pytest.mark.parametrize("scale", ["auto", "logit"])
@pytest.mark.parametrize("p", [[0, 0, 0], [0, 1, 1], [0.01] * 3, [1e-300, 0.5, 1]], ids=str)
def test_reliability_plots_degenerate_forecasts(p, scale):
    ax = bp.reliability([0, 1, 1], p, scale=scale).plot()
    bp.reliability([0, 0, 1], [0.2, 0.5, 0.7]).plot(ax).figure.canvas.draw()
    assert ax.get_xlim()[0] < 0.25 < 0.7 < ax.get_xlim()[1]
