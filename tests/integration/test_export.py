"""Saved models in other processes and other tools."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import shap
import treelite
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.exporters import assert_shap_sums_to_the_margin, predict_with_onnx, predict_with_treelite
from tests.problems import make_classification_data, make_multi_label_data
from tests.processes import run_python

WITHOUT_BOOSTPROPER_SCRIPT = """
import sys
sys.modules["boostproper"] = None
import numpy as np
library, directory = sys.argv[1:]
X = np.load(f"{directory}/X.npy")
if library == "xgboost":
    import xgboost as xgb
    p = xgb.Booster(model_file=f"{directory}/model.json").predict(xgb.DMatrix(X))
else:
    import lightgbm as lgb
    p = lgb.Booster(model_file=f"{directory}/model.json").predict(X)
np.save(f"{directory}/p.npy", p)
"""

NATIVE_ESTIMATOR_SCRIPT = """
import pickle, sys
from pathlib import Path
sys.modules.update(boostproper=None, numba=None)
import mlflow
flavor, directory = getattr(mlflow, sys.argv[1]), Path(sys.argv[2])
native, X = pickle.loads((directory / "input.pickle").read_bytes())
loaded = flavor.load_model(directory / "estimator")
assert type(loaded) is type(native)
outputs = {
    "pickle": native.predict_proba(X),
    "flavor": loaded.predict_proba(X),
    "booster": mlflow.pyfunc.load_model(directory / "booster").predict(X),
    "pyfunc": mlflow.pyfunc.load_model(directory / "estimator").predict(X),
    "classes": loaded.get_booster().attr("classes") if sys.argv[1] == "xgboost" else loaded.classes_,
}
(directory / "output.pickle").write_bytes(pickle.dumps(outputs))
"""


def fit_model(backend, classes, **params):
    X, y = make_classification_data(classes=classes)
    X[::9, 1] = np.nan
    estimator = backend.create_classifier(**params)
    if params.get("boosting_type") == "dart":
        estimator.fit(X, y)
    else:
        backend.fit_with_early_stopping(estimator, X, y, *make_classification_data(classes=classes, seed=1))
    return estimator, backend.reload_model(backend.get_booster(estimator)), X[:200]


def assert_exports_agree(backend, estimator, booster, X):
    p = estimator.predict_proba(X)
    assert_allclose(predict_with_treelite(backend, booster, X), p[:, 1:] if p.shape[1] == 2 else p, atol=1e-5)
    assert_shap_sums_to_the_margin(backend, booster, X)
    # ONNX is checked last, because it skips the test if onnxruntime is missing.
    assert_allclose(predict_with_onnx(backend, booster, X), p, atol=1e-5)


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared")])
def test_cross_fitted_models_export(backend, classes, trees):
    X, y = make_classification_data(classes=classes)
    X[::9, 1] = np.nan
    params = {"early_stopping_rounds": 3, "n_estimators": 40}
    estimator = backend.create_classifier(rule="brier", trees=trees, calibrate=True, **params)
    estimator.fit(X, y)
    booster = backend.get_booster(estimator)
    booster = bp.xgboost.to_scalar_trees(booster) if backend.name == "xgboost" and trees == "shared" else booster
    assert_exports_agree(backend, estimator, backend.reload_model(booster), X[:200])


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["log", "exponential"])  # The model format does not depend on the rule.
def test_models_export(backend, name, classes, calibrate):
    assert_exports_agree(backend, *fit_model(backend, classes, rule=name, calibrate=calibrate, learning_rate=0.5))


@pytest.mark.parametrize("params", [{"boosting_type": "dart"}, {"data_sample_strategy": "goss"}], ids=["dart", "goss"])
@pytest.mark.parametrize("classes", [2, 3])
def test_lightgbm_dart_and_goss_export(params, classes):
    assert_exports_agree(LightGBM(), *fit_model(LightGBM(), classes, rule="brier", calibrate=True, **params))


@pytest.mark.parametrize("classes", [2, 3])
def test_lightgbm_linear_trees_match_the_native_objective(classes):
    X, y = make_classification_data(classes=classes)
    actual = LightGBM().create_classifier(linear_tree=True).fit(X, y)
    expected = LightGBM().create_native_classifier(linear_tree=True).fit(X, y)
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*booster=dart")
def test_xgboost_dart_exports_to_treelite_and_shap():
    estimator, booster, X = fit_model(XGBoost(), 3, rule="brier", calibrate=True, booster="dart", rate_drop=0.1)
    assert_allclose(predict_with_treelite(XGBoost(), booster, X), estimator.predict_proba(X), atol=1e-5)
    assert_shap_sums_to_the_margin(XGBoost(), booster, X)


@pytest.mark.parametrize("classes", [2, 3])
def test_xgboost_dropout_exports_to_onnx_as_scalar_trees(classes):
    estimator, booster, X = fit_model(XGBoost(), classes, rule="brier", rate_drop=0.5, one_drop=1)
    actual = predict_with_onnx(XGBoost(), bp.xgboost.to_scalar_trees(booster), X)
    assert_allclose(actual, estimator.predict_proba(X), atol=1e-5)


def test_vector_leaves_export_to_treelite():
    estimator, booster, X = fit_model(XGBoost(), 3, rule="brier", calibrate=True, multi_strategy="multi_output_tree")
    assert_allclose(predict_with_treelite(XGBoost(), booster, X), estimator.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("trees", ["shared", "ordered"])
def test_shared_trees_export(backend, trees, calibrate):
    estimator, booster, X = fit_model(backend, 4, rule="brier", trees=trees, calibrate=calibrate, learning_rate=0.5)
    if backend.name == "xgboost":
        assert_allclose(predict_with_treelite(backend, booster, X), estimator.predict_proba(X), atol=1e-5)
        booster = bp.xgboost.to_scalar_trees(booster)
    assert_exports_agree(backend, estimator, booster, X)


@pytest.mark.parametrize("params", [{"trees": "shared"}, {"multi_strategy": "multi_output_tree"}, {}], ids=str)
def test_scalar_trees_predict_the_same_as_vector_leaves(params):
    estimator, _, X = fit_model(XGBoost(), 4, **params)
    before = XGBoost().serialize_model(estimator.get_booster())
    scalar = bp.xgboost.to_scalar_trees(estimator)
    assert_allclose(scalar.predict_proba(X), estimator.predict_proba(X), atol=1e-6)
    assert_allclose(scalar.feature_importances_, estimator.feature_importances_, rtol=1e-5)
    assert scalar.best_iteration == estimator.best_iteration
    assert len(scalar.get_booster().get_dump()) == 4 * (estimator.best_iteration + 1)
    assert XGBoost().serialize_model(estimator.get_booster()) == before
    assert_exports_agree(XGBoost(), estimator, scalar.get_booster(), X)


@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_multi_label_models_export(backend, trees):
    X, Y = make_multi_label_data(500)
    estimator = backend.create_classifier(trees=trees, calibrate=True).fit(X, Y)
    booster = backend.reload_model(backend.get_booster(estimator))
    model = getattr(treelite.frontend, f"from_{backend.name}")(booster)
    assert_allclose(treelite.gtil.predict(model, X, nthread=1).reshape(Y.shape), estimator.predict_proba(X), atol=1e-5)
    scalar = bp.xgboost.to_scalar_trees(booster) if backend.name == "xgboost" else booster
    assert_shap_sums_to_the_margin(backend, scalar, X)


def test_shap_accepts_the_estimator(backend):
    estimator, booster, X = fit_model(backend, 2, rule="brier")
    assert_allclose(shap.TreeExplainer(estimator)(X).values, shap.TreeExplainer(booster)(X).values, atol=1e-6)


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared")])
@pytest.mark.integration
def test_process_without_boostproper_predicts_the_same(backend, classes, trees, tmp_path):
    estimator, booster, X = fit_model(backend, classes, trees=trees, rule="exponential", calibrate=True)
    booster.save_model(tmp_path / "model.json")
    np.save(tmp_path / "X.npy", X)
    subprocess.run([sys.executable, "-c", WITHOUT_BOOSTPROPER_SCRIPT, backend.name, tmp_path], check=True)
    p = estimator.predict_proba(X)
    assert_allclose(np.load(tmp_path / "p.npy"), p[:, 1] if classes == 2 else p, atol=1e-6)


def test_booster_and_native_classifier_load_the_same_model(tmp_path):
    _, booster, X = fit_model(XGBoost(), 2, rule="brier", calibrate=True)
    booster.save_model(tmp_path / "model.json")
    native = xgb.XGBClassifier()
    native.load_model(tmp_path / "model.json")
    assert_allclose(native.predict_proba(X)[:, 1], XGBoost().predict(booster, X), atol=1e-7)


def fit_on_flights(backend, target, **params):
    """Return a classifier whose `labels_` are not sorted, and its features, with missing numbers and categories."""
    X, late = (part[::8] for part in bp.datasets.load_flights())
    X = X.assign(dest=X["dest"].mask(X["day"] > 27), carrier=X["carrier"].mask(late.eq(1) & X["day"].lt(9)))
    if target == "status":
        y, params = late.map({0: "on time", 1: "late"}), params | {"pos_label": "late"}
    else:
        y = pd.cut(X["distance"], [0, 500, 1000, 1500, 9000], labels=["short", "medium", "very long", "longest"])
    X = X.drop(columns="distance")
    estimator = backend.create_classifier(**params).fit(X, y)
    assert estimator.labels_.tolist() != estimator.classes_.tolist()
    return estimator, X


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_REQUIREMENTS_INFERENCE_RAISE_ERRORS", "true")  # The default list would prove nothing.
    import mlflow

    return mlflow


@pytest.mark.integration
def test_native_estimator_serves_without_boostproper(backend, mlflow, tmp_path):
    params = {"trees": "ordered", "rule": "rps", "cv": 2, "calibrate": True, backend.metric_parameter: [bp.Brier()]}
    estimator, X = fit_on_flights(backend, "haul", **params)
    native = estimator.to_native()
    flavor = getattr(mlflow, backend.name)
    flavor.save_model(native, tmp_path / "estimator")
    flavor.save_model(backend.get_booster(native), tmp_path / "booster", pip_requirements=[])
    requirements = {line.partition("==")[0] for line in (tmp_path / "estimator/requirements.txt").read_text().split()}
    assert backend.name in requirements
    assert requirements.isdisjoint({"boostproper", "numba"})

    (tmp_path / "input.pickle").write_bytes(pickle.dumps((native, X)))
    run_python(NATIVE_ESTIMATOR_SCRIPT, backend.name, tmp_path, cwd=tmp_path)
    outputs = pickle.loads((tmp_path / "output.pickle").read_bytes())
    for route in ("pickle", "flavor", "booster"):
        assert_allclose(outputs[route], estimator.predict_proba(X), atol=1e-6)
    labels = outputs["pyfunc"]
    labels = np.array(json.loads(outputs["classes"]))[labels] if backend.name == "xgboost" else labels
    assert_array_equal(labels, estimator.predict(X))


@pytest.mark.integration
def test_mlflow_xgboost_needs_missing_to_be_set_again(mlflow, tmp_path):
    X, y = make_classification_data()
    X[::3, 0] = 999
    estimator = XGBoost().create_classifier(missing=999, pos_label=0).fit(X, y)
    mlflow.xgboost.save_model(estimator.to_native(), tmp_path / "model", pip_requirements=[])
    loaded = mlflow.xgboost.load_model(tmp_path / "model")
    assert np.isnan(loaded.missing)
    assert_allclose(loaded.set_params(missing=999).predict_proba(X), estimator.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("status", {}),
        ("status", {"cv": 2, "early_stopping_rounds": 2, "calibrate": True}),
        ("haul", {"rule": "rps", "cv": 2}),
        ("haul", {"trees": "ordered", "validation_fraction": 0.3, "early_stopping_rounds": 1, "learning_rate": 1.5}),
    ],
    ids=str,
)
def test_native_estimator_exports_to_onnx_from_a_data_frame(backend, target, params):
    estimator, X = fit_on_flights(backend, target, **params)
    native = estimator.to_native()
    if backend.name == "xgboost":
        native = bp.xgboost.to_scalar_trees(native)
        native.get_booster().feature_names = None
    codes = {name: X[name].cat.codes.mask(X[name].isna()) for name in X.select_dtypes("category")}
    for model in (native, backend.get_booster(native)):
        actual = predict_with_onnx(backend, model, X.assign(**codes).to_numpy(np.float32))
        assert_allclose(actual, estimator.predict_proba(X), atol=1e-5)


def test_contributions_of_shared_trees_match_shap_on_a_tree_per_class(backend):
    X, y = make_classification_data(classes=4)
    y = pd.Categorical.from_codes(y, ["c", "a", "d", "b"], ordered=True)
    estimator = backend.create_classifier(trees="shared", rule="rps", calibrate=True, cv=2).fit(X, y)
    booster, rows = backend.get_booster(estimator), X[:50]
    if backend.name == "xgboost":
        booster = bp.xgboost.to_scalar_trees(booster)
        actual = estimator.to_native().get_booster().predict(xgb.DMatrix(rows), pred_contribs=True)
    else:
        actual = estimator.to_native().predict(rows, pred_contrib=True).reshape(len(rows), 4, -1)
    expected = shap.TreeExplainer(booster)(rows).values.transpose(0, 2, 1)[:, [1, 3, 0, 2]]
    assert_allclose(actual[:, :, :-1], expected, atol=1e-5)
