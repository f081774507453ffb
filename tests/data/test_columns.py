"""Named columns, categories and pandas indexes are matched by name, or rejected."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import boostproper as bp
from tests.boosters import LightGBM
from tests.problems import make_classification_data

FEATURES, Y = make_classification_data(2000, 3)
X = pd.DataFrame(FEATURES, columns=["unit price", "b", "c", "d", "e"])
REVERSED = X.iloc[:, ::-1]
TRAIN = slice(0, 1200)
VALID = slice(1200, None)


def assert_matched_or_rejected(backend, compute, expected):
    """With LightGBM, columns are matched by name. XGBoost raises its own error."""
    if backend.name == "xgboost":
        with pytest.raises(ValueError, match="feature_names mismatch"):
            compute()
    else:
        assert_allclose(compute(), expected)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("kind", ["create_classifier", "create_regressor"])
def test_predict_matches_columns(backend, kind, convert):
    model = pickle.loads(pickle.dumps(getattr(backend, kind)(n_estimators=10).fit(convert(X), Y)))
    for table in (REVERSED, X.assign(extra=1.0)):
        assert_matched_or_rejected(
            backend, lambda table=table: model.predict(convert(table)), model.predict(convert(X))
        )
    for table in (X.rename(columns={"c": "other"}), X.rename(columns=str.upper)):
        with pytest.raises(ValueError, match=r"lacks the column|feature_names mismatch"):
            model.predict(convert(table))


@pytest.mark.parametrize("is_booster", [False, True])
def test_calibrate_matches_columns(backend, is_booster):
    model = backend.create_classifier().fit(X[TRAIN], Y[TRAIN])
    model = backend.reload_model(backend.get_booster(model)) if is_booster else model

    def calibrate(table):
        result = backend.module.calibrate(model, table[VALID], Y[VALID])
        return backend.predict(result if is_booster else backend.get_booster(result), X)

    assert_matched_or_rejected(backend, lambda: calibrate(REVERSED), calibrate(X))


@pytest.mark.parametrize("options", [{}, {"cv": 2}, {"trees": "shared"}], ids=str)
def test_evaluation_sets_match_columns(backend, options):
    logs = [
        backend.fit(backend.create_classifier(**options), X[TRAIN], Y[TRAIN], eval_set=[(x[VALID], Y[VALID])])
        for x in (X, REVERSED)
    ]
    assert logs[0] == logs[1]


def test_continued_estimator_matches_columns(backend):
    init_arguments = {backend.init_keyword: backend.create_classifier().fit(X[TRAIN], Y[TRAIN])}

    def continue_training(table):
        return backend.create_classifier().fit(table[VALID], Y[VALID], **init_arguments).predict_proba(X)

    assert_matched_or_rejected(backend, lambda: continue_training(REVERSED), continue_training(X))


def test_train_rejects_reordered_columns(backend):
    params = {"num_class": 3}
    with pytest.raises(ValueError, match=r"in their order|feature_names mismatch"):
        backend.train(
            params, backend.create_dataset(X[TRAIN], Y[TRAIN]), valid=backend.create_dataset(REVERSED[VALID], Y[VALID])
        )
    with pytest.raises(ValueError, match=r"in their order|feature_names mismatch"):
        backend.train(
            params, backend.create_dataset(REVERSED, Y), init=backend.train(params, backend.create_dataset(X, Y))
        )


def test_lightgbm_predicts_with_renamed_or_unnamed_features():
    expected = LightGBM().create_classifier().fit(X, Y).predict_proba(X)
    renamed = LightGBM().create_classifier().fit(X, Y, feature_name=list("edcba"))
    assert_array_equal(renamed.predict_proba(REVERSED), expected)
    assert_array_equal(LightGBM().create_classifier().fit(FEATURES, Y).predict_proba(X), expected)


def test_lightgbm_matches_shuffled_integer_column_names():
    table = pd.DataFrame(FEATURES)
    model = LightGBM().create_classifier().fit(table, Y)
    assert_array_equal(model.predict_proba(table.iloc[:, ::-1]), model.predict_proba(table))
    model = LightGBM().create_classifier().fit(table.iloc[:, ::-1], Y)
    assert_array_equal(model.predict_proba(table.iloc[:, ::-1]), model.predict_proba(table))


@pytest.mark.parametrize("kind", ["create_classifier", "create_regressor"])
@pytest.mark.parametrize("argument", ["y", "sample_weight", "eval_set"])
def test_fit_rejects_shuffled_index(backend, kind, argument):
    shuffled = pd.Series(Y + 1).sample(frac=1, random_state=0)
    options = {"y": Y + 1} | {argument: [(X + 1, shuffled)] if argument == "eval_set" else shuffled}
    with pytest.raises(ValueError, match="pandas indexes"):
        getattr(backend, kind)().fit(X, **options)


@pytest.mark.parametrize(("kind", "name"), [("create_classifier", "brier"), ("create_regressor", "crps")])
def test_scorer_rejects_shuffled_index(kind, name):
    with pytest.raises(ValueError, match="pandas indexes"):
        bp.scorer(name)(getattr(LightGBM(), kind)().fit(X, Y), X, pd.Series(Y).sample(frac=1, random_state=0))


def make_categorical_table(levels):
    return X.assign(b=pd.Categorical.from_codes(np.digitize(X["b"], [-0.5, 0.5]), levels))


@pytest.mark.parametrize(
    ("train_levels", "predict_levels"), [([10, 20, 30], ["10", "20", "30"]), (["01", "2", "3.5"], [1, 2, 3.5])]
)
def test_compared_model_reads_categories_of_another_type(backend, train_levels, predict_levels):
    model = bp.compare(
        make_categorical_table(train_levels), Y, ["brier"], backend.name, 2, {"n_estimators": 5}, calibrate=False
    ).model()
    assert_array_equal(
        model.predict_proba(make_categorical_table(predict_levels)),
        model.predict_proba(make_categorical_table(train_levels)),
    )


def test_compared_model_rejects_number_matching_two_categories():
    model = bp.compare(
        make_categorical_table(["1.1", "1.10", "2"]), Y, ["brier"], "lightgbm", 2, {"n_estimators": 2}
    ).model()
    with pytest.raises(ValueError, match=r"'b' has 1\.1, which could be any of"):
        model.predict(make_categorical_table([1.1, 2, 3]))


def test_estimator_rejects_categories_of_another_type(backend):
    model = backend.create_classifier(**({"enable_categorical": True} if backend.name == "xgboost" else {}))
    model.fit(make_categorical_table([10, 20, 30]), Y)
    with pytest.raises(ValueError, match=r"convert the column|(?i:type)"):
        model.predict(make_categorical_table(["10", "20", "30"]))


@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_continued_fit_recodes_or_rejects_reordered_categories(backend, trees):
    table = make_categorical_table(["x", "y", "z"])
    reordered = table.assign(b=table["b"].cat.reorder_categories(["z", "x", "y"]))
    options = {"trees": trees} | ({"enable_categorical": True} if backend.name == "xgboost" else {})
    init_arguments = {backend.init_keyword: backend.create_classifier(**options).fit(table, Y)}
    if backend.name == "lightgbm":
        with pytest.raises(ValueError, match="numbers the categories"):
            backend.create_classifier(**options).fit(reordered, Y, **init_arguments)
    else:
        assert_allclose(
            *(
                backend.create_classifier(**options).fit(x, Y, **init_arguments).predict_proba(table)
                for x in (table, reordered)
            )
        )
