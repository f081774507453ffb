"""Summary tables in Markdown."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

type Records = Iterator[dict[str, Any]]


class Table(NamedTuple):
    """The index of `cells` becomes the leading columns."""

    caption: str
    cells: pd.DataFrame

    def to_markdown(self) -> str:
        cells = self.cells.reset_index()
        header = "| " + " | ".join(map(str, cells.columns)) + " |"
        rows = ["| " + " | ".join(map(format_cell, row)) + " |" for row in cells.itertuples(index=False)]
        return "\n".join([f"{self.caption}:", "", header, "|---" * cells.shape[1] + "|", *rows])


def format_cell(value: object) -> str:
    """A missing value gives an empty cell, and an infinite one, which is a time to a loss, gives "never"."""
    if value is None or value is pd.NA:
        return ""
    if not isinstance(value, float):
        return str(value)
    if not np.isfinite(value):
        return "" if np.isnan(value) else "never"
    return f"{value:.2f}" if value < 9.995 else f"{value:,.0f}"


def compute_geometric_mean(values: pd.Series) -> float:
    """Skips missing values."""
    return float(np.exp(np.log(values.astype(float)).mean()))


def pivot(records: pd.DataFrame, index: str | list[str], columns: str, values: str) -> pd.DataFrame:
    """Pivots unique records, and keeps rows and columns in the order of first appearance."""
    row_order = records.set_index(index).index.unique()
    return records.pivot(index=index, columns=columns, values=values).reindex(
        index=row_order, columns=records[columns].unique()
    )
