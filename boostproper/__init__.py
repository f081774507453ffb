"""Train XGBoost and LightGBM on any proper scoring rule."""

import importlib
from typing import TYPE_CHECKING, Any

from boostproper._migrations import install_import_hook
from boostproper.optional_imports import require_extra
from boostproper.rules.base import Rule
from boostproper.rules.builtin import Brier, Exponential, Log, RankedProbability, Spherical, Vince
from boostproper.rules.custom import from_entropy, from_loss, from_weight, probability_scale
from boostproper.rules.distances import from_distances
from boostproper.rules.families import Beta, Power, Pseudospherical
from boostproper.rules.focal import Focal
from boostproper.rules.links import half_logit, logit
from boostproper.rules.propriety import check_proper
from boostproper.rules.registry import one_vs_rest, rule

if TYPE_CHECKING:
    from boostproper import dask as dask
    from boostproper import datasets as datasets
    from boostproper import lightgbm as lightgbm
    from boostproper import xgboost as xgboost
    from boostproper.benchmarking.measuring import benchmark as benchmark
    from boostproper.comparison.cross_validation import compare as compare
    from boostproper.comparison.result import compare_forecasts as compare_forecasts
    from boostproper.diagnostics.decomposition import decompose as decompose
    from boostproper.diagnostics.murphy import murphy as murphy
    from boostproper.diagnostics.reliability import reliability as reliability
    from boostproper.diagnostics.table import calibration_table as calibration_table
    from boostproper.distributions.forecast import Forecast as Forecast
    from boostproper.estimators.lightgbm.classifier import ProperLGBMClassifier as ProperLGBMClassifier
    from boostproper.estimators.lightgbm.regressor import ProperLGBMRegressor as ProperLGBMRegressor
    from boostproper.estimators.xgboost.classifier import ProperXGBClassifier as ProperXGBClassifier
    from boostproper.estimators.xgboost.regressor import ProperXGBRegressor as ProperXGBRegressor
    from boostproper.scoring import scorer as scorer

__version__ = "0.3.0.dev0"
__all__ = [
    "Beta", "Brier", "Exponential", "Focal", "Log", "Power", "Pseudospherical", "RankedProbability", "Rule",
    "Spherical", "Vince", "check_proper", "from_distances", "from_entropy", "from_loss", "from_weight", "half_logit",
    "logit", "one_vs_rest", "probability_scale", "rule",
]  # fmt: skip

install_import_hook()

# These need optional packages, and so are imported on first use.
_MODULES = ("xgboost", "lightgbm", "dask", "datasets")
_NAMES = {
    "ProperXGBClassifier": "estimators.xgboost.classifier",
    "ProperLGBMClassifier": "estimators.lightgbm.classifier",
    "ProperXGBRegressor": "estimators.xgboost.regressor",
    "ProperLGBMRegressor": "estimators.lightgbm.regressor",
    "Forecast": "distributions.forecast",
    "scorer": "scoring",
    "decompose": "diagnostics.decomposition",
    "reliability": "diagnostics.reliability",
    "murphy": "diagnostics.murphy",
    "calibration_table": "diagnostics.table",
    "benchmark": "benchmarking.measuring",
    "compare": "comparison.cross_validation",
    "compare_forecasts": "comparison.result",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _NAMES:
        with require_extra("all"):
            return getattr(importlib.import_module(f"{__name__}.{_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, *_NAMES]
