"""The scale of the target's axis in fan charts and densities."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import boostproper as bp
from tests.distributions.families import draw_outcomes, make_counts, make_forecast, make_lognormal_amounts, make_normal

POSITIVE_EDGES = np.geomspace(1, 1e7, 60)
SIGNED_EDGES = np.sinh(np.linspace(-12, 12, 99))
CASES = {
    "normal": (make_normal(0), "linear"),
    "gamma": (make_forecast(stats.gamma(3), np.linspace(0, 20, 50)), "linear"),
    "rare counts": (make_counts(0.05), "linear"),
    "constant": (bp.Forecast([[0.5, 0.5]], [0, 0, 0]), "linear"),
    "far from zero": (
        bp.Forecast(make_forecast(stats.cauchy, SIGNED_EDGES).probabilities, SIGNED_EDGES + 1e9),
        "linear",
    ),
    "lognormal": (make_forecast(stats.lognorm(1.5, scale=1000), POSITIVE_EDGES), "log"),
    "pareto": (make_forecast(stats.pareto(1.2), POSITIVE_EDGES), "log"),
    "zero-inflated": (make_lognormal_amounts(0.3), "symlog"),
    "rare amounts": (make_lognormal_amounts(0.005), "symlog"),
    "heavy counts": (make_forecast(stats.zipf(1.8, loc=-1), np.arange(700) - 0.5), "symlog"),
    "cauchy": (make_forecast(stats.cauchy, SIGNED_EDGES), "symlog"),
}


def create_axes():
    return Figure().subplots()


@pytest.mark.parametrize("name", CASES)
def test_default_scale_depends_on_the_tails_and_shows_all_outcomes(name, rng):
    forecast, expected_scale = CASES[name]
    rows = forecast[np.zeros(400, int)]
    y = draw_outcomes(rows, rng)
    fan_chart, density = rows.plot(y=y, ax=create_axes()), forecast.plot(y=y.min(), ax=create_axes())
    assert fan_chart.get_yscale() == density.get_xscale() == expected_scale
    assert rows.plot(coverages=[0.98], ax=create_axes()).get_yscale() == expected_scale
    assert fan_chart.get_ylim()[0] < y.min() <= y.max() < fan_chart.get_ylim()[1]
    assert density.get_xlim()[0] < y.min() < density.get_xlim()[1]


@pytest.mark.parametrize("name", ["gamma", "lognormal", "zero-inflated", "cauchy"])
def test_drawn_areas_are_proportional_to_probabilities(name):
    forecast = CASES[name][0]
    ax = forecast.plot(ax=create_axes())
    heights, edges, _ = ax.patches[0].get_data()
    areas = heights * np.diff(ax.xaxis.get_transform().transform(edges))
    p = forecast.probabilities[0] * (np.diff(edges) > 0)
    assert_allclose(areas / areas.sum(), p / p.sum())


def test_log_density_is_that_of_the_logarithm():
    ax = CASES["lognormal"][0].plot(ax=create_axes())
    assert ax.patches[0].get_data().values.max() == pytest.approx(stats.norm.pdf(0, 0, 1.5 / np.log(10)), rel=0.01)
    assert ax.get_ylabel() == "Probability per factor of 10"


def test_mode_at_zero_is_not_split():
    heights, edges, _ = CASES["cauchy"][0].plot(ax=create_axes()).patches[0].get_data()
    assert heights[edges.searchsorted(0.01) - 1] > 0.9 * heights.max()


@pytest.mark.parametrize(
    ("name", "scale", "expected"),
    [("pareto", "linear", "linear"), ("normal", "log", "symlog"), ("constant", "log", "symlog")],
)
def test_scale_overrides_the_default(name, scale, expected):
    forecast = CASES[name][0]
    assert forecast.plot(ax=create_axes(), scale=scale).get_xscale() == expected
    assert forecast[[0, 0]].plot(ax=create_axes(), scale=scale).get_yscale() == expected


def test_linear_range_has_no_tick_but_zero():
    ax = bp.Forecast([[0.5, 0, 0.3, 0.2]], [0, 0, 1e3, 2e3, 1e6]).plot(scale="log")
    assert ax.get_xticks()[:2].tolist() == [0, 1000]


def test_overlay_keeps_the_scale():
    ax = CASES["normal"][0].plot(ax=create_axes())
    assert CASES["pareto"][0].plot(ax=ax).get_xscale() == "linear"


def test_rows_without_a_forecast_do_not_affect_the_scale(rng):
    rows = CASES["pareto"][0][np.zeros(400, int)]
    forecast = bp.Forecast(np.where(np.arange(400)[:, None] < 50, np.nan, rows.probabilities), rows.bin_edges)
    assert forecast.plot(y=draw_outcomes(rows, rng), ax=create_axes()).get_yscale() == "log"


def test_pit_histogram_is_uniform_for_data_simulated_with_seed_0():
    """Randomizing with seed 0 would reuse the numbers that generated these forecasts."""
    rng = np.random.default_rng(0)
    forecast = make_lognormal_amounts(rng.uniform(0.02, 0.2, 5000))
    ax = forecast.plot_pit(draw_outcomes(forecast, rng), ax=create_axes())
    assert_allclose([bar.get_height() for bar in ax.containers[0]], 1, atol=0.15)


def test_unknown_scale_is_refused():
    with pytest.raises(ValueError, match=r"scale must be one of .* got 'logit'"):
        make_counts(1).plot(scale="logit")
