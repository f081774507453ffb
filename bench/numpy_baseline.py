"""Objectives and metrics in optimized NumPy: float32 arithmetic, preallocated buffers and no input validation."""

import numpy as np
from numpy import add, divide, exp, multiply, subtract

import boostproper as bp

type Derivatives = tuple[np.ndarray, np.ndarray]
FLOAT32 = {"dtype": np.float32}
MAX_MARGIN = 80  # The sum of exp(MAX_MARGIN) over 1,000 classes does not overflow float32.


class NumpyBaseline:
    """One rule, with buffers for margins of the shape and memory order of `margin`."""

    def __init__(self, rule: bp.Rule, margin: np.ndarray) -> None:
        self.rule = rule
        self.g, self.h, self.p, self.q, self.u = (np.empty_like(margin, np.float32) for _ in range(5))

    def compute_binary_derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        g, h = self.g, self.h
        match self.rule:
            case bp.Log():
                return self._compute_log_derivatives(y, compute_sigmoid(margin, h))
            case bp.Exponential():
                exp(multiply(subtract(0.5, y, g), margin, h, **FLOAT32), h)
                return multiply(g, h, g), multiply(h, 0.25, h)
            case bp.Focal(gamma):
                return self._compute_focal_derivatives(gamma, y, margin)
        p = compute_sigmoid(margin, self.p)
        subtract(p, y, g)
        multiply(p, subtract(1, p, self.q), h)
        u = self._compute_row_weight(p, self.q, h)
        multiply(g, u, g)
        multiply(h, u, h)
        return g, np.maximum(h, multiply(np.abs(g, p), 0.25, p), out=h)

    def compute_multiclass_derivatives(self, one_hot: np.ndarray, margin: np.ndarray) -> Derivatives:
        g, h, u = self.g, self.h, self.u
        if isinstance(self.rule, bp.Log):
            return self._compute_log_derivatives(one_hot, compute_softmax(margin, h))
        p = compute_softmax(margin, self.p)
        match self.rule:
            case bp.Exponential():
                root = np.sqrt(p, self.q)
                root_sum = sum_rows(root)
                multiply(root, sum_rows(divide(one_hot, root, u)), g)
                subtract(g, multiply(u, root_sum, u), g)
                subtract(multiply(root, root_sum, h), p, h)
                multiply(np.abs(g, u), 0.25, u)
            case bp.Brier():
                multiply(subtract(p, one_hot, g), p, g)
                subtract(g, multiply(p, sum_rows(g), u), g)
                add(multiply(p, -2, u), 1 + sum_rows(np.square(p, h)), u)
                multiply(h, u, h)
                np.abs(g, u)
            case _:
                raise NotImplementedError(f"no multiclass NumPy baseline for rule={self.rule!r}")
        return g, np.maximum(h, u, out=h)

    def compute_binary_loss(self, y: np.ndarray, margin: np.ndarray) -> float:
        p = self.p
        match self.rule:
            case bp.Brier():
                subtract(compute_sigmoid(margin, p), y, p)
                return float(p @ p) / len(p)
            case bp.Exponential():
                return float(exp(multiply(subtract(0.5, y, p), margin, p, **FLOAT32), p).mean())
            case bp.Log():
                multiply(multiply(subtract(0.5, y, p), margin, p, **FLOAT32), 2, p)
                return float(np.log(add(exp(p, p), 1, p), p).mean())
        raise NotImplementedError(f"no NumPy metric for rule={self.rule!r}")

    def _compute_log_derivatives(self, y: np.ndarray, p: np.ndarray) -> Derivatives:
        return subtract(p, y, self.g), subtract(p, np.square(p, self.p), self.h)

    def _compute_row_weight(self, p: np.ndarray, q: np.ndarray, pq: np.ndarray) -> np.ndarray:
        """Returns the gradient over that of log loss, up to a constant. It may overwrite `p` and `q`."""
        u = self.u
        match self.rule:
            case bp.Brier():
                return pq
            case bp.Spherical():
                subtract(0.5, pq, u)  # Half of p² + q².
                return divide(pq, multiply(u, np.sqrt(u, q), u), u)
            case bp.Vince():
                return multiply(exp(p, u), pq, u)
            case bp.Beta(a, b):
                return multiply(_raise_in_place(p, a), _raise_in_place(q, b), u)
            case bp.Power(alpha):
                return multiply(add(_raise_in_place(p, alpha - 2), _raise_in_place(q, alpha - 2), u), pq, u)
            case bp.Pseudospherical(alpha):
                _raise_in_place(add(_raise_in_place(p, alpha), _raise_in_place(q, alpha), p), 1 / alpha - 2)
                np.copyto(u, pq)
                return multiply(_raise_in_place(u, alpha - 1), p, u)
        raise NotImplementedError(f"no binary NumPy baseline for rule={self.rule!r}")

    def _compute_focal_derivatives(self, gamma: float, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        """This is plain focal loss, which is what users implement. The proper version needs a root search."""
        g, h, s, t, sign = self.g, self.h, self.p, self.q, self.u
        multiply(subtract(y, 0.5, sign), 2, sign)
        subtract(1, compute_sigmoid(multiply(sign, margin, s, **FLOAT32), s), t)
        multiply(np.log(s, h), gamma, h)
        subtract(multiply(s, h, g), t, g)
        multiply(divide(add(h, gamma + 1, h), gamma, h), t, h)
        multiply(subtract(h, g, h), s, h)
        focus = _raise_in_place(t, gamma)
        return multiply(multiply(g, focus, g), sign, g), multiply(multiply(h, focus, h), gamma, h)


class NumpyLogLoss:
    """The objective and the metric of a booster's built-in log loss on one dataset, whose labels are read once."""

    def __init__(self, booster: str, y: np.ndarray, class_count: int) -> None:
        self.booster = booster
        self.class_count = class_count
        labels = y if class_count == 2 else y[:, None] == np.arange(class_count)
        self.y = np.asarray(labels, np.float32, order="C" if booster == "xgboost" else "F")
        self.signs = 1 - 2 * self.y
        self.g, self.h, self.p = (np.empty_like(self.y) for _ in range(3))

    def compute_derivatives(self, margin: np.ndarray, _dataset: object) -> Derivatives:
        g, h, p = self.g, self.h, self.p
        (compute_sigmoid if self.class_count == 2 else compute_softmax)(margin, p)
        subtract(p, self.y, g)
        if self.class_count > 2 and self.booster == "xgboost":
            return g, np.abs(g, h)
        subtract(p, np.square(p, h), h)
        return g, h if self.class_count == 2 else multiply(h, self.class_count / (self.class_count - 1), h)

    def compute_metric(self, margin: np.ndarray, _dataset: object) -> tuple[str, float] | tuple[str, float, bool]:
        p = self.p
        if self.class_count == 2:
            loss = np.log(add(exp(multiply(self.signs, margin, p, **FLOAT32), p), 1, p), p).mean()
        else:
            exp(np.clip(margin, -MAX_MARGIN, MAX_MARGIN, p, **FLOAT32), p)
            loss = np.log(np.einsum("nk->n", p) / np.einsum("nk,nk->n", p, self.y)).mean()
        return ("log_loss", float(loss)) if self.booster == "xgboost" else ("log_loss", float(loss), False)


def compute_sigmoid(margin: np.ndarray, out: np.ndarray) -> np.ndarray:
    exp(np.negative(margin, out, **FLOAT32), out)
    return np.reciprocal(add(out, 1, out), out)


def compute_softmax(margin: np.ndarray, out: np.ndarray) -> np.ndarray:
    # NumPy reduces slowly over a short last axis, so this clips instead of subtracting the row maximum.
    exp(np.clip(margin, -MAX_MARGIN, MAX_MARGIN, out, **FLOAT32), out)
    return divide(out, sum_rows(out), out)


def sum_rows(x: np.ndarray) -> np.ndarray:
    return np.einsum("nk->n", x)[:, None]


def _raise_in_place(x: np.ndarray, exponent: float) -> np.ndarray:
    x **= exponent  # The operator has fast paths for exponents such as 2 and 0.5.
    return x
