"""Training on extreme weights, extreme class imbalance and empty data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import boostproper as bp
from tests.problems import get_class_params, make_classification_data


@pytest.mark.parametrize("name", ["log", "brier", "exponential"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scale", ["1e30", "mixed"])
def test_extreme_weights_still_beat_the_base_rate(backend, rng, name, classes, scale):
    X, y = make_classification_data(classes=classes)
    weight = 10 ** rng.uniform(-30, 30, len(y)) if scale == "mixed" else np.full(len(y), float(scale))
    log = {}
    dataset = backend.create_dataset(X, y, weight)
    p = backend.predict(backend.train(get_class_params(classes), dataset, rule=name, valid=dataset, log=log), X)
    assert np.all((p >= 0) & (p <= 1))
    logged = log["valid"][backend.get_log_loss_name(classes)][-1]
    assert_allclose(logged, bp.Log().score(y, p, weight), rtol=1e-4, atol=1e-6)
    assert bp.Log().score(y, p, weight) < 0.85 * bp.decompose(y, p, "log", weight).uncertainty


@pytest.mark.parametrize("name", ["log", "brier", "exponential"])
@pytest.mark.parametrize("classes", [2, 3])
def test_weights_below_the_minimum_hessian_give_the_base_rate(backend, name, classes):
    X, y = make_classification_data(classes=classes)
    model = backend.train(get_class_params(classes), backend.create_dataset(X, y, np.full(len(y), 1e-30)), rule=name)
    p = backend.predict(model, X)
    assert_allclose(p, np.broadcast_to(y.mean() if classes == 2 else np.bincount(y) / len(y), p.shape), atol=1e-5)


@pytest.mark.parametrize("name", ["brier", "exponential"])
def test_one_positive_in_a_million_is_learned(backend, name):
    X = np.arange(1_000_000, dtype=np.float32)[:, None] % 7
    y = np.arange(1_000_000) == 3
    p = backend.predict(backend.train({"min_child_weight": 1e-3}, backend.create_dataset(X, y), 3, rule=name), X[:7])
    assert np.all((p > 1e-8) & (p < 1e-4))
    assert p[3] > 1.1 * np.delete(p, 3).max()


@pytest.mark.parametrize("name", ["log", "brier", "exponential", "beta(0.5,2)"])
@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("label", [0, 1])
def test_single_class_is_predicted_with_near_certainty(backend, name, rows, label):
    X = make_classification_data(rows)[0]
    actual = backend.predict(backend.train({}, backend.create_dataset(X, np.full(rows, label)), 3, rule=name), X)
    assert_allclose(actual, label, atol=1e-5)


@pytest.mark.parametrize("label", [0, 1])
def test_single_class_is_learned_from_even_odds(backend, rule, label):
    if (backend.name, str(rule)) == ("lightgbm", "exponential"):
        pytest.skip("Every row has the same Newton step, so no split has any gain, and LightGBM then adds no tree.")
    X = make_classification_data(200)[0]
    base = np.where(np.arange(200) % 2, 0.5, -0.5)
    X[:, 0] = base
    # Rules are scaled at the base rate, so near p = 0.5 some have hessians below the default min_child_weight.
    params = {"min_child_weight": 0, "reg_lambda": 0}
    model = backend.train(params, backend.create_dataset(X, np.full(200, label), base=base), 30, rule=rule)
    assert_allclose(backend.predict(model, X, base=base), label, atol=0.2)


@pytest.mark.filterwarnings("ignore:.*Empty dataset")
def test_empty_dataset_is_rejected(backend):
    with pytest.raises(ValueError, match="no rows"):
        backend.train({}, backend.create_dataset(np.empty((0, 2)), np.empty(0)))
