"""The other public calls, each against its fastest peer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

import boostproper as bp
from bench.data import BOOSTERS, Samples, create_native_dataset, get_builtin_params, make_synthetic_data
from bench.options import Options
from bench.tables import Records, Table, pivot


class CallPair(NamedTuple):
    name: str
    peer_name: str
    call: Callable[[], object]
    peer_call: Callable[[], object]


def iterate_estimator_pairs(booster: str, options: Options) -> Iterator[CallPair]:
    for row_count, class_count in [(1000, 2), (100_000, 2), (5000, 10)]:
        train, valid = make_synthetic_data(options.limit(row_count, 500), class_count).split(0.2, 0)
        params = {"n_estimators": options.limit(50, 3), "n_jobs": options.thread_count if row_count > 5000 else 1}
        if booster == "xgboost":
            models = [bp.ProperXGBClassifier(**params), xgb.XGBClassifier(**params)]
            arguments: dict[str, Any] = {"eval_set": [tuple(valid)], "verbose": False}
        else:
            models = [bp.ProperLGBMClassifier(verbosity=-1, **params), lgb.LGBMClassifier(verbosity=-1, **params)]
            arguments = {"eval_X": valid.X, "eval_y": valid.y}
        shape = f"{row_count:,} rows, {class_count} classes"
        peer_name = "the native estimator"
        yield CallPair(f"`fit`, {shape}", peer_name, *(partial(model.fit, *train, **arguments) for model in models))
        yield CallPair(f"`predict_proba`, {shape}", peer_name, *(partial(m.predict_proba, valid.X) for m in models))


def cross_validate_natively(booster: str, samples: Samples, params: dict[str, Any], round_count: int) -> None:
    """Does the work of `compare` on two models: each of three folds is binned once, and trained and scored twice."""
    for train_indices, test_indices in StratifiedKFold(3, shuffle=True, random_state=0).split(*samples):
        train, valid = samples.take_rows(train_indices).split(0.2, 0)
        test = samples.take_rows(test_indices)
        if booster == "xgboost":
            dataset = xgb.QuantileDMatrix(*train)
            evals = [(xgb.DMatrix(*valid), "valid")]
            fit = partial(xgb.train, evals=evals, early_stopping_rounds=20, verbose_eval=False)
        else:
            dataset = create_native_dataset(booster, train)
            valid_sets = [create_native_dataset(booster, valid, reference=dataset)]
            fit = partial(lgb.train, valid_sets=valid_sets, callbacks=[lgb.early_stopping(20, verbose=False)])
        for _ in range(2):
            log_loss(test.y, predict_natively(fit(params, dataset, round_count), test.X))


def predict_natively(model: xgb.Booster | lgb.Booster, X: Any) -> np.ndarray:
    return model.inplace_predict(X) if isinstance(model, xgb.Booster) else model.predict(X)


def iterate_workflow_pairs(booster: str, options: Options) -> Iterator[CallPair]:
    import dask.array as da
    from distributed import Client
    from xgboost.dask import DaskXGBClassifier

    samples = make_synthetic_data(options.limit(50_000, 1000))
    train, valid = samples.split(0.2, 0)
    round_count = options.limit(30, 3)
    params = get_builtin_params(booster, samples, options.thread_count)
    dataset = create_native_dataset(booster, train)
    module = getattr(bp, booster)
    native_module = xgb if booster == "xgboost" else lgb
    model = native_module.train(params, dataset, options.limit(100, 3))

    calls = (partial(api.cv, params, dataset, round_count, nfold=3) for api in (module, native_module))
    yield CallPair("`cv`", "the native `cv`", *calls)
    yield CallPair(
        "`calibrate`",
        "`predict` and `LogisticRegression`",
        partial(module.calibrate, model, *valid),
        lambda: LogisticRegression().fit(bp.logit(predict_natively(model, valid.X))[:, None], valid.y),
    )
    compare_params = {"n_estimators": round_count, "n_jobs": options.thread_count}
    yield CallPair(
        "`compare`, two models",
        "a loop over the folds",
        partial(bp.compare, *samples, ["log"], booster, 3, compare_params, calibrate=False, progress=False),
        partial(cross_validate_natively, booster, samples, params, round_count),
    )
    if booster == "xgboost":
        classifiers = [bp.dask.ProperDaskXGBClassifier, DaskXGBClassifier]
    else:
        classifiers = [partial(cls, verbosity=-1) for cls in (bp.dask.ProperDaskLGBMClassifier, lgb.DaskLGBMClassifier)]
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        chunk_size = len(samples.y) // 4
        X = da.from_array(samples.X.to_numpy(), (chunk_size, -1))
        arrays = client.persist([X, da.from_array(samples.y, chunk_size)])
        calls = (partial(cls(n_estimators=options.limit(50, 3)).fit, *arrays) for cls in classifiers)
        yield CallPair("`fit` on two Dask workers", "the native estimator", *calls)


def iterate_function_pairs(row_count: int) -> Iterator[CallPair]:
    import scoringrules
    from bokbokbok.loss_functions.classification import WeightedFocalLoss
    from model_diagnostics import scoring

    rng = np.random.default_rng(0)
    p = rng.random(row_count)
    y = (rng.random(row_count) < p).astype(float)
    margin = bp.logit(p)
    dataset = create_native_dataset("lightgbm", Samples(np.zeros((row_count, 1)), y))
    for rule, peer in ((bp.Log(), scoringrules.log_score), (bp.Brier(), scoringrules.brier_score)):
        name = f"`{type(rule).__name__}().score`"
        yield CallPair(name, "scoringrules", partial(rule.score, y, p), lambda peer=peer: peer(y, p).mean())
    yield CallPair(
        "the `focal(2)` objective",
        "bokbokbok",
        partial(bp.lightgbm.objective("focal(2)"), margin, dataset),
        partial(WeightedFocalLoss(1.0, 2.0), margin, dataset),
    )
    yield CallPair(
        "`decompose`",
        "model-diagnostics",
        partial(bp.decompose, y, p),
        partial(scoring.decompose, y, p, scoring_function=scoring.SquaredError()),
    )
    yield CallPair(
        "`reliability`, without its band",
        "`IsotonicRegression`",
        partial(bp.reliability, y, p, n_resamples=0),
        partial(IsotonicRegression().fit, p, y),
    )
    yield CallPair(
        "`calibration_table`, with two fits and their intervals",
        "`LogisticRegression`, for the slope alone",
        partial(bp.calibration_table, y, p),
        partial(LogisticRegression().fit, margin[:, None], y),
    )


def measure_calls(options: Options) -> Records:
    """The estimators, workflows and diagnostics over their peers, on synthetic data.

    Estimators train 50 rounds with an evaluation set, on one thread up to 5,000 rows. Workflows have 50,000 rows.
    """

    def measure_pair(pair: CallPair) -> dict[str, Any]:
        timer = options.time_functions({"boostproper": pair.call, "peer": pair.peer_call}, 3, 0.5)
        return {"call": pair.name, "peer": pair.peer_name, "ratio": timer.get_ratio("boostproper", "peer")}

    for booster_name, booster in BOOSTERS.items():
        for iterate_pairs in (iterate_estimator_pairs, iterate_workflow_pairs):
            for pair in iterate_pairs(booster, options):
                yield {"kind": "training", "column": booster_name} | measure_pair(pair)
    for row_count in (1000, options.limit(1_000_000, 2000)):
        for pair in iterate_function_pairs(row_count):
            yield {"kind": "scoring", "column": f"{row_count:,} rows"} | measure_pair(pair)


def summarize_calls(records: pd.DataFrame) -> list[Table]:
    return [
        Table(f"Time of the {kind} calls over their peers'", pivot(members, ["call", "peer"], "column", "ratio"))
        for kind, members in records.groupby("kind", sort=False)
    ]
