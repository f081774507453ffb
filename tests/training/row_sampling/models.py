"""Reads both boosters' trees from their saved models, without this package's parsers."""

import json

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

SAMPLED = {"row_sampling": "importance"}


def read_trees(backend, model):
    """Return a dict of arrays for each tree. `children` indexes the splits, and ~i is the entry i of a leaf array."""
    if backend.name == "xgboost":
        learner = json.loads(model.save_raw("json"))["learner"]
        return list(map(_read_xgboost_tree, learner["gradient_booster"]["model"]["trees"]))
    body = model.model_to_string(-1).partition("end of trees")[0]
    return list(map(_read_lightgbm_tree, body.split("\nTree=")[1:]))


def predict_leaves(backend, model, X):
    """Return each row's index in the leaf arrays of `read_trees`, with the shape (trees, rows)."""
    if backend.name == "lightgbm":
        return model.predict(X, pred_leaf=True).T
    nodes = model.predict(backend.create_dataset(X), pred_leaf=True).reshape(X.shape[0], -1).T
    pairs = zip(read_trees(backend, model), nodes, strict=True)
    return np.array([tree["leaf_nodes"].searchsorted(tree_nodes) for tree, tree_nodes in pairs])


def assert_models_close(backend, actual, expected):
    actual_trees, expected_trees = read_trees(backend, actual), read_trees(backend, expected)
    assert len(actual_trees) == len(expected_trees)
    for index, (actual_tree, expected_tree) in enumerate(zip(actual_trees, expected_trees, strict=True)):
        assert actual_tree.keys() == expected_tree.keys()
        for name, values in expected_tree.items():
            if name in ("feature", "threshold", "children"):
                assert_array_equal(actual_tree[name], values, f"{name} of tree {index}")
            else:
                tolerance = 2e-3 if name == "gain" else 2e-5
                assert_allclose(actual_tree[name], values, 1e-3, tolerance, err_msg=f"{name} of tree {index}")


def make_frame(X, categories="ebdac"):
    """Return `X` as a table with missing values, whose first column is categorical with the order `categories`."""
    names = np.array(list("abcde"))[X[:, 0].round().clip(-2, 2).astype(int) + 2]
    frame = pd.DataFrame(X, columns=["grade", "age", "debt", "income", "région"])
    return frame.assign(grade=pd.Categorical(names, list(categories))).mask(np.roll(X, 1, axis=1) > 1.8)


def _read_xgboost_tree(tree):
    arrays = {name: np.array(values) for name, values in tree.items()}
    is_leaf = arrays["left_children"] == -1
    new_index = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
    is_scalar = tree["tree_param"]["size_leaf_vector"] == "1"
    if not is_scalar:
        arrays["right_children"][is_leaf] = -1
    return {
        "feature": arrays["split_indices"][~is_leaf],
        "threshold": arrays["split_conditions"][~is_leaf],
        "children": new_index[np.column_stack([arrays["left_children"], arrays["right_children"]])[~is_leaf]],
        "gain": arrays["loss_changes"][~is_leaf],
        "leaf_nodes": np.flatnonzero(is_leaf),
        "leaf_value": arrays["split_conditions"][is_leaf] if is_scalar else arrays["leaf_weights"],
        "leaf_weight": arrays["sum_hessian"][is_leaf],
        "internal_weight": arrays["sum_hessian"][~is_leaf],
        "node_value": arrays["base_weights"],
    }


def _read_lightgbm_tree(text):
    fields = dict(line.split("=") for line in text.split("\n")[1:] if line)
    arrays = {name: np.array(values.split(), float) for name, values in fields.items()}
    children = np.column_stack([arrays.pop("left_child"), arrays.pop("right_child")]).astype(int)
    feature = arrays.pop("split_feature").astype(int)
    return {"feature": feature, "children": children, "gain": arrays.pop("split_gain")} | arrays
