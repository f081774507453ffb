"""Cross-fitting against the other ways to get calibrated probabilities from all the rows."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV

import boostproper as bp
from bench.candidates import TIMEOUT_MARK, TIMEOUT_NOTE, Candidate
from bench.data import BOOSTERS, Samples, load_datasets
from bench.options import Options
from bench.tables import Records, Table, compute_geometric_mean, format_cell, pivot
from bench.timing import IterationTimer

MAX_TRAIN_ROWS = {"binary": 50_000, "multiclass": 6000}
MAX_TEST_ROWS = {"binary": 20_000, "multiclass": 5000}
PREDICTION_ROWS = 500
MAX_ROUNDS = 2000
EARLY_STOPPING_ROUNDS = 20
NATIVE_CLASSIFIERS = {"LightGBM": lgb.LGBMClassifier, "XGBoost": xgb.XGBClassifier}
PROPER_CLASSIFIERS = {"LightGBM": bp.ProperLGBMClassifier, "XGBoost": bp.ProperXGBClassifier}
README_PARAMS = {"trees": "shared", "colsample_bynode": 0.5}
BASELINE = "native"


class NativeClassifier(ClassifierMixin, BaseEstimator):
    """A native classifier, optionally with early stopping on a fifth of its rows.

    It exposes margins, on which `CalibratedClassifierCV` does better than on probabilities.
    """

    def __init__(self, model: Any, early_stopping_rounds: int | None) -> None:
        self.model = model
        self.early_stopping_rounds = early_stopping_rounds

    def fit(self, X: Any, y: np.ndarray) -> NativeClassifier:
        self.model_ = clone(self.model)
        self.classes_ = np.unique(y)
        if not (rounds := self.early_stopping_rounds):
            self.model_.fit(X, y)
            return self
        train, valid = Samples(X, y).split(0.2, 0)
        if isinstance(self.model, xgb.XGBModel):
            self.model_.set_params(callbacks=[xgb.callback.EarlyStopping(rounds=rounds, save_best=True)])
            self.model_.fit(*train, eval_set=[tuple(valid)], verbose=False)
        else:
            self.model_.fit(*train, eval_set=[tuple(valid)], callbacks=[lgb.early_stopping(rounds, verbose=False)])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        option = "output_margin" if isinstance(self.model, xgb.XGBModel) else "raw_score"
        return self.model_.predict(X, **{option: True})

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.model_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        return self.model_.predict(X)


class Predictor(NamedTuple):
    predict_probabilities: Callable[[Any], np.ndarray]
    get_size: Callable[[], int]
    has_timed_out: bool = False
    predict_natively: Callable[[Any], np.ndarray] | None = None  # Timed instead of `predict_probabilities`, if set.


def get_model_size(model: Any) -> int:
    """Returns the bytes of all the boosters in `model`, in their native formats."""
    if isinstance(model, CalibratedClassifierCV):
        return sum(get_model_size(calibrated.estimator) for calibrated in model.calibrated_classifiers_)
    model = getattr(model, "model_", model)
    if isinstance(model, xgb.XGBModel):
        return len(model.get_booster().save_raw("ubj"))
    return len(model.booster_.model_to_string())


def get_common_params(library: str, train: Samples) -> dict[str, Any]:
    if library == "XGBoost":
        return {"n_jobs": 1, "enable_categorical": True}
    # At LightGBM's default reg_lambda=0, multiclass leaf values diverge.
    return {"n_jobs": 1, "verbosity": -1} | ({"reg_lambda": 1} if train.kind == "multiclass" else {})


def fit_native(library: str, train: Samples, max_rounds: int) -> Predictor:
    classifier = NATIVE_CLASSIFIERS[library](n_estimators=max_rounds, **get_common_params(library, train))
    model = NativeClassifier(classifier, EARLY_STOPPING_ROUNDS).fit(*train)
    return Predictor(model.predict_proba, partial(get_model_size, model))


def fit_calibrated_classifier_cv(library: str, train: Samples, max_rounds: int) -> Predictor:
    classifier = NATIVE_CLASSIFIERS[library](n_estimators=min(max_rounds, 100), **get_common_params(library, train))
    method = "sigmoid" if train.kind == "binary" else "temperature"
    model = CalibratedClassifierCV(NativeClassifier(classifier, None), method=method, cv=5).fit(*train)
    return Predictor(model.predict_proba, partial(get_model_size, model))


def fit_cross_fitted(library: str, train: Samples, max_rounds: int, **params: Any) -> Predictor:
    params |= get_common_params(library, train) | {"early_stopping_rounds": EARLY_STOPPING_ROUNDS}
    model = PROPER_CLASSIFIERS[library](calibrate=True, n_estimators=max_rounds, progress=False, **params).fit(*train)
    predictor = Predictor(model.predict_proba, partial(get_model_size, model))
    if library == "LightGBM" and train.kind == "multiclass":
        # The estimator predicts shared trees much faster than its Booster, and the table is about the native model.
        return predictor._replace(predict_natively=lambda X: model.booster_.predict(X))
    return predictor


def fit_catboost(_library: str, train: Samples, max_rounds: int) -> Predictor:
    model = Candidate("catboost").fit(*train.split(0.2, 0), IterationTimer(), max_rounds)
    return Predictor(model.predict_probabilities, model.get_size, model.has_timed_out)


METHODS: dict[str, Callable[[str, Samples, int], Predictor]] = {
    BASELINE: fit_native,
    "`CalibratedClassifierCV`": fit_calibrated_classifier_cv,
    "cross-fitted": fit_cross_fitted,
    "the README's call": partial(fit_cross_fitted, **README_PARAMS),
    "the README's call, `ensemble=False`": partial(fit_cross_fitted, ensemble=False, **README_PARAMS),
}


def run_method(library: str, method: str, samples: Samples, seed: int, options: Options) -> dict[str, float]:
    train, test = samples.split(0.25, seed)
    train = train.subsample(MAX_TRAIN_ROWS[samples.kind])
    test = test.take_rows(np.arange(min(len(test.y), MAX_TEST_ROWS[samples.kind])))
    fit = partial(fit_catboost if library == "CatBoost" else METHODS[method], library, train)
    with warnings.catch_warnings(action="ignore"):
        if library == "CatBoost" or method not in (BASELINE, "`CalibratedClassifierCV`"):
            fit(1)  # Keeps compilation and imports out of the timed fit.
        start = time.perf_counter()
        predictor = fit(options.limit(MAX_ROUNDS, 2))
        seconds = time.perf_counter() - start
        likelihood = predictor.predict_probabilities(test.X)[np.arange(len(test.y)), test.y]
        predict = partial(predictor.predict_natively or predictor.predict_probabilities, test.X.iloc[:PREDICTION_ROWS])
        prediction_seconds = options.time_function(predict, 0.1)
    return {
        "log_loss": -np.log(likelihood.clip(1e-15)).mean(),
        "seconds": seconds,
        "size": predictor.get_size(),
        "prediction_seconds": prediction_seconds,
        "has_timed_out": float(predictor.has_timed_out),
    }


def measure_cross_fitting(options: Options) -> Records:
    """Test log loss, fit time, model size and prediction time, with one thread a fit.

    A quarter of each dataset is held out. At most 50,000 rows train and 20,000 test for two classes, and 6,000 and
    5,000 for more. Prediction is timed on 500 rows of a DataFrame.

    Datasets under 200,000 cells have three splits, and the others one. `CalibratedClassifierCV` has five folds of 100
    rounds, and the native model stops early. CatBoost has a timeout of 15 s. Multiclass LightGBM is cross-fitted with
    shared trees only, since a tree per class takes minutes on some datasets.
    """
    jobs = {}
    for name, samples in load_datasets(options, *MAX_TRAIN_ROWS):
        models = [(library, method) for library in BOOSTERS for method in METHODS] + [("CatBoost", BASELINE)]
        if samples.kind == "multiclass":
            models.remove(("LightGBM", "cross-fitted"))
        for seed in range(options.limit(3 if samples.X.size < 200_000 else 1, 1)):
            for library, method in models[:: 1 if seed % 2 == 0 else -1]:
                key = (samples.kind, name, samples.class_count, library, method, seed)
                jobs[key] = partial(run_method, library, method, samples, seed, options)
    key_names = ["kind", "dataset", "class_count", "library", "method"]
    results = pd.DataFrame(options.run_jobs(jobs)).T.rename_axis([*key_names, "seed"])
    means = results.groupby(key_names, sort=False).mean().reset_index()
    yield from means.assign(has_timed_out=means["has_timed_out"] > 0).to_dict("records")


def summarize_cross_fitting(records: pd.DataFrame) -> list[Table]:
    measures = {"log_loss": "loss", "seconds": "time", "size": "size", "prediction_seconds": "prediction"}
    baselines = records[records["method"] == BASELINE].set_index(["dataset", "library"])[list(measures)]

    def divide_by_baseline(libraries: pd.Series | list[str]) -> pd.DataFrame:
        keys = list(zip(records["dataset"], libraries, strict=True))
        return records.assign(**(records[list(measures)] / baselines.loc[keys].to_numpy()))

    is_catboost = records["library"] == "CatBoost"
    records = records.assign(model=(records["library"] + ", " + records["method"]).mask(is_catboost, "CatBoost"))
    ratios = divide_by_baseline(records["library"].replace("CatBoost", "LightGBM"))
    rows: dict[str, dict[str, str]] = {}
    for (kind, model), members in ratios[is_catboost | (ratios["method"] != BASELINE)].groupby(
        ["kind", "model"], sort=False
    ):
        timeout_count = members["has_timed_out"].sum()
        row = rows.setdefault("CatBoost, over LightGBM" if model == "CatBoost" else model, {})
        for column, title in measures.items():
            mean = compute_geometric_mean(members[column])
            if column == "log_loss":
                row[f"{kind}: loss"] = f"{mean:.3f}" + f" ({timeout_count}{TIMEOUT_MARK})" * bool(timeout_count)
            else:
                row[f"{kind}: {title}"] = format_cell(mean)
    counts = " and ".join(f"{count} {kind}" for kind, count in records.groupby("kind")["dataset"].nunique().items())
    caption = f"Over the same booster's native model with early stopping, as geometric means of {counts} datasets"
    means = Table(f"{caption}. {TIMEOUT_NOTE}, and follows their count", pd.DataFrame(rows).T.rename_axis("model"))

    ratios = divide_by_baseline(["XGBoost"] * len(records))
    texts = [
        f"{record.log_loss:.4f}, {record.seconds:.2f} s"
        if record.model == f"XGBoost, {BASELINE}"
        else f"{ratio.log_loss:.3f}, {format_cell(ratio.seconds)}" + TIMEOUT_MARK * record.has_timed_out
        for record, ratio in zip(records.itertuples(), ratios.itertuples(), strict=True)
    ]
    records = records.assign(text=texts, classes=records["class_count"]).sort_values("kind", kind="stable")
    methods = (BASELINE, "`CalibratedClassifierCV`", "the README's call")
    models = [f"{library}, {method}" for library in BOOSTERS for method in methods] + ["CatBoost"]
    by_dataset = pivot(records, ["dataset", "classes"], "model", "text")[models]
    return [means, Table("Test log loss and fit time of native XGBoost, and those of the others over them", by_dataset)]
