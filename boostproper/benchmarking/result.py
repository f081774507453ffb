"""The `Benchmark` result class."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from boostproper.benchmarking.curves import CHECKPOINTS, TOLERANCE, LossCurve
from boostproper.comparison.candidates import BUILT_IN
from boostproper.comparison.statistics import format_row_sampling_note
from boostproper.comparison.styles import ModelStyles, make_styles_by_baseline
from boostproper.plotting import REFERENCE_LINE_STYLE, style_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NUMPY_BASELINE = "NumPy log"
CUPY_BASELINE = "CuPy log"
_PRINTED_COLUMNS = {  # By column name, its heading and its format.
    "rounds": ("rounds", "{:.0f}"),
    "log_loss": ("log loss", "{:#.4g}"),
    "round_ms": ("ms a round", "{:.2f}"),
    "round_ratio": ("× built-in", "{:.2f}"),
    "goal_seconds": ("s to built-in's loss", "{:.3f}"),
    "goal_ratio": ("× built-in", "{:.2f}"),
}


class SplitResult(NamedTuple):
    """The measurements of one model on one split."""

    curve: LossCurve
    round_count: float
    round_seconds: float


class Benchmark:
    """The result of `benchmark`. All values are means over the splits.

    Attributes
    ----------
    table : DataFrame
        One row per model: `rounds`, the test `log_loss`, the time per round (`round_ms`), and the time to get within
        0.5% of the built-in objective's final loss (`goal_seconds`, NaN if it never does). `round_ratio` and
        `goal_ratio` are relative to the same booster's built-in objective. `round_low` and `round_high` are the range
        of `round_ratio` over the splits, which indicates the timing noise.
    curves : DataFrame
        The test `log_loss` and the elapsed `seconds`, indexed by model and round.
    setup : dict
        The features, folds, parameters, seed and package versions, and any `gpu`.
    """

    def __init__(
        self,
        results: Mapping[str, list[SplitResult]],
        *,
        baselines: dict[str, str],
        row_count: int,
        class_count: int,
        setup: dict[str, Any],
    ) -> None:
        self.baselines = baselines
        self.rows = row_count
        self.classes = class_count
        self.setup = setup
        mean_curves = {
            name: LossCurve(*np.mean([split.curve for split in splits], axis=0)) for name, splits in results.items()
        }
        self.table = _make_table(results, mean_curves, baselines)
        self.curves = pd.concat(
            {name: _make_curve_frame(curve, results[name]) for name, curve in mean_curves.items()}, names=["model"]
        )

    def plot(self) -> Figure:
        """Return a figure of test log loss against training time, with one panel per booster."""
        from matplotlib import pyplot

        groups = make_styles_by_baseline(self.baselines)
        figure = pyplot.figure(figsize=(6 * len(groups), 4.8), layout="constrained")
        for styles, subfigure in zip(groups, figure.subfigures(1, len(groups), squeeze=False).flat, strict=True):
            self._draw_curves(subfigure.subplots(), styles)
            styles.add_legend(subfigure, column_count=3)
        return figure

    def _draw_curves(self, ax: Axes, styles: ModelStyles) -> None:
        final_losses = self.table.loc[styles.names, "log_loss"]
        min_loss = final_losses.min()
        baseline_loss = final_losses[styles.baseline]
        initial_loss = self.curves.loc[styles.baseline, "log_loss"].iloc[0]
        y_max = max(
            min(min_loss + 0.4 * (initial_loss - min_loss), 2 * baseline_loss),
            min(final_losses.max(), 2 * baseline_loss) + 0.2 * (baseline_loss - min_loss),
            1.01 * baseline_loss,
        )
        for name in styles.names:
            curve = self.curves.loc[name]
            ax.plot(curve["seconds"], curve["log_loss"], markevery=[-1], **styles.get_marker_style(name))
        target_loss = TOLERANCE * baseline_loss
        ax.axhline(target_loss, **REFERENCE_LINE_STYLE)
        ax.annotate(" the built-in's, + 0.5%", (0, target_loss), va="bottom", fontsize="x-small", color="0.45")
        ax.set(xlim=(0, None), ylim=(min_loss - 0.06 * (y_max - min_loss), y_max))
        ax.set_title(styles.booster_prefix or "Loss against time", loc="left")
        style_axes(ax, "Seconds of training", "Test log loss")

    def __repr__(self) -> str:
        split_count = len(self.setup["folds"])
        cells = pd.DataFrame(
            {name: self.table[name].map(template.format) for name, (_, template) in _PRINTED_COLUMNS.items()}
        )
        if split_count > 1:
            cells["round_ratio"] += list(
                map(" ({:.2f}-{:.2f})".format, self.table["round_low"], self.table["round_high"], strict=True)
            )
        headings = [heading for heading, _ in _PRINTED_COLUMNS.values()]
        table = cells.replace("nan", "never").set_axis(headings, axis=1).rename_axis(None).to_string()
        thread_counts = sorted({params["n_jobs"] for params in self.setup["params"].values()}, key=str)
        header = f"{self.rows:,} rows, {len(self.setup['features']):,} features, {self.classes} classes"
        note = "One split" if split_count == 1 else f"Means over {split_count} splits, with their range in brackets"
        note += (
            f", from interleaved fits with n_jobs={' or '.join(map(str, thread_counts))}. A model has reached the "
            f"{BUILT_IN}'s loss when its own test log loss is within 0.5% of it. Binning is shared, and not counted."
        )
        if "gpu" in self.setup:
            note += f" XGBoost ran on an {self.setup['gpu']}, and each rule's upload of the features is counted."
        if "row_sampling" in self.setup:
            note += " The additional binning and the samples that row sampling needs are counted."
        paragraphs = filter(None, [note, format_row_sampling_note(self.setup)])
        return "\n\n".join([header, table, *(textwrap.fill(paragraph, 118) for paragraph in paragraphs)])


def _make_table(
    results: Mapping[str, list[SplitResult]], mean_curves: dict[str, LossCurve], baselines: dict[str, str]
) -> pd.DataFrame:
    rows = {
        name: {
            "rounds": np.mean([split.round_count for split in results[name]]),
            "log_loss": curve.loss[-1],
            "round_ms": 1000 * np.mean([split.round_seconds for split in results[name]]),
            "goal_seconds": curve.get_seconds_to_reach(TOLERANCE * mean_curves[baselines[name]].loss[-1]),
        }
        for name, curve in mean_curves.items()
    }
    table = pd.DataFrame.from_dict(rows, "index").reindex(columns=list(_PRINTED_COLUMNS)).rename_axis("model")
    times = table[["round_ms", "goal_seconds"]]
    table[["round_ratio", "goal_ratio"]] = times / times.loc[times.index.map(baselines)].to_numpy()
    round_seconds = pd.DataFrame({name: [split.round_seconds for split in splits] for name, splits in results.items()})
    round_ratios = round_seconds / round_seconds[list(baselines.values())].to_numpy()
    return table.assign(round_low=round_ratios.min(), round_high=round_ratios.max())


def _make_curve_frame(curve: LossCurve, splits: list[SplitResult]) -> pd.DataFrame:
    rounds = pd.Index(np.unique(CHECKPOINTS.clip(max=max(split.round_count for split in splits))), name="round")
    return pd.DataFrame(np.transpose(curve)[: len(rounds)], rounds, ["log_loss", "seconds"])
