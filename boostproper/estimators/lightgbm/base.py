"""The fit and the fitted model that the LightGBM estimators share."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import joblib
import lightgbm as lgb
import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from boostproper.aliases import drop_params, resolve_aliases
from boostproper.compute.cpu import resolve_thread_count
from boostproper.data.columns import get_column_names
from boostproper.data.dataset import TrainingDataset
from boostproper.data.split import DataSplit
from boostproper.estimators.base import EstimatorMixin
from boostproper.estimators.datasets import open_training_data
from boostproper.estimators.eval_sets import collect_eval_sets, expand_per_set
from boostproper.estimators.fitting import fit_estimator
from boostproper.estimators.job import FitOptions, History, JobResult, TargetEncoder, TrainingJob
from boostproper.estimators.metrics import convert_metric
from boostproper.estimators.validation_plan import StoppingMode
from boostproper.lightgbm.backend import BACKEND
from boostproper.lightgbm.config import get_binning_params, load_initial_model, resolve_config
from boostproper.lightgbm.model import (
    COLUMNS_ATTRIBUTE,
    TEMPERATURE_ATTRIBUTE,
    LightGBMModel,
    get_feature_names,
    select_features,
)
from boostproper.lightgbm.shared_tree_predictor import PREDICTOR_CACHE, get_shared_tree_predictor
from boostproper.lightgbm.training import resolve_dataset_names, run_training
from boostproper.tasks.targets import count_columns
from boostproper.training.config import PACKAGE_PARAMETERS
from boostproper.training.metric_set import flatten_metrics

# At run time a mixin must not inherit `get_params`, which would then skip the parent estimator's parameters.
if TYPE_CHECKING:
    from lightgbm import LGBMModel as _ParentEstimator
else:
    _ParentEstimator = object

_ESTIMATOR_PARAMETERS = (*PACKAGE_PARAMETERS, "importance_type", "n_estimators", "class_weight", "client")
_PREDICT_PARAMETER_PREFIXES = ("pred_early_stop", "predict_disable_shape_check", "verbos", "num_threads")
_ARRAY_CHECK_OPTIONS = {"accept_sparse": True, "ensure_all_finite": False}


def make_fitted_property(getter: Callable[[Any], object]) -> Any:
    """Return a property that raises `NotFittedError` before a fit."""
    return property(lambda self: check_is_fitted(self) or getter(self), doc="As in `LGBMModel`.")


class LightGBMMixin(EstimatorMixin, _ParentEstimator):
    """Trains a LightGBM estimator under a rule, and stores the resulting native model in `stock_`."""

    stock_: lgb.Booster
    history_: History
    _backend = BACKEND

    evals_result_ = make_fitted_property(lambda self: self.history_)
    best_iteration_ = make_fitted_property(lambda self: self.stock_.best_iteration)
    best_score_ = make_fitted_property(lambda self: self.stock_.best_score)
    n_estimators_ = n_iter_ = make_fitted_property(lambda self: self.stock_.current_iteration())
    n_features_ = n_features_in_ = make_fitted_property(lambda self: self.stock_.num_feature())
    feature_name_ = make_fitted_property(lambda self: self.stock_.feature_name())
    feature_importances_ = make_fitted_property(lambda self: self.stock_.feature_importance(self.importance_type))

    @property
    def booster_(self) -> lgb.Booster:
        """As in `LGBMModel`."""
        check_is_fitted(self)
        PREDICTOR_CACHE.pop(self.stock_, None)  # The caller may edit the booster, which would make its entry stale.
        return self.stock_

    @property
    def temperature_(self) -> float | np.ndarray:
        """The divisor that calibration applied to the margins: 1 without it, and one per label if multi-label."""
        check_is_fitted(self)
        default = np.nan if getattr(self, "calibrate", False) else 1.0  # Release 0.1.0 did not store the temperature.
        return getattr(self.stock_, TEMPERATURE_ATTRIBUTE, default)

    @property
    def feature_names_in_(self) -> np.ndarray:
        check_is_fitted(self)
        if (names := get_feature_names(self.stock_)) is None:
            raise AttributeError("the training data had no feature names")
        return np.array(names)

    def _fit_estimator(
        self,
        raw_train: DataSplit,
        eval_sets: list[DataSplit],
        *,
        eval_names: list[str] | str | None,
        eval_metric: Any,
        callbacks: Any,
        init_model: Any,
        groups: Any,
        feature_name: Any,
        categorical_feature: Any,
        eval_class_weight: Any = None,
    ) -> None:
        # As in the parent, an evaluation set with the training X and y has the training weights and initial scores.
        eval_sets = [raw_train if rows.X is raw_train.X and rows.y is raw_train.y else rows for rows in eval_sets]
        params = resolve_aliases(self.get_params(deep=False))
        stopping_mode, callbacks = self._resolve_early_stopping(params, list(callbacks or []))
        options = FitOptions(
            metrics=[eval_metric, params.get("metric"), params.get("eval_metric")],
            initial_model=load_initial_model(init_model),
            groups=groups,
            stopping_mode=stopping_mode,
        )
        run_training_job = partial(
            self._run_training_job,
            eval_names=eval_names,
            eval_metric=eval_metric,
            eval_class_weights=dict(enumerate(expand_per_set(eval_class_weight, len(eval_sets)))),
            callbacks=callbacks,
            feature_options={"feature_name": feature_name, "categorical_feature": categorical_feature},
        )
        fit_estimator(self, raw_train, eval_sets, options, run_training_job)

    def _resolve_early_stopping(
        self, params: dict[str, Any], callbacks: list[Callable[..., None]]
    ) -> tuple[StoppingMode, list[Callable[..., None]]]:
        """Return the stopping mode, and the callbacks to train with."""
        round_counts = [callback.stopping_rounds for callback in callbacks if hasattr(callback, "stopping_rounds")]
        if "early_stopping_round" in params:
            round_counts.append(params["early_stopping_round"])
        if not round_counts and self._default_early_stopping_rounds:
            return "default", [*callbacks, lgb.early_stopping(self._default_early_stopping_rounds, verbose=False)]
        return "requested" if max(round_counts, default=0) > 0 else "off", callbacks

    def _run_training_job(
        self,
        job: TrainingJob,
        *,
        eval_names: list[str] | str | None,
        eval_metric: Any,
        eval_class_weights: dict[int, Any],
        callbacks: list[Callable[..., None]],
        feature_options: dict[str, Any],
    ) -> JobResult[lgb.Booster]:
        params = self._make_job_params(job, eval_metric)
        initial_model = cast(LightGBMModel | None, job.initial_model)
        options = self._make_training_options(job.target_encoder)
        config = resolve_config(params, options, initial_model, count_columns(job.train.y))
        is_cross_fit = job.splits is not None  # Its datasets are constructed before `lightgbm.train` is called.

        def create_dataset(rows: DataSplit, class_weight: Any, **options: Any) -> TrainingDataset[lgb.Dataset]:
            rows = self._apply_class_weight(rows, class_weight, job.target_encoder)
            binning_params = get_binning_params(params) if is_cross_fit else {}
            return BACKEND.create_dataset(rows, binning_params, is_shared=config.is_shared, **options)

        def create_train_dataset(rows: DataSplit, /, **options: Any) -> TrainingDataset[lgb.Dataset]:
            X = rows.X if _is_dataframe(rows.X) else check_array(rows.X, **_ARRAY_CHECK_OPTIONS)
            return create_dataset(rows._replace(X=X), self.class_weight, **options | feature_options)

        def create_eval_dataset(index: int, reference: lgb.Dataset) -> TrainingDataset[lgb.Dataset]:
            rows = job.eval_sets[index]
            class_weight = self.class_weight if rows is job.train else eval_class_weights.get(index)
            return create_dataset(rows, class_weight, reference=reference if is_cross_fit else None)

        names = resolve_dataset_names(eval_names, [*(rows is job.train for rows in job.eval_sets), False])
        round_count = self._get_round_count()
        history: History = {}
        with open_training_data(
            BACKEND,
            job,
            create_train_dataset,
            create_eval_dataset,
            names,
            round_count,
            keeps_features=config.samples_rows,
        ) as data:
            booster, probabilities = run_training(
                config, data, round_count, [*callbacks, lgb.record_evaluation(history)]
            )
        setattr(booster, COLUMNS_ATTRIBUTE, get_column_names(job.train.X))
        return JobResult(booster, history, probabilities)

    def _get_native_params(self) -> dict[str, Any]:
        params = {
            name: value for name, value in self.get_params(deep=False).items() if name not in _ESTIMATOR_PARAMETERS
        }
        thread_count = resolve_aliases(params).get("num_threads")
        if thread_count is None:
            thread_count = joblib.cpu_count(only_physical_cores=True)
        elif thread_count < 0:
            thread_count = max(joblib.cpu_count() + 1 + thread_count, 1)
        return drop_params(params, "num_threads") | {"num_threads": thread_count}

    def _make_params(self, target_encoder: TargetEncoder, eval_metric: Any) -> dict[str, Any]:
        """Return the booster parameters that depend only on the classes."""
        params = self._get_native_params()
        if isinstance(random_state := params["random_state"], np.random.RandomState | np.random.Generator):
            draw = random_state.integers if isinstance(random_state, np.random.Generator) else random_state.randint
            params["random_state"] = int(draw(2**31 - 1))
        if (class_count := len(target_encoder.labels)) > 2:
            params = drop_params(params, "num_class") | {"num_class": class_count}
        requested_metrics = flatten_metrics([eval_metric, resolve_aliases(params).get("metric", "log")])
        metrics = [self._convert_metric(metric, target_encoder) for metric in requested_metrics]
        return params | {"metric": sorted(metrics, key=callable)}  # As in the parent, functions come last.

    def _make_job_params(self, job: TrainingJob, eval_metric: Any) -> dict[str, Any]:
        """Return all booster parameters, including those that depend on the training rows."""
        params = self._make_params(job.target_encoder, eval_metric)
        return drop_params(params, "num_class") if job.is_multi_label else params

    def _get_round_count(self) -> int:
        return self.n_estimators

    def _apply_class_weight(self, rows: DataSplit, class_weight: Any, target_encoder: TargetEncoder) -> DataSplit:
        return rows

    def _convert_metric(self, metric: Any, target_encoder: TargetEncoder) -> Any:
        return convert_metric(metric, target_encoder, _call_metric)

    def _set_fitted_state(self, booster: lgb.Booster, history: History, target_encoder: TargetEncoder) -> None:
        super()._set_fitted_state(booster, history, target_encoder)
        self.stock_ = booster
        self.history_ = history
        self.fitted_ = True

    def _predict_with_booster(self, X: Any, *arguments: Any, **options: Any) -> Any:
        """Return the result of `Booster.predict`, with columns by class index."""
        return self._predict_validated(self._validate_features(X), *arguments, **options)

    def _validate_features(self, X: Any) -> Any:
        check_is_fitted(self)
        X = self._encode_features(X)
        return X if _is_dataframe(X) else validate_data(self, X, reset=False, **_ARRAY_CHECK_OPTIONS)

    def _predict_validated(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        **kwargs: Any,
    ) -> Any:
        booster = self.stock_
        X = select_features(X, booster) if _is_dataframe(X) else X
        params = self._get_native_params()
        options = {name: value for name, value in params.items() if name.startswith(_PREDICT_PARAMETER_PREFIXES)}
        if "num_threads" in resolve_aliases(kwargs):
            del options["num_threads"]
        options |= kwargs
        needs_booster = start_iteration or pred_leaf or pred_contrib or any("early_stop" in name for name in options)
        if self.trees != "per_class" and not needs_booster and not options.get("validate_features"):
            predictor = get_shared_tree_predictor(booster, X.shape[0])
            if predictor and predictor.can_predict(X):
                round_count = booster.best_iteration if num_iteration is None else num_iteration
                thread_count = resolve_thread_count(resolve_aliases(options)["num_threads"] or 0)
                return predictor.predict(X, round_count, raw_score, thread_count)
        return booster.predict(X, start_iteration, num_iteration, raw_score, pred_leaf, pred_contrib, **options)


def collect_lightgbm_eval_sets(
    eval_set: Any, eval_X: Any, eval_y: Any, eval_sample_weight: Any, eval_init_score: Any, eval_exposure: Any = None
) -> list[DataSplit]:
    if eval_X is not None or eval_y is not None:
        if eval_set is not None or eval_X is None or eval_y is None:
            raise ValueError("pass either eval_set, or both eval_X and eval_y")
        eval_set = list(zip(eval_X, eval_y, strict=True)) if isinstance(eval_X, tuple) else [(eval_X, eval_y)]
    return collect_eval_sets(eval_set, eval_sample_weight, eval_init_score, eval_exposure)


def _is_dataframe(X: Any) -> bool:
    return hasattr(type(X), "columns")


def _call_metric(metric: Callable[..., Any], y: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None) -> Any:
    """As in the parent, pass as many of (y, prediction, weight, query groups) as `metric` has parameters."""
    return metric(*(y, prediction, weight, None)[: len(inspect.signature(metric).parameters)])
