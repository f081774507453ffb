"""Builds the session for a training run: a single one, or one per fold inside a cross-fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from boostproper.compute.cpu import CpuBackend
from boostproper.data.dataset import TrainingDataset
from boostproper.training.backend import BoosterAdapter
from boostproper.training.config import TrainingConfig
from boostproper.training.cross_fit import CrossFitSession
from boostproper.training.datasets import DatasetState, find_calibration_set, load_datasets
from boostproper.training.folds import Fold, TrainingData
from boostproper.training.session import Session, TrainingSession
from boostproper.training.trees import HostProcessor, Processor


class LoadedData(NamedTuple):
    """`states` holds the datasets of the booster that the library's own `train` runs."""

    data: TrainingData
    states: dict[TrainingDataset, DatasetState]
    calibration_set: TrainingDataset | None


def load_training_data(config: TrainingConfig, data: TrainingData) -> LoadedData:
    states = load_datasets(config, data.booster_datasets)
    return LoadedData(data, states, None if data.plan else find_calibration_set(config, states, data.train, data.evals))


def create_session[ConfigT: TrainingConfig](
    config: ConfigT,
    booster: BoosterAdapter,
    loaded: LoadedData,
    create_fold_booster: Callable[[ConfigT, Fold], BoosterAdapter],
    processor: Processor | None = None,
) -> Session:
    """`create_fold_booster` is called for every fold of a cross-fit but the first, which `booster` trains."""
    processor = processor or HostProcessor(CpuBackend(booster.get_thread_count()))
    data, states, calibration_set = loaded
    if data.plan is None:
        return TrainingSession(config, booster, processor, states, data.train, calibration_set)
    sessions = [TrainingSession(replace(config, calibrate=False), booster, processor, states, data.train)]
    for index, fold in enumerate(data.plan.folds[1:], 1):
        # Each fold has its own seed, so that the ensemble averages over the sampling too.
        fold_config = replace(config, calibrate=False, seed=config.seed + index)
        booster = create_fold_booster(fold_config, fold)
        states = load_datasets(fold_config, fold.datasets)
        sessions.append(TrainingSession(fold_config, booster, processor, states, fold.train))
    return CrossFitSession(config, data.plan, sessions)
