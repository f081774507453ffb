"""The datasets and loss curves of the row sampling sections in bench/."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from bench.candidates import Candidate
from bench.large_data import US_FLIGHTS_PATH, load_us_flights, make_synthetic_events
from bench.row_sampling import (
    BUILTIN,
    DOWNSAMPLING,
    IMPORTANCE,
    compute_curve,
    create_candidates,
    needs_more_rounds,
    time_fit,
)

LIBRARIES = pytest.mark.parametrize("library", ["xgboost", "lightgbm"])


@pytest.mark.parametrize(("feature_count", "event_rate"), [(6, 0.02), (28, 0.5)])
def test_synthetic_events_have_the_requested_rate(feature_count, event_rate):
    train, test = make_synthetic_events(50_000, feature_count, event_rate, 0, 10)
    assert (train.X.shape, train.X.dtype) == ((50_000, feature_count), np.float32)
    assert train.y.mean() == pytest.approx(event_rate, rel=0.1)
    assert not np.array_equal(train.X[:10], test.X)


def test_us_flights_splits_are_disjoint_and_exclude_the_delay(tmp_path):
    (tmp_path / US_FLIGHTS_PATH).parent.mkdir()
    table = pd.DataFrame({"distance": range(100), "origin": pd.Categorical(["a", "b"] * 50), "delay": range(100)})
    table.to_parquet(tmp_path / US_FLIGHTS_PATH)
    train, test = load_us_flights(tmp_path, 15, 0, 70, 30)
    assert sorted([*train.X["distance"], *test.X["distance"]]) == list(range(100))
    assert train.X.dtypes.astype(str).to_dict() == {"distance": "float32", "origin": "category"}
    assert np.array_equal(train.y, train.X["distance"] > 15)
    with pytest.raises(ValueError, match="at most 100, got 101"):
        load_us_flights(tmp_path, 15, 0, 71, 30)


@LIBRARIES
@pytest.mark.parametrize("model", [BUILTIN, IMPORTANCE])
def test_curve_matches_the_loss_of_shorter_fits(library, model):
    train, test = make_synthetic_events(2000, 6, 0.2, 0, 500)
    candidate = create_candidates(library, {}, 1, {})[model]
    curve = compute_curve(*time_fit(model, candidate, train, 12), test)
    for round_count in (5, 12):
        fitted, _ = time_fit(model, candidate, train, round_count)
        expected = log_loss(test.y, fitted.predict_probabilities(test.X))
        assert curve.loss[round_count - 1] == pytest.approx(expected, rel=1e-5)


@LIBRARIES
def test_downsampling_corrects_the_prior(library):
    train, test = make_synthetic_events(20_000, 6, 0.02, 0, 20_000)
    candidate = Candidate(library, {"learning_rate": 0.1, "max_depth": 3})
    actual, expected = (
        compute_curve(*time_fit(model, candidate, train, 20), test).loss[-1] for model in (DOWNSAMPLING, BUILTIN)
    )
    assert actual == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("target_loss", "expected"), [(1.0, False), (0.6, True), (0.4, False)])
def test_fit_is_extended_only_if_its_slope_reaches_the_target(target_loss, expected):
    assert needs_more_rounds(np.linspace(2, 1, 200), target_loss) == expected
