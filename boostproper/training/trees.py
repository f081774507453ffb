"""The part of a session that decides what the booster's trees are fitted to, and what their leaves hold."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from boostproper.compute.backend import ComputeBackend
from boostproper.compute.cpu import CpuBackend
from boostproper.data.dataset import TrainingDataset
from boostproper.objectives.gradients import Gradients
from boostproper.training.backend import BoosterAdapter, Derivatives, MarginSource
from boostproper.training.config import TrainingConfig
from boostproper.training.datasets import DatasetState
from boostproper.training.margins import (
    BoosterMargins,
    InitialMargins,
    MarginStore,
    SampledInitialMargins,
    SessionMargins,
    SharedInitialMargins,
)
from boostproper.training.model import Model
from boostproper.training.row_sampling.builder import SampledTrees
from boostproper.training.row_sampling.fitters import BinaryFitter, LeafFitter, PerClassFitter, SharedFitter
from boostproper.training.scalar_leaves import ScalarLeaves
from boostproper.training.shared_trees.updater import SharedTrees


class TreeBuilder[PartitionT, LeavesT](Protocol):
    def bind_gradients(self, gradients: Gradients) -> None:
        """Switch to other labels or weights."""

    def select_rows(self, round_index: int) -> None:
        """Choose the training rows that this round's trees are grown on."""

    def compute_gradients(self) -> Derivatives:
        """Return a gradient and a hessian for each selected row and each output of the booster."""

    def grow_trees(self, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None: ...

    def assign_leaves(self) -> PartitionT | None:
        """Find each training row's leaf in the new tree. Return None if there are no leaves to solve."""

    def solve_leaves(self, partition: PartitionT | None) -> LeavesT | None: ...

    def set_params(self, params: Mapping[str, Any]) -> None: ...

    def write_leaves(self, model: Model) -> Model:
        """Return `model`, which holds the booster's first trees, with the leaf values that the session uses."""


class NativeTrees(ScalarLeaves):
    """The `TreeBuilder` for `trees="per_class"`: the booster solves its own leaves."""

    def __init__(
        self, booster: BoosterAdapter, margins: MarginSource, train: TrainingDataset, gradients: Gradients
    ) -> None:
        super().__init__(booster, gradients)
        self._margins, self._train = margins, train

    def select_rows(self, round_index: int) -> None:
        return None

    def compute_gradients(self) -> Derivatives:
        return self._gradients(self._margins.get_training_margins(self._train.native))

    def grow_trees(self, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None:
        self._booster.grow_trees(self._train.native, round_index, gradient, hessian)

    def assign_leaves(self) -> None:
        return None

    def solve_leaves(self, partition: None) -> None:
        return None


class Processor(Protocol):
    """Where a session's margins are held and its kernels run: `HostProcessor`, or XGBoost's `DeviceProcessor`."""

    @property
    def compute(self) -> ComputeBackend: ...

    def create_round_parts(
        self, config: TrainingConfig, booster: Any, train: DatasetState, gradients: Gradients
    ) -> tuple[TreeBuilder, MarginStore]: ...


class HostProcessor(NamedTuple):
    compute: CpuBackend

    def create_round_parts(
        self, config: TrainingConfig, booster: BoosterAdapter, train: DatasetState, gradients: Gradients
    ) -> tuple[TreeBuilder, MarginStore]:
        compute = self.compute
        if not config.owns_leaves:
            return NativeTrees(booster, booster, train.dataset, gradients), BoosterMargins(booster)
        initial: InitialMargins
        if config.is_shared:
            adapter = config.create_shared_tree_adapter(booster)
            initial = SharedInitialMargins(adapter, compute, gradients.targets.prior)
            if not config.samples_rows:
                margin = initial.create_margins(train)
                shared_trees = SharedTrees(config, booster, adapter, compute, train.dataset, margin, gradients)
                return shared_trees, SessionMargins(initial, shared_trees)
        sampling = config.create_sampling_adapter(booster, train.dataset)
        if not config.is_shared:
            initial = SampledInitialMargins(booster, sampling)

        def create_fitter(gradients: Gradients) -> LeafFitter:
            margin = initial.create_margins(train)
            if config.is_shared:
                return SharedFitter(config, adapter, compute, margin, gradients)
            return (BinaryFitter if config.task.columns == 1 else PerClassFitter)(booster, compute, margin, gradients)

        trees = SampledTrees(config, sampling, compute, train.dataset, gradients, create_fitter)
        return trees, SessionMargins(initial, trees)
