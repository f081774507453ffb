"""`LGBMClassifier` under a proper rule."""

from typing import Any, ClassVar, Self

import lightgbm as lgb
import numpy as np

from boostproper._migrations import migrate_classifier_state
from boostproper.data.split import DataSplit
from boostproper.estimators.base import FIT_METADATA_REQUEST
from boostproper.estimators.classifier import ProperClassifierMixin
from boostproper.estimators.docstrings import expand_docstring
from boostproper.estimators.job import History, TargetEncoder
from boostproper.estimators.lightgbm.base import LightGBMMixin, collect_lightgbm_eval_sets, make_fitted_property
from boostproper.estimators.lightgbm.native import create_native_classifier
from boostproper.lightgbm.model import LABELS_ATTRIBUTE, MULTI_LABEL_OBJECTIVE, OBJECTIVES
from boostproper.rules.registry import RuleLike
from boostproper.tasks import get_task_for_classes


class LightGBMClassifierMixin(ProperClassifierMixin, LightGBMMixin):
    """The fitted attributes and metric names of a classifier. The Dask classifier uses it too."""

    n_classes_ = make_fitted_property(lambda self: len(self.labels_))

    @property
    def objective_(self) -> str:
        """As in `LGBMClassifier`."""
        link = get_task_for_classes(self.n_classes_).link
        is_multi_label = self.stock_.params.get("objective") == MULTI_LABEL_OBJECTIVE
        return MULTI_LABEL_OBJECTIVE if is_multi_label else OBJECTIVES[link]

    def to_native(self) -> lgb.LGBMClassifier:
        """Return a fitted `LGBMClassifier` with the same probabilities and labels, which loads without boostproper.

        Returns
        -------
        lightgbm.LGBMClassifier
            An independent copy with the parent's parameters, except metrics that are not built in. It matches the
            columns of a data frame by position, not by name.

        Raises
        ------
        ValueError
            If the model is multi-label, or if it is from `compare` and `coding_` changes the values of a column.
        """
        return create_native_classifier(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate_classifier_state(state))

    def _set_fitted_state(self, booster: lgb.Booster, history: History, target_encoder: TargetEncoder) -> None:
        setattr(booster, LABELS_ATTRIBUTE, target_encoder.labels)
        super()._set_fitted_state(booster, history, target_encoder)

    def _convert_metric(self, metric: Any, target_encoder: TargetEncoder) -> Any:
        if metric in ("error", "binary_error", "multi_error"):  # The parent accepts these for any number of classes.
            return "multi_error" if len(target_encoder.labels) > 2 else "binary_error"
        return super()._convert_metric(metric, target_encoder)


@expand_docstring
class ProperLGBMClassifier(LightGBMClassifierMixin, lgb.LGBMClassifier):
    """`LGBMClassifier` trained on a proper scoring rule, with any class labels.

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
        eval_class_weight: Any = None,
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
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        {X_parameter}
        {y_parameter}
        {lightgbm_fit_parameters}
        eval_class_weight : list or dict, optional
            The `class_weight` of each evaluation set.
        {groups_parameter}

        {returns_self}
        """
        self._fit_estimator(
            DataSplit(X, y, sample_weight, init_score),
            collect_lightgbm_eval_sets(eval_set, eval_X, eval_y, eval_sample_weight, eval_init_score),
            eval_names=eval_names,
            eval_metric=eval_metric,
            callbacks=callbacks,
            init_model=init_model,
            groups=groups,
            feature_name=feature_name,
            categorical_feature=categorical_feature,
            eval_class_weight=eval_class_weight,
        )
        return self

    @expand_docstring
    def predict_proba(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict class probabilities.

        Parameters
        ----------
        {X_parameter}
        {lightgbm_predict_parameters}

        {returns_probabilities}
        """
        label_encoder = self._label_encoder
        kwargs["validate_features"] = validate_features
        result = self._predict_with_booster(
            X, raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib, **kwargs
        )
        if pred_contrib and self.n_classes_ > 2:  # Each class has a block of columns, or a sparse matrix.
            order = np.argsort(label_encoder.labels)
            if isinstance(result, list):
                return [result[k] for k in order]
            return result.reshape(len(result), len(order), -1)[:, order].reshape(result.shape)
        if pred_leaf or pred_contrib:
            return result
        return label_encoder.to_sorted(
            result if raw_score or result.ndim == 2 else np.column_stack([1 - result, result])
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
        **kwargs: Any,
    ) -> Any:
        """Predict class labels.

        Parameters
        ----------
        {X_parameter}
        {lightgbm_predict_parameters}

        {returns_labels}
        """
        result = self.predict_proba(
            X, raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib, validate_features, **kwargs
        )
        if raw_score or pred_leaf or pred_contrib:
            return result
        if self.objective_ == MULTI_LABEL_OBJECTIVE:
            return (result > 0.5).astype(int)
        return self.classes_[result.argmax(axis=1)]

    @expand_docstring
    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict margins, with the sign that scikit-learn's scorers expect.

        Parameters
        ----------
        {X_parameter}
        start_iteration, num_iteration, validate_features, **kwargs
            As in `LGBMModel.predict`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds of `classes_[1]`. Otherwise margins in the order of `classes_`.
        """
        margin = self.predict(X, True, start_iteration, num_iteration, validate_features=validate_features, **kwargs)
        return self._label_encoder.to_decision_scores(margin)

    def _apply_class_weight(self, rows: DataSplit, class_weight: Any, target_encoder: TargetEncoder) -> DataSplit:
        if class_weight is None:
            return rows
        if rows.y.dtype.kind == "f":
            raise ValueError(
                f"class_weight={class_weight!r:.80} requires one class per row, but y is multi-label or has soft "
                "labels: use is_unbalance=True, scale_pos_weight or sample_weight"
            )
        row_counts = np.bincount(rows.y, minlength=len(target_encoder.labels))
        factors = compute_class_factors(class_weight, target_encoder.labels.tolist(), row_counts)
        return rows._replace(weight=factors[rows.y] * (1 if rows.weight is None else rows.weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def compute_class_factors(class_weight: Any, labels: list[Any], row_counts: np.ndarray) -> np.ndarray:
    """Return the weight factor of each of `labels`, which have `row_counts` rows."""
    if isinstance(class_weight, dict):
        if unknown := [label for label in class_weight if label not in labels]:
            raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the classes {labels}")
        return np.array([class_weight.get(label, 1) for label in labels], float)
    if class_weight != "balanced":
        raise ValueError(f'class_weight must be a dict, "balanced" or None, got {class_weight!r}')
    return row_counts[row_counts > 0].mean() / np.maximum(row_counts, 1)
