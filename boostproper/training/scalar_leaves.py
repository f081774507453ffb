"""What the parts of a session have in common if each tree adds to one margin."""

from collections.abc import Mapping
from typing import Any

from boostproper.objectives.gradients import Gradients
from boostproper.training.backend import BoosterAdapter
from boostproper.training.model import Model


class ScalarLeaves:
    """The booster takes every parameter, and its trees already have the final model's form."""

    def __init__(self, booster: BoosterAdapter, gradients: Gradients) -> None:
        self._booster = booster
        self.bind_gradients(gradients)

    def bind_gradients(self, gradients: Gradients) -> None:
        self._gradients = gradients

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._booster.set_params(params)

    def write_leaves(self, model: Model) -> Model:
        if (task := self._gradients.targets.task).is_multi_label:  # LightGBM's model has no objective that says so.
            model.task = task
        return model
