import os
from pathlib import Path

# Set before any booster is imported: the tests run in parallel, and OpenMP threads would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # LightGBM's estimators start a thread per core regardless.

import numpy as np
import pytest
from hypothesis import settings
from matplotlib import pyplot

import boostproper as bp
from boostproper.rules.registry import get_example_rules
from tests.boosters import LightGBM, XGBoost
from tests.problems import make_distances

ONE_VS_REST_RULES = [bp.one_vs_rest(name) for name in ("log", "focal(2)", "beta(0.5,2)")]

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
pyplot.switch_backend("agg")


@pytest.fixture(params=get_example_rules(), ids=str)
def rule(request):
    return request.param


@pytest.fixture(
    params=[*(rule for rule in get_example_rules() if rule.multiclass), *ONE_VS_REST_RULES, "distances"], ids=str
)
def create_multiclass_rule(request):
    """A function that returns a multiclass rule for a class count."""
    if request.param == "distances":
        return lambda classes: bp.from_distances(make_distances(classes))
    return lambda classes: request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[XGBoost(), LightGBM()], ids=lambda backend: backend.name)
def backend(request):
    return request.param


@pytest.fixture
def reference_data():
    """A directory of public datasets that are not in the repository: see docs/internals.md."""
    if "BOOSTPROPER_REFERENCE_DATA" not in os.environ:
        pytest.skip("BOOSTPROPER_REFERENCE_DATA is not set")
    return Path(os.environ["BOOSTPROPER_REFERENCE_DATA"])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")
