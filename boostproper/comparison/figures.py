"""Lays out the panels as Matplotlib figures, or as images for the HTML report."""

import base64
import io
import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from boostproper.comparison.panels import OverlayPanels, Panel, ReliabilityPanels
from boostproper.comparison.statistics import ComparisonStatistics
from boostproper.comparison.styles import make_styles_by_baseline
from boostproper.distributions.plots import plot_pit_histogram

_COLUMN_COUNT = 4
_RELIABILITY_INCHES = 2.9
_OVERLAY_INCHES = 4.4


class ReportImages(NamedTuple):
    """Base64-encoded SVG images. There is one per panel, so that they can wrap on a narrow page."""

    scale: str
    reliability_by_model: dict[str, str]
    overlay_by_caption: dict[str, str]


def make_summary_figure(result: ComparisonStatistics) -> Figure:
    from matplotlib import pyplot

    groups = make_styles_by_baseline(result.baselines)
    row_counts = [math.ceil(len(styles.names) / _COLUMN_COUNT) for styles in groups]
    heights = [height for row_count in row_counts for height in (_RELIABILITY_INCHES * row_count, _OVERLAY_INCHES)]
    figure = pyplot.figure(figsize=(14, sum(heights)), layout="constrained")
    subfigures = np.reshape(figure.subfigures(len(heights), height_ratios=heights, squeeze=False), (-1, 2))
    for styles, row_count, (upper, lower) in zip(groups, row_counts, subfigures, strict=True):
        reliability_panels = ReliabilityPanels(result, styles)
        for index, name in enumerate(styles.names):
            reliability_panels.draw_model(upper.add_subplot(row_count, _COLUMN_COUNT, index + 1), name)
        title = f"Reliability in {styles.booster_prefix.strip()}" if styles.booster_prefix else "Reliability"
        upper.suptitle(title + ", all classes pooled" * (len(result.classes) > 2), fontweight="bold")
        _draw_panel_row(lower, OverlayPanels(result, styles, reliability_panels.view).get_all_panels())
        styles.add_legend(lower, _COLUMN_COUNT)
    return figure


def make_rounds_figure(result: ComparisonStatistics) -> Figure:
    from matplotlib import pyplot

    groups = make_styles_by_baseline(result.baselines)
    figure = pyplot.figure(figsize=(10, _OVERLAY_INCHES * len(groups)), layout="constrained")
    for styles, subfigure in zip(groups, figure.subfigures(len(groups), squeeze=False).flat, strict=True):
        _draw_panel_row(subfigure, OverlayPanels(result, styles).get_round_panels())
        styles.add_legend(subfigure, _COLUMN_COUNT)
        if styles.booster_prefix:
            subfigure.suptitle(styles.booster_prefix, fontweight="bold")
    return figure


def render_images(result: ComparisonStatistics) -> dict[str, ReportImages]:
    """Return the images by baseline name."""
    images = {}
    for styles in make_styles_by_baseline(result.baselines):
        reliability_panels = ReliabilityPanels(result, styles)
        reliability_by_model = {}
        for name in styles.names:
            figure = Figure(figsize=(3.3, 3.1), layout="constrained")
            reliability_panels.draw_model(figure.subplots(), name)
            reliability_by_model[name] = _encode_svg(figure)
        overlay_by_caption = {}
        for panel in OverlayPanels(result, styles, reliability_panels.view).get_all_panels():
            figure = Figure(figsize=(5.2, 3.6 + 0.1 * len(styles.names)), layout="constrained")
            panel.draw(figure.subplots())
            styles.add_legend(figure, column_count=2)
            overlay_by_caption[panel.caption] = _encode_svg(figure)
        images[styles.baseline] = ReportImages(reliability_panels.view.scale, reliability_by_model, overlay_by_caption)
    return images


def make_pit_figure(result: ComparisonStatistics) -> Figure:
    from matplotlib import pyplot

    column_count = min(len(result.table), _COLUMN_COUNT)
    row_count = math.ceil(len(result.table) / column_count)
    figure = pyplot.figure(figsize=(3.5 * column_count, 3.3 * row_count), layout="constrained")
    for index, name in enumerate(result.table.index):
        _draw_pit_histogram(figure.add_subplot(row_count, column_count, index + 1), result, name)
    return figure


def render_pit_images(result: ComparisonStatistics) -> dict[str, str]:
    """Return a base64-encoded SVG image by model name."""
    images = {}
    for name in result.table.index:
        figure = Figure(figsize=(3.3, 3.1), layout="constrained")
        _draw_pit_histogram(figure.subplots(), result, name)
        images[name] = _encode_svg(figure)
    return images


def _draw_pit_histogram(ax: Axes, result: ComparisonStatistics, name: str) -> None:
    assert result.distributions is not None
    (styles,) = make_styles_by_baseline(result.baselines)
    plot_pit_histogram(ax, result.distributions[name].cdf, result.y, 20, result.sample_weight)
    ax.set_title(styles.format_label(name, 32), loc="left", fontsize="medium")


def _draw_panel_row(subfigure: SubFigure, panels: list[Panel]) -> None:
    for panel, ax in zip(panels, subfigure.subplots(1, len(panels)), strict=True):
        panel.draw(ax)


def _encode_svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return base64.b64encode(buffer.getvalue()).decode()
