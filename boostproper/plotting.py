"""Shared plotting helpers. Matplotlib is imported on first use."""

from typing import TYPE_CHECKING, Any

from boostproper.optional_imports import require_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any  # Lets `inspect.signature` evaluate annotations without Matplotlib.

REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": ":", "zorder": 1}


def get_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    with require_extra("all"):
        from matplotlib import pyplot
    return pyplot.subplots(figsize=(5, 4.5), layout="constrained")[1]


def escape_label(label: str) -> str:
    """Escape `label`: Matplotlib parses dollar signs as mathtext and omits legend labels with a leading underscore."""
    return ("\N{ZERO WIDTH SPACE}" if label.startswith("_") else "") + label.replace("$", r"\$")


def style_axes(ax: Axes, x_label: str, y_label: str, has_legend: bool = False) -> Axes:
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    if has_legend:
        ax.legend(frameon=False, fontsize="small", ncols=1 + len(ax.lines) // 13)
    return ax
