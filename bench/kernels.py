"""Single calls of objectives and metrics."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import boostproper as bp
from bench.data import BOOSTERS, Samples, create_native_dataset
from bench.numpy_baseline import Derivatives, NumpyBaseline
from bench.options import Options
from bench.tables import Records, Table, pivot

COMMON_RULES = (bp.Log(), bp.Brier(), bp.Exponential())
OTHER_RULES = ("spherical", "vince", "beta(0.5,2)", "power(1.5)", "pseudospherical(1.5)", "focal(2)")
CLASS_COUNTS = (3, 10, 26, 100)


def create_inputs(booster: str, row_count: int, class_count: int = 2) -> tuple[np.ndarray, Any]:
    """Returns margins in the booster's dtype and memory order, and a native dataset with the labels."""
    rng = np.random.default_rng(0)
    margin = rng.normal(size=row_count if class_count == 2 else (row_count, class_count)) * 2
    margin = margin.astype(np.float32) if booster == "xgboost" else np.asfortranarray(margin)
    samples = Samples(np.zeros((row_count, 1), np.float32), np.arange(row_count) % class_count)
    return margin, create_native_dataset(booster, samples.take_rows(rng.permutation(row_count)))


def iterate_binary_rules() -> Iterator[tuple[str, bp.Rule, bp.Rule]]:
    """Yields a table row, a rule, and the rule whose NumPy implementation is its baseline."""
    yield from ((f"`{rule.name}`", rule, rule) for rule in COMMON_RULES)
    yield from (("other built-in rules", rule, rule) for rule in map(bp.rule, OTHER_RULES))
    yield "custom rules", bp.from_loss(lambda y, p: (y - p) ** 2, name="from_loss(brier)"), bp.Brier()
    yield "custom rules", bp.probability_scale(lambda m: np.log1p(np.exp(-m)), name="probability_scale(log)"), bp.Log()


def call_with_labels(function: Callable[..., Derivatives | float], margin: np.ndarray, dataset: Any) -> object:
    return function(dataset.get_label(), margin)


def iterate_kernel_calls(booster: str, row_count: int) -> Iterator[tuple[dict[str, Any], partial, partial]]:
    """Yields a description, a call of boostproper, and the equivalent call of NumPy."""
    create_objective = getattr(bp, booster).objective
    margin, dataset = create_inputs(booster, row_count)
    for group, rule, baseline_rule in iterate_binary_rules():
        baseline = NumpyBaseline(baseline_rule, margin).compute_binary_derivatives
        yield (
            {"group": f"binary objective, {group}", "call": "objective", "rule": rule.name, "class_count": 2},
            partial(create_objective(rule), margin, dataset),
            partial(call_with_labels, baseline, margin, dataset),
        )
    for rule in COMMON_RULES:
        yield (
            {"group": "binary metric, the first three rules", "call": "metric", "rule": rule.name, "class_count": 2},
            partial(create_objective(rule).metric, margin, dataset),
            partial(call_with_labels, NumpyBaseline(rule, margin).compute_binary_loss, margin, dataset),
        )
    for class_count in CLASS_COUNTS:
        margin, dataset = create_inputs(booster, 2 * row_count // class_count, class_count)
        one_hot = np.empty_like(margin, np.float32)
        one_hot[:] = dataset.get_label()[:, None] == np.arange(class_count)
        for rule in COMMON_RULES:
            group = f"{CLASS_COUNTS[0]} to {CLASS_COUNTS[-1]} classes, `{rule.name}`"
            yield (
                {"group": group, "call": "objective", "rule": rule.name, "class_count": class_count},
                partial(create_objective(rule), margin, dataset),
                partial(NumpyBaseline(rule, margin).compute_multiclass_derivatives, one_hot, margin),
            )


def measure_kernels(options: Options) -> Records:
    """One call of the standalone objective or metric against float32 NumPy with preallocated buffers.

    Binary calls have a million rows, and both sides read the labels from the dataset. Multiclass calls have two
    million margins, and NumPy's one-hot labels are built untimed. Each rule family is measured at one parameter value.
    """
    for booster_name, booster in BOOSTERS.items():
        for description, call, baseline in iterate_kernel_calls(booster, options.limit(1_000_000, 1000)):
            # A third function would evict the arrays of these two from the cache.
            timer = options.time_functions({"boostproper": call, "numpy": baseline}, 7, 0.5)
            yield description | {
                "booster": booster_name,
                "speedup": timer.get_ratio("numpy", "boostproper"),
                "nanoseconds_per_margin": timer.get_seconds("boostproper") / call.args[0].size * 1e9,
            }


def summarize_kernels(records: pd.DataFrame) -> list[Table]:
    def format_range(values: pd.Series) -> str:
        return " to ".join(dict.fromkeys(f"{value:.1f}" for value in (values.min(), values.max())))

    ranges = records.groupby(["group", "booster"], sort=False)[["speedup", "nanoseconds_per_margin"]].agg(format_range)
    speedups, durations = (pivot(ranges.reset_index(), "group", "booster", column) for column in ranges)
    cells = speedups.add_suffix(": speedup").join(durations.add_suffix(": ns a margin")).rename_axis("call")
    return [Table("Speedup of one call over optimized NumPy, and its time", cells)]


def measure_constructed_rules(options: Options) -> Records:
    """XGBoost's standalone multiclass objective under constructed rules over Brier, on two million margins."""
    for class_count in CLASS_COUNTS:
        inputs = create_inputs("xgboost", options.limit(2_000_000, 1000) // class_count, class_count)
        distances = abs(np.arange(class_count) - np.arange(class_count)[:, None]) ** 0.5
        rules = {"one_vs_rest": bp.one_vs_rest("focal(2)"), "from_distances": bp.from_distances(distances)}
        for name, rule in rules.items():
            calls = {name: partial(bp.xgboost.objective(rule), *inputs)}
            timer = options.time_functions(calls | {"brier": partial(bp.xgboost.objective("brier"), *inputs)}, 7, 0.5)
            yield {"rule": name, "class_count": class_count, "ratio": timer.get_ratio(name, "brier")}


def summarize_constructed_rules(records: pd.DataFrame) -> list[Table]:
    cells = pivot(records, "rule", "class_count", "ratio").add_suffix(" classes").rename(index="`{}`".format)
    return [Table("Time of the multiclass objective over its time under `brier`", cells)]


FIRST_USE_SCRIPT = """
import time
start = time.perf_counter()
import boostproper as bp
import_seconds = time.perf_counter() - start
import numpy as np
objective = bp.xgboost.objective("{rule}")
y = np.arange(99) % 2
margin = np.zeros({shape}, np.float32)
start = time.perf_counter()
objective(y, margin)
objective.metric(y, margin)
print(import_seconds, time.perf_counter() - start)
"""


def measure_first_use(options: Options) -> Records:
    """The first objective and metric calls of a new process, with an empty and with a filled compilation cache."""
    cases = [("log", 2), ("beta(3,7)", 2), ("log", 3), ("power(3)", 3)]
    for rule, class_count in cases[: options.limit(len(cases), 1)]:
        script = FIRST_USE_SCRIPT.format(rule=rule, shape=99 if class_count == 2 else (99, class_count))
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            (_, cold_seconds), (import_seconds, warm_seconds) = (
                map(float, subprocess.check_output([sys.executable, "-c", script], env=environment).split())
                for _ in range(2)
            )
        yield {
            "rule": rule,
            "class_count": class_count,
            "import_seconds": import_seconds,
            "cold_seconds": cold_seconds,
            "warm_seconds": warm_seconds,
        }


def summarize_first_use(records: pd.DataFrame) -> list[Table]:
    cells = records.assign(rule=records["rule"].map("`{}`".format))
    cells = cells.set_axis(["rule", "classes", "import", "first calls, compiling", "first calls, cached"], axis=1)
    return [Table("Seconds in a new process", cells.set_index("rule"))]
