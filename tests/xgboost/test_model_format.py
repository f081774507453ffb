"""Editing, truncating and reloading XGBoost models preserves predictions and metadata."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import boostproper as bp
from tests.boosters import XGBoost
from tests.problems import make_classification_data

X, Y = make_classification_data(classes=3)
THREE_CLASSES = {"num_class": 3}
VECTOR_LEAVES = {"multi_strategy": "multi_output_tree"}
PROJECTED_LEAVES = VECTOR_LEAVES | {"multi_projection_ratio": 0.5}


@pytest.mark.parametrize("source", ["shared", "dropout", "vector dropout", "continued", "projected"])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_scalar_trees_keep_dropout_weights(source, is_reloaded):
    backend = XGBoost()
    params = {
        "shared": {"skip_drop": 0.5},
        "projected": PROJECTED_LEAVES,
        "vector dropout": VECTOR_LEAVES | {"rate_drop": 0.5},
    }
    trees = "shared" if source == "shared" else "per_class"
    dataset = backend.create_dataset(X, Y)
    model = backend.train(THREE_CLASSES | params.get(source, {"rate_drop": 0.5}), dataset, trees=trees)
    if source == "continued":
        log = {}
        options = {"init": backend.reload_model(model), "valid": backend.create_dataset(X, Y), "log": log}
        model = backend.train(THREE_CLASSES, backend.create_dataset(X, Y), trees="shared", **options)
        assert log["valid"]["mlogloss"][-1] == pytest.approx(log_loss(Y, backend.predict(model, X)), rel=1e-5)
    scalar = bp.xgboost.to_scalar_trees(backend.reload_model(model) if is_reloaded else model)
    assert_allclose(backend.predict(backend.reload_model(scalar), X), backend.predict(model, X), atol=1e-6)
    continued = backend.train(THREE_CLASSES, backend.create_dataset(X, Y), 2, init=scalar)
    assert backend.count_rounds(continued) == backend.count_rounds(model) + 2


@pytest.mark.parametrize("options", [{"cv": 3}, {"calibrate": True}, {"calibrate": True, "validation_fraction": 0.2}])
@pytest.mark.parametrize("classes", [3, 6])
def test_projected_trees_support_every_edit(options, classes):
    features, y = make_classification_data(classes=classes)
    X_new, y_new = make_classification_data(classes=classes, seed=1)
    model = XGBoost().create_classifier(**PROJECTED_LEAVES | options)
    logged = XGBoost().fit(model, features, y, eval_set=[(X_new, y_new)])[0]["mlogloss"][-1]
    p = model.predict_proba(X_new)
    ratio = np.arange(1, classes + 1)
    assert log_loss(y_new, p) == pytest.approx(logged, rel=1e-5)
    actual = bp.xgboost.shift_prior(model, ratio).predict_proba(X_new)
    assert_allclose(actual, p * ratio / (p @ ratio)[:, None], atol=1e-6)
    for edited in (bp.xgboost.merge([model, model]), bp.xgboost.to_scalar_trees(model)):
        assert_allclose(edited.predict_proba(X_new), p, atol=1e-6)
    assert bp.xgboost.to_scalar_trees(model).fit(features, y).score(X_new, y_new) > 0.4


@pytest.mark.filterwarnings("ignore:.*updater")
@pytest.mark.parametrize("params", [{}, {"eta": 0.05}, {"tree_method": "exact"}], ids=str)
def test_prior_shift_is_preserved_by_pruning(params):
    backend = XGBoost()
    features, y = make_classification_data()
    model = backend.train(params, backend.create_dataset(features, y), 5)

    def prune(booster):
        update = params | {"process_type": "update", "updater": "prune", "gamma": 60, "objective": "binary:logistic"}
        dataset = backend.create_dataset(features, y)
        return backend.predict(xgb.train(update, dataset, 5, xgb_model=booster), features, raw=True)

    assert abs(prune(model) - backend.predict(model, features, raw=True)).max() > 0.05
    assert_allclose(prune(bp.xgboost.shift_prior(backend.reload_model(model), np.e)) - prune(model), 1, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*logitraw")
@pytest.mark.parametrize(
    "objective",
    [
        *(f"reg:{name}error" for name in ("squared", "squaredlog", "pseudohuber", "absolute", "quantile", "expectile")),
        *("reg:gamma", "reg:tweedie", "reg:logistic", "reg:normal", "count:poisson", "survival:cox"),
        *("binary:logitraw", "binary:hinge", "rank:pairwise", "rank:ndcg", "rank:map"),
    ],
)
def test_merge_averages_or_rejects_every_objective(objective):
    params = {"objective": objective} | ({f"{objective[4:-5]}_alpha": [0.2, 0.8]} if "tile" in objective else {})
    label = (Y > 0) * 1 if objective.startswith(("binary", "rank")) else (Y + 1) / 4
    models = [xgb.train(params, xgb.DMatrix(X[rows], label[rows]), 3) for rows in (X[:, 1] > 0, X[:, 0] > 0)]
    if objective in ("reg:expectileerror", "reg:normal"):
        with pytest.raises(ValueError, match=f"objective='{objective}', whose link"):
            bp.xgboost.merge(models)
        return
    margins = [XGBoost().predict(model, X, raw=True) for model in [bp.xgboost.merge(models), *models]]
    assert_allclose(margins[0], np.mean(margins[1:], axis=0), atol=1e-5)


@pytest.mark.parametrize("source", ["train", "save_best", "estimator", "calibrate", "shift_prior", "finalize"])
def test_truncated_model_keeps_its_categories(source):
    def make_categorical_data(seed):
        X, y = make_classification_data(seed=seed)
        return pd.DataFrame({"c": pd.cut(X[:, 0], [-9, -1, 0, 1, 9], labels=list("abcd")).as_unordered()}), y

    backend = XGBoost()
    X, y = make_categorical_data(0)
    X_valid, y_valid = make_categorical_data(1)
    obj = bp.xgboost.objective("brier")
    options = {"rounds": 99, "valid": backend.create_dataset(X_valid, y_valid), "early_stopping_rounds": 3}
    native = backend.create_native_classifier(enable_categorical=True)
    backend.fit_with_early_stopping(native, X, y, X_valid, y_valid)
    estimator = backend.create_classifier(enable_categorical=True)
    backend.fit_with_early_stopping(estimator, X, y, X_valid, y_valid)
    callbacks = [xgb.callback.EarlyStopping(rounds=2, save_best=True)]
    model = {
        "train": lambda: backend.train({}, backend.create_dataset(X, y), **options),
        "save_best": lambda: backend.train({}, backend.create_dataset(X, y), callbacks=callbacks, **options),
        "estimator": estimator.get_booster,
        "calibrate": lambda: bp.xgboost.calibrate(native, X_valid, y_valid).get_booster(),
        "shift_prior": lambda: bp.xgboost.shift_prior(native, 2).get_booster(),
        "finalize": lambda: bp.xgboost.finalize(
            backend.train_standalone(obj, {}, backend.create_dataset(X, y), **options), obj
        ),
    }[source]()
    assert backend.count_rounds(model) == model.best_iteration + 1 < 90
    batch = X[X["c"] != "a"]
    recoded = batch.assign(c=batch["c"].cat.remove_unused_categories())
    assert_array_equal(backend.predict(backend.reload_model(model), recoded), backend.predict(model, batch))


def get_tree_params(booster):
    learner = json.loads(booster.save_config())["learner"]
    trees = learner["gradient_booster"]["tree_train_param"]
    return float(trees["eta"]), trees["max_depth"], learner["generic_param"]["nthread"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", ["half_logit", "label rows"])
def test_parameters_are_preserved_when_the_objective_changes(source):
    backend = XGBoost()
    X, y = make_classification_data(classes=2 if source == "half_logit" else 3)
    params = {"eta": 0.125, "max_depth": 2}
    if source == "half_logit":
        obj = bp.xgboost.objective("exponential", link="half_logit")
        assert obj.params(y)["objective"] != "binary:logitraw"
        model = bp.xgboost.finalize(backend.train_standalone(obj, params, backend.create_dataset(X, y)), obj)
    else:
        model = backend.train(params, backend.create_dataset(X, np.eye(3)[y]))
    log = {}
    evals = [(backend.create_dataset(X, y), "a")]
    continued = xgb.train({}, backend.create_dataset(X, y), 1, xgb_model=model, evals=evals, evals_result=log)
    assert get_tree_params(model) == get_tree_params(continued) == (0.125, "2", "1")
    assert list(log["a"]) == [backend.get_log_loss_name(y.max() + 1)]


@pytest.mark.parametrize("params", [{}, {"objective": "multi:softmax"}])
def test_finalize_gives_probabilities_when_only_num_class_is_set(params):
    X, y = make_classification_data(classes=3)
    obj = bp.xgboost.objective("brier")
    standalone = xgb.train({"num_class": 3} | params, dataset := xgb.DMatrix(X, y), 5, obj=obj)
    expected = softmax(standalone.predict(dataset, output_margin=True), axis=1)
    assert_allclose(bp.xgboost.finalize(standalone, obj).predict(dataset), expected, atol=1e-6)


def test_finalized_half_logit_model_takes_log_odds_base_margins(rng):
    backend = XGBoost()
    X, y = make_classification_data()
    obj = bp.xgboost.objective("exponential", link="half_logit")
    base = rng.normal(size=len(y))
    standalone = backend.train_standalone(obj, {}, backend.create_dataset(X, y, base=base))
    expected = expit(2 * backend.predict(standalone, X, base=base))
    assert_allclose(backend.predict(bp.xgboost.finalize(standalone, obj), X, base=2 * base), expected, atol=1e-6)


def test_load_model_restores_the_rule_and_the_positive_class(tmp_path):
    X, y = make_classification_data()
    loaded = bp.ProperXGBClassifier()
    names = np.where(y, "bad", "good")
    fitted = XGBoost().create_classifier(rule="beta(0.5,2)", pos_label="bad").fit(X, names)
    fitted.save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    assert (loaded.rule, loaded.pos_label) == ("beta(0.5,2)", "bad")
    assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    XGBoost().create_classifier(rule=bp.from_weight(lambda p: 1 + p)).fit(X, y).save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    with pytest.raises(ValueError, match="unknown rule 'custom'"):
        loaded.fit(X, y)
