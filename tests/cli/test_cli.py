import gzip
import json

import numpy as np
import pandas as pd
import pytest

import boostproper as bp
from boostproper.cli import main
from boostproper.cli.job import make_time_folds
from boostproper.cli.parsing import ColumnParser
from tests.problems import make_classification_data

X, y = make_classification_data(300)
TABLE = pd.DataFrame(
    {
        "Size": X[:, 0].astype(float).round(2),
        "Colour": np.where(X[:, 1] > 0, "red", "dark blue"),
        "Day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(300) % 50, "D"),
        "Late": np.where(y, "yes", "no"),
    }
)
CLEAN_CSV = TABLE.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def run_compare(tmp_path, capsys):
    def run_compare(content, *options, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        fast_options = ["--booster", "lightgbm", "--rules", "brier", "--cv", "2"]
        return main(
            ["compare", str(tmp_path / name), "--target", "Late", *fast_options, *options]
        ), *capsys.readouterr()

    return run_compare


def get_log_losses(result):
    status, stdout, _ = result
    assert status == 0
    return [row["log_loss"] for row in json.loads(stdout)["table"]]


def make_csv_with_cell(column, value, row=4):
    table = TABLE.astype(object)
    table.loc[row, column] = value
    return table.to_csv(index=False)


def make_formatted_csv(column, format_value):
    return TABLE.assign(**{column: TABLE[column].map(format_value)}).to_csv(index=False)


def test_compare_prints_data_summary_and_writes_reports(run_compare, tmp_path):
    status, stdout, stderr = run_compare(
        CLEAN_CSV, "--html", str(tmp_path / "r.html"), "--json", str(tmp_path / "r.json")
    )
    assert (status, stderr) == (0, "")
    assert all(
        line in stdout for line in ["Read 300 rows", "Numbers: Size, Day", "Categories: Colour", "brier + calibration"]
    )
    assert "Forecasts of Late in data.csv" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "r.json").read_text())["classes"] == ["no", "yes"]


EQUIVALENT_FILES = {
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "empty rows": CLEAN_CSV.replace("\n", "\n,,,\n\n", 5),
    "upper-case header": CLEAN_CSV.replace("Size,Colour,Day,Late", "SIZE,COLOUR,DAY,LATE"),
    "mixed case": CLEAN_CSV.replace(",yes", ",Yes", 9).replace("red", "RED ", 9),
    "spaces": CLEAN_CSV.replace(",", ", "),
    "row numbers": TABLE.to_csv(),
    "title": "Late deliveries; by day, 2024\n\n" + CLEAN_CSV,
    "padded title": "Late,,,\n,,,\n" + CLEAN_CSV,
    "sep line": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "comma in a name": TABLE.rename(columns={"Size": "Weight, kg"}).to_csv(index=False, sep="\t", decimal=","),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    **{
        template: TABLE.to_csv(index=False, date_format=template)
        for template in ("%d %b %Y", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y")
    },
    **{template: make_formatted_csv("Size", template.format) for template in ("R$ {}", "{} minutes", "₹{}")},
    "negatives in brackets": make_formatted_csv("Size", lambda size: f"({-size})" if size < 0 else size),
    "ids": TABLE.assign(
        **{"Unnamed: 0": range(300), "id": np.arange(300) ** 2, "Ref": [f"A{n}" for n in range(300)]}
    ).to_csv(index=False),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_file_formats_give_identical_scores(run_compare, content):
    assert get_log_losses(run_compare(content, "--json")) == get_log_losses(run_compare(CLEAN_CSV, "--json"))


def test_parquet_and_decimal_option_give_identical_scores(run_compare):
    expected = get_log_losses(run_compare(CLEAN_CSV, "--json"))
    assert get_log_losses(run_compare(TABLE.to_parquet(), "--json", name="data.parquet")) == expected
    assert (
        get_log_losses(run_compare(TABLE.to_csv(index=False, sep=";", decimal=","), "--json", "--decimal", ","))
        == expected
    )


def test_options_are_passed_to_compare(run_compare):
    weight = np.arange(300) % 3 + 1
    content = TABLE.assign(w=weight, leak=y).to_csv(index=False)
    actual = get_log_losses(
        run_compare(
            content, "--json", "--weight=w", "--drop=leak,day", "--seed=3", "--rules=beta(1,2),vince", "--positive=NO"
        )
    )
    expected = bp.compare(
        TABLE[["Size", "Colour"]], 1 - y, ["brier", "beta(1,2)", "vince"], "lightgbm", 2, None, 3, sample_weight=weight
    )
    assert actual == pytest.approx(expected.table["log_loss"].tolist())


@pytest.mark.parametrize("order_options", [["--order", "low,MID,high"], ["--order", "low", "mid", "high"], []], ids=str)
def test_class_order_is_passed_to_compare(run_compare, order_options):
    features, labels = make_classification_data(300, classes=3)
    grades = pd.Categorical.from_codes(labels, ["low", "mid", "high"], ordered=not order_options)
    table = pd.DataFrame(features.astype(float)).add_prefix("x")
    actual = get_log_losses(
        run_compare(
            table.assign(Late=grades).to_parquet(), "--json", "--rules", "rps", *order_options, name="data.parquet"
        )
    )
    assert actual == pytest.approx(
        bp.compare(table, labels, ["brier", "rps"], "lightgbm", 2).table["log_loss"].tolist()
    )


def test_soft_labels_and_trials_are_passed_to_compare(run_compare):
    trials = np.arange(300) % 5
    success_rates = np.where(y, 1, 0.5) * (trials > 0)
    expected = bp.compare(
        TABLE.drop(columns="Late"), success_rates, ["brier"], "lightgbm", 2, sample_weight=2 * trials
    ).table
    for target, option in [(success_rates, "--weight"), (2 * trials * success_rates, "--trials")]:
        content = TABLE.assign(Late=target, N=2 * trials).to_csv(index=False)
        assert get_log_losses(run_compare(content, "--json", option, "n")) == pytest.approx(
            expected["log_loss"].tolist()
        )
    status, _, error = run_compare(TABLE.assign(Late=3, N=trials + 1).to_csv(index=False), "--trials", "N")
    assert (status, "'3' in row 2, which is more than its trials in 'N'" in error) == (2, True)


def test_tree_strategies_are_passed_to_compare(run_compare):
    features, labels = make_classification_data(300, classes=3)
    table = pd.DataFrame(features.astype(float)).add_prefix("x")
    actual = get_log_losses(
        run_compare(table.assign(Late=labels).to_csv(index=False), "--json", "--trees", "Per-Class", "ordered")
    )
    expected = bp.compare(table, labels, ["brier"], "lightgbm", 2, trees=["per_class", "ordered"]).table
    assert actual == pytest.approx(expected["log_loss"].tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rules", "vince"], "name the positive one with --positive"),
        (["--rules", "rps", "--target", "Grade"], "declare it with --order,"),
        (["--positive", "maybe"], "no class 'maybe' among ['no', 'yes']"),
        (["--target", "Grade", "--order", "a,b"], "must name each of the classes"),
    ],
)
def test_ambiguous_label_error_names_the_option(run_compare, options, message):
    status, _, error = run_compare(TABLE.assign(Grade=list("abc") * 100).to_csv(index=False), *options)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error


INVALID_FILES = {
    "units row": (CLEAN_CSV.replace("\n", "\nkg,,,\n", 1), "'Size' has 'kg' in row 2"),
    "text among numbers": (make_csv_with_cell("Size", "broken"), "'Size' has 'broken' in row 6"),
    "mixed units": (make_formatted_csv("Size", lambda size: f"{size} {'kg' if size > 0 else 'g'}"), "'0.13 kg'"),
    "currency code": (make_formatted_csv("Size", "CHF {}".format), "'CHF 0.13'"),
    "currency letters": (make_formatted_csv("Size", lambda size: f"RM{abs(size) * 1e4:.0f}"), "'RM1300'"),
    "days without a year": (TABLE.to_csv(index=False, date_format="%b-%d"), "'Jan-01'"),
    "day or month first": (TABLE.assign(Day=["01/02/2024", "03/04/2024"] * 150).to_csv(index=False), "--dates"),
    "open quote": (CLEAN_CSV.replace("red", '"red', 1), "quote that is not closed"),
    "thousands": (TABLE.assign(Size=["987", "1.234", "2.500", "12.001"] * 75).to_csv(index=False), "'1.234'"),
    "thousands commas": (TABLE.assign(Size=["987", "60,611"] * 150).to_csv(index=False), "--decimal"),
    "infinity": (make_csv_with_cell("Size", "inf"), "'Size' has 'inf'"),
    "ambiguous date": (make_csv_with_cell("Day", "01/02/2024"), "'01/02/2024'"),
    "short row": (CLEAN_CSV + "1,red\n", "row 302"),
    "long row": (CLEAN_CSV + "1,red,2024-01-01,no,5\n", "row 302"),
    "no such target": (CLEAN_CSV.replace("Late", "Delay"), "no column 'Late'"),
    "missing label": (make_csv_with_cell("Late", ""), "row 6, but every row needs a class label"),
    "misspelled label": (make_csv_with_cell("Late", "yse"), "'yse' in row 6"),
    "continuous target": (TABLE.assign(Late=X[:, 0]).to_csv(index=False), "continuous"),
    "single class": (TABLE.assign(Late="no").to_csv(index=False), "single class"),
    "duplicate columns": (CLEAN_CSV.replace("Colour", "Size"), "two columns are named 'Size'"),
    "empty": ("", "empty"),
    "blank": ("\n\n", "empty"),
    "header only": ("Size,Late\n", "no rows"),
    "not utf-8": (CLEAN_CSV.replace("red", "rosé").encode("cp1252"), "UTF-8"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_prints_one_line_error(run_compare, content, message):
    status, stdout, stderr = run_compare(content)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_output_paths_are_validated_before_training(run_compare, tmp_path):
    assert "overwrite" in run_compare(CLEAN_CSV, "--json", str(tmp_path / "data.csv"))[2]
    assert (tmp_path / "data.csv").read_text() == CLEAN_CSV
    assert run_compare(CLEAN_CSV, "--html", str(tmp_path / "missing/r.html"))[:2] == (2, "")


def test_control_codes_in_names_are_escaped(run_compare):
    status, stdout, _ = run_compare(CLEAN_CSV.replace("Size", "\x1b[2JSize").replace("yes", "\x1b[31myes"))
    assert status == 0
    assert "\x1b" not in stdout


def test_default_dataset_is_flights(capsys):
    assert main(["compare", "--cv", "2", "--rules", "exponential", "--booster", "xgboost", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["rows"] == 20_000
    assert all(row["auc"] > 0.68 for row in result["table"])


def test_rules_command_lists_built_in_rules(capsys):
    assert main(["rules"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert {"log", "brier", "exponential", "vince", "rps", "beta(a,b)", "focal(gamma)"} <= set(names)


def parse_column(values, **options):
    table = pd.DataFrame({"x": values}, dtype=object)
    return ColumnParser(table, ",", options.get("decimal"), options.get("dates")).parse_values(table["x"])


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["₹5,67,819", "-₹12", "n/a"], {"decimal": "."}, [567819, -12, np.nan]),
        (["1.234,5", "7"], {}, [1234.5, 7]),
        (["1 234", "1'234.5"], {}, [1234, 1234.5]),
        (["1.234", "987"], {"decimal": ","}, [1234, 987]),
        (["12%", "3.5%"], {}, [12, 3.5]),
        (["Mar-23", "Dec-22"], {}, pd.to_datetime(["2023-03-01", "2022-12-01"])),
        (["2023-03", "2022-12"], {}, pd.to_datetime(["2023-03-01", "2022-12-01"])),
        (["May 2, 2023", "June 30, 2023"], {}, pd.to_datetime(["2023-05-02", "2023-06-30"])),
        (["01/02/2024", "03/04/2024"], {"dates": "%d/%m/%Y"}, pd.to_datetime(["2024-02-01", "2024-04-03"])),
    ],
    ids=str,
)
def test_formatted_cells_are_parsed(values, options, expected):
    np.testing.assert_array_equal(parse_column(values, **options), expected)


@pytest.mark.parametrize("values", [["1st", "2nd"], ["A11", "A12"], ["10-19", "20-29"], ["<=50K", ">50K"]], ids=str)
def test_low_cardinality_codes_are_categorical(values):
    assert parse_column(values * 20) is None


def test_decimal_mark_is_inferred_from_other_columns():
    for other, expected in (("0.5", 60611), ("0,5", 60.611)):
        table = pd.DataFrame({"x": ["987", "60,611"], "other": other}, dtype=object)
        assert ColumnParser(table).parse_values(table["x"]).tolist() == [987, expected]


@pytest.mark.parametrize("row_numbers", [np.arange(300), np.arange(300) * 17], ids=["dense", "with gaps"])
def test_row_numbers_do_not_leak_sorted_labels(run_compare, rng, row_numbers):
    content = pd.DataFrame({"case": row_numbers, "noise": rng.random(300), "Late": np.sort(y)}).to_csv(index=False)
    _, stdout, stderr = run_compare(content, "--json")
    assert "Left out case" in stderr
    assert max(row["auc"] for row in json.loads(stdout)["table"]) < 0.65
    assert json.loads(run_compare(content, "--json", "--keep", "case")[1])["table"][0]["auc"] > 0.95


@pytest.mark.parametrize(
    "corrupt", [lambda archive: archive[:500], lambda archive: archive[:99] + b"x" * 99 + archive[198:]]
)
def test_corrupt_archive_prints_one_line_error(run_compare, corrupt):
    archive = gzip.compress(CLEAN_CSV.encode())
    assert get_log_losses(run_compare(archive, "--json", name="data.csv.gz")) == get_log_losses(
        run_compare(CLEAN_CSV, "--json")
    )
    status, _, error = run_compare(corrupt(archive), name="data.csv.gz")
    assert (status, error.count("\n"), "data.csv.gz" in error) == (2, 1, True)


def test_groups_params_and_select_by_are_passed_and_recorded(run_compare):
    groups = np.arange(300) // 10
    options = ["--group", "shop", "--select-by", "spherical", "--params", "max_depth=2", "brier.learning_rate=0.3"]
    _, stdout, _ = run_compare(TABLE.assign(Shop=[f"S{n}" for n in groups]).to_csv(index=False), "--json", *options)
    params = {"max_depth": 2, "brier": {"learning_rate": 0.3}}
    actual = json.loads(stdout)
    expected = bp.compare(TABLE.iloc[:, :3], y, ["brier"], "lightgbm", 2, params, groups=groups, select_by="spherical")
    assert [row["difference_low"] for row in actual["table"]] == pytest.approx(
        expected.table["difference_low"].tolist()
    )
    assert actual["setup"]["params"] == expected.setup["params"]
    assert actual["setup"]["features"] == {"Size": "number", "Colour": "category", "Day": "seconds"}
    assert (actual["setup"]["data"]["group"], actual["setup"]["seed"]) == ("shop", 0)


def test_time_option_creates_chronological_folds(run_compare):
    sorted_table = TABLE.sort_values("Day", kind="stable")
    splits = [(np.arange(102), np.arange(102, 204)), (np.arange(204), np.arange(204, 300))]  # Six rows a day.
    expected = bp.compare(sorted_table[["Size", "Colour"]], sorted_table["Late"], ["brier"], "lightgbm", splits).table
    assert get_log_losses(run_compare(CLEAN_CSV, "--json", "--time", "day")) == pytest.approx(
        expected["log_loss"].tolist()
    )


@pytest.mark.parametrize("sizes", [[1, 1, 97, 1], [97, 1, 1, 1], [1, 1, 1, 97], [25] * 4], ids=str)
def test_time_folds_do_not_split_equal_times(sizes):
    times = pd.Series(np.repeat([3, 5, 8, 9], sizes))
    assert [(times[train].max(), set(times[test])) for train, test in make_time_folds(times, 3)[1]] == [
        (3, {5}),
        (5, {8}),
        (8, {9}),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--params", "num_leave=7"], "no parameter 'num_leave': did you mean 'num_leaves'?"),
        (["--params", "max_depth"], "NAME=VALUE"),
        (["--params", "num_leaves=1"], "num_leaves"),
        (["--time", "Colour"], "needs a date or a number"),
        (["--group", "Late"], "cannot also be"),
        (["--select-by", "bier"], "bier"),
    ],
)
def test_invalid_options_exit_with_an_error(run_compare, options, message):
    status, _, error = run_compare(CLEAN_CSV, *options)
    assert (status, message in error.splitlines()[-1]) == (2, True)


def test_benchmark_prints_a_table_and_writes_a_plot_and_json(tmp_path, capsys):
    (tmp_path / "data.csv").write_text(CLEAN_CSV)
    outputs = ["--plot", str(tmp_path / "plot.png"), "--json", str(tmp_path / "out.json")]
    fast_options = ["--booster", "xgboost", "--rules", "brier", "--cv", "1", "--params", "n_estimators=4", "eta=0.01"]
    assert main(["benchmark", str(tmp_path / "data.csv"), "--target", "late", *fast_options, *outputs]) == 0
    assert "NumPy log" in capsys.readouterr().out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    actual = json.loads((tmp_path / "out.json").read_text())
    assert {row["model"]: row["rounds"] for row in actual["table"]} == {"built-in": 4, "brier": 4, "NumPy log": 4}
    assert actual["curves"]["brier"]["round"] == [1, 2, 3, 4]


def test_benchmark_passes_scoped_params_to_the_projection(tmp_path, capsys):
    TABLE.assign(Late=list("abc") * 100).to_csv(tmp_path / "data.csv", index=False)
    options = ["--target", "Late", "--booster", "xgboost", "--rules", "log", "--cv", "1", "--json"]
    params = ["--params", "n_estimators=2", "built-in projection.multi_projection_ratio=0.7"]
    assert main(["benchmark", str(tmp_path / "data.csv"), *options, *params]) == 0
    actual = json.loads(capsys.readouterr().out)
    assert [row["model"] for row in actual["table"]][-2:] == ["built-in projection", "NumPy log"]
    assert actual["setup"]["params"]["built-in projection"]["multi_projection_ratio"] == 0.7
