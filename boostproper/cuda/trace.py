"""The CUDA counterparts of `simd/trace.py` and `simd/tiles.py`, through which the same kernels generate CUDA source.

A thread processes one row at a time, and loops over its classes. Matrices are column-major, so that accesses coalesce.
"""

from collections.abc import Iterator

import numpy as np

from boostproper.cuda.scalar import Scalar, SourceBuilder
from boostproper.simd.per_class import ClassBlock, PerClass
from boostproper.simd.sums import Values
from boostproper.simd.tiles import iterate_tiles
from boostproper.simd.transpose import GROUP_SIZE

type Index = Scalar | str | int


class ThreadTrace:
    """The function being generated. A Python `for` over one of its iterators emits a loop."""

    index_type = Scalar
    caches_class_values = False  # Scratch memory is global memory, which is slower than an exponential.

    def __init__(self) -> None:
        self.builder = SourceBuilder()

    def iterate_blocks(self, array: ThreadArray) -> Iterator[Row]:
        # `range` with a variable step would divide by it, and check it for zero.
        row = self.builder.assign("int64(thread)", "int64")
        with self.builder.indent(f"while {row} < {array.shape[0]}"):
            yield Row(self, row)
            self.builder.emit(f"{row} += cuda.gridsize(1)")

    def range(self, stop: Index, reverse: bool = False) -> Iterator[Scalar]:
        index = Scalar(self.builder, self.builder.create_name(), "int64")
        with self.builder.indent(f"for {index} in range({stop})"):
            yield self.builder.assign(f"{stop} - 1 - {index}", "int64") if reverse else index

    def iterate_groups(self, count: Scalar) -> Iterator[list[Scalar]]:
        for group in self.range(f"({count} + {GROUP_SIZE - 1}) // {GROUP_SIZE}"):
            indices = (f"min({group} * {GROUP_SIZE} + {offset}, {count} - 1)" for offset in range(GROUP_SIZE))
            yield [self.builder.assign(index, "int64") for index in indices]

    def convert_index(self, index: Scalar) -> Scalar:
        return self.builder.assign(f"float32(int32({index}))", "float32")

    def make_constant(self, value: float, dtype: str = "float32") -> Scalar:
        return Scalar(self.builder, "", dtype).coerce(value)

    def create_variable(self, initial: float) -> ThreadVariable:
        return ThreadVariable(self.make_constant(initial))

    def create_sum(self) -> ThreadSum:
        return ThreadSum(self.make_constant(0, "float64"))

    def create_flag(self) -> ThreadFlag:
        return ThreadFlag(self.make_constant(False, "bool"))


class ThreadArray:
    """An array argument. `read` and `write` serve scratch memory, whose last axis gets one element per thread."""

    has_contiguous_columns = True
    is_row_major = False

    def __init__(self, builder: SourceBuilder, name: str, dtype: np.dtype, ndim: int) -> None:
        self.builder, self.name, self.dtype, self.ndim = builder, name, dtype.name, ndim
        self.shape = [Scalar(builder, f"{name}.shape[{axis}]", "int64") for axis in range(ndim)]
        self.scratch_slot_count = 0

    def get_element(self, *index: Index) -> str:
        return f"{self.name}[{', '.join(map(str, index))}]"

    def broadcast(self, *index: Index) -> Scalar:
        return self.builder.assign(self.get_element(*index), self.dtype)

    def assign(self, value: Scalar, *index: Index) -> None:
        self.builder.emit(f"{self.get_element(*index)} = {value}")

    def read(self, slot: int, k: Scalar, _: int) -> Scalar:
        return self.broadcast(slot, k, "thread")

    def write(self, value: Scalar, slot: int, k: Scalar, _: int) -> None:
        self.scratch_slot_count = max(self.scratch_slot_count, slot + 1)
        self.assign(value, slot, k, "thread")

    def gather_rows(self, row_index: Scalar) -> list[Scalar]:
        return [self.broadcast(row_index, column) for column in range(GROUP_SIZE)]

    def accumulate(self, value: Scalar, *index: Index) -> None:
        """Add atomically to one of the partial sums on the last axis, whose length is a power of two.

        The term is rounded to a multiple of the last bit of `sum_bound` per partial sum. Additions below that bound
        are then exact, so their order, which varies between runs, does not change the result.
        """
        copy_count = self.shape[-1]
        rounder = self.builder.assign(f"sum_bound * (0.75 / {copy_count})", "float64")
        element = ", ".join(map(str, (*index, f"thread & ({copy_count} - 1)")))
        self.builder.emit(f"cuda.atomic.add({self.name}, ({element}), (float64({value}) + {rounder}) - {rounder})")


class Row:
    """The counterpart of `Block`."""

    def __init__(self, trace: ThreadTrace, index: Scalar) -> None:
        self.trace, self.index = trace, index

    def load(self, array: ThreadArray, *column: Scalar) -> Scalar:
        return array.broadcast(self.index, *column)

    def store(self, value: Scalar, array: ThreadArray, *column: Scalar) -> None:
        array.assign(value, self.index, *column)

    def load_weight(self, array: ThreadArray | None, factor: Scalar | None = None) -> Values:
        weight = self.trace.make_constant(1) if array is None else self.load(array)
        return weight if factor is None else weight * factor


class ThreadVariable:
    def __init__(self, initial: Scalar) -> None:
        self.builder = initial.builder
        self.variable = self.builder.assign(initial.code, initial.dtype)

    def get(self) -> Scalar:
        return self.builder.assign(self.variable.code, self.variable.dtype)

    def set(self, value: Values) -> None:
        self.builder.emit(f"{self.variable} = {value}")


class ThreadSum(ThreadVariable):
    def add(self, value: Scalar) -> None:
        self.set(self.variable + value.convert("float64"))


class ThreadFlag(ThreadVariable):
    def set_where(self, condition: Scalar) -> None:
        self.set(self.variable | condition)


class RowTile(ClassBlock):
    """The counterpart of `Tile`. Its sums have the shape (leaves, groups · 8, partial sums)."""

    block: Values
    trace: Values

    def add_rows(self, array: ThreadArray, table: ThreadArray, row_index: ThreadArray) -> None:
        leaf = self.block.load(row_index)
        for k in self:
            self.block.store(self.block.load(array, k) + table.broadcast(leaf, k), array, k)

    def add_pairs_to(self, sums: ThreadArray, row_index: ThreadArray, first: PerClass, second: PerClass) -> None:
        leaf = self.block.load(row_index).convert("int64")
        for k in self:
            position = self.trace.builder.assign(f"2 * {k} - ({k} & {GROUP_SIZE - 1})", "int64")
            sums.accumulate(first[k], leaf, position)
            sums.accumulate(second[k], leaf, f"{position} + {GROUP_SIZE}")

    def add_terms_to(self, sums: ThreadArray, row_index: ThreadArray, terms: list[Scalar]) -> None:
        leaf = self.block.load(row_index).convert("int64")
        for position, term in enumerate(terms):
            sums.accumulate(term, leaf, position)


def _iterate_row_tiles(trace: Values, array: Values, scratch: Values) -> Iterator[Values]:
    for row in trace.iterate_blocks(array):
        yield RowTile(row, scratch)


iterate_tiles.register(ThreadTrace, _iterate_row_tiles)
