"""Tests `Comparison.model` and the command line's --save option."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import boostproper as bp
from boostproper.cli import main
from tests.problems import make_classification_data

PARAMS = {"n_estimators": 15, "max_depth": 3, "learning_rate": 0.3}


def make_table(class_count=2, row_count=900):
    X, y = make_classification_data(row_count, class_count)
    features = {
        "size, in kg": X[:, 2].astype(float).round(3),
        "colour": np.array(["red", "dark blue", "green"])[np.digitize(X[:, 0], [-0.5, 0.5])],
        "town": np.array(["Århus", "Évora", "東京"])[np.digitize(X[:, 2], [-0.5, 0.5])],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta((50 + 10 * X[:, 1]).astype(int), "D"),
    }
    return pd.DataFrame(features), pd.Series(np.array(["c", "a", "b"])[y], name="grade")


def test_model_matches_an_estimator_fitted_on_all_rows(backend, rng):
    X, y = make_classification_data(classes=3)
    groups = np.arange(1500) // 5
    weight = rng.integers(1, 4, 750) / 2
    weight = np.append(weight, 2 - weight)  # The mean is exactly 1.
    params = PARAMS | {"brier": {"max_depth": 2}, "early_stopping_rounds": 3}
    result = bp.compare(X, y, ["brier"], backend.name, 3, params, sample_weight=weight, groups=groups)
    for name in result.table.index:
        model = result.model(name)
        estimator_params = {"rule": "brier", "max_depth": 2} if "brier" in name else {}
        estimator_params |= {"trees": "shared" if "shared" in name else "per_class", "calibrate": "calibration" in name}
        estimator_params |= {
            "cv": 3,
            "early_stopping_rounds": 3,
            "random_state": model.random_state,
            "verbosity": 0,
            "n_jobs": 1,
        }
        expected = type(backend.create_classifier())(**PARAMS | estimator_params).fit(
            X, y, sample_weight=weight, groups=groups
        )
        assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    best = result.model(result.table["log_loss"].idxmin())
    assert_array_equal(result.model().predict_proba(X), best.predict_proba(X))
    assert (
        backend.count_rounds(backend.get_booster(result.model(ensemble=False))) * 3
        <= backend.count_rounds(backend.get_booster(best)) + 9
    )


def test_model_encodes_new_features_like_the_training_features(backend):
    X, y = make_table(3)
    result = bp.compare(X, y, ["brier"], backend.name, 2, PARAMS, trees="per_class")
    model = pickle.loads(pickle.dumps(result.model()))
    p = model.predict_proba(X)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert log_loss(y, p) < result.table["log_loss"].min()
    is_selected = (X["day"] > "2024-02-20") & (X["colour"] != "red")
    batch = X[is_selected].iloc[::-1, ::-1]
    for features in (batch, pl.from_pandas(batch), batch.astype({"colour": "category", "day": str}).assign(extra=1)):
        assert_array_equal(model.predict_proba(features), p[is_selected][::-1])
    assert_array_equal(model.predict(X), model.classes_[p.argmax(axis=1)])
    assert_array_equal(*(model.predict_proba(X.assign(colour=value)) for value in ("mauve", None)))
    X_new, y_new = (part[900:] for part in make_table(3, 1800))
    calibrated = backend.module.calibrate(model, X_new, y_new)
    assert log_loss(y_new, calibrated.predict_proba(X_new)) < log_loss(y_new, model.predict_proba(X_new))
    with pytest.raises(ValueError, match="01/02/2024"):
        model.predict(X.assign(day="01/02/2024"))
    with pytest.raises(ValueError, match="the column 'town' is missing"):
        model.predict(X.drop(columns="town"))
    assert model.fit(*make_classification_data()).predict_proba(make_classification_data()[0]).shape == (1500, 2)


def test_model_is_unaffected_by_mutation_of_the_inputs(backend):
    X, y = make_classification_data()
    weight = np.ones(1500)
    result = bp.compare(X, y, ["brier"], backend.name, 2, PARAMS, sample_weight=weight)
    expected = result.model().predict_proba(make_classification_data()[0])
    X[:], y[:700], weight[:700] = 0, 1, 9
    assert_array_equal(result.model().predict_proba(make_classification_data()[0]), expected)
    assert_array_equal(
        pickle.loads(pickle.dumps(result)).model().predict_proba(make_classification_data()[0]), expected
    )


def test_model_keeps_pos_label_class_order_and_splitter(backend):
    X, y = make_classification_data(classes=3)
    model = bp.compare(X, np.where(y, "good", "bad"), ["vince"], backend.name, 2, PARAMS, pos_label="bad").model(
        "built-in"
    )
    assert model.labels_.tolist() == ["good", "bad"]
    grades = pd.Series(pd.Categorical.from_codes(y, ["low", "mid", "high"], ordered=True))
    model = bp.compare(X, grades, ["rps"], backend.name, TimeSeriesSplit(2).split(X), PARAMS).model("rps")
    assert model.labels_.tolist() == ["low", "mid", "high"]
    assert_array_equal(np.isnan(model.oof_proba_[:, 0]), np.arange(1500) < 500)


def test_lightgbm_parameter_aliases_give_identical_models():
    X, y = make_classification_data()
    aliased_params = [
        {"eta": 0.5, "max_leaves": 4, "lambda": 9},
        {"learning_rate": 0.5, "num_leaves": 4, "reg_lambda": 9},
    ]
    models = [bp.compare(X, y, ["brier"], "lightgbm", 2, params).model("brier") for params in aliased_params]
    assert_array_equal(*(model.predict_proba(X) for model in models))


def test_unavailable_model_raises():
    X, y = make_classification_data(300)
    with pytest.raises(ValueError, match="no model 'spherical' among"):
        bp.compare(X, y, ["brier"], cv=2, params=PARAMS).model("spherical")
    with pytest.raises(ValueError, match="compare_forecasts has no training data"):
        bp.compare_forecasts(y, {"a": y * 0.5, "b": y * 0.9}).model()


@pytest.mark.parametrize(
    ("class_count", "options", "columns"),
    [(2, ["--positive", "a"], ["a"]), (3, ["--order", "c,a,b", "--trees", "ordered"], None), (3, [], ["a", "b", "c"])],
    ids=str,
)
def test_saved_model_is_usable_from_its_metadata(backend, tmp_path, capsys, class_count, options, columns):
    X, y = make_table(class_count)
    path = tmp_path / "model.json"
    X.assign(grade=y).to_csv(tmp_path / "data.csv", index=False)
    options = [*options, "--booster", backend.name, "--rules", "brier", "--cv", "2", "--save", str(path), "--json"]
    assert main(["compare", str(tmp_path / "data.csv"), "--target", "grade", *options]) == 0
    stdout, stderr = capsys.readouterr()
    saved = json.loads(stdout)["model"]
    best = min(row["log_loss"] for row in json.loads(stdout)["table"])

    def encode_column(feature):
        column = X[feature["column"]][::-1]
        if feature["kind"] == "category":
            return column.map(dict(zip(feature["values"], feature["categories"], strict=True))).astype("category")
        return (column - pd.Timestamp(feature["since"])).dt.total_seconds() if "since" in feature else column

    p = backend.predict(
        backend.load_model(path),
        pd.DataFrame({feature["name"]: encode_column(feature) for feature in saved["features"]}),
    )
    true_class_probability = (
        np.where(y == "a", p[::-1], 1 - p[::-1])
        if class_count == 2
        else p[::-1][y.index, y.map(saved["columns"].index)]
    )
    assert -np.log(true_class_probability).mean() < best
    assert saved["columns"] == (columns or (["c", "a", "b"] if "ordered" in saved["name"] else saved["columns"]))
    instructions = " ".join(stderr.split())
    assert ("the probability of 'a'" if class_count == 2 else f"0 for {saved['columns'][0]!r}") in instructions
    assert "size_in_kg: the column 'size, in kg' as a number" in instructions
    assert f"day: seconds since {X['day'].min()}" in instructions
    assert all(text in instructions for text in ("'dark blue'", "'東京'"))


def test_save_path_is_validated_before_training(tmp_path, capsys):
    data = tmp_path / "data.csv"
    data.write_text("x,y\n1,0\n")
    for path, message in [(data, "would overwrite"), (tmp_path / "no/model.txt", "cannot write")]:
        assert main(["compare", str(data), "--target", "y", "--save", str(path)]) == 2
        assert message in capsys.readouterr().err
    assert data.read_text() == "x,y\n1,0\n"
