"""The booster-independent part of training candidate models on one fold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from boostproper.comparison.candidates import CandidateModel
from boostproper.data.dataset import NativeDataset, TrainingDataset
from boostproper.data.split import DataSplit
from boostproper.data.splitting import take_rows
from boostproper.rules.builtin import Log
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets, expand_soft_labels
from boostproper.training.backend import Backend
from boostproper.training.booster_proxy import BoosterProxy, get_uncalibrated_margins
from boostproper.training.datasets import EvaluationSet
from boostproper.training.folds import TrainingData

_MIN_PROBABILITY = 1e-15  # A probability that rounds to 0 or 1 would have an infinite loss.

type RoundCallback[BoosterT] = Callable[[BoosterT], None]
type MarginRangePredictor = Callable[[int, int], np.ndarray]


class CustomObjective(NamedTuple):
    """Python functions of `(margin, dataset)` that replace the built-in objective and metric."""

    objective: Callable[[np.ndarray, object], tuple[np.ndarray, np.ndarray]]
    metric: Callable[[np.ndarray, object], tuple[str, float, bool]]


class FoldData[DatasetT: NativeDataset](NamedTuple):
    """The training and validation rows of a fold, as datasets and as targets."""

    train: TrainingDataset[DatasetT]
    valid: TrainingDataset[DatasetT]
    train_targets: Targets
    valid_targets: Targets

    @property
    def training_data(self) -> TrainingData[DatasetT]:
        return TrainingData(self.train, [EvaluationSet("valid", self.valid)])


class FoldTrainer[BoosterT, DatasetT: NativeDataset](ABC):
    """Bins the rows of one fold once, and trains any number of candidate models on them.

    With `is_timed`, the booster runs in its fastest configuration, which may not be deterministic.
    """

    backend: ClassVar[Backend]
    soft_label_objective: ClassVar[str]  # The built-in objective for two classes with soft labels.

    def __init__(
        self, train: DataSplit, valid: DataSplit, task: Task, params: dict[str, Any], is_timed: bool = False
    ) -> None:
        self.valid_split = valid
        self.task = task
        self.thread_count = params["n_jobs"]
        self.is_timed = is_timed
        has_soft_binary_labels = train.y.ndim == 1 and train.y.dtype.kind == "f"
        objective = self.soft_label_objective if has_soft_binary_labels else self.backend.objectives[task.link]
        self.base_params = self.get_default_params(params, is_timed) | {"objective": objective} | get_class_params(task)
        self.rule_data = self._create_fold_data(train, valid, params)
        # Neither built-in softmax objective accepts soft labels.
        self.built_in_data = (
            self._create_fold_data(_expand_by_class(train), _expand_by_class(valid), params)
            if train.y.ndim == 2
            else self.rule_data
        )
        # The booster of shared trees has a single output, so its datasets cannot hold a label matrix.
        self.shared_tree_data = (
            self._create_fold_data(train, valid, params, is_shared=True) if train.y.ndim == 2 else self.rule_data
        )

    @classmethod
    def get_default_params(cls, params: Mapping[str, Any], is_timed: bool = False) -> dict[str, Any]:
        return {}

    @classmethod
    def make_projection_params(cls, params: dict[str, Any], class_count: int) -> dict[str, Any] | None:
        """Return `params` with the booster's own random projection enabled, or None if that is not supported."""
        return None

    @classmethod
    @abstractmethod
    def probe_params(cls, params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Return the names in `params` that the booster ignores in a trial run, and a list of valid names."""

    @classmethod
    @abstractmethod
    def validate_candidate(cls, candidate: CandidateModel, task: Task) -> None:
        """Raise if the parameters of `candidate` are incompatible with its tree strategy or its row sampling."""

    @classmethod
    @abstractmethod
    def create_estimator(cls, params: dict[str, Any]) -> BaseEstimator:
        """Return an unfitted classifier with the same defaults as `fit`."""

    @abstractmethod
    def fit(
        self,
        candidate: CandidateModel,
        after_round: RoundCallback[BoosterT] | None = None,
        custom_objective: CustomObjective | None = None,
    ) -> BoosterT:
        """Train `candidate`. `custom_objective` applies only to a candidate without a rule."""

    @abstractmethod
    def calibrate_model(self, model: BoosterT) -> BoosterT:
        """Return a copy of `model` that is calibrated on the validation rows."""

    @abstractmethod
    def prepare_features(self, X: Any) -> Any:
        """Convert `X` to the format that is fastest for repeated predictions."""

    @abstractmethod
    def bind_margin_predictor(self, model: BoosterT, features: Any) -> MarginRangePredictor:
        """Return a function of `(start, stop)` that sums those rounds' margins. Round 0 includes the intercept."""

    def count_rounds(self, model: BoosterT) -> int:
        return self.backend.wrap_booster(model).get_round_count()

    def predict_probabilities(self, model: BoosterT, features: Any) -> np.ndarray:
        margin = self.bind_margin_predictor(model, features)(0, self.count_rounds(model))
        return np.clip(self.task.to_probabilities(margin.astype(float)), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)

    def get_fold_data(self, candidate: CandidateModel) -> FoldData[DatasetT]:
        if candidate.rule is None:
            return self.built_in_data
        return self.rule_data if candidate.trees == "per_class" else self.shared_tree_data

    def get_validation_margins(self, candidate: CandidateModel, model: BoosterT) -> np.ndarray:
        """Return the uncalibrated validation margins of the `model` that a round callback receives."""
        if isinstance(model, BoosterProxy):
            return get_uncalibrated_margins(model)
        return self.backend.wrap_booster(model).get_margins(self.get_fold_data(candidate).valid.native)

    def get_hessian_factor(self) -> float:
        """Return the multiple of p(1 - p) that a custom log loss objective must pass as its hessian."""
        # The formula for shared trees is p(1 - p) in both boosters, whereas XGBoost's per-class one is |p - y|.
        _, hessian_factor = self.backend.get_gradient_formula(Log(), self.task, is_shared=True)
        return hessian_factor

    def get_custom_objective_offset(self) -> np.ndarray | None:
        """Return the intercept that the booster omits from the margins under a custom objective, if any."""
        return None

    def _create_fold_data(
        self, train: DataSplit, valid: DataSplit, params: dict[str, Any], is_shared: bool = False
    ) -> FoldData[DatasetT]:
        def create_dataset(split: DataSplit, reference: DatasetT | None = None) -> TrainingDataset[DatasetT]:
            return self.backend.create_dataset(split, self.base_params | params, reference, is_shared)

        train_dataset = create_dataset(train)
        return FoldData(
            train=train_dataset,
            valid=create_dataset(valid, train_dataset.native),
            train_targets=Targets(train.y, train.weight, self.task),
            valid_targets=Targets(valid.y, valid.weight, self.task),
        )


def get_class_params(task: Task) -> dict[str, int]:
    return {"num_class": task.columns} if task.link == "softmax" else {}


def _expand_by_class(split: DataSplit) -> DataSplit:
    """Replace each row that has soft labels by one weighted row per class."""
    indices, y, weight = expand_soft_labels(split.y, split.weight)
    return DataSplit(take_rows(split, indices).X, y, weight)
