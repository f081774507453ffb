import inspect
import re
import shlex
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boostproper as bp
from boostproper.cli import main
from tests.problems import make_classification_data

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def read_examples(name, python_version=sys.version_info):
    examples = re.findall(r"```python\n(.*?)```", PAGES[name].read_text(encoding="utf-8"), re.DOTALL)
    # onnxruntime has no build for Python 3.15.
    return [example for example in examples if python_version < (3, 15) or "import onnxruntime" not in example]


def test_python_3_15_skips_only_the_onnx_example():
    changed_pages = [name for name in PAGES if read_examples(name, (3, 14)) != read_examples(name, (3, 15))]
    assert changed_pages == ["deployment.md"]
    *examples, onnx_example = read_examples("deployment.md", (3, 14))  # It is last, so no other depends on it.
    assert read_examples("deployment.md", (3, 15)) == examples
    assert "InferenceSession" in onnx_example


@pytest.mark.parametrize("name", [name for name in PAGES if read_examples(name)])
@pytest.mark.integration
def test_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_REQUIREMENTS_INFERENCE_TIMEOUT", "1")
    (tmp_path / "example.py").write_text("\n".join(read_examples(name)), encoding="utf-8")
    process = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("command", re.findall(r"^boostproper (.*)", PAGES["command-line.md"].read_text("utf-8"), re.M))
@pytest.mark.integration
def test_shell_commands_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_classification_data(400)
    features = pd.DataFrame(X).add_prefix("x")
    features.assign(opened=pd.date_range("2024", periods=400), status=np.where(y, "bad", "good")).to_csv("loans.csv")
    features.assign(views=20, clicks=np.arange(400) % 3 + 4 * y).to_csv("adverts.csv")
    assert main(shlex.split(command)) == 0
    assert all(Path(path).stat().st_size for path in re.findall(r"--(?:html|save|plot) (\S+)", command))


@pytest.mark.parametrize("name", PAGES)
def test_links_and_anchors_resolve(name):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[name].read_text(encoding="utf-8")):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_reference_lists_every_public_name_with_its_arguments_in_order():
    listed = re.findall(r"`([\w.]+)(?:\((.*?)\))?`", PAGES["reference.md"].read_text(encoding="utf-8"))
    public = {*dir(bp), *bp.xgboost.__all__, *bp.lightgbm.__all__, *dir(bp.dask)}
    assert public - {part for name, _ in listed for part in name.split(".")} == set()
    for name, arguments in listed:
        if arguments and name not in ("help", ".params"):
            for module in [bp] if hasattr(bp, name.split(".")[0]) else [bp.xgboost, bp.lightgbm]:
                parameters = list(inspect.signature(attrgetter(name)(module)).parameters)
                documented = [argument for argument in arguments.split(", ") if argument != "..."]
                assert [argument for argument in parameters if argument in documented] == documented, name
