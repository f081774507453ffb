"""Tests `benchmark` with a mock clock, so that no assertion depends on wall-clock time."""

import gc
import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import boostproper as bp
from boostproper.benchmarking import timing
from boostproper.benchmarking.numpy_baseline import NumpyLogLoss
from boostproper.comparison.fold_trainer import get_fold_trainer
from boostproper.comparison.folds import make_folds
from boostproper.tasks import get_task_for_classes
from boostproper.tasks.targets import Targets
from tests.problems import make_classification_data

SPLIT = [(np.arange(500, 1500), np.arange(500))]
PROJECTION = "built-in projection"


@pytest.fixture(autouse=True)
def _mock_clock(monkeypatch):
    """Advance the clock by one second on each read."""
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=itertools.count().__next__))


def run_multiclass_benchmark(params, booster="xgboost", **options):
    return bp.benchmark(*make_classification_data(classes=4), ["brier"], booster, params, cv=SPLIT, **options)


@pytest.mark.parametrize("class_count", [2, 4])
def test_models_match_those_of_compare(backend, rng, class_count):
    X, y = make_classification_data(classes=class_count)
    categories = rng.choice(["a", "b", None], 1500)
    frame = pd.DataFrame(X).assign(kind=np.where(y == 1, "a", categories))
    options = {"rules": ["brier"], "booster": backend.name, "cv": SPLIT, "sample_weight": rng.random(1500)}
    actual = bp.benchmark(frame, y, **options, calibrate=True).table
    expected = bp.compare(frame, y, **options).table.drop("built-in + calibration")
    peers = [PROJECTION, "NumPy log"] if backend.name == "xgboost" and class_count > 2 else ["NumPy log"]
    assert actual.index.tolist() == [*expected.index, *peers]
    assert_allclose(actual[["rounds", "log_loss"]].drop(peers), expected[["rounds", "log_loss"]], rtol=1e-3)
    assert actual.loc["NumPy log", "log_loss"] == pytest.approx(
        actual["log_loss"].iloc[0], rel=1e-5 if class_count == 2 else 0.03
    )


@pytest.mark.parametrize("calibrate", [False, True])
def test_curve_matches_the_loss_of_shorter_fits(backend, calibrate):
    def run_benchmark(round_count):
        params = {"n_estimators": round_count, "early_stopping_rounds": None}
        return bp.benchmark(
            *make_classification_data(classes=3), ["brier"], backend.name, params, cv=SPLIT, calibrate=calibrate
        )

    actual = run_benchmark(15).curves["log_loss"].xs(6, level="round")
    assert_allclose(actual, run_benchmark(6).table["log_loss"], rtol=2e-3)


def test_times_and_ratios_follow_the_mock_clock(backend):
    params = {"n_estimators": 10, "learning_rate": 0.02, "max_depth": 3, "log": {"learning_rate": 0.08}}
    params["brier"] = {"n_estimators": 2}
    result = bp.benchmark(*make_classification_data(), ["log", "brier"], backend.name, params, cv=2)
    table = result.table
    target_loss = 1.005 * table.loc["built-in", "log_loss"]
    # Each round takes one second, and so does finalizing the model.
    assert_allclose(table["round_ms"], [1100, 1100, 1500, 1100])
    assert_allclose(table[["round_low", "round_ratio", "round_high"]].T, [[1, 1, 15 / 11, 1]] * 3)
    log_rounds, built_in_rounds = (
        (result.curves.loc[name, "log_loss"] <= target_loss).idxmax() for name in ("log", "built-in")
    )
    assert 2 <= log_rounds <= 3
    assert_allclose(table.loc["log", ["goal_seconds", "goal_ratio"]], [1.1 * log_rounds, log_rounds / built_in_rounds])
    assert repr(result).splitlines()[5].split()[-2:] == ["never", "never"]
    assert_allclose(result.plot().axes[0].lines[1].get_xydata(), result.curves.loc["log", ["seconds", "log_loss"]])


def test_fit_order_rotates_between_splits(monkeypatch):
    trainer_class = get_fold_trainer("xgboost")
    original_fit = trainer_class.fit
    candidates = []

    def record_fit(self, candidate, *arguments):
        candidates.append(candidate)
        return original_fit(self, candidate, *arguments)

    monkeypatch.setattr(trainer_class, "fit", record_fit)
    bp.benchmark(*make_classification_data(), ["log", "brier"], params={"n_estimators": 2})
    names_by_split = np.reshape([candidate.name for candidate in candidates if candidate.max_rounds == 2], (3, 4))
    assert all(len(set(names)) == 4 for names in names_by_split)
    assert len(set(names_by_split[:, 0])) == 3


@pytest.mark.parametrize(
    ("projection_params", "ratio"), [({}, 0.25), ({"multi_projection_ratio": 0.5}, 0.5)], ids=["default", "custom"]
)
def test_projection_matches_xgboost_train(projection_params, ratio):
    X, y = make_classification_data(classes=4)
    result = run_multiclass_benchmark({"max_depth": 3, "built-in": {"eta": 0.9}, PROJECTION: projection_params})
    seed = result.setup["params"][PROJECTION]["random_state"]
    [fold], _ = make_folds(X, y, None, SPLIT, 1, seed)
    params = {"objective": "multi:softprob", "num_class": 4, "max_depth": 3, "seed": seed, "nthread": 1}
    model = xgb.train(
        params | {"multi_strategy": "multi_output_tree", "multi_projection_ratio": ratio},
        xgb.QuantileDMatrix(X[fold.train], y[fold.train]),
        3000,
        evals=[(xgb.DMatrix(X[fold.valid], y[fold.valid]), "valid")],
        early_stopping_rounds=40,
        verbose_eval=False,
    )

    def compute_test_loss(round_count):
        return log_loss(y[fold.test], model.predict(xgb.DMatrix(X[fold.test]), iteration_range=(0, round_count)))

    row = result.table.loc[PROJECTION]
    assert row["rounds"] == model.best_iteration + 1
    assert row["log_loss"] == pytest.approx(compute_test_loss(model.best_iteration + 1), rel=1e-5)
    assert result.curves.loc[(PROJECTION, 5), "log_loss"] == pytest.approx(compute_test_loss(5), rel=1e-5)


@pytest.mark.parametrize("class_count", [3, 41, 61])
def test_default_projection_ratio_keeps_exactly_one_output(rng, class_count):
    """XGBoost rounds the ratios 1/41 and 1/61 down to zero outputs."""
    X = rng.normal(size=(1500, 3))
    y = np.arange(1500) % class_count

    def compute_loss(projection_params):
        params = {"n_estimators": 1, "max_depth": 2, PROJECTION: projection_params}
        return bp.benchmark(X, y, ["log"], params=params, cv=SPLIT, trees="per_class").table.loc[PROJECTION, "log_loss"]

    one_output, two_outputs = (compute_loss({"multi_projection_ratio": size / class_count}) for size in (1.01, 2.01))
    assert compute_loss({}) == one_output != two_outputs


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, (3000, 40)),
        ({"n_estimators": 3}, (3, 40)),
        ({"n_estimators": 3, "shared": {"n_estimators": 5, "early_stopping_rounds": 2}}, (5, 2)),
        ({"shared": {"n_estimators": 5}, PROJECTION: {"n_estimators": 2}}, (2, 40)),
    ],
    ids=str,
)
def test_projection_defaults_to_the_round_limits_of_shared_trees(params, expected):
    actual = run_multiclass_benchmark({"max_depth": 2} | params, trees="per_class").setup["params"][PROJECTION]
    assert (actual["n_estimators"], actual["early_stopping_rounds"]) == expected


@pytest.mark.parametrize(
    "params",
    [
        {"monotone_constraints": (1, 0, 0, 0, 0)},
        {"tree_method": "approx"},
        {"xgboost": {"tree_method": "exact"}},
        {"multi_strategy": "one_output_per_tree"},
    ],
    ids=str,
)
def test_projection_is_omitted_for_incompatible_params(params):
    result = run_multiclass_benchmark({"n_estimators": 2} | params, trees="per_class")
    assert result.table.index.tolist() == ["built-in", "brier", "NumPy log"]


@pytest.mark.parametrize("ratio", [0.2, 1.5, "half"])
def test_invalid_projection_ratio_raises(ratio):
    with pytest.raises(ValueError, match=f"multi_projection_ratio must .* 4 outputs .* got {ratio!r}"):
        run_multiclass_benchmark({PROJECTION: {"multi_projection_ratio": ratio}})


def test_projection_appears_in_the_table_and_plot_of_xgboost_only():
    result = run_multiclass_benchmark({"n_estimators": 4, PROJECTION: {"multi_projection_ratio": 0.5}}, "both")
    name = f"xgboost {PROJECTION}"
    assert [line.split("  ")[0] for line in repr(result).splitlines() if "projection" in line] == [name]
    assert result.baselines[name] == "xgboost built-in"
    xgboost_figure, lightgbm_figure = result.plot().subfigs
    xgboost_labels, lightgbm_labels = (
        [text.get_text() for text in figure.legends[0].get_texts()] for figure in (xgboost_figure, lightgbm_figure)
    )
    assert PROJECTION not in lightgbm_labels
    assert xgboost_figure.axes[0].lines[4].get_color() == lightgbm_figure.axes[0].lines[3].get_color()  # NumPy log.
    line = xgboost_figure.axes[0].lines[xgboost_labels.index(PROJECTION)]
    assert_allclose(line.get_xydata(), result.curves.loc[name, ["seconds", "log_loss"]])


@pytest.mark.parametrize("class_count", [2, 5])
def test_numpy_baseline_computes_log_loss(rng, class_count):
    y = rng.integers(0, class_count, 300)
    weight = rng.random(300)
    margin = rng.normal(size=300) if class_count == 2 else np.asfortranarray(rng.normal(size=(300, class_count)))
    offset = rng.normal(size=margin.shape[1:] or 1)
    baseline = NumpyLogLoss(Targets(y, weight, get_task_for_classes(class_count)), offset, 2.0)
    gradient, hessian = bp.Log().grad_hess(y, margin + offset)
    expected = [(gradient.T * weight).T, (2 * hessian.T * weight).T]
    assert_allclose(baseline.compute_gradients(margin, None), expected, atol=1e-6)
    p = expit(margin + offset) if class_count == 2 else softmax(margin + offset, axis=1)
    assert baseline.compute_metric(margin, None)[1] == pytest.approx(log_loss(y, p, sample_weight=weight), rel=1e-5)


def test_default_dataset_is_flights():
    result = bp.benchmark(params={"n_estimators": 2}, cv=1)
    assert result.rows == 20_000
    assert result.table.index.tolist() == ["built-in", "log", "exponential", "brier", "NumPy log"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"y": None}, "both X and y"), ({"cv": 6}, "from 1 to 5"), ({"params": {"etta": 1}}, "did you mean 'eta'")],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        bp.benchmark(**dict(zip("Xy", make_classification_data(), strict=True)) | options)


def test_round_robin_rotates_the_first_item():
    assert "".join(timing.iterate_round_robin("abc", min_repetitions=3, min_seconds=0)) == "abcbcacab"


@pytest.mark.parametrize("is_enabled", [False, True])
def test_garbage_collection_state_is_restored(request, is_enabled):
    request.addfinalizer(gc.enable)
    if not is_enabled:
        gc.disable()
    with pytest.raises(KeyboardInterrupt), timing.disable_garbage_collection():
        raise KeyboardInterrupt
    assert gc.isenabled() == is_enabled
