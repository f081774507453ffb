"""The records that pass between a booster's `fit` method, `fit_estimator` and the training run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boostproper.data.split import DataSplit
from boostproper.data.splitting import SplitIndices
from boostproper.distributions.bins import Bins
from boostproper.estimators.validation_plan import StoppingMode
from boostproper.tasks.label_encoder import LabelEncoder
from boostproper.training.model import Model

type TargetEncoder = LabelEncoder | Bins  # Maps the caller's targets to the booster's class indices.
type History = dict[str, dict[str, list[float]]]  # By dataset name and metric name, one score per round.


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of `fit` that both boosters have, other than the data."""

    metrics: Any  # As the caller passed them. Rules among them can depend on the order of the classes.
    initial_model: Model | None
    groups: Any
    stopping_mode: StoppingMode
    shows_progress_by_default: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingJob:
    """One training run. All of its labels are encoded by `target_encoder`."""

    train: DataSplit
    eval_sets: list[DataSplit]  # An evaluation set that the caller passed as the training data is `train` itself.
    seen_set_indices: list[int]  # The evaluation sets that must neither stop training nor calibrate.
    splits: list[SplitIndices] | None  # The folds of `train`, or None to train a single model.
    ensemble: bool | str
    progress: bool | None
    target_encoder: TargetEncoder
    initial_model: Model | None

    @property
    def is_multi_label(self) -> bool:
        """With more than two classes, a label matrix holds class probabilities instead."""
        return self.train.y.ndim == 2 and len(self.target_encoder.labels) == 2


@dataclass(frozen=True, eq=False)
class JobResult[BoosterT]:
    booster: BoosterT
    history: History
    out_of_fold_probabilities: np.ndarray | None  # By class index. None if the job had no splits.
