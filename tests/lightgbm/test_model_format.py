"""A model that is rebuilt from its text behaves like a native LightGBM model."""

import lightgbm as lgb
import pytest
from numpy.testing import assert_allclose

import boostproper as bp
from tests.boosters import LightGBM
from tests.problems import get_class_params, make_classification_data

CLASS_COUNTS = pytest.mark.parametrize("classes", [2, 3])


@pytest.mark.parametrize("source", ["train", "estimator"])
def test_dart_model_matches_its_logged_training_score(source):
    X, y = make_classification_data()
    log = {}
    params = {"boosting_type": "dart", "drop_rate": 0.3, "skip_drop": 0.0}
    if source == "train":
        dataset = lgb.Dataset(X, y)
        record = [lgb.record_evaluation(log)]
        params |= LightGBM.default_params
        model = bp.lightgbm.train(params, dataset, 30, [dataset], rule="brier", callbacks=record)
    else:
        estimator = LightGBM().create_classifier(rule="brier", n_estimators=30, **params).fit(X, y, eval_set=[(X, y)])
        model = estimator.booster_
        log = estimator.evals_result_
    assert_allclose(log["training"]["brier"][-1], bp.Brier().score(y, model.predict(X)), rtol=1e-6)


@CLASS_COUNTS
def test_refit_matches_refit_of_a_reloaded_model(classes, tmp_path):
    backend = LightGBM()
    X, y = make_classification_data(classes=classes)
    other = make_classification_data(classes=classes, seed=1)
    trained = backend.train(get_class_params(classes), backend.create_dataset(X, y), rule="brier")
    for model in (trained, bp.lightgbm.calibrate(trained, *other), backend.create_classifier().fit(X, y).booster_):
        model.save_model(tmp_path / "model.txt")
        expected = backend.load_model(tmp_path / "model.txt").refit(*other).predict(X)
        assert_allclose(model.refit(*other).predict(X), expected)
