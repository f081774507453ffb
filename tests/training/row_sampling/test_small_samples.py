"""With real samples, every statistic of the model must still refer to all rows."""

import copy
import pickle
from collections import Counter
from itertools import pairwise

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.problems import get_class_params, make_classification_data, make_multi_label_data
from tests.training.row_sampling.models import SAMPLED, make_frame, predict_leaves, read_trees

pytestmark = pytest.mark.usefixtures("small_samples")

X, Y = make_classification_data(4000, shift=-2.5)
X_VALID, Y_VALID = make_classification_data(1000, seed=1, shift=-2.5)
LAYOUTS = pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared")])


def train_sampled(backend, params=None, dataset=None, rounds=12, **options):
    dataset = backend.create_dataset(X, Y) if dataset is None else dataset
    return backend.train(params or {}, dataset, rounds, **SAMPLED, **options)


def sum_by_split(tree, leaf_sums):
    """Return the sums of each split's left and right child, of shape (splits, 2)."""

    def sum_subtree(node):
        return leaf_sums[~node] if node < 0 else sum(map(sum_subtree, tree["children"][node]))

    return np.array([list(map(sum_subtree, pair)) for pair in tree["children"]]).reshape(-1, 2)


def assert_newton_steps(backend, model, X, y, weight=1.0, base=None, l1=0, l2=1, max_step=np.inf, learning_rates=0.3):
    """Replay boosting on the log loss of all rows, with only the model's splits."""
    weight = np.broadcast_to(weight, len(y))
    start = logit(np.average(y, weights=weight)) if base is None else 0
    margin = np.zeros(len(y)) + (start if base is None else base)
    trees = read_trees(backend, model)
    learning_rates = np.broadcast_to(learning_rates, len(trees))

    def solve_step(g, h):
        return (-np.sign(g) * (abs(g) - l1).clip(0) / (h + l2)).clip(-max_step, max_step)

    def compute_score(g, h):
        step = solve_step(g, h)
        return -2 * g * step - (h + l2) * step**2 - 2 * l1 * abs(step)

    for index, (tree, leaves) in enumerate(zip(trees, predict_leaves(backend, model, X), strict=True)):
        p = expit(margin)
        g, h, counts = (np.bincount(leaves, terms) for terms in (weight * (p - y), weight * p * (1 - p), None))
        values = learning_rates[index] * solve_step(g, h)
        margin += values[leaves]
        intercept = start if backend.name == "lightgbm" and index == 0 else 0
        assert_allclose(tree["leaf_value"], values + intercept, atol=2e-5, rtol=1e-4)
        child_g, child_h = sum_by_split(tree, g), sum_by_split(tree, h)
        assert_allclose(tree["leaf_weight"], h, rtol=1e-4)
        assert_allclose(tree["internal_weight"], child_h.sum(axis=1), rtol=1e-4)
        gain = compute_score(child_g, child_h).sum(axis=1) - compute_score(child_g.sum(axis=1), child_h.sum(axis=1))
        assert_allclose(tree["gain"], gain.clip(0), atol=1e-3, rtol=1e-3)
        if backend.name == "lightgbm":
            assert_array_equal(tree["leaf_count"], counts)
            assert_array_equal(tree["internal_count"], sum_by_split(tree, counts).sum(axis=1))
    assert_allclose(backend.predict(model, X, raw=True, base=base), margin, atol=1e-4)


def get_unconstrained_params(backend):
    """A leaf's hessian on all rows can be below the minimum, which then replaces it."""
    return {"lambda": 1, "min_child_weight": 1e-3}


@pytest.mark.parametrize(
    "case", ["plain", "weights", "base margins", "regularized", "scale_pos_weight", "subsample", "sparse", "table"]
)
def test_leaves_are_newton_steps_on_all_rows(backend, rng, case):
    params, reference, features, weight, base = get_unconstrained_params(backend), {}, X, None, None
    if case == "weights":
        weight = reference["weight"] = rng.exponential(size=len(Y)) * (rng.random(len(Y)) > 0.2)
    elif case == "base margins":
        base = reference["base"] = X[:, 0] - 3.0
    elif case == "regularized":
        params |= {"reg_alpha": 2, "lambda": 7, "max_delta_step": 0.8}
        reference = {"l1": 2, "l2": 7, "max_step": 0.8}
    elif case == "scale_pos_weight":
        params["scale_pos_weight"], reference["weight"] = 2, 1.0 + Y
    elif case == "subsample":
        params |= {"subsample": 0.6} | ({"bagging_freq": 1} if backend.name == "lightgbm" else {})
    elif case == "sparse":
        features = sparse.csr_matrix(X * (X > 1.1))
    elif case == "table":
        features = make_frame(X)
        params |= {"cat_l2": 0} if backend.name == "lightgbm" else {}
    model = train_sampled(backend, params, backend.create_dataset(features, Y, weight, base))
    assert_newton_steps(backend, model, features, Y, **reference)


def test_class_weights_reach_the_leaves():
    backend = LightGBM()
    params = get_unconstrained_params(backend) | {"learning_rate": 0.3, "class_weight": {0: 1, 1: 2}}
    estimator = backend.create_classifier(**params, **SAMPLED).fit(X, Y)
    assert_newton_steps(backend, estimator.booster_, X, Y, 1.0 + Y)


def test_each_class_gets_newton_steps_on_all_rows(backend):
    X, y = make_classification_data(4000, 3)
    model = train_sampled(
        backend, get_unconstrained_params(backend) | {"num_class": 3}, backend.create_dataset(X, y), 6
    )
    labels, trees = np.eye(3)[y], read_trees(backend, model)
    margin = np.tile(np.log(labels.mean(axis=0)), (len(y), 1))
    for index, leaves in enumerate(predict_leaves(backend, model, X)):
        if (column := index % 3) == 0:
            p = softmax(margin, axis=1)
        hessian = abs(p - labels) if backend.name == "xgboost" else 1.5 * p * (1 - p)
        g, h = (np.bincount(leaves, terms[:, column]) for terms in (p - labels, hessian))
        assert_allclose(trees[index]["leaf_weight"], h, rtol=1e-4)
        margin[:, column] -= (0.3 * g / (h + 1))[leaves]
    assert_allclose(backend.predict(model, X), softmax(margin, axis=1), atol=1e-5)


def test_importances_sum_the_refitted_gains(backend):
    model = train_sampled(backend)
    features, gains = (
        np.concatenate([tree[name] for tree in read_trees(backend, model)]) for name in ("feature", "gain")
    )
    if backend.name == "xgboost":
        scores = [model.get_score(importance_type=kind) for kind in ("total_gain", "weight")]
        total_gains, split_counts = ([score.get(f"f{index}", 0) for index in range(5)] for score in scores)
    else:
        total_gains, split_counts = (model.feature_importance(kind) for kind in ("gain", "split"))
    assert_allclose(total_gains, np.bincount(features, gains, 5), rtol=1e-4)
    assert_array_equal(split_counts, np.bincount(features, minlength=5))


def test_shap_values_refer_to_all_rows(backend):
    model = train_sampled(backend)
    margin = backend.predict(model, X, raw=True)
    if backend.name == "lightgbm":
        contributions, expected = model.predict(X, pred_contrib=True), margin.mean()
    else:  # XGBoost weights each tree's rows by their hessians.
        contributions = model.predict(xgb.DMatrix(X), pred_contribs=True)
        start = np.full(len(Y), expected := logit(Y.mean()))
        margins = [start, *(model.inplace_predict(X, (0, count), "margin") for count in range(1, 13))]
        for before, after in pairwise(margins):
            expected += np.average(after - before, weights=expit(before) * expit(-before))
    assert_allclose(contributions.sum(axis=1), margin, atol=1e-4)
    assert_allclose(contributions[:, -1], expected, atol=1e-4)


@LAYOUTS
@pytest.mark.parametrize("calibrate", [False, True])
def test_early_stopping_returns_the_model_that_was_logged(backend, classes, trees, calibrate):
    (X, y), (X_valid, y_valid) = (
        make_classification_data(rows, classes, seed) for seed, rows in enumerate((3000, 500))
    )
    native_name = {"xgboost": ("error", "merror"), "lightgbm": ("binary_error", "multi_error")}[backend.name][
        classes > 2
    ]
    params = get_class_params(classes) | {"learning_rate": 0.8, backend.metric_parameter: native_name}
    log = {}
    model = train_sampled(
        backend,
        params,
        backend.create_dataset(X, y),
        100,
        valid=backend.create_dataset(X_valid, y_valid),
        early_stopping_rounds=3,
        log=log,
        metric=backend.create_metric("peak", lambda y, p: float(p.max())),
        rule="brier",
        trees=trees,
        calibrate=calibrate,
    )
    losses = log["valid"][backend.get_log_loss_name(classes)]
    round_count, best_score = backend.get_best_result(model)
    assert backend.count_rounds(model) == round_count == np.argmin(losses) + 1 < len(losses)
    p = backend.predict(model, X_valid)
    assert_allclose(best_score, bp.Log().score(y_valid, p), rtol=1e-4)
    error = np.mean((p > 0.5 if classes == 2 else p.argmax(axis=1)) != y_valid)
    for name, expected in {"brier": bp.Brier().score(y_valid, p), "peak": p.max(), native_name: error}.items():
        assert_allclose(log["valid"][name][round_count - 1], expected, rtol=1e-4)


def test_metrics_of_the_training_set_refer_to_all_rows(backend):
    dataset, log = backend.create_dataset(X, Y), {}
    p = backend.predict(train_sampled(backend, {backend.metric_parameter: "auc"}, dataset, valid=dataset, log=log), X)
    assert_allclose(log["valid"][backend.get_log_loss_name()][-1], bp.Log().score(Y, p), rtol=1e-5)
    assert_allclose(log["valid"]["auc"][-1], roc_auc_score(Y, p), rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "trees"),
    [("binary", "per_class"), ("multi-label", "per_class"), ("multi-label", "shared"), ("classes", "ordered")],
)
def test_cross_fit_logs_the_merged_model(backend, target, trees):
    features, y = {
        "binary": (X, Y),
        "multi-label": make_multi_label_data(4000, 3),
        "classes": make_classification_data(4000, 3),
    }[target]
    estimator = (
        backend.create_classifier(cv=2, trees=trees, n_estimators=6, eval_metric="brier", **SAMPLED)
        if backend.name == "xgboost"
        else backend.create_classifier(cv=2, trees=trees, n_estimators=6, **SAMPLED)
    )
    logs = backend.fit(estimator, features[:3500], y[:3500], eval_set=[(features[3500:], y[3500:])])
    predictions = estimator.predict_proba(features[3500:]), estimator.oof_proba_
    for log, p, labels in zip(logs, predictions, (y[3500:], y[:3500]), strict=True):
        if target == "multi-label":
            p, labels = p.ravel(), labels.ravel()
        assert_allclose(
            log[backend.get_log_loss_name(3 if target == "classes" else 2)][-1], bp.Log().score(labels, p), rtol=1e-4
        )


@pytest.mark.parametrize(
    ("backend", "params"),
    [
        (XGBoost(), {"monotone_constraints": "(0,1,-1,0,0)"}),
        (XGBoost(), {"monotone_constraints": (0, 1, -1)}),
        (XGBoost(), {"monotone_constraints": {"age": 1, "debt": -1}}),
        (LightGBM(), {"monotone_constraints": [0, 1, -1, 0, 0]}),
        (LightGBM(), {"monotone_constraint": "0,1,-1,0,0"}),
        (LightGBM(), {"mc": np.array([0, 1, -1, 0, 0]), "mc_method": "intermediate"}),
        (LightGBM(), {"monotonic_cst": (0, 1, -1, 0, 0), "monotone_constraints_method": "advanced"}),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_monotone_constraints_hold_against_the_data(backend, params):
    """The label depends on the product of the two constrained features, so it opposes each in half of the rows."""
    frame = make_frame(X).assign(grade=X[:, 0])
    model = train_sampled(backend, params | {"learning_rate": 0.5}, backend.create_dataset(frame, Y), 30)
    grid = np.linspace(-3, 3, 40)
    for name, sign in (("age", 1), ("debt", -1)):
        rows = frame.iloc[np.repeat(np.arange(150), len(grid))].assign(**{name: np.tile(grid, 150)})
        differences = sign * np.diff(backend.predict(model, rows, raw=True).reshape(150, -1))
        assert differences.min() >= 0 < differences.max()


@pytest.mark.parametrize("seed_params", [{}, {"seed": 3}, {"feature_fraction_seed": 3}], ids=str)
def test_column_samples_differ_between_rounds(backend, sample_fractions, seed_params):
    params = {"colsample_bytree": 0.2} | (seed_params if backend.name == "lightgbm" else {})
    trees = read_trees(backend, train_sampled(backend, params, rounds=24))
    assert all(len(set(tree["feature"])) <= 1 for tree in trees)
    columns = np.array([tree["feature"].max(initial=-1) for tree in trees])
    assert len(set(columns)) > 2
    first_rounds = np.flatnonzero(np.diff(sample_fractions, prepend=0))  # Of each sample.
    assert len({tuple(columns[start : start + 2]) for start in first_rounds}) > 1


def test_feature_weights_select_the_columns():
    backend = XGBoost()
    estimator = backend.create_classifier(colsample_bytree=0.2, feature_weights=[1e-6, 1, 1e-6, 1e-6, 1e-6], **SAMPLED)
    assert list(estimator.fit(X, Y).get_booster().get_score()) == ["f1"]


def test_interaction_constraints_hold(backend):
    groups = [[0, 1], [2, 3, 4]]
    model = train_sampled(backend, {"interaction_constraints": str(groups) if backend.name == "xgboost" else groups})
    assert all(len(set(tree["feature"] < 2)) == 1 for tree in read_trees(backend, model))


@LAYOUTS
def test_callbacks_predict_and_save_the_current_model(backend, tmp_path, classes, trees):
    X, y = make_classification_data(3000, classes)
    predictions, log = [], {}

    def predict_and_save(model, index):
        predictions.append(backend.predict(model, X[:500]))
        model.save_model(tmp_path / f"{index}.json")

    options = {"valid": backend.create_dataset(X[:500], y[:500]), "log": log, "trees": trees}
    callbacks = [backend.create_callback(predict_and_save)]
    model = train_sampled(
        backend, get_class_params(classes), backend.create_dataset(X, y), 6, callbacks=callbacks, **options
    )
    assert_array_equal(predictions[-1], backend.predict(model, X[:500]))
    for index, (p, loss) in enumerate(zip(predictions, log["valid"][backend.get_log_loss_name(classes)], strict=True)):
        assert_allclose(bp.Log().score(y[:500], p), loss, rtol=1e-5)
        assert_allclose(backend.predict(backend.load_model(tmp_path / f"{index}.json"), X[:500]), p, atol=1e-6)


def test_learning_rate_schedule_reaches_the_leaves(backend):
    rates = np.linspace(0.5, 0.05, 12).tolist()
    schedule = (
        xgb.callback.LearningRateScheduler(rates)
        if backend.name == "xgboost"
        else lgb.reset_parameter(learning_rate=rates)
    )
    model = train_sampled(backend, get_unconstrained_params(backend), callbacks=[schedule])
    assert_newton_steps(backend, model, X, Y, learning_rates=rates)


def test_callback_changes_the_tree_parameters_of_the_current_sample(backend):
    def limit_trees(model, index):
        if index == 1 and backend.name == "xgboost":
            model.set_param({"max_depth": 1})
        elif index == 1:
            model.reset_parameter({"max_leaves": 2, "min_child_samples": 30})

    model = train_sampled(backend, callbacks=[backend.create_callback(limit_trees, before=True)])
    split_counts = [len(tree["feature"]) for tree in read_trees(backend, model)]
    assert split_counts[0] > 1
    assert split_counts[1:] == [1] * 11


def test_callback_changes_labels_and_weights(backend, sample_fractions):
    dataset = backend.create_dataset(X, Y)
    labels, weight = (X[:, 3] > 1.5).astype(float), 1.0 + (X[:, 4] > 0)

    def replace_targets(model, index):
        if index == 2:
            dataset.set_label(labels)
            dataset.set_weight(weight)

    callbacks = [backend.create_callback(replace_targets, before=True)]
    model = train_sampled(backend, get_unconstrained_params(backend), dataset, 3, callbacks=callbacks)
    assert sample_fractions[2] != sample_fractions[1]  # The new labels get a new sample.
    earlier = train_sampled(backend, get_unconstrained_params(backend), rounds=2)
    p, tree = backend.predict(earlier, X), read_trees(backend, model)[2]
    leaves = predict_leaves(backend, model, X)[2]
    g, h = np.bincount(leaves, weight * (p - labels)), np.bincount(leaves, weight * p * (1 - p))
    assert 3 in tree["feature"]
    assert_allclose(tree["leaf_value"], -0.3 * g / (h + 1), atol=1e-4)


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "shared")])
def test_continued_model_keeps_names_and_categories(backend, classes, trees):
    (X, y), (X_valid, y_valid) = (make_classification_data(3000, classes, seed) for seed in (0, 1))
    frame, valid_frame, params, log = make_frame(X), make_frame(X_valid), get_class_params(classes), {}
    first = train_sampled(backend, params, backend.create_dataset(frame, y), 3, trees=trees)
    # Only XGBoost recodes the training set's categories to those of the model to continue.
    dataset = backend.create_dataset(make_frame(X, "abcde") if backend.name == "xgboost" else frame, y)
    valid = backend.create_dataset(make_frame(X_valid, "cabed"), y_valid)
    model = train_sampled(backend, params, dataset, 5, trees=trees, init=first, valid=valid, log=log)
    model = backend.reload_model(pickle.loads(pickle.dumps(model)))
    assert backend.count_rounds(model) == 8
    for actual, expected in zip(read_trees(backend, model), read_trees(backend, first), strict=False):
        assert_allclose(actual["leaf_value"], expected["leaf_value"], atol=1e-8)
    if backend.name == "xgboost":
        names, categories = model.feature_names, model.get_categories(True).to_arrow()[0][1].to_pylist()
    else:
        names, [categories] = model.feature_name(), model.pandas_categorical
    assert (names, categories) == (list(frame), list("ebdac"))
    assert any(0 in tree["feature"] for tree in read_trees(backend, model)[len(read_trees(backend, first)) :])
    loss, first_loss = (bp.Log().score(y_valid, backend.predict(item, valid_frame)) for item in (model, first))
    assert_allclose(log["valid"][backend.get_log_loss_name(classes)][-1], loss, rtol=1e-5)
    assert loss < first_loss


@LAYOUTS
def test_rounds_without_a_split_keep_the_base_rate(backend, classes, trees):
    X, y = make_classification_data(3000, classes)
    log, dataset = {}, backend.create_dataset(X, y)
    model = train_sampled(
        backend,
        backend.no_split_params | get_class_params(classes),
        dataset,
        valid=backend.create_dataset(X, y),
        log=log,
        trees=trees,
    )
    p, prior = backend.predict(model, X), np.bincount(y) / len(y)
    assert_allclose(p, np.broadcast_to(prior[1] if classes == 2 else prior, p.shape), atol=1e-5)
    assert_allclose(log["valid"][backend.get_log_loss_name(classes)], [bp.Log().score(y, p)] * 12, rtol=1e-5)
    if backend.name == "lightgbm":  # It keeps only the first round without a split.
        assert backend.count_rounds(model) == 1


def test_constant_and_missing_features_are_skipped(backend):
    features = np.column_stack([np.ones(len(X)), X, np.full(len(X), np.nan)])
    model = train_sampled(backend, get_unconstrained_params(backend), backend.create_dataset(features, Y))
    assert_newton_steps(backend, model, features, Y)


@LAYOUTS
def test_seed_determines_the_model(backend, classes, trees):
    X, y = make_classification_data(3000, classes)
    first, second, other = (
        train_sampled(backend, get_class_params(classes) | {"seed": seed}, backend.create_dataset(X, y), 6, trees=trees)
        for seed in (1, 1, 2)
    )
    assert backend.serialize_model(first) == backend.serialize_model(second)
    assert not np.allclose(backend.predict(first, X), backend.predict(other, X), atol=1e-3)


def test_arguments_are_not_modified(backend, rng):
    arrays = make_frame(X), Y.astype(np.float32), rng.random(len(Y), np.float32), X[:, 0] - 3
    params = backend.default_params | {"seed": 1, "monotone_constraints": (0, 1, 0, 0, 0)}
    original_arrays, original_params = copy.deepcopy((arrays, params))
    dataset, new_dataset = backend.create_dataset(*arrays), backend.create_dataset(*original_arrays)
    backend.call_train(backend.module.train, params, dataset, 8, **SAMPLED)
    assert params == original_params
    assert arrays[0].equals(original_arrays[0])
    assert_array_equal(arrays[1:], original_arrays[1:])
    actual, expected = (backend.train_native({}, item, 3) for item in (dataset, new_dataset))
    assert_array_equal(*(backend.predict(model, arrays[0]) for model in (actual, expected)))
    if backend.name == "lightgbm":
        assert dataset.data is arrays[0]
        assert dataset.get_params() == new_dataset.get_params()


def test_lightgbm_cv_returns_the_scored_models_of_a_subset():
    rows = np.arange(500, 4000)
    folds = [(np.arange(2500), np.arange(2500, 3500)), (np.arange(1000, 3500), np.arange(1000))]
    dataset = lgb.Dataset(X, Y, params={"verbosity": -1}).subset(rows.tolist())
    params = LightGBM.default_params | get_unconstrained_params(LightGBM())
    results = bp.lightgbm.cv(params, dataset, 6, folds, return_cvbooster=True, **SAMPLED)
    losses = []
    for model, (train, valid) in zip(results["cvbooster"].boosters, folds, strict=True):
        assert_newton_steps(LightGBM(), model, X[rows[train]], Y[rows[train]])
        losses.append(bp.Log().score(Y[rows[valid]], model.predict(X[rows[valid]])))
    assert_allclose(results["valid binary_logloss-mean"][-1], np.mean(losses), rtol=1e-5)


def test_xgboost_cv_callbacks_get_the_scored_models():
    backend, models = XGBoost(), []
    folds = [(np.arange(3000), np.arange(3000, 4000)), (np.arange(1000, 4000), np.arange(1000))]
    callback = backend.create_callback(lambda model, _: models.append([fold.bst.copy() for fold in model.cvfolds]))
    params = backend.default_params | get_unconstrained_params(backend)
    table = backend.run_cv(bp.xgboost.cv, params, xgb.DMatrix(X, Y), 6, folds, callbacks=[callback], **SAMPLED)
    losses = []
    for model, (train, valid) in zip(models[-1], folds, strict=True):
        assert_newton_steps(backend, model, X[train], Y[train])
        losses.append(bp.Log().score(Y[valid], model.inplace_predict(X[valid])))
    assert_allclose(table["logloss"][-1], np.mean(losses), rtol=1e-5)


def test_lightgbm_scales_min_data_in_leaf_to_the_sample():
    estimator = LightGBM().create_classifier(min_child_samples=1200, n_estimators=2, **SAMPLED).fit(X, Y)
    assert [len(tree["feature"]) > 0 for tree in read_trees(LightGBM(), estimator.booster_)] == [True, True]


def test_lightgbm_samples_log_nothing(capfd):
    outputs = []
    for options in ({}, SAMPLED):
        callbacks = [lgb.reset_parameter(learning_rate=lambda index: 0.3 / (1 + index))]
        params = {"num_leaves": 4, "num_threads": 1, "force_col_wise": True}
        bp.lightgbm.train(params | {"verbosity": 1}, lgb.Dataset(X, Y), 12, callbacks=callbacks, **options)
        lgb.Dataset(X, Y, params={"categorical_column": [3]}).construct()  # It warns, unless the log is silenced.
        outputs.append(capfd.readouterr())
    assert "Total Bins" in outputs[0].out
    assert outputs[1].err == outputs[0].err
    assert Counter(outputs[1].out.splitlines()) <= Counter(outputs[0].out.splitlines())
    assert outputs[1].out.splitlines()[-1] == outputs[0].out.splitlines()[-1]


def test_lightgbm_train_grows_each_round_through_booster_update(monkeypatch, sample_fractions):
    """`TrainAdapter` replaces `update` on the instance, so `lightgbm.train` must look it up there in every round."""
    row_counts, update = [], lgb.Booster.update

    def update_and_record(booster, *arguments, **options):
        row_counts.append(booster.train_set.num_data())
        return update(booster, *arguments, **options)

    monkeypatch.setattr(lgb.Booster, "update", update_and_record)
    model = train_sampled(LightGBM(), rounds=5)
    assert_allclose(row_counts, np.multiply(sample_fractions, len(X)))
    assert len(row_counts) == model.current_iteration() == 5
    assert "update" not in vars(model)
    assert model.refit(X_VALID, Y_VALID).current_iteration() == 5


def test_hook_on_train_gets_the_final_model_and_the_log(backend, monkeypatch):
    """MLflow adds a callback in this way, and stores the model that the library's `train` returns."""
    predictions, round_indices, train = [], [], backend.native.train

    def train_and_record(*arguments, callbacks, **options):
        callback = backend.create_callback(lambda _, index: round_indices.append(index))
        model = train(*arguments, callbacks=[*callbacks, callback], **options)
        predictions.append(backend.predict(model, X))
        return model

    monkeypatch.setattr(backend.native, "train", train_and_record)
    model = train_sampled(backend, rounds=6)
    assert_array_equal(predictions, [backend.predict(model, X)])
    assert round_indices == list(range(6))
