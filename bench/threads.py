"""The compute backend's passes on two threads. This is the only section that times private interfaces."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import boostproper as bp
from bench.kernels import COMMON_RULES
from bench.options import Options
from bench.tables import Records, Table, compute_geometric_mean
from boostproper.compute.cpu import CpuBackend
from boostproper.metrics.losses import bind_losses
from boostproper.objectives.gradients import Gradients
from boostproper.tasks import get_task_for_classes
from boostproper.tasks.targets import Targets
from boostproper.xgboost.backend import BACKEND

MARGIN_COUNT = 10_000_000
CLASS_COUNTS = (2, 3, 26)


def bind_passes(
    rule: bp.Rule, targets: Targets, margin: np.ndarray, thread_count: int
) -> dict[str, Callable[[], object]]:
    compute = CpuBackend(thread_count)
    return {
        "gradient": partial(Gradients(BACKEND, rule, targets, compute=compute), margin),
        "loss": partial(bind_losses([rule], targets, compute), margin, 1.0, np.zeros(targets.task.columns)),
    }


def measure_threads(options: Options) -> Records:
    """A gradient pass and a loss pass over ten million float32 margins, on two threads over one."""
    rng = np.random.default_rng(0)
    for class_count in CLASS_COUNTS:
        task = get_task_for_classes(class_count)
        row_count = options.limit(MARGIN_COUNT, 2600) // task.columns
        targets = Targets(rng.integers(0, class_count, row_count), None, task)
        margin = 2 * rng.standard_normal(targets.shape, np.float32)
        for rule in COMMON_RULES:
            serial, parallel = (bind_passes(rule, targets, margin, thread_count) for thread_count in (1, 2))
            for name in serial:
                timer = options.time_functions({"serial": serial[name], "parallel": parallel[name]}, 9, 0.7)
                yield {
                    "class_count": class_count,
                    "rule": rule.name,
                    "pass": name,
                    "serial_milliseconds": 1000 * timer.get_seconds("serial"),
                    "ratio": timer.get_ratio("parallel", "serial"),
                }


def summarize_threads(records: pd.DataFrame) -> list[Table]:
    records = pd.concat([records, records.assign(class_count="all")])
    columns = {"serial_milliseconds": "ms on one thread", "ratio": "two threads over one"}
    cells = {
        f"{name}: {title}": members.groupby("class_count", sort=False)[column].agg(compute_geometric_mean)
        for name, members in records.groupby("pass")
        for column, title in columns.items()
    }
    rule_names = ", ".join(f"`{name}`" for name in records["rule"].unique())
    caption = f"A pass over ten million margins, as geometric means over {rule_names}"
    return [Table(caption, pd.DataFrame(cells).rename_axis("classes"))]
