"""Binary datasets with millions of rows. Each function returns the training rows and the test rows."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from bench.data import Samples

US_FLIGHTS_PATH = Path("large", "us_flights.parquet")  # Relative to the data directory.
TEST_ROWS = 400_000
MIN_FEATURES = 6
MAX_INFORMATIVE_FEATURES = 20
SIGNAL_STANDARD_DEVIATION = 1.5
CALIBRATION_ROWS = 100_000


def load_us_flights(
    data_directory: Path, delay_threshold: int, seed: int, row_count: int = 1_600_000, test_row_count: int = TEST_ROWS
) -> tuple[Samples, Samples]:
    """Draws disjoint rows in random order. An event is a delay of more than `delay_threshold` minutes.

    The features are four float32 columns, and the categorical columns `origin` and `destination`.
    """
    table = pd.read_parquet(data_directory / US_FLIGHTS_PATH)
    if row_count + test_row_count > len(table):
        raise ValueError(f"row_count + test_row_count must be at most {len(table)}, got {row_count + test_row_count}")
    y = (table.pop("delay") > delay_threshold).to_numpy(int)
    samples = Samples(table.astype(dict.fromkeys(table.select_dtypes("number"), np.float32)), y)
    order = np.random.default_rng(seed).permutation(len(y))
    return samples.take_rows(order[test_row_count:][:row_count]), samples.take_rows(order[:test_row_count])


def make_synthetic_events(
    row_count: int, feature_count: int, event_rate: float, seed: int, test_row_count: int = TEST_ROWS
) -> tuple[Samples, Samples]:
    """Draws standard normal float32 features, and labels whose log odds are a nonlinear function of them.

    `seed` selects the rows. The function depends only on `feature_count` and `event_rate`.
    """
    if feature_count < MIN_FEATURES:
        raise ValueError(f"feature_count must be at least {MIN_FEATURES}, got {feature_count}")
    shape = (CALIBRATION_ROWS, min(feature_count, MAX_INFORMATIVE_FEATURES))
    signal = _compute_signal(np.random.default_rng(0).standard_normal(shape))
    scale = SIGNAL_STANDARD_DEVIATION / signal.std()
    intercept = brentq(lambda value: expit(scale * signal + value).mean() - event_rate, -30, 30)

    def draw_samples(count: int, rng: np.random.Generator) -> Samples:
        X = rng.standard_normal((count, feature_count), np.float32)
        return Samples(X, (rng.random(count) < expit(scale * _compute_signal(X) + intercept)).astype(int))

    train_rng, test_rng = np.random.default_rng(seed).spawn(2)
    return draw_samples(row_count, train_rng), draw_samples(test_row_count, test_rng)


def _compute_signal(X: np.ndarray) -> np.ndarray:
    """The first six features have strong effects, those up to the 20th have weaker ones, and the others are noise."""
    x = X.T
    signal = x[0] + np.sin(2 * x[1]) + 0.7 * x[2] * np.tanh(x[3]) + np.abs(x[4]) + (x[5] > 0.5) * np.tanh(2 * x[0])
    for index in range(MIN_FEATURES, min(len(x), MAX_INFORMATIVE_FEATURES)):
        effect = np.tanh(x[index]) * np.sign(x[index % MIN_FEATURES]) if index % 2 else np.sin(1.5 * x[index])
        signal += 4 / index * effect
    return signal
