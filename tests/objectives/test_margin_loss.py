"""Margin losses with a nonlinear link, trained by the standalone objective."""

import dataclasses
import pickle

import mpmath
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit

import boostproper as bp
from tests.objectives.test_objective import construct_dataset
from tests.problems import make_classification_data

# Each loss for NumPy and for mpmath.
LOSSES = {
    "squared": (lambda m: (1 - m) ** 2,) * 2,
    "tangent": (lambda m: (2 * np.arctan(m) - 1) ** 2, lambda m: (2 * mpmath.atan(m) - 1) ** 2),
    "matsushita": (lambda m: np.hypot(1, m) - m, lambda m: mpmath.hypot(1, m) - m),
    "focal": (
        lambda m: -(expit(-m) ** 2) * np.log(expit(m)),
        lambda m: -(mpmath.sigmoid(-m) ** 2) * mpmath.log(mpmath.sigmoid(m)),
    ),
}
RULES = {name: bp.probability_scale(loss, name) for name, (loss, _) in LOSSES.items()}
SQUARED = RULES["squared"]


def make_margin_objective(backend, rule, **options):
    return backend.module.objective(rule, link=rule.link, **options)


def train_and_predict_margins(backend, obj, X, y, rounds=30):
    return backend.predict(backend.train_standalone(obj, {}, backend.create_dataset(X, y), rounds), X, raw=True)


@pytest.mark.parametrize(("rule", "name"), [*zip(RULES.values(), RULES, strict=True), (bp.Focal(2), "focal")], ids=str)
def test_gradients_and_metric_match_the_margin_loss(backend, rng, rule, name):
    a = rng.normal(size=200) * np.repeat([0.5, 4], 100)
    y = rng.random(200).round(1)
    weight = rng.random(200)
    obj = pickle.loads(pickle.dumps(make_margin_objective(backend, rule, normalize=False)))
    dataset = construct_dataset(backend, np.zeros((200, 1)), y, weight)
    (loss, exact) = LOSSES[name]

    def compute_derivative(order):
        positive_term, negative_term = (
            np.array([float(mpmath.diff(exact, m, order)) for m in side]) for side in (a, -a)
        )
        return weight * (y * positive_term + (1 - y) * negative_term * (-1) ** order)

    gradient, hessian = obj(a, dataset)
    assert_allclose(gradient, compute_derivative(1), rtol=1e-4, atol=2e-6)
    assert hessian.min() > 0
    if name == "squared":
        assert_allclose(hessian, compute_derivative(2), rtol=1e-3)
    assert_allclose(obj.metric(a, dataset)[1], np.average(y * loss(a) + (1 - y) * loss(-a), weights=weight), rtol=1e-5)


def test_squared_loss_is_least_squares_on_signs():
    (X, y) = make_classification_data()
    obj = bp.xgboost.objective(SQUARED, link=SQUARED.link, normalize=False)
    actual = xgb.train(obj.params(y) | {"lambda": 2, "max_depth": 3}, xgb.DMatrix(X, y), 20, obj=obj)
    reference = xgb.train({"objective": "reg:squarederror", "lambda": 1, "max_depth": 3}, xgb.DMatrix(X, 2 * y - 1), 20)
    assert_allclose(*(model.predict(xgb.DMatrix(X)) for model in (actual, reference)), atol=1e-3)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("rates", [(0.2, 0.7), (0.0004, 0.01)], ids=str)
def test_inverse_link_maps_trained_margins_to_event_rates(backend, name, rates):
    X = np.repeat([[0.0], [1.0]], 5000, axis=0)
    obj = make_margin_objective(backend, RULES[name])
    y = np.concatenate([np.arange(5000) < rate * 5000 for rate in rates]).astype(int)
    unregularized_params = {"learning_rate": 0.5, "min_child_weight": 0, "reg_lambda": 0}
    model = backend.train_standalone(
        obj, unregularized_params, backend.create_dataset(X, y, np.full(10_000, 1e4)), 60
    )  # The weights are large because XGBoost skips splits with a small gain.
    assert_allclose(obj.link.inverse(backend.predict(model, X[[0, -1]], raw=True)), rates, rtol=5e-3)


@pytest.mark.parametrize("name", ["squared", "tangent"])
@pytest.mark.parametrize("rate", [0.3, 0.01])
def test_hessian_at_base_rate_matches_log_loss(backend, name, rate):
    obj = make_margin_objective(backend, RULES[name])
    dataset = construct_dataset(backend, np.zeros((100, 1)), np.arange(100) < 100 * rate)
    assert obj(np.full(100, obj.link(rate)), dataset)[1][-1] == pytest.approx(rate * (1 - rate), rel=1e-3)


def test_losses_of_the_same_rule_train_different_models_under_their_links(backend):
    (X, y) = make_classification_data()
    rules = [SQUARED, RULES["tangent"]]
    in_log_odds = [expit(train_and_predict_margins(backend, backend.module.objective(rule), X, y, 5)) for rule in rules]
    on_margin_scale = [
        rule.link.inverse(train_and_predict_margins(backend, make_margin_objective(backend, rule), X, y))
        for rule in rules
    ]
    assert_allclose(*in_log_odds, atol=1e-4)
    assert abs(on_margin_scale[0] - on_margin_scale[1]).mean() > 0.005
    assert all(bp.Brier().score(y, p) < 0.75 * y.var() for p in on_margin_scale)


def test_metric_of_any_rule_accepts_a_nonlinear_link(backend, rng):
    a = rng.normal(size=300)
    y = rng.integers(0, 2, 300)
    metric = backend.module.metric("brier", on="margin", link=SQUARED.link)
    actual = metric(a, construct_dataset(backend, np.zeros((300, 1)), y))[1]
    assert actual == pytest.approx(np.mean((np.clip((1 + a) / 2, 0, 1) - y) ** 2), rel=1e-6)


@pytest.mark.parametrize(
    ("loss", "slope"),
    [(lambda m: np.exp(-m), 2), (lambda m: expit(-m) ** 2, 1), (lambda m: -log_expit(3 * m), 3)],
    ids=["adaboost", "savage", "steep logistic"],
)
def test_finalize_folds_a_linear_link_into_the_model(backend, loss, slope):
    (X, y) = make_classification_data()
    obj = make_margin_objective(backend, bp.probability_scale(loss))
    standalone = backend.train_standalone(obj, {}, backend.create_dataset(X, y))
    expected = expit(slope * backend.predict(standalone, X, raw=True))
    assert_allclose(backend.predict(backend.module.finalize(standalone, obj), X), expected, atol=1e-6)


def test_functions_that_require_log_odds_reject_a_nonlinear_link(backend):
    (X, y) = make_classification_data()
    obj = make_margin_objective(backend, SQUARED)
    with pytest.raises(ValueError, match=r"squared is not linear.*obj\.link\.inverse"):
        backend.module.finalize(backend.train_standalone(obj, {}, backend.create_dataset(X, y)), obj)
    with pytest.raises(ValueError, match="wrappers read margins as log-odds"):
        backend.create_native_classifier(objective=obj).fit(X, y)
    with pytest.raises(ValueError, match="train works in log-odds"):
        backend.train({}, backend.create_dataset(X, y), valid=backend.create_dataset(X, y), metric=obj.metric)
    with pytest.raises(ValueError, match="one margin per row, got 3"):
        obj(np.zeros((1500, 3)), construct_dataset(backend, X, y))
    for call in (obj, obj.metric):
        with pytest.raises(ValueError, match="NaN in row 7"):
            call(np.where(np.arange(1500) == 7, np.nan, 0), construct_dataset(backend, X, y))


def test_nonlinear_link_requires_its_rule_and_margin_loss(backend):
    without_margin_loss = dataclasses.replace(SQUARED, link=dataclasses.replace(SQUARED.link, margin_loss=None))
    for rule, link in [
        ("log", SQUARED.link),
        (RULES["tangent"], SQUARED.link),
        (without_margin_loss, without_margin_loss.link),
    ]:
        with pytest.raises(ValueError, match="make the rule with probability_scale"):
            backend.module.objective(rule, link=link)
