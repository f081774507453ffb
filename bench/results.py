"""The JSON file of each section, and the tables that the documentation renders from those files."""

import inspect
import json
import os
import platform
import re
import time
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from typing import Any

import llvmlite.binding
import numpy as np
import pandas as pd

from bench.options import Options
from bench.sections import SECTIONS
from bench.shared_trees import plot_curves
from bench.tables import Table
from boostproper.atomic_write import write_atomically

PACKAGES = (
    *("numpy", "numba", "xgboost", "lightgbm", "scikit-learn"),
    *("catboost", "ngboost", "lightgbmlss", "xgboost-distribution"),
)
TABLE_BLOCK = re.compile(r"<!-- table: (\S+) -->\n((?:(?!<!-- table: ).)*?)<!-- end -->", re.DOTALL)
MACHINE_BLOCK = "machine"
FIGURE_NAME = "shared-trees.png"


def describe_machine() -> str:
    installed = {distribution.name.lower(): distribution.version for distribution in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    processor = os.environ.get("NUMBA_CPU_NAME") or llvmlite.binding.get_host_cpu_name()
    return f"{os.cpu_count()} cores ({processor}), {platform.system()}, Python {platform.python_version()}, {versions}"


def run_section(name: str, options: Options, json_directory: Path | None) -> dict[str, Any]:
    """Saves `NAME.partial.json` after each record, in case of a crash, and replaces it by `NAME.json` at the end."""
    start = time.perf_counter()
    result: dict[str, Any] = {
        "method": inspect.getdoc(SECTIONS[name].measure),
        "machine": describe_machine(),
        "is_smoke_test": options.is_smoke_test,
        "records": [],
    }

    def save_progress(file_name: str) -> None:
        result["seconds"] = time.perf_counter() - start
        if json_directory:
            save_result(json_directory / file_name, result)

    for record in SECTIONS[name].measure(options):
        result["records"].append(record)
        save_progress(f"{name}.partial.json")
    save_progress(f"{name}.json")
    if json_directory:
        (json_directory / f"{name}.partial.json").unlink(missing_ok=True)
    return result


def save_result(path: Path, result: dict[str, Any]) -> None:
    """Writes strict JSON with one record a line. NaN becomes null, and infinity the string "inf"."""

    def encode(value: Any) -> Any:
        match value:
            case dict():
                return {key: encode(item) for key, item in value.items()}
            case list() | tuple():
                return list(map(encode, value))
            case np.generic():
                return encode(value.item())
            case float():
                return float(f"{value:.6g}") if np.isfinite(value) else None if np.isnan(value) else "inf"
        return value

    fields = [f'"{key}": {json.dumps(encode(value))}' for key, value in result.items() if key != "records"]
    records = ",\n".join(json.dumps(encode(record), ensure_ascii=False) for record in result["records"])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, ("{\n" + ",\n".join([*fields, f'"records": [\n{records}\n]']) + "\n}\n").encode())


def load_result(path: Path) -> dict[str, Any]:
    def decode(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: np.inf if value == "inf" else value for key, value in fields.items()}

    return json.loads(path.read_bytes(), object_hook=decode)


def render_tables(name: str, result: dict[str, Any]) -> str:
    if not result["records"]:
        return "No dataset applies."
    return "\n\n".join(table.to_markdown() for table in SECTIONS[name].summarize(pd.DataFrame(result["records"])))


def render_machines(results: dict[str, dict[str, Any]]) -> str:
    names_by_machine = defaultdict(list)
    for name, result in results.items():
        names_by_machine[result["machine"]].append(name)
    rows = [
        {
            "machine": machine,
            "sections": "all" if len(names) == len(SECTIONS) else ", ".join(f"`{name}`" for name in names),
            "minutes": round(sum(results[name]["seconds"] for name in names) / 60),
        }
        for machine, names in names_by_machine.items()
    ]
    return Table("The results come from", pd.DataFrame(rows).set_index("machine")).to_markdown()


def write_docs(page_path: Path, json_directory: Path) -> list[str]:
    """Fills each `<!-- table: SECTION -->` block of the page, and draws the shared-trees figure beside it.

    Returns a warning for each section that has no result or no block. A block without a result stays unchanged.
    """
    text = page_path.read_text(encoding="utf-8")
    block_names = [match[1] for match in TABLE_BLOCK.finditer(text)]
    for name in re.findall(r"<!-- table: (\S+) -->", text):
        if name not in SECTIONS and name != MACHINE_BLOCK:
            raise ValueError(f"{page_path} names the unknown section {name!r}: expected one of {', '.join(SECTIONS)}")
        if name not in block_names:
            raise ValueError(f"the table {name!r} in {page_path} has no <!-- end --> marker")
    results = {name: load_result(path) for name in SECTIONS if (path := json_directory / f"{name}.json").exists()}
    if smoke_tests := [name for name, result in results.items() if result["is_smoke_test"]]:
        raise ValueError(f"the results of {', '.join(smoke_tests)} in {json_directory} come from --smoke-test")

    blocks = {name: render_tables(name, result) for name, result in results.items()}
    if results:
        blocks[MACHINE_BLOCK] = render_machines(results)

    def replace_block(match: re.Match[str]) -> str:
        return f"<!-- table: {match[1]} -->\n\n{blocks[match[1]]}\n\n<!-- end -->" if match[1] in blocks else match[0]

    write_atomically(page_path, TABLE_BLOCK.sub(replace_block, text).encode())
    if "shared_trees" in results and "curve" in (records := pd.DataFrame(results["shared_trees"]["records"])):
        plot_curves(records).savefig(page_path.with_name(FIGURE_NAME), dpi=110)
    return [f"no result for {name} in {json_directory}" for name in SECTIONS if name not in results] + [
        f"no table of {name} in {page_path}" for name in results if name not in block_names
    ]
