"""The `Rule` base class: the formulas that a subclass defines, and the public methods derived from them."""

import dataclasses
import re
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from boostproper import validation
from boostproper.kernels.common import Derivatives
from boostproper.rules.derivatives import compute_binary_derivatives
from boostproper.rules.quadrature import integrate_unit_interval
from boostproper.simd.sums import Values, sum_excluding_self, sum_over_classes

_MAX_FLOAT64_MARGIN = 700.0  # Beyond this, the smaller probability underflows float64.
_CHUNK_SIZE = 1 << 14  # Temporary arrays of this many elements fit in the CPU cache.


@dataclasses.dataclass(frozen=True)
class Rule:
    """Base class of proper scoring rules, expressed as losses: lower is better, and a perfect forecast scores zero.

    In the methods, n is the number of rows and K the number of classes. Input with two columns is treated as binary. A
    scalar is broadcast to all rows, and the result is a scalar if all inputs are.

    A binary subclass overrides `partial_losses`, `row_weight` and `row_weight_slope`. A multiclass subclass also sets
    `multiclass = True` and overrides `class_losses` and `class_derivatives`.
    """

    names: ClassVar[tuple[str, ...]] = ()
    examples: ClassVar[tuple[tuple[float, ...], ...]] = ((),)  # Parameter tuples for tests and benchmarks.
    multiclass: ClassVar[bool] = False

    # Formulas for subclasses to override. q = 1 - p is an argument because the subtraction cancels near p = 1.

    def partial_losses(self, p: Values, q: Values) -> tuple[Values, Values]:
        """Return the binary losses for y = 1 and for y = 0."""
        raise NotImplementedError

    def row_weight(self, p: Values, q: Values) -> Values:
        """Return u = w·p·q, where w is the weight function. The gradient in the log-odds is u·(p - y)."""
        raise NotImplementedError

    def row_weight_slope(self, p: Values, q: Values) -> Values:
        """Return the derivative of ln u with respect to the log-odds."""
        raise NotImplementedError

    def class_losses(self, p: Values, q: Values) -> Values:
        """Return the loss for each possible true class. `p`, `q` and the result have shape (K, n)."""
        raise NotImplementedError

    def class_derivatives(self, y: Values, p: Values, q: Values) -> Derivatives:
        """Return the gradient and diagonal hessians in the softmax margins. All arrays have shape (K, n)."""
        raise NotImplementedError

    @cached_property
    def convex(self) -> bool:
        """Whether the loss is convex in the margins, in which case training uses the exact hessian."""
        return False

    @cached_property
    def unit(self) -> float:
        """The scale factor of the declared losses and row weights. It keeps peaked rules within the float32 range."""
        return 1.0

    @cached_property
    def is_strict(self) -> bool:
        """Whether the true probability is the unique minimizer of the expected loss."""
        return True

    @property
    def for_two_classes(self) -> Rule:
        """A rule with the same binary formulas that accepts two classes, even if this rule does not."""
        return self

    # Public interface.

    @property
    def name(self) -> str:
        """The rule's name. For a built-in rule, `boostproper.rule(name)` returns an equal rule."""
        parameters = ",".join(repr(value).removesuffix(".0") for value in dataclasses.astuple(self))
        base_name = self.names[0] if self.names else type(self).__name__.lower()
        return f"{base_name}({parameters})" if parameters else base_name

    def loss(self, y: ArrayLike, p: ArrayLike) -> np.ndarray:
        """Compute the loss of each row.

        Parameters
        ----------
        y : array-like of shape (n,) or (n, K)
            Labels: values in [0, 1] for two classes, class indices, or rows of probabilities.
        p : array-like of shape (n,) or (n, K)
            Forecasts: the probability of class 1, or of each class.

        Returns
        -------
        ndarray of shape (n,)
        """
        validation.check_consistent_index(labels=y, forecasts=p)
        return self._map_rows(
            self._compute_loss, y, validation.validate_probabilities(p), _compute_pq_from_probabilities
        )

    def score(self, y: ArrayLike, p: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the weighted mean loss.

        Parameters
        ----------
        y : array-like of shape (n,) or (n, K)
            Labels: values in [0, 1] for two classes, class indices, or rows of probabilities.
        p : array-like of shape (n,) or (n, K)
            Forecasts: the probability of class 1, or of each class.
        sample_weight : array-like of shape (n,), optional
            Non-negative row weights.

        Returns
        -------
        float
        """
        validation.check_consistent_index(labels=y, forecasts=p, weights=sample_weight)
        losses = np.atleast_1d(self.loss(y, p))
        return compute_weighted_mean(losses, validation.validate_weights(sample_weight, len(losses)))

    def expected_loss(self, truth: ArrayLike, p: ArrayLike) -> np.ndarray:
        """Compute the expected loss of `p` when labels are drawn from `truth`.

        Parameters
        ----------
        truth : array-like of shape (n,) or (n, K)
            True probabilities.
        p : array-like of shape (n,) or (n, K)
            Forecasts: the probability of class 1, or of each class.

        Returns
        -------
        ndarray of shape (n,)
        """
        validation.check_consistent_index(truth=truth, forecasts=p)
        return self._map_rows(
            self._compute_loss,
            truth,
            validation.validate_probabilities(p),
            _compute_pq_from_probabilities,
            "true probabilities",
        )

    def entropy(self, p: ArrayLike) -> np.ndarray:
        """Compute the minimum expected loss, `expected_loss(p, p)`.

        Parameters
        ----------
        p : array-like of shape (n,) or (n, K)
            True probabilities.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.expected_loss(validation.validate_probabilities(p), p)

    def divergence(self, truth: ArrayLike, p: ArrayLike) -> np.ndarray:
        """Compute the excess expected loss, `expected_loss(truth, p) - entropy(truth)`.

        Parameters
        ----------
        truth : array-like of shape (n,) or (n, K)
            True probabilities.
        p : array-like of shape (n,) or (n, K)
            Forecasts: the probability of class 1, or of each class.

        Returns
        -------
        ndarray of shape (n,)
            Non-negative values.
        """
        validation.check_consistent_index(truth=truth, forecasts=p)
        return self._map_rows(
            self._compute_divergence,
            truth,
            validation.validate_probabilities(p),
            _compute_pq_from_probabilities,
            "true probabilities",
        )

    def weight(self, p: ArrayLike) -> np.ndarray:
        """Evaluate the weight function w(p), the importance of decisions at threshold p, for two classes.

        Parameters
        ----------
        p : array-like of shape (n,) or (n, 2)
            Decision thresholds in [0, 1].

        Returns
        -------
        ndarray of shape (n,)
        """
        forecast = validation.validate_probabilities(p)
        if (class_count := validation.count_classes(forecast)) > 2:
            raise ValueError(f"the weight function is defined for two classes, but p has {class_count} columns")
        return self._map_rows(self._compute_weight, 0, forecast, _compute_pq_from_probabilities)

    def grad_hess(
        self, y: ArrayLike, margin: ArrayLike, curvature: Literal["exact", "fisher"] = "exact"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the unnormalized first and second derivatives of the loss with respect to the margins.

        Parameters
        ----------
        y : array-like of shape (n,) or (n, K)
            Labels: values in [0, 1] for two classes, class indices, or rows of probabilities.
        margin : array-like of shape (n,) or (n, K)
            Log-odds, or softmax margins.
        curvature : {"exact", "fisher"}, default="exact"
            The exact hessian can be negative if the rule is not convex. "fisher" selects its expectation under the
            forecast, which is non-negative.

        Returns
        -------
        gradient, hessian : ndarray of shape (n,) or (n, K)
            For K margins, `hessian` is the diagonal of each row's hessian matrix.
        """
        if curvature not in ("exact", "fisher"):
            raise ValueError(f'curvature must be "exact" or "fisher", got {curvature!r}')

        def compute_derivatives(y: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
            if p.ndim == 2:
                result = self.class_derivatives(y, p, q)
            else:
                result = compute_binary_derivatives(y, p, q, self.row_weight(p, q), lambda: self.row_weight_slope(p, q))
            return self.unit * np.array([result.gradient, result.exact() if curvature == "exact" else result.fisher])

        validation.check_consistent_index(labels=y, margins=margin)
        margin = validation.validate_margins(margin)
        gradient, hessian = self._map_rows(compute_derivatives, y, margin, _compute_pq_from_margins)
        if margin.ndim == 2 and margin.shape[1] == 2:
            return np.column_stack([-gradient, gradient]), np.column_stack([hessian, hessian])
        return np.ascontiguousarray(gradient.T) if gradient.ndim else gradient, hessian.T.copy()

    def margin_loss(self, y: ArrayLike, margin: ArrayLike) -> np.ndarray:
        """Compute the loss of each row from margins.

        Parameters
        ----------
        y : array-like of shape (n,) or (n, K)
            Labels: values in [0, 1] for two classes, class indices, or rows of probabilities.
        margin : array-like of shape (n,) or (n, K)
            Log-odds, or softmax margins.

        Returns
        -------
        ndarray of shape (n,)
        """
        validation.check_consistent_index(labels=y, margins=margin)
        return self._map_rows(self._compute_loss, y, validation.validate_margins(margin), _compute_pq_from_margins)

    def require_classes(self, class_count: int) -> None:
        """Raise ValueError if the rule does not support `class_count` classes."""
        if class_count > 2 and not self.multiclass:
            raise ValueError(
                f"the rule {self.name} is binary only, but there are {class_count} classes: "
                "use boostproper.one_vs_rest(rule) for a multiclass version"
            )

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[type[Rule], tuple[object, ...]]:
        """Pickle the dataclass fields only, without cached properties."""
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    # In the methods below, multiclass arrays have shape (K, n).

    def _map_rows(
        self,
        function: Callable[..., np.ndarray],
        y: ArrayLike,
        forecast: np.ndarray,
        compute_pq: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        label_name: str = "labels",
    ) -> np.ndarray:
        """Validate `y` and apply `function(y, p, q)` to the rows in chunks. Scalars are broadcast."""
        class_count = validation.count_classes(forecast)
        self.require_classes(class_count)
        y = validation.validate_labels(y, class_count, label_name)
        validation.check_consistent_length(**{label_name: y, "forecasts": forecast})
        shape = forecast.shape[:1] or y.shape[:1]
        row_count = shape[0] if shape else 1
        y, forecast = (array if array.ndim else np.broadcast_to(array, row_count) for array in (y, forecast))
        chunk_rows = max(_CHUNK_SIZE // class_count, 1024)
        chunks = []
        with np.errstate(all="ignore"):
            for start in range(0, max(row_count, 1), chunk_rows):
                label = y[start : start + chunk_rows].T
                if class_count > 2 and label.ndim == 1:
                    label = (label == np.arange(class_count)[:, None]).astype(float)
                chunks.append(
                    function(label, *compute_pq(np.ascontiguousarray(forecast[start : start + chunk_rows].T)))
                )
        result = np.concatenate(chunks, axis=-1)
        return result if shape else result[..., 0][()]

    def _compute_loss(self, y: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        if p.ndim == 2:
            return self.unit * sum_over_classes(_multiply_by_weight(y, self.class_losses(p, q)))
        positive_loss, negative_loss = self.partial_losses(p, q)
        loss = _multiply_by_weight(y, positive_loss)
        loss += _multiply_by_weight(1 - y, negative_loss)
        return loss if self.unit == 1 else self.unit * loss

    def _compute_weight(self, _: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        is_endpoint = (p == 0) | (q == 0)
        p, q = np.where(p == 0, 1e-100, p), np.where(q == 0, 1e-100, q)
        w = self.row_weight(p, q) / (p * q) * self.unit
        if is_endpoint.any():
            # Near 0 and 1, w is a power of the distance to the endpoint, so the exponent determines its limit.
            exponent = self.row_weight_slope(p, q) * (q - p) - 1
            w = np.where(is_endpoint & (abs(exponent) > 1e-6), np.where(exponent > 0, 0, np.inf), w)
        return w

    def _compute_divergence(self, truth: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        expected = self._compute_loss(truth, p, q)
        divergence = expected - self._compute_loss(truth, *_compute_pq_from_probabilities(truth))
        has_cancellation = divergence < 1e-3 * expected
        if p.ndim == 1 and has_cancellation.any():
            # The subtraction lost precision, so integrate (s - truth)·w(s) over s from truth to p instead.
            t, p, q = truth[has_cancellation], p[has_cancellation], q[has_cancellation]
            span = np.where(t < 0.5, p - t, (1 - t) - q)

            def evaluate_integrand(fraction: float, complement: float) -> np.ndarray:
                return (
                    fraction
                    * span
                    * self._compute_weight(t, complement * t + fraction * p, complement * (1 - t) + fraction * q)
                )

            divergence[has_cancellation] = span * integrate_unit_interval(evaluate_integrand)
        return np.maximum(divergence, 0)


def validate_rule_name(name: str) -> str:
    if not re.fullmatch(r"[\w.(),+-]{1,60}", name):
        raise ValueError(
            f"name is used as a metric name and must have 1 to 60 letters, digits or _.(),+-, got {name!r}"
        )
    return name


def compute_weighted_mean(losses: np.ndarray, weight: np.ndarray | None) -> float:
    if weight is None:
        return float(losses.mean())
    weight = weight / weight.max()
    with np.errstate(invalid="ignore"):
        return float(_multiply_by_weight(weight, losses).sum() / weight.sum())


def _compute_pq_from_margins(margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return p and q = 1 - p from log-odds of shape (n,), or from softmax margins of shape (K, n)."""
    if margin.ndim == 2:
        max_margin = margin.max(axis=0)
        shifted = np.where(margin == max_margin, 0, margin - max_margin)
        if len(margin) > 2:
            odds = np.exp(np.maximum(shifted, -_MAX_FLOAT64_MARGIN))
            return _compute_pq_from_probabilities(odds / sum_over_classes(odds))
        margin = shifted[1] - shifted[0]
    margin = np.clip(margin, -_MAX_FLOAT64_MARGIN, _MAX_FLOAT64_MARGIN)
    return expit(margin), expit(-margin)


def _compute_pq_from_probabilities(p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if p.ndim == 1:
        return p, 1 - p
    return (p[1], p[0]) if len(p) == 2 else (p, sum_excluding_self(p))


def _multiply_by_weight(weight: np.ndarray, loss: np.ndarray) -> np.ndarray:
    """Return weight·loss, with 0·inf defined as 0."""
    product = weight * loss
    return np.where(weight == 0, 0, product) if np.isnan(product.sum()) else product
