"""Cross-fitting, compared with a manual loop over the folds."""

import gc
import pickle
import weakref

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.problems import make_classification_data, make_multi_label_data

CLASS_COUNTS = pytest.mark.parametrize("classes", [2, 4])
FOLDS = KFold(3, shuffle=True, random_state=0)


def make_discrete_data(rows=1500, classes=2, seed=0):
    """Every fold contains every feature value, so its bins equal those of the full dataset."""
    if classes == "labels":
        X, y = make_multi_label_data(rows, seed=seed)
    else:
        X, y = make_classification_data(rows, classes, seed)
    return np.clip(np.round(2 * X), -3, 3), y


X_NEW = make_discrete_data(300, seed=9)[0]


def predict_margins(backend, estimator, X):
    return backend.predict(backend.get_booster(estimator), X, raw=True).astype(float)


def run_fold_loop(backend, X, y, weight=None, base=None, cv=FOLDS, **params):
    """Return the out-of-fold margins, and the fold models' mean margin on `X_NEW`."""
    out_of_fold = None
    new_margins = []
    for index, (train, validation_indices) in enumerate(cv.split(X)):
        options = {"sample_weight": None if weight is None else weight[train]}
        options[backend.base_margin_keyword] = None if base is None else base[train]
        estimator = backend.create_classifier(random_state=index, **params).fit(X[train], y[train], **options)
        model = backend.get_booster(estimator)
        margin = backend.predict(model, X[validation_indices], True, None if base is None else base[validation_indices])
        out_of_fold = np.full((len(X), *margin.shape[1:]), np.nan) if out_of_fold is None else out_of_fold
        out_of_fold[validation_indices] = margin
        new_margins.append(backend.predict(model, X_NEW, True, None if base is None else base[:300]))
    return out_of_fold, np.mean(new_margins, axis=0)


def to_probabilities(margin):
    return np.c_[expit(-margin), expit(margin)] if margin.ndim == 1 else softmax(margin, axis=1)


def assert_matches_fold_loop(backend, X, y, weight=None, base=None, **params):
    model = backend.create_classifier(cv=FOLDS, random_state=0, **params)
    model.fit(X, y, sample_weight=weight, **{backend.base_margin_keyword: base})
    out_of_fold, mean_margin = run_fold_loop(backend, X, y, weight, base, **params)
    assert_allclose(model.oof_proba_, expit(out_of_fold) if y.ndim == 2 else to_probabilities(out_of_fold), atol=3e-6)
    reloaded = backend.reload_model(backend.get_booster(model))
    actual = backend.predict(reloaded, X_NEW, True, None if base is None else base[:300])
    assert_allclose(actual, mean_margin, atol=5e-6)
    assert np.all(model.temperature_ == 1)


def test_cross_fit_matches_manual_fold_loop_for_every_rule(backend, rule, rng):
    for classes in (2, 3) if rule.multiclass else (2,):
        assert_matches_fold_loop(backend, *make_discrete_data(classes=classes), rng.random(1500), rule=rule)


@pytest.mark.parametrize(
    ("classes", "trees"),
    [(2, "per_class"), (4, "per_class"), (4, "shared"), (4, "ordered"), ("labels", "per_class"), ("labels", "shared")],
)
@pytest.mark.parametrize("has_base_margin", [False, True])
def test_cross_fit_matches_manual_fold_loop_for_every_tree_type(backend, rng, classes, trees, has_base_margin):
    base = rng.normal(size=(1500, 4) if classes != 2 else 1500) / 2 if has_base_margin else None
    X, y = make_discrete_data(classes=classes)
    assert_matches_fold_loop(backend, X, y, None, base, trees=trees)


@pytest.mark.parametrize(
    ("backend", "params"),
    [
        (XGBoost(), {"scale_pos_weight": 3}),
        (XGBoost(), {"tree_method": "exact"}),
        (XGBoost(), {"tree_method": "approx"}),
        (XGBoost(), {"num_parallel_tree": 2}),
        (XGBoost(), {"max_bin": 64, "base_score": 0.4}),
        (LightGBM(), {"class_weight": {1: 3}}),
        (LightGBM(), {"is_unbalance": True}),
        (LightGBM(), {"colsample_bytree": 0.5, "subsample": 0.7, "subsample_freq": 1}),
        (LightGBM(), {"boosting_type": "dart", "drop_rate": 1, "skip_drop": 0, "uniform_drop": True}),
        (LightGBM(), {"linear_tree": True}),
        (LightGBM(), {"max_bin": 63, "min_child_samples": 2}),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_cross_fit_matches_manual_fold_loop_with_native_params(backend, params):
    assert_matches_fold_loop(backend, *make_discrete_data(), **params)


@pytest.mark.parametrize("ensemble", [True, False])
def test_calibration_is_logistic_regression_on_the_pooled_margins(backend, rng, ensemble):
    X, y = make_discrete_data(6000)
    params = {"rule": "exponential", "n_estimators": 60, "learning_rate": 0.6}
    weight = rng.integers(1, 4, len(y))
    out_of_fold, mean_margin = run_fold_loop(backend, X, y, weight, **params)
    if not ensemble:
        refitted = backend.create_classifier(**params).fit(X, y, sample_weight=weight)
        mean_margin = predict_margins(backend, refitted, X_NEW)
    platt = LogisticRegression(C=1e9, tol=1e-9).fit(out_of_fold[:, None], y, weight)
    estimator = backend.create_classifier(cv=FOLDS, calibrate=True, ensemble=ensemble, **params)
    model = estimator.fit(X, y, sample_weight=weight)
    assert model.temperature_ == pytest.approx(1 / platt.coef_.item(), rel=1e-3)
    assert model.temperature_ > 1.2
    assert_allclose(model.oof_proba_, platt.predict_proba(out_of_fold[:, None]), atol=5e-4)
    assert_allclose(model.predict_proba(X_NEW), platt.predict_proba(mean_margin[:, None]), atol=5e-4)
    assert backend.count_rounds(backend.get_booster(model)) == (180 if ensemble else 60)


@pytest.mark.parametrize("trees", ["per_class", "shared"])
@pytest.mark.parametrize("has_base_margin", [False, True])
def test_model_and_out_of_fold_forecasts_share_one_calibration(backend, rng, trees, has_base_margin):
    X, y = make_discrete_data(6000, 4)
    params = {"rule": "exponential", "n_estimators": 40, "learning_rate": 0.5, "trees": trees}
    weight = 1.0 + 3 * y
    base = rng.normal(size=(6000, 4)) / 2 if has_base_margin else None
    out_of_fold, mean_margin = run_fold_loop(backend, X, y, weight, base, **params)
    model = backend.create_classifier(cv=FOLDS, calibrate=True, **params)
    model.fit(X, y, sample_weight=weight, **{backend.base_margin_keyword: base})

    def make_log_odds_regression(p, margin, fixed):
        """Return the log-odds against class 0 and the design matrix of margins, both without the base margin."""
        log_odds = np.log(p) - fixed
        return log_odds[:, 1:] - log_odds[:, :1], np.c_[margin - fixed, np.ones(len(p))]

    log_odds, design = make_log_odds_regression(model.oof_proba_, out_of_fold, base if has_base_margin else 0)
    coefficients = np.linalg.lstsq(design, log_odds)[0]
    p = backend.predict(backend.get_booster(model), X_NEW, base=base[:300] if has_base_margin else None)
    log_odds, design = make_log_odds_regression(p, mean_margin, base[:300] if has_base_margin else 0)
    assert_allclose(log_odds, design @ coefficients, atol=1e-4)
    assert model.temperature_ == pytest.approx(4 / (coefficients.diagonal(-1).sum() - coefficients[0, 0]), rel=1e-4)
    uncalibrated_loss = log_loss(y, to_probabilities(out_of_fold), sample_weight=weight)
    assert log_loss(y, model.oof_proba_, sample_weight=weight) < uncalibrated_loss


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("ensemble", [True, False])
def test_all_folds_stop_at_the_best_pooled_loss(backend, rng, calibrate, ensemble):
    X, y = make_discrete_data()
    weight = rng.random(1500)
    params = {"cv": FOLDS, "calibrate": calibrate, "ensemble": ensemble, "learning_rate": 0.3}
    model = backend.create_classifier(n_estimators=500, early_stopping_rounds=7, **params)
    series = backend.fit(model, X, y, sample_weight=weight)[0][backend.get_log_loss_name()]
    best = np.argmin(series) + 1
    assert len(series) == best + 7
    assert_allclose(log_loss(y, model.oof_proba_, sample_weight=weight), min(series), rtol=1e-6)
    truncated = backend.create_classifier(n_estimators=best, **params).fit(X, y, sample_weight=weight)
    assert_allclose(model.predict_proba(X_NEW), truncated.predict_proba(X_NEW), atol=1e-6)
    booster = backend.get_booster(model)
    rounds = best * (3 if ensemble else 1)
    assert backend.count_rounds(booster) == booster.best_iteration + (backend.name == "xgboost") == rounds


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (4, "shared")])
def test_round_selected_by_min_delta_keeps_its_forecasts(backend, rng, classes, trees):
    X, y = make_discrete_data(classes=classes)
    if backend.name == "xgboost":
        stop = xgb.callback.EarlyStopping(rounds=3, min_delta=0.02, save_best=True)
    else:
        stop = lgb.early_stopping(3, verbose=False, min_delta=0.02)
    params = {"cv": FOLDS, "trees": trees, "learning_rate": 0.1}
    base = {backend.base_margin_keyword: rng.normal(size=(1500, classes) if classes > 2 else 1500) / 9}
    model = backend.create_classifier(n_estimators=99, **params)
    series = backend.fit(model, X, y, [stop], **base)[0][backend.get_log_loss_name(classes)]
    assert 1 < len(series) - 3 < np.argmin(series) + 1
    truncated = backend.create_classifier(n_estimators=len(series) - 3, **params).fit(X, y, **base)
    assert_allclose(model.oof_proba_, truncated.oof_proba_, atol=1e-6)
    assert_allclose(model.predict_proba(X_NEW), truncated.predict_proba(X_NEW), atol=1e-6)


def test_any_pooled_metric_can_stop_the_folds(backend):
    def custom_auc(y, p):
        return roc_auc_score(y, p) if backend.name == "xgboost" else ("custom_auc", roc_auc_score(y, p), True)

    X, y = make_classification_data()
    params = {"early_stopping_rounds": 4, "n_estimators": 99, "learning_rate": 0.3}
    model = backend.create_classifier(stop_on="auc", calibrate=True, **params)
    (log,) = backend.fit(model, X, y, metric=["auc", custom_auc])
    assert len(log["auc"]) == np.argmax(log["auc"]) + 5
    assert_allclose([max(log["auc"]), max(log["custom_auc"])], roc_auc_score(y, model.oof_proba_[:, 1]), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*booster=dart")
def test_xgboost_dart_is_restored_to_the_best_round():
    backend = XGBoost()
    X, y = make_classification_data()
    X_valid, y_valid = make_classification_data(seed=1)
    model = backend.create_classifier(booster="dart", rate_drop=0.2, learning_rate=0.8, cv=3, early_stopping_rounds=4)
    valid, pooled = backend.fit(model.set_params(n_estimators=99), X, y, eval_set=[(X_valid, y_valid)])
    assert len(pooled["logloss"]) < 99
    expected = valid["logloss"][np.argmin(pooled["logloss"])]
    assert_allclose(log_loss(y_valid, model.predict_proba(X_valid)), expected, rtol=1e-5)


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared")])
@pytest.mark.parametrize(("cv", "ensemble"), [(3, True), (3, False), (TimeSeriesSplit(2), True)], ids=str)
def test_evaluation_sets_score_the_returned_model_and_do_not_stop_it(backend, classes, trees, cv, ensemble):
    X, y = make_classification_data(classes=classes)
    X_valid, y_valid = make_classification_data(classes=classes, seed=1)
    model = backend.create_classifier(cv=cv, ensemble=ensemble, trees=trees, calibrate=True, early_stopping_rounds=5)
    eval_set = [(X, y), (X_valid, (y_valid + 1) % classes)]
    logs = backend.fit(model.set_params(n_estimators=30), X, y, eval_set=eval_set)
    *eval_series, pooled = (log[backend.get_log_loss_name(classes)] for log in logs)
    assert np.argmin(pooled) > np.argmin(eval_series[1]) + 2
    for series, (features, labels) in zip(eval_series, eval_set, strict=True):
        assert_allclose(series[np.argmin(pooled)], log_loss(labels, model.predict_proba(features)), rtol=1e-5)


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "shared")])
def test_callbacks_update_every_fold_and_receive_the_merged_model(backend, tmp_path, classes, trees):
    X, y = make_discrete_data(classes=classes)
    params = {"cv": FOLDS, "calibrate": True, "trees": trees}
    setter = "set_param" if backend.name == "xgboost" else "reset_parameter"
    path = tmp_path / "model.json"
    tiny_rate = {"learning_rate": 1e-7}
    freeze = backend.create_callback(lambda model, index: index == 3 and getattr(model, setter)(tiny_rate), True)
    save = backend.create_callback(lambda model, index: index == 2 and model.save_model(path))
    backend.fit(model := backend.create_classifier(learning_rate=0.3, **params), X, y, [freeze, save])
    truncated = backend.create_classifier(learning_rate=0.3, n_estimators=3, **params).fit(X, y)
    assert_allclose(model.predict_proba(X_NEW), truncated.predict_proba(X_NEW), atol=1e-4)
    expected = backend.predict(backend.get_booster(truncated), X_NEW)
    assert_allclose(backend.predict(backend.load_model(path), X_NEW), expected, atol=1e-5)


@pytest.mark.parametrize("options", [{"calibrate": True}, {"early_stopping_rounds": 3}], ids=str)
def test_cross_fitting_is_the_default_without_validation_data(backend, options):
    X, y = make_classification_data()
    default = backend.create_classifier(**options).fit(X, y)
    five_fold = backend.create_classifier(cv=5, **options).fit(X, y)
    assert_array_equal(default.predict_proba(X), five_fold.predict_proba(X))
    assert backend.count_rounds(backend.get_booster(default)) > 10
    X_other, y_other = make_classification_data(seed=1)
    initial_model = backend.create_classifier().fit(X_other, y_other)
    for max_round_count, fitted in [
        (10, default.set_params(validation_fraction=0.2).fit(X, y)),
        (10, backend.create_classifier(**options).fit(X, y, eval_set=[(X_other, y_other)])),
        (20, backend.create_classifier(**options).fit(X, y, **{backend.init_keyword: initial_model})),
    ]:
        assert backend.count_rounds(backend.get_booster(fitted)) <= max_round_count
        assert not hasattr(fitted, "oof_proba_")
        assert (fitted.temperature_ != 1) == ("calibrate" in options)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_validation_fraction_is_held_out_without_calibration(backend, is_grouped):
    recorded_indices = []

    def record_indices(y, p, sample_weight):
        recorded_indices.append(sample_weight.astype(int) - 1000)
        return 0.0 if backend.name == "xgboost" else ("note", 0.0, False)

    X, y = make_classification_data()
    weight = 1000.0 + np.arange(1500)
    groups = np.arange(1500) // 10
    model = backend.create_classifier(validation_fraction=0.3)
    backend.fit(model, X, y, metric=record_indices, sample_weight=weight, groups=groups if is_grouped else None)
    train_indices = np.setdiff1d(np.arange(1500), recorded_indices[0])
    assert abs(len(recorded_indices[0]) - 450) <= 10
    assert np.isin(groups[train_indices], groups[recorded_indices[0]]).any() != is_grouped
    expected = backend.create_classifier().fit(X[train_indices], y[train_indices], sample_weight=weight[train_indices])
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))


def make_group_leakage_data(rng):
    """Labels are random per group and the features identify the group, so splitting a group leaks its label."""
    groups = np.arange(2000) // 20
    X = rng.normal(size=(100, 5))[groups]
    y = rng.integers(0, 2, 100)[groups]
    X += 1e-3 * rng.normal(size=X.shape)  # Exact copies would stay in one fold without any groups.
    return X, y, np.array(["None", "nan", *map(str, range(98))])[groups]


@pytest.mark.parametrize("cv", [None, 4, GroupKFold(3)], ids=str)
def test_groups_are_not_split_across_folds(backend, rng, cv):
    X, y, groups = make_group_leakage_data(rng)
    model = backend.create_classifier(cv=cv, calibrate=True, n_estimators=40, learning_rate=0.5)
    assert log_loss(y, model.fit(X, y, groups=groups).oof_proba_) > 0.65
    assert log_loss(y, model.set_params(cv=4).fit(X, y).oof_proba_) < 0.2


def test_metadata_routing_passes_groups(backend, rng):
    X, y, groups = make_group_leakage_data(rng)
    pipeline = make_pipeline(StandardScaler(), backend.create_classifier(cv=3, n_estimators=40, learning_rate=0.5))
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(pipeline, X, y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True)
        search = GridSearchCV(pipeline[-1].set_params(cv=GroupKFold(2)), {"rule": ["brier"]}, cv=GroupKFold(2))
        search.fit(X, y, groups=groups)
    for fitted, (train, _) in zip(result["estimator"], GroupKFold(2).split(X, y, groups), strict=True):
        assert log_loss(y[train], fitted[-1].oof_proba_) > 0.65
    assert log_loss(y, search.best_estimator_.oof_proba_) > 0.65


@pytest.mark.parametrize("ensemble", ["auto", True])
def test_time_series_split_does_not_leak_future_rows(backend, ensemble):
    X, y = make_classification_data()
    cv = TimeSeriesSplit(4)
    other_X = np.r_[X[:1200], 9 * X[1200:] + 1]
    other_y = np.r_[y[:1200], 1 - y[1200:]]
    model = backend.create_classifier(cv=cv, ensemble=ensemble).fit(X, y)
    other = backend.create_classifier(cv=cv, ensemble=ensemble).fit(other_X, other_y)
    assert_allclose(model.oof_proba_[:1200], other.oof_proba_[:1200], rtol=1e-12)
    assert_array_equal(np.isnan(model.oof_proba_[:, 0]), np.arange(1500) < 300)
    out_of_fold, mean_margin = run_fold_loop(backend, X, y, cv=cv)
    assert_allclose(model.oof_proba_, to_probabilities(out_of_fold), atol=1e-6)
    expected = mean_margin
    if ensemble == "auto":
        expected = predict_margins(backend, backend.create_classifier().fit(X, y), X_NEW)
    assert_allclose(predict_margins(backend, model, X_NEW), expected, atol=2e-6)


def test_rows_held_out_by_several_folds_get_the_mean_forecast(backend):
    X, y = make_discrete_data()
    splits = list(RepeatedKFold(n_splits=2, n_repeats=2, random_state=0).split(X))
    masks = [(np.isin(np.arange(1500), train), test[::-1].tolist()) for train, test in splits]
    forecasts_by_repeat = [backend.create_classifier(cv=cv).fit(X, y).oof_proba_ for cv in (splits[:2], splits[2:])]
    expected = np.mean(forecasts_by_repeat, axis=0)
    assert_allclose(backend.create_classifier(cv=masks).fit(X, y).oof_proba_, expected, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("trees", ["per_class", "shared"])
@pytest.mark.parametrize("rare_row_count", [1, 2])
def test_class_with_fewer_rows_than_folds_does_not_degrade_the_model(backend, trees, rare_row_count):
    X, y = make_classification_data(classes=3)
    X_test, y_test = make_classification_data(5000, 3, seed=1)
    params = {"early_stopping_rounds": 5, "n_estimators": 99, "reg_lambda": 1}
    model = backend.create_classifier(trees=trees, calibrate=True, **params)
    expected = log_loss(y_test, clone(model).fit(X, y).predict_proba(X_test))
    y[:rare_row_count] = 3
    p = model.fit(X, y).predict_proba(X_test)
    assert log_loss(y_test, p, labels=range(4)) < 1.015 * expected
    assert 0.1 < p[:, 3].mean() * 1500 / rare_row_count < 3
    assert_allclose(model.oof_proba_.sum(axis=1), 1)


def test_row_whose_class_is_absent_from_its_training_fold_is_not_scored(backend):
    X, y = make_classification_data(classes=3)
    y[0] = 3
    (log,) = backend.fit(model := backend.create_classifier(cv=3), X, y)
    expected = log_loss(y[1:], model.oof_proba_[1:], labels=range(4))
    assert log[backend.get_log_loss_name(4)][-1] == pytest.approx(expected, rel=1e-6)


def test_per_class_slopes_lower_the_loss_on_noise_classes(backend):
    X, y = make_classification_data(6000, 3)
    y[::4] = 3  # Classes 3 and 4 are independent of the features.
    y[1::4] = 4
    model = backend.create_classifier(cv=FOLDS, calibrate=True, n_estimators=60, learning_rate=0.5)
    (log,) = backend.fit(model, X, y)
    assert log_loss(y, model.oof_proba_) < 0.995 * log[backend.get_log_loss_name(5)][-1]


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared")])
def test_class_confined_to_one_group_keeps_its_base_rate(backend, classes, trees):
    X, y = make_classification_data(3000, classes)
    y = np.minimum(y, classes - 2)
    groups = np.arange(3000) // 100
    y[:100] = classes - 1
    model = backend.create_classifier(trees=trees, calibrate=True, n_estimators=20).fit(X, y, groups=groups)
    mean_probability = model.predict_proba(make_classification_data(seed=1)[0])[:, -1].mean()
    assert 0.7 < mean_probability * 30 < 1.4


def test_label_absent_from_one_training_fold_keeps_its_base_rate(backend):
    X, Y = make_multi_label_data()
    Y[:, 0] = np.arange(1500) < 50
    model = backend.create_classifier(cv=KFold(3)).fit(X, Y)
    assert 0.03 < model.predict_proba(X)[:, 0].mean() < 0.06


def test_zero_weight_rows_are_ignored(backend):
    X, y = make_discrete_data()
    cv = KFold(3)
    weight = np.arange(1500) >= 500
    model = backend.create_classifier(cv=cv, calibrate=True)
    first, second = (clone(model).fit(X, labels, sample_weight=weight) for labels in (y, np.where(weight, y, 1 - y)))
    assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-6)


@CLASS_COUNTS
@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(2)], ids=str)
@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_constant_features_give_the_base_rate(backend, classes, cv, trees):
    X = np.zeros((600, 2))
    y = np.minimum(np.arange(600) % 5, classes - 1)
    model = backend.create_classifier(cv=cv, calibrate=True, rule="brier", trees=trees).fit(X, y)
    assert_allclose([model.predict_proba(X)[0], model.oof_proba_[-1]], [np.bincount(y) / 600] * 2, atol=5e-3)


@pytest.mark.parametrize("rows", [3, 4, 9, 60])
@pytest.mark.parametrize("ensemble", [True, False])
def test_tiny_datasets_give_probabilities_away_from_zero_and_one(backend, rows, ensemble):
    X = make_classification_data(rows)[0]
    y = np.arange(rows) % 2
    for cv in (None, [(np.arange(2), np.arange(2, rows))]):
        p = backend.create_classifier(calibrate=True, cv=cv, ensemble=ensemble).fit(X, y).predict_proba(X)
        assert 0.02 < p.min() <= p.max() < 0.98


@pytest.mark.parametrize("cv", [FOLDS, TimeSeriesSplit(2)], ids=["shuffled", "by time"])
@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_categories_are_matched_by_name(backend, cv, trees):
    X, y = make_classification_data(classes=3)
    frame = pd.DataFrame({"c": pd.cut(X[:, 0], 5, labels=list("caebd")).as_unordered(), "x": X[:, 1]}, y * 0 + 7)
    options = {"enable_categorical": True} if backend.name == "xgboost" else {}
    model = backend.create_classifier(cv=cv, ensemble=True, trees=trees, calibrate=True, n_estimators=30, **options)
    reordered = frame.assign(c=frame["c"].cat.reorder_categories(list("edcba")))
    logged = backend.fit(model, frame, y, eval_set=[(reordered, y)])[0][backend.get_log_loss_name(3)][-1]
    assert logged == pytest.approx(log_loss(y, model.predict_proba(frame)), rel=0.01)
    batch = frame[frame["c"] != "c"]
    recoded = batch.assign(c=batch["c"].astype(str).astype("category"))
    p = backend.predict(backend.reload_model(backend.get_booster(model)), recoded)
    assert_allclose(p, model.predict_proba(batch), atol=1e-6)
    assert log_loss(y[500:], model.oof_proba_[500:]) < 0.85 * bp.Log().entropy([np.bincount(y) / 1500])


def test_monotone_constraints_are_preserved(backend):
    constraints = (1, 0, 0, 0, 0) if backend.name == "xgboost" else [1, 0, 0, 0, 0]
    line = np.zeros((200, 5))
    line[:, 0] = np.linspace(-3, 3, 200)
    options = {"calibrate": True, "n_estimators": 50, "rule": "brier"}
    X, y = make_classification_data()
    unconstrained = backend.create_classifier(monotone_constraints=None, **options).fit(X, y)
    constrained = backend.create_classifier(monotone_constraints=constraints, **options).fit(X, y)
    assert np.diff(unconstrained.predict_proba(line)[:, 1]).min() < 0
    assert np.diff(constrained.predict_proba(line)[:, 1]).min() >= 0


def test_out_of_fold_columns_follow_the_class_order(backend):
    X, y = make_classification_data(classes=3)
    grades = pd.Series(pd.Categorical.from_codes(y, ["low", "mid", "high"], ordered=True))
    with_labels = backend.create_classifier(cv=FOLDS, rule="rps").fit(X, grades)
    with_indices = backend.create_classifier(cv=FOLDS, rule="rps").fit(X, y)
    assert_array_equal(with_labels.oof_proba_, with_indices.oof_proba_[:, [2, 0, 1]])
    with_labels = backend.create_classifier(cv=FOLDS, rule="vince", pos_label="bad").fit(X, np.where(y, "good", "bad"))
    estimator = backend.create_classifier(cv=FOLDS, rule="vince").fit(X, y == 0)
    assert_allclose(with_labels.oof_proba_[:, ::-1], estimator.oof_proba_)


def test_seed_determines_the_folds_of_sorted_labels(backend):
    X, y = make_classification_data()
    X = sparse.coo_matrix(X[np.argsort(y)])
    y = np.sort(y)
    first, repeated, other = (
        backend.create_classifier(cv=3, random_state=seed).fit(X, y).oof_proba_ for seed in (1, 1, 2)
    )
    assert_array_equal(first, repeated)
    assert abs(first - other).max() > 0.05
    assert roc_auc_score(y, first[:, 1]) > 0.75


def test_dataset_is_binned_once_and_released(backend, monkeypatch):
    dataset_type = xgb.QuantileDMatrix if backend.name == "xgboost" else lgb.Dataset
    reference_keyword = "ref" if backend.name == "xgboost" else "reference"
    created = []
    initialize = dataset_type.__init__

    def record_dataset(self, data, *args, **options):
        created.append((weakref.ref(self), options.get(reference_keyword) is None))
        initialize(self, data, *args, **options)

    monkeypatch.setattr(dataset_type, "__init__", record_dataset)
    model = backend.create_classifier(cv=4, calibrate=True).fit(*make_classification_data())
    gc.collect()
    assert len(created) > 4
    assert sum(has_own_bins for _, has_own_bins in created) == 1
    assert [dataset for dataset, _ in created if dataset()] == []
    assert model.oof_proba_.shape == (1500, 2)


def test_pickling_and_editing_keep_fitted_attributes_consistent(backend):
    X, y = make_classification_data()
    model = backend.create_classifier(rule="exponential", calibrate=True, n_estimators=40).fit(X, y)
    duplicate = pickle.loads(pickle.dumps(model))
    assert_array_equal(duplicate.predict_proba(X), model.predict_proba(X))
    assert_array_equal(duplicate.oof_proba_, model.oof_proba_)
    recalibrated = backend.module.calibrate(duplicate, *make_classification_data(seed=1))
    shifted = backend.module.shift_prior(duplicate, 2)
    slope = np.polyfit(predict_margins(backend, model, X), predict_margins(backend, recalibrated, X), 1)[0]
    assert_allclose([recalibrated.temperature_ * slope, shifted.temperature_], model.temperature_, rtol=1e-5)
    assert (hasattr(recalibrated, "oof_proba_"), hasattr(duplicate, "oof_proba_")) == (False, True)
    estimator = backend.create_classifier().fit(X, y, **{backend.init_keyword: model})
    assert backend.count_rounds(backend.get_booster(estimator)) == 210


def test_progress_bar_is_shown_only_on_a_terminal_by_default(backend, capsys, monkeypatch):
    def is_progress_shown(**params):
        backend.create_classifier(cv=3, **params).fit(*make_classification_data())
        return "3 folds" in capsys.readouterr().err

    assert (is_progress_shown(), is_progress_shown(progress=True)) == (False, True)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert (is_progress_shown(), is_progress_shown(progress=False)) == (True, False)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"cv": 1}, {}, "from 2 to 100 folds, got 1"),
        ({"cv": True}, {}, "got True"),
        ({"cv": 2.5}, {}, "2.5"),
        ({"cv": "five"}, {}, "five"),
        ({"cv": LeaveOneOut()}, {}, "at most 100 splits"),
        ({"cv": []}, {}, "at least one split"),
        ({"cv": [(range(200), range(199, 300))]}, {}, "none in both"),
        ({"cv": [(range(200), range(200, 301))]}, {}, "positions among the 300 rows"),
        ({"cv": GroupKFold(2)}, {}, "groups"),
        ({"cv": 5}, {"groups": np.arange(300) % 3}, "5 folds need as many groups, got 3"),
        ({"cv": 2}, {"groups": np.arange(200)}, "300 labels, 200 groups"),
        ({"cv": 2}, {"groups": [*range(299), None]}, "missing in row 299"),
        ({"cv": 2, "ensemble": "no"}, {}, "ensemble must be"),
        ({"cv": 2, "validation_fraction": 0.1}, {}, "give only one"),
        ({"cv": 2, "n_estimators": 0}, {}, "at least one round"),
    ],
)
def test_invalid_arguments_are_rejected(backend, params, options, message):
    with pytest.raises(ValueError, match=message):
        backend.create_classifier(**params).fit(*make_classification_data(300), **options)


def test_cross_fitting_rejects_an_initial_model(backend):
    X, y = make_classification_data()
    with pytest.raises(ValueError, match="cannot hold rows out from the model to continue"):
        backend.create_classifier(cv=2).fit(X, y, **{backend.init_keyword: backend.create_classifier().fit(X, y)})


@pytest.mark.parametrize("function", [bp.calibration_table, bp.reliability, bp.Log().score])
def test_error_for_missing_out_of_fold_forecasts_names_the_cause(function):
    X, y = make_classification_data()
    p = LightGBM().create_classifier(cv=TimeSeriesSplit(3)).fit(X, y).oof_proba_
    with pytest.raises(ValueError, match=r"NaN in row 0.*no fold held out.*~numpy\.isnan\(model\.oof_proba_\[:, 0\]\)"):
        function(y, p)
    rows = ~np.isnan(p[:, 0])
    function(y[rows], p[rows])
