"""The owners of a session's margins: the booster, or the session itself."""

from typing import Any, Protocol

import numpy as np

from boostproper import validation
from boostproper.compute.backend import ComputeBackend
from boostproper.data.dataset import TrainingDataset
from boostproper.training.backend import BoosterAdapter, MarginSource
from boostproper.training.datasets import DatasetState
from boostproper.training.row_sampling.adapter import SamplingAdapter
from boostproper.training.shared_trees.adapter import SharedTreeAdapter


class MarginStore(Protocol):
    def get_initial_margin(self) -> np.ndarray:
        """Return the margins before any tree, of shape (K,). Base margins replace them."""

    def get_margins(self, state: DatasetState) -> np.ndarray:
        """Return an evaluation set's margins after the last finished round, of shape (n,) or (n, K)."""

    def update_margins(self, leaves: Any) -> None:
        """Follow a round. `leaves` is None if the booster's own leaf values stand, or if it added no tree."""


class BoosterMargins:
    """The booster keeps the margins. They are fetched at most once a round."""

    def __init__(self, booster: MarginSource) -> None:
        self._booster = booster
        self._cache: dict[TrainingDataset, np.ndarray] = {}

    def get_initial_margin(self) -> np.ndarray:
        return self._booster.get_initial_margin()

    def get_margins(self, state: DatasetState) -> np.ndarray:
        if (margin := self._cache.get(state.dataset)) is None:
            margin = self._cache[state.dataset] = self._booster.get_margins(state.dataset.native)
        return margin

    def update_margins(self, leaves: Any) -> None:
        self._cache.clear()


class InitialMargins(Protocol):
    def get_initial_margin(self) -> np.ndarray:
        """As in `MarginStore`."""

    def create_margins(self, state: DatasetState) -> np.ndarray:
        """Return the rows' float32 margins before this session's first tree, of shape (n,) or (n, K)."""


class SupportsLeafUpdates[LeavesT](Protocol):
    def add_leaves(self, margin: np.ndarray, dataset: TrainingDataset, leaves: LeavesT) -> None:
        """Add the newest round's `leaves` to the margins of `dataset`. It must be called once in every round."""


class SessionMargins[LeavesT]:
    """The session keeps the margins, since its leaf values are not the booster's. Read each in the first round."""

    def __init__(self, initial: InitialMargins, trees: SupportsLeafUpdates[LeavesT]) -> None:
        self._initial, self._trees = initial, trees
        self._margins: dict[TrainingDataset, np.ndarray] = {}
        self._latest_leaves: LeavesT | None = None

    def get_initial_margin(self) -> np.ndarray:
        return self._initial.get_initial_margin()

    def get_margins(self, state: DatasetState) -> np.ndarray:
        if state.dataset not in self._margins:
            margin = self._margins[state.dataset] = self._initial.create_margins(state)
            if self._latest_leaves:
                self._trees.add_leaves(margin, state.dataset, self._latest_leaves)
        return self._margins[state.dataset]

    def update_margins(self, leaves: LeavesT | None) -> None:
        if leaves:
            self._latest_leaves = leaves
            for dataset, margin in self._margins.items():
                self._trees.add_leaves(margin, dataset, leaves)


class SharedInitialMargins:
    """The K margins of shared trees, whose booster has a single output."""

    def __init__(self, adapter: SharedTreeAdapter, compute: ComputeBackend, prior: np.ndarray) -> None:
        self._adapter, self._compute = adapter, compute
        self._initial_margin = adapter.compute_initial_margin(prior)

    def get_initial_margin(self) -> np.ndarray:
        return self._initial_margin

    def create_margins(self, state: DatasetState) -> np.ndarray:
        margin, upload = self._compute.allocate_margins(state.targets.shape), self._compute.upload
        base_margin = state.base_margin
        margin[:] = upload(self._initial_margin if base_margin is None else validation.validate_margins(base_margin))
        if (earlier_margin := self._adapter.predict_initial_model(state.dataset)) is not None:
            margin += upload(earlier_margin)
        return margin


class SampledInitialMargins:
    """The margins at which the booster itself would start, with a tree per class. Each column is contiguous."""

    def __init__(self, booster: BoosterAdapter, adapter: SamplingAdapter) -> None:
        self._booster, self._adapter = booster, adapter

    def get_initial_margin(self) -> np.ndarray:
        return self._booster.get_initial_margin()

    def create_margins(self, state: DatasetState) -> np.ndarray:
        margin = np.empty(state.targets.shape, np.float32, order="F")
        margin[:] = validation.validate_margins(self._adapter.compute_initial_margins(state.dataset, state.base_margin))
        return margin
