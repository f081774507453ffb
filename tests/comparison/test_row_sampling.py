"""The `row_sampling` argument of `compare`."""

import pickle

import numpy as np
import pytest

import boostproper as bp
from boostproper.comparison.fold_trainer import get_fold_trainer
from boostproper.training.row_sampling.support import UnsupportedRowSamplingError, reject_unsupported_sampling
from tests.problems import make_classification_data
from tests.recording import record_training_configs
from tests.snapshots import load_snapshot

X, Y = make_classification_data(2000)
SPLIT = [(np.arange(500, 2000), np.arange(500))]
SAMPLED = "brier, importance sampling"


def run_comparison(booster="lightgbm", y=Y, params=None, **options):
    options = {"cv": SPLIT, "calibrate": False, "row_sampling": "importance"} | options
    return bp.compare(X, y, ["brier"], booster, params={"n_estimators": 2} | (params or {}), **options)


def test_only_the_rules_sample_rows_and_refit_with_sampling(backend, monkeypatch):
    configs = record_training_configs(monkeypatch)
    result = pickle.loads(pickle.dumps(run_comparison(backend.name, calibrate=True, cv=2)))
    sampled_names = [SAMPLED, f"{SAMPLED} + calibration"]
    assert result.table.index.tolist() == ["built-in", "built-in + calibration", *sampled_names]
    assert {(config.samples_rows, config.calibrate) for config in configs} == {(True, False), (True, True)}
    assert len(result.by_round.loc[SAMPLED]) == 4
    assert result.setup["row_sampling"] == {"models": sampled_names, "min_row_count": 0, "unsampled_fold_count": 0}
    assert "no effect" not in result.summary
    assert result.model(SAMPLED).row_sampling == "importance"
    assert result.model("built-in").row_sampling is None


def test_sequence_combines_with_tree_strategies_and_params_scopes(monkeypatch):
    configs = record_training_configs(monkeypatch)
    params = {"num_leaves": 3, "shared": {"num_leaves": 4}, "importance": {"num_leaves": 5}}
    y = make_classification_data(2000, classes=3)[1]
    result = run_comparison(y=y, params=params, row_sampling=[None, "importance", None])
    assert [(name, params["num_leaves"]) for name, params in result.setup["params"].items()] == [
        ("built-in", 3),
        ("brier", 3),
        ("brier, shared trees", 4),
        (SAMPLED, 5),
        ("brier, shared trees, importance sampling", 5),
    ]
    assert {(config.trees, config.samples_rows, config.params["num_leaves"]) for config in configs} == {
        ("per_class", False, 3),
        ("shared", False, 4),
        ("per_class", True, 5),
        ("shared", True, 5),
    }


@pytest.mark.parametrize(
    ("min_row_count", "expected"),
    [
        (1201, "Row sampling had no effect: it needs 1,201 training rows, and the smallest fold has 800."),
        (1200, "Row sampling had no effect in 1 of 2 folds: it needs 1,200 training rows"),
    ],
)
def test_summary_reports_folds_that_are_too_small(monkeypatch, min_row_count, expected):
    monkeypatch.setattr("boostproper.training.row_sampling.support.MIN_ROW_COUNT", min_row_count)
    monkeypatch.setattr("boostproper.training.row_sampling.support.WIDE_FEATURE_COUNT", 1)
    splits = [(np.arange(end), np.arange(end, end + 500)) for end in (1000, 1500)]
    assert expected in repr(run_comparison(cv=splits))
    assert "sampling had" not in run_comparison(cv=splits, row_sampling=None).summary


@pytest.mark.parametrize("function", [bp.compare, bp.benchmark])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_sampling": "goss"}, "row_sampling must be None or \"importance\", got 'goss'"),
        ({"row_sampling": True}, "got True"),
        ({"row_sampling": ["importance", 0.5]}, "got 0.5"),
        ({"row_sampling": []}, "row_sampling must contain"),
        ({"params": {"row_sampling": "importance"}}, "pass it as a separate argument"),
        ({"params": {"importance": {"max_bin": 16}}}, "max_bin cannot differ"),
    ],
)
def test_invalid_arguments_raise(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(X, Y, **options)


def test_unsupported_parameter_raises_before_training(backend, monkeypatch):
    def reject_dart(params, options):
        reject_unsupported_sampling(dart=options.row_sampling and "dart" in params.values())

    monkeypatch.setattr(f"boostproper.comparison.fold_trainer.{backend.name}.resolve_config", reject_dart)
    monkeypatch.setattr(get_fold_trainer(backend.name), "fit", lambda *_: pytest.fail("training started"))
    with pytest.raises(UnsupportedRowSamplingError, match="cannot take dart"):
        run_comparison(backend.name, params={"booster" if backend.name == "xgboost" else "boosting": "dart"})


def test_stored_candidates_have_no_row_sampling():
    result = pickle.loads(load_snapshot("0.2.0")["lightgbm comparison"][1])
    assert {candidate.row_sampling for candidate in result.refit.entries.values()} == {None}
