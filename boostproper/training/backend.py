"""The interface to a booster library, and to one booster in training. `xgboost/` and `lightgbm/` implement both."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from boostproper.calibration.transform import AffineTransform
from boostproper.data.dataset import NativeDataset, TrainingDataset
from boostproper.data.split import DataSplit
from boostproper.objectives.backend import ObjectiveBackend
from boostproper.tasks.targets import Targets
from boostproper.training.model import Model

type Derivatives = tuple[np.ndarray, np.ndarray]  # The gradient and the hessian, in float32.


class NativeScore(NamedTuple):
    name: str
    value: float
    is_higher_better: bool = False


type BoundNativeMetric = Callable[[np.ndarray], list[NativeScore]]


class DatasetFactory[NativeT: NativeDataset](Protocol):
    def __call__(self, rows: DataSplit, /, **options: Any) -> TrainingDataset[NativeT]: ...


class MarginSource[NativeT: NativeDataset](Protocol):
    """The margins of a booster in training. They have the shape (n,) or (n, outputs), and must not be written to."""

    def get_training_margins(self, dataset: NativeT) -> np.ndarray:
        """Return the margins that the next round's gradients are computed at. Dropout applies to them."""

    def get_margins(self, dataset: NativeT) -> np.ndarray:
        """Return the current margins of the training set or of an evaluation set."""

    def get_initial_margin(self) -> np.ndarray:
        """Return `Model.initial_margin` without reading the trees."""


class BoosterAdapter[BoosterT, NativeT: NativeDataset](MarginSource[NativeT], Protocol):
    """One booster in training."""

    booster: BoosterT

    def grow_trees(self, dataset: NativeT, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None: ...

    def get_round_count(self) -> int: ...

    def get_thread_count(self) -> int: ...

    def set_params(self, params: Mapping[str, Any]) -> None: ...

    def read_model(self, round_count: int | None = None) -> Model[BoosterT]:
        """Return the model after `round_count` rounds, or by default after all of them."""


class Backend[BoosterT, NativeT: NativeDataset](ObjectiveBackend, Protocol):
    objectives: Mapping[str, str]  # The built-in objective's name, by link.
    log_names: Mapping[str, str]  # The built-in log loss's name, by link.
    log_floor: float  # The built-in log loss clips probabilities at this value.

    def create_dataset(
        self, rows: DataSplit, params: Mapping[str, Any], reference: Any = None, is_shared: bool = False, **options: Any
    ) -> TrainingDataset[NativeT]:
        """With `is_shared`, the dataset suits the single-output booster that grows shared trees."""

    def subset_dataset(
        self,
        dataset: TrainingDataset[NativeT],
        indices: np.ndarray,
        rows: DataSplit,
        create_dataset: DatasetFactory[NativeT],
        is_validation: bool,
    ) -> TrainingDataset[NativeT]:
        """Return the rows at `indices` in the bins of `dataset`, which `create_dataset` made from `rows`."""

    def wrap_booster(self, booster: BoosterT) -> BoosterAdapter[BoosterT, NativeT]: ...

    def read_model(self, model: object) -> Model[BoosterT]:
        """Raise TypeError unless `model` is one of the library's Boosters or estimators."""

    def predict_margins(self, model: Model[BoosterT], dataset: TrainingDataset[NativeT], rows: DataSplit) -> np.ndarray:
        """Predict `rows`, which `dataset` was made from."""

    def set_checksums(self, booster: BoosterT, checksums: list[str]) -> None: ...

    def average_models(
        self, models: Sequence[Any], weights: np.ndarray, transform: AffineTransform | None = None
    ) -> BoosterT:
        """Interleave the models' rounds, so that their margins are averaged. `weights` has the shape (models, K)."""

    def bind_native_metric(
        self, name: str, params: Mapping[str, Any], targets: Targets, dataset: NativeDataset
    ) -> BoundNativeMetric:
        """Return one of the library's own metrics as a function of margins. `dataset` gives the query groups."""

    def compute_row_fingerprints(self, params: Mapping[str, Any], train: NativeT, other: NativeT) -> list[np.ndarray]:
        """Returns, for both datasets, a value per row that depends only on its leaf in a tree fitted to noise."""


def generate_random_gradients(margin: np.ndarray, _: object) -> Derivatives:
    """The objective for `Backend.compute_row_fingerprints`."""
    return np.random.default_rng(0).normal(size=margin.shape), np.ones(margin.shape)
