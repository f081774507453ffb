"""Objectives and metrics accept arrays of any type, dtype and memory layout."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import boostproper as bp


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONVERTERS = {
    "read-only": make_read_only,
    "strided": lambda a: a.repeat(2)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "big-endian": lambda a: a.astype(">f4"),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.astype(np.float32).tobytes(), np.float32, offset=1),
    "half": lambda a: a.astype(np.float16),
    "integer": lambda a: a.astype(np.int8),
    "boolean": lambda a: a.astype(bool),
    "column": lambda a: a[:, None],
    "list": np.ndarray.tolist,
    "nullable": lambda a: pd.Series(a, index=np.arange(len(a))[::-1]).astype("Int64"),
    "polars": pl.Series,
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_array_type_and_layout_do_not_change_results(rng, convert):
    arrays = rng.integers(0, 2, (3, 50)).astype(float)
    obj = bp.xgboost.objective("brier")
    for call in (obj, obj.metric, bp.Brier().score, bp.xgboost.metric("brier", on="probability")):
        assert_array_equal(call(*map(convert, arrays)), call(*arrays))
    y, p, weight = arrays
    assert bp.decompose(convert(y), convert(p), "brier", convert(weight)) == bp.decompose(y, p, "brier", weight)


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
def test_missing_nullable_labels_are_rejected(dtype):
    with pytest.raises(ValueError, match="labels"):
        bp.xgboost.objective("log")(pd.Series([0, 1, None], dtype=dtype), np.zeros(3))
