"""Trains candidate models on one fold with XGBoost."""

import warnings
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xgboost as xgb

from boostproper.comparison.candidates import CandidateModel
from boostproper.comparison.fold_trainer.base import (
    CustomObjective,
    FoldTrainer,
    MarginRangePredictor,
    RoundCallback,
    get_class_params,
)
from boostproper.estimators.xgboost.classifier import ProperXGBClassifier
from boostproper.tasks import Task
from boostproper.tasks.targets import count_columns
from boostproper.training.shared_trees.adapter import has_monotone_constraints
from boostproper.xgboost.backend import BACKEND
from boostproper.xgboost.callbacks import IterationCallback
from boostproper.xgboost.config import resolve_config
from boostproper.xgboost.editing import calibrate
from boostproper.xgboost.model import get_initial_params, truncate_to_best_round
from boostproper.xgboost.training import run_training

# These are valid only for particular data, so the trial run omits them.
_DATA_DEPENDENT_PARAMS = (
    "monotone_constraints",
    "interaction_constraints",
    "enable_categorical",
    "multi_projection_ratio",
)
_PROJECTION_REQUIREMENTS = {  # By parameter, the values that XGBoost can combine with random projection.
    "multi_strategy": ("multi_output_tree",),
    "booster": (None, "gbtree", "dart"),
    "tree_method": (None, "auto", "hist"),
    "updater": (None, "grow_quantile_histmaker", "grow_gpu_hist"),
}


class XGBoostFoldTrainer(FoldTrainer[xgb.Booster, xgb.DMatrix]):
    backend = BACKEND
    soft_label_objective = "binary:logistic"

    @classmethod
    def make_projection_params(cls, params: dict[str, Any], class_count: int) -> dict[str, Any] | None:
        # XGBoost truncates ratio * class_count in float32, where 1 / class_count gives 0 for some counts, such as 41.
        params = {"multi_strategy": "multi_output_tree", "multi_projection_ratio": 1.5 / class_count} | params
        is_supported = all(params.get(name) in values for name, values in _PROJECTION_REQUIREMENTS.items())
        if not is_supported or has_monotone_constraints(params.get("monotone_constraints")):
            return None
        ratio = params["multi_projection_ratio"]
        if not isinstance(ratio, Real) or not 1 <= np.float32(ratio) * np.float32(class_count) <= class_count:
            raise ValueError(
                f"multi_projection_ratio must be at most 1 and keep at least one of the {class_count} outputs "
                f"after rounding down, got {ratio!r}"
            )
        return params

    @classmethod
    def probe_params(cls, params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        trial_params = {name: value for name, value in params.items() if name not in _DATA_DEPENDENT_PARAMS}
        trial_params |= {"objective": "binary:logistic", "base_score": 0.5, "validate_parameters": True, "verbosity": 1}
        with warnings.catch_warnings(record=True, action="always") as records, xgb.config_context(verbosity=1):
            xgb.train(trial_params, xgb.DMatrix(np.eye(2), [0, 1], nthread=1), 1)
        messages = "".join(str(record.message) for record in records or [] if "are not used" in str(record.message))
        return [name for name in params if f'"{name}"' in messages], [*xgb.XGBModel().get_params(), "eta"]

    @classmethod
    def validate_candidate(cls, candidate: CandidateModel, task: Task) -> None:
        resolve_config(candidate.params | get_class_params(task), candidate.make_training_options())

    @classmethod
    def create_estimator(cls, params: dict[str, Any]) -> ProperXGBClassifier:
        params = {"enable_categorical": True} | params
        return ProperXGBClassifier(**params)

    def fit(
        self,
        candidate: CandidateModel,
        after_round: RoundCallback[xgb.Booster] | None = None,
        custom_objective: CustomObjective | None = None,
    ) -> xgb.Booster:
        data = self.get_fold_data(candidate)
        params = self.base_params | candidate.params
        params.pop("enable_categorical", None)
        options: dict[str, Any] = {
            "early_stopping_rounds": candidate.early_stopping_rounds,
            "verbose_eval": False,
            "callbacks": [IterationCallback(after_round)] if after_round else [],
        }
        if candidate.rule is not None:
            training_options = candidate.make_training_options()
            config = resolve_config(params, training_options, label_columns=count_columns(data.train_targets.label))
            return run_training(config, data.training_data, candidate.max_rounds, **options).booster
        if custom_objective is not None:  # The built-in metric still applies, so the custom one is not needed.
            params = {"base_score": get_initial_params(data.train_targets.prior, self.task)["base_score"]} | params
            options["obj"] = custom_objective.objective
        evals = data.training_data.native_evals
        return truncate_to_best_round(
            xgb.train(params, data.train.native, candidate.max_rounds, evals=evals, **options)
        )

    def calibrate_model(self, model: xgb.Booster) -> xgb.Booster:
        return calibrate(model, self.valid_split.X, self.valid_split.y, self.valid_split.weight)

    def prepare_features(self, X: Any) -> xgb.DMatrix:
        return xgb.DMatrix(X, enable_categorical=True, nthread=self.thread_count)

    def bind_margin_predictor(self, model: xgb.Booster, features: xgb.DMatrix) -> MarginRangePredictor:
        intercept = self.backend.wrap_booster(model).get_initial_margin()
        predict = partial(model.predict, features, output_margin=True)
        return lambda start, stop: predict(iteration_range=(start, stop)) - intercept * (start > 0)
