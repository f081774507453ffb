import pytest

from boostproper.traversal import forest
from tests.traversal.models import RandomLightGBM, RandomXGBoost


@pytest.fixture(params=[RandomXGBoost, RandomLightGBM], ids=["xgboost", "lightgbm"])
def train_model(request):
    return request.param


@pytest.fixture(params=["by_split", "by_row"])
def _each_kernel(request, monkeypatch):
    if request.param == "by_row":
        monkeypatch.setattr(forest, "_MIN_VECTOR_ROWS", 2**31)
