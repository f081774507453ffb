"""Optional dependencies are imported only by the features that need them."""

from pathlib import Path

import pytest

from tests.processes import run_python


def test_import_loads_no_heavy_dependency():
    code = "import sys, boostproper; print({'xgboost', 'lightgbm', 'sklearn', 'pandas', 'numba'} & set(sys.modules))"
    assert run_python(code) == "set()"


@pytest.mark.parametrize(("present", "missing"), [("xgboost", "lightgbm"), ("lightgbm", "xgboost")])
@pytest.mark.integration
def test_compare_needs_only_the_selected_booster(present, missing):
    code = f"""
import sys
sys.modules["{missing}"] = None
import boostproper as bp, pytest
from tests.problems import make_classification_data
assert len(bp.compare(*make_classification_data(), booster="{present}", cv=2).table) == 8
with pytest.raises(ImportError, match=r"boostproper\\[{missing}\\]"):
    bp.compare(*make_classification_data(), booster="{missing}")
"""
    run_python(code, cwd=Path(__file__).parents[2])


WITHOUT_EXTRAS_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["sklearn", "pandas", "tqdm", "matplotlib"]))
import numpy as np, boostproper as bp
module = getattr(bp, sys.argv[1])
native = __import__(sys.argv[1])
X = np.arange(200.0).reshape(-1, 1)
dataset = (native.DMatrix if sys.argv[1] == "xgboost" else native.Dataset)(X, X[:, 0] // 100)
model = module.train({}, dataset, 2, rule="brier")
print(type(module.merge([model, model])).__name__)
"""


@pytest.mark.integration
def test_training_and_merging_need_only_the_booster(backend):
    assert run_python(WITHOUT_EXTRAS_SCRIPT, backend.name).endswith("Booster")
