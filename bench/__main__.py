"""Runs benchmark sections, prints their tables, and renders saved results into the documentation."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from bench.options import Options
from bench.results import load_result, render_tables, run_section, write_docs
from bench.sections import SECTIONS

ROOT = Path(__file__).parents[1]


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        choices=list(SECTIONS),
        metavar="SECTION",
        help=f"any of {', '.join(SECTIONS)} (default: all that have no result in --json-directory yet)",
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIRECTORY", help="Parquet files, each with its labels in the column `target`"
    )
    parser.add_argument(
        "--json-directory", type=Path, metavar="DIRECTORY", help="where to write SECTION.json as each section finishes"
    )
    parser.add_argument(
        "--threads",
        type=int,
        default=os.cpu_count(),
        help="the threads of a large fit, and the number of single-threaded fits that run at once",
    )
    parser.add_argument("--smoke-test", action="store_true", help="use a few rows and rounds, to check the code only")
    parser.add_argument(
        "--write-docs",
        type=Path,
        nargs="?",
        const=ROOT / "docs" / "benchmarks.md",
        metavar="PAGE",
        help="measure nothing, and render --json-directory (default: bench/results) into PAGE (docs/benchmarks.md)",
    )
    return parser


def has_result(path: Path, is_smoke_test: bool) -> bool:
    return path.exists() and load_result(path)["is_smoke_test"] == is_smoke_test


def main(argv: Sequence[str] | None = None) -> int:
    parser = create_parser()
    arguments = parser.parse_args(argv)
    directory = arguments.json_directory
    if arguments.write_docs:
        if arguments.sections:
            parser.error(f"--write-docs measures nothing, got the sections {', '.join(arguments.sections)}")
        try:
            warnings = write_docs(arguments.write_docs, directory or ROOT / "bench" / "results")
        except (FileNotFoundError, ValueError) as error:
            parser.error(str(error))
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
        return 0
    if arguments.data and not any(arguments.data.glob("*.parquet")):
        parser.error(f"--data must be a directory with Parquet files, got {arguments.data}")
    if arguments.threads < 1:
        parser.error(f"--threads must be at least 1, got {arguments.threads}")

    options = Options(arguments.data, arguments.threads, arguments.smoke_test)
    names = arguments.sections or [
        name for name in SECTIONS if not (directory and has_result(directory / f"{name}.json", options.is_smoke_test))
    ]
    failed_names = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        try:
            result = run_section(name, options, directory)
            print(f"{result['method']}\n\n{render_tables(name, result)}\n\nTook {result['seconds']:.0f} s.", flush=True)
        except Exception:  # One failure, such as a missing peer library, must not cost the other sections.
            traceback.print_exc()
            failed_names.append(name)
    if failed_names:
        print(f"failed sections: {', '.join(failed_names)}", file=sys.stderr)
    return int(bool(failed_names))


if __name__ == "__main__":
    sys.exit(main())
