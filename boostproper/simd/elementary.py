"""exp and log for float32 lanes, to about 2e-7: a branch-free range reduction, then a polynomial.

A call to the C library's versions would handle one row at a time.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from boostproper.simd.sums import Values

LN2 = math.log(2)
_MANTISSA_BITS = 23
_ROUNDING_CONSTANT = 1.5 * 2**_MANTISSA_BITS  # Adding it leaves the nearest integer in the low bits.
_EXP_LIMIT = 86.0  # Within it, exp is a normal float32.


def _fit_polynomial(function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int) -> list[float]:
    """Return a near-minimax polynomial, fitted by least squares at Chebyshev points."""
    nodes = low + (high - low) * (np.polynomial.chebyshev.chebpts1(32) + 1) / 2
    return np.polynomial.polynomial.polyfit(nodes, function(nodes), degree).tolist()


# Fitting quotients keeps exp(0) exact, and small results relatively accurate.
_EXP_TERMS = [1.0, *_fit_polynomial(lambda x: np.expm1(x) / x, -LN2 / 2, LN2 / 2, 4)]
_EXPM1_TERMS = _fit_polynomial(lambda x: np.expm1(x) / x, -LN2 / 2, LN2 / 2, 5)
_LOG_TERMS = _fit_polynomial(lambda square: 2 * np.arctanh(square**0.5) / square**0.5, 0, 1 / 9, 3)


def evaluate_polynomial(x: Values, coefficients: Sequence[Values]) -> Values:
    """`coefficients` start with the constant term. Estrin's scheme lets the CPU evaluate pairs of terms in parallel."""
    while len(coefficients) > 1:
        pairs = [low + high * x for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
        coefficients = [*pairs, *coefficients[2 * len(pairs) :]]
        x = x * x
    return coefficients[0]


def evaluate_series(x: Values, coefficients: Sequence[float]) -> Values:
    """Evaluate a power series for |x| <= 1. For `Lanes`, terms below float32 precision are omitted."""
    term_count = len(coefficients) if isinstance(x, np.ndarray) else sum(abs(c) > 1e-8 for c in coefficients)
    return evaluate_polynomial(x, coefficients[:term_count])


def integer_power(x: Values, exponent: int) -> Values:
    if exponent <= 0:
        return 1 / integer_power(x, -exponent) if exponent else x.coerce(1)
    even_power = integer_power(x * x, exponent // 2) if exponent > 1 else 1
    return even_power * x if exponent % 2 else even_power


def exp_in_range(x: Values) -> Values:
    """Return exp(x). The caller must ensure that |x| <= 86."""
    if isinstance(x, np.ndarray):
        return np.exp(x)
    rounded = x * (1 / LN2) + _ROUNDING_CONSTANT
    exponent = rounded - _ROUNDING_CONSTANT
    remainder = x - exponent * LN2
    mantissa = evaluate_polynomial(remainder, _EXP_TERMS)
    return (mantissa.to_bits() + (rounded.to_bits() << _MANTISSA_BITS)).from_bits()


def exp(x: Values) -> Values:
    return np.where(x < -_EXP_LIMIT, 0, exp_in_range(np.clip(x, -_EXP_LIMIT, _EXP_LIMIT)))


def expm1(x: Values) -> Values:
    near_zero = x * evaluate_polynomial(x, _EXPM1_TERMS)
    return np.where(abs(x) < LN2 / 2, near_zero, exp(x) - 1)


def log(x: Values) -> Values:
    exponent, power_of_two = _extract_binary_exponent(x)
    return exponent * LN2 + log1p_in_range(x * power_of_two - 1)


def log1p(x: Values) -> Values:
    exponent, power_of_two = _extract_binary_exponent(1 + x)
    return exponent * LN2 + log1p_in_range(x * power_of_two + (power_of_two - 1))


def log1p_in_range(x: Values) -> Values:
    """Return ln(1 + x) for -1/2 <= x <= 1, as 2·artanh(s) with s = x/(2 + x)."""
    s = x / (2 + x)
    return s * evaluate_polynomial(s * s, _LOG_TERMS)


def _extract_binary_exponent(x: Values) -> tuple[Values, Values]:
    """Return k and 2^-k, such that x·2^-k lies between √½ and √2."""
    k = (x.to_bits() - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> _MANTISSA_BITS
    return k.from_integer(), ((127 - k) << _MANTISSA_BITS).from_bits()
