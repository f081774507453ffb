"""The binning of a numeric target into ordered classes, which the regressors of both boosters share."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.metrics import r2_score
from sklearn.utils import check_consistent_length, column_or_1d

from boostproper import validation
from boostproper.data.split import DataSplit
from boostproper.distributions.binning import compute_bins
from boostproper.distributions.bins import Bins, validate_target_values
from boostproper.distributions.exposure import encode_exposure, validate_counts, validate_exposure
from boostproper.distributions.exposure_fitting import fit_exposure_offset
from boostproper.distributions.forecast import Forecast
from boostproper.estimators.base import EstimatorMixin, SplitEncoder
from boostproper.estimators.job import FitOptions, TrainingJob
from boostproper.tasks.label_encoder import has_several_columns
from boostproper.training.shared_trees.adapter import has_monotone_constraints

DEFAULT_N_ESTIMATORS = 2000
DEFAULT_EARLY_STOPPING_ROUNDS = 30
NO_BINS_MESSAGE = "has no bin edges: it must come from ProperXGBRegressor or ProperLGBMRegressor"
EXPOSURE_REQUEST = {"exposure": True}  # Requested by default, since omitting it would give wrong counts.
_SMALL_ROW_COUNT = 10_000


class ProperRegressorMixin(EstimatorMixin):
    n_bins: int
    oof_distribution_: Forecast

    _default_early_stopping_rounds: ClassVar[int | None] = DEFAULT_EARLY_STOPPING_ROUNDS

    @property
    def bin_edges_(self) -> np.ndarray:
        """Class k of the model is the bin from `bin_edges_[k]` to `bin_edges_[k + 1]`."""
        return self._get_bins().edges

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X. With exposure, the booster has one more feature."""
        return super().n_features_in_ - bool(self._get_bins().exposure_offset)  # type: ignore[misc]

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The column names of X."""
        return super().feature_names_in_[: self.n_features_in_]  # type: ignore[misc]

    @property
    def feature_importances_(self) -> np.ndarray:
        """As in the parent estimator, for the columns of X."""
        return super().feature_importances_[: self.n_features_in_]  # type: ignore[misc]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """Return the R² of `predict(X, exposure=exposure)`, as the parent estimator does."""
        return r2_score(y, self.predict(X, exposure=exposure), sample_weight=sample_weight)  # type: ignore[attr-defined]

    def _get_bins(self) -> Bins:
        """Read the bins from the fitted booster."""
        raise NotImplementedError

    def _run_poisson_pilot(self, rows: DataSplit) -> np.ndarray:
        """A `Pilot`. It bypasses the booster's `train`, so that experiment trackers do not log it."""
        raise NotImplementedError

    def _predict_bins(self, X: Any, base_margin: np.ndarray | None, is_margin: bool, **options: Any) -> np.ndarray:
        """Return the booster's margins or probabilities, of shape (n, K)."""
        raise NotImplementedError

    def _predict_means(self, X: Any, exposure: Any, **options: Any) -> np.ndarray:
        bins = self._get_bins()
        X, base_margin, ratio = encode_exposure(bins.exposure_offset, X, exposure)
        p = self._predict_bins(X, base_margin, is_margin=False, **options)
        # `Bins.mean` has a small absolute error, which could exceed the mean of a short exposure.
        return np.einsum("nk,k->n", p, bins.centers) * ratio if bins.exposure_offset else bins.mean(p)

    def _predict_margins(self, X: Any, exposure: Any, truncate: bool = True, **options: Any) -> np.ndarray:
        bins = self._get_bins()
        X, base_margin, ratio = encode_exposure(offset := bins.exposure_offset, X, exposure)
        margin = self._predict_bins(X, base_margin, is_margin=True, **options)
        return offset.extrapolate(margin, ratio, bins.centers, truncate) if offset else margin

    def _predict_forecast(self, X: Any, exposure: Any, truncate: bool, **options: Any) -> Forecast:
        bins = self._get_bins()
        if bins.exposure_offset is None and exposure is None:
            return Forecast(self._predict_bins(X, None, is_margin=False, **options), bins.edges)
        return Forecast(softmax(self._predict_margins(X, exposure, truncate, **options), axis=1), bins.edges)

    def _fit_target_encoder(self, train: DataSplit, options: FitOptions) -> tuple[Bins, SplitEncoder]:
        train_values = _validate_target(train.y)
        initial_bins = options.initial_model.bins if options.initial_model else None
        if options.initial_model and not initial_bins:
            raise ValueError(f"the model to continue {NO_BINS_MESSAGE}")
        if len(train_values) == 1:
            raise ValueError("y has 1 sample, and fitting a distribution requires at least 2")
        bins = initial_bins or self._fit_bins(train._replace(y=train_values))

        def encode_split(rows: DataSplit) -> DataSplit:
            reject_base_margin(rows.base_margin)
            values = train_values if rows is train else _validate_target(rows.y)
            if rows.exposure is not None:
                validate_counts(values)
                validation.check_consistent_index(labels=rows.y, exposures=rows.exposure)
            name = "exposure" if rows is train else "the exposure of an evaluation set"
            X, base_margin, _ = encode_exposure(bins.exposure_offset, rows.X, rows.exposure, name, is_clipped=False)
            return DataSplit(X, bins.encode(values), rows.weight, base_margin, values)

        return bins, encode_split

    def _fit_bins(self, train: DataSplit) -> Bins:
        weight = validation.validate_weights(train.weight, len(train.y))
        bins = compute_bins(train.y, weight, self.n_bins)
        if train.exposure is None:
            return bins
        check_consistent_length(train.X, train.y)
        validate_counts(train.y)
        rows = train._replace(weight=weight, exposure=validate_exposure(train.exposure, len(train.y)))
        return replace(bins, exposure_offset=fit_exposure_offset(bins, rows, self._run_poisson_pilot))

    def _set_out_of_fold_predictions(self, probabilities: np.ndarray, job: TrainingJob) -> None:
        self.oof_distribution_ = Forecast(probabilities, self.bin_edges_)


def needs_higher_l2(train: DataSplit) -> bool:
    """Whether `train` has so few rows that the booster's default `reg_lambda` gives intervals that are too narrow.

    On more rows, a higher `reg_lambda` takes up to twice the rounds, and changes the CRPS by under 1%.
    """
    return len(train.y) < _SMALL_ROW_COUNT


def reject_base_margin(base_margin: object) -> None:
    if base_margin is not None:
        raise ValueError(
            "a base margin cannot shift a softmax over bins. For an additive offset, subtract it from y. For counts "
            "with the offset log(exposure), pass exposure="
        )


def reject_point_prediction_params(monotone_constraints: object, **params: object) -> None:
    """Raise if a parameter that applies only to a scalar prediction is set."""
    if has_monotone_constraints(monotone_constraints):
        raise ValueError(
            f"monotone_constraints={monotone_constraints!r:.80} would constrain each bin's margin, and not the "
            "target: leave it out"
        )
    for name, value in params.items():
        if value is not None:
            raise ValueError(f"{name}={value!r:.80} has no meaning for a whole distribution: leave it out")


def _validate_target(y: Any) -> np.ndarray:
    return validate_target_values(y if has_several_columns(y) else column_or_1d(np.asarray(y), warn=True))
