"""Symbolic values, and the NumPy operations that a formula may apply to them. `Lanes` and CUDA's `Scalar` are two."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from boostproper.simd import elementary
from boostproper.simd.sums import Values


class Traced(NDArrayOperatorsMixin):
    """A symbolic array. An operation that cannot be traced raises TypeError."""

    def apply(self, function: Callable[..., Any], operands: tuple[Values, ...]) -> Values:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise make_tracing_error(f"{ufunc.__name__}.{method}")
        return self.__array_function__(ufunc, None, inputs, options)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function not in OPERATIONS:
            raise make_tracing_error(function.__name__)
        if kwargs:
            raise make_tracing_error(f"{function.__name__} with {next(iter(kwargs))}=")
        if invalid_operands := [x for x in args if not isinstance(x, Traced | Real)]:
            raise make_tracing_error(f"{function.__name__} of a {type(invalid_operands[0]).__name__}")
        # `RowValues` broadcast over classes, so dispatch to a per-class operand if there is one.
        per_class_operands = (x for x in args if isinstance(x, Traced) and not isinstance(x, RowValues))
        return next(per_class_operands, self).apply(function, args)

    def __bool__(self) -> NoReturn:
        raise make_tracing_error("a branch on its rows (use np.where)")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise make_tracing_error("a conversion to an array")

    def __getitem__(self, index: Any) -> Any:
        raise make_tracing_error("indexing")

    def __pow__(self: Any, exponent: Any) -> Any:
        return np.power(self, exponent)

    # Python then evaluates x += y as x = x + y.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = lambda *_: NotImplemented  # type: ignore[assignment]


class RowValues(Traced, ABC):
    """One value per row. A subclass generates the code for `PRIMITIVES`, to which every operation is reduced."""

    @property
    @abstractmethod
    def is_mask(self) -> bool: ...

    @property
    @abstractmethod
    def is_float(self) -> bool: ...

    @abstractmethod
    def coerce(self, other: Values) -> RowValues:
        """Convert a Python number to this value's type, as NumPy does with an array's dtype."""

    @abstractmethod
    def from_mask(self) -> RowValues:
        """Convert a mask to float32 zeros and ones."""

    @abstractmethod
    def emit_primitive(self, function: Callable[..., Any], *operands: Any) -> RowValues:
        """Apply one of `PRIMITIVES`, or `np.where`, to this value and to `operands`."""

    def apply(self, function: Callable[..., Any], operands: tuple[Values, ...]) -> Values:
        if function is np.where:
            return _where(*operands)
        if function not in _MASK_OPERATIONS:
            operands = tuple(map(_mask_to_float, operands))
        if function is np.multiply and any(type(x) is int and x in (0, 1) for x in operands):
            literal, values = sorted(operands, key=lambda x: isinstance(x, RowValues))
            return values if literal else values.coerce(-0.0)  # LLVM eliminates the addition of -0.0.
        if function is np.power and is_integer_valued(operands[1]):
            return elementary.integer_power(operands[0], int(operands[1]))
        reference = next(x for x in operands if isinstance(x, RowValues))
        first, *others = map(reference.coerce, operands)
        if function in _BITWISE_OPERATIONS and first.is_float:
            raise make_tracing_error("a bitwise operation on numbers")
        return (
            _COMPOSITES[function](first, *others)
            if function in _COMPOSITES
            else first.emit_primitive(function, *others)
        )


def make_tracing_error(feature: str) -> TypeError:
    supported = ", ".join(function.__name__ for function in OPERATIONS)
    return TypeError(f"a formula that uses {feature} cannot be compiled. Of NumPy, it may use {supported}")


def is_integer_valued(exponent: object) -> bool:
    return isinstance(exponent, Real) and float(exponent).is_integer()


def _mask_to_float(x: Values) -> Values:
    return x.from_mask() if isinstance(x, RowValues) and x.is_mask else x


def _where(condition: Values, a: Values, b: Values) -> Values:
    if not isinstance(condition, RowValues):
        return a if condition else b
    mask: Values = condition if condition.is_mask else condition != 0
    a, b = _mask_to_float(a), _mask_to_float(b)
    reference = next((x for x in (a, b) if isinstance(x, RowValues)), None)
    reference = mask.from_mask() if reference is None else reference
    return mask.emit_primitive(np.where, reference.coerce(a), reference.coerce(b))


def _clip(x: Values, low: Values, high: Values) -> Values:
    """NaN becomes `low`, so a clipped value is always safe as a table index."""
    return np.minimum(np.maximum(x, low), high)


_MASK_OPERATIONS = (np.bitwise_and, np.bitwise_or, np.invert)
_BITWISE_OPERATIONS = (*_MASK_OPERATIONS, np.left_shift, np.right_shift)
COMPARISONS: dict[Any, str] = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}
PRIMITIVES = (
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.sqrt),
    *_BITWISE_OPERATIONS,
    *COMPARISONS,
)
_COMPOSITES: dict[Any, Callable[..., Any]] = {
    np.maximum: lambda a, b: _where(a > b, a, b),
    np.minimum: lambda a, b: _where(a < b, a, b),
    np.clip: _clip,
    np.where: _where,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.exp: elementary.exp,
    np.expm1: elementary.expm1,
    np.log: elementary.log,
    np.log1p: elementary.log1p,
    np.power: lambda x, exponent: elementary.exp(exponent * elementary.log(x)),
}
OPERATIONS: tuple[Any, ...] = (*PRIMITIVES, *_COMPOSITES)
