"""The `Backend` for LightGBM."""

from collections.abc import Mapping, Sequence
from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper.calibration.transform import AffineTransform
from boostproper.data.dataset import FeatureSource, NativeDataset, TrainingDataset
from boostproper.data.provenance import CHECKSUMS_ATTRIBUTE
from boostproper.data.split import DataSplit
from boostproper.kernels.protocols import SupportsGradients
from boostproper.lightgbm.auxiliary import bind_native_metric, compute_row_fingerprints
from boostproper.lightgbm.booster import LightGBMAdapter
from boostproper.lightgbm.merging import average_models
from boostproper.lightgbm.model import OBJECTIVES, LightGBMModel
from boostproper.objectives.hessians import get_gradient_formula
from boostproper.rules.base import Rule
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets
from boostproper.training.backend import BoundNativeMetric, DatasetFactory
from boostproper.training.model import Model
from boostproper.traversal.sources import is_readable
from boostproper.validation import convert_to_pandas


class LightGBMBackend:
    name = "lightgbm"
    objectives: Mapping[str, str] = OBJECTIVES
    log_names: Mapping[str, str] = {"logistic": "binary_logloss", "softmax": "multi_logloss"}
    log_floor = 1e-15

    def get_gradient_formula(self, rule: Rule, task: Task, is_shared: bool) -> tuple[SupportsGradients, float]:
        return get_gradient_formula(rule, task), {"logistic": 1.0, "softmax": task.classes / (task.classes - 1)}[
            task.link
        ]

    def is_distributed(self) -> bool:
        return False

    def create_targets(self, label: Any, weight: Any, task: Task) -> Targets:
        return Targets(label, weight, task)

    def create_dataset(
        self, rows: DataSplit, params: Mapping[str, Any], reference: Any = None, is_shared: bool = False, **options: Any
    ) -> TrainingDataset[lgb.Dataset]:
        label_matrix = rows.y if rows.y.ndim > 1 else None
        label = rows.y if label_matrix is None else rows.y[:, 0].copy()
        options |= {
            "weight": rows.weight,
            "init_score": None if is_shared else rows.base_margin,
            "params": dict(params),
        }
        native = lgb.Dataset(convert_to_pandas(rows.X), label, reference, **options)
        base_margin = rows.base_margin if is_shared else None
        features = FeatureSource(native.data) if is_readable(native.data) else None
        return TrainingDataset(
            native, label=label_matrix, base_margin=base_margin, target_values=rows.target_values, features=features
        )

    def subset_dataset(
        self,
        dataset: TrainingDataset[lgb.Dataset],
        indices: np.ndarray,
        rows: DataSplit,
        create_dataset: DatasetFactory[lgb.Dataset],
        is_validation: bool,
    ) -> TrainingDataset[lgb.Dataset]:
        subset = dataset.native.construct().subset(indices.tolist())
        if is_validation:  # Its weights might all be zero.
            subset.construct().set_field("weight", None)
        label, base_margin = (
            None if array is None else array[indices] for array in (dataset.label, dataset.base_margin)
        )
        features = dataset.features and dataset.features.take_rows(indices)
        return TrainingDataset(subset, label=label, base_margin=base_margin, features=features)

    def wrap_booster(self, booster: lgb.Booster) -> LightGBMAdapter:
        return LightGBMAdapter(booster)

    def read_model(self, model: object) -> LightGBMModel:
        return LightGBMModel(model)

    def predict_margins(self, model: Model, dataset: TrainingDataset[lgb.Dataset], rows: DataSplit) -> np.ndarray:
        return model.predict_margins(rows.X, rows.base_margin)

    def set_checksums(self, booster: lgb.Booster, checksums: list[str]) -> None:
        setattr(booster, CHECKSUMS_ATTRIBUTE, checksums)

    def average_models(
        self, models: Sequence[LightGBMModel], weights: np.ndarray, transform: AffineTransform | None = None
    ) -> lgb.Booster:
        return average_models(models, weights, transform)

    def bind_native_metric(
        self, name: str, params: Mapping[str, Any], targets: Targets, dataset: NativeDataset
    ) -> BoundNativeMetric:
        return bind_native_metric(name, params, targets, dataset)

    def compute_row_fingerprints(
        self, params: Mapping[str, Any], train: lgb.Dataset, other: lgb.Dataset
    ) -> list[np.ndarray]:
        return compute_row_fingerprints(params, train, other)


BACKEND = LightGBMBackend()
