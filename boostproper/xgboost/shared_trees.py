"""Shared trees in XGBoost: the single-output booster that grows them, and the native model that they become."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xgboost as xgb
from xgboost import collective

from boostproper.data.dataset import TrainingDataset
from boostproper.tasks import Task
from boostproper.training.shared_trees.adapter import (
    LeafParameters,
    SharedLeaves,
    has_monotone_constraints,
    reject_unsupported,
)
from boostproper.xgboost.booster import XGBoostAdapter
from boostproper.xgboost.model import (
    IDENTITY_OBJECTIVE,
    OBJECTIVES,
    XGBoostModel,
    base_score_to_margin,
    get_initial_params,
    get_tree_params,
    has_dropout_params,
)
from boostproper.xgboost.serialization import (
    SerializedModel,
    create_tree,
    get_leaf_width,
    to_scalar_round,
    to_vector_leaf_tree,
)

# Leaves are identified by their values, which these parameters would make equal. They apply only to the shared leaves.
_LEAF_ONLY_PARAMS = ("alpha", "reg_alpha", "max_delta_step")
_OUTPUT_PARAMS = ("num_class", "num_target", "multi_strategy", "base_score")


class XGBoostSharedTrees:
    """The `SharedTreeAdapter` for XGBoost."""

    def __init__(
        self, booster: XGBoostAdapter, params: Mapping[str, Any], task: Task, initial_model: XGBoostModel | None
    ) -> None:
        self._booster, self._params, self._task, self._initial_model = booster, params, task, initial_model
        self.initial_round_count = initial_model.booster.num_boosted_rounds() if initial_model else 0
        self._l1 = self._max_step = 0.0
        self._read_leaf_only_params(get_tree_params(initial_model))
        self._read_leaf_only_params(params)

    def read_leaf_parameters(self) -> LeafParameters:
        tree_params = self._booster.settings.config["gradient_booster"]["tree_train_param"]
        return LeafParameters(float(tree_params["eta"]), float(tree_params["lambda"]), self._l1, self._max_step)

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._read_leaf_only_params(params)
        self._booster.set_params({name: value for name, value in params.items() if name not in _LEAF_ONLY_PARAMS})

    def get_tree_count(self) -> int:
        return self._booster.get_round_count() - self.initial_round_count

    def compute_initial_margin(self, prior: np.ndarray) -> np.ndarray:
        return base_score_to_margin(self._get_base_score(prior), self._task.link == "logistic", self._task.columns)

    def predict_initial_model(self, dataset: TrainingDataset[xgb.DMatrix]) -> np.ndarray | None:
        if (model := self._initial_model) is None:
            return None
        return (
            model.booster.copy().predict(dataset.native, output_margin=True).reshape(-1, model.task.columns)
            - model.initial_margin
        )

    def allgather_deltas(self, deltas: np.ndarray, error: float) -> tuple[np.ndarray, float]:
        if not collective.is_distributed():
            return deltas, error
        max_count, error = collective.allreduce(np.array([len(deltas), error]), collective.Op.MAX)
        table = np.full((collective.get_world_size(), int(max_count)), -np.inf)
        table[collective.get_rank(), : len(deltas)] = deltas
        table = collective.allreduce(table.reshape(-1), collective.Op.MAX)
        return table[table > -np.inf], error

    def write_leaves(self, model: XGBoostModel, leaves: Sequence[SharedLeaves], prior: np.ndarray) -> XGBoostModel:
        task, initial_model = self._task, self._initial_model
        serialized = SerializedModel(model.booster).fold_dropout()
        initial_rounds = SerializedModel(initial_model.booster).fold_dropout().rounds if initial_model else []
        rounds = []
        for [(_, tree)], tree_leaves in zip(serialized.rounds[self.initial_round_count :], leaves, strict=False):
            values = tree_leaves.order_by_leaf(tree["split_conditions"][tree["left_children"] == -1])
            rounds.append([(0, to_vector_leaf_tree(tree, values))])
        # Other tools cannot read a mixture of scalar and vector leaves.
        if any(get_leaf_width(trees[0][1]) == 1 for trees in initial_rounds):
            rounds = list(map(to_scalar_round, rounds))
        serialized.rounds = initial_rounds + rounds
        _set_output(serialized, OBJECTIVES[task.link], np.broadcast_to(self._get_base_score(prior), task.columns))
        booster = _copy_training_params(model, serialized.to_booster())
        booster.set_param({"alpha": self._l1, "max_delta_step": self._max_step})
        if task.is_multi_label:
            booster.set_param({"scale_pos_weight": model.scale_pos_weight})
        return XGBoostModel(booster)

    def _read_leaf_only_params(self, params: Mapping[str, Any]) -> None:
        self._l1 = float(params.get("alpha", params.get("reg_alpha", self._l1)))
        self._max_step = float(params.get("max_delta_step", self._max_step))

    def _get_base_score(self, prior: np.ndarray) -> np.ndarray:
        model = self._initial_model
        default = model.model_params["base_score"] if model else get_initial_params(prior, self._task)["base_score"]
        base_score = self._params.get("base_score", default)
        return np.array(json.loads(base_score) if isinstance(base_score, str) else base_score, np.float32)


def check_shared_tree_support(params: Mapping[str, Any], task: Task, initial_model: XGBoostModel | None) -> None:
    params = get_tree_params(initial_model) | dict(params)
    reject_unsupported(
        task,
        monotone_constraints=has_monotone_constraints(params.get("monotone_constraints")),
        dart=has_dropout_params(params),
        num_parallel_tree=int(params.get("num_parallel_tree", 1)) != 1,
        process_type=params.get("process_type") == "update",
    )


def get_single_output_params(params: Mapping[str, Any], task: Task) -> dict[str, Any]:
    objective, base_score = _get_single_output(task)
    passed = {name: value for name, value in params.items() if name not in _LEAF_ONLY_PARAMS + _OUTPUT_PARAMS}
    passed |= {"objective": objective, "base_score": base_score, "alpha": 0, "max_delta_step": 0}
    return passed | {"disable_default_eval_metric": 1, "skip_drop": 0}


def create_placeholder_booster(initial_model: XGBoostModel) -> xgb.Booster:
    """Return a single-output booster of empty trees, with the rounds, features and parameters of `initial_model`."""
    serialized = SerializedModel(initial_model.booster).fold_dropout()
    empty_tree = create_tree(np.array([-1]), 0, np.zeros(1), initial_model.booster.num_features())
    serialized.rounds = [[(0, empty_tree)] for _ in serialized.rounds]
    objective, base_score = _get_single_output(initial_model.task)
    _set_output(serialized, objective, [base_score])
    return _copy_training_params(initial_model, serialized.to_booster())


def _get_single_output(task: Task) -> tuple[str, float]:
    """Return an objective and a `base_score` that start at margin 0. The logistic one keeps `scale_pos_weight`."""
    return (OBJECTIVES["logistic"], 0.5) if task.is_multi_label else (IDENTITY_OBJECTIVE, 0.0)


def _set_output(serialized: SerializedModel, objective: str, base_score: Sequence[float] | np.ndarray) -> None:
    column_count = str(len(base_score))
    is_softmax = objective == OBJECTIVES["softmax"]
    softmax_params = {"softmax_multiclass_param": {"num_class": column_count}} if is_softmax else {}
    serialized.learner["objective"] = {"name": objective, "reg_loss_param": {"scale_pos_weight": "1"}, **softmax_params}
    serialized.learner["learner_model_param"] |= {
        "base_score": json.dumps(np.asarray(base_score, float).tolist()),
        "num_class": column_count if is_softmax else "0",
        "num_target": "1" if is_softmax else column_count,
    }


def _copy_training_params(source: XGBoostModel, booster: xgb.Booster) -> xgb.Booster:
    config = json.loads(booster.save_config())
    config["learner"] |= {name: source.config[name] for name in ("gradient_booster", "generic_param")}
    booster.load_config(json.dumps(config, ensure_ascii=False))
    return booster
