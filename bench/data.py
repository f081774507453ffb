"""The datasets of the benchmarks, and their splits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from scipy.special import expit
from sklearn.model_selection import train_test_split

from bench.options import Options
from boostproper.datasets.rebuild import all_flights

BOOSTERS = {"XGBoost": "xgboost", "LightGBM": "lightgbm"}  # The display name, and the module of boostproper.
MIN_CLASS_ROWS = 15  # A subsample keeps this many rows of a rare class, so that every fold has some.
SMOKE_TEST_ROWS = 300
ORDERED_DATASETS = ("wine_quality", "clarity")


class Samples(NamedTuple):
    X: pd.DataFrame | np.ndarray
    y: np.ndarray

    @property
    def kind(self) -> str:
        return "multi-label" if self.y.ndim == 2 else "binary" if self.y.max() == 1 else "multiclass"

    @property
    def class_count(self) -> int:
        """The number of classes, or of labels for a multi-label target."""
        return self.y.shape[1] if self.y.ndim == 2 else int(self.y.max()) + 1

    def take_rows(self, indices: np.ndarray) -> Samples:
        return Samples(getattr(self.X, "iloc", self.X)[indices], self.y[indices])

    def split(self, test_fraction: float, seed: int) -> tuple[Samples, Samples]:
        """Splits at random, stratified by class unless the target is multi-label."""
        strata = self.y if self.y.ndim == 1 else None
        indices = np.arange(len(self.y))
        train, test = train_test_split(indices, test_size=test_fraction, stratify=strata, random_state=seed)
        return self.take_rows(train), self.take_rows(test)

    def split_train_valid_test(self, seed: int) -> tuple[Samples, Samples, Samples]:
        """Splits into 60% training, 20% validation and 20% test rows."""
        remainder, test = self.split(0.2, seed)
        return *remainder.split(0.25, seed), test

    def subsample(self, max_rows: int) -> Samples:
        """Draws about `max_rows` rows, stratified by class, with at least `MIN_CLASS_ROWS` of each."""
        if len(self.y) <= max_rows:
            return self
        order = np.random.default_rng(0).permutation(len(self.y))
        if self.y.ndim == 2:
            return self.take_rows(order[:max_rows])
        labels = pd.Series(self.y[order])
        quotas = np.maximum(np.round(np.bincount(self.y) * max_rows / len(self.y)), MIN_CLASS_ROWS)
        return self.take_rows(order[labels.groupby(labels).cumcount().to_numpy() < quotas[labels]])


def load_datasets(options: Options, *kinds: str) -> Iterator[tuple[str, Samples]]:
    """Yields the classification datasets of the given kinds, by name."""
    for name, samples in _read_datasets(options):
        if samples.kind in kinds:
            yield name, samples.subsample(options.limit(len(samples.y), SMOKE_TEST_ROWS))


def _read_datasets(options: Options) -> Iterator[tuple[str, Samples]]:
    """The labels are the column `target` or, in the subdirectory `multilabel`, `target_0`, `target_1` and so on."""
    if (directory := options.data_directory) is None:
        flights = all_flights()
        yield "flights", Samples(flights.drop(columns="late"), flights["late"].to_numpy())
        yield "synthetic", make_synthetic_data(5000, 8)
        return
    for path in [*sorted(directory.glob("*.parquet")), *sorted(directory.glob("multilabel/*.parquet"))]:
        table = pd.read_parquet(path)
        labels = table.filter(regex=r"^target(_\d+)?$")
        y = labels.to_numpy() if labels.shape[1] > 1 else np.unique(labels["target"], return_inverse=True)[1]
        yield path.stem, Samples(table.drop(columns=labels.columns), y)


def make_synthetic_data(row_count: int, class_count: int = 2, feature_count: int = 20) -> Samples:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, feature_count), np.float32)
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) / 2 - 1
    latent = expit(signal + rng.logistic(size=row_count))
    return Samples(pd.DataFrame(X).add_prefix("x"), np.minimum(latent * class_count, class_count - 1).astype(int))


def create_native_dataset(booster: str, samples: Samples, **options: Any) -> xgb.DMatrix | lgb.Dataset:
    """`options` are passed to `lightgbm.Dataset` only."""
    if booster == "xgboost":
        return xgb.DMatrix(*samples, enable_categorical=True)
    return lgb.Dataset(*samples, params={"verbosity": -1}, **options).construct()


def get_builtin_params(booster: str, samples: Samples, thread_count: int) -> dict[str, Any]:
    """Returns the parameters of the booster's built-in objective for this target."""
    params: dict[str, Any] = {"n_jobs": thread_count} | ({"verbosity": -1} if booster == "lightgbm" else {})
    if samples.kind != "multiclass":
        return params | {"objective": "binary:logistic" if booster == "xgboost" else "binary"}
    objective = "multi:softprob" if booster == "xgboost" else "multiclass"
    return params | {"objective": objective, "num_class": samples.class_count}
