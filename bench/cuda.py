"""XGBoost on a GPU: the CUDA backend against the built-in objectives, XGBoost's projection and a CuPy objective."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import xgboost as xgb

import boostproper as bp
from bench.data import Samples
from bench.large_data import US_FLIGHTS_PATH
from bench.options import Options
from bench.shared_trees import TOLERANCE, find_seconds_to_loss
from bench.tables import Records, Table, pivot
from boostproper.benchmarking.cupy_baseline import CupyLogLoss
from boostproper.benchmarking.timing import iterate_round_robin
from boostproper.cuda.device import DISABLING_VARIABLE, Device
from boostproper.cuda.discovery import open_backend
from boostproper.tasks import get_task
from boostproper.tasks.targets import Targets

FEATURE_COUNT = 50
LATENT_COUNT = 8
TEST_ROWS = 200_000
SMOKE_TEST_ROWS = 40
SMOKE_TEST_SHAPES = [(SMOKE_TEST_ROWS, 2), (SMOKE_TEST_ROWS, 3)]
ROUND_SHAPES = [(rows, classes) for classes in (2, 10, 100) for rows in (1_000_000, 10_000_000)]
LOSS_SHAPES = [(1_000_000, 10), (10_000_000, 10), (1_000_000, 100)]
MAX_HOST_MARGINS = 100_000_000  # A round that copies more margins through the host takes several seconds.
SKIPPED_ROUNDS = 2  # They upload the data, and allocate.
MAX_ROUNDS = 100
MAX_TREES = 4000

BUILTIN = "built-in"
PROJECTION = "XGBoost's projection"
CUPY = "CuPy objective"
ESTIMATOR = "estimator"
SHARED = "shared, estimator"
ORDERED = "ordered, estimator"

type Fit = Callable[[int, list[xgb.callback.TrainingCallback]], object]  # (round count, callbacks)


class RoundRecorder(xgb.callback.TrainingCallback):
    """Records the time and the last loss after each round. It stops at `target_loss`, or after `timeout` seconds."""

    def __init__(self, device: Device, target_loss: float = 0.0, timeout: float = np.inf) -> None:
        self.device, self.target_loss, self.timeout = device, target_loss, timeout
        self.seconds: list[float] = []
        self.losses: list[float] = []
        self.start = time.perf_counter()

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.device.synchronize()
        self.seconds.append(time.perf_counter() - self.start)
        self.losses += [log["mlogloss"][-1] for log in evals_log.values()]
        return bool(self.losses) and (self.losses[-1] <= self.target_loss or self.seconds[-1] > self.timeout)


def open_device() -> Device:
    if (backend := open_backend("cuda")) is None:
        raise RuntimeError("this section needs a GPU, and the extra boostproper[cuda]")
    return backend.device


def make_synthetic_classes(device: Device, row_count: int, class_count: int) -> Samples:
    """Draws CuPy arrays. Each class's margin is a random mixture of eight nonlinear functions of 16 of the features."""
    cupy = device.cupy
    rng = cupy.random.default_rng(0)
    X = rng.standard_normal((row_count, FEATURE_COUNT), dtype=np.float32)
    first, second = X[:, :LATENT_COUNT], X[:, LATENT_COUNT : 2 * LATENT_COUNT]
    latent = np.tanh(first + 0.5 * first * second) + 0.5 * np.sin(2 * second)
    mixture = cupy.asarray(np.random.default_rng(0).normal(0, 0.7, (LATENT_COUNT, class_count)), np.float32)
    margin = sum(latent[:, index, None] * mixture[index] for index in range(LATENT_COUNT))  # `@` would need cuBLAS.
    margin -= np.log(rng.standard_exponential(margin.shape, dtype=np.float32) + 1e-30)  # Its maximum samples a softmax.
    return Samples(X, margin.argmax(axis=1))


def iterate_datasets(device: Device, options: Options) -> Iterator[tuple[str, Samples]]:
    for row_count, class_count in LOSS_SHAPES[: options.limit(len(LOSS_SHAPES), 1)]:
        row_count = options.limit(row_count + TEST_ROWS, SMOKE_TEST_ROWS)
        yield "synthetic", make_synthetic_classes(device, row_count, options.limit(class_count, 3))
    if options.data_directory and not options.is_smoke_test and (options.data_directory / US_FLIGHTS_PATH).exists():
        table = pd.read_parquet(options.data_directory / US_FLIGHTS_PATH).sample(frac=1, random_state=0)
        yield "us_flights, delay", Samples(table.drop(columns="delay"), pd.qcut(table["delay"], 10, False).to_numpy())
        table = table[table["destination"].isin(table["destination"].value_counts().index[:30])]
        yield "us_flights, destination", Samples(table.drop(columns="destination"), table["destination"].factorize()[0])


def get_projection_params(class_count: int, output_count: int = 1) -> dict[str, Any]:
    return {"multi_strategy": "multi_output_tree", "multi_projection_ratio": (output_count + 0.5) / class_count}


def fit_estimator(estimator_type: type, params: dict[str, Any], train: Samples, **options: Any) -> Fit:
    return lambda round_count, callbacks: estimator_type(
        device="cuda", n_estimators=round_count, callbacks=callbacks, enable_categorical=True, **params
    ).fit(*train, verbose=False, **options)


def keep_on_host(fit: Fit) -> Fit:
    return mock.patch.dict(os.environ, {DISABLING_VARIABLE: "1"})(lambda *arguments: fit(*arguments))


def create_round_fits(device: Device, train: Samples, class_count: int) -> dict[str, Fit]:
    matrix = xgb.QuantileDMatrix(*train)
    objective = bp.xgboost.objective("log")
    params = objective.params(matrix, num_class=class_count if class_count > 2 else None) | {"device": "cuda"}

    def call_train(function: Callable[..., object], extra_params: dict[str, Any] | None = None, **options: Any) -> Fit:
        all_params = params | (extra_params or {})
        return lambda round_count, callbacks: function(all_params, matrix, round_count, callbacks=callbacks, **options)

    fits = {BUILTIN: call_train(xgb.train), ESTIMATOR: fit_estimator(bp.ProperXGBClassifier, {}, train)}
    if len(train.y) * class_count <= MAX_HOST_MARGINS:
        targets = Targets(train.y, None, get_task(class_count if class_count > 2 else 1))
        fits |= {
            "`train`": call_train(bp.xgboost.train),
            "standalone objective": call_train(xgb.train, obj=objective),
            "`train`, host path": keep_on_host(call_train(bp.xgboost.train)),
            CUPY: call_train(xgb.train, obj=CupyLogLoss(device, targets, 1 + (class_count > 2)).compute_gradients),
        }
    if class_count > 2:
        fits |= {
            SHARED: fit_estimator(bp.ProperXGBClassifier, {"trees": "shared"}, train),
            ORDERED: fit_estimator(bp.ProperXGBClassifier, {"trees": "ordered"}, train),
            "shared, `train`": call_train(bp.xgboost.train, trees="shared"),
            "shared, host path": keep_on_host(call_train(bp.xgboost.train, trees="shared")),
            PROJECTION: call_train(xgb.train, get_projection_params(class_count)),
        }
    return fits


def measure_rounds(options: Options) -> Records:
    """The median time of a round on a GPU, from interleaved fits of log loss on 50 features without evaluation sets."""
    device = open_device()
    for row_count, class_count in SMOKE_TEST_SHAPES if options.is_smoke_test else ROUND_SHAPES:
        fits = create_round_fits(device, make_synthetic_classes(device, row_count, class_count), class_count)
        round_count = SKIPPED_ROUNDS + options.limit({2: 20, 10: 5}.get(class_count, 3), 1)
        repetition_count = options.limit(1 if row_count * class_count >= MAX_HOST_MARGINS else 3, 1)
        durations = defaultdict(list)
        for model in iterate_round_robin(list(fits), repetition_count, 0):
            fits[model](round_count, [recorder := RoundRecorder(device)])
            durations[model] += np.diff(recorder.seconds[SKIPPED_ROUNDS - 1 :]).tolist()
        for model, seconds in durations.items():
            shape = {"rows": row_count, "classes": class_count}
            yield {"gpu": device.name, **shape, "model": model, "seconds": np.median(seconds)}


def measure_time_to_loss(options: Options) -> Records:
    """The time of a whole estimator's fit on a GPU, until its test loss is within 0.5% of the built-in's lowest."""
    device = open_device()
    for name, samples in iterate_datasets(device, options):
        test_count = options.limit(TEST_ROWS, SMOKE_TEST_ROWS // 2)
        test, train = samples.take_rows(slice(test_count)), samples.take_rows(slice(test_count, None))
        class_count = int(float(samples.y.max())) + 1
        create_fit = partial(fit_estimator, train=train, eval_set=[tuple(test)])
        fits = {
            BUILTIN: create_fit(xgb.XGBClassifier, {}),
            SHARED: create_fit(bp.ProperXGBClassifier, {"trees": "shared"}),
            **{
                f"{PROJECTION}, {count}": create_fit(xgb.XGBClassifier, get_projection_params(class_count, count))
                for count in (1, 2)
            },
        }
        target_loss, timeout = 0.0, np.inf
        for model, fit in fits.items():
            fit(2, [])  # Compiles the kernels.
            recorder = RoundRecorder(device, target_loss, timeout)
            round_count = min(MAX_ROUNDS, MAX_TREES // class_count) if model == BUILTIN else MAX_TREES
            fit(options.limit(round_count, 2), [recorder])
            final_seconds = time.perf_counter() - recorder.start - recorder.seconds[-1]
            losses, seconds = np.array(recorder.losses), np.add(recorder.seconds, final_seconds)
            if model == BUILTIN:
                target_loss = TOLERANCE * losses.min()
                timeout = find_seconds_to_loss(losses, seconds, target_loss)
            yield {
                **{"gpu": device.name, "dataset": name, "rows": len(train.y), "classes": class_count, "model": model},
                "seconds": find_seconds_to_loss(losses, seconds, target_loss),
                "rounds": int(np.argmax(losses <= target_loss)) + 1 if losses.min() <= target_loss else len(losses),
                "loss_ratio": losses.min() * TOLERANCE / target_loss,
            }


def summarize_rounds(records: pd.DataFrame) -> list[Table]:
    shapes = [f"{rows / 1e6:g}M × {classes}" for rows, classes in zip(records["rows"], records["classes"], strict=True)]
    seconds = pivot(records.assign(shape=shapes), "model", "shape", "seconds")
    cells = (seconds / seconds.loc[BUILTIN]).map(lambda ratio: f"{ratio:.3f}" if ratio < 0.1 else ratio).drop(BUILTIN)
    cells.loc[f"{BUILTIN}, ms"] = 1000 * seconds.loc[BUILTIN]
    return [Table(f"A round's time over the built-in objective's, by rows × classes, on an {records['gpu'][0]}", cells)]


def summarize_time_to_loss(records: pd.DataFrame) -> list[Table]:
    records = records.assign(rows=records["rows"].map("{:,}".format))
    seconds = pivot(records, ["dataset", "rows", "classes"], "model", "seconds")
    ratios = seconds.div(seconds[BUILTIN], axis=0)
    cells = pd.DataFrame({f"{BUILTIN}, s": seconds[BUILTIN], "shared trees": ratios[SHARED]})
    cells[PROJECTION] = ratios.filter(like=PROJECTION).min(axis=1)
    return [Table(f"Time to the built-in objective's loss, over its own, on an {records['gpu'][0]}", cells)]
