"""The configuration of an XGBoost run, with the parameters of its built-in objectives that a rule honors or refuses."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xgboost as xgb

from boostproper.data.dataset import TrainingDataset
from boostproper.rules import registry
from boostproper.tasks.targets import get_positive_class_factors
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
from boostproper.xgboost.backend import BACKEND
from boostproper.xgboost.model import (
    LOGISTIC_OBJECTIVES,
    XGBoostModel,
    get_initial_params,
    read_base_margin,
    read_device,
    read_label_encoder,
)
from boostproper.xgboost.row_sampling import XGBoostSampling, check_row_sampling_support
from boostproper.xgboost.shared_trees import (
    XGBoostSharedTrees,
    check_shared_tree_support,
    create_placeholder_booster,
    get_single_output_params,
)

_REPLACEABLE_OBJECTIVES = {"logistic": LOGISTIC_OBJECTIVES, "softmax": ("multi:softprob",)}


@dataclass(frozen=True, kw_only=True, eq=False)
class XGBoostConfig(TrainingConfig[xgb.Booster, xgb.DMatrix]):
    initial_model: XGBoostModel | None
    has_label_rows: bool  # Whether each row's label is a vector of class probabilities.

    @property
    def device(self) -> str:
        """The booster's parameter `device`."""
        inherited = read_device(self.initial_model.booster) if self.initial_model else "cpu"
        return str(self.params.get("device", inherited))

    def read_base_margin(self, dataset: xgb.DMatrix) -> np.ndarray | None:
        return read_base_margin(dataset)

    def create_shared_tree_adapter(self, booster: Any) -> XGBoostSharedTrees:
        return XGBoostSharedTrees(booster, self.params, self.task, self.initial_model)

    def create_sampling_adapter(self, booster: Any, train: TrainingDataset[xgb.DMatrix]) -> XGBoostSampling:
        return XGBoostSampling(booster, train)

    def for_shape(self, row_count: int, feature_count: int) -> Self:
        config = super().for_shape(row_count, feature_count)
        return replace(config, uses_booster_metrics=False) if config.samples_rows else config

    def get_native_params(self, prior: np.ndarray) -> dict[str, Any]:
        """Return the parameters for `xgboost.train`. It starts at `prior`, unless `base_score` or a model is given."""
        if self.is_shared:
            return get_single_output_params(self.params, self.task) | {"eval_metric": []}
        params = get_initial_params(prior, self.task, self.has_label_rows)
        if self.initial_model:
            del params["base_score"]
        if self.samples_rows and self.task.is_multi_label:  # A sample has no labels to infer it from.
            params["num_target"] = self.task.columns
        metrics = self.metrics.native_names if self.uses_booster_metrics else []
        return params | dict(self.params) | {"eval_metric": metrics, "disable_default_eval_metric": 1}

    def get_initial_booster(self) -> xgb.Booster | None:
        """Return what `xgboost.train` gets as `xgb_model`."""
        if self.initial_model is None:
            return None
        return create_placeholder_booster(self.initial_model) if self.is_shared else self.initial_model.booster


def resolve_config(
    params: Any,
    options: TrainingOptions,
    initial_model: XGBoostModel | None = None,
    label_columns: int = 1,
    metrics: object = None,
) -> XGBoostConfig:
    """Validate `params`, a dict or a list of pairs. `metrics` replaces their `eval_metric`, as in `xgboost.cv`.

    As in XGBoost, `initial_model` supplies the parameters that are not given. Several `label_columns` hold class
    probabilities, unless the objective is logistic, which makes them multi-label.
    """
    pairs = list(params.items() if hasattr(params, "items") else params)
    booster_params = {name: value for name, value in pairs if name != "eval_metric" and value is not None}
    check_booster_params(booster_params)
    if initial_model and initial_model.scale_pos_weight != 1:
        booster_params.setdefault("scale_pos_weight", initial_model.scale_pos_weight)

    objective = booster_params.pop("objective", None)
    class_count = booster_params.pop("num_class", None)
    continues_multi_label = initial_model is not None and initial_model.task.is_multi_label
    is_logistic = objective in LOGISTIC_OBJECTIVES or (objective is None and continues_multi_label)
    is_multi_label = label_columns > 1 and is_logistic and not class_count
    has_label_rows = label_columns > 1 and not is_multi_label
    task = resolve_task(class_count or (label_columns if label_columns > 1 else None), is_multi_label, initial_model)
    trees = resolve_tree_strategy(options.trees, task)
    samples_rows = resolve_row_sampling(options.row_sampling)
    positive_factors = get_positive_class_factors(float(booster_params.get("scale_pos_weight", 1)), task)
    check_objective("objective", objective, _REPLACEABLE_OBJECTIVES[task.link], task)
    if task.link == "softmax":
        booster_params.pop("scale_pos_weight", None)
        booster_params |= {} if has_label_rows else {"num_class": task.columns}
    if booster_params.get("booster") == "gblinear":
        raise ValueError("booster='gblinear' cannot be cut back to its best round: use a tree booster")
    if trees != "per_class":
        check_shared_tree_support(booster_params, task, initial_model)
    if samples_rows:
        check_row_sampling_support(booster_params, initial_model)

    rule = registry.rule(options.rule)
    rule.require_classes(task.classes)
    inherited_metrics = [metric["name"] for metric in initial_model.config["metrics"]] if initial_model else []
    requested = flatten_metrics(metrics) or [inherited_metrics, [value for key, value in pairs if key == "eval_metric"]]
    requested = flatten_metrics([requested, options.metric_functions])
    metric_set = resolve_metrics(BACKEND, task.link, rule, requested, options.stop_on)
    if has_label_rows and (names := metric_set.native_names):
        raise ValueError(f"with rows of probabilities as labels, XGBoost cannot compute eval_metric {names}")

    inherited_seed = initial_model.config["generic_param"].get("seed", 0) if initial_model else 0
    return XGBoostConfig(
        backend=BACKEND,
        params=booster_params,
        task=task,
        rule=rule,
        trees=trees,
        samples_rows=samples_rows,
        metrics=metric_set,
        calibrate=options.calibrate,
        bins=options.bins,
        initial_model=initial_model,
        seed=int(booster_params.get("seed", booster_params.get("random_state", inherited_seed))),
        positive_factors=positive_factors,
        uses_booster_metrics=trees == "per_class" and not options.calibrate,
        has_label_rows=has_label_rows,
    )


def load_initial_model(model: Any) -> XGBoostModel | None:
    """Read `xgb_model`: a Booster, an estimator, or a saved model or its path. All its trees count."""
    if model is None:
        return None
    booster = model.get_booster() if isinstance(model, xgb.XGBModel) else model
    initial_model = XGBoostModel(booster if isinstance(booster, xgb.Booster) else xgb.Booster(model_file=booster))
    initial_model.require_probabilities()
    initial_model.label_encoder = read_label_encoder(model, initial_model.booster)
    return initial_model


def is_maximized(metric: str) -> bool:
    """XGBoost's early stopping decides by the prefix of a metric's name."""
    return metric != "mape" and metric.startswith(("auc", "pre", "map", "ndcg", "ams@", "interval-regression-accuracy"))
