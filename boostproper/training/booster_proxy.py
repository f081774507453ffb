"""What callbacks get in place of a booster whose trees still lack their intercept, temperature, link or leaves."""

from collections.abc import Collection
from typing import Any

import numpy as np

from boostproper.device_arrays import to_host
from boostproper.training.session import Session, TrainingSession

_PARAMETER_SETTERS = ("set_param", "reset_parameter")


class ModelSnapshot[BoosterT]:
    """A finalized copy of a session's model, made at most once a round, and only on request."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._booster: BoosterT | None = None
        self._round_count = 0

    def get_booster(self) -> BoosterT:
        if self._booster is None or self._round_count != self.session.round_count:
            self.set_booster(booster := self.session.finalize_model(self.session.booster.read_model()).booster)
            return booster
        return self._booster

    def set_booster(self, booster: BoosterT | None) -> None:
        self._booster, self._round_count = booster, self.session.round_count


class BoosterProxy:
    """Reads, predicts and saves as the final model would. The names in `forwarded` reach the booster in training."""

    def __init__(self, snapshot: ModelSnapshot, forwarded: Collection[str], refused: Collection[str] = ()) -> None:
        vars(self).update(_snapshot=snapshot, _session=snapshot.session, _forwarded=forwarded, _refused=refused)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return type(self._session.booster.booster)

    def __getattr__(self, name: str) -> Any:
        if name in self._refused:
            raise AttributeError(f"a callback cannot use {name}: the booster in training is not yet the finished model")
        session, is_forwarded = self._session, name in self._forwarded
        if is_forwarded and name.startswith(("set_", "reset_", "rollback")):
            self._snapshot.set_booster(None)
        if is_forwarded and name in _PARAMETER_SETTERS:
            return self._set_params
        if is_forwarded and name == "current_iteration":
            return session.booster.get_round_count
        booster = session.booster.booster
        has_trees = session.round_count or session.config.initial_model
        is_text = isinstance(vars(booster).get(name), str)  # Such as the training set's name.
        return getattr(booster if is_forwarded or is_text or not has_trees else self._snapshot.get_booster(), name)

    def __setattr__(self, name: str, value: object) -> None:
        self._snapshot.set_booster(None)
        setattr(self._session.booster.booster, name, value)

    def __getitem__(self, rounds: int | slice) -> Any:
        return self._snapshot.get_booster()[rounds]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__getattr__("__reduce_ex__")(protocol)

    def _set_params(self, params: Any, value: object = None) -> BoosterProxy:
        self._session.set_params({params: value} if isinstance(params, str) else dict(params))
        return self


def get_uncalibrated_margins(proxy: BoosterProxy) -> np.ndarray:
    """Return the margins of the last evaluation set, without the cost of finalizing a model."""
    session: TrainingSession = proxy._session
    return to_host(session.get_margins(next(reversed(session.states)))) + session.offset
