"""`XGBRegressor` for predictive distributions."""

import copy
from typing import Any, ClassVar, Self, cast

import numpy as np
import xgboost as xgb
from sklearn.utils.validation import check_is_fitted

from boostproper.data.split import DataSplit
from boostproper.device_arrays import to_host
from boostproper.distributions.bins import Bins
from boostproper.distributions.crps import BINNED_CRPS_NAME
from boostproper.distributions.exposure import encode_exposure
from boostproper.distributions.exposure_fitting import PILOT_PARAMS, PILOT_ROUNDS
from boostproper.distributions.forecast import Forecast
from boostproper.estimators.base import FIT_METADATA_REQUEST
from boostproper.estimators.docstrings import expand_docstring
from boostproper.estimators.eval_sets import collect_eval_sets
from boostproper.estimators.job import TrainingJob
from boostproper.estimators.regressor import (
    DEFAULT_N_ESTIMATORS,
    EXPOSURE_REQUEST,
    NO_BINS_MESSAGE,
    ProperRegressorMixin,
    needs_higher_l2,
    reject_base_margin,
    reject_point_prediction_params,
)
from boostproper.estimators.xgboost.base import XGBoostMixin
from boostproper.rules.registry import RuleLike
from boostproper.xgboost.model import convert_features, read_bins

_SMALL_DATA_L2 = 5.0


class XGBoostRegressorMixin(ProperRegressorMixin, XGBoostMixin):
    """Combines the two mixins, since XGBoost's `get_params` skips only one base class."""


@expand_docstring
class ProperXGBRegressor(XGBoostRegressorMixin, xgb.XGBRegressor):
    """`XGBRegressor` that predicts a distribution: a softmax over ordered bins of the target.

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
        objective: None = None,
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
        super().__init__(objective=objective, **kwargs)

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
        exposure: Any = None,
        exposure_eval_set: Any = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        {X_parameter}
        {y_parameter}
        {xgboost_fit_parameters}
        {groups_parameter}
        {fit_exposure_parameter}
        exposure_eval_set : list of array-like, optional
            The exposure of each evaluation set. It is required with `exposure`.

        {returns_self}
        """
        train = DataSplit(X, y, sample_weight, base_margin, exposure=exposure)
        eval_sets = collect_eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set, exposure_eval_set)
        self._fit_estimator(train, eval_sets, verbose, xgb_model, feature_weights, groups)
        return self

    @expand_docstring
    def predict_distribution(
        self,
        X: Any,
        *,
        exposure: Any = None,
        truncate: bool = False,
        validate_features: bool = True,
        iteration_range: Any = None,
    ) -> Forecast:
        """Predict the distribution of the target.

        Parameters
        ----------
        {X_parameter}
        {predict_exposure_parameter}
        {truncate_parameter}
        {xgboost_predict_parameters}

        {returns_forecast}
        """
        return self._predict_forecast(
            X, exposure, truncate, validate_features=validate_features, iteration_range=iteration_range
        )

    @expand_docstring
    def predict(
        self,
        X: Any,
        *,
        exposure: Any = None,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: None = None,
        iteration_range: Any = None,
    ) -> np.ndarray:
        """Predict the mean of the target.

        Parameters
        ----------
        {X_parameter}
        {predict_exposure_parameter}
        output_margin : bool, default=False
            Whether to return margins instead.
        base_margin : None
            Not supported.
        {xgboost_predict_parameters}

        {returns_means}
        """
        reject_base_margin(base_margin)
        predict = self._predict_margins if output_margin else self._predict_means
        return predict(X, exposure, validate_features=validate_features, iteration_range=iteration_range)

    def apply(self, X: Any, iteration_range: Any = None, *, exposure: Any = None) -> np.ndarray:
        """Return each row's leaf in each tree, as `XGBModel.apply` does. `exposure` is as in `predict`."""
        X = encode_exposure(self._get_bins().exposure_offset, X, exposure).X
        return xgb.XGBModel.apply(self._match_feature_types(), X, iteration_range)

    def load_model(self, fname: Any) -> None:
        """Load a model that a regressor saved, with its bin edges, from the path or buffer `fname`."""
        if (bins := read_bins(xgb.Booster(model_file=fname))) is None:
            raise ValueError(f"the model {NO_BINS_MESSAGE}")
        super().load_model(fname)
        self._set_fitted_state(self.get_booster(), {}, bins)
        self.objective = self.base_score = None  # The parent reads these from the file, but a refit has other bins.
        self.feature_types = self.feature_types and self.feature_types[: self.n_features_in_]
        self.rule = "crps" if self.rule == BINNED_CRPS_NAME else self.rule

    def get_num_boosting_rounds(self) -> int:
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def get_xgb_params(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_xgb_params().items() if name != "n_bins"}

    def _get_bins(self) -> Bins:
        check_is_fitted(self)
        return cast(Bins, read_bins(self.get_booster()))  # `fit` and `load_model` guarantee that it has bins.

    def _run_poisson_pilot(self, rows: DataSplit) -> np.ndarray:
        options = {name: getattr(self, name) for name in ("missing", "enable_categorical", "feature_types")}
        X = convert_features(to_host(rows.X))
        matrix = xgb.DMatrix(X, rows.y, weight=rows.weight, nthread=self.n_jobs, **options)
        params = PILOT_PARAMS | {"objective": "count:poisson", "base_score": 1, "nthread": self.n_jobs}
        booster = xgb.Booster(params, [matrix])
        for round_index in range(PILOT_ROUNDS):
            booster.update(matrix, round_index)
        return booster.predict(matrix)

    def _match_feature_types(self) -> Self:
        """The parent gives `feature_types` to every matrix that it predicts, and they lack the exposure's."""
        if self.feature_types is None or not self._get_bins().exposure_offset:
            return self
        estimator = copy.copy(self)
        estimator.feature_types = self.get_booster().feature_types
        return estimator

    def _predict_bins(self, X: Any, base_margin: np.ndarray | None, is_margin: bool, **options: Any) -> np.ndarray:
        if base_margin is not None and X.shape[1] - 1 != self.n_features_in_:  # XGBoost would count the exposure.
            raise ValueError(f"X has {X.shape[1] - 1} features, but the model expects {self.n_features_in_}")
        prediction = xgb.XGBModel.predict(
            self._match_feature_types(),
            convert_features(X),
            output_margin=is_margin,
            base_margin=base_margin,
            **options,
        )
        return prediction.reshape(-1, len(self.bin_edges_) - 1)

    def _make_job_params(self, job: TrainingJob) -> dict[str, Any]:
        reject_point_prediction_params(self.monotone_constraints, objective=self.objective, base_score=self.base_score)
        params = super()._make_job_params(job)
        if needs_higher_l2(job.train) and self.reg_lambda is None and "lambda" not in params:
            params["reg_lambda"] = _SMALL_DATA_L2
        return params

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags
