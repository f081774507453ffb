import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import boostproper as bp
from boostproper.lightgbm.shared_tree_predictor import PREDICTOR_CACHE
from tests.boosters import LightGBM
from tests.problems import make_classification_data, make_multi_label_data

# Each gives a target from two features in [-1, 1].
DISTRIBUTIONS = {
    "heteroscedastic": lambda a, b, rng: rng.normal(3 * a, np.exp(b)),
    "skewed": lambda a, b, rng: rng.lognormal(2 * a + b / 2, 0.5),
    "bimodal": lambda a, b, rng: rng.normal(a + np.where(rng.random(a.shape) < 0.5 + 0.4 * b, 3, -3), 0.5),
    "counts": lambda a, b, rng: rng.poisson(np.exp(1 + 1.5 * a)),
    "zero-inflated": lambda a, b, rng: (rng.random(a.shape) < 0.4 + 0.3 * a) * rng.lognormal(b, 0.5),
    "half-integer ratings": lambda a, b, rng: np.round(rng.normal(6 + 3 * a, 1.5)).clip(1, 10) / 2,
    "negative": lambda a, b, rng: -1e6 - rng.gamma(2, np.exp(a)),
}


def make_regression_data(distribution="heteroscedastic", row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3))
    return X, DISTRIBUTIONS[distribution](X[:, 0], X[:, 1], rng)


def create_small_regressor(backend, **params):
    return backend.create_regressor(**{"n_estimators": 10, "n_bins": 12} | params)


def estimate_optimal_crps(distribution, X, y):
    samples = DISTRIBUTIONS[distribution](*(np.tile(x, (2, 200, 1)) for x in X.T[:2]), np.random.default_rng(9))
    return abs(samples - y).mean() - abs(samples[0] - samples[1]).mean() / 2


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_default_forecasts_are_calibrated_and_near_optimal_crps(backend, distribution):
    X, y = make_regression_data(distribution, 6000)
    X_new, y_new = make_regression_data(distribution, 4000, seed=1)
    model = backend.create_regressor().fit(X, y)
    forecast = model.predict_distribution(X_new)
    assert forecast.crps(y_new).mean() < 1.07 * estimate_optimal_crps(distribution, X_new, y_new)
    assert_allclose(model.predict(X_new), forecast.mean(), rtol=1e-6, atol=1e-5)
    assert forecast.mean().mean() == pytest.approx(y_new.mean(), abs=0.05 * y.std())
    pit = forecast.pit(y_new)
    low, high = forecast.interval(0.9).T
    assert stats.kstest(pit, "uniform").statistic < 0.04
    assert np.mean((low < y_new) & (y_new < high)) < 0.94
    assert np.mean((low <= y_new) & (y_new <= high)) > 0.875
    for is_selected in (X_new[:, 0] > 0, X_new[:, 0] < 0, X_new[:, 1] > 0, X_new[:, 1] < 0):
        assert np.mean(abs(pit[is_selected] - 0.5) < 0.45) == pytest.approx(0.9, abs=0.06)


def test_bimodal_forecast_has_no_mass_between_modes(backend):
    X, y = make_regression_data("bimodal", 3000)
    forecast = backend.create_regressor().fit(X, y).predict_distribution([[0, 0.9, 0], [0, -0.9, 0]])
    assert_allclose(forecast.cdf([[-1, 1]]), [[0.14, 0.14], [0.86, 0.86]], atol=0.1)
    assert np.all(np.diff(forecast.cdf([[-1, 1]])) < 0.01)


@pytest.mark.parametrize(("distribution", "step"), [("counts", 1), ("half-integer ratings", 0.5)])
def test_discrete_target_gives_quantiles_on_its_grid(backend, distribution, step):
    X, y = make_regression_data(distribution)
    forecast = backend.create_regressor().fit(X, y).predict_distribution(X)
    assert not np.any(forecast.quantile([0.05, 0.333, 0.5, 0.95]) % step)
    forecast = (
        backend.create_regressor(reg_lambda=1).fit(X, y).predict_distribution(X)
    )  # More shrinkage widens the forecasts.
    assert forecast.cdf(2).mean() == pytest.approx(np.mean(y <= 2), abs=0.01)


@pytest.mark.parametrize("row_count", [9_999, 10_000])
def test_default_reg_lambda_increases_only_on_small_data(backend, row_count):
    X, y = make_regression_data(row_count=row_count)
    small_l2, native_l2 = (5, 1) if backend.name == "xgboost" else (1, 0)
    default, regularized, native = (
        backend.create_regressor(n_estimators=3, early_stopping_rounds=0, **params).fit(X, y).predict(X)
        for params in ({}, {"reg_lambda": small_l2}, {"reg_lambda": native_l2})
    )
    assert not np.array_equal(regularized, native)
    assert_array_equal(default, regularized if row_count < 10_000 else native)


def test_point_mass_probability_is_preserved(backend):
    X, y = make_regression_data("zero-inflated", 4000)
    forecast = backend.create_regressor().fit(X, y).predict_distribution(X)
    assert abs(forecast.cdf(0) - (0.6 - 0.3 * X[:, 0])).mean() < 0.075  # Half a constant's error.
    assert not forecast.cdf(-1e-300).any()
    assert not forecast.quantile(0.1).any()


def test_quantiles_are_robust_to_extreme_outlier(backend):
    X, y = make_regression_data("skewed", 2000)
    X_new, y_new = make_regression_data("skewed", 2000, seed=1)
    clean, corrupted = (
        backend.create_regressor().fit(X, target).predict_distribution(X_new) for target in (y, np.r_[1e12, y[1:]])
    )
    for level in (0.1, 0.5, 0.9):
        losses = [mean_pinball_loss(y_new, forecast.quantile(level), alpha=level) for forecast in (clean, corrupted)]
        assert losses[1] < 1.03 * losses[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_predicted_mean_includes_outliers(backend, rng, sign):
    X = rng.normal(size=(3000, 4))
    y = sign * np.r_[[1e5] * 5, rng.gamma(2, 50, 2995)]
    assert backend.create_regressor().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


def test_n_estimators_is_upper_bound_unless_early_stopping_is_off(backend):
    X, y = make_regression_data(row_count=1000)
    X_new, y_new = make_regression_data(row_count=2000, seed=1)
    model = backend.create_regressor(n_estimators=300).fit(X, y)
    assert_array_equal(model.predict(X_new), backend.create_regressor().fit(X, y).predict(X_new))
    assert np.mean(abs(model.predict_distribution(X_new).pit(y_new) - 0.5) < 0.45) > 0.86
    assert backend.count_rounds(backend.get_booster(model)) < 200
    assert backend.count_rounds(backend.get_booster(model.set_params(early_stopping_rounds=0).fit(X, y))) == 300


def test_default_intervals_have_nominal_coverage_on_concrete_dataset(backend, reference_data):
    table = pd.read_parquet(reference_data / "data/numeric/concrete.parquet")
    scores = []
    for seed in range(5):
        rows = table.sample(frac=1, random_state=seed)
        X = rows.drop(columns="target")
        y = rows["target"]
        backend.fit(model := backend.create_regressor(), X[:618], y[:618], eval_set=[(X[618:824], y[618:824])])
        forecast = model.predict_distribution(X[824:])
        scores.append([y[824:].between(*forecast.interval(0.9).T).mean(), forecast.crps(y[824:]).mean()])
    coverage, crps = np.mean(scores, axis=0)
    assert 0.87 < coverage < 0.93
    assert crps < {"xgboost": 2.384, "lightgbm": 2.456}[backend.name]  # Under the booster's own L2 penalty.


def test_lightgbm_default_reg_lambda_scales_with_small_weights():
    X, y = make_regression_data()
    params = {"min_child_weight": 0, "early_stopping_rounds": 0}
    models = [create_small_regressor(LightGBM(), **params).fit(X, y, np.full(600, weight)) for weight in (1, 1 / 512)]
    assert_allclose(*(model.predict(X) for model in models), atol=1e-4)


@pytest.mark.parametrize("calibrates_in_fit", [True, False])
def test_calibration_leaves_small_means_unbiased(backend, rng, calibrates_in_fit):
    X = rng.normal(size=(12_000, 4))
    mean = np.exp(1.8 * X[:, 0])
    y = rng.poisson(mean)
    is_small = mean < 0.2
    if calibrates_in_fit:
        model = backend.create_regressor(calibrate=True).fit(X[:3000], y[:3000])
    else:
        overfit = backend.create_regressor(n_estimators=250, early_stopping_rounds=0).fit(X[:1000], y[:1000])
        model = backend.module.calibrate(overfit, X[1000:2000], y[1000:2000])
    assert 0.75 < model.predict(X[is_small]).mean() / mean[is_small].mean() < 1.3


def test_calibration_widens_narrow_intervals(backend):
    X, y = make_regression_data("bimodal")
    X_new, y_new = make_regression_data("bimodal", 3000, seed=1)
    overfit = backend.create_regressor(n_estimators=300, early_stopping_rounds=0).fit(X, y)
    calibrated = backend.module.calibrate(overfit, *make_regression_data("bimodal", 1000, seed=2))
    before, after = (np.mean(abs(m.predict_distribution(X_new).pit(y_new) - 0.5) < 0.45) for m in (overfit, calibrated))
    assert abs(after - 0.9) < abs(before - 0.9) / 2


@pytest.mark.parametrize("options", [{}, {"cv": 3, "calibrate": True}, {"rule": "crps"}], ids=str)
@pytest.mark.parametrize("value", [0, -2.5, 1e12])
def test_constant_target_gives_point_forecast(backend, value, options):
    X = make_regression_data(row_count=100)[0]
    model = backend.create_regressor(**options).fit(X, np.full(100, value))
    forecast = model.predict_distribution(X)
    assert_array_equal(model.predict(X), value)
    assert_array_equal(forecast.quantile([0, 0.5, 1]), value)
    assert_array_equal(forecast.crps(value + 3), 3)


@pytest.mark.parametrize("values", [[0, 1], [0.2, 0.7], [False, True]], ids=str)
def test_two_valued_target_is_treated_as_numeric(backend, values):
    X, y = make_classification_data()
    forecast = backend.create_regressor(cv=KFold(2)).fit(X, np.array(values)[y]).predict_distribution(X)
    assert forecast.cdf(values[0]).mean() == pytest.approx(1 - y.mean(), abs=0.02)
    assert set(forecast.quantile(0.5)) == set(values)


def test_low_noise_target_has_error_below_bin_width(backend, rng):
    X = rng.uniform(-1, 1, (4000, 1))
    y = 3 * X[:, 0] + 0.001 * rng.normal(size=4000)
    model = backend.create_regressor(n_estimators=200, learning_rate=0.3, reg_lambda=1).fit(X[:3000], y[:3000])
    forecast = model.predict_distribution(X[3000:])
    width = np.diff(model.bin_edges_).max()
    assert forecast.crps(y[3000:]).mean() < width / 3
    low, high = forecast.interval(0.9).T
    assert np.mean((low <= y[3000:]) & (y[3000:] <= high)) > 0.9


@pytest.mark.parametrize("distribution", ["skewed", "counts"])
@pytest.mark.parametrize("options", [{}, {"calibrate": True}, {"trees": "per_class"}, {"rule": "crps"}], ids=str)
def test_early_stopping_uses_crps_of_unbinned_targets(backend, distribution, options, rng):
    X, y = make_regression_data(distribution)
    X_valid, y_valid = make_regression_data(distribution, seed=1)
    weight = rng.random(600)
    y_valid[:2] = -50, 900  # Beyond the bins.
    model = create_small_regressor(backend, learning_rate=0.5, **options)
    best_score, log = backend.fit_with_early_stopping(model, X, y, X_valid, y_valid, weight)
    assert best_score == min(log["crps"]) < log["crps"][-1]
    assert best_score == pytest.approx(
        np.average(model.predict_distribution(X_valid).crps(y_valid), weights=weight), rel=1e-5
    )
    assert (model.temperature_ != 1) == ("calibrate" in options)


@pytest.mark.parametrize("rule", ["log", "rps", "one_vs_rest(focal(2))"])
def test_regressor_matches_classifier_on_bin_indices(backend, rule, rng):
    X, y = make_regression_data()
    weight = rng.random(600)
    model = create_small_regressor(
        backend, rule=rule, max_depth=3, cv=3, random_state=0, reg_lambda=2, early_stopping_rounds=0
    ).fit(X, y, sample_weight=weight)
    bin_indices = np.digitize(y, model.bin_edges_[1:-1])
    params = model.get_params()
    del params["n_bins"]
    classifier = type(backend.create_classifier())(**params).fit(X, bin_indices, sample_weight=weight)
    assert_allclose(model.predict_distribution(X).probabilities, classifier.predict_proba(X), atol=1e-6)
    assert_allclose(model.oof_distribution_.probabilities, classifier.oof_proba_, atol=1e-6)
    assert not hasattr(model.set_params(cv=None).fit(X, y), "oof_distribution_")


def test_crps_rule_matches_rps_only_on_equal_width_bins(backend):
    X, y = make_classification_data(classes=5)
    assert_allclose(
        *(create_small_regressor(backend, rule=rule).fit(X, y).predict(X) for rule in ("CRPS", "rps")), atol=1e-4
    )
    assert (
        abs(
            create_small_regressor(backend, rule="crps").fit(X, y**3).predict(X)
            - create_small_regressor(backend, rule="rps").fit(X, y**3).predict(X)
        ).max()
        > 1
    )


def test_default_fit_trains_on_all_rows_for_best_holdout_round_count(backend):
    X, y = make_regression_data()
    model = backend.create_regressor(n_bins=12).fit(X, y)
    rounds = backend.count_rounds(backend.get_booster(model))
    assert rounds == 1 + np.argmin(next(iter(model.evals_result_.values()))["crps"]) < 100
    assert_allclose(
        model.predict(X), create_small_regressor(backend, n_estimators=rounds).fit(X, y).predict(X), atol=1e-5
    )


def test_default_early_stopping_ignores_training_eval_set(backend):
    X, y = make_regression_data()
    scored = backend.create_regressor(n_bins=12).fit(X, y, eval_set=[(X, y)])
    assert_allclose(scored.predict(X), backend.create_regressor(n_bins=12).fit(X, y).predict(X), atol=1e-5)


def test_lightgbm_is_silent_by_default_and_accepts_metric_parameter(capsys):
    model = bp.ProperLGBMRegressor(n_bins=8, metric="l2", n_jobs=1).fit(*make_regression_data(row_count=200))
    assert capsys.readouterr().out == ""
    assert set(model.best_score_["valid_0"]) == {"crps", "l2", "multi_logloss"}


def test_time_series_cv_logs_out_of_fold_crps_without_earliest_rows(backend):
    X, y = make_regression_data()
    model = backend.create_regressor(n_bins=8, cv=TimeSeriesSplit(3)).fit(X, y)
    losses = model.oof_distribution_.crps(y)
    assert np.isnan(losses).tolist() == [True] * 150 + [False] * 450
    assert min(next(iter(model.evals_result_.values()))["crps"]) == pytest.approx(np.nanmean(losses), rel=1e-5)


def test_weights_shift_the_distribution(backend):
    X, y = make_regression_data()
    weight = np.exp(y / 3)
    model = backend.create_regressor(**backend.no_split_params).fit(X, y, sample_weight=weight)
    assert model.predict(X[:1])[0] == pytest.approx(np.average(y, weights=weight), abs=0.05)


def test_metrics_receive_targets_and_predicted_means(backend, rng):
    def compute_custom_error(y, mean, sample_weight=None):
        value = mean_absolute_error(y, mean, sample_weight=sample_weight)
        return value if backend.name == "xgboost" else ("compute_custom_error", value, False)

    X, y = make_regression_data()
    X_valid, y_valid = make_regression_data(seed=1)
    weight = rng.random(600)
    model = create_small_regressor(backend, stop_on="rmse", learning_rate=0.5)
    best_score, log = backend.fit_with_early_stopping(
        model, X, y, X_valid, y_valid, weight, metric=[compute_custom_error, "mae", "crps", "rps"]
    )
    assert best_score == pytest.approx(
        root_mean_squared_error(y_valid, model.predict(X_valid), sample_weight=weight), rel=1e-5
    )
    assert_allclose(log["compute_custom_error"], log["mae"])
    assert set(log) == {"compute_custom_error", "mae", "crps", "rps", "rmse", backend.get_log_loss_name(3)}


@pytest.mark.parametrize("options", [{}, {"cv": 2, "calibrate": True}], ids=str)
@pytest.mark.parametrize("distribution", ["negative", "counts", "zero-inflated"])
def test_saved_model_is_native_softmax_with_bin_edges(backend, distribution, options, tmp_path):
    X, y = make_regression_data(distribution)
    path = tmp_path / "model.json"
    model = create_small_regressor(backend, **options).fit(X, y)
    model.save_model(path)
    loaded = type(model)()
    native = backend.load_model(path)
    loaded.load_model(path)
    for restored in (loaded, pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(loaded))):
        assert_array_equal(restored.bin_edges_, model.bin_edges_)
        assert_array_equal(
            restored.predict_distribution(X).quantile([0.1, 0.9]), model.predict_distribution(X).quantile([0.1, 0.9])
        )
    assert_allclose(backend.predict(native, X), model.predict_distribution(X).probabilities, atol=1e-6)
    assert_array_equal(backend.get_bin_edges(native), model.bin_edges_)
    native.save_model(path)
    loaded.load_model(path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert len(loaded.set_params(n_bins=5, n_estimators=2).fit(X, y).bin_edges_) == 6

    backend.get_booster(backend.create_classifier().fit(*make_classification_data(classes=3))).save_model(path)
    with pytest.raises(ValueError, match="no bin edges"):
        loaded.load_model(path)


def test_continuing_calibrating_and_merging_preserve_bins(backend):
    X, y = make_regression_data()
    X_new, y_new = make_regression_data(seed=1)
    first = create_small_regressor(backend).fit(X, y)
    second = create_small_regressor(backend).fit(
        X_new, y_new, **{"xgb_model" if backend.name == "xgboost" else "init_model": first}
    )
    calibrated = backend.module.calibrate(first, X_new, y_new)
    merged = backend.module.merge([first, second])
    for model in (second, calibrated, merged):
        assert_array_equal(model.bin_edges_, first.bin_edges_)
        assert bp.scorer("crps")(model, X_new, y_new) > bp.scorer("crps")(first, X_new, y_new)
    with pytest.raises(ValueError, match="bin edges"):
        backend.module.merge([first, create_small_regressor(backend).fit(X_new, y_new)])
    with pytest.raises(ValueError, match="no bin edges"):
        create_small_regressor(backend).fit(
            X, y, **{backend.init_keyword: backend.create_classifier().fit(*make_classification_data(classes=3))}
        )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, sparse.csr_matrix, np.ndarray.tolist])
def test_input_containers_match_array_predictions(backend, convert):
    X, y = make_regression_data()
    data = convert(X)
    original_y = y.copy()
    actual = (
        backend.create_regressor(n_bins=12)
        .fit(data, pl.Series(y) if convert is pl.DataFrame else pd.Series(y))
        .predict(data)
    )
    assert_allclose(actual, backend.create_regressor(n_bins=12).fit(X, y).predict(X), atol=1e-5)
    assert_array_equal(y, original_y)


def test_crps_scorer_supports_searches_and_pipelines(backend, rng):
    X, y = make_regression_data()
    weight = rng.random(600)
    pipeline = make_pipeline(StandardScaler(), create_small_regressor(backend))
    scorer = pickle.loads(pickle.dumps(bp.scorer("crps")))
    parameter_name = f"{pipeline.steps[-1][0]}__n_estimators"
    search = GridSearchCV(pipeline, {parameter_name: [1, 20]}, scoring=scorer, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {parameter_name: 20}
    assert scorer(search, X, y) == pytest.approx(
        -create_small_regressor(backend, n_estimators=20).fit(X, y).predict_distribution(X).crps(y).mean(), rel=0.02
    )
    with sklearn.config_context(enable_metadata_routing=True):
        model = create_small_regressor(backend).set_fit_request(sample_weight=False)
        scores = cross_validate(model, X, y, cv=KFold(2), scoring={"crps": scorer}, params={"sample_weight": weight})
    losses = clone(model).fit(X[300:], y[300:]).predict_distribution(X[:300]).crps(y[:300])
    assert scores["test_crps"][0] == pytest.approx(-np.average(losses, weights=weight[:300]))
    with pytest.raises(TypeError, match="predict_distribution, got LinearRegression"):
        scorer(LinearRegression().fit(X, y), X, y)
    with pytest.raises(ValueError, match='regressor by "crps"'):
        bp.scorer("log")(search, X, y)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, [*range(99), np.nan], "NaN or infinity, got NaN in row 99"),
        ({}, [-np.inf, *range(99)], "got -inf in row 0"),
        ({}, pd.array([None, *range(99)], "Float64"), "NaN"),
        ({}, ["a", "b"] * 50, "must be numbers"),
        ({}, np.arange(100).astype("datetime64[D]"), "real numbers, got datetime"),
        ({}, np.ones((100, 2)), "single column"),
        ({}, range(99), "inconsistent numbers"),
        ({"n_bins": 2}, range(100), "n_bins.*from 3 to 1000, got 2"),
        ({"rule": "vince"}, range(100), "binary only"),
        ({"objective": "poisson"}, range(100), "objective='poisson'"),
        ({"monotone_constraints": (1, 0, 0)}, range(100), "monotone_constraints=.* would constrain each bin"),
        ({"stop_on": "auc"}, range(100), "'auc' on the bin indices"),
    ],
)
def test_invalid_input_leaves_estimator_unfitted(backend, options, y, message):
    estimator = backend.create_regressor(**options)
    X = make_regression_data(row_count=100)[0]
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)
    for method in (estimator.predict, estimator.predict_distribution):
        with pytest.raises(NotFittedError):
            method(X)


def test_base_margins_and_missing_validation_targets_are_rejected(backend):
    X, y = make_regression_data()
    with pytest.raises(ValueError, match="subtract it from y"):
        create_small_regressor(backend).fit(X, y, **{backend.base_margin_keyword: y})
    with pytest.raises(ValueError, match="NaN in row 0"):
        backend.fit_with_early_stopping(create_small_regressor(backend), X, y, X, y * np.nan)
    with pytest.raises(ValueError, match='"crps" is for numeric targets'):
        backend.create_classifier(rule="crps").fit(*make_classification_data())


@pytest.mark.parametrize("options", [{}, {"cv": 2, "calibrate": True}], ids=str)
@pytest.mark.parametrize("kind", ["bins", "classes", "labels"])
def test_lightgbm_shared_tree_predictor_matches_booster(kind, options, rng):
    backend = LightGBM()
    X, y = make_multi_label_data(2100, 26) if kind == "labels" else make_classification_data(2100, 26)
    X = (
        pd.DataFrame(X)
        .mask(rng.random(X.shape) < 0.1)
        .add_prefix("x")
        .assign(x0=pd.cut(X[:, 0], 9, labels=list("qwertyuio")))
    )
    model = (backend.create_regressor if kind == "bins" else backend.create_classifier)(
        n_estimators=80, trees="shared", early_stopping_rounds=0, **options
    ).fit(X, y)
    assert PREDICTOR_CACHE[model.stock_]
    for estimator in (model, pickle.loads(pickle.dumps(model))):
        margins = estimator.predict(X, raw_score=True), estimator.predict(X[:1], raw_score=True, num_iteration=7)
        assert PREDICTOR_CACHE[estimator.stock_]
        assert_array_equal(margins[0], estimator.stock_.predict(X, raw_score=True))
        assert_array_equal(margins[1], estimator.stock_.predict(X[:1], raw_score=True, num_iteration=7))
        assert kind == "bins" or np.array_equal(estimator.predict_proba(X), estimator.stock_.predict(X))
    model.booster_.set_leaf_output(0, 0, 99.0)
    assert_array_equal(model.predict(X, raw_score=True), model.stock_.predict(X, raw_score=True))


def test_lightgbm_partly_shared_model_matches_booster():
    backend = LightGBM()
    X, y = make_classification_data(900, 26)
    model = backend.create_classifier(n_estimators=80, trees="shared").fit(
        X, y, init_model=backend.create_classifier(n_estimators=1).fit(X, y)
    )
    assert_array_equal(model.predict_proba(X), model.stock_.predict(X))
