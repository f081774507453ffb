"""The choice of rows, against direct computations in NumPy, and its effect on whole fits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss

from boostproper.tasks.targets import return_local_sums
from boostproper.training.row_sampling import sampler, support
from boostproper.training.row_sampling.sample import RowSample, sum_leaves
from boostproper.training.row_sampling.sampler import RowSampler, update_budget


def make_events(row_count, intercept, feature_count=4, seed=0):
    """Return the features, the labels and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, feature_count), np.float32)
    p = expit(intercept + X[:, 0] + X[:, 1] * np.tanh(X[:, 2]))
    return X, (rng.random(row_count) < p).astype(int), p


def make_derivatives(row_count, intercept):
    _, y, p = make_events(row_count, intercept)
    return np.float32(p - y), np.float32(p * (1 - p))


def draw_sample(derivatives, seed=0):
    row_sampler = RowSampler(np.random.default_rng(seed), return_local_sums, max_lifetime=16)
    assert row_sampler.select_rows(0, lambda: derivatives)
    return row_sampler.sample


@pytest.fixture
def _any_sample_size(monkeypatch):
    monkeypatch.setattr(sampler, "MIN_SAMPLE_SIZE", 1)


@pytest.mark.usefixtures("_any_sample_size")
@pytest.mark.parametrize(("intercept", "budget"), [(0, sampler.INITIAL_BUDGET), (-5, sampler.MIN_BUDGET)])
def test_weighted_sums_are_unbiased_with_the_budgeted_variance(intercept, budget):
    """Rare events make even the smallest budget cheap."""
    g, h = derivatives = make_derivatives(5000, intercept)
    samples = [draw_sample(derivatives, seed) for seed in range(600)]
    sums = np.array([[x[s.row_indices] @ s.weight for x in (g, h)] for s in samples])
    assert (abs(sums.mean(axis=0) - [g.sum(), h.sum()]) < 4 * sums.std(axis=0) / np.sqrt(len(sums))).all()
    assert sums[:, 0].var() == pytest.approx(budget * g @ g, rel=0.2)


@pytest.mark.usefixtures("_any_sample_size")
@pytest.mark.parametrize("scale", [2.0**-40, 1, 2.0**50])
def test_rare_events_give_a_small_sample_at_any_scale(scale):
    g, h = make_derivatives(20_000, -5)
    sample = draw_sample((g * np.float32(scale), h * np.float32(scale)))
    assert len(sample.row_indices) < 0.08 * len(g)
    assert np.isin(np.flatnonzero(g < -0.9), sample.row_indices).all()
    assert_array_equal(sample.row_indices, draw_sample((g, h)).row_indices)


def test_sample_has_the_minimum_size():
    assert len(draw_sample(make_derivatives(60_000, -7)).row_indices) == pytest.approx(10_000, rel=0.05)
    assert draw_sample(make_derivatives(15_000, -7)) is None


def test_budget_follows_the_excess_gain():
    target = sampler.TARGET_EXCESS_GAIN
    assert update_budget(1.0, 2 * target) == pytest.approx(0.5)
    assert update_budget(1.0, -1.0) == 2
    assert update_budget(3.0, 0.0) == sampler.MAX_BUDGET
    assert update_budget(1.0, np.inf) == sampler.MIN_BUDGET


@pytest.mark.parametrize("is_corrected", [False, True])
def test_correction_removes_the_noise_in_the_previous_leaves(is_corrected, rng):
    g, h = make_derivatives(5000, -1)
    rows = np.flatnonzero(rng.random(len(g)) < 0.2).astype(np.int32)
    sample = RowSample(rows, np.full(len(rows), 5, np.float32), return_local_sums)
    leaf_index = rng.integers(7, size=(1, len(g)), dtype=np.uint16)
    _, hessian = sample.weight_derivatives(g[rows], h[rows])
    assert hessian.sum() == pytest.approx(5 * h[rows].sum(), rel=1e-5)
    assert_allclose(hessian, 5 * (0.7 * h[rows] + 0.3 * abs(g[rows]) * h[rows].sum() / abs(g[rows]).sum()), rtol=1e-5)
    sample.record_trees(leaf_index, sum_leaves(g, h, leaf_index, 7), is_corrected)
    covers = np.bincount(leaf_index[0, rows], hessian)
    full_gain, sample_gain = (
        (sums**2 / covers).sum() - sums.sum() ** 2 / covers.sum()
        for sums in (np.bincount(leaf_index[0], g), np.bincount(leaf_index[0, rows], 5 * g[rows]))
    )
    assert sample.excess_gain == pytest.approx(sample_gain / full_gain - 1, rel=1e-3)
    gradient, _ = sample.weight_derivatives(g[rows], h[rows])
    expected = np.bincount(leaf_index[0], g) if is_corrected else np.bincount(leaf_index[0, rows], 5 * g[rows])
    assert_allclose(np.bincount(leaf_index[0, rows], gradient), expected, atol=1e-3)


def test_sample_grows_to_all_rows_as_the_gains_fall(backend, small_samples, sample_fractions):
    X, y, _ = make_events(10_000, 0)
    backend.train({"learning_rate": 0.3}, backend.create_dataset(X, y), 40, row_sampling="importance")
    assert sample_fractions[0] < 0.4
    assert sample_fractions[-1] == 1


def test_rare_events_reach_the_default_loss_on_few_rows(backend, small_samples, sample_fractions):
    (X, y, _), (X_test, y_test, _) = (make_events(60_000, -4.5, seed=seed) for seed in (0, 1))
    losses = [
        log_loss(
            y_test,
            backend.create_classifier(n_estimators=40, learning_rate=0.1, **options).fit(X, y).predict_proba(X_test),
        )
        for options in ({"row_sampling": "importance"}, {})
    ]
    assert max(sample_fractions) < 0.12
    assert losses[0] < 1.005 * losses[1]


def test_extra_memory_is_about_one_byte_per_value(backend, monkeypatch):
    """`tracemalloc` sees NumPy's arrays, and not the booster's own."""
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr("boostproper.traversal.sources.VALUES_PER_BATCH", 1 << 15)
    select_rows = RowSampler.select_rows  # It comes just before the features are binned.
    monkeypatch.setattr(RowSampler, "select_rows", lambda *arguments: tracemalloc.start() or select_rows(*arguments))
    peaks = []
    for feature_count in (40, 40, 80):  # The first fit compiles.
        X, y, _ = make_events(30_000, -4, feature_count)
        dataset = backend.create_dataset(X.round(1), y)
        backend.train({}, dataset, 2, row_sampling="importance")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 0.9 < (peaks[2] - peaks[1]) / (40 * len(y)) < 1.25
