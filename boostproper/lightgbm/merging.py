"""Merges LightGBM models into one model that averages their margins."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import lightgbm as lgb
import numpy as np

from boostproper.calibration.transform import AffineTransform
from boostproper.lightgbm.model import LightGBMModel


def average_models(
    models: Sequence[LightGBMModel], weights: np.ndarray, transform: AffineTransform | None
) -> lgb.Booster:
    """Return a Booster with the weighted mean of the margins. `weights` has shape (models, columns).

    With `transform`, the result is a logistic or softmax model. Without it, it keeps the first model's objective.
    """
    first_model = models[0]
    columns = first_model.task.columns
    rounds_by_model: list[list[list[str]]] = []
    slope, shift, _ = transform or AffineTransform(1 / first_model.log_odds_scale, np.zeros(columns))
    for model, weight in zip(models, weights, strict=True):
        divisor = model.round_count if model.is_average else 1
        scaled_trees = model.scale_trees(slope * weight * model.log_odds_scale / divisor, shift)
        rounds_by_model.append(
            [scaled_trees[start : start + columns] for start in range(0, len(scaled_trees), columns)]
        )
        shift = np.zeros(columns) if scaled_trees else shift  # Only the first model with trees takes the shift.
    interleaved_rounds = chain.from_iterable(zip_longest(*rounds_by_model, fillvalue=list[str]()))
    trees = list(chain.from_iterable(interleaved_rounds))
    first_model.header = [line for line in first_model.header if line != "average_output"]
    booster = first_model.create_booster(trees, transform and first_model.task, transform)
    booster.best_iteration = 0
    booster.best_score = {}
    return booster
