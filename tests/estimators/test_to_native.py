"""`to_native`, checked against the original estimator and against a fit of the parent class."""

import json
import pickle
import re
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import boostproper as bp
from boostproper.training.row_sampling import sampler, support
from tests.boosters import LightGBM, XGBoost
from tests.problems import load_stored_pickle, make_classification_data, make_multi_label_data
from tests.snapshots import FRAME, STORED_DIRECTORY, load_snapshot
from tests.snapshots import X as SNAPSHOT_FEATURES

# A cycle of four, which differs from its inverse.
UNSORTED_LABELS = ["c", "a", "d", "b"]


def make_unsorted_data(classes, rows=400, seed=0):
    """Return features, labels, and the parameters under which `labels_` differs from `classes_`."""
    X, y = make_classification_data(rows, classes, seed)
    labels = pd.Categorical.from_codes(y, UNSORTED_LABELS[:classes], ordered=True)
    return X, labels, {"pos_label": "a"} if classes == 2 else {"rule": "rps"}


def convert_and_check(estimator, X):
    """Return the native estimator, after checking everything that holds for every conversion."""
    expected = estimator.predict_proba(X)
    with warnings.catch_warnings(action="error"):
        native = estimator.to_native()
    pickled = pickle.dumps(native)
    assert b"boostproper" not in pickled
    is_xgboost = isinstance(estimator, xgb.XGBModel)
    assert type(native) is (xgb.XGBClassifier if is_xgboost else lgb.LGBMClassifier)
    # XGBoost's set_params applies every parameter to the Booster.
    for candidate in (native, pickle.loads(pickled), pickle.loads(pickled).set_params(n_jobs=1)):
        assert_allclose(candidate.predict_proba(X), expected, rtol=0, atol=1e-6 if is_xgboost else 1e-14)
    labels = native.predict(X)
    if is_xgboost:
        labels = np.array(json.loads(native.get_booster().attr("classes")))[labels.astype(int)]
    assert_array_equal(labels, estimator.predict(X))
    assert_allclose(native.feature_importances_, estimator.feature_importances_, rtol=1e-5)
    assert (native.n_features_in_, native.n_classes_) == (estimator.n_features_in_, estimator.n_classes_)
    assert_equal(clone(native).get_params(), native.get_params())
    assert_array_equal(estimator.predict_proba(X), expected)
    return native


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"trees": "shared"},
        {"trees": "ordered", "calibrate": True, "validation_fraction": 0.3},
        {"cv": 2, "calibrate": True, "early_stopping_rounds": 2},
        {"cv": 2, "trees": "shared"},
        {"cv": 2, "ensemble": False, "calibrate": True},
        {"row_sampling": "importance"},
    ],
    ids=str,
)
def test_columns_stay_in_the_order_of_classes(backend, classes, params, monkeypatch):
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(sampler, "MIN_SAMPLE_SIZE", 100)
    X, y, order_params = make_unsorted_data(classes)
    estimator = backend.create_classifier(**order_params | params).fit(X, y)
    assert estimator.labels_.tolist() == UNSORTED_LABELS[:classes]
    convert_and_check(estimator, X)


@pytest.mark.filterwarnings("ignore:.*booster=dart", r"ignore:.*\n.*num_parallel_tree")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("backend", "params"),
    [
        (XGBoost(), {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}),
        (XGBoost(), {"num_parallel_tree": 3, "subsample": 0.6, "cv": 2}),
        (XGBoost(), {"multi_strategy": "multi_output_tree"}),
        (XGBoost(), {"base_score": 0.2}),
        (LightGBM(), {"boosting_type": "dart"}),
        (LightGBM(), {"linear_tree": True}),
        (LightGBM(), {"min_gain_to_split": 1e30}),
        (LightGBM(), {"class_weight": {"a": 3}, "importance_type": "gain"}),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_every_tree_type_is_reordered(backend, classes, params):
    X, y, order_params = make_unsorted_data(classes)
    convert_and_check(backend.create_classifier(**order_params | params).fit(X, y), X)


def test_projected_vector_leaves_are_reordered():
    X, y, params = make_unsorted_data(4)
    params |= {"multi_strategy": "multi_output_tree", "multi_projection_ratio": 0.5}
    convert_and_check(XGBoost().create_classifier(**params).fit(X, y), X)


@pytest.mark.parametrize("backend", [XGBoost(), LightGBM()], ids=lambda backend: backend.name)
@settings(max_examples=10)
@given(order=st.integers(3, 6).flatmap(lambda count: st.permutations(range(count))), is_shared=st.booleans())
def test_any_class_order_converts(backend, order, is_shared):
    X, y = make_classification_data(300, len(order))
    y = pd.Categorical.from_codes(y, [7 * index - 3 for index in order], ordered=True)
    estimator = backend.create_classifier(rule="rps", trees="shared" if is_shared else "per_class", n_estimators=3)
    convert_and_check(estimator.fit(X, y), X)


@pytest.mark.parametrize(
    ("labels", "pos_label"),
    [([0, 1], None), ([0, 1], 0), ([False, True], False), ([-1, 1], None), ([2.0, 5.0, 9.0], None), ([*"zü字"], None)],
    ids=str,
)
def test_labels_are_kept_by_lightgbm_and_become_indices_in_xgboost(backend, labels, pos_label):
    X, y = make_classification_data(300, len(labels))
    estimator = backend.create_classifier(pos_label=pos_label).fit(X, np.array(labels)[y])
    native = convert_and_check(estimator, X)
    expected = np.arange(len(labels)) if backend.name == "xgboost" else np.sort(labels)
    assert_array_equal(native.classes_, expected, strict=True)


@pytest.mark.parametrize("rule", ["exponential", bp.probability_scale(lambda m: (2 * np.arctan(m) - 1) ** 2)], ids=str)
def test_rules_with_their_own_link_convert(backend, rule):
    X, y = make_classification_data(300)
    convert_and_check(backend.create_classifier(rule=rule, stop_on=rule).fit(X, y), X)


@pytest.mark.parametrize("classes", [2, 3])
def test_soft_labels_convert(backend, classes, rng):
    X, y = make_classification_data(300, classes)
    soft = 0.5 * np.eye(classes)[y] + 0.5 * rng.dirichlet(np.ones(classes), len(y))
    convert_and_check(backend.create_classifier().fit(X, soft[:, 1] if classes == 2 else soft), X)


def test_reversed_intercept_of_a_rare_event_keeps_its_precision():
    X, y = make_classification_data(300)
    estimator = XGBoost().create_classifier(pos_label=0, min_child_weight=0).fit(X, y, sample_weight=1 + 3e5 * y)
    expected = -estimator.predict(X, output_margin=True)
    assert_allclose(estimator.to_native().predict(X, output_margin=True), expected, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_base_margins_refer_to_sorted_classes(classes, rng):
    X, y, params = make_unsorted_data(classes)
    margin = rng.normal(size=(len(X), classes if classes > 2 else 1))
    estimator = XGBoost().create_classifier(**params).fit(X, y, base_margin=margin)
    actual = estimator.to_native().predict_proba(X, base_margin=margin if classes > 2 else -margin)
    assert_allclose(actual, estimator.predict_proba(X, base_margin=margin), atol=1e-6)


@pytest.mark.parametrize("label_count", [2, 3])
@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_multi_label_converts_only_in_xgboost(trees, label_count):
    X, Y = make_multi_label_data(300, label_count)
    convert_and_check(XGBoost().create_classifier(trees=trees).fit(X, Y), X)
    estimator = LightGBM().create_classifier(trees=trees).fit(X, Y)
    with pytest.raises(ValueError, match=f"multi-label, with {label_count} labels.*serve booster_"):
        estimator.to_native()
    assert_allclose(estimator.booster_.predict(X), estimator.predict_proba(X))


@pytest.mark.parametrize("classes", [2, 4])
def test_early_stopping_results_are_kept(backend, classes):
    X, y, params = make_unsorted_data(classes)
    estimator = backend.create_classifier(learning_rate=0.8, **params)
    backend.fit_with_early_stopping(estimator, X, y, *make_unsorted_data(classes, seed=1)[:2])
    native = convert_and_check(estimator, X)
    names = ("best_iteration", "best_score") if backend.name == "xgboost" else ("best_iteration_", "best_score_")
    assert 0 < getattr(native, names[0]) < 100
    for name in (*names, "evals_result_"):
        assert getattr(native, name) == getattr(estimator, name)


def test_rounds_after_the_best_one_are_dropped(tmp_path):
    X, y = make_classification_data(300)
    stock = XGBoost().create_native_classifier(learning_rate=1, early_stopping_rounds=5)
    stock.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False).save_model(tmp_path / "model.ubj")
    estimator = bp.ProperXGBClassifier()
    estimator.load_model(tmp_path / "model.ubj")
    booster = estimator.to_native().get_booster()
    assert booster.num_boosted_rounds() < stock.get_booster().num_boosted_rounds()
    assert_allclose(booster.inplace_predict(X), stock.predict_proba(X)[:, 1], atol=1e-7)


def test_feature_names_and_categories_are_kept(backend):
    X, y, params = make_unsorted_data(4)
    frame = pd.DataFrame(
        {"unit price": X[:, 1], "size": pd.cut(X[:, 0], [-1, 0, 1, 9], labels=[*"sml"], ordered=False)}
    )
    estimator = backend.create_classifier(**params).fit(frame, y)
    recoded = frame.assign(size=frame["size"].cat.reorder_categories([*"mls"]))
    assert_array_equal(convert_and_check(estimator, recoded).feature_names_in_, estimator.feature_names_in_)
    assert not hasattr(convert_and_check(estimator.fit(X, y), sparse.csr_matrix(X)), "feature_names_in_")


def test_missing_value_marker_is_kept():
    X, y = make_classification_data(300)
    X[y == 1, 4] = 999
    convert_and_check(XGBoost().create_classifier(missing=999).fit(X, y), X)


@pytest.mark.parametrize("classes", [2, 4])
def test_edited_models_convert(backend, classes):
    X, y, params = make_unsorted_data(classes)
    models = [backend.create_classifier(trees=trees, **params).fit(X, y) for trees in ("shared", "per_class")]
    merged = backend.module.merge(models)
    calibrated = backend.module.calibrate(merged, *make_unsorted_data(classes, seed=1)[:2])
    for estimator in (merged, calibrated, backend.module.shift_prior(calibrated, np.arange(1, classes + 1))):
        convert_and_check(estimator, X)


@pytest.mark.parametrize("classes", [2, 4])
def test_model_from_a_file_converts(classes, tmp_path):
    X, y, params = make_unsorted_data(classes)
    XGBoost().create_classifier(trees="shared", **params).fit(X, y).save_model(tmp_path / "model.json")
    estimator = bp.ProperXGBClassifier()
    estimator.load_model(tmp_path / "model.json")
    convert_and_check(estimator, X)


def test_loaded_model_without_a_probability_objective_is_refused():
    X, y = make_classification_data(300)
    booster = XGBoost().train_native({"objective": "reg:squarederror"}, xgb.DMatrix(X, y))
    estimator = bp.ProperXGBClassifier()
    estimator.load_model(booster.save_raw())
    with pytest.raises(ValueError, match=r"'reg:squarederror'.*finalize"):
        estimator.to_native()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", sorted(STORED_DIRECTORY.glob("*.pickle.xz")), ids=lambda path: path.name)
def test_stored_classifiers_convert(backend, path):
    snapshot = load_snapshot(path.name.removesuffix(".pickle.xz"))
    for variant in ("binary", "cross-fitted", "shared", "dart"):
        convert_and_check(pickle.loads(snapshot[f"{backend.name} {variant} classifier"][1]), FRAME)
    _, pickled, (_, expected) = snapshot[f"{backend.name} dask classifier"]
    native = pickle.loads(pickled).to_native()
    assert type(native) is type(backend.create_native_classifier())
    assert {"client", "coll_cfg"}.isdisjoint(native.get_params())
    assert b"boostproper" not in pickle.dumps(native)
    assert_allclose(native.predict_proba(SNAPSHOT_FEATURES)[:, 1], expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["0.1.0", "0.1.0-more"])
def test_classifiers_of_the_first_release_convert(name):
    for estimator, _ in load_stored_pickle(name)["estimators"]:
        convert_and_check(estimator, make_classification_data(20)[0])


def fit_compared_model(backend, column, name="extra"):
    X, y = make_classification_data(200)
    frame = pd.DataFrame({"unit price": X[:, 1], name: np.asarray(column)[np.digitize(X[:, 0], [0, 1]) % len(column)]})
    return bp.compare(frame, y, ["log"], backend.name, 2, {"n_estimators": 5, "n_jobs": 1}).model(), frame


def test_compared_model_takes_the_original_columns(backend):
    estimator, frame = fit_compared_model(backend, ["c", "b", "a"])
    assert estimator.coding_.features[1].levels != ["a", "b", "c"]
    convert_and_check(estimator, frame.astype({"extra": "category"}))


@pytest.mark.parametrize(
    ("column", "encoding"),
    [(pd.date_range("2024", periods=3), "seconds since 2024"), (["a\tb", "c"], "category indices")],
    ids=["dates", "recoded categories"],
)
def test_compared_model_with_encoded_values_is_refused(backend, column, encoding):
    with pytest.raises(ValueError, match=f"the column 'extra' as {encoding}.*before calling compare"):
        fit_compared_model(backend, column)[0].to_native()


def test_compared_model_with_a_name_that_xgboost_rejects_is_refused():
    with pytest.raises(ValueError, match=r"the column 'age<30'.*rename"):
        fit_compared_model(XGBoost(), [1, 2], "age<30")[0].to_native()


def test_unfitted_classifier_is_refused(backend):
    with pytest.raises(NotFittedError):
        backend.create_classifier().to_native()


@pytest.mark.parametrize("classes", [2, 3])
def test_parameters_and_refit_match_the_parent_class(backend, classes):
    X, y = make_classification_data(300, classes)
    params = {"learning_rate": 0.2, "reg_lambda": 3, "max_bin": 31, "random_state": 4, "colsample_bytree": 0.6}
    native = backend.create_classifier(rule="brier", calibrate=True, validation_fraction=0.3, **params)
    native = native.fit(X, y).to_native()
    expected = backend.create_native_classifier(**params).fit(X, y)
    assert_equal(native.get_params(), expected.get_params())
    assert_array_equal(clone(native).fit(X, y).predict_proba(X), expected.predict_proba(X))
    continued = clone(native).fit(X, y, **{backend.init_keyword: native})
    assert bp.Log().score(y, continued.predict_proba(X)) < bp.Log().score(y, native.predict_proba(X))


def test_only_built_in_metrics_are_kept(backend):
    X, y = make_classification_data(300)
    built_in = [backend.get_log_loss_name(), "auc"]
    for metrics, expected in [
        ("auc", "auc"),
        ("brier", None),
        ([*built_in, "brier", bp.Spherical(), backend.module.metric("vince", on="margin"), lambda y, p: 0.0], built_in),
    ]:
        estimator = backend.create_classifier().fit(X, y).set_params(**{backend.metric_parameter: metrics})
        assert convert_and_check(estimator, X).get_params()[backend.metric_parameter] == expected


def test_callbacks_are_dropped():
    X, y = make_classification_data(300)
    estimator = XGBoost().create_classifier(callbacks=[xgb.callback.LearningRateScheduler(lambda _: 0.1)])
    assert convert_and_check(estimator.fit(X, y), X).callbacks is None


@pytest.mark.parametrize(
    ("backend", "constraints"),
    [(XGBoost(), "(1,0,-1,0,0)"), (XGBoost(), {"x0": 1, "x2": -1}), (LightGBM(), [1, 0, -1, 0, 0])],
    ids=["string", "dict", "list"],
)
def test_parameters_of_the_positive_class_are_reversed(backend, constraints):
    X, y = make_classification_data()
    X, y = pd.DataFrame(X).add_prefix("x"), 1 - y
    params = {"monotone_constraints": constraints, "scale_pos_weight": 4, "learning_rate": 0.3}
    estimator = backend.create_classifier(pos_label=0, **params).fit(X, y)
    native = convert_and_check(estimator, X)
    assert abs(clone(native).fit(X, y).predict_proba(X) - estimator.predict_proba(X)).mean() < 0.05
    if backend.name == "lightgbm":
        assert native.booster_.dump_model()["monotone_constraints"] == [-1, 0, 1, 0, 0]


def test_native_estimator_shares_no_mutable_state(backend):
    X, y = make_classification_data(300)
    estimator = backend.create_classifier(interaction_constraints=[[0, 1], [2]] if backend.name == "lightgbm" else None)
    backend.fit_with_early_stopping(estimator, X, y, *make_classification_data(300, seed=1))
    before = pickle.dumps(estimator)
    native = estimator.to_native()
    next(iter(native.evals_result_.values())).clear()
    native.classes_[:] = 7
    if backend.name == "xgboost":
        native.get_booster().set_param("base_score", 0.9)
    else:
        native.interaction_constraints[0].clear()
        next(iter(native.best_score_.values())).clear()
        native.booster_.set_leaf_output(0, 0, 9.0)
    assert pickle.dumps(estimator) == before


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("has_names", [False, True])
def test_lightgbm_attributes_match_a_real_fit(classes, has_names, capsys):
    X, y = make_classification_data(300, classes)
    X, y = pd.DataFrame(X).add_prefix("x") if has_names else X, np.array(UNSORTED_LABELS)[y]
    actual = LightGBM().create_classifier().fit(X, y).to_native()
    expected = LightGBM().create_native_classifier().fit(X, y)
    for name in filter(re.compile(r"[a-z]\w*_").fullmatch, dir(expected)):
        if name not in ("booster_", "feature_importances_"):
            assert_equal(getattr(actual, name, None), getattr(expected, name, None), name)
    assert capsys.readouterr().out == ""
