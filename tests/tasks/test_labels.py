"""Labels keep their meaning through every interface."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline

import boostproper as bp
from tests.boosters import LightGBM
from tests.problems import make_classification_data

GRADES = ["poor", "fair", "good"]
SORTED_INDICES = [1, 2, 0]  # The class indices of fair, good and poor.
ASYMMETRIC_RULE = bp.Beta.focused(0.1, 20)
FAST_COMPARE_OPTIONS = {"cv": 2, "params": {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}}
ORDERED_LABEL_FACTORIES = {
    "Categorical": lambda y: pd.Categorical.from_codes(y, GRADES, ordered=True),
    "Series": lambda y: pd.Series(pd.Categorical.from_codes(y, [*GRADES, "unseen"], ordered=True)),
    "Enum": lambda y: pl.Series(np.array(GRADES)[y], dtype=pl.Enum(GRADES)),
    "Arrow": lambda y: pa.DictionaryArray.from_arrays(y, GRADES, ordered=True),
}
to_ordered_grades = ORDERED_LABEL_FACTORIES["Categorical"]


def make_text_label_data(**options):
    X, y = make_classification_data(**options)
    return X, y, np.where(y, "bad", "good")


@pytest.mark.parametrize("declared", ORDERED_LABEL_FACTORIES.values(), ids=ORDERED_LABEL_FACTORIES)
def test_estimators_follow_the_declared_order(backend, declared):
    X, y = make_classification_data(classes=3)
    with_labels = backend.create_classifier(rule="rps").fit(X, declared(y))
    with_indices = backend.create_classifier(rule="rps").fit(X, y)
    assert with_labels.classes_.tolist() == sorted(GRADES)
    assert_array_equal(with_labels.predict_proba(X), with_indices.predict_proba(X)[:, SORTED_INDICES])
    assert_array_equal(with_labels.predict(X), np.array(GRADES)[with_indices.predict(X)])
    assert bp.scorer("rps")(with_labels, X, declared(y)) == bp.scorer("rps")(with_indices, X, y)
    assert metrics.get_scorer("neg_log_loss")(with_labels, X, np.array(GRADES)[y]) == pytest.approx(
        bp.scorer("log")(with_indices, X, y), rel=1e-5
    )


def test_all_columns_follow_sorted_classes(backend, rng):
    X, y = make_classification_data(classes=3)
    margin_option = {"output_margin" if backend.name == "xgboost" else "raw_score": True}
    base = rng.normal(size=(len(y), 3))
    with_labels = backend.create_classifier(rule="rps").fit(
        X, to_ordered_grades(y), **{backend.base_margin_keyword: base[:, SORTED_INDICES]}
    )
    with_indices = backend.create_classifier(rule="rps").fit(X, y, **{backend.base_margin_keyword: base})
    assert_array_equal(
        with_labels.predict(X, **margin_option), with_indices.predict(X, **margin_option)[:, SORTED_INDICES]
    )
    if backend.name == "xgboost":
        expected = with_indices.predict_proba(X, base_margin=base)[:, SORTED_INDICES]
        assert_array_equal(with_labels.predict_proba(X, base_margin=base[:, SORTED_INDICES]), expected)
    else:
        contributions = with_labels.predict(X, pred_contrib=True).reshape(len(y), 3, -1)
        assert_allclose(contributions.sum(axis=2), with_labels.decision_function(X), atol=1e-9)
    expected = softmax(np.log(with_labels.predict_proba(X) * [1, 2, 5]), axis=1)
    assert_allclose(backend.module.shift_prior(with_labels, [1, 2, 5]).predict_proba(X), expected, atol=1e-6)
    X, y = make_classification_data(classes=3, seed=1)
    actual = backend.module.calibrate(
        with_labels, X, to_ordered_grades(y), **{backend.base_margin_keyword: base[:, SORTED_INDICES]}
    )
    reference = backend.module.calibrate(with_indices, X, y, **{backend.base_margin_keyword: base})
    assert_allclose(actual.predict_proba(X), reference.predict_proba(X)[:, SORTED_INDICES], atol=1e-6)


def test_order_invariant_rule_keeps_booster_in_sorted_order(backend):
    X, y = make_classification_data(classes=3)
    estimator = backend.create_classifier(rule="brier").fit(X, to_ordered_grades(y))
    assert_allclose(backend.predict(backend.get_booster(estimator), X), estimator.predict_proba(X), atol=1e-7)


def test_declared_order_applies_to_stop_on_and_metrics(backend):
    X, y = make_classification_data(classes=3)
    X_valid, y_valid = make_classification_data(classes=3, seed=1)
    for options, metric in (({"stop_on": "rps"}, None), ({}, "rps")):
        logs = [
            backend.fit_with_early_stopping(
                backend.create_classifier(**options), X, labels(y), X_valid, labels(y_valid), metric=metric
            )[1]
            for labels in (to_ordered_grades, np.asarray)
        ]
        assert logs[0]["rps"] == logs[1]["rps"]


@pytest.mark.parametrize("names", [["good", "bad"], [1, 0], [True, False], [7, -7]], ids=str)
def test_pos_label_selects_positive_class(backend, names):
    X, y = make_classification_data()
    options = {"rule": ASYMMETRIC_RULE, "scale_pos_weight": 2}
    labels = np.array(names)[y]
    with_labels = clone(backend.create_classifier(pos_label=names[1], **options)).fit(X, labels)
    with_indices = backend.create_classifier(**options).fit(X, y)
    p = with_indices.predict_proba(X)
    assert with_labels.classes_.tolist() == names[::-1]
    assert_array_equal(with_labels.predict_proba(X), p[:, ::-1])
    assert_array_equal(with_labels.predict(X), np.array(names)[with_indices.predict(X)])
    for name in ("roc_auc", "neg_log_loss", "accuracy"):
        scorer = metrics.get_scorer(name)
        assert scorer(with_labels, X, labels) == pytest.approx(scorer(with_indices, X, y), rel=1e-4)
    expected = bp.scorer(ASYMMETRIC_RULE)(with_indices, X, y)
    assert (
        bp.scorer(ASYMMETRIC_RULE)(with_labels, X, labels)
        == bp.scorer(ASYMMETRIC_RULE, names[1])(with_labels, X, labels)
        == expected
    )
    assert bp.scorer(ASYMMETRIC_RULE)(make_pipeline(with_labels), X, labels) == expected
    wrapped = CalibratedClassifierCV(clone(with_labels), cv=2).fit(X, labels)
    assert metrics.roc_auc_score(y, wrapped.predict_proba(X)[:, 0]) > 0.7


def test_two_declared_classes_need_no_pos_label(backend):
    X, y, names = make_text_label_data()
    declared = backend.create_classifier(rule=ASYMMETRIC_RULE).fit(
        X, pd.Categorical(names, ["good", "bad"], ordered=True)
    )
    assert_array_equal(
        declared.predict_proba(X)[:, 0],
        backend.create_classifier(rule=ASYMMETRIC_RULE).fit(X, y).predict_proba(X)[:, 1],
    )


@pytest.mark.parametrize("rule", [ASYMMETRIC_RULE, "vince", bp.from_weight(lambda p: 1 + p), "rps"], ids=str)
def test_text_labels_are_rejected_by_order_dependent_rules(backend, rule):
    X, y = make_classification_data(classes=3 if rule == "rps" else 2)
    names = np.array(GRADES)[y]
    expected_hint = "ordered=True" if rule == "rps" else "pos_label="
    model = LogisticRegression().fit(X, names)
    for call in (
        lambda: backend.create_classifier(rule=rule).fit(X, names),
        lambda: backend.create_classifier(rule=rule).fit(X, pd.Categorical(names)),
        lambda: backend.create_classifier(stop_on=rule).fit(X, names),
        lambda: bp.scorer(rule)(model, X, names),
        lambda: bp.compare(X, names, [rule]),
        lambda: bp.compare(X, names, select_by=rule),
        lambda: bp.decompose(names, model.predict_proba(X), rule),
        lambda: bp.compare_forecasts(names, dict.fromkeys("ab", model.predict_proba(X)), select_by=rule),
    ):
        with pytest.raises(ValueError, match=expected_hint):
            call()


@pytest.mark.parametrize(
    "rule", ["log", "rps", "beta(3,3)", "focal(2)", bp.from_loss(lambda y, p: (y - p) ** 2)], ids=str
)
def test_symmetric_rule_accepts_any_two_labels(rule):
    X, y, names = make_text_label_data()
    assert bp.scorer(rule)(LogisticRegression().fit(X, names), X, names) == pytest.approx(
        bp.scorer(rule)(LogisticRegression().fit(X, y), X, y), rel=1e-3
    )


@pytest.mark.parametrize(("classes", "pos_label"), [(2, "Bad"), (3, "poor")])
def test_invalid_pos_label_is_rejected(backend, classes, pos_label):
    X, y = make_classification_data(classes=classes)
    with pytest.raises(ValueError, match=f"one of two classes, got '{pos_label}'"):
        backend.create_classifier(pos_label=pos_label).fit(X, np.array(GRADES)[y])


DIAGNOSTICS = {
    "decompose": lambda y, p, **options: bp.decompose(y, p, ASYMMETRIC_RULE, **options).miscalibration,
    "reliability": lambda y, p, **options: bp.reliability(y, p, n_resamples=0, **options).observed,
    "murphy": lambda y, p, **options: bp.murphy(y, p, **options).cost,
    "compare": lambda y, p, **options: (
        bp.compare_forecasts(y, {"a": p, "b": p}, select_by=ASYMMETRIC_RULE, **options).table
    ),
}


@pytest.mark.parametrize("diagnostic", DIAGNOSTICS.values(), ids=DIAGNOSTICS)
def test_diagnostics_take_pos_label(rng, diagnostic):
    p = rng.random(300)
    y = rng.random(300) < p
    names = np.where(y, "bad", "good")
    expected = diagnostic(y, p)
    assert_allclose(diagnostic(names, p, pos_label="bad"), expected)
    assert_allclose(diagnostic(names, np.column_stack([p, 1 - p]), pos_label="bad"), expected)
    assert_allclose(diagnostic(1 - y, p, pos_label=0), expected)
    assert_allclose(diagnostic(2 * y - 1, p, pos_label=1), expected)
    assert_allclose(diagnostic(y / 2, p, pos_label=1), diagnostic(y / 2, p))
    assert_allclose(diagnostic(pd.Categorical.from_codes(1 * y, ["no", "yes"], ordered=True), p), expected)
    for rows in (y, ~y):
        assert_allclose(diagnostic(names[rows], p[rows], pos_label="bad"), diagnostic(y[rows], p[rows]))
    # Declared and sorted order disagree here, and the column may have come from either.
    for ambiguous in (names, pd.Categorical(names, ["good", "bad"], ordered=True)):
        with pytest.raises(ValueError, match="pos_label="):
            diagnostic(ambiguous, p)


def test_diagnostics_follow_the_declared_order(rng):
    y = rng.integers(0, 3, 400)
    p, other = rng.dirichlet(np.ones(3), (2, 400))
    assert bp.decompose(to_ordered_grades(y), p[:, SORTED_INDICES], "rps") == bp.decompose(y, p, "rps")
    is_selected = y != 1
    assert bp.decompose(to_ordered_grades(y[is_selected]), p[is_selected][:, SORTED_INDICES], "rps") == bp.decompose(
        y[is_selected], p[is_selected], "rps"
    )
    with_labels = bp.compare_forecasts(
        to_ordered_grades(y), {"a": p[:, SORTED_INDICES], "b": other[:, SORTED_INDICES]}, select_by="rps"
    )
    assert_allclose(with_labels.table, bp.compare_forecasts(y, {"a": p, "b": other}, select_by="rps").table)
    assert_array_equal(with_labels.probabilities["a"], p[:, SORTED_INDICES])


def test_compare_takes_pos_label_and_the_declared_order():
    X, y, names = make_text_label_data()
    with_labels = bp.compare(X, names, [ASYMMETRIC_RULE], pos_label="bad", **FAST_COMPARE_OPTIONS)
    with_indices = bp.compare(X, y, [ASYMMETRIC_RULE], **FAST_COMPARE_OPTIONS)
    assert with_labels.classes.tolist() == ["good", "bad"]
    assert_array_equal(
        with_labels.probabilities[ASYMMETRIC_RULE.name], with_indices.probabilities[ASYMMETRIC_RULE.name]
    )
    X, y = make_classification_data(classes=3)
    with_labels, with_indices = (
        bp.compare(X, labels, ["rps"], select_by="rps", **FAST_COMPARE_OPTIONS) for labels in (to_ordered_grades(y), y)
    )
    assert_array_equal(with_labels.classes[with_labels.y], np.array(GRADES)[y])
    assert_array_equal(with_labels.probabilities["rps"], with_indices.probabilities["rps"][:, SORTED_INDICES])
    assert_allclose(with_labels.table["rps"], with_indices.table["rps"])


@pytest.mark.parametrize("kind", ["estimator", "booster"])
def test_calibrate_uses_model_label_encoding(backend, kind):
    X, y = make_classification_data(classes=4)
    X_valid, y_valid = make_classification_data(classes=4, seed=1)
    X_valid, y_valid = X_valid[y_valid < 3], y_valid[y_valid < 3]

    def predict_calibrated(shift):
        model = backend.create_classifier().fit(X, y + shift)
        result = backend.module.calibrate(
            model if kind == "estimator" else backend.get_booster(model), X_valid, y_valid + shift
        )
        return result.predict_proba(X) if kind == "estimator" else backend.predict(result, X)

    assert_array_equal(predict_calibrated(1), predict_calibrated(0))


def test_calibrate_accepts_unambiguous_class_indices(backend):
    X, y, names = make_text_label_data()
    X_new, y_new, _ = make_text_label_data(seed=1)
    expected = backend.module.calibrate(backend.create_classifier().fit(X, y), X_new, y_new).predict_proba(X)
    with_labels = backend.create_classifier(pos_label="bad").fit(X, names)
    assert_array_equal(backend.module.calibrate(with_labels, X_new, y_new).predict_proba(X), expected[:, ::-1])
    signed = backend.create_classifier().fit(X, 2 * y - 1)
    assert_array_equal(
        backend.predict(backend.module.calibrate(backend.get_booster(signed), X_new, y_new), X), expected[:, 1]
    )
    with pytest.raises(ValueError, match="label 0 is not among"):
        backend.module.calibrate(signed, X_new, y_new)


def test_calibrate_accepts_text_for_booster_without_stored_labels(backend):
    X, y, names = make_text_label_data()
    model = backend.train({}, backend.create_dataset(*make_text_label_data(seed=1)[:2]))
    expected = backend.predict(backend.module.calibrate(model, X, y), X)
    assert_array_equal(backend.predict(backend.module.calibrate(model, X, names, pos_label="bad"), X), expected)
    with pytest.raises(ValueError, match="pos_label="):
        backend.module.calibrate(model, X, names)
    with pytest.raises(ValueError, match="contradicts"):
        backend.module.calibrate(backend.create_classifier().fit(X, names), X, names, pos_label="bad")

    X, y = make_classification_data(classes=3)
    model = backend.train({"num_class": 3}, backend.create_dataset(*make_classification_data(classes=3, seed=1)))
    expected = backend.predict(backend.module.calibrate(model, X, y), X)
    assert_array_equal(backend.predict(backend.module.calibrate(model, X, to_ordered_grades(y)), X), expected)
    with pytest.raises(ValueError, match="does not record"):
        backend.module.calibrate(model, X, np.array(GRADES)[y])


def test_calibrate_rejects_declared_order_for_sorted_lightgbm_model():
    backend = LightGBM()
    X, y = make_classification_data(classes=3)
    with pytest.raises(ValueError, match="sorted order"):
        bp.lightgbm.calibrate(
            backend.reload_model(backend.create_classifier().fit(X, to_ordered_grades(y)).booster_),
            X,
            to_ordered_grades(y),
        )


@pytest.mark.parametrize("kind", ["estimator", "booster"])
@pytest.mark.parametrize("other", [["a", "b", "d"], ["a", "b", "b"], [0, 1, 2]], ids=str)
def test_continuing_on_other_classes_is_rejected(backend, kind, other):
    X, y = make_classification_data(classes=3)
    first = backend.create_classifier().fit(X, np.array(["a", "b", "c"])[y])
    init_arguments = {backend.init_keyword: first if kind == "estimator" else backend.get_booster(first)}
    with pytest.raises(ValueError, match=r"the model to continue has \['a', 'b', 'c'\]"):
        backend.create_classifier().fit(X, np.array(other)[y], **init_arguments)


def test_continuing_keeps_the_positive_class(backend):
    X, _, names = make_text_label_data()
    init_arguments = {
        backend.init_keyword: backend.create_classifier(rule=ASYMMETRIC_RULE, pos_label="bad").fit(X, names)
    }
    single_fit = backend.create_classifier(rule=ASYMMETRIC_RULE, pos_label="bad", n_estimators=20).fit(X, names)
    continued = backend.create_classifier(rule=ASYMMETRIC_RULE).fit(X, names, **init_arguments)
    assert_allclose(continued.predict_proba(X), single_fit.predict_proba(X), atol=1e-5)
    with pytest.raises(ValueError, match="orders its classes"):
        backend.create_classifier(pos_label="good").fit(X, names, **init_arguments)


@pytest.mark.parametrize(
    "call",
    [
        bp.Brier().score,
        bp.Brier().grad_hess,
        bp.decompose,
        bp.reliability,
        bp.murphy,
        lambda y, p: bp.Brier().score(y, p.to_numpy(), p),
        lambda y, p: bp.compare_forecasts(y, {"a": p, "b": p.to_numpy()}),
        lambda y, p: bp.compare_forecasts(y, pd.DataFrame({"a": p, "b": p})),
        lambda y, p: bp.compare(p.to_frame(), y, ["log"], **FAST_COMPARE_OPTIONS),
    ],
)
def test_mismatched_pandas_indexes_are_rejected(rng, call):
    p = pd.Series(rng.random(100))
    y = (rng.random(100) < p).astype(int)
    for labels, forecasts in ((y, p.sort_values()), (y[::-1], p), (y.set_axis(y.index + 5), p.set_axis(p.index + 9))):
        with pytest.raises(ValueError, match=r"indexes of the .* differ"):
            call(labels, forecasts)
    call(y.set_axis(y.index + 500), p)  # A default index is compatible with the index of a slice.


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 3])
def test_scorer_clips_probabilities_like_scikit_learn(dtype, classes):
    class ExtremeProbabilityClassifier(LogisticRegression):
        def predict_proba(self, X):
            p = super().predict_proba(X)
            p[:20] = np.eye(classes)[0]
            return p.astype(dtype)

    X, y = make_classification_data(classes=classes)
    model = ExtremeProbabilityClassifier().fit(X, y)
    assert bp.Log().score(y, model.predict_proba(X)) == np.inf
    assert bp.scorer("log")(model, X, y) == pytest.approx(metrics.get_scorer("neg_log_loss")(model, X, y), rel=1e-5)
    assert bp.scorer("brier")(model, X, y) == -bp.Brier().score(y, model.predict_proba(X))


@pytest.mark.parametrize("routing", [False, True])
def test_scorer_accepts_weights_in_multi_metric_scoring(rng, routing):
    X, y = make_classification_data()
    model = LogisticRegression()
    weight = rng.random(len(y)) + y
    scoring = {"boostproper": bp.scorer("log"), "sklearn": metrics.get_scorer("neg_log_loss")}
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            model.set_fit_request(sample_weight=True)
            scoring = {name: scorer.set_score_request(sample_weight=True) for name, scorer in scoring.items()}
        search = GridSearchCV(model, {"C": [1]}, scoring=scoring, refit="boostproper", cv=KFold(2), error_score="raise")
        results = search.fit(X, y, sample_weight=weight).cv_results_
        scores = cross_validate(model, X, y, scoring=scoring, params={"sample_weight": weight}, error_score="raise")
    assert_allclose(results["mean_test_boostproper"], results["mean_test_sklearn"], rtol=1e-6)
    assert_allclose(scores["test_boostproper"], scores["test_sklearn"], rtol=1e-6)
