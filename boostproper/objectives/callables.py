"""The standalone objective and metric, which users pass to a booster's native API.

No result depends on earlier calls, so one object can be shared by folds, threads and relabeled datasets.
"""

import copy
import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.compute.backend import ComputeBackend
from boostproper.compute.compilation import is_builtin_rule
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.data.dataset import is_native_dataset, read_labels_and_weights
from boostproper.distributions.crps import Crps
from boostproper.metrics.losses import compute_mean_loss
from boostproper.objectives import kernel_cache, misuse
from boostproper.objectives.backend import ObjectiveBackend
from boostproper.objectives.gradients import Gradients
from boostproper.objectives.margin_loss import compute_margin_loss_gradients, compute_mean_margin_loss, uses_margin_loss
from boostproper.rules import registry
from boostproper.rules.base import Rule
from boostproper.rules.links import LinearLink, Link, logit, resolve_training_link
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets, count_columns, get_positive_class_factors


def format_metric_name(rule: Rule | Crps) -> str:
    """Return the rule's name, restricted to the characters that experiment trackers accept.

    >>> format_metric_name(registry.rule("beta(0.5, 2)"))
    'beta_0.5_2'
    """
    return re.sub(r"[^\w.-]+", "_", rule.name.rstrip(")"))


@dataclass(frozen=True, init=False)
class BoosterCallable:
    rule: Rule
    link: Link
    start: tuple[float, ...] = ()  # An intercept per column that the booster's margins do not include.
    backend: ClassVar[ObjectiveBackend]
    kind: ClassVar[str]

    def _set_fields(self, rule: registry.RuleLike, link: str | Link, **options: object) -> None:
        vars(self).update(rule=registry.rule(rule), link=resolve_training_link(link), **options)

    def _unpack_arguments(self, first: Any, second: Any, sample_weight: ArrayLike | None) -> tuple[Any, Any, Any]:
        """Native APIs pass (prediction, dataset), and the scikit-learn wrappers (labels, prediction[, weights])."""
        misuse.check_caller(self.backend.name, second, self.kind)
        if is_native_dataset(second):
            return first, *read_labels_and_weights(second)
        if self.link != logit:
            raise ValueError(
                f"the scikit-learn wrappers read margins as log-odds, so {self.link_description} would give wrong "
                "probabilities: use the default link, or the booster's native train"
            )
        return second, first, sample_weight

    @property
    def link_description(self) -> str:
        return f"link={self.link.name!r}" if isinstance(self.link, LinearLink) else "a link that is not linear"

    def _check_link(self, targets: Targets) -> Targets:
        if self.link != logit and targets.task.columns > 1:
            raise ValueError(f"{self.link_description} takes one margin per row, got {targets.task.columns}")
        return targets

    def _get_start(self, targets: Targets) -> np.ndarray:
        if len(self.start) != targets.task.columns:
            raise ValueError(f"start has {len(self.start)} margins, but the model has {targets.task.columns} per row")
        return np.array(self.start)

    def _add_start(self, margin: ArrayLike, targets: Targets) -> ArrayLike:
        return targets.validate_predictions(margin) + self._get_start(targets) if self.start else margin

    def _replace(self, **fields: object) -> Self:
        result = copy.copy(self)
        vars(result).update(fields)
        return result


@dataclass(frozen=True, init=False)
class Metric(BoosterCallable):
    on: str = "margin"
    has_objective: bool = field(default=False, compare=False)  # Whether it is the `metric` of an objective.
    kind = "metric"

    def __init__(
        self,
        rule: registry.RuleLike,
        *,
        on: Literal["probability", "margin"],
        link: str | Link = "logit",
        start: ArrayLike = (),
    ) -> None:
        if on not in ("probability", "margin"):
            raise ValueError(
                f'on must be "probability" (beside a built-in objective) or "margin" (beside a custom one), got {on!r}'
            )
        self._set_fields(rule, link, on=on, start=tuple(validation.validate_margins(np.ravel(start)).tolist()))

    @property
    def __name__(self) -> str:
        return format_metric_name(self.rule)

    def value(self, first: Any, second: Any, sample_weight: ArrayLike | None) -> float:
        """Return the weighted mean loss, for (prediction, dataset) or for (labels, prediction, sample_weight)."""
        prediction, label, weight = self._unpack_arguments(first, second, sample_weight)
        targets = self.backend.create_targets(label, weight, get_task(count_columns(prediction)))
        if self.on == "probability":
            return compute_mean_loss(self.rule, targets, prediction, is_probability=True)
        if self.has_objective:
            misuse.check_margins(targets.validate_predictions(prediction), targets, second)
        if self.start:
            prediction = self._add_start(prediction, targets)
        if isinstance(self.link, LinearLink):
            return compute_mean_loss(self.rule, targets, prediction, self.link.slope)
        if uses_margin_loss(self.rule, self.link):
            return compute_mean_margin_loss(self.link, self._check_link(targets), prediction)
        return compute_mean_loss(
            self.rule, self._check_link(targets), self.link.inverse(prediction), is_probability=True
        )


@dataclass(frozen=True, init=False)
class Objective(BoosterCallable):
    normalize: bool = True
    scale_pos_weight: float = 1.0
    kind = "objective"
    metric_type: ClassVar[type[Metric]]

    def __init__(
        self,
        rule: registry.RuleLike = "log",
        *,
        link: str | Link = "logit",
        normalize: bool = True,
        scale_pos_weight: float = 1.0,
    ) -> None:
        self._set_fields(rule, link, normalize=normalize, scale_pos_weight=scale_pos_weight)
        if not (isinstance(self.link, LinearLink) or uses_margin_loss(self.rule, self.link)):
            raise ValueError(
                f"a link that is not linear trains the margin loss that it came from, and {self.rule} has none with "
                "this link: make the rule with probability_scale, and pass link=rule.link"
            )

    @property
    def metric(self) -> Any:
        """The rule as a `Metric` with `on="margin"`, and with this objective's `link` and `start`."""
        return self.metric_type(self.rule, on="margin", link=self.link, start=self.start)._replace(has_objective=True)

    # LightGBM counts these parameters and XGBoost looks for `sample_weight`. Otherwise they omit the weights.
    def __call__(
        self, first: Any, second: Any, sample_weight: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the gradient and hessian of the rule with respect to the margins.

        Parameters
        ----------
        first, second
            (margins, dataset) as the native APIs pass them, or (labels, margins) as the scikit-learn wrappers do.
            The margins have shape (n_samples,) or (n_samples, n_classes).
        sample_weight : array-like of shape (n_samples,), optional
            The row weights. It is ignored if `second` is a dataset, which has its own.

        Returns
        -------
        gradient, hessian : ndarray of float32
            New arrays with the shape of the margins. With the extra `cuda`, XGBoost's objective returns CuPy arrays
            to a booster on a GPU, and for margins in a CuPy array.
        """
        arrays = margin, label, weight = self._unpack_arguments(first, second, sample_weight)
        misuse.record_objective_call()
        if not isinstance(self.link, LinearLink):
            targets = self._create_targets(label, weight, count_columns(margin))
            return compute_margin_loss_gradients(self.link, targets, self._add_start(margin, targets), self.normalize)
        if cuda := self._select_cuda_backend(margin):
            with cuda.device.activate():
                return self._create_gradients(margin, label, weight, cuda)(margin)
        is_cacheable = self.scale_pos_weight == 1 and is_builtin_rule(self.rule) and not self.backend.is_distributed()
        key = kernel_cache.make_key(self, *arrays) if is_cacheable else None
        if derivatives := kernel_cache.try_cached_kernel(key, *arrays):
            return derivatives
        gradients = self._create_gradients(margin, label, weight, STANDALONE_BACKEND)
        derivatives = gradients(margin)
        kernel_cache.store_kernel(key, gradients)
        return derivatives

    def _select_cuda_backend(self, margin: ArrayLike) -> Any:
        """Return a `CudaBackend` if the caller takes device arrays, and otherwise None."""
        return None

    def _create_gradients(self, margin: Any, label: Any, weight: Any, compute: ComputeBackend) -> Gradients:
        assert isinstance(self.link, LinearLink)
        targets = self._create_targets(label, weight, count_columns(margin))
        intercept = self._get_start(targets) * self.link.slope if self.start else None
        return Gradients(self.backend, self.rule, targets, intercept, self.link.slope, self.normalize, compute=compute)

    def _read_training_labels(self, y: Any, sample_weight: ArrayLike | None, num_class: int | None) -> Targets:
        label = validation.to_numeric_array(y, "labels")
        targets = self._create_targets(label, sample_weight, num_class or _infer_column_count(label))
        self.rule.require_classes(targets.task.classes)
        return targets

    def _create_targets(self, label: ArrayLike, weight: ArrayLike | None, column_count: int) -> Targets:
        targets = self._check_link(self.backend.create_targets(label, weight, get_task(column_count)))
        return targets.reweight_classes(get_positive_class_factors(self.scale_pos_weight, targets.task))


def _infer_column_count(label: np.ndarray) -> int:
    if label.ndim == 2:
        return label.shape[1]
    max_label = label.max(initial=0)
    return int(max_label) + 1 if 1 < max_label < np.inf and np.all(label == np.floor(label)) else 1
