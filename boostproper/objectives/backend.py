"""What the gradients need to know about a booster library."""

from typing import Protocol

from numpy.typing import ArrayLike

from boostproper.kernels.protocols import SupportsGradients
from boostproper.rules.base import Rule
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets


class ObjectiveBackend(Protocol):
    name: str  # The library's package name.

    def get_gradient_formula(self, rule: Rule, task: Task, is_shared: bool) -> tuple[SupportsGradients, float]:
        """Return the formula and the hessian factor with which log loss grows the built-in objective's trees."""

    def is_distributed(self) -> bool:
        """Whether `create_targets` now sums over several workers."""

    def create_targets(self, label: ArrayLike, weight: ArrayLike | None, task: Task) -> Targets: ...
