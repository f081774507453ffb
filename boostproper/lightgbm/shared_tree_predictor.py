"""Predicts with shared trees by traversing each tree once. LightGBM stores and traverses one copy per class."""

from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import lightgbm as lgb
import numpy as np
from scipy import sparse

from boostproper.compute.executor import run_tasks
from boostproper.data.dataset import FeatureSource
from boostproper.lightgbm.model import LightGBMModel, parse_tree_fields
from boostproper.lightgbm.traversal import collect_tree_bins, convert_tree
from boostproper.simd.jit import Loop
from boostproper.tasks import Task
from boostproper.traversal.forest import ZERO_TOLERANCE, Forest
from boostproper.traversal.sources import bin_source

MIN_TREE_COUNT = 1000  # With fewer trees, Booster.predict is fast enough.
MIN_TRAVERSAL_COUNT = 20_000_000  # Rows times trees. Booster.predict takes about a second on this many.
MIN_ROW_COUNT = 200  # Parsing a model takes about as long as Booster.predict takes on this many rows.
_BATCH_ROW_COUNT = 2048
_BLOCK_ROW_COUNT = 128  # The margins of this many rows stay in the cache.
_NUMERIC_TYPES = {np.dtype(code).type for code in np.typecodes["AllInteger"] + "?efd"}  # Those that LightGBM accepts.


class SharedTreePredictor:
    """The text of one tree per round, and for each tree the leaf values, of shape (leaves, columns)."""

    def __init__(self, booster: lgb.Booster, task: Task, trees: list[str], leaf_values: list[np.ndarray]) -> None:
        self._task, self._trees = task, trees
        self._feature_count, self._categories = booster.num_feature(), booster.pandas_categorical
        self._leaf_values = np.concatenate(leaf_values)
        self._leaf_starts = np.cumsum([0, *map(len, leaf_values)])

    @cached_property
    def _forest(self) -> Forest | None:
        """None if the trees exceed a limit of the traversal, or disagree on which features are categorical."""
        trees = [convert_tree(parse_tree_fields(text)) for text in self._trees]
        try:
            return Forest(trees, collect_tree_bins(trees, self._feature_count))
        except ValueError:
            return None

    def can_predict(self, X: Any) -> bool:
        """If not, `Booster.predict` must either predict `X`, or raise its own error."""
        if X.shape[1] != self._feature_count or self._forest is None:
            return False
        if sparse.issparse(X):  # LightGBM reads this value as 0 in an array or a CSC matrix, but not in a CSR matrix.
            return -ZERO_TOLERANCE not in X.tocsr().data
        if isinstance(X, np.ndarray):
            return True
        if not hasattr(X, "iloc"):
            return False
        dtypes = X.dtypes.tolist()
        numeric_dtypes = [dtype for dtype in dtypes if not hasattr(dtype, "categories")]
        if self._categories is not None and len(self._categories) != len(dtypes) - len(numeric_dtypes):
            return False
        return all(dtype.type in _NUMERIC_TYPES for dtype in numeric_dtypes)

    def predict(self, X: Any, round_count: int, raw_score: bool, thread_count: int) -> np.ndarray:
        """Use the first `round_count` rounds, or all of them if it is not positive."""
        tree_count = len(self._trees[: round_count if round_count > 0 else None])
        X = X.tocsr() if sparse.issparse(X) else X
        result = np.zeros((X.shape[0], self._task.columns))

        def predict_batch(start: int) -> None:
            assert self._forest is not None
            rows = slice(start, start + _BATCH_ROW_COUNT)
            batch = X if len(result) <= _BATCH_ROW_COUNT else getattr(X, "iloc", X)[rows]
            features = bin_source(FeatureSource(batch), self._forest.bins, self._categories, np.float64, 1)
            leaf_index = self._forest.assign_leaves(features, 1, np.empty((tree_count, features.row_count), np.uint16))
            _add_leaf_values(result[rows], self._leaf_values, self._leaf_starts, leaf_index)
            if not raw_score:
                _convert_to_probabilities(result[rows], self._task.is_multi_label)

        run_tasks([partial(predict_batch, start) for start in range(0, len(result), _BATCH_ROW_COUNT)], thread_count)
        return result


# Stored outside the Boosters, so that predictors are not pickled with them.
PREDICTOR_CACHE = WeakKeyDictionary[lgb.Booster, SharedTreePredictor | None]()


def get_shared_tree_predictor(booster: lgb.Booster, row_count: int) -> SharedTreePredictor | None:
    """Return a cached predictor, or None if the trees are not shared or `Booster.predict` would be as fast."""
    is_small = booster.num_trees() < MIN_TREE_COUNT and row_count * booster.num_trees() < MIN_TRAVERSAL_COUNT
    if not row_count or booster.num_model_per_iteration() == 1 or is_small:
        return None
    if booster not in PREDICTOR_CACHE and row_count >= MIN_ROW_COUNT:
        PREDICTOR_CACHE[booster] = _build_predictor(LightGBMModel(booster, -1))
    return PREDICTOR_CACHE.get(booster)


def _build_predictor(model: LightGBMModel) -> SharedTreePredictor | None:
    columns = model.task.columns
    leaf_values = []
    for start in range(0, len(model.trees), columns):
        splits, values = zip(*map(_parse_tree, model.trees[start : start + columns]), strict=True)
        if len(set(splits)) > 1 or "\nis_linear=1" in model.trees[start]:
            return None
        leaf_values.append(np.fromstring(" ".join(values), sep=" ").reshape(columns, -1).T.copy())
    return SharedTreePredictor(model.booster, model.task, model.trees[::columns], leaf_values)


def _parse_tree(tree: str) -> tuple[str, str]:
    """Return the text of a tree's splits and the text of its leaf values."""
    head, _, rest = tree.partition("\nleaf_value=")
    categories = rest.partition("\ncat_boundaries=")[2].partition("\nis_linear")[0]
    return head[head.index("\n") :] + categories, rest[: rest.index("\n")]


@Loop
def _add_leaf_values(margin: np.ndarray, values: np.ndarray, leaf_starts: np.ndarray, leaf_index: np.ndarray) -> None:
    """Add the trees in order, as LightGBM does. Tree t has the rows of `values` from `leaf_starts[t]` on."""
    for start in range(0, len(margin), _BLOCK_ROW_COUNT):
        block = margin[start : start + _BLOCK_ROW_COUNT]
        for tree in range(len(leaf_index)):
            tree_values, leaves = values[leaf_starts[tree] :], leaf_index[tree, start:]
            for row in range(len(block)):
                leaf = leaves[row]
                for k in range(block.shape[1]):
                    block[row, k] += tree_values[leaf, k]


@Loop
def _convert_to_probabilities(margin: np.ndarray, is_multi_label: bool) -> None:
    """Apply the sigmoid or softmax in place, in LightGBM's order of operations so that the results are identical."""
    for row in margin:
        max_margin = row.max()
        total = 0.0
        for k in range(len(row)):
            row[k] = 1 / (1 + np.exp(-row[k])) if is_multi_label else np.exp(row[k] - max_margin)
            total += row[k]
        if not is_multi_label:
            row /= total
