"""The parts of `to_native` that do not depend on the booster."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from boostproper.aliases import get_canonical_name
from boostproper.estimators.classifier import ProperClassifierMixin
from boostproper.rules import registry
from boostproper.training.config import PACKAGE_PARAMETERS
from boostproper.training.metric_set import flatten_metrics

_DROPPED_PARAMETERS = (*PACKAGE_PARAMETERS, "callbacks", "client", "coll_cfg")  # The last two are Dask's.


def check_convertible(estimator: ProperClassifierMixin) -> None:
    """Raise if `estimator` is unfitted, or if its `coding_` changes the values of a column."""
    check_is_fitted(estimator)
    for feature in estimator.coding_.features if estimator.coding_ else ():
        if feature.kind == "seconds":
            encoding, replacement = f"seconds since {feature.origin}", "numbers"
        elif str(feature.categories) != str(feature.levels):  # As strings, because False == 0.
            encoding, replacement = "category indices", "categories that are all integers or all printable strings"
        else:
            continue
        raise ValueError(
            f"coding_ encodes the column {feature.source!r} as {encoding}, which a native estimator cannot do: "
            f"convert the column to {replacement} before calling compare, and in the same way when serving"
        )


def get_native_params(estimator: ProperClassifierMixin, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of the `params` that the parent class accepts, for a model with its classes in sorted order.

    Callbacks and metric functions are dropped, because unpickling them could import boostproper.
    """
    is_reversed = len(estimator.labels_) == 2 and estimator.labels_[0] > estimator.labels_[1]
    native_params = {}
    for name, value in params.items():
        if name in _DROPPED_PARAMETERS:
            continue
        if value is not None:
            match get_canonical_name(name):
                case "metric" | "eval_metric":
                    value = _select_native_metrics(value, estimator)
                case "scale_pos_weight" if is_reversed:
                    value = 1 / float(value)
                case "monotone_constraints" if is_reversed:
                    value = negate_constraints(value)
        native_params[name] = copy.deepcopy(value)
    return native_params


def negate_constraints(constraints: Any) -> Any:
    """Reverse the direction of monotone constraints, given as a string, a mapping or a sequence.

    >>> negate_constraints("(1,0,-1)"), negate_constraints({"age": 1}), negate_constraints([0, -1])
    ('(-1,0,1)', {'age': -1}, (0, 1))
    """
    if isinstance(constraints, str):
        return re.sub(r"[+-]?\d+", lambda sign: str(-int(sign[0])), constraints)
    if isinstance(constraints, Mapping):
        return {name: -sign for name, sign in constraints.items()}
    return tuple(np.negative(constraints).tolist())


def _select_native_metrics(metrics: Any, estimator: ProperClassifierMixin) -> Any:
    """Return `metrics` unchanged if the booster computes all of them, and otherwise those that it does, or None."""
    log_loss_names = estimator._backend.log_names.values()
    requested = flatten_metrics(metrics)
    names = [name for name in requested if isinstance(name, str)]
    names = [name for name in names if name in log_loss_names or not registry.is_rule(name)]
    return metrics if len(names) == len(requested) else names or None
