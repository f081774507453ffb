"""`LGBMRegressor` for predictive distributions."""

from pathlib import Path
from typing import Any, ClassVar, Self, cast

import lightgbm as lgb
import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from boostproper.aliases import resolve_aliases
from boostproper.atomic_write import write_atomically
from boostproper.data.split import DataSplit
from boostproper.distributions.bins import Bins, parse_bins
from boostproper.distributions.exposure import EXPOSURE_FEATURE, encode_exposure
from boostproper.distributions.exposure_fitting import PILOT_PARAMS, PILOT_ROUNDS
from boostproper.distributions.forecast import Forecast
from boostproper.estimators.base import FIT_METADATA_REQUEST
from boostproper.estimators.docstrings import expand_docstring
from boostproper.estimators.job import TrainingJob
from boostproper.estimators.lightgbm.base import LightGBMMixin, collect_lightgbm_eval_sets, make_fitted_property
from boostproper.estimators.regressor import (
    DEFAULT_N_ESTIMATORS,
    EXPOSURE_REQUEST,
    NO_BINS_MESSAGE,
    ProperRegressorMixin,
    needs_higher_l2,
    reject_point_prediction_params,
)
from boostproper.lightgbm.model import EDGES_PARAMETER, OBJECTIVES, LightGBMModel
from boostproper.rules.registry import RuleLike
from boostproper.validation import convert_to_pandas


class LightGBMRegressorMixin(ProperRegressorMixin, LightGBMMixin):  # type: ignore[override]
    """Combines the two mixins, since LightGBM's `get_params` skips only one base class."""


@expand_docstring
class ProperLGBMRegressor(LightGBMRegressorMixin, lgb.LGBMRegressor):  # type: ignore[override]
    """`LGBMRegressor` that predicts a distribution: a softmax over ordered bins of the target.

    By default it stops after 30 rounds without improvement on validation rows, and trains at most `n_estimators`
    (2000) rounds. `early_stopping_rounds=0` trains all of them.

    Parameters
    ----------
    {regressor_parameters}
    {row_sampling_parameter}
    {validation_parameters}
    {parent_parameters}

    Attributes
    ----------
    {regressor_attributes}
    """

    @property
    def feature_name_(self) -> list[str]:
        """As in `LGBMModel`."""
        return super().feature_name_[: self.n_features_in_]

    n_features_ = make_fitted_property(lambda self: self.n_features_in_)
    objective_ = make_fitted_property(lambda self: OBJECTIVES["softmax"])

    __metadata_request__fit: ClassVar = FIT_METADATA_REQUEST | EXPOSURE_REQUEST
    __metadata_request__predict: ClassVar = EXPOSURE_REQUEST
    __metadata_request__score: ClassVar = EXPOSURE_REQUEST

    def __init__(
        self,
        *,
        n_bins: int = 64,
        rule: RuleLike = "log",
        trees: str = "ordered",
        row_sampling: str | None = None,
        stop_on: Any = None,
        calibrate: bool = False,
        cv: Any = None,
        ensemble: bool | str = "auto",
        validation_fraction: float | None = None,
        progress: bool | None = None,
        n_estimators: Any = None,
        reg_lambda: Any = None,
        **kwargs: Any,
    ) -> None:
        self.n_bins = n_bins
        self.rule = rule
        self.trees = trees
        self.row_sampling = row_sampling
        self.stop_on = stop_on
        self.calibrate = calibrate
        self.validation_fraction = validation_fraction
        self.cv = cv
        self.ensemble = ensemble
        self.progress = progress
        super().__init__(n_estimators=n_estimators, reg_lambda=reg_lambda, **kwargs)

    @expand_docstring
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        groups: Any = None,
        exposure: Any = None,
        eval_exposure: Any = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        {X_parameter}
        {y_parameter}
        {lightgbm_fit_parameters}
        {groups_parameter}
        {fit_exposure_parameter}
        eval_exposure : list of array-like, optional
            The exposure of each evaluation set. It is required with `exposure`.

        {returns_self}
        """
        if exposure is not None and feature_name != "auto":
            feature_name = [*feature_name, EXPOSURE_FEATURE]
        self._fit_estimator(
            DataSplit(X, y, sample_weight, init_score, exposure=exposure),
            collect_lightgbm_eval_sets(eval_set, eval_X, eval_y, eval_sample_weight, eval_init_score, eval_exposure),
            eval_names=eval_names,
            eval_metric=eval_metric,
            callbacks=callbacks,
            init_model=init_model,
            groups=groups,
            feature_name=feature_name,
            categorical_feature=categorical_feature,
        )
        return self

    @expand_docstring
    def predict_distribution(
        self, X: Any, *, exposure: Any = None, truncate: bool = False, num_iteration: int | None = None, **kwargs: Any
    ) -> Forecast:
        """Predict the distribution of the target.

        Parameters
        ----------
        {X_parameter}
        {predict_exposure_parameter}
        {truncate_parameter}
        num_iteration, **kwargs
            As in `LGBMModel.predict`.

        {returns_forecast}
        """
        return self._predict_forecast(
            self._validate_features(X), exposure, truncate, num_iteration=num_iteration, **kwargs
        )

    @expand_docstring
    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        *,
        exposure: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Predict the mean of the target. `pred_contrib` is not supported.

        Parameters
        ----------
        {X_parameter}
        {lightgbm_predict_parameters}
        {predict_exposure_parameter}

        {returns_means}
        """
        if pred_contrib:
            raise ValueError(
                "pred_contrib=True is not supported, since contributions sum to each bin's margin and not to the mean: "
                "call booster_.predict for them"
            )
        X = self._validate_features(X)
        kwargs.update(start_iteration=start_iteration, num_iteration=num_iteration, validate_features=validate_features)
        if pred_leaf:
            return self._predict_validated(
                encode_exposure(self._get_bins().exposure_offset, X, exposure).X, pred_leaf=True, **kwargs
            )
        return (self._predict_margins if raw_score else self._predict_means)(X, exposure, **kwargs)

    def save_model(self, filename: str | Path) -> None:
        """Write the model to `filename` in LightGBM's text format, with the bin edges in `label_gain`."""
        check_is_fitted(self)
        write_atomically(Path(filename), self.stock_.model_to_string().encode())

    def load_model(self, filename: str | Path) -> None:
        """Load a model that a regressor saved, with its bin edges, from `filename`."""
        booster = lgb.Booster(model_file=filename)
        if (bins := LightGBMModel(booster, 1).bins) is None:
            raise ValueError(f"the model {NO_BINS_MESSAGE}")
        self._set_fitted_state(booster, {}, bins)

    def _get_bins(self) -> Bins:
        check_is_fitted(self)
        return cast(Bins, parse_bins(self.stock_.params[EDGES_PARAMETER], self.stock_.num_model_per_iteration()))

    def _run_poisson_pilot(self, rows: DataSplit) -> np.ndarray:
        thread_count = self._get_native_params()["num_threads"]
        params = PILOT_PARAMS | {"objective": "poisson", "verbosity": -1, "num_threads": thread_count}
        X = convert_to_pandas(rows.X)
        booster = lgb.Booster(params, lgb.Dataset(X, rows.y, weight=rows.weight, params=params))
        for _ in range(PILOT_ROUNDS):
            booster.update()
        return np.asarray(booster.predict(X, num_threads=thread_count))

    def _predict_bins(self, X: Any, base_margin: np.ndarray | None, is_margin: bool, **options: Any) -> np.ndarray:
        if base_margin is None:
            return self._predict_validated(X, is_margin, **options)
        margin = self._predict_validated(X, True, **options)
        margin += base_margin
        return margin if is_margin else softmax(margin, axis=1)

    def _get_round_count(self) -> int:
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def _make_job_params(self, job: TrainingJob, eval_metric: Any) -> dict[str, Any]:
        params = super()._make_job_params(job, eval_metric)
        resolved = resolve_aliases(params)
        reject_point_prediction_params(
            resolved.get("monotone_constraints"), objective=resolved.get("objective"), class_weight=self.class_weight
        )
        if job.initial_model and job.train.base_margin is not None and self.trees == "per_class":
            raise ValueError(
                'init_model cannot continue with exposure and trees="per_class", because LightGBM would replace the '
                'exposure\'s initial scores with those of init_model: set trees="ordered" or "shared"'
            )
        del params["n_bins"]
        if needs_higher_l2(job.train) and "lambda_l2" not in resolved:
            weight = job.train.weight
            params["reg_lambda"] = 1.0 if weight is None else min(1.0, float(weight.mean()))
        if "verbosity" not in resolved:
            params["verbosity"] = -1  # On small data, each of hundreds of trees would log a warning.
        return params | {EDGES_PARAMETER: cast(Bins, job.target_encoder).to_list()}
