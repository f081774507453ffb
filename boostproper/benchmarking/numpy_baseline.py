"""An optimized NumPy log loss: it computes in float32, reuses its buffers and does not validate its input."""

import numpy as np
from numpy import add, divide, exp, multiply, subtract

from boostproper.tasks.targets import Targets

GradientPair = tuple[np.ndarray, np.ndarray]
_MAX_ABS_MARGIN = 80  # The sum of 1,000 exponentials of this margin is finite in float32.


class WorkBuffers:
    """Holds float32 work buffers with the shape and memory order of `margin`."""

    def __init__(self, margin: np.ndarray) -> None:
        self.g, self.h, self.p, self.q, self.u = (np.empty_like(margin, np.float32) for _ in range(5))

    def compute_sigmoid(self, margin: np.ndarray, out: np.ndarray) -> np.ndarray:
        exp(np.negative(margin, out, dtype=np.float32), out)
        return np.reciprocal(add(out, 1, out), out)

    def compute_softmax(self, margin: np.ndarray, out: np.ndarray) -> np.ndarray:
        # Reductions over a short last axis are slow in NumPy, so this clips instead of subtracting each row's maximum.
        exp(np.clip(margin, -_MAX_ABS_MARGIN, _MAX_ABS_MARGIN, out, dtype=np.float32), out)
        return divide(out, _sum_rows(out), out)

    def compute_probabilities(self, margin: np.ndarray) -> np.ndarray:
        return (self.compute_sigmoid if margin.ndim == 1 else self.compute_softmax)(margin, self.h)

    def compute_log_loss_derivatives(self, y: np.ndarray, margin: np.ndarray) -> GradientPair:
        """Return the gradient and the hessian. With three or more classes, `y` is one-hot."""
        p = self.compute_probabilities(margin)
        return subtract(p, y, self.g), subtract(p, np.square(p, self.p), self.h)


class NumpyLogLoss:
    """The objective and the metric for one dataset. `offset` is an intercept to add to the booster's margins."""

    def __init__(self, targets: Targets, offset: np.ndarray | None, hessian_factor: float) -> None:
        label = targets.label
        class_count = targets.task.classes
        self.y = label if class_count == 2 else (label[:, None] == np.arange(class_count)).astype(np.float32)
        self.weight = targets.weight
        self.offset = None if offset is None else offset.astype(np.float32)
        self.hessian_factor = hessian_factor
        self._buffers: WorkBuffers | None = None

    def compute_gradients(self, margin: np.ndarray, _: object) -> GradientPair:
        buffers = self._get_buffers(margin)
        with np.errstate(over="ignore"):
            margin = self._add_offset(margin, buffers.u)
            g, h = buffers.compute_log_loss_derivatives(self.y, margin)
        if self.weight is not None:
            multiply(g.T, self.weight, g.T), multiply(h.T, self.weight, h.T)
        return g, h if self.hessian_factor == 1 else multiply(h, self.hessian_factor, h)

    def compute_metric(self, margin: np.ndarray, _: object) -> tuple[str, float, bool]:
        buffers = self._get_buffers(margin)
        with np.errstate(over="ignore"):
            margin = self._add_offset(margin, buffers.u)
            p = buffers.compute_probabilities(margin)
        if p.ndim == 2:
            losses = np.log(np.einsum("nk,nk->n", p, self.y).clip(1e-15))
        else:
            log_q = np.log(subtract(1, p, buffers.q).clip(1e-15, out=buffers.q), buffers.q)
            losses = add(multiply(self.y, margin, p, dtype=np.float32), log_q, p)
        return "log_loss", -float(np.average(losses, weights=self.weight)), False

    def _get_buffers(self, margin: np.ndarray) -> WorkBuffers:
        """Allocate the buffers on the first call, when the booster's memory order is known."""
        if self._buffers is None:
            self._buffers = WorkBuffers(margin)
            self.y = np.asarray(self.y, order="F" if np.isfortran(margin) else "C")
        return self._buffers

    def _add_offset(self, margin: np.ndarray, out: np.ndarray) -> np.ndarray:
        return margin if self.offset is None else add(margin, self.offset, out, dtype=np.float32)


def _sum_rows(x: np.ndarray) -> np.ndarray:
    return np.einsum("nk->n", x)[:, None]
