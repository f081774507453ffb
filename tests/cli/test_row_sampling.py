"""The `--row-sampling` option."""

import json

import pandas as pd
import pytest

from boostproper.benchmarking import measuring
from boostproper.cli import main
from tests.problems import make_classification_data
from tests.recording import record_training_configs

SAMPLED = "brier, importance sampling"


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    X, y = make_classification_data(2000)
    pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(y=y).to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.setattr(measuring, "_MIN_SECONDS", 0)
    monkeypatch.chdir(tmp_path)

    def run_command(command, options):
        common_options = "data.csv --target y --booster lightgbm --rules brier --cv 2 --params n_estimators=2"
        assert main(f"{command} {common_options} {options}".split()) == 0
        return capsys.readouterr().out

    return run_command


@pytest.mark.parametrize("command", ["compare", "benchmark"])
def test_option_and_its_params_scope_reach_training(run_command, monkeypatch, command):
    configs = record_training_configs(monkeypatch)
    output = run_command(command, "--params importance.num_leaves=5 --row-sampling None importance --json")
    assert {"built-in", "brier", SAMPLED} < {row["model"] for row in json.loads(output)["table"]}
    assert SAMPLED in json.loads(output)["setup"]["row_sampling"]["models"]
    assert {(config.samples_rows, config.params.get("num_leaves")) for config in configs} == {(False, None), (True, 5)}


@pytest.mark.parametrize("command", ["compare", "benchmark"])
def test_output_reports_that_small_data_is_not_sampled(run_command, command):
    assert "Row sampling had no effect: it needs" in run_command(command, "--row-sampling importance")


def test_unknown_method_is_rejected(capsys):
    with pytest.raises(SystemExit):
        main(["compare", "--row-sampling", "goss"])
    assert "invalid choice: 'goss'" in capsys.readouterr().err
