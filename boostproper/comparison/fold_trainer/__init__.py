"""Trains candidate models on one fold, with one `FoldTrainer` subclass per booster."""

from boostproper.comparison.fold_trainer.base import FoldTrainer
from boostproper.optional_imports import require_extra

BOOSTER_NAMES = ("xgboost", "lightgbm")


def get_fold_trainer(name: str) -> type[FoldTrainer]:
    """Import only the requested booster, since the other one may not be installed."""
    if name == "xgboost":
        with require_extra("xgboost"):
            from boostproper.comparison.fold_trainer.xgboost import XGBoostFoldTrainer

        return XGBoostFoldTrainer
    if name == "lightgbm":
        with require_extra("lightgbm"):
            from boostproper.comparison.fold_trainer.lightgbm import LightGBMFoldTrainer

        return LightGBMFoldTrainer
    raise ValueError(f"booster must be one of {BOOSTER_NAMES}, got {name!r}")
