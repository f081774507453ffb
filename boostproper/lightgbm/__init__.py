"""Proper scoring rules for LightGBM."""

from boostproper.optional_imports import require_extra

with require_extra("lightgbm"):
    from boostproper.lightgbm.callables import Metric, Objective, metric, objective
    from boostproper.lightgbm.editing import calibrate, finalize, merge, shift_prior
    from boostproper.lightgbm.training import cv, train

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
    "train",
]
