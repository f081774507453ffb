"""Training on an ExtMemQuantileDMatrix."""

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import boostproper as bp
from tests.boosters import XGBoost
from tests.problems import make_classification_data, make_multi_label_data

X, Y = make_classification_data(classes=3)
THREE_CLASSES = {"num_class": 3}


class BatchIterator(xgb.DataIter):
    def __init__(self, directory, **arrays):
        self.arrays = arrays
        self.index = 0
        super().__init__(cache_prefix=str(directory / "cache"))

    def next(self, input_data):
        if self.index == 2:
            return False
        input_data(**{name: np.array_split(array, 2)[self.index] for name, array in self.arrays.items()})
        self.index += 1
        return True

    def reset(self):
        self.index = 0


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_shared_trees_match_in_memory_training(tmp_path, rng, is_multi_label):
    backend = XGBoost()
    base = rng.normal(size=(1500, 3)).astype(np.float32)
    features, y = make_multi_label_data(labels=3) if is_multi_label else (X, Y)
    features = features.round()
    params = {"objective": "binary:logistic"} if is_multi_label else THREE_CLASSES
    dataset = xgb.ExtMemQuantileDMatrix(BatchIterator(tmp_path, data=features, label=y, base_margin=base))
    metric = backend.create_metric("mean", lambda labels, _: labels.mean())
    log = {}
    model = backend.train(params, dataset, trees="shared", valid=dataset, metric=metric, log=log)
    expected = backend.train(params, backend.create_dataset(features, y, base=base), trees="shared")
    assert_allclose(backend.predict(model, features), backend.predict(expected, features), atol=1e-5)
    assert log["valid"]["mean"][-1] == pytest.approx(y.mean())
    with pytest.raises(ZeroDivisionError):
        backend.train(params, dataset, trees="shared", callbacks=[backend.create_callback(lambda *_: 1 / 0)])
    assert_array_equal(dataset.get_base_margin(), base)
    assert_array_equal(dataset.get_label(), y)


def test_validation_matrix_requires_a_reference(tmp_path):
    class SingleBatchIterator(xgb.DataIter):
        def __init__(self, seed):
            self.seed = seed
            self.reset()
            super().__init__(cache_prefix=str(tmp_path / str(seed)))

        def reset(self):
            self.pending_batches = [make_classification_data(seed=self.seed)]

        def next(self, input_data):
            if not self.pending_batches:
                return False
            features, label = self.pending_batches.pop()
            input_data(data=features, label=label)
            return True

    backend = XGBoost()
    dataset = xgb.ExtMemQuantileDMatrix(SingleBatchIterator(0))
    log = {}
    with pytest.raises(ValueError, match="reference"):
        backend.train({}, dataset, valid=xgb.ExtMemQuantileDMatrix(SingleBatchIterator(1)))
    model = backend.train({}, dataset, valid=xgb.ExtMemQuantileDMatrix(SingleBatchIterator(1), ref=dataset), log=log)
    X, y = make_classification_data(seed=1)
    assert_allclose(log["valid"]["logloss"][-1], bp.Log().score(y, backend.predict(model, X)), rtol=1e-6)
