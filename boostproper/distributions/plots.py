"""Matplotlib plots of distributional forecasts."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from boostproper.distributions.bins import Bins
from boostproper.distributions.pit import iterate_pit_cdf
from boostproper.plotting import REFERENCE_LINE_STYLE, Axes, escape_label, style_axes

MAX_PLOTTED_ROWS = 500  # In a fan chart, more rows would only overlap.
SCALES = ("auto", "linear", "log")
_MIN_LINEAR_SPREAD = 0.125  # The smallest fraction of a linear axis that the middle half of the values may occupy.
_OUTCOME_STYLE: dict[str, Any] = {"color": "0.15", "label": "outcome"}


def plot_fan_chart(
    ax: Axes,
    x: np.ndarray,
    median: np.ndarray,
    bands: dict[float, np.ndarray],
    y: np.ndarray | None,
    axis_labels: tuple[str, str],
    pooled_quantiles: np.ndarray,
    scale: str,
) -> Axes:
    """Plot the median and `bands`, which maps each coverage to (n, 2) bounds in descending order of coverage.

    `pooled_quantiles` are those of the mixture of all rows. They and `y` determine the scale.
    """
    lowest_bound = np.fmin.reduce(np.concatenate([median, *bands.values()], axis=None), initial=np.inf)
    _set_target_scale(ax, "y", scale, np.append(pooled_quantiles, [] if y is None else y), lowest_bound)
    (line,) = ax.plot(x, median, linewidth=1.2, label="median")
    for index, (coverage, band) in enumerate(bands.items()):
        fill_style: dict[str, Any] = {
            "color": line.get_color(),
            "alpha": 0.18 + 0.24 * index / len(bands),
            "linewidth": 0,
        }
        ax.fill_between(x, *band.T, label=f"{100 * coverage:.4g}% interval", **fill_style)
    if y is not None:
        ax.scatter(x, y, s=7, linewidths=0, zorder=3, **_OUTCOME_STYLE)
    return style_axes(ax, escape_label(axis_labels[0]), escape_label(axis_labels[1]), has_legend=True)


def plot_density(ax: Axes, bins: Bins, p: np.ndarray, quantiles: np.ndarray, y: np.ndarray | None, scale: str) -> Axes:
    """Plot the density of one forecast over the range of `quantiles`, which also determine the scale.

    Point masses are vertical lines labeled with their probability.
    """
    values = np.append(quantiles, [] if y is None else y)
    _set_target_scale(ax, "x", scale, values, bins.edges[0])
    # Divide by the widths as drawn, so that area is proportional to probability on any scale.
    transform = ax.xaxis.get_transform()
    widths = np.diff(transform.transform(bins.edges)) / getattr(transform, "linthresh", 1)
    is_point_mass = bins.widths == 0
    heights = np.divide(p, widths, out=np.zeros_like(p), where=widths > 0)
    color = ax.stairs(heights, bins.edges, fill=True, alpha=0.5).get_facecolor()[:3]
    for value, probability in zip(bins.centers[is_point_mass], p[is_point_mass], strict=True):
        if probability >= 0.005:
            ax.axvline(value, ymax=0.95 * probability, color=color, linewidth=2.5)
            label = f" {100 * probability:.3g}%"
            ax.text(value, 0.95 * probability, label, transform=ax.get_xaxis_transform(), fontsize="small")
    if y is not None:
        ax.axvline(y[0], linewidth=1, linestyle="--", **_OUTCOME_STYLE)
    half_step = 0.5 * bins.has_integer_support
    low, high = transform.transform([values.min() - half_step, values.max() + half_step])
    padding = 0.04 * (high - low) or 1
    ax.set_xlim(*transform.inverted().transform([low - padding, high + padding]))
    linear_label = "Probability" if bins.has_integer_support else "Density"
    y_label = linear_label if ax.get_xscale() == "linear" else "Probability per factor of 10"
    return style_axes(ax, "Target", y_label, has_legend=y is not None)


def plot_pit_histogram(
    ax: Axes, cdf: Callable[[np.ndarray], np.ndarray], y: np.ndarray, bin_count: int, weight: np.ndarray | None = None
) -> Axes:
    """Plot the expected histogram of the randomized PIT."""
    edges = np.histogram_bin_edges([], bin_count, (0, 1))
    cumulative = [np.average(row_cdf, weights=weight) for row_cdf in iterate_pit_cdf(cdf, y, edges[1:-1])]
    heights = np.diff([0, *cumulative, 1]) * bin_count
    effective_rows = len(y) if weight is None else 1 / np.sum((weight / weight.sum()) ** 2)
    half_width = 1.96 * np.sqrt((bin_count - 1) / effective_rows)
    ax.bar(edges[:-1], heights, 1 / bin_count, align="edge", alpha=0.6, edgecolor="white", linewidth=0.5)
    ax.axhspan(
        max(1 - half_width, 0), 1 + half_width, color="0.5", alpha=0.2, linewidth=0, label="95% range, if calibrated"
    )
    line_style: dict[str, Any] = REFERENCE_LINE_STYLE | {"color": "0.2"}
    ax.axhline(1, **line_style)
    ax.set(xlim=(0, 1), ylim=(0, 1.2 * max(heights.max(), 1 + half_width)))
    return style_axes(ax, "Forecast cdf at the outcome (PIT)", "Density", has_legend=True)


def _set_target_scale(
    ax: Axes, axis_name: Literal["x", "y"], scale: str, values: np.ndarray, lowest_bound: float
) -> None:
    """Set the scale of the axis that shows `values`. "log" is linear around 0 unless all values are well above 0."""
    if scale == "auto" and (ax.has_data() or getattr(ax, f"get_{axis_name}scale")() != "linear"):
        return
    values = values[~np.isnan(values)]
    linear_range = _compute_linear_range(values)
    set_scale = getattr(ax, f"set_{axis_name}scale")
    if scale == "log" or (scale == "auto" and _has_heavy_tail(values, linear_range)):
        if lowest_bound > 0 and np.all(values > linear_range / 100):
            set_scale("log")
        else:
            # Matplotlib rounds the exponent of exactly 1000 down, and would draw a tick at 100 over that at 0.
            set_scale("symlog", linthresh=linear_range * (1 + 1e-12), linscale=0.5)
    elif scale == "linear":
        set_scale("linear")


def _has_heavy_tail(values: np.ndarray, linear_range: float) -> bool:
    """Whether the middle half of the nonzero `values` is narrow on a linear axis, and twice as wide on a log axis."""
    nonzero = values[values != 0]
    if len(distinct := np.unique(nonzero)) < 2:
        return False
    half_step = np.diff(distinct).min() / 2  # The quartiles of counts can be equal.
    quantiles = np.quantile(nonzero, [0, 0.25, 0.75, 1]) + half_step * np.array([-1, -1, 1, 1])
    linear_spread, log_spread = (
        (x[2] - x[1]) / (x[3] - x[0]) for x in (quantiles, np.arcsinh(quantiles / linear_range))
    )
    return bool(linear_spread < min(_MIN_LINEAR_SPREAD, log_spread / 2))


def _compute_linear_range(values: np.ndarray) -> float:
    """Return the power of 10 up to which a symmetric logarithmic axis for `values` is linear."""
    nonzero = values[values != 0]
    if not len(nonzero):
        return 1.0
    # If both signs are common, most values must be in the linear range. Otherwise a mode at 0 would appear as two.
    level = 0.8 if 0.05 < np.mean(nonzero < 0) < 0.95 else 0.1
    return float(10 ** np.round(np.log10(np.quantile(abs(nonzero), level, method="lower"))))
