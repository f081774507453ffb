"""Adapts datasets with K initial scores per row to the single-output booster that grows shared trees."""

from dataclasses import replace
from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper.aliases import is_true, resolve_aliases
from boostproper.data.dataset import TrainingDataset
from boostproper.lightgbm.config import LightGBMConfig
from boostproper.training.folds import TrainingData

type Dataset = TrainingDataset[lgb.Dataset]


class SingleOutputConverter:
    """Also predicts the model to continue, once for each Dataset, before LightGBM frees the raw data."""

    def __init__(self, config: LightGBMConfig) -> None:
        self._config = config
        self._initial_model_margins: dict[lgb.Dataset, np.ndarray] = {}

    def convert_data(self, data: TrainingData[lgb.Dataset]) -> TrainingData[lgb.Dataset]:
        """Replace all the caller's Datasets by copies, if any has initial scores."""
        if data.plan:  # A cross-fit creates its datasets for a single output.
            return data
        converted = {dataset: self._add_initial_model_margin(dataset) for dataset in data.booster_datasets}
        if any(dataset.native.init_score is not None for dataset in converted):
            train = data.train.native
            # With no folds, cv only bins the data as train would, and clears the scores of a previous init_model.
            lgb.cv({**self._config.params, "objective": "none", "num_iterations": 1}, train, folds=[])
            for dataset, updated in converted.items():
                source = (train if dataset.native is train else dataset.native.set_reference(train)).construct()
                copy = source.subset(range(source.num_data()))  # type: ignore[arg-type]
                converted[dataset] = self._detach_init_score(replace(updated, native=copy, source=source), source)
        return data.map_datasets(converted.__getitem__)

    def convert_fold(self, data: TrainingData[lgb.Dataset]) -> TrainingData[lgb.Dataset]:
        """Edit the Datasets of a fold of `lightgbm.cv` in place, since they are not the caller's."""
        converted = {dataset: self._add_initial_model_margin(dataset) for dataset in data.booster_datasets}
        if any(item.init_score is not None for dataset in converted for item in dataset.native.get_ref_chain()):
            converted = {
                key: self._detach_init_score(value, value.native.construct()) for key, value in converted.items()
            }
        return data.map_datasets(converted.__getitem__)

    def predict_initial_model(self, dataset: lgb.Dataset) -> np.ndarray | None:
        if (model := self._config.initial_model) is None:
            return None
        cache = self._initial_model_margins
        if dataset not in cache and dataset.used_indices is not None and dataset.reference is not None:
            cache[dataset] = np.asarray(self.predict_initial_model(dataset.reference))[dataset.used_indices]
        if dataset not in cache:
            if dataset.data is None:
                raise ValueError("continuing a model needs the raw data: make the Dataset with free_raw_data=False")
            params = {**self._config.canonical_params, **resolve_aliases(dataset.params or {})}
            features: Any = dataset.data
            margin = model.booster.predict(features, raw_score=True, data_has_header=is_true(params.get("header")))
            cache[dataset] = np.asarray(margin)
        return cache[dataset]

    def _add_initial_model_margin(self, dataset: Dataset) -> Dataset:
        return replace(dataset, initial_model_margin=self.predict_initial_model(dataset.native))

    def _detach_init_score(self, dataset: Dataset, source: lgb.Dataset) -> Dataset:
        """Move the initial scores of `source` to `base_margin`, and clear those of `dataset.native`."""
        base_margin = self._config.read_base_margin(source)
        dataset.native.construct().set_field("init_score", None).set_init_score(None)
        return dataset if base_margin is None else replace(dataset, base_margin=base_margin)
