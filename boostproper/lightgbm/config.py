"""The configuration of a LightGBM run, with the parameters of its built-in objectives that a rule honors or refuses."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper.aliases import drop_params, get_boosting, get_canonical_name, is_true, resolve_aliases
from boostproper.data.dataset import TrainingDataset
from boostproper.lightgbm.backend import BACKEND
from boostproper.lightgbm.booster import FALLBACK_OBJECTIVES, outputs_probabilities
from boostproper.lightgbm.model import MULTI_LABEL_OBJECTIVE, LightGBMModel
from boostproper.lightgbm.row_sampling import LightGBMSampling, check_row_sampling_support
from boostproper.lightgbm.shared_trees import LightGBMSharedTrees, get_single_output_params
from boostproper.rules import registry
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets, get_positive_class_factors
from boostproper.training.backend import BoosterAdapter
from boostproper.training.config import (
    TrainingConfig,
    TrainingOptions,
    check_booster_params,
    check_objective,
    resolve_row_sampling,
    resolve_task,
    resolve_tree_strategy,
)
from boostproper.training.metric_set import flatten_metrics, resolve_metrics
from boostproper.training.shared_trees.adapter import has_monotone_constraints, reject_unsupported

_REPLACEABLE_OBJECTIVES = {"logistic": ("binary", "cross_entropy", "xentropy"), "softmax": ("multiclass", "softmax")}
_SET_BY_RULE = ("objective", "metric", "num_class", "eval_metric")
_DATASET_PARAMS = ("linear_tree", "verbosity")  # In a Dataset's params, these apply to training too.
_NO_METRIC = ("none", "null", "na", "custom")
# At 0, LightGBM splits off the rounding error of an empty bin and aborts on the empty leaf.
_MIN_LEAF_HESSIAN = 1e-10


@dataclass(frozen=True, kw_only=True, eq=False)
class LightGBMConfig(TrainingConfig[lgb.Booster, lgb.Dataset]):
    """
    Attributes:
        canonical_params: All the caller's parameters, under their canonical names.
        uses_fallback_objective: Whether a built-in objective trains instead, because no feature can be split.
    """

    initial_model: LightGBMModel | None
    canonical_params: Mapping[str, Any]
    uses_fallback_objective: bool = False

    @property
    def is_dart(self) -> bool:
        return get_boosting(self.canonical_params) == "dart"

    @property
    def hidden_round_count(self) -> int:
        """The rounds of the model to continue, if the booster in training does not hold them."""
        return self.initial_model.round_count if self.initial_model and self.is_shared else 0

    def get_class_factors(self, targets: Targets) -> np.ndarray | None:
        if not is_true(self.canonical_params.get("is_unbalance")) or self.task.link == "softmax":
            return self.positive_factors
        counts = self.count_rows_by_class(targets)  # Like the built-in objective, it counts rows and not weights.
        return np.where(counts.all(axis=0), counts.max(axis=0) / np.where(counts > 0, counts, 1), 1.0)

    def count_rows_by_class(self, targets: Targets) -> np.ndarray:
        return self.task.sum_class_weights(targets.label, None)[0]

    def get_offset(self, booster: lgb.Booster, prior: np.ndarray, has_base_margin: bool) -> np.ndarray:
        has_own_start = has_base_margin or self.initial_model or outputs_probabilities(booster)
        starts_at_prior = is_true(self.canonical_params.get("boost_from_average", True)) and not has_own_start
        return self.task.to_margins(prior) if starts_at_prior else np.zeros(self.task.columns)

    def read_base_margin(self, dataset: lgb.Dataset) -> Any:
        # When training continues, the initial scores are those of the earlier trees, which are part of the model.
        return None if self.initial_model else dataset.get_init_score()

    def create_shared_tree_adapter(self, booster: BoosterAdapter[lgb.Booster, lgb.Dataset]) -> LightGBMSharedTrees:
        return LightGBMSharedTrees(booster, self.canonical_params, self.task, self.initial_model)

    def create_sampling_adapter(self, booster: Any, train: TrainingDataset[lgb.Dataset]) -> LightGBMSampling:
        return LightGBMSampling(booster, train, self.seed)

    def get_native_params(self, objective: object) -> dict[str, Any]:
        """Return the parameters for `lightgbm.train`, with `objective` unless the fallback replaces it."""
        params = get_single_output_params(self.params) if self.is_shared else dict(self.params)
        if float(self.canonical_params.get("min_sum_hessian_in_leaf", 1)) < _MIN_LEAF_HESSIAN:
            params = drop_params(params, "min_sum_hessian_in_leaf") | {"min_sum_hessian_in_leaf": _MIN_LEAF_HESSIAN}
        if self.uses_fallback_objective:
            objective = "regression" if self.is_shared else FALLBACK_OBJECTIVES[self.task.link]
        return params | {"objective": objective, "metric": "None"}


def resolve_config(
    params: Mapping[str, Any],
    options: TrainingOptions,
    initial_model: LightGBMModel | None = None,
    label_columns: int = 1,
    dataset_params: Mapping[str, Any] | None = None,
) -> LightGBMConfig:
    """Validate `params`. Several `label_columns` are multi-label, unless `num_class` makes them class probabilities."""
    canonical = resolve_aliases(params)
    passed = drop_params(params, *_SET_BY_RULE, "early_stopping_round")
    booster_params = {name: value for name, value in passed.items() if value is not None}
    check_booster_params(booster_params)
    for name, value in resolve_aliases(dataset_params or {}).items():
        if name in _DATASET_PARAMS and name not in canonical:
            booster_params[name] = canonical[name] = value

    is_multi_label = label_columns > 1 and not canonical.get("num_class")
    task = resolve_task(label_columns if is_multi_label else canonical.get("num_class"), is_multi_label, initial_model)
    trees = resolve_tree_strategy(options.trees, task)
    samples_rows = resolve_row_sampling(options.row_sampling)
    positive_factors = get_positive_class_factors(float(booster_params.get("scale_pos_weight", 1)), task)
    objective = canonical.get("objective")
    objective = objective.lower() if isinstance(objective, str) else objective
    if not (is_multi_label and objective == MULTI_LABEL_OBJECTIVE):
        alias = next((name for name in params if get_canonical_name(name) == "objective"), "objective")
        check_objective(alias, objective, _REPLACEABLE_OBJECTIVES[task.link], task)
    _check_objective_params(canonical, task, positive_factors is not None)
    if trees != "per_class":
        check_shared_tree_support(canonical, task)
    if samples_rows:
        check_row_sampling_support(canonical)

    rule = registry.rule(options.rule)
    rule.require_classes(task.classes)
    named_metrics = flatten_metrics([canonical.get("metric") or "binary", params.get("eval_metric")])
    requested = [_normalize_metric(metric) for metric in named_metrics if str(metric).lower() not in _NO_METRIC]
    requested += flatten_metrics(options.metric_functions)
    return LightGBMConfig(
        backend=BACKEND,
        params=booster_params | {"num_class": task.columns},
        task=task,
        rule=rule,
        trees=trees,
        samples_rows=samples_rows,
        metrics=resolve_metrics(BACKEND, task.link, rule, requested, options.stop_on),
        calibrate=options.calibrate,
        bins=options.bins,
        initial_model=initial_model,
        seed=int(canonical.get("seed", 0)),
        positive_factors=positive_factors,
        canonical_params=canonical,
    )


def check_shared_tree_support(canonical_params: Mapping[str, Any], task: Task) -> None:
    reject_unsupported(
        task,
        monotone_constraints=has_monotone_constraints(canonical_params.get("monotone_constraints")),
        dart=get_boosting(canonical_params) == "dart",
        linear_tree=is_true(canonical_params.get("linear_tree")),
        path_smooth=float(canonical_params.get("path_smooth", 0)),
    )


def get_binning_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters for a Dataset that is constructed before `train` can pass them."""
    return {name: value for name, value in drop_params(params, *_SET_BY_RULE).items() if value is not None}


def load_initial_model(model: Any) -> LightGBMModel | None:
    """Read `init_model`: a Booster, an estimator or a path. Its raw scores must be log-odds."""
    if model is None:
        return None
    initial_model = LightGBMModel(
        model if isinstance(model, lgb.Booster | lgb.LGBMModel) else lgb.Booster(model_file=model)
    )
    if initial_model.objective:
        initial_model.require_probabilities()
    if initial_model.log_odds_scale != 1 or initial_model.is_average:
        raise ValueError("init_model must be a boosted model with sigmoid=1")
    return initial_model


def is_distributed(params: Mapping[str, Any]) -> bool:
    if {"machines", "num_machines"}.isdisjoint(map(get_canonical_name, params)):
        return False
    canonical = resolve_aliases(params)
    return int(canonical.get("num_machines", len(flatten_metrics(canonical.get("machines"))))) > 1


def _check_objective_params(canonical_params: Mapping[str, Any], task: Task, has_positive_weight: bool) -> None:
    if get_boosting(canonical_params) in ("rf", "random_forest"):
        raise ValueError("boosting='rf' takes no custom objective in LightGBM")
    for name in ("sigmoid", "pos_bagging_fraction", "neg_bagging_fraction"):
        if float(canonical_params.get(name, 1)) != 1:
            raise ValueError(f"{name}={canonical_params[name]!r} works only with LightGBM's built-in binary objective")
    if is_true(canonical_params.get("is_unbalance")):
        if has_positive_weight:
            raise ValueError("set is_unbalance or scale_pos_weight, not both")
        if task.link == "softmax":
            warnings.warn("is_unbalance has no effect on a softmax model", stacklevel=4)


def _normalize_metric(metric: object) -> object:
    """As in LightGBM, an objective's name stands for its log loss."""
    name = metric.lower() if isinstance(metric, str) else metric
    return "log" if name in ("binary", "multiclass", "softmax") else name
