"""MLflow and Optuna, which hook the boosters and read their logs."""

import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from numpy.testing import assert_allclose
from optuna_integration import LightGBMPruningCallback, XGBoostPruningCallback

import boostproper as bp
from tests.problems import make_classification_data

# Runs in a subprocess, because autologging patches the boosters permanently.
AUTOLOG_SCRIPT = """
import sys, mlflow, numpy as np, boostproper as bp
from boostproper.training.row_sampling import sampler, support
from tests.boosters import LightGBM, XGBoost
from tests.problems import make_classification_data

name, output_directory = sys.argv[1:]
backend, flavor = {"xgboost": XGBoost(), "lightgbm": LightGBM()}[name], getattr(mlflow, name)
mlflow.set_tracking_uri(f"sqlite:///{output_directory}/runs.db")
mlflow.set_experiment(experiment_id=mlflow.create_experiment("test", f"{output_directory}/artifacts"))
flavor.autolog(log_datasets=False)
X, y = make_classification_data(shift=-2)
options = {"rule": "beta(0.5,2)", "calibrate": True}

def predict_logged_model():
    return backend.predict(flavor.load_model(mlflow.last_logged_model().model_uri), X)

valid = backend.create_dataset(*make_classification_data(seed=1, shift=-2))
model = backend.train({}, backend.create_dataset(X, y), 99, valid=valid, early_stopping_rounds=3, **options)
np.testing.assert_array_equal(predict_logged_model(), backend.predict(model, X))
metrics = mlflow.get_run(mlflow.last_active_run().info.run_id).data.metrics
assert {"valid-beta_0.5_2", "best_iteration"} < set(metrics), metrics
np.testing.assert_allclose(metrics[f"valid-{backend.get_log_loss_name()}"], backend.get_best_result(model)[1])

estimator = backend.create_classifier(pos_label="bad", early_stopping_rounds=3, n_estimators=99, **options)
estimator.fit(X, np.where(y, "bad", "good"))
metrics = mlflow.get_run(mlflow.last_active_run().info.run_id).data.metrics
assert any(name.endswith(f"_0-{backend.get_log_loss_name()}") for name in metrics), metrics
np.testing.assert_array_equal(predict_logged_model(), estimator.predict_proba(X)[:, 0])
estimator = backend.create_classifier().fit(X, y)
estimator.to_native()  # It must log no placeholder as the latest model.
logged = flavor.load_model(mlflow.last_logged_model().model_uri)
logged_probabilities = logged.predict_proba(X)[:, 1] if hasattr(logged, "predict_proba") else backend.predict(logged, X)
np.testing.assert_array_equal(logged_probabilities, estimator.predict_proba(X)[:, 1])

model = backend.train({"num_class": 3}, backend.create_dataset(*make_classification_data(classes=3)), trees="shared")
np.testing.assert_array_equal(predict_logged_model(), backend.predict(model, X))

support.MIN_ROW_COUNT, sampler.MIN_SAMPLE_SIZE = 0, 100
options = {"valid": backend.create_dataset(*make_classification_data(seed=1, shift=-2)), "row_sampling": "importance"}
model = backend.train({}, backend.create_dataset(X, y), 99, early_stopping_rounds=3, **options)
np.testing.assert_array_equal(predict_logged_model(), backend.predict(model, X))
metrics = mlflow.get_run(mlflow.last_active_run().info.run_id).data.metrics
np.testing.assert_allclose(metrics[f"valid-{backend.get_log_loss_name()}"], backend.get_best_result(model)[1])

regressor = backend.create_regressor(n_bins=8).fit(X, X[:, 0] + y)
logged = flavor.load_model(mlflow.last_logged_model().model_uri)
forecast = bp.Forecast(backend.predict(logged, X), backend.get_bin_edges(logged))
np.testing.assert_allclose(forecast.mean(), regressor.predict(X), atol=1e-5)
"""


@pytest.mark.integration
def test_mlflow_stores_the_returned_model_and_every_metric(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_REQUIREMENTS_INFERENCE_TIMEOUT", "1")
    command = [sys.executable, "-c", AUTOLOG_SCRIPT, backend.name, tmp_path]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("calibrate", [False, True])
def test_optuna_prunes_on_the_stopping_metric(backend, calibrate):
    train = make_classification_data()
    X, y = make_classification_data(seed=1)

    def create_pruning_callback(trial):
        if backend.name == "xgboost":
            return XGBoostPruningCallback(trial, "validation_0-logloss")
        return LightGBMPruningCallback(trial, "binary_logloss")

    def objective(trial):
        rule, depth = [("exponential", 3), ("brier", 3), ("brier", 1)][trial.number]
        estimator = backend.create_classifier(rule=rule, learning_rate=0.3, max_depth=depth, calibrate=calibrate)
        callbacks = [create_pruning_callback(trial)]
        best_score, _ = backend.fit_with_early_stopping(estimator, *train, X, y, callbacks=callbacks)
        assert_allclose(best_score, bp.Log().score(y, estimator.predict_proba(X)), rtol=1e-5)
        return best_score

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=2))
    study.optimize(objective, n_trials=3)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED"]
    for trial in study.trials[:2]:
        assert min(trial.intermediate_values.values()) == trial.value
