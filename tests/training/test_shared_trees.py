"""Shared and ordered trees: their leaf values and the accuracy of their models."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from scipy.stats import norm
from sklearn.metrics import log_loss

import boostproper as bp
from boostproper.training.shared_trees.indexer import LeafIndexer, LeafPartition
from boostproper.training.shared_trees.solvers import MAX_LEAF_STEP
from tests.boosters import LightGBM
from tests.problems import make_classification_data, make_ordered_data

TREE_TYPES = pytest.mark.parametrize("trees", ["shared", "ordered"])
FIVE_CLASSES = {"num_class": 5}


def get_leaf_indices(backend, model, X):
    leaf_indices = model.predict(backend.create_dataset(X) if backend.name == "xgboost" else X, pred_leaf=True)
    return leaf_indices.reshape(len(X), backend.count_rounds(model), -1)[:, :, 0].T.astype(int)


def get_hessian_factor(backend, classes):
    return 2 if backend.name == "xgboost" else classes / (classes - 1)


def compute_derivatives(rule, y, margin, prior):
    """Return the normalized gradient and hessian, computed with the public float64 formulas."""
    scale = (prior * (1 - prior)).sum() / rule.grad_hess([0], np.log(prior)[None], "fisher")[1].sum()
    g, h = rule.grad_hess(y, margin, "fisher")
    damping = {"log": 0, "exponential": 0.25}.get(rule.name, 1)
    return scale * g, scale * np.maximum(h, damping * abs(g))


def solve_diagonal_leaf(g, h, p, prior, l2):
    return -g.sum(axis=0) / (h.sum(axis=0) + l2)


def solve_polynomial_leaf(g, h, p, prior, l2):
    score = norm.ppf(prior.cumsum() - prior / 2)
    basis = [np.ones(len(prior))]
    for degree in range(1, min(len(prior), 9)):
        residual = score**degree - sum(b * (prior * b * score**degree).sum() for b in basis)
        basis.append(residual / np.sqrt((prior * residual**2).sum()))
    B = np.array(basis[1:]).T
    u = h.sum(axis=1) / (p * (1 - p)).sum(axis=1)
    hessian = B.T @ (np.diag(u @ p) - (p.T * u) @ p) @ B + l2 * np.diag(np.arange(1, B.shape[1] + 1) ** 3)
    return -B @ np.linalg.solve(hessian, B.T @ g.sum(axis=0))


def compute_reference_probabilities(backend, model, X, y, weight, rule, solve_leaf, learning_rate=0.2, l2=3.0):
    """Recompute the leaf values of the model's trees in NumPy, and return the resulting probabilities."""
    classes = y.max() + 1
    prior = np.bincount(y, weight) / weight.sum()
    margin = np.tile(np.log(prior), (len(y), 1))
    for leaf_indices in get_leaf_indices(backend, model, X):
        g, h = (weight[:, None] * x for x in compute_derivatives(rule, y, margin, prior))
        p = softmax(margin, axis=1)
        h = h * get_hessian_factor(backend, classes)
        for leaf_index in np.unique(leaf_indices):
            rows = leaf_indices == leaf_index
            step = solve_leaf(g[rows], h[rows], p[rows], prior, l2)
            margin[rows] += learning_rate * step.clip(-MAX_LEAF_STEP, MAX_LEAF_STEP)
    return softmax(margin, axis=1)


@pytest.mark.parametrize(("trees", "leaf"), [("shared", solve_diagonal_leaf), ("ordered", solve_polynomial_leaf)])
def test_leaves_are_newton_steps_for_every_rule(backend, create_multiclass_rule, trees, leaf, rng):
    rule = create_multiclass_rule(5)
    X, y = make_classification_data(1003, 5)
    weight = rng.uniform(0.5, 1.5, len(y))
    params = FIVE_CLASSES | {"learning_rate": 0.2, "reg_lambda": 3}
    model = backend.train(params, backend.create_dataset(X, y, weight), 6, rule=rule, trees=trees)
    expected = compute_reference_probabilities(backend, model, X, y, weight, rule, leaf)
    assert_allclose(backend.predict(model, X), expected, atol=1e-4)


@pytest.mark.parametrize(("trees", "leaf"), [("shared", solve_diagonal_leaf), ("ordered", solve_polynomial_leaf)])
@pytest.mark.parametrize(("rows", "classes"), [(160, 3), (1601, 4), (1615, 9), (2000, 12)])
def test_leaves_are_newton_steps_for_any_row_and_class_count(backend, trees, leaf, rows, classes, rng):
    X, y = make_ordered_data(rows, classes)
    weight = rng.uniform(0.5, 1.5, rows)
    params = {"num_class": classes, "learning_rate": 0.2, "reg_lambda": 3}
    model = backend.train(params, backend.create_dataset(X, y, weight), 5, trees=trees)
    expected = compute_reference_probabilities(backend, model, X, y, weight, bp.Log(), leaf)
    assert_allclose(backend.predict(model, X), expected, atol=1e-4)


def test_l1_and_max_delta_step_apply_to_each_class(backend, rng):
    def leaf(g, h, p, prior, l2):
        g = g.sum(axis=0)
        return (-np.sign(g) * np.maximum(abs(g) - 4, 0) / (h.sum(axis=0) + l2)).clip(-0.3, 0.3)

    X, y = make_classification_data(1000, 5)
    weight = rng.uniform(0.5, 1.5, len(y))
    params = FIVE_CLASSES | {"learning_rate": 0.2, "reg_lambda": 3, "reg_alpha": 4, "max_delta_step": 0.3}
    model = backend.train(params, backend.create_dataset(X, y, weight), 6, trees="shared")
    expected = compute_reference_probabilities(backend, model, X, y, weight, bp.Log(), leaf)
    assert_allclose(backend.predict(model, X), expected, atol=1e-5)


@given(st.integers(0, 10_000), st.integers(1, 700), st.sampled_from([np.float32, np.float64]), st.floats(1e-3, 30))
def test_leaf_indexer_recovers_leaves_from_margin_deltas(seed, leaves, dtype, spread):
    rng = np.random.default_rng(seed)
    indexer = LeafIndexer(3000)
    actual = np.empty(3000, np.uint32)
    margin = (spread * rng.normal(size=3000)).astype(dtype)
    indexer.find_deltas(margin)
    values = (0.01 * rng.normal(size=leaves)).round(5).astype(dtype)
    leaf = rng.integers(0, leaves, 3000)
    deltas, error = indexer.find_deltas(margin + values[leaf])
    partition = LeafPartition.from_deltas(deltas, error)
    indexer.write_leaf_indices(actual, partition.find_leaves(deltas))
    assert_array_equal(actual, partition.find_leaves(values[leaf]))
    assert len(partition) >= 1 + (np.diff(np.unique(values[leaf])) > 1e-6 * spread * 5).sum()


def make_categorical_frame(X, rng):
    """Return a DataFrame with missing values and an informative categorical column."""
    table = pd.DataFrame(np.where(rng.random(X.shape) < 0.1, np.nan, X), columns=list("abcde"))
    return table.assign(a=pd.Categorical(np.array(list("qzmfxk"))[(X[:, 0] * 2 + 3).clip(0, 5).astype(int)]))


PARAMS_BY_SCENARIO = {
    "plain": {},
    "sampled": {"subsample": 0.6, "subsample_freq": 1, "colsample_bytree": 0.6},
    "deep": {"max_depth": 10, "num_leaves": 200, "min_child_samples": 2, "min_child_weight": 0.01},
    "slow": {"learning_rate": 1e-4},
    "xgboost pruned": {"tree_method": "exact", "gamma": 2, "max_depth": 6},
    "xgboost approx": {"tree_method": "approx"},
    "xgboost lossguide": {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40},
    "lightgbm goss": {"data_sample_strategy": "goss"},
    "lightgbm quantised": {"use_quantized_grad": True},
    "lightgbm few splits": {"min_gain_to_split": 25},
}


@pytest.mark.filterwarnings("ignore:(?s).*are not used")
@TREE_TYPES
@pytest.mark.parametrize("scenario", PARAMS_BY_SCENARIO)
@pytest.mark.parametrize("form", ["frame", "sparse"])
def test_saved_model_reproduces_the_training_margins(backend, trees, scenario, form, rng):
    if scenario.startswith(("xgboost", "lightgbm")) and not scenario.startswith(backend.name):
        pytest.skip("a parameter of the other booster")
    if (scenario, form) == ("xgboost pruned", "frame"):
        pytest.skip("the exact method takes no categories")
    X, y = make_classification_data(2500, 5)
    X = make_categorical_frame(X, rng) if form == "frame" else sparse.csr_matrix(np.where(abs(X) < 0.5, 0, X))
    dataset = backend.create_dataset(X[:1500], y[:1500])
    valid = backend.create_dataset(X[1500:], y[1500:])
    predictions = []
    metric = backend.create_metric("mean", lambda _, p: predictions.append(p.copy()) or 0.0)
    params = FIVE_CLASSES | PARAMS_BY_SCENARIO[scenario]
    model = backend.train(params, dataset, 60, trees=trees, valid=valid, metric=metric)
    assert_allclose(backend.predict(backend.reload_model(model), X[1500:]), predictions[-1], atol=3e-6)
    assert log_loss(y[1500:], predictions[5]) < log_loss(y[1500:], predictions[0])


@TREE_TYPES
def test_two_classes_give_the_per_class_model(backend, trees):
    X, y = make_classification_data()
    for params in ({}, {"num_class": 2}):
        actual = backend.train(params, backend.create_dataset(X, y), rule="brier", trees=trees)
        expected = backend.train(params, backend.create_dataset(X, y), rule="brier", trees="per_class")
        assert backend.serialize_model(actual) == backend.serialize_model(expected)
    options = {backend.base_margin_keyword: X[:, 0]}
    fitted = [backend.create_classifier(trees=tree_type).fit(X, y, **options) for tree_type in (trees, "per_class")]
    assert_array_equal(*(model.predict_proba(X) for model in fitted))


def test_each_round_grows_one_tree(backend):
    X, y = make_classification_data(classes=5)
    model = backend.train(FIVE_CLASSES, backend.create_dataset(X, y), 7, trees="shared")
    features = backend.create_dataset(X) if backend.name == "xgboost" else X
    leaf_indices = model.predict(features, pred_leaf=True).reshape(len(X), 7, -1)
    assert leaf_indices.shape[2] == (1 if backend.name == "xgboost" else 5)
    assert (leaf_indices == leaf_indices[:, :, :1]).all()


@TREE_TYPES
def test_integer_weights_match_repeated_rows(backend, trees, rng):
    X, y = make_classification_data(classes=5)
    X = X.round().clip(-1, 1)
    counts = rng.integers(0, 4, len(y))
    params = FIVE_CLASSES | {"reg_lambda": 5} | ({"min_data_in_leaf": 0} if backend.name == "lightgbm" else {})
    weighted = backend.train(params, backend.create_dataset(X, y, counts), trees=trees)
    repeated = backend.train(params, backend.create_dataset(X.repeat(counts, axis=0), y.repeat(counts)), trees=trees)
    assert_allclose(backend.predict(weighted, X), backend.predict(repeated, X), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-2, 1e6, 1e25])
def test_lightgbm_default_penalty_scales_with_the_weights(scale):
    X, y = make_classification_data(classes=5)
    backend = LightGBM()
    datasets = [backend.create_dataset(X, y, np.full(len(y), weight)) for weight in (1, scale)]
    models = [backend.train(FIVE_CLASSES, dataset, 3, trees="shared") for dataset in datasets]
    assert_allclose(*(backend.predict(model, X) for model in models), atol=1e-4)


def test_seed_determines_the_model(backend):
    X, y = make_classification_data(classes=5)
    first, repeated, other = (
        backend.create_classifier(trees="shared", random_state=seed).fit(X, y).predict_proba(X) for seed in (1, 1, 2)
    )
    assert_array_equal(first, repeated)
    assert abs(first - other).max() > 0.01
    models = [backend.train(FIVE_CLASSES, backend.create_dataset(X, y), trees="shared") for _ in range(2)]
    assert_array_equal(backend.predict(models[0], X), backend.predict(models[1], X))


def test_ordered_trees_use_the_declared_class_order(backend):
    X, y = make_ordered_data(1500, 5)
    names = np.array(["low", "fair", "mid", "high", "top"])
    declared = backend.create_classifier(trees="ordered").fit(X, pd.Categorical(names[y], names, ordered=True))
    with_indices = backend.create_classifier(trees="ordered").fit(X, y)
    assert_array_equal(declared.predict_proba(X), with_indices.predict_proba(X)[:, np.argsort(names)])
    with pytest.raises(ValueError, match='trees="ordered" depends on the order'):
        backend.create_classifier(trees="ordered").fit(X, names[y])


def test_ordered_trees_have_the_lowest_loss_on_ordered_classes(backend):
    X, y = make_ordered_data(1500, 12)
    X_valid, y_valid = make_ordered_data(3000, 12, seed=1)
    options = {"valid": backend.create_dataset(X_valid, y_valid), "early_stopping_rounds": 20}
    params = {"num_class": 12, "learning_rate": 0.1}

    def compute_best_loss(trees):
        model = backend.train(params, backend.create_dataset(X, y), 500, trees=trees, **options)
        return backend.get_best_result(model)[1]

    ordered, *others = map(compute_best_loss, ("ordered", "shared", "per_class"))
    assert ordered < min(others)


@TREE_TYPES
def test_every_rule_learns_rare_separable_classes(backend, create_multiclass_rule, trees, rng):
    rule = create_multiclass_rule(5)
    y = rng.permutation(np.repeat(np.arange(5), [5000, 900, 60, 25, 25]))
    X = np.column_stack([y + 0.1 * rng.random(len(y)), rng.normal(size=len(y))])
    params = FIVE_CLASSES | {"verbosity": 0 if backend.name == "xgboost" else -1}
    model = backend.module.train(params, backend.create_dataset(X, y), 150, rule=rule, trees=trees)
    p = backend.predict(model, X)
    assert log_loss(y, p) < 0.05
    assert min(p[y == k, k].mean() for k in range(5)) > 0.5


@pytest.mark.parametrize("rule", ["log", "brier", "exponential", "spherical", "rps"])
@TREE_TYPES
def test_loss_decreases_with_a_thousand_classes(backend, rule, trees, rng):
    y = np.tile(np.arange(1000), 5)
    X, X_valid = (np.column_stack([y + 5 * rng.normal(size=len(y)), y % 7]) for _ in range(2))
    params = {"num_class": 1000, "verbosity": 0 if backend.name == "xgboost" else -1}
    log = {}
    dataset = backend.create_dataset(X, y)
    valid = backend.create_dataset(X_valid, y)
    backend.call_train(backend.module.train, params, dataset, 4, valid, log=log, rule=rule, trees=trees)
    losses = log["valid"][backend.get_log_loss_name(1000)]
    assert np.all(np.diff([np.log(1000), *losses]) < -0.03)


def test_empty_class_and_constant_features_give_base_rates(backend):
    X, y = make_classification_data(classes=5)
    for trees in ("shared", "ordered"):
        model = backend.train({"num_class": 6}, backend.create_dataset(np.ones_like(X), y), trees=trees)
        assert_allclose(backend.predict(model, X)[0], np.bincount(y, minlength=6) / len(y), atol=1e-4)
        dataset = backend.create_dataset(X, y)
        assert backend.predict(backend.train({"num_class": 6}, dataset, trees=trees), X)[:, 5].max() < 1e-3
