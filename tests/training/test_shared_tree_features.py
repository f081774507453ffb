"""Shared and ordered trees with early stopping, base margins, continued training, callbacks and `cv`."""

import copy
import json
import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold

import boostproper as bp
from boostproper.lightgbm.shared_trees import LightGBMSharedTrees
from tests.boosters import LightGBM, XGBoost
from tests.problems import make_classification_data, make_multi_label_data

X, Y = make_classification_data(classes=3)
THREE_CLASSES = {"num_class": 3}
TREE_TYPES = pytest.mark.parametrize("trees", ["shared", "ordered"])
FIVE_CLASSES = {"num_class": 5}


@pytest.mark.parametrize(
    ("name", "alias", "value"),
    [
        ("learning_rate", "eta", 0.5),
        ("lambda_l2", "reg_lambda", 40),
        ("lambda_l1", "reg_alpha", 8),
        ("max_delta_step", "max_leaf_output", 0.1),
    ],
)
def test_shared_trees_follow_a_schedule_under_any_alias(backend, name, alias, value):
    if backend.name == "xgboost":
        name = alias = {"lambda_l2": "lambda", "lambda_l1": "alpha"}.get(name, name)
        schedule = backend.create_callback(lambda model, _: model.set_param(alias, value), before=True)
    else:
        schedule = lgb.reset_parameter(**{alias: [value] * 10})
    dataset = backend.create_dataset(X, Y)
    scheduled = backend.train(THREE_CLASSES | {name: 0.01}, dataset, trees="shared", callbacks=[schedule])
    fixed = backend.train(THREE_CLASSES | {name: value}, backend.create_dataset(X, Y), trees="shared")
    assert_allclose(backend.predict(scheduled, X), backend.predict(fixed, X), atol=1e-6)


@pytest.mark.parametrize("trees", ["shared", "ordered"])
def test_suggested_alternative_to_monotone_constraints_is_monotone(backend, trees):
    constraints = {"monotone_constraints": (1, 0, 0, 0, 0)}
    with pytest.raises(ValueError, match="fit a binary classifier for each event y > k") as error:
        backend.create_classifier(trees=trees, **constraints).fit(X, Y)
    assert "per_class" not in str(error.value)
    grid = np.zeros((200, 5))
    grid[:, 0] = np.linspace(-3, 3, 200)
    grade = sum(backend.create_classifier(**constraints).fit(X, k < 2 - Y).predict_proba(grid)[:, 1] for k in (0, 1))
    assert np.diff(grade).min() >= 0 < np.ptp(grade)
    with pytest.raises(ValueError, match='use trees="per_class"'):  # Each label's margin is its own log-odds.
        backend.create_classifier(trees="shared", **constraints).fit(*make_multi_label_data())


def make_categorical_frame(X, rng):
    """Return a DataFrame with missing values and an informative categorical column."""
    table = pd.DataFrame(np.where(rng.random(X.shape) < 0.1, np.nan, X), columns=list("abcde"))
    return table.assign(a=pd.Categorical(np.array(list("qzmfxk"))[(X[:, 0] * 2 + 3).clip(0, 5).astype(int)]))


@TREE_TYPES
@pytest.mark.parametrize("calibrate", [False, True])
def test_early_stopping_keeps_the_best_round(backend, trees, calibrate):
    X, y = make_classification_data(600, 5)
    X_valid, y_valid = make_classification_data(600, 5, seed=1)
    log = {}
    dataset = backend.create_dataset(X_valid, y_valid)
    options = {"valid": dataset, "early_stopping_rounds": 5, "log": log, "calibrate": calibrate}
    params = FIVE_CLASSES | {"learning_rate": 0.5}
    model = backend.train(params, backend.create_dataset(X, y), 300, rule="brier", trees=trees, **options)
    losses = log["valid"][backend.get_log_loss_name(5)]
    rounds, score = backend.get_best_result(model)
    assert rounds == backend.count_rounds(model) == np.argmin(losses) + 1
    # With calibration, training continues while the trees are underfit.
    assert len(losses) == rounds + 5 or (calibrate and rounds + 5 < len(losses) < 300)
    assert log_loss(y_valid, backend.predict(model, X_valid)) == pytest.approx(score, rel=1e-5)
    brier_score = bp.Brier().score(y_valid, backend.predict(model, X_valid))
    assert log["valid"]["brier"][rounds - 1] == pytest.approx(brier_score)


def test_built_in_metrics_score_the_class_probabilities(backend):
    X, y = make_classification_data(classes=5)
    log = {}
    name = "merror" if backend.name == "xgboost" else "multi_error"
    dataset = backend.create_dataset(X, y)
    params = FIVE_CLASSES | {backend.metric_parameter: name}
    model = backend.train(params, dataset, trees="shared", valid=dataset, log=log, stop_on=name)
    assert log["valid"][name][-1] == pytest.approx((backend.predict(model, X).argmax(axis=1) != y).mean())


def test_xgboost_auc_can_be_the_stopping_metric():
    X, y = make_classification_data(classes=5)
    X_valid, y_valid = make_classification_data(classes=5, seed=1)
    backend = XGBoost()
    options = {"valid": backend.create_dataset(X_valid, y_valid), "early_stopping_rounds": 4, "stop_on": "auc"}
    dataset = backend.create_dataset(X, y)
    model = backend.train(FIVE_CLASSES | {"eval_metric": "auc"}, dataset, 200, trees="shared", **options)
    expected = roc_auc_score(y_valid, backend.predict(model, X_valid), multi_class="ovr", average="weighted")
    assert model.best_score == pytest.approx(expected, abs=1e-5)


@TREE_TYPES
@pytest.mark.parametrize("calibrate", [False, True])
def test_base_margins_replace_the_initial_margin_and_are_not_modified(backend, trees, calibrate):
    X, y = make_classification_data(classes=5)
    X_valid, y_valid = make_classification_data(classes=5, seed=1)
    log = {}
    base = 1.5 * X
    valid_base = 1.5 * X_valid
    dataset = backend.create_dataset(X[:, 3:], y, base=base)
    valid = backend.create_dataset(X_valid[:, 3:], y_valid, base=valid_base)
    metric = backend.create_metric("same", lambda labels, p: float(np.array_equal(labels, y_valid)))
    options = {"valid": valid, "log": log, "calibrate": calibrate, "metric": metric}
    model = backend.train(FIVE_CLASSES, dataset, 10, trees=trees, **options)
    loss = log_loss(y_valid, backend.predict(model, X_valid[:, 3:], base=valid_base))
    assert log["valid"][backend.get_log_loss_name(5)][-1] == pytest.approx(loss, rel=1e-5)
    assert loss < log_loss(y_valid, softmax(valid_base, axis=1)) - 0.03
    assert log["valid"]["same"] == [1] * 10
    stored_base = dataset.get_base_margin() if backend.name == "xgboost" else dataset.get_init_score()
    assert_allclose(np.reshape(stored_base, base.shape), base)
    backend.train_native(FIVE_CLASSES, dataset, 1, valid=valid)


def test_estimators_accept_base_margins(backend):
    X, y = make_classification_data(classes=5)
    fitted = backend.create_classifier(trees="shared", learning_rate=0.3).fit(X, y, **{backend.base_margin_keyword: X})
    native = backend.train(FIVE_CLASSES, backend.create_dataset(X, y, base=X), trees="shared")
    actual = backend.predict(backend.get_booster(fitted), X, base=X)
    assert_allclose(actual, backend.predict(native, X, base=X), atol=1e-5)


def test_quantile_dmatrix_supports_base_margins(rng):
    X, y = make_classification_data(classes=5)
    params = FIVE_CLASSES | {"max_bin": 32}
    log = {}
    dataset = xgb.QuantileDMatrix(X[:1000], y[:1000], base_margin=X[:1000], max_bin=32)
    valid = xgb.QuantileDMatrix(X[1000:], y[1000:], ref=dataset, max_bin=32)
    model = XGBoost().train(params, dataset, trees="shared", valid=valid, log=log)
    expected = XGBoost().train(params, XGBoost().create_dataset(X[:1000], y[:1000], base=X[:1000]), trees="shared")
    assert_allclose(model.inplace_predict(X), expected.inplace_predict(X), atol=1e-6)
    assert log["valid"]["mlogloss"][-1] == pytest.approx(log_loss(y[1000:], model.inplace_predict(X[1000:])), rel=1e-5)
    dataset = xgb.QuantileDMatrix(make_categorical_frame(X, rng), y, base_margin=X, enable_categorical=True)
    with pytest.raises(ValueError, match="loses its categories"):
        XGBoost().train(FIVE_CLASSES, dataset, trees="shared")


@TREE_TYPES
def test_one_hot_label_matrix_matches_class_indices(trees):
    X, y = make_classification_data(classes=5)
    backend = XGBoost()
    dataset = backend.create_dataset(X, np.eye(5)[y])
    soft = backend.train({}, dataset, trees=trees)
    hard = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), trees=trees)
    assert_allclose(backend.predict(soft, X), backend.predict(hard, X), atol=1e-5)
    assert dataset.get_label().size == 5 * len(y)


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize(("first", "second"), [("shared", "shared"), ("per_class", "ordered"), ("shared", "per_class")])
def test_training_continues_from_any_tree_type(backend, first, second, calibrate, rng):
    X, y = make_classification_data(2500, 5)
    X = make_categorical_frame(X, rng)
    log = {}
    dataset = backend.create_dataset(X[:1500], y[:1500])
    valid = backend.create_dataset(X[1500:], y[1500:])
    initial_model = backend.train(FIVE_CLASSES, dataset, 3, trees=first)
    before = backend.serialize_model(initial_model)
    options = {"init": initial_model, "valid": valid, "early_stopping_rounds": 3, "log": log, "calibrate": calibrate}
    model = backend.train(FIVE_CLASSES | {"learning_rate": 0.4}, dataset, 200, trees=second, **options)
    losses = log["valid"][backend.get_log_loss_name(5)]
    rounds, score = backend.get_best_result(model)
    assert rounds == backend.count_rounds(model) == 3 + np.argmin(losses) + 1
    assert log_loss(y[1500:], backend.predict(backend.reload_model(model), X[1500:])) == pytest.approx(score, rel=1e-5)
    assert losses[0] < log_loss(y[1500:], backend.predict(initial_model, X[1500:]))
    assert backend.serialize_model(initial_model) == before


def test_continued_xgboost_training_inherits_parameters():
    X, y = make_classification_data(classes=5)
    backend = XGBoost()
    params = FIVE_CLASSES | {"max_depth": 2, "eta": 0.1, "lambda": 7, "alpha": 2, "seed": 3}
    initial_model = backend.train(params, backend.create_dataset(X, y), 2, trees="shared")
    explicit = bp.xgboost.train(params, backend.create_dataset(X, y), 3, trees="shared", xgb_model=initial_model)
    inherited = bp.xgboost.train({}, backend.create_dataset(X, y), 3, trees="shared", xgb_model=initial_model)
    assert_array_equal(backend.predict(explicit, X), backend.predict(inherited, X))


def test_lightgbm_rejects_continuing_on_reordered_categories(rng):
    X, y = make_classification_data(classes=5)
    backend = LightGBM()
    X = make_categorical_frame(X, rng)
    initial_model = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), trees="shared")
    dataset = backend.create_dataset(X.assign(a=X["a"].cat.add_categories("new")), y)
    backend.train(FIVE_CLASSES, dataset, trees="shared", init=initial_model)
    reordered = X.assign(a=X["a"].cat.set_categories(list("zxqmkf")))
    with pytest.raises(ValueError, match="numbers the categories"):
        backend.train(FIVE_CLASSES, backend.create_dataset(reordered, y), trees="shared", init=initial_model)


def test_lightgbm_native_methods_accept_the_model():
    X, y = make_classification_data(classes=5)
    backend = LightGBM()
    model = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 4, trees="shared")
    assert model.trees_to_dataframe()["tree_index"].nunique() == 20
    assert log_loss(y, model.refit(X, y, decay_rate=0.5).predict(X)) < log_loss(y, np.full((len(y), 5), 0.2))
    assert backend.count_rounds(backend.train_native(FIVE_CLASSES, backend.create_dataset(X, y), 2, init=model)) == 6


def test_zero_rounds_give_the_base_rate_in_xgboost():
    X, y = make_classification_data(classes=5)
    backend = XGBoost()
    model = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 0, trees="shared")
    assert_allclose(backend.predict(model, X)[0], np.bincount(y) / len(y), atol=1e-5)


def test_calibration_rejects_training_rows(backend):
    X, y = make_classification_data(classes=5)
    dataset = backend.create_dataset(X, y, base=X)
    valid = backend.create_dataset(X[::-1].copy(), y[::-1].copy())
    with pytest.raises(ValueError, match="needs held-out rows"):
        backend.train(FIVE_CLASSES, dataset, trees="shared", valid=valid, calibrate=True)


def test_reused_dataset_drops_the_scores_of_an_initial_model():
    X, y = make_classification_data(classes=5)
    backend = LightGBM()
    dataset = backend.create_dataset(X, y)
    backend.train(FIVE_CLASSES, dataset, init=backend.train(FIVE_CLASSES, dataset))
    actual = backend.train(FIVE_CLASSES, dataset, 20, trees="shared")
    expected = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 20, trees="shared")
    assert log_loss(y, backend.predict(actual, X)) < 1.05 * log_loss(y, backend.predict(expected, X))


@pytest.mark.parametrize("has_valid", [False, True])
def test_callbacks_receive_the_current_model(backend, has_valid):
    X, y = make_classification_data(classes=5)
    snapshots = []
    valid = backend.create_dataset(X, y) if has_valid else None
    callback = backend.create_callback(lambda model, _: snapshots.append(pickle.loads(pickle.dumps(model))))
    dataset = backend.create_dataset(X, y)
    model = backend.train(FIVE_CLASSES, dataset, 4, trees="shared", callbacks=[callback], valid=valid)
    assert_array_equal(backend.predict(snapshots[-1], X), backend.predict(model, X))
    expected = backend.predict(backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 2, trees="shared"), X)
    assert_array_equal(backend.predict(snapshots[1], X), expected)


def test_xgboost_checkpoints_are_native_models(tmp_path):
    X, y = make_classification_data(classes=5)
    backend = XGBoost()
    checkpoint = xgb.callback.TrainingCheckPoint(tmp_path, interval=2)
    backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 5, trees="shared", callbacks=[checkpoint])
    saved = backend.load_model(min(tmp_path.iterdir()))
    expected = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), backend.count_rounds(saved), trees="shared")
    assert_array_equal(backend.predict(saved, X), backend.predict(expected, X))


def test_learning_rate_schedule_applies_to_the_leaves(backend):
    X, y = make_classification_data(classes=5)
    rates = [0.3, 0.3, 0.003, 0.003]
    if backend.name == "xgboost":
        schedule = backend.create_callback(lambda model, index: model.set_param("eta", rates[index]), before=True)
    else:
        schedule = lgb.reset_parameter(learning_rate=rates)
    scheduled = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 4, trees="shared", callbacks=[schedule])
    two_round_model = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 2, trees="shared")
    difference = backend.predict(scheduled, X, raw=True) - backend.predict(two_round_model, X, raw=True)
    assert 1e-4 < abs(difference).max() < 0.03


def test_xgboost_scheduler_applies_to_cv_folds():
    X, y = make_classification_data(classes=5)
    backend = XGBoost()
    schedule = xgb.callback.LearningRateScheduler(lambda index: 0.3 if index < 2 else 1e-3)
    dataset = backend.create_dataset(X, y)
    losses = bp.xgboost.cv(FIVE_CLASSES, dataset, 6, trees="shared", callbacks=[schedule])["train-mlogloss-mean"]
    assert 0 < losses[4] - losses[5] < 0.01 * (losses[0] - losses[1])


def test_callback_can_change_the_weights(backend):
    X, y = make_classification_data(classes=5)
    dataset = backend.create_dataset(X, y, np.full(len(y), 2.0))
    callback = backend.create_callback(lambda _, index: index == 2 and dataset.set_weight(np.where(y == 4, 20.0, 2.0)))
    unchanged = backend.train(FIVE_CLASSES, dataset, 15, trees="shared")
    changed = backend.train(FIVE_CLASSES, dataset, 15, trees="shared", callbacks=[callback])
    assert backend.predict(changed, X)[:, 4].mean() > 2 * backend.predict(unchanged, X)[:, 4].mean()


def test_callback_cannot_call_update(backend):
    X, y = make_classification_data(classes=5)
    callback = backend.create_callback(lambda model, _: model.update)
    with pytest.raises(AttributeError, match="cannot use update"):
        backend.train(FIVE_CLASSES, backend.create_dataset(X, y), trees="shared", callbacks=[callback])


@TREE_TYPES
@pytest.mark.parametrize("has_base", [False, True])
def test_cv_scores_are_the_mean_over_folds(backend, trees, has_base):
    X, y = make_classification_data(classes=5)
    X = X.round().clip(-1, 1)
    folds = list(KFold(2).split(y))
    losses = []
    base = 0.5 * X if has_base else np.full(len(y), None)

    def create_subset(rows):
        return backend.create_dataset(X[rows], y[rows], base=base[rows] if has_base else None)

    error_metric = "merror" if backend.name == "xgboost" else "multi_error"
    params = backend.default_params | FIVE_CLASSES | {backend.metric_parameter: error_metric}
    for train, test in folds:
        backend.train(params, create_subset(train), 6, trees=trees, valid=create_subset(test), log=(log := {}))
        losses.append(log["valid"])
    table = backend.run_cv(backend.module.cv, params, create_subset(slice(None)), 6, folds, trees=trees)
    assert table.keys() == losses[0].keys()
    for name, actual in table.items():
        assert_allclose(actual, np.mean([scores[name] for scores in losses], axis=0), rtol=1e-4)


def test_cv_fold_models_are_finalized(backend):
    X, y = make_classification_data(classes=5)
    folds = list(KFold(2).split(y))
    boosters = []
    params = backend.default_params | FIVE_CLASSES
    if backend.name == "xgboost":
        members = {"after_training": lambda _, model: boosters.extend(fold.bst for fold in model.cvfolds) or model}
        callbacks = [type("Keep", (xgb.callback.TrainingCallback,), members)()]
        score = bp.xgboost.cv(params, backend.create_dataset(X, y), 5, folds=folds, trees="shared", callbacks=callbacks)
        score = score["test-mlogloss-mean"].iloc[-1]
    else:
        initial_model = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 2)
        options = {"trees": "shared", "return_cvbooster": True, "init_model": initial_model}
        result = bp.lightgbm.cv(params, backend.create_dataset(X, y), 5, folds, **options)
        score = result["valid multi_logloss-mean"][-1]
        boosters = result["cvbooster"].boosters
    losses = [
        log_loss(y[test], backend.predict(model, X[test])) for model, (_, test) in zip(boosters, folds, strict=True)
    ]
    assert np.mean(losses) == pytest.approx(score, rel=1e-5)


def test_calibrate_and_shift_prior_accept_shared_trees(backend):
    X, y = make_classification_data(400, 5)
    X_valid, y_valid = make_classification_data(3000, 5, seed=1)
    model = backend.create_classifier(trees="shared", n_estimators=150, learning_rate=0.5).fit(X, y)
    p = model.predict_proba(X_valid)
    ratio = np.array([1, 2, 3, 4, 5])
    calibrated = backend.module.calibrate(model, X_valid, y_valid).predict_proba(X_valid)
    assert log_loss(y_valid, calibrated) < 0.95 * log_loss(y_valid, p)
    shifted = backend.module.shift_prior(model, ratio).predict_proba(X_valid)
    assert_allclose(shifted, p * ratio / (p @ ratio)[:, None], atol=1e-5)


def test_estimator_keeps_feature_names_categories_and_importances(backend, rng):
    X, y = make_classification_data(classes=3)
    X = make_categorical_frame(X, rng)
    options = {"enable_categorical": True} if backend.name == "xgboost" else {"importance_type": "gain"}
    model = backend.create_classifier(trees="shared", n_estimators=30, **options).fit(X, np.array(["x", "y", "z"])[y])
    assert model.feature_names_in_.tolist() == list("abcde")
    assert model.feature_importances_[:3].min() > 2 * model.feature_importances_[3:].max()
    reordered = X.assign(a=X["a"].cat.reorder_categories(X["a"].cat.categories[::-1]))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(reordered), model.predict_proba(X))
    assert copy.deepcopy(model).get_params()["trees"] == "shared"


def test_lightgbm_tree_copies_sum_to_the_original_gain(monkeypatch):
    gains = []
    create_model = LightGBMSharedTrees.write_leaves
    backend = LightGBM()

    def record_gain(self, model, *arguments):
        gains.append(model.booster.feature_importance("gain"))
        return create_model(self, model, *arguments)

    monkeypatch.setattr(LightGBMSharedTrees, "write_leaves", record_gain)
    model = backend.train(FIVE_CLASSES, backend.create_dataset(*make_classification_data(classes=5)), trees="shared")
    assert_allclose(model.feature_importance("gain"), gains[-1], rtol=1e-3)


def test_load_model_restores_the_tree_type(tmp_path):
    estimator = XGBoost().create_classifier(trees="ordered").fit(*make_classification_data(classes=3))
    estimator.save_model(tmp_path / "model.json")
    loaded = bp.ProperXGBClassifier()
    loaded.load_model(tmp_path / "model.json")
    assert loaded.trees == "ordered"
    assert json.loads((tmp_path / "model.json").read_text())["learner"]["objective"]["name"] == "multi:softprob"


@pytest.mark.parametrize(
    ("backend", "params", "reason"),
    [
        (XGBoost(), {"monotone_constraints": "(1,0,0,0,0)"}, "monotone_constraints"),
        (XGBoost(), {"monotone_constraints": {"f1": -1}}, "monotone_constraints"),
        (XGBoost(), {"booster": "dart"}, "dart"),
        (XGBoost(), {"rate_drop": 0.1}, "dart"),
        (XGBoost(), {"num_parallel_tree": 3}, "num_parallel_tree"),
        (LightGBM(), {"mc": np.array([0, -1, 0, 0, 0])}, "monotone_constraints"),
        (LightGBM(), {"boosting_type": "dart"}, "dart"),
        (LightGBM(), {"linear_tree": True}, "linear_tree"),
        (LightGBM(), {"path_smooth": 2}, "path_smooth"),
    ],
)
def test_unsupported_params_are_rejected(backend, params, reason):
    X, y = make_classification_data(classes=5)
    with pytest.raises(ValueError, match=f"shared trees cannot take {reason}, "):
        backend.train(FIVE_CLASSES | params, backend.create_dataset(X, y), trees="shared")


def test_invalid_arguments_are_rejected(backend):
    X, y = make_classification_data(classes=5)
    backend.train(FIVE_CLASSES | {"monotone_constraints": (0,) * 5}, backend.create_dataset(X, y), trees="shared")
    with pytest.raises(ValueError, match=r"trees must be .* got 'Shared'"):
        backend.create_classifier(trees="Shared").fit(X, y)
    with pytest.raises(ValueError, match="trees is not a booster parameter"):
        backend.train(FIVE_CLASSES | {"trees": "shared"}, backend.create_dataset(X, y))
    with pytest.raises(ValueError, match="binary only"):
        backend.train(FIVE_CLASSES, backend.create_dataset(X, y), trees="shared", rule="vince")
    with pytest.raises(ValueError, match="margins must be numbers, got NaN in row 0"):
        backend.create_classifier(trees="shared").fit(X, y, **{backend.base_margin_keyword: X * np.nan})
