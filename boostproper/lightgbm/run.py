"""One booster of LightGBM's loop, with its session."""

import lightgbm as lgb
import numpy as np

from boostproper.aliases import drop_params
from boostproper.lightgbm.booster import LightGBMAdapter, can_split
from boostproper.lightgbm.config import LightGBMConfig
from boostproper.lightgbm.model import LABELS_ATTRIBUTE, swap_booster_state
from boostproper.lightgbm.shared_tree_predictor import PREDICTOR_CACHE
from boostproper.training.booster_proxy import BoosterProxy, ModelSnapshot
from boostproper.training.factory import create_session, load_training_data
from boostproper.training.folds import Fold, TrainingData
from boostproper.training.metric_set import Score

_FORWARDED = {
    *("params", "reset_parameter", "train_set", "valid_sets", "name_valid_sets"),
    *("best_iteration", "best_score", "feature_name"),
}
_TREE_ACCESSORS = {"current_iteration", "num_trees", "feature_importance", "rollback_one_iter"}
_REFUSED = {"eval", "eval_train", "eval_valid", "add_valid", "update", "set_leaf_output"}


class NoSplittableFeatureError(ValueError):
    def __str__(self) -> str:
        return "no feature can be split, and LightGBM then takes no custom objective"


class BoosterRun:
    def __init__(self, config: LightGBMConfig, booster: lgb.Booster, data: TrainingData[lgb.Dataset]) -> None:
        if not (config.uses_fallback_objective or can_split(booster.train_set)):
            raise NoSplittableFeatureError
        if config.initial_model:
            _check_category_codes(config.initial_model.booster, booster)
        self.config, self.booster = config, booster
        self.latest_scores: list[Score] = []
        self._is_cross_fit = data.plan is not None
        # LightGBM logs the training set once, and first.
        training_entries = [entry for entry in data.evals if entry.dataset is data.train][-1:]
        other_entries = [entry for entry in data.evals if entry.dataset is not data.train]
        self._evals = training_entries + other_entries
        if config.is_dart and training_entries and booster.train_set not in booster.valid_sets:
            booster.add_valid(booster.train_set, training_entries[0].name)  # See `LightGBMAdapter.get_margins`.
            booster.set_train_data_name(training_entries[0].name)
            self._evals = other_entries + training_entries

        self.session = create_session(
            config, LightGBMAdapter(booster), load_training_data(config, data), _create_fold_booster
        )
        self._snapshot = ModelSnapshot[lgb.Booster](self.session)
        self.proxy = BoosterProxy(self._snapshot, *self._select_proxy_attributes())
        self._booster_round_counts: list[int] = []

    def finish_round(self) -> None:
        self.session.finish_round()
        # A round that found no split adds no tree, but LightGBM's early stopping counts it.
        self._booster_round_counts.append(self.session.booster.get_round_count())

    def evaluate_datasets(self) -> list[lgb.EvalResult]:
        """Each dataset's results begin with the stopping metric, which LightGBM treats as the first metric."""
        metrics = self.config.metrics
        results = []
        for dataset_name, dataset, _ in self._evals:
            scores = self.latest_scores = self.session.evaluate(dataset)
            stopping_name = metrics.find_names(metrics.stopping, scores)[0]
            if scores[0].name != stopping_name:
                scores = sorted(scores, key=lambda score: score.name != stopping_name)
            results += [lgb.EvalResult(dataset_name, name, value, direction) for name, value, direction, _ in scores]
        return results

    def finalize_model(self, round_count: int, is_best_round: bool) -> np.ndarray | None:
        """Replace the booster's state by the final model's, and return any out-of-fold probabilities."""
        config, booster_round_count = self.config, self._booster_round_counts[round_count - 1]
        final, probabilities = self.session.finalize_model(
            self.session.booster.read_model(booster_round_count), round_count
        )
        final.params["metric"] = [config.backend.log_names[config.task.link], *config.metrics.native_names]
        # Trackers look it up in the log, which is shorter than a merged model, so that gets it after `train` returns.
        has_best_iteration = is_best_round and not self._is_cross_fit
        final.best_iteration = config.hidden_round_count + booster_round_count if has_best_iteration else 0
        if config.initial_model and config.initial_model.label_encoder:
            setattr(final, LABELS_ATTRIBUTE, config.initial_model.label_encoder.labels)
        swap_booster_state(self.booster, final)
        if final in PREDICTOR_CACHE:
            PREDICTOR_CACHE[self.booster] = PREDICTOR_CACHE.pop(final)
        self._snapshot.set_booster(self.booster)
        return probabilities

    def _select_proxy_attributes(self) -> tuple[set[str], set[str]]:
        """Return the names that a callback's model forwards to the booster in training, and those that it refuses."""
        if self._is_cross_fit:
            return _FORWARDED | {"current_iteration"}, _REFUSED | {"rollback_one_iter", "train_set", "valid_sets"}
        if self.config.owns_leaves:
            forwarded = _FORWARDED if self.config.hidden_round_count else _FORWARDED | {"current_iteration"}
            return forwarded, _REFUSED | {"rollback_one_iter"}
        return _FORWARDED | _TREE_ACCESSORS, _REFUSED


def _create_fold_booster(config: LightGBMConfig, fold: Fold[lgb.Dataset]) -> LightGBMAdapter:
    params = drop_params(config.get_native_params(None), "seed") | {"objective": "none", "seed": config.seed % 2**31}
    booster = lgb.Booster(params, fold.train.native)
    for dataset in fold.scored_datasets:
        booster.add_valid(dataset.native, "")
    return LightGBMAdapter(booster)


def _check_category_codes(initial_booster: lgb.Booster, booster: lgb.Booster) -> None:
    """The earlier trees split on codes, so the data may only add categories after those of `initial_booster`."""
    for old, new in zip(initial_booster.pandas_categorical or [], booster.pandas_categorical or [], strict=False):
        if list(new[: len(old)]) != list(old):
            raise ValueError(
                f"the model to continue numbers the categories {old!s:.200}, and the data {new!s:.200}: "
                "call cat.set_categories on the column with the model's categories, followed by any new ones"
            )
