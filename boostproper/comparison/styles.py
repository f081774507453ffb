"""Assigns plot colors, line styles and labels to the models that share a baseline."""

import itertools
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from boostproper.comparison.candidates import BUILT_IN, CALIBRATED
from boostproper.plotting import escape_label

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c6d31"]


class ModelStyles:
    """The styles of the models whose baseline is `baseline`. A model and its calibrated variant have the same color."""

    def __init__(self, baselines: Mapping[str, str], baseline: str) -> None:
        self.baseline = baseline
        self.names = [name for name in baselines if baselines[name] == baseline]
        self.booster_prefix = baseline.removesuffix(BUILT_IN) if len(self.names) < len(baselines) else ""
        # Colors are assigned across all boosters, so that a model has the same color in each booster's panel.
        all_names = [
            self.booster_prefix + name.removeprefix(baselines[name].removesuffix(BUILT_IN))
            if self.booster_prefix
            else name
            for name in baselines
        ]
        uncalibrated_names = [name.removesuffix(CALIBRATED) for name in all_names]
        other_names = dict.fromkeys(name for name in uncalibrated_names if name != baseline)
        self.colors = {baseline: "0.15"} | dict(zip(other_names, itertools.cycle(_COLORS)))

    def get_line_style(self, name: str) -> dict[str, Any]:
        return {
            "color": self.colors.get(name) or self.colors[name.removesuffix(CALIBRATED)],
            "linestyle": "--" if name.endswith(CALIBRATED) else "-",
            "linewidth": 2.6 if name == self.baseline else 1.2,  # The curve of rule="log" overlaps the baseline's.
        }

    def get_marker_style(self, name: str) -> dict[str, Any]:
        face_color = "white" if name.endswith(CALIBRATED) else None
        return self.get_line_style(name) | {"marker": "o", "markersize": 5, "markerfacecolor": face_color}

    def format_label(self, name: str, width: int = 26) -> str:
        return escape_label(textwrap.fill(name.removeprefix(self.booster_prefix), width, max_lines=3))

    def add_legend(self, figure: FigureBase, column_count: int) -> None:
        from matplotlib.lines import Line2D

        figure.legend(
            [Line2D([], [], **self.get_marker_style(name)) for name in self.names],
            [self.format_label(name) for name in self.names],
            loc="outside lower center",
            ncols=column_count,
            frameon=False,
            fontsize="small",
            handlelength=3,
        )


def make_styles_by_baseline(baselines: Mapping[str, str]) -> list[ModelStyles]:
    return [ModelStyles(baselines, baseline) for baseline in dict.fromkeys(baselines.values())]
