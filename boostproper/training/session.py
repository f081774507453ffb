"""The training session, which owns the round. The booster's own `train` runs the loop around it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from boostproper.data.dataset import TrainingDataset
from boostproper.objectives.gradients import Gradients
from boostproper.tasks.targets import Targets
from boostproper.training.backend import BoosterAdapter, Derivatives
from boostproper.training.calibration import CalibrationHistory, ValidationCalibrator
from boostproper.training.config import TrainingConfig
from boostproper.training.datasets import DatasetState, weight_training_targets
from boostproper.training.evaluator import Evaluator
from boostproper.training.metric_set import Score
from boostproper.training.model import Model
from boostproper.training.trees import Processor


class TrainingResult[BoosterT](NamedTuple):
    booster: BoosterT  # A native model that predicts probabilities.
    out_of_fold_probabilities: np.ndarray | None = None


class Session(Protocol):
    """What the boosters' callback adapters drive: a `TrainingSession` or a `CrossFitSession`."""

    config: TrainingConfig
    booster: BoosterAdapter
    calibration: CalibrationHistory
    round_count: int

    def run_round(self) -> None: ...

    def compute_gradients(self) -> Derivatives:
        """Return the derivatives of all rows, for a loop that grows the trees itself."""

    def grow_trees(self) -> None:
        """The part of `run_round` before `finish_round`."""

    def finish_round(self) -> None:
        """The part of `run_round` after the booster has grown its trees."""

    def evaluate(self, dataset: TrainingDataset) -> list[Score]:
        """Score the model that would be returned if the last finished round were the final one."""

    def reload_datasets(self) -> bool:
        """Follow a callback's changes to labels or weights, and return whether there were any."""

    def set_params(self, params: Mapping[str, Any]) -> None: ...

    def set_positive_factors(self, factors: np.ndarray | None) -> None:
        """Follow a callback's change to `scale_pos_weight`."""

    def finalize_model(self, model: Model, round_count: int | None = None) -> TrainingResult:
        """`model` holds the booster's trees after `round_count` of this session's rounds, by default all of them."""


class TrainingSession:
    """Trains one booster. `states` holds `train` and any evaluation sets, such as `calibration_set`."""

    def __init__(
        self,
        config: TrainingConfig,
        booster: BoosterAdapter,
        processor: Processor,
        states: Mapping[TrainingDataset, DatasetState],
        train: TrainingDataset,
        calibration_set: TrainingDataset | None = None,
    ) -> None:
        self.config, self.booster, self.compute = config, booster, processor.compute
        self._processor = processor
        self.states = dict(states)
        self.train, self.calibration_set = train, calibration_set
        self.calibration = CalibrationHistory(config)
        self.round_count = 0
        self._evaluators: dict[TrainingDataset, Evaluator] = {}
        self._start_from_prior()

    def run_round(self) -> None:
        self.grow_trees()
        self.finish_round()

    def grow_trees(self) -> None:
        self.trees.select_rows(self.round_count)
        gradient, hessian = self.trees.compute_gradients()
        self.trees.grow_trees(self.round_count, gradient, hessian)

    def compute_gradients(self) -> Derivatives:
        return self.trees.compute_gradients()

    def finish_round(self) -> None:
        partition = self.trees.assign_leaves()
        leaves = self.trees.solve_leaves(partition)
        self.margins.update_margins(leaves)
        if self.calibration_set is not None:
            self.calibration.fit_round(self._calibrator, self.get_margins(self.calibration_set))
        self.round_count += 1

    def evaluate(self, dataset: TrainingDataset) -> list[Score]:
        if dataset not in self._evaluators:
            self._evaluators[dataset] = Evaluator(self.config, self.compute, self.states[dataset])
        transform = self.calibration.get_transform(self.offset)
        return self._evaluators[dataset].evaluate(self.get_margins(dataset), transform, self.calibration.initial_margin)

    def get_margins(self, dataset: TrainingDataset) -> np.ndarray:
        """Return the uncalibrated margins, without `offset`."""
        return self.margins.get_margins(self.states[dataset])

    def reload_datasets(self) -> bool:
        if not (stale := [dataset for dataset, state in self.states.items() if state.is_stale]):
            return False
        for dataset in stale:
            self.states[dataset] = DatasetState(self.config, dataset)
            self._evaluators.pop(dataset, None)
        vars(self).pop("_calibrator", None)
        if self.round_count:
            self._rebind_gradients()
        else:
            self._start_from_prior()
        return True

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.trees.set_params(params)

    def set_positive_factors(self, factors: np.ndarray | None) -> None:
        self.config = replace(self.config, positive_factors=factors)
        self._rebind_gradients()

    def finalize_model(self, model: Model, round_count: int | None = None) -> TrainingResult:
        model = self.trees.write_leaves(model)
        if self.config.is_shared and self._intercept is None and not (self.config.calibrate and self.round_count):
            return TrainingResult(model.booster)  # It was written with its objective and its intercept.
        return TrainingResult(model.apply_transform(self.calibration.get_transform(self.offset, round_count)))

    def _start_from_prior(self) -> None:
        state = self.states[self.train]
        targets = weight_training_targets(self.config, state)
        self.prior = targets.prior
        self._intercept = self.config.get_offset(self.booster.booster, self.prior, state.base_margin is not None)
        self.offset = np.zeros(self.config.task.columns) if self._intercept is None else self._intercept
        gradients = self._create_gradients(targets)
        self.trees, self.margins = self._processor.create_round_parts(self.config, self.booster, state, gradients)

    def _rebind_gradients(self) -> None:
        self.trees.bind_gradients(self._create_gradients(weight_training_targets(self.config, self.states[self.train])))

    def _create_gradients(self, targets: Targets) -> Gradients:
        config = self.config
        return Gradients(
            config.backend, config.rule, targets, self._intercept, is_shared=config.is_shared, compute=self.compute
        )

    @cached_property
    def _calibrator(self) -> ValidationCalibrator:
        """Created after the first trees, since callbacks can change the initial margin until then."""
        assert self.calibration_set is not None
        state = self.states[self.calibration_set]
        return ValidationCalibrator(self.config, self.compute, state, self.margins.get_initial_margin(), self.offset)
