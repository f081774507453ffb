"""Decides whether XGBoost's gradients are computed on a GPU, and puts the features there."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xgboost as xgb
from scipy import sparse

from boostproper.cuda.backend import CudaBackend
from boostproper.cuda.device import Device
from boostproper.cuda.discovery import open_backend
from boostproper.cuda.traversal import DeviceFeatures, upload_batches
from boostproper.data.dataset import FeatureSource, TrainingDataset
from boostproper.device_arrays import is_device_array
from boostproper.traversal.sources import read_batches
from boostproper.xgboost.backend import BACKEND
from boostproper.xgboost.config import XGBoostConfig
from boostproper.xgboost.device_round import DeviceProcessor, FeaturesByDataset
from boostproper.xgboost.model import read_device
from boostproper.xgboost.traversal import list_category_names, read_model_categories

MIN_DEVICE_MARGINS = 200_000  # Below this, launches and reading the tree back should cost more than they save.
MAX_FEATURE_MEMORY_FRACTION = 0.4  # Of the free memory. XGBoost has yet to allocate its own copy, and its gradients.

_device_by_booster = WeakKeyDictionary[xgb.Booster, str]()


@contextmanager
def open_device_processor(
    config: XGBoostConfig, row_count: int, datasets: Sequence[TrainingDataset[xgb.DMatrix]] = ()
) -> Iterator[DeviceProcessor | None]:
    """Yield None for a run on the host. `datasets` starts with a training set."""
    compute = None if config.samples_rows else _select_backend(config.device, row_count * config.task.columns)
    if compute is None:
        yield None
        return
    features: FeaturesByDataset = {}
    with compute.device.activate():
        try:
            features |= _upload_features(compute.device, config, datasets)
            yield DeviceProcessor(compute, features)
        finally:
            features.clear()
            compute.device.release_cached_memory()


def select_objective_backend(margin: Any) -> CudaBackend | None:
    """Return the backend for a standalone objective, if `margin` or the booster that called it is on a GPU."""
    if is_device_array(margin):
        return open_backend("cuda")
    if type(margin) is not np.ndarray or margin.size < MIN_DEVICE_MARGINS or not (booster := _find_calling_booster()):
        return None
    if booster not in _device_by_booster:  # Reading it takes a noticeable part of a round on the CPU.
        _device_by_booster[booster] = read_device(booster)
    return _select_backend(_device_by_booster[booster], margin.size)


def _select_backend(device_name: str, margin_count: int) -> CudaBackend | None:
    if device_name == "cpu" or margin_count < MIN_DEVICE_MARGINS or BACKEND.is_distributed():
        return None
    return open_backend(device_name) if xgb.build_info()["USE_CUDA"] else None


def _find_calling_booster() -> xgb.Booster | None:
    """XGBoost does not pass the booster to an objective. If other code is in between, that code expects host arrays."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("boostproper", "xgboost"):
        if frame.f_code is xgb.Booster.update.__code__:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def _upload_features(
    device: Device, config: XGBoostConfig, datasets: Sequence[TrainingDataset[xgb.DMatrix]]
) -> FeaturesByDataset:
    """Return the features of all of `datasets`, or of none if any are unknown, sparse, too narrow or too large."""
    sources = {dataset: dataset.features for dataset in datasets if dataset.features is not None}
    if not sources or len(sources) < len(datasets) or any(sparse.issparse(source.X) for source in sources.values()):
        return {}
    if len({source.X.shape[1] for source in sources.values()}) > 1:  # A tree could then read out of bounds.
        return {}
    tables = {id(source.X): source._replace(indices=None) for source in sources.values()}  # Folds share theirs.
    byte_count = sum(4 * math.prod(source.X.shape) for source in tables.values() if not _is_usable_in_place(source.X))
    if byte_count > MAX_FEATURE_MEMORY_FRACTION * device.get_free_bytes():
        return {}
    initial_booster = config.initial_model.booster if config.initial_model else None
    names = list_category_names(read_model_categories(initial_booster, datasets[0].native))

    def upload_table(source: FeatureSource) -> tuple[Any, float]:
        if _is_usable_in_place(source.X):
            return device.cupy.asarray(source.X), source.missing
        batches: Any = read_batches(source, names, np.float32)[0]
        return upload_batches(device, batches, source.X.shape), np.nan

    uploaded = {key: upload_table(source) for key, source in tables.items()}
    features = {}
    for dataset, source in sources.items():
        X, missing = uploaded[id(source.X)]
        row_indices = np.zeros(0, np.int64) if source.indices is None else source.indices.astype(np.int64, copy=False)
        features[dataset] = DeviceFeatures(X, device.upload(row_indices), missing)
    return features


def _is_usable_in_place(X: Any) -> bool:
    return is_device_array(X) and X.dtype in (np.float32, np.float64)
