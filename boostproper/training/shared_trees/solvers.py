"""The leaf solvers of shared trees. Each draws projection directions, and computes Newton steps from per-leaf sums."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from boostproper.compute.shared_trees import SupportsLeafBasis
from boostproper.kernels.shared_trees import solve_diagonal_leaves
from boostproper.simd.transpose import GROUP_SIZE

# Without these limits a rare class's Newton step diverges, since its hessian is tiny where its gradient is not.
MAX_LEAF_STEP = 2.0  # Before the learning rate.
MIN_L2 = 0.25  # In multiples of the mean row weight.
MAX_DEGREE = 8

_solve_diagonal_leaves = solve_diagonal_leaves.bind()


class SupportsRegularization(Protocol):
    @property
    def l1(self) -> float: ...

    @property
    def l2(self) -> float: ...


class LeafSolver(SupportsLeafBasis, Protocol):
    def draw_direction(self, rng: np.random.Generator) -> np.ndarray:
        """Return the K-vector onto which the next tree's gradients are projected."""

    def solve(self, sums: Sequence[np.ndarray], parameters: SupportsRegularization) -> np.ndarray:
        """Return the (leaves, K) Newton steps for the `sums` of `SharedTreeKernels.sum_by_leaf`."""


class DiagonalLeafSolver:
    """Each class has an independent leaf value: -ΣG / (ΣH + λ)."""

    basis = None

    def __init__(self, prior: np.ndarray, column_count: int) -> None:
        self.column_count = column_count
        self.class_hessian = prior * (1 - prior) if prior.ndim == 1 else prior.prod(axis=0)

    def draw_direction(self, rng: np.random.Generator) -> np.ndarray:
        # Classes with a small hessian get larger components, so that rare classes also influence the splits.
        mean_hessian = np.add.reduce(self.class_hessian) / self.column_count  # Several times faster than `mean`.
        return rng.standard_normal(self.column_count) * (self.class_hessian / mean_hessian) ** -0.25

    def solve(self, sums: Sequence[np.ndarray], parameters: SupportsRegularization) -> np.ndarray:
        values = np.empty((len(sums[0]), self.column_count))
        _solve_diagonal_leaves(sums[0], float(parameters.l1), float(parameters.l2), values, self.class_hessian)
        return values


class PolynomialLeafSolver:
    """The leaf values are a polynomial in the classes' normal scores, with an L2 penalty that grows with the degree."""

    def __init__(self, prior: np.ndarray, column_count: int) -> None:
        degree = min(column_count - 1, MAX_DEGREE)
        degrees = np.arange(1.0, degree + 1)
        self.column_count = column_count
        self.basis = compute_polynomial_basis(prior, degree)
        self.squared_degrees = degrees**2
        self.unit_penalty = np.diag(degrees**3)
        i, j = np.tril_indices(degree)
        self.basis_products = self.basis[i] * self.basis[j]
        self.triangle_index = np.empty((degree, degree), np.intp)  # Expands a packed lower triangle.
        self.triangle_index[i, j] = self.triangle_index[j, i] = np.arange(len(i))

    def draw_direction(self, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal(len(self.basis)) / self.squared_degrees
        return z / np.sqrt(z @ z) @ self.basis

    def solve(self, sums: Sequence[np.ndarray], parameters: SupportsRegularization) -> np.ndarray:
        pairs, products = sums
        leaf_count = len(pairs)
        unpacked = pairs.reshape(leaf_count, -1, 2, GROUP_SIZE).transpose(2, 0, 1, 3).reshape(2, leaf_count, -1)
        g = unpacked[0, :, : self.column_count]
        weighted_p = unpacked[1, :, : self.column_count]
        # The covariance is a difference of two sums, so the first is increased by more than their rounding error.
        covariance = (1 + 1e-5) * weighted_p @ self.basis_products.T
        covariance -= products.reshape(leaf_count, -1)[:, : len(self.basis_products)]
        hessian = covariance.take(self.triangle_index, axis=1)
        hessian += parameters.l2 * self.unit_penalty
        gradient = _soft_threshold(g @ self.basis.T, parameters.l1)
        return -np.linalg.solve(hessian, gradient[..., None])[..., 0] @ self.basis


def compute_polynomial_basis(prior: np.ndarray, degree: int) -> np.ndarray:
    """Return the polynomials of degree 1 to `degree` as rows of K values, orthonormal under `prior`."""
    prior = np.maximum(prior, 1e-3 / len(prior))
    prior = prior / prior.sum()
    normal_scores = ndtri(prior.cumsum() - prior / 2)
    sqrt_prior = np.sqrt(prior)
    orthonormal, upper = np.linalg.qr(np.polynomial.hermite_e.hermevander(normal_scores, degree) * sqrt_prior[:, None])
    return np.ascontiguousarray((orthonormal * np.sign(upper.diagonal())).T[1:] / sqrt_prior)


def _soft_threshold(g: np.ndarray, l1: float) -> np.ndarray:
    return g - g.clip(-l1, l1) if l1 else g


LEAF_SOLVERS: dict[str, Callable[[np.ndarray, int], LeafSolver]] = {
    "shared": DiagonalLeafSolver,
    "ordered": PolynomialLeafSolver,
}
