"""Parses dates and times of day, and rejects ambiguous ones."""

import contextlib
import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from boostproper.cli.cells import ERROR_HINT, DistinctCells

_DATE_AND_TIME = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(.*?)[ t,]*(\d\d?:\d\d.*|)$"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d:?\d\d)?"
_FORMATS = [  # Separators are normalized to a space, and month names are truncated to three letters.
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%Y %m", "%m %Y", "%b %Y", "%Y %b"),
    *("%y %m %d", "%d %m %y", "%m %d %y", "%d %b %y", "%b %d %y", "%b %y"),
]
_YEAR_FIRST = r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?|(19|20)\d\d\.(0[1-9]|1[0-2])"  # These sort correctly as numbers.
_UNSORTED_DIGITS = r"[0-3]?\d[0-3]\d(19|20)?\d\d|[01]?\d[.,]?(19|20)\d\d|(19|20)\d\d\.([1-9]|1[0-2])"
_EPOCH = pd.Timestamp("2000-01-01", tz="UTC")
_MAX_YEARS_AHEAD = 5
_FORMAT_HINT = "give the format, as in --dates %d/%m/%Y"


def parse_with_format(cells: DistinctCells, date_format: str, latest_year: int | None) -> pd.Series | None:
    """Return a date for each of `cells.text`, or None if under 90% of a sample match `date_format`."""
    text = cells.text
    if re.fullmatch("(%[dmyY])+", date_format):  # A spreadsheet drops the leading zero of 01032023.
        width = len(f"{_EPOCH:{date_format}}")
        text = text.str.zfill(width).where(text.str.len() >= width - 1, "")
    sample = pd.to_datetime(text.iloc[:100], format=date_format, errors="coerce", utc=True)
    if not sample.notna().mean() >= 0.9:
        return None
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True).dt.tz_localize(None)
    cells.require_all(dates.notna(), f"which is not a date in the format {date_format}: {ERROR_HINT}")
    return _resolve_century(cells, dates, latest_year) if "%y" in date_format else dates


def parse_iso_dates(column: pd.Series) -> pd.Series | None:
    """The fast path. Return None unless all values are ISO 8601, and either all or none have a time zone."""
    text = pa.array(column.astype("str"))
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            if text[:100].cast(timestamp_type).null_count < len(
                text
            ):  # Arrow reads a whole array before it reports an error.
                return pd.Series(np.asarray(text.cast(timestamp_type)), column.index, name=column.name)
    return None


def parse_dates(cells: DistinctCells, latest_year: int | None) -> pd.Series | None:
    """Return a date or a time of day for each of `cells.text`, or None if most of them are neither."""
    parts = cells.text.str.lower().str.extract(_DATE_AND_TIME).fillna("?")
    days = (
        parts[0]
        .str.replace(r"([a-z]{3})[a-z]*", r" \1 ", regex=True)
        .str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
    )
    days = days.str.replace(r"[-/., ]+", " ", regex=True).str.strip()
    times = _parse_times(parts[1])
    if cells.is_majority(is_time := (days == "") & times.notna()):
        cells.require_all(is_time, f"which is not a time like the others: {ERROR_HINT}")
        return times
    sample = days.drop_duplicates().iloc[:200]
    formats = [
        date_format
        for date_format in _FORMATS
        if pd.to_datetime(sample, format=date_format, errors="coerce").notna().any()
    ]
    dates_by_format = {
        date_format: pd.to_datetime(days, format=date_format, errors="coerce") + times for date_format in formats
    }
    if not any(cells.is_majority(dates.notna()) for dates in dates_by_format.values()):
        return None
    max_count = max(dates.count() for dates in dates_by_format.values())
    dates_by_format = {
        date_format: dates for date_format, dates in dates_by_format.items() if dates.count() == max_count
    }
    plausible_formats = [
        date_format
        for date_format, dates in dates_by_format.items()
        if "%y" not in date_format or not _are_days_of_month(dates.dt.year)
    ]
    best_dates = dates_by_format[(plausible_formats or [*dates_by_format])[0]]
    cells.require_all(best_dates.notna(), f"which is not a date like the others: {ERROR_HINT}")
    cells.require_all(
        best_dates.notna() & bool(plausible_formats), f"which seems to be a day without a year: {_FORMAT_HINT}"
    )
    for date_format in plausible_formats[1:]:
        cells.require_all(dates_by_format[date_format] == best_dates, f"which could be two dates: {_FORMAT_HINT}")
    return _resolve_century(cells, best_dates, latest_year) if "%y" in plausible_formats[0] else best_dates


def check_numeric_times(cells: DistinctCells) -> None:
    """Reject dates such as 03.2023 or 01032023, which do not sort chronologically as numbers."""
    if not cells.text.str.fullmatch(f"({_YEAR_FIRST})").all():
        is_date = cells.text.str.fullmatch(f"({_UNSORTED_DIGITS})")
        cells.require_all(~is_date | (not is_date.all()), f"which could be a number or a date: {_FORMAT_HINT}")


def _parse_times(text: pd.Series) -> pd.Series:
    """Return the time since midnight in UTC: 0 for empty text, and NaT for text that is not a time."""
    text = text.where(text != "", "00:00")
    timestamps = f"{_EPOCH:%Y-%m-%d} " + text.where(text.str.fullmatch(_TIME)).str.upper()
    return pd.to_datetime(timestamps, format="mixed", errors="coerce", utc=True) - _EPOCH


def _are_days_of_month(years: pd.Series) -> bool:
    """Two-digit values that range from about 01 to about 31 are days of the month, not years."""
    return bool(2001 <= years.min() <= 2004 and 2028 <= years.max() <= 2031)


def _resolve_century(cells: DistinctCells, dates: pd.Series, latest_year: int | None) -> pd.Series:
    """pandas maps two-digit years to the range 1969 to 2068."""
    if latest_year is None:
        is_near = dates.dt.year <= datetime.date.today().year + _MAX_YEARS_AHEAD
        cells.require_all(is_near, "whose century is unknown: give the latest year that can occur with --latest-year")
        return dates
    centuries = (latest_year - dates.dt.year) // 100
    shifted = [
        century_dates + pd.DateOffset(years=100 * int(count)) for count, century_dates in dates.groupby(centuries)
    ]
    return pd.concat(shifted).reindex(dates.index)
