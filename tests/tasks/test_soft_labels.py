"""Probabilities as labels, and successes out of trials."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score

import boostproper as bp
from tests.boosters import LightGBM
from tests.problems import make_classification_data

parametrize_classes = pytest.mark.parametrize("classes", [2, 3])


class TrialData:
    """Rows of counts by class, and the same data with a row for each trial."""

    def __init__(self, classes, seed=0, rows=600):
        rng = np.random.default_rng(seed)
        self.X = rng.integers(-2, 3, (rows, 3)).astype(float)
        self.trials = rng.integers(1, 9, rows)
        self.true_probabilities = softmax(self.X[:, :classes] - np.arange(classes) / 2, axis=1)
        counts = rng.multinomial(self.trials, self.true_probabilities)
        self.proportions = counts / self.trials[:, None] if classes > 2 else counts[:, 1] / self.trials
        self.row_indices, self.y = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))


def get_weight_only_leaf_params(backend):
    return {"min_child_samples": 0, "min_child_weight": 5} if backend.name == "lightgbm" else {}


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared"), (3, "ordered")])
@pytest.mark.parametrize("cv", [None, 3])
def test_weighted_proportions_match_one_row_per_trial(backend, classes, trees, cv):
    data = TrialData(classes)
    folds = np.arange(600) % 3

    def fit_model(rows, y, weight):
        splits = cv and [(folds[rows] != fold, folds[rows] == fold) for fold in range(3)]
        model = backend.create_classifier(trees=trees, cv=splits, reg_lambda=3, **get_weight_only_leaf_params(backend))
        return model.fit(data.X[rows], y, sample_weight=weight)

    aggregated = fit_model(np.arange(600), data.proportions, data.trials)
    expanded = fit_model(data.row_indices, data.y, None)
    assert_allclose(aggregated.predict_proba(data.X), expanded.predict_proba(data.X), atol=2e-5)
    assert_array_equal(aggregated.classes_, np.arange(classes))
    assert_array_equal(aggregated.predict(data.X), aggregated.predict_proba(data.X).argmax(axis=1))


@parametrize_classes
@pytest.mark.parametrize("options", [{}, {"cv": StratifiedKFold(3)}, {"validation_fraction": 0.3}], ids=str)
def test_soft_labels_are_recovered_under_brier_rule(backend, classes, options):
    data = TrialData(classes, rows=3000)
    model = backend.create_classifier(rule="brier", calibrate=True, n_estimators=80, learning_rate=0.3, **options)
    assert (
        abs(
            model.fit(data.X, pd.DataFrame(data.true_probabilities)).predict_proba(data.X) - data.true_probabilities
        ).mean()
        < 0.01
    )


@parametrize_classes
@pytest.mark.parametrize("is_soft", [False, True])
def test_eval_sets_accept_hard_and_soft_labels(backend, classes, is_soft):
    train = TrialData(classes)
    valid = TrialData(classes, 1)
    rows = (valid.X, valid.proportions, valid.trials) if is_soft else (valid.X[valid.row_indices], valid.y, None)
    best_score, _ = backend.fit_with_early_stopping(
        model := backend.create_classifier(learning_rate=0.3), train.X, train.proportions, *rows
    )
    assert best_score == pytest.approx(log_loss(valid.y, model.predict_proba(valid.X[valid.row_indices])), rel=1e-5)


def test_lightgbm_native_metrics_treat_soft_labels_as_fractional_events():
    backend = LightGBM()
    train = TrialData(2)
    valid = TrialData(2, 1)
    model = backend.create_classifier(learning_rate=0.3)
    _, log = backend.fit_with_early_stopping(
        model, train.X, train.proportions, valid.X, valid.proportions, valid.trials, metric="auc"
    )
    expected = roc_auc_score(valid.y, model.predict_proba(valid.X[valid.row_indices])[:, 1])
    assert log["auc"][model.best_iteration_ - 1] == pytest.approx(expected, rel=1e-5)


def test_soft_label_refers_to_class_1_for_any_pos_label(backend):
    data = TrialData(2)
    flipped = backend.create_classifier(rule="vince", pos_label=0).fit(data.X, data.proportions)
    expected = backend.create_classifier(rule="vince").fit(data.X, 1 - data.proportions)
    assert_allclose(flipped.predict_proba(data.X), expected.predict_proba(data.X)[:, ::-1], atol=1e-6)
    data = TrialData(2, seed=1)
    calibrated = backend.module.calibrate(flipped, data.X, data.proportions)
    assert calibrated.predict_proba(data.X)[:, 1].mean() == pytest.approx(data.proportions.mean(), abs=0.003)


@parametrize_classes
def test_scorer_accepts_soft_labels(backend, classes):
    data = TrialData(classes)
    model = backend.create_classifier().fit(data.X, data.proportions)
    expected = -log_loss(data.y, model.predict_proba(data.X[data.row_indices]))
    assert bp.scorer("log")(model, data.X, data.proportions, data.trials) == pytest.approx(expected, rel=1e-5)
    is_single_trial = data.trials == 1
    assert bp.scorer("log")(model, data.X[is_single_trial], data.proportions[is_single_trial]) < -0.3
    assert (
        cross_val_score(model, data.X, data.proportions, scoring=bp.scorer("brier"), cv=2, error_score="raise").max()
        < 0
    )


@parametrize_classes
def test_compare_scores_each_trial(backend, classes):
    data = TrialData(classes)
    params = {"n_estimators": 15, "max_depth": 3, "learning_rate": 0.3}
    result = bp.compare(data.X, data.proportions, ["log"], backend.name, 3, params, sample_weight=data.trials)
    for name, p in result.probabilities.items():
        assert result.table.loc[name, "log_loss"] == pytest.approx(log_loss(data.y, p[data.row_indices]))
    assert result.table.loc["built-in", "log_loss"] == pytest.approx(result.table.loc["log", "log_loss"], rel=0.01)
    assert result.table["log_loss"].max() < 1.12 * log_loss(data.y, data.true_probabilities[data.row_indices])
    assert abs(result.model().predict_proba(data.X) - data.true_probabilities).mean() < 0.05
    assert "<img" in result.to_html()


def test_compare_trains_shared_trees_on_a_label_matrix_with_a_categorical_column(backend):
    category = np.arange(300) % 3
    X = pd.DataFrame({"category": pd.Categorical(np.array(list("abc"))[category])})
    proportions = 0.1 + 0.7 * np.eye(3)[category]
    params = {"n_estimators": 40, "learning_rate": 0.5}
    result = bp.compare(X, proportions, ["log"], backend.name, 3, params, trees="shared", calibrate=False)
    assert abs(result.probabilities["log, shared trees"] - proportions).max() < 0.05


@pytest.mark.filterwarnings("error::UserWarning")
def test_unique_soft_label_does_not_warn_about_rare_class():
    X, proportions = make_classification_data(200)[0], np.r_[0.95, np.arange(199) % 2 / 4]
    assert len(bp.compare(X, proportions, ["brier"], "lightgbm", 3, {"n_estimators": 2}).y) == 200


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.linspace(-0.1, 1, 100), "continuous"),
        (np.r_[np.linspace(0, 1, 99), np.nan], "NaN"),
        (np.full((100, 3), 0.33), "must sum to 1, got 0.99"),
        (np.full((100, 2), 3), "divide them by each row's total"),
    ],
)
def test_invalid_soft_labels_are_rejected(backend, y, message):
    with pytest.raises(ValueError, match=message):
        backend.create_classifier().fit(make_classification_data(100)[0], y)


def test_incompatible_options_are_rejected(backend):
    X, y = make_classification_data(100, 3)
    proportions = np.full((100, 3), 1 / 3)
    with pytest.raises(ValueError, match="so y must have too"):
        backend.fit_with_early_stopping(backend.create_classifier(), X, y, X, proportions)
    with pytest.raises(ValueError, match=r"not among the classes \['a', 'b'\]"):
        backend.fit_with_early_stopping(backend.create_classifier(), X, np.where(y, "a", "b"), X, expit(X[:, 0]))
    with pytest.raises(ValueError, match=r"class_weight=.* requires one class per row"):
        LightGBM().create_classifier(class_weight="balanced", cv=KFold(2)).fit(X, proportions)
