"""Memory that training allocates and retains."""

import gc
import tracemalloc
import weakref

import numpy as np

from boostproper.tasks.targets import Targets
from tests.boosters import LightGBM
from tests.problems import make_classification_data


def test_fit_keeps_no_reference_to_its_labels(backend, monkeypatch):
    references = []
    initialize = Targets.__init__

    def record_labels(targets, *arguments):
        initialize(targets, *arguments)
        references.append(weakref.ref(targets.label))

    monkeypatch.setattr(Targets, "__init__", record_labels)
    dataset = backend.create_dataset(*make_classification_data())
    valid = backend.create_dataset(*make_classification_data(seed=1))
    model = backend.train({}, dataset, 2, rule="power(3)", valid=valid, calibrate=True)
    del dataset, valid
    gc.collect()
    assert backend.count_rounds(model) == 2
    assert len(references) >= 2
    assert [reference() for reference in references if reference() is not None] == []


def test_lightgbm_round_allocates_no_per_row_array():
    X, y = make_classification_data(200_000)
    peaks = []

    def record_peak(env):
        peaks.append(np.subtract(*tracemalloc.get_traced_memory()[::-1]))
        tracemalloc.reset_peak()

    backend = LightGBM()

    def train_model(round_count, callbacks):
        dataset = backend.create_dataset(X, y)
        valid = backend.create_dataset(*make_classification_data(len(y), seed=1))
        backend.train({}, dataset, round_count, rule="brier", valid=valid, calibrate=True, callbacks=callbacks)

    train_model(1, [])  # Compiles the kernels.
    tracemalloc.start()
    try:
        train_model(5, [record_peak])
    finally:
        tracemalloc.stop()
    assert max(peaks[1:]) < len(y) / 4
