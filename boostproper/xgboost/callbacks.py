"""Connects sessions to the loops of `xgboost.train` and `xgboost.cv`."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb
from xgboost.callback import EarlyStopping, TrainingCallback

from boostproper.tasks.targets import get_positive_class_factors
from boostproper.training.booster_proxy import BoosterProxy, ModelSnapshot
from boostproper.training.datasets import DatasetState, weight_training_targets
from boostproper.training.factory import LoadedData, create_session
from boostproper.training.folds import Fold
from boostproper.training.row_sampling.support import reject_unsupported_sampling
from boostproper.training.session import Session, TrainingSession
from boostproper.training.trees import Processor
from boostproper.xgboost.booster import RoundDriver, SessionBooster, Watchlist, XGBoostAdapter, ensure_session_booster
from boostproper.xgboost.config import XGBoostConfig
from boostproper.xgboost.model import RULE_ATTRIBUTE, TREES_ATTRIBUTE, XGBoostModel, truncate_to_best_round
from boostproper.xgboost.stopping import prepare_callback, select_stopping_metric

_FORWARDED = (
    *("set_param", "set_attr", "attr", "attributes"),
    *("num_boosted_rounds", "best_iteration", "best_score", "update"),
)
_TREE_EDITORS = ("update", "boost", "load_model", "load_config")


class BoosterRun:
    """One booster of XGBoost's loop, with its session and the boosters of any further folds."""

    def __init__(
        self, config: XGBoostConfig, booster: SessionBooster, loaded: LoadedData, processor: Processor | None = None
    ) -> None:
        self.config, self.booster, self.evals = config, booster, loaded.data.evals
        self.adapters = [booster.adapter]
        if type(booster.adapter.booster) is not xgb.Booster:  # A callback's subclass may expect host gradients.
            processor = None
        self.session: Session = create_session(config, booster.adapter, loaded, self._create_fold_booster, processor)
        self.snapshot = ModelSnapshot[xgb.Booster](self.session)
        self.is_cross_fit = loaded.data.plan is not None
        self.needs_finalizing = config.calibrate or config.has_label_rows or config.owns_leaves or self.is_cross_fit
        refused = _TREE_EDITORS if config.owns_leaves or self.is_cross_fit else ()
        self.proxy = BoosterProxy(self.snapshot, _FORWARDED, refused)

    def follow_callbacks(self, reloads_datasets: bool) -> None:
        """Follow changes as the built-in objective would: to labels, weights and `scale_pos_weight`."""
        session, adapter = self.session, self.booster.adapter
        if reloads_datasets and session.reload_datasets() and not session.round_count:
            assert isinstance(session, TrainingSession)
            if (base_score := self.config.get_native_params(session.prior).get("base_score")) is not None:
                adapter.set_params({"base_score": base_score})
        if "scale_pos_weight" in adapter.changed_params:
            adapter.changed_params.remove("scale_pos_weight")
            session.set_positive_factors(
                get_positive_class_factors(adapter.settings.scale_pos_weight, self.config.task)
            )

    def _create_fold_booster(self, config: XGBoostConfig, fold: Fold) -> XGBoostAdapter:
        prior = weight_training_targets(config, DatasetState(config, fold.train)).prior
        params = config.get_native_params(prior) | dict.fromkeys(("seed", "random_state"), config.seed)
        booster = xgb.Booster(params, [dataset.native for dataset in fold.datasets])
        booster.set_attr(**self.booster.attributes())
        self.adapters.append(XGBoostAdapter(booster))
        return self.adapters[-1]


class CallbackAdapter(TrainingCallback, RoundDriver):
    """The only callback that XGBoost gets. It logs the sessions' scores, and then runs the caller's callbacks."""

    def __init__(
        self, config: XGBoostConfig, callbacks: Sequence[TrainingCallback] | None, maximize: bool | None = None
    ) -> None:
        metrics = select_stopping_metric(config.metrics, callbacks or [], maximize)
        self.config = replace(config, metrics=metrics)
        self.callbacks = [prepare_callback(callback, metrics) for callback in callbacks or []]
        self.runs: dict[SessionBooster, BoosterRun] = {}
        self.processor: Processor | None = None  # Set before training, to train on a GPU.
        self._runs_user_code = config.runs_user_code(self.callbacks)
        self._has_native_metrics = config.uses_booster_metrics and bool(metrics.native_names)

    def __repr__(self) -> str:
        return self.config.rule.name  # Trackers log it.

    def get_train_arguments(self) -> dict[str, Any]:
        return {"obj": self, "custom_metric": self, "callbacks": [self]}

    def run_round(self, booster: SessionBooster, dtrain: xgb.DMatrix) -> None:
        run = self.runs[booster]
        run.follow_callbacks(self._runs_user_code)
        run.session.run_round()

    def evaluate_natively(self, booster: SessionBooster, evals: Watchlist, iteration: int) -> str:
        has_changed_metrics = "eval_metric" in booster.adapter.changed_params
        if has_changed_metrics and self.config.samples_rows:
            self._reject_added_metrics(booster.adapter.settings)
        elif has_changed_metrics or self._has_native_metrics:
            return booster.adapter.booster.eval_set(evals, iteration)
        return f"[{iteration}]"

    def is_underfit(self, stopping_rounds: int) -> bool:
        return any(run.session.calibration.is_underfit(stopping_rounds) for run in self.runs.values())

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        visible_model = self.get_visible_model(model)
        return any(callback.before_iteration(visible_model, epoch, evals_log) for callback in self.callbacks)

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._log_scores(epoch, evals_log)
        visible_model = self.get_visible_model(model)
        for callback in self.callbacks:
            stops = callback.after_iteration(visible_model, epoch, evals_log)
            if stops and not (isinstance(callback, EarlyStopping) and self.is_underfit(callback.rounds)):
                return True
        return False

    def after_training(self, model: Any) -> Any:
        self.runs, self.processor = {}, None
        for callback in self.callbacks:
            model = callback.after_training(model=model)
        return model

    @abstractmethod
    def get_visible_model(self, model: Any) -> Any:
        """Return what the caller's callbacks get in place of the loop's `model`."""

    @abstractmethod
    def aggregate_scores(self, values: list[float]) -> float | tuple[float, float]:
        """Return the log entry for one metric's value in each of `runs`."""

    def _run_before_training(self, model: Any) -> Any:
        model.set_attr(best_iteration=None, best_score=None)
        for callback in self.callbacks:
            model = callback.before_training(model=model)
        return model

    def _reject_added_metrics(self, settings: XGBoostModel) -> None:
        """The booster would score its own margins, which come from the samples' leaf values."""
        logged = [*self.config.metrics.native_names, *self.config.backend.log_names.values()]
        reject_unsupported_sampling(eval_metric=any(item["name"] not in logged for item in settings.config["metrics"]))

    def _log_scores(self, epoch: int, evals_log: Any) -> None:
        runs, metrics = list(self.runs.values()), self.config.metrics
        for index, entry in enumerate(runs[0].evals):
            by_run = [run.session.evaluate(run.evals[index].dataset) for run in runs]
            log = evals_log.setdefault(entry.name, {})
            for scores in zip(*by_run, strict=True):
                log.setdefault(scores[0].name, [])[epoch:] = [self.aggregate_scores([score.value for score in scores])]
            stopping_name = metrics.find_names(metrics.stopping, by_run[0])[-1]
            log[stopping_name] = log.pop(stopping_name)  # Early stopping monitors the last entry.


class TrainAdapter(CallbackAdapter):
    """For `xgboost.train`, which then returns the final model."""

    def __init__(
        self,
        config: XGBoostConfig,
        loaded: LoadedData | None,
        callbacks: Sequence[TrainingCallback] | None,
        maximize: bool | None = None,
        checksums: list[str] | None = None,
    ) -> None:
        """`loaded` is None on Dask, where the data appears only in the first round."""
        super().__init__(config, callbacks, maximize)
        self.out_of_fold_probabilities: np.ndarray | None = None
        self._loaded, self._checksums = loaded, checksums
        self._initial_round_count = 0
        self._has_dropout = False

    def before_training(self, model: Any) -> SessionBooster:
        config = self.config
        model.set_attr(
            **{RULE_ATTRIBUTE: config.rule.name, TREES_ATTRIBUTE: config.trees if config.is_shared else None}
        )
        if self._checksums:
            config.backend.set_checksums(model, self._checksums)
        booster = ensure_session_booster(self._run_before_training(SessionBooster(XGBoostAdapter(model))))
        self._initial_round_count = booster.num_boosted_rounds()
        self._has_dropout = booster.adapter.settings.has_dropout
        if self._loaded:
            self.runs[booster] = BoosterRun(config, booster, self._loaded, self.processor)
        return booster

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if self._has_dropout and _is_best_round(model):
            for adapter in self.runs[model].adapters:
                adapter.save_checkpoint()
        return super().before_iteration(model, epoch, evals_log)

    def after_training(self, model: Any) -> Any:
        adapter, run = model.adapter, self.runs.get(model)
        uses_checkpoint = adapter.checkpoint is not None and not _is_best_round(model)
        booster = truncate_to_best_round(adapter.checkpoint if uses_checkpoint else adapter.booster)
        round_count = booster.num_boosted_rounds() - self._initial_round_count
        if run and run.needs_finalizing and (round_count or self.config.is_shared):
            booster = self._finalize_model(run, booster, round_count)
        booster.set_param("disable_default_eval_metric", self.config.params.get("disable_default_eval_metric", 0))
        if self.config.samples_rows and not self.config.is_shared:  # `eval` and continued training use them.
            booster.set_param([("eval_metric", name) for name in self.config.metrics.native_names])
        self._loaded = None
        return super().after_training(booster)

    def get_visible_model(self, model: Any) -> Any:
        run = self.runs.get(model)
        return run.proxy if run and run.needs_finalizing else model

    def aggregate_scores(self, values: list[float]) -> float:
        return values[0]

    def _finalize_model(self, run: BoosterRun, booster: xgb.Booster, round_count: int) -> xgb.Booster:
        if not round_count:
            booster.reset()  # Until then, XGBoost cannot save a model with no trees.
        result, self.out_of_fold_probabilities = run.session.finalize_model(XGBoostModel(booster), round_count)
        if run.is_cross_fit:
            attributes = booster.attributes()
            if "best_iteration" in attributes:  # Prediction stops there, so it must count every fold's rounds.
                attributes["best_iteration"] = str(result.num_boosted_rounds() - 1)
            result.set_attr(**attributes)
        return result


class CvAdapter(CallbackAdapter):
    """For `xgboost.cv`, whose model holds a booster per fold. `add_fold` must be called for each, in order."""

    def __init__(self, config: XGBoostConfig, callbacks: Sequence[TrainingCallback]) -> None:
        super().__init__(config, callbacks)
        self.history: dict[str, dict[str, list[tuple[float, float]]]] = {}
        self.best_round_count: int | None = None
        self._folds: list[tuple[XGBoostConfig, LoadedData]] = []

    def add_fold(self, config: XGBoostConfig, loaded: LoadedData) -> None:
        self._folds.append((replace(config, metrics=self.config.metrics), loaded))

    def before_training(self, model: Any) -> Any:
        for fold in model.cvfolds:
            fold.bst = SessionBooster(XGBoostAdapter(fold.bst))
        self._run_before_training(model)
        for fold, (config, loaded) in zip(model.cvfolds, self._folds, strict=True):
            fold.bst = ensure_session_booster(fold.bst)
            self.runs[fold.bst] = BoosterRun(config, fold.bst, loaded, self.processor)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.history = evals_log
        stops = super().after_iteration(model, epoch, evals_log)
        if stops and (best_iteration := model.attr("best_iteration")) is not None:
            self.best_round_count = int(best_iteration) + 1
        return stops

    def after_training(self, model: Any) -> Any:
        needs_models = self.config.owns_leaves and self._runs_user_code  # A callback may keep the folds' models.
        for fold in model.cvfolds:
            fold.bst = self.runs[fold.bst].snapshot.get_booster() if needs_models else fold.bst.adapter.booster
        return super().after_training(model)

    def get_visible_model(self, model: Any) -> Any:
        if not self.config.owns_leaves:
            return model
        folds = [object.__new__(type(fold)) for fold in model.cvfolds]  # Their `__getattr__` breaks `copy.copy`.
        for visible_fold, fold in zip(folds, model.cvfolds, strict=True):
            vars(visible_fold).update(vars(fold), bst=self.runs[fold.bst].proxy)
        return type(model)(folds)

    def aggregate_scores(self, values: list[float]) -> tuple[float, float]:
        return float(np.mean(values)), float(np.std(values))


class IterationCallback(TrainingCallback):
    """Calls one of this package's functions with the model after every round."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        self.function = function

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.function(model)
        return False


def _is_best_round(booster: xgb.Booster) -> bool:
    return booster.attr("best_iteration") == str(booster.num_boosted_rounds() - 1)
