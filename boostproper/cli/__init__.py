"""The command line: `boostproper compare`, `benchmark` and `rules`."""

import argparse
import inspect
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from boostproper import __version__
from boostproper.atomic_write import remove_temporary_files
from boostproper.optional_imports import require_extra
from boostproper.rules import registry
from boostproper.training.config import TREE_STRATEGIES


def run_program() -> int:
    """The process entry point. SIGINT exits immediately, since a destructor or C code can swallow KeyboardInterrupt."""

    def handle_interrupt(*_: object) -> None:
        os.write(2, b"boostproper: interrupted\n")
        remove_temporary_files()
        os._exit(130)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle_interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack characters of the user's data.
        sys.stdout.reconfigure(errors="backslashreplace")
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    options = _make_parser().parse_args(arguments)
    try:
        _run_command(options)
    except Exception as error:
        if not isinstance(error, ValueError | OSError | ModuleNotFoundError) and "LightGBM" not in type(error).__name__:
            raise
        message = re.sub(r"pandas\.Categorical\(.*\)", "--order", str(error).replace("pos_label=", "--positive"))
        print(f"boostproper: {message.strip().splitlines()[0]}", file=sys.stderr)
        return 2
    return 0


def _run_command(options: argparse.Namespace) -> None:
    """`compare` and `benchmark` need optional dependencies, so they are imported on demand."""
    if options.command == "compare":
        with require_extra("all"):
            from boostproper.cli.compare import run_compare

        run_compare(options)
    elif options.command == "benchmark":
        with require_extra("all"):
            from boostproper.cli.benchmark import run_benchmark

        run_benchmark(options)
    else:
        _print_rules()


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="boostproper", description="Boosted trees under proper scoring rules.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("rules", help="list the built-in rules")
    description = "cross-validate rules against the built-in objective"
    add_argument = _add_common_options(commands.add_parser("compare", help=description, description=description))
    add_argument("--cv", type=int, default=5, metavar="FOLDS", help="default: 5")
    add_argument("--select-by", default="log", metavar="RULE", help="the rule that selects the winner (default: log)")
    add_argument(
        "--save",
        type=Path,
        metavar="PATH",
        help="train the best model on all rows, and write it as a native model file",
    )
    add_argument("--html", type=Path, metavar="PATH", help="write the report as one HTML page")

    description = "time rules and tree strategies against the built-in objective and a NumPy objective"
    add_argument = _add_common_options(commands.add_parser("benchmark", help=description, description=description))
    add_argument("--cv", type=int, default=3, metavar="SPLITS", help="from 1 to 5 (default: 3)")
    add_argument("--calibrate", action="store_true", help="time each rule with calibration too")
    add_argument("--plot", type=Path, metavar="PATH", help="plot test loss against time, as PNG, SVG or PDF")
    return parser


def _add_common_options(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    """Add the options of both commands, and return `parser.add_argument` for the command-specific ones."""
    list_options: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add_argument = parser.add_argument_group("the data").add_argument
    add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="CSV, TSV, Parquet or a workbook (default: 20,000 flights, built in)",
    )
    add_argument("--target", metavar="COLUMN", help="the column of class labels, or of probabilities")
    add_argument("--trials", metavar="COLUMN", help="a column of trials, of which the target counts the successes")
    add_argument("--positive", metavar="LABEL", help="the positive class of a two-class target")
    add_argument(
        "--order", **list_options, metavar="LABEL", help="the classes from lowest to highest, for rps and ordered trees"
    )
    add_argument("--weight", metavar="COLUMN", help="a column of row weights")
    add_argument("--group", metavar="COLUMN", help="rows that share a value, such as a customer, stay in one fold")
    add_argument("--time", metavar="COLUMN", help="dates or numbers: each fold tests on later rows than it trains on")
    add_argument("--drop", **list_options, metavar="COLUMN", help="columns to exclude")
    add_argument(
        "--keep",
        **list_options,
        metavar="COLUMN",
        help="use ID-like columns, or the group or time column, as features",
    )
    add_argument(
        "--categories", **list_options, metavar="COLUMN", help="categorical columns, whose values are matched exactly"
    )
    add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if the file is ambiguous")
    add_argument("--dates", metavar="FORMAT", help="the format of dates, if the file is ambiguous: %%d/%%m/%%Y")
    add_argument("--latest-year", type=int, metavar="YEAR", help="the latest year that a two-digit year can stand for")
    add_argument(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="the encoding of a text file, such as cp1252 (default: utf-8)",
    )
    add_argument = parser.add_argument_group("the models").add_argument
    add_argument("--rules", **list_options, metavar="RULE", help="default: log exponential brier")
    add_argument(
        "--trees",
        **list_options,
        choices=TREE_STRATEGIES,
        type=_normalize_tree_strategy,
        help="default: per_class, and shared for the first rule",
    )
    add_argument(
        "--row-sampling",
        **list_options,
        choices=["none", "importance"],
        type=str.lower,
        help="importance: the rules find their splits on a sample of the rows; give both to compare (default: none)",
    )
    add_argument(
        "--booster",
        choices=["xgboost", "lightgbm", "both"],
        type=str.lower,
        help="default: both, or xgboost with --params device=cuda",
    )
    add_argument(
        "--params", **list_options, metavar="NAME=VALUE", help="booster parameters: max_depth=4 lightgbm.num_leaves=15"
    )
    add_argument("--seed", type=int, default=0, help="default: 0")
    add_argument = parser.add_argument
    add_argument("--json", nargs="?", const="-", metavar="PATH", help="write JSON (without PATH, print only that)")
    return add_argument


def _normalize_tree_strategy(text: str) -> str:
    return text.lower().replace("-", "_")


def _print_rules() -> None:
    print(f"{'rule':24}{'classes':9}loss")
    for rule_class in registry.RULE_CLASSES:
        summary = re.sub(r"\s+", " ", inspect.cleandoc(rule_class.__doc__ or "").split("\n\n")[0])
        print(f"{registry.format_usage(rule_class):24}{'any' if rule_class.multiclass else '2':9}{summary}")
    print(f"{'one_vs_rest(rule)':24}{'any':9}Any of those, summed over the classes.")
