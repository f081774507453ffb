"""The fit and the fitted model that the XGBoost estimators share."""

import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import xgboost as xgb
from sklearn.utils.validation import check_is_fitted

from boostproper.data.dataset import TrainingDataset
from boostproper.data.split import DataSplit
from boostproper.device_arrays import to_host
from boostproper.distributions.bins import Bins
from boostproper.estimators.base import EstimatorMixin
from boostproper.estimators.datasets import open_training_data
from boostproper.estimators.docstrings import expand_docstring
from boostproper.estimators.eval_sets import collect_eval_sets
from boostproper.estimators.fitting import fit_estimator
from boostproper.estimators.job import FitOptions, History, JobResult, TargetEncoder, TrainingJob
from boostproper.estimators.metrics import convert_metric
from boostproper.estimators.validation_plan import StoppingMode
from boostproper.tasks.targets import count_columns
from boostproper.training.config import PACKAGE_PARAMETERS
from boostproper.training.metric_set import flatten_metrics
from boostproper.xgboost.backend import BACKEND
from boostproper.xgboost.config import load_initial_model, resolve_config
from boostproper.xgboost.model import (
    CLASSES_ATTRIBUTE,
    EDGES_ATTRIBUTE,
    EXPOSURE_ATTRIBUTE,
    LOGISTIC_OBJECTIVES,
    RULE_ATTRIBUTE,
    SOFTMAX_OBJECTIVES,
    TREES_ATTRIBUTE,
    XGBoostModel,
    read_temperature,
)
from boostproper.xgboost.training import run_training

# At run time a mixin must not inherit `get_params`, which would then skip the parent estimator's parameters.
if TYPE_CHECKING:
    from xgboost import XGBModel as _ParentEstimator
else:
    _ParentEstimator = object


class XGBoostMixin(EstimatorMixin, _ParentEstimator):
    """Trains an XGBoost estimator under a rule, and stores the resulting native model in `booster_`."""

    booster_: xgb.Booster
    _backend = BACKEND

    @expand_docstring
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
        groups: Any = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        {X_parameter}
        {y_parameter}
        {xgboost_fit_parameters}
        {groups_parameter}

        {returns_self}
        """
        eval_sets = collect_eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        self._fit_estimator(
            DataSplit(X, y, sample_weight, base_margin), eval_sets, verbose, xgb_model, feature_weights, groups
        )
        return self

    def _fit_estimator(
        self,
        raw_train: DataSplit,
        eval_sets: list[DataSplit],
        verbose: bool | int | None,
        xgb_model: Any,
        feature_weights: Any,
        groups: Any,
    ) -> None:
        stopping_mode, early_stopping_rounds = self._resolve_early_stopping()
        options = FitOptions(
            metrics=self.eval_metric,
            initial_model=load_initial_model(xgb_model),
            groups=to_host(groups),
            stopping_mode=stopping_mode,
            shows_progress_by_default=bool(verbose) and not eval_sets,  # Their log already shows the progress.
        )
        feature_weights = self.feature_weights if feature_weights is None else feature_weights
        feature_types = self.feature_types
        if raw_train.exposure is not None:  # It becomes the last feature.
            feature_weights = None if feature_weights is None else np.append(feature_weights, np.max(feature_weights))
            feature_types = feature_types and [*feature_types, "q"]
        run_training_job = partial(
            self._run_training_job,
            early_stopping_rounds=early_stopping_rounds,
            feature_weights=feature_weights,
            feature_types=feature_types,
            verbose_eval=verbose if eval_sets else False,
        )
        with xgb.config_context(verbosity=self.verbosity):
            fit_estimator(self, raw_train, eval_sets, options, run_training_job)

    @property
    def temperature_(self) -> float | np.ndarray:
        """The divisor that calibration applied to the margins: 1 without it, and one per label if multi-label."""
        check_is_fitted(self)
        return read_temperature(self.get_booster())

    def get_booster(self) -> xgb.Booster:
        return self.booster_ if hasattr(self, "booster_") else super().get_booster()

    def load_model(self, fname: Any) -> None:
        super().load_model(fname)
        booster = self.get_booster()
        self.trees = booster.attr(TREES_ATTRIBUTE) or "per_class"
        rule_name = booster.attr(RULE_ATTRIBUTE) or "log"
        if rule_name != str(self.rule):  # The file has only the name of a custom rule, so a matching object is kept.
            self.rule = rule_name

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the native parameters, without the objective, which `set_params` would apply to the fitted model."""
        params = super().get_xgb_params()
        return {name: value for name, value in params.items() if name not in (*PACKAGE_PARAMETERS, "objective")}

    def set_params(self, **params: Any) -> Self:
        """Set parameters as the parent does, but do not apply `eval_metric`, which may name a rule, to the booster."""
        eval_metric = params.pop("eval_metric", self.eval_metric)
        self.eval_metric = None
        try:
            super().set_params(**params)
        finally:
            self.eval_metric = eval_metric
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "booster_") or super().__sklearn_is_fitted__()

    def _resolve_early_stopping(self) -> tuple[StoppingMode, int | None]:
        """Return the stopping mode, and the `early_stopping_rounds` to train with."""
        has_callback = any(isinstance(callback, xgb.callback.EarlyStopping) for callback in self.callbacks or [])
        if self.early_stopping_rounds or has_callback:
            return "requested", self.early_stopping_rounds or None
        if self.early_stopping_rounds is None and self._default_early_stopping_rounds:
            return "default", self._default_early_stopping_rounds
        return "off", None

    def _run_training_job(
        self,
        job: TrainingJob,
        *,
        early_stopping_rounds: int | None,
        feature_weights: Any,
        feature_types: Any,
        verbose_eval: bool | int | None,
    ) -> JobResult[xgb.Booster]:
        params = self._make_job_params(job)
        initial_model = cast(XGBoostModel | None, job.initial_model)
        options = self._make_training_options(job.target_encoder)
        config = resolve_config(params, options, initial_model, count_columns(job.train.y))
        callbacks = self._make_callbacks(job.target_encoder)
        if job.splits is not None and early_stopping_rounds:
            # Given the argument, experiment trackers would look up the merged model's best round in the shorter log.
            callbacks.append(xgb.callback.EarlyStopping(rounds=early_stopping_rounds))
            early_stopping_rounds = None
        create_dataset: Callable[..., TrainingDataset[xgb.DMatrix]] = partial(
            BACKEND.create_partial_dataset if config.samples_rows else BACKEND.create_dataset,
            params=params,
            missing=self.missing,
            enable_categorical=self.enable_categorical,
            feature_types=feature_types,
            is_shared=config.is_shared,
        )
        round_count = self.get_num_boosting_rounds()
        history: History = {}
        with open_training_data(
            BACKEND,
            job,
            partial(create_dataset, reference=initial_model and initial_model.booster, feature_weights=feature_weights),
            lambda index, reference: create_dataset(job.eval_sets[index], reference=reference),
            [f"validation_{index}" for index in range(len(job.eval_sets) + 1)],
            round_count,
            keeps_features=config.samples_rows or config.device != "cpu",
        ) as data:
            # XGBoost stops on the last set, so the seen sets go first.
            booster, probabilities = run_training(
                config,
                data._replace(evals=sorted(data.evals, key=lambda entry: not entry.is_seen)),
                round_count,
                callbacks=callbacks,
                early_stopping_rounds=early_stopping_rounds,
                evals_result=history,
                verbose_eval=verbose_eval,
            )
        return JobResult(booster, history, probabilities)

    def _make_params(self, target_encoder: TargetEncoder) -> dict[str, Any]:
        """Return the booster parameters that depend only on the classes."""
        metrics = [self._convert_metric(metric, target_encoder) for metric in flatten_metrics(self.eval_metric)]
        params = self.get_xgb_params() | {"eval_metric": metrics, "objective": self.objective}
        class_count = len(target_encoder.labels)
        if class_count > 2 and self.objective in (None, "binary:logistic", *SOFTMAX_OBJECTIVES):
            params.update(objective=None, num_class=class_count)
        return params

    def _make_job_params(self, job: TrainingJob) -> dict[str, Any]:
        """Return all booster parameters, including those that depend on the training rows."""
        params = self._make_params(job.target_encoder)
        if job.is_multi_label:
            if self.objective not in (None, *LOGISTIC_OBJECTIVES) or params.get("num_class"):
                raise ValueError(f"y is multi-label, so leave out num_class and objective={self.objective!r}")
            params["objective"] = LOGISTIC_OBJECTIVES[0]
        return params

    def _make_callbacks(self, target_encoder: TargetEncoder) -> list[xgb.callback.TrainingCallback]:
        return [_TargetEncodingCallback(target_encoder), *(self.callbacks or [])]

    def _convert_metric(self, metric: Any, target_encoder: TargetEncoder) -> Any:
        return convert_metric(metric, target_encoder, _call_metric)

    def _set_fitted_state(self, booster: xgb.Booster, history: History, target_encoder: TargetEncoder) -> None:
        super()._set_fitted_state(booster, history, target_encoder)
        self.booster_ = booster
        if history:
            self.evals_result_ = history
        elif hasattr(self, "evals_result_"):
            del self.evals_result_


class _TargetEncodingCallback(xgb.callback.TrainingCallback):
    """Stores the labels or bin edges in the booster before training, so that every checkpoint has them."""

    def __init__(self, target_encoder: TargetEncoder) -> None:
        self.attributes: dict[str, str | None] = dict.fromkeys([CLASSES_ATTRIBUTE, EDGES_ATTRIBUTE, EXPOSURE_ATTRIBUTE])
        if isinstance(target_encoder, Bins):
            self.attributes[EDGES_ATTRIBUTE] = json.dumps(target_encoder.edges.tolist())
            if offset := target_encoder.exposure_offset:
                self.attributes[EXPOSURE_ATTRIBUTE] = json.dumps(offset.to_list())
        else:
            self.attributes[CLASSES_ATTRIBUTE] = json.dumps(target_encoder.labels.tolist(), default=str)

    def before_training(self, model: xgb.Booster) -> xgb.Booster:
        model.set_attr(**self.attributes)
        return model


def _call_metric(
    metric: Callable[..., float], y: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None
) -> tuple[str, float]:
    return metric.__name__, metric(y, prediction, **({} if weight is None else {"sample_weight": weight}))
