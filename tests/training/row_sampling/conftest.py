import pytest

from boostproper.lightgbm.row_sampling import LightGBMSampling
from boostproper.training.row_sampling import sampler, support
from boostproper.xgboost.row_sampling import XGBoostSampling


@pytest.fixture
def sample_fractions(monkeypatch):
    """A list that receives the fraction of the training rows that each sampled round's trees are grown on."""
    fractions = []

    def record_fractions(grow_trees):
        def grow_and_record(adapter, sample, *arguments):
            row_count = sample.train_set.num_data() if hasattr(sample, "train_set") else sample.num_row()
            fractions.append(row_count / adapter._train.row_count)
            return grow_trees(adapter, sample, *arguments)

        return grow_and_record

    for adapter_class in (XGBoostSampling, LightGBMSampling):
        monkeypatch.setattr(adapter_class, "grow_trees", record_fractions(adapter_class.grow_trees))
    return fractions


@pytest.fixture
def small_samples(monkeypatch, sample_fractions):
    """Samples are drawn at any row count. The test fails unless the booster gets one."""
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(sampler, "MIN_SAMPLE_SIZE", 100)
    yield
    assert min(sample_fractions) < 0.7


@pytest.fixture
def full_samples(monkeypatch, sample_fractions):
    """Row sampling is on at any row count, and every sample holds all rows."""
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(sampler, "MIN_SAMPLE_SIZE", 10**9)
    yield
    assert set(sample_fractions) == {1}
