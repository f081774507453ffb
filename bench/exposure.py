"""The regressors with an exposure, against the built-in Poisson objectives with an offset, on simulated claims."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from scipy import stats
from scipy.special import kl_div

import boostproper as bp
from bench.data import BOOSTERS
from bench.options import Options
from bench.tables import Records, Table

ROW_COUNT = 60_000
SHORT_EXPOSURE = 0.2
PORTFOLIOS = {  # The claims per year, and the size of the negative binomial distribution.
    "Poisson, 0.1": (0.1, None),
    "overdispersed, 0.1": (0.1, 1),
    "Poisson, 3": (3, None),
    "overdispersed, 3": (3, 2),
}
COMMON_PARAMS = {"n_estimators": 2000, "early_stopping_rounds": 30, "n_jobs": 1}
TUNED_PARAMS = [{"max_depth": depth, "learning_rate": 0.1} for depth in (2, 3, 6)]


class Policies(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    exposure: np.ndarray
    true_mean: np.ndarray


type Predict = Callable[[Policies], bp.Forecast]


def simulate_policies(rate: float, size: float | None, row_count: int, seed: int) -> Policies:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 10), np.float32).clip(-2.5, 2.5)
    exposure = np.where(rng.random(row_count) < 0.4, 1, rng.uniform(0.02, 1, row_count))
    risk = np.exp(0.4 * X[:, 0] + 0.3 * np.sin(2 * X[:, 1]) + 0.5 * (X[:, 2] > 0) * (X[:, 3] > 0))
    true_mean = rate * risk / risk.mean() * exposure
    counts = rng.poisson(true_mean * (rng.gamma(size, 1 / size, row_count) if size else 1))
    return Policies(X, counts, exposure, true_mean)


def fit_regressor(booster: str, params: dict[str, Any], train: Policies, valid: Policies) -> Predict:
    model: Any
    if booster == "xgboost":
        model = bp.ProperXGBRegressor(**params)
        options = {"eval_set": [valid[:2]], "exposure_eval_set": [valid.exposure], "verbose": False}
    else:
        model = bp.ProperLGBMRegressor(**params)
        options = {"eval_X": valid.X, "eval_y": valid.y, "eval_exposure": [valid.exposure]}
    model.fit(train.X, train.y, exposure=train.exposure, **options)
    return lambda rows: model.predict_distribution(rows.X, exposure=rows.exposure, truncate=True)


def fit_poisson(booster: str, params: dict[str, Any], train: Policies, valid: Policies) -> Predict:
    """Rates weighted by exposure have the gradients of an offset, without XGBoost's slow path for base margins."""
    model: Any
    valid_rate = valid.y / valid.exposure
    if booster == "xgboost":
        model = xgb.XGBRegressor(objective="count:poisson", **params)
        options = {"eval_set": [(valid.X, valid_rate)], "sample_weight_eval_set": [valid.exposure], "verbose": False}
    else:
        model = lgb.LGBMRegressor(objective="poisson", verbosity=-1, **params)
        options = {"eval_X": valid.X, "eval_y": valid_rate, "eval_sample_weight": [valid.exposure]}
    model.fit(train.X, train.y / train.exposure, sample_weight=train.exposure, **options)

    def predict(rows: Policies) -> bp.Forecast:
        means = model.predict(rows.X) * rows.exposure
        counts = np.arange(stats.poisson.isf(1e-9, means.max()) + 1)
        return bp.Forecast(stats.poisson.pmf(counts, means[:, None]), np.append(-0.5, counts + 0.5))

    return predict


def score_forecast(forecast: bp.Forecast, rows: Policies) -> dict[str, float]:
    means, is_short, is_full = forecast.mean(), rows.exposure < SHORT_EXPOSURE, rows.exposure == 1
    return {
        "short": means[is_short].sum() / rows.true_mean[is_short].sum(),
        "full": means[is_full].sum() / rows.true_mean[is_full].sum(),
        "deviance": 2 * kl_div(rows.y, means).mean(),
        "crps": forecast.crps(rows.y).mean(),
        "coverage": np.mean(abs(forecast.pit(rows.y)[is_full] - 0.5) < 0.45),
    }


def measure_exposure(options: Options) -> Records:
    """Early-stopped fits on one thread. Each model takes the tree depth with its best validation deviance."""
    row_count = options.limit(ROW_COUNT, 600)
    common_params = COMMON_PARAMS | {"n_estimators": options.limit(2000, 3)}
    for name, (rate, size) in PORTFOLIOS.items():
        train, valid, test = (
            simulate_policies(rate, size, count, seed)
            for seed, count in enumerate([row_count, row_count // 4, row_count])
        )
        for booster_name, booster in BOOSTERS.items():
            fits = {}
            for model, fit in {"regressor": fit_regressor, "Poisson": fit_poisson}.items():
                candidates = [partial(fit, booster, common_params | params, train, valid) for params in TUNED_PARAMS]
                deviances = [score_forecast(candidate()(valid), valid)["deviance"] for candidate in candidates]
                fits[model] = candidates[int(np.argmin(deviances))]
            timer = options.time_functions(fits, 3, 0)
            for model, fit_model in fits.items():
                timing = {"seconds": timer.get_seconds(model), "time_ratio": timer.get_ratio(model, "Poisson")}
                scores = score_forecast(fit_model()(test), test)
                yield {"portfolio": name, "booster": booster_name, "model": model} | timing | scores


def summarize_exposure(records: pd.DataFrame) -> list[Table]:
    records = records.rename(columns={"portfolio": "claims a year"}).set_index(["claims a year", "booster"])
    regressor, poisson = (records[records["model"] == model] for model in ("regressor", "Poisson"))

    def format_pairs(column: str, format_spec: str) -> list[str]:
        return [
            f"{a:{format_spec}}, {b:{format_spec}}" for a, b in zip(regressor[column], poisson[column], strict=True)
        ]

    cells = {
        "mean over truth, short": format_pairs("short", ".2f"),
        "mean over truth, full": format_pairs("full", ".2f"),
        "90% coverage, full": format_pairs("coverage", ".0%"),
        "deviance ratio": (regressor["deviance"] / poisson["deviance"]).map("{:.3f}".format),
        "CRPS ratio": (regressor["crps"] / poisson["crps"]).map("{:.3f}".format),
        "fit time ratio": regressor["time_ratio"],
    }
    return [
        Table(
            "The regressor, then the Poisson objective, or the ratio of the two", pd.DataFrame(cells, regressor.index)
        )
    ]
