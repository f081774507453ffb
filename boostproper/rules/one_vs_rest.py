"""The one-vs-rest extension of a binary rule to K classes."""

from dataclasses import dataclass
from functools import cached_property

from boostproper.kernels.common import Derivatives
from boostproper.rules.base import Rule
from boostproper.rules.derivatives import compute_separable_derivatives
from boostproper.simd.sums import Values, sum_excluding_self


@dataclass(frozen=True)
class OneVsRest(Rule):
    """A binary rule summed over the events y = k. For two classes, it equals the binary rule."""

    rule: Rule
    multiclass = True

    @property
    def name(self) -> str:
        return f"one_vs_rest({self.rule.name})"

    @property
    def for_two_classes(self) -> Rule:
        return self.rule.for_two_classes

    @cached_property
    def convex(self) -> bool:
        return self.rule.convex

    @cached_property
    def unit(self) -> float:
        return self.rule.unit

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        return self.rule.partial_losses(p, q)

    def row_weight(self, p: Values, q: Values) -> Values:
        return self.rule.row_weight(p, q)

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        return self.rule.row_weight_slope(p, q)

    def class_losses(self, p: Values, q: Values) -> Values:
        positive_loss, negative_loss = (_reshape_like(p, loss) for loss in self.partial_losses(p.ravel(), q.ravel()))
        return positive_loss + sum_excluding_self(negative_loss)

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        flat_pq = p.ravel(), q.ravel()
        class_weight = _reshape_like(p, self.row_weight(*flat_pq)) / q
        return compute_separable_derivatives(
            y, p, q, class_weight, lambda: _reshape_like(p, self.row_weight_slope(*flat_pq))
        )


def _reshape_like(p: Values, flat_values: Values) -> Values:
    """Convert the result of a binary formula, a vector or a scalar, to the shape of `p`."""
    return (flat_values + 0 * p.ravel()).reshape(p.shape)
