"""Builds the `setup` attribute of a result, which records what is needed to reproduce it."""

import platform
import sys
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from boostproper.comparison.candidates import CandidateModel
from boostproper.comparison.inputs import ComparisonInputs
from boostproper.training.row_sampling.support import get_min_row_count

_PACKAGES = ("boostproper", "numpy", "numba", "scipy", "pandas", "sklearn")


def describe_environment(random_state: object, boosters: Sequence[str] = ()) -> dict[str, Any]:
    versions = {name: sys.modules[name].__version__ for name in (*_PACKAGES, *boosters) if name in sys.modules}
    seed = int(random_state) if isinstance(random_state, Integral) else None
    return {"seed": seed, "versions": {"python": platform.python_version()} | versions}


def describe_training(
    inputs: ComparisonInputs, candidates: list[CandidateModel], random_state: object
) -> dict[str, Any]:
    if inputs.feature_encoder:
        features = {str(feature.source): feature.kind for feature in inputs.feature_encoder.features}
    else:
        features = {f"f{index}": "number" for index in range(inputs.data.X.shape[1])}
    return {
        "features": features,
        "weighted": inputs.data.weight is not None,
        "splitter": _describe_splitter(inputs),
        "folds": [dict(zip(fold._fields, map(len, fold), strict=True)) for fold in inputs.folds],
        "params": {candidate.name: _describe_params(candidate) for candidate in candidates},
        **_describe_row_sampling(inputs, candidates),
    } | describe_environment(random_state, [candidate.booster for candidate in candidates])


def _describe_row_sampling(inputs: ComparisonInputs, candidates: list[CandidateModel]) -> dict[str, Any]:
    names = [candidate.name for candidate in candidates if candidate.row_sampling]
    min_row_count = get_min_row_count(inputs.data.X.shape[1])
    description = {
        "models": names,
        "min_row_count": min_row_count,
        "unsampled_fold_count": sum(len(fold.train) < min_row_count for fold in inputs.folds),
    }
    return {"row_sampling": description} if names else {}


def _describe_splitter(inputs: ComparisonInputs) -> str:
    if isinstance(inputs.cv, Integral):
        splitter = "stratified and shuffled"
    else:
        splitter = "given splits" if hasattr(inputs.cv, "cv") else " ".join(f"{inputs.cv!r:.200}".split())
    return splitter + ", in time order" * inputs.is_in_time_order + ", with groups" * (inputs.groups is not None)


def _describe_params(candidate: CandidateModel) -> dict[str, Any]:
    return {
        name: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        for name, value in (candidate.params | candidate.get_round_params()).items()
    }
