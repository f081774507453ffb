"""Piecewise-cubic tables in the log-odds, for formulas that are slow or have no closed form."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from boostproper.kernels.common import MAX_ABS_MARGIN
from boostproper.simd.elementary import evaluate_polynomial
from boostproper.simd.sums import Values

_CELLS_PER_UNIT = 64
CLASS_TABLE_RANGE = 68.0  # The log-odds of any of 1,000 classes whose margins are clipped.
_NODES = np.polynomial.chebyshev.chebpts1(4) / 2


def tabulate(
    formula: Callable[[np.ndarray, np.ndarray], ArrayLike], margin_bound: float = MAX_ABS_MARGIN
) -> np.ndarray:
    """Fit `formula(p, q)` with one cubic per cell, in the offset from the cell's center. Each output gets a table."""
    centers = np.arange(-margin_bound * _CELLS_PER_UNIT, margin_bound * _CELLS_PER_UNIT + 1)
    log_odds = ((centers[:, None] + _NODES) / _CELLS_PER_UNIT).ravel()
    with np.errstate(all="ignore"):
        values = np.array(formula(expit(log_odds), expit(-log_odds)))
    by_cell = values.reshape(*values.shape[:-1], len(centers), len(_NODES))
    cubics = np.einsum("cn,...n->...c", np.linalg.inv(np.vander(_NODES, increasing=True)), by_cell)
    cubics[abs(cubics) < 1e-37] = 0  # Subnormal numbers are slow.
    return np.ascontiguousarray(cubics, np.float32)


def evaluate_cubic(table: Values, log_odds: Values, margin_bound: float = MAX_ABS_MARGIN) -> tuple[Values, Values]:
    """Return the tabulated function and its derivative. `log_odds` must lie within ±`margin_bound`."""
    position = log_odds * _CELLS_PER_UNIT
    center_cell = int(margin_bound * _CELLS_PER_UNIT)
    cell = (position + (center_cell + 0.5)).to_integer()
    offset = position - (cell - center_cell).from_integer()
    cubic = table.gather_rows(cell)
    derivative = evaluate_polynomial(offset, [cubic[1], 2 * cubic[2], 3 * cubic[3]]) * _CELLS_PER_UNIT
    return evaluate_polynomial(offset, cubic), derivative


def look_up_nonnegative(table: Values, log_odds: Values, margin_bound: float = MAX_ABS_MARGIN) -> tuple[Values, Values]:
    """Like `evaluate_cubic`, with negative interpolation error clipped to zero."""
    value, derivative = evaluate_cubic(table, log_odds, margin_bound)
    return np.maximum(value, 0), derivative


def look_up_by_class(table: Values, p: Values, q: Values) -> Values:
    def look_up_class(p: Values, q: Values) -> Values:
        return look_up_nonnegative(
            table, np.clip(np.log(p / q), -CLASS_TABLE_RANGE, CLASS_TABLE_RANGE), CLASS_TABLE_RANGE
        )[0]

    return p.map(look_up_class, p, q)
