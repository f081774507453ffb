"""Trains candidate models on one fold with LightGBM."""

import contextlib
import io
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from boostproper.comparison.candidates import CandidateModel
from boostproper.comparison.fold_trainer.base import (
    CustomObjective,
    FoldTrainer,
    MarginRangePredictor,
    RoundCallback,
    get_class_params,
)
from boostproper.estimators.lightgbm.classifier import ProperLGBMClassifier
from boostproper.lightgbm.backend import BACKEND
from boostproper.lightgbm.callbacks import IterationCallback
from boostproper.lightgbm.config import resolve_config
from boostproper.lightgbm.editing import calibrate
from boostproper.lightgbm.training import run_training
from boostproper.tasks import Task


class LightGBMFoldTrainer(FoldTrainer[lgb.Booster, lgb.Dataset]):
    backend = BACKEND
    soft_label_objective = "cross_entropy"

    @classmethod
    def get_default_params(cls, params: Mapping[str, Any], is_timed: bool = False) -> dict[str, Any]:
        # Disabling the filter lets min_data_in_leaf differ between the candidates that share a dataset.
        defaults = {"verbosity": -1, "feature_pre_filter": False}
        if is_timed:
            return defaults
        # By default LightGBM selects row-wise or column-wise histograms by timing both, which is not reproducible.
        return defaults | {"deterministic": True} | ({} if params.get("force_row_wise") else {"force_col_wise": True})

    @classmethod
    def probe_params(cls, params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        with contextlib.redirect_stdout(io.StringIO()) as log, warnings.catch_warnings(action="ignore"):
            lgb.Dataset(np.eye(2), params=dict.fromkeys(params, "") | {"verbosity": 0}).construct()
        model = lgb.train({"verbosity": -1, "num_threads": 1}, lgb.Dataset(np.eye(2), [0, 1]), 1)
        valid_names = [*lgb.Booster(model_str=model.model_to_string()).params, *lgb.LGBMModel().get_params()]
        return re.findall(r"Unknown parameter: (.*)", log.getvalue()), valid_names

    @classmethod
    def validate_candidate(cls, candidate: CandidateModel, task: Task) -> None:
        resolve_config(candidate.params | get_class_params(task), candidate.make_training_options())

    @classmethod
    def create_estimator(cls, params: dict[str, Any]) -> ProperLGBMClassifier:
        # The estimator's defaults equal LightGBM's, but they would override a parameter that is passed by an alias.
        unset_params: dict[str, Any] = dict.fromkeys(lgb.LGBMClassifier().get_params().keys() - {"importance_type"})
        return ProperLGBMClassifier(**unset_params | cls.get_default_params(params) | params)

    def fit(
        self,
        candidate: CandidateModel,
        after_round: RoundCallback[lgb.Booster] | None = None,
        custom_objective: CustomObjective | None = None,
    ) -> lgb.Booster:
        data = self.get_fold_data(candidate)
        params = self.base_params | candidate.params
        callbacks: list[Callable[..., None]] = [IterationCallback(after_round)] if after_round else []
        if candidate.early_stopping_rounds:
            callbacks.append(lgb.early_stopping(candidate.early_stopping_rounds, verbose=False))
        options: dict[str, Any] = {
            "train_set": data.train.native.construct(),
            "valid_sets": [data.valid.native.construct()],
        }
        if candidate.rule is not None:
            config = resolve_config(params, candidate.make_training_options())
            return run_training(config, data.training_data, candidate.max_rounds, callbacks).booster
        if custom_objective is not None:
            # LightGBM deep-copies params. The lambda keeps it from copying a bound method's object and buffers.
            params |= {"objective": lambda *arguments: custom_objective.objective(*arguments), "metric": "None"}
            options["feval"] = custom_objective.metric
        return lgb.train(
            params,
            num_boost_round=candidate.max_rounds,
            callbacks=callbacks,
            keep_training_booster=self.is_timed,
            **options,
        )

    def calibrate_model(self, model: lgb.Booster) -> lgb.Booster:
        return calibrate(model, self.valid_split.X, self.valid_split.y, self.valid_split.weight)

    def prepare_features(self, X: Any) -> Any:
        if not isinstance(X, pd.DataFrame):
            return X
        return X.assign(**{name: X[name].cat.codes for name in X.select_dtypes("category")}).to_numpy(float)

    def bind_margin_predictor(self, model: lgb.Booster, features: Any) -> MarginRangePredictor:
        return lambda start, stop: np.asarray(
            model.predict(features, start, stop - start, raw_score=True, num_threads=self.thread_count)
        )

    def count_rounds(self, model: lgb.Booster) -> int:
        round_count = super().count_rounds(model)
        return min(model.best_iteration, round_count) if model.best_iteration > 0 else round_count

    def get_custom_objective_offset(self) -> np.ndarray:
        return self.task.to_margins(self.built_in_data.train_targets.prior)
