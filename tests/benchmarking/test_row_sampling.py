"""The `row_sampling` argument of `benchmark`, with a mock clock."""

from types import SimpleNamespace

import pytest

import boostproper as bp
from boostproper.benchmarking import measuring, timing
from boostproper.training.booster_proxy import ModelSnapshot
from boostproper.training.session import TrainingSession
from tests.problems import make_classification_data
from tests.recording import record_training_configs

SAMPLED = "log, importance sampling"
SETUP_SECONDS = 100


def test_sampling_model_is_charged_for_its_setup(backend, monkeypatch):
    record_training_configs(monkeypatch)
    clock = SimpleNamespace(seconds=0)
    initialize = TrainingSession.__init__

    def read_clock():
        clock.seconds += 1
        return clock.seconds

    def initialize_with_delay(session, config, *arguments, **options):
        clock.seconds += SETUP_SECONDS * config.samples_rows
        initialize(session, config, *arguments, **options)

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=read_clock))
    monkeypatch.setattr(measuring, "_MIN_SECONDS", 0)
    monkeypatch.setattr(TrainingSession, "__init__", initialize_with_delay)
    monkeypatch.setattr(ModelSnapshot, "get_booster", lambda _: pytest.fail("a callback read the model"))
    params = {"n_estimators": 4, "learning_rate": 0.02, "max_depth": 3, "log": {"learning_rate": 0.2}}
    X, y = make_classification_data(3000)
    result = bp.benchmark(X, y, ["log"], backend.name, params, row_sampling=[None, "importance"], cv=1)

    assert result.table.index.tolist() == ["built-in", "log", SAMPLED, "NumPy log"]
    extra = result.table.loc[SAMPLED] - result.table.loc["log"]
    assert extra["goal_seconds"] == pytest.approx(SETUP_SECONDS)
    assert extra["round_ms"] == pytest.approx(1000 * SETUP_SECONDS / 4)
    text = " ".join(repr(result).split())
    assert "that row sampling needs are counted" in text
    assert "no effect" not in text
