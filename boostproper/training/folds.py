"""The datasets of a training run: one training set with its evaluation sets, or those of every fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boostproper.data.dataset import LabelOnlyDataset, NativeDataset, TrainingDataset
from boostproper.data.split import DataSplit
from boostproper.data.splitting import SplitIndices, has_untrained_rows, take_rows
from boostproper.training.backend import Backend, DatasetFactory
from boostproper.training.datasets import EvaluationSet


class Fold[NativeT: NativeDataset](NamedTuple):
    """One booster's datasets. The model that `ensemble=False` trains on all rows has no validation set."""

    train: TrainingDataset[NativeT]
    evals: list[TrainingDataset[NativeT]]  # The caller's evaluation sets, if this fold is part of the final model.
    validation: TrainingDataset[NativeT] | None
    validation_indices: np.ndarray

    @property
    def scored_datasets(self) -> list[TrainingDataset[NativeT]]:
        return [*self.evals, self.validation] if self.validation else self.evals

    @property
    def datasets(self) -> list[TrainingDataset[NativeT]]:
        return [self.train, *self.scored_datasets]


@dataclass(frozen=True, eq=False)
class CrossFitPlan[NativeT: NativeDataset]:
    """The booster's own `train` runs the first of `folds`, and the first `ensemble_size` make up the final model.

    `out_of_fold` stands for all the folds' validation rows among the evaluation sets.
    """

    folds: list[Fold[NativeT]]
    rows: DataSplit
    is_merged: bool
    out_of_fold: TrainingDataset
    report_progress: Callable[..., None]

    @property
    def ensemble_size(self) -> int:
        return len(self.folds) if self.is_merged else 1


class TrainingData[NativeT: NativeDataset](NamedTuple):
    """With a `plan`, `train` is the first fold's, and the last of `evals` is `plan.out_of_fold`."""

    train: TrainingDataset[NativeT]
    evals: list[EvaluationSet[NativeT]]
    plan: CrossFitPlan[NativeT] | None = None

    @property
    def row_count(self) -> int:
        """The number of training rows, over all folds."""
        return len(self.plan.rows.y) if self.plan else self.train.row_count

    @property
    def native_evals(self) -> list[tuple[NativeT, str]]:
        """What the booster's own `train` gets as evaluation sets, with their names."""
        datasets = self.plan.folds[0].scored_datasets if self.plan else [entry.dataset for entry in self.evals]
        return [(dataset.native, entry.name) for dataset, entry in zip(datasets, self.evals, strict=False)]

    def map_datasets(self, convert: Callable[[TrainingDataset[NativeT]], TrainingDataset[NativeT]]) -> TrainingData:
        evals = [entry._replace(dataset=convert(entry.dataset)) for entry in self.evals]
        return self._replace(train=convert(self.train), evals=evals)

    @property
    def all_datasets(self) -> list[TrainingDataset[NativeT]]:
        """The distinct datasets of every fold's booster."""
        if self.plan:
            return list(dict.fromkeys(dataset for fold in self.plan.folds for dataset in fold.datasets))
        return self.booster_datasets

    @property
    def booster_datasets(self) -> list[TrainingDataset[NativeT]]:
        """The distinct datasets that the booster's own `train` gets, with the training set first."""
        if self.plan:
            return self.plan.folds[0].datasets
        return list(dict.fromkeys([self.train, *(entry.dataset for entry in self.evals)]))


def wrap_native_datasets[NativeT: NativeDataset](
    train: NativeT, evals: Sequence[tuple[NativeT, str]]
) -> TrainingData[NativeT]:
    datasets = {id(native): TrainingDataset(native) for native in (train, *(native for native, _ in evals))}
    return TrainingData(datasets[id(train)], [EvaluationSet(name, datasets[id(native)]) for native, name in evals])


def plan_cross_fit[NativeT: NativeDataset](
    backend: Backend,
    rows: DataSplit,
    splits: list[SplitIndices],
    ensemble: bool | str,
    create_training_set: DatasetFactory[NativeT],
    create_evaluation_sets: Callable[[NativeT], list[TrainingDataset[NativeT]]],
    names: Sequence[str],
    report_progress: Callable[..., None],
) -> TrainingData[NativeT]:
    """`create_evaluation_sets(train)` makes the caller's sets. `names` ends with one for the out-of-fold rows."""
    if ensemble not in (True, False, "auto"):
        raise ValueError(f'ensemble must be True, False or "auto", got {ensemble!r}')
    # Bins from all rows would leak the future into such folds, and their mean would ignore the latest rows.
    are_partial = has_untrained_rows(splits, len(rows.y))
    is_merged = not are_partial if ensemble == "auto" else bool(ensemble)

    folds: list[Fold[NativeT]] = []
    if not (are_partial and is_merged):
        whole = create_training_set(rows)
        evals = create_evaluation_sets(whole.native)
        if not is_merged:
            folds.append(Fold(whole, evals, None, np.arange(0)))
    for train_indices, validation_indices in splits:
        if are_partial:
            train = create_training_set(take_rows(rows, train_indices))
            evals = create_evaluation_sets(train.native) if is_merged else []
            unweighted_rows = take_rows(rows, validation_indices)._replace(weight=None)
            validation = create_training_set(unweighted_rows, reference=train.native)
            train = _refer_to_rows(train, rows, train_indices)
            validation = _refer_to_rows(validation, rows, validation_indices)
        else:
            train = backend.subset_dataset(whole, train_indices, rows, create_training_set, False)
            validation = backend.subset_dataset(whole, validation_indices, rows, create_training_set, True)
        folds.append(Fold(train, evals if is_merged else [], validation, validation_indices))

    plan = CrossFitPlan(folds, rows, is_merged, TrainingDataset(LabelOnlyDataset(rows.y, rows.weight)), report_progress)
    datasets = [*folds[0].evals, plan.out_of_fold]
    return TrainingData(folds[0].train, list(map(EvaluationSet, names, datasets, strict=True)), plan)


def _refer_to_rows[NativeT: NativeDataset](
    dataset: TrainingDataset[NativeT], rows: DataSplit, indices: np.ndarray
) -> TrainingDataset[NativeT]:
    """Free the copy of the rows at `indices` that `dataset` holds, unless it was converted to another type."""
    features = dataset.features
    if features is None or type(features.X) is not type(rows.X):
        return dataset
    return replace(dataset, features=features._replace(X=rows.X, indices=indices))
