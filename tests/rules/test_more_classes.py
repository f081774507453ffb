"""Multiclass `one_vs_rest`, `from_distances` and `check_proper`."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from scipy.special import softmax

import boostproper as bp
from boostproper.rules.registry import split_names
from tests.kernels.test_kernels import compute_expected_derivatives, compute_kernel_derivatives
from tests.problems import make_classification_data, make_distances, make_ordered_data

TREES = pytest.mark.parametrize("trees", ["per_class", "shared", "ordered"])
INDEX_DISTANCES = abs(np.arange(5) - np.arange(5)[:, None])
CLASS_NAMES = np.array(["dog", "ant", "cat", "bee"])
CUSTOM_RULE = bp.from_weight(lambda p: 1 + 3 * p, name="rising")


def get_true_class_probability(y, p):
    return p[np.arange(len(y)), y]


def test_one_vs_rest_sums_any_binary_rule(rule, rng):
    y, p = rng.integers(0, 4, 50), rng.dirichlet(np.ones(4), 50)
    for binary in (rule, CUSTOM_RULE):
        expected = sum(binary.loss(y == k, p[:, k]) for k in range(4))
        assert_allclose(bp.one_vs_rest(binary).loss(y, p), expected, rtol=1e-10)
        assert_array_equal(bp.one_vs_rest(binary).loss(y > 1, p[:, 0]), binary.loss(y > 1, p[:, 0]))


def test_one_vs_rest_kernels_match_float64_formulas(rule, rng):
    margin, y = rng.normal(size=(203, 4)).astype(np.float32) * 3, rng.integers(0, 4, 203)
    for one_vs_rest_rule in map(bp.one_vs_rest, (rule, CUSTOM_RULE)):
        actual, expected = (
            np.array(compute_kernel_derivatives(one_vs_rest_rule, y, margin)),
            np.array(compute_expected_derivatives(one_vs_rest_rule, y, margin)),
        )
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-6 * one_vs_rest_rule.unit)
        extreme = rng.choice(np.float32([-800, -50, 0, 3e38]), (203, 4))
        assert np.isfinite(compute_kernel_derivatives(one_vs_rest_rule, y, extreme)).all()


@pytest.mark.parametrize(
    ("derived", "factor", "builtin_name"),
    [
        (bp.one_vs_rest("brier"), 1, "brier"),
        (bp.from_distances(1 - np.eye(5)), 0.5, "brier"),
        (bp.from_distances(INDEX_DISTANCES * 7), 7, "rps"),
    ],
    ids=["one_vs_rest", "ones", "steps"],
)
class TestBuiltinEquivalents:
    def test_losses_match_builtin(self, derived, factor, builtin_name, rng):
        y, margin = rng.integers(0, 5, 200), rng.normal(size=(200, 5)) * 8
        assert_allclose(
            derived.margin_loss(y, margin), factor * bp.rule(builtin_name).margin_loss(y, margin), rtol=1e-11
        )

    @TREES
    def test_predictions_match_builtin(self, derived, factor, builtin_name, backend, trees):
        X, y = make_ordered_data(600, 5)
        derived_model, builtin_model = (
            backend.create_classifier(rule=rule, trees=trees, n_estimators=4).fit(X, y)
            for rule in (derived, builtin_name)
        )
        assert_allclose(derived_model.predict_proba(X), builtin_model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize(
    ("derived", "equivalent"),
    [(bp.one_vs_rest(CUSTOM_RULE), CUSTOM_RULE), (bp.from_distances([[0, 9], [9, 0]]), "brier")],
)
def test_two_class_training_matches_binary_rule(backend, derived, equivalent):
    X, y = make_classification_data()
    assert_allclose(
        *(backend.create_classifier(rule=rule).fit(X, y).predict_proba(X) for rule in (derived, equivalent)), atol=1e-6
    )


@TREES
@pytest.mark.parametrize(
    "rule", [bp.one_vs_rest(CUSTOM_RULE), "one_vs_rest(focal(2))", bp.from_distances(INDEX_DISTANCES**2)], ids=str
)
def test_training_recovers_true_probabilities(backend, rule, trees, rng):
    """Squared distances identify only the mean, so that case relies on the log loss term added in training."""
    truth = softmax(rng.normal(size=(3, 5)) / 2, axis=1)
    X, y = np.repeat(np.arange(3.0), 100)[:, None], np.tile(np.arange(5), 60)
    model = backend.create_classifier(rule=rule, trees=trees, n_estimators=800, learning_rate=0.5)
    model.fit(X, y, sample_weight=20 * truth[X[:, 0].astype(int), y])
    assert_allclose(model.predict_proba(X[::100]), truth, atol=0.01)


def test_derived_rules_support_names_equality_and_pickling(backend):
    one_vs_rest_rule, distance_rule = bp.one_vs_rest("beta(0.5, 2)"), bp.from_distances(make_distances(3), name="km")
    assert (
        bp.rule(" One_vs_Rest( beta(.5,2) )")
        == bp.rule(one_vs_rest_rule.name)
        == bp.one_vs_rest(one_vs_rest_rule)
        == one_vs_rest_rule
    )
    assert split_names(f"log,{one_vs_rest_rule.name},brier") == ["log", one_vs_rest_rule.name, "brier"]
    assert distance_rule != bp.from_distances(2 * make_distances(3), name="km")
    for rule in (one_vs_rest_rule, distance_rule, bp.one_vs_rest(CUSTOM_RULE)):
        assert {pickle.loads(pickle.dumps(rule))} == {rule}
    X, y = make_classification_data(classes=3)
    model = backend.create_classifier(rule=one_vs_rest_rule, stop_on=distance_rule)
    best, log = backend.fit_with_early_stopping(model, X[:999], y[:999], X[999:], y[999:])
    assert set(log) == {backend.get_log_loss_name(3), "one_vs_rest_beta_0.5_2", "km"}
    assert best == pytest.approx(
        -bp.scorer(distance_rule)(pickle.loads(pickle.dumps(model)), X[999:], y[999:]), rel=1e-5
    )


def test_one_vs_rest_reflects_modified_subclass(rng):
    @dataclass(frozen=True)
    class Edited(bp.Brier):
        def row_weight(self, p, q):
            return factor * p * q

    margin, y = rng.normal(size=(20, 3)).astype(np.float32), rng.integers(0, 3, 20)
    actual = []
    for factor in (1, 3):
        actual.append(compute_kernel_derivatives(bp.one_vs_rest(Edited()), y, margin)[0] / factor)
    assert_allclose(*actual, rtol=1e-4)


@given(st.integers(0, 10_000), st.integers(3, 12), st.sampled_from(["euclidean", "cityblock", "sqeuclidean", "cosine"]))
def test_accepted_distances_are_proper(seed, classes, metric):
    rng = np.random.default_rng(seed)
    rule = bp.from_distances(squareform(pdist(rng.normal(size=(classes, 3)), metric)).astype(np.float32))
    truth, p = rng.dirichlet(np.ones(classes), (2, 50))
    assert np.all(rule.expected_loss(truth, p) > rule.entropy(truth) - 1e-6 * rule.unit)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (INDEX_DISTANCES**3, r"no proper rule.*between the classes \[\d.*\] and \[\d"),
        ([[0, 1, 9], [1, 0, 1], [9, 1, 0]], r"no proper rule.*\[0, 2\]"),
        ([[0, 1], [5, 0]], "symmetric, got 1 from class 0 to 1 and 5 in reverse"),
        ([[1, 0.5], [0.5, 1]], "distance 0 from itself, got 1"),
        ([[0, -1], [-1, 0]], "negative, got -1"),
        ([[0, np.nan], [1, 0]], "finite, got nan"),
        (np.zeros((3, 3)), "all 0"),
        (np.ones((2, 3)), r"square.*\(2, 3\)"),
        ([1, 2, 3], "square"),
        (pd.DataFrame(1 - np.eye(2), ["a", "b"], ["a", "c"]), "name each class once"),
    ],
)
def test_invalid_distances_raise_value_error(matrix, message):
    with pytest.raises(ValueError, match=message):
        bp.from_distances(matrix)


def test_distances_reject_other_class_count(backend):
    for call in (
        lambda rule: backend.create_classifier(rule=rule).fit(*make_classification_data(classes=3)),
        bp.one_vs_rest,
    ):
        with pytest.raises(ValueError, match="is for 5 classes, but there are"):
            call(bp.from_distances(INDEX_DISTANCES))


def test_distance_dataframe_matches_classes_by_name(backend):
    X, y = make_classification_data(classes=4)
    integer_model = backend.create_classifier(rule=bp.from_distances(make_distances(4))).fit(X, y)
    table = pd.DataFrame(make_distances(4), CLASS_NAMES, CLASS_NAMES)
    rule = bp.from_distances(table[sorted(CLASS_NAMES)])
    string_model = backend.create_classifier(rule=rule).fit(X, CLASS_NAMES[y])
    assert_array_equal(string_model.predict_proba(X), integer_model.predict_proba(X)[:, np.argsort(CLASS_NAMES)])
    expected = integer_model.rule.score(y, integer_model.predict_proba(X))
    assert bp.scorer(rule)(string_model, X, CLASS_NAMES[y]) == pytest.approx(-expected)
    assert bp.decompose(CLASS_NAMES[y], string_model.predict_proba(X), rule).score == pytest.approx(expected)
    shuffled = pd.DataFrame(make_distances(4)).loc[[2, 0, 3, 1]]
    assert bp.from_distances(shuffled) == integer_model.rule

    with pytest.raises(ValueError, match="distances name"):
        string_model.fit(X, np.char.upper(CLASS_NAMES)[y])
    with pytest.raises(ValueError, match="declared order"):
        string_model.set_params(trees="ordered").fit(
            X, pd.Categorical(CLASS_NAMES[y], sorted(CLASS_NAMES), ordered=True)
        )


def test_string_labels_require_order_only_for_unequal_distances(backend):
    X, y = make_classification_data(classes=4)
    backend.create_classifier(rule=bp.from_distances(1 - np.eye(4))).fit(X, CLASS_NAMES[y])
    circle = np.minimum(INDEX_DISTANCES, 4 - INDEX_DISTANCES)[:4, :4]
    with pytest.raises(ValueError, match="depends on the order"):
        backend.create_classifier(rule=bp.from_distances(circle)).fit(X, CLASS_NAMES[y])


def test_compare_accepts_derived_rules():
    X, y = make_classification_data(400, classes=4)
    rule = bp.from_distances(pd.DataFrame(make_distances(4), CLASS_NAMES, CLASS_NAMES))
    result = bp.compare(
        X, CLASS_NAMES[y], ["one_vs_rest(vince)", rule], cv=2, calibrate=False, params={"n_estimators": 5}
    )
    assert {"one_vs_rest(vince)", "distances"} < set(result.table.index)
    assert result.model("distances").labels_.tolist() == CLASS_NAMES.tolist()


@pytest.mark.parametrize("classes", [3, 12])
def test_check_proper_accepts_multiclass_rules(create_multiclass_rule, classes):
    assert bp.check_proper(create_multiclass_rule(classes), classes).strict


@pytest.mark.parametrize("classes", [3, 12])
@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: 1 - get_true_class_probability(y, p),
        lambda y, p: -((1 - get_true_class_probability(y, p)) ** 2) * np.log(get_true_class_probability(y, p)),
        lambda y, p: -np.log(get_true_class_probability(y, p)) * (1 + 0.001 * (y == 1)),
        lambda y, p: -np.log(get_true_class_probability(y, p)) - 1e-4 * np.log(p).mean(axis=1),
        lambda y, p: (p * abs(np.arange(p.shape[1]) - y[:, None])).sum(axis=1),
    ],
    ids=["linear", "focal", "class weights", "label smoothing", "expected cost"],
)
def test_check_proper_returns_valid_multiclass_counterexample(loss, classes):
    result = bp.check_proper(loss, classes)
    outcomes = np.arange(classes)
    assert not result
    truth_loss, forecast_loss = (
        result.truth @ loss(outcomes, np.tile(p, (classes, 1))) for p in (result.truth, result.forecast)
    )
    assert forecast_loss < truth_loss
    assert result.forecast.sum() == pytest.approx(1)


def test_check_proper_rejects_saddle_point():
    """For cubed distances, the true distribution is a saddle point of the expected kernel score."""
    cubes = INDEX_DISTANCES**3
    assert not bp.check_proper(
        lambda y, p: get_true_class_probability(y, p @ cubes) - (p @ cubes * p).sum(axis=1) / 2, 5
    )


@pytest.mark.parametrize(
    "loss",
    [bp.from_distances(INDEX_DISTANCES**2), lambda y, p: (p[:, 0] - (y == 0)) ** 2, lambda y, p: p.argmax(axis=1) != y],
)
def test_check_proper_detects_non_strict_multiclass_loss(loss):
    result = bp.check_proper(loss, 5)
    assert (result.proper, result.strict) == (True, False)
    assert abs(result.truth - result.forecast).max() > 1e-6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda y, p: (y - p) ** 2, 3), r"class indices y of shape \(n,\)"),
        ((lambda y, p: p, 3), "one value per row"),
        ((lambda y, p: np.log(get_true_class_probability(y, p) - 0.5), 3), "not a finite number"),
        ((bp.Vince(), 3), "binary only"),
        ((bp.Log(), 101), "from 2 to 100"),
    ],
)
def test_check_proper_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        bp.check_proper(*arguments)


def test_check_proper_suggests_negating_reward():
    assert "negate it" in str(bp.check_proper(lambda y, p: np.log(get_true_class_probability(y, p)), 4))
