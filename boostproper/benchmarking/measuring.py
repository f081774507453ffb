"""Times rules and tree strategies against the built-in objective and a NumPy objective."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boostproper.benchmarking.cupy_baseline import CupyLogLoss
from boostproper.benchmarking.curves import CHECKPOINTS, LossCurve, iterate_checkpoint_margins, pad_to_checkpoints
from boostproper.benchmarking.numpy_baseline import NumpyLogLoss
from boostproper.benchmarking.result import CUPY_BASELINE, NUMPY_BASELINE, Benchmark, SplitResult
from boostproper.benchmarking.timing import IterationTimer, disable_garbage_collection, iterate_round_robin
from boostproper.calibration.temperature import Calibrator
from boostproper.comparison.candidates import BUILT_IN, CandidateModel
from boostproper.comparison.fold_trainer import get_fold_trainer
from boostproper.comparison.fold_trainer.base import CustomObjective, FoldTrainer
from boostproper.comparison.inputs import DEFAULT_RULES, ComparisonInputs
from boostproper.comparison.setup import describe_training
from boostproper.cuda.device import Device
from boostproper.cuda.discovery import open_backend
from boostproper.data.dataset import NativeDataset
from boostproper.data.split import DataSplit
from boostproper.data.splitting import take_rows
from boostproper.datasets import load_flights
from boostproper.metrics.losses import CappedLog, compute_mean_loss
from boostproper.progress import show_progress_bar
from boostproper.rules import registry
from boostproper.tasks.targets import Targets

FOLD_COUNT = 5
_DEFAULT_SPLIT_COUNT = 3
_MIN_SECONDS = 1.5  # The fits of one booster on one split are repeated for at least this long.


def benchmark(
    X: Any = None,
    y: Any = None,
    rules: Sequence[registry.RuleLike] = DEFAULT_RULES,
    booster: str | Sequence[str] = "xgboost",
    params: Mapping[Any, Any] | None = None,
    *,
    trees: str | Sequence[str] | None = None,
    row_sampling: str | Sequence[str | None] | None = None,
    calibrate: bool = False,
    cv: Any = _DEFAULT_SPLIT_COUNT,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Benchmark:
    """Measure each model's time per round, and its time to reach the built-in objective's test log loss.

    The fits are interleaved. The reference models are the built-in objective and log loss in NumPy ("NumPy log").
    With three or more classes, XGBoost's own random projection to one output ("built-in projection") is also timed,
    unless `params` are incompatible with it. It has the round limits of shared trees. If `params` put XGBoost on a
    GPU and the extra `cuda` is installed, "CuPy log" replaces "NumPy log", and every time waits for the GPU.

    Parameters
    ----------
    X : array, sparse matrix or DataFrame of shape (n_rows, n_features), optional
    y : array-like of shape (n_rows,) or (n_rows, n_classes), optional
        The features and labels. The default for both is `datasets.load_flights()`.
    rules, booster, trees, row_sampling, pos_label, sample_weight, groups, random_state, progress
        See `compare`.
    params : dict, optional
        As in `compare`. The key "built-in projection" holds that model's parameters, such as `multi_projection_ratio`.
    calibrate : bool
        Whether to also time each rule with `calibrate=True`.
    cv : int, scikit-learn splitter or list of splits
        An integer is the number of folds to test on, out of five stratified folds.

    Returns
    -------
    Benchmark
        The table of times, and the curves of loss against time.
    """
    if (X is None) != (y is None):
        raise ValueError(f"pass both X and y, or neither for the flights dataset; got {'X' if X is None else 'y'}=None")
    if isinstance(cv, Integral) and not 1 <= int(cv) <= FOLD_COUNT:
        raise ValueError(f"cv must be a splitter, or an integer from 1 to {FOLD_COUNT}, got {cv!r}")
    if X is None:
        X, y = load_flights()
    inputs = ComparisonInputs(
        DataSplit(X, y, sample_weight),
        groups=groups,
        rules=rules,
        trees=trees,
        row_sampling=row_sampling,
        pos_label=pos_label,
        cv=FOLD_COUNT if isinstance(cv, Integral) else cv,
        random_state=random_state,
        max_folds=int(cv) if isinstance(cv, Integral) else None,
    )
    by_booster = _group_by_booster(inputs.make_candidates(booster, params, calibrate, include_projection=True))
    candidates = [candidate for group in by_booster.values() for candidate in group]
    devices = {name: _find_device(group[0]) for name, group in by_booster.items()}
    results: dict[str, list[SplitResult]] = defaultdict(list)
    with show_progress_bar(progress, len(inputs.folds) * len(candidates), "fit") as update_progress:
        for split_index, fold in enumerate(inputs.folds):
            train, valid, test = (take_rows(inputs.data, indices) for indices in fold)
            for booster_name, group in by_booster.items():
                trainer = get_fold_trainer(booster_name)(train, valid, inputs.task, group[0].params, is_timed=True)
                split_benchmark = SplitBenchmark(trainer, test, devices[booster_name])
                for name, result in split_benchmark.run_candidates(group, split_index, update_progress).items():
                    results[name].append(result)
    setup = describe_training(inputs, candidates, random_state)
    if gpu := devices.get("xgboost"):
        setup["gpu"] = gpu.name
    return Benchmark(
        results,
        baselines={candidate.name: candidate.baseline for candidate in candidates},
        row_count=len(inputs.data.y),
        class_count=inputs.task.classes,
        setup=setup,
    )


def _group_by_booster(candidates: list[CandidateModel]) -> dict[str, list[CandidateModel]]:
    """Return the candidates to time for each booster, with the NumPy or CuPy baseline appended.

    The calibrated built-in objective is dropped, since it cannot stop early on the calibrated loss.
    """
    return {
        booster: [
            baseline,
            *(candidate for candidate in others if candidate.rule is not None or not candidate.calibrate),
            baseline._replace(
                name=baseline.name.replace(BUILT_IN, CUPY_BASELINE if _find_device(baseline) else NUMPY_BASELINE)
            ),
        ]
        for booster, (baseline, *others) in groupby(candidates, lambda candidate: candidate.booster)
    }


def _find_device(candidate: CandidateModel) -> Device | None:
    backend = open_backend(candidate.params.get("device")) if candidate.booster == "xgboost" else None
    return backend.device if backend else None


def _is_custom_baseline(candidate: CandidateModel) -> bool:
    return candidate.rule is None and candidate.name.endswith((NUMPY_BASELINE, CUPY_BASELINE))


class SplitBenchmark[BoosterT, DatasetT: NativeDataset]:
    """Times the candidates of one booster on one split."""

    def __init__(self, trainer: FoldTrainer[BoosterT, DatasetT], test: DataSplit, device: Device | None = None) -> None:
        self.trainer, self.device = trainer, device
        self.test_targets = Targets(test.y, test.weight, trainer.task)
        self.test_features = trainer.prepare_features(test.X)
        self.valid_features = trainer.prepare_features(trainer.valid_split.X)

    def run_candidates(
        self, candidates: list[CandidateModel], split_index: int, update_progress: Callable[[], None]
    ) -> dict[str, SplitResult]:
        """Return each candidate's median times, and the losses of its first fit, which is scored after all timing."""
        for candidate in candidates:
            self._time_fit(candidate.limit_to_one_round())  # The warm-up excludes compilation and the shared binning.
        models = {}
        round_seconds = defaultdict(list)
        checkpoint_seconds = defaultdict(list)
        for candidate in iterate_round_robin(candidates, 1, _MIN_SECONDS, split_index):
            model, timer = self._time_fit(candidate)
            if candidate.name not in models:
                models[candidate.name] = model
                update_progress()
            round_seconds[candidate.name].append(timer.total_seconds / len(timer.timestamps))
            checkpoint_seconds[candidate.name].append(
                timer.estimate_seconds(CHECKPOINTS, self.trainer.count_rounds(model))
            )
        results = {}
        for candidate in candidates:
            name = candidate.name
            model = models.pop(name)
            curve = LossCurve(self._compute_losses(candidate, model), np.median(checkpoint_seconds[name], axis=0))
            results[name] = SplitResult(curve, self.trainer.count_rounds(model), float(np.median(round_seconds[name])))
        return results

    def _time_fit(self, candidate: CandidateModel) -> tuple[BoosterT, IterationTimer]:
        with disable_garbage_collection(), self.device.activate() if self.device else nullcontext():
            custom_objective = self._create_custom_objective() if _is_custom_baseline(candidate) else None
            timer = IterationTimer(self.device.synchronize) if self.device else IterationTimer()
            model = self.trainer.fit(candidate, timer, custom_objective)
            timer.stop()
        return model, timer

    def _create_custom_objective(self) -> CustomObjective:
        data = self.trainer.built_in_data
        offset = self.trainer.get_custom_objective_offset()
        hessian_factor = self.trainer.get_hessian_factor()
        objective = (
            CupyLogLoss(self.device, data.train_targets, hessian_factor)
            if self.device
            else NumpyLogLoss(data.train_targets, offset, hessian_factor)
        )
        return CustomObjective(
            objective=objective.compute_gradients,
            metric=NumpyLogLoss(data.valid_targets, offset, hessian_factor).compute_metric,
        )

    def _compute_losses(self, candidate: CandidateModel, model: BoosterT) -> np.ndarray:
        """Return the test log loss at each checkpoint."""
        trainer = self.trainer
        test_margins, valid_margins = (
            iterate_checkpoint_margins(trainer.count_rounds(model), trainer.bind_margin_predictor(model, features))
            for features in (self.test_features, self.valid_features)
        )
        if candidate.calibrate:  # A fit that stopped at an earlier checkpoint would have had a different temperature.
            calibrator = Calibrator(trainer.get_fold_data(candidate).valid_targets)
            losses = [
                compute_mean_loss(CappedLog(), self.test_targets, margin, transform.slope, transform.shift)
                for margin, transform in zip(test_margins, map(calibrator.fit, valid_margins), strict=True)
            ]
        else:
            offset = trainer.get_custom_objective_offset() if _is_custom_baseline(candidate) else None
            losses = [compute_mean_loss(CappedLog(), self.test_targets, margin, 1.0, offset) for margin in test_margins]
        return pad_to_checkpoints(losses)
