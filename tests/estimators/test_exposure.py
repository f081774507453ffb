import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import gammaln, softmax
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import boostproper as bp
from boostproper.calibration.temperature import create_calibrator
from boostproper.distributions.bins import Bins
from boostproper.distributions.exposure import ExposureOffset
from boostproper.distributions.exposure_fitting import _fit_size
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets
from tests.boosters import LightGBM, XGBoost


def make_claims(mean=3, size=2, row_count=600, seed=0, effect=0.6):
    """Return features, counts, exposures and true means. A `size` of None gives Poisson counts."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.7, 1.7, (row_count, 3))
    exposure = np.where(rng.random(row_count) < 0.4, 1, rng.uniform(0.02, 1, row_count))
    rate = np.exp(effect * X[:, 0])
    means = mean * rate / rate.mean() * exposure
    return X, rng.poisson(means * (rng.gamma(size, 1 / size, row_count) if size else 1)), exposure, means


def create_small_regressor(backend, **params):
    return backend.create_regressor(**{"n_estimators": 8, "early_stopping_rounds": 0} | params)


@pytest.mark.parametrize(
    ("mean", "size", "effect"), [(0.1, None, 0.6), (0.1, 1, 0.6), (1, None, 1), (3, None, 1), (3, 2, 0.6), (3, 2, 0)]
)
def test_short_and_full_policies_get_their_true_mean_and_coverage(backend, mean, size, effect):
    X, y, exposure, _ = make_claims(mean, size, 10_000, effect=effect)
    X_new, y_new, new_exposure, means = make_claims(mean, size, 10_000, 1, effect)
    model = backend.create_regressor(random_state=0).fit(X, y, exposure=exposure)
    forecast = model.predict_distribution(X_new, exposure=new_exposure)
    assert_allclose(model.predict(X_new, exposure=new_exposure), forecast.mean(), rtol=1e-4, atol=1e-6)
    for rows in (new_exposure < 0.2, new_exposure == 1):
        assert forecast.mean()[rows].sum() / means[rows].sum() == pytest.approx(1, abs=0.15)
        assert np.mean(abs(forecast.pit(y_new)[rows] - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)


def test_large_counts_over_a_wide_range_of_exposures(backend, rng):
    X, exposure = rng.uniform(-1, 1, (4000, 2)), np.exp(rng.uniform(7, 11, 4000))
    means = exposure * np.exp(X[:, 0] - 6)
    model = backend.create_regressor(n_estimators=150, n_bins=32).fit(X, rng.poisson(means), exposure=exposure)
    ratio = model.predict(X, exposure=exposure) / means
    assert_allclose([ratio[rows].mean() for rows in np.array_split(np.argsort(exposure), 4)], 1, atol=0.15)


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("new_exposure", [0.001, 0.1, 1, 1.5])
def test_distribution_without_features_matches_scipy(backend, size, new_exposure):
    X, y, exposure, _ = make_claims(2, size, 30_000, effect=0)
    model = create_small_regressor(backend, n_estimators=1, learning_rate=1e-6).fit(X, y, exposure=exposure)
    mean = 2 * new_exposure
    expected = stats.nbinom(size, size / (size + mean)) if size else stats.poisson(mean)
    forecast = model.predict_distribution(X[:1], exposure=new_exposure)
    assert_allclose(forecast.cdf([np.arange(10)])[0], expected.cdf(np.arange(10)), atol=0.02)
    assert forecast.mean()[0] == pytest.approx(mean, rel=0.07)


@pytest.mark.parametrize(("mean", "size", "has_splits"), [(0.1, 1, False), (3, None, False), (3, 1, True)])
def test_trees_split_on_exposure_only_far_from_poisson(backend, mean, size, has_splits):
    X, y, exposure, _ = make_claims(mean, size, 4000)
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    booster = backend.get_booster(model)
    is_used = "f3" in booster.get_score() if isinstance(backend, XGBoost) else booster.feature_importance()[3] > 0
    assert is_used == has_splits


def test_size_is_scipys_maximum_likelihood_estimate(rng):
    counts, means, weight = rng.negative_binomial(2, 0.4, 500), rng.uniform(2, 4, 500), rng.uniform(0, 2, 500)
    sizes = np.geomspace(0.5, 8, 200)[:, None]
    expected = sizes[np.argmax(stats.nbinom.logpmf(counts, sizes, sizes / (sizes + means)) @ weight), 0]
    assert _fit_size(counts, means, weight) == pytest.approx(expected, rel=0.03)


@given(
    seed=st.integers(0, 100), bin_count=st.integers(3, 40), scale=st.sampled_from([1, 1e6]), log_ratio=st.floats(-9, 3)
)
def test_extrapolation_multiplies_the_mean_within_the_bins(seed, bin_count, scale, log_ratio):
    rng = np.random.default_rng(seed)
    centers = scale * np.arange(bin_count) ** 2.0
    margin = rng.normal(scale=5, size=(4, bin_count))
    expected = np.minimum(softmax(margin, axis=1) @ centers * np.exp(log_ratio), centers[-1])
    offset = ExposureOffset(np.zeros(bin_count), centers, 1, 1, 1)
    shifted = offset.extrapolate(margin, np.full(4, np.exp(log_ratio)), centers, truncate=True)
    assert_allclose(softmax(shifted, axis=1) @ centers, expected, rtol=2e-3, atol=1e-11 * centers[-1])


def test_means_outside_the_training_range_are_proportional(backend):
    X, y, exposure, _ = make_claims(0.5, row_count=3000)
    y[exposure.argmin()] = 1000  # An outlier, whose bin must not receive the extrapolated mass.
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    X = X[X[:, 0] < 0]
    for limit, factor in [(exposure.min(), 0.01), (1, 2)]:
        expected = factor * model.predict(X, exposure=limit)
        assert_allclose(model.predict(X, exposure=factor * limit), expected, rtol=1e-6)
        assert_allclose(model.predict_distribution(X, exposure=factor * limit).mean(), expected, rtol=1e-3)


def test_distribution_beyond_the_largest_count_is_refused_unless_truncated(backend):
    X, y, exposure, _ = make_claims()
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    with pytest.raises(ValueError, match=r"mean must lie in \[0, .* outside the training range \[0.02\d+, 1\].*unit"):
        model.predict_distribution(X, exposure=365)
    assert np.all(model.predict_distribution(X, exposure=365, truncate=True).mean() > 0.7 * y.max())
    assert bp.scorer("crps")(model, X, y, exposure=np.full(len(y), 365)) < -y.max() / 2


def test_unit_of_exposure_and_rows_without_weight_have_no_effect(backend):
    X, y, exposure, _ = make_claims()
    expected = create_small_regressor(backend).fit(X, y, exposure=exposure)
    in_hours = create_small_regressor(backend).fit(X, y, exposure=8192 * exposure)
    assert_allclose(in_hours.predict(X, exposure=8192 * exposure), expected.predict(X, exposure=exposure), rtol=1e-3)
    weighted = create_small_regressor(backend).fit(
        np.vstack([X, X]),
        np.append(y, 3 * y),
        sample_weight=np.repeat([1, 0], len(y)),
        exposure=np.append(exposure, 2 * exposure),
    )
    assert_allclose(weighted._get_bins().to_list(), expected._get_bins().to_list(), rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"calibrate": True},
        {"cv": 3, "calibrate": True},
        {"trees": "per_class"},
        {"trees": "shared", "rule": "crps"},
    ],
    ids=str,
)
def test_logged_metrics_are_those_of_the_returned_model(backend, options):
    X, y, exposure, _ = make_claims(row_count=1000)
    X_new, y_new, new_exposure, _ = make_claims(seed=1)
    new_exposure = new_exposure.clip(exposure.min())
    model = create_small_regressor(backend, **options)
    eval_options = {"eval_set": [(X_new, y_new)], backend.eval_exposure_keyword: [new_exposure]}
    history = backend.fit(model, X, y, metric="mae", exposure=exposure, **eval_options)[0]
    forecast = model.predict_distribution(X_new, exposure=new_exposure)
    assert history["crps"][-1] == pytest.approx(forecast.crps(y_new).mean(), rel=1e-4)
    assert history["mae"][-1] == pytest.approx(mean_absolute_error(y_new, forecast.mean()), rel=1e-4)


def test_out_of_fold_distribution_and_calibration_keep_the_exposure(backend):
    X, y, exposure, means = make_claims(row_count=5000)
    model = backend.create_regressor(cv=3, calibrate=True, random_state=0).fit(X, y, exposure=exposure)
    for predicted in (model.oof_distribution_.mean(), model.predict(X, exposure=exposure)):
        assert_allclose(
            [predicted[rows].sum() / means[rows].sum() for rows in (exposure < 0.2, exposure == 1)], 1, 0.15
        )


@pytest.mark.parametrize("convert", [np.asarray, lambda X: pd.DataFrame(X, columns=["a", "b", "c"])])
def test_calibrate_matches_calibration_during_training(backend, convert):
    X, y, exposure, _ = make_claims()
    X_new, y_new, new_exposure, _ = make_claims(row_count=3000, seed=1)
    X, X_new = convert(X), convert(X_new)
    model = create_small_regressor(backend, n_estimators=40).fit(X, y, exposure=exposure)
    expected = clone(model).set_params(calibrate=True)
    backend.fit(
        expected, X, y, exposure=exposure, eval_set=[(X_new, y_new)], **{backend.eval_exposure_keyword: [new_exposure]}
    )
    actual = backend.module.calibrate(model, X_new, y_new, exposure=new_exposure)
    assert actual.temperature_ != 1
    assert_allclose(actual.predict(X, exposure=exposure), expected.predict(X, exposure=exposure), rtol=5e-3)
    with pytest.raises(ValueError, match="exposure is missing"):
        backend.module.calibrate(model, X_new, y_new)
    with pytest.raises(ValueError, match="rows that the model was trained on"):
        backend.module.calibrate(model, X, y, exposure=exposure)


def test_calibration_checks_its_effect_on_the_means_with_unscaled_base_margins(rng):
    counts = np.arange(30)
    log_rate, log_exposure = rng.uniform(-0.5, 0.5, (2, 4000))
    base = np.outer(log_exposure, counts) + 2 * counts - gammaln(counts + 1)
    y = rng.poisson(np.exp(2 + log_rate + log_exposure)).clip(max=29)
    targets = Targets(y, None, get_task(30))
    margin = base + 3 * np.outer(log_rate, counts)
    transform = create_calibrator(targets, base, bins=Bins(np.arange(31) - 0.5)).fit(margin)
    assert 1 / 3 <= transform.slope < 0.42  # The check allows only a change that is three standard errors smaller.


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, sparse.csr_matrix, np.ndarray.tolist])
def test_containers_give_the_same_model_and_stay_unchanged(backend, convert):
    X, y, exposure, _ = make_claims()
    expected = create_small_regressor(backend).fit(X, y, exposure=exposure).predict(X, exposure=exposure)
    features = convert(X)
    model = create_small_regressor(backend).fit(features, y, exposure=pd.Series(exposure))
    assert_allclose(model.predict(features, exposure=exposure.tolist()), expected, rtol=1e-5)
    assert np.shape(features) == X.shape


def test_fitted_attributes_describe_the_columns_of_the_table(backend):
    X, y, exposure, _ = make_claims()
    table = pd.DataFrame({"region": pd.cut(X[:, 0], 3, labels=list("abc")), "exposure": exposure, "age": X[:, 1]})
    options = {"enable_categorical": True} if isinstance(backend, XGBoost) else {}
    model = create_small_regressor(backend, **options).fit(table, y, exposure=table["exposure"])
    assert (model.n_features_in_, len(model.feature_importances_)) == (3, 3)
    assert model.feature_names_in_.tolist() == list(table)
    expected = model.predict(table, exposure=1)
    assert expected[table["region"] == "c"].mean() > 1.5 * expected[table["region"] == "a"].mean()
    if isinstance(backend, LightGBM):
        assert (model.feature_name_, model.n_features_) == (list(table), 3)
        assert_array_equal(model.predict(table[table.columns[::-1]], exposure=1), expected)


def test_arguments_with_one_entry_per_column_need_none_for_the_exposure():
    X, y, exposure, _ = make_claims()
    X[:, 2] = X[:, 2] > 0
    options = {"feature_types": ["q", "q", "c"], "enable_categorical": True, "colsample_bynode": 0.5}
    model = create_small_regressor(XGBoost(), **options).fit(X, y, exposure=exposure, feature_weights=[1, 1, 2])
    assert model.get_booster().feature_types == ["q", "q", "c", "q"]
    assert model.apply(X, exposure=exposure).shape == (len(X), 8)
    assert model.feature_importances_.shape == (3,)
    model = create_small_regressor(LightGBM()).fit(X, y, exposure=exposure, feature_name=["a", "b", "c"])
    assert model.booster_.feature_name() == ["a", "b", "c", "boostproper_exposure"]
    leaves = model.predict(pd.DataFrame(X, columns=["a", "b", "c"]), pred_leaf=True, exposure=exposure)
    assert leaves.shape == (len(X), model.booster_.num_trees())


def test_loaded_model_can_be_refitted_to_a_table(backend, tmp_path):
    X, y, exposure, _ = make_claims()
    table = pd.DataFrame(X).add_prefix("x")
    model = create_small_regressor(backend).fit(table, y, exposure=exposure)
    model.save_model(tmp_path / "model.json")
    (loaded := create_small_regressor(backend)).load_model(tmp_path / "model.json")
    for _ in range(2):
        assert_allclose(loaded.predict(table, exposure=1), model.predict(table, exposure=1), rtol=1e-5)
        loaded.fit(table, y, exposure=exposure)


def test_tiny_means_keep_their_relative_precision(backend):
    X, y, exposure, _ = make_claims()
    exposure[y.argmin()] = 1e-12
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    assert_allclose(model.predict(X, exposure=1e-10), 1e-3 * model.predict(X, exposure=1e-7), rtol=1e-3)


def test_stored_models_keep_the_exposure_and_a_refit_drops_it(backend, tmp_path):
    X, y, exposure, _ = make_claims()
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    model.save_model(tmp_path / "model.json")
    (loaded := backend.create_regressor()).load_model(tmp_path / "model.json")
    for restored in (loaded, pickle.loads(pickle.dumps(model)), backend.module.merge([model, model])):
        assert_allclose(restored.predict(X, exposure=exposure), model.predict(X, exposure=exposure), rtol=1e-4)
        with pytest.raises(ValueError, match="exposure is missing"):
            restored.predict(X)
    with pytest.raises(ValueError, match="differ in their bin edges or exposure offsets"):
        backend.module.merge([model, clone(model).fit(X, y, exposure=2 * exposure)])
    assert_array_equal(model.fit(X, y).predict(X), clone(model).fit(X, y).predict(X))


@pytest.mark.parametrize("trees", ["ordered", "per_class"])
def test_training_continues_with_the_first_models_offset(backend, trees):
    X, y, exposure, _ = make_claims()
    X_new, y_new, new_exposure, _ = make_claims(seed=1)
    new_exposure = new_exposure.clip(exposure.min())
    first = create_small_regressor(backend, trees=trees).fit(X, y, exposure=exposure)
    options = {backend.init_keyword: first, "eval_set": [(X_new, y_new)], backend.eval_exposure_keyword: [new_exposure]}
    model = clone(first)
    if isinstance(backend, LightGBM) and trees == "per_class":
        with pytest.raises(ValueError, match='cannot continue with exposure and trees="per_class"'):
            model.fit(X, y, exposure=exposure, **options)
        model.set_params(trees="ordered")
    history = backend.fit(model, X, y, exposure=exposure, **options)[0]
    crps = bp.scorer("crps")
    assert -history["crps"][-1] == pytest.approx(crps(model, X_new, y_new, exposure=new_exposure), rel=1e-4)
    assert crps(model, X, y, exposure=exposure) > crps(first, X, y, exposure=exposure)
    with pytest.raises(ValueError, match="exposure is missing"):
        clone(first).fit(X, y, **{backend.init_keyword: first})


def test_metadata_routing_passes_the_exposure_by_default_or_under_an_alias(backend):
    X, y, exposure, _ = make_claims()
    pipeline = make_pipeline(StandardScaler(), create_small_regressor(backend))
    crps, r2 = [], []
    for train, test in KFold(2).split(X):
        scaler = StandardScaler().fit(X[train])
        model = clone(pipeline[-1]).fit(scaler.transform(X[train]), y[train], exposure=exposure[train])
        forecast = model.predict_distribution(scaler.transform(X[test]), exposure=exposure[test])
        crps.append(-forecast.crps(y[test]).mean())
        r2.append(r2_score(y[test], forecast.mean()))
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"cv": KFold(2), "params": {"exposure": exposure}}
        assert_allclose(cross_val_score(pipeline, X, y, scoring=bp.scorer("crps"), **options), crps)
        assert_allclose(cross_val_score(pipeline, X, y, **options), r2, rtol=1e-4)
        assert pipeline.fit(X, y, exposure=exposure).predict(X, exposure=exposure).shape == y.shape
        scorer = bp.scorer("crps").set_score_request(exposure="years")
        model = create_small_regressor(backend).set_fit_request(exposure="years")
        search = GridSearchCV(model, {"n_bins": [64]}, scoring=scorer, cv=KFold(2)).fit(X, y, years=exposure)
        assert search.best_score_ == pytest.approx(np.mean(crps), rel=0.02)


@pytest.mark.parametrize(
    ("value", "message"),
    [(0, "positive, got 0 in row 5"), (-1, "positive, got -1 in row 5"), (np.nan, "got NaN"), (np.inf, "got inf")],
)
def test_invalid_exposure_is_rejected(backend, value, message):
    X, y, exposure, _ = make_claims(row_count=100)
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    exposure[5] = value
    for call in (lambda X, **options: clone(model).fit(X, y, **options), model.predict, model.predict_distribution):
        with pytest.raises(ValueError, match=f"exposure must .*{message}"):
            call(X, exposure=exposure)


def test_mismatched_arguments_are_rejected(backend):
    X, y, exposure, _ = make_claims(row_count=100)
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    eval_set = {"eval_set": [(X[:50], y[:50])]}
    shuffled = pd.Series(exposure).sample(frac=1, random_state=0)
    for call, message in [
        (lambda: model.predict(X), "exposure is missing, and the model is trained with exposure"),
        (lambda: model.predict_distribution(X), "exposure is missing"),
        (lambda: model.predict(X[:, :2], exposure=1), "X has 2 features, but .* expect.* 3"),
        (lambda: model.predict(X, exposure=exposure[:9]), r"each of 100 rows, got shape \(9,\)"),
        (lambda: model.predict(X, exposure=pd.to_timedelta(exposure, "D")), "divide a duration by its unit"),
        (lambda: model.predict(pd.DataFrame(X), exposure=shuffled), "indexes of the features and the exposures"),
        (lambda: clone(model).fit(X, pd.Series(y), exposure=shuffled), "indexes of the labels and the exposures"),
        (lambda: clone(model).fit(X, y).predict(X, exposure=1), "trained without exposure"),
        (lambda: clone(model).fit(X, y + 0.5, exposure=exposure), r"y must be counts, got \d+.5 in row 0"),
        (lambda: clone(model).fit(X, -1 - y, exposure=exposure), "y must be counts, got -"),
        (lambda: clone(model).fit(X, y, exposure=exposure, **eval_set), "exposure of an evaluation set is missing"),
        (
            lambda: clone(model).fit(X, y, exposure=exposure, **eval_set, **{backend.eval_exposure_keyword: [365]}),
            "must not exceed 10 times the largest in training, 1, got 365",
        ),
        (lambda: clone(model).fit(X, y, **{backend.base_margin_keyword: np.log(exposure)}), "pass exposure="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("y", [[0] * 40, [2] * 40, [0] * 39 + [1], [0, 1] * 20, [0, 3]], ids=lambda y: str(y[-3:]))
@pytest.mark.parametrize("is_constant", [False, True])
def test_degenerate_counts_keep_their_total(backend, rng, y, is_constant):
    X, exposure = rng.random((len(y), 2)), np.ones(len(y)) if is_constant else rng.uniform(0.1, 1, len(y))
    model = create_small_regressor(backend).fit(X, y, exposure=exposure)
    assert model.predict(X, exposure=exposure).sum() == pytest.approx(sum(y), rel=0.25)
    assert np.isfinite(model.predict_distribution(X, exposure=2, truncate=True).mean()).all()
