"""Matplotlib plots of the diagnostics."""

from typing import Any, Literal, Protocol

import numpy as np

from boostproper.diagnostics.view import AxisView
from boostproper.plotting import REFERENCE_LINE_STYLE, Axes, escape_label, style_axes
from boostproper.rules.base import Rule

_PROBABILITY_LIMITS = 1e-15, 1 - 1e-15  # 0 and 1 are infinite on the logit scale.
_CURVE_STYLE: dict[str, Any] = {"linewidth": 1.6}
_DECADES = [10.0**-power for power in range(9, 0, -1)]


# The result classes import this module, so protocols describe them.
class _ReliabilityCurve(Protocol):
    @property
    def forecast(self) -> np.ndarray: ...
    @property
    def observed(self) -> np.ndarray: ...
    @property
    def band_forecast(self) -> np.ndarray: ...
    @property
    def lower(self) -> np.ndarray: ...
    @property
    def upper(self) -> np.ndarray: ...
    @property
    def histogram(self) -> np.ndarray: ...
    @property
    def edges(self) -> np.ndarray: ...
    @property
    def view(self) -> AxisView: ...
    @property
    def top_label(self) -> bool: ...


class _MurphyCurve(Protocol):
    @property
    def thresholds(self) -> np.ndarray: ...
    @property
    def cost(self) -> np.ndarray: ...


class _ScoreComponents(Protocol):
    @property
    def rule(self) -> Rule: ...
    @property
    def score(self) -> float: ...
    @property
    def miscalibration(self) -> float: ...
    @property
    def discrimination(self) -> float: ...
    @property
    def uncertainty(self) -> float: ...
    @property
    def noise(self) -> float | None: ...


def format_probability_axis(ax: Axes, axis_name: Literal["x", "y"], view: AxisView) -> None:
    """Set the scale, limits and ticks of one axis from `view`."""
    if view.scale == "linear":
        ax.set(**{f"{axis_name}lim": (-0.01 * view.high, 1.01 * view.high)})
        return
    axis = getattr(ax, f"{axis_name}axis")
    low, high = view.low, view.high
    getattr(ax, f"set_{axis_name}scale")("logit")
    for lower_ticks in (
        np.outer(_DECADES, [1, 2, 5]).ravel(),
        np.outer(_DECADES, [1, 3]).ravel(),
        _DECADES,
        _DECADES[1::2],
    ):
        ticks = [x for x in sorted({*lower_ticks, 0.5, *(1 - x for x in lower_ticks)}) if low <= x <= high]
        if len(ticks) <= 6:
            break
    axis.set_ticks(ticks, [f"{x:.9g}" if x < 0.99995 else f"1−{1 - x:.0e}" for x in ticks])
    axis.set_ticks([], minor=True)
    ax.set(**{f"{axis_name}lim": (low, high)})


def plot_reliability(
    ax: Axes,
    curve: _ReliabilityCurve,
    label: str | None,
    is_detailed: bool = True,
    view: AxisView | None = None,
    **style: Any,
) -> Axes:
    """Plot `curve`. If `ax` already has lines, keep its scale and extend its limits."""
    is_first = not ax.lines
    curve_view = view or curve.view
    x_view = y_view = curve_view
    if not is_first:
        scale = "logit" if ax.get_xscale() == "logit" else "linear"
        padding_factor = 1.01 if scale == "linear" else 1
        x_view, y_view = (AxisView(scale, low, high / padding_factor) for low, high in (ax.get_xlim(), ax.get_ylim()))
        limits = curve_view[1:] if curve_view.scale == scale else [curve.edges[1], curve.edges[-2]]
        x_view = x_view.extend_limits(*limits)
    y_view = y_view.extend_limits(*x_view[1:], *np.interp(x_view[1:], curve.forecast, curve.observed))
    (line,) = ax.plot(
        *np.clip([curve.forecast, curve.observed], *_PROBABILITY_LIMITS),
        label=label and escape_label(label),
        **_CURVE_STYLE | style,
    )
    if len(curve.forecast) == 1:
        line.set_marker("o")
    if is_detailed:
        _plot_band_and_histogram(ax, curve, x_view, {"color": line.get_color(), "linewidth": 0})
    if is_first:
        ax.plot(_PROBABILITY_LIMITS, _PROBABILITY_LIMITS, **REFERENCE_LINE_STYLE)
    format_probability_axis(ax, "x", x_view)
    format_probability_axis(ax, "y", y_view)
    if curve.top_label:
        return style_axes(ax, "Probability of the predicted class", "Accuracy", bool(label))
    return style_axes(ax, "Forecast probability", "Observed rate", bool(label))


def _plot_band_and_histogram(ax: Axes, curve: _ReliabilityCurve, view: AxisView, fill_style: dict[str, Any]) -> None:
    if len(curve.band_forecast):
        grid = np.unique(view.make_grid(150).clip(*curve.band_forecast[[0, -1]])).clip(*_PROBABILITY_LIMITS)
        bounds = (
            np.interp(grid, curve.band_forecast, bound).clip(*_PROBABILITY_LIMITS)
            for bound in (curve.lower, curve.upper)
        )
        ax.fill_between(grid, *bounds, alpha=0.18, **fill_style)
    # The outer bins include all out-of-range weight, so exclude them from the height normalization.
    heights = 0.15 * np.minimum(curve.histogram / (curve.histogram[1:-1].max() or 1), 1.5)
    ax.stairs(heights, curve.edges, fill=True, alpha=0.3, transform=ax.get_xaxis_transform(), **fill_style)


def plot_murphy(ax: Axes, curve: _MurphyCurve, label: str | None, **style: Any) -> Axes:
    ax.plot(curve.thresholds, curve.cost, label=label and escape_label(label), **_CURVE_STYLE | style)
    ax.set_xlim(0, 1)
    return style_axes(ax, "Decision threshold", "Mean cost", bool(label))


def plot_waterfall(ax: Axes, decomposition: _ScoreComponents) -> Axes:
    recalibrated = decomposition.uncertainty - decomposition.discrimination
    names = ["uncertainty", "\N{MINUS SIGN} discrimination", "+ miscalibration", "= score"]
    values = np.array(
        [decomposition.uncertainty, decomposition.discrimination, decomposition.miscalibration, decomposition.score]
    )
    lengths = np.where(np.isfinite(values), values, 1.5 * decomposition.uncertainty - np.array([0, 0, recalibrated, 0]))
    bars = ax.barh(names, lengths, left=[0, recalibrated, recalibrated, 0], color=["0.6", "C2", "C3", "C0"])
    labels = [f"{value:.3g}" for value in values]
    if decomposition.noise is not None:
        labels[2] += f" (by chance {decomposition.noise:.2g})"
    ax.bar_label(bars, labels, padding=3)
    ax.yaxis.set_inverted(True)
    ax.set_xlim(0, max(1.25 * max(lengths[0], lengths[3]), 2.3 * lengths[3] * (decomposition.noise is not None)) or 1)
    return style_axes(ax, f"Mean {decomposition.rule.name} loss", "")
