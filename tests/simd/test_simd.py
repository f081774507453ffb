"""Traced operations match NumPy, and unsupported operations raise an error."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from boostproper.simd import sums
from boostproper.simd.jit import CompileTimeConstant, Kernel
from boostproper.simd.per_class import ClassBlock, allocate_scratch
from boostproper.simd.traced import OPERATIONS

ROW_COUNT = 37  # Two full blocks and a remainder.


@Kernel
def apply_by_row(trace, formula, first, second, output):
    for block in trace.iterate_blocks(output):
        block.store(trace.make_constant(0) + formula(block.load(first), block.load(second)), output)
    return []


@Kernel
def apply_by_class(trace, formula, values, output, scratch):
    for block in trace.iterate_blocks(output):
        classes = ClassBlock(block, scratch)
        x = classes.load(values)
        for _ in classes.iterate_and_store({output: x * 0 + formula(x)}):
            pass
    return []


def evaluate_on_rows(formula, x, y):
    output = np.empty(len(x), np.float32)
    apply_by_row(CompileTimeConstant(formula, formula), x, y, output)
    return output


def evaluate_on_classes(formula, x):
    output = np.empty_like(x)
    apply_by_class(CompileTimeConstant(formula, formula), x, output, allocate_scratch(x.shape[1]))
    return output


def apply_augmented_assignments(x, y):
    x = x + 0
    x += y
    x *= 3
    x /= y
    x -= 1
    return x


BINARY_UFUNCS = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum]
COMPARISONS = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal]
FORMULAS = {
    **{function: function for function in BINARY_UFUNCS + COMPARISONS},
    **{f: lambda x, y, f=f: f(x) for f in (np.negative, np.absolute, np.square, np.reciprocal, np.exp, np.expm1)},
    **{f: lambda x, y, f=f: f(abs(x)) for f in (np.sqrt, np.log, np.log1p)},
    np.power: lambda x, y: abs(x) ** y,
    np.clip: lambda x, y: np.clip(x, -1, abs(y)),
    np.where: lambda x, y: np.where(x > y, x, 2.5),
    np.bitwise_and: lambda x, y: (x > 0) & (y > 0),
    np.bitwise_or: lambda x, y: (x > 0) | (y > 0),
    np.invert: lambda x, y: ~(x > y),
    **{f"x ** {n!r}": lambda x, y, n=n: x**n for n in (-3, -2, -1, 0, 1, 2, 3, 7, 2.0, -1.0, np.int64(3))},
    "x ** 0.5": lambda x, y: abs(x) ** 0.5,
    "x ** -1.5": lambda x, y: abs(x) ** -1.5,
    "2 ** x": lambda x, y: 2**x,
    "numbers on the left": lambda x, y: 1 / (2 - x * x * -1),
    "NumPy scalars": lambda x, y: np.float32(1.5) * x + np.int64(2) - np.float64(0.25) * y,
    "zero and one": lambda x, y: 0 * x + 1 * y + x * 1,
    "masks as numbers": lambda x, y: (x > 0) * 2 + (y > 0) * x - 0.5 * (x > y),
    "selection between constants": lambda x, y: np.where(x > 0, 3, -1),
    "a number as a condition": lambda x, y: np.where(x - y, x, 7),
    "augmented assignment": apply_augmented_assignments,
}


@pytest.fixture
def operands(rng):
    x, y = rng.uniform(-4, 4, (2, ROW_COUNT)).astype(np.float32)
    y[::5] = x[::5]
    return x, y


def test_every_operation_has_a_test():
    assert set(OPERATIONS) - set(FORMULAS) == {np.left_shift, np.right_shift}


@pytest.mark.parametrize("name", FORMULAS, ids=lambda name: getattr(name, "__name__", name))
def test_operations_match_numpy(operands, name):
    expected = FORMULAS[name](*(operand.astype(float) for operand in operands))
    assert_allclose(evaluate_on_rows(FORMULAS[name], *operands), expected, rtol=3e-6, atol=1e-6)


@pytest.mark.parametrize("shift", [operator.lshift, operator.rshift])
def test_shifts_match_numpy(operands, shift):
    actual = evaluate_on_rows(lambda x, y: shift((x * 100).to_integer(), 2).from_integer(), *operands)
    assert_array_equal(actual, shift((operands[0] * 100).astype(np.int32), 2))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (np.exp, np.linspace(-85, 85, 20_001)),
        (np.expm1, np.concatenate([np.geomspace(1e-30, 80, 9999), -np.geomspace(1e-30, 80, 9999)])),
        (np.log, np.geomspace(1e-37, 1e37, 20_001)),
        (np.log1p, np.concatenate([np.geomspace(1e-30, 1e30, 9999), -np.geomspace(1e-30, 0.999, 9999)])),
    ],
)
def test_elementary_functions_are_accurate_over_their_domain(function, x):
    x = x.astype(np.float32)
    assert_allclose(evaluate_on_rows(lambda x, _: function(x), x, x), function(x.astype(float)), rtol=4e-6)


CLASS_FORMULAS = {
    "sum": (sums.sum_over_classes, lambda x: x.sum(axis=0)),
    "max": (sums.max_over_classes, lambda x: x.max(axis=0)),
    "exclusive cumsum": (sums.exclusive_cumsum, lambda x: x.cumsum(axis=0) - x),
    "reverse exclusive cumsum": (sums.reverse_exclusive_cumsum, lambda x: x.sum(axis=0) - x.cumsum(axis=0)),
    "sum excluding self": (sums.sum_excluding_self, lambda x: x.sum(axis=0) - x),
    "powers": (lambda x: x**-1 + np.square(x) + x**0 + x**1.5,) * 2,
    "row values broadcast over classes": (
        lambda x: np.where(x > 1, sums.sum_over_classes(x) / x, np.clip(sums.max_over_classes(x), 0, x)),
    )
    * 2,
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", CLASS_FORMULAS)
def test_operations_over_classes_match_numpy(rng, name, order):
    (formula, reference) = CLASS_FORMULAS[name]
    x = np.asarray(rng.uniform(0.1, 2, (ROW_COUNT, 5)), np.float32, order=order)
    expected = np.broadcast_to(reference(x.T.astype(float)), x.T.shape).T
    assert_allclose(evaluate_on_classes(formula, x), expected, rtol=3e-6, atol=1e-12)
    assert_allclose(np.broadcast_to(formula(x.T.astype(float)), x.T.shape).T, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (np.sin, "uses sin cannot be compiled.*may use.*sqrt"),
        (special.expit, "uses expit"),
        (lambda x: x % 2, "uses remainder"),
        (lambda x: np.sum(x, axis=0), "uses sum"),
        (np.add.reduce, "uses add.reduce"),
        (lambda x: np.add(x, 1, where=x > 0), "add with where="),
        (lambda x: np.clip(x, 0, None), "clip of a NoneType"),
        (lambda x: x * np.ones(3), "multiply of a ndarray"),
        (lambda x: x if x > 0 else -x, "a branch.*np.where"),
        (np.asarray, "conversion to an array"),
        (lambda x: x & x, "bitwise"),
        (lambda x: x[0], "indexing"),
    ],
)
def test_untraceable_operation_is_named_in_the_error(operands, formula, message):
    with pytest.raises(TypeError, match=message):
        evaluate_on_rows(lambda x, _: formula(x), *operands)
    with pytest.raises(TypeError, match=message):
        evaluate_on_classes(formula, np.ones((ROW_COUNT, 3), np.float32))


def test_formula_that_exceeds_scratch_memory_is_rejected():
    with pytest.raises(TypeError, match="so many roots"):
        evaluate_on_classes(lambda x: sum(np.sqrt(x + k) for k in range(20)), np.ones((ROW_COUNT, 3), np.float32))
