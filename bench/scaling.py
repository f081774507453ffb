"""Time and memory per row, as the row count grows."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import boostproper as bp
from bench.data import create_native_dataset, make_synthetic_data
from bench.options import Options
from bench.tables import Records, Table, pivot

ROW_COUNTS = (300_000, 3_000_000)


def create_calls(row_count: int, thread_count: int) -> dict[str, Callable[[], object]]:
    X, y = samples = make_synthetic_data(row_count, feature_count=4)
    p, other_p = np.random.default_rng(0).random((2, row_count))
    label = y.astype(np.float32)
    margin = bp.logit(p).astype(np.float32)
    params = {"n_jobs": thread_count, "n_estimators": 5}
    dataset = create_native_dataset("xgboost", samples)
    estimator = bp.ProperLGBMClassifier(rule="brier", calibrate=True, validation_fraction=0.2, verbosity=-1, **params)
    return {
        "the standalone Brier objective": partial(bp.xgboost.objective("brier"), label, margin),
        "`train`, in XGBoost": partial(bp.xgboost.train, {"n_jobs": thread_count}, dataset, 5, rule="brier"),
        "a calibrated LightGBM estimator": partial(estimator.fit, X, y),
        "`compare`, two models": partial(
            bp.compare, X, y, ["brier"], cv=2, params=params, calibrate=False, progress=False
        ),
        "`compare_forecasts`": partial(bp.compare_forecasts, y, {"first": p, "second": other_p}),
        "`calibration_table`, by 12 segments": partial(bp.calibration_table, y, p, np.arange(row_count) % 12),
        "`reliability`": partial(bp.reliability, y, p),
    }


def measure_peak_bytes(call: Callable[[], object]) -> int:
    """Measures the allocations of Python and NumPy. Those of the boosters are not traced."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure_scaling(options: Options) -> Records:
    """Time and peak memory per row at 300,000 and 3,000,000 rows. Fits have 4 features and 5 rounds.

    A call that takes over 0.3 s is timed once, after the call that measures its memory.
    """
    for call in create_calls(1000, options.thread_count).values():
        call()  # Keeps compilation and imports out of the memory peak.
    for row_count in (1000, 2000) if options.is_smoke_test else ROW_COUNTS:
        for name, call in create_calls(row_count, options.thread_count).items():
            yield {
                "call": name,
                "row_count": row_count,
                "peak_bytes_per_row": measure_peak_bytes(call) / row_count,
                "nanoseconds_per_row": options.time_function(call, 0.3) / row_count * 1e9,
            }


def summarize_scaling(records: pd.DataFrame) -> list[Table]:
    durations = pivot(records, "call", "row_count", "nanoseconds_per_row").rename(columns="ns, {:,} rows".format)
    memory = pivot(records, "call", "row_count", "peak_bytes_per_row").rename(columns="bytes, {:,} rows".format)
    return [Table("Time and peak memory per row", durations.join(memory.map("{:.0f}".format)))]
