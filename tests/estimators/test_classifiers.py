import functools
import pickle
import re
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.problems import make_classification_data


def find_failed_checks(estimator):
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(estimator, on_fail=None)
    assert len(results) > 30
    return {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}


@functools.cache
def find_parent_failed_checks(backend, kind):
    regressor = xgb.XGBRegressor(n_jobs=1) if backend.name == "xgboost" else lgb.LGBMRegressor(n_jobs=1, verbosity=-1)
    return find_failed_checks(regressor if kind == "regressor" else backend.create_native_classifier(n_estimators=30))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("create_classifier", {"n_estimators": 30}),
        ("create_classifier", {"n_estimators": 30, "rule": "brier"}),
        ("create_regressor", {"n_estimators": 60}),
        ("create_regressor", {"n_bins": 16}),
        ("create_regressor", {"n_estimators": 60, "n_bins": 16, "early_stopping_rounds": 0}),
    ],
    ids=str,
)
def test_estimator_passes_same_estimator_checks_as_parent(backend, kind, options):
    create_estimator = getattr(backend, kind)
    failures = find_failed_checks(create_estimator(**options))
    parent_failures = find_parent_failed_checks(backend, kind)
    if backend.name == "lightgbm":
        # An estimator with `cv` gets three times the rows here, and then min_child_samples, which counts rows, tells
        # weights from copies. So these checks run where it forbids every split, as it does for the parent.
        failures_without_splits = find_failed_checks(create_estimator(min_child_samples=99, **options))
        failures = {
            name: error
            for name, error in failures.items()
            if "weight_equivalence" not in name or name in failures_without_splits
        }
    elif kind == "create_regressor":
        # Those checks allow 1e-7 of a value, which a float32 softmax misses by rounding, in XGBClassifier too.
        differences = {
            name: re.search(r"Max absolute difference.*: (\S+)", str(error)) for name, error in failures.items()
        }
        rounding_failures = [
            name
            for name, difference in differences.items()
            if "weight_equivalence" in name and difference and float(difference[1]) < 1e-6
        ]
        failures = {name: error for name, error in failures.items() if name not in rounding_failures}
    assert {name: error for name, error in failures.items() if name not in parent_failures} == {}


@pytest.mark.parametrize("classes", [2, 4])
def test_log_rule_matches_parent_estimator(backend, rng, classes):
    X, y = make_classification_data(classes=classes)
    options = {"subsample": 0.8, "reg_lambda": 3, "random_state": 5}
    options |= {"class_weight": "balanced"} if backend.name == "lightgbm" else {}
    weight = rng.random(len(y))
    estimator, parent = (
        create_estimator(**options).fit(X, y, sample_weight=weight)
        for create_estimator in (backend.create_classifier, backend.create_native_classifier)
    )
    assert_allclose(estimator.predict_proba(X), parent.predict_proba(X), atol=2e-6)
    assert_array_equal(estimator.predict(X), parent.predict(X))
    assert_allclose(estimator.feature_importances_, parent.feature_importances_, rtol=1e-4)
    assert (estimator.n_classes_, estimator.n_features_in_) == (parent.n_classes_, parent.n_features_in_)
    assert parent.get_params().keys() < estimator.get_params().keys()


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1], ["a", "b", "c"], [10, 20, 40]], ids=str)
def test_arbitrary_labels_match_class_indices(backend, labels):
    X, y = make_classification_data(classes=len(labels))
    X_valid, y_valid = make_classification_data(classes=len(labels), seed=1)
    labels = np.array(labels)
    label_model = backend.create_classifier(rule="brier")
    index_model = backend.create_classifier(rule="brier")
    best_score, _ = backend.fit_with_early_stopping(label_model, X, pd.Series(labels[y]), X_valid, labels[y_valid])
    assert best_score == backend.fit_with_early_stopping(index_model, X, y, X_valid, y_valid)[0]
    label_model = pickle.loads(pickle.dumps(label_model)).set_params(n_jobs=2)
    assert_array_equal(label_model.classes_, labels)
    assert_array_equal(label_model.predict(X), labels[index_model.predict(X)])
    assert_array_equal(label_model.predict_proba(X), index_model.predict_proba(X))


def test_lightgbm_class_weight_and_eval_y_use_original_labels():
    X, y = make_classification_data()
    labels = np.array(["no", "yes"])[y]
    weighted = (
        LightGBM()
        .create_classifier(rule="brier", class_weight={"yes": 3})
        .fit(X, labels, eval_X=X.copy(), eval_y=labels)
    )
    p = LightGBM().create_classifier(rule="brier").fit(X, y, 1 + 2 * y).predict_proba(X)
    assert_allclose(weighted.predict_proba(X), p)
    assert_allclose(weighted.evals_result_["valid_0"]["brier"][-1], bp.Brier().score(y, p), rtol=1e-6)


def test_xgboost_saved_model_preserves_labels_and_loads_in_parent(tmp_path):
    X, y = make_classification_data(classes=3)
    fitted = XGBoost().create_classifier(rule="brier").fit(X, np.array(["a", "b", "c"])[y])
    fitted.save_model(tmp_path / "model.ubj")
    estimator = bp.ProperXGBClassifier()
    parent = xgb.XGBClassifier()
    for loaded in (estimator, parent):
        loaded.load_model(tmp_path / "model.ubj")
        assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    assert_array_equal(estimator.predict(X), fitted.predict(X))


@pytest.mark.parametrize("kind", ["pandas", "polars", "sparse", "list"])
@pytest.mark.parametrize("calibrate", [False, True])
def test_input_containers_match_parent_predictions(backend, kind, calibrate):
    X, y = make_classification_data()
    frame = (
        pd.DataFrame(X).add_prefix("x").mask(X > 2).assign(x0=pd.cut(X[:, 0], 5, labels=list("edcba")).as_unordered())
    )
    data = {
        "pandas": lambda: frame,
        "polars": lambda: pl.from_pandas(frame),
        "sparse": lambda: sparse.csr_matrix(X),
        "list": X.tolist,
    }[kind]()
    options = {"enable_categorical": True} if backend.name == "xgboost" else {}
    parent_data = frame if kind == "polars" else data
    expected = backend.create_native_classifier(**options).fit(parent_data, y).predict_proba(parent_data)
    actual = (
        backend.create_classifier(calibrate=calibrate, **options)
        .fit(data, pl.Series(y) if kind == "polars" else y)
        .predict_proba(data)
    )
    assert bp.Log().score(y, actual) < 1.03 * bp.Log().score(y, expected)
    assert calibrate or np.allclose(actual, expected, atol=2e-6)


def test_reordered_validation_categories_give_correct_score(backend):
    X, y = make_classification_data()
    frame = pd.DataFrame({"c": pd.cut(X[:, 0], 5, labels=list("abcde")).as_unordered(), "x": X[:, 1]})
    valid = frame[1000:].assign(c=frame["c"].cat.reorder_categories(list("edcba")))
    estimator = backend.create_classifier(
        rule="brier", **({"enable_categorical": True} if backend.name == "xgboost" else {})
    )
    best_score, _ = backend.fit_with_early_stopping(estimator, frame[:1000], y[:1000], valid, y[1000:])
    assert_allclose(best_score, bp.Log().score(y[1000:], estimator.predict_proba(frame[1000:])), rtol=1e-5)


def test_grid_search_over_rules_matches_cross_val_score(backend):
    X, y = make_classification_data()
    pipeline = make_pipeline(StandardScaler(), backend.create_classifier())
    rules = ["log", bp.Brier(), bp.from_weight(lambda p: 1 + p)]
    grid = {f"{pipeline.steps[-1][0]}__rule": rules}
    search = GridSearchCV(pipeline, grid, scoring=bp.scorer("spherical"), n_jobs=2, cv=2, error_score="raise").fit(X, y)
    expected = [
        cross_val_score(backend.create_classifier(rule=rule), X, y, scoring=bp.scorer("spherical"), cv=2).mean()
        for rule in rules
    ]
    assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=0.01)
    assert len(set(search.cv_results_["mean_test_score"])) == 3


def test_predict_accepts_routed_metadata_like_parent(backend):
    X, y = make_classification_data()
    name, value = ("base_margin", X[:, 0]) if backend.name == "xgboost" else ("num_iteration", 1)
    with sklearn.config_context(enable_metadata_routing=True):
        estimator, parent = (
            make_pipeline(create_estimator().set_predict_request(**{name: True})).fit(X, y)
            for create_estimator in (backend.create_classifier, backend.create_native_classifier)
        )
        assert_array_equal(estimator.predict(X, **{name: value}), parent.predict(X, **{name: value}))
        assert np.any(estimator.predict(X, **{name: value}) != estimator.predict(X))


def test_lightgbm_fitted_attributes_match_parent():
    X, y = make_classification_data()
    X = pd.DataFrame(X).add_prefix("x")
    fit_arguments = {"callbacks": [lgb.early_stopping(2, verbose=False)]}
    estimator, parent = (
        create_estimator(n_estimators=99, learning_rate=0.5, importance_type="gain").fit(
            X, y, eval_set=[(X, y), (X[:99], 1 - y[:99])], **fit_arguments
        )
        for create_estimator in (LightGBM().create_classifier, LightGBM().create_native_classifier)
    )
    for name in (name for name in dir(parent) if name.endswith("_") and not name.startswith("_")):
        if name in ("best_score_", "evals_result_"):
            assert list(getattr(estimator, name)) == list(getattr(parent, name))
        elif name == "feature_importances_":
            assert_allclose(estimator.feature_importances_, parent.feature_importances_, rtol=1e-5)
        elif name != "booster_":
            assert_array_equal(getattr(estimator, name), getattr(parent, name), name)


def test_calibrated_classifier_cv_beats_base_rate(backend):
    X, y = make_classification_data(classes=3)
    p = CalibratedClassifierCV(backend.create_classifier(rule="exponential"), cv=2).fit(X, y).predict_proba(X)
    assert bp.Log().score(y, p) < 0.9 * bp.Log().entropy([np.bincount(y) / len(y)])


def test_continued_fit_matches_single_longer_fit(backend):
    X, y = make_classification_data(classes=3)
    first = backend.create_classifier(rule="brier").fit(X, y)
    second = clone(first).fit(X, y, **{"xgb_model" if backend.name == "xgboost" else "init_model": first})
    assert_allclose(
        second.predict_proba(X),
        backend.create_classifier(rule="brier", n_estimators=20).fit(X, y).predict_proba(X),
        atol=1e-5,
    )


def test_metric_functions_receive_probabilities_and_weights(backend, rng):
    def compute_squared_error(y, p, sample_weight=None):
        value = brier_score_loss(y, p, sample_weight=sample_weight)
        return value if backend.name == "xgboost" else ("compute_squared_error", value, False)

    _, log = backend.fit_with_early_stopping(
        backend.create_classifier(rule="brier"),
        *make_classification_data(),
        *make_classification_data(seed=1),
        rng.random(1500),
        metric=[compute_squared_error, "error"],
    )
    assert_allclose(log["compute_squared_error"], log["brier"], rtol=1e-5)
    assert len(log) == 4


def test_scorer_returns_negated_weighted_loss(rng):
    X, y = make_classification_data(classes=3)
    labels = np.array(["a", "b", "c"])[y]
    weight = rng.random(len(y))
    model = LogisticRegression().fit(X, labels)
    is_selected = y != 1
    score = pickle.loads(pickle.dumps(bp.scorer("spherical")))(
        model, X[is_selected], labels[is_selected], weight[is_selected]
    )
    assert score == -bp.Spherical().score(y[is_selected], model.predict_proba(X[is_selected]), weight[is_selected])
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        routed = cross_val_score(model, X, y, cv=KFold(2), scoring=bp.scorer("log"), params={"sample_weight": weight})
    assert routed[0] == pytest.approx(bp.scorer("log")(model.fit(X[750:], y[750:]), X[:750], y[:750], weight[:750]))


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, [1] * 100, "one class"),
        ({}, np.linspace(0, 2, 100), "continuous"),
        ({}, ["a", "b"] * 49 + ["a", None], "missing labels"),
        ({}, [0, 1] * 49 + [0, np.nan], "NaN"),
        ({}, [0, 1] * 40, "inconsistent numbers"),
        ({"rule": "vince"}, [0, 1, 2, 3] * 25, "binary only"),
        ({"objective": "poisson"}, [0, 1] * 50, "conflicts"),
        ({"objective": bp.xgboost.objective("exponential", link="half_logit")}, [0, 1] * 50, "conflicts"),
        ({"calibrate": True, "validation_fraction": 2}, [0, 1] * 50, "validation_fraction"),
    ],
)
def test_invalid_input_leaves_estimator_unfitted(backend, options, y, message):
    estimator = backend.create_classifier(**options)
    X = make_classification_data(100)[0]
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_unknown_validation_label_appears_in_error(backend):
    X, y = make_classification_data(100)
    with pytest.raises(ValueError, match="label 2 is not among"):
        backend.fit_with_early_stopping(backend.create_classifier(), X, y, X, y + 1)


@pytest.mark.parametrize("labels", [np.arange(4), np.array(["d", "b", "a", "c"])], ids=str)
@pytest.mark.parametrize("unseen", [1, 3])
def test_scorer_assigns_zero_probability_to_unseen_class(labels, unseen):
    X, y = make_classification_data(classes=4)
    X = X.astype(float)
    model = LogisticRegression().fit(X[y != unseen], labels[y[y != unseen]])
    p = pd.DataFrame(model.predict_proba(X), columns=model.classes_).reindex(columns=sorted(labels), fill_value=0.0)
    assert bp.scorer("brier")(model, X, labels[y]) == pytest.approx(-brier_score_loss(labels[y], p))
    assert bp.scorer("log")(model, X, labels[y]) == pytest.approx(-log_loss(labels[y], p))
    with pytest.raises(ValueError, match="not among the classes"):
        bp.scorer("brier")(model, X, np.char.add("x", labels[y].astype(str)))
