"""`Lanes` holds the values of sixteen rows in SIMD registers. NumPy arithmetic on it emits vector instructions.

Unlike LLVM's auto-vectorization, explicit vectors keep every formula vectorized and in float32, whatever literals,
selections and table lookups it contains.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from boostproper.simd.traced import COMPARISONS, RowValues

WIDTH = 16  # LLVM splits this into one AVX-512, two AVX2 or four NEON registers.
FLOAT32, FLOAT64, INT32 = ir.FloatType(), ir.DoubleType(), ir.IntType(32)


class Lanes(RowValues):
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    @classmethod
    def gather(cls, builder: ir.IRBuilder, scalars: Sequence[ir.Value]) -> Lanes:
        vector = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), None)
        for lane, scalar in enumerate(scalars):
            vector = builder.insert_element(vector, scalar, INT32(lane))
        return cls(builder, vector)

    @classmethod
    def broadcast(cls, builder: ir.IRBuilder, scalar: ir.Value) -> Lanes:
        return cls.gather(builder, [scalar]).shuffle([0] * WIDTH)

    def extract_elements(self) -> list[ir.Value]:
        return [self.builder.extract_element(self.value, INT32(lane)) for lane in range(self.value.type.count)]

    def shuffle(self, lanes: Sequence[int], second: Lanes | None = None) -> Lanes:
        """Return the elements at the indices `lanes` of the concatenation of this vector and `second`."""
        mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return self.emit("shuffle_vector", self.value, (self if second is None else second).value, mask)

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Lanes:
        return Lanes(self.builder, getattr(self.builder, instruction)(*operands, **options))

    def convert(self, instruction: str, element: ir.Type) -> Lanes:
        return self.emit(instruction, self.value, ir.VectorType(element, self.value.type.count))

    def to_float32(self) -> Lanes:
        return self.convert("fptrunc", FLOAT32)

    def to_float64(self) -> Lanes:
        return self.convert("fpext", FLOAT64)

    def to_bits(self) -> Lanes:
        return self.convert("bitcast", INT32)

    def from_bits(self) -> Lanes:
        return self.convert("bitcast", FLOAT32)

    def to_integer(self) -> Lanes:
        return self.convert("fptosi", INT32)

    def from_integer(self) -> Lanes:
        return self.convert("sitofp", FLOAT32)

    def coerce(self, other: Lanes | float) -> Lanes:
        if isinstance(other, Lanes):
            return other
        number = int(other) if isinstance(self.value.type.element, ir.IntType) else float(other)
        return Lanes(self.builder, ir.Constant(self.value.type, [number] * self.value.type.count))

    @property
    def is_mask(self) -> bool:
        return self.value.type.element == ir.IntType(1)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.value.type.element, ir.IntType)

    def from_mask(self) -> Lanes:
        return self.convert("uitofp", FLOAT32)

    def emit_primitive(self, function: Callable[..., Any], *operands: Lanes) -> Lanes:
        values = [self.value, *(operand.value for operand in operands)]
        if function in COMPARISONS:
            instruction = "fcmp_unordered" if function is np.not_equal else "fcmp_ordered"
            return self.emit(instruction, COMPARISONS[function], *values)
        if function in _INTRINSICS:
            vector = self.value.type
            name = f"llvm.{_INTRINSICS[function]}.v{vector.count}{vector.element.intrinsic_name}"
            callee = cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(vector, [vector]), name)
            return self.emit("call", callee, values)
        if self.is_float and function in _FLOAT_ARITHMETIC:
            # Fused multiply-add is the only fast-math flag, so NaN and infinity keep their semantics.
            return self.emit(_FLOAT_ARITHMETIC[function], *values, flags=["contract"])
        return self.emit(_OTHER_INSTRUCTIONS[function], *values)


_INTRINSICS: dict[Any, str] = {np.absolute: "fabs", np.sqrt: "sqrt"}
_FLOAT_ARITHMETIC: dict[Any, str] = {np.add: "fadd", np.subtract: "fsub", np.multiply: "fmul", np.divide: "fdiv"}
_OTHER_INSTRUCTIONS: dict[Any, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.negative: "fneg",
    np.bitwise_and: "and_",
    np.bitwise_or: "or_",
    np.invert: "not_",
    np.left_shift: "shl",
    np.right_shift: "ashr",
    np.where: "select",
}
