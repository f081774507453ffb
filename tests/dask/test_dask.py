"""A real cluster of two workers on loopback, with uneven shards that are sorted by label."""

import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import dask
import dask.array as da
import dask.dataframe as dd
import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal
from xgboost import dask as dxgb

import boostproper as bp
from boostproper.training.row_sampling import sampler, support
from boostproper.xgboost.booster import XGBoostAdapter
from tests.boosters import LightGBM, XGBoost, predict_with_standalone_objective
from tests.problems import load_stored_pickle, make_classification_data
from tests.training.row_sampling.models import make_frame, predict_leaves, read_trees

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("dask")]


def create_cluster():
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


@pytest.fixture(scope="module")
def client():
    with create_cluster() as workers, Client(workers) as client:
        yield client


def make_label_sorted_data(row_count, classes, seed=0):
    X, y = make_classification_data(row_count, classes, seed)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def shard_arrays(client, split_index, *arrays):
    """Put the rows before `split_index` on one worker, and the others on the second."""
    workers = sorted(client.scheduler_info()["workers"])

    def scatter_array(array):
        parts = [part for part in (array[:split_index], array[split_index:]) if len(part)]
        futures = [
            client.scatter(part, workers=[worker], hash=False) for part, worker in zip(parts, workers, strict=False)
        ]
        wait(futures)
        if isinstance(array, pd.DataFrame):
            return dd.from_delayed(futures, array[:0], verify_meta=False)
        return da.concatenate(
            [
                da.from_delayed(dask.delayed(future), part.shape, part.dtype)
                for future, part in zip(futures, parts, strict=True)
            ]
        )

    return [scatter_array(array) for array in arrays]


def create_dask_classifier(backend, **params):
    estimator_class = bp.dask.ProperDaskXGBClassifier if backend.name == "xgboost" else bp.dask.ProperDaskLGBMClassifier
    tree_params = {"max_depth": 3} if backend.name == "xgboost" else {"num_leaves": 8, "verbosity": -1}
    return estimator_class(**{"n_estimators": 30} | tree_params | params)


def make_discrete_data(row_count, classes, seed=0):
    """With three values per feature, every shard has the bins of a local fit, so the trees are the same."""
    X, y = make_label_sorted_data(row_count, classes, seed)
    return X.round().clip(-1, 1) + 2, y


@pytest.mark.parametrize(
    ("classes", "rule", "params"),
    [
        (2, "brier", {}),
        (2, "exponential", {}),
        (2, bp.from_weight(lambda p: 1 + 4 * p), {"scale_pos_weight": 2, "pos_label": "b"}),
        (3, "exponential", {}),
        (3, "spherical", {}),
    ],
    ids=str,
)
def test_distributed_fit_matches_standalone_objective(client, backend, classes, rule, params):
    X, y = make_discrete_data(12_000, classes)
    labels = np.array(["c", "b"] if params else ["a", "b", "c"])
    weight = 1 + (X[:, 3] > 2) * 1.0
    dX, dy, dweight = shard_arrays(client, 3000, X, labels[y], weight)
    assert not y[:3000].any()
    model = create_dask_classifier(backend, rule=rule, n_estimators=8, learning_rate=0.3, **params).fit(
        dX, dy, sample_weight=dweight
    )
    model = pickle.loads(pickle.dumps(model))
    p = model.predict_proba(dX).compute()
    assert_array_equal(model.predict(dX).compute(), model.classes_[p.argmax(axis=1)])
    p = p[:, 0 if params else 1] if classes == 2 else p
    standalone, log_loss_baseline = (
        predict_with_standalone_objective(backend, candidate_rule, X, y, weight * (1 + y * bool(params)), rounds=8)
        for candidate_rule in (rule, "log")
    )
    assert_allclose(p, standalone, atol=2e-5)
    assert abs(p - log_loss_baseline).max() > 0.01


@pytest.mark.parametrize(("trees", "split_index"), [("shared", 3000), ("ordered", 3000), ("shared", 12_000)])
def test_distributed_shared_trees_match_local_fit(client, trees, split_index):
    X, y = make_discrete_data(12_000, 4)
    X_valid, y_valid = make_discrete_data(3000, 4, seed=1)
    backend = XGBoost()
    weight = 1 + (X[:, 3] > 2) * 1.0
    options = {"rule": "brier", "trees": trees, "eval_metric": "merror"}
    dX, dy, dweight = shard_arrays(client, split_index, X, y, weight)
    valid = tuple(shard_arrays(client, 500, X_valid, y_valid))
    distributed_model = local_model = None
    for _ in range(2):  # The second fit continues the first.
        distributed_model = create_dask_classifier(backend, n_estimators=5, **options).fit(
            dX, dy, sample_weight=dweight, eval_set=[valid], verbose=False, xgb_model=distributed_model
        )
        local_model = backend.create_classifier(n_estimators=5, **options).fit(
            X, y, sample_weight=weight, eval_set=[(X_valid, y_valid)], verbose=False, xgb_model=local_model
        )
        assert_allclose(distributed_model.predict_proba(dX).compute(), local_model.predict_proba(X), atol=2e-5)
        for name, values in local_model.evals_result()["validation_0"].items():
            assert_allclose(distributed_model.evals_result()["validation_0"][name], values, rtol=1e-5)


def test_shared_trees_stop_early_and_reject_unsupported_options(client):
    dX, dy = shard_arrays(client, 200, *make_label_sorted_data(600, 4))
    X_valid, y_valid = make_classification_data(600, 4, seed=1)
    valid = tuple(shard_arrays(client, 200, X_valid, y_valid))
    model = create_dask_classifier(XGBoost(), trees="shared", n_estimators=300, early_stopping_rounds=5)
    model.fit(dX, dy, eval_set=[valid], verbose=False)
    assert model.get_booster().num_boosted_rounds() == model.best_iteration + 1 < 200
    assert bp.Log().score(y_valid, model.predict_proba(valid[0]).compute()) == pytest.approx(model.best_score, rel=1e-5)
    with pytest.raises(ValueError, match="base margins cannot reach shared trees"):
        create_dask_classifier(XGBoost(), trees="shared").fit(dX, dy, base_margin=dX[:, :4])
    with pytest.raises(ValueError, match="cannot add up the leaves"):
        create_dask_classifier(LightGBM(), trees="shared").fit(dX, dy)


@pytest.fixture
def set_min_sample_size(client, monkeypatch):
    """A function that sets the sampler's `MIN_SAMPLE_SIZE` on the workers. Only the client reads `MIN_ROW_COUNT`."""
    monkeypatch.setattr(support, "MIN_ROW_COUNT", 6000)
    monkeypatch.setattr(support, "WIDE_FEATURE_COUNT", 1)

    def set_on_workers(size):
        client.run(lambda: setattr(import_module("boostproper.training.row_sampling.sampler"), "MIN_SAMPLE_SIZE", size))

    yield set_on_workers
    set_on_workers(sampler.MIN_SAMPLE_SIZE)


def record_sample_sizes(client):
    """Return a function that returns, by worker, the row counts of the matrices that trees were grown on since."""

    def start_recording():
        boost = getattr(XGBoostAdapter.boost, "original", XGBoostAdapter.boost)

        def boost_and_record(adapter, sample, *arguments):
            boost_and_record.sizes.append(sample.num_row())
            boost(adapter, sample, *arguments)

        boost_and_record.original, boost_and_record.sizes = boost, []
        XGBoostAdapter.boost = boost_and_record

    client.run(start_recording)
    return lambda: [sizes for _, sizes in sorted(client.run(lambda: XGBoostAdapter.boost.sizes).items())]


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (4, "shared")])
def test_row_sampling_with_all_rows_matches_local_fit(client, set_min_sample_size, classes, trees):
    set_min_sample_size(10**9)
    X, y = make_discrete_data(6000, classes)
    options = {"rule": "brier", "trees": trees, "n_estimators": 4}
    dX, dy = shard_arrays(client, 1500, X, y)
    distributed_model = local_model = None
    for _ in range(2):  # The second fit continues the first.
        get_sample_sizes = record_sample_sizes(client)
        distributed_model = create_dask_classifier(XGBoost(), row_sampling="importance", **options).fit(
            dX, dy, xgb_model=distributed_model
        )
        local_model = XGBoost().create_classifier(**options).fit(X, y, xgb_model=local_model)
        assert get_sample_sizes() == [[1500] * 4, [4500] * 4]
        assert_allclose(distributed_model.predict_proba(dX).compute(), local_model.predict_proba(X), atol=2e-5)


@pytest.mark.parametrize(
    ("classes", "trees", "layout", "has_categories"),
    [
        (2, "per_class", "uneven", True),
        (2, "per_class", "no rows", False),  # With categories, XGBoost rejects a worker without rows.
        (2, "per_class", "empty sample", True),
        (4, "shared", "no rows", False),
        (4, "shared", "empty sample", True),
    ],
)
def test_workers_sample_their_own_rows(client, set_min_sample_size, classes, trees, layout, has_categories):
    set_min_sample_size(100)
    X, y = make_classification_data(6000, classes)
    X_valid, y_valid = make_label_sorted_data(1000, classes, seed=1)
    if has_categories:
        X, X_valid = make_frame(X), make_frame(X_valid)
    weight = np.where((np.arange(6000) < 1500) & (layout == "empty sample"), 0.0, 1.0)
    dX, dy, dweight = shard_arrays(client, 6000 if layout == "no rows" else 1500, X, y, weight)
    valid = tuple(shard_arrays(client, 300, X_valid, y_valid))
    get_sample_sizes = record_sample_sizes(client)
    options = {"rule": "brier", "trees": trees, "eval_metric": "merror" if classes > 2 else "error"}
    model = create_dask_classifier(XGBoost(), row_sampling="importance", n_estimators=6, **options)
    model.fit(dX, dy, sample_weight=dweight, eval_set=[valid], verbose=False)

    first_sizes = np.array(get_sample_sizes())[:, 0]
    assert 100 < first_sizes.sum() < 4000
    assert (first_sizes.min() <= 1) == (layout != "uneven")
    booster, log = model.get_booster(), model.evals_result()["validation_0"]
    p = booster.inplace_predict(X_valid)
    assert_allclose(log["brier"][-1], bp.Brier().score(y_valid, p), rtol=1e-5)
    assert_allclose(log[options["eval_metric"]][-1], np.mean((p.argmax(axis=1) if classes > 2 else p > 0.5) != y_valid))
    assert log["brier"][-1] < 0.95 * log["brier"][0]
    if classes == 2:  # At the base rate, every row has the same hessian.
        tree, leaves = read_trees(XGBoost(), booster)[0], predict_leaves(XGBoost(), booster, X)[0]
        assert_allclose(
            tree["leaf_weight"] / tree["leaf_weight"].sum(), np.bincount(leaves, weight) / weight.sum(), 1e-5
        )
    if has_categories:
        assert booster.get_categories(export_to_arrow=True).to_arrow()[0][1].to_pylist() == list("ebdac")


def test_row_sampling_is_off_below_the_global_row_count(client, set_min_sample_size):
    get_sample_sizes = record_sample_sizes(client)
    dX, dy = shard_arrays(client, 1500, *make_discrete_data(5999, 2))
    create_dask_classifier(XGBoost(), row_sampling="importance", n_estimators=2).fit(dX, dy)
    assert get_sample_sizes() == [[], []]


def test_lightgbm_rejects_row_sampling(client):
    X, y = make_discrete_data(1000, 2)
    dX, dy = shard_arrays(client, 300, X, y)
    with pytest.raises(ValueError, match="workers cannot sum the leaf statistics: use ProperDaskXGBClassifier"):
        create_dask_classifier(LightGBM(), row_sampling="importance").fit(dX, dy)
    model = create_dask_classifier(LightGBM(), row_sampling=None, n_estimators=2).fit(dX, dy)
    assert model.to_local().row_sampling is None
    assert_allclose(model.to_local().predict_proba(X), model.predict_proba(dX).compute())


def test_continued_fit_matches_single_longer_fit(client, backend):
    dX, dy = shard_arrays(client, 3000, *make_discrete_data(8000, 2))
    evaluation = {"eval_set": [(dX, dy)], "verbose": False} if backend.name == "xgboost" else {}
    options = {"rule": "brier"} | ({"eval_metric": "auc"} if backend.name == "xgboost" else {})
    first, single_fit = (
        create_dask_classifier(backend, n_estimators=n, **options).fit(dX, dy, **evaluation) for n in (3, 6)
    )
    second = create_dask_classifier(backend, n_estimators=3, **options).fit(
        dX, dy, **{backend.init_keyword: first}, **evaluation
    )
    assert_allclose(second.predict_proba(dX).compute(), single_fit.predict_proba(dX).compute(), atol=1e-5)
    with pytest.raises(ValueError, match="the model to continue has"):
        create_dask_classifier(backend).fit(dX, dy + 1, **{backend.init_keyword: first})


def test_declared_class_order_is_respected(client, backend):
    X, y = make_discrete_data(6000, 3)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, grade=pd.Categorical.from_codes(y, list("cab"), ordered=True))
    frame = dd.from_pandas(frame, npartitions=2)
    features = frame.drop(columns=["y", "grade"])
    label_p, index_p = (
        np.asarray(
            create_dask_classifier(backend, rule="rps", n_estimators=4)
            .fit(features, frame[name])
            .predict_proba(features)
            .compute()
        )
        for name in ("grade", "y")
    )
    assert_allclose(label_p, index_p[:, [1, 2, 0]], atol=1e-5)


def test_lightgbm_class_weights_and_checkpoints_match_local_fit(client, tmp_path):
    backend = LightGBM()
    X, y = make_discrete_data(8000, 2)
    options = {"rule": "brier", "n_estimators": 4, "is_unbalance": True, "class_weight": {1: 0.5}}
    save = backend.create_callback(lambda model, _: model.save_model(tmp_path / f"{os.getpid()}.txt"))
    model = create_dask_classifier(backend, **options).fit(*shard_arrays(client, 3000, X, y), callbacks=[save])
    expected = backend.create_classifier(**options).fit(X, y).predict_proba(X)[:, 1]
    for booster in (model.booster_, *map(backend.load_model, tmp_path.iterdir())):
        assert_allclose(booster.predict(X), expected, atol=1e-5)
    assert len(list(tmp_path.iterdir())) == 2


def test_lightgbm_rejects_normalized_standalone_objective(client):
    X, y = make_discrete_data(6000, 2)
    dX, dy = shard_arrays(client, 3000, X, y)
    options = {"n_estimators": 3, "verbosity": -1}
    with pytest.raises(ValueError, match="ProperDaskLGBMClassifier"):
        lgb.DaskLGBMRegressor(objective=bp.lightgbm.objective("brier"), **options).fit(dX, dy)
    options["objective"] = bp.lightgbm.objective("brier", normalize=False)
    actual = lgb.DaskLGBMRegressor(**options).fit(dX, dy).to_local().predict(X)
    assert_allclose(actual, lgb.LGBMRegressor(**options).fit(X, y).predict(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*booster=dart")
def test_xgboost_dart_stops_early(client):
    dX, dy = shard_arrays(client, 500, *(validation_data := make_label_sorted_data(2000, 2, seed=1)))
    params = {"booster": "dart", "rate_drop": 0.1, "max_depth": 8, "learning_rate": 1, "early_stopping_rounds": 5}
    model = create_dask_classifier(XGBoost(), **params).fit(
        *shard_arrays(client, 500, *make_label_sorted_data(2000, 2)), eval_set=[(dX, dy)], verbose=0
    )
    assert_allclose(model.best_score, bp.Log().score(validation_data[1], model.predict_proba(dX).compute()), rtol=1e-5)


def test_first_release_pickles_load(client):
    for model, p in load_stored_pickle("0.1.0-dask"):
        assert_allclose(model.predict_proba(da.from_array(make_classification_data(20)[0])).compute(), p, rtol=1e-5)


def test_single_class_shards_start_at_global_base_rate(client, backend):
    X, y = make_label_sorted_data(4000, 2)
    model = create_dask_classifier(backend, rule="brier", n_estimators=1, learning_rate=1e-6).fit(
        *shard_arrays(client, (y == 0).sum(), X, y)
    )
    assert_allclose(model.predict_proba(da.from_array(X)).compute()[:, 1], y.mean(), atol=1e-5)


def test_dask_dataframes_are_accepted(client, backend):
    X, y = make_classification_data(4000)
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=np.where(y, "late", "early")), npartitions=4)
    model = create_dask_classifier(backend, rule="brier").fit(frame.drop(columns="y"), frame["y"])
    assert np.mean((np.asarray(model.predict(frame.drop(columns="y")).compute()) == "late") == y) > 0.75


@pytest.mark.parametrize(("classes", "split_index"), [(2, 500), (3, 500), (3, 3000)])
def test_xgboost_metrics_are_global_and_stop_training(client, rng, classes, split_index):
    X, y = make_label_sorted_data(3000, classes, seed=1)
    weight = rng.random(3000)
    dX, dy, dweight = shard_arrays(client, split_index, X, y, weight)
    model = bp.dask.ProperDaskXGBClassifier(rule="brier", stop_on="spherical", early_stopping_rounds=3, n_estimators=99)
    model.fit(
        *shard_arrays(client, 900, *make_label_sorted_data(4000, classes)),
        eval_set=[(dX, dy)],
        sample_weight_eval_set=[dweight],
        verbose=False,
    )
    p = model.predict_proba(dX).compute()
    log = model.evals_result()["validation_0"]
    assert model.get_booster().num_boosted_rounds() == model.best_iteration + 1 == np.argmin(log["spherical"]) + 1
    assert_allclose(model.best_score, bp.Spherical().score(y, p, weight), rtol=1e-6)
    assert_allclose(log["brier"][model.best_iteration], bp.Brier().score(y, p, weight), rtol=1e-6)


def test_standalone_objective_trains_with_xgboost_dask(client):
    X, y = make_label_sorted_data(6000, 2)
    obj = bp.xgboost.objective("brier")
    dX, dy = shard_arrays(client, 1500, X, y)
    data = dxgb.DaskDMatrix(client, dX, dy)
    result = dxgb.train(
        client,
        {"max_depth": 3} | obj.params(y),
        data,
        20,
        evals=[(data, "train")],
        obj=obj,
        custom_metric=obj.metric,
        verbose_eval=False,
    )
    p = result["booster"].inplace_predict(X)
    assert_allclose(result["history"]["train"]["brier"][-1], bp.Brier().score(y, p), atol=1e-6)
    assert_allclose(p.mean(), y.mean(), atol=0.01)


def test_worker_failure_raises_from_fit(backend):
    with create_cluster() as workers, Client(workers) as client:
        X, y = shard_arrays(client, 3000, *make_label_sorted_data(12_000, 2))
        worker_pid = min(client.run(os.getpid).values())

        def kill_worker(model, index):
            if index == 3 and os.getpid() == worker_pid:
                time.sleep(2)  # LightGBM detects the failure only if the other worker has already written to this one.
                os.kill(worker_pid, signal.SIGKILL)

        model = create_dask_classifier(backend, rule="brier")
        options = {"callbacks": [backend.create_callback(kill_worker)]}
        if backend.name == "xgboost":
            model.set_params(callbacks=options.pop("callbacks"))
        model.client = client
        with ThreadPoolExecutor(1) as pool:
            fit = pool.submit(model.fit, X, y, **options)
            try:
                assert fit.exception(timeout=60) is not None
            finally:
                client.shutdown()
    assert not model.__sklearn_is_fitted__()


def test_lightgbm_reports_no_metric_and_rejects_early_stopping(client):
    X, y = shard_arrays(client, 300, *make_label_sorted_data(1000, 2))
    with pytest.warns(UserWarning, match="no metric is reported"):
        model = bp.dask.ProperDaskLGBMClassifier(n_estimators=2, verbosity=-1).fit(X, y, eval_set=[(X, y)])
    assert model.evals_result_ == {}
    with pytest.raises(ValueError, match="no global metric"):
        bp.dask.ProperDaskLGBMClassifier(early_stopping_round=3).fit(X, y)


@pytest.mark.parametrize(("name", "value"), [("cv", 5), ("calibrate", True), ("validation_fraction", 0.2)])
def test_validation_parameters_are_rejected(client, backend, name, value):
    with pytest.raises(ValueError, match=f"on Dask there is no {name}="):
        create_dask_classifier(backend, **{name: value}).fit(*map(da.from_array, make_classification_data()))
