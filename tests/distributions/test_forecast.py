"""`Forecast` and target binning, independent of any booster."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import softmax

import boostproper as bp
from boostproper.distributions.binning import compute_bins
from boostproper.distributions.bins import Bins
from boostproper.distributions.crps import Crps
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets

EDGES = {
    "continuous": [-3, -1, 0, 0.25, 2, 7],
    "point masses": [0, 0, 1.2, 2, 2, 5],
    "integers": [-2.5, -1.5, -0.5, 2.5, 3.5, 8.5],
}
OUTCOMES = [-40, -3, -2, -0.7, 0, 0.1, 1, 1.3, 2, 2.5, 5, 6.9, 8, 8.4, 100]


@pytest.fixture(params=EDGES)
def forecast(request, rng):
    p = rng.dirichlet(np.ones(5), len(OUTCOMES))
    p[::4] = [0, 0.5, 0, 0.5, 0]
    return bp.Forecast(p, EDGES[request.param])


def compute_reference_cdf(p, edges, t):
    total = 0
    for probability, low, high in zip(p, edges, edges[1:], strict=False):
        if low % 1 == 0.5:
            total += probability * np.mean(np.arange(low + 0.5, high) <= t)
        else:
            total += probability * (stats.uniform.cdf(t, low, high - low) if high > low else t >= low)
    return total


def make_ensemble(forecast, count=20_000):
    return forecast.quantile((np.arange(count) + 0.5) / count)


def test_forecast_matches_scipy_histogram_distribution(rng):
    p = rng.dirichlet(np.ones(5), 4)
    edges = EDGES["continuous"]
    levels = [0, 0.01, 0.5, 0.9, 1]
    forecast, distributions = bp.Forecast(p, edges), [stats.rv_histogram((row, edges), density=False) for row in p]
    assert_allclose(forecast.mean(), [distribution.mean() for distribution in distributions])
    assert_allclose(forecast.std(), [distribution.std() for distribution in distributions])
    assert_allclose(forecast.quantile(levels), [distribution.ppf(levels) for distribution in distributions])
    assert_allclose(forecast.interval(0.8), [distribution.interval(0.8) for distribution in distributions])
    assert_allclose(forecast.pit(1.3), [distribution.cdf(1.3) for distribution in distributions])


def test_cdf_matches_reference(forecast):
    expected = np.array(
        [[compute_reference_cdf(p, forecast.bin_edges, t) for t in OUTCOMES] for p in forecast.probabilities]
    )
    assert_allclose(forecast.cdf([OUTCOMES]), expected, atol=1e-15)
    assert_allclose(forecast.cdf(OUTCOMES), expected.diagonal(), atol=1e-15)
    assert_allclose(forecast.cdf(0), expected[:, 4], atol=1e-15)
    assert_array_equal(forecast.cdf([[-np.inf, np.inf]]), [[0, 1]] * len(forecast))


def test_crps_matches_numerical_integral(forecast):
    def integrate_crps(p, y):
        def compute_squared_error(t):
            return (compute_reference_cdf(p, forecast.bin_edges, t) - (t >= y)) ** 2

        knots = np.unique([y, *forecast.bin_edges, *range(-3, 10)])
        return sum(integrate.fixed_quad(np.vectorize(compute_squared_error), *ends, n=2)[0] for ends in pairwise(knots))

    assert_allclose(
        forecast.crps(OUTCOMES), list(map(integrate_crps, forecast.probabilities, OUTCOMES, strict=True)), rtol=1e-12
    )


# Concurrent compilation of a scoringrules gufunc corrupts Numba's cache, so these cases run in one worker.
@pytest.mark.xdist_group("scoringrules")
def test_crps_matches_scoringrules(forecast):
    sr = pytest.importorskip("scoringrules")
    y = np.array(OUTCOMES, float)
    assert_allclose(forecast.crps(y), sr.crps_ensemble(y, make_ensemble(forecast), estimator="qd"), atol=5e-4)
    fine_edges, counts = np.linspace(-8, 8, 1001), np.arange(60)
    normal = bp.Forecast([np.diff(stats.norm.cdf(fine_edges))] * len(y), fine_edges)
    assert_allclose(normal.crps(y), sr.crps_normal(y, 0, 1), atol=5e-5)
    poisson = bp.Forecast([stats.poisson.pmf(counts, 3)] * 9, np.arange(61) - 0.5)
    assert_allclose(poisson.crps(counts[:9]), sr.crps_poisson(counts[:9], 3.0), rtol=1e-9)


@pytest.mark.parametrize(("dtype", "order"), [(np.float32, "C"), (np.float64, "F")])
@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1, 1e9), (1e-200, 0), (1e200, 0)])
def test_crps_kernel_matches_forecast_crps(forecast, dtype, order, scale, origin, rng):
    edges, y = forecast.bin_edges * scale + origin, rng.choice(OUTCOMES[1:-1], 203) * scale + origin
    margin, weight, shift = (
        np.asarray(rng.normal(size=(203, 5)) * 3, dtype, order=order),
        rng.random(203),
        rng.random(5),
    )
    expected = bp.Forecast(softmax(0.7 * margin.astype(float) + shift, axis=1), edges).crps(y)
    score = Crps(Bins(edges)).bind(y, Targets(np.zeros(203), weight, get_task(5)))
    assert_allclose(score(margin, 0.7, shift), np.average(expected, weights=weight), rtol=2e-6)


def test_quantiles_invert_cdf_and_match_moments(forecast):
    levels = np.linspace(0.001, 1, 57)
    quantiles = forecast.quantile(levels)
    assert np.all(forecast.cdf(quantiles) >= levels - 1e-12)
    assert np.all(forecast.cdf(quantiles - 1e-6) < levels + 1e-12)
    assert_array_equal(forecast.quantile(levels[3]), quantiles[:, 3])
    assert_allclose(make_ensemble(forecast).mean(axis=1), forecast.mean(), atol=1e-3)
    assert_allclose(make_ensemble(forecast).std(axis=1), forecast.std(), atol=1e-3)


@given(st.integers(0, 10_000), st.floats(0.01, 3))
def test_quantiles_are_monotonic(seed, spread):
    rng = np.random.default_rng(seed)
    edges = np.sort(rng.choice(rng.normal(size=12) * 10.0 ** rng.integers(-3, 9), 20))
    forecast = bp.Forecast(rng.dirichlet(np.full(19, spread), 5), edges)
    levels = np.sort([0, 1, *rng.random(50), *forecast.probabilities[0].cumsum().clip(max=1)])
    quantiles = forecast.quantile(levels)
    assert np.all(np.diff(quantiles) >= 0)
    assert edges[0] <= quantiles.min() <= quantiles.max() <= edges[-1]


def test_samples_match_cdf_and_have_uniform_pit(forecast):
    draws = forecast.sample(4000, random_state=0)
    assert_array_equal(draws, forecast.sample(4000, random_state=0))
    assert_allclose((draws[:, :, None] <= OUTCOMES).mean(axis=1), forecast.cdf([OUTCOMES]), atol=0.03)
    assert stats.kstest(forecast[[1] * 4000].pit(draws[1], random_state=1), "uniform").pvalue > 0.01


def test_forecast_supports_indexing_and_pickling_and_copies_inputs(forecast):
    p, edges = forecast.probabilities * 1.00001, forecast.bin_edges.copy()
    restored = pickle.loads(pickle.dumps(bp.Forecast(p, edges)))
    assert_array_equal(p, forecast.probabilities * 1.00001)
    assert p.flags.writeable
    assert edges.flags.writeable
    assert_allclose(restored[2:5].mean(), forecast.mean()[2:5])
    assert [len(restored[3]), len(restored[restored.mean() > 99]), len(list(restored))] == [1, 0, len(restored)]
    assert restored[:0].quantile([0.1, 0.2]).shape == (0, 2)
    assert restored[:0].crps([]).shape == (0,)


def test_nan_row_propagates_to_results():
    forecast = bp.Forecast([[np.nan] * 5, [0.2] * 5], EDGES["integers"])
    for actual in (forecast.mean(), forecast.quantile(0.5), forecast.cdf(1), forecast.crps(1), forecast.pit(1)):
        assert np.isnan(actual).tolist() == [True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.quantile([0.5, 95]), r"levels must lie in \[0, 1\], got 95"),
        (lambda f: f.interval(90), "coverage.*90"),
        (lambda f: f.cdf([1, 2]), r"2 thresholds for 3 rows.*\[thresholds\]"),
        (lambda f: f.cdf(np.nan), "NaN"),
        (lambda f: f.crps([1, 2]), "3 forecasts, 2 outcomes"),
        (lambda f: f.pit([1, np.inf, 2]), "inf in row 1"),
        (lambda f: f.plot([1, 2]), "each of 3 rows"),
        (lambda f: bp.Forecast(f.probabilities, [0, 1, 2]), r"K \+ 1"),
        (lambda f: bp.Forecast(f.probabilities, [0, 2, 1, 3]), "must not decrease"),
        (lambda f: bp.Forecast(2 * f.probabilities, f.bin_edges), "sum to 1, got 2"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(bp.Forecast(np.eye(3), [0, 1, 2, 3]))


def test_plots_contain_forecast_data(forecast):
    x = pd.Series(np.arange(len(forecast))[::-1], name="$cost$")
    ax = forecast.plot(x, OUTCOMES)
    assert_array_equal(ax.lines[0].get_ydata(), forecast.quantile(0.5)[::-1])
    assert_array_equal(ax.collections[-1].get_offsets()[:, 1], OUTCOMES[::-1])
    assert ax.get_xlabel() == r"\$cost\$"
    heights = [bar.get_height() for bar in forecast.plot_pit(OUTCOMES, 4).containers[0]]
    rows = np.arange(len(forecast)).repeat(10_000)
    randomized_pit = forecast[rows].pit(np.take(OUTCOMES, rows))
    assert_allclose(heights, np.histogram(randomized_pit, 4, (0, 1), density=True)[0], atol=0.005)
    density, edges, _ = forecast[1].plot(y=2).patches[0].get_data()
    assert_allclose(density * np.diff(edges), forecast.probabilities[1] * (np.diff(edges) > 0))


TARGET_GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_cauchy(n),
    "counts": lambda rng, n: rng.poisson(rng.lognormal(1, 1, n)).astype(float),
    "spike": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.2),
    "halves": lambda rng, n: rng.integers(-3, 40, n) * 2 + 0.5,
    "tens": lambda rng, n: rng.integers(0, 5, n) * 10.0,
    "huge": lambda rng, n: rng.normal(size=n) * 1e250,
    "close": lambda rng, n: 1 + rng.integers(0, 30, n) * 2.0**-52,
}


@pytest.mark.parametrize("generator_name", TARGET_GENERATORS)
@given(seed=st.integers(0, 999), row_count=st.integers(2, 400), max_bins=st.integers(3, 80), is_weighted=st.booleans())
def test_each_value_is_within_its_bin(generator_name, seed, row_count, max_bins, is_weighted):
    rng = np.random.default_rng(seed)
    y = TARGET_GENERATORS[generator_name](rng, row_count)
    bins = compute_bins(y, rng.lognormal(0, 3, row_count) if is_weighted else None, max_bins)
    edges, indices, clipped_y = bins.edges, bins.encode(y), y.clip(bins.edges[0], bins.edges[-1])
    assert 3 <= len(edges) - 1 <= max_bins
    assert np.all(np.diff(edges) >= 0)
    assert np.all((edges[indices] <= clipped_y) & (clipped_y <= edges[indices + 1]))
    assert np.sum(clipped_y != y) <= 10
    assert not (bins.has_integer_support and np.any(y % 1))


def make_marginal_forecast(y, weight=None):
    bins = compute_bins(y, weight, 64)
    return bp.Forecast(
        [np.bincount(bins.encode(y), weight, len(bins.labels)) / (len(y) if weight is None else weight.sum())],
        bins.edges,
    )


@pytest.mark.parametrize("generator_name", ["normal", "counts", "spike", "tens"])
def test_bins_preserve_target_distribution(generator_name, rng):
    y = TARGET_GENERATORS[generator_name](rng, 20_000)
    forecast = make_marginal_forecast(y)
    thresholds = np.quantile(y, np.linspace(0, 1, 200), method="lower")
    assert_allclose(forecast.cdf([thresholds])[0], stats.ecdf(y).cdf.evaluate(thresholds), atol=0.004)
    assert forecast.mean()[0] == pytest.approx(y.mean(), abs=0.01 * y.std())


def test_wide_gap_has_zero_probability(rng):
    y = rng.normal(size=2000) + 1000 * (rng.random(2000) < 0.3)
    assert np.ptp(make_marginal_forecast(y).cdf([[10, 990]])) == 0


def test_bins_resolve_small_values_of_heavy_tailed_target(rng):
    y = rng.lognormal(0, 2, 20_000)
    assert np.sum(compute_bins(y, None, 64).edges < np.median(y)) >= 12


@pytest.mark.parametrize("outliers", [[1e9], [-1e9], [1e6, 1e12, -1e7, 1e6]])
@pytest.mark.parametrize("are_integers", [False, True])
def test_outliers_get_separate_bins_without_widening_inlier_bins(outliers, are_integers, rng):
    y = np.round(100 * rng.lognormal(size=1000), 0 if are_integers else 9)
    bins = compute_bins(np.append(y, outliers), None, 64)
    assert_array_equal(bins.centers[bins.encode(np.array(outliers))], outliers)
    assert bins.inlier_range == pytest.approx((y.min() - are_integers / 2, y.max() + are_integers / 2))
    widths = [binning.widths[binning.encode(y)].mean() for binning in (bins, compute_bins(y, None, 64))]
    assert len(bins.labels) <= 64
    assert widths[0] < 1.25 * widths[1]


def test_integer_weights_match_repeated_rows(rng):
    y, weight = rng.normal(size=3000), rng.integers(0, 3, 3000) ** 3
    weight[y > 1] *= 9
    thresholds = [np.linspace(-2, 3, 30)]
    assert_allclose(
        make_marginal_forecast(y, weight).cdf(thresholds),
        make_marginal_forecast(y.repeat(weight)).cdf(thresholds),
        atol=0.01,
    )
    assert compute_bins(np.append(y, [50] * 9), np.append(weight, [0] * 9), 64).edges[-1] < 5


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_std_neither_overflows_nor_underflows(scale):
    assert_allclose(bp.Forecast([[0.5, 0.5]], [0, scale, 2 * scale]).std(), scale / 3**0.5, rtol=1e-12)


@pytest.mark.parametrize("function", [bp.reliability, bp.decompose, bp.murphy, bp.Brier().score])
def test_forecast_is_rejected_as_probability_array(function):
    with pytest.raises(ValueError, match="a Forecast holds distributions"):
        function(np.arange(300) % 2, bp.Forecast(np.full((300, 2), 0.5), [0, 1, 2]))
