"""A column of 0 and 1 for each label, with a tree per label and with shared trees."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.model_selection import cross_val_score
from sklearn.multioutput import MultiOutputClassifier

import boostproper as bp
from boostproper.training.shared_trees.solvers import MAX_LEAF_STEP
from tests.boosters import LightGBM, XGBoost
from tests.problems import make_classification_data, make_multi_label_data
from tests.training.test_shared_trees import get_leaf_indices

parametrize_trees = pytest.mark.parametrize("trees", ["per_class", "shared"])
CUSTOM_RULE = bp.from_weight(lambda p: 1 + 4 * p)


def compute_mean_log_loss(Y, P):
    return log_loss(np.ravel(Y), np.ravel(P).astype(float))


def assert_matches_binary_models(backend, weight=None, atol=1e-5, **params):
    X, Y = make_multi_label_data()
    joint = backend.create_classifier(**params).fit(X, Y, sample_weight=weight).predict_proba(X)
    separate = [backend.create_classifier(**params).fit(X, y, sample_weight=weight).predict_proba(X)[:, 1] for y in Y.T]
    assert_allclose(joint, np.column_stack(separate), atol=atol)


def test_per_class_trees_match_binary_models(backend, rule, rng):
    assert_matches_binary_models(backend, rng.uniform(0.5, 2, 1500), rule=rule)


def test_custom_rules_and_class_weights_match_binary_models(backend, rng):
    assert_matches_binary_models(backend, rule=CUSTOM_RULE)
    assert_matches_binary_models(backend, rng.uniform(0.5, 2, 1500), rule="brier", scale_pos_weight=3)
    assert_matches_binary_models(LightGBM(), is_unbalance=True)


@pytest.mark.parametrize("labels", [2, 5])
def test_shared_leaves_equal_per_label_newton_steps(backend, rule, labels, rng):
    X, Y = make_multi_label_data(1001, labels)
    weight = rng.uniform(0.5, 1.5, len(X))
    model = backend.create_classifier(rule=rule, trees="shared", n_estimators=4, learning_rate=0.2, reg_lambda=3)
    model.fit(X, Y, sample_weight=weight)
    margin = np.tile(logit(weight @ Y / weight.sum()), (len(X), 1))
    objective = bp.lightgbm.objective(rule)
    for leaf_indices in get_leaf_indices(backend, backend.get_booster(model), X):
        for y, column in zip(Y.T, margin.T, strict=True):
            g, h = (np.bincount(leaf_indices, x) for x in objective(y, column.copy(), weight))
            column -= 0.2 * (g / (h + 3)).clip(-MAX_LEAF_STEP, MAX_LEAF_STEP)[leaf_indices]
    assert_allclose(model.predict_proba(X), expit(margin), atol=2e-5)


@parametrize_trees
@pytest.mark.parametrize("labels", [2, 4])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csr_matrix, np.ndarray.tolist, lambda Y: Y > 0])
def test_output_shapes_match_xgb_classifier(backend, trees, labels, convert):
    X, Y = make_multi_label_data(300, labels)
    estimator = backend.create_classifier(trees=trees).fit(X, convert(Y))
    parent = XGBoost().create_native_classifier().fit(X, Y)
    assert estimator.predict_proba(X).shape == estimator.predict(X).shape == parent.predict_proba(X).shape == Y.shape
    assert (estimator.classes_.tolist(), estimator.n_classes_) == (parent.classes_.tolist(), parent.n_classes_)
    assert_array_equal(estimator.predict(X), estimator.predict_proba(X) > 0.5)
    assert estimator.score(X, Y) == (estimator.predict(X) == Y).all(axis=1).mean()


def test_log_rule_matches_native_xgboost():
    X, Y = make_multi_label_data()
    estimator = XGBoost().create_classifier().fit(X, Y)
    parent = XGBoost().create_native_classifier().fit(X, Y)
    assert_allclose(estimator.predict_proba(X), parent.predict_proba(X), atol=1e-5)


@parametrize_trees
@pytest.mark.parametrize("calibrate", [False, True])
def test_early_stopping_logs_correct_metrics(backend, trees, calibrate, rng):
    X, Y = make_multi_label_data(500)
    X_valid, Y_valid = make_multi_label_data(seed=1)
    weight = rng.uniform(0, 2, 1500)

    def compute_mean_probability(labels, p, sample_weight=None):
        assert labels.shape == p.shape == Y_valid.shape
        return p.mean() if backend.name == "xgboost" else ("compute_mean_probability", p.mean(), False)

    error = "error" if backend.name == "xgboost" else "binary_error"
    model = backend.create_classifier(rule="brier", trees=trees, calibrate=calibrate, learning_rate=0.3)
    score, log = backend.fit_with_early_stopping(
        model, X, Y, X_valid, Y_valid, weight, metric=[error, compute_mean_probability]
    )
    P = backend.predict(backend.reload_model(backend.get_booster(model)), X_valid)
    best_round = np.argmin(log[backend.get_log_loss_name()])
    assert backend.count_rounds(backend.get_booster(model)) == best_round + 1 < 195
    assert score == pytest.approx(log_loss(Y_valid.ravel(), P.ravel(), sample_weight=weight.repeat(4)), rel=1e-5)
    assert log["brier"][best_round] == pytest.approx(-bp.scorer("brier")(model, X_valid, Y_valid, weight), rel=1e-5)
    assert log[error][best_round] == pytest.approx(
        np.average(((P > 0.5) != Y_valid).mean(axis=1), weights=weight), abs=1e-5
    )
    assert log["compute_mean_probability"][best_round] == pytest.approx(P.mean(), rel=1e-5)


@parametrize_trees
def test_labels_are_calibrated_independently(backend, trees):
    X, Y = make_multi_label_data(400)
    X_valid, Y_valid = make_multi_label_data(8000, seed=1)
    Y_valid[:, 1] *= X_valid[:, 4] > 0
    model = backend.create_classifier(trees=trees, n_estimators=60, learning_rate=0.4).fit(X, Y)
    margin = backend.predict(backend.get_booster(model), X_valid, raw=True).astype(float)
    platt = [
        LogisticRegression(solver="newton-cholesky", tol=1e-8)
        .fit(100 * x[:, None], y)
        .predict_proba(100 * x[:, None])[:, 1]
        for x, y in zip(margin.T, Y_valid.T, strict=True)
    ]
    assert_allclose(
        backend.module.calibrate(model, X_valid, Y_valid).predict_proba(X_valid), np.column_stack(platt), atol=5e-3
    )
    cross_fitted = backend.create_classifier(trees=trees, n_estimators=60, learning_rate=0.4, calibrate=True).fit(X, Y)
    assert compute_mean_log_loss(Y_valid, cross_fitted.predict_proba(X_valid)) < compute_mean_log_loss(
        Y_valid, expit(margin)
    )


@parametrize_trees
def test_shift_prior_takes_a_factor_per_label(backend, trees):
    X, Y = make_multi_label_data()
    model = backend.create_classifier(trees=trees).fit(X, Y)
    for ratio in ([1, 2, 0.5, 4], 3):
        shifted = backend.module.shift_prior(model, ratio).predict_proba(X)
        assert_allclose(logit(shifted), logit(model.predict_proba(X)) + np.log(ratio), atol=1e-4)
    with pytest.raises(ValueError, match="one for each of 4 labels per row, got 2"):
        backend.module.shift_prior(model, [1, 2])


@parametrize_trees
def test_base_margins_match_continued_training(backend, trees):
    X, Y = make_multi_label_data()
    first = backend.create_classifier(trees=trees).fit(X, Y)
    base = backend.predict(backend.get_booster(first), X, raw=True)
    base_margin_model = backend.create_classifier(trees=trees).fit(X, Y, **{backend.base_margin_keyword: base})
    continued = backend.create_classifier(trees=trees).fit(X, Y, **{backend.init_keyword: first}).predict_proba(X)
    expected = compute_mean_log_loss(
        Y, expit(backend.predict(backend.get_booster(base_margin_model), X, raw=True, base=base))
    )
    assert compute_mean_log_loss(Y, continued) == pytest.approx(expected, rel=1e-5 if trees == "per_class" else 0.02)
    assert expected < 0.97 * compute_mean_log_loss(Y, first.predict_proba(X))
    with pytest.raises(ValueError, match="multi-label, but not both"):
        backend.create_classifier(trees=trees).fit(X, Y[:, 0], **{backend.init_keyword: first})


def test_scale_pos_weight_shifts_shared_tree_log_odds(backend):
    X, Y = make_multi_label_data()
    unweighted, weighted = (
        backend.create_classifier(trees="shared", scale_pos_weight=w).fit(X, Y).predict_proba(X) for w in (1, 4)
    )
    assert_allclose(np.median(logit(weighted) - logit(unweighted), axis=0), np.log(4), atol=0.3)


@parametrize_trees
def test_constant_labels_and_features_give_base_rates(backend, trees):
    X, Y = make_multi_label_data()
    Y[:, 0] = 0
    Y[:, 1] = 1
    P = backend.create_classifier(trees=trees, rule="brier", calibrate=True).fit(X, Y).predict_proba(X)
    assert P[:, 0].max() < 1e-3 < 0.999 < P[:, 1].min()
    constant_model = backend.create_classifier(trees=trees).fit(X * 0, Y)
    for model in (
        constant_model,
        backend.create_classifier(trees=trees).fit(X * 0, Y, **{backend.init_keyword: constant_model}),
    ):
        assert_allclose(model.predict_proba(X)[0], Y.mean(axis=0), atol=1e-4)


@parametrize_trees
def test_copied_eval_set_triggers_cross_fit(backend, trees):
    X, Y = make_multi_label_data()
    model = backend.create_classifier(trees=trees, calibrate=True)
    fit_arguments = {"verbose": False} if backend.name == "xgboost" else {}
    assert len(model.fit(X, Y, eval_set=[(X.copy(), Y.copy())], **fit_arguments).evals_result_) == 2


def test_a_softmax_over_two_classes_is_not_multi_label(backend):
    X, y = make_classification_data()
    options = {"num_class": 2} | ({"objective": "multi:softprob"} if backend.name == "xgboost" else {})
    assert backend.create_classifier(trees="shared", **options).fit(X, y).predict_proba(X).sum(axis=1) == pytest.approx(
        1
    )
    assert LightGBM().create_classifier(num_class=2).fit(X, y).predict(X).shape == y.shape


@parametrize_trees
def test_serialization_preserves_predictions(backend, trees, tmp_path):
    X, Y = make_multi_label_data()
    model = backend.create_classifier(trees=trees, rule="spherical").fit(X, Y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    if backend.name == "xgboost":
        model.save_model(tmp_path / "model.json")
        for loaded in (xgb.XGBClassifier(), bp.ProperXGBClassifier()):
            loaded.load_model(tmp_path / "model.json")
            assert_array_equal(loaded.predict(X), model.predict(X))
    else:
        assert model.objective_ == "multiclassova"


@parametrize_trees
def test_xgboost_train_and_cv_treat_logistic_objective_as_multi_label(trees):
    X, Y = make_multi_label_data()
    backend = XGBoost()
    params = {"objective": "binary:logistic"}
    model = backend.train(params, xgb.QuantileDMatrix(X, Y), rule="brier", trees=trees)
    assert_allclose(
        backend.predict(model, X),
        backend.create_classifier(rule="brier", trees=trees).fit(X, Y).predict_proba(X),
        atol=1e-6,
    )
    assert bp.xgboost.cv(params, backend.create_dataset(X, Y), 5, trees=trees)[
        "test-logloss-mean"
    ].is_monotonic_decreasing


def test_scorer_averages_over_labels(backend):
    X, Y = make_multi_label_data()
    assert cross_val_score(backend.create_classifier(trees="shared"), X, Y, scoring=bp.scorer("log"), cv=2).min() > -0.6
    wrapped = MultiOutputClassifier(LogisticRegression()).fit(X, Y)
    expected = np.mean([brier_score_loss(y, p[:, 1]) for y, p in zip(Y.T, wrapped.predict_proba(X), strict=True)])
    assert bp.scorer("brier")(wrapped, X, Y) == pytest.approx(-expected)


def test_invalid_input_is_rejected(backend):
    X, Y = make_multi_label_data()
    for params, y, message in [
        ({}, 2 * Y, "must hold only 0 and 1, got 2 in row"),
        ({}, np.where(Y, np.nan, 0), "got NaN in row"),
        ({}, Y.astype(str).astype(object) + "x", "multi-label targets must be numbers"),
        ({}, Y[:-1], "inconsistent numbers of samples"),
        ({}, np.zeros((1500, 1001)), "at most 1000 labels"),
        ({"trees": "ordered"}, Y, "have no order"),
        ({"pos_label": 0}, Y, "the positive class is 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            backend.create_classifier(**params).fit(X, y)
    with pytest.raises(ValueError, match="expected 4 labels per row"):
        backend.fit_with_early_stopping(backend.create_classifier(), X, Y, X, Y[:, :3])
    with pytest.raises(ValueError, match="y is multi-label, so leave out"):
        XGBoost().create_classifier(objective="multi:softprob").fit(X, np.eye(3)[Y[:, :2].sum(axis=1)])
    with pytest.raises(ValueError, match=r"class_weight=.* requires one class per row"):
        LightGBM().create_classifier(class_weight="balanced").fit(X, Y)
    with pytest.raises(ValueError, match="y is multi-label with shape"):
        bp.scorer("log")(backend.create_classifier().fit(*make_classification_data()), X, Y)
