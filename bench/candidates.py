"""Fits with optional early stopping, which include binning and record the time after every round."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb

import boostproper as bp
from bench.data import Samples, get_builtin_params
from bench.timing import IterationTimer

CATBOOST_MAX_ROUNDS = 1000  # Its default, from which it derives its learning rate.
CATBOOST_TIMEOUT_SECONDS = 15
TIMEOUT_MARK = "†"
TIMEOUT_NOTE = f"{TIMEOUT_MARK} marks a CatBoost fit that was stopped by its timeout of {CATBOOST_TIMEOUT_SECONDS} s"


class FittedModel(NamedTuple):
    """`get_round_count` and `get_size` are functions so that they run outside the timed region."""

    get_round_count: Callable[[], int]
    get_size: Callable[[], int]  # In bytes, in the library's most compact format.
    predict_margins: Callable[[Any, int, int], np.ndarray]  # Of rounds [start, stop). Round 0 includes the intercept.
    predict_probabilities: Callable[[Any], np.ndarray]
    has_timed_out: bool = False

    def iterate_margins(self, X: Any, round_counts: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the margins after each of the increasing `round_counts`, and evaluates every tree once."""
        margin = np.zeros(())
        for start, stop in pairwise([0, *round_counts.tolist()]):
            margin = margin + self.predict_margins(X, start, stop).astype(float)
            yield margin


class RoundCallback(xgb.callback.TrainingCallback):
    def __init__(self, timer: IterationTimer) -> None:
        self.timer = timer

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.timer.record_round()
        return False


class CatBoostTimeout:
    def __init__(self, timer: IterationTimer) -> None:
        self.timer = timer
        self.has_timed_out = False

    def after_iteration(self, _info: object) -> bool:
        self.timer.record_round()
        self.has_timed_out = self.timer.timestamps[-1] >= CATBOOST_TIMEOUT_SECONDS
        return not self.has_timed_out


@dataclass(frozen=True)
class Candidate:
    """A library and its parameters. `trees=None` selects its built-in objective, and any other value boostproper."""

    library: str
    params: dict[str, Any] = field(default_factory=dict)
    trees: str | None = None
    thread_count: int = 1
    sketch_size: int | None = None  # The built-in XGBoost objective takes its cuts from this many rows, or from all.

    @property
    def early_stopping_rounds(self) -> int:
        """A round of one tree for all classes makes less progress, so such candidates get twice the rounds."""
        has_one_tree = self.trees in ("shared", "ordered") or "multi_strategy" in self.params
        return 40 if has_one_tree or self.library == "catboost" else 20

    def fit(self, train: Samples, valid: Samples | None, timer: IterationTimer, max_rounds: int) -> FittedModel:
        """Stops early on `valid`. With `valid=None`, the fit evaluates nothing and trains `max_rounds` rounds."""
        functions = {"xgboost": self._fit_xgboost, "lightgbm": self._fit_lightgbm, "catboost": self._fit_catboost}
        return functions[self.library](train, valid, timer, max_rounds)

    def _fit_xgboost(
        self, train: Samples, valid: Samples | None, timer: IterationTimer, max_rounds: int
    ) -> FittedModel:
        callbacks: list[xgb.callback.TrainingCallback] = [RoundCallback(timer)]
        if self.trees:
            params = self.params | {"n_estimators": max_rounds, "n_jobs": self.thread_count}
            params |= {"early_stopping_rounds": self.early_stopping_rounds} if valid else {}
            model = bp.ProperXGBClassifier(trees=self.trees, callbacks=callbacks, enable_categorical=True, **params)
            booster = model.fit(*train, eval_set=[tuple(valid)] if valid else None, verbose=False).get_booster()
        else:
            params = self.params | get_builtin_params("xgboost", train, self.thread_count)
            create_matrix = partial(xgb.QuantileDMatrix, enable_categorical=True, nthread=self.thread_count)
            reference = create_matrix(train.X[: self.sketch_size]) if self.sketch_size else None
            dataset = create_matrix(*train, ref=reference)
            evals = []
            if valid:
                evals.append((xgb.DMatrix(*valid, enable_categorical=True, nthread=self.thread_count), "valid"))
                callbacks.append(xgb.callback.EarlyStopping(rounds=self.early_stopping_rounds, save_best=True))
            booster = xgb.train(params, dataset, max_rounds, evals=evals, verbose_eval=False, callbacks=callbacks)

        def predict_margins(X: Any, start: int, stop: int) -> np.ndarray:
            output_count = 1 if train.kind == "binary" else train.class_count
            base = np.zeros((len(X), output_count), np.float32) if start else None
            return booster.inplace_predict(X, iteration_range=(start, stop), predict_type="margin", base_margin=base)

        return FittedModel(
            booster.num_boosted_rounds, lambda: len(booster.save_raw("ubj")), predict_margins, booster.inplace_predict
        )

    def _fit_lightgbm(
        self, train: Samples, valid: Samples | None, timer: IterationTimer, max_rounds: int
    ) -> FittedModel:
        # LightGBM sets attributes on its callbacks, which a bound method does not allow.
        callbacks: list[Callable[..., None]] = [partial(timer.record_round)]
        if valid:
            callbacks.append(lgb.early_stopping(self.early_stopping_rounds, verbose=False))
        if self.trees:
            model = bp.ProperLGBMClassifier(
                trees=self.trees, n_estimators=max_rounds, n_jobs=self.thread_count, verbosity=-1, **self.params
            )
            booster = model.fit(*train, eval_set=[tuple(valid)] if valid else None, callbacks=callbacks).booster_
        else:
            params = self.params | get_builtin_params("lightgbm", train, self.thread_count)
            dataset = lgb.Dataset(*train)
            valid_sets = [lgb.Dataset(*valid, reference=dataset)] if valid else None
            booster = lgb.train(
                params, dataset, max_rounds, valid_sets, callbacks=callbacks, keep_training_booster=True
            )
        predict = partial(booster.predict, num_threads=self.thread_count)
        return FittedModel(
            lambda: booster.best_iteration if valid else booster.current_iteration(),
            lambda: len(booster.model_to_string()),
            lambda X, start, stop: predict(X, start, stop - start, raw_score=True),
            predict,
        )

    def _fit_catboost(
        self, train: Samples, valid: Samples | None, timer: IterationTimer, max_rounds: int
    ) -> FittedModel:
        import catboost

        threads = {"thread_count": self.thread_count}

        def create_pool(X: Any, y: np.ndarray | None = None) -> catboost.Pool:
            names = list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else []
            # CatBoost rejects NaN in a categorical column.
            X = X.assign(**{name: X[name].cat.codes for name in names}) if names else X
            return catboost.Pool(X, y, names, **threads)

        # Its target statistics improve binary models, but make a multiclass round over ten times slower.
        params = self.params | ({} if train.kind == "binary" else {"one_hot_max_size": 255})
        params |= threads | {"verbose": False, "allow_writing_files": False, "allow_const_label": True}
        loss = {"binary": "Logloss", "multiclass": "MultiClass", "multi-label": "MultiLogloss"}[train.kind]
        model = catboost.CatBoostClassifier(min(max_rounds, CATBOOST_MAX_ROUNDS), loss_function=loss, **params)
        timeout = CatBoostTimeout(timer)
        with warnings.catch_warnings(action="ignore"):
            model.fit(
                create_pool(*train),
                eval_set=create_pool(*valid) if valid else None,
                early_stopping_rounds=self.early_stopping_rounds if valid else None,
                callbacks=[timeout],
            )
        return FittedModel(
            lambda: model.tree_count_,
            lambda: len(pickle.dumps(model)),
            lambda X, start, stop: model.predict(create_pool(X), "RawFormulaVal", start, stop, **threads),
            lambda X: model.predict_proba(create_pool(X), **threads),
            timeout.has_timed_out,
        )


def get_projection_params(output_count: int, class_count: int) -> dict[str, Any]:
    """Returns the parameters for XGBoost's own random projection of the gradient onto `output_count` outputs."""
    # XGBoost rounds ratio × class_count down, so the exact quotient could lose an output to rounding.
    return {"multi_strategy": "multi_output_tree", "multi_projection_ratio": (output_count + 0.5) / class_count}
