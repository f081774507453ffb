"""The affine map by which an intercept, a temperature or a prior shift is folded into a model's trees."""

from typing import Any, NamedTuple

import numpy as np

from boostproper.tasks import Task


class AffineTransform(NamedTuple):
    """Maps the trees' sum to slope·sum + shift. It applies neither to base margins nor to `base_score`."""

    slope: Any  # A float, or an array with one per column.
    shift: np.ndarray
    is_temperature: bool = False

    def temperature(self, task: Task) -> Any:
        """Return one per label of a multi-label model, and otherwise the inverse of the mean slope."""
        slope = self.slope if self.is_temperature else 1.0
        return 1 / slope if task.is_multi_label else 1 / float(np.mean(slope))
