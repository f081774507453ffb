"""If every sample holds all rows, the refitted trees must be the booster's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import boostproper as bp
from tests.boosters import XGBoost
from tests.problems import get_class_params, make_classification_data, make_multi_label_data
from tests.training.row_sampling.models import SAMPLED, assert_models_close, make_frame

pytestmark = pytest.mark.usefixtures("full_samples")

# The same setting in XGBoost's and in LightGBM's spelling.
PARAMETER_CASES = {
    "default": ({}, {}),
    "l1": ({"alpha": 5}, {"reg_alpha": 5}),
    "l2": ({"reg_lambda": 30}, {"lambda": 30}),
    "max_delta_step": ({"max_delta_step": 0.5}, {"max_leaf_output": 0.5}),
    "learning_rate": ({"learning_rate": 0.7}, {"learning_rate": None, "eta": 0.7}),
    "min_gain": ({"gamma": 10}, {"min_split_gain": 10}),
    "min_leaf": ({"min_child_weight": 20}, {"min_child_samples": 200}),
    "scale_pos_weight": ({"scale_pos_weight": 3}, {"scale_pos_weight": 3}),
    "start": ({"base_score": 0.6}, {"boost_from_average": False}),
    "growth": ({"grow_policy": "lossguide", "max_leaves": 6}, {"extra_trees": True}),
    "bins": ({"max_bin": 16}, {"max_bin": 16}),
    "columns": ({"colsample_bytree": 0.6, "colsample_bynode": 0.7}, {"sub_feature": 0.6, "colsample_bynode": 0.7}),
    "monotone": ({"monotone_constraints": "(1,-1,1)"}, {"mc": [1, -1, 1, 0, 0]}),
    "interactions": ({"interaction_constraints": "[[0,1],[2,3]]"}, {"interaction_constraints": [[0, 1], [2, 3]]}),
}


def assert_training_matches(backend, params, create_dataset, create_valid=None, **options):
    models, logs = [], [{}, {}]
    for log, sampling in zip(logs, (SAMPLED, {}), strict=True):
        valid = (create_valid or create_dataset)()
        models.append(backend.train(params, create_dataset(), 4, valid=valid, log=log, **options, **sampling))
    assert_models_close(backend, *models)
    assert list(logs[0]["valid"]) == list(logs[1]["valid"])
    for name, values in logs[1]["valid"].items():
        assert_allclose(logs[0]["valid"][name], values, rtol=1e-4)


@pytest.mark.parametrize("case", PARAMETER_CASES)
def test_parameters_keep_their_meaning(backend, case):
    params = PARAMETER_CASES[case][backend.name == "lightgbm"] | {backend.metric_parameter: "auc"}
    assert_training_matches(backend, params, lambda: backend.create_dataset(*make_classification_data()))


@pytest.mark.parametrize(
    "rule", ["brier", "exponential", "beta(0.5,2)", "focal(2)", bp.from_weight(lambda p: 1 + 4 * p)], ids=str
)
def test_rules_match(backend, rule):
    assert_training_matches(backend, {}, lambda: backend.create_dataset(*make_classification_data()), rule=rule)


@pytest.mark.parametrize(
    ("classes", "params", "trees"),
    [
        (2, {}, "per_class"),
        (2, {"num_class": 2}, "per_class"),
        (3, {}, "per_class"),
        (3, {}, "shared"),
        (3, {}, "ordered"),
    ],
    ids=str,
)
def test_weights_and_base_margins_match(backend, rng, classes, params, trees):
    X, y = make_classification_data(classes=classes)
    params = get_class_params(classes) | params
    weight = rng.exponential(size=len(y)) * (rng.random(len(y)) > 0.2)
    base = rng.normal(size=(len(y), *params.values()))
    assert_training_matches(backend, params, lambda: backend.create_dataset(X, y, weight, base), trees=trees)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("earlier_params", [{"max_bin": 4}, {"tree_method": "approx"}], ids=str)
def test_dmatrix_with_the_cuts_of_an_earlier_run_matches(classes, earlier_params):
    backend, params = XGBoost(), get_class_params(classes)

    def create_dataset():
        X, y = make_classification_data(classes=classes)
        dataset = backend.create_dataset(make_frame(X), y, base=np.zeros((len(y), *params.values())))
        backend.train_native(params | earlier_params, dataset, 1)
        return dataset

    assert_training_matches(backend, params | {"max_bin": 32}, create_dataset)


def test_xgboost_model_keeps_its_metrics():
    backend = XGBoost()
    dataset = backend.create_dataset(*make_classification_data())
    assert "eval-auc" in backend.train({"eval_metric": "auc"}, dataset, 1, **SAMPLED).eval(dataset)


def test_soft_labels_match(backend, rng):
    X, y = make_classification_data()
    labels = 0.7 * y + 0.3 * rng.random(len(y))
    assert_training_matches(backend, {}, lambda: backend.create_dataset(X, labels))


@pytest.mark.parametrize("kind", ["frame", "sparse"])
def test_input_formats_match(backend, kind):
    def create_dataset(seed=0):
        X, y = make_classification_data(seed=seed)
        return backend.create_dataset(make_frame(X) if kind == "frame" else sparse.csr_matrix(X * (X > 1)), y)

    assert_training_matches(backend, {}, create_dataset, lambda: create_dataset(1))


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared")])
def test_continued_and_calibrated_training_matches(backend, classes, trees):
    def create_dataset(seed=0):
        return backend.create_dataset(*make_classification_data(classes=classes, seed=seed))

    params = get_class_params(classes)
    init = backend.train(params, create_dataset(2), 2, trees=trees)
    assert_training_matches(
        backend, params, create_dataset, lambda: create_dataset(1), init=init, trees=trees, calibrate=True
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_rounds_without_a_split_match(backend, rng, classes):
    X, y = make_classification_data(classes=classes)
    params = get_class_params(classes)
    base = rng.normal(size=(len(y), *params.values()))
    no_split = {"gamma": 1e30} if backend.name == "xgboost" else backend.no_split_params
    for no_split_params in (no_split, backend.no_split_params):
        assert_training_matches(backend, params | no_split_params, lambda: backend.create_dataset(X, y, base=base))


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("binary", {"cv": 2, "calibrate": True}),
        ("binary", {"cv": 2, "ensemble": False}),
        ("binary", {"validation_fraction": 0.3, "early_stopping_rounds": 2}),
        ("multi-label", {}),
        ("multi-label", {"trees": "shared", "cv": 2}),
        ("class probabilities", {}),
    ],
    ids=str,
)
def test_classifiers_match(backend, target, params):
    X, y = make_multi_label_data(labels=3) if target == "multi-label" else make_classification_data()
    if target == "class probabilities":
        y = 0.1 + 0.7 * np.eye(3)[make_classification_data(classes=3)[1]]
    params = params | {"n_estimators": 4, "random_state": 0}
    actual, expected = (backend.create_classifier(**params, **sampling).fit(X, y) for sampling in (SAMPLED, {}))
    assert_models_close(backend, backend.get_booster(actual), backend.get_booster(expected))
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    assert_allclose(getattr(actual, "oof_proba_", 0), getattr(expected, "oof_proba_", 0), atol=1e-5)


def test_regressors_match(backend):
    X, y = make_classification_data()
    params = {"n_estimators": 3, "n_bins": 4, "max_depth": 3, "random_state": 0}
    actual, expected = (backend.create_regressor(**params, **options).fit(X, X[:, 1] + y) for options in (SAMPLED, {}))
    assert_allclose(actual.predict(X), expected.predict(X), atol=1e-4)
    assert backend.get_bin_edges(backend.get_booster(actual)) == backend.get_bin_edges(backend.get_booster(expected))


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "shared")])
@pytest.mark.parametrize("has_fpreproc", [False, True])
def test_cross_validation_matches(backend, classes, trees, has_fpreproc):
    X, y = make_classification_data(classes=classes)
    rows = np.random.default_rng(0).permutation(len(y))
    folds = [(rows[:1000], rows[1000:]), (rows[500:], rows[:500])]
    params = (
        backend.default_params
        | get_class_params(classes)
        | {backend.metric_parameter: "auc_mu" if classes > 2 and backend.name == "lightgbm" else "auc"}
    )
    options = {"fpreproc": lambda train, valid, params: (train, valid, params | {"lambda": 50})} if has_fpreproc else {}
    actual, expected = (
        backend.run_cv(
            backend.module.cv, params, backend.create_dataset(X, y), 3, folds, trees=trees, **options, **sampling
        )
        for sampling in (SAMPLED, {})
    )
    assert list(actual) == list(expected)
    assert_allclose(list(actual.values()), list(expected.values()), rtol=1e-5)


def test_column_samples_match_if_a_callback_sets_weights_in_every_round(backend):
    X, y = make_classification_data()
    datasets = []

    def create_dataset():
        datasets.append(backend.create_dataset(X, y))
        return datasets[-1]

    callback = backend.create_callback(lambda _, index: datasets[-1].set_weight(2.0 + index * y), before=True)
    assert_training_matches(backend, {"colsample_bytree": 0.4}, create_dataset, callbacks=[callback])


@pytest.mark.parametrize("change", ["learning rate", "labels", "weights", "regularization", "scale_pos_weight"])
@pytest.mark.parametrize("first_round", [0, 2])
def test_changes_by_callbacks_match(backend, change, first_round):
    X, y = make_classification_data()
    datasets = []

    def create_dataset():
        datasets.append(backend.create_dataset(X, y))
        return datasets[-1]

    def apply_change(model, index):
        if index != first_round:
            return
        if change == "labels":
            datasets[-1].set_label(np.where(X[:, 3] > 1, 1, y))
        elif change == "weights":
            datasets[-1].set_weight(1.0 + 3 * y)
        else:
            params = {"learning rate": {"eta": 0.05}, "regularization": {"reg_lambda": 50}}.get(change, {change: 3})
            (model.set_param if backend.name == "xgboost" else model.reset_parameter)(params)

    callbacks = [backend.create_callback(apply_change, before=True)]
    assert_training_matches(backend, {}, create_dataset, callbacks=callbacks)
