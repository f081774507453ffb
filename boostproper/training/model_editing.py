"""The booster-independent implementation of `calibrate`, `shift_prior`, `finalize` and `merge`."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.calibration.segment_offsets import calibrate_segments
from boostproper.calibration.segment_tree import Segments
from boostproper.calibration.temperature import create_calibrator
from boostproper.calibration.transform import AffineTransform
from boostproper.data.provenance import RowSample, contains_training_rows, join_checksums
from boostproper.data.split import DataSplit
from boostproper.distributions.bins import validate_target_values
from boostproper.distributions.exposure import encode_exposure
from boostproper.metrics.losses import compute_mean_loss
from boostproper.objectives.callables import Objective
from boostproper.rules.builtin import Brier
from boostproper.rules.links import LinearLink
from boostproper.tasks.label_encoder import (
    LabelEncoder,
    encode_forecast_labels,
    get_declared_order,
    is_text,
    to_label_matrix,
)
from boostproper.tasks.targets import Targets
from boostproper.training.backend import Backend
from boostproper.training.config import OUT_OF_FOLD_ATTRIBUTES
from boostproper.training.model import Model
from boostproper.training.segment_feature import SegmentFeature

SEEN_ROWS_MESSAGE = (
    "X contains rows that the model was trained on, or copies of them, and calibrating on those would make it "
    "overconfident: pass held-out rows, or fit an estimator with calibrate=True"
)


def finalize(model: Model, obj: Objective) -> Any:
    if not isinstance(obj.link, LinearLink):
        raise ValueError(
            f"the link of {obj.rule} is not linear, so it cannot be folded into the leaves. The model predicts "
            f"margins: obj.link.inverse(margins{' + obj.start' * bool(obj.start)}) gives their probabilities. "
            "For a native model that predicts probabilities, train without link="
        )
    slope = 1.0 if model.is_finalized else obj.link.slope
    omitted_margin = np.array(obj.start if obj.start and not model.is_finalized else 0.0)
    return model.apply_transform(AffineTransform(slope, (slope - 1) * model.initial_margin + slope * omitted_margin))


def calibrate(model: Model, split: DataSplit, pos_label: Any, by_class: bool, by: SegmentFeature | None = None) -> Any:
    model.require_probabilities()
    validation.check_consistent_index(features=split.X, labels=split.y, weights=split.weight, margins=split.base_margin)
    targets = Targets(_encode_labels(model, split.y, pos_label), split.weight, model.task)
    base_margin = None
    if split.base_margin is not None:
        base_margin = _order_by_class_index(model, targets.validate_predictions(split.base_margin))
    feature_encoder = getattr(model.estimator, "coding_", None)
    X = split.X if feature_encoder is None else feature_encoder(split.X)
    offset = model.bins.exposure_offset if model.bins else None
    if offset or split.exposure is not None:
        if base_margin is not None:
            raise ValueError("exposure and base margins are mutually exclusive, since the exposure sets the latter")
        validation.check_consistent_index(labels=split.y, exposures=split.exposure)
        X, base_margin, _ = encode_exposure(offset, X, split.exposure, is_clipped=False)
    X = model.select_features(X)
    if contains_training_rows(model.checksums, partial(RowSample.from_rows, X, targets.label)):
        raise ValueError(SEEN_ROWS_MESSAGE)
    segments = None if by is None else Segments(by.read_values(X), by.is_categorical, model.task.columns)
    margin = model.predict_margins(X, base_margin)
    if model.label_encoder is None and model.task.classes > 2 and is_text(np.asarray(split.y)):
        # The model records no labels. They were encoded in the declared order, but an estimator would have sorted them.
        sorted_encoder = LabelEncoder(np.sort(get_declared_order(split.y)))
        sorted_targets = Targets(sorted_encoder.encode(split.y), split.weight, model.task)
        if compute_mean_loss(Brier(), sorted_targets, margin) < compute_mean_loss(Brier(), targets, margin):
            raise ValueError(
                f"the model's columns fit y better in sorted order, {sorted_encoder.labels.tolist()}, than in its "
                "declared order: pass class indices as y"
            )
    if by is None or segments is None:
        calibrator = create_calibrator(targets, base_margin, model.initial_margin, bins=model.bins)
        return _transform_model(model, calibrator.fit(margin, by_class))
    transform, offsets = calibrate_segments(
        targets, margin, segments.indices, base_margin, model.initial_margin, model.bins, by_class
    )
    booster = model.apply_transform(transform)
    return _wrap_booster(model, by.add_tree(booster, segments.create_tree(offsets)) if offsets.any() else booster)


def shift_prior(model: Model, odds_ratio: ArrayLike) -> Any:
    model.require_probabilities()
    ratio = np.atleast_1d(validation.to_numeric_array(odds_ratio, "odds_ratio"))
    class_count = model.task.classes
    validation.raise_if_any(~((ratio > 0) & (ratio < np.inf)), ratio, "odds_ratio must be positive and finite")
    if model.task.is_multi_label:
        if ratio.shape not in ((1,), (model.task.columns,)):
            raise ValueError(f"odds_ratio needs one factor, or one for each of {model.task.outcomes}, got {ratio.size}")
        return _transform_model(model, AffineTransform(1.0, np.log(ratio) + np.zeros(model.task.columns)))
    ratio = np.append(1, ratio) if (ratio.size, class_count) == (1, 2) else _order_by_class_index(model, ratio[None])[0]
    if ratio.shape != (class_count,):
        raise ValueError(f"odds_ratio needs one factor for each of {class_count} classes, got {ratio.size}")
    return _transform_model(model, AffineTransform(1.0, model.task.to_margins(ratio)))


def merge(backend: Backend, boosters: Iterable[Any], weights: ArrayLike | None) -> Any:
    if not isinstance(boosters, Iterable) or hasattr(boosters, "predict"):
        raise TypeError(f"boosters must be a list of models, got {type(boosters).__name__}")
    if not (models := list(map(backend.read_model, boosters))):
        raise ValueError("boosters is empty: there are no models to merge")
    if weights is not None and np.shape(weights) != (len(models),):
        raise ValueError(f"there are {len(models)} models, but weights of shape {np.shape(weights)}")
    model_weights = validation.validate_weights(weights, len(models))
    if model_weights is None:
        model_weights = np.ones(len(models))
    _check_compatible(models)
    label_encoder = next((model.label_encoder for model in models if model.label_encoder), None)
    models = [model for model, weight in zip(models, model_weights, strict=True) if weight]
    model_weights = model_weights[model_weights > 0] / model_weights.max()  # So that the sum cannot overflow.
    first_model = models[0]
    first_model.label_encoder = label_encoder
    column_weights = np.outer(model_weights / model_weights.sum(), np.ones(first_model.task.columns))
    booster = backend.average_models(models, column_weights)
    backend.set_checksums(booster, join_checksums(*(model.checksums for model in models)))
    return booster if any(model.estimator is None for model in models) else _wrap_booster(first_model, booster)


def _check_compatible(models: Sequence[Model]) -> None:
    """Compare each property with its value in the first model that records it."""
    first_values: dict[str, tuple[int, object]] = {}
    for index, model in enumerate(models):
        optional_properties = {
            "classes": model.label_encoder and model.label_encoder.labels.tolist(),
            "coding of features": getattr(model.estimator, "coding_", None),
        }
        properties = model.signature | {name: value for name, value in optional_properties.items() if value}
        for name, value in properties.items():
            first_index, expected = first_values.setdefault(name, (index, value))
            if value != expected:
                difference = _format_difference(expected, value)
                raise ValueError(f"models {first_index} and {index} differ in their {name}: {difference}")


def _format_difference(expected: object, actual: object) -> str:
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual) > 10:
        index = next(index for index in range(len(expected)) if expected[index] != actual[index])
        return f"{_format_difference(expected[index], actual[index])} at index {index}"
    return f"{expected!r:.200} and {actual!r:.200}"


def _transform_model(model: Model, transform: AffineTransform) -> Any:
    return _wrap_booster(model, model.apply_transform(transform))


def _wrap_booster(model: Model, booster: Any) -> Any:
    if model.estimator is None:
        return booster
    estimator = model.wrap_in_estimator(booster)
    for name in OUT_OF_FOLD_ATTRIBUTES:  # They describe the original model.
        vars(estimator).pop(name, None)
    return estimator


def _order_by_class_index(model: Model, columns: np.ndarray) -> np.ndarray:
    """Reorder an estimator's columns from `classes_` order to class index order. A Booster's are unchanged."""
    return model.label_encoder.from_sorted(columns) if model.label_encoder and model.estimator is not None else columns


def _encode_labels(model: Model, y: Any, pos_label: Any) -> Any:
    """Convert `y` to the class indices, bin indices or label matrix that `model` predicts."""
    if y is None:
        raise ValueError("labels are missing: y is None")
    if model.bins:
        return model.bins.encode(validate_target_values(y))
    if model.task.is_multi_label:
        return to_label_matrix(y, pos_label, is_soft=True)
    class_count = model.task.classes
    values = np.asarray(y)
    if encoder := model.label_encoder:
        model_labels = encoder.labels.tolist()
        labels_are_indices = np.array_equal(encoder.labels, np.arange(class_count))
        is_other_label = pos_label is not None and [pos_label] != model_labels[1:]
        if is_other_label and (pos_label in model_labels or not labels_are_indices):
            raise ValueError(f"pos_label={pos_label!r} contradicts the model's class order, {model_labels}")
        if not labels_are_indices:
            # Numbers that are not among the labels are class indices, except for an estimator with numeric labels.
            may_be_indices = not is_text(values) and (is_text(encoder.labels) or model.estimator is None)
            if may_be_indices and not set(np.unique(values).tolist()) <= set(model_labels):
                return y
            return encoder.encode_targets(y)
    if pos_label is not None or (class_count == 2 and is_text(values)):
        return encode_forecast_labels(y, np.empty(0), (), pos_label)[1]
    if len(declared_order := get_declared_order(y)) == class_count and is_text(values):
        return LabelEncoder(np.array(declared_order)).encode(y)
    if is_text(values):
        raise ValueError(f"the model does not record which class {values.flat[0]!r} is: pass class indices as y")
    return y
