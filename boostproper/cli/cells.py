"""The distinct values of a text column, and errors that identify a cell."""

from typing import NoReturn

import pandas as pd

MISSING_TOKENS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-", "--", ".")
MAX_LOW_CARDINALITY = 20  # Any column with at most this many distinct values is safe to treat as categorical.
ERROR_HINT = "fix it, or name the column in --drop or --categories"


def raise_cell_error(column: pd.Series, is_invalid: pd.Series, reason: str) -> NoReturn:
    row = is_invalid.idxmax()
    value = "" if pd.isna(column[row]) else str(column[row])
    raise ValueError(f"column {column.name!r} has {value!r:.60} in row {row}, {reason}")


class DistinctCells:
    """`text` holds a column's distinct non-missing values, and `codes` holds each row's index label in `text`."""

    def __init__(self, column: pd.Series) -> None:
        codes, values = pd.factorize(column.astype("str"))
        text = pd.Series(values)
        text = (text if text.str.isascii().all() else text.str.normalize("NFKC").str.replace("−", "-")).str.strip()
        self.column = column
        self.codes = pd.Series(codes, column.index, name=column.name)
        self.text = text[~text.str.lower().isin(MISSING_TOKENS)]

    def is_majority(self, flags: pd.Series) -> bool:
        return bool(flags.mean() >= 0.5 or self.codes.map(flags).dropna().mean() >= 0.5)

    def require_all(self, is_valid: pd.Series, reason: str) -> None:
        if not is_valid.all():
            raise_cell_error(self.column, self.codes.isin(self.text.index[~is_valid]), reason)

    def expand_to_rows(self, values: pd.Series) -> pd.Series:
        """Map `values`, which are aligned with `text`, to the rows of the column."""
        return values.reindex(self.codes).set_axis(self.codes.index).rename(self.codes.name)
