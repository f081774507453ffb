"""Detects a standalone objective or metric in a training loop that would silently pass it the wrong input."""

import sys
import threading
from collections.abc import Hashable
from functools import lru_cache
from types import FrameType

import numpy as np

from boostproper.data.dataset import is_native_dataset
from boostproper.tasks.targets import Targets

_OTHER_BOOSTER = {"xgboost": "lightgbm", "lightgbm": "xgboost"}
_MAX_TRACKED_DATASETS = 256


class _History(threading.local):
    def __init__(self) -> None:
        # The first predictions for each dataset that was scored since an objective last ran in this thread.
        self.previous_predictions: dict[Hashable, bytes] = {}


_history = _History()


def check_caller(booster: str, second_argument: object, kind: str) -> None:
    """The boosters differ in their softmax hessians and in what a metric returns, so each has separate callables."""
    if is_native_dataset(second_argument):
        dataset_type: type = type(second_argument)
        packages = _get_base_packages(dataset_type)
    else:  # The scikit-learn wrappers pass only arrays.
        frame: FrameType | None = sys._getframe(1)
        while frame and (package := _get_package(frame.f_globals.get("__name__"))) == "boostproper":
            frame = frame.f_back
        packages = (package,)
    if booster not in packages and (other := _OTHER_BOOSTER[booster]) in packages:
        raise ValueError(f"boostproper.{booster}.{kind} was given to {other}: use boostproper.{other}.{kind}")


@lru_cache(256)
def _get_package(module_name: str | None) -> str:
    return str(module_name).partition(".")[0]


@lru_cache(64)
def _get_base_packages(dataset_type: type) -> tuple[str, ...]:
    return tuple(_get_package(base.__module__) for base in dataset_type.__mro__)


def record_objective_call() -> None:
    _history.previous_predictions.clear()


def check_margins(prediction: np.ndarray, targets: Targets, second_argument: object) -> None:
    """Raise if `prediction` changed without an objective call, and fits the labels better as probabilities."""
    key = (
        id(second_argument)
        if is_native_dataset(second_argument)
        else (len(targets.label), targets.label[:64].tobytes())
    )
    if len(_history.previous_predictions) > _MAX_TRACKED_DATASETS:
        _history.previous_predictions.clear()
    previous = _history.previous_predictions.get(key)
    _history.previous_predictions[key] = prediction[:64].tobytes()
    if previous not in (None, _history.previous_predictions[key]) and _are_probabilities(prediction, targets):
        raise ValueError(
            "obj.metric reads the margins of obj, but obj is not training this model and the predictions are "
            'probabilities: beside a built-in objective, use metric(rule, on="probability")'
        )


def _are_probabilities(prediction: np.ndarray, targets: Targets) -> bool:
    if not (prediction.min() >= 0 and prediction.max() <= 1):
        return False
    if prediction.ndim == 2:
        return np.allclose(prediction.sum(axis=1), 1, atol=1e-3)
    errors = [(p - targets.label) ** 2 for p in (prediction, targets.task.to_probabilities(prediction))]
    return bool(np.average(errors[0] - errors[1], weights=targets.weight) < 0)
