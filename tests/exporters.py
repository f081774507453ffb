"""Predicts with a booster through ONNX, Treelite and SHAP."""

import onnxmltools
import pytest
import shap
import treelite
from numpy.testing import assert_allclose
from onnxmltools.convert.common.data_types import FloatTensorType


def predict_with_onnx(backend, booster, X):
    onnxruntime = pytest.importorskip("onnxruntime")  # It has no build for Python 3.15.
    convert = onnxmltools.convert_xgboost if backend.name == "xgboost" else onnxmltools.convert_lightgbm
    options = {} if backend.name == "xgboost" else {"zipmap": False}
    graph = convert(booster, initial_types=[("X", FloatTensorType([None, X.shape[1]]))], **options)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(["probabilities"], {"X": X})[0]


def predict_with_treelite(backend, booster, X):
    model = getattr(treelite.frontend, f"from_{backend.name}")(booster)
    return treelite.gtil.predict(model, X, nthread=1)[:, 0]


def assert_shap_sums_to_the_margin(backend, booster, X):
    explanation = shap.TreeExplainer(booster)(X)
    expected = backend.predict(booster, X, raw=True)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected, atol=2e-5)
