"""The label handling that the classifiers of both boosters share."""

from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from boostproper import validation
from boostproper.data.split import DataSplit
from boostproper.data.splitting import to_splitter_labels
from boostproper.estimators.base import EstimatorMixin, SplitEncoder
from boostproper.estimators.job import FitOptions, History, TargetEncoder, TrainingJob
from boostproper.rules import registry
from boostproper.tasks.label_encoder import (
    LabelEncoder,
    count_soft_classes,
    find_classes,
    fit_label_encoder,
    get_declared_order,
    has_several_columns,
    to_label_matrix,
)
from boostproper.training.metric_set import find_rules
from boostproper.training.model import Model


class ProperClassifierMixin(EstimatorMixin):
    """`labels_[k]` is the caller's label for class index k. `classes_` is sorted, as scikit-learn assumes."""

    pos_label: Any = None
    labels_: np.ndarray
    oof_proba_: np.ndarray

    @property
    def classes_(self) -> np.ndarray:
        return self._label_encoder.classes

    @property
    def _label_encoder(self) -> LabelEncoder:
        check_is_fitted(self)
        return LabelEncoder(self.labels_)

    def _fit_target_encoder(self, train: DataSplit, options: FitOptions) -> tuple[LabelEncoder, SplitEncoder]:
        is_matrix = has_several_columns(train.y)
        train_y = train.y if is_matrix else column_or_1d(np.asarray(train.y), warn=True)
        soft_class_count = count_soft_classes(train_y)
        classes = np.arange(soft_class_count or 2) if soft_class_count or is_matrix else find_classes(train_y)
        label_encoder = self._fit_label_encoder(train.y, classes, options.metrics, options.initial_model)

        def encode_labels(y: Any) -> np.ndarray:
            if is_matrix and not soft_class_count:
                return to_label_matrix(y, self.pos_label)
            encoded = label_encoder.encode_targets(y)
            if encoded.ndim == 2 and not is_matrix:
                raise ValueError("an evaluation set has a probability for each class as labels, so y must have too")
            return np.eye(soft_class_count)[encoded] if soft_class_count > 2 and encoded.ndim == 1 else encoded

        def encode_split(rows: DataSplit) -> DataSplit:
            y = encode_labels(train_y if rows is train else rows.y)
            if rows.base_margin is None:
                return rows._replace(y=y)
            check_consistent_length(rows.X, y)
            # LightGBM also accepts the margins as one vector, in column-major order.
            base_margin = validation.validate_margins(rows.base_margin).reshape(len(y), -1, order="F")
            return rows._replace(y=y, base_margin=label_encoder.from_sorted(validation.validate_margins(base_margin)))

        return label_encoder, encode_split

    def _fit_label_encoder(
        self, y: Any, classes: np.ndarray, metrics: Any, initial_model: Model | None
    ) -> LabelEncoder:
        initial_encoder = initial_model.label_encoder if initial_model else None
        if initial_model:
            _check_same_classes(classes, initial_model)
        initial_labels = initial_encoder.labels.tolist() if initial_encoder else []
        if (
            initial_encoder
            and self.pos_label is None
            and initial_labels != classes.tolist()
            and get_declared_order(y) in ([], initial_labels)
        ):
            return initial_encoder
        rules = [registry.rule(self.rule), *find_rules([self.stop_on, metrics])]
        label_encoder = fit_label_encoder(y, rules, self.pos_label, classes, self.trees == "ordered")
        if initial_encoder and (labels := label_encoder.labels.tolist()) != initial_labels:
            raise ValueError(f"the model to continue orders its classes as {initial_labels}, not {labels}")
        return label_encoder

    def _get_splitter_labels(self, y: Any, encoded_y: np.ndarray) -> Any:
        return to_splitter_labels(encoded_y) if count_soft_classes(y) else y

    def _set_fitted_state(self, booster: Any, history: History, target_encoder: TargetEncoder) -> None:
        self.labels_ = target_encoder.labels
        super()._set_fitted_state(booster, history, target_encoder)

    def _set_out_of_fold_predictions(self, probabilities: np.ndarray, job: TrainingJob) -> None:
        p = np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities
        self.oof_proba_ = p if job.is_multi_label else self._label_encoder.to_sorted(p)


def _check_same_classes(classes: np.ndarray, initial_model: Model) -> None:
    encoder = initial_model.label_encoder
    if initial_model.task.classes != len(classes) or (encoder and encoder.classes.tolist() != classes.tolist()):
        expected = encoder.classes.tolist() if encoder else initial_model.task.classes
        raise ValueError(f"y has the classes {classes.tolist()}, but the model to continue has {expected}")
