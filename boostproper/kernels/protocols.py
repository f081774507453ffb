"""The interfaces of the formulas that kernels trace. In each, p is a class's probability and q = 1 - p."""

from typing import ClassVar, Protocol

from boostproper.simd.sums import Values


class SupportsBinaryGradients(Protocol):
    def compute_binary_derivatives(
        self, y: Values, log_odds: Values, p: Values, q: Values, scale: Values
    ) -> tuple[Values, Values]:
        """Return `scale` times the gradient and the positive hessian in the log-odds."""


class SupportsClassGradients(Protocol):
    def compute_class_derivatives(self, y: Values, p: Values, q: Values, scale: Values) -> tuple[Values, Values]:
        """Return `scale` times the gradient and the positive diagonal hessian in the softmax margins."""


type SupportsGradients = SupportsBinaryGradients | SupportsClassGradients


class SupportsLosses(Protocol):
    is_capped: ClassVar[bool]  # Whether the loss is constant beyond the margin at which the kernels clip.

    def compute_binary_losses(self, log_odds: Values, p: Values, q: Values) -> tuple[Values, Values]:
        """Return the losses for y = 1 and for y = 0."""

    def compute_class_losses(self, p: Values, q: Values) -> Values:
        """Return the loss for each class as the outcome."""
