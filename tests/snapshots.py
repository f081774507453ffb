"""Every public object of a release, pickled beside the values that it gave.

`python -m tests.snapshots NAME` writes `tests/stored/NAME.pickle.xz` from the installed package.
"""

import lzma
import pickle
import sys
from pathlib import Path

import dask.array as da
import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from distributed import Client

import boostproper as bp

STORED_DIRECTORY = Path(__file__).parent / "stored"
ROW_COUNT = 240


def create_data():
    """Return numeric features, a table with every column type, and a target of each type, without using an RNG."""
    X = np.sin(np.outer(np.arange(1, ROW_COUNT + 1), [1.1, 2.3, 3.7]))
    value = 2 * X[:, 0] + X[:, 1] + np.sin(np.arange(ROW_COUNT) * 7.9)
    classes = np.digitize(value, [-0.7, 0.7])
    table = pd.DataFrame(
        {
            "unit price": X[:, 1],
            "city": np.array(["Oslo", "Zürich", "Łódź"], object)[np.digitize(X[:, 0], [-0.4, 0.4])],
            "shop": pd.Categorical(np.digitize(X[:, 1], [-0.5, 0.5]) * 10),
            "grade": pd.Categorical(np.array(["a", "b"], object)[(X[:, 0] > 0) * 1]),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(ROW_COUNT), "D"),
        }
    )
    targets = {"binary": (value > 0) * 1, "classes": classes, "text": np.array(["low", "mid", "top"])[classes]}
    return X, table, targets | {"value": value, "labels": np.column_stack([value > 0, X[:, 0] > 0, X[:, 1] > 0]) * 1}


X, TABLE, TARGETS = create_data()
FRAME = TABLE[["unit price", "shop", "grade"]].rename(columns={"unit price": "price"})
FORECASTS = 1 / (1 + np.exp(-2 * X[:, 0]))
SMALL_MODEL_PARAMS = {"n_estimators": 3, "max_depth": 2, "n_jobs": 1}


def create_rules():
    distances = pd.DataFrame([[0, 1, 5], [1, 0, 5], [5, 5, 0]], ["low", "mid", "top"], ["low", "mid", "top"])
    names = ["log", "brier", "exponential", "spherical", "vince", "rps", "beta(0.5,2)", "power(1.5)", "focal(2)"]
    rules = {name: bp.rule(name) for name in [*names, "pseudospherical(3)", "one_vs_rest(focal(2))"]}
    return rules | {
        "focused": bp.Beta.focused(0.2, 10),
        "from_distances": bp.from_distances(distances, "kinship"),
        "from_loss": bp.from_loss(lambda y, p: (y - p) ** 2),
        "from_entropy": bp.from_entropy(lambda p: np.sin(np.pi * p)),
        "from_weight": bp.from_weight(lambda p: 1 + p),
        "probability_scale": bp.probability_scale(lambda m: (2 * np.arctan(m) - 1) ** 2, name="tangent"),
    }


def create_booster_objects(name, rules):
    """Yields (name, kind, object)."""
    module = getattr(bp, name)
    is_xgboost = name == "xgboost"
    params = SMALL_MODEL_PARAMS | ({"enable_categorical": True} if is_xgboost else {"verbosity": -1})
    classifier_type = bp.ProperXGBClassifier if is_xgboost else bp.ProperLGBMClassifier
    regressor_type = bp.ProperXGBRegressor if is_xgboost else bp.ProperLGBMRegressor
    tangent = rules["probability_scale"]
    yield "objective", "objective", module.objective("brier", scale_pos_weight=2)
    yield "half-logit objective", "objective", module.objective("exponential", link="half_logit", normalize=False)
    yield "own-scale objective", "objective", module.objective(tangent, link=tangent.link)
    yield "margin metric", "metric", module.objective("brier").metric
    yield "probability metric", "metric", module.metric("spherical", on="probability")
    yield "unfitted classifier", "unfitted", classifier_type(rule="brier", calibrate=True, cv=2, **params)
    yield "unfitted regressor", "unfitted", regressor_type(n_bins=5, **params)
    variants = {
        "binary": ({"rule": rules["from_weight"]}, "binary"),
        "cross-fitted": ({"calibrate": True, "cv": 2}, "text"),
        "shared": ({"trees": "shared"}, "classes"),
        "multi-label": ({"trees": "shared", "calibrate": True, "cv": 2}, "labels"),
        "dart": ({"booster": "dart", "rate_drop": 0.5} if is_xgboost else {"boosting_type": "dart"}, "classes"),
    }
    for variant, (options, target) in variants.items():
        model = classifier_type(**params | options).fit(FRAME, TARGETS[target])
        yield f"{variant} classifier", "classifier", model
        booster = model.get_booster() if is_xgboost else model.booster_
        yield f"{variant} booster", "booster", booster
        yield f"{variant} file", "file", bytes(booster.save_raw("json")) if is_xgboost else booster.model_to_string()
    yield "regressor", "regressor", regressor_type(n_bins=5, cv=2, **params).fit(FRAME, TARGETS["value"])
    yield "plain regressor", "regressor", regressor_type(n_bins=5, **params).fit(FRAME, TARGETS["value"])
    weight = 1 + X[:, 2] ** 2
    comparison = bp.compare(TABLE, TARGETS["text"], ["brier"], name, 2, SMALL_MODEL_PARAMS, sample_weight=weight)
    yield "comparison", "comparison", comparison
    yield "compared model", "compared model", comparison.model("brier + calibration")
    yield "benchmark", "benchmark", bp.benchmark(X, TARGETS["binary"], ["brier"], name, SMALL_MODEL_PARAMS, cv=1)
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        dask_type = bp.dask.ProperDaskXGBClassifier if is_xgboost else bp.dask.ProperDaskLGBMClassifier
        model = dask_type(rule="brier", n_estimators=3).fit(da.from_array(X), da.from_array(TARGETS["binary"]))
        yield "dask classifier", "dask", model


def create_objects():
    """Yields (name, kind, object)."""
    rules = create_rules()
    y = TARGETS["binary"]
    for name, rule in rules.items():
        yield name, "rule", rule
    links = {"logit": bp.logit, "half_logit": bp.half_logit, "focal link": bp.Focal(2).link}
    for name, link in (links | {"tangent link": rules["probability_scale"].link}).items():
        yield name, "link", link
    rows = np.column_stack([FORECASTS / 2, FORECASTS / 2, 1 - FORECASTS])
    yield "check_proper", "propriety", bp.check_proper(lambda y, p: abs(y - p))
    yield "scorer", "scorer", bp.scorer("brier", pos_label=1)
    yield "crps scorer", "crps scorer", bp.scorer("crps")
    yield "Forecast", "forecast", bp.Forecast(rows, [0, 1, 3, 7])
    yield "decompose", "decomposition", bp.decompose(y, FORECASTS, n_resamples=9)
    yield "reliability", "reliability", bp.reliability(y, FORECASTS, n_resamples=9)
    yield "class reliability", "class reliability", bp.reliability(TARGETS["classes"], rows, n_resamples=9)
    yield "murphy", "murphy", bp.murphy(y, FORECASTS)
    yield "compare_forecasts", "comparison", bp.compare_forecasts(y, {"a": FORECASTS, "b": FORECASTS**2})
    for booster in ("xgboost", "lightgbm"):
        for name, kind, value in create_booster_objects(booster, rules):
            yield f"{booster} {name}", kind, value


def predict_with_booster(booster):
    return booster.predict(xgb.DMatrix(FRAME, enable_categorical=True) if isinstance(booster, xgb.Booster) else FRAME)


def load_booster(saved):
    return xgb.Booster(model_file=bytearray(saved)) if isinstance(saved, bytes) else lgb.Booster(model_str=saved)


class FixedModel:
    """A model for the scorers, whose forecasts are the same in every release."""

    classes_ = np.array([0, 1])

    def predict_proba(self, _):
        return np.column_stack([1 - FORECASTS, FORECASTS])

    def predict_distribution(self, X):
        return bp.Forecast(self.predict_proba(X), [-3, 0, 3])


def read_comparison(result):
    table = result.table.drop(columns="seconds", errors="ignore")
    return [table.to_numpy(), *result.probabilities.values(), result.summary, result.contenders, str(result)[:40]]


def read_dask_classifier(model):
    is_xgboost = hasattr(model, "get_booster")
    return [model.classes_, model.get_booster().inplace_predict(X) if is_xgboost else model.booster_.predict(X)]


# For each kind of object, a function that reads the values to compare through its public interface.
READERS = {
    "rule": lambda rule: [rule.name, rule.loss([0, 1], [[0.2, 0.7, 0.1]] * 2 if rule.multiclass else [0.3, 0.3])],
    "link": lambda link: [link([0.2, 0.7]), link.inverse([-0.3, 0.4])],
    "propriety": lambda result: [result.proper, result.strict, result.truth, result.forecast],
    "scorer": lambda scorer: [scorer(FixedModel(), X, TARGETS["binary"])],
    "crps scorer": lambda scorer: [scorer(FixedModel(), X, TARGETS["value"])],
    "forecast": lambda forecast: [forecast.mean(), forecast.std(), forecast.quantile([0.1, 0.9])],
    "decomposition": lambda parts: [parts.score, parts.miscalibration, parts.discrimination, parts.noise],
    "reliability": lambda curve: [curve.forecast, curve.observed, curve.lower, curve.histogram],
    "class reliability": lambda curves: [curve.observed for curve in curves],
    "murphy": lambda curve: [curve.thresholds, curve.cost],
    "objective": lambda obj: [obj.rule.name, obj.normalize, obj.scale_pos_weight, obj.link.inverse([0.3])],
    "metric": lambda metric: [metric.on, metric.value(np.array([0, 1]), np.array([-0.3, 0.6]) ** 2 * 2, None)],
    "unfitted": lambda model: [str(model.get_params()[name]) for name in ("rule", "calibrate", "cv", "n_estimators")],
    "classifier": lambda model: [model.predict_proba(FRAME), model.predict(FRAME), model.temperature_, model.classes_],
    "booster": lambda booster: [predict_with_booster(booster)],
    "file": lambda saved: [predict_with_booster(load_booster(saved))],
    "regressor": lambda model: [model.predict(FRAME), model.predict_distribution(FRAME).std(), model.bin_edges_],
    "comparison": read_comparison,
    "compared model": lambda model: [model.predict_proba(TABLE), model.oof_proba_, model.coding_(TABLE).astype(str)],
    "benchmark": lambda result: [result.table.to_numpy(), result.curves.to_numpy(), result.setup["seed"]],
    "dask": read_dask_classifier,
}


def read_values(kind, value):
    """Return the object's values as plain lists, which need no library to unpickle."""
    return [np.asarray(part).tolist() for part in READERS[kind](value)]


def load_snapshot(name):
    """Return a dict from each object's name to its kind, its pickle and its expected values."""
    return pickle.loads(lzma.decompress((STORED_DIRECTORY / f"{name}.pickle.xz").read_bytes()))


if __name__ == "__main__":
    snapshot = {name: (kind, pickle.dumps(value), read_values(kind, value)) for name, kind, value in create_objects()}
    (STORED_DIRECTORY / f"{sys.argv[1]}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(snapshot)))
