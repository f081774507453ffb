"""Per-class softmax slopes, shrunk toward their mean, and used only if they lower the cross-validated loss."""

from collections.abc import Iterator

import numpy as np
from scipy.special import log_softmax

from boostproper.kernels.common import LOSS_CAP
from boostproper.tasks.targets import Targets

_FOLD_COUNT = 5
_SLOPE_PENALTY = 300  # On deviations from the mean slope, in rows. A lower value makes easy classes overconfident.
_COMMON_SLOPE_PENALTY = 1e9  # It forces all the slopes to be equal.
_MARGINS_PER_BATCH = 1 << 16


class ClassSlopes:
    """The margins are base_margin + slopes·x + intercepts. A point holds the slopes followed by the intercepts.

    `unit_weight` is the fraction of the total weight that counts as one row.
    """

    def __init__(self, x: np.ndarray, base_margin: np.ndarray, targets: Targets, unit_weight: float) -> None:
        self.x = x
        self.base_margin = np.broadcast_to(base_margin, x.shape)
        self.label = targets.label
        self.class_count = x.shape[1]
        weight = np.ones(len(x)) if targets.weight is None else targets.weight.astype(float)
        self.weight = weight / targets.total / unit_weight
        self.identity_point = np.repeat([1.0, 0.0], self.class_count)

    def fit(self) -> np.ndarray | None:
        """Return the (2, K) slopes and intercepts, or None if the gain is below two standard errors or two nats."""
        folds = [np.arange(start, len(self.x), _FOLD_COUNT) for start in range(_FOLD_COUNT)]
        terms = [self._compute_derivatives(self.identity_point, rows) for rows in folds]
        gradient, hessian = map(sum, zip(*terms, strict=True))

        def compute_validation_losses(slope_penalty: float) -> np.ndarray:
            """One Newton step from the common slope approximates each fold's fit."""
            points = [
                self.identity_point
                + self._compute_newton_step(self.identity_point, gradient - g, hessian - h, slope_penalty)
                for g, h in terms
            ]
            return np.concatenate(list(map(self._compute_losses, points, folds, strict=True)))

        gain = compute_validation_losses(_COMMON_SLOPE_PENALTY) - compute_validation_losses(_SLOPE_PENALTY)
        return self._minimize().reshape(2, -1) if gain.sum() > max(2 * np.sqrt(gain @ gain), 2) else None

    def _minimize(self) -> np.ndarray:
        rows = np.arange(len(self.x))
        penalty = self._make_penalty_matrix(_SLOPE_PENALTY)

        def compute_cost(point: np.ndarray) -> float:
            return (
                self._compute_losses(point, rows).sum()
                + (point - self.identity_point) @ penalty @ (point - self.identity_point) / 2
            )

        point = self.identity_point
        best_cost = compute_cost(self.identity_point)
        for _ in range(30):
            step = self._compute_newton_step(point, *self._compute_derivatives(point, rows), _SLOPE_PENALTY)
            trials = ((compute_cost(trial), trial) for trial in point + np.outer(0.5 ** np.arange(10), step))
            previous_cost = best_cost
            best_cost, point = next((pair for pair in trials if pair[0] < best_cost), (best_cost, point))
            if previous_cost - best_cost < 1e-4 * best_cost:
                break
        return point

    def _make_penalty_matrix(self, slope_penalty: float) -> np.ndarray:
        """The identity term is a prior with the weight of one row, centered on the identity transform."""
        matrix = np.eye(2 * self.class_count)
        class_count = self.class_count
        matrix[:class_count, :class_count] += slope_penalty * (np.eye(class_count) - 1 / class_count)
        return matrix

    def _compute_newton_step(
        self, point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, slope_penalty: float
    ) -> np.ndarray:
        penalty = self._make_penalty_matrix(slope_penalty)
        step = -np.linalg.solve(hessian + penalty, gradient + penalty @ (point - self.identity_point))
        return step / max(
            1, np.max(-1.25 * step[: self.class_count] / point[: self.class_count])
        )  # The slopes stay positive.

    def _compute_losses(self, point: np.ndarray, rows: np.ndarray) -> np.ndarray:
        batch_losses = [
            np.sum(y * np.minimum(losses, LOSS_CAP), axis=1) for _, y, losses in self._iterate_batches(point, rows)
        ]
        return np.concatenate([[], *batch_losses])

    def _compute_derivatives(self, point: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient = np.zeros_like(point)
        hessian = np.zeros((len(point),) * 2)
        k = np.arange(self.class_count)
        for x, y, losses in self._iterate_batches(point, rows):
            active_y = np.where(losses < LOSS_CAP, y, 0)
            p = np.exp(-losses)
            active_total = active_y.sum(axis=1)[:, None]
            features = np.stack([x, np.ones_like(x)], axis=1)
            gradient += np.einsum("nk,nak->ak", active_total * p - active_y, features).ravel()
            weighted_features = ((np.sqrt(active_total) * p)[:, None] * features).reshape(len(x), -1)
            hessian -= weighted_features.T @ weighted_features
            diagonal_blocks = np.einsum("nak,nbk->kab", (active_total * p)[:, None] * features, features)
            hessian.reshape(2, len(k), 2, len(k))[:, k, :, k] += diagonal_blocks
        return gradient, hessian

    def _iterate_batches(
        self, point: np.ndarray, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield x, the weighted one-hot labels, and the loss of each outcome."""
        (slopes, intercepts) = point.reshape(2, -1)
        batch_size = max(_MARGINS_PER_BATCH // self.class_count, 1024)
        for batch in (rows[start : start + batch_size] for start in range(0, len(rows), batch_size)):
            x = self.x[batch].astype(float)
            y = self.label[batch]
            y = y if y.ndim == 2 else y[:, None] == np.arange(self.class_count)
            yield (
                x,
                self.weight[batch, None] * y,
                -log_softmax(self.base_margin[batch] + slopes * x + intercepts, axis=1),
            )
