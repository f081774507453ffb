"""Calls the public entry points with random shapes and values. With NUMBA_BOUNDSCHECK=1, an overrun raises."""

import numpy as np

import boostproper as bp

EDGE_VALUES = [np.nan, np.inf, -np.inf, -1, 0.5, 2, 1e38, -1e300, 1e-45]


def main(case_count=1500):
    rng = np.random.default_rng(0)
    accepted_count = 0
    models = {
        class_count: bp.ProperLGBMClassifier(n_estimators=2, verbosity=-1).fit(
            rng.random((99, 1)), np.arange(99) % class_count
        )
        for class_count in (2, 3)
    }

    def corrupt_array(array):
        if rng.random() < 0.1:
            array = np.resize(array, rng.integers(0, 35, rng.integers(0, 3)))
        if rng.random() < 0.15 and array.size:
            array.flat[rng.integers(array.size)] = rng.choice(EDGE_VALUES)
        return array

    for _ in range(case_count):
        row_count = rng.integers(0, 50)
        class_count = rng.choice([2, 3])
        shape = (row_count,) if class_count == 2 and rng.random() < 0.8 else (row_count, class_count)
        y = corrupt_array(rng.integers(0, class_count, row_count).astype(float))
        weight = corrupt_array(rng.random(row_count))
        margin = corrupt_array(rng.normal(size=shape) * rng.choice([1, 100]))
        obj = bp.lightgbm.objective(rng.choice(["log", "power(3)"]))
        calls = [
            (obj, y, margin, weight),
            (obj.metric.value, y, margin, weight),
            (bp.lightgbm.metric("brier", on="probability").value, y, corrupt_array(rng.random(shape)), weight),
            (calibrate_and_predict, models[class_count], row_count, y, weight, margin),
        ]
        for function, *arguments in calls:
            try:
                result = function(*arguments)
            except ValueError:
                continue
            assert not np.isnan(result).any(), (function, arguments)
            accepted_count += 1
    print(accepted_count)


def calibrate_and_predict(model, row_count, y, weight, base):
    X = np.linspace(0, 1, row_count)[:, None]
    return bp.lightgbm.calibrate(model, X, y, weight, init_score=base).predict(X)
