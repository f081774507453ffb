"""The parts of a round that keep XGBoost's margins on a GPU.

XGBoost returns margins only in host memory. With the features on the device, the session therefore reads each new
round's trees, and applies them to margins of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb

from boostproper.cuda.backend import CudaBackend
from boostproper.cuda.traversal import DeviceFeatures, DeviceForest
from boostproper.data.dataset import TrainingDataset
from boostproper.objectives.gradients import Gradients
from boostproper.training.config import TrainingConfig
from boostproper.training.datasets import DatasetState
from boostproper.training.margins import BoosterMargins, MarginStore, SessionMargins, SharedInitialMargins
from boostproper.training.shared_trees.adapter import SharedLeaves, SharedTreeAdapter
from boostproper.training.shared_trees.indexer import RELATIVE_ERROR, LeafPartition
from boostproper.training.shared_trees.updater import UnsampledSharedTrees
from boostproper.training.trees import NativeTrees, TreeBuilder
from boostproper.xgboost.booster import XGBoostAdapter
from boostproper.xgboost.serialization import get_leaf_values
from boostproper.xgboost.traversal import convert_tree

type FeaturesByDataset = dict[TrainingDataset[xgb.DMatrix], DeviceFeatures]


class DeviceProcessor(NamedTuple):
    """A `Processor`. If `features` is empty, the booster's margins are copied through the host."""

    compute: CudaBackend
    features: FeaturesByDataset

    def create_round_parts(
        self, config: TrainingConfig, booster: XGBoostAdapter, train: DatasetState, gradients: Gradients
    ) -> tuple[TreeBuilder, MarginStore]:
        if not config.is_shared:
            margins = DeviceMargins(self, booster)
            return NativeTrees(booster, margins, train.dataset, gradients), BoosterMargins(margins)
        adapter = config.create_shared_tree_adapter(booster)
        initial = SharedInitialMargins(adapter, self.compute, gradients.targets.prior)
        trees_type = (
            TraversedSharedTrees if self.features and booster.settings.only_appends_trees else UploadedSharedTrees
        )
        trees = trees_type(config, booster, adapter, self, train.dataset, initial.create_margins(train), gradients)
        return trees, SessionMargins(initial, trees)


class _Version(NamedTuple):
    """Identifies a booster's trees."""

    load_count: int
    round_count: int


class _TrackedMargins(NamedTuple):
    margin: Any
    version: _Version


class DeviceMargins:
    """A `MarginSource` with the booster's margins in device arrays."""

    def __init__(self, processor: DeviceProcessor, booster: XGBoostAdapter) -> None:
        self._compute, self._booster = processor.compute, booster
        self._features = {dataset.native: features for dataset, features in processor.features.items()}
        self._tracked: dict[xgb.DMatrix, _TrackedMargins] = {}
        self._newest_round: tuple[_Version, DeviceForest, np.ndarray] | None = None

    def get_initial_margin(self) -> np.ndarray:
        return self._booster.get_initial_margin()

    def get_training_margins(self, dataset: xgb.DMatrix) -> np.ndarray:
        return self._follow_trees(dataset, self._booster.get_training_margins)

    def get_margins(self, dataset: xgb.DMatrix) -> np.ndarray:
        return self._follow_trees(dataset, self._booster.get_margins)

    def _follow_trees(self, dataset: xgb.DMatrix, predict: Callable[[xgb.DMatrix], np.ndarray]) -> np.ndarray:
        booster = self._booster
        if dataset not in self._features or not booster.settings.only_appends_trees:
            self._tracked.clear()
            return self._compute.upload(predict(dataset))
        version = _Version(booster.load_count, booster.get_round_count())
        tracked = self._tracked.get(dataset)
        if tracked and tracked.version == version:
            return tracked.margin
        if tracked and tracked.version == (version.load_count, version.round_count - 1):
            margin = tracked.margin
            forest, values = self._read_newest_round(version)
            forest.add_values(self._features[dataset], values, margin)
        else:  # The first round, or a callback has changed the trees.
            margin = self._compute.upload(predict(dataset))
        self._tracked[dataset] = _TrackedMargins(margin, version)
        return margin

    def _read_newest_round(self, version: _Version) -> tuple[DeviceForest, np.ndarray]:
        if self._newest_round is None or self._newest_round[0] != version:
            columns, trees = zip(*self._booster.read_newest_round(), strict=True)
            forest = DeviceForest(self._compute.device, list(map(convert_tree, trees)), columns)
            self._newest_round = version, forest, np.concatenate(list(map(get_leaf_values, trees)), dtype=np.float32)
        return self._newest_round[1:]


class _DeviceSharedTrees(UnsampledSharedTrees):
    _booster: XGBoostAdapter

    def __init__(
        self,
        config: TrainingConfig,
        booster: XGBoostAdapter,
        adapter: SharedTreeAdapter,
        processor: DeviceProcessor,
        train: TrainingDataset,
        margin: np.ndarray,
        gradients: Gradients,
    ) -> None:
        super().__init__(config, booster, adapter, processor.compute, train, margin, gradients)
        self._device, self._features = processor.compute.device, processor.features
        self._previous_margins: dict[TrainingDataset, Any] = {}


class TraversedSharedTrees(_DeviceSharedTrees):
    """Finds each row's leaf from its features."""

    def assign_leaves(self) -> int:
        [(_, serialized)] = self._booster.read_newest_round()
        tree = convert_tree(serialized)
        self._forest = DeviceForest(self._device, [tree], [0])
        self._forest.assign_leaves(self._features[self._train], self._kernels.leaf_index)
        return tree.leaf_count

    def solve_leaves(self, partition: int | None) -> SharedLeaves | None:
        return None if partition is None else self._solve_values(partition)

    def add_leaves(self, margin: np.ndarray, dataset: TrainingDataset, leaves: SharedLeaves) -> None:
        self._forest.add_values(self._features[dataset], leaves.values, margin)


class UploadedSharedTrees(_DeviceSharedTrees):
    """Finds each row's leaf from the change in the booster's single margin, as `SharedTrees` does on the host."""

    _previous_max = 0.0

    def assign_leaves(self) -> LeafPartition:
        [(_, tree)] = self._booster.read_newest_round()
        deltas = self._compute_deltas(self._train)
        max_margin = float(abs(self._previous_margins[self._train]).max())
        error = RELATIVE_ERROR[4] * max(max_margin, self._previous_max)
        self._previous_max = max_margin
        partition = LeafPartition.from_deltas(get_leaf_values(tree)[:, 0].astype(float), error)
        self._kernels.leaf_index[:] = self._find_leaves(partition, deltas)
        return partition

    def solve_leaves(self, partition: LeafPartition | None) -> SharedLeaves | None:
        return None if partition is None else self._solve_values(len(partition), partition)

    def add_leaves(self, margin: np.ndarray, dataset: TrainingDataset, leaves: SharedLeaves) -> None:
        assert leaves.partition is not None
        leaf_index = self._kernels.leaf_index
        if dataset is not self._train:
            leaf_index = self._find_leaves(leaves.partition, self._compute_deltas(dataset))
        by_class = margin.T
        by_class += self._device.upload(leaves.values).T.take(leaf_index, axis=1)

    def _compute_deltas(self, dataset: TrainingDataset) -> Any:
        margin = self._device.upload(self._booster.get_margins(dataset.native))
        deltas = margin.astype(float) - self._previous_margins.get(dataset, 0)
        self._previous_margins[dataset] = margin
        return deltas

    def _find_leaves(self, partition: LeafPartition, deltas: Any) -> Any:
        return np.searchsorted(self._device.upload(partition.edges), deltas)
