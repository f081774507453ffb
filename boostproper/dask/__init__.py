"""Classifiers on the boosters' Dask interfaces. Each is imported on first use, so it needs only its own booster."""

import importlib
from typing import Any

from boostproper.optional_imports import require_extra

_MODULES = {"ProperDaskXGBClassifier": "xgboost", "ProperDaskLGBMClassifier": "lightgbm"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with require_extra(f"dask,{_MODULES[name]}"):
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
