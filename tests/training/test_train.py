"""`train`, in both boosters."""

import copy
import re

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.problems import get_class_params, make_classification_data

CLASS_COUNTS = pytest.mark.parametrize("classes", [2, 4])


@CLASS_COUNTS
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("has_base_margin", [False, True])
def test_log_rule_matches_the_native_objective(backend, rng, classes, weighted, has_base_margin):
    X, y = make_classification_data(classes=classes)
    weight = rng.random(len(y)) * 3 if weighted else None
    base = rng.normal(size=len(y) if classes == 2 else (len(y), classes)) if has_base_margin else None
    actual = backend.train(get_class_params(classes), backend.create_dataset(X, y, weight, base), 15)
    expected = backend.train_native(get_class_params(classes), backend.create_dataset(X, y, weight, base), 15)
    assert_allclose(backend.predict(actual, X), backend.predict(expected, X), atol=2e-6)


def test_two_softmax_columns_match_the_native_objective(backend):
    X, y = make_classification_data()
    actual = backend.train({"num_class": 2}, backend.create_dataset(X, y))
    expected = backend.train_native({"num_class": 2}, backend.create_dataset(X, y))
    assert_allclose(backend.predict(actual, X), backend.predict(expected, X), atol=2e-6)
    model = backend.train({"num_class": 2}, backend.create_dataset(X, y), rule="vince")
    assert backend.predict(model, X).shape == (len(y), 2)


def test_every_rule_learns_and_logs_its_true_score(backend, rule, rng):
    for classes in (2, 4) if rule.multiclass else (2,):
        X, y = make_classification_data(3000, classes)
        X_valid, y_valid = make_classification_data(2000, classes, seed=1)
        weight = rng.random(len(y_valid))
        log = {}
        valid = backend.create_dataset(X_valid, y_valid, weight)
        options = {"valid": valid, "early_stopping_rounds": 5, "log": log}
        model = backend.train(get_class_params(classes), backend.create_dataset(X, y), 60, rule=rule, **options)
        p = backend.predict(backend.reload_model(model), X_valid)
        best_round_count, score = backend.get_best_result(model)
        losses = log["valid"][backend.get_log_loss_name(classes)]
        assert best_round_count == backend.count_rounds(model) == np.argmin(losses) + 1
        assert_allclose(score, bp.Log().score(y_valid, p, weight), rtol=2e-6)
        name = backend.get_log_loss_name(classes) if rule == bp.Log() else re.sub("[(,]", "_", rule.name).rstrip(")")
        assert_allclose(log["valid"][name][best_round_count - 1], rule.score(y_valid, p, weight), rtol=1e-5)
        native_model = backend.train_native(get_class_params(classes), backend.create_dataset(X, y), 20)
        reference = backend.predict(native_model, X_valid)
        assert bp.Brier().score(y_valid, p) < 1.1 * bp.Brier().score(y_valid, reference)


@CLASS_COUNTS
@pytest.mark.parametrize("name", ["log", "brier", "exponential"])
def test_model_without_splits_predicts_the_weighted_base_rate(backend, rng, classes, name):
    X, y = make_classification_data(classes=classes)
    weight = rng.random(len(y)) + y
    dataset = backend.create_dataset(X, y, weight)
    model = backend.train(get_class_params(classes) | backend.no_split_params, dataset, 3, rule=name)
    prior = np.bincount(y, weight) / weight.sum()
    p = backend.predict(backend.reload_model(model), X[:1])[0]
    assert_allclose(p, prior[1] if classes == 2 else prior, atol=5e-6)


@CLASS_COUNTS
def test_constant_features_give_the_base_rate(backend, classes):
    X = np.ones((100, 2))
    y = make_classification_data(100, classes)[1]
    dataset = backend.create_dataset(X, y)
    valid = backend.create_dataset(X, y)
    model = backend.train(get_class_params(classes), dataset, 9, rule="brier", valid=valid, early_stopping_rounds=3)
    assert_allclose(backend.predict(model, X)[0], y.mean() if classes == 2 else np.bincount(y) / 100, atol=1e-5)


@CLASS_COUNTS
def test_integer_weights_match_repeated_rows(backend, rng, classes):
    X, y = make_classification_data(classes=classes)
    X = X.round(0)
    repeats = rng.integers(1, 3, len(y))
    params = get_class_params(classes)
    params |= {"min_data_in_leaf": 0, "min_data_in_bin": 1} if backend.name == "lightgbm" else {}
    logs = ({}, {})
    datasets = (
        backend.create_dataset(X, y, repeats),
        backend.create_dataset(X.repeat(repeats, axis=0), y.repeat(repeats)),
    )
    models = [
        backend.train(params, dataset, rule="brier", valid=dataset, log=log)
        for dataset, log in zip(datasets, logs, strict=True)
    ]
    assert_allclose(*(backend.predict(model, X) for model in models), atol=1e-5)
    assert_allclose(*(log["valid"]["brier"] for log in logs), rtol=1e-5)


def test_soft_labels_are_fitted(backend, rng):
    X = rng.integers(0, 3, (900, 1)).astype(float)
    y = np.array([0.1, 0.35, 0.8])[X[:, 0].astype(int)]
    actual = backend.predict(backend.train({}, backend.create_dataset(X, y), 60, rule="spherical"), X)
    assert_allclose(actual, y, atol=1e-3)


def test_scale_pos_weight_applies_to_training_but_not_metrics(backend):
    X, y = make_classification_data()
    X = X.round()  # XGBoost's bins depend on the weights, unless every value has its own bin.
    log = {}
    dataset = backend.create_dataset(X, y)
    scaled = backend.train({"scale_pos_weight": 3}, dataset, rule="brier", valid=backend.create_dataset(X, y), log=log)
    weighted = backend.train({}, backend.create_dataset(X, y, 1 + 2 * y), rule="brier")
    assert_allclose(backend.predict(scaled, X), backend.predict(weighted, X), atol=1e-6)
    assert_allclose(log["valid"]["brier"][-1], bp.Brier().score(y, backend.predict(scaled, X)), rtol=1e-5)


@pytest.mark.parametrize("shift", [-2, 2])
def test_is_unbalance_matches_the_native_objective(shift):
    backend = LightGBM()
    X, y = make_classification_data(shift=shift)
    params = {"is_unbalance": True, "boost_from_average": False}
    actual = backend.train(params, backend.create_dataset(X, y))
    expected = backend.train_native(params, backend.create_dataset(X, y))
    assert_allclose(backend.predict(actual, X), backend.predict(expected, X), atol=1e-6)


@CLASS_COUNTS
@pytest.mark.parametrize("from_file", [False, True])
def test_continued_training_matches_one_longer_run(backend, classes, from_file, tmp_path):
    X, y = make_classification_data(classes=classes)
    first = backend.train(get_class_params(classes), backend.create_dataset(X, y), 5, rule="brier")
    before = backend.serialize_model(first)
    first.save_model(tmp_path / "model.json")
    dataset = backend.create_dataset(X, y)
    continued = backend.train({}, dataset, 5, rule="brier", init=str(tmp_path / "model.json") if from_file else first)
    full_model = backend.train(get_class_params(classes), backend.create_dataset(X, y), 10, rule="brier")
    assert_allclose(backend.predict(continued, X), backend.predict(full_model, X), atol=1e-5)
    assert backend.serialize_model(first) == before


def test_training_continues_from_an_early_stopped_model(backend):
    X, y = make_classification_data()
    held_out = make_classification_data(seed=1)
    dataset = backend.create_dataset(X, y)
    first = backend.train({}, dataset, 4, valid=backend.create_dataset(*held_out), early_stopping_rounds=10)
    assert backend.count_rounds(backend.train({}, backend.create_dataset(X, y), 3, init=first)) == 7
    valid = backend.create_dataset(*held_out)
    second = backend.train({}, backend.create_dataset(X, y), 200, init=first, valid=valid, early_stopping_rounds=5)
    assert backend.get_best_result(second)[0] == backend.count_rounds(second) > 4
    expected = bp.Log().score(held_out[1], backend.predict(second, held_out[0]))
    assert_allclose(backend.get_best_result(second)[1], expected, rtol=1e-6)


@pytest.mark.parametrize("stop_on", ["log", "brier", "exponential"])
def test_early_stopping_finds_the_minimum_on_rare_events(backend, stop_on):
    X, y = make_classification_data(4000, shift=-4)
    X_valid, y_valid = make_classification_data(2000, seed=1, shift=-4)
    weights = np.where(y, 1e-3, 1) * 1e3, np.where(y_valid, 1e-4, 1)
    params = {"learning_rate": 0.1, backend.metric_parameter: "auc"}
    dataset = backend.create_dataset(X, y, weights[0])
    valid = backend.create_dataset(X_valid, y_valid, weights[1])
    options = {"stop_on": stop_on, "valid": valid, "early_stopping_rounds": 60}
    model = backend.train(params, dataset, 60, rule="exponential", **options)
    full_model = backend.train(params, dataset, 60, rule="exponential")
    if backend.name == "xgboost":
        margins = [backend.predict(full_model[:count], X_valid, raw=True) for count in range(1, 61)]
    else:
        margins = [full_model.predict(X_valid, num_iteration=count, raw_score=True) for count in range(1, 61)]
    scores = [np.average(bp.rule(stop_on).margin_loss(y_valid, margin), weights=weights[1]) for margin in margins]
    assert backend.count_rounds(model) == np.argmin(scores) + 1
    assert_allclose(backend.get_best_result(model)[1], min(scores), rtol=1e-5)


@pytest.mark.parametrize(
    ("backend", "classes", "metrics"),
    [
        (XGBoost(), 2, ["auc", "error", "rmse", "logloss"]),
        (XGBoost(), 4, ["merror", "mlogloss"]),
        (LightGBM(), 2, ["auc", "binary_error", "l2", "average_precision", "cross_entropy", "binary_logloss"]),
        (LightGBM(), 4, ["multi_error", "auc_mu", "multi_logloss"]),
    ],
)
def test_built_in_metrics_match_native_training(backend, rng, classes, metrics):
    logs = ({}, {})
    weight = rng.random(1500)
    for train, log in zip((backend.train, backend.train_native), logs, strict=True):
        valid = backend.create_dataset(*make_classification_data(classes=classes, seed=1), weight)
        dataset = backend.create_dataset(*make_classification_data(classes=classes))
        train(get_class_params(classes) | {backend.metric_parameter: metrics}, dataset, valid=valid, log=log)
    assert set(logs[0]["valid"]) == set(metrics)
    for name in metrics:
        assert_allclose(logs[0]["valid"][name], logs[1]["valid"][name], rtol=1e-5)


def test_stop_on_accepts_a_built_in_metric(backend):
    X, y = make_classification_data(seed=1)
    log = {}
    params = {backend.metric_parameter: "auc"}
    dataset = backend.create_dataset(*make_classification_data())
    options = {"valid": backend.create_dataset(X, y), "early_stopping_rounds": 5, "log": log}
    model = backend.train(params, dataset, 99, rule="brier", stop_on="auc", **options)
    expected = roc_auc_score(y, backend.predict(model, X))
    assert_allclose([backend.get_best_result(model)[1], max(log["valid"]["auc"])], expected, rtol=1e-6)


def test_custom_metrics_receive_their_declared_input(backend):
    X, y = make_classification_data()
    log = {}

    def mean(p, dataset):
        return ("mean", p.mean()) if backend.name == "xgboost" else ("mean", p.mean(), False)

    metrics = [mean, backend.module.metric("spherical", on="margin"), backend.module.metric("vince", on="probability")]
    valid = backend.create_dataset(X, y)
    model = backend.train({}, valid, rule="brier", valid=backend.create_dataset(X, y), log=log, metric=metrics)
    p = backend.predict(model, X)
    expected = [p.mean(), bp.Spherical().score(y, p), bp.Vince().score(y, p)]
    assert_allclose([log["valid"][name][-1] for name in ("mean", "spherical", "vince")], expected, rtol=1e-5)


def test_callbacks_run_and_can_be_reused(backend):
    if backend.name == "xgboost":
        callbacks = [xgb.callback.EarlyStopping(rounds=3), xgb.callback.LearningRateScheduler(lambda _: 0.6)]
    else:
        callbacks = [lgb.early_stopping(3, verbose=False), lgb.reset_parameter(learning_rate=lambda _: 0.6)]
    dataset = backend.create_dataset(*make_classification_data())
    valid = backend.create_dataset(*make_classification_data(seed=1))
    first = backend.train({"learning_rate": 0.6}, dataset, 99, rule="brier", valid=valid, callbacks=callbacks)
    second = backend.train({"learning_rate": 0.6}, dataset, 99, rule="brier", valid=valid, callbacks=callbacks)
    assert backend.get_best_result(first) == backend.get_best_result(second)
    model = backend.train({"learning_rate": 0.6}, dataset, 99, rule="brier", valid=valid, early_stopping_rounds=3)
    assert backend.get_best_result(first) == backend.get_best_result(model)


def test_lightgbm_early_stopping_parameter_works_with_several_datasets():
    dataset = LightGBM().create_dataset(*make_classification_data())
    valid = LightGBM().create_dataset(*make_classification_data(seed=1))
    params = LightGBM.default_params | {"early_stopping_round": 3, "metric": "binary_error"}
    model = bp.lightgbm.train(params, dataset, 99, [dataset, valid], rule="exponential")
    expected = LightGBM().train({}, dataset, 99, rule="exponential", valid=valid, early_stopping_rounds=3)
    assert model.best_iteration == expected.best_iteration
    assert list(model.best_score["training"]) == ["binary_logloss", "exponential", "binary_error"]


@pytest.mark.filterwarnings("ignore:.*booster=dart")
def test_xgboost_dart_is_restored_to_the_best_round():
    backend = XGBoost()
    X, y = make_classification_data(seed=1)
    params = {"booster": "dart", "rate_drop": 0.1, "max_depth": 8, "eta": 1}
    dataset = backend.create_dataset(*make_classification_data())
    valid = backend.create_dataset(X, y)
    model = backend.train(params, dataset, 50, rule="brier", valid=valid, early_stopping_rounds=10)
    assert_allclose(model.best_score, bp.Log().score(y, backend.predict(model, X)), rtol=1e-5)


@pytest.mark.parametrize("name", ["log", "brier", "exponential"])
def test_absent_class_does_not_degrade_the_model(backend, name):
    X, y = make_classification_data(classes=3)
    p = backend.predict(backend.train({"num_class": 4}, backend.create_dataset(X, y + (y > 0)), 30, rule=name), X)
    assert p[:, 1].max() < 1e-3
    model = backend.train({"num_class": 3}, backend.create_dataset(X, y), 30, rule=name)
    without_absent_class = backend.predict(model, X)
    assert bp.Brier().score(y + (y > 0), p) < 1.05 * bp.Brier().score(y, without_absent_class)


def test_xgboost_vector_leaves_match_the_native_objective():
    backend = XGBoost()
    X, y = make_classification_data(classes=4)
    params = {"num_class": 4, "multi_strategy": "multi_output_tree"}
    actual = backend.train(params, backend.create_dataset(X, y))
    expected = backend.train_native(params, backend.create_dataset(X, y))
    assert_allclose(backend.predict(actual, X), backend.predict(expected, X), atol=2e-6)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_xgboost_accepts_a_probability_matrix_as_labels(create_multiclass_rule, rng, strategy):
    rule = create_multiclass_rule(3)
    backend = XGBoost()
    X = rng.integers(0, 2, (600, 2)).astype(float)
    probabilities = softmax(X @ [[1, 0, -1], [0, 1, 0.5]], axis=1)
    dataset = backend.create_dataset(X, probabilities)
    model = backend.train({"multi_strategy": strategy}, dataset, 100, rule=rule, valid=dataset)
    assert_allclose(backend.predict(backend.reload_model(model), X), probabilities, atol=0.01)


@pytest.mark.parametrize("name", ["beta(30,30)", "beta(400,400)", "power(50)", "pseudospherical(50)", "focal(20)"])
@pytest.mark.parametrize("shift", [0, -5])
def test_extreme_rule_parameters_train_without_overflow(backend, name, shift):
    X, y = make_classification_data(6000, shift=shift)
    X_valid, y_valid = make_classification_data(6000, seed=1, shift=shift)
    dataset = backend.create_dataset(X, y)
    valid = backend.create_dataset(X_valid, y_valid)
    model = backend.train({}, dataset, 60, rule=name, valid=valid, early_stopping_rounds=10)
    assert bp.Log().score(y_valid, backend.predict(model, X_valid)) < 0.95 * bp.Log().score(y_valid, y.mean())


def test_arguments_are_not_modified(backend):
    X, y = make_classification_data()
    y, weight = y.astype(np.float32), np.linspace(1, 2, len(y), dtype=np.float32)
    params = backend.get_native_params({"scale_pos_weight": 2, backend.metric_parameter: ["auc"]})
    before = copy.deepcopy((params, y, weight))
    dataset = backend.create_dataset(X, y, weight)
    backend.module.train(params, dataset, 2, rule="brier")
    assert params == before[0]
    assert_array_equal([y, weight, dataset.get_label(), dataset.get_weight()], before[1:] * 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [-1, 1] * 50}, r"got -1 in row 0.*-1/\+1"),
        ({"y": [0, 1, 2, 1] * 25}, "got 2 in row 2.*num_class"),
        ({"y": [0, 1, 2, 3] * 25, "params": {"num_class": 3}}, "from 0 to 2, got 3"),
        ({"y": [0, 1, 2, 1] * 25, "params": {"num_class": 3}, "rule": "vince"}, "binary only"),
        ({"y": None}, "labels"),
        ({"weight": [0] * 100}, "all zero"),
        ({"weight": [1] * 99 + [-2]}, "(?i)weights must be"),
        ({"y": [0, 1] * 49 + [0, np.nan]}, "NaN"),
        ({"base": np.full(100, np.nan)}, "NaN"),
        ({"rule": "hinge"}, "known rules are log, brier"),
        ({"stop_on": "accuracy"}, "unknown rule 'accuracy'"),
        ({"params": {"objective": "reg:squarederror"}}, "objective='reg:squarederror' conflicts"),
        ({"params": {"scale_pos_weight": -1}}, "scale_pos_weight"),
        ({"calibrate": True}, "calibrate=True needs"),
    ],
)
def test_invalid_input_error_names_the_cause(backend, change, message):
    X, y = make_classification_data(100)
    options = {"y": y, "weight": None, "base": None, "params": {}} | change
    params = options.pop("params")
    fields = [options.pop(name) for name in ("y", "weight", "base")]
    with pytest.raises(ValueError, match=message):
        backend.train(params, backend.create_dataset(X, *fields), **options)


@pytest.mark.parametrize("params", [{"boosting": "rf"}, {"sigmoid": 2}, {"pos_bagging_fraction": 0.5}, {"app": "l2"}])
def test_lightgbm_rejects_params_that_it_would_ignore(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        LightGBM().train(params, lgb.Dataset(*make_classification_data()))


def test_lightgbm_rejects_normalization_in_distributed_training():
    X, y = make_classification_data()
    with pytest.raises(ValueError, match="several machines"):
        LightGBM().train({"num_machines": 2}, lgb.Dataset(X, y))
    shard = lgb.Dataset(X, y).construct()
    shard.params = {"num_machines": 2}
    with pytest.raises(ValueError, match="its own base rate"):
        bp.lightgbm.objective("brier")(np.zeros(len(y)), shard)


def test_xgboost_rejects_maximize_and_a_second_objective():
    dataset = XGBoost().create_dataset(*make_classification_data())
    with pytest.raises(ValueError, match="stop_on"):
        bp.xgboost.train({}, dataset, maximize=True)
    with pytest.raises(ValueError, match="conflicts"):
        bp.xgboost.train({}, dataset, obj=bp.xgboost.objective("exponential", link="half_logit"))


@pytest.mark.parametrize("name", ["rule", "stop_on", "calibrate", "pos_label"])
def test_boostproper_arguments_inside_params_are_rejected(backend, name):
    for call in (backend.module.train, backend.module.cv):
        with pytest.raises(ValueError, match=f"{name} is not a booster parameter"):
            call({name: "brier"}, backend.create_dataset(*make_classification_data()))
    with pytest.raises(ValueError, match=f"sets {name} itself"):
        bp.compare(*make_classification_data(), booster=backend.name, params={name: "brier"})
