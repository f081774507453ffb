"""Reductions over classes, for both traced values and NumPy arrays. An array has its classes on the first axis."""

from functools import singledispatch
from typing import Any

import numpy as np

type Values = Any  # float64 arrays in the public functions, and SIMD lanes in the kernels.


@singledispatch
def sum_over_classes(x: Values) -> Values:
    return x.sum(axis=0)


@singledispatch
def exclusive_cumsum(x: Values) -> Values:
    """Return, for each class, the sum over the preceding classes."""
    sums = np.zeros_like(x)
    for k in range(1, len(x)):
        np.add(sums[k - 1], x[k - 1], out=sums[k])
    return sums


@singledispatch
def reverse_exclusive_cumsum(x: Values) -> Values:
    """Return, for each class, the sum over the following classes."""
    return exclusive_cumsum(x[::-1])[::-1]


@singledispatch
def sum_excluding_self(x: Values) -> Values:
    """Return, for each class, the sum over the others. Subtracting from the total would cancel for a dominant class."""
    return exclusive_cumsum(x) + reverse_exclusive_cumsum(x)


@singledispatch
def max_over_classes(x: Values) -> Values:
    return x.max(axis=0)


def multiply_by_matrix(matrix: Values, *columns: Values) -> list[Values]:
    """Return the product of a K × K matrix with each of `columns`."""
    return (
        [matrix @ x for x in columns]
        if isinstance(matrix, np.ndarray)
        else columns[0].classes.multiply_by_matrix(matrix, columns)
    )
