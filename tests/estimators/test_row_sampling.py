"""The `row_sampling` parameter of the estimators."""

import pickle

import pytest
from sklearn.base import clone

from tests.problems import make_classification_data
from tests.recording import record_training_configs
from tests.snapshots import load_snapshot

X, Y = make_classification_data(2000)
ESTIMATOR_KINDS = pytest.mark.parametrize("kind", ["classifier", "regressor"])


def create_estimator(backend, kind, **params):
    return getattr(backend, f"create_{kind}")(n_estimators=2, **params)


@ESTIMATOR_KINDS
@pytest.mark.parametrize("row_sampling", [None, "importance"])
def test_row_sampling_reaches_every_fold_of_a_clone(backend, monkeypatch, kind, row_sampling):
    configs = record_training_configs(monkeypatch)
    clone(create_estimator(backend, kind, row_sampling=row_sampling, cv=2)).fit(X, Y)
    assert {config.samples_rows for config in configs} == {row_sampling is not None}
    assert all("row_sampling" not in config.params for config in configs)


@ESTIMATOR_KINDS
def test_invalid_row_sampling_raises_in_fit(backend, kind):
    estimator = create_estimator(backend, kind, row_sampling=True)
    with pytest.raises(ValueError, match='row_sampling must be None or "importance", got True'):
        estimator.fit(X, Y)


@ESTIMATOR_KINDS
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_stored_estimator_gains_row_sampling(backend, monkeypatch, kind):
    configs = record_training_configs(monkeypatch)
    estimator = pickle.loads(load_snapshot("0.2.0")[f"{backend.name} unfitted {kind}"][1])
    assert estimator.get_params()["row_sampling"] is None
    clone(estimator.set_params(row_sampling="importance", n_estimators=2)).fit(X, Y)
    assert {config.samples_rows for config in configs} == {True}
