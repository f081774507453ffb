import html.parser
import subprocess
import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from scipy.special import expit
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, LeavePOut, ShuffleSplit, TimeSeriesSplit

import boostproper as bp
from boostproper.comparison.folds import make_folds
from tests.problems import get_class_params, make_classification_data

FAST_OPTIONS = {"cv": 2, "rules": ["brier"], "params": {"n_estimators": 15, "max_depth": 3, "n_jobs": 1}}


def make_noisy_forecasts(rng, row_count, noise_scales, group_size=1):
    """Return labels, and forecasts that add independent noise to the true margin. A group's rows share the noise."""

    def sample_by_group():
        return rng.normal(size=row_count // group_size).repeat(group_size)

    margin = rng.normal(size=row_count) - 1
    y = rng.random(row_count) < expit(margin + (sample_by_group() if group_size > 1 else 0))
    return y, {f"m{index}": expit(margin + noise * sample_by_group()) for index, noise in enumerate(noise_scales)}


def test_table_matches_scikit_learn_and_a_paired_t_test(rng):
    y, forecasts = make_noisy_forecasts(rng, 1500, [0.8, 0.1])
    weight = rng.random(1500)
    row = bp.compare_forecasts(y, forecasts, sample_weight=weight).table.loc["m1"]
    p = forecasts["m1"]
    functions = metrics.log_loss, metrics.brier_score_loss, metrics.roc_auc_score
    assert_allclose(row[["log_loss", "brier", "auc"]], [function(y, p, sample_weight=weight) for function in functions])
    interval = stats.ttest_rel(bp.Log().loss(y, p), bp.Log().loss(y, forecasts["m0"])).confidence_interval()
    assert_allclose(bp.compare_forecasts(y, forecasts).table.loc["m1", ["difference_low", "difference_high"]], interval)


@pytest.mark.parametrize(("model_count", "group_size"), [(2, 1), (8, 1), (4, 20)])
def test_false_positive_rate_is_controlled(rng, model_count, group_size):
    def is_significant():
        y, forecasts = make_noisy_forecasts(rng, 600, [0.5] * model_count, group_size)
        result = bp.compare_forecasts(y, forecasts, groups=np.arange(600) // group_size, random_state=rng)
        return len(result.contenders) < model_count or bool(result.better or result.worse or result.winner)

    # 5% of 200 is 10, and a true 5% exceeds 17 once in a hundred runs.
    assert sum(is_significant() for _ in range(200)) <= 17


@pytest.mark.parametrize("event_count", [2, 3, 4, 5])
@pytest.mark.parametrize("ratio", [1.5, 10])
def test_false_positive_rate_is_controlled_with_few_events(event_count, ratio):
    row_count = 500
    rate = event_count / row_count

    def compute_loss_difference(low):
        return bp.Log().expected_loss(rate, low) - bp.Log().expected_loss(rate, ratio * low)

    low = optimize.brentq(compute_loss_difference, rate / ratio, rate)
    forecasts = {"low": np.full(row_count, low), "high": np.full(row_count, ratio * low)}
    # The result depends only on the event count, so the false positive rate can be computed exactly.
    has_winner = [bool(bp.compare_forecasts(np.arange(row_count) < k, forecasts).winner) for k in range(30)]
    assert stats.binom.pmf(range(30), row_count, rate) @ has_winner <= 0.05
    assert has_winner[-1]


def test_ignoring_groups_inflates_the_false_positive_rate(rng):
    assert (
        sum(bool(bp.compare_forecasts(*make_noisy_forecasts(rng, 600, [0.5] * 2, 20)).winner) for _ in range(50)) > 10
    )


def test_winner_is_significantly_better_than_all_other_models(rng):
    y, forecasts = make_noisy_forecasts(rng, 6000, [1, 0.1, 1, 0.1])
    tied_result = bp.compare_forecasts(y, forecasts)
    assert (tied_result.winner, set(tied_result.contenders), tied_result.better) == (None, {"m1", "m3"}, ["m1", "m3"])
    assert tied_result.summary.startswith("No winner")
    decisive_result = bp.compare_forecasts(y, forecasts | {"m3": forecasts["m1"]}, baseline="m1", select_by="spherical")
    assert (decisive_result.winner, decisive_result.worse) == ("m1", ["m0", "m2"])
    assert decisive_result.summary.startswith("m1 wins: its spherical loss")
    assert bp.compare_forecasts(y, dict.fromkeys("ab", forecasts["m0"])).winner is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64, int])
def test_log_loss_of_hard_predictions_matches_scikit_learn(rng, dtype):
    y, forecasts = make_noisy_forecasts(rng, 500, [0.1, 0.1])
    hard = forecasts["m0"].round().astype(dtype)
    result = bp.compare_forecasts(y, {"hard": hard, "soft": forecasts["m1"]})
    assert result.winner == "soft"
    assert result.table.loc["hard", "log_loss"] == pytest.approx(metrics.log_loss(y, hard), rel=1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
def test_forecasts_are_aligned_with_the_input_rows(rng, class_count):
    X, y = make_classification_data(classes=class_count)
    weight = rng.random(len(y))
    result = bp.compare(
        X,
        np.array(["a", "b", "c"])[y],
        **FAST_OPTIONS | {"rules": ["log", "brier"]},
        booster="both",
        sample_weight=weight,
    )
    assert len(result.table) == (12 if class_count == 2 else 16)
    assert_allclose(result.table["log_loss"], [bp.Log().score(y, p, weight) for p in result.probabilities.values()])
    assert (
        result.table["log_loss"].max() < 0.9 * bp.decompose(y, result.probabilities["xgboost log"], "log").uncertainty
    )
    assert_allclose(result.table.loc[["lightgbm log", "xgboost log"], "difference"], 0, atol=1e-6)
    assert np.all(result.table[["rounds", "seconds"]] > 0)
    assert ("auc" if class_count == 2 else "accuracy") in result.table
    assert len(result.plot().axes) == len(result.table) + 2 * 4


def test_forecasts_do_not_depend_on_test_labels(backend):
    X, y = make_classification_data()
    split = [(np.arange(1000), np.arange(1000, 1500))]
    first, second = (
        bp.compare(X, labels, **FAST_OPTIONS | {"cv": split}, booster=backend.name)
        for labels in (y, np.r_[y[:1000], 1 - y[1000:]])
    )
    assert_array_equal(list(first.probabilities.values()), list(second.probabilities.values()))


def test_results_depend_on_the_seed_but_not_on_n_jobs(backend):
    options = FAST_OPTIONS | {"booster": backend.name, "repeats": 2}
    first, parallel, other = (
        bp.compare(*make_classification_data(), **options, **overrides)
        for overrides in ({}, {"n_jobs": 2}, {"random_state": 1})
    )
    pd.testing.assert_frame_equal(first.table.drop(columns="seconds"), parallel.table.drop(columns="seconds"))
    assert not np.allclose(first.table["brier"], other.table["brier"])
    assert_array_equal(first.rows, np.tile(np.arange(1500), 2))


def test_each_fold_is_binned_once(monkeypatch):
    row_counts = []
    for dataset_class in (xgb.QuantileDMatrix, lgb.Dataset):
        original = dataset_class.__init__
        monkeypatch.setattr(
            dataset_class,
            "__init__",
            lambda self, *args, call=original, **kwargs: row_counts.append(len(args[0])) or call(self, *args, **kwargs),
        )
    bp.compare(*make_classification_data(), **FAST_OPTIONS | {"rules": ["log", "brier", "vince"]}, booster="both")
    # Per fold: XGBoost's training rows, and LightGBM's with its validation rows. The parameter probe uses two rows.
    assert sum(row_count > 2 for row_count in row_counts) == 2 * (1 + 2)


def test_inner_splits_respect_groups_and_time():
    X, y = make_classification_data()
    groups = np.arange(1500) // 30
    for cv in (3, GroupKFold(3)):
        for fold in make_folds(X, y, groups, cv, 1, 0)[0]:
            assert sum(len(set(groups[part])) for part in fold) == 50
    folds, is_in_time_order = make_folds(X, y, None, TimeSeriesSplit(3), 1, 0)
    assert is_in_time_order
    assert all(fold.train.max() < fold.valid.min() <= fold.valid.max() < fold.test.min() for fold in folds)


@pytest.mark.parametrize(
    ("options", "unit", "row_count"),
    [
        ({"cv": TimeSeriesSplit(2)}, "blocks of time", 1000),
        ({"cv": GroupKFold(2), "groups": [f"g{row % 40}" for row in range(1500)]}, "groups", 1500),
        ({"cv": ShuffleSplit(3, test_size=400, random_state=0)}, "rows", 1200),
        ({"cv": KFold(2)}, "rows", 1500),
    ],
)
def test_splitter_determines_scored_rows_and_resampling_unit(options, unit, row_count):
    X, y = make_classification_data()
    result = bp.compare(X, y, **FAST_OPTIONS | options)
    assert result.summary.endswith(f"resampling {unit}.")
    assert len(result.rows) == row_count
    assert result.table.loc["brier", "brier"] == pytest.approx(
        bp.Brier().score(y[result.rows], result.probabilities["brier"])
    )


def test_scoped_params_apply_to_their_rule_or_booster():
    params = {
        "n_estimators": 7,
        "learning_rate": 0.02,
        "Brier": {"n_estimators": 3},
        "lightgbm": {"n_estimators": 5, "min_data_in_leaf": 3},
    }
    table = bp.compare(*make_classification_data(), ["brier"], "both", 2, params, calibrate=False).table
    assert table["rounds"].to_dict() == {
        "xgboost built-in": 7,
        "xgboost brier": 3,
        "lightgbm built-in": 5,
        "lightgbm brier": 3,
    }


@pytest.mark.parametrize("container", ["pandas", "polars", "sparse"])
def test_feature_containers_are_supported(container):
    X, y = make_classification_data()
    frame = pd.DataFrame(
        {
            "a<b, [c]": np.where(X[:, 0] > 0, "high", None),
            "when": pd.Timestamp(0) + pd.to_timedelta(X[:, 1], "D"),
            "flag": pd.array(X[:, 2] > 0, "boolean"),
        }
    )
    data = {"pandas": frame, "polars": pl.from_pandas(frame), "sparse": sparse.coo_matrix(X)}[container]
    assert bp.compare(data, y, **FAST_OPTIONS, booster="both").table["auc"].min() > 0.7


def test_progress_is_shown_on_request_and_not_in_a_pipe(capsys):
    bp.compare(*make_classification_data(), **FAST_OPTIONS)
    assert capsys.readouterr().err == ""
    bp.compare(*make_classification_data(), **FAST_OPTIONS, progress=True)
    assert "0/8" in capsys.readouterr().err


def test_html_is_self_contained_and_escapes_names(rng, tmp_path):
    y, forecasts = make_noisy_forecasts(rng, 500, [1, 0.1])
    names = ["<script>alert(1)</script>", r'_$\x{$ "&"']
    result = bp.compare_forecasts(
        np.where(y, "<b>yes", "<a>no"), dict(zip(names, forecasts.values(), strict=True)), pos_label="<b>yes"
    )
    result.to_html(tmp_path / "page.html", title="<i>é")
    tags = []
    texts = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert not {"script", "link", "a", "b", "i"} & {tag for tag, _ in tags}
    assert [attributes["src"][:10] for tag, attributes in tags if "src" in attributes] == ["data:image"] * 4
    assert {*names, "<i>é"} <= set(texts)
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"booster": "catboost"}, "catboost"),
        ({"rules": []}, "at least one rule"),
        ({"params": {"vince": {"eta": 1}}}, "not among the rules"),
        ({"params": {"brier": {"max_bin": 8}}}, "max_bin cannot differ"),
        ({"params": {"objective": "binary"}}, "sets objective itself"),
        ({"cv": [(np.arange(900), np.arange(800, 1500))]}, "none in both"),
        ({"params": {"max_dept": 3}}, "no parameter 'max_dept': did you mean 'max_depth'"),
        ({"params": {"brier": {"num_leave": 3}}, "booster": "lightgbm"}, "no parameter 'num_leave'"),
        ({"params": {"xgboost": {"num_leaves": 3}}, "booster": "both"}, "in xgboost takes no parameter 'num_leaves'"),
        ({"params": {"class_weight": "balanced"}, "booster": "both"}, "no parameter 'class_weight'"),
        ({"params": {"n_estimators": 0}}, "number of rounds.*got 0"),
        ({"cv": KFold(2), "repeats": 2}, "repeats"),
        ({"groups": [1, 2]}, "2 groups"),
        ({"X": pd.DataFrame({"price": ["1.5", "2", "3,5"] * 500})}, "'price'.*'3,5'"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        bp.compare(**dict(zip("Xy", make_classification_data(), strict=True)) | FAST_OPTIONS | options)


@pytest.mark.parametrize(
    ("forecasts", "baseline", "message"),
    [
        ({"a": [0.5, 0.5]}, None, "from 2 to"),
        ({"a": [0.5, 0.5], "b": [0.5, 2]}, None, "'b'.*got 2"),
        ({"a": [0.5, 0.5], "b": [0.5]}, None, "1 in 'b'"),
        ({"a": [0.5, 0.5], "b": [0.5, 0.5]}, "c", "baseline 'c'"),
    ],
)
def test_invalid_forecasts_raise(forecasts, baseline, message):
    with pytest.raises(ValueError, match=message):
        bp.compare_forecasts([0, 1], forecasts, baseline)


def test_shared_trees_are_added_for_three_or_more_classes(backend):
    X, y = make_classification_data(600, 3)
    names = np.array(["low", "mid", "high"])

    def run_comparison(y, params=None, **options):
        params = {"n_estimators": 5} | (params or {})
        result = bp.compare(X, y, ["brier", "log"], backend.name, 2, params, calibrate=False, **options)
        return result.table.index.tolist()[1:], result

    names_by_default, result = run_comparison(
        y, {"learning_rate": 0.02, "shared": {"n_estimators": 3}}
    )  # So that no fit stops early.
    assert names_by_default == ["brier", "log", "brier, shared trees"]
    assert result.table["rounds"].tolist() == [5, 5, 5, 3]
    assert run_comparison(y > 0)[0] == run_comparison(y > 0, trees="shared")[0] == ["brier", "log"]
    assert run_comparison(y, trees="per_class")[0] == ["brier", "log"]

    with_integer_labels = run_comparison(y, trees="ordered")[1].probabilities
    assert list(with_integer_labels)[1:] == ["brier, ordered trees", "log, ordered trees"]
    with_ordered_labels = run_comparison(pd.Categorical(names[y], names, ordered=True), trees="ordered")[
        1
    ].probabilities
    assert_allclose(
        with_ordered_labels["log, ordered trees"], with_integer_labels["log, ordered trees"][:, np.argsort(names)]
    )
    with pytest.raises(ValueError, match="depends on the order"):
        run_comparison(names[y], trees="ordered")

    monotone = {"monotone_constraints": (1, 0, 0, 0, 0)}
    assert run_comparison(y, monotone)[0] == ["brier", "log"]
    with pytest.raises(ValueError, match="cannot take monotone_constraints"):
        run_comparison(y, monotone, trees="shared")


def test_booster_specific_param_is_passed_only_to_that_booster():
    params = {"n_estimators": 3, "min_child_samples": 5, "gamma": 1}
    params_by_model = bp.compare(*make_classification_data(), ["brier"], "both", 2, params, calibrate=False).setup[
        "params"
    ]
    assert params_by_model["xgboost brier"].keys() - params_by_model["lightgbm brier"].keys() == {"gamma"}
    assert params_by_model["lightgbm brier"].keys() - params_by_model["xgboost brier"].keys() == {"min_child_samples"}


@pytest.mark.parametrize(("class_count", "trees"), [(2, "per_class"), (3, "per_class"), (3, "shared")])
def test_by_round_matches_separately_trained_models(backend, rng, class_count, trees):
    X, y = make_classification_data(classes=class_count)
    weight = rng.random(1500) + 0.5
    weight /= weight.mean()
    params = {"n_estimators": 12, "early_stopping_rounds": None, "learning_rate": 0.3, "seed": 1}
    result = bp.compare(X, y, ["exponential"], backend.name, 2, params, trees=trees, sample_weight=weight)
    train, valid, _ = make_folds(X, y, None, 2, 1, int(np.random.RandomState(0).randint(2**30)))[0][1]
    assert result.by_round.groupby(["model", "fold"]).size().tolist() == [12] * 8
    outcomes = np.eye(class_count)[y[valid]]
    w = weight[valid]
    squares = np.sum((outcomes - np.average(outcomes, 0, w)) ** 2, axis=1)
    optimism = class_count * (w**2 @ squares) / (w @ squares) / w.sum()
    for name, rule, strategy in zip(result.table.index[::2], ["log", "exponential"], ["per_class", trees], strict=True):
        booster_params = {"learning_rate": 0.3, "seed": 1, "max_depth": 6 if backend.name == "xgboost" else -1}
        booster_params |= {"num_leaves": 31, "min_data_in_leaf": 20} if backend.name == "lightgbm" else {}
        data = backend.create_dataset(X[train], y[train], weight[train])
        model = backend.train(get_class_params(class_count) | booster_params, data, 7, rule=rule, trees=strategy)
        calibrated = backend.module.calibrate(model, X[valid], y[valid], weight[valid])
        for model_name, booster in ((name, model), (f"{name} + calibration", calibrated)):
            expected = metrics.log_loss(y[valid], backend.predict(booster, X[valid]), sample_weight=weight[valid])
            expected += (booster is calibrated) * optimism
            assert result.by_round.loc[(model_name, 1, 7), "log_loss"] == pytest.approx(expected, rel=2e-4)
        raw_range, calibrated_range = (
            np.ptp(backend.predict(booster, X[valid], raw=True), axis=0).max() for booster in (model, calibrated)
        )
        assert result.by_round.loc[(name, 1, 7), "temperature"] == pytest.approx(raw_range / calibrated_range, rel=5e-3)


def test_temperature_rises_faster_under_exponential_loss(backend):
    params = {"n_estimators": 60, "early_stopping_rounds": None}
    result = bp.compare(*make_classification_data(3000), ["exponential"], backend.name, 2, params, calibrate=False)
    losses, temperatures = ([line.get_ydata() for line in ax.lines[:2]] for ax in result.plot_rounds().axes)
    assert temperatures[0][0] < 1 < temperatures[0][-1] < temperatures[1][-1]
    assert_allclose(losses[1], result.by_round.loc["exponential", "log_loss"].groupby("round").mean())


def test_html_includes_the_setup(backend):
    X, y = make_classification_data()
    frame = pd.DataFrame({"<u>size": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
    result = bp.compare(frame, y, **FAST_OPTIONS, booster=backend.name, random_state=77)
    assert result.setup["folds"] == [{"train": 600, "valid": 150, "test": 750}] * 2
    version = f"{backend.name} {(xgb if backend.name == 'xgboost' else lgb).__version__}"
    page = result.to_html()
    for text in ("&lt;u&gt;size", "<dd>kind</dd>", "max_depth=3", "2, stratified", "<dd>77</dd>", version):
        assert text in page


def test_rare_event_panels_use_logit_axes_that_ignore_outliers(rng):
    p = expit(rng.normal(-4, 1, 20_000))
    y = rng.random(20_000) < p
    with_outliers = np.r_[0.9999, 1e-14, p[2:]]
    first, second, *_ = bp.compare_forecasts(y, {"a": p, "b": with_outliers}).plot().axes
    assert (first.get_xscale(), first.get_xlim(), first.get_ylim()) == ("logit", second.get_xlim(), second.get_ylim())
    assert 1e-4 < first.get_xlim()[0] < 0.005 < 0.2 < first.get_xlim()[1] < 0.5
    assert all(len(ax.collections) == len(ax.patches) == 1 for ax in (first, second))  # A band and a histogram.


@pytest.mark.parametrize("scale", [1e-20, 1 / 1500, 1e6])
def test_result_is_invariant_to_weight_scale(rng, scale):
    X, y = make_classification_data()
    weight = rng.integers(1, 4, 1500)
    unscaled, scaled = (
        bp.compare(X, y, **FAST_OPTIONS, booster="both", sample_weight=weight * factor) for factor in (1, scale)
    )
    assert_allclose(scaled.table["log_loss"], unscaled.table["log_loss"], rtol=1e-6)
    assert_allclose(scaled.by_round, unscaled.by_round, rtol=1e-4)
    assert_allclose(scaled.model().predict_proba(X), unscaled.model().predict_proba(X), atol=1e-5)
    assert_array_equal(scaled.sample_weight, weight * scale)


def test_curves_agree_with_the_table_on_downsampled_negatives(backend):
    X, y = make_classification_data(30_000, shift=-5)
    is_sampled = (y == 1) | (np.arange(len(y)) % 20 == 0)
    result = bp.compare(
        X[is_sampled], y[is_sampled], ["log"], backend.name, 3, sample_weight=np.where(y[is_sampled], 1, 20)
    )
    best = result.by_round["log_loss"].groupby(["model", "fold"]).min().groupby("model").mean()
    gains = [losses["log + calibration"] / losses["log"] for losses in (best, result.table["log_loss"])]
    assert gains[0] == pytest.approx(gains[1], abs=0.04)


@pytest.mark.parametrize("function", [bp.compare, bp.benchmark])
@pytest.mark.parametrize("is_generator", [False, True])
def test_too_many_splits_raise_before_they_are_generated(function, is_generator):
    X, y = make_classification_data(3000)
    with pytest.raises(ValueError, match="at most 1000 splits"):
        function(X, y, cv=LeavePOut(2).split(X) if is_generator else LeavePOut(2))


@pytest.mark.integration
@pytest.mark.parametrize(("installed", "missing"), [("xgboost", "lightgbm"), ("lightgbm", "xgboost")])
def test_compare_requires_only_the_selected_booster(installed, missing):
    script = f"""
import sys
sys.modules[{missing!r}] = None
import numpy as np, pytest, boostproper as bp
X, y = np.arange(200.0)[:, None], np.arange(200) % 2
bp.compare(X, y, ["log"], {installed!r}, 2, {{"n_estimators": 2, "max_depth": 2}}).model()
with pytest.raises(ModuleNotFoundError, match=r"boostproper.{missing}."):
    bp.compare(X, y, booster={missing!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
