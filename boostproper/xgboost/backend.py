"""The `Backend` for XGBoost."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb
from scipy import sparse
from xgboost import collective

from boostproper.calibration.transform import AffineTransform
from boostproper.data.dataset import FeatureSource, LabelOnlyDataset, NativeDataset, TrainingDataset
from boostproper.data.provenance import CHECKSUMS_ATTRIBUTE
from boostproper.data.split import DataSplit
from boostproper.data.splitting import take_rows
from boostproper.kernels.common import compute_residual
from boostproper.kernels.protocols import SupportsGradients
from boostproper.objectives.hessians import GradientFormula, get_gradient_formula
from boostproper.rules.base import Rule
from boostproper.rules.builtin import Log
from boostproper.simd.sums import Values
from boostproper.tasks import Task, get_task
from boostproper.tasks.targets import Targets
from boostproper.training.backend import BoundNativeMetric, DatasetFactory, NativeScore, generate_random_gradients
from boostproper.training.model import Model
from boostproper.training.row_sampling.support import get_min_row_count
from boostproper.traversal.sources import is_readable
from boostproper.xgboost.booster import XGBoostAdapter
from boostproper.xgboost.merging import average_models
from boostproper.xgboost.model import OBJECTIVES, XGBoostModel, convert_features, get_initial_params

SKETCH_FRACTION = 0.1
MIN_SKETCH_ROWS = 100_000
_METRIC_OPTION_PREFIXES = ("ndcg_", "lambdarank_", "huber_", "quantile_", "expectile_")


class BoundedLogFormula(GradientFormula):
    """The hessian |p - y| of XGBoost's softmax. A soft label takes the mean over its outcomes."""

    def compute_class_derivatives(self, y: Values, p: Values, q: Values, scale: Values) -> tuple[Values, Values]:
        return scale * compute_residual(y, p, q), scale * (y * q + (1 - y) * p)

    def compute_binary_derivatives(
        self, y: Values, log_odds: Values, p: Values, q: Values, scale: Values
    ) -> tuple[Values, Values]:
        return self.compute_class_derivatives(y, p, q, scale)


class XGBoostBackend:
    name = "xgboost"
    objectives: Mapping[str, str] = OBJECTIVES
    log_names: Mapping[str, str] = {"logistic": "logloss", "softmax": "mlogloss"}
    log_floor = 1e-16

    def get_gradient_formula(self, rule: Rule, task: Task, is_shared: bool) -> tuple[SupportsGradients, float]:
        if task.link == "softmax" and rule == Log() and not is_shared:
            return BoundedLogFormula(rule), 1.0
        return get_gradient_formula(rule, task), {"logistic": 1.0, "softmax": 2.0}[task.link]

    def is_distributed(self) -> bool:
        return bool(collective.is_distributed())

    def create_targets(self, label: Any, weight: Any, task: Task) -> Targets:
        """In a distributed fit, the base rate, the scale and the metrics are those of all the workers together."""
        if not self.is_distributed():
            return Targets(label, weight, task)
        # A worker without rows cannot tell the number of classes from its margins.
        columns = int(collective.allreduce(np.array([task.columns], float), collective.Op.MAX)[0])
        return Targets(label, weight, get_task(columns, task.is_multi_label), _allreduce_sum)

    def create_dataset(
        self, rows: DataSplit, params: Mapping[str, Any], reference: Any = None, is_shared: bool = False, **options: Any
    ) -> TrainingDataset[xgb.DMatrix]:
        """Only the default tree method takes binned data, and evaluation rows are predicted faster unbinned."""
        label_matrix = rows.y if is_shared and rows.y.ndim > 1 else None
        options = {"enable_categorical": True, "nthread": params.get("n_jobs")} | options
        options["label"] = rows.y if label_matrix is None else np.zeros(len(rows.y))
        options |= {"weight": rows.weight, "base_margin": None if is_shared else rows.base_margin}
        if reference is not None and hasattr(rows.X, "columns") and not reference.get_categories().empty():
            options["feature_types"] = reference.get_categories()
        X = convert_features(rows.X)
        features = _refer_to_features(X, options)
        matrix: xgb.DMatrix
        if params.get("tree_method") in (None, "auto", "hist") and not isinstance(reference, xgb.DMatrix):
            matrix = xgb.QuantileDMatrix(X, max_bin=params.get("max_bin"), **options)
        else:
            matrix = xgb.DMatrix(X, **options)
        base_margin = rows.base_margin if is_shared else None
        return TrainingDataset(
            matrix,
            label=label_matrix,
            base_margin=base_margin,
            target_values=rows.target_values,
            features=features,
            is_mutable=False,
        )

    def create_partial_dataset(
        self, rows: DataSplit, params: Mapping[str, Any], reference: Any = None, **options: Any
    ) -> TrainingDataset[xgb.DMatrix]:
        """Like `create_dataset`, for row sampling. Of many dense rows, only a random part is binned, for its cuts.

        Binning all of them would take longer than the training.
        """
        features = _refer_to_features(convert_features(rows.X), options)
        sketch_size = features and not sparse.issparse(features.X) and get_sketch_size(*features.X.shape)
        if reference is not None or not (features and sketch_size):
            return self.create_dataset(rows, params, reference, **options)
        indices = np.sort(np.random.default_rng(0).choice(len(rows.y), sketch_size, replace=False))
        sketch_rows = take_rows(DataSplit(features.X, rows.y, rows.weight), indices)
        weight = None if rows.weight is None else np.asarray(rows.weight, np.float32)
        return TrainingDataset(
            self.create_dataset(sketch_rows, params, **options).native,
            source=LabelOnlyDataset(rows.y.astype(np.float32), weight),
            base_margin=rows.base_margin,
            target_values=rows.target_values,
            features=features,
            is_partial=True,
            is_mutable=False,
        )

    def subset_dataset(
        self,
        dataset: TrainingDataset[xgb.DMatrix],
        indices: np.ndarray,
        rows: DataSplit,
        create_dataset: DatasetFactory[xgb.DMatrix],
        is_validation: bool,
    ) -> TrainingDataset[xgb.DMatrix]:
        if is_validation:
            subset = create_dataset(take_rows(rows._replace(weight=None), indices), reference=dataset.native)
        else:
            options = {"ref": dataset.native} if isinstance(dataset.native, xgb.QuantileDMatrix) else {}
            subset = create_dataset(take_rows(rows, indices), **options)
        # Referring to the whole dataset's features frees the copy of the rows.
        return replace(subset, features=dataset.features and dataset.features.take_rows(indices))

    def wrap_booster(self, booster: xgb.Booster) -> XGBoostAdapter:
        return XGBoostAdapter(booster)

    def read_model(self, model: object) -> XGBoostModel:
        return XGBoostModel(model)

    def predict_margins(self, model: Model, dataset: TrainingDataset[xgb.DMatrix], rows: DataSplit) -> np.ndarray:
        margin = model.predict_margins(dataset.native)
        return margin if dataset.base_margin is None else margin + (dataset.base_margin - model.initial_margin)

    def set_checksums(self, booster: xgb.Booster, checksums: list[str]) -> None:
        booster.set_attr(**{CHECKSUMS_ATTRIBUTE: " ".join(checksums) or None})

    def average_models(
        self, models: Sequence[XGBoostModel], weights: np.ndarray, transform: AffineTransform | None = None
    ) -> xgb.Booster:
        booster = average_models(models, weights)
        return booster if transform is None else XGBoostModel(booster).apply_transform(transform)

    def bind_native_metric(
        self, name: str, params: Mapping[str, Any], targets: Targets, dataset: NativeDataset
    ) -> BoundNativeMetric:
        """One auxiliary booster, whose tree adds nothing, scores each round's margins as base margins."""
        task = targets.task
        threads = {"nthread": params.get("nthread", params.get("n_jobs"))}
        metric_options = {key: value for key, value in params.items() if key.startswith(_METRIC_OPTION_PREFIXES)}
        auxiliary_params = get_initial_params(targets.prior, task) | threads | metric_options
        auxiliary_params["device"] = "cpu" if self.is_distributed() else params.get("device", "cpu")
        two_rows = xgb.DMatrix(np.zeros((2, 1)), np.eye(2, task.columns if task.is_multi_label else 1), **threads)
        booster = xgb.Booster(auxiliary_params | {"eta": 0, "eval_metric": name}, [two_rows])
        booster.update(two_rows, 0)
        group = dataset.get_group() if isinstance(dataset, xgb.DMatrix) else ()
        features = np.zeros((len(targets.label), 1), np.float32)
        matrix = xgb.DMatrix(
            features, targets.label, weight=targets.weight, group=group if len(group) else None, **threads
        )

        def score_margins(margin: np.ndarray) -> list[NativeScore]:
            matrix.set_base_margin(margin)
            return [NativeScore(name, float(booster.eval(matrix).rpartition(":")[2]))]

        return score_margins

    def compute_row_fingerprints(
        self, params: Mapping[str, Any], train: xgb.DMatrix, other: xgb.DMatrix
    ) -> list[np.ndarray]:
        inherited = {name: params[name] for name in ("max_bin", "nthread", "n_jobs", "num_class") if name in params}
        booster = xgb.Booster(inherited | {"max_depth": 8, "base_score": 0.5}, [train, other])
        booster.update(train, 0, generate_random_gradients)
        return [booster.predict(matrix, pred_leaf=True) for matrix in (train, other)]


def get_sketch_size(row_count: int, feature_count: int) -> int | None:
    """Return the number of rows that give an estimator's cuts under row sampling, or None for all of them."""
    if row_count < max(2 * MIN_SKETCH_ROWS, get_min_row_count(feature_count)):
        return None
    return max(MIN_SKETCH_ROWS, int(SKETCH_FRACTION * row_count))


def _refer_to_features(X: Any, matrix_options: Mapping[str, Any]) -> FeatureSource | None:
    missing = matrix_options.get("missing")
    return FeatureSource(X, missing=np.nan if missing is None else missing) if is_readable(X) else None


def _allreduce_sum(sums: np.ndarray) -> np.ndarray:
    return collective.allreduce(sums.reshape(-1), collective.Op.SUM).reshape(sums.shape)


BACKEND = XGBoostBackend()
