"""Whole fits through the CUDA backend, against the same fits with the kernels on the host."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import brier_score_loss

import boostproper as bp
from boostproper.cuda.device import DISABLING_VARIABLE
from boostproper.device_arrays import is_device_array
from boostproper.xgboost import device as xgboost_device
from tests.cuda.conftest import HAS_GPU
from tests.problems import get_class_params, make_classification_data, make_multi_label_data

ROW_COUNT = 2000 if HAS_GPU else 90
ROUND_COUNT = 4
PARAMS = {"device": "cuda", "max_depth": 2, "n_jobs": 1}

pytestmark = pytest.mark.filterwarnings("ignore:.*(No visible GPU|Device is changed|mismatched devices)")


@pytest.fixture
def transfers(cuda_backend, monkeypatch):
    """Counts the rounds by where their gradients were, and the predictions that a booster returned to the host."""
    counts = dict.fromkeys(["device_rounds", "host_rounds", "predictions"], 0)
    boost, predict = xgb.Booster.boost, xgb.Booster.predict

    def count_round(booster, *arguments, grad, **options):
        counts["device_rounds" if is_device_array(grad) else "host_rounds"] += 1
        return boost(booster, *arguments, grad=grad, **options)

    def count_prediction(*arguments, **options):
        counts["predictions"] += 1
        return predict(*arguments, **options)

    monkeypatch.setattr(xgb.Booster, "boost", count_round)
    monkeypatch.setattr(xgb.Booster, "predict", count_prediction)
    return counts


@pytest.fixture
def run_on_both(transfers, monkeypatch):
    """A function that returns `function()` on the device and on the host. `transfers` then counts the former."""

    def run(function):
        with monkeypatch.context() as patch:
            patch.setenv(DISABLING_VARIABLE, "1")
            expected = function()
        assert not transfers["device_rounds"]
        transfers.update(host_rounds=0, predictions=0)
        return function(), expected

    return run


def create_classifier(**params):
    return bp.ProperXGBClassifier(**PARAMS | {"n_estimators": ROUND_COUNT, "rule": "brier"} | params)


def split_rows(*arrays):
    return [array[:ROW_COUNT] for array in arrays], [array[ROW_COUNT:] for array in arrays]


def assert_same_logs(actual, expected):
    assert {name: list(log) for name, log in actual.items()} == {name: list(log) for name, log in expected.items()}
    for name, log in expected.items():
        assert_allclose(list(actual[name].values()), list(log.values()), rtol=1e-4)


def assert_same_classifiers(actual, expected, X):
    assert actual.get_booster().num_boosted_rounds() == expected.get_booster().num_boosted_rounds()
    assert np.ptp(expected.predict_proba(X), axis=0).max() > 0.05
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-4)
    assert_same_logs(*(getattr(model, "evals_result_", {}) for model in (actual, expected)))


def create_scheduler():
    return [xgb.callback.LearningRateScheduler(lambda index: 0.5 / (1 + index))]


ESTIMATOR_CASES = {
    "binary": (2, {}),
    "binary with calibration": (2, {"calibrate": True, "rule": "exponential", "scale_pos_weight": 2}),
    "binary with metrics": (2, {"eval_metric": ["auc", "spherical", brier_score_loss], "rule": "beta(0.5,2)"}),
    "binary with early stopping": (2, {"early_stopping_rounds": 1, "n_estimators": 50, "learning_rate": 1.5}),
    "binary with a callback": (2, {"callbacks": create_scheduler()}),
    "per class": (3, {"rule": "log", "calibrate": True}),
    "vector leaves": (3, {"multi_strategy": "multi_output_tree"}),
    "forest": (3, {"num_parallel_tree": 2, "subsample": 0.8}),
    "shared": (3, {"trees": "shared", "eval_metric": "merror", "callbacks": create_scheduler()}),
    "ordered": (4, {"trees": "ordered", "rule": "rps", "calibrate": True}),
    "multi-label": (None, {"calibrate": True}),
    "shared multi-label": (None, {"trees": "shared"}),
}


@pytest.mark.parametrize("has_extras", [False, True], ids=["plain", "weights and base margins"])
@pytest.mark.parametrize("name", ESTIMATOR_CASES)
def test_estimator_keeps_its_margins_on_the_device(run_on_both, transfers, rng, name, has_extras):
    class_count, params = ESTIMATOR_CASES[name]
    row_count = ROW_COUNT * 3 // 2
    X, y = make_classification_data(row_count, class_count) if class_count else make_multi_label_data(row_count, 3)
    X[rng.random(X.shape) < 0.1] = np.nan
    base = rng.normal(scale=0.3, size=(row_count, 1 if class_count == 2 else class_count or 3))
    (X, y, weight, base), (*valid, valid_weight, valid_base) = split_rows(X, y, rng.uniform(1, 2, row_count), base)
    options = {"eval_set": [tuple(valid)], "verbose": False}
    if has_extras:
        options |= {"sample_weight": weight, "sample_weight_eval_set": [valid_weight]}
        options |= {"base_margin": base, "base_margin_eval_set": [valid_base]}
    models = run_on_both(lambda: create_classifier(**params).fit(X, y, **options))
    assert transfers["device_rounds"] >= 2
    assert transfers["host_rounds"] == 0
    assert transfers["predictions"] == (0 if "trees" in params else 2)  # Each dataset's first margins.
    assert_same_classifiers(*models, X)


@pytest.mark.parametrize(
    ("class_count", "params"),
    [(2, {"calibrate": True}), (3, {"trees": "shared", "calibrate": True}), (3, {"ensemble": False})],
)
def test_cross_fit_keeps_its_margins_on_the_device(run_on_both, transfers, class_count, params):
    (X, y), valid = split_rows(*make_classification_data(ROW_COUNT + 20, class_count))
    y[0] = y[0] if class_count == 2 else 3  # A class that its fold has never seen.
    actual, expected = run_on_both(
        lambda: create_classifier(cv=2, **params).fit(X, y, eval_set=[tuple(valid)], verbose=False)
    )
    assert transfers["device_rounds"] >= 2 * ROUND_COUNT
    assert transfers["predictions"] <= (0 if "trees" in params else 6)
    assert_same_classifiers(actual, expected, X)
    assert_allclose(actual.oof_proba_, expected.oof_proba_, atol=1e-4)


def test_regressor_keeps_its_margins_on_the_device(run_on_both, transfers, rng):
    X = rng.normal(size=(ROW_COUNT, 3))
    y = X[:, 0] + rng.normal(scale=0.5, size=ROW_COUNT)
    params = PARAMS | {"n_estimators": ROUND_COUNT, "n_bins": 5, "calibrate": True, "validation_fraction": 0.3}
    actual, expected = run_on_both(lambda: bp.ProperXGBRegressor(**params).fit(X, y, verbose=False))
    assert transfers == {"device_rounds": ROUND_COUNT, "host_rounds": 0, "predictions": 0}
    assert_allclose(actual.predict(X), expected.predict(X), atol=1e-4)
    assert_same_logs(actual.evals_result_, expected.evals_result_)


@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_categories_are_matched_by_name_when_a_model_is_continued(run_on_both, transfers, rng, trees):
    def make_frame(categories):
        color = pd.Categorical(rng.choice([*categories, None], ROW_COUNT), categories)
        y = np.where(rng.random(ROW_COUNT) < 0.8, color.isin(["a", "d"]) + 2 * (color == "c"), 0)
        return pd.DataFrame({"noise": rng.normal(size=ROW_COUNT), "color": color}), y

    first, second, valid = (make_frame(list(order)) for order in ("abcde", "edcba", "cadbe"))

    def fit_twice():
        params = {"trees": trees, "enable_categorical": True}
        initial = create_classifier(**params).fit(*first)
        return create_classifier(**params).fit(*second, eval_set=[valid], xgb_model=initial, verbose=False)

    models = run_on_both(fit_twice)
    assert transfers == {
        "device_rounds": 2 * ROUND_COUNT,
        "host_rounds": 0,
        "predictions": 2 if trees == "shared" else 3,
    }
    assert_same_classifiers(*models, valid[0])


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("params", [{"early_stopping_rounds": 9}, {"cv": 2, "trees": "shared"}], ids=str)
def test_estimator_takes_cupy_arrays(cupy, transfers, rng, params, dtype):
    X, y = make_classification_data(ROW_COUNT * 3 // 2, 3)
    (X, y, weight), valid = split_rows((8 * X).round().astype(dtype), y + 5, rng.uniform(1, 2, len(y)))
    valid = [np.concatenate([rows[:9], other]) for rows, other in zip((X, y), valid, strict=False)]  # With copies.

    def fit(convert):
        options = {"sample_weight": convert(weight), "eval_set": [tuple(map(convert, valid))], "verbose": False}
        return create_classifier(missing=0, **params).fit(convert(X), convert(y), **options)

    actual, expected = fit(cupy.asarray), fit(np.asarray)
    assert transfers["host_rounds"] == 0
    assert_same_classifiers(actual, expected, X)
    assert actual.get_booster().attributes()["boostproper_training_checksums"] == expected.get_booster().attr(
        "boostproper_training_checksums"
    )
    base = rng.normal(size=(len(X), 3))
    actual_probabilities = actual.predict_proba(cupy.asarray(X), base_margin=cupy.asarray(base))
    assert_allclose(actual_probabilities, actual.predict_proba(X, base_margin=base), atol=1e-6)
    assert_array_equal(actual.predict(cupy.asarray(X)), actual.predict(X))


def test_regressor_takes_an_exposure_in_cupy_arrays(cupy, transfers, rng):
    X, exposure = rng.normal(size=(ROW_COUNT, 2)), rng.uniform(0.1, 1, ROW_COUNT)
    y = rng.poisson(exposure * np.exp(X[:, 0])).clip(max=4)
    params = PARAMS | {"n_estimators": ROUND_COUNT, "early_stopping_rounds": 0}

    def fit_and_predict(convert):
        model = bp.ProperXGBRegressor(**params).fit(convert(X), convert(y), exposure=convert(exposure))
        return model.predict(convert(X), exposure=convert(exposure))

    assert_allclose(fit_and_predict(cupy.asarray), fit_and_predict(np.asarray), atol=1e-5)
    assert transfers["host_rounds"] == 0


HOST_MARGIN_CASES = {
    "sparse": (sparse.csr_matrix, {"trees": "shared"}),
    "dropout": (np.asarray, {"rate_drop": 0.5}),
    "pruning": (np.asarray, {"updater": f"{'grow_gpu_hist' if HAS_GPU else 'grow_quantile_histmaker'},prune"}),
    "too large": (np.asarray, {}),
}


@pytest.mark.parametrize("name", HOST_MARGIN_CASES)
def test_estimator_computes_gradients_on_the_device_from_host_margins(run_on_both, transfers, monkeypatch, name):
    convert, params = HOST_MARGIN_CASES[name]
    if name == "too large":
        monkeypatch.setattr(xgboost_device, "MAX_FEATURE_MEMORY_FRACTION", 1e-12)
    X, y = make_classification_data(ROW_COUNT, 3)
    models = run_on_both(lambda: create_classifier(**params).fit(convert(X), y))
    assert transfers == {"device_rounds": ROUND_COUNT, "host_rounds": 0, "predictions": ROUND_COUNT}
    assert_same_classifiers(*models, convert(X))


def test_evaluation_set_that_lacks_columns_is_not_traversed(run_on_both):
    X, y = make_classification_data(ROW_COUNT)
    models = run_on_both(lambda: create_classifier().fit(X[:, ::-1], y, eval_set=[(X[:, :2], y)], verbose=False))
    assert_same_logs(*(model.evals_result_ for model in models))


def test_margins_follow_a_callback_that_replaces_the_trees(run_on_both):
    X, y = make_classification_data(ROW_COUNT)
    other = create_classifier(n_estimators=2, device="cpu").fit(X, 1 - y).get_booster().save_raw()

    class ModelLoader(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                model.load_model(other)
            return False

    def fit():
        model = create_classifier(callbacks=[ModelLoader()]).fit(X, y, eval_set=[(X + 0.5, y)], verbose=False)
        return model.evals_result_

    assert_same_logs(*run_on_both(fit))


@pytest.mark.parametrize(
    ("class_count", "options"),
    [(2, {"calibrate": True}), (3, {}), (3, {"trees": "shared", "calibrate": True}), (4, {"trees": "ordered"})],
    ids=str,
)
def test_train_computes_gradients_on_the_device(run_on_both, transfers, class_count, options):
    train, valid = (xgb.DMatrix(*rows) for rows in split_rows(*make_classification_data(ROW_COUNT + 40, class_count)))

    def run_training():
        params, log = PARAMS | get_class_params(class_count), {}
        evaluation = {"evals": [(train, "train"), (valid, "valid")], "evals_result": log, "verbose_eval": False}
        return bp.xgboost.train(params, train, ROUND_COUNT, rule="brier", **evaluation, **options).predict(valid), log

    actual, expected = run_on_both(run_training)
    assert transfers["device_rounds"] == ROUND_COUNT
    assert_allclose(actual[0], expected[0], atol=1e-4)
    assert_same_logs(actual[1], expected[1])


@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_cv_computes_gradients_on_the_device(run_on_both, transfers, trees):
    matrix = xgb.DMatrix(*make_classification_data(ROW_COUNT, 3))
    tables = run_on_both(
        lambda: bp.xgboost.cv(PARAMS | {"num_class": 3}, matrix, 3, rule="brier", trees=trees, nfold=2)
    )
    assert transfers["device_rounds"] == 6
    pd.testing.assert_frame_equal(*tables, atol=1e-5)


@pytest.fixture
def booster_on_gpu(monkeypatch):
    """Without a GPU, XGBoost resets its parameter `device`."""
    if not HAS_GPU:
        monkeypatch.setattr(xgboost_device, "read_device", lambda booster: "cuda:0")


@pytest.mark.usefixtures("booster_on_gpu")
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("interface", ["train", "stock estimator"])
def test_standalone_objective_computes_on_the_boosters_device(run_on_both, transfers, interface, class_count):
    X, y = make_classification_data(ROW_COUNT, class_count)
    objective = bp.xgboost.objective("brier")

    def fit():
        if interface == "train":
            return xgb.train(PARAMS | objective.params(y), xgb.DMatrix(X, y), 3, obj=objective).inplace_predict(X)
        return xgb.XGBClassifier(objective=objective, n_estimators=3, **PARAMS).fit(X, y).predict_proba(X)

    assert_allclose(*run_on_both(fit), atol=1e-4)
    assert transfers["device_rounds"] == 3


@pytest.mark.usefixtures("booster_on_gpu")
def test_standalone_objective_returns_host_arrays_to_a_users_wrapper(transfers):
    X, y = make_classification_data(ROW_COUNT)
    objective = bp.xgboost.objective("brier")
    xgb.train(PARAMS, xgb.DMatrix(X, y), 2, obj=lambda margin, matrix: objective(margin, matrix))
    assert (transfers["device_rounds"], transfers["host_rounds"]) == (0, 2)


def test_standalone_objective_and_metric_take_cupy_arrays(cupy, rng):
    y, margin, weight = rng.integers(0, 3, 20), rng.normal(size=(20, 3)).astype(np.float32), rng.random(20)
    objective, arrays = bp.xgboost.objective("spherical"), [cupy.asarray(array) for array in (y, margin, weight)]
    for actual, expected in zip(objective(*arrays), objective(y, margin, weight), strict=True):
        assert isinstance(actual, cupy.ndarray)
        assert_allclose(cupy.asnumpy(actual, order="C"), expected, rtol=1e-4, atol=1e-6)
    assert objective.metric(*arrays) == objective.metric(y, margin, weight)


@pytest.mark.parametrize("reason", ["small data", "cpu", "row sampling", "ordinal"])
def test_other_runs_stay_on_the_host(transfers, monkeypatch, reason):
    params = {
        "cpu": {"device": "cpu"},
        "row sampling": {"row_sampling": "importance"},
        "ordinal": {"device": "cuda:99"},
    }
    monkeypatch.setattr(xgboost_device, "MIN_DEVICE_MARGINS", ROW_COUNT + (reason == "small data"))
    monkeypatch.setattr("boostproper.training.config.get_min_row_count", lambda feature_count: 1)
    create_classifier(**params.get(reason, {})).fit(*make_classification_data(ROW_COUNT))
    assert (transfers["device_rounds"], transfers["host_rounds"]) == (0, ROUND_COUNT)


def test_booster_subclass_of_a_callback_gets_host_gradients(transfers):
    class CustomBooster(xgb.Booster):
        pass

    class BoosterReplacer(xgb.callback.TrainingCallback):
        def before_training(self, model):
            return CustomBooster(PARAMS, [matrix])

    matrix = xgb.DMatrix(*make_classification_data(ROW_COUNT))
    bp.xgboost.train(PARAMS, matrix, 2, callbacks=[BoosterReplacer()])
    assert (transfers["device_rounds"], transfers["host_rounds"]) == (0, 2)


def test_row_sampling_takes_cupy_arrays(cupy, monkeypatch):
    monkeypatch.setattr("boostproper.training.config.get_min_row_count", lambda feature_count: 1)
    X, y = make_classification_data(3000)
    classifier = create_classifier(row_sampling="importance", max_bin=4096)
    actual, expected = (
        classifier.fit(convert(X), convert(y)).predict_proba(X) for convert in (cupy.asarray, np.asarray)
    )
    assert_allclose(actual, expected, atol=1e-4)
