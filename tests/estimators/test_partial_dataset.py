"""Under row sampling, the XGBoost estimators bin only the rows that give the quantile cuts."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy import sparse

import boostproper as bp
from boostproper.training.row_sampling import sampler, support
from boostproper.xgboost import backend
from tests.problems import make_classification_data

ROW_COUNT = 3000


@pytest.fixture(autouse=True)
def binned_row_counts(monkeypatch):
    """Every sample holds all rows. The list receives the row count of each matrix that training starts with."""
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(sampler, "MIN_SAMPLE_SIZE", 10**9)
    monkeypatch.setattr(backend, "MIN_SKETCH_ROWS", 500)
    row_counts, train = [], xgb.train

    def record_row_count(params, dtrain, *arguments, **options):
        row_counts.append(dtrain.num_row())
        return train(params, dtrain, *arguments, **options)

    monkeypatch.setattr(xgb, "train", record_row_count)
    return row_counts


def make_data(classes):
    """Every value is frequent, so a part of the rows gives the same bins as all of them."""
    X, y = make_classification_data(ROW_COUNT, classes)
    frame = pd.DataFrame(np.where(X > 1, np.nan, X).clip(-1, 1).round())
    return frame.assign(group=pd.Categorical(np.arange(ROW_COUNT) % 3 + (y == 1))).rename(columns=str), y


@pytest.mark.parametrize(
    ("classes", "params", "arrays"),
    [
        (2, {"eval_metric": "auc", "scale_pos_weight": 2}, ["sample_weight", "base_margin"]),
        (2, {"cv": 2, "calibrate": True}, ["sample_weight"]),
        (3, {}, ["base_margin"]),
        (3, {"trees": "shared"}, ["base_margin"]),
    ],
)
def test_model_equals_the_one_from_all_rows(classes, params, arrays, binned_row_counts, rng):
    X, y = make_data(classes)
    values = {
        "sample_weight": rng.random(len(y)),
        "base_margin": rng.normal(size=(len(y), classes) if classes > 2 else len(y)),
    }
    options = {name: values[name] for name in arrays}
    eval_options = {f"{name}_eval_set": [array] for name, array in options.items()}
    actual, expected = (
        bp.ProperXGBClassifier(n_estimators=4, max_depth=3, random_state=0, row_sampling=row_sampling, **params).fit(
            X, y, eval_set=[(X, y)], verbose=False, **options, **eval_options
        )
        for row_sampling in ("importance", None)
    )
    assert binned_row_counts[0] == 500
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    for name, log in expected.evals_result_["validation_0"].items():
        assert_allclose(actual.evals_result_["validation_0"][name], log, rtol=1e-4)


def test_calibration_set_may_have_the_training_labels(binned_row_counts):
    X, y = make_classification_data(ROW_COUNT, 2)
    model = bp.ProperXGBClassifier(n_estimators=4, calibrate=True, row_sampling="importance")
    assert model.fit(X, y, eval_set=[(X + 0.1, y)], verbose=False).temperature_ != 1
    assert binned_row_counts == [500]


def test_sparse_rows_and_continued_training_bin_all_rows(binned_row_counts):
    X, y = make_classification_data(ROW_COUNT, 2)
    model = bp.ProperXGBClassifier(n_estimators=2, row_sampling="importance").fit(sparse.csr_matrix(X), y)
    model.fit(X, y, xgb_model=model.get_booster())
    assert binned_row_counts == [ROW_COUNT, ROW_COUNT]


def test_rows_that_will_not_be_sampled_are_all_binned(binned_row_counts, monkeypatch):
    monkeypatch.setattr(support, "MIN_ROW_COUNT", ROW_COUNT)
    bp.ProperXGBClassifier(n_estimators=2, row_sampling="importance").fit(*make_classification_data(ROW_COUNT, 2))
    assert binned_row_counts == [ROW_COUNT]


@pytest.mark.parametrize("names", [["été", "b", "a"], *(np.array([9, 2, 5], dtype) for dtype in ("i8", "i4", "u1"))])
def test_model_keeps_the_categories_of_every_type(names):
    X, y = make_data(2)
    X["group"] = pd.Categorical.from_codes(X["group"].cat.codes.clip(upper=2), names)
    actual, expected = (
        bp.ProperXGBClassifier(n_estimators=2, row_sampling=row_sampling).fit(X, y)
        for row_sampling in ("importance", None)
    )
    reordered = X.assign(group=X["group"].cat.reorder_categories(names[::-1]))
    assert_allclose(actual.predict_proba(reordered), expected.predict_proba(X), atol=1e-5)
