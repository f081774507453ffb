"""Logged metrics, early stopping, and the choice of calibration rows."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import brier_score_loss, log_loss, mean_squared_error, ndcg_score, roc_auc_score
from sklearn.model_selection import KFold
from xgboost.callback import EarlyStopping

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.problems import get_class_params, make_classification_data

LOW_LEARNING_RATE = {"learning_rate": 0.1}


def create_datasets(backend, classes=2):
    dataset = backend.create_dataset(*make_classification_data(classes=classes))
    return dataset, backend.create_dataset(*make_classification_data(classes=classes, seed=1))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("copy_type", ["same order", "shuffled", "weighted"])
def test_copy_of_the_training_rows_is_not_used_for_calibration(backend, rng, classes, copy_type):
    X, y = make_classification_data(classes=classes)
    order = rng.permutation(len(y)) if copy_type == "shuffled" else slice(None)
    weight = rng.random(len(y))
    duplicate = X[order].astype(float), y[order].copy(), weight if copy_type == "weighted" else None
    dataset = backend.create_dataset(X, y)
    with pytest.raises(ValueError, match="needs held-out rows"):
        backend.train(get_class_params(classes), dataset, valid=backend.create_dataset(*duplicate), calibrate=True)
    keyword = "sample_weight_eval_set" if backend.name == "xgboost" else "eval_sample_weight"
    estimators = [
        backend.create_classifier(calibrate=True).fit(X, y, eval_set=[rows[:2]], **{keyword: [rows[2]]})
        for rows in (duplicate, (X, y, None))
    ]
    assert_array_equal(*(estimator.predict_proba(X) for estimator in estimators))


def test_copy_of_binned_training_rows_is_not_used_for_calibration():
    X, y = make_classification_data()
    with pytest.raises(ValueError, match="needs held-out rows"):
        XGBoost().train({"max_bin": 32}, xgb.QuantileDMatrix(X, y, max_bin=32), valid=xgb.DMatrix(X, y), calibrate=True)


def test_different_rows_with_the_same_labels_are_used_for_calibration(backend, rng):
    y = np.arange(400) >= 200
    X, X_valid = rng.normal(size=(2, 400, 2)) + 20 * y[:, None]
    model = backend.train({}, backend.create_dataset(X, y), 3, valid=backend.create_dataset(X_valid, y), calibrate=True)
    assert backend.count_rounds(model) == 3


def test_lightgbm_calibrates_on_the_last_held_out_dataset():
    backend = LightGBM()
    X, y = make_classification_data()
    dataset, valid = create_datasets(backend)
    expected, *actual = (
        bp.lightgbm.train(backend.default_params, dataset, 30, [valid, *last], calibrate=True).predict(X)
        for last in ([], [dataset], [backend.create_dataset(X, y)])
    )
    assert_array_equal(actual, [expected] * 2)


@pytest.mark.parametrize("has_base_margins", [(False, False), (True, False), (False, True)])
def test_calibrated_scores_match_the_returned_model(backend, rng, has_base_margins):
    rows = [
        (*make_classification_data(seed=seed), rng.normal(size=1500) if has_base else None)
        for seed, has_base in zip((1, 2), has_base_margins, strict=True)
    ]
    valid = [backend.create_dataset(X, y, base=base) for X, y, base in rows]
    log = {}
    error = "rmse"
    params = backend.default_params | {backend.metric_parameter: error}
    metric = backend.create_metric("mean", lambda y, p: p.mean())
    options = {"rule": "exponential", "calibrate": True}
    if backend.name == "xgboost":
        options |= {"evals": list(zip(valid, "ab", strict=True)), "evals_result": log, "custom_metric": metric}
    else:
        options |= {"valid_sets": valid, "valid_names": ["a", "b"], "feval": metric}
        options |= {"callbacks": [lgb.record_evaluation(log)]}
    dataset = backend.create_dataset(*make_classification_data())
    model = backend.reload_model(backend.module.train(params, dataset, 40, **options))
    for name, (X, y, base) in zip("ab", rows, strict=True):
        p = backend.predict(model, X, base=base)
        log_loss_name = backend.get_log_loss_name()
        expected = dict.fromkeys([log_loss_name, f"calibrated_{log_loss_name}"], bp.Log().score(y, p))
        expected |= {
            "exponential": bp.Exponential().score(y, p),
            "mean": p.mean(),
            error: mean_squared_error(y, p) ** 0.5,
        }
        assert {metric: values[-1] for metric, values in log[name].items()} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("source", ["callback", "argument", "function"])
def test_xgboost_maximize_selects_the_higher_is_better_metric(source):
    backend = XGBoost()
    dataset, valid = create_datasets(backend)

    def create_options():
        if source == "callback":
            return {"callbacks": [EarlyStopping(rounds=5, maximize=True)]}
        metric = backend.create_metric("area", roc_auc_score) if source == "function" else None
        return {"early_stopping_rounds": 5, "maximize": True, "metric": metric}

    params = LOW_LEARNING_RATE | ({} if source == "function" else {"eval_metric": "auc"})
    actual = backend.train(params, dataset, 300, valid=valid, **create_options())
    expected = backend.train_native(params, dataset, 300, valid=valid, **create_options())
    assert actual.best_iteration == expected.best_iteration > 10
    with pytest.raises(ValueError, match="worst brier"):
        backend.train(params, dataset, valid=valid, stop_on="brier", **create_options())


@pytest.mark.parametrize("metric_name", [None, "premium"])
def test_xgboost_minimizes_a_rule_regardless_of_its_name(metric_name):
    backend = XGBoost()
    rule = bp.from_weight(lambda p: 1 + p, name="premium")
    log = {}
    dataset, valid = create_datasets(backend)
    callbacks = [EarlyStopping(rounds=5, metric_name=metric_name)]
    options = {"stop_on": None if metric_name else rule, "valid": valid, "log": log, "callbacks": callbacks}
    model = backend.train({}, dataset, 99, rule=rule, **options)
    assert backend.count_rounds(model) == np.argmin(log["valid"]["premium"]) + 1 > 5
    obj = bp.xgboost.objective(rule)
    options = {"valid": valid, "metric": obj.metric, "early_stopping_rounds": 5}
    standalone_model = backend.train_standalone(obj, {}, dataset, 99, **options)
    assert standalone_model.best_iteration > 5


def test_metrics_with_duplicate_names_are_all_logged(backend):
    X, y = make_classification_data(seed=1)
    log = {}
    rules = [bp.from_weight(lambda p, k=k: 1 + k * p) for k in (1, 2, 3)]
    metrics = [backend.module.metric(rules[2], on="margin"), backend.create_metric("custom", lambda y, p: 7)]
    options = {"rule": rules[0], "stop_on": rules[1], "metric": metrics, "early_stopping_rounds": 99}
    dataset = backend.create_dataset(*make_classification_data())
    model = backend.train({}, dataset, 4, valid=backend.create_dataset(X, y), log=log, **options)
    expected = [*(rule.score(y, backend.predict(model, X)) for rule in rules), 7]
    actual = [log["valid"][name][-1] for name in ("custom", "custom_2", "custom_3", "custom_4")]
    assert_allclose([*actual, backend.get_best_result(model)[1]], [*expected, expected[1]], rtol=1e-5)


@pytest.mark.parametrize(
    "stopping",
    [
        {"min_delta": [0.02, 0.0]},
        {"min_delta": [0.0, 0.02]},
        {"min_delta": [0.002, 0.5], "first_metric_only": True},
        {"first_metric_only": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("metrics", [["auc", "binary_logloss"], ["binary_logloss", "auc"]], ids=str)
def test_lightgbm_early_stopping_options_match_native_training(stopping, metrics):
    backend = LightGBM()
    dataset, valid = create_datasets(backend)
    callbacks = [lgb.early_stopping(4, verbose=False, **stopping)]
    params = LOW_LEARNING_RATE | {"metric": metrics}
    actual = backend.train(params, dataset, 300, valid=valid, callbacks=callbacks)
    expected = backend.train_native(params, dataset, 300, valid=valid, callbacks=callbacks)
    assert actual.best_iteration == expected.best_iteration
    assert dict(actual.best_score["valid"]) == pytest.approx(dict(expected.best_score["valid"]), rel=1e-6)


def test_lightgbm_stop_on_uses_the_min_delta_of_its_metric():
    backend = LightGBM()
    dataset, valid = create_datasets(backend)

    def get_best_iteration(train, metrics, min_delta, **options):
        callbacks = [lgb.early_stopping(4, verbose=False, min_delta=min_delta)]
        params = LOW_LEARNING_RATE | {"metric": metrics}
        return train(params, dataset, 300, valid=valid, callbacks=callbacks, **options).best_iteration

    actual = get_best_iteration(backend.train, ["l1", "auc"], [0.5, 0.003], stop_on="auc", rule="log")
    assert actual == get_best_iteration(backend.train_native, "auc", 0.003)
    with pytest.raises(ValueError, match="must include stop_on"):
        get_best_iteration(backend.train, ["l1", "auc"], [0.5, 0.003], stop_on="brier")


@pytest.mark.parametrize("source", ["function", "function among the metrics", "name"])
def test_stop_on_accepts_a_custom_metric(backend, source):
    dataset, valid = create_datasets(backend)
    log = {}
    function = backend.create_metric("distance", lambda y, p: abs(p.std() - 0.2))
    options = {
        "stop_on": "distance" if source == "name" else function,
        "metric": None if source == "function" else function,
    }
    params = backend.default_params | LOW_LEARNING_RATE
    model = backend.train(params, dataset, 99, rule="brier", valid=valid, early_stopping_rounds=3, log=log, **options)
    assert set(log["valid"]) == {backend.get_log_loss_name(), "brier", "distance"}
    assert backend.get_best_result(model) == (np.argmin(log["valid"]["distance"]) + 1, min(log["valid"]["distance"]))
    folds = list(KFold(2).split(make_classification_data()[0]))
    keyword = {"custom_metric" if backend.name == "xgboost" else "feval": options.pop("metric")}
    series = backend.run_cv(backend.module.cv, params, dataset, 99, folds, 3, **options, **keyword)["distance"]
    assert np.argmin(series) == len(series) - 1 < 30
    with pytest.raises(ValueError, match="stop_on='distant' is neither"):
        backend.train({}, dataset, valid=valid, metric=function, stop_on="distant")


def test_estimators_stop_on_a_custom_metric(backend):
    def squared(y, p):
        return brier_score_loss(y, p) if backend.name == "xgboost" else ("squared", brier_score_loss(y, p), False)

    for metric in (None, squared):
        estimator = backend.create_classifier(stop_on=squared)
        arrays = *make_classification_data(), *make_classification_data(seed=1)
        best_score, log = backend.fit_with_early_stopping(estimator, *arrays, metric=metric)
        assert (best_score, len(log)) == (min(log["squared"]), 2)


@pytest.mark.parametrize("metric", ["brier", ["auc", "Brier"], bp.Brier()], ids=str)
@pytest.mark.parametrize("parameter", ["eval_metric", None])
def test_rule_passed_as_a_metric_is_logged(backend, metric, parameter):
    X, y = make_classification_data(seed=1)
    log = {}
    dataset = backend.create_dataset(*make_classification_data())
    valid = backend.create_dataset(X, y)
    model = backend.train({parameter or backend.metric_parameter: metric}, dataset, valid=valid, log=log)
    assert_allclose(log["valid"]["brier"][-1], bp.Brier().score(y, backend.predict(model, X)), rtol=1e-6)
    estimator = backend.create_classifier()
    _, estimator_log = backend.fit_with_early_stopping(
        estimator, *make_classification_data(), X, y, metric="beta(1, 2)"
    )
    assert "beta_1_2" in estimator_log
    assert_array_equal(estimator.predict(X), estimator.set_params(n_jobs=2).predict(X))


@pytest.mark.parametrize("calibrate", [False, True])
def test_ranking_metrics_receive_query_groups(backend, calibrate):
    features, y = make_classification_data()
    X_valid, y_valid = make_classification_data(seed=1)
    log = {}
    y_valid[::10] = 1  # The boosters and scikit-learn differ on a query without a relevant row.
    dataset = backend.create_dataset(features, y)
    valid = backend.create_dataset(X_valid, y_valid)
    dataset.set_group([10] * 150), valid.set_group([10] * 150)
    params = {"eval_metric": "ndcg@3"} if backend.name == "xgboost" else {"metric": "ndcg", "ndcg_at": [3]}
    model = backend.train(params, dataset, 30, valid=valid, log=log, calibrate=calibrate)
    expected = ndcg_score(y_valid.reshape(-1, 10), backend.predict(model, X_valid).reshape(-1, 10), k=3)
    assert log["valid"]["ndcg@3"][-1] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("stopping", ["argument", "folds"])
def test_calibration_does_not_stop_underfit_trees(backend, stopping):
    features, y = make_classification_data(2500, 3)
    X_valid, y_valid = make_classification_data(2500, 3, seed=1)

    def compute_loss(calibrate):
        options = {"max_depth": 1, "learning_rate": 0.002, "n_estimators": 400, "early_stopping_rounds": 5}
        cv = 2 if stopping == "folds" else None
        model = backend.create_classifier(trees="shared", calibrate=calibrate, cv=cv, **options)
        rounds = len(backend.fit(model, features, y, eval_set=[(X_valid, y_valid)])[0][backend.get_log_loss_name(3)])
        return log_loss(y_valid, model.predict_proba(X_valid)), rounds

    calibrated, rounds = compute_loss(True)
    uncalibrated, _ = compute_loss(False)
    assert (calibrated < uncalibrated, rounds) == (True, 400)


def test_calibration_improves_stumps_on_shuttle_data(backend, reference_data):
    table = pd.read_parquet(reference_data / "data/shuttle.parquet").sample(7500, random_state=0)
    table = table[table["target"].isin(table["target"][:2500])]
    features = table.drop(columns="target")
    y = table["target"]
    options = {
        "trees": "shared",
        "max_depth": 1,
        "learning_rate": 0.002,
        "n_estimators": 400,
        "early_stopping_rounds": 20,
    }
    scores = []
    for calibrate in (True, False):
        model = backend.create_classifier(calibrate=calibrate, **options)
        backend.fit(model, features[:2500], y[:2500], eval_set=[(features[2500:5000], y[2500:5000])])
        scores.append(bp.scorer("log")(model, features[5000:], y[5000:]))
    assert scores[0] > scores[1]
