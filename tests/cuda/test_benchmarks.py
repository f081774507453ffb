"""The benchmarks with `device="cuda"`."""

import json

import numpy as np
import pandas as pd
import pytest

from bench.options import Options
from bench.sections import SECTIONS
from boostproper.cli import main
from boostproper.cuda.device import Device
from tests.problems import make_classification_data

pytestmark = pytest.mark.filterwarnings("ignore:.*(No visible GPU|Device is changed|mismatched devices)")


@pytest.mark.parametrize("class_count", [2, 3])
def test_command_races_a_cupy_objective_and_waits_for_the_device(
    cuda_backend, tmp_path, monkeypatch, capsys, class_count
):
    synchronizations = []
    monkeypatch.setattr(Device, "synchronize", lambda device: synchronizations.append(device))
    monkeypatch.setattr("boostproper.benchmarking.measuring._MIN_SECONDS", 0)
    X, y = make_classification_data(200, class_count)
    pd.DataFrame(X).add_prefix("x").assign(y=y, w=1 + np.arange(200) % 3).to_csv(tmp_path / "rows.csv", index=False)
    arguments = [
        "--target",
        "y",
        "--weight",
        "w",
        "--rules",
        "log",
        "--cv",
        "1",
        "--json",
        str(tmp_path / "result.json"),
    ]
    assert main(["benchmark", str(tmp_path / "rows.csv"), *arguments, "--params", "device=cuda", "n_estimators=2"]) == 0
    assert cuda_backend.device.name in " ".join(capsys.readouterr().out.split())
    losses = {row["model"]: row["log_loss"] for row in json.loads((tmp_path / "result.json").read_text())["table"]}
    assert ("built-in projection" in losses) == (class_count > 2)
    assert losses["log"] == pytest.approx(losses["built-in"], rel=1e-4)
    assert losses["CuPy log"] == pytest.approx(losses["built-in"], rel=1e-4 if class_count == 2 else 0.05)
    assert len(synchronizations) > 3 * len(losses)


@pytest.mark.parametrize("name", ["cuda_rounds", "cuda_shared_trees"])
def test_section_names_the_gpu_and_times_the_projection(cuda_backend, name):
    records = pd.DataFrame(SECTIONS[name].measure(Options(is_smoke_test=True)))
    [table] = SECTIONS[name].summarize(records)
    assert (records["seconds"] > 0).all()
    assert cuda_backend.device.name in table.caption
    assert "XGBoost's projection" in table.to_markdown()
