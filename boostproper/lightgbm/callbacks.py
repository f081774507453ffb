"""Connects sessions to the loops of `lightgbm.train` and `lightgbm.cv`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import lightgbm as lgb
import numpy as np
from lightgbm.callback import CallbackEnv

from boostproper.lightgbm.config import LightGBMConfig
from boostproper.lightgbm.run import BoosterRun
from boostproper.lightgbm.stopping import (
    Callback,
    EarlyStoppingFilter,
    create_early_stopping,
    is_early_stopping,
    select_stopping_metric,
)
from boostproper.training.backend import Derivatives
from boostproper.training.folds import TrainingData, wrap_native_datasets


class CallbackAdapter(ABC):
    """The objective and the only callbacks that LightGBM gets. They run the sessions, then the caller's callbacks.

    LightGBM starts at margin 0, so each session adds its intercept itself until `finalize_model` adds it to the trees.
    """

    def __init__(
        self,
        config: LightGBMConfig,
        callbacks: Sequence[Callback] | None,
        seen_names: Collection[str] = (),
        stops_on_last_set: bool = False,
    ) -> None:
        callbacks = list(callbacks or [])
        order = {
            callback: getattr(callback, "order", index - len(callbacks)) for index, callback in enumerate(callbacks)
        }
        order |= {callback: vars(callback)["order"] for callback in create_early_stopping(config.canonical_params)}
        self.callbacks = sorted(order, key=order.__getitem__)
        self.config = replace(config, metrics=select_stopping_metric(config.metrics, self.callbacks))
        self.runs: list[BoosterRun] = []
        self.has_best_round = False
        self.out_of_fold_probabilities: np.ndarray | None = None
        self._before_callbacks = [
            callback for callback in self.callbacks if getattr(callback, "before_iteration", False)
        ]
        self._after_callbacks = [
            EarlyStoppingFilter(callback, self.config.metrics, seen_names, stops_on_last_set)
            if is_early_stopping(callback)
            else callback
            for callback in self.callbacks
            if callback not in self._before_callbacks
        ]
        self._runs_user_code = config.runs_user_code(self.callbacks)
        self._visible_model: Any = None
        self._iteration_offset = 0
        self._results_by_iteration: dict[int, list[lgb.EvalResult]] = {}  # Keyed as the callbacks count.

    def __call__(self, first: object, second: object) -> Derivatives:
        """The objective. The session reads the margins itself, so the order of the arguments does not matter."""
        return self.runs[0].session.compute_gradients()

    def __deepcopy__(self, _: object) -> Self:
        return self  # LightGBM copies its parameters.

    def __repr__(self) -> str:
        return self.config.rule.name  # Trackers log it.

    def get_native_callbacks(self) -> list[Any]:
        """A tracker's callbacks run between the last two."""
        steps = (
            (self._before_iteration, True, -np.inf),
            (self.finish_round, False, -np.inf),
            (self.after_iteration, False, np.inf),
        )
        callbacks = [partial(method) for method, _, _ in steps]
        for callback, (_, is_before, order) in zip(callbacks, steps, strict=True):
            vars(callback).update(before_iteration=is_before, order=order)
        return callbacks

    @abstractmethod
    def start_runs(self, model: Any) -> Any:
        """Fill `runs` before the first round, and return what the caller's callbacks get in place of `model`."""

    def finish_round(self, env: CallbackEnv) -> None:
        self._results_by_iteration[env.iteration + self._iteration_offset] = env.evaluation_result_list or []

    def after_iteration(self, env: CallbackEnv) -> None:
        run = self.runs[0]
        for callback in self._after_callbacks:
            if isinstance(callback, EarlyStoppingFilter):
                model = self._visible_model if callback.is_subclass else env.model  # LightGBM's own reads no trees.
                callback(self._copy_env(env, model), run.latest_scores, run.session.calibration.is_underfit)
            else:
                callback(self._copy_env(env, self._visible_model))

    def finalize_model(self, best_iteration: int = 0) -> list[lgb.EvalResult]:
        """Make each booster a native model in place, and return its scores. `best_iteration` counts from 1."""
        self.has_best_round = has_best = best_iteration > 0
        history = self._results_by_iteration
        round_count = max(sum(iteration < best_iteration for iteration in history), 1) if has_best else len(history)
        for run in self.runs:
            self.out_of_fold_probabilities = run.finalize_model(round_count, has_best)
        self.runs, self._visible_model = [], None  # On Dask, this object is sent back with the model.
        return list(history.values())[round_count - 1]

    def _before_iteration(self, env: CallbackEnv) -> None:
        if not self.runs:
            self._visible_model = self.start_runs(env.model)
        for callback in self._before_callbacks:
            callback(self._copy_env(env, self._visible_model))
        if self._runs_user_code:
            for run in self.runs:
                run.session.reload_datasets()

    def _copy_env(self, env: CallbackEnv, model: Any) -> CallbackEnv:
        offset = self._iteration_offset
        iteration, begin, end = env.iteration + offset, env.begin_iteration + offset, env.end_iteration + offset
        return CallbackEnv(model, env.params, iteration, begin, end, env.evaluation_result_list)


class TrainAdapter(CallbackAdapter):
    """For `lightgbm.train`, which grows the trees between the objective and `finish_round`.

    `data` is None on Dask, where the training set appears only with the booster.
    """

    def __init__(
        self, config: LightGBMConfig, data: TrainingData[lgb.Dataset] | None, callbacks: Sequence[Callback] | None
    ) -> None:
        seen_names = {entry.name for entry in data.evals if entry.is_seen} if data else set()
        super().__init__(config, callbacks, seen_names, bool(data and data.plan))
        self._data = data
        self._iteration_offset = config.hidden_round_count

    def start_runs(self, model: lgb.Booster) -> Any:
        data = self._data or wrap_native_datasets(model.train_set, [])
        self.runs = [BoosterRun(self.config, model, data)]
        if self.config.samples_rows:  # The objective could only return gradients for all rows.
            vars(model)["update"] = lambda fobj: self.runs[0].session.grow_trees()
        return self.runs[0].proxy

    def finish_round(self, env: CallbackEnv) -> None:
        run = self.runs[0]
        run.finish_round()
        assert env.evaluation_result_list is not None
        env.evaluation_result_list += (
            run.evaluate_datasets()
        )  # In place, so that LightGBM and later callbacks see the results.
        super().finish_round(env)

    def after_iteration(self, env: CallbackEnv) -> None:
        try:
            super().after_iteration(env)
        except lgb.EarlyStopException as stop:
            results = self.finalize_model(stop.best_iteration + 1)
            raise lgb.EarlyStopException(env.model.best_iteration - 1, results) from None
        if env.iteration == env.end_iteration - 1:
            self.finalize_model()


class CvAdapter(CallbackAdapter):
    """For `lightgbm.cv`, whose model holds a booster per fold. `add_fold` must be called for each, in order."""

    def __init__(self, config: LightGBMConfig, callbacks: Sequence[Callback] | None) -> None:
        super().__init__(config, callbacks)
        self._folds: list[tuple[LightGBMConfig, TrainingData[lgb.Dataset]]] = []

    def add_fold(self, config: LightGBMConfig, data: TrainingData[lgb.Dataset]) -> None:
        self._folds.append((replace(config, metrics=self.config.metrics), data))

    def start_runs(self, model: lgb.CVBooster) -> lgb.CVBooster:
        pairs = zip(self._folds, model.boosters, strict=True)
        self.runs = [BoosterRun(config, booster, data) for (config, data), booster in pairs]
        # The loop calls `update` and `eval_valid` on each item, which tells the folds apart even if they share data.
        model.boosters = [_FoldBooster(run) for run in self.runs]  # type: ignore[misc]
        visible_model = lgb.CVBooster()
        visible_model.boosters = [run.proxy for run in self.runs]  # type: ignore[misc]
        return visible_model


class _FoldBooster:
    def __init__(self, run: BoosterRun) -> None:
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run.booster, name)

    def update(self, fobj: object) -> None:
        """`fobj` is None under the fallback objective."""
        if self._run.config.samples_rows:
            self._run.session.grow_trees()
        else:
            self._run.booster.update(fobj=fobj and (lambda *_: self._run.session.compute_gradients()))  # type: ignore[arg-type]
        self._run.finish_round()

    def eval_valid(self, feval: None) -> list[lgb.EvalResult]:
        return self._run.evaluate_datasets()


class IterationCallback:
    """Calls one of this package's functions with the model after every round."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        self.function = function

    def __call__(self, env: CallbackEnv) -> None:
        self.function(env.model)
