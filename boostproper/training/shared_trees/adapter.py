"""What shared trees need from a booster library. Each library's `shared_trees.py` implements it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from boostproper.data.dataset import TrainingDataset
from boostproper.tasks import Task
from boostproper.training.model import Model
from boostproper.training.shared_trees.indexer import LeafPartition

_UNSUPPORTED_REASONS = {
    "monotone_constraints": "which would hold along a random direction, and not in each class",
    "dart": "which rescales earlier trees",
    "linear_tree": "whose leaves are not constants",
    "path_smooth": "which blends the booster's own leaf values",
    "num_parallel_tree": "since a round is one tree",
    "process_type": "which refits the leaves of existing trees",
}
# A tree per class would constrain each margin, which constrains neither a probability nor the expected class.
_MONOTONE_HINT = (
    "no softmax is monotone in its probabilities, so leave them out, or fit a binary classifier for each event y > k"
)


class UnsupportedSharedTreesError(ValueError):
    pass


class LeafParameters(NamedTuple):
    """The booster parameters that determine a leaf's values."""

    learning_rate: float
    l2: float
    l1: float
    max_step: float


class SharedLeaves(NamedTuple):
    """One tree's leaf values: float32, of shape (leaves, K). Without `partition`, they are in the booster's order."""

    partition: LeafPartition | None
    values: np.ndarray

    def order_by_leaf(self, native_values: np.ndarray) -> np.ndarray:
        """Return a row of `values` for each of the tree's leaves, given the scalar that the booster stored there."""
        if self.partition is None:
            return self.values
        indices = self.partition.find_leaves(native_values)
        if len(set(indices.tolist())) != len(self.values):
            raise RuntimeError("the booster's margins do not follow from its trees: did a callback change the model?")
        return self.values[indices]


class SharedTreeAdapter[BoosterT](Protocol):
    """Wraps the single-output booster in training."""

    initial_round_count: int  # The rounds of the model to continue.

    def read_leaf_parameters(self) -> LeafParameters: ...

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Apply a callback's change, but withhold from the booster the parameters that act only on the leaves."""

    def get_tree_count(self) -> int:
        """Return the number of trees grown in this session."""

    def compute_initial_margin(self, prior: np.ndarray) -> np.ndarray:
        """Return `Model.initial_margin` of the final model."""

    def predict_initial_model(self, dataset: TrainingDataset) -> np.ndarray | None:
        """Return the sum of the trees of the model to continue, of shape (n, K), or None without such a model."""

    def allgather_deltas(self, deltas: np.ndarray, error: float) -> tuple[np.ndarray, float]:
        """Return the margin deltas of all workers, and the largest of their rounding errors."""

    def write_leaves(self, model: Any, leaves: Sequence[SharedLeaves], prior: np.ndarray) -> Model[BoosterT]:
        """Return the model to continue, followed by the trees of the `Model` `model` with `leaves` as their values."""


def reject_unsupported(task: Task, **is_used: object) -> None:
    """Raise for the first parameter of `is_used` whose value is true."""
    if name := next((name for name, value in is_used.items() if value), None):
        hint = _MONOTONE_HINT if name == "monotone_constraints" and task.link == "softmax" else 'use trees="per_class"'
        raise UnsupportedSharedTreesError(f"shared trees cannot take {name}, {_UNSUPPORTED_REASONS[name]}: {hint}")


def has_monotone_constraints(constraints: Any) -> bool:
    """The boosters accept them as a string, a sequence or a dict by feature name."""
    signs = list(constraints.values() if isinstance(constraints, dict) else np.ravel(constraints))
    return any("1" in str(sign) for sign in signs)
