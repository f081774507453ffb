"""Held-out log loss under each rule."""

from functools import partial
from typing import Any

import pandas as pd

import boostproper as bp
from bench.data import BOOSTERS, ORDERED_DATASETS, Samples, load_datasets
from bench.options import Options
from bench.tables import Records, Table, compute_geometric_mean, pivot

BUILT_IN = "built-in"
CALIBRATED_SUFFIX = " + calibration"
MAX_ROWS = {"binary": 30_000, "multiclass": 6000}
RULES = {
    "binary": [
        *("log", "brier", "exponential", "spherical", "vince"),
        *("beta(0.5,2)", "power(1.5)", "pseudospherical(1.5)", "focal(2)"),
    ],
    "multiclass": ["brier", "exponential", "power(1.5)"],
}


def compare_rules(name: str, samples: Samples, booster: str, params: dict[str, Any]) -> pd.DataFrame:
    rules = RULES[samples.kind] + (["rps"] if name in ORDERED_DATASETS else [])
    options = {"trees": "per_class", "calibrate": samples.kind == "binary", "n_jobs": 1, "progress": False}
    return bp.compare(*samples.subsample(MAX_ROWS[samples.kind]), rules, booster, 3, params, **options).table


def measure_quality(options: Options) -> Records:
    """Held-out log loss under each rule, from `compare` with three folds, default parameters and early stopping.

    Binary datasets are subsampled to 30,000 rows and multiclass ones to 6,000. Multiclass models have a tree per class
    and no calibration, and `rps` runs on the ordered datasets only.
    """
    params = {"n_jobs": 1} | ({"n_estimators": 3} if options.is_smoke_test else {})
    jobs = {
        (name, samples.kind, booster_name): partial(compare_rules, name, samples, booster, params)
        for name, samples in load_datasets(options, *MAX_ROWS)
        for booster_name, booster in BOOSTERS.items()
    }
    for (name, kind, booster_name), table in options.run_jobs(jobs).items():
        baseline_loss = table.loc[BUILT_IN, "log_loss"]
        for model, row in table.iterrows():
            yield {
                "dataset": name,
                "kind": kind,
                "booster": booster_name,
                "rule": model.removesuffix(CALIBRATED_SUFFIX),
                "is_calibrated": model.endswith(CALIBRATED_SUFFIX),
                "log_loss": row["log_loss"],
                "ratio": row["log_loss"] / baseline_loss,
                "ratio_half_width": (row["difference_high"] - row["difference"]) / baseline_loss,
            }


def summarize_quality(records: pd.DataFrame) -> list[Table]:
    records = records.assign(rule=[rule if rule == BUILT_IN else f"`{rule}`" for rule in records["rule"]])
    tables = []
    if len(binary := records[records["kind"] == "binary"]):
        binary = binary.assign(
            column=binary["booster"] + binary["is_calibrated"].map({True: ", calibrated", False: ""})
        )
        means = binary.groupby(["rule", "column"], sort=False)["ratio"].agg(compute_geometric_mean).reset_index()
        cells = pivot(means, "rule", "column", "ratio").map(lambda ratio: f"{100 * (ratio - 1):+z.1f}")
        columns = [booster + suffix for booster in BOOSTERS for suffix in ("", ", calibrated")]
        caption = (
            f"Change from the built-in's log loss in percent, as geometric means over {binary['dataset'].nunique()}"
        )
        tables.append(Table(f"{caption} binary datasets", cells[columns]))
    if len(multiclass := records[records["kind"] == "multiclass"]):
        texts = [
            f"{row.log_loss:.4f}"
            if row.rule == BUILT_IN
            else f"{100 * (row.ratio - 1):+z.1f} ±{100 * row.ratio_half_width:.1f}"
            for row in multiclass.itertuples()
        ]
        multiclass = multiclass.assign(text=texts).sort_values("booster", ascending=False, kind="stable")
        caption = "The built-in's multiclass log loss, and each rule's change from it in percent, with 95% intervals"
        tables.append(Table(caption, pivot(multiclass, ["booster", "dataset"], "rule", "text")))
    return tables
