"""The configuration of a training run, as far as both boosters read it alike."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast, get_args

import numpy as np

from boostproper.data.dataset import NativeDataset, TrainingDataset
from boostproper.distributions.bins import Bins
from boostproper.rules.base import Rule
from boostproper.rules.registry import RuleLike
from boostproper.tasks import Task, get_task
from boostproper.tasks.softmax import MultiColumnTask
from boostproper.tasks.targets import Targets
from boostproper.training.backend import Backend, BoosterAdapter
from boostproper.training.metric_set import MetricSet
from boostproper.training.model import Model
from boostproper.training.row_sampling.adapter import SamplingAdapter
from boostproper.training.row_sampling.support import get_min_row_count
from boostproper.training.shared_trees.adapter import SharedTreeAdapter

TreeStrategy = Literal["per_class", "shared", "ordered"]

TREE_STRATEGIES: tuple[str, ...] = get_args(TreeStrategy)
PACKAGE_PARAMETERS = (
    *("rule", "stop_on", "calibrate", "pos_label", "trees", "row_sampling"),
    *("cv", "ensemble", "validation_fraction", "progress"),
)
OUT_OF_FOLD_ATTRIBUTES = ("oof_proba_", "oof_distribution_")
_TRUSTED_PACKAGES = {"xgboost", "lightgbm", "boostproper"}


@dataclass(frozen=True)
class TrainingOptions:
    """The arguments that this package adds to the booster's `train`, as the caller gave them."""

    rule: RuleLike = "log"
    trees: str = "per_class"
    stop_on: Any = None
    calibrate: bool = False
    metric_functions: Any = None
    bins: Bins | None = None  # Set for a regressor.
    row_sampling: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingConfig[BoosterT, NativeT: NativeDataset](ABC):
    """The validated settings of one booster. Each library's `resolve_config` builds it from the caller's arguments.

    Attributes:
        params: The parameters that are left for the booster.
        initial_model: The model to continue.
        positive_factors: `scale_pos_weight`, as a factor for each class's weight.
        uses_booster_metrics: Whether the booster's margins are the final model's, so that it logs its own metrics.
    """

    backend: Backend[BoosterT, NativeT]
    params: Mapping[str, Any]
    task: Task
    rule: Rule
    trees: TreeStrategy
    samples_rows: bool
    metrics: MetricSet
    calibrate: bool
    bins: Bins | None
    initial_model: Model[BoosterT] | None
    seed: int
    positive_factors: np.ndarray | None
    uses_booster_metrics: bool = False

    @property
    def is_shared(self) -> bool:
        return self.trees != "per_class"

    @property
    def owns_leaves(self) -> bool:
        """Whether the session computes the leaf values and the margins, so that the booster's own are meaningless."""
        return self.is_shared or self.samples_rows

    def for_shape(self, row_count: int, feature_count: int) -> Self:
        """Turn row sampling off if the training set is too small for it."""
        return replace(self, samples_rows=self.samples_rows and row_count >= get_min_row_count(feature_count))

    def get_class_factors(self, targets: Targets) -> np.ndarray | None:
        """Return the factor by which training multiplies each class's weight."""
        return self.positive_factors

    def get_offset(self, booster: BoosterT, prior: np.ndarray, has_base_margin: bool) -> np.ndarray | None:
        """Return the intercept of shape (K,), if the booster cannot hold it during training."""
        return None

    @abstractmethod
    def read_base_margin(self, dataset: NativeT) -> np.ndarray | None:
        """Return the rows' own initial margins, which are not part of the model."""

    @abstractmethod
    def create_shared_tree_adapter(self, booster: BoosterAdapter[BoosterT, NativeT]) -> SharedTreeAdapter[BoosterT]: ...

    @abstractmethod
    def create_sampling_adapter(
        self, booster: BoosterAdapter[BoosterT, NativeT], train: TrainingDataset[NativeT]
    ) -> SamplingAdapter: ...

    def runs_user_code(self, callbacks: Iterable[object]) -> bool:
        """Only the caller's own callbacks and metrics can change labels or weights during training."""
        packages = {type(callback).__module__.partition(".")[0] for callback in callbacks}
        return self.metrics.has_functions or not packages <= _TRUSTED_PACKAGES


def check_booster_params(params: Collection[str]) -> None:
    if misplaced := [name for name in PACKAGE_PARAMETERS if name in params]:
        raise ValueError(f"{misplaced[0]} is not a booster parameter, and would be ignored: pass it as a keyword")


def resolve_task(column_count: int | str | None, is_multi_label: bool, initial_model: Model | None) -> Task:
    """Without `column_count`, the task is that of `initial_model`, or else binary."""
    if initial_model is None:
        return get_task(int(column_count or 1), is_multi_label)
    expected = initial_model.task
    task = get_task(int(column_count or expected.columns), is_multi_label)
    if task.is_multi_label != expected.is_multi_label:
        raise ValueError("either the labels or the model to continue are multi-label, but not both")
    if task.columns != expected.columns:
        raise ValueError(f"the model to continue has {expected.outcomes}, but the labels have {task.outcomes}")
    return task


def check_objective(name: str, objective: object, replaceable: Collection[str], task: Task) -> None:
    """`replaceable` holds the built-in objectives for which a rule may be substituted."""
    if objective is not None and objective not in replaceable:
        raise ValueError(
            f"{name}={objective!r} conflicts with rule= and num_class={task.columns}: "
            "leave the objective out, and set num_class for more than two classes"
        )


def resolve_row_sampling(row_sampling: object) -> bool:
    """Return whether the rows are sampled."""
    if row_sampling is not None and not (isinstance(row_sampling, str) and row_sampling == "importance"):
        raise ValueError(f'row_sampling must be None or "importance", got {row_sampling!r}')
    return row_sampling is not None


def resolve_tree_strategy(trees: str, task: Task) -> TreeStrategy:
    """Two classes already have one tree a round, so every strategy becomes "per_class" for them."""
    if not isinstance(trees, str) or trees not in TREE_STRATEGIES:
        raise ValueError(f'trees must be "per_class", "shared" or "ordered", got {trees!r}')
    if trees == "ordered" and task.is_multi_label:
        raise ValueError('trees="ordered" is for ordered classes, and multi-label targets have no order: use "shared"')
    return cast(TreeStrategy, trees) if isinstance(task, MultiColumnTask) else "per_class"
