"""An XGBoost booster in training: its `BoosterAdapter`, and the subclass through which a session runs its rounds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import xgboost as xgb

from boostproper.compute.cpu import resolve_thread_count
from boostproper.xgboost.model import XGBoostModel
from boostproper.xgboost.serialization import Round, SerializedModel, truncate_rounds

type Watchlist = Sequence[tuple[xgb.DMatrix, str]]

_MONITORED_PARAMS = ("scale_pos_weight", "eval_metric")  # The callback adapter reacts to changes in these.


class _BoosterView(xgb.Booster):
    """A second reference to a booster's model. Subclasses keep their own state in slots."""

    __slots__ = ()

    def __init__(self, booster: xgb.Booster) -> None:
        self.__dict__ = booster.__dict__

    def __del__(self) -> None:
        """The original booster frees the model."""


class _CachedFeaturesView(_BoosterView):
    """`boost` reads the feature names and types on every call, which takes longer than a small tree."""

    __slots__ = ("feature_names", "feature_types")

    def __init__(self, booster: xgb.Booster) -> None:
        super().__init__(booster)
        self.feature_names, self.feature_types = booster.feature_names, booster.feature_types


class XGBoostAdapter:
    """`changed_params` collects the names that callbacks set, so that no round has to read the configuration."""

    def __init__(self, booster: xgb.Booster) -> None:
        self.booster = booster
        self.changed_params: set[str] = set()
        self.load_count = 0  # How often a callback has replaced the trees.
        self.checkpoint: xgb.Booster | None = None

    @cached_property
    def settings(self) -> XGBoostModel:
        """The booster's configuration, as of the last change to a parameter."""
        return XGBoostModel(self.booster)

    @cached_property
    def _training_view(self) -> _CachedFeaturesView:
        return _CachedFeaturesView(self.booster)

    def get_training_margins(self, dataset: xgb.DMatrix) -> np.ndarray:
        # The booster validated the features of its datasets when it was created.
        return self.booster.predict(dataset, output_margin=True, training=True, validate_features=False)

    def get_margins(self, dataset: xgb.DMatrix) -> np.ndarray:
        return self.booster.predict(dataset, output_margin=True, validate_features=False)

    def grow_trees(self, dataset: xgb.DMatrix, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None:
        if type(self.booster) is xgb.Booster:
            self._training_view.boost(dataset, round_index, grad=gradient, hess=hessian)
        else:  # A callback has substituted its own subclass, which may override `update`.
            self.booster.update(dataset, round_index, lambda *_: (gradient, hessian))

    def boost(self, sample: xgb.DMatrix, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None:
        """Grow trees on a matrix whose margins are not needed, which `update` would predict."""
        self._training_view.boost(sample, round_index, grad=gradient, hess=hessian)

    def get_initial_margin(self) -> np.ndarray:
        return XGBoostModel(self.booster).initial_margin

    def get_round_count(self) -> int:
        return self.booster.num_boosted_rounds()

    def get_thread_count(self) -> int:
        return resolve_thread_count(self.settings.config["generic_param"]["nthread"])

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.booster.set_param(dict(params))
        self.record_changed_params(*params)

    def record_changed_params(self, *names: str) -> None:
        self.changed_params.update(names)
        vars(self).pop("settings", None)

    def save_checkpoint(self) -> None:
        """Dropout rescales earlier trees, so truncating the later ones would not restore this round's model."""
        self.checkpoint = self.booster.copy()

    def read_newest_round(self) -> Round:
        round_count = self.get_round_count()
        return SerializedModel(self.booster[round_count - 1 : round_count]).rounds[0]

    def read_model(self, round_count: int | None = None) -> XGBoostModel:
        if round_count is None:
            return XGBoostModel(self.booster)
        if self.checkpoint is not None and self.checkpoint.num_boosted_rounds() == round_count:
            return XGBoostModel(truncate_rounds(self.checkpoint, round_count))
        return XGBoostModel(truncate_rounds(self.booster, round_count))


class RoundDriver(ABC):
    """Passed to XGBoost as `obj` and `custom_metric`, by which a `SessionBooster` recognizes the loop's calls."""

    @abstractmethod
    def run_round(self, booster: SessionBooster, dtrain: xgb.DMatrix) -> None: ...

    @abstractmethod
    def evaluate_natively(self, booster: SessionBooster, evals: Watchlist, iteration: int) -> str:
        """Return the results of the booster's own metrics, in the format of `Booster.eval_set`."""

    def __call__(self, *_: object) -> NoReturn:
        raise RuntimeError(
            "a callback that was added inside xgboost.train replaced the model in before_training, so the rule "
            "cannot train it: pass that callback to boostproper instead"
        )


class SessionBooster(_BoosterView):
    """A view of `adapter.booster`, which `before_training` returns to XGBoost's loop.

    The loop's calls of `update` and `eval_set` go to the `RoundDriver`. Any other use is that of the plain booster.
    """

    __slots__ = ("adapter",)

    def __init__(self, adapter: XGBoostAdapter) -> None:
        super().__init__(adapter.booster)
        self.adapter = adapter

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return object.__new__, (xgb.Booster,), self.__getstate__()

    def update(self, dtrain: xgb.DMatrix, iteration: int, fobj: Any = None) -> None:
        if isinstance(fobj, RoundDriver):
            fobj.run_round(self, dtrain)
        else:
            super().update(dtrain, iteration, fobj)

    def eval_set(self, evals: Watchlist, iteration: int = 0, feval: Any = None, output_margin: bool = True) -> str:
        if isinstance(feval, RoundDriver):
            return feval.evaluate_natively(self, evals, iteration)
        return super().eval_set(evals, iteration, feval, output_margin)

    def set_param(self, params: Any, value: Any = None) -> None:
        pairs = [(params, value)] if isinstance(params, str) else list(getattr(params, "items", lambda: params)())
        super().set_param(pairs)
        self.adapter.record_changed_params(*(name for name, _ in pairs))

    def load_model(self, fname: Any) -> None:
        super().load_model(fname)
        self.adapter.load_count += 1

    def load_config(self, config: str) -> None:
        super().load_config(config)
        self.adapter.record_changed_params(*_MONITORED_PARAMS)


def ensure_session_booster(booster: xgb.Booster) -> SessionBooster:
    """Wrap a booster that a callback has substituted in `before_training`. Any of its parameters may differ."""
    if isinstance(booster, SessionBooster):
        return booster
    adapter = XGBoostAdapter(booster)
    adapter.record_changed_params(*_MONITORED_PARAMS)
    return SessionBooster(adapter)
