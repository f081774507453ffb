"""LightGBM's parameters and their aliases keep their native meaning."""

import lightgbm as lgb
import pytest
from lightgbm.basic import _ConfigAliases
from numpy.testing import assert_array_equal

import boostproper as bp
from boostproper.aliases import CANONICAL_NAMES, resolve_aliases
from tests.boosters import LightGBM
from tests.problems import make_classification_data

X, Y = make_classification_data(classes=3)
THREE_CLASSES = {"num_class": 3}


def test_alias_table_matches_lightgbm():
    for name in set(CANONICAL_NAMES.values()):
        aliases = _ConfigAliases.get_sorted(name)
        assert {alias for alias, canonical in CANONICAL_NAMES.items() if canonical == name} == set(aliases[1:])
        for index, alias in enumerate(aliases):
            assert resolve_aliases({other: other for other in aliases[index:][::-1]}) == {name: alias}


def test_aliases_and_values_are_parsed_as_in_lightgbm():
    backend = LightGBM()
    with pytest.raises(ValueError, match="cannot take dart"):
        backend.create_classifier(trees="shared", boost="DART").fit(X, Y)
    with pytest.raises(ValueError, match="cannot take linear_tree"):
        backend.train(THREE_CLASSES, lgb.Dataset(X, Y, params={"linear_trees": True}), trees="shared")
    model = backend.train({"objective": "Binary", "early_stopping_round": -1}, backend.create_dataset(X, Y > 0))
    assert_array_equal(model.predict(X), backend.train({}, backend.create_dataset(X, Y > 0)).predict(X))
    shorter_alias = backend.create_classifier(trees="shared", **{"lambda": 50}).fit(X, Y)
    expected = backend.create_classifier(trees="shared", reg_lambda=50).fit(X, Y).predict_proba(X)
    assert_array_equal(shorter_alias.predict_proba(X), expected)


def test_compare_resolves_aliases():
    result = bp.compare(X, Y > 0, ["brier"], "both", 2, {"num_round": 7, "n_iter_no_change": -1}, calibrate=False)
    assert result.table["rounds"].tolist() == [7] * 4
    with pytest.raises(ValueError, match="sets application itself"):
        bp.compare(X, Y, booster="lightgbm", params={"application": "l2"})


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("verbosity", [1, -1])
def test_auxiliary_boosters_preserve_the_log_level(capsys, calibrate, verbosity):
    backend = LightGBM()
    features, y = make_classification_data()
    params = {"metric": "auc", "verbosity": verbosity, "num_leaves": 500}
    valid = lgb.Dataset(make_classification_data(seed=1)[0], y)
    backend.train(params, lgb.Dataset(features, y), 5, valid=valid, calibrate=calibrate)
    output = capsys.readouterr().out
    assert output.count("No further splits with positive gain") == (5 if verbosity == 1 else 0)
    assert output.count("Total Bins") == (verbosity == 1)


@pytest.mark.parametrize(("trees", "rule"), [("shared", "log"), ("ordered", "log"), ("per_class", "brier")])
def test_training_succeeds_without_a_minimum_leaf_size(trees, rule):
    features, y = make_classification_data(1000, 5)
    options = {"num_leaves": 1000, "min_child_samples": 1, "min_child_weight": 0, "n_estimators": 60}
    assert LightGBM().create_classifier(trees=trees, rule=rule, **options).fit(features, y).score(features, y) > 0.95
