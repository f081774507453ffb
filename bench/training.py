"""Whole calls of `train` on data that is already binned."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb

import boostproper as bp
from bench.data import BOOSTERS, Samples, create_native_dataset, get_builtin_params, load_datasets
from bench.numpy_baseline import NumpyLogLoss
from bench.options import Options
from bench.tables import Records, Table, compute_geometric_mean, pivot

type Booster = xgb.Booster | lgb.Booster
EARLY_STOPPING_ROUNDS = 20
SMALL_ROWS, LARGE_ROWS = 5000, 250_000
GROUPS = SMALL, MEDIUM, LARGE, MULTICLASS = (
    f"binary, under {SMALL_ROWS:,} rows",
    f"binary, {SMALL_ROWS:,} to {LARGE_ROWS:,} rows",
    f"binary, over {LARGE_ROWS:,} rows",
    "multiclass",
)
OVERHEAD_MULTICLASS_DATASETS = 2  # The ones with the fewest cells, where overhead matters most.
RULE_ARGUMENTS = {
    "`log`": {"rule": "log"},
    "`brier`": {"rule": "brier"},
    "`exponential`": {"rule": "exponential"},
    "`log`, calibrated": {"rule": "log", "calibrate": True},
}


class Trainer:
    """Trains one booster on one split. With `has_callbacks`, it adds early stopping and an empty callback."""

    def __init__(self, booster: str, samples: Samples, thread_count: int, max_rounds: int, has_callbacks: bool) -> None:
        self.booster = booster
        self.max_rounds = max_rounds
        self.has_callbacks = has_callbacks
        self.train, self.valid, _ = samples.split_train_valid_test(0)
        self.params = get_builtin_params(booster, samples, thread_count)
        self.datasets = self._create_datasets()

    def fit_builtin(self) -> Booster:
        return self._fit(xgb.train if self.booster == "xgboost" else lgb.train, self.params, self.datasets)

    def fit_boostproper(self, **arguments: Any) -> Booster:
        return self._fit(getattr(bp, self.booster).train, self.params, self.datasets, **arguments)

    def bind_numpy_fit(self) -> Callable[[], Booster]:
        """Returns a fit with a NumPy objective and metric. Its buffers and intercept are prepared here, untimed."""
        class_count = self.train.class_count
        objective = NumpyLogLoss(self.booster, self.train.y, class_count).compute_derivatives
        metric = NumpyLogLoss(self.booster, self.valid.y, class_count).compute_metric
        prior = np.bincount(self.train.y) / len(self.train.y)
        intercept = np.log(prior) if class_count > 2 else np.log(prior[1] / prior[0])
        if self.booster == "xgboost":
            base_score = (intercept - intercept.mean()).tolist() if class_count > 2 else prior[1]
            params = self.params | {"base_score": base_score, "disable_default_eval_metric": 1}
            return partial(self._fit, xgb.train, params, self.datasets, obj=objective, custom_metric=metric)
        # A function, unlike a bound method, is not copied with its buffers when LightGBM deep-copies `params`.
        params = self.params | {"objective": lambda margin, dataset: objective(margin, dataset), "metric": "None"}
        return partial(self._fit, lgb.train, params, self._create_datasets(intercept), feval=metric)

    def _create_datasets(self, intercept: np.ndarray | None = None) -> list[Any]:
        datasets: list[Any] = []
        for samples in (self.train, self.valid):
            init_score = None if intercept is None else np.full((len(samples.y), *intercept.shape), intercept)
            reference = datasets[0] if datasets else None
            datasets.append(create_native_dataset(self.booster, samples, reference=reference, init_score=init_score))
        return datasets

    def _fit(
        self, train: Callable[..., Booster], params: dict[str, Any], datasets: list[Any], **options: Any
    ) -> Booster:
        if self.booster == "xgboost":
            options |= {"evals": [(datasets[1], "valid")], "verbose_eval": False}
            if self.has_callbacks:
                options |= {"early_stopping_rounds": EARLY_STOPPING_ROUNDS, "callbacks": [EmptyCallback()]}
        else:
            options["valid_sets"] = datasets[1:]
            if self.has_callbacks:
                options["callbacks"] = [lgb.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False), lambda _: None]
        return train(params, datasets[0], self.max_rounds, **options)


class EmptyCallback(xgb.callback.TrainingCallback):
    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False


def get_best_round_and_loss(model: Booster) -> tuple[int, float]:
    if isinstance(model, xgb.Booster):
        return model.best_iteration + 1, float(model.best_score)
    return model.best_iteration, float(*model.best_score["valid_0"].values())


def describe_dataset(name: str, samples: Samples, options: Options) -> dict[str, Any]:
    """Small datasets get one thread, with which every objective is fastest on them."""
    row_count = len(samples.y)
    group = SMALL if row_count < SMALL_ROWS else LARGE if row_count > LARGE_ROWS else MEDIUM
    return {
        "dataset": name,
        "row_count": row_count,
        "group": group if samples.kind == "binary" else MULTICLASS,
        "thread_count": options.thread_count if samples.X.size >= 500_000 else 1,
    }


def measure_overhead(options: Options) -> Records:
    """A whole `train` under log loss with a validation metric, early stopping and an empty callback.

    The baselines are an optimized NumPy objective and metric, and the built-in objective, both in the booster's own
    `train` with the same callbacks. All three grow the same trees, up to rounding, and run the same number of
    rounds: until the first of them stops early, and at most 100. The datasets are all the binary ones and the two
    smallest multiclass ones, on one split. Those with fewer than 500,000 cells get one thread. Binning is not timed.
    """
    multiclass = sorted(load_datasets(options, "multiclass"), key=lambda item: item[1].X.size)
    for name, samples in [*load_datasets(options, "binary"), *multiclass[:OVERHEAD_MULTICLASS_DATASETS]]:
        description = describe_dataset(name, samples, options)
        for booster_name, booster in BOOSTERS.items():
            trainer = Trainer(booster, samples, description["thread_count"], options.limit(100, 3), has_callbacks=True)
            fits = {
                "boostproper": partial(trainer.fit_boostproper, rule="log"),
                "numpy": trainer.bind_numpy_fit(),
                "builtin": trainer.fit_builtin,
            }
            outcomes = {name: get_best_round_and_loss(fit()) for name, fit in fits.items()}
            # Rounding can break ties between splits differently, and so move the round at which a fit stops.
            trainer.max_rounds = min(trainer.max_rounds, min(outcomes.values())[0] + EARLY_STOPPING_ROUNDS)
            timer = options.time_functions(fits, 5, 2)
            yield description | {
                "booster": booster_name,
                "over_numpy": timer.get_ratio("boostproper", "numpy"),
                "over_builtin": timer.get_ratio("boostproper", "builtin"),
                "seconds": timer.get_seconds("boostproper"),
                "best_round_and_loss": outcomes,
                "round_count": trainer.max_rounds,
            }


def summarize_overhead(records: pd.DataFrame) -> list[Table]:
    groups = [(group, records[records["group"] == group]) for group in GROUPS] + [("all", records)]
    rows = {
        _label_group(group, members): {
            f"{booster}: over {baseline}": compute_geometric_mean(members.loc[members["booster"] == booster, column])
            for column, baseline in (("over_numpy", "NumPy"), ("over_builtin", "built-in"))
            for booster in BOOSTERS
        }
        for group, members in groups
        if len(members)
    }
    caption = "Time of `train` over that of a NumPy objective and of the built-in objective, as geometric means"
    return [Table(caption, pd.DataFrame(rows).T.rename_axis("data (datasets)"))]


def measure_rules(options: Options) -> Records:
    """A binary `train` of 50 rounds with a validation metric under each rule, over the built-in objective's.

    It uses one split of each binary dataset. Those with fewer than 500,000 cells get one thread. Binning is not timed.
    """
    for name, samples in load_datasets(options, "binary"):
        description = describe_dataset(name, samples, options)
        for booster_name, booster in BOOSTERS.items():
            trainer = Trainer(booster, samples, description["thread_count"], options.limit(50, 3), has_callbacks=False)
            fits = {rule: partial(trainer.fit_boostproper, **arguments) for rule, arguments in RULE_ARGUMENTS.items()}
            timer = options.time_functions(fits | {"builtin": trainer.fit_builtin}, 3, 1.5)
            for rule in fits:
                yield description | {"booster": booster_name, "rule": rule, "ratio": timer.get_ratio(rule, "builtin")}


def summarize_rules(records: pd.DataFrame) -> list[Table]:
    means = [
        {"booster": booster, "data (datasets)": _label_group(group, members), "rule": rule}
        | {"ratio": compute_geometric_mean(members["ratio"])}
        for booster in BOOSTERS
        for group in GROUPS
        for rule, members in records[(records["booster"] == booster) & (records["group"] == group)].groupby(
            "rule", sort=False
        )
    ]
    cells = pivot(pd.DataFrame(means), ["booster", "data (datasets)"], "rule", "ratio")
    return [Table("Time of a binary fit of 50 rounds over the built-in objective's, as geometric means", cells)]


def _label_group(group: str, members: pd.DataFrame) -> str:
    return f"{group} ({members['dataset'].nunique()})"
