"""Objects and models that earlier releases stored, also under the oldest libraries that they supported."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import boostproper as bp
from boostproper._migrations import MOVED_CLASSES
from tests.problems import load_stored_pickle, make_classification_data
from tests.snapshots import FRAME, STORED_DIRECTORY, TABLE, TARGETS, load_snapshot, predict_with_booster, read_values

SNAPSHOTS = {path.name.removesuffix(".pickle.xz"): None for path in sorted(STORED_DIRECTORY.glob("*.pickle.xz"))}
SNAPSHOTS = {name: load_snapshot(name) for name in SNAPSHOTS}
OLD_PATHS = [(module, name) for module in MOVED_CLASSES for name in MOVED_CLASSES[module]]
RELEASES = pytest.mark.parametrize("release", SNAPSHOTS)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load_object(release, name):
    return pickle.loads(SNAPSHOTS[release][name][1])


@RELEASES
@pytest.mark.parametrize("name", SNAPSHOTS["0.2.0"])
def test_stored_object_gives_its_original_values(release, name):
    kind, pickled, expected_values = SNAPSHOTS[release][name]
    restored = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    for actual, expected in zip(read_values(kind, restored), expected_values, strict=True):
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)
        else:
            assert actual == expected


@RELEASES
def test_stored_comparison_plots_and_trains_its_model(backend, release):
    result = load_object(release, f"{backend.name} comparison")
    assert "brier + calibration" in result.to_html()
    assert np.mean(result.model().predict(TABLE) == TARGETS["text"]) > 0.5


@RELEASES
@pytest.mark.parametrize("name", ["unfitted classifier", "cross-fitted classifier", "unfitted regressor", "regressor"])
def test_stored_estimator_refits(backend, release, name):
    model = load_object(release, f"{backend.name} {name}")
    y = TARGETS["classes"]
    assert_allclose(clone(model).fit(FRAME, y).predict(FRAME), model.fit(FRAME, y).predict(FRAME))


@RELEASES
@pytest.mark.parametrize("name", ["cross-fitted", "shared", "dart"])
def test_stored_booster_can_be_edited(backend, release, name):
    booster = load_object(release, f"{backend.name} {name} booster")
    p = predict_with_booster(booster)
    ratio = np.array([1, 2, 3])
    assert_allclose(predict_with_booster(backend.module.merge([booster, booster])), p, atol=1e-6)
    shifted = backend.module.shift_prior(booster, ratio)
    assert_allclose(predict_with_booster(shifted), p * ratio / (p @ ratio)[:, None], atol=1e-6)
    if backend.name == "xgboost":
        assert_allclose(predict_with_booster(bp.xgboost.to_scalar_trees(booster)), p, atol=1e-6)


def test_pickles_of_the_first_release_load():
    stored, extended = (load_stored_pickle(name) for name in ("0.1.0", "0.1.0-more"))
    X = make_classification_data(20)[0]
    for rule, loss in stored["rules"]:
        assert_allclose(rule.loss([0, 1], [0.3, 0.3]), loss, rtol=1e-9)
    for obj, gradient in stored["objectives"]:
        assert_allclose(obj([0, 1], [0.3, 0.3])[0], gradient, rtol=1e-5)
    for metric, result in extended["metrics"]:
        assert metric([0, 1], [0.3, 0.3]) == pytest.approx(result)
    for estimator, p in stored["estimators"] + extended["estimators"]:
        assert_allclose(pickle.loads(pickle.dumps(estimator)).predict_proba(X), p, rtol=1e-5)
        assert_array_equal(estimator.predict(X), estimator.classes_[np.argmax(p, axis=1)])
        assert (estimator.n_features_in_, len(estimator.feature_importances_)) == (5, 5)
    (xgboost_model, _), (lightgbm_model, _) = extended["estimators"]
    assert [xgboost_model.evals_result(), lightgbm_model.evals_result_] == extended["history"]
    assert (xgboost_model.best_iteration, lightgbm_model.best_iteration_) == (2, 3)
    scorer, score = extended["scorer"]
    X, y = make_classification_data(200, 3, seed=1)
    assert scorer(lightgbm_model, X, lightgbm_model.classes_[y]) == pytest.approx(score)
    for estimator in [*extended["unfitted"], *(estimator for estimator, _ in stored["estimators"])]:
        assert_array_equal(clone(estimator).fit(X, y > 0).predict_proba(X), estimator.fit(X, y > 0).predict_proba(X))


@pytest.mark.parametrize("calibrate", [False, True])
def test_estimators_of_the_first_release_keep_their_training_rows(backend, calibrate):
    X_new = make_classification_data(300, seed=9)[0]
    state = vars(backend.create_classifier(calibrate=calibrate, validation_fraction=0.2))
    old = object.__new__(type(backend.create_classifier()))
    old.__setstate__({name: value for name, value in state.items() if name not in ("cv", "ensemble", "progress")})
    estimator = backend.create_classifier(calibrate=calibrate, validation_fraction=0.2 if calibrate else None)
    expected = estimator.fit(*make_classification_data())
    assert_array_equal(clone(old).fit(*make_classification_data()).predict_proba(X_new), expected.predict_proba(X_new))


@pytest.mark.parametrize(("module", "name"), OLD_PATHS)
def test_moved_class_loads_from_its_old_path_and_is_stored_under_its_new_one(module, name):
    moved_class = pickle.loads(f"cboostproper.{module}\n{name}\n.".encode())
    assert f"{moved_class.__module__}.{moved_class.__name__}" == f"boostproper.{MOVED_CLASSES[module][name]}"


def test_removed_module_serves_only_its_stored_classes():
    with pytest.raises(AttributeError, match="Cargo"):
        pickle.loads(b"cboostproper.training.protocol\nCargo\n.")
