"""`DaskLGBMClassifier` under a proper rule."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import lightgbm as lgb
import numpy as np
from distributed import default_client

from boostproper.dask.labels import compute_class_statistics, encode_labels, reject_validation_params
from boostproper.estimators.docstrings import expand_docstring
from boostproper.estimators.lightgbm.classifier import (
    LightGBMClassifierMixin,
    ProperLGBMClassifier,
    compute_class_factors,
)
from boostproper.lightgbm.backend import LightGBMBackend
from boostproper.lightgbm.callbacks import TrainAdapter
from boostproper.lightgbm.config import LightGBMConfig, load_initial_model, resolve_config
from boostproper.lightgbm.stopping import is_early_stopping
from boostproper.rules.registry import RuleLike
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets
from boostproper.training.config import TrainingOptions, resolve_row_sampling
from boostproper.training.row_sampling.support import UnsupportedRowSamplingError


@expand_docstring
class ProperDaskLGBMClassifier(LightGBMClassifierMixin, lgb.DaskLGBMClassifier):
    """`DaskLGBMClassifier` trained on a proper scoring rule.

    The base rate, the class weights and the gradient scale are computed over all partitions. LightGBM's workers cannot
    aggregate a metric, so none is reported and early stopping is not supported.

    Parameters
    ----------
    {rule_parameter}
    {pos_label_parameter}
    {parent_parameters}

    Attributes
    ----------
    {label_attributes}
    """

    def __init__(self, *, rule: RuleLike = "log", pos_label: Any = None, **kwargs: Any) -> None:
        self.rule = rule
        self.pos_label = pos_label
        super().__init__(**kwargs)

    @expand_docstring
    def fit(self, X: Any, y: Any, sample_weight: Any = None, init_score: Any = None, **kwargs: Any) -> Self:  # type: ignore[override]
        """Train the model on the cluster.

        Parameters
        ----------
        {dask_data_parameters}
        init_score : Dask collection of shape (n_samples,) or (n_samples, n_classes), optional
            Initial margins, with columns in the order of `classes_`.
        **kwargs
            As in `DaskLGBMClassifier.fit`. The `eval_*` arguments are ignored, with a warning.

        {returns_self}
        """
        reject_validation_params(self.get_params())
        if resolve_row_sampling(self.get_params().get("row_sampling")):
            raise UnsupportedRowSamplingError(
                'row_sampling="importance" fits the leaves to all rows, but LightGBM\'s workers cannot sum the leaf '
                "statistics: use ProperDaskXGBClassifier"
            )
        client = self.client or default_client()
        init = load_initial_model(kwargs.pop("init_model", None))
        label_encoder, row_counts, weights = compute_class_statistics(self, client, y, sample_weight, None, init)
        if self.get_params().get("trees", "per_class") != "per_class" and len(row_counts) > 2:
            raise ValueError("LightGBM's workers cannot add up the leaves of shared trees: use ProperDaskXGBClassifier")
        config = resolve_config(self._make_params(label_encoder, None), TrainingOptions(self.rule), init)
        class_factors = None
        if self.class_weight is not None:
            class_factors = compute_class_factors(self.class_weight, label_encoder.labels.tolist(), row_counts)
        fields: dict[str, Any] = vars(config) | {"backend": _GlobalBackend(weights)}
        config = _GlobalConfig(**fields, row_counts=row_counts, class_weight_factors=class_factors)
        adapter = TrainAdapter(config, None, kwargs.pop("callbacks", None))
        if any(map(is_early_stopping, adapter.callbacks)) or self.stop_on:
            raise ValueError("LightGBM on Dask has no global metric, so it cannot stop early")
        if any([kwargs.pop(name) is not None for name in list(kwargs) if name.startswith("eval_")]):  # noqa: C419
            warnings.warn(
                "LightGBM on Dask would score one worker's rows alone, so no metric is reported", stacklevel=2
            )

        # The regressor keeps the class indices. The classifier would re-encode them on a worker that lacks a class.
        params = {name: value for name, value in config.get_native_params(adapter).items() if name != "num_threads"}
        model = lgb.DaskLGBMRegressor(client=client, n_estimators=self.n_estimators, **params)
        kwargs |= {"init_model": init and init.booster, "callbacks": adapter.get_native_callbacks()}
        model.fit(X, encode_labels(y, label_encoder), sample_weight, label_encoder.from_sorted(init_score), **kwargs)
        self._set_fitted_state(model.booster_, {}, label_encoder)
        return self

    def decision_function(self, X: Any, **options: Any) -> Any:
        """Return lazy margins: the log-odds of `classes_[1]`, or one column per class in the order of `classes_`."""
        return self._label_encoder.to_decision_scores(self.predict(X, raw_score=True, **options))

    def to_local(self) -> ProperLGBMClassifier:
        """Return a `ProperLGBMClassifier` with the same parameters and fitted model."""
        params = {name: value for name, value in self.get_params(deep=False).items() if name != "client"}
        local = ProperLGBMClassifier(**params)
        local._set_fitted_state(self.booster_, self.evals_result_, self._label_encoder)
        return local


class _GlobalBackend(LightGBMBackend):
    """The workers cannot pool their class weights either, so they are told the totals."""

    def __init__(self, class_weights: np.ndarray) -> None:
        self.class_weights = class_weights

    def create_targets(self, label: Any, weight: Any, task: Task) -> Targets:
        return Targets(label, weight, task, lambda _: self.class_weights)


@dataclass(frozen=True, kw_only=True, eq=False)
class _GlobalConfig(LightGBMConfig):
    row_counts: np.ndarray  # By class, over all workers.
    class_weight_factors: np.ndarray | None

    def count_rows_by_class(self, targets: Targets) -> np.ndarray:
        return self.row_counts

    def get_class_factors(self, targets: Targets) -> np.ndarray | None:
        factors = [
            array for array in (super().get_class_factors(targets), self.class_weight_factors) if array is not None
        ]
        return np.prod(factors, axis=0) if factors else None
