"""The regressors against other libraries that boost whole distributions."""

import time
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import boostproper as bp
from bench.data import SMOKE_TEST_ROWS, Samples
from bench.distribution_peers import PEERS, FitFunction, Predict, Prediction
from bench.options import Options
from bench.tables import Records, Table, compute_geometric_mean, format_cell, pivot
from boostproper.datasets.rebuild import all_flights

MAX_ROWS = 40_000
MAX_ROUNDS = 2000
SMALL_ROWS = 10_000
BASELINE = "NGBoost"
XGBOOST, LIGHTGBM = "`ProperXGBRegressor`", "`ProperLGBMRegressor`"


def load_numeric_datasets(options: Options) -> Iterator[tuple[str, pd.DataFrame]]:
    for path in sorted(options.data_directory.glob("numeric/*.parquet")) if options.data_directory else []:
        yield path.stem, pd.read_parquet(path)
    yield "flights", all_flights("arr_delay").rename(columns={"arr_delay": "target"})


def split_table(table: pd.DataFrame, seed: int, max_rows: int) -> list[Samples]:
    """Subsamples to `max_rows`, and splits into 60% training, 20% validation and 20% test rows."""
    table = table.sample(min(max_rows, len(table)), random_state=seed)
    samples = Samples(table.drop(columns="target"), table["target"].to_numpy(float))
    boundaries = [len(table) * 3 // 5, len(table) * 4 // 5]
    return [samples.take_rows(indices) for indices in np.split(np.arange(len(table)), boundaries)]


def fit_regressor(name: str, train: Samples, valid: Samples, max_rounds: int, **params: Any) -> Any:
    params |= {"n_estimators": max_rounds, "n_jobs": 1}
    if name == LIGHTGBM:
        return bp.ProperLGBMRegressor(**params).fit(*train, eval_set=[tuple(valid)])
    return bp.ProperXGBRegressor(enable_categorical=True, **params).fit(*train, eval_set=[tuple(valid)], verbose=False)


def fit_boostproper(name: str, train: Samples, valid: Samples, max_rounds: int, **params: Any) -> Predict:
    model = fit_regressor(name, train, valid, max_rounds, **params)

    def predict(X: pd.DataFrame) -> Prediction:
        forecast = model.predict_distribution(X)
        return Prediction(forecast.mean(), forecast.interval(0.9), forecast.crps)

    return predict


REGRESSORS: dict[str, FitFunction] = {
    XGBOOST: partial(fit_boostproper, XGBOOST),
    f"{XGBOOST}, calibrated": partial(fit_boostproper, XGBOOST, calibrate=True),
    LIGHTGBM: partial(fit_boostproper, LIGHTGBM),
}


def compute_validation_crps(fit: FitFunction, splits: list[list[Samples]], max_rounds: int) -> float:
    with warnings.catch_warnings(action="ignore"):
        scores = [fit(train, valid, max_rounds)(valid.X).compute_crps(valid.y).mean() for train, valid, _ in splits]
    return float(np.nan_to_num(np.mean(scores), nan=np.inf))


def run_model(fit: FitFunction, split: list[Samples], options: Options) -> dict[str, float]:
    train, valid, (X, y) = split
    with warnings.catch_warnings(action="ignore"):
        # A small fit keeps imports and compilation out of the timed one.
        fit(train.take_rows(np.arange(150)), valid, 2)(X[:5])
        start = time.perf_counter()
        predict = fit(train, valid, options.limit(MAX_ROUNDS, 3))
        seconds = time.perf_counter() - start
        mean, interval, compute_crps = predict(X)
        return {
            "crps": compute_crps(y).mean(),
            "coverage": np.mean((interval[:, 0] <= y) & (y <= interval[:, 1])),
            "rmse": np.sqrt(np.mean((mean - y) ** 2)),
            "seconds": seconds,
            "prediction_microseconds": options.time_function(partial(predict, X), 0.2) / len(y) * 1e6,
        }


def time_fits_to_crps(targets: dict[str, float], split: list[Samples], max_rounds: int) -> dict[str, float]:
    """Times a whole XGBoost fit with the fewest rounds that reach each target test CRPS, or returns infinity."""
    train, valid, (X, y) = split
    model = fit_regressor(XGBOOST, train, valid, max_rounds)
    round_counts = range(1, model.best_iteration + 2)

    def compute_crps(round_count: int) -> float:
        return model.predict_distribution(X, iteration_range=(0, round_count)).crps(y).mean()

    def time_fit(target: float) -> float:
        index = bisect_left(round_counts, True, key=lambda round_count: compute_crps(round_count) <= target)
        if index == len(round_counts):
            return np.inf
        start = time.perf_counter()
        fit_regressor(XGBOOST, train, valid, round_counts[index], early_stopping_rounds=0)
        return time.perf_counter() - start

    return {peer: time_fit(target) for peer, target in targets.items()}


def measure_distributions(options: Options) -> Records:
    """Test CRPS, coverage, RMSE and times, with one thread a fit.

    Datasets are subsampled to 40,000 rows. Those under 10,000 rows have three splits, and the others one. Each peer
    takes the family and setting with the best validation CRPS, which NGBoost selects on 10,000 rows. The regressors
    run at their defaults. The time to reach a peer's CRPS is measured for `ProperXGBRegressor` only. XGBoost's
    quantiles have a tree per level, which gives a lower CRPS than vector leaves.
    """
    max_rows = options.limit(MAX_ROWS, SMOKE_TEST_ROWS)
    max_rounds = options.limit(MAX_ROUNDS, 3)
    splits = {}
    selection_jobs = {}
    for name, table in load_numeric_datasets(options):
        seeds = range(options.limit(3 if len(table) < SMALL_ROWS else 1, 1))
        splits |= {(name, seed): split_table(table, seed, max_rows) for seed in seeds}
        for peer, fits in PEERS.items():
            row_count = min(SMALL_ROWS, max_rows) if peer == "NGBoost" else max_rows
            peer_splits = [split_table(table, seed, row_count) for seed in seeds]
            for setting, fit in fits.items() if len(fits) > 1 else ():
                selection_jobs[name, peer, setting] = partial(compute_validation_crps, fit, peer_splits, max_rounds)
    scores = options.run_jobs(selection_jobs)
    settings = {
        (name, peer): min((scores.get((name, peer, setting), 0), setting) for setting in fits)[1]
        for name, _ in splits
        for peer, fits in PEERS.items()
    }

    def get_fit(name: str, model: str) -> FitFunction:
        return REGRESSORS[model] if model in REGRESSORS else PEERS[model][settings[name, model]]

    models = [*REGRESSORS, *PEERS]
    results = options.run_jobs(
        {
            (name, model, seed): partial(run_model, get_fit(name, model), split, options)
            for (name, seed), split in splits.items()
            for model in reversed(models)  # The slowest fits start first.
        }
    )
    durations = options.run_jobs(
        {
            (name, seed): partial(
                time_fits_to_crps, {p: results[name, p, seed]["crps"] for p in PEERS}, split, max_rounds
            )
            for (name, seed), split in splits.items()
        }
    )
    for name in dict.fromkeys(name for name, _ in splits):
        dataset_seeds = [seed for dataset, seed in splits if dataset == name]
        for model in models:
            record = {"dataset": name, "model": model, "setting": settings.get((name, model))}
            record |= pd.DataFrame([results[name, model, seed] for seed in dataset_seeds]).mean().to_dict()
            if model in PEERS:
                ratios = [durations[name, s][model] / results[name, model, s]["seconds"] for s in dataset_seeds]
                record["time_to_crps_ratio"] = np.median(ratios)
            yield record


def summarize_distributions(records: pd.DataFrame) -> list[Table]:
    def average_over_datasets(column: str, is_relative: bool) -> pd.Series:
        values = pivot(records, "model", "dataset", column)
        return (values / values.loc[BASELINE] if is_relative else values).apply(compute_geometric_mean, axis=1)

    texts = [f"{record.crps:.4g}, {format_cell(record.seconds)}" for record in records.itertuples()]
    scores = pivot(records.assign(text=texts), "model", "dataset", "text")
    scores[f"CRPS, over {BASELINE}'s"] = average_over_datasets("crps", True).map("{:.3f}".format)
    scores[f"fit time, over {BASELINE}'s"] = average_over_datasets("seconds", True)
    coverage = pivot(records, "model", "dataset", "coverage").map(lambda fraction: f"{100 * fraction:.0f}")
    details = {
        "90% coverage, by dataset": coverage.agg(", ".join, axis=1),
        f"RMSE of the mean, over {BASELINE}'s": average_over_datasets("rmse", True).map("{:.3f}".format),
        "prediction, µs a row": average_over_datasets("prediction_microseconds", False),
        f"time of {XGBOOST} to its CRPS, over its fit time": average_over_datasets("time_to_crps_ratio", False),
    }
    return [
        Table("Test CRPS and seconds to fit, with geometric means over the datasets", scores),
        Table("Coverage, and other geometric means", pd.DataFrame(details)),
    ]
