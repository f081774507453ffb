"""`Scalar` holds one CUDA thread's value. NumPy arithmetic on it emits a line of Python source for `cuda.jit`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from boostproper.simd.traced import COMPARISONS, RowValues

_TEMPLATES: dict[Any, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.negative: "-{}",
    np.absolute: "abs({})",
    np.sqrt: "libdevice.sqrtf({})",
    np.bitwise_and: "{} & {}",
    np.bitwise_or: "{} | {}",
    np.invert: "not {}",
    np.left_shift: "{} << {}",
    np.right_shift: "{} >> {}",
}


class SourceBuilder:
    """The body of a function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1
        self._name_count = 0

    def emit(self, statement: str) -> None:
        self.lines.append("    " * self._depth + statement)

    def create_name(self) -> str:
        self._name_count += 1
        return f"v{self._name_count}"

    def assign(self, expression: str, dtype: str) -> Scalar:
        self.emit(f"{(name := self.create_name())} = {expression}")
        return Scalar(self, name, dtype)

    @contextmanager
    def indent(self, header: str) -> Iterator[None]:
        self.emit(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1


class Scalar(RowValues):
    """`code` is a variable or a constant, and `dtype` is the name of a NumPy scalar type."""

    def __init__(self, builder: SourceBuilder, code: str, dtype: str) -> None:
        self.builder, self.code, self.dtype = builder, code, dtype

    def __str__(self) -> str:
        return self.code

    @property
    def is_mask(self) -> bool:
        return self.dtype == "bool"

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def coerce(self, other: Scalar | float) -> Scalar:
        if isinstance(other, Scalar):
            return other
        # Numba would give a bare literal 64 bits.
        number = float(other) if self.is_float else int(other)
        return Scalar(self.builder, str(bool(other)) if self.is_mask else f"{self.dtype}({number!r})", self.dtype)

    def emit_primitive(self, function: Callable[..., Any], *operands: Scalar) -> Scalar:
        if function is np.where:
            return self.builder.assign(f"cuda.selp({self}, {operands[0]}, {operands[1]})", operands[0].dtype)
        if function in COMPARISONS:
            return self.builder.assign(f"{self} {COMPARISONS[function]} {operands[0]}", "bool")
        expression = _TEMPLATES[function].format(self, *operands)
        return self.builder.assign(f"int32({expression})" if self.dtype == "int32" else expression, self.dtype)

    def convert(self, dtype: str) -> Scalar:
        return self if dtype == self.dtype else self.builder.assign(f"{dtype}({self})", dtype)

    def to_float32(self) -> Scalar:
        return self.convert("float32")

    from_mask = from_integer = to_float32

    def to_integer(self) -> Scalar:
        return self.convert("int32")

    def to_bits(self) -> Scalar:
        return self.builder.assign(f"libdevice.float_as_int({self})", "int32")

    def from_bits(self) -> Scalar:
        return self.builder.assign(f"libdevice.int_as_float({self})", "float32")
