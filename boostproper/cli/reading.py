"""Reads a data file into a DataFrame. The header is the first row that contains the target's name."""

import contextlib
import csv
import io
import lzma
import zipfile
import zlib
from _csv import Reader
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.io.common import get_handle
from python_calamine import CalamineError

_MAX_TITLE_ROWS = 100
_HEADER_BYTES = 1 << 20
_MAX_ROW_BYTES = 1 << 26
_UNCLOSED_QUOTE_MESSAGE = (
    'has a quote that is not closed, and spans the following rows: write a " in a cell as "" inside quotes'
)


def read_table(path: Path, target: str, encoding: str = "utf-8") -> tuple[pd.DataFrame, str]:
    """Return the table, indexed by 1-based row number, and the separator (a comma for a binary format)."""
    name = repr(path.name)
    if not path.exists():
        raise ValueError(f"there is no file {str(path)!r}")
    if path.suffix.lower() in (".parquet", ".pq"):
        table = pd.read_parquet(path)
        return table.set_axis(range(1, len(table) + 1)).rename(columns=str), ","
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _read_workbook(path, target), ","
        with get_handle(path, "rb", compression="infer", is_text=False) as handles:
            content = handles.handle.read()
        if encoding != "utf-8" or not content.isascii():
            content = content.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        raise ValueError(f"{name} is not {encoding.upper()}: name its encoding, as in --encoding cp1252") from error
    except (EOFError, OSError, LookupError, CalamineError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {name}: {error}") from error

    text = content[:_HEADER_BYTES].decode(errors="ignore")
    headers = []
    for separator in "\t;,|":
        with contextlib.suppress(csv.Error):
            headers += [(_find_header(_split_rows(text, separator), target), separator)]
    if not (headers := [(row_number, separator) for row_number, separator in headers if row_number]):
        start = f"which begins {text.strip().splitlines()[0]!r:.200}" if text.strip() else "which is empty"
        raise ValueError(f"no column {target!r} beside others in {name}, {start}")
    header_row, separator = min(headers)
    return _parse_text(content, _split_rows(text, separator), header_row, name), separator


def _read_workbook(path: Path, target: str) -> pd.DataFrame:
    sheets = pd.read_excel(
        path, None, header=None, dtype=object, keep_default_na=False, na_values="", engine="calamine"
    )
    header_rows = {
        name: _find_header(sheet.fillna("").itertuples(index=False), target) for name, sheet in sheets.items()
    }
    if len(names := [name for name, header_row in header_rows.items() if header_row]) != 1:
        raise ValueError(f"one sheet of {path.name!r} must have a column {target!r}, got {names}: save it as CSV")
    sheet = sheets[names[0]]
    header_row = header_rows[names[0]]
    header = [str(cell).strip() for cell in sheet.iloc[header_row - 1].fillna("")]
    table = sheet.set_axis(sheet.index + 1).iloc[header_row:].dropna(how="all").set_axis(header, axis=1).infer_objects()
    return table.loc[:, (table.columns != "") | table.notna().any().to_numpy()]


def _split_rows(text: str, separator: str) -> Reader:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _find_header(rows: Iterable[Sequence[object]], target: str) -> int:
    """Return the 1-based number of the first row that has `target` and another non-empty cell, or 0."""
    for row_number, row in enumerate(islice(rows, _MAX_TITLE_ROWS), 1):
        cells = {str(cell).strip().casefold() for cell in row} - {""}
        if target.strip().casefold() in cells and len(cells) > 1:
            return row_number
    return 0


def _parse_text(content: bytes, reader: Reader, header_row: int, name: str) -> pd.DataFrame:
    """Read every cell as text, and an empty cell as missing. `reader` iterates over the start of `content`."""
    header = [cell.strip() for cell in next(islice(reader, header_row - 1, None))]
    separator = reader.dialect.delimiter
    skipped_lines = reader.line_num
    width = max(index + 1 for index, cell in enumerate(header) if cell)
    cell_count = len(header)
    with contextlib.suppress(csv.Error):  # The rows may end in more separators than the header, or in fewer.
        if (first_row := next((row for row in reader if "".join(row).strip()), None)) is None:
            return pd.DataFrame(columns=header[:width])
        cell_count = len(first_row) if len(first_row) >= width and not any(first_row[len(header) :]) else cell_count
    if has_quotes := b'"' in content:
        content = content.replace(f'{separator} "'.encode(), f'{separator}"'.encode())
    blank_rows: list[int] = []
    errors: list[str] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        row_number = row.number - skipped_lines + header_row
        if not row.text.replace(separator, "").strip():
            blank_rows.append(row_number)
            return "skip"
        reason = (
            _UNCLOSED_QUOTE_MESSAGE
            if "\n" in row.text
            else f"has {row.actual_columns} cells, but the header has {width}"
        )
        errors.append(f"row {row_number} of {name} {reason}")
        return "error"

    try:
        table = _read_cells(content, separator, skipped_lines, cell_count)
    except pa.ArrowInvalid:
        try:
            table = _read_cells(content, separator, skipped_lines, cell_count, handle_invalid_row)
        except pa.ArrowInvalid as error:
            raise ValueError(errors[0] if errors else f"cannot read {name}: {error}") from error
    row_numbers = pd.RangeIndex(len(table) + len(blank_rows)) + header_row + 1
    table = _drop_blank_rows(table.set_axis(row_numbers.drop(blank_rows) if blank_rows else row_numbers))
    if has_quotes:
        _check_quotes(table, separator, name)
    if cell_count > len(header) and (is_long := table.iloc[:, len(header) :].notna().any(axis=1)).any():
        raise ValueError(f"row {is_long.idxmax()} of {name} has {cell_count} cells, but the header has {width}")
    return table.iloc[:, :width].set_axis(header[:width], axis=1)


def _read_cells(
    content: bytes,
    separator: str,
    skipped_lines: int,
    cell_count: int,
    handler: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
) -> pd.DataFrame:
    """With a `handler` for invalid rows, read on one thread, since Arrow reports row numbers only then."""
    names = [str(index) for index in range(cell_count)]
    serial_options = {"use_threads": False, "block_size": _MAX_ROW_BYTES} if handler else {}
    return pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(skip_rows=skipped_lines, column_names=names, **serial_options),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=handler,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    ).to_pandas()


def _drop_blank_rows(table: pd.DataFrame) -> pd.DataFrame:
    blank_indices = np.arange(len(table))
    for _, column in table.items():
        cells = column if len(blank_indices) == len(table) else column.iloc[blank_indices]
        if not len(blank_indices := blank_indices[cells.isna() | cells.str.isspace()]):
            return table
    return table.drop(table.index[blank_indices])


def _check_quotes(table: pd.DataFrame, separator: str, name: str) -> None:
    """Reject a cell that contains whole rows, which results from two unmatched quotes."""
    for _, column in table.items():
        for row_number, cell in column[column.str.contains("\n", regex=False)].items():
            line_count = sum(separator in line for line in cell.split("\n")[1:]) or cell.count("\n")
            has_whole_rows = cell.count(separator) >= line_count * (table.shape[1] - 1)
            if has_whole_rows and (line_count > 2 or cell[0] in f"{separator}\r\n"):
                raise ValueError(f"row {row_number} of {name} {_UNCLOSED_QUOTE_MESSAGE}")
