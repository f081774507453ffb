import dataclasses
import pickle

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier

import boostproper as bp
from boostproper.rules.interpolation import PiecewisePolynomial
from boostproper.rules.registry import get_example_rules
from tests import reference

PROBABILITIES = [1e-30, 1e-12, 1e-5, 0.01, 0.3, 0.5, 0.77, 0.96, 0.9999, 1 - 1e-12]
MARGINS = [-30, -11.5, -2.25, -0.125, 0, 0.75, 4, 17, 30]
MULTICLASS_MARGINS = [[0, 0.5, -1], [3, -2, 0.25, 1, -4], [20, 0, -3], [-15, 15, 14.5, 0]]
probability = st.floats(0, 1)


@pytest.mark.parametrize("rule", get_example_rules(), ids=str)
@given(truth=probability, p=probability)
def test_expected_loss_is_at_least_entropy(rule, truth, p):
    assert rule.expected_loss(truth, p) >= rule.entropy(truth) * (1 - 1e-12) - 1e-300


def test_true_probability_minimizes_expected_loss(rule):
    grid = np.linspace(0.02, 0.98, 49)
    for index, truth in enumerate(grid):
        assert np.argmin(rule.expected_loss(truth, grid)) == index


def test_multiclass_rules_are_strictly_proper(create_multiclass_rule, rng):
    rule = create_multiclass_rule(4)
    truth, p = rng.dirichlet(np.full(4, 0.7), (2, 2000))
    assert np.all(rule.expected_loss(truth, p) > rule.entropy(truth))
    assert_allclose(rule.grad_hess(truth, np.log(truth))[0], 0, atol=1e-14)


@pytest.mark.parametrize("y", [0, 1, 0.25])
def test_losses_match_mpmath(rule, y):
    expected = [
        float(reference.compute_expected_loss(rule, [1 - y, y], reference.make_binary_distribution(p)))
        for p in PROBABILITIES[1:]
    ]
    assert_allclose(rule.loss(y, PROBABILITIES[1:]), expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["beta(30,30)", "beta(-0.9,0)", "beta(0,12)", "power(1.01)", "power(8)", "focal(0.5)"])
def test_extreme_parameters_match_mpmath(name):
    rule = bp.rule(name)
    forecasts = PROBABILITIES[2:-1]
    for y in (0, 1):
        expected = [
            float(reference.compute_expected_loss(rule, [1 - y, y], reference.make_binary_distribution(p)))
            for p in forecasts
        ]
        assert_allclose(rule.loss(y, forecasts), expected, rtol=1e-12)


@pytest.mark.parametrize("y", [0, 1, 0.25])
def test_derivatives_match_mpmath(rule, y):
    expected = np.array([reference.compute_derivatives(rule, [1 - y, y], [0, margin], 1) for margin in MARGINS])
    gradient, hessian = rule.grad_hess(y, MARGINS)
    assert_allclose(gradient, expected[:, 0], rtol=1e-12)
    assert np.all(abs(hessian - expected[:, 1]) <= 1e-12 * np.maximum(abs(expected[:, 1]), 0.01 * abs(gradient)))


def test_fisher_hessian_matches_expected_hessian_and_weight(rule):
    margin = np.array(MARGINS[1:-2])
    p, q = special.expit(margin), special.expit(-margin)
    fisher = rule.grad_hess(1, margin, curvature="fisher")[1]
    assert_allclose(fisher, p * rule.grad_hess(1, margin)[1] + q * rule.grad_hess(0, margin)[1], rtol=1e-9)
    assert_allclose(fisher, rule.weight(p) * (p * q) ** 2, rtol=1e-12)


def test_convex_attribute_matches_hessian_sign(rule):
    margin = np.linspace(-20, 20, 401)
    assert rule.convex == all(np.all(rule.grad_hess(y, margin)[1] > 0) for y in (0, 1))


@pytest.mark.parametrize(("truth", "p"), [(0.3, 0.8), (0.3, 0.3 + 1e-9), (1e-10, 1e-9), (1 - 1e-6, 1 - 3e-6), (0, 0.4)])
def test_divergence_matches_mpmath_under_cancellation(rule, truth, p):
    distribution = reference.make_binary_distribution(truth)
    entropy = reference.compute_expected_loss(rule, distribution, distribution) if truth else 0
    expected = reference.compute_expected_loss(rule, distribution, reference.make_binary_distribution(p)) - entropy
    assert_allclose(rule.divergence(truth, p), float(expected), rtol=1e-12)


@pytest.mark.parametrize("margins", MULTICLASS_MARGINS, ids=str)
def test_multiclass_matches_mpmath(create_multiclass_rule, margins):
    rule = create_multiclass_rule(len(margins))
    classes = len(margins)
    p = reference.compute_softmax(margins)
    for y, truth in enumerate(np.eye(classes)):
        assert_allclose(
            rule.loss([y], [list(map(float, p))]), float(reference.compute_expected_loss(rule, truth, p)), rtol=1e-12
        )
        expected = np.array([reference.compute_derivatives(rule, truth, margins, k) for k in range(classes)])
        assert_allclose(np.vstack(rule.grad_hess([y], [margins])), expected.T, rtol=1e-11)
    fisher = [reference.compute_derivatives(rule, p, margins, k)[1] for k in range(classes)]
    assert_allclose(rule.grad_hess([0], [margins], "fisher")[1][0], fisher, rtol=1e-11)


def test_binary_losses_at_zero_and_one_equal_limits(rule):
    assert_array_equal(rule.loss([0, 1], [0, 1]), 0)
    assert_array_equal(rule.entropy([0, 1]), 0)
    assert_array_equal(rule.divergence([0, 1, 0.3], [0, 1, 0.3]), 0)
    for y in (0, 1):
        loss, extreme_loss = (
            rule.loss(y, [[1 - epsilon, epsilon] if y else [epsilon, 1 - epsilon]])[0] for epsilon in (1e-100, 1e-200)
        )
        assert_allclose(rule.loss(y, 1 - y), np.inf if extreme_loss > 1.5 * loss else extreme_loss, rtol=1e-12)
    assert not np.isnan(rule.weight([0, 1])).any()


def test_multiclass_losses_at_zero_and_one_equal_limits(create_multiclass_rule):
    rule = create_multiclass_rule(3)
    losses = rule.loss([0, 1, 2], [[1, 0, 0], [1, 0, 0], [0.5, 0.5, 0]])
    assert losses[0] == 0
    assert np.all(losses[1:] > 0)
    assert np.isinf(losses[1:]).all() == np.isinf(rule.for_two_classes.loss(1, 0))


def test_weight_at_zero_and_one_equals_limit():
    assert_allclose(bp.Brier().weight([0, 1]), 2)
    assert_allclose(bp.Vince().weight([0, 1]), [1, np.e])
    assert_array_equal(bp.Log().weight([0, 1]), np.inf)
    assert_array_equal(bp.Beta(0.5, 2).weight([0, 1]), [np.inf, 0])


def test_two_column_input_matches_binary_result(rule, rng):
    y, p, margin = rng.integers(0, 2, 50), rng.random(50), rng.normal(size=(50, 2))
    assert_allclose(rule.loss(np.eye(2)[y], np.column_stack([1 - p, p])), rule.loss(y, p))
    gradient, hessian = rule.grad_hess(y, margin[:, 1] - margin[:, 0])
    assert_allclose(rule.grad_hess(y, margin), [np.column_stack([-gradient, gradient]), np.column_stack([hessian] * 2)])


@pytest.mark.parametrize(
    ("family_name", "factor", "builtin_name"),
    [
        ("beta(0,0)", 1, "log"),
        ("beta(1,1)", 0.5, "brier"),
        ("beta(-0.5,-0.5)", 2, "exponential"),
        ("power(2)", 1, "brier"),
        ("pseudospherical(2)", 1, "spherical"),
        ("focal(0)", 1, "log"),
        ("rps", 1, "brier"),
    ],
)
def test_family_special_cases_match_builtin_rules(family_name, factor, builtin_name):
    for y in (0, 1):
        assert_allclose(
            bp.rule(family_name).loss(y, [0, *PROBABILITIES, 1]),
            factor * bp.rule(builtin_name).loss(y, [0, *PROBABILITIES, 1]),
            rtol=1e-12,
        )


def test_entropies_and_divergences_match_closed_forms(rng):
    t, p = rng.random((2, 100))
    assert_allclose(bp.Log().entropy(p), special.entr(p) + special.entr(1 - p))
    assert_allclose(bp.Brier().entropy(p), p * (1 - p))
    assert_allclose(bp.Exponential().entropy(p), 2 * np.sqrt(p * (1 - p)))
    assert_allclose(bp.Spherical().entropy(p), 1 - np.hypot(p, 1 - p))
    assert_allclose(bp.Vince().entropy(p), 1 + (np.e - 1) * p - np.exp(p))
    assert_allclose(bp.Log().divergence(t, p), special.rel_entr(t, p) + special.rel_entr(1 - t, 1 - p))
    assert_allclose(bp.Brier().divergence(t, p), (t - p) ** 2)


def test_exponential_with_half_logit_matches_adaboost_loss(rng):
    y, a = rng.integers(0, 2, 100), rng.normal(size=100)
    assert_allclose(bp.Exponential().loss(y, bp.half_logit.inverse(a)), np.exp(-(2 * y - 1) * a))
    assert_allclose(bp.half_logit(bp.logit.inverse(a)), a / 2)


def test_focal_link_minimizes_expected_focal_loss():
    for p in (0.01, 0.4, 0.9):
        a = float(bp.Focal(2).link(p))
        slope = mp.diff(
            lambda m, p=p: (
                p * reference.compute_focal_margin_loss(2, m) + (1 - p) * reference.compute_focal_margin_loss(2, -m)
            ),
            a,
        )
        assert abs(slope) < 1e-14
        assert_allclose(bp.Focal(2).link.inverse(a), p)


def test_focused_beta_peaks_at_its_threshold():
    grid = np.linspace(0, 1, 101)
    assert grid[np.argmax(bp.Beta.focused(0.2, 30).weight(grid))] == pytest.approx(0.2)


@pytest.mark.parametrize("classes", [2, 5])
def test_scores_match_scikit_learn(rng, classes):
    y, p, w = rng.integers(0, classes, 40_000), rng.dirichlet(np.ones(classes), 40_000), rng.random(40_000)
    assert_allclose(bp.Log().score(y, p, w), metrics.log_loss(y, p, sample_weight=w), rtol=1e-12)
    brier = metrics.mean_squared_error(np.eye(classes)[y], p, sample_weight=w) * (classes if classes > 2 else 1)
    assert_allclose(bp.Brier().score(y, p, w), brier, rtol=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
def test_entropies_match_tree_impurities(rng, classes):
    X, y = rng.normal(size=(300, 3)), rng.integers(0, classes, 300)
    gini, entropy_tree = (DecisionTreeClassifier(criterion=c, max_depth=4).fit(X, y).tree_ for c in ("gini", "entropy"))
    assert_allclose(bp.Brier().entropy(gini.value[:, 0]) * (2 if classes == 2 else 1), gini.impurity, atol=1e-12)
    assert_allclose(bp.Log().entropy(entropy_tree.value[:, 0]) / np.log(2), entropy_tree.impurity, atol=1e-12)


def test_score_ignores_zero_weight_row_with_infinite_loss():
    assert bp.Log().score([1, 1], [0, 0.5], sample_weight=[0, 2]) == pytest.approx(np.log(2))


def test_rules_are_immutable_hashable_and_picklable(rule):
    assert pickle.loads(pickle.dumps(rule)) == bp.rule(rule.name) == rule
    assert [rule == other for other in get_example_rules()].count(True) == 1
    assert hash(bp.rule(rule.name.upper())) == hash(rule)
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.convex = True


@given(st.text() | st.from_regex(r"(beta|power|log|focal)\([-0-9.e, ]{0,8}(nan|inf)?\)?", fullmatch=True))
def test_name_parser_returns_rule_or_raises_value_error(text):
    try:
        parsed = bp.rule(text)
    except ValueError:
        return
    assert bp.rule(parsed.name) == parsed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bp.rule("hinge"), "unknown rule 'hinge'.*log, brier, exponential"),
        (lambda: bp.rule("beta(1)"), r"beta\(a,b\)"),
        (lambda: bp.Beta(-1, 2), "a=-1"),
        (lambda: bp.Power(1), "alpha=1"),
        (lambda: bp.Focal(-0.5), "gamma=-0.5"),
        (lambda: bp.Log().loss([-1, 1], [0.5, 0.5]), r"got -1 in row 0.*-1/\+1"),
        (lambda: bp.Log().loss([0, np.nan], [0.5, 0.5]), "labels.*NaN in row 1"),
        (lambda: bp.Log().loss([0, 1], [0.5, 1.5]), "probabilities.*1.5"),
        (lambda: bp.Log().loss([0, 1], [0.5]), "2 labels, 1 forecasts"),
        (lambda: bp.Log().loss(["no", "yes"], [0.5, 0.5]), "labels must be numbers"),
        (lambda: bp.Log().loss([3], [[0.2, 0.3, 0.5]]), "from 0 to 2, got 3"),
        (lambda: bp.Log().loss([0], [[0.2, 0.3, 0.3]]), "sum to 1, got 0.8"),
        (lambda: bp.Vince().loss([0], [[0.2, 0.3, 0.5]]), "binary only.*3 classes.*one_vs_rest"),
        (lambda: bp.Log().score([0, 1], [0.5, 0.5], [1, -2]), "negative, got -2"),
        (lambda: bp.Log().score([0, 1], [0.5, 0.5], [0, 0]), "all zero"),
        (lambda: bp.Log().score([], []), "no rows"),
        (lambda: bp.Log().grad_hess([0], [np.nan]), "margins.*NaN"),
        (lambda: bp.Log().grad_hess([0], [0], "newton"), "curvature"),
        (lambda: bp.logit(2), "got 2"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("function", [np.exp, np.cosh, lambda x: abs(x - 0.3) + 1, lambda x: np.exp(-(x**2) * 50)])
def test_piecewise_polynomial_matches_function(rng, function):
    log_odds = np.concatenate([rng.uniform(-30, 30, 20_000), rng.uniform(0.28, 0.32, 100)])
    assert_allclose(PiecewisePolynomial(function)(log_odds), function(log_odds), rtol=1e-12, atol=1e-300)
