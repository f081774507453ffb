"""Bounds the work per round by counting Python calls, which is deterministic where a timing is not."""

import sys
from collections import Counter
from pathlib import Path

import pytest

import boostproper as bp
from tests.problems import get_class_params, make_classification_data

PACKAGE_DIRECTORY = str(Path(bp.__file__).parent)
EXPENSIVE_CALLS = {
    *("Booster.__init__", "DMatrix.__init__", "Dataset.__init__"),
    *("Booster.save_config", "Booster.save_raw", "Booster.model_to_string", "_describe"),
}
MODES = {
    "binary": (2, {}),
    "multiclass": (4, {}),
    "calibrated": (2, {"calibrate": True}),
    "shared": (4, {"trees": "shared"}),
}


def count_calls_per_round(backend, train):
    """Returns the calls of rounds 6 to 15 by (is in this package, name), divided by ten."""
    calls = Counter()

    def record_call(frame, event, _):
        if event == "call":
            calls[frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY), frame.f_code.co_qualname] += 1

    def toggle_profiler(_, index):
        if index in (5, 15):
            sys.setprofile(record_call if index == 5 else None)

    try:
        train([backend.create_callback(toggle_profiler)])
    finally:
        sys.setprofile(None)
    assert calls
    return {key: count / 10 for key, count in calls.items()}


def count_training_calls(backend, mode, params=None):
    class_count, options = MODES[mode]
    train, valid = (
        backend.create_dataset(*make_classification_data(classes=class_count, seed=seed)) for seed in (0, 1)
    )
    params = get_class_params(class_count) | (params or {})
    options = options | {"rule": "brier", "valid": valid, "early_stopping_rounds": 30}
    return count_calls_per_round(
        backend, lambda callbacks: backend.train(params, train, 20, callbacks=callbacks, **options)
    )


@pytest.mark.parametrize(
    ("mode", "max_calls"), [("binary", 55), ("multiclass", 55), ("calibrated", 80), ("shared", 82)]
)
def test_round_makes_a_bounded_number_of_package_calls(backend, mode, max_calls):
    calls = count_training_calls(backend, mode)
    assert sum(count for (is_package, _), count in calls.items() if is_package) <= max_calls


@pytest.mark.parametrize("mode", MODES)
def test_round_builds_and_serializes_nothing_even_with_a_native_metric(backend, mode):
    metric = "auc" if MODES[mode][0] == 2 else {"xgboost": "merror", "lightgbm": "multi_error"}[backend.name]
    calls = count_training_calls(backend, mode, {backend.metric_parameter: metric})
    assert {name for _, name in calls} & EXPENSIVE_CALLS == set()


def test_cross_fit_round_builds_and_serializes_nothing(backend):
    X, y = make_classification_data()
    estimator = backend.create_classifier(n_estimators=20, cv=3, calibrate=True)
    calls = count_calls_per_round(backend, lambda callbacks: backend.fit(estimator, X, y, callbacks, "auc"))
    assert {name for _, name in calls} & EXPENSIVE_CALLS == set()
