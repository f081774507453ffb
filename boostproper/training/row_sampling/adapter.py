"""What row sampling needs from a booster library. Each library's `row_sampling.py` implements it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from boostproper.data.dataset import TrainingDataset
from boostproper.kernels.refitting import NodeParameters, solve_nodes
from boostproper.training.model import Model
from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.features import BinnedFeatures
from boostproper.traversal.forest import Tree

_MIN_STATISTIC = 1e-30  # The boosters' importances skip a split without gain, and SHAP divides by covers.


class TreeStatistics(NamedTuple):
    """A tree's statistics on all training rows. All but `gains` have an entry for each split, and then for each leaf.

    Attributes:
        steps: The Newton steps, before `learning_rate`.
        covers: The sums of the hessians.
    """

    steps: np.ndarray
    covers: np.ndarray
    row_counts: np.ndarray
    gains: np.ndarray
    learning_rate: float

    @classmethod
    def from_leaf_sums(cls, tree: Tree, leaf_sums: np.ndarray, parameters: NodeParameters) -> TreeStatistics:
        split_count = len(tree.feature)
        sums = np.zeros((2 * split_count + 1, 3))
        sums[split_count:] = leaf_sums[: tree.leaf_count]
        steps, gains = np.empty(len(sums)), np.empty(split_count)
        if not split_count:  # `min_hessian` restricts only the children of a split.
            parameters = parameters._replace(min_hessian=_MIN_STATISTIC if parameters.fits_single_leaf else np.inf)
        solve_nodes(tree.feature, tree.children, parameters, sums, steps, gains)
        covers, gains = np.maximum(sums[:, 1], _MIN_STATISTIC), np.maximum(gains, _MIN_STATISTIC)
        return cls(steps, covers, sums[:, 2].astype(np.int64), gains, parameters.learning_rate)

    @property
    def leaf_values(self) -> np.ndarray:
        return self.learning_rate * self.steps[len(self.gains) :]


class SamplingAdapter[BoosterT, SampleT](Protocol):
    """Grows the trees of one booster on samples of its training set. `SampleT` is what it grows them with."""

    worker_index: int
    initial_round_count: int  # The rounds of the model to continue that the booster holds.
    max_sample_lifetime: int  # In rounds.

    @property
    def bins(self) -> FeatureBins: ...

    def bin_features(self, dataset: TrainingDataset) -> BinnedFeatures: ...

    def compute_initial_margins(self, dataset: TrainingDataset, base_margin: np.ndarray | None) -> np.ndarray:
        """Return the booster's margins before this session's first tree, in a shape that broadcasts to (n, K)."""

    def create_sample(self, features: BinnedFeatures, row_indices: np.ndarray | None) -> SampleT:
        """`features` are the training set's. None selects all of its rows."""

    def grow_trees(self, sample: SampleT, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> list[Tree]:
        """Add a round to the model, and return its trees. The list is empty if the booster added none."""

    def read_node_parameters(self) -> NodeParameters: ...

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Follow a change that the booster has already received."""

    def write_statistics(self, model: Any, statistics: Sequence[TreeStatistics]) -> Model[BoosterT]:
        """Return the `Model` `model` with `statistics` in the trees of this session, in place of the samples' own."""


def parse_numbers(values: object) -> np.ndarray:
    """`values` is None, a number, a sequence, or a string such as "(1,0,-1)"."""
    items = values.strip("()[] ").replace(",", " ").split() if isinstance(values, str) else values
    return np.array([] if items is None else items, float, ndmin=1)


def parse_monotone_signs(constraints: object, feature_count: int) -> np.ndarray:
    """`constraints` is as in `parse_numbers`. Trailing features may be left out."""
    signs = parse_numbers(constraints)
    return np.pad(signs, (0, max(feature_count - len(signs), 0)))
