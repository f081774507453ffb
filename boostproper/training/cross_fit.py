"""Cross-fitting: folds that train in lockstep, are scored and calibrated together, and are merged into one model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from boostproper.calibration.transform import AffineTransform
from boostproper.data.dataset import LabelOnlyDataset, TrainingDataset
from boostproper.data.splitting import take_rows
from boostproper.device_arrays import multiply_columns, to_host
from boostproper.tasks import Task
from boostproper.training.backend import Derivatives
from boostproper.training.calibration import CalibrationHistory, ValidationCalibrator
from boostproper.training.config import TrainingConfig
from boostproper.training.datasets import DatasetState
from boostproper.training.evaluator import Evaluator
from boostproper.training.folds import CrossFitPlan, Fold
from boostproper.training.metric_set import Score
from boostproper.training.model import Model
from boostproper.training.session import TrainingResult, TrainingSession


class _PooledRound(NamedTuple):
    signed_score: float
    round_count: int
    margin: np.ndarray


class CrossFitSession:
    """A `Session` over one `TrainingSession` per fold, whose validation rows are pooled into one evaluation set."""

    def __init__(self, config: TrainingConfig, plan: CrossFitPlan, sessions: Sequence[TrainingSession]) -> None:
        self.config, self._plan, self._sessions = config, plan, sessions
        self._primary, self._ensemble = sessions[0], sessions[: plan.ensemble_size]
        self.booster = self._primary.booster
        self.calibration = CalibrationHistory(config)
        self.round_count = 0

        seen_classes = [session.states[session.train].targets.class_weights > 0 for session in sessions]
        self._weights = _compute_column_weights(seen_classes[: plan.ensemble_size], config.task)
        self._pooled_indices = np.concatenate([fold.validation_indices for fold in plan.folds])
        self._scored_rows = _select_scored_rows(plan, seen_classes)
        self._pool = DatasetState(config, _create_pool(plan, self._pooled_indices[self._scored_rows]))
        states = {dataset: self._primary.states[dataset] for dataset in plan.folds[0].evals}
        self._evaluators = {
            dataset: Evaluator(config, self._primary.compute, state)
            for dataset, state in (states | {plan.out_of_fold: self._pool}).items()
        }

        self._pooled_margin = np.empty(0)
        self._pooled_scores: list[Score] = []
        self._booster_round_counts: list[list[int]] = []  # By round and fold. LightGBM skips a round with no split.
        self._extreme_rounds: dict[int, _PooledRound] = {}  # By sign, the rounds that early stopping can choose.

    def run_round(self) -> None:
        self._primary.run_round()
        self._follow_primary_round()

    def compute_gradients(self) -> Derivatives:
        return self._primary.compute_gradients()

    def grow_trees(self) -> None:
        self._primary.grow_trees()

    def finish_round(self) -> None:
        self._primary.finish_round()
        self._follow_primary_round()

    def _follow_primary_round(self) -> None:
        for session in self._sessions[1:]:
            session.run_round()
        self._booster_round_counts.append([session.booster.get_round_count() for session in self._sessions])
        self._pooled_margin = self._pool_margins(lambda index, _, dataset: self._sessions[index].get_margins(dataset))
        scored_margin = self._pooled_margin[self._scored_rows]
        if self.config.calibrate:
            self.calibration.fit_round(self._calibrator, scored_margin)
        self.round_count += 1
        self._pooled_scores = self._score_margins(self._plan.out_of_fold, scored_margin)
        self._record_pooled_round()

    def evaluate(self, dataset: TrainingDataset) -> list[Score]:
        if dataset is self._plan.out_of_fold:
            return self._pooled_scores
        index = self._plan.folds[0].evals.index(dataset)
        pairs = zip(self._ensemble, self._plan.folds, strict=False)
        margins = [session.get_margins(fold.evals[index]) for session, fold in pairs]
        return self._score_margins(dataset, reduce(np.add, map(multiply_columns, margins, self._weights, strict=True)))

    def reload_datasets(self) -> bool:
        """Callbacks have no access to the folds' datasets."""
        return False

    def set_params(self, params: Mapping[str, Any]) -> None:
        for session in self._sessions:
            session.set_params(params)

    def set_positive_factors(self, factors: np.ndarray | None) -> None:
        self.config = replace(self.config, positive_factors=factors)
        for session in self._sessions:
            session.set_positive_factors(factors)

    def finalize_model(self, model: Model, round_count: int | None = None) -> TrainingResult:
        round_count = self.round_count if round_count is None else round_count
        transform = self.calibration.get_transform(self._offset, round_count)
        pooled_margin = self._get_pooled_margin(round_count)
        if self.config.calibrate and self.config.task.classes > 2:
            by_class = self._calibrator.fit(pooled_margin[self._scored_rows], by_class=True)
            transform = by_class if np.ndim(by_class.slope) else transform
        probabilities = self._compute_row_probabilities(to_host(pooled_margin), transform)
        primary_model = self._primary.trees.write_leaves(model)
        if not self._plan.is_merged:
            return TrainingResult(primary_model.apply_transform(transform), probabilities)
        models = [primary_model, *(self._read_model(index, round_count) for index in range(1, len(self._ensemble)))]
        return TrainingResult(self.config.backend.average_models(models, self._weights, transform), probabilities)

    @cached_property
    def _offset(self) -> np.ndarray:
        """The intercept that the ensemble lacks. The boosters' initial margins are fixed after the first round."""
        offset = np.sum(self._weights * [session.offset for session in self._ensemble], axis=0)
        if self.config.task.link != "softmax" or self._plan.rows.base_margin is not None:
            return offset
        # A softmax ignores a constant added to all margins, but not once each class has its own weights over the folds.
        levels = np.array([logsumexp(fold.margins.get_initial_margin() + fold.offset) for fold in self._ensemble])
        return offset + levels.mean() - levels @ self._weights

    @cached_property
    def _calibrator(self) -> ValidationCalibrator:
        initial_margins = [session.margins.get_initial_margin() for session in self._ensemble]
        initial_margin = np.sum(self._weights * initial_margins, axis=0)
        calibrator = ValidationCalibrator(self.config, self._primary.compute, self._pool, initial_margin, self._offset)
        is_scored = self._pool.targets.class_weights > 0
        if not (self.config.task.is_multi_label or is_scored.all()):
            needs_center = self.config.task.link == "softmax" and self._pool.base_margin is None
            prior = np.mean([session.prior for session in self._ensemble], axis=0)
            calibrator.exclude_classes(is_scored, prior if needs_center else None)
        return calibrator

    def _score_margins(self, dataset: TrainingDataset, margin: np.ndarray) -> list[Score]:
        transform = self.calibration.get_transform(self._offset)
        return self._evaluators[dataset].evaluate(margin, transform, self.calibration.initial_margin)

    def _record_pooled_round(self) -> None:
        metrics = self.config.metrics
        name = metrics.find_names(metrics.stopping, self._pooled_scores)[0]
        value = next(score.value for score in self._pooled_scores if score.name == name)
        for sign in (1, -1):
            if sign not in self._extreme_rounds or sign * value < self._extreme_rounds[sign].signed_score:
                self._extreme_rounds[sign] = _PooledRound(sign * value, self.round_count, self._pooled_margin)
        self._plan.report_progress(**{name: value})

    def _pool_margins(self, get_margins: Callable[[int, Fold, TrainingDataset], np.ndarray]) -> np.ndarray:
        """Concatenate the folds' validation margins, each with its own offset in place of the ensemble's."""
        parts = []
        for index, fold in enumerate(self._plan.folds):
            if fold.validation:
                margin = get_margins(index, fold, fold.validation)
                parts.append(
                    margin + np.asarray(self._sessions[index].offset - self._offset, margin.dtype, like=margin)
                )
        return np.concatenate(parts)

    def _get_pooled_margin(self, round_count: int) -> np.ndarray:
        """Predict only for a round that a callback chose by a criterion of its own."""
        stored = {entry.round_count: entry.margin for entry in self._extreme_rounds.values()}
        stored[self.round_count] = self._pooled_margin
        if round_count in stored:
            return stored[round_count]

        def predict_margins(index: int, fold: Fold, dataset: TrainingDataset) -> np.ndarray:
            rows = take_rows(self._plan.rows, fold.validation_indices)
            return self.config.backend.predict_margins(self._read_model(index, round_count), dataset, rows)

        return self._pool_margins(predict_margins)

    def _read_model(self, fold_index: int, round_count: int) -> Model:
        session = self._sessions[fold_index]
        booster_round_count = self._booster_round_counts[round_count - 1][fold_index]
        return session.trees.write_leaves(session.booster.read_model(booster_round_count))

    def _compute_row_probabilities(self, pooled_margin: np.ndarray, transform: AffineTransform) -> np.ndarray:
        """A row that several folds validate on gets their mean, and a row that none does gets NaN."""
        rows, indices = self._plan.rows, self._pooled_indices
        fixed = self.calibration.initial_margin if rows.base_margin is None else rows.base_margin[indices]
        margin = fixed + transform.slope * (pooled_margin - fixed).astype(float) + transform.shift
        p = self.config.task.to_probabilities(margin)
        sums = np.zeros((len(rows.y), *p.shape[1:]))
        np.add.at(sums, indices, p)
        counts = np.bincount(indices, minlength=len(rows.y))
        return (sums.T / np.where(counts, counts, np.nan)).T


def _compute_column_weights(seen_classes: list[np.ndarray], task: Task) -> np.ndarray:
    """Return weights of shape (folds, K). A fold gets none in a column whose class it never saw."""
    is_trained = np.array(
        [seen if task.link == "softmax" else np.atleast_1d(seen.all(axis=0)) for seen in seen_classes]
    )
    is_trained |= ~is_trained.any(axis=0)
    return is_trained / is_trained.sum(axis=0)


def _select_scored_rows(plan: CrossFitPlan, seen_classes: list[np.ndarray]) -> slice | np.ndarray:
    """Exclude the rows of a class that their fold never saw, since the final model will have seen it."""
    y = plan.rows.y.astype(np.float32)
    pairs = zip(plan.folds, seen_classes, strict=True)
    is_scored = np.concatenate([_has_seen_class(y[fold.validation_indices], seen) for fold, seen in pairs])
    if not is_scored.any():
        raise ValueError("no fold was trained on the classes that it holds out: use more rows, or other folds")
    return slice(None) if is_scored.all() else np.flatnonzero(is_scored)


def _has_seen_class(y: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Multi-label rows always count, since an unseen label affects only its own column."""
    if seen.all() or seen.ndim == 2:
        return np.ones(len(y), bool)
    return y @ ~seen == 0 if y.ndim == 2 else seen[np.floor(y).astype(int)] & seen[np.ceil(y).astype(int)]


def _create_pool(plan: CrossFitPlan, indices: np.ndarray) -> TrainingDataset:
    rows = take_rows(plan.rows._replace(X=None, y=plan.rows.y.astype(np.float32)), indices)
    labels = LabelOnlyDataset(rows.y, rows.weight)
    return TrainingDataset(labels, labels, base_margin=rows.base_margin, target_values=rows.target_values)
