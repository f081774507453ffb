"""Training in several threads, and objectives in worker processes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import boostproper as bp
from tests.problems import get_class_params, make_classification_data


def test_concurrent_fits_match_serial_fits(backend):
    def fit_and_predict(seed):
        X, y = make_classification_data(seed=seed % 3, classes=2 + seed % 3)
        dataset = backend.create_dataset(X, y)
        valid = backend.create_dataset(*make_classification_data(seed=3, classes=2 + seed % 3))
        model = backend.train(get_class_params(2 + seed % 3), dataset, rule="spherical", valid=valid, calibrate=True)
        return backend.predict(model, X)

    with ThreadPoolExecutor(6) as pool:
        for seed, p in enumerate(pool.map(fit_and_predict, range(12))):
            assert_array_equal(p, fit_and_predict(seed))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
@pytest.mark.integration
def test_objective_gives_the_same_gradients_in_a_process_pool(method):
    obj = bp.lightgbm.objective(bp.from_weight(lambda p: 1 + p))
    arguments = (make_classification_data()[1], np.linspace(-2, 2, 1500))
    expected = obj(*arguments)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert_array_equal(pool.starmap_async(obj, [arguments] * 4).get(120), [expected] * 4)
