"""Opens the pickles of earlier releases: their import paths, and the state of classes whose attributes have changed."""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = "boostproper"
_BUILT_IN_RULES = ("Log", "Brier", "Exponential", "Spherical", "Vince", "RankedProbability")

# By removed module, the current path of each class that was pickled from it.
MOVED_CLASSES = {
    "comparison.coding": {
        "Coding": "data.feature_encoder.FeatureEncoder",
        "Feature": "data.feature_encoder.ColumnEncoder",
    },
    "comparison.entries": {"Entry": "comparison.candidates.CandidateModel"},
    "comparison.refit": {"Refit": "comparison.refitting.Refitter"},
    "lightgbm.estimator": {"ProperLGBMClassifier": "estimators.lightgbm.classifier.ProperLGBMClassifier"},
    "lightgbm.regressor": {"ProperLGBMRegressor": "estimators.lightgbm.regressor.ProperLGBMRegressor"},
    "rules.catalogue": {name: f"rules.builtin.{name}" for name in _BUILT_IN_RULES},
    "training.protocol": {"Rows": "data.split.DataSplit"},
    "xgboost.estimator": {"ProperXGBClassifier": "estimators.xgboost.classifier.ProperXGBClassifier"},
    "xgboost.regressor": {"ProperXGBRegressor": "estimators.xgboost.regressor.ProperXGBRegressor"},
}


class _RemovedModuleFinder(MetaPathFinder, Loader):
    """Serves each module of `MOVED_CLASSES`, since `pickle` imports the module that a class was stored from."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        return ModuleSpec(name, self) if package == _PACKAGE and module in MOVED_CLASSES else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_load_class, module.__name__.partition(".")[2])


def _load_class(removed_module: str, name: str) -> type:
    if name not in MOVED_CLASSES[removed_module]:
        raise AttributeError(f"module '{_PACKAGE}.{removed_module}' has no attribute {name!r}")
    module, _, current_name = MOVED_CLASSES[removed_module][name].rpartition(".")
    return getattr(importlib.import_module(f"{_PACKAGE}.{module}"), current_name)


def install_import_hook() -> None:
    sys.meta_path.append(_RemovedModuleFinder())


def migrate_classifier_state(state: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 had no cross-fitting, held rows out only to calibrate, and wrapped an `LGBMClassifier`."""
    is_dask = "client" in state  # It stores any keyword, also those that it refuses in `fit`.
    if "validation_fraction" in state and "cv" not in state and not is_dask:
        fraction = state["validation_fraction"] if state["calibrate"] else None
        state = state | {"cv": None, "ensemble": "auto", "progress": None, "validation_fraction": fraction}
    if (wrapped := state.pop("model_", None)) is not None:
        state = state | {"stock_": wrapped.booster_, "history_": wrapped.evals_result_}
    return state


def migrate_column_encoder_state(
    state: dict[str, Any], name_categories: Callable[[list[Any]], list[Any]]
) -> dict[str, Any]:
    """Release 0.2.0 stored no categories, and used integer codes for levels with text outside ASCII."""
    if "categories" in state or (levels := state["levels"]) is None:
        return state
    return state | {"categories": name_categories(levels) if str(levels).isascii() else list(range(len(levels)))}
