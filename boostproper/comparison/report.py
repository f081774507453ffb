"""Renders a comparison as text and as HTML."""

import textwrap
from collections import defaultdict
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from boostproper.comparison.statistics import (
    ComparisonStatistics,
    format_baseline_name,
    format_metric_name,
    format_names,
)
from boostproper.diagnostics.distributions import DEFAULT_COVERAGE

_HEADINGS = {
    "log_loss": "log loss",
    "brier": "Brier",
    "miscalibration": "miscal.",
    "discrimination": "discrim.",
    "auc": "AUC",
    "crps": "CRPS",
    "residual": "mean residual",
    "coverage": f"{DEFAULT_COVERAGE:.0%} coverage",
}
_FORMATS = {"rounds": "{:.0f}", "seconds": "{:.2f}", "auc": "{:.4f}", "accuracy": "{:.4f}", "coverage": "{:.3f}"}


def escape_unprintable(text: object) -> str:
    """Escape line breaks and terminal control codes, which may occur in user-supplied names."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def describe_data(result: ComparisonStatistics) -> str:
    rows = f"{np.count_nonzero(np.bincount(result.rows)):,} rows"
    if result.distributions:
        return f"{rows}, a numeric target with mean {np.average(result.y, weights=result.sample_weight):,.6g}"
    classes = f"{len(result.classes)} classes ({format_names([str(label) for label in result.classes], 6)})"
    if len(result.classes) == 2:
        classes = f"class {result.classes[1]} in {np.average(result.y, weights=result.sample_weight):.1%}"
    return f"{rows}, {classes}" + ("" if result.folds is None else f", held out in {result.folds.max() + 1} folds")


def format_table(result: ComparisonStatistics) -> pd.DataFrame:
    table = result.table
    # Rare events have small scores, which need more decimals to be distinguishable.
    score_name, min_decimals = ("crps", 1) if result.distributions else ("brier", 4)
    decimals = int(np.clip(3 - np.floor(np.log10(max(table[score_name].min(), 1e-9))), min_decimals, 8))
    scores = table.iloc[:, :-3]
    cells = scores.apply(lambda column: column.map(_FORMATS.get(column.name, f"{{:.{decimals}f}}").format))
    cells[f"{format_metric_name(result)} less baseline's (95%)"] = [
        "baseline" if name == result.baselines[name] else _format_interval(decimals, *row)
        for name, *row in table.iloc[:, -3:].itertuples()
    ]
    return cells.rename(columns=_HEADINGS)


def render_text(result: ComparisonStatistics) -> str:
    table = format_table(result).rename(index=escape_unprintable).rename_axis(None).to_string()
    summary = "\n".join(textwrap.fill(escape_unprintable(line), 118) for line in result.summary.split("\n"))
    return f"{escape_unprintable(describe_data(result))}\n\n{table}\n\n{summary}"


def render_html(result: ComparisonStatistics, title: str) -> str:
    from boostproper.comparison.figures import render_images, render_pit_images

    source = (resources.files("boostproper.comparison") / "report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.render(
        title=title,
        result=result,
        description=describe_data(result),
        table=format_table(result),
        images_by_baseline={} if result.distributions else render_images(result),
        pit_by_model=render_pit_images(result) if result.distributions else {},
        baseline=format_baseline_name(result),
        setup=format_setup(result.setup),
    )


def format_setup(setup: dict[str, Any]) -> list[tuple[str, str]]:
    """Return (heading, text) pairs that describe `setup`."""
    data = setup.get("data", {})
    lines = [(key.capitalize(), " ".join(value) if isinstance(value, list) else value) for key, value in data.items()]
    for kind, title in {"number": "Numbers", "category": "Categories", "seconds": "Dates, as seconds"}.items():
        if names := [name for name, feature_kind in setup.get("features", {}).items() if feature_kind == kind]:
            lines.append((title, ", ".join(names)))
    if folds := setup.get("folds"):
        size_template = "{train:,.0f} rows to train on, {valid:,.0f} to stop on and {test:,.0f} to score"
        lines.append(
            (
                "Folds",
                f"{len(folds)}, {setup['splitter']}: on average " + size_template.format(**pd.DataFrame(folds).mean()),
            )
        )
    models_by_params = defaultdict(list)
    for name, params in setup.get("params", {}).items():
        models_by_params[", ".join(f"{key}={value!r}" for key, value in params.items())].append(name)
    lines += [
        ("Parameters", text + f", for {'; '.join(names)}" * (len(models_by_params) > 1))
        for text, names in models_by_params.items()
    ]
    if setup:
        lines.append(("Weights", "given" if setup["weighted"] else "none"))
        lines.append(("Seed", "not a fixed number" if setup["seed"] is None else str(setup["seed"])))
        lines.append(("Versions", ", ".join(map(" ".join, setup["versions"].items()))))
    return lines


def _format_interval(decimals: int, difference: float, low: float, high: float) -> str:
    difference_text, low_text, high_text = (f"{value:+z.{decimals}f}" for value in (difference, low, high))
    return difference_text if np.isnan(low) else f"{difference_text} [{low_text}, {high_text}]"
