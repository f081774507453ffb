"""Validated forecasts with their labels, and their aggregation by forecast value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from boostproper import validation
from boostproper.distributions.forecast import Forecast
from boostproper.rules.base import Rule
from boostproper.tasks.label_encoder import encode_forecast_labels


class ForecastSample(NamedTuple):
    """Validated labels, forecasts and weights. `p` has shape (n,) for two classes, otherwise (n, K)."""

    y: np.ndarray
    p: np.ndarray
    weight: np.ndarray | None

    @classmethod
    def from_inputs(
        cls, y: ArrayLike, p: ArrayLike, sample_weight: ArrayLike | None, pos_label: Any = None, *rules: Rule
    ) -> ForecastSample:
        """Validate and encode the inputs, scale the weights to a maximum of 1, and drop zero-weight rows."""
        if isinstance(p, Forecast):
            raise ValueError(
                "p must be class probabilities, but a Forecast holds distributions: use calibration_table, "
                "compare_forecasts or forecast.plot_pit(y), or pass y > t and 1 - forecast.cdf(t) for a threshold t"
            )
        validation.check_consistent_index(labels=y, forecasts=p, weights=sample_weight)
        forecast = np.atleast_1d(validation.validate_probabilities(p))
        label_encoder, label = encode_forecast_labels(y, forecast, rules, pos_label)
        label = np.atleast_1d(label)
        forecast = label_encoder.from_sorted(forecast)
        validation.check_consistent_length(labels=label, forecasts=forecast)
        weight = validation.validate_weights(sample_weight, len(label))
        if forecast.shape[1:] == (2,):
            forecast = forecast[:, 1]
        if weight is None:
            return cls(label, forecast, None)
        weight = weight / weight.max()
        weighted_rows = slice(None) if weight.all() else weight > 0
        return cls(label[weighted_rows], forecast[weighted_rows], weight[weighted_rows])

    def select_rows(self, rows: np.ndarray | slice) -> ForecastSample:
        return ForecastSample(self.y[rows], self.p[rows], None if self.weight is None else self.weight[rows])

    def iterate_one_vs_rest(self) -> Iterator[ForecastSample]:
        """Yield one binary sample per class, or this sample if it is binary."""
        if self.p.ndim == 1:
            yield self
            return
        for k in range(self.p.shape[1]):
            y = self.y[:, k] if self.y.ndim == 2 else (self.y == k).astype(float)
            yield ForecastSample(y, np.ascontiguousarray(self.p[:, k]), self.weight)

    def reduce_to_top_label(self) -> ForecastSample:
        """Return the binary sample of each row's highest probability, and whether that class occurred.

        Tied classes are averaged, so that the result does not depend on the order of the classes.
        """
        y, p, weight = self
        if p.ndim == 1:
            y, p = np.column_stack([1 - y, y]), np.column_stack([1 - p, p])
        confidence = p.max(axis=1)
        is_top = p == confidence[:, None]
        top_label_mass = y.sum(axis=1, where=is_top) if y.ndim == 2 else is_top[np.arange(len(y)), y.astype(int)]
        return ForecastSample(top_label_mass / is_top.sum(axis=1), confidence, weight)

    def sort_by_forecast(self) -> ForecastSample:
        """Return the rows of a binary sample in ascending order of `p`."""
        if np.all(self.p[1:] >= self.p[:-1]):
            return self
        # sort is several times faster than argsort, so pack the row indices into the low bits of the keys.
        low_bits = np.uint64((1 << len(self.p).bit_length()) - 1)
        keys = self.p.view(np.uint64) << np.uint64(1)
        keys &= ~low_bits
        keys |= np.arange(len(keys), dtype=np.uint64)
        keys.sort()
        order = np.bitwise_and(keys, low_bits, out=keys).view(np.int64)
        p = self.p[order]
        # Fix values that differ only in the low bits. A stable sort is fast on nearly sorted input.
        if np.any(p[1:] < p[:-1]):
            stable_order = np.argsort(p, kind="stable")
            order, p = order[stable_order], p[stable_order]
        return ForecastSample(self.y[order], p, None if self.weight is None else self.weight[order])

    @property
    def has_hard_labels(self) -> bool:
        """Whether all labels are hard (integer-valued)."""
        return bool(np.all(self.y == self.y.astype(np.uint16)))


class ForecastGroups(NamedTuple):
    """Groups of binary rows sorted by forecast, with each group's minimum `p`, total weight and event weight."""

    p: np.ndarray
    weight: np.ndarray
    events: np.ndarray

    @classmethod
    def from_ties(cls, forecasts: ForecastSample) -> ForecastGroups:
        """Create one group per distinct forecast value."""
        y, p, weight = forecasts
        if weight is None and forecasts.has_hard_labels:
            # Floats in [0, 1] sort like their bit patterns. Shifting out the sign bit frees one bit for the label.
            keys = p.view(np.uint64) << np.uint64(1)
            keys |= y.astype(np.uint8)
            keys.sort()
            y = (keys.astype(np.uint8) & 1).astype(float)
            p = np.right_shift(keys, np.uint64(1), out=keys).view(float)
        else:
            y, p, weight = forecasts.sort_by_forecast()
        groups = cls(p, np.ones(len(p)), y) if weight is None else cls(p, weight, weight * y)
        is_group_start = np.concatenate([[True], p[1:] != p[:-1]])
        return groups if is_group_start.all() else groups.merge_groups(np.flatnonzero(is_group_start))

    def merge_groups(self, starts: np.ndarray) -> ForecastGroups:
        return ForecastGroups(
            self.p[starts], np.add.reduceat(self.weight, starts), np.add.reduceat(self.events, starts)
        )

    @property
    def rate(self) -> np.ndarray:
        return np.minimum(self.events / self.weight, 1)

    def find_isotonic_starts(self) -> np.ndarray:
        """Return the start index of each block of the isotonic regression of labels on forecasts."""
        # A block can start only where the rate increases. Merging the other groups first shrinks SciPy's input.
        rate = self.events / self.weight
        starts = np.flatnonzero(np.concatenate([[True], rate[1:] > rate[:-1]]))
        runs = self.merge_groups(starts)
        return starts[isotonic_regression(runs.rate, weights=runs.weight).blocks[:-1]]

    def fit_isotonic(self) -> ForecastGroups:
        return self.merge_groups(self.find_isotonic_starts())

    def get_rate_at(self, p: np.ndarray) -> np.ndarray:
        return self.rate[np.searchsorted(self.p, p, "right") - 1]

    def compute_auc(self) -> float:
        negatives = self.weight - self.events
        pair_weight = self.events.sum() * negatives.sum()
        return (
            float(np.sum(self.events * (negatives.cumsum() - negatives / 2)) / pair_weight)
            if pair_weight > 0
            else np.nan
        )
