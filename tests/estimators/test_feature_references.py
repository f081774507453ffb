"""A fit keeps no copy of the features that it does not need."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from boostproper.estimators import datasets
from boostproper.training.row_sampling import sampler, support
from tests.problems import make_classification_data


@pytest.fixture
def fold_features(monkeypatch):
    """A list that receives the `features` of every fold's datasets."""
    features, plan_cross_fit = [], datasets.plan_cross_fit

    def record_features(*arguments):
        data = plan_cross_fit(*arguments)
        features.extend(dataset.features for fold in data.plan.folds for dataset in fold.datasets)
        return data

    monkeypatch.setattr(datasets, "plan_cross_fit", record_features)
    return features


def test_folds_in_time_order_keep_no_copies(backend, fold_features, monkeypatch):
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(sampler, "MIN_SAMPLE_SIZE", 10**9)
    X, y = make_classification_data(1500, 2)
    params = {"n_estimators": 3, "max_depth": 2, "cv": TimeSeriesSplit(2), "random_state": 0}
    expected = backend.create_classifier(**params).fit(X, y)
    assert fold_features == [None] * 5

    fold_features.clear()
    actual = backend.create_classifier(row_sampling="importance", **params).fit(X, y)
    assert [np.shares_memory(features.X, X) for features in fold_features] == [True] * 5
    assert_allclose(actual.oof_proba_, expected.oof_proba_, atol=1e-5)
