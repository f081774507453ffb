"""Records a model's validation log loss and temperature after each round."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from boostproper.calibration.temperature import Calibrator
from boostproper.metrics.losses import CappedLog, compute_mean_loss
from boostproper.tasks.targets import Targets


class RoundRecorder[BoosterT]:
    """A round callback. `overhead_seconds` is the time spent in it, which is excluded from the training time."""

    def __init__(self, valid_targets: Targets, get_margins: Callable[[BoosterT], np.ndarray]) -> None:
        self.valid_targets = valid_targets
        self.get_margins = get_margins
        self.calibrator = Calibrator(valid_targets)
        self.records: list[tuple[float, float, float]] = []
        self.overhead_seconds = 0.0
        # Calibration is scored on the rows that it was fitted to. This is Takeuchi's estimate of the bias.
        self.optimism = valid_targets.task.classes / _compute_effective_sample_size(valid_targets)

    def __call__(self, model: BoosterT) -> None:
        start_time = time.perf_counter()
        margin = self.get_margins(model)
        transform = self.calibrator.fit(margin)
        loss = compute_mean_loss(CappedLog(), self.valid_targets, margin)
        calibrated_loss = compute_mean_loss(CappedLog(), self.valid_targets, margin, transform.slope, transform.shift)
        self.records.append((loss, calibrated_loss + min(self.optimism, calibrated_loss), 1 / transform.slope))
        self.overhead_seconds += time.perf_counter() - start_time

    def to_frame(self, is_calibrated: bool) -> pd.DataFrame:
        rounds = pd.RangeIndex(1, len(self.records) + 1, name="round")
        loss, calibrated_loss, temperature = np.reshape(self.records, (-1, 3)).T
        return pd.DataFrame(
            {"log_loss": calibrated_loss if is_calibrated else loss, "temperature": temperature}, rounds
        )


def _compute_effective_sample_size(targets: Targets) -> float:
    """Return the number of unweighted rows that would estimate the intercepts equally precisely.

    The weights of soft labels are trial counts. Otherwise each row counts by its squared residual, since sampling by
    outcome puts large weights on small residuals.
    """
    if targets.weight is None or np.any(targets.label % 1):
        return targets.total
    prior = targets.prior
    weight = targets.weight.astype(float)
    classes = targets.label.argmax(axis=1) if targets.label.ndim == 2 else targets.label.astype(int)
    information = weight * (1 - 2 * prior + prior @ prior)[classes]
    return targets.total * information.sum() / (weight @ information)


def average_over_folds(by_round: pd.DataFrame, column: str) -> pd.Series:
    """Average one model's curves up to the last round that half of the folds reach.

    After a fold stops, the curve continues by the mean change of the other folds, which avoids a discontinuity.
    """
    by_fold = by_round[column].unstack("fold")
    changes = by_fold.diff().fillna(by_fold.iloc[:1]).mean(axis=1)
    return changes.cumsum()[by_fold.notna().mean(axis=1) >= 0.5]
