"""Adapts datasets with K labels or base margins per row to the single-output booster that grows shared trees."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb

from boostproper.data.dataset import LabelOnlyDataset, TrainingDataset
from boostproper.training.folds import TrainingData
from boostproper.xgboost.model import read_base_margin

type Dataset = TrainingDataset[xgb.DMatrix]


@contextmanager
def convert_for_single_output(
    data: TrainingData[xgb.DMatrix], params: Mapping[str, Any]
) -> Iterator[TrainingData[xgb.DMatrix]]:
    """Yield `data` with copies in place of the matrices that hold base margins, or several labels per row."""
    datasets = data.booster_datasets
    selected = [dataset for dataset in datasets if _has_several_outputs(dataset.native)]
    with ExitStack() as stack:
        if any(isinstance(dataset.native, xgb.ExtMemQuantileDMatrix) for dataset in datasets):
            # A copy would have to fit in memory.
            converted = {dataset: stack.enter_context(_detach_targets(dataset)) for dataset in selected}
        else:
            if data.train in selected:  # A binned matrix must refer to the training matrix itself.
                selected = [
                    item for item in datasets if item in selected or isinstance(item.native, xgb.QuantileDMatrix)
                ]
            converted = {dataset: _copy_features(dataset, params, dataset is data.train) for dataset in selected}
        yield data.map_datasets(lambda dataset: converted.get(dataset, dataset))


def _has_several_outputs(matrix: xgb.DMatrix) -> bool:
    return bool(matrix.get_base_margin().size) or matrix.get_label().size > matrix.num_row()


@contextmanager
def _detach_targets(dataset: Dataset) -> Iterator[Dataset]:
    """Remove the base margins, and a matrix of labels, from the caller's matrix until the context exits."""
    matrix = dataset.native
    label, weight = dataset.read_labels_and_weights()
    base_margin = read_base_margin(matrix)
    source = LabelOnlyDataset(label, weight) if label.ndim > 1 else None
    try:
        matrix.set_info(label=np.zeros(len(label)) if source else None, base_margin=np.zeros(0))
        yield replace(dataset, source=source, base_margin=base_margin)
    finally:
        matrix.set_info(label=label if source else None, base_margin=base_margin)


def _copy_features(dataset: Dataset, params: Mapping[str, Any], is_training_set: bool) -> Dataset:
    matrix = dataset.native
    if not isinstance(matrix, xgb.QuantileDMatrix):
        copy = matrix.slice(np.arange(matrix.num_row()), allow_groups=True)
    elif not matrix.get_categories().empty():
        raise ValueError(
            "with base margins or a matrix of labels, shared trees copy the data, and a copy of a QuantileDMatrix "
            "loses its categories: pass a DMatrix, or use the estimator"
        )
    else:
        options: dict[str, Any] = {"feature_names": matrix.feature_names, "feature_types": matrix.feature_types}
        options |= {"ref": matrix, "max_bin": params.get("max_bin")} if is_training_set else {}
        matrix_type = xgb.QuantileDMatrix if is_training_set else xgb.DMatrix
        copy = matrix_type(matrix.get_data(), enable_categorical=True, **options)
        if (feature_weights := matrix.get_float_info("feature_weights")).size:
            copy.set_info(feature_weights=feature_weights)
    copy.set_info(label=np.zeros(matrix.num_row()), base_margin=np.zeros(0))
    return replace(dataset, native=copy, source=matrix, base_margin=read_base_margin(matrix))
