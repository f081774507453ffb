"""`merge` averages several native models into one."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.exporters import assert_shap_sums_to_the_margin, predict_with_onnx, predict_with_treelite
from tests.problems import get_class_params, make_classification_data, make_multi_label_data

X_NEW = make_classification_data(300, seed=9)[0]


def assert_merge_averages_margins(backend, models, weights=None, X=X_NEW, base=None):
    before = list(map(backend.serialize_model, models))
    merged = backend.module.merge(models, weights)
    expected = np.average([backend.predict(model, X, True, base).astype(float) for model in models], 0, weights)
    for model in (merged, backend.reload_model(merged)):
        assert_allclose(backend.predict(model, X, True, base), expected, atol=1e-6, rtol=1e-6)
    assert list(map(backend.serialize_model, models)) == before
    return merged


def train_dissimilar_models(backend, classes):
    """Return three models with different base rates, round counts and rules."""
    params = get_class_params(classes)
    first = backend.create_dataset(*make_classification_data(400, classes, seed=1, shift=-3))
    second = backend.create_dataset(*make_classification_data(400, classes, seed=2, shift=1))
    third = backend.create_dataset(*make_classification_data(400, classes, seed=3))
    return [
        backend.train_native(params, first, 7),
        backend.train(params, second, 12, rule="brier"),
        backend.train(params, third, 3, trees="shared"),
    ]


@pytest.mark.parametrize("classes", [2, 4])
def test_merged_margins_are_the_weighted_mean(backend, rng, classes):
    models = train_dissimilar_models(backend, classes)
    merged = assert_merge_averages_margins(backend, models)
    assert backend.count_rounds(merged) == 22
    base = rng.normal(size=backend.predict(merged, X_NEW).shape)
    assert_merge_averages_margins(backend, models, [1, 2, 3], base=base)
    assert_merge_averages_margins(backend, [merged, models[0]], [2, 1])
    assert_merge_averages_margins(backend, models[:1])
    assert backend.count_rounds(assert_merge_averages_margins(backend, models, [0, 1, 1])) == 15


def test_long_models_merge_within_rounding_error(backend):
    datasets = [backend.create_dataset(*make_classification_data(seed=seed)) for seed in range(5)]
    models = [backend.train_native({}, dataset, 100) for dataset in datasets]
    expected = np.mean([backend.predict(model, X_NEW, raw=True).astype(float) for model in models], axis=0)
    actual = backend.predict(backend.module.merge(models), X_NEW, raw=True)
    assert_allclose(actual, expected, rtol=0, atol=1e-5 if backend.name == "xgboost" else 1e-12)
    assert_allclose(bp.logit.inverse(actual), bp.logit.inverse(expected), rtol=0, atol=1e-6)


@pytest.mark.parametrize("backend", [XGBoost(), LightGBM()], ids=lambda backend: backend.name)
def test_merge_accepts_weights_of_any_magnitude(backend):
    models = train_dissimilar_models(backend, 2)

    @given(st.lists(st.floats(1e-9, 1e9), min_size=3, max_size=3))
    def check_merge(weights):
        assert_merge_averages_margins(backend, models, weights)

    check_merge()


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize(
    ("backend", "params"),
    [
        (XGBoost(), {"booster": "dart", "rate_drop": 0.3}),
        (XGBoost(), {"num_parallel_tree": 3, "subsample": 0.7}),
        (XGBoost(), {"tree_method": "exact", "gamma": 5}),
        (LightGBM(), {"boosting": "dart"}),
        (LightGBM(), {"linear_tree": True}),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
@pytest.mark.parametrize("classes", [2, 4])
def test_special_tree_types_merge_with_default_trees(backend, params, classes):
    X, y = make_classification_data(classes=classes)
    dataset = lgb.Dataset(X, y) if backend.name == "lightgbm" else backend.create_dataset(X, y)
    special = backend.train_native(get_class_params(classes) | params, dataset)
    default = train_dissimilar_models(backend, classes)[0]
    assert_merge_averages_margins(backend, [special, default], [1, 3])
    assert_merge_averages_margins(backend, [default, special, special])


@pytest.mark.parametrize("params", [{"sigmoid": 2}, {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}])
def test_lightgbm_merge_converts_raw_scores_to_log_odds(params):
    backend = LightGBM()
    X, y = make_classification_data()
    special = backend.train_native(params, backend.create_dataset(X, y))
    default = backend.train_native({"objective": "cross_entropy"}, backend.create_dataset(X, y))
    for models in ([special, default], [default, special], [special, special]):
        expected = np.mean([bp.logit(model.predict(X_NEW)) for model in models], axis=0)
        assert_allclose(bp.logit(backend.reload_model(bp.lightgbm.merge(models)).predict(X_NEW)), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("backend", "objective"),
    [
        *((XGBoost(), name) for name in ("reg:squarederror", "count:poisson", "reg:gamma", "reg:tweedie")),
        *((LightGBM(), name) for name in ("regression", "poisson")),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_merged_regressors_keep_their_link(backend, objective):
    X, y = make_classification_data()
    params = {"objective": objective}
    models = [backend.train_native(params, backend.create_dataset(X, y + level)) for level in (0.5, 4)]
    merged = assert_merge_averages_margins(backend, models)
    margin = backend.predict(merged, X_NEW, raw=True)
    expected = margin if objective in ("reg:squarederror", "regression") else np.exp(margin)
    assert_allclose(backend.predict(merged, X_NEW), expected, rtol=1e-5)


def test_cv_booster_is_merged_up_to_its_best_round():
    backend = LightGBM()
    X, y = make_classification_data()
    options = {"nfold": 3, "callbacks": [lgb.early_stopping(3, verbose=False)], "return_cvbooster": True}
    for cv in (lgb.cv, bp.lightgbm.cv):
        folds = cv(backend.get_native_params({}), backend.create_dataset(X, y), 99, **options)["cvbooster"]
        merged = bp.lightgbm.merge(folds)
        assert merged.current_iteration() == 3 * folds.best_iteration < 3 * 99
        assert_allclose(merged.predict(X, raw_score=True), np.mean(folds.predict(X, raw_score=True), 0), atol=1e-12)


@pytest.mark.parametrize("factory_name", ["create_classifier", "create_native_classifier"])
def test_estimators_merge_into_an_estimator_with_their_best_rounds(backend, factory_name):
    names = np.array(["a", "b", "c"]) if factory_name == "create_classifier" else np.arange(3)
    models = [getattr(backend, factory_name)(learning_rate=0.6) for _ in range(2)]
    for seed, model in enumerate(models):
        X, y = make_classification_data(classes=3, seed=seed)
        X_valid, y_valid = make_classification_data(classes=3, seed=5)
        backend.fit_with_early_stopping(model, X, names[y], X_valid, names[y_valid])
    merged = backend.module.merge(iter(models))
    expected = np.sqrt(models[0].predict_proba(X_NEW) * models[1].predict_proba(X_NEW))
    assert type(merged) is type(models[0])
    assert_allclose(merged.predict_proba(X_NEW), expected / expected.sum(axis=1, keepdims=True), atol=1e-6)
    assert_array_equal(merged.predict(X_NEW), names[expected.argmax(axis=1)])


@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_multi_label_models_merge(backend, trees):
    estimators = [backend.create_classifier(trees=trees).fit(*make_multi_label_data(seed=seed)) for seed in range(2)]
    models = list(map(backend.get_booster, estimators))
    merged = assert_merge_averages_margins(backend, models)
    expected = backend.predict(merged, X_NEW, True).ravel()
    assert_allclose(bp.logit(backend.predict(merged, X_NEW).ravel()), expected, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
def test_merged_model_exports_and_continues_training(backend, classes):
    merged = backend.module.merge(train_dissimilar_models(backend, classes))
    X, y = make_classification_data(classes=classes)
    p = backend.predict(merged, X_NEW).reshape(300, -1)
    assert_allclose(predict_with_onnx(backend, merged, X_NEW)[:, -p.shape[1] :], p, atol=1e-5)
    assert_allclose(predict_with_treelite(backend, merged, X_NEW), p, atol=1e-5)
    assert_shap_sums_to_the_margin(backend, merged, X_NEW)
    continued = backend.train_native(get_class_params(classes), backend.create_dataset(X, y), 5, init=merged)
    assert backend.count_rounds(continued) == 27
    assert bp.Log().score(y, backend.predict(continued, X)) < bp.Log().score(y, backend.predict(merged, X))


def make_categorical_data(levels="abcde", names=("c", "x")):
    X, y = make_classification_data()
    column = pd.cut(X[:, 0], 5, labels=list("abcde")).as_unordered().set_categories(list(levels))
    return pd.DataFrame(dict(zip(names, (column, X[:, 1]), strict=True))), y


def test_merged_model_matches_categories_by_name(backend):
    X, y = make_categorical_data()
    models = [backend.train({}, backend.create_dataset(X[start::2], y[start::2])) for start in range(2)]
    assert_merge_averages_margins(backend, models, X=make_categorical_data("edcba")[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: make_categorical_data("edcba"), r"categories: \[\['a', 'b'.* and \[\['e', 'd'"),
        (lambda X, y: make_categorical_data("abcdef"), "categories"),
        (lambda X, y: make_categorical_data(names=("c", "z")), r"feature names: \['c', 'x'\] and \['c', 'z'\]"),
        (lambda X, y: (X[["x", "c"]], y), "feature names"),
        (lambda X, y: (X.assign(z=1.0), y), "numbers of features: 2 and 3"),
        (lambda X, y: (X.assign(c=X["c"].cat.codes), y), "categor"),
        (lambda X, y: (X, y + 1), r"classes: \[0, 1\] and \[1, 2\]"),
        (lambda X, y: (X, np.arange(len(y)) % 3), "objectives"),
    ],
)
def test_incompatible_models_are_rejected(backend, change, message):
    options = {"enable_categorical": True} if backend.name == "xgboost" else {}
    first = backend.create_classifier(**options).fit(*make_categorical_data())
    other = backend.create_classifier(**options).fit(*change(*make_categorical_data()))
    for models in ([first, first, other], map(backend.get_booster, [first, first, other])):
        with pytest.raises(ValueError, match=f"models 0 and 2 differ in their {message}"):
            backend.module.merge(models)


def test_different_positive_class_or_class_count_is_rejected(backend):
    X, y = make_classification_data()
    with pytest.raises(ValueError, match=r"classes: \[1, 0\] and \[0, 1\]"):
        backend.module.merge([backend.create_classifier(pos_label=label).fit(X, y) for label in (0, 1)])
    models = [backend.train({"num_class": classes}, backend.create_dataset(X, y)) for classes in (3, 4)]
    with pytest.raises(ValueError, match="numbers of outputs: 3 and 4"):
        backend.module.merge(models)


def test_invalid_arguments_are_rejected(backend):
    model = backend.train({}, backend.create_dataset(*make_classification_data()))
    for weights, message in [([1], "2 models"), ([1, -1], "got -1"), ([0, 0], "all zero"), ([1, np.nan], "NaN")]:
        with pytest.raises(ValueError, match=message):
            backend.module.merge([model, model], weights)
    with pytest.raises(ValueError, match="no models"):
        backend.module.merge([])
    with pytest.raises(TypeError, match="a list of models, got Booster"):
        backend.module.merge(model)
    foreign_model = xgb.XGBRegressor() if backend.name == "lightgbm" else lgb.LGBMRegressor()
    with pytest.raises(TypeError, match=type(foreign_model).__name__):
        backend.module.merge([model, foreign_model])
