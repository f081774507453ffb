"""Temperature and intercepts, folded into the model."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import boostproper as bp
from boostproper.calibration.temperature import Calibrator
from boostproper.tasks import get_task, get_task_for_classes
from boostproper.tasks.targets import Targets
from tests.boosters import LightGBM, XGBoost
from tests.calibration.models import NATIVE_MODELS
from tests.problems import get_class_params, make_classification_data

CLASSES = pytest.mark.parametrize("classes", [2, 4])


def compute_optimal_loss(margin, y, weight, base=0, slope_penalty=None):
    """Minimize log loss over a slope and intercepts with SciPy. With `slope_penalty`, fit a slope per class."""
    column_count = margin.shape[1] if margin.ndim == 2 else 1
    slope_count = column_count if slope_penalty else 1

    def compute_loss(point):
        return np.average(
            bp.Log().margin_loss(y, base + point[:slope_count] * margin + point[slope_count:]), weights=weight
        )

    def compute_penalized_loss(point):
        return compute_loss(point) + (slope_penalty or 0) / 2 * slope_count * np.var(
            point[:slope_count] / np.mean(point[:slope_count])
        )

    return compute_loss(optimize.minimize(compute_penalized_loss, [1] * slope_count + [0] * column_count).x)


def test_calibration_matches_logistic_regression_on_the_margin(backend, rng):
    X, y = make_classification_data(20_000, seed=1, shift=-2)
    weight = rng.random(len(y)) + 2 * y
    model = backend.train_native({}, backend.create_dataset(*make_classification_data()), 100)
    before = backend.serialize_model(model)
    margin = backend.predict(model, X, raw=True)[:, None]
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(margin, y, weight).predict_proba(margin)[:, 1]
    assert_allclose(
        backend.predict(backend.reload_model(backend.module.calibrate(model, X, y, weight)), X), expected, atol=3e-4
    )
    assert backend.serialize_model(model) == before


@pytest.mark.parametrize(("classes", "params"), [(2, {}), (2, {"num_class": 2}), (4, {"num_class": 4})])
@pytest.mark.parametrize("with_base", [False, True])
@pytest.mark.parametrize("by_class", [False, True])
def test_calibration_reaches_the_optimum(backend, rng, classes, params, with_base, by_class):
    X, y = make_classification_data(4000, classes, seed=1)
    weight = rng.random(len(y)) + y
    model = backend.train(
        params, backend.create_dataset(*make_classification_data(classes=classes)), 60, rule="exponential"
    )
    shape = backend.predict(model, X).shape
    base = rng.normal(size=shape) / 2 if with_base else None
    keyword = "base_margin" if backend.name == "xgboost" else "init_score"
    calibrated = backend.module.calibrate(model, X, y, weight, by_class=by_class, **{keyword: base})
    trees = backend.predict(model, X, raw=True, base=np.zeros(shape) if with_base else None)
    actual = bp.Log().score(y, backend.predict(calibrated, X, base=base), weight)
    # These weights make the classes' slopes differ. Their penalty has the weight of 300 rows of unit weight.
    slope_penalty = 300 / 20 / len(y) if by_class and classes > 2 else None
    assert_allclose(actual, compute_optimal_loss(trees, y, weight, base if with_base else 0, slope_penalty), rtol=2e-5)


@CLASSES
@pytest.mark.parametrize("stop_on", ["log", "brier"])
@pytest.mark.parametrize("with_base", [False, True])
def test_training_stops_on_the_loss_after_calibration(backend, rng, classes, stop_on, with_base):
    (X, y) = make_classification_data(classes=classes, seed=1)
    log = {}
    weight = rng.random(1500)
    base = rng.normal(size=(1500, classes) if classes > 2 else 1500) / 2 if with_base else None
    dataset = backend.create_dataset(*make_classification_data(classes=classes), None, base)
    valid = backend.create_dataset(X, y, weight, base)
    options = {"rule": "exponential", "stop_on": stop_on, "valid": valid, "early_stopping_rounds": 10}
    model = backend.train(get_class_params(classes), dataset, 200, calibrate=True, log=log, **options)
    series = log["valid"][f"calibrated_{backend.get_log_loss_name(classes) if stop_on == 'log' else stop_on}"]
    assert backend.get_best_result(model) == (np.argmin(series) + 1, pytest.approx(min(series)))
    assert_allclose(
        min(series),
        bp.rule(stop_on).score(y, backend.predict(backend.reload_model(model), X, base=base), weight),
        rtol=3e-6,
    )
    assert (
        stop_on != "log"
        or min(series) < backend.get_best_result(backend.train(get_class_params(classes), dataset, 200, **options))[1]
    )


@CLASSES
def test_continued_training_is_calibrated(backend, classes):
    X, y = make_classification_data(classes=classes, seed=1)
    first = backend.train(
        get_class_params(classes), backend.create_dataset(*make_classification_data(classes=classes)), 3
    )
    model = backend.train(
        {},
        backend.create_dataset(*make_classification_data(classes=classes)),
        99,
        init=first,
        calibrate=True,
        valid=backend.create_dataset(X, y),
        early_stopping_rounds=3,
    )
    assert_allclose(backend.get_best_result(model)[1], bp.Log().score(y, backend.predict(model, X)), rtol=3e-6)


def test_estimators_use_weights_in_their_validation_split(backend):
    X, y = make_classification_data(60_000, shift=-4)
    is_sampled = (y == 1) | (np.arange(len(y)) % 5 == 0)
    estimator = backend.create_classifier(rule="exponential", calibrate=True, n_estimators=30)
    estimator.fit(X[is_sampled], y[is_sampled], sample_weight=np.where(y[is_sampled], 1, 5))
    assert estimator.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)


def test_calibration_undoes_scale_pos_weight(backend):
    X, y = make_classification_data(20_000, shift=-3)
    estimator = backend.create_classifier(calibrate=True, scale_pos_weight=10, n_estimators=30).fit(X, y)
    assert estimator.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize("case", ["one row", "one class", "separable", "reversed"])
@CLASSES
def test_degenerate_validation_data_gives_a_bounded_loss(backend, case, classes):
    X, y = make_classification_data(classes=classes)
    model = backend.train(
        get_class_params(classes), backend.create_dataset(*make_classification_data(classes=classes, seed=1))
    )
    p = backend.predict(model, X)
    predicted = p.argmax(axis=1) if classes > 2 else (p > 0.5).astype(int)
    rows = {"one row": [0], "one class": np.flatnonzero(y == 0)[:5]}.get(case, np.arange(20))
    labels = {"separable": predicted, "reversed": (predicted + 1) % classes}.get(case, y)
    calibrated = backend.module.calibrate(model, X[rows], labels[rows])
    assert bp.Log().score(y, backend.predict(calibrated, X)) < (3 if case == "reversed" else 2 * bp.Log().score(y, p))
    margins = [np.atleast_2d(backend.predict(m, X, raw=True).T)[0] for m in (model, calibrated)]
    assert np.corrcoef(margins)[0, 1] > 0.9999


def sample_margins(rng, rows, classes):
    """Return true margins, and outcomes sampled from their softmax."""
    margin = 2 * rng.normal(size=(rows, classes))
    return margin, (margin + rng.gumbel(size=margin.shape)).argmax(axis=1)


@CLASSES
@pytest.mark.parametrize("magnitude", [300, 1e5, 1e12])
@pytest.mark.parametrize("by_class", [False, True])
def test_divergent_rows_do_not_affect_the_transform(rng, classes, magnitude, by_class):
    margin, y = sample_margins(rng, 2000, classes)
    margin *= 2
    task = get_task_for_classes(classes)
    reduce_margins = (lambda m: m) if classes > 2 else (lambda m: m[:, 1] - m[:, 0])
    expected = Calibrator(Targets(y[12:], None, task)).fit(reduce_margins(margin[12:]), by_class)
    margin[np.arange(12), y[:12]] = [-magnitude] * 8 + [magnitude] * 4
    actual = Calibrator(Targets(y, None, task)).fit(reduce_margins(margin), by_class)
    assert expected.slope == pytest.approx(0.5, rel=0.1)
    assert_allclose([actual.slope, *actual.shift], [expected.slope, *expected.shift], atol=1e-3)


def test_small_warm_start_slope_recovers_despite_divergent_rows(rng):
    margin, y = sample_margins(rng, 2000, 4)
    calibrator = Calibrator(Targets(y, None, get_task(4)))
    assert calibrator.fit(-1000 * margin).slope < 1e-4
    margin[np.arange(20), y[:20]] = -1e5
    assert calibrator.fit(margin).slope == pytest.approx(1, rel=0.1)


def test_model_with_a_divergent_leaf_is_calibrated():
    backend = LightGBM()
    (X, y) = make_classification_data(20_000, seed=1)
    model = backend.train_native({}, backend.create_dataset(*make_classification_data()), 100)
    reference = bp.lightgbm.calibrate(model, X, y)
    leaf = model.predict(X, pred_leaf=True)[:, -1]
    smallest = np.where(np.bincount(leaf, y) > 3, np.bincount(leaf), len(y)).argmin()
    actual = bp.lightgbm.calibrate(model.set_leaf_output(99, smallest, -1e4), X, y)
    is_unaffected = leaf != smallest
    before, after, best = (
        bp.Log().score(y[is_unaffected], candidate.predict(X[is_unaffected]))
        for candidate in (model, actual, reference)
    )
    assert after < 1.001 * best < 0.95 * before


@pytest.mark.parametrize("is_soft", [False, True])
def test_class_slopes_recover_the_true_slopes(rng, is_soft):
    (margin, y) = sample_margins(rng, 50_000, 4)
    true_slopes = np.array([0.5, 0.8, 1.0, 1.2])
    calibrator = Calibrator(Targets(softmax(margin, axis=1) if is_soft else y, None, get_task(4)))
    assert_allclose(calibrator.fit(margin / true_slopes, by_class=True).slope, true_slopes, rtol=0.04)


def test_common_slope_is_kept_when_class_slopes_would_overfit(rng):
    def has_class_slopes(margin, y):
        return np.ndim(Calibrator(Targets(y, None, get_task(6))).fit(1.5 * margin, by_class=True).slope)

    assert sum(has_class_slopes(*sample_margins(rng, 1000, 6)) for _ in range(60)) <= 1


def test_class_with_reversed_margins_keeps_a_positive_slope(rng):
    margin, y = sample_margins(rng, 50_000, 3)
    slope = Calibrator(Targets(y, None, get_task(3))).fit(margin * [1, 1, -0.3], by_class=True).slope
    assert 0 < slope[2] < 0.2 * slope[0]


def test_extremely_overconfident_model_is_calibrated(rng):
    margin = rng.normal(size=20_000) * 2
    calibration = Calibrator(Targets(rng.random(20_000) < expit(margin), None, get_task(1))).fit(100 * margin)
    assert calibration.slope == pytest.approx(0.01, rel=0.05)


def test_estimators_calibrate_with_a_class_of_one_row(backend):
    X, y = make_classification_data(40)
    y[0] = 2
    assert_allclose(backend.create_classifier(calibrate=True).fit(X, y).predict_proba(X).sum(axis=1), 1, rtol=1e-6)


def test_weights_may_be_counts_or_have_any_scale(backend, rng):
    X, y = make_classification_data(60, seed=1)
    model = backend.train({}, backend.create_dataset(*make_classification_data()))
    counts = rng.integers(1, 4, 60)
    repeated = backend.predict(backend.module.calibrate(model, X.repeat(counts, axis=0), y.repeat(counts)), X)
    for scale in (1, 1e-20, 1e20):
        assert_allclose(backend.predict(backend.module.calibrate(model, X, y, counts * scale), X), repeated, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize(
    ("backend", "params"),
    [*NATIVE_MODELS, (LightGBM(), {"linear_tree": True})],
    ids=lambda value: getattr(value, "name", str(value)),
)
@CLASSES
def test_native_models_support_shift_prior_and_calibrate(backend, params, classes):
    X, y = make_classification_data(4000, classes)
    X[::7, 0] = np.nan
    model = backend.train_native(
        get_class_params(classes) | params,
        lgb.Dataset(X, y) if backend.name == "lightgbm" else backend.create_dataset(X, y),
    )
    p = backend.predict(model, X).astype(float)
    ratio = 1 / 3 if classes == 2 else [1, 3, 0.5, 2]
    margin = bp.logit(p) if classes == 2 else np.log(p)
    shifted = expit(margin + np.log(ratio)) if classes == 2 else softmax(margin + np.log(ratio), axis=1)
    assert_allclose(
        backend.predict(backend.reload_model(backend.module.shift_prior(model, odds_ratio=ratio)), X),
        shifted,
        atol=2e-6,
    )
    calibrated = backend.predict(backend.reload_model(backend.module.calibrate(model, X, y)), X)
    assert_allclose(bp.Log().score(y, calibrated), compute_optimal_loss(margin, y, None), rtol=1e-4)


def test_shift_prior_preserves_categorical_splits(backend):
    X, y = bp.datasets.load_flights()
    model = backend.train({}, backend.create_dataset(X, y), rule="brier")
    shifted = backend.reload_model(backend.module.shift_prior(model, 2))
    assert_allclose(backend.predict(shifted, X, raw=True), backend.predict(model, X, raw=True) + np.log(2), atol=1e-5)


def test_calibration_preserves_monotone_constraints(backend):
    params = {"monotone_constraints": (1, 0, 0, 0, 0) if backend.name == "xgboost" else [1, 0, 0, 0, 0]}
    model = backend.train(
        params,
        backend.create_dataset(*make_classification_data()),
        30,
        rule="brier",
        calibrate=True,
        valid=backend.create_dataset(*make_classification_data(seed=1)),
    )
    line = np.zeros((200, 5))
    line[:, 0] = np.linspace(-3, 3, 200)
    steps = np.diff(backend.predict(model, line))
    assert steps.min() >= 0 < steps.max()


def test_xgboost_records_the_rule_and_the_temperature():
    backend = XGBoost()
    (X, y) = make_classification_data(seed=1)
    model = backend.train({}, backend.create_dataset(*make_classification_data()), 40, rule="exponential")
    calibrated = backend.reload_model(bp.xgboost.calibrate(model, backend.create_dataset(X, y)))
    slope = np.polyfit(backend.predict(model, X, raw=True), backend.predict(calibrated, X, raw=True), 1)[0]
    assert calibrated.attr("boostproper_rule") == "exponential"
    assert float(calibrated.attr("boostproper_temperature")) == pytest.approx(1 / slope, rel=1e-5)


def test_unsupported_models_and_invalid_ratios_are_rejected(backend):
    X, y = make_classification_data()
    regressor = (
        xgb.XGBRegressor(n_estimators=2) if backend.name == "xgboost" else lgb.LGBMRegressor(verbosity=-1)
    ).fit(X, y)
    with pytest.raises(ValueError, match="expected a logistic or softmax model"):
        backend.module.calibrate(regressor, X, y)
    with pytest.raises(ValueError, match="positive and finite, got 0"):
        backend.module.shift_prior(backend.train({}, backend.create_dataset(X, y)), 0)
    with pytest.raises(ValueError, match="each of 3 classes"):
        backend.module.shift_prior(backend.train({"num_class": 3}, backend.create_dataset(X, y)), 2)
    with pytest.raises(ValueError, match="lengths differ"):
        backend.module.calibrate(backend.train({}, backend.create_dataset(X, y)), X, y[1:])
