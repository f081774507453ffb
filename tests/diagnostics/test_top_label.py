"""`reliability` with `top_label=True`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.isotonic import IsotonicRegression

import boostproper as bp
from tests.snapshots import load_snapshot


@pytest.mark.parametrize("class_count", [2, 26])
@pytest.mark.parametrize("label_type", ["index", "text", "soft"])
def test_curve_matches_isotonic_regression_of_accuracy(class_count, label_type, rng):
    p = rng.dirichlet(np.full(class_count, 0.2), 1000)
    indices = np.argmax(p + 0.3 * rng.gumbel(size=p.shape), axis=1)
    soft_labels = (np.eye(class_count)[indices] + p) / 2
    y = {"index": indices, "text": np.array(list("abcdefghijklmnopqrstuvwxyz"))[indices], "soft": soft_labels}
    accuracy = soft_labels[np.arange(1000), p.argmax(axis=1)] if label_type == "soft" else indices == p.argmax(axis=1)
    weight = rng.integers(0, 4, 1000)
    curve = bp.reliability(y[label_type], p, weight, top_label=True, n_resamples=0)
    reference = IsotonicRegression().fit(p.max(axis=1), accuracy, weight)
    assert_allclose(curve.observed, reference.predict(curve.forecast), atol=1e-9)


def test_one_column_is_the_probability_of_pos_label():
    curve = bp.reliability(["no", "yes", "no", "yes"], [0.9, 0.1, 0.25, 0.25], pos_label="no", top_label=True)
    assert_allclose([curve.forecast, curve.observed], [[0.75, 0.9], [0.5, 1]])


@pytest.mark.parametrize(
    ("y", "p", "accuracy"),
    [([0, 0, 0, 2], [0.4, 0.4, 0.2], 0.375), ([1, 1, 1, 2], [0.4, 0.4, 0.2], 0.375), ([1, 1, 1, 0], 0.5, 0.5)],
)
def test_tied_classes_share_the_prediction(y, p, accuracy):
    assert bp.reliability(y, [p] * 4, top_label=True).observed.tolist() == [accuracy]


def test_multi_label_input_is_refused():
    with pytest.raises(ValueError, match=r"each row of probabilities must sum to 1, got 1\.8"):
        bp.reliability([[1, 1, 0]], [[0.9, 0.8, 0.1]], top_label=True)


def test_axis_labels_name_the_quantities():
    ax = bp.reliability([0, 1], [0.3, 0.8], top_label=True).plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Probability of the predicted class", "Accuracy")


def test_curve_stored_without_top_label_plots():
    curve = pickle.loads(load_snapshot("0.2.0")["reliability"][1])
    assert "top_label" not in vars(curve)
    assert curve.plot().get_ylabel() == "Observed rate"
