"""The settings and data that row sampling refuses, and those on which it has no effect."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

from boostproper.training.row_sampling import sampler, support
from tests.boosters import LightGBM, XGBoost
from tests.problems import get_class_params, make_classification_data
from tests.training.row_sampling.models import SAMPLED

X, Y = make_classification_data(3000, shift=-2.5)
XGBOOST, LIGHTGBM = XGBoost(), LightGBM()
REFUSED_PARAMS = [
    (XGBOOST, {"booster": "dart"}, "dart, which rescales"),
    (XGBOOST, {"rate_drop": 0.1}, "dart, which rescales"),
    (XGBOOST, {"num_parallel_tree": 2}, "num_parallel_tree, since"),
    (XGBOOST, {"process_type": "update"}, "process_type, which"),
    (XGBOOST, {"multi_strategy": "multi_output_tree"}, "multi_strategy, whose"),
    (XGBOOST, {"tree_method": "approx"}, "tree_method, unless"),
    (XGBOOST, {"tree_method": "exact"}, "tree_method, unless"),
    (XGBOOST, {"updater": "grow_colmaker"}, "updater, which"),
    (LIGHTGBM, {"boosting_type": "dart"}, "dart, which rescales"),
    (LIGHTGBM, {"linear_tree": True}, "linear_tree, whose"),
    (LIGHTGBM, {"path_smooth": 1}, "path_smooth, which"),
    (LIGHTGBM, {"boosting": "goss"}, "goss, which"),
    (LIGHTGBM, {"data_sample_strategy": "goss"}, "goss, which"),
    (LIGHTGBM, {"cegb_penalty_split": 0.1}, "cegb, whose"),
    (LIGHTGBM, {"cegb_penalty_feature_lazy": [0, 1, 0, 0, 0]}, "cegb, whose"),
]
CALLBACK_PARAMS = {"rate_drop", "num_parallel_tree", "tree_method", "updater", "path_smooth", "data_sample_strategy"}


def format_case_id(value):
    return getattr(value, "name", None) or (next(iter(value)) if isinstance(value, dict) else "")


@pytest.fixture
def _any_row_count(monkeypatch):
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(sampler, "MIN_SAMPLE_SIZE", 100)


@pytest.mark.parametrize(("backend", "params", "message"), REFUSED_PARAMS, ids=format_case_id)
def test_parameters_are_refused_at_any_row_count(backend, params, message):
    for function in (backend.module.train, backend.module.cv):
        with pytest.raises(ValueError, match=f'row_sampling="importance" cannot take {message}'):
            function(params, backend.create_dataset(X, Y), **SAMPLED)


@pytest.mark.usefixtures("_any_row_count")
@pytest.mark.parametrize(
    ("backend", "params", "message"),
    [case for case in REFUSED_PARAMS if CALLBACK_PARAMS & case[1].keys()],
    ids=format_case_id,
)
def test_parameters_are_refused_from_a_callback(backend, params, message):
    def set_params(model, _):
        (model.set_param if backend is XGBOOST else model.reset_parameter)(params)

    with pytest.raises(ValueError, match=f'row_sampling="importance" cannot take {message}'):
        backend.train({}, backend.create_dataset(X, Y), callbacks=[backend.create_callback(set_params)], **SAMPLED)


@pytest.mark.usefixtures("_any_row_count")
@pytest.mark.parametrize("method", ["before_training", "before_iteration"])
@pytest.mark.parametrize(("name", "value"), [("eval_metric", "auc"), ("tree_method", "approx")])
def test_xgboost_parameters_are_refused_from_any_callback_method(method, name, value):
    def set_param(_, model, *arguments):
        model.set_param(name, value)
        return model if method == "before_training" else False

    callback = type("Callback", (xgb.callback.TrainingCallback,), {method: set_param})()
    dataset = XGBOOST.create_dataset(X, Y)
    with pytest.raises(ValueError, match=f"cannot take {name}, "):
        XGBOOST.train({}, dataset, valid=dataset, callbacks=[callback], **SAMPLED)


def test_parameters_of_the_model_to_continue_are_refused():
    init = XGBOOST.train({"num_parallel_tree": 2}, XGBOOST.create_dataset(X, Y), 1)
    with pytest.raises(ValueError, match="cannot take num_parallel_tree"):
        XGBOOST.train({}, XGBOOST.create_dataset(X, Y), init=init, **SAMPLED)


def test_inactive_parameters_are_accepted():
    params = {
        "cegb_penalty_feature_lazy": "0,0,0,0,0",
        "cegb_penalty_split": "0",
        "path_smooth": 0,
        "linear_tree": "false",
    }
    assert LIGHTGBM.train(params, LIGHTGBM.create_dataset(X, Y), 1, **SAMPLED).current_iteration() == 1


@pytest.mark.usefixtures("_any_row_count")
def test_callbacks_cannot_edit_the_trees(backend):
    name = "update" if backend.name == "xgboost" else "rollback_one_iter"
    callback = backend.create_callback(lambda model, _: getattr(model, name))
    with pytest.raises(AttributeError, match=f"a callback cannot use {name}"):
        backend.train({}, backend.create_dataset(X, Y), callbacks=[callback], **SAMPLED)


@pytest.mark.parametrize("role", ["train", "valid", "cv"])
@pytest.mark.parametrize(("source", "message"), [("freed", "has freed its raw data"), ("file", "was made from a str")])
def test_lightgbm_datasets_without_features_are_refused(tmp_path, role, source, message):
    dataset = lgb.Dataset(X, Y, params={"verbosity": -1}).construct()
    if source == "file":
        dataset.save_binary(tmp_path / "rows.bin")
        dataset = lgb.Dataset(str(tmp_path / "rows.bin"))
    train, valid = (LIGHTGBM.create_dataset(X, Y), [dataset]) if role == "valid" else (dataset, None)
    function, options = (LIGHTGBM.module.cv, {}) if role == "cv" else (LIGHTGBM.module.train, {"valid_sets": valid})
    with pytest.raises(ValueError, match=f"reads the features of every Dataset, but one {message}"):
        function(LIGHTGBM.default_params, train, **options, **SAMPLED)


@pytest.mark.parametrize("role", ["train", "valid"])
def test_external_memory_is_refused(tmp_path, role):
    class SingleBatch(xgb.DataIter):
        def reset(self):
            self.is_exhausted = False

        def next(self, input_data):
            if was_pending := not getattr(self, "is_exhausted", False):
                input_data(data=X, label=Y)
            self.is_exhausted = True
            return was_pending

    matrix = xgb.ExtMemQuantileDMatrix(SingleBatch(cache_prefix=str(tmp_path / "cache")))
    train, valid = (matrix, None) if role == "train" else (XGBOOST.create_dataset(X, Y), matrix)
    with pytest.raises(ValueError, match="cannot take an ExtMemQuantileDMatrix"):
        XGBOOST.train({}, train, valid=valid, **SAMPLED)


def test_min_row_count_is_the_first_that_is_sampled(backend, monkeypatch, sample_fractions):
    monkeypatch.setattr(support, "WIDE_FEATURE_COUNT", 2 * X.shape[1])  # Half as many features need twice the rows.
    monkeypatch.setattr(support, "MIN_ROW_COUNT", len(X) // 2 + 1)
    actual, expected = (backend.train({}, backend.create_dataset(X, Y), 3, **options) for options in (SAMPLED, {}))
    assert backend.serialize_model(actual) == backend.serialize_model(expected)
    assert not sample_fractions
    monkeypatch.setattr(support, "MIN_ROW_COUNT", len(X) // 2)
    backend.train({}, backend.create_dataset(X, Y), 3, **SAMPLED)
    assert len(sample_fractions) == 3


@pytest.mark.usefixtures("_any_row_count")
@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "shared")])
def test_only_constant_features_give_the_base_rate(backend, classes, trees):
    y = make_classification_data(3000, classes)[1]
    features, prior = np.ones((len(y), 2)), np.bincount(y) / len(y)
    model = backend.train(get_class_params(classes), backend.create_dataset(features, y), 6, trees=trees, **SAMPLED)
    assert_allclose(backend.predict(model, features[:1])[0], prior[1] if classes == 2 else prior, atol=1e-5)


@pytest.mark.usefixtures("_any_row_count")
@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "shared")])
def test_zero_rounds_match_the_default(classes, trees):
    X, y = make_classification_data(classes=classes)
    actual, expected = (
        XGBOOST.train(get_class_params(classes), XGBOOST.create_dataset(X, y), 0, trees=trees, **options)
        for options in (SAMPLED, {})
    )
    assert XGBOOST.serialize_model(actual) == XGBOOST.serialize_model(expected)
    with pytest.raises(ValueError, match="must be greater than 0"):
        LIGHTGBM.train(get_class_params(classes), LIGHTGBM.create_dataset(X, y), 0, trees=trees, **SAMPLED)
