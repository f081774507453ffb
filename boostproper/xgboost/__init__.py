"""Proper scoring rules for XGBoost."""

from boostproper.optional_imports import require_extra

with require_extra("xgboost"):
    from boostproper.xgboost.callables import Metric, Objective, metric, objective
    from boostproper.xgboost.editing import calibrate, finalize, merge, shift_prior, to_scalar_trees
    from boostproper.xgboost.training import cv, train

__all__ = [
    "Metric",
    "Objective",
    "calibrate",
    "cv",
    "finalize",
    "merge",
    "metric",
    "objective",
    "shift_prior",
    "to_scalar_trees",
    "train",
]
