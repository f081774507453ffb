"""Rules built from user-defined functions, and the binary propriety test."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr, expit, xlogy

import boostproper as bp
from tests.problems import make_classification_data


def compute_focal_loss(m):
    return -((1 - expit(m)) ** 2) * np.log(expit(m))


def get_true_class_probability(y, p):
    return np.where(y == 1, p, 1 - p)


BUILTIN_EQUIVALENTS = {
    "log from loss": (bp.from_loss, lambda y, p: -y * np.log(p) - (1 - y) * np.log(1 - p), "log", 1),
    "clipped log": (bp.from_loss, lambda y, p: -np.log(np.clip(get_true_class_probability(y, p), 1e-7, 1)), "log", 1),
    "brier from loss": (bp.from_loss, lambda y, p: (y - p) ** 2, "brier", 1),
    "tiny brier": (bp.from_loss, lambda y, p: 1e-40 * (y - p) ** 2, "brier", 1e-40),
    "exponential from loss": (
        bp.from_loss,
        lambda y, p: np.sqrt(1 / get_true_class_probability(y, p) - 1),
        "exponential",
        1,
    ),
    "spherical from loss": (
        bp.from_loss,
        lambda y, p: -get_true_class_probability(y, p) / np.hypot(p, 1 - p),
        "spherical",
        1,
    ),
    "vince from loss": (bp.from_loss, lambda y, p: -(1 + y - p) * np.exp(p), "vince", 1),
    "log from entropy": (bp.from_entropy, lambda p: entr(p) + entr(1 - p), "log", 1),
    "brier from entropy": (bp.from_entropy, lambda p: 1 - p**2 - (1 - p) ** 2, "brier", 2),
    "exponential from entropy": (bp.from_entropy, lambda p: 2 * np.sqrt(p * (1 - p)), "exponential", 1),
    "spherical from entropy": (bp.from_entropy, lambda p: 1 - np.sqrt(p**2 + (1 - p) ** 2), "spherical", 1),
    "vince from entropy": (bp.from_entropy, lambda p: 1 + (np.e - 1) * p - np.exp(p), "vince", 1),
    "log from weight": (bp.from_weight, lambda p: 1 / (p * (1 - p)), "log", 1),
    "brier from weight": (bp.from_weight, lambda p: 2.0, "brier", 1),
    "vince from weight": (bp.from_weight, np.exp, "vince", 1),
    "beta from weight": (bp.from_weight, lambda p: p**-1.3 * (1 - p) ** 6, "beta(-0.3,7)", 1),
    "power from weight": (bp.from_weight, lambda p: 0.75 * (p**-0.5 + (1 - p) ** -0.5), "power(1.5)", 1),
    "focal from loss": (bp.from_loss, bp.Focal(2).loss, "focal(2)", 1),
    "power from loss": (bp.from_loss, bp.Power(1.5).loss, "power(1.5)", 1),
    "adaboost's margin": (bp.probability_scale, lambda m: np.exp(-m), "exponential", 1),
    "logistic margin": (bp.probability_scale, lambda m: np.log(1 + np.exp(-m)), "log", 1),
    "squared margin": (bp.probability_scale, lambda m: (1 - m) ** 2, "brier", 4),
    "squared hinge": (bp.probability_scale, lambda m: np.maximum(1 - m, 0) ** 2, "brier", 4),
    "focal margin": (bp.probability_scale, compute_focal_loss, "focal(2)", 1),
}


@pytest.mark.parametrize(
    ("make_rule", "function", "name", "factor"), BUILTIN_EQUIVALENTS.values(), ids=BUILTIN_EQUIVALENTS
)
def test_custom_rule_matches_builtin_equivalent(make_rule, function, name, factor):
    custom = pickle.loads(pickle.dumps(make_rule(function)))
    builtin = bp.rule(name)
    margin = np.linspace(-10, 10, 333)
    p = expit(margin)
    for y in (0, 1):
        assert_allclose(custom.loss(y, p), factor * builtin.loss(y, p), rtol=1e-4)
        assert_allclose(
            custom.grad_hess(y, margin, "fisher"), factor * np.array(builtin.grad_hess(y, margin, "fisher")), rtol=1e-4
        )
        gradient, hessian = factor * np.array(builtin.grad_hess(y, margin))
        assert np.all(
            abs(custom.grad_hess(y, margin)[1] - hessian) <= 1e-4 * np.maximum(abs(hessian), abs(gradient) / 10)
        )
        labels = np.full(len(p), y)
        derivatives = (
            bp.lightgbm.objective(rule)(np.append(labels, 1 - y), np.append(margin, 0)) for rule in (custom, builtin)
        )
        actual, expected = map(np.array, derivatives)
        assert np.all(abs(actual - expected) <= 1e-4 * np.maximum(abs(expected), abs(expected[0]) / 10))
        assert np.isfinite(custom.grad_hess(y, [-500, -50, 50, 500])).all()
    assert_allclose(custom.weight(p), factor * builtin.weight(p), rtol=1e-4)
    assert_allclose(custom.divergence(0.3, p), factor * builtin.divergence(0.3, p), rtol=1e-4)
    assert_allclose(custom.loss([0, 1], [0, 1]), 0)
    if name != "focal(2)":  # The focal weight function converges to a power of p too slowly to extrapolate the limit.
        assert_allclose(custom.loss([0, 1], [1, 0]), factor * builtin.loss([0, 1], [1, 0]), rtol=1e-4)
    assert custom.convex == builtin.convex


@pytest.mark.parametrize("case", ["brier from loss", "adaboost's margin"])
def test_custom_rule_trains_same_model_as_builtin(backend, case):
    make_rule, function, name, _ = BUILTIN_EQUIVALENTS[case]
    X, y = make_classification_data()
    log = {}
    p = backend.predict(
        backend.train(
            {},
            backend.create_dataset(X, y),
            rule=make_rule(function, name="custom_name"),
            valid=backend.create_dataset(X, y),
            log=log,
        ),
        X,
    )
    assert_allclose(p, backend.predict(backend.train({}, backend.create_dataset(X, y), rule=name), X), atol=1e-5)
    assert_allclose(log["valid"]["custom_name"][-1], bp.rule(name).score(y, p), rtol=1e-5)


def test_margin_loss_links_match_closed_forms():
    a = np.array([-50, -4, -0.3, 0, 0.7, 3, 50])
    p = np.array([0, 1e-9, 0.01, 0.5, 0.8, 1])
    adaboost, squared = bp.probability_scale(lambda m: np.exp(-m)), bp.probability_scale(lambda m: (1 - m) ** 2)
    assert_allclose(adaboost.link.inverse(a), bp.half_logit.inverse(a), rtol=1e-6)
    assert_allclose(adaboost.link(p), bp.half_logit(p), rtol=1e-6)
    assert_allclose(squared.link.inverse(a), np.clip((1 + a) / 2, 0, 1), rtol=1e-6)
    assert_allclose(squared.link(p), 2 * p - 1, rtol=1e-6)
    assert_allclose(
        bp.probability_scale(compute_focal_loss).link.inverse(a[1:-1]), bp.Focal(2).link.inverse(a[1:-1]), rtol=1e-4
    )


@pytest.mark.parametrize(
    "weight",
    [lambda p: np.exp(-((p - 0.3) ** 2) / 0.0005), lambda p: 1 + 9 * (abs(p - 0.3) < 0.1), lambda p: 1 - abs(p - 0.5)],
)
def test_from_weight_supports_peaked_and_nonsmooth_functions(backend, weight):
    rule = bp.from_weight(weight)
    grid = np.linspace(0.005, 0.995, 100)
    assert_allclose(np.median(rule.weight(grid) / np.maximum(weight(grid), 1e-300)), 1, rtol=1e-3)
    (X, y), (X_test, y_test) = make_classification_data(3000), make_classification_data(3000, seed=1)
    p = backend.predict(backend.train({}, backend.create_dataset(X, y), 30, rule=rule), X_test)
    assert rule.score(y_test, p) < 0.8 * rule.score(y_test, y.mean())


def test_custom_rules_compare_and_hash_by_value():
    first, duplicate, other = (bp.from_weight(lambda p, k=k: 1 + k * p) for k in (1, 1, 2))
    assert first == duplicate != other
    assert len({first, duplicate, other}) == 2


@pytest.mark.parametrize(
    ("make_rule", "function", "message"),
    [
        (bp.from_loss, lambda y, p: abs(y - p), "improper: when the true probability"),
        (bp.from_loss, lambda y, p: (1 + y - p) * np.exp(p), "reward, so negate it"),
        (bp.from_loss, lambda y, p: y != (p > 0.5), "not strictly"),
        (bp.from_loss, lambda y, p: np.mean((y - p) ** 2), "one value per row"),
        (bp.from_loss, lambda y, p: p if y else 1 - p, "elementwise"),
        (bp.from_loss, lambda y, p: np.log(p - 0.5), "not a finite number"),
        (bp.from_entropy, lambda p: xlogy(p, p) + xlogy(1 - p, 1 - p), "concave"),
        (bp.from_entropy, lambda p: np.minimum(p, 1 - p), "no gradient"),
        (bp.from_entropy, lambda p: 2 * p, "no gradient"),
        (bp.from_entropy, lambda p: np.minimum(p * (1 - p), 0.2), "weight function"),
        (bp.from_weight, lambda p: p - 0.5, ">= 0"),
        (bp.from_weight, lambda p: p > 0.5, "not strictly proper"),
        (bp.from_weight, lambda p: p**-2.0, "too fast towards p=0"),
        (bp.probability_scale, lambda m: np.maximum(0, 1 - m), "no link"),
        (bp.probability_scale, lambda m: expit(-m), "no link"),
        (bp.probability_scale, np.exp, "must be decreasing"),
        (lambda f: bp.from_weight(f, name="my rule"), np.exp, "name"),
    ],
)
def test_invalid_function_raises_value_error(make_rule, function, message):
    with pytest.raises(ValueError, match=message):
        make_rule(function)


def test_check_proper_accepts_builtin_rules(rule):
    assert bp.check_proper(rule).strict


def test_check_proper_accepts_peaked_weight_function():
    assert bp.check_proper(bp.Beta(30, 30)).strict


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: abs(y - p),
        lambda y, p: -((1 - get_true_class_probability(y, p)) ** 2) * np.log(get_true_class_probability(y, p)),
        lambda y, p: -(1 + 2 * y) * np.log(get_true_class_probability(y, p)),
        lambda y, p: -(1 + 0.02 * y) * np.log(get_true_class_probability(y, p)),
        lambda y, p: -(1 + 1e-4 * y) * np.log(get_true_class_probability(y, p)),
        lambda y, p: abs(y - p) ** 2.1,
        lambda y, p: (1 + y - p) * np.exp(p),
    ],
)
def test_check_proper_returns_valid_counterexample(loss):
    result = bp.check_proper(loss)
    assert not result.proper
    assert not result.strict
    t = result.truth
    truth_loss, forecast_loss = (
        t * loss(np.array(1), p) + (1 - t) * loss(np.array(0), p) for p in (t, result.forecast)
    )
    assert forecast_loss < truth_loss


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: y != (p > 0.5),
        lambda y, p: np.where(p > 0.2, 0.2 * (1 - y), 0.8 * y),
        lambda y, p: 0 * p,
        lambda y, p: (y - np.clip(p, 0.2, 0.8)) ** 2,
    ],
)
def test_check_proper_detects_non_strict_loss(loss):
    result = bp.check_proper(loss)
    assert result.proper
    assert not result.strict
    assert result.truth != result.forecast
