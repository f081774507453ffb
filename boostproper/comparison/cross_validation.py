"""Cross-validates scoring rules against the built-in objective."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from boostproper.comparison.candidates import CandidateModel
from boostproper.comparison.fold_trainer import get_fold_trainer
from boostproper.comparison.fold_trainer.base import FoldTrainer
from boostproper.comparison.folds import Fold, argsort_by_repetition, get_resampling_clusters
from boostproper.comparison.inputs import DEFAULT_RULES, ComparisonInputs
from boostproper.comparison.refitting import Refitter
from boostproper.comparison.result import Comparison
from boostproper.comparison.rounds import RoundRecorder
from boostproper.comparison.setup import describe_training
from boostproper.comparison.statistics import HeldOutForecasts
from boostproper.data.split import DataSplit
from boostproper.data.splitting import take_rows
from boostproper.progress import show_progress_bar
from boostproper.rules import registry
from boostproper.tasks import Task


class TimedFit[BoosterT](NamedTuple):
    model: BoosterT
    recorder: RoundRecorder[BoosterT]
    seconds: float


class FoldResult(NamedTuple):
    """The result of one candidate on one fold. `probabilities` are for the fold's test rows."""

    probabilities: np.ndarray
    by_round: pd.DataFrame
    round_count: int
    seconds: float


def compare(
    X: Any,
    y: Any,
    rules: Sequence[registry.RuleLike] = DEFAULT_RULES,
    booster: str | Sequence[str] = "xgboost",
    cv: Any = 5,
    params: Mapping[Any, Any] | None = None,
    random_state: Any = 0,
    *,
    trees: str | Sequence[str] | None = None,
    row_sampling: str | Sequence[str | None] | None = None,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    repeats: int = 1,
    calibrate: bool = True,
    select_by: registry.RuleLike = "log",
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Cross-validate each rule and the built-in objective on the same folds, and test their differences.

    Parameters
    ----------
    X : array, sparse matrix or DataFrame of shape (n_rows, n_features)
        The features. A DataFrame may have text, categorical and date columns.
    y : array-like of shape (n_rows,) or (n_rows, n_classes)
        Class labels or probabilities. For successes over trials, pass the trials as `sample_weight`.
    rules : sequence of str or Rule
        The scoring rules to train on.
    booster : {"xgboost", "lightgbm", "both"}
    cv : int, scikit-learn splitter or list of splits
        An integer is a number of stratified, shuffled folds.
    params : dict, optional
        Booster parameters. A nested dict applies only to the models that its key selects: the name of a rule, of a
        booster or of a tree strategy, "importance" for the models that sample rows, or "built-in".
    random_state : int, RandomState or None
        Seeds the folds, the boosters and the significance test.
    trees : str or sequence of str, optional
        The tree strategies to train every rule with. By default, every rule uses "per_class", and with three or more
        classes the first rule also uses "shared".
    row_sampling : {None, "importance"} or a sequence of these, optional
        With "importance", the rules find their splits on a sample of the rows. `[None, "importance"]` trains each of
        them with and without sampling. The built-in objective always trains on all rows.
    pos_label : label, optional
        The positive class of a two-class problem, to which the forecasts and asymmetric rules refer.
    sample_weight : array-like of shape (n_rows,), optional
    groups : array-like of shape (n_rows,), optional
        Rows of the same group are split and resampled together.
    repeats : int
        The number of repetitions of the cross-validation. It requires an integer `cv`.
    calibrate : bool
        Whether to add a calibrated variant of every model.
    select_by : str or Rule
        The rule that determines the differences and the winner.
    n_jobs : int, optional
        The number of folds to train in parallel.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown on a terminal or in a notebook.

    Returns
    -------
    Comparison
        The scores, the significance test and the held-out forecasts of all models.
    """
    inputs = ComparisonInputs(
        DataSplit(X, y, sample_weight),
        groups=groups,
        rules=rules,
        trees=trees,
        row_sampling=row_sampling,
        pos_label=pos_label,
        cv=cv,
        random_state=random_state,
        repeats=repeats,
        select_by=select_by,
    )
    worker_count = min(joblib.effective_n_jobs(n_jobs), len(inputs.folds))
    candidates = inputs.make_candidates(booster, params, calibrate, worker_count=worker_count)
    by_fold = _run_folds(inputs, candidates, worker_count, progress)
    by_model = {candidate.name: [results[candidate.name] for results in by_fold] for candidate in candidates}

    costs = {
        name: np.mean([(result.round_count, result.seconds) for result in results], axis=0)
        for name, results in by_model.items()
    }
    curves = {
        (name, fold): result.by_round for name, results in by_model.items() for fold, result in enumerate(results)
    }
    return Comparison(
        _pool_forecasts(inputs, candidates, by_model),
        rule=inputs.selection_rule,
        random_state=inputs.seed,
        setup=describe_training(inputs, candidates, random_state) | {"select_by": inputs.selection_rule.name},
        costs=pd.DataFrame(costs, ["rounds", "seconds"]).T,
        by_round=pd.concat(curves, names=["model", "fold"]),
        refit=_make_refitter(inputs, candidates, y, pos_label),
    )


def _pool_forecasts(
    inputs: ComparisonInputs, candidates: list[CandidateModel], by_model: Mapping[str, list[FoldResult]]
) -> HeldOutForecasts:
    test_indices = np.concatenate([fold.test for fold in inputs.folds])
    fold_indices = np.repeat(np.arange(len(inputs.folds)), [len(fold.test) for fold in inputs.folds])
    order = argsort_by_repetition(test_indices)
    row_indices = test_indices[order]
    clusters, cluster_description = get_resampling_clusters(
        row_indices, inputs.groups, inputs.is_in_time_order, inputs.copy_sources
    )
    return HeldOutForecasts(
        y=inputs.data.y[row_indices],
        probabilities={
            name: np.concatenate([result.probabilities for result in results])[order]
            for name, results in by_model.items()
        },
        baselines={candidate.name: candidate.baseline for candidate in candidates},
        label_encoder=inputs.label_encoder,
        weight=None if inputs.weight is None else inputs.weight[row_indices],
        clusters=clusters,
        cluster_description=cluster_description,
        row_indices=row_indices,
        fold_indices=fold_indices[order],
    )


def _make_refitter(inputs: ComparisonInputs, candidates: list[CandidateModel], y: Any, pos_label: Any) -> Refitter:
    labels = inputs.label_encoder.labels
    needs_pos_label = len(labels) == 2 and (pos_label is not None or labels[0] > labels[1])
    return Refitter(
        entries={candidate.name: candidate for candidate in candidates},
        rows=inputs.data._replace(y=copy.deepcopy(y)),
        coding=inputs.feature_encoder,
        groups=inputs.groups,
        cv=inputs.cv,
        pos_label=labels.tolist()[1] if needs_pos_label else None,
    )


def _run_folds(
    inputs: ComparisonInputs, candidates: list[CandidateModel], worker_count: int, progress: bool | None
) -> list[dict[str, FoldResult]]:
    run_fold = partial(_run_fold, inputs.data, inputs.task, candidates)
    with show_progress_bar(progress, len(inputs.folds) * len(candidates), "fit") as update_progress:
        if worker_count == 1:
            return [run_fold(fold, index == 0, update_progress) for index, fold in enumerate(inputs.folds)]
        by_fold = []
        jobs = (joblib.delayed(run_fold)(fold, needs_warmup=True) for fold in inputs.folds)
        for results in joblib.Parallel(worker_count, return_as="generator")(jobs):
            by_fold.append(results)
            update_progress(len(candidates))
        return by_fold


def _run_fold(
    data: DataSplit,
    task: Task,
    candidates: list[CandidateModel],
    fold: Fold,
    needs_warmup: bool,
    update_progress: Callable[[], None] = lambda: None,
) -> dict[str, FoldResult]:
    """With `needs_warmup`, each candidate first trains for one round, so that its time excludes JIT compilation."""
    train, valid, test = (take_rows(data, indices) for indices in fold)
    results = {}
    for booster, (baseline, *others) in groupby(candidates, lambda candidate: candidate.booster):
        trainer = get_fold_trainer(booster)(train, valid, task, baseline.params)
        test_features = trainer.prepare_features(test.X)
        for candidate, fit in _fit_candidates(trainer, baseline, others, needs_warmup):
            results[candidate.name] = FoldResult(
                probabilities=trainer.predict_probabilities(fit.model, test_features),
                by_round=fit.recorder.to_frame(candidate.calibrate),
                round_count=trainer.count_rounds(fit.model),
                seconds=fit.seconds,
            )
            update_progress()
    return results


def _fit_candidates(
    trainer: FoldTrainer, baseline: CandidateModel, others: list[CandidateModel], needs_warmup: bool
) -> Iterator[tuple[CandidateModel, TimedFit]]:
    baseline_fit = _fit_candidate(trainer, baseline, needs_warmup)
    yield baseline, baseline_fit
    for candidate in others:
        if candidate.rule is None and candidate.calibrate:
            # The built-in objective cannot stop early on the calibrated loss, so its model is calibrated afterwards.
            yield candidate, _calibrate_fit(trainer, candidate, baseline_fit, needs_warmup)
        else:
            yield candidate, _fit_candidate(trainer, candidate, needs_warmup)


def _fit_candidate(trainer: FoldTrainer, candidate: CandidateModel, needs_warmup: bool) -> TimedFit:
    if needs_warmup:
        trainer.fit(candidate.limit_to_one_round())
    valid_targets = trainer.get_fold_data(candidate).valid_targets
    recorder = RoundRecorder(valid_targets, partial(trainer.get_validation_margins, candidate))
    start_time = time.perf_counter()
    model = trainer.fit(candidate, recorder)
    return TimedFit(model, recorder, time.perf_counter() - start_time - recorder.overhead_seconds)


def _calibrate_fit(trainer: FoldTrainer, candidate: CandidateModel, fit: TimedFit, needs_warmup: bool) -> TimedFit:
    if needs_warmup:
        trainer.calibrate_model(trainer.fit(candidate.limit_to_one_round()))
    start_time = time.perf_counter()
    model = trainer.calibrate_model(fit.model)
    return TimedFit(model, fit.recorder, fit.seconds + time.perf_counter() - start_time)
