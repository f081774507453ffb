"""Other libraries that boost whole distributions, behind one signature. All stop early on the validation rows."""

from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
import scoringrules as sr
import xgboost as xgb
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

from bench.data import Samples

EARLY_STOPPING_ROUNDS = 30
QUANTILE_LEVELS = (np.arange(15) + 0.5) / 15
_CRPS_LEVELS = (np.arange(400).reshape(8, -1) + 0.5) / 400


class Prediction(NamedTuple):
    """The forecast for new rows. `compute_crps(y)` is not part of the prediction time."""

    mean: np.ndarray
    interval: np.ndarray
    compute_crps: Callable[[np.ndarray], np.ndarray]


type Predict = Callable[[pd.DataFrame], Prediction]
type FitFunction = Callable[[Samples, Samples, int], Predict]


def summarize_distribution(distribution: Any, shift: float) -> Prediction:
    """`distribution` is a frozen SciPy distribution of y + shift."""

    def compute_crps(y: np.ndarray) -> np.ndarray:
        scores = [sr.crps_quantile(y + shift, distribution.ppf(levels[:, None]).T, levels) for levels in _CRPS_LEVELS]
        return np.mean(scores, axis=0)

    return Prediction(distribution.mean() - shift, distribution.ppf([[0.05], [0.95]]).T - shift, compute_crps)


def compute_shift(family: str, y: np.ndarray) -> float:
    """Returns the shift that makes `y` positive, if `family` has positive support and `y` does not."""
    is_positive = family.lower().replace("-", "") in ("lognormal", "gamma")
    return float(0.2 * y.std() - y.min()) if is_positive and y.min() <= 0 else 0.0


def transform_target(samples: Samples, shift: float, scale: float = 1.0) -> Samples:
    return Samples(samples.X, (samples.y + shift) / scale)


def fit_ngboost(family: str, tree: dict[str, int], train: Samples, valid: Samples, max_rounds: int) -> Predict:
    from ngboost import NGBRegressor, distns

    def encode_features(X: pd.DataFrame) -> np.ndarray:
        """The trees of NGBoost accept no categories, so each is replaced by its mean target."""
        encoded = {name: X[name].map(means).astype(float) for name, means in target_means.items()}
        return X.assign(**encoded).fillna(-1e6).to_numpy(np.float32)

    target_means = {
        name: pd.Series(train.y).groupby(train.X[name].to_numpy()).mean() for name in train.X.select_dtypes("category")
    }
    shift = compute_shift(family, train.y)
    base = DecisionTreeRegressor(random_state=0, **tree)
    model = NGBRegressor(getattr(distns, family), Base=base, n_estimators=max_rounds, learning_rate=0.1, verbose=False)
    model.fit(
        encode_features(train.X),
        train.y + shift,
        encode_features(valid.X),
        (valid.y + shift).clip(1e-3 if shift else None),
        early_stopping_rounds=EARLY_STOPPING_ROUNDS,
    )
    return lambda X: summarize_distribution(
        model.pred_dist(encode_features(X), max_iter=model.best_val_loss_itr + 1).dist, shift
    )


def fit_xgboost_distribution(family: str, depth: int, train: Samples, valid: Samples, max_rounds: int) -> Predict:
    from xgboost_distribution import XGBDistribution

    class PatchedXGBDistribution(XGBDistribution):
        """Version 0.4.0 fails on XGBoost 3.5, where its base margins would also disable the prediction cache."""

        def _configure_fit(self, booster: Any, params: Any, feature_weights: Any) -> tuple[Any, ...]:
            return booster, None, params | {"base_score": list(map(float, self._starting_params))}, feature_weights

        def _get_base_margin(self, n_samples: int) -> None:
            return None

    shift = compute_shift(family, train.y)
    params = {
        "n_estimators": max_rounds,
        "early_stopping_rounds": EARLY_STOPPING_ROUNDS,
        "enable_categorical": True,
        "n_jobs": 1,
    }
    model = PatchedXGBDistribution(distribution=family, max_depth=depth, learning_rate=0.1, **params)
    model.fit(*transform_target(train, shift), eval_set=[tuple(transform_target(valid, shift))], verbose=False)

    def predict(X: pd.DataFrame) -> Prediction:
        parameters = {name: column.astype(float) for name, column in model.predict(X)._asdict().items()}
        return summarize_distribution(
            {"normal": stats.norm, "laplace": stats.laplace, "log-normal": stats.lognorm}[family](**parameters), shift
        )

    return predict


_LSS_DISTRIBUTIONS = {
    "Gaussian": lambda parameters: stats.norm(parameters["loc"], parameters["scale"]),
    "LogNormal": lambda parameters: stats.lognorm(parameters["scale"], scale=np.exp(parameters["loc"])),
    "StudentT": lambda parameters: stats.t(parameters["df"], parameters["loc"], parameters["scale"]),
}


def fit_lightgbmlss(
    family: str, stabilization: str, leaf_count: int, train: Samples, valid: Samples, max_rounds: int
) -> Predict:
    import torch
    from lightgbmlss import distributions
    from lightgbmlss.model import LightGBMLSS

    torch.set_num_threads(1)
    shift = compute_shift(family, train.y)
    scale = train.y.std()  # Its step sizes assume a target of unit variance.
    model = LightGBMLSS(getattr(getattr(distributions, family), family)(stabilization=stabilization))
    datasets = [lgb.Dataset(*transform_target(samples, shift, scale)) for samples in (train, valid)]
    params = {"num_threads": 1, "verbosity": -1, "max_delta_step": 1.0, "num_leaves": leaf_count}
    with redirect_stdout(None):
        model.train(
            params,
            datasets[0],
            max_rounds,
            datasets[1:],
            callbacks=[lgb.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
        )

    def predict(X: pd.DataFrame) -> Prediction:
        parameters = {name: column.to_numpy(float) for name, column in model.predict(X, pred_type="parameters").items()}
        scaled = summarize_distribution(_LSS_DISTRIBUTIONS[family](parameters), shift / scale)
        return Prediction(
            scaled.mean * scale, scaled.interval * scale, lambda y: scaled.compute_crps(y / scale) * scale
        )

    return predict


def fit_xgboost_quantiles(train: Samples, valid: Samples, max_rounds: int) -> Predict:
    """The quantiles are sorted and scored as equally likely values. The interval is interpolated between them."""
    params = {
        "objective": "reg:quantileerror",
        "quantile_alpha": QUANTILE_LEVELS,
        "nthread": 1,
    }
    options = {"enable_categorical": True, "nthread": 1}
    dataset = xgb.QuantileDMatrix(*train, **options)
    evals = [(xgb.DMatrix(*valid, **options), "valid")]
    model = xgb.train(
        params, dataset, max_rounds, evals=evals, early_stopping_rounds=EARLY_STOPPING_ROUNDS, verbose_eval=False
    )
    interpolation = np.array(
        [np.interp(stats.norm.ppf([0.05, 0.95]), stats.norm.ppf(QUANTILE_LEVELS), row) for row in np.eye(15)]
    )

    def predict(X: pd.DataFrame) -> Prediction:
        quantiles = np.sort(model.inplace_predict(X, (0, model.best_iteration + 1)), axis=1).astype(float)
        return Prediction(
            quantiles.mean(axis=1), quantiles @ interpolation, lambda y: sr.crps_quantile(y, quantiles, QUANTILE_LEVELS)
        )

    return predict


_NGBOOST_TREES = {"depth 3": {"max_depth": 3}, "31 leaves": {"max_leaf_nodes": 31, "min_samples_leaf": 20}}
PEERS: dict[str, dict[str, FitFunction]] = {
    "NGBoost": {
        f"{family}, {size}": partial(fit_ngboost, family, tree)
        for family in ("Normal", "LogNormal")
        for size, tree in _NGBOOST_TREES.items()
    },
    "LightGBMLSS": {
        f"{family}, stabilization {stabilization}, {leaf_count} leaves": partial(
            fit_lightgbmlss, family, stabilization, leaf_count
        )
        for family in _LSS_DISTRIBUTIONS
        for stabilization in ("None", "L2")
        for leaf_count in (8, 31)
    },
    "xgboost-distribution": {
        f"{family}, depth {depth}": partial(fit_xgboost_distribution, family, depth)
        for family in ("normal", "laplace", "log-normal")
        for depth in (3, 6)
    },
    # At a third of its default rate, its CRPS is within 1% and its time up to three times as long.
    "XGBoost quantiles": {"": fit_xgboost_quantiles},
}
