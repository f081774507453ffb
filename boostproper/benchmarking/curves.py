"""Curves of test loss against training time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

CHECKPOINTS = np.unique(np.round(1.04 ** np.arange(353)).astype(int))  # Round counts, up to a million.
TOLERANCE = 1.005  # A loss within this factor of the built-in's counts as reaching it.


class LossCurve(NamedTuple):
    """One value per checkpoint. Checkpoints after the last round repeat the final values."""

    loss: np.ndarray
    seconds: np.ndarray

    def get_seconds_to_reach(self, target_loss: float) -> float:
        """Return the time at which the loss first reaches `target_loss`, or NaN if it never does."""
        if self.loss.min() <= target_loss:
            return float(self.seconds[np.argmax(self.loss <= target_loss)])
        return np.nan


def iterate_checkpoint_margins(
    round_count: int, predict_margin_range: Callable[[int, int], np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield a model's cumulative margins at each checkpoint up to `round_count`."""
    start = 0
    margin = np.zeros(())
    for stop in np.unique(CHECKPOINTS.clip(max=round_count)).tolist():
        margin = margin + predict_margin_range(start, stop)
        start = stop
        yield margin


def pad_to_checkpoints(losses: list[float]) -> np.ndarray:
    return np.pad(losses, (0, len(CHECKPOINTS) - len(losses)), "edge")
