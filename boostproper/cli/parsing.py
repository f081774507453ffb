"""Infers whether a column holds numbers, dates or categories, and raises an error if a value is ambiguous."""

import os
import unicodedata
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from boostproper.cli import dates, numbers
from boostproper.cli.cells import ERROR_HINT, MAX_LOW_CARDINALITY, MISSING_TOKENS, DistinctCells, raise_cell_error

_GRADE = r"[(<>]?=?\d+([.,]\d+)?[-+)]?"  # Such as 1-, (1) or 3+.
_MISSING_LABELS = tuple(token for token in MISSING_TOKENS if token not in ("none", "-"))


@dataclass
class ColumnParser:
    """Parses the columns of `table`. The options `decimal`, `date_format` and `latest_year` override inference."""

    table: pd.DataFrame
    separator: str = ","
    decimal: str | None = None
    date_format: str | None = None
    latest_year: int | None = None
    notes: list[str] = field(default_factory=list)
    _last_cells: DistinctCells | None = field(default=None, init=False)

    def parse_values(self, column: pd.Series) -> pd.Series | None:
        """Return numbers, dates or times of day, or None if the column is categorical."""
        if column.dtype.kind != "O":
            return column if column.dtype.kind in "mM" else column.astype("Float64").astype(float)
        if (values := self._parse_with_format(column)) is not None:
            return values
        if (values := dates.parse_iso_dates(column)) is not None:
            return values
        if (values := self.parse_numbers(column, allows_units=True)) is not None:
            return values
        cells = self._get_cells(column)
        has_digits = cells.text.str.contains(r"\d")
        if not cells.is_majority(has_digits) or (
            len(cells.text) <= MAX_LOW_CARDINALITY and cells.text.str.fullmatch(_GRADE).all()
        ):
            return None
        matches = {mark: numbers.match_numbers(cells.text, mark) for mark in ".,"}
        if any(map(cells.is_majority, matches.values())):
            mark = self.decimal or max(matches, key=lambda mark: matches[mark].sum())
            cells.require_all(matches[mark], f"which is not a number with the decimal mark {mark!r}: {ERROR_HINT}")
        if (values := dates.parse_dates(cells, self.latest_year)) is not None:
            if values.dtype.kind == "M" and not cells.text.iloc[0].startswith(day := f"{values.iloc[0]:%Y-%m-%d}"):
                self.notes.append(f"In {column.name}, took {cells.text.iloc[0]!r} for {day}.")
            return cells.expand_to_rows(values)
        # Amounts and dates in any unrecognized format would become many categories that contain digits.
        if len(cells.text) > MAX_LOW_CARDINALITY and not _are_ids(cells.text, len(column)):
            reason = f"one of {len(cells.text):,} values that look like amounts or dates"
            cells.require_all(~has_digits, f"{reason}: give --dates, {ERROR_HINT}")
        return None

    def parse_times(self, column: pd.Series) -> pd.Series | None:
        """Like `parse_values`, for the --time column, whose numbers may be dates without separators."""
        if column.dtype.kind in "mM":
            return column
        text = column.convert_dtypes() if column.dtype.kind == "f" else column
        values = self._parse_with_format(text)
        if values is None and self.decimal is None:
            dates.check_numeric_times(DistinctCells(text))
        return self.parse_values(column) if values is None else values

    def parse_numbers(self, column: pd.Series, allows_units: bool = False) -> pd.Series | None:
        """Return None unless every value is a number."""
        if (values := self._plain_numbers.get(column.name)) is not None:
            return values
        cells = self._get_cells(column)
        marks = self.decimal or ".,"
        text = cells.text
        if not (values_by_mark := numbers.parse_by_decimal_mark(text, marks)) and allows_units:
            values_by_mark = numbers.parse_by_decimal_mark(text := numbers.strip_units(text), marks)
        if not values_by_mark:
            return None
        mark = self._select_decimal_mark(cells, text, values_by_mark)
        if self.decimal is None and mark == "." and (is_code := numbers.find_colliding_codes(text)).any():
            if len(text) <= MAX_LOW_CARDINALITY:
                return None
            reason = "which equals another value as a number, but not as a code"
            cells.require_all(~is_code, f"{reason}: name the column in --categories, or give --decimal . for numbers")
        if text is not cells.text:
            row = (text != cells.text).idxmax()
            self.notes.append(f"In {column.name}, took {cells.text[row]!r} for {values_by_mark[mark][row]:.10g}.")
        return cells.expand_to_rows(values_by_mark[mark])

    def parse_categories(self, column: pd.Series, is_exact: bool = False, is_required: bool = False) -> pd.Series:
        """Unless `is_exact`, merge spellings that differ in case or whitespace into the most frequent one.

        With `is_required`, as for labels and groups, tokens such as NA become missing values.
        """
        codes, values = pd.factorize(text := column.astype("str"))
        spellings: dict[str, str] = {}
        names: dict[str, str | None] = {}
        for value in values[np.argsort(-np.bincount(codes + 1)[1:], kind="stable")]:
            normalized = unicodedata.normalize("NFC", value.strip() if is_exact else " ".join(value.split()))
            names[value] = (
                spellings.setdefault(
                    normalized if is_exact or len(normalized) == 1 else normalized.casefold(), normalized
                )
                or None
            )
        if merged := [
            value for value, name in names.items() if name not in (None, unicodedata.normalize("NFC", value.strip()))
        ]:
            if all(len(name) <= 2 for name in spellings):  # As in the genotypes AA, Aa and aa.
                reason = f"which may or may not be {names[merged[0]]!r}: fix it, or keep both with --categories"
                raise_cell_error(column, text == merged[0], reason)
            self.notes.append(f"In {column.name}, took {merged[0]!r} for {names[merged[0]]!r}, and so on.")
        if is_required:
            missing = {name for name in names.values() if name and name.casefold() in _MISSING_LABELS}
            missing -= {"NA"} if _is_na_a_code(set(spellings.values()) - missing - {""}) else set()
            names = {value: None if name in missing else name for value, name in names.items()}
        categories = pd.Categorical(values.map(names).astype("str"))
        return pd.Series(categories.take(codes, allow_fill=True), column.index, name=column.name)

    def _get_cells(self, column: pd.Series) -> DistinctCells:
        """Cache the most recent column, since several parsers try it in turn."""
        if self._last_cells is None or self._last_cells.column is not column:
            self._last_cells = DistinctCells(column)
        return self._last_cells

    def _parse_with_format(self, column: pd.Series) -> pd.Series | None:
        if not self.date_format:
            return None
        values = dates.parse_with_format(cells := self._get_cells(column), self.date_format, self.latest_year)
        return None if values is None else cells.expand_to_rows(values)

    def _select_decimal_mark(self, cells: DistinctCells, text: pd.Series, values_by_mark: dict[str, pd.Series]) -> str:
        """Resolve ambiguous values such as 1.234 and 1,234 from the decimal mark of the other columns."""
        if len(values_by_mark) == 1 or (is_same := values_by_mark["."] == values_by_mark[","]).all():
            return next(iter(values_by_mark))
        if len(self._decimal_marks_in_use) == 1:
            return next(iter(self._decimal_marks_in_use))
        if not (self.separator == "," and text.str.contains(".", regex=False).all()):
            cells.require_all(is_same, "which may mark thousands or decimals: name the decimal mark with --decimal")
        return "."

    @cached_property
    def _plain_numbers(self) -> dict[Hashable, pd.Series | None]:
        """The fast path's result for every column. It runs in parallel, since Arrow releases the GIL."""
        columns = {
            name: column for name, column in self.table.items() if column.dtype.kind == "O" and self.decimal != ","
        }
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            return dict(zip(columns, pool.map(numbers.parse_plain_numbers, columns.values()), strict=True))

    @cached_property
    def _decimal_marks_in_use(self) -> set[str]:
        """A decimal point is rare in semicolon-separated files, so a few values such as 1.1 do not establish it."""
        samples = [
            DistinctCells(column).text for _, column in self.table.head(1000).items() if column.dtype.kind == "O"
        ]
        marks_by_column = [
            ([*numbers.parse_by_decimal_mark(numbers.strip_units(text), ".,")], len(text)) for text in samples
        ]
        return {
            marks[0]
            for marks, count in marks_by_column
            if len(marks) == 1 and (marks == [","] or self.separator != ";" or count > MAX_LOW_CARDINALITY)
        }


def _is_na_a_code(other_values: set[str]) -> bool:
    """NA is a valid value if the others are codes such as EU and APAC, or if there is only one other value."""
    are_codes = all(len(value) > 1 and value.isupper() for value in other_values)
    return len(other_values) == 1 or (are_codes and other_values.isdisjoint({"YES", "TRUE", "GOOD"}))


def _are_ids(text: pd.Series, row_count: int) -> bool:
    """IDs are nearly all distinct. Amounts with a short prefix are too, but they vary in length."""
    magnitudes = pd.to_numeric(text.str.extract(r"^\D{1,3}(\d{1,15})$")[0])
    are_amounts = magnitudes.notna().all() and magnitudes.max() > 10 * row_count and text.str.len().nunique() > 1
    return len(text) > 0.9 * row_count and not (are_amounts or text.str.contains(r" |\d[.,:/]\d").any())
