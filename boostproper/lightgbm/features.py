"""Finds the raw features of the caller's Datasets, which row sampling traverses."""

from dataclasses import replace

import lightgbm as lgb
import numpy as np

from boostproper.data.dataset import FeatureSource, TrainingDataset
from boostproper.training.folds import TrainingData
from boostproper.training.row_sampling.support import UnsupportedRowSamplingError
from boostproper.traversal.sources import is_readable


class FeatureFinder:
    """Keeps a reference to the raw features of Datasets, which LightGBM drops when it constructs them."""

    def __init__(self) -> None:
        self._sources: dict[lgb.Dataset, FeatureSource | None] = {}

    def attach_to_data(self, data: TrainingData[lgb.Dataset]) -> TrainingData[lgb.Dataset]:
        if data.plan:  # A cross-fit creates its datasets with their features.
            return data
        return data.map_datasets({item: self.attach_features(item) for item in data.booster_datasets}.__getitem__)

    def attach_features(self, dataset: TrainingDataset[lgb.Dataset]) -> TrainingDataset[lgb.Dataset]:
        if (source := dataset.features or self._find_source(dataset.native)) is None:
            data = dataset.native.data
            problem = "has freed its raw data" if data is None else f"was made from a {type(data).__name__}"
            raise UnsupportedRowSamplingError(
                f'row_sampling="importance" reads the features of every Dataset, but one {problem}: make it from '
                "an array, a sparse matrix or a table, with free_raw_data=False if it is constructed before this call"
            )
        return replace(dataset, features=source)

    def _find_source(self, dataset: lgb.Dataset) -> FeatureSource | None:
        if dataset not in self._sources:
            source = FeatureSource(dataset.data) if is_readable(dataset.data) else None
            if source is None and dataset.used_indices is not None and dataset.reference is not None:
                parent = self._find_source(dataset.reference)
                source = parent and parent.take_rows(np.asarray(dataset.used_indices))
            self._sources[dataset] = source
        return self._sources[dataset]


def count_features(dataset: TrainingDataset[lgb.Dataset]) -> int:
    """The Dataset itself cannot tell before it is constructed."""
    assert dataset.features is not None
    return dataset.features.X.shape[1]
