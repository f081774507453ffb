"""Log loss as a user would write it in CuPy: the labels stay on the GPU, and the margins are uploaded each round."""

from typing import Any

import numpy as np

from boostproper.cuda.device import Device
from boostproper.tasks.targets import Targets


class CupyLogLoss:
    """An XGBoost objective for one dataset. It computes in float32, and returns device arrays."""

    def __init__(self, device: Device, targets: Targets, hessian_factor: float) -> None:
        self._cupy = cupy = device.cupy
        self._y = cupy.asarray(targets.label)
        if targets.task.classes > 2:
            self._y = self._y[:, None] == cupy.asarray(np.arange(targets.task.classes))
        shape = (-1, 1)[: self._y.ndim]
        self._weight = None if targets.weight is None else cupy.asarray(targets.weight.reshape(shape))
        self._hessian_factor = hessian_factor

    def compute_gradients(self, host_margin: np.ndarray, _: object) -> tuple[Any, Any]:
        margin = self._cupy.asarray(host_margin)
        if margin.ndim == 1:
            p = 1 / (1 + np.exp(-margin))
        else:
            p = np.exp(margin - margin.max(axis=1, keepdims=True))
            p /= p.sum(axis=1, keepdims=True)
        g, h = p - self._y, self._hessian_factor * p * (1 - p)
        return (g, h) if self._weight is None else (g * self._weight, h * self._weight)
