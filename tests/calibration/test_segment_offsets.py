"""The statistics of calibration by segment, on simulated margins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from scipy.special import expit, log_softmax, logit, rel_entr, softmax

from boostproper.calibration.segment_offsets import SegmentOffsets, calibrate_segments
from boostproper.calibration.shrinkage import CellStatistics, _compute_evidence
from boostproper.calibration.temperature import Calibrator
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets


def to_probabilities(margin):
    return softmax(margin if margin.ndim == 2 else np.column_stack([0 * margin, margin]), axis=1)


def sample_labels(rng, p):
    return (rng.random((len(p), 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1)


class Simulation:
    """An overconfident model, whose margins lack `drift` in the last class. `sizes` are the segments' frequencies."""

    def __init__(self, sizes, drift, shift=-1.0, columns=1, is_discrete=False, seed=0):
        self.rng, self.task = np.random.default_rng(seed), get_task(columns)
        self.frequencies = np.divide(sizes, sum(sizes))
        self.drift = np.pad(np.atleast_1d(drift), (0, len(sizes) - np.size(drift)))
        self.shift, self.is_discrete = shift, is_discrete

    def sample_rows(self, row_count):
        segments = self.rng.choice(len(self.drift), row_count, p=self.frequencies)
        shape = row_count, self.task.columns
        margin = self.rng.integers(-1, 2, shape) if self.is_discrete else self.rng.normal(size=shape)
        margin = margin + self.shift + 0.3 * (segments % 3 - 1)[:, None]
        true_margin = margin + np.outer(self.drift[segments], np.eye(self.task.columns)[-1])
        return segments + 1, 1.3 * margin.squeeze(), to_probabilities(true_margin.squeeze())

    def calibrate(self, row_count, draw_weights=lambda *_: None):
        """Return plain and segment calibration's excess loss on `row_count` fresh rows, and their event ratios."""
        segments, margin, p = self.sample_rows(row_count)
        targets = Targets(sample_labels(self.rng, p), draw_weights(self.rng, segments), self.task)
        plain = Calibrator(targets).fit(margin)
        joint, offsets = calibrate_segments(targets, margin, segments, None, np.zeros(self.task.columns), None, False)
        self.slope = joint.slope
        segments, margin, p = self.sample_rows(20_000)
        offsets = np.pad(offsets, ((0, len(self.drift)), (0, 0)))[segments].squeeze()
        margins = plain.slope * margin + plain.shift, joint.slope * margin + joint.shift + offsets
        forecasts = list(map(to_probabilities, margins))
        losses = [row_count * rel_entr(p, q).sum(axis=1).mean() for q in forecasts]
        return losses, [
            [p[rows, -1].sum() / q[rows, -1].sum() for rows in (segments == 1, segments > 1)] for q in forecasts
        ]


@pytest.mark.parametrize(
    ("options", "draw_weights"),
    [
        ({}, lambda *_: None),
        ({"shift": -5}, lambda *_: None),
        ({"columns": 4}, lambda *_: None),
        ({"is_discrete": True}, lambda *_: None),
        ({}, lambda rng, segments: rng.random(len(segments))),
        ({}, lambda rng, segments: rng.lognormal(0, 1.5, len(segments))),
        ({}, lambda rng, segments: np.where(segments % 5, 1, 20)),
    ],
    ids=["common", "rare", "softmax", "discrete", "uniform weights", "lognormal weights", "weights by segment"],
)
def test_many_small_segments_without_drift_cost_nothing(options, draw_weights):
    """Without shrinkage, 300 intercepts would cost 150 nats."""
    losses = [Simulation([1] * 300, 0.0, seed=seed, **options).calibrate(6000, draw_weights)[0] for seed in range(5)]
    assert np.diff(losses).mean() < 1


@pytest.mark.parametrize("sizes", [[1, 1, 1], [100] + [1] * 300, [1500] + [1] * 300], ids=["3", "301", "dominant"])
@pytest.mark.parametrize(
    ("options", "row_count", "tolerance"),
    [({}, 20_000, 0.06), ({"shift": -5}, 100_000, 0.15), ({"columns": 3}, 20_000, 0.06)],
    ids=["common", "rare", "softmax"],
)
def test_drifting_segment_is_repaired_and_the_others_stay_calibrated(sizes, options, row_count, tolerance):
    simulation = Simulation(sizes, 1.0, **options)
    (plain_loss, loss), (plain_ratios, ratios) = simulation.calibrate(row_count)
    assert plain_ratios[1] < 0.9
    assert_allclose(ratios, 1, atol=tolerance)
    assert loss < 10 < 30 < plain_loss
    assert simulation.slope == pytest.approx(1 / 1.3, rel=tolerance)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_small_drift_in_every_segment_is_partly_repaired(rng, is_discrete):
    """The Bayes estimate with the true variance leaves about 0.6 of the excess loss."""
    (plain_loss, loss), _ = Simulation([1] * 300, 0.3 * rng.normal(size=300), is_discrete=is_discrete).calibrate(15_000)
    assert loss < 0.7 * plain_loss


def test_segment_without_events_gets_a_finite_offset_that_grows_with_its_size(rng):
    segments = np.repeat([1, 2, 3, 4, 5], [5000, 5000, 5000, 500, 3])
    margin = rng.normal(size=len(segments)) - 3
    y = (rng.random(len(segments)) < expit(margin)) & (segments < 4)
    offsets = calibrate_segments(Targets(y, None, get_task(1)), margin, segments, None, np.zeros(1), None, False)[1]
    assert -5 < offsets[4] < -1.5 < -0.5 < offsets[5] < 0 == offsets[0]


@pytest.mark.parametrize("columns", [1, 2, 3])
@pytest.mark.parametrize("is_soft", [False, True])
def test_joint_fit_matches_an_independent_optimizer(rng, columns, is_soft):
    segments, x, p = Simulation([3, 1, 1, 0.1], [1.0, -0.5], columns=columns).sample_rows(400)
    segments[:30] = 0
    fixed, weight = rng.normal(size=x.shape) / 3, rng.integers(1, 4, len(x))
    y = p if is_soft else np.eye(p.shape[1])[sample_labels(rng, p)]
    width = 3 if columns == 3 else 1
    variances = rng.uniform(0.01, 1, (4, width))

    def compute_cost(point):
        slope, intercept, offsets = point[0], point[1 : 1 + width], point[1 + width :].reshape(-1, width)
        margin = np.log(to_probabilities(fixed + slope * x))
        margin[:, -width:] += intercept + np.vstack([np.zeros(width), offsets])[segments]
        penalty = slope - np.log(slope) + intercept @ intercept / 2 + np.sum(offsets**2 / variances) / 2
        return penalty - weight @ np.sum(y * log_softmax(margin, axis=1), axis=1)

    start = np.eye(1 + 5 * width)[0]
    expected = optimize.least_squares(
        lambda point: optimize.approx_fprime(point, compute_cost, 1e-6), start, diff_step=1e-3
    ).x
    fit = SegmentOffsets(Targets(y if is_soft else y.argmax(axis=1), weight, get_task(columns)), fixed, x, segments)
    fit.minimize(variances)
    assert_allclose([fit.slope, *fit.intercept, *fit.offsets[1:].ravel()], expected, atol=2e-3)


@pytest.mark.parametrize(("row_count", "shift"), [(20, -1), (2000, -1), (200, -7), (5000, -5), (200, 4)])
@pytest.mark.parametrize("variance", [0.01, 0.25])
def test_evidence_is_close_to_the_integral_of_the_likelihood(rng, row_count, shift, variance):
    margin = rng.normal(size=row_count) + shift
    y = rng.random(row_count) < expit(margin + 0.3)
    y[:2] = True
    offsets = np.linspace(-6, 6, 241) * np.sqrt(variance)
    log_likelihood = stats.bernoulli.logpmf(y, expit(margin + offsets[:, None])).sum(axis=1)
    p = expit(margin + 0.2)
    cells = CellStatistics(0.2, np.sum(y - p), p @ (1 - p), np.average(p, weights=p * (1 - p)))
    mode = expit(logit(cells.mean_probability) - 0.2)
    rates = expit(logit(mode) + offsets)
    prior = stats.beta.pdf(rates, 1 / variance / (1 - mode), 1 / variance / mode) * rates * (1 - rates)
    expected = np.log(integrate.trapezoid(np.exp(log_likelihood - log_likelihood[120]) * prior, offsets))
    assert _compute_evidence(cells, variance) == pytest.approx(expected, abs=0.03, rel=0.01)


def test_divergent_rows_do_not_affect_the_offsets(rng):
    segments, margin, p = Simulation([1, 1, 1], 1.0).sample_rows(3000)
    y = sample_labels(rng, p)
    margin[:10] = np.where(y[:10], -1e6, 1e6)
    actual, expected = (
        calibrate_segments(
            Targets(y[rows], None, get_task(1)), margin[rows], segments[rows], None, np.zeros(1), None, False
        )[1]
        for rows in (slice(None), slice(10, None))
    )
    assert_allclose(actual, expected, atol=2e-3)


def test_class_slopes_are_fitted_jointly_with_the_offsets(rng):
    segments = rng.integers(1, 4, 40_000)
    true_margin = 1.5 * rng.normal(size=(len(segments), 3)) + 2 * np.eye(3)[segments - 1]
    p, true_slopes = softmax(true_margin + np.outer(segments == 1, [0, 1, 0]), axis=1), np.array([0.5, 0.8, 1.3])
    margin, targets = true_margin / true_slopes, Targets(sample_labels(rng, p), None, get_task(3))
    transform, offsets = calibrate_segments(targets, margin, segments, None, np.zeros(3), None, True)
    assert_allclose(transform.slope, true_slopes, rtol=0.04)
    q = softmax(transform.slope * margin + transform.shift + offsets[segments], axis=1)
    assert rel_entr(p, q).sum() < 15
