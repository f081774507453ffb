"""scikit-learn scorers for the rules and the CRPS."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import UNCHANGED, MetadataRequest

from boostproper import validation
from boostproper.distributions.forecast import Forecast
from boostproper.rules import registry
from boostproper.rules.base import Rule, compute_weighted_mean
from boostproper.rules.clipping import clip_probabilities
from boostproper.tasks.label_encoder import (
    LabelEncoder,
    count_soft_classes,
    find_classes,
    fit_label_encoder,
    has_several_columns,
    is_text,
    to_label_matrix,
)


class SampleWeightRoutingMixin:
    """Implements scikit-learn's metadata routing for `sample_weight`."""

    weight_request: bool | str | None = True

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether, or under which alias, metadata routing passes `sample_weight`, and return the scorer."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """scikit-learn calls this on each scorer in multi-metric scoring."""
        return True


@dataclass(unsafe_hash=True)
class CrpsScorer(SampleWeightRoutingMixin):
    """Returns the negated mean CRPS of an estimator that has `predict_distribution`."""

    exposure_request = True

    def set_score_request(self, *, sample_weight: Any = UNCHANGED, exposure: Any = UNCHANGED) -> Self:
        """Set whether, or under which alias, metadata routing passes each argument, and return the scorer."""
        self.exposure_request = self.exposure_request if exposure == UNCHANGED else exposure
        return self if sample_weight == UNCHANGED else super().set_score_request(sample_weight=sample_weight)

    def get_metadata_routing(self) -> MetadataRequest:
        request = super().get_metadata_routing()
        request.score.add_request(param="exposure", alias=self.exposure_request)
        return request

    def __call__(
        self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, exposure: Any = None
    ) -> float:
        validation.check_consistent_index(features=X, labels=y, weights=sample_weight, exposures=exposure)
        # An exposure above the training range must not fail a fold. The CRPS includes the error of the truncation.
        options = {} if exposure is None else {"exposure": exposure, "truncate": True}
        losses = _predict_distribution(estimator, X, **options).crps(y)
        return -compute_weighted_mean(losses, validation.validate_weights(sample_weight, len(losses)))


@dataclass(unsafe_hash=True)
class Scorer(SampleWeightRoutingMixin):
    """Returns the negated mean loss. It reads the estimator's `classes_`, so `y` need not contain every class."""

    rule: Rule
    pos_label: Any = None

    def __call__(self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        validation.check_consistent_index(features=X, labels=y, weights=sample_weight)
        if not hasattr(estimator, "predict_proba") and is_regressor(estimator):
            raise ValueError(
                f'rule={self.rule} requires a classifier, since bins differ between models: score a regressor by "crps"'
            )
        if has_several_columns(y) and not count_soft_classes(y) and not _has_one_class_per_row(estimator, y):
            return -self._score_multilabel(
                estimator.predict_proba(X), to_label_matrix(y, self.pos_label), sample_weight
            )
        classes = np.asarray(estimator.classes_)
        # Includes the parameters of pipeline steps.
        params = estimator.get_params() if hasattr(estimator, "get_params") else {}
        pos_labels = [self.pos_label, *(value for name, value in params.items() if name.split("__")[-1] == "pos_label")]
        pos_label = next((label for label in pos_labels if label is not None), None)
        p = np.asarray(estimator.predict_proba(X))
        if len(unseen := _find_unseen_classes(y, classes)):  # Unseen classes have probability 0.
            classes = np.append(classes, unseen)
            p = np.pad(p, [(0, 0), (0, len(unseen))])
            pos_label = None
        label_encoder = fit_label_encoder(y, [self.rule], pos_label, classes)
        p = p[:, LabelEncoder(classes).encode(label_encoder.labels)]
        return -self.rule.score(label_encoder.encode_targets(y), clip_probabilities(self.rule, p), sample_weight)

    def _score_multilabel(
        self, p: np.ndarray | list[np.ndarray], y: np.ndarray, sample_weight: ArrayLike | None
    ) -> float:
        """Return the mean loss over the labels. `p` is an (n, L) array, or a list of L arrays of shape (n, 2)."""
        p = np.column_stack([columns[:, 1] for columns in p]) if isinstance(p, list) else np.asarray(p)
        if p.shape != y.shape:
            raise ValueError(f"y is multi-label with shape {y.shape}, but the forecasts have shape {p.shape}")
        scores = [
            self.rule.score(label_column, clip_probabilities(self.rule, forecast_column), sample_weight)
            for label_column, forecast_column in zip(y.T, p.T, strict=True)
        ]
        return float(np.mean(scores))


def _find_unseen_classes(y: Any, classes: np.ndarray) -> np.ndarray:
    """Return the labels in `y` that are not in `classes`.

    The result is empty if their types differ, or if `y` has several labels and none is in `classes`. `LabelEncoder`
    reports those cases as errors.
    """
    if (
        count_soft_classes(y)
        or has_several_columns(y)
        or is_text(labels := find_classes(y, min_class_count=1)) != is_text(classes)
    ):
        return classes[:0]
    unseen = labels[~np.isin(labels, classes)]
    return classes[:0] if len(unseen) == len(labels) > 1 else unseen


def _predict_distribution(estimator: Any, X: Any, **options: Any) -> Forecast:
    """Call `predict_distribution`, unwrapping pipelines and search estimators, which do not forward it."""
    if hasattr(estimator, "predict_distribution"):
        return estimator.predict_distribution(X, **options)
    if isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return _predict_distribution(estimator[-1], X, **options)
    if hasattr(estimator, "best_estimator_"):
        return _predict_distribution(estimator.best_estimator_, X, **options)
    raise TypeError(f"the CRPS requires an estimator with predict_distribution, got {type(estimator).__name__}")


def _has_one_class_per_row(estimator: Any, y: Any) -> bool:
    """Return whether a 0/1 matrix `y` has multiclass soft labels. Multi-label estimators have only two `labels_`."""
    return hasattr(estimator, "labels_") and len(estimator.labels_) == np.shape(y)[1] > 2


def scorer(rule: registry.RuleLike, pos_label: Any = None) -> Scorer | CrpsScorer:
    """Create a scorer for the `scoring` parameter of scikit-learn.

    Parameters
    ----------
    rule : str or Rule
        A rule for classifiers, or "crps" for regressors.
    pos_label : object, optional
        The positive class of an asymmetric rule. The default is the estimator's `pos_label`.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None)` returns the negated mean loss, so higher is better. The CRPS
        scorer also takes `exposure`.
    """
    return CrpsScorer() if registry.is_crps(rule) else Scorer(registry.rule(rule), pos_label)
