"""Row sampling against the built-in objectives, and against the other ways to train on fewer rows."""

import importlib.util
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.candidates import TIMEOUT_MARK, TIMEOUT_NOTE, Candidate, FittedModel
from bench.data import BOOSTERS, Samples
from bench.large_data import TEST_ROWS, US_FLIGHTS_PATH, load_us_flights, make_synthetic_events
from bench.options import Options
from bench.shared_trees import TOLERANCE, find_seconds_to_loss
from bench.tables import Records, Table, format_cell, pivot
from bench.timing import IterationTimer
from boostproper.benchmarking.timing import iterate_round_robin
from boostproper.training.row_sampling.support import get_min_row_count
from boostproper.xgboost.backend import get_sketch_size

SEED = 0
ROUNDS = 200
EXTENSION_FACTOR = 1.5  # Of the round count, for a model that needs more rounds to reach the built-in's loss.
CHECKPOINTS = np.r_[1, 5:50:5, 50 : round(EXTENSION_FACTOR * ROUNDS) + 1 : 10]  # Round counts.
# The fits of a comparison are repeated until they have taken this long. It must be below the timeout of CatBoost, since
# the repetitions of a fit need equal round counts.
MIN_SECONDS = 2
WARM_UP_ROUNDS = 20
SMOKE_TEST_ROWS = 2000
SMOKE_TEST_ROUNDS = 4
RARE_EVENT_RATE = 0.02
MAX_DOWNSAMPLED_EVENT_RATE = 0.05
NEGATIVE_FRACTION = 0.1
SHAPE_TEST_ROWS = 200_000

BUILTIN = "built-in"
IMPORTANCE = '`row_sampling="importance"`'
DOWNSAMPLING = "downsampled negatives"
CATBOOST = "CatBoost"
PEERS = {
    "xgboost": {
        "gradient-based sampling": Candidate("xgboost", {"sampling_method": "gradient_based", "subsample": 0.2}),
        CATBOOST: Candidate(
            "catboost", {"boost_from_average": True, "leaf_estimation_iterations": 1, "max_ctr_complexity": 1}
        ),
    },
    "lightgbm": {
        "GOSS": Candidate("lightgbm", {"data_sample_strategy": "goss"}),
        "bagging": Candidate("lightgbm", {"bagging_fraction": 0.5, "bagging_freq": 5}),
    },
}
# The title of each comparison, and its booster and parameters. LightGBM's default learning rate is 0.1.
SETTINGS = {
    "LightGBM, 0.1": ("LightGBM", {"learning_rate": 0.1}),
    "XGBoost, 0.1": ("XGBoost", {"learning_rate": 0.1}),
    "XGBoost, default": ("XGBoost", {}),
}


class Shape(NamedTuple):
    row_count: int
    feature_count: int
    event_rate: float = RARE_EVENT_RATE
    round_count: int = ROUNDS


SHAPES = (
    Shape(100_000, 28),
    Shape(200_000, 200, round_count=100),
    Shape(1_000_000, 28),
    Shape(10_000_000, 6, round_count=100),
    Shape(100_000, 28, event_rate=0.5),  # Few rows and common events leave nothing to gain.
)


class Curve(NamedTuple):
    """`loss` and `seconds` have a value per round, and describe a fit that ends after that round."""

    loss: np.ndarray
    seconds: np.ndarray
    row_losses: np.ndarray  # Of each test row, under the whole model.
    has_timed_out: bool


def create_candidates(
    booster: str, params: dict[str, Any], thread_count: int, peers: Mapping[str, Candidate]
) -> dict[str, Candidate]:
    """Returns the built-in objective, row sampling and `peers`, all with `params` and `thread_count`."""
    importance = Candidate(booster, {"row_sampling": "importance", "random_state": SEED}, trees="per_class")
    return {
        model: replace(candidate, params=candidate.params | params, thread_count=thread_count)
        for model, candidate in {BUILTIN: Candidate(booster), IMPORTANCE: importance, **peers}.items()
    }


def fit_downsampled(candidate: Candidate, train: Samples, timer: IterationTimer, round_count: int) -> FittedModel:
    """Fits all events and `NEGATIVE_FRACTION` of the other rows, and corrects the prior in `predict_margins`."""
    is_sampled = np.random.default_rng(SEED).random(len(train.y), np.float32) < NEGATIVE_FRACTION
    fitted = candidate.fit(train.take_rows(np.flatnonzero(is_sampled | (train.y == 1))), None, timer, round_count)

    def predict_margins(X: Any, start: int, stop: int) -> np.ndarray:
        return fitted.predict_margins(X, start, stop) + (0 if start else np.log(NEGATIVE_FRACTION))

    return fitted._replace(predict_margins=predict_margins)


def time_fit(model: str, candidate: Candidate, train: Samples, round_count: int) -> tuple[FittedModel, np.ndarray]:
    """Returns the model, and the seconds until the end of each round plus all the seconds after the last one."""
    timer = IterationTimer()
    if model == DOWNSAMPLING:
        fitted = fit_downsampled(candidate, train, timer, round_count)
    else:
        # The baselines get the shortcut with which the estimator bins, since it does not depend on sampling.
        candidate = replace(candidate, sketch_size=get_sketch_size(*train.X.shape))
        fitted = candidate.fit(train, None, timer, round_count)
    timer.stop()
    if len(timer.timestamps) != round_count and not fitted.has_timed_out:
        raise RuntimeError(f"{model} in {candidate.library} ran {len(timer.timestamps)} rounds, expected {round_count}")
    return fitted, np.add(timer.timestamps, timer.total_seconds - timer.timestamps[-1])


def compute_curve(fitted: FittedModel, seconds: np.ndarray, test: Samples) -> Curve:
    """Scores the test rows at the checkpoints, and interpolates the loss linearly between them."""
    checkpoints = np.unique(CHECKPOINTS.clip(max=fitted.get_round_count()))
    signs = 1 - 2 * test.y
    losses = []
    for margin in fitted.iterate_margins(test.X, checkpoints):
        row_losses = np.logaddexp(0, signs * margin)
        losses.append(row_losses.mean())
    loss = np.interp(np.arange(len(seconds)) + 1, checkpoints, losses)
    return Curve(loss, seconds, row_losses, fitted.has_timed_out)


def needs_more_rounds(loss: np.ndarray, target_loss: float) -> bool:
    """Tells if `loss` misses `target_loss`, and the slope of its last quarter would reach it in an extended fit."""
    step_count = max(len(loss) // 4, 1)
    slope = (loss[-1] - loss[-1 - step_count]) / step_count
    return bool(loss[-1] + slope * (EXTENSION_FACTOR - 1) * len(loss) <= target_loss < loss.min())


def measure_curves(
    candidates: Mapping[str, Candidate], train: Samples, test: Samples, round_count: int, options: Options
) -> dict[str, Curve]:
    """Times the fits in rotating order, and scores them once all have finished."""
    warm_up_rows = train.take_rows(np.arange(min(len(train.y), get_min_row_count(train.X.shape[1]))))
    for model in candidates.keys() & {IMPORTANCE, CATBOOST}:  # Keeps compilation and imports out of the timed fits.
        time_fit(model, candidates[model], warm_up_rows, min(round_count, WARM_UP_ROUNDS) if model == IMPORTANCE else 1)
    fitted_models = {}
    durations = defaultdict(list)
    for model in iterate_round_robin(list(candidates), 1, options.limit(MIN_SECONDS, 0)):
        fitted_models[model], seconds = time_fit(model, candidates[model], train, round_count)
        durations[model].append(seconds)
    return {
        model: compute_curve(fitted, np.median(durations[model], axis=0), test)
        for model, fitted in fitted_models.items()
    }


def compare_candidates(
    candidates: Mapping[str, Candidate], train: Samples, test: Samples, round_count: int, options: Options
) -> Records:
    """Yields a record for each candidate, with its ratios to the built-in objective."""
    round_count = options.limit(round_count, SMOKE_TEST_ROUNDS)
    curves = measure_curves(candidates, train, test, round_count, options)
    baseline = curves[BUILTIN]
    target_loss = TOLERANCE * baseline.loss.min()
    baseline_seconds = find_seconds_to_loss(baseline.loss, baseline.seconds, target_loss)
    for model, curve in curves.items():
        longest = curve
        if not curve.has_timed_out and needs_more_rounds(curve.loss, target_loss):
            longest = compute_curve(
                *time_fit(model, candidates[model], train, round(EXTENSION_FACTOR * round_count)), test
            )
        seconds_to_loss = find_seconds_to_loss(longest.loss, longest.seconds, target_loss)
        differences = curve.row_losses - baseline.row_losses
        yield {
            "model": model,
            "row_count": len(train.y),
            "feature_count": train.X.shape[1],
            "event_rate": train.y.mean(),
            "thread_count": candidates[model].thread_count,
            "round_count": len(curve.loss),
            "time_ratio": seconds_to_loss / baseline_seconds,
            "fit_time_ratio": curve.seconds[-1] / baseline.seconds[-1],
            "loss_ratio": curve.loss[-1] / baseline.loss[-1],
            "loss_ratio_standard_error": differences.std() / np.sqrt(len(differences)) / baseline.loss[-1],
            "log_loss": curve.loss[-1],
            "best_log_loss": curve.loss.min(),
            "rounds_to_loss": np.argmax(longest.loss <= target_loss) + 1 if np.isfinite(seconds_to_loss) else np.inf,
            "seconds_to_loss": seconds_to_loss,
            "seconds": curve.seconds[-1],
            "has_timed_out": longest.has_timed_out,
        }


def load_large_datasets(options: Options) -> Iterator[tuple[str, Samples, Samples]]:
    """Yields a name, training rows and test rows. It omits us_flights if the data directory lacks that file."""
    test_row_count = options.limit(TEST_ROWS, SMOKE_TEST_ROWS)
    if (directory := options.data_directory) and (directory / US_FLIGHTS_PATH).exists():
        row_count = options.limit(1_600_000, SMOKE_TEST_ROWS)
        for delay_threshold in (120, 15):
            yield "us_flights", *load_us_flights(directory, delay_threshold, SEED, row_count, test_row_count)
    row_count = options.limit(1_000_000, SMOKE_TEST_ROWS)
    for event_rate in (RARE_EVENT_RATE, 0.5):
        yield "synthetic", *make_synthetic_events(row_count, 28, event_rate, SEED, test_row_count)


def measure_row_sampling(options: Options) -> Records:
    """Time to within 0.5% of the built-in's best test log loss, and the loss after 200 rounds, over the built-in's.

    Times start from arrays or DataFrames, and include binning and finalizing the model, but not compilation. No fit has
    an evaluation set. A model that misses the loss is fitted again with 300 rounds, if the slope of its last 50 rounds
    would reach it by then. CatBoost is compared with XGBoost's built-in objective, and has a timeout of 15 s.
    """
    for name, train, test in load_large_datasets(options):
        for setting, (booster, params) in SETTINGS.items():
            library = BOOSTERS[booster]
            description = {"dataset": f"{name}, {train.y.mean():.1%} events", "setting": setting}
            is_rare = train.y.mean() < MAX_DOWNSAMPLED_EVENT_RATE
            peers = ({DOWNSAMPLING: Candidate(library)} if is_rare else {}) | PEERS[library]
            is_catboost_missing = CATBOOST in peers and not importlib.util.find_spec("catboost")
            if is_catboost_missing:
                del peers[CATBOOST]
            candidates = create_candidates(library, params, options.thread_count, peers)
            for record in compare_candidates(candidates, train, test, ROUNDS, options):
                yield description | record
            if is_catboost_missing:
                yield description | {"model": CATBOOST}


def summarize_row_sampling(records: pd.DataFrame) -> list[Table]:
    def format_result(record: Any) -> str:
        if pd.isna(record.loss_ratio):
            return "not installed"
        if record.model == BUILTIN:
            return f"{record.seconds_to_loss:.1f} s, {record.log_loss:.4f}"
        time = "" if record.has_timed_out and np.isinf(record.time_ratio) else f"{format_cell(record.time_ratio)}, "
        return f"{time}{record.loss_ratio:.3f}{TIMEOUT_MARK * record.has_timed_out}"

    records = records.assign(text=list(map(format_result, records.itertuples())))
    cells = pivot(records, ["setting", "model"], "dataset", "text").loc[records["setting"].unique()]
    standard_error = records.loc[records["model"] == IMPORTANCE, "loss_ratio_standard_error"].max()
    caption = (
        "Time to within 0.5% of the built-in's best test log loss, and final test log loss, both over the built-in's, "
        f"with `n_jobs={records['thread_count'].max():.0f}`. The built-in's rows have its own time and loss. The loss "
        f"ratios of {IMPORTANCE} have standard errors of at most {standard_error:.4f}, and {TIMEOUT_NOTE}"
    )
    return [Table(caption, cells.rename_axis(["booster, learning rate", "model"]))]


def measure_shapes(options: Options) -> Records:
    """Row sampling over the built-in objective on synthetic data of several shapes, on one thread and on two.

    The method is that of `row_sampling`, with a learning rate of 0.1 and 200,000 test rows. The slowest shapes train
    for 100 rounds. The last shape has few rows and common events, so it shows the cost where sampling cannot help.
    """
    test_row_count = options.limit(SHAPE_TEST_ROWS, SMOKE_TEST_ROWS)
    for shape in SHAPES:
        row_count = options.limit(shape.row_count, SMOKE_TEST_ROWS)
        train, test = make_synthetic_events(row_count, shape.feature_count, shape.event_rate, SEED, test_row_count)
        for thread_count in range(1, min(options.thread_count, 2) + 1):
            for booster, library in BOOSTERS.items():
                candidates = create_candidates(library, {"learning_rate": 0.1}, thread_count, {})
                for record in compare_candidates(candidates, train, test, shape.round_count, options):
                    yield {"booster": booster} | record


def summarize_shapes(records: pd.DataFrame) -> list[Table]:
    records = records[records["model"] == IMPORTANCE]
    index = {
        "rows": records["row_count"].map("{:,}".format),
        "features": records["feature_count"],
        "events": records["event_rate"].map("{:.0%}".format),
        "rounds": records["round_count"],
        "threads": records["thread_count"],
    }
    values = {
        "time to the loss": records["time_ratio"],
        "whole fit": records["fit_time_ratio"],
        "loss": records["loss_ratio"].map("{:.3f}".format),
    }
    tables = []
    for booster, cells in pd.DataFrame(index | values).groupby(records["booster"], sort=False):
        tables.append(Table(f"Row sampling in {booster}, over its built-in objective", cells.set_index(list(index))))
    return tables
