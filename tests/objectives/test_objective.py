"""The standalone objective and metric, in each booster's native train, cv and scikit-learn wrapper."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn._loss.loss import ExponentialLoss
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import KFold

import boostproper as bp
from boostproper.compute.cpu import MIN_STREAMED_ROWS
from boostproper.kernels import binary
from tests.boosters import LightGBM, XGBoost
from tests.problems import get_class_params, make_classification_data


def construct_dataset(backend, *fields):
    dataset = backend.create_dataset(*fields)
    return dataset.construct() if backend.name == "lightgbm" else dataset


def test_half_logit_matches_adaboost_loss(backend, rng):
    X, y = make_classification_data()
    a = rng.normal(size=len(y))
    weight = rng.random(len(y))
    obj = backend.module.objective("exponential", link="half_logit", normalize=False)
    dataset = construct_dataset(backend, X, y, weight)
    assert_allclose(obj(a, dataset), ExponentialLoss().gradient_hessian(y.astype(float), a, weight), rtol=1e-5)
    assert_allclose(obj.metric(a, dataset)[1], np.average(np.exp(-(2 * y - 1) * a), weights=weight), rtol=1e-6)


def test_exponential_loss_is_as_low_as_in_scikit_learn(backend):
    (X, y) = make_classification_data(4000)
    (X_test, y_test) = make_classification_data(4000, seed=1)
    reference = GradientBoostingClassifier(loss="exponential", n_estimators=60, random_state=0).fit(X, y)
    actual = backend.predict(
        backend.train({"learning_rate": 0.1}, backend.create_dataset(X, y), 60, rule="exponential"), X_test
    )
    assert bp.Exponential().score(y_test, actual) < 1.01 * bp.Exponential().score(
        y_test, reference.predict_proba(X_test)
    )


@pytest.mark.parametrize("rate", [0.5, 0.01])
def test_hessian_at_base_rate_matches_log_loss(backend, rule, rate):
    margin = np.full(4, bp.logit(rate))
    assert_allclose(backend.module.objective(rule)(np.full(4, rate), margin)[1], rate * (1 - rate), rtol=2e-5)


@pytest.mark.parametrize(("classes", "link"), [(2, "logit"), (2, "half_logit"), (4, "logit")])
def test_finalize_gives_the_probabilities_that_the_metric_scored(backend, rng, classes, link):
    X, y = make_classification_data(classes=classes)
    weight = rng.random(len(y))
    log = {}
    obj = pickle.loads(pickle.dumps(backend.module.objective("exponential", link=link)))
    dataset = backend.create_dataset(X, y, weight)
    metric = pickle.loads(pickle.dumps(obj.metric))
    standalone = backend.train_standalone(
        obj, get_class_params(classes), dataset, valid=dataset, metric=metric, log=log
    )
    before = backend.serialize_model(standalone)
    finalized = backend.module.finalize(standalone, obj)
    p = backend.predict(backend.reload_model(finalized), X)
    assert_allclose(log["valid"]["exponential"][-1], obj.rule.score(y, p, weight), atol=2e-6)
    assert_allclose(backend.predict(backend.module.finalize(finalized, obj), X), p, atol=1e-6)
    assert backend.serialize_model(standalone) == before


@pytest.mark.parametrize("classes", [2, 4])
def test_xgboost_standalone_objective_with_params_equals_train(classes):
    backend = XGBoost()
    (X, y) = make_classification_data(classes=classes)
    trained = backend.predict(backend.train(get_class_params(classes), backend.create_dataset(X, y), rule="brier"), X)
    assert_allclose(
        backend.predict(backend.train_standalone(bp.xgboost.objective("brier"), {}, backend.create_dataset(X, y)), X),
        trained,
        atol=1e-6,
    )


def test_normalized_links_train_the_same_model(backend):
    X, y = make_classification_data()
    objectives = [backend.module.objective("brier", link=link) for link in ("logit", "half_logit")]
    models = [
        backend.module.finalize(backend.train_standalone(obj, {}, backend.create_dataset(X, y)), obj)
        for obj in objectives
    ]
    assert_allclose(*(backend.predict(model, X) for model in models), atol=1e-5)


def test_xgboost_finalize_works_without_params_and_after_early_stopping():
    (X, y) = make_classification_data()
    obj = bp.xgboost.objective("brier")
    evals = [(xgb.DMatrix(*make_classification_data(seed=1)), "valid")]
    standalone = xgb.train(
        {}, xgb.DMatrix(X, y), 99, obj=obj, custom_metric=obj.metric, evals=evals, early_stopping_rounds=3
    )
    margin = standalone.predict(xgb.DMatrix(X), iteration_range=(0, standalone.best_iteration + 1))
    finalized = bp.xgboost.finalize(standalone, obj)
    assert_allclose(finalized.predict(xgb.DMatrix(X)), expit(margin), atol=1e-6)
    assert (finalized.best_iteration, finalized.best_score) == (standalone.best_iteration, standalone.best_score)


def test_objective_takes_scale_pos_weight(backend):
    (_, y) = make_classification_data()
    margin = np.linspace(-2, 2, 1500)
    assert_allclose(
        backend.module.objective("brier", scale_pos_weight=3)(y, margin),
        backend.module.objective("brier")(y, margin, 1 + 2 * y),
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_metric_scores_probabilities_of_a_built_in_objective(backend, classes):
    (X, y) = make_classification_data(classes=classes)
    log = {}
    metric = backend.module.metric("brier", on="probability")
    model = backend.train_native(
        get_class_params(classes),
        backend.create_dataset(X, y),
        valid=backend.create_dataset(X, y),
        metric=metric,
        log=log,
    )
    assert_allclose(log["valid"]["brier"][-1], bp.Brier().score(y, backend.predict(model, X)), atol=1e-6)


def test_native_cv_matches_manual_fold_loop(backend, rng):
    X, y = make_classification_data()
    X = X.round(0)
    weight = rng.random(len(y))
    folds = list(KFold(2).split(X))
    obj = backend.module.objective("brier")
    if backend.name == "xgboost":
        params = {"objective": "binary:logistic", "base_score": 0.5}
        options = {"obj": obj, "custom_metric": obj.metric}
    else:
        params = {"objective": obj, "min_data_in_bin": 1}
        options = {"feval": obj.metric}
    actual = backend.run_cv(
        backend.native.cv, backend.default_params | params, backend.create_dataset(X, y, weight), 5, folds, **options
    )["brier"][-1]
    models = [
        backend.module.finalize(
            backend.train_standalone(obj, params, backend.create_dataset(X[i], y[i], weight[i]), 5), obj
        )
        for i, _ in folds
    ]
    scores = [
        obj.rule.score(y[i], backend.predict(m, X[i]), weight[i]) for m, (_, i) in zip(models, folds, strict=True)
    ]
    assert_allclose(actual, np.mean(scores), rtol=1e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_objective_in_xgbclassifier_matches_train(rng, classes):
    X, y = make_classification_data(classes=classes)
    weight = rng.random(len(y))
    obj = bp.xgboost.objective("brier")
    start = obj.params(y, weight)["base_score"]
    model = clone(
        xgb.XGBClassifier(
            objective=obj, eval_metric=obj.metric, base_score=start, n_estimators=10, **XGBoost.default_params
        )
    )
    model.fit(X, y, sample_weight=weight, eval_set=[(X, y)], sample_weight_eval_set=[weight], verbose=False)
    p = pickle.loads(pickle.dumps(model)).predict_proba(X)
    assert_allclose(model.evals_result()["validation_0"]["brier"][-1], obj.rule.score(y, p, weight), atol=1e-6)
    trained = XGBoost().predict(
        XGBoost().train(get_class_params(classes), xgb.DMatrix(X, y, weight=weight), rule="brier"), X
    )
    assert_allclose(p[:, 1] if classes == 2 else p, trained, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("classes", [2, 4])
def test_objective_in_lgbmclassifier_matches_native_train(rng, classes):
    X, y = make_classification_data(classes=classes)
    weight = rng.random(len(y))
    obj = bp.lightgbm.objective("brier")
    model = clone(lgb.LGBMClassifier(objective=obj, metric="None", n_estimators=10, **LightGBM.default_params))
    model.fit(X, y, weight, eval_set=[(X.copy(), y)], eval_sample_weight=[weight], eval_metric=obj.metric)
    p = bp.lightgbm.finalize(pickle.loads(pickle.dumps(model)), obj).predict(X)
    assert_allclose(model.evals_result_["valid_0"]["brier"][-1], obj.rule.score(y, p, weight), rtol=1e-6)
    native = LightGBM().train_standalone(obj, get_class_params(classes), lgb.Dataset(X, y, weight=weight))
    assert_allclose(p, bp.lightgbm.finalize(native, obj).predict(X), atol=1e-6)


def test_scikit_learn_wrappers_reject_half_logit(backend):
    wrapper = xgb.XGBClassifier if backend.name == "xgboost" else lgb.LGBMClassifier
    with pytest.raises(ValueError, match="half_logit"):
        wrapper(objective=backend.module.objective("exponential", link="half_logit")).fit(*make_classification_data())


def test_relabeling_updates_gradients_without_overwriting_earlier_results(backend):
    X, y = make_classification_data()
    obj = backend.module.objective("log")
    dataset = construct_dataset(backend, X, y)
    margin = np.zeros(len(y))
    first = obj(margin, dataset)[0]
    dataset.set_label(1 - y)
    assert_array_equal([first, obj(margin, dataset)[0]], [0.5 - y, y - 0.5])


@pytest.mark.parametrize("weighted", [False, True])
def test_kernel_cache_distinguishes_labels_with_a_common_prefix(backend, rng, weighted, monkeypatch):
    obj = backend.module.objective("brier")
    y = rng.random(5000, np.float32).round(1)
    margin = rng.normal(size=5000)
    weight = rng.random(5000, np.float32) if weighted else None
    for tail in (0, 1, 0.5):
        y[100:] = np.where(rng.random(4900) < 0.5, tail, y[100:])
        scale = 1 / (2 * (rate := np.average(y.astype(float), weights=weight)) * (1 - rate))
        expected = scale * bp.Brier().grad_hess(y, margin)[0] * (1 if weight is None else weight)
        assert_allclose(first := obj(y, margin, weight)[0], expected, atol=1e-5)
    with monkeypatch.context() as patch:
        patch.delattr(binary, "sum_class_weights")  # Unchanged labels need no separate pass.
        assert_array_equal(obj(y, margin, weight)[0], first)
    y[-2:] = y[-2:].sum() + 1, -1
    with pytest.raises(ValueError, match="labels must lie in"):
        obj(y, margin, weight)


@pytest.mark.parametrize("shape", [(MIN_STREAMED_ROWS + 5,), (MIN_STREAMED_ROWS, 2)])
def test_streamed_outputs_cover_all_rows(backend, rng, shape):
    y = rng.integers(0, 2, shape[0])
    margin = rng.normal(size=shape).astype(np.float32)
    actual = backend.module.objective("brier", normalize=False)(y, margin)[0]
    assert_allclose(actual, bp.Brier().grad_hess(y, margin)[0], atol=1e-6)


def test_objective_is_thread_safe(backend):
    obj = backend.module.objective("spherical")
    jobs = [
        (make_classification_data(20_000, seed=seed, shift=-seed / 4)[1], np.linspace(-3, 3, 20_000))
        for seed in range(16)
    ]
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(lambda job: obj(*job), jobs * 4)), [obj(*job) for job in jobs] * 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.objective("log")([0, 1], [0, np.nan]), "margins.*NaN in row 1"),
        (lambda m: m.objective("log")([0, 1], [[0, 0, 0], [0, np.nan, 0]]), "margins.*NaN in row 1"),
        (lambda m: m.objective("log").metric([0, 1], [0, np.nan]), "margins.*NaN in row 1"),
        (lambda m: m.objective("log").metric([0, 1], [[0, 0, 0], [0, np.nan, 0]]), "margins.*NaN in row 1"),
        (lambda m: m.objective("log")([0, np.nan], [0, 0]), "labels.*NaN in row 1"),
        (lambda m: m.objective("log")([0, 1.5], [[0, 0, 0], [0, 0, 0]]), "class numbers.*1.5"),
        (lambda m: m.objective("log")([0, 1], [0, 0, 0]), "2 labels, 3 predictions"),
        (lambda m: m.objective("log")([0, 1], [0, 0], [1]), "lengths differ"),
        (lambda m: m.objective("log")([0, 1], [0, 0], [1, -1]), "negative, got -1"),
        (lambda m: m.objective("log")([0, 1], [0, 0], [1, np.nan]), "weights.*NaN"),
        (lambda m: m.objective("log")([], []), "no rows"),
        (lambda m: m.objective("log", link="probit"), "link.*'probit'"),
        (lambda m: m.metric("log", on="logit"), "on must be"),
        (lambda m: m.metric("log", on="probability")([0, 1], [-0.3, 2]), 'got -0.3.*on="margin"'),
        (lambda m: m.metric("log", on="probability")([0, 1], [[0.3, 2, 1], [0, 0, 1]]), 'got 2.*on="margin"'),
    ],
)
def test_invalid_input_is_named_in_the_error(backend, call, message):
    with pytest.raises(ValueError, match=message):
        call(backend.module)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("interface", ["train", "wrapper"])
def test_objective_metric_rejects_a_built_in_objective(backend, classes, interface):
    (X, y) = make_classification_data(classes=classes)
    obj = backend.module.objective("brier")
    backend.train_standalone(
        obj,
        get_class_params(classes),
        backend.create_dataset(X, y),
        valid=backend.create_dataset(X, y),
        metric=obj.metric,
    )
    runs = {
        "train": lambda: backend.train_native(
            get_class_params(classes),
            backend.create_dataset(X, y),
            valid=backend.create_dataset(X, y),
            metric=obj.metric,
        ),
        "wrapper": lambda: backend.fit(
            backend.create_native_classifier(), X, y, metric=obj.metric, eval_set=[(X.copy(), y)]
        ),
    }
    with pytest.raises(ValueError, match=r'obj is not training this model.*on="probability"'):
        runs[interface]()


def test_margins_between_0_and_1_are_not_rejected_as_probabilities():
    (X, y) = make_classification_data(shift=0)
    obj = bp.xgboost.objective("brier")
    log = {}
    evals = [(dataset := xgb.DMatrix(X, y), "first"), (dataset, "second")]
    model = xgb.train({"eta": 0.01}, dataset, 9, evals=evals, obj=obj, custom_metric=obj.metric, evals_result=log)
    assert 0 < model.predict(dataset).min() < model.predict(dataset).max() < 1
    assert log["second"]["brier"][-1] == pytest.approx(bp.Brier().score(y, expit(model.predict(dataset))), rel=1e-5)


def test_callables_of_the_other_booster_are_rejected(backend):
    other = (bp.lightgbm if backend.name == "xgboost" else bp.xgboost).objective("log")
    (X, y) = make_classification_data(classes=3)
    params = {"num_class": 3, "objective": "multi:softprob" if backend.name == "xgboost" else other}
    calls = [
        lambda: backend.native.train(
            params, backend.create_dataset(X, y), 1, **({"obj": other} if backend.name == "xgboost" else {})
        ),
        lambda: backend.create_native_classifier(objective=other).fit(X, y),
        lambda: backend.train_native(
            get_class_params(3), backend.create_dataset(X, y), valid=backend.create_dataset(X, y), metric=other.metric
        ),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"was given to {backend.name}: use boostproper.{backend.name}"):
            call()


@pytest.mark.parametrize(("classes", "link"), [(2, "logit"), (2, "half_logit"), (4, "logit")])
def test_lightgbm_objective_with_base_rate_equals_train(rng, classes, link):
    backend = LightGBM()
    (X, y) = make_classification_data(classes=classes, shift=-4)
    weight = rng.random(1500)
    log = {}
    params = get_class_params(classes) | {"learning_rate": 0.02, "metric": "None"}
    dataset = backend.create_dataset(X, y, weight)
    without_start = bp.lightgbm.objective("brier", link=link)
    obj = pickle.loads(pickle.dumps(without_start.with_base_rate(y, weight)))
    assert (without_start.start, obj) == ((), without_start.with_base_rate(dataset))
    other = bp.lightgbm.metric("spherical", on="margin", link=link, start=obj.start)
    standalone = backend.train_standalone(obj, params, dataset, valid=dataset, metric=[obj.metric, other], log=log)
    p = bp.lightgbm.finalize(standalone, obj).predict(X)
    assert_allclose(p, backend.train(params, backend.create_dataset(X, y, weight), rule="brier").predict(X), atol=1e-5)
    for name in ("brier", "spherical"):
        assert log["valid"][name][-1] == pytest.approx(bp.rule(name).score(y, p, weight), rel=1e-5)
    assert_allclose(bp.lightgbm.finalize(bp.lightgbm.finalize(standalone, obj), obj).predict(X), p)


def test_lightgbm_base_rate_supports_a_nonlinear_link():
    (X, y) = make_classification_data(shift=-4)
    rule = bp.probability_scale(lambda m: (2 * np.arctan(m) - 1) ** 2)
    obj = bp.lightgbm.objective(rule, link=rule.link).with_base_rate(y)
    standalone = LightGBM().train_standalone(obj, {"learning_rate": 0.02}, lgb.Dataset(X, y))
    assert obj.link.inverse(standalone.predict(X) + obj.start).mean() == pytest.approx(y.mean(), rel=0.05)
    with pytest.raises(ValueError, match="start has 1 margins, but the model has 3"):
        bp.lightgbm.objective().with_base_rate(y)(np.arange(3), np.zeros((3, 3)))
