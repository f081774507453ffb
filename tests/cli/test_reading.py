"""Tests the values that the command line parses from files, and the options that its error messages suggest."""

import io
import json
import os
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from boostproper.cli import _make_parser
from boostproper.cli.columns import select_columns
from boostproper.cli.numbers import parse_plain_numbers
from boostproper.cli.parsing import ColumnParser
from boostproper.cli.reading import read_table

ROW_COUNT = 300
BASE = pd.DataFrame({"size": np.arange(ROW_COUNT) % 7, "label": np.resize(["yes", "no", "no"], ROW_COUNT)})
DAYS = pd.Series(pd.date_range("2001", "2025-12-31")).sample(ROW_COUNT, random_state=0, ignore_index=True)
MONTHS = pd.Series(pd.date_range("2019-01-01", periods=60, freq="MS").repeat(5))


@pytest.fixture
def load_data(tmp_path):
    def read_file(content, *arguments, name="data.csv"):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        options = _make_parser().parse_args(["compare", str(path), "--target", "label", *arguments])
        return select_columns(*read_table(path, "label", options.encoding), options, 2)

    return read_file


def make_table(**columns):
    return BASE.assign(**{name: np.resize(np.array(values, object), ROW_COUNT) for name, values in columns.items()})


def make_csv(separator=",", **columns):
    return make_table(**columns).to_csv(index=False, sep=separator)


@pytest.mark.parametrize("date_format", ["%m.%Y", "%d%m%Y", "%m%Y", "%d%m%y"])
@pytest.mark.parametrize("drops_zeros", [False, True])
def test_time_without_separators_requires_a_format(load_data, date_format, drops_zeros):
    content = make_csv(when=MONTHS.dt.strftime(date_format).str.removeprefix("0" * drops_zeros))
    with pytest.raises(ValueError, match=r"a number or a date.*--dates"):
        load_data(content, "--time", "when")
    assert_array_equal(load_data(content, "--time", "when", "--dates", date_format).times, MONTHS)


@pytest.mark.parametrize("times", [MONTHS.dt.strftime("%Y%m%d"), MONTHS.dt.strftime("%Y%m"), range(ROW_COUNT)])
def test_time_that_sorts_as_numbers_stays_numbers(load_data, times):
    assert_array_equal(load_data(make_csv(when=times), "--time", "when").times, np.array(times, float))


def test_integer_dates_in_parquet_use_the_format_option(load_data):
    content = BASE.assign(when=MONTHS.dt.strftime("%d%m%Y").astype(int)).to_parquet()
    with pytest.raises(ValueError, match="--dates"):
        load_data(content, "--time", "when", name="data.parquet")
    assert_array_equal(load_data(content, "--time", "when", "--dates", "%d%m%Y", name="data.parquet").times, MONTHS)


@pytest.mark.parametrize("dates", [MONTHS, pd.Series(pd.date_range("2024-02-04", periods=20).repeat(15))])
def test_ambiguous_two_digit_year_requires_a_format(load_data, dates):
    content = make_csv(when=dates.dt.strftime("%y-%m-%d"))
    with pytest.raises(ValueError, match=r"two dates.*--dates"):
        load_data(content)
    assert_array_equal(load_data(content, "--dates", "%y-%m-%d").X["when"], dates)


@pytest.mark.parametrize("arguments", [[], ["--dates", "%d/%m/%y"]], ids=str)
def test_ambiguous_century_requires_latest_year(load_data, arguments):
    birth_dates = pd.Series(pd.date_range("1951-10-21", "2003-05-01", periods=ROW_COUNT).normalize())
    content = make_csv(born=birth_dates.dt.strftime("%d/%m/%y"))
    with pytest.raises(ValueError, match=r"'21/10/51'.*--latest-year"):
        load_data(content, *arguments)
    assert_array_equal(load_data(content, *arguments, "--latest-year", "2010").X["born"], birth_dates)


@pytest.mark.parametrize(
    "date_format",
    ["%d-%b-%y", "%d/%m/%y", "%y-%m-%d", "%m/%d/%y", "%d.%m.%Y", "%A, %B %d, %Y", "%d%b%Y", "%Y-%m-%dT00:00:00Z"],
)
def test_date_formats_are_inferred(load_data, date_format):
    assert_array_equal(load_data(make_csv(when=DAYS.dt.strftime(date_format))).X["when"], DAYS)


@pytest.mark.parametrize(
    "time_format", ["%Y-%m-%d %I:%M %p", "%Y-%m-%d %H:%M:%S UTC", "%d/%m/%Y %H:%M", "%b %d, %Y %I:%M%p", "%H:%M"]
)
def test_times_of_day_are_read(load_data, time_format):
    times_of_day = pd.Series(pd.to_timedelta(np.arange(ROW_COUNT) * 37 % 1440, "min"))
    actual = load_data(make_csv(when=(DAYS + times_of_day).dt.strftime(time_format))).X["when"]
    assert_array_equal(actual, times_of_day if time_format == "%H:%M" else DAYS + times_of_day)


@pytest.mark.parametrize(
    "ids",
    [[1, 1, *range(3, 301)], [None, *range(2, 301)], range(300, 0, -1), range(9000, 0, -30), [*range(1, 300), 99999]],
    ids=["repeated", "blank", "descending", "descending with gaps", "outlier"],
)
def test_irregular_id_columns_are_excluded(load_data, ids):
    data = load_data(make_csv(case=list(ids), label=sorted(BASE["label"])))
    assert (list(data.X), "Left out case" in data.notes[0]) == (["size"], True)


def test_integer_amounts_are_not_ids(load_data, rng):
    assert list(load_data(make_csv(amount=rng.integers(0, 10**6, ROW_COUNT))).X) == ["size", "amount"]


@pytest.mark.parametrize(
    ("values", "by_point", "by_comma"),
    [
        (["900"] * 299 + ["15.000"], 15, 15000),
        (["1", "9,024"], 9024, 9.024),
        (["1,250", "9,024"], 9024, 9.024),
        (["1.250", "15.000"], 15, 15000),
    ],
)
def test_ambiguous_thousands_separator_is_resolved_or_rejected(load_data, values, by_point, by_comma):
    with pytest.raises(ValueError, match="--decimal"):
        load_data(make_csv(";", x=values, code=["1.1", "2.3"]))
    for mark, expected in ((".", by_point), (",", by_comma)):
        assert load_data(make_csv(";", x=values), "--decimal", mark).X["x"].iloc[-1] == expected
        other = [f"{index}{mark}5" for index in range(50)]
        assert load_data(make_csv(";", x=values, other=other)).X["x"].iloc[-1] == expected


@pytest.mark.parametrize("codes", [["1.1", "1.10", "1.2"], ["1", "1-", "2", "2+"], ["1", "01", "2"], ["1", "(1)"]])
@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_codes_stay_text(load_data, codes, name):
    table = make_table(code=codes, label=codes)
    data = load_data(table.to_csv(index=False) if name == "data.csv" else table.to_parquet(), name=name)
    assert data.X["code"].tolist() == data.y.tolist() == table["code"].tolist()


def test_many_colliding_codes_require_an_option(load_data):
    content = make_csv(code=[f"{index // 12}.{index % 12}" for index in range(60)])
    with pytest.raises(ValueError, match=r"'0\.1'.*--categories.*--decimal"):
        load_data(content)
    assert load_data(content, "--categories", "code").X["code"].nunique() == 60
    assert load_data(content, "--decimal", ".").X["code"].nunique() == 55


def test_declared_categories_and_groups_are_case_sensitive(load_data):
    content = make_csv(gene=["AA", "Aa", "aa"])
    assert load_data(content, "--categories", "gene").X["gene"].nunique() == 3
    assert load_data(content, "--group", "gene").groups.nunique() == 3
    with pytest.raises(ValueError, match="--categories"):
        load_data(content)


@pytest.mark.parametrize("rows", [(50, 240), (50, 51), (50,)])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_unclosed_quotes_raise(load_data, rows, position):
    lines = [[str(size), label] for size, label in BASE.to_numpy()]
    for row_number, cells in enumerate(lines, 2):
        cells.insert(position, '"' if row_number in rows else "a")
    header = ["size", "label"]
    header.insert(position, "note")
    with pytest.raises(ValueError, match=r"row 50 .* quote that is not closed"):
        load_data("\n".join(map(",".join, [header, *lines])) + "\n")


def test_quoted_and_long_cells_are_read(load_data):
    notes = ["a, b\nc", "x" * 200_000, 'say "hi"']
    assert load_data(make_csv(note=notes * 1 + ["d"] * 297), "--categories", "note").X["note"].tolist()[:3] == notes
    assert (
        load_data(make_csv("\t", shop=["a", "b"]).replace("\ta\n", '\t"Best" shop\n')).X["shop"].iloc[0] == "Best shop"
    )


def test_errors_count_title_and_blank_rows(load_data):
    with pytest.raises(ValueError, match="'oops' in row 306"):
        load_data("Title\n\n" + make_csv().replace("\n", "\n \n\n", 1) + "oops,no\n")
    with pytest.raises(ValueError, match=r"row 306 .* has 1 cells"):
        load_data("Title\n\n" + make_csv().replace("\n", "\n \n\n", 1) + "oops\n")


def test_workbook_gives_the_csv_result(load_data):
    table = BASE.assign(when=DAYS, share=np.arange(ROW_COUNT) / 8, region=np.resize(["NA", "EU", None], ROW_COUNT))
    with pd.ExcelWriter(workbook := io.BytesIO()) as writer:
        pd.DataFrame({"about": ["the data"]}).to_excel(writer, sheet_name="Notes")
        table.to_excel(writer, index=False, startrow=2, startcol=1)
    actual, expected = load_data(workbook.getvalue(), name="data.xlsx"), load_data(table.to_csv(index=False))
    assert actual.X.astype(str).to_numpy().tolist() == expected.X.astype(str).to_numpy().tolist()
    assert (actual.y.tolist(), actual.notes) == (expected.y.tolist(), [])
    with pytest.raises(ValueError, match=r"cannot read 'data\.xlsx'"):
        load_data(b"size,label", name="data.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_require_the_encoding_option(load_data, encoding):
    content = make_csv(wine=["rosé", "red"]).encode(encoding)
    with pytest.raises(ValueError, match="--encoding"):
        load_data(content)
    assert load_data(content, "--encoding", encoding).X["wine"].iloc[0] == "rosé"
    with pytest.raises(ValueError, match="unknown encoding: klingon"):
        load_data(content, "--encoding", "klingon")


def test_label_na_is_a_class_among_codes_and_missing_among_words(load_data):
    assert set(load_data(make_csv(label=["NA", "EU", "APAC"])).y) == {"NA", "EU", "APAC"}
    with pytest.raises(ValueError, match=r"'NA' in row 2.*--categories"):
        load_data(make_csv(label=["NA", "yes", "no"]))
    assert load_data(make_csv(label=["NA", "yes", "no"]), "--categories", "label").y.nunique() == 3


def test_unicode_forms_of_a_label_are_one_class(load_data):
    assert set(load_data(make_csv(label=["café", unicodedata.normalize("NFD", "café"), "tea"])).y) == {"café", "tea"}


@given(st.lists(st.floats(-1e30, 1e30) | st.integers(-(10**9), 10**9) | st.none(), min_size=1, max_size=30))
def test_python_float_reprs_round_trip(values):
    column = pd.Series(["NA" if value is None else repr(value) for value in values], name="x")
    actual = ColumnParser(column.to_frame(), decimal=".").parse_values(column)
    assert_allclose(actual, np.array(values, float), rtol=1e-15)


@pytest.mark.parametrize("values", [["1", "-2"], ["0.25", "3.0", "NA"], ["1e-05", " 2.5"], ["0.125", "1.500"]], ids=str)
def test_plain_numbers_use_the_fast_path(values):
    assert_array_equal(parse_plain_numbers(pd.Series(values)), pd.to_numeric(values, errors="coerce"))


@pytest.mark.integration
@pytest.mark.skipif(os.name != "posix", reason="writes to /dev/stdout")
@pytest.mark.parametrize("output", ["--json=/dev/stdout", "--html=/dev/stdout"])
def test_piped_output_handles_unencodable_labels(tmp_path, output):
    (tmp_path / "data.csv").write_text(make_csv(label=["東京", "no"]), encoding="utf-8")
    arguments = ["compare", tmp_path / "data.csv", "--target=label", "--booster=lightgbm", "--rules=log", "--cv=2"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-m", "boostproper", *arguments, output]
    text = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.decode(errors="replace")
    if "json" in output:
        assert json.loads(text)["classes"] == ["no", "東京"]
    else:
        assert (r"\u6771\u4eac" in text, "</html>" in text) == (True, True)
