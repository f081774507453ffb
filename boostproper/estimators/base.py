"""The parameters, fitted state and extension points that all estimators share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from boostproper.data.split import DataSplit
from boostproper.distributions.bins import Bins
from boostproper.distributions.crps import make_binned_rule
from boostproper.estimators.job import FitOptions, History, TargetEncoder, TrainingJob
from boostproper.rules import registry
from boostproper.training.backend import Backend
from boostproper.training.config import OUT_OF_FOLD_ATTRIBUTES, TrainingOptions

if TYPE_CHECKING:  # It imports pandas, which is optional.
    from boostproper.data.feature_encoder import FeatureEncoder

# Like scikit-learn's group splitters, `fit` requests `groups` by default: ignoring them would leak labels across folds.
FIT_METADATA_REQUEST = {"groups": True}

type SplitEncoder = Callable[[DataSplit], DataSplit]


class EstimatorMixin:
    """Base of the task mixins (classifier, regressor) and of the booster mixins (XGBoost, LightGBM).

    An estimator combines one of each in a single class, since the boosters' `get_params` skips only one base class.
    """

    rule: registry.RuleLike
    trees: str = "per_class"
    row_sampling: str | None = None  # The pickles of earlier releases lack this attribute.
    stop_on: Any = None
    random_state: Any
    # Only `fit_estimator` reads these. The Dask estimators do not have them.
    calibrate: bool
    cv: Any
    ensemble: bool | str
    validation_fraction: float | None
    progress: bool | None

    coding_: FeatureEncoder | None = None  # Set on the model of a comparison, which encodes its features.

    _backend: ClassVar[Backend]
    _default_early_stopping_rounds: ClassVar[int | None] = None  # Applies if the caller configures no early stopping.

    def _fit_target_encoder(self, train: DataSplit, options: FitOptions) -> tuple[TargetEncoder, SplitEncoder]:
        """Return the encoder of `train.y`, and a function that encodes the labels and base margins of any split."""
        raise NotImplementedError

    def _get_splitter_labels(self, y: Any, encoded_y: np.ndarray) -> Any:
        """Return the labels to pass to a `cv` splitter."""
        return y

    def _set_out_of_fold_predictions(self, probabilities: np.ndarray, job: TrainingJob) -> None:
        raise NotImplementedError

    def _set_fitted_state(self, booster: Any, history: History, target_encoder: TargetEncoder) -> None:
        for name in (*OUT_OF_FOLD_ATTRIBUTES, "coding_"):  # Only some fits set these, so they could be stale.
            vars(self).pop(name, None)

    def _encode_features(self, X: Any) -> Any:
        return X if self.coding_ is None else self.coding_(X)

    def _make_training_options(self, target_encoder: TargetEncoder) -> TrainingOptions:
        rule = self.rule
        stop_on = self.stop_on
        bins = target_encoder if isinstance(target_encoder, Bins) else None
        if bins is not None:
            rule = make_binned_rule(bins) if registry.is_crps(rule) else rule
            stop_on = stop_on or "crps"
        stop_on = self._convert_metric(stop_on, target_encoder)
        return TrainingOptions(rule, self.trees, stop_on, self.calibrate, bins=bins, row_sampling=self.row_sampling)

    def _convert_metric(self, metric: Any, target_encoder: TargetEncoder) -> Any:
        raise NotImplementedError
