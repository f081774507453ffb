"""Parses numbers from text, with either decimal mark."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from boostproper.cli.cells import MAX_LOW_CARDINALITY, MISSING_TOKENS

_SAMPLE_ROWS = 100
_THOUSANDS_SEPARATORS = {".": "[,'’ ]", ",": "[.'’ ]"}  # By decimal mark.
_NUMBER = r"[-+]?(([1-9]\d?\d?(G\d\d\d?)*G\d\d\d|\d+)(D\d*)?|D\d+)([eE][-+]?\d+)?|[-+]?[iI]nf"
_PATTERNS = {
    mark: f"({_NUMBER})".replace("G", group).replace("D", f"[{mark}]") for mark, group in _THOUSANDS_SEPARATORS.items()
}
# A sign, any symbol such as a currency's, the number, and its unit.
_NUMBER_WITH_UNIT = r"^([-+]?)((?:[^\d.,+(-]*[^\w .,+(-])?) *([-+]?[.,]?\d(?:[\d.,'’ ]*\d)?) *(\D*[^\d)-]|)$"


def parse_plain_numbers(column: pd.Series) -> pd.Series | None:
    """The fast path for machine-formatted numbers. Return None if the column needs the general parser."""
    text = pa.array(column.astype("str"))
    for is_trimmed in (False, True):
        if is_trimmed:
            text = pc.utf8_trim_whitespace(text)
            text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_TOKENS)), None, text)
        try:
            pc.cast(text[:_SAMPLE_ROWS], pa.float64())  # Arrow reads a whole array before it reports an error.
            values = np.asarray(pc.cast(text, pa.float64()))
            break
        except pa.ArrowInvalid:
            if is_trimmed:
                return None
    return None if _has_ambiguous_digits(text) else pd.Series(values, column.index, name=column.name, copy=False)


def _has_ambiguous_digits(text: pa.Array) -> bool:
    """Return whether a point could separate thousands (15.000), or zeros could distinguish codes (01, 1.10)."""
    head = text[:_SAMPLE_ROWS]
    may_be_grouped = partial(pc.match_substring_regex, pattern=r"^[-+]?([1-9]\d?\d?(\.\d\d\d)?|0)$")
    if pc.all(may_be_grouped(head), min_count=0).as_py():
        with_point = text.filter(pc.match_substring(text, "."))
        if len(with_point) and pc.all(may_be_grouped(with_point)).as_py():
            return True
    padded = pc.unique(text.filter(pc.or_(pc.starts_with(text, "0"), pc.ends_with(text, "0"))))
    if pc.any(pc.match_substring_regex(padded, r"^0\d")).as_py():
        return True
    if not pc.any(pc.match_substring_regex(padded, r"\.\d+0$")).as_py():
        return False
    with_point = text.filter(pc.match_substring(text, "."))
    decimals = pc.subtract(pc.binary_length(with_point), pc.find_substring(with_point, "."))
    return pc.count_distinct(decimals).as_py() > 1


def match_numbers(text: pd.Series, mark: str) -> pd.Series:
    return text.str.fullmatch(_PATTERNS[mark])


def parse_by_decimal_mark(text: pd.Series, marks: str) -> dict[str, pd.Series]:
    """Return the parsed values for each of the decimal `marks` that is valid for all of `text`."""
    return {
        mark: text.str.replace(_THOUSANDS_SEPARATORS[mark], "", regex=True).str.replace(",", ".").astype(float)
        for mark in marks
        if match_numbers(text.iloc[:_SAMPLE_ROWS], mark).all() and match_numbers(text, mark).all()
    }


def strip_units(text: pd.Series) -> pd.Series:
    """Remove a symbol and a unit that all values share, and convert the accounting formats (12) and 12- to -12."""
    if len(text) > MAX_LOW_CARDINALITY:  # A few such values are more likely grades or codes.
        text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"^([^-]+)-$", r"-\1", regex=True)
    for sample in (text.iloc[:_SAMPLE_ROWS], text):
        parts = sample.str.extract(_NUMBER_WITH_UNIT)
        if parts.isna().any(axis=None) or len(parts[[1, 3]].drop_duplicates()) != 1:
            return text
    return parts[0] + parts[2]


def find_colliding_codes(text: pd.Series) -> pd.Series:
    """Flag values that are equal as numbers but not as codes: 1.1 and 1.10, or 1 and 01, but not 1 and 1.0."""
    codes = text[text.str.fullmatch(r"\d+(\.\d+)?")].str.replace(r"\.0+$", "", regex=True).drop_duplicates()
    values = codes.astype(float)
    return pd.Series(text.index.isin(values.index[values.duplicated(keep=False)]), text.index)
