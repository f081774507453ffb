"""Draws the plot panels for one baseline and the models that are compared with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from boostproper.comparison.rounds import average_over_folds
from boostproper.comparison.statistics import ComparisonStatistics
from boostproper.comparison.styles import ModelStyles
from boostproper.diagnostics import plots
from boostproper.diagnostics.decomposition import decompose
from boostproper.diagnostics.forecasts import ForecastSample
from boostproper.diagnostics.murphy import Murphy, murphy
from boostproper.diagnostics.reliability import Reliability, reliability
from boostproper.diagnostics.view import AxisView
from boostproper.plotting import REFERENCE_LINE_STYLE, style_axes

_DECISION_COST_CAPTION = (
    "Murphy diagram. Where a curve is below zero, acting on that model at that threshold beats the baseline."
)
_DECOMPOSITION_CAPTION = (
    "The Brier score's two parts. Up and to the left is better, and it is equal along a diagonal line."
)
_LOSS_CAPTION = "Log loss on the validation rows, as a mean over the folds. Where it rises, the model overfits."
_TEMPERATURE_CAPTION = (
    "The divisor that calibration applies to the margins. The model is overconfident above 1, and underconfident below."
)


class Panel(NamedTuple):
    draw: Callable[[Axes], None]
    caption: str


class ReliabilityPanels:
    """One reliability diagram per model, with common axis limits. Three or more classes are pooled one-vs-rest."""

    def __init__(self, result: ComparisonStatistics, styles: ModelStyles) -> None:
        baseline_curve = self._compute_curve(result, styles.baseline, "auto")
        self.curves = {
            name: baseline_curve if name == styles.baseline else self._compute_curve(result, name, baseline_curve.scale)
            for name in styles.names
        }
        self.styles = styles
        self.view = baseline_curve.view.extend_limits(
            *(limit for curve in self.curves.values() for limit in curve.view[1:])
        )

    def draw_model(self, ax: Axes, name: str) -> None:
        plots.plot_reliability(
            ax, self.curves[name], None, view=self.view, color=self.styles.get_line_style(name)["color"]
        )
        limits = (np.interp(self.view[1:], curve.forecast, curve.observed) for curve in self.curves.values())
        plots.format_probability_axis(ax, "y", self.view.extend_limits(*np.concatenate(list(limits))))
        ax.tick_params(labelsize="small")
        ax.set_title(self.styles.format_label(name, 32), loc="left", fontsize="medium")

    @staticmethod
    def _compute_curve(result: ComparisonStatistics, name: str, scale: str) -> Reliability:
        # Only the first repetition is used, since the consistency band assumes independent rows.
        indices = np.unique(result.rows, return_index=True)[1]
        weight = None if result.sample_weight is None else result.sample_weight[indices]
        class_samples = list(
            ForecastSample.from_inputs(
                result.y[indices], result.probabilities[name][indices], weight
            ).iterate_one_vs_rest()
        )
        y = np.concatenate([sample.y for sample in class_samples])
        p = np.concatenate([sample.p for sample in class_samples])
        weight = None if class_samples[0].weight is None else np.tile(class_samples[0].weight, len(class_samples))
        return reliability(y, p, weight, scale=scale, n_resamples=200 * class_samples[0].has_hard_labels)


class OverlayPanels:
    """The panels that overlay all models on the same axes."""

    def __init__(self, result: ComparisonStatistics, styles: ModelStyles, view: AxisView | None = None) -> None:
        self.result = result
        self.styles = styles
        self.names = styles.names
        self.baseline = styles.baseline
        self.view = view or AxisView("linear", 0, 1)

    def get_all_panels(self) -> list[Panel]:
        return [
            Panel(self._draw_decision_cost, _DECISION_COST_CAPTION),
            Panel(self._draw_decomposition, _DECOMPOSITION_CAPTION),
            *self.get_round_panels(),
        ]

    def get_round_panels(self) -> list[Panel]:
        if self.result.by_round is None:
            return []
        return [
            Panel(self._draw_loss_by_round, _LOSS_CAPTION),
            Panel(self._draw_temperature_by_round, _TEMPERATURE_CAPTION),
        ]

    def _draw_decision_cost(self, ax: Axes) -> None:
        result = self.result
        thresholds = self.view.make_grid(101)
        costs = {
            name: murphy(result.y, result.probabilities[name], result.sample_weight, thresholds=thresholds).cost
            for name in self.names
        }
        for name, cost in costs.items():
            plots.plot_murphy(
                ax, Murphy(thresholds, cost - costs[self.baseline]), None, **self.styles.get_line_style(name)
            )
        plots.format_probability_axis(ax, "x", self.view)
        ax.set_ylabel("Mean cost less the baseline's")
        ax.set_title("Decision cost", loc="left")

    def _draw_decomposition(self, ax: Axes) -> None:
        result = self.result
        table = result.table.loc[self.names]
        for name in self.names:
            style: dict[str, Any] = self.styles.get_marker_style(name) | {
                "markersize": 11 if name == self.baseline else 7
            }
            style["markerfacecolor"] = style["markerfacecolor"] and "none"
            ax.plot(*table.loc[name, ["miscalibration", "discrimination"]], **style)
        ax.margins(0.15)
        forecasts = ForecastSample.from_inputs(result.y, result.probabilities[self.baseline], result.sample_weight)
        if forecasts.has_hard_labels and np.bincount(result.rows).max() == 1:
            resample_count = int(np.clip(2e6 / forecasts.p.size, 2, 20))  # Their variance falls with the row count.
            noise = decompose(forecasts.y, forecasts.p, "brier", forecasts.weight, n_resamples=resample_count).noise
            ax.axvspan(0, noise or 0, color="0.93", zorder=0)
            ax.text(0.02, 0.02, "expected\nby chance", transform=ax.transAxes, fontsize="small", color="0.45")
        ax.set_xlim(0, ax.get_xlim()[1])
        ax.set_ylim(ax.get_ylim())
        for name in dict.fromkeys([self.baseline, table["brier"].idxmin()]):
            ax.axline(table.loc[name, ["miscalibration", "discrimination"]].tolist(), slope=1, **REFERENCE_LINE_STYLE)
        ax.locator_params(nbins=4)
        style_axes(ax, "Miscalibration", "Discrimination")
        ax.set_title("Parts of the Brier score", loc="left")

    def _draw_loss_by_round(self, ax: Axes) -> None:
        curves = self._draw_curves(ax, "log_loss")
        min_loss = min(curve.min() for curve in curves)
        initial_loss = max(curve.iloc[0] for curve in curves)
        final_loss = max(curve.iloc[-1] for curve in curves)
        y_max = max(min(min_loss + 0.3 * (initial_loss - min_loss), 2 * min_loss), 1.1 * final_loss - 0.1 * min_loss)
        if y_max > min_loss:
            ax.set_ylim(min_loss - 0.05 * (y_max - min_loss), y_max)
        style_axes(ax, "Round", "Held-out log loss").set_title("Loss by round", loc="left")

    def _draw_temperature_by_round(self, ax: Axes) -> None:
        curves = self._draw_curves(ax, "temperature")
        final_temperatures = [curve.iloc[-1] for curve in curves]
        ax.axhline(1, **REFERENCE_LINE_STYLE)
        ax.set_ylim(0.9 * min(0.5, *final_temperatures), 1.1 * max(1.1, *final_temperatures))
        style_axes(ax, "Round", "Temperature").set_title("Temperature by round", loc="left")

    def _draw_curves(self, ax: Axes, column: str) -> list[pd.Series]:
        assert self.result.by_round is not None
        by_model = dict(iter(self.result.by_round.groupby("model")))
        curves = [average_over_folds(by_model[name].droplevel("model"), column) for name in self.names]
        for name, curve in zip(self.names, curves, strict=True):
            style: dict[str, Any] = self.styles.get_marker_style(name) | {"markersize": 4}
            ax.plot(curve.index, curve, markevery=[-1], **style)
        if max(map(len, curves)) > max(5 * min(map(len, curves)), 100):
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
        else:
            ax.locator_params("x", integer=True, nbins=6)
        return curves
