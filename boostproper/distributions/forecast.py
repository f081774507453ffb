"""The `Forecast` class: one binned predictive distribution per row."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.distributions import crps, plots
from boostproper.distributions.bins import Bins, validate_target_values
from boostproper.kernels.crps import compute_crps
from boostproper.plotting import Axes, get_axes
from boostproper.simd.jit import Loop

_CHUNK_SIZE = 1 << 15  # Temporary arrays of this many elements fit in the CPU cache.


class Forecast:
    """Predictive distributions of a numeric target, one per row, uniform within each bin.

    Indexing selects rows and returns a `Forecast`. Both parameters are available as read-only arrays.

    Parameters
    ----------
    probabilities : array-like of shape (n, K)
        Bin probabilities. Each row sums to 1, or is NaN if it has no forecast.
    bin_edges : array-like of shape (K + 1,)
        Non-decreasing edges. A zero-width bin is a point mass. If the edges are distinct half-integers, the support is
        the integers.

    Examples
    --------
    >>> forecast = Forecast([[0.5, 0.25, 0.25], [0, 0.5, 0.5]], bin_edges=[0, 0, 2, 6])
    >>> forecast.mean(), forecast.cdf(1)
    (array([1.25, 2.5 ]), array([0.625, 0.25 ]))
    >>> forecast.interval(0.5)
    array([[0., 2.],
           [1., 4.]])
    """

    def __init__(self, probabilities: ArrayLike, bin_edges: ArrayLike) -> None:
        edges = validate_target_values(bin_edges, "bin_edges")
        p = np.array(probabilities, float, order="C")
        if p.ndim != 2 or edges.shape != (p.shape[1] + 1,):
            raise ValueError(
                f"probabilities of shape (n, K) require K + 1 bin_edges, got shapes {p.shape} and {edges.shape}"
            )
        validation.raise_if_any(np.diff(edges, prepend=edges[0]) < 0, edges, "bin_edges must not decrease")
        sums = np.einsum("nk->n", p)  # NaN for a row without a forecast.
        validation.raise_if_any(p < 0, p, "probabilities must not be negative")
        validation.raise_if_any(
            abs(sums - 1) > validation.ROW_SUM_TOLERANCE, sums, "each row of probabilities must sum to 1"
        )
        p /= sums[:, None]
        self.probabilities = p
        self.bin_edges = edges.copy()
        p.flags.writeable = self.bin_edges.flags.writeable = False

    def mean(self) -> np.ndarray:
        """Return the mean of each row's distribution, as an array of shape (n,)."""
        return self._bins.mean(self.probabilities)

    def std(self) -> np.ndarray:
        """Return the standard deviation of each row's distribution, as an array of shape (n,)."""
        scale = crps.compute_scale(self._bins)  # Rescaling prevents overflow and underflow of the squares.
        bins = Bins(self.bin_edges / scale)
        step = self._bins.has_integer_support / scale
        bin_variance = np.maximum(bins.widths**2 - step * step, 0) / 12

        def compute_variance(p: np.ndarray) -> np.ndarray:
            return np.einsum("nk,nk->n", p, (bins.centers - bins.mean(p)[:, None]) ** 2 + bin_variance)

        return scale * np.sqrt(self._map_chunks(compute_variance, self.probabilities))

    def quantile(self, levels: ArrayLike) -> np.ndarray:
        """Compute the smallest value at which the CDF reaches each level.

        Parameters
        ----------
        levels : float or array-like of shape (m,)
            Quantile levels in [0, 1].

        Returns
        -------
        ndarray of shape (n,) or (n, m)
            The quantiles, which are non-decreasing in the level.
        """
        level_values = validation.to_numeric_array(levels, "quantile levels")
        if level_values.ndim > 1:
            raise ValueError(f"quantile levels must be a scalar or one-dimensional, got shape {level_values.shape}")
        quantiles = self._compute_quantiles(
            np.broadcast_to(
                validation.validate_probabilities(level_values, "quantile levels", hint=""),
                (len(self), level_values.size),
            )
        )
        return quantiles if level_values.ndim else quantiles[:, 0]

    def interval(self, coverage: float = 0.9) -> np.ndarray:
        """Compute central prediction intervals.

        Parameters
        ----------
        coverage : float, default=0.9
            The probability of the interval, in [0, 1].

        Returns
        -------
        ndarray of shape (n, 2)
            The inclusive lower and upper bounds.
        """
        if not 0 <= coverage <= 1:
            raise ValueError(f"coverage must lie in [0, 1], got {coverage!r}")
        return self.quantile([(1 - coverage) / 2, (1 + coverage) / 2])

    def sample(self, size: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw random samples from each row's distribution.

        Parameters
        ----------
        size : int, default=1
            The number of samples per row.
        random_state : int or Generator, optional
            The seed.

        Returns
        -------
        ndarray of shape (n, size)
        """
        return self._compute_quantiles(np.random.default_rng(random_state).random((len(self), size)))

    def cdf(self, t: ArrayLike) -> np.ndarray:
        """Evaluate the cumulative distribution function P(Y ≤ t).

        Parameters
        ----------
        t : float or array-like of shape (n,), (1, m) or (n, m)
            One threshold for all rows, one per row, m for all rows, or m per row.

        Returns
        -------
        ndarray of shape (n,) or (n, m)
            The result is two-dimensional if `t` is.
        """
        thresholds = validation.to_numeric_array(t, "thresholds")
        validation.raise_if_any(np.isnan(thresholds), thresholds, "thresholds must be numbers")
        if thresholds.ndim and len(thresholds) not in (1, len(self)):
            raise ValueError(
                f"got {len(thresholds)} thresholds for {len(self)} rows: to apply each to all rows, pass [thresholds]"
            )
        column_count = thresholds.shape[1] if thresholds.ndim == 2 else 1
        thresholds = np.floor(thresholds) + 0.5 if self._bins.has_integer_support else thresholds
        probabilities = self._evaluate_cdf(thresholds.reshape(-1, column_count), "right")
        return probabilities if np.ndim(t) == 2 else probabilities[:, 0]

    def pit(self, y: ArrayLike, random_state: Any = 0) -> np.ndarray:
        """Compute the probability integral transform: the CDF at `y`, which is uniform for calibrated forecasts.

        Parameters
        ----------
        y : float or array-like of shape (n,)
            Observed target values.
        random_state : int, Generator or None, default=0
            The seed for randomization where the CDF is discontinuous at `y`.

        Returns
        -------
        ndarray of shape (n,)
        """
        outcomes = self._validate_outcomes(y)[:, None]
        half_step = 0.5 * self._bins.has_integer_support
        low, high = (
            (np.ceil(outcomes) - half_step, np.floor(outcomes) + half_step) if half_step else (outcomes, outcomes)
        )
        left_limit, right_limit = self._evaluate_cdf(low, "left")[:, 0], self._evaluate_cdf(high, "right")[:, 0]
        return left_limit + np.random.default_rng(random_state).random(len(self)) * (right_limit - left_limit)

    def crps(self, y: ArrayLike) -> np.ndarray:
        """Compute the continuous ranked probability score of each row. Lower is better.

        Parameters
        ----------
        y : float or array-like of shape (n,)
            Observed target values.

        Returns
        -------
        ndarray of shape (n,)
            Scores in the units of `y`.
        """
        y = self._validate_outcomes(y)
        edges = self.bin_edges
        clipped_y = y.clip(edges[0], edges[-1])
        scale = crps.compute_scale(self._bins)
        bin_terms, integer_correction = crps.compute_bin_terms(self._bins, clipped_y, scale)

        def score_chunk(p: np.ndarray, y: np.ndarray, integer_correction: np.ndarray) -> np.ndarray:
            center, half_width, inverse_width, within_bin_term = bin_terms[:, :, None]
            return compute_crps(
                np.ascontiguousarray(p.T), y, center, half_width, inverse_width, within_bin_term, integer_correction
            )

        return np.maximum(
            self._map_chunks(score_chunk, self.probabilities, clipped_y / scale, integer_correction), 0
        ) * scale + abs(y - clipped_y)

    def plot(
        self,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        coverages: Sequence[float] = (0.5, 0.9),
        ax: Axes | None = None,
        *,
        scale: str = "auto",
    ) -> Axes:
        """Plot a fan chart of the median and central intervals, or the density if there is only one row.

        Parameters
        ----------
        x : array-like of shape (n,), optional
            Horizontal coordinates. By default, rows are ranked by their mean.
        y : array-like of shape (n,), optional
            Observed target values to overlay.
        coverages : sequence of float, default=(0.5, 0.9)
            The coverages of the intervals.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.
        scale : {"auto", "linear", "log"}, default="auto"
            The scale of the target's axis. "log" is linear around 0 if there are zeros or negative values. "auto"
            selects it for heavy tails, and keeps the scale of an `ax` that already has data or a nonlinear scale.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if scale not in plots.SCALES:
            raise ValueError(f"scale must be one of {plots.SCALES}, got {scale!r}")
        outcomes = None if y is None else self._validate_outcomes(y)
        if len(self) == 1:
            quantiles = self._compute_pooled_quantiles()
            return plots.plot_density(get_axes(ax), self._bins, self.probabilities[0], quantiles, outcomes, scale)
        if x is not None and np.shape(x) != (len(self),):
            raise ValueError(f"x must have a value for each of {len(self)} rows, got shape {np.shape(x)}")
        order = np.argsort(self.mean() if x is None else np.asarray(x), kind="stable")
        ranks = np.unique(np.linspace(0, len(self) - 1, min(len(self), plots.MAX_PLOTTED_ROWS)).astype(int))
        rows = order[ranks]
        subset = self[rows]
        bands = {coverage: subset.interval(coverage) for coverage in sorted(coverages, reverse=True)}
        x_values = ranks + 1 if x is None else np.asarray(x)[rows]
        axis_labels = (
            "Rows, in order of their mean" if x is None else _get_axis_label(x, ""),
            _get_axis_label(y, "Target"),
        )
        return plots.plot_fan_chart(
            get_axes(ax),
            x_values,
            subset.quantile(0.5),
            bands,
            None if outcomes is None else outcomes[rows],
            axis_labels,
            subset._compute_pooled_quantiles(),
            scale,
        )

    def plot_pit(self, y: ArrayLike, bins: int = 20, ax: Axes | None = None) -> Axes:
        """Plot a histogram of `pit(y)`. A U shape indicates underdispersion, and a central peak overdispersion.

        An outcome at a jump of the CDF is spread evenly over that jump, so the histogram needs no random numbers.
        That also reduces its noise, so the 95% range is conservative for counts and point masses.

        Parameters
        ----------
        y : float or array-like of shape (n,)
            Observed target values.
        bins : int, default=20
            The number of histogram bins.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes
        """
        rows = ~np.isnan(self.probabilities[:, 0])
        outcomes = self._validate_outcomes(y)[rows]
        return plots.plot_pit_histogram(get_axes(ax), self[rows].cdf, outcomes, bins)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        """Reject conversion. NumPy would otherwise recurse indefinitely, since each row is also a `Forecast`."""
        raise TypeError(
            "a Forecast holds distributions, not an array: use its crps, pit or plot_pit, its mean(), "
            "or 1 - forecast.cdf(t) as the probability of the event y > t"
        )

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: Any) -> Forecast:
        return Forecast(np.atleast_2d(self.probabilities[rows, :]), self.bin_edges)

    def __repr__(self) -> str:
        edges = self.bin_edges
        return f"<Forecast: {len(self):,} × {len(edges) - 1} bins, from {edges[0]:.6g} to {edges[-1]:.6g}>"

    def __reduce__(self) -> tuple[type[Forecast], tuple[np.ndarray, np.ndarray]]:
        return Forecast, (self.probabilities, self.bin_edges)

    @cached_property
    def _bins(self) -> Bins:
        return Bins(self.bin_edges)

    @cached_property
    def _cumulative(self) -> np.ndarray:
        """The CDF at each bin edge, with shape (n, K + 1)."""
        sums = np.zeros((len(self), len(self.bin_edges)))
        np.cumsum(self.probabilities, axis=1, out=sums[:, 1:])
        sums /= sums[:, -1:].copy()
        return sums

    def _compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        quantiles = np.array(levels, float, order="C")
        _invert_cdf(self._cumulative, self.bin_edges, self._bins.has_integer_support, quantiles)
        return quantiles

    def _compute_pooled_quantiles(self) -> np.ndarray:
        """Return quantiles of the mixture of all rows, and of its nonzero part, which can be too rare to appear."""
        total = np.nansum(self.probabilities, axis=0)
        is_zero = (self._bins.centers == 0) & (self._bins.widths <= self._bins.has_integer_support)
        mixtures = [p / (p.sum() or np.nan) for p in (total, total * ~is_zero)]
        quantiles = Forecast(mixtures, self.bin_edges).quantile(np.linspace(0.001, 0.999, 999))
        return quantiles[~np.isnan(quantiles)]

    def _evaluate_cdf(self, values: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
        """Return P(Y < value) if `side` is "left", or P(Y ≤ value) if it is "right"."""
        edges = self.bin_edges
        values = np.broadcast_to(values, (len(self), values.shape[1]))
        insertion_index = edges.searchsorted(values, side)
        k = (insertion_index - 1).clip(0, len(edges) - 2)
        is_inside = k == insertion_index - 1
        fraction = np.divide(
            values - edges[k], self._bins.widths[k], out=(insertion_index > 0).astype(float), where=is_inside
        )
        low, high = (np.take_along_axis(self._cumulative, index, axis=1) for index in (k, k + 1))
        return np.minimum(low + fraction * (high - low), high)

    def _validate_outcomes(self, y: ArrayLike) -> np.ndarray:
        values = validate_target_values(y)
        validation.check_consistent_length(forecasts=self.probabilities, outcomes=values)
        return np.broadcast_to(values, len(self))

    def _map_chunks(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        chunk_rows = max(_CHUNK_SIZE // len(self.bin_edges), 256)
        starts = range(0, max(len(self), 1), chunk_rows)
        return np.concatenate([function(*(array[start : start + chunk_rows] for array in arrays)) for start in starts])


@Loop
def _invert_cdf(cumulative: np.ndarray, edges: np.ndarray, are_integers: bool, levels: np.ndarray) -> None:
    """Replace `levels` by their quantiles in place. Level 0 maps to the minimum of the support."""
    for row in range(len(levels)):
        sums = cumulative[row]
        for column in range(levels.shape[1]):
            level = max(levels[row, column], 1e-300)
            k, count = 0, len(edges) - 1
            while count > 1:  # Branchless binary search, since random levels cause branch mispredictions.
                half = count >> 1
                k, count = k + half * (sums[k + half] < level), count - half
            low, high = edges[k], edges[k + 1]
            offset = (level - sums[k]) / (sums[k + 1] - sums[k]) * (high - low)
            value = low + (max(np.ceil(offset - 1e-9), 1) - 0.5 if are_integers else offset)
            levels[row, column] = np.nan if np.isnan(offset) else min(value, high)


def _get_axis_label(column: object, default: str) -> str:
    return str(getattr(column, "name", None) or default)
