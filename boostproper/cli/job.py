"""Handles the options and the output that the `compare` and `benchmark` commands have in common."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boostproper.atomic_write import write_atomically
from boostproper.benchmarking.result import Benchmark
from boostproper.cli.columns import SelectedColumns, select_columns
from boostproper.cli.output import check_output_paths, wrap_lines
from boostproper.cli.reading import read_table
from boostproper.comparison.inputs import DEFAULT_RULES
from boostproper.comparison.result import Comparison
from boostproper.datasets import load_flights
from boostproper.rules import registry


class CommandContext:
    """Reads the data and prints a summary of it. `arguments` holds the keyword arguments for the Python function."""

    def __init__(self, options: Namespace, fold_count: int, output_paths: list[Path | None]) -> None:
        rules = [registry.rule(name) for text in options.rules for name in registry.split_names(text)]
        params = _parse_params(options.params)
        if not 0 <= options.seed < 2**32:
            raise ValueError(f"--seed must be from 0 to 2**32 - 1, got {options.seed}")
        self.prints_json = options.json in ("-", "/dev/stdout")
        self.json_path = Path(options.json) if options.json and not self.prints_json else None
        check_output_paths(options.file, [*output_paths, self.json_path])
        if options.file is None:
            X, y = load_flights()
            table = X.assign(late=y)
            separator = ","
            self.source = "the built-in sample of New York flights"
            options.target = options.target or "late"
        elif options.target is None:
            raise ValueError("name the column of class labels with --target")
        else:
            table, separator = read_table(options.file, options.target, options.encoding)
            self.source = options.file.name

        self.data = data = select_columns(table, separator, options, fold_count)
        row_order, cv = (slice(None), options.cv) if data.times is None else make_time_folds(data.times, options.cv)
        columns = {"X": data.X, "y": data.y, "sample_weight": data.weight, "groups": data.groups}
        self.arguments: dict[str, Any] = {
            name: None if column is None else column.iloc[row_order] for name, column in columns.items()
        }
        # LightGBM's wheels have no CUDA support.
        booster = options.booster or ("xgboost" if str(params.get("device")).startswith("cuda") else "both")
        self.arguments |= {"rules": rules or DEFAULT_RULES, "booster": booster, "trees": options.trees or None}
        self.arguments["row_sampling"] = [None if name == "none" else name for name in options.row_sampling] or None
        self.arguments |= {"cv": cv, "params": params, "random_state": options.seed, "pos_label": data.pos_label}
        columns_by_role = {role: getattr(options, role) for role in ("target", "trials", "weight", "group", "time")}
        self.data_description = {"source": self.source, **columns_by_role, "notes": data.notes}
        self.print_message(wrap_lines(_summarize_data(data, self.source)) + "\n")

    def print_message(self, text: str) -> None:
        print(text, file=sys.stderr if self.prints_json else sys.stdout, flush=True)

    def print_result(self, result: Comparison | Benchmark) -> None:
        result.setup["data"] = {name: value for name, value in self.data_description.items() if value}
        if not self.prints_json:
            self.print_message(str(result))

    def write_json(self, result: Comparison | Benchmark, **fields: object) -> None:
        table = json.loads(result.table.reset_index().to_json(orient="records", double_precision=15))
        document = json.dumps(fields | {"table": table, "setup": result.setup}, indent=2, default=str)
        if self.prints_json:
            print(document)
        elif self.json_path:
            write_atomically(self.json_path, document.encode())


def _parse_params(texts: list[str]) -> dict[str, Any]:
    """Parse NAME=VALUE, or SCOPE.NAME=VALUE for one booster, rule, tree strategy or row sampling method."""
    params: dict[str, Any] = {}
    for text in texts:
        key, _, value = (role.strip() for role in text.partition("="))
        if not (key and value):
            raise ValueError(f"--params takes NAME=VALUE, such as max_depth=4, got {text!r}")
        scope, _, name = key.rpartition(".")
        scope_params = params.setdefault(scope.lower(), {}) if scope else params
        try:
            scope_params[name] = json.loads(
                {"none": "null"}.get(value.lower(), value.lower() if value.isalpha() else value)
            )
        except ValueError:
            scope_params[name] = value
    return params


def make_time_folds(times: pd.Series, fold_count: int) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Return the permutation that sorts the rows by time, and expanding-window splits of the sorted rows."""
    order = np.argsort(times.to_numpy(), kind="stable")
    sorted_times = times.to_numpy()[order]
    first_indices = np.unique(sorted_times, return_index=True)[1]
    if len(first_indices) <= fold_count:
        raise ValueError(
            f"{fold_count} folds need {fold_count + 1} different times, but {times.name!r} has {len(first_indices)}"
        )
    # Rows with equal times stay together, so each boundary moves to the next unused change of time.
    equal_size_boundaries = np.searchsorted(
        first_indices, np.arange(1, fold_count + 1) * len(order) / (fold_count + 1)
    ) - np.arange(fold_count)
    boundaries = first_indices[
        np.maximum.accumulate(equal_size_boundaries).clip(1, len(first_indices) - fold_count) + np.arange(fold_count)
    ]
    return order, [
        (np.arange(start), np.arange(start, end))
        for start, end in zip(boundaries, [*boundaries[1:], len(order)], strict=True)
    ]


def _summarize_data(data: SelectedColumns, source: str) -> list[str]:
    is_category = data.X.dtypes == "category"
    if data.y.dtype.kind == "f":
        counts = f"probabilities of class 1, {np.average(data.y, weights=data.weight):.1%} on average"
    else:
        counts = ", ".join(f"{label} ({count:,})" for label, count in data.y.value_counts().sort_index().items())
    lines = [
        f"Read {len(data.y):,} rows from {source}.",
        f"Target {data.y.name}: {counts}",
        f"Numbers: {', '.join(data.X.columns[~is_category]) or 'none'}",
        f"Categories: {', '.join(data.X.columns[is_category]) or 'none'}",
    ]
    if data.groups is not None:
        lines.append(f"Groups: {data.groups.nunique():,} in {data.groups.name}")
    if data.times is not None:
        lines.append(f"Time: {data.times.name}, from {data.times.min()} to {data.times.max()}")
    return lines + data.notes
