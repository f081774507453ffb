"""`calibrate(..., by=)` on both boosters' models and inputs."""

import json
import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax

import boostproper as bp
from boostproper.calibration.segment_tree import Segments
from boostproper.data.feature_encoder import encode_features
from boostproper.lightgbm.model import LightGBMModel
from boostproper.lightgbm.segment_feature import LightGBMSegmentFeature
from boostproper.lightgbm.shared_tree_predictor import PREDICTOR_CACHE
from boostproper.xgboost.model import XGBoostModel
from boostproper.xgboost.segment_feature import XGBoostSegmentFeature
from tests import exporters
from tests.boosters import LightGBM, XGBoost
from tests.calibration.models import NATIVE_MODELS
from tests.problems import get_class_params

CHANNELS = ["web", "app", "shop", "phone", "mail"]
CODE_TYPES = {"feature_types": ["q", "q", "c"], "enable_categorical": True}


def make_data(row_count=4000, classes=2, drift=0.0, seed=0):
    """Return two normal features and a channel from 0 to 4, labels, and the true probabilities. Channel 1 drifts."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(row_count, 2)), rng.integers(0, 5, row_count)]).astype(np.float32)
    margin = X[:, np.arange(classes) % 2] * np.arange(classes) / (classes - 1)
    margin[:, -1] += drift * (X[:, 2] == 1) + 0.5 * (X[:, 2] == 3) - 1
    p = softmax(margin, axis=1)
    return X, (rng.random((row_count, 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1), p


def make_drifted_data(classes=2):
    return make_data(6000, classes, drift=1.5, seed=1)[:2]


def to_frame(X, categories=CHANNELS):
    channel = pd.Categorical(np.array(CHANNELS)[X[:, 2].astype(int)], categories)
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "sales channel": channel})


def assert_repaired(predict, classes=2):
    """`predict` maps fresh rows to probabilities. Without `by`, the drifting channel's ratio is about 1.7."""
    X, _, p = make_data(5000, classes, drift=1.5, seed=2)
    channel, forecast = X[:, 2].astype(int), predict(X).reshape(len(X), -1)[:, -1]
    assert_allclose(np.bincount(channel, p[:, -1]) / np.bincount(channel, forecast), 1, atol=0.13)


def predict_segment_round(backend, model, X):
    if backend.name == "lightgbm":
        return model.predict(X, num_iteration=1, raw_score=True)
    matrix = xgb.DMatrix(X, base_margin=np.zeros(X.shape[0]), enable_categorical=True)
    return model[model.num_boosted_rounds() - 1 :].predict(matrix, output_margin=True)


def assert_contributions_sum_to_the_margin(backend, model, X):
    margin = backend.predict(model, X, raw=True)
    if backend.name == "lightgbm":
        contributions = model.predict(X, pred_contrib=True)
    else:
        contributions = model.predict(backend.create_dataset(X), pred_contribs=True)
    assert_allclose(contributions.reshape(*margin.shape, -1).sum(axis=-1), margin, atol=2e-5)


@pytest.mark.filterwarnings("ignore:.*booster=dart", "ignore:(?s).*num_parallel_tree")
@pytest.mark.parametrize(
    ("backend", "params"),
    [*NATIVE_MODELS, (XGBoost(), {"multi_strategy": "multi_output_tree", "num_parallel_tree": 2})],
    ids=lambda value: getattr(value, "name", str(value)),
)
@pytest.mark.parametrize(("classes", "is_categorical"), [(2, False), (3, True)])
def test_every_model_type_is_repaired_and_remains_usable(backend, params, classes, is_categorical):
    # XGBoost's exact method cannot train on categorical features.
    convert = to_frame if is_categorical and params.get("tree_method") != "exact" else np.asarray
    X, y, _ = make_data(classes=classes)
    params = get_class_params(classes) | params
    model = backend.train_native(params, backend.create_dataset(convert(X), y))
    before = backend.serialize_model(model)
    X, y = make_drifted_data(classes)
    calibrated = backend.module.calibrate(model, convert(X), y, by=2)
    assert backend.serialize_model(model) == before
    assert backend.count_rounds(calibrated) == 11
    assert_repaired(lambda X: backend.predict(backend.reload_model(calibrated), convert(X)), classes)
    assert_contributions_sum_to_the_margin(backend, calibrated, convert(X[:50]))

    expected = backend.predict(calibrated, convert(X))
    for result in (
        backend.module.merge([calibrated, calibrated]),
        backend.module.calibrate(calibrated, convert(X), y),
        backend.module.calibrate(calibrated, convert(X), y, by=2),
    ):
        assert_allclose(backend.predict(result, convert(X)), expected, atol=0.01)
    if params.get("boosting") == "rf":  # LightGBM continues no random forest.
        return
    params.pop("sigmoid", None)  # A calibrated model's margins are log-odds.
    continued = backend.train_native(params, backend.create_dataset(convert(X), y), 2, init=calibrated)
    assert backend.count_rounds(continued) == 13
    assert bp.Log().score(y, backend.predict(continued, convert(X))) < 1.02 * bp.Log().score(y, expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("is_categorical", [False, True])
def test_converters_reproduce_the_model(backend, classes, is_categorical):
    (X, y, _), (X_valid, y_valid) = make_data(classes=classes), make_drifted_data(classes)
    if not is_categorical:  # The values include 0, and others that float32 cannot represent.
        X, X_valid = (features.astype(float) * [1, 1, 0.1] for features in (X, X_valid))
    if backend.name == "lightgbm":
        dataset = lgb.Dataset(X, y, categorical_feature=[2] * is_categorical)
    else:
        dataset = xgb.DMatrix(X, y, **CODE_TYPES if is_categorical else {})
    model = backend.module.calibrate(backend.train(get_class_params(classes), dataset, 5), X_valid, y_valid, by=2)
    assert backend.count_rounds(model) == 6
    X = X_valid[:200]
    X[:4, 2] = np.nan, 7, 33, np.nan
    expected, X = backend.predict(model, X).reshape(len(X), -1), X.astype(np.float32)
    assert_allclose(exporters.predict_with_treelite(backend, model, X), expected, atol=1e-5)
    exporters.assert_shap_sums_to_the_margin(backend, model, X)
    assert_allclose(exporters.predict_with_onnx(backend, model, X)[:, -1], expected[:, -1], atol=1e-5)


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("backend", [XGBoost(), LightGBM()], ids=lambda backend: backend.name)
@given(data=st.data())
def test_tree_gives_each_value_its_offset_and_any_other_value_zero(backend, is_categorical, data):
    numbers = st.floats(-(2.0**100), 2.0**100, width=32).filter(lambda value: not 0 < abs(value) < 1e-30)
    candidates = st.integers(0, 300) if is_categorical else numbers | st.integers(-3, 3)
    values = np.array(data.draw(st.lists(candidates, min_size=2, max_size=40, unique_by=float)), float)
    seen = values[: data.draw(st.integers(1, len(values) - 1))]
    X, y = np.arange(100.0)[:, None] % 2, np.arange(100) % 2
    if backend.name == "lightgbm":
        booster = backend.train_native({}, lgb.Dataset(X, y, categorical_feature=[0] * is_categorical), 1)
        feature = LightGBMSegmentFeature(LightGBMModel(booster), 0)
    else:
        dataset = xgb.DMatrix(X, y, feature_types=["c" if is_categorical else "q"], enable_categorical=True)
        booster = backend.train_native({}, dataset, 1)
        feature = XGBoostSegmentFeature(XGBoostModel(booster), 0)
    segments = Segments(seen, feature.is_categorical, 1)
    model = feature.add_tree(booster, segments.create_tree(np.arange(len(seen) + 1.0)[:, None]))
    queries = np.append(values, [np.nan, -1, 0, 301])
    if not is_categorical:
        neighbors = [np.nextafter(seen[seen != 0].astype(np.float32), bound) for bound in (-np.inf, np.inf)]
        queries = np.concatenate([queries, *neighbors])
    offsets = {value: rank + 1 for rank, value in enumerate(sorted(seen))}
    actual = predict_segment_round(backend, backend.reload_model(model), queries[:, None])
    assert actual.tolist() == [offsets.get(value, 0) for value in queries]


@pytest.mark.parametrize("case", ["reordered", "subset", "ordered", "polars", "native matrix"])
def test_categories_get_the_codes_of_the_model(backend, case):
    X, y, _ = make_data()

    def convert(X, categories=CHANNELS):
        frame = to_frame(X, categories)
        return (
            frame.assign(**{"sales channel": frame["sales channel"].cat.as_ordered()}) if case == "ordered" else frame
        )

    model = backend.train({}, backend.create_dataset(convert(X), y))
    X, y = make_drifted_data()
    if case == "subset":
        X, y = X[X[:, 2] > 0], y[X[:, 2] > 0]
    frame = convert(X, sorted(CHANNELS[case == "subset" :]))
    if case == "polars":
        frame = pl.from_pandas(frame)
    elif case == "native matrix":
        frame = (
            xgb.QuantileDMatrix(frame, enable_categorical=True) if backend.name == "xgboost" else frame.iloc[:, ::-1]
        )
    calibrated = backend.module.calibrate(model, frame, y, by="sales channel")
    offsets = predict_segment_round(backend, calibrated, convert(np.arange(5.0).repeat(3).reshape(5, 3)))
    assert offsets[1] - offsets[2] == pytest.approx(1.5, abs=0.25)
    assert (offsets[0] == 0) == (case == "subset")


def test_lightgbm_gives_an_unknown_category_the_common_intercept():
    X, y, _ = make_data()
    model = LightGBM().train({}, lgb.Dataset(to_frame(X[X[:, 2] < 4], CHANNELS[:4]), y[X[:, 2] < 4]))
    X, y = make_drifted_data()
    calibrated = bp.lightgbm.calibrate(model, to_frame(X, CHANNELS[::-1]), y, by="sales channel")
    assert_array_equal(predict_segment_round(LightGBM(), calibrated, to_frame(X)) == 0, X[:, 2] == 4)


def test_estimator_with_a_feature_encoder_takes_the_original_column_name(backend):
    def convert(X):
        return to_frame(X).astype({"sales channel": str}).rename(columns={"sales channel": "channel [1]"})

    X, y, _ = make_data()
    encoded, encoder = encode_features(convert(X))
    options = {"enable_categorical": True} if backend.name == "xgboost" else {}
    model = backend.create_classifier(**options).fit(encoded, np.array(["no", "yes"])[y])
    model.coding_ = encoder
    X, y = make_drifted_data()
    frame = convert(X).iloc[:, ::-1]
    frame.iloc[:20, 0] = "unknown"
    calibrated = backend.module.calibrate(model, frame, np.array(["no", "yes"])[y], by="channel [1]")
    assert_repaired(lambda X: pickle.loads(pickle.dumps(calibrated)).predict_proba(convert(X)))


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_matrix, np.ndarray.tolist, pd.DataFrame])
def test_zero_is_a_segment_unless_the_booster_reads_it_as_missing(backend, convert):
    model = backend.train({}, backend.create_dataset(*make_data()[:2]))
    X, y = make_drifted_data()
    offsets = predict_segment_round(backend, backend.module.calibrate(model, convert(X), y, by=2), X)
    is_missing = backend.name == "xgboost" and sparse.issparse(convert(X))
    assert_array_equal(offsets == 0, (X[:, 2] == 0) & is_missing)
    assert offsets[X[:, 2] == 1][0] - offsets[X[:, 2] == 2][0] == pytest.approx(1.5, abs=0.25)


def test_custom_missing_value_gets_the_common_intercept(backend):
    params = {"missing": 0} if backend.name == "xgboost" else {"zero_as_missing": True}
    model = backend.create_native_classifier(**params).fit(*make_data()[:2])
    X, y = make_drifted_data()
    calibrated = backend.module.calibrate(model, X, y, by=2)
    assert_array_equal(predict_segment_round(backend, backend.get_booster(calibrated), X) == 0, X[:, 2] == 0)


def test_lightgbm_keeps_integers_distinct_that_float32_merges():
    def convert(X):
        return X + np.array([0, 0, 20_260_100.0])

    X, y, _ = make_data()
    model = LightGBM().train({}, lgb.Dataset(convert(X), y))
    X, y = make_drifted_data()
    calibrated = bp.lightgbm.calibrate(model, convert(X), y, by=2)
    assert_repaired(lambda X: calibrated.predict(convert(X)))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("with_base", [False, True])
def test_folded_model_is_optimal_in_its_slope_and_close_to_it_in_each_intercept(backend, rng, classes, with_base):
    model = backend.train(get_class_params(classes), backend.create_dataset(*make_data(classes=classes)[:2]), 40)
    X, y = make_drifted_data(classes)
    shape, weight = backend.predict(model, X).shape, rng.integers(1, 3, len(y))
    base = rng.normal(size=shape) / 2 + (X[:, 2] == 2).reshape(-1, *[1] * (classes > 2)) if with_base else None
    calibrated = backend.module.calibrate(model, X, y, weight, by=2, **{backend.base_margin_keyword: base})
    p = backend.predict(calibrated, X, base=base).reshape(len(X), -1)
    residual = weight[:, None] * (np.eye(classes)[y][:, -p.shape[1] :] - p)
    trees = backend.predict(model, X, raw=True, base=np.zeros(shape) if with_base else None).reshape(p.shape)
    assert abs(np.sum(residual * trees) / weight.sum()) < 1e-3
    assert_allclose(np.eye(5)[X[:, 2].astype(int)].T @ residual / (weight.sum() / 5), 0, atol=0.03)
    if backend.name == "xgboost":
        from_matrix = bp.xgboost.calibrate(model, backend.create_dataset(X, y, weight, base), by=2)
        assert_allclose(backend.predict(from_matrix, X, base=base).reshape(p.shape), p, atol=1e-5)


def test_weights_may_be_counts_or_have_any_scale(backend, rng):
    model = backend.train({}, backend.create_dataset(*make_data()[:2]))
    X, y, _ = make_data(600, drift=1.5, seed=1)
    counts = rng.integers(0, 4, len(y))
    repeated = backend.module.calibrate(model, X.repeat(counts, axis=0), y.repeat(counts), by=2)
    assert backend.count_rounds(repeated) == 11
    for scale in (1, 1e-20, 1e20):
        weighted = backend.module.calibrate(model, X, y, counts * scale, by=2)
        assert_allclose(backend.predict(weighted, X), backend.predict(repeated, X), atol=1e-4)


def test_model_without_drift_equals_plain_calibration(backend):
    model = backend.train({}, backend.create_dataset(*make_data()[:2]))
    X, y, _ = make_data(1000, seed=1)
    plain, by_value = (backend.module.calibrate(model, X, y, by=by) for by in (None, 0))
    assert backend.serialize_model(by_value) == backend.serialize_model(plain)


@pytest.mark.parametrize("kind", ["booster", "native estimator", "estimator"])
def test_best_iteration_includes_the_new_round(backend, kind):
    train, valid = make_data(seed=3)[:2], make_data(300, seed=4)[:2]
    if kind == "booster":
        datasets = backend.create_dataset(*train), backend.create_dataset(*valid)
        model = backend.train_native({}, datasets[0], 200, valid=datasets[1], early_stopping_rounds=5)
    else:
        model = backend.create_classifier() if kind == "estimator" else backend.create_native_classifier()
        backend.fit_with_early_stopping(model, *train, *valid)
    calibrated = backend.module.calibrate(model, *make_drifted_data(), by=2)
    booster = calibrated if kind == "booster" else backend.get_booster(calibrated)
    assert booster.best_iteration + (backend.name == "xgboost") == backend.count_rounds(booster)
    if hasattr(calibrated, "best_iteration_"):
        assert_repaired(lambda X: calibrated.predict_proba(X, num_iteration=calibrated.best_iteration_))
    assert_repaired(lambda X: backend.predict(booster, X) if kind == "booster" else calibrated.predict_proba(X))


@pytest.mark.parametrize("convert", [np.asarray, to_frame])
def test_merged_shared_trees_are_repaired(backend, convert, monkeypatch):
    monkeypatch.setattr("boostproper.lightgbm.shared_tree_predictor.MIN_TREE_COUNT", 0)
    X, y, _ = make_data(classes=3)
    options = {"enable_categorical": True} if backend.name == "xgboost" else {}
    model = backend.create_classifier(trees="shared", cv=2, calibrate=True, **options).fit(convert(X), y)
    X, y = make_drifted_data(3)
    X = convert(X)
    before = model.predict_proba(X)
    calibrated = backend.module.calibrate(model, X, y, by=2, by_class=True)
    assert_repaired(lambda X: calibrated.predict_proba(convert(X)), 3)
    assert_array_equal(model.predict_proba(X), before)
    p = calibrated.predict_proba(X)
    if backend.name == "lightgbm":
        assert PREDICTOR_CACHE[calibrated.stock_].can_predict(X)
    else:
        trees = json.loads(calibrated.get_booster().save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        assert {tree["tree_param"]["size_leaf_vector"] for tree in trees} == {"3"}
        assert_allclose(bp.xgboost.to_scalar_trees(calibrated).predict_proba(X), p, atol=1e-6)
    assert_allclose(backend.predict(backend.get_booster(calibrated), X), p, atol=1e-7)


def test_each_label_gets_its_own_offsets(backend, rng):
    def sample_labels(X, drift):
        p = expit(X[:, :2] + drift * (X[:, 2:] == 1) * [0, 1] - 1)
        return (rng.random(p.shape) < p).astype(int), p

    X, X_valid = make_data()[0], make_drifted_data()[0]
    model = backend.create_classifier(trees="shared", n_estimators=30).fit(X, sample_labels(X, 0)[0])
    y, p = sample_labels(X_valid, 1.5)
    forecast = backend.module.calibrate(model, X_valid, y, by=2).predict_proba(X_valid)
    indicators = np.eye(5)[X_valid[:, 2].astype(int)].T
    assert_allclose(indicators @ p / (indicators @ forecast), 1, atol=0.12)


def test_regressor_gets_the_mean_of_each_segment(backend, rng):
    def compute_means(X, factor):
        return np.exp(X[:, 0] / 2) * np.where(X[:, 2] == 1, factor, 1)

    X, X_valid = make_data()[0], make_drifted_data()[0]
    model = backend.create_regressor(n_estimators=30).fit(X, rng.poisson(compute_means(X, 1)))
    means, channel = compute_means(X_valid, 1.7), X_valid[:, 2].astype(int)
    calibrated = backend.module.calibrate(model, X_valid, rng.poisson(means), by=2)
    assert_allclose(np.bincount(channel, means) / np.bincount(channel, calibrated.predict(X_valid)), 1, atol=0.1)


def test_regressor_of_rare_counts_is_repaired_under_exposure(backend, rng):
    X, X_valid, exposure = make_data(15_000)[0], make_data(15_000, seed=1)[0], rng.uniform(0.1, 1, 15_000)
    model = backend.create_regressor(n_estimators=15)
    model.fit(X, rng.poisson(0.3 * np.exp(X[:, 0] / 4) * exposure), exposure=exposure)
    channel = X_valid[:, 2].astype(int)
    means = 0.3 * np.exp(X_valid[:, 0] / 4 + 0.7 * (channel == 1)) * exposure
    calibrated = backend.module.calibrate(model, X_valid, rng.poisson(means), by=2, exposure=exposure)
    forecast = calibrated.predict(X_valid, exposure=exposure)
    assert_allclose(np.bincount(channel, means) / np.bincount(channel, forecast), 1, atol=0.08)


@pytest.mark.parametrize("make_target", [np.exp, lambda x: np.round(20 * x)])
def test_regressor_of_a_wide_target_is_refused(backend, make_target):
    X = make_data(500)[0]
    model = backend.create_regressor(n_estimators=2).fit(X, make_target(X[:, 0]))
    with pytest.raises(ValueError, match=r"only for integers in at most 20 bins.* the model has \d\d bins"):
        backend.module.calibrate(model, *make_drifted_data(), by=2)


def test_monotone_constraints_are_preserved_or_refused(backend):
    constraints = (0, 1, 0) if backend.name == "xgboost" else [0, 1, 0]
    model = backend.create_classifier(monotone_constraints=constraints)
    backend.fit_with_early_stopping(model, *make_data()[:2], *make_data(300, seed=4)[:2])
    calibrated = backend.module.calibrate(model, *make_drifted_data(), by=2)
    line = np.column_stack([np.zeros(100), np.linspace(-3, 3, 100), np.ones(100)])
    assert np.diff(calibrated.predict_proba(line)[:, 1]).min() >= 0
    for candidate in (model, calibrated, backend.get_booster(calibrated)):
        with pytest.raises(ValueError, match="by=1 has a monotone constraint"):
            backend.module.calibrate(candidate, *make_data(100, seed=1)[:2], by=1)


@pytest.mark.parametrize(
    ("by", "error", "message"),
    [
        ("channel", ValueError, r"by='channel' is not a feature of the model: its features are \['a', 'b', 'sales"),
        (3, ValueError, "from 0 to 2, got 3"),
        (-1, ValueError, "from 0 to 2, got -1"),
        (True, TypeError, "got bool"),
        (pd.Series([1, 2]), TypeError, "name or the index of one feature of the model, got Series"),
        ("a", ValueError, r"has [\d,]+ distinct values in X, and the limit is 5,000"),
        ("b", ValueError, "missing, or an unknown category, in every row"),
    ],
)
def test_invalid_by_is_rejected(backend, by, error, message):
    X, y, _ = make_data(300)
    model = backend.train({}, backend.create_dataset(to_frame(X), y), 2)
    X, y = make_drifted_data()
    with pytest.raises(error, match=message):
        backend.module.calibrate(model, to_frame(X).assign(b=np.nan), y, by=by)


def test_onnx_converts_hundreds_of_categories(backend, rng):
    X = np.arange(6000, dtype=np.float32)[:, None] % 400
    y, y_valid = ((rng.random(len(X)) < rng.random(400)[X[:, 0].astype(int)]).astype(int) for _ in range(2))
    if backend.name == "lightgbm":
        dataset = lgb.Dataset(X, y, categorical_feature=[0])
    else:
        dataset = xgb.DMatrix(X, y, feature_types=["c"], enable_categorical=True)
    model = backend.module.calibrate(backend.train_native({"max_depth": 1}, dataset, 1), X, y_valid, by=0)
    assert backend.count_rounds(model) == 2
    assert_allclose(exporters.predict_with_onnx(backend, model, X)[:, 1], backend.predict(model, X), atol=1e-5)
    assert_contributions_sum_to_the_margin(backend, model, X[:400])


def test_quantile_matrix_predicts_the_offset_of_every_value():
    """XGBoost's estimators continue training on such a matrix."""
    X, y = make_drifted_data()
    model = bp.xgboost.calibrate(XGBoost().train({}, xgb.DMatrix(*make_data()[:2])), X, y, by=2)[10:]
    assert_array_equal(model.predict(xgb.QuantileDMatrix(X)), model.predict(xgb.DMatrix(X)))


def test_lightgbm_refits_the_model_or_linear_trees_are_rejected():
    X, y = make_drifted_data()
    constant, linear = (
        LightGBM().train_native({"linear_tree": flag}, lgb.Dataset(*make_data()[:2])) for flag in (False, True)
    )
    assert_repaired(bp.lightgbm.calibrate(constant, X, y, by=2).refit(X, y).predict)
    with pytest.raises(ValueError, match="by=2 cannot be used with linear_tree=True"):
        bp.lightgbm.calibrate(linear, X, y, by=2)


def test_large_category_codes_are_rejected():
    with pytest.raises(ValueError, match="1,000 categories with codes up to 9,990,000"):
        Segments(np.arange(1000) * 1e4, True, 1)


def test_numeric_feature_of_a_quantile_matrix_is_rejected():
    model = XGBoost().train({}, xgb.DMatrix(*make_data(300)[:2]), 2)
    with pytest.raises(ValueError, match="QuantileDMatrix, which holds bins"):
        bp.xgboost.calibrate(model, xgb.QuantileDMatrix(*make_drifted_data()), by=2)
