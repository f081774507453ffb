"""`XGBClassifier` under a proper rule."""

import json
from typing import Any, ClassVar

import numpy as np
import xgboost as xgb

from boostproper._migrations import migrate_classifier_state
from boostproper.estimators.base import FIT_METADATA_REQUEST
from boostproper.estimators.classifier import ProperClassifierMixin
from boostproper.estimators.docstrings import expand_docstring
from boostproper.estimators.job import History, TargetEncoder
from boostproper.estimators.xgboost.base import XGBoostMixin
from boostproper.estimators.xgboost.native import create_native_classifier
from boostproper.rules.registry import RuleLike
from boostproper.tasks.label_encoder import LabelEncoder
from boostproper.xgboost.model import CLASSES_ATTRIBUTE, convert_features


class XGBoostClassifierMixin(ProperClassifierMixin, XGBoostMixin):
    """Converts between the booster's class indices and the caller's labels. The Dask classifier uses it too."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate_classifier_state(state))

    def _set_fitted_state(self, booster: xgb.Booster, history: History, target_encoder: TargetEncoder) -> None:
        super()._set_fitted_state(booster, history, target_encoder)
        self.n_classes_ = len(target_encoder.labels)

    def load_model(self, fname: Any) -> None:
        """Load a model, with its labels, rule name and `trees`, from the path or buffer `fname`."""
        super().load_model(fname)
        booster = self.get_booster()
        labels = json.loads(booster.attr(CLASSES_ATTRIBUTE) or "null") or list(range(self.n_classes_))
        self._set_fitted_state(booster, {}, LabelEncoder(np.array(labels)))
        self.pos_label = labels[1] if len(labels) == 2 and (labels != sorted(labels) or self.pos_label) else None

    @expand_docstring
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
    ) -> Any:
        """Predict class labels.

        Parameters
        ----------
        {X_parameter}
        output_margin : bool, default=False
            Whether to return margins instead.
        {base_margin_parameter}
        {xgboost_predict_parameters}

        {returns_labels}
        """
        label_encoder = self._label_encoder
        prediction = super().predict(
            convert_features(self._encode_features(X)),
            output_margin=output_margin,
            validate_features=validate_features,
            base_margin=label_encoder.from_sorted(base_margin),
            iteration_range=iteration_range,
        )
        return label_encoder.to_sorted(prediction) if output_margin else self._decode_labels(prediction)

    def _decode_labels(self, class_indices: Any) -> Any:
        return self.labels_[class_indices.astype(int, copy=False)]  # Multi-label predictions are floats.

    @expand_docstring
    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Any = None
    ) -> Any:
        """Predict class probabilities.

        Parameters
        ----------
        {X_parameter}
        {base_margin_parameter}
        {xgboost_predict_parameters}

        {returns_probabilities}
        """
        label_encoder = self._label_encoder
        X = convert_features(self._encode_features(X))
        base_margin = label_encoder.from_sorted(base_margin)
        probabilities = super().predict_proba(X, validate_features, base_margin, iteration_range)
        return label_encoder.to_sorted(probabilities)

    def to_native(self) -> xgb.XGBClassifier:
        """Return a fitted `XGBClassifier` with the same probabilities, which loads without boostproper.

        Returns
        -------
        xgboost.XGBClassifier
            An independent copy with the parent's parameters, except callbacks and metrics that are not built in. Its
            `predict` returns indices into this estimator's `classes_`, because `XGBClassifier` has no other labels.
            Its Booster's attribute "classes" holds the labels as JSON.

        Raises
        ------
        ValueError
            If the model is from `compare` and `coding_` changes the values of a column, or a name that XGBoost rejects.
        """
        return create_native_classifier(self)


@expand_docstring
class ProperXGBClassifier(XGBoostClassifierMixin, xgb.XGBClassifier):
    """`XGBClassifier` trained on a proper scoring rule, with any class labels.

    It accepts all of the parent's parameters and fit arguments, soft labels and multi-label targets.

    Parameters
    ----------
    {rule_parameter}
    {classifier_trees_parameter}
    {row_sampling_parameter}
    {classifier_stop_on_parameter}
    {validation_parameters}
    {pos_label_parameter}
    {parent_parameters}

    Attributes
    ----------
    {label_attributes}
    {classifier_validation_attributes}
    """

    __metadata_request__fit: ClassVar = FIT_METADATA_REQUEST

    def __init__(
        self,
        *,
        rule: RuleLike = "log",
        trees: str = "per_class",
        row_sampling: str | None = None,
        stop_on: Any = None,
        calibrate: bool = False,
        cv: Any = None,
        ensemble: bool | str = "auto",
        validation_fraction: float | None = None,
        pos_label: Any = None,
        progress: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self.rule = rule
        self.trees = trees
        self.row_sampling = row_sampling
        self.stop_on = stop_on
        self.pos_label = pos_label
        self.calibrate = calibrate
        self.validation_fraction = validation_fraction
        self.cv = cv
        self.ensemble = ensemble
        self.progress = progress
        super().__init__(**kwargs)
