"""The kernel score defined by a matrix of distances between classes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.kernels.common import Derivatives, compute_residual
from boostproper.rules.base import Rule, validate_rule_name
from boostproper.rules.builtin import Brier
from boostproper.simd.sums import Values, multiply_by_matrix, sum_excluding_self, sum_over_classes

_RELATIVE_TOLERANCE = 1e-7  # Relative to the largest distance. It allows for float32 input.


@dataclass(frozen=True)
class KernelScore:
    """The formulas of `Distances`, in a separate class so that the matrix is a runtime argument of the kernels."""

    distances: Values

    def class_losses(self, p: Values, q: Values) -> Values:
        # The dominant class has a loss of order q², which the general formula loses to cancellation.
        is_dominant = q < 0.1
        minor_p = np.where(is_dominant, 0, p)
        minor_distance, dominant_distance = multiply_by_matrix(self.distances, minor_p, np.where(is_dominant, p, 0))
        mean_distance = minor_distance + dominant_distance
        general_loss = mean_distance - 0.5 * sum_over_classes(p * mean_distance)
        dominant_loss = q * minor_distance - 0.5 * sum_over_classes(minor_p * minor_distance)
        return np.maximum(np.where(is_dominant, dominant_loss, general_loss), 0)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        (distance_residual,) = multiply_by_matrix(self.distances, compute_residual(y, p, q))
        gradient = p * (sum_excluding_self(p * distance_residual) - q * distance_residual)
        fisher = 2 * p * p * self.class_losses(p, q)
        return Derivatives(gradient, fisher, lambda: fisher + (q - p) * gradient)


@dataclass(frozen=True)
class Distances(Brier):
    """The rule returned by `from_distances`. For two classes, it equals `Brier` times their distance."""

    title: str
    entries: bytes = field(repr=False)
    labels: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.title

    @property
    def for_two_classes(self) -> Rule:
        return Brier()

    @cached_property
    def matrix(self) -> np.ndarray:
        entries = np.frombuffer(self.entries, "<f8")
        return entries.reshape(round(len(entries) ** 0.5), -1)

    @cached_property
    def unit(self) -> float:
        return float(self.matrix.max())

    @cached_property
    def is_strict(self) -> bool:
        return _compute_min_divergence(self.matrix)[0] > _RELATIVE_TOLERANCE

    @cached_property
    def formulas(self) -> KernelScore:
        return KernelScore(self.matrix / self.unit)

    def class_losses(self, p: Values, q: Values) -> Values:
        return self.formulas.class_losses(p, q)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        return self.formulas.class_derivatives(y, p, q)

    def require_classes(self, class_count: int) -> None:
        if class_count != len(self.matrix):
            raise ValueError(f"the rule {self.name} is for {len(self.matrix)} classes, but there are {class_count}")


def from_distances(matrix: ArrayLike, name: str = "distances") -> Distances:
    """Create the kernel score E[d(X, y)] - E[d(X, X')]/2, where X and X' are independent draws from the forecast.

    Unit distances give half of the multiclass Brier score, and |i - j| gives the ranked probability score.

    Parameters
    ----------
    matrix : array-like or DataFrame of shape (K, K)
        Symmetric, non-negative distances d(i, j) with a zero diagonal. They must be representable as squared Euclidean
        distances between points. A DataFrame can name the classes in its index and columns.
    name : str, default="distances"
        The rule's name, which is also its metric name.

    Returns
    -------
    Distances
        A rule for exactly K classes.

    Examples
    --------
    >>> from_distances([[0, 1, 5], [1, 0, 5], [5, 5, 0]]).loss([0, 0], [[0, 1, 0], [0, 0, 1]])
    array([1., 5.])
    """
    distances, labels = _parse_matrix(matrix)
    class_names = labels or range(len(distances))

    def raise_if_any(is_invalid: np.ndarray, requirement: str) -> None:
        if is_invalid.any():
            i, j = np.argwhere(is_invalid)[0]
            reverse_text = f" and {distances[j, i]:g} in reverse" if i != j else ""
            raise ValueError(
                f"{requirement}, got {distances[i, j]:g} from class {class_names[i]!r} "
                f"to {class_names[j]!r}{reverse_text}"
            )

    raise_if_any(~np.isfinite(distances), "distances must be finite")
    tolerance = _RELATIVE_TOLERANCE * abs(distances).max()
    raise_if_any(np.diag(abs(distances.diagonal()) > tolerance), "each class must have distance 0 from itself")
    raise_if_any(distances < -tolerance, "distances must not be negative")
    raise_if_any(abs(distances - distances.T) > tolerance, "to define a proper rule, distances must be symmetric")
    if not tolerance:
        raise ValueError("the distances in matrix are all 0, so all forecasts would have the same loss")
    distances = np.maximum(distances / 2 + distances.T / 2, 0) * (1 - np.eye(len(distances)))
    min_divergence, direction = _compute_min_divergence(distances)
    if min_divergence < -_RELATIVE_TOLERANCE * len(distances) ** 0.5:
        increased, decreased = (
            [class_names[k] for k in np.flatnonzero(sign * direction > abs(direction).max() / 4)] for sign in (1, -1)
        )
        raise ValueError(
            f"the distances in matrix define no proper rule: moving probability between the classes {increased!s:.80} "
            f"and {decreased!s:.80} lowers the expected loss below that of the true distribution. They must be "
            "representable as squared Euclidean distances, as Euclidean, tree and circular distances are. "
            "Try their square root or a higher root"
        )
    return Distances(validate_rule_name(name), distances.astype("<f8").tobytes(), labels)


def _parse_matrix(matrix: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the distances and any string class names. Numeric labels are sorted, to match a model's class indices."""
    names = list(matrix.index) if hasattr(matrix, "loc") and matrix.ndim == 2 else []
    if names:
        if len(set(names)) != len(names) or set(names) != set(matrix.columns):
            raise ValueError(
                f"the index and columns of matrix must name each class once, got {names!s:.200} and {[*matrix]!s:.200}"
            )
        names = names if isinstance(names[0], str) else sorted(names)
        matrix = matrix.loc[names][names]
    distances = validation.to_numeric_array(matrix, "distances")
    if distances.ndim != 2 or len(distances) != validation.count_classes(distances):
        raise ValueError(f"distances must be a square matrix with a row for each class, got shape {distances.shape}")
    return distances, tuple(name for name in names if isinstance(name, str))


def _compute_min_divergence(distances: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the minimum of the divergence -m·D·m/2 over zero-sum unit vectors m, and the minimizing m."""
    basis = np.linalg.qr(np.ones((len(distances), 1)), "complete")[0][:, 1:]
    eigenvalues, eigenvectors = np.linalg.eigh(-basis.T @ (distances / distances.max()) @ basis / 2)
    return float(eigenvalues[0]), basis @ eigenvectors[:, 0]
