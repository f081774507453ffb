"""`DaskXGBClassifier` under a proper rule."""

from typing import Any, Self

import xgboost as xgb
from xgboost import dask as dxgb
from xgboost.callback import EarlyStopping

from boostproper.dask.labels import compute_class_statistics, encode_labels, reject_validation_params
from boostproper.data.split import DataSplit
from boostproper.estimators.docstrings import expand_docstring
from boostproper.estimators.eval_sets import collect_eval_sets
from boostproper.estimators.xgboost.classifier import XGBoostClassifierMixin
from boostproper.rules.registry import RuleLike
from boostproper.tasks.targets import compute_prior
from boostproper.training.config import TrainingOptions
from boostproper.training.factory import load_training_data
from boostproper.training.folds import wrap_native_datasets
from boostproper.xgboost.booster import SessionBooster, Watchlist
from boostproper.xgboost.callbacks import BoosterRun, TrainAdapter
from boostproper.xgboost.config import load_initial_model, resolve_config


@expand_docstring
class ProperDaskXGBClassifier(XGBoostClassifierMixin, dxgb.DaskXGBClassifier):
    """`DaskXGBClassifier` trained on a proper scoring rule.

    The base rate, the gradient scale and the metrics are computed over all partitions.

    Parameters
    ----------
    {rule_parameter}
    {classifier_trees_parameter}
    {row_sampling_parameter}
    stop_on : str or Rule, optional
        The metric that early stopping monitors. The default is log loss.
    {pos_label_parameter}
    {parent_parameters}

    Attributes
    ----------
    {label_attributes}
    """

    def __init__(
        self,
        *,
        rule: RuleLike = "log",
        trees: str = "per_class",
        row_sampling: str | None = None,
        stop_on: Any = None,
        pos_label: Any = None,
        **kwargs: Any,
    ) -> None:
        self.rule = rule
        self.trees = trees
        self.row_sampling = row_sampling
        self.stop_on = stop_on
        self.pos_label = pos_label
        super().__init__(**kwargs)

    @expand_docstring
    def fit(  # type: ignore[override]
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
    ) -> Self:
        """Train the model on the cluster.

        Parameters
        ----------
        {dask_data_parameters}
        base_margin : Dask collection of shape (n_samples,) or (n_samples, n_classes), optional
            Initial margins, with columns in the order of `classes_`. Not supported with shared trees.
        eval_set, verbose, xgb_model, sample_weight_eval_set, base_margin_eval_set, feature_weights
            As in `DaskXGBClassifier.fit`.

        {returns_self}
        """
        reject_validation_params(self.get_params())
        init = load_initial_model(xgb_model)
        label_encoder, row_counts, weights = compute_class_statistics(
            self, self.client, y, sample_weight, self.eval_metric, init
        )
        params = self._make_params(label_encoder)
        params.pop("coll_cfg", None)
        stop_on = self._convert_metric(self.stop_on, label_encoder)
        options = TrainingOptions(self.rule, self.trees, stop_on, row_sampling=self.row_sampling)
        config = resolve_config(params, options, init).for_shape(int(row_counts.sum()), X.shape[1])
        if config.metrics.has_functions:
            raise ValueError("on Dask, eval_metric and stop_on must be built-in metrics or rules, not functions")

        def create_dataset(rows: DataSplit, **options: Any) -> dxgb.DaskDMatrix:
            if config.is_shared and rows.base_margin is not None:
                raise ValueError("on Dask, base margins cannot reach shared trees, whose booster has a single output")
            options |= {"label": encode_labels(rows.y, label_encoder), "weight": rows.weight, "missing": self.missing}
            options |= {"enable_categorical": self.enable_categorical, "feature_types": self.feature_types}
            options |= {"base_margin": label_encoder.from_sorted(rows.base_margin)}
            if self.tree_method in (None, "auto", "hist"):
                return dxgb.DaskQuantileDMatrix(self.client, rows.X, max_bin=self.max_bin, **options)
            options.pop("ref", None)
            return dxgb.DaskDMatrix(self.client, rows.X, **options)

        feature_weights = self.feature_weights if feature_weights is None else feature_weights
        dtrain = create_dataset(DataSplit(X, y, sample_weight, base_margin), feature_weights=feature_weights)
        eval_sets = collect_eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        evals = {f"validation_{index}": create_dataset(rows, ref=dtrain) for index, rows in enumerate(eval_sets)}
        stopping = [EarlyStopping(rounds=self.early_stopping_rounds)] if self.early_stopping_rounds else []
        adapter = _WorkerAdapter(config, None, [*self._make_callbacks(label_encoder), *stopping])
        factors = config.positive_factors
        result = dxgb.train(
            self.client,
            config.get_native_params(compute_prior(weights if factors is None else weights * factors)),
            dtrain,
            self.get_num_boosting_rounds(),
            evals=[(dataset, name) for name, dataset in evals.items()],
            xgb_model=config.get_initial_booster(),
            verbose_eval=verbose or False,
            coll_cfg=self.coll_cfg,
            **adapter.get_train_arguments(),
        )
        self._set_fitted_state(result["booster"], result["history"], label_encoder)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags

    def _decode_labels(self, class_indices: Any) -> Any:
        labels = self.labels_  # A local, so that the estimator is not serialized with the task.
        if hasattr(class_indices, "to_dask_array"):
            class_indices = class_indices.to_dask_array()
        return class_indices.map_blocks(lambda block: labels[block], meta=labels[:0])


class _WorkerAdapter(TrainAdapter):
    """A worker's matrices appear only as the arguments of `update` and `eval_set`.

    The first round therefore waits for `eval_set`, which the loop calls next, before any callback.
    """

    _dtrain: xgb.DMatrix | None = None

    def run_round(self, booster: SessionBooster, dtrain: xgb.DMatrix) -> None:
        if self.runs:
            super().run_round(booster, dtrain)
        else:
            self._dtrain = dtrain

    def evaluate_natively(self, booster: SessionBooster, evals: Watchlist, iteration: int) -> str:
        if (dtrain := self._dtrain) is not None:
            self._dtrain = None
            loaded = load_training_data(self.config, wrap_native_datasets(dtrain, evals))
            self.runs[booster] = BoosterRun(self.config, booster, loaded)
            self.run_round(booster, dtrain)
        return super().evaluate_natively(booster, evals, iteration)
