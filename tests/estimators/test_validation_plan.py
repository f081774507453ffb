"""The table "Which rows stop and calibrate" of docs/cross-fitting.md, and the regressors' default early stopping."""

import itertools

import pytest

from boostproper.estimators.validation_plan import (
    CrossFit,
    Holdout,
    NoValidation,
    RoundSelectionHoldout,
    UseEvalSets,
    select_validation_plan,
)

BOTH = (False, True)
ALL_MODES = ("off", "default", "requested")
PARAMETERS = ("cv", "validation_fraction", "has_eval_set", "calibrate", "stopping_mode", "has_initial_model")
# Each row lists the values of PARAMETERS to which it applies, then the expected plan or error message.
TABLE = [
    ([3], [None], BOTH, BOTH, ALL_MODES, [False], CrossFit(3)),
    ([None], [None, 0.3], [True], BOTH, ALL_MODES, BOTH, UseEvalSets()),
    ([None], [0.3], [False], BOTH, ALL_MODES, BOTH, Holdout(0.3)),
    ([None], [None], [False], [True], ALL_MODES, [False], CrossFit(None)),
    ([None], [None], [False], [False], ["requested"], [False], CrossFit(None)),
    ([None], [None], [False], [False], ["default"], [False], RoundSelectionHoldout(0.2)),
    ([None], [None], [False], [True], ALL_MODES, [True], Holdout(0.2)),
    ([None], [None], [False], [False], ["default", "requested"], [True], Holdout(0.2)),
    ([None], [None], [False], [False], ["off"], BOTH, NoValidation()),
    ([3], [0.3], BOTH, BOTH, ALL_MODES, BOTH, "validation_fraction=0.3 and cv=3 are mutually exclusive"),
    ([3], [None], BOTH, BOTH, ALL_MODES, [True], "cv=3 cannot hold rows out from the model to continue"),
]


@pytest.mark.parametrize("row", TABLE, ids=lambda row: str(row[-1])[:40])
def test_plan_matches_documented_table(row):
    *choices, expected = row
    for values in itertools.product(*choices):
        arguments = dict(zip(PARAMETERS, values, strict=True))
        if isinstance(expected, str):
            with pytest.raises(ValueError, match=expected):
                select_validation_plan(**arguments)
        else:
            assert select_validation_plan(**arguments) == expected, arguments


def test_table_covers_each_combination_once():
    covered = [values for *choices, _ in TABLE for values in itertools.product(*choices)]
    expected = itertools.product([None, 3], [None, 0.3], BOTH, BOTH, ALL_MODES, BOTH)
    assert sorted(covered, key=str) == sorted(expected, key=str)
