"""The building blocks of a kernel: row blocks, loads, stores and accumulators."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from boostproper.simd.lanes import FLOAT32, FLOAT64, INT32, WIDTH, Lanes
from boostproper.simd.sums import Values
from boostproper.simd.transpose import GROUP_SIZE, to_columns

SUM_WIDTH = 4


def allocate_aligned(size: int, alignment: int = 64, byte_offset: int = 0) -> np.ndarray:
    """Return an uninitialized float32 array whose address is `byte_offset` modulo `alignment`."""
    memory = np.empty(size + alignment // 4, np.float32)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # It is faster than `memory.ctypes.data`.
    start = (byte_offset - address) % alignment // 4
    return memory[start : start + size]


class Trace:
    """The function being compiled. A Python `for` over one of its iterators emits a machine loop.

    A call processes the rows from `start` up to `stop` or the end of the array, whichever comes first. `cuda/trace.py`
    has a counterpart of each class here, so a kernel that avoids `builder` compiles for both processors.
    """

    index_type: type = ir.Value
    caches_class_values = True  # Whether reading a value from scratch memory is faster than computing it again.

    def __init__(self, context: Any, builder: ir.IRBuilder, start: ir.Value, stop: ir.Value) -> None:
        self.context = context
        self.builder = builder
        self.start = start
        self.stop = stop

    def iterate_blocks(self, array: Array) -> Iterator[Block]:
        """Yield each full block that is followed by another row of this call, and then the remainder.

        A row-major store overruns into the next row, so that row must not belong to another thread's call.
        """
        builder = self.builder
        stop = self.clip_stop(array.shape[0])
        width = stop.type(WIDTH)
        full_block_count = builder.sdiv(builder.sub(builder.sub(stop, self.start), stop.type(1)), width)
        for index in self.range(full_block_count):
            yield Block(self, builder.add(self.start, builder.mul(index, width)), None)
        with builder.if_then(builder.icmp_signed("<", self.start, stop)):
            yield Block(self, builder.add(self.start, builder.mul(full_block_count, width)), stop)

    def clip_stop(self, row_count: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed("<", self.stop, row_count), self.stop, row_count)

    def range(self, stop: ir.Value, reverse: bool = False) -> Iterator[ir.Value]:
        with cgutils.for_range(self.builder, stop) as loop:
            yield self.builder.sub(self.builder.sub(stop, stop.type(1)), loop.index) if reverse else loop.index

    def iterate_groups(self, count: ir.Value) -> Iterator[list[ir.Value]]:
        """Yield groups of four indices in reverse order. The last group is padded with the last index."""
        builder = self.builder
        index_type = count.type
        last = builder.sub(count, index_type(1))
        for index in self.range(builder.add(builder.udiv(last, index_type(GROUP_SIZE)), index_type(1)), reverse=True):
            first = builder.mul(index, index_type(GROUP_SIZE))
            rest = [builder.add(first, index_type(offset)) for offset in range(1, GROUP_SIZE)]
            yield [first, *(builder.select(builder.icmp_signed("<", k, last), k, last) for k in rest)]

    def convert_index(self, index: ir.Value) -> Values:
        """Return a loop index or an array's length as float32 values."""
        return Lanes.broadcast(self.builder, self.builder.sitofp(index, FLOAT32))

    def create_variable(self, initial: float) -> Variable:
        return Variable(self.make_constant(initial))

    def create_sum(self) -> Sum:
        return Sum(self)

    def create_flag(self) -> Flag:
        return Flag(self)

    def make_constant(self, value: float, element: ir.Type = FLOAT32, width: int = WIDTH) -> Lanes:
        return Lanes(self.builder, ir.Constant(ir.VectorType(element, width), [float(value)] * width))


class Array:
    """A NumPy argument of the function being compiled."""

    def __init__(self, trace: Trace, numba_type: Any, value: ir.Value) -> None:
        self.trace = trace
        self.numba_type = numba_type
        array_struct = trace.context.make_array(numba_type)(trace.context, trace.builder, value)
        self.data = array_struct.data
        self.ndim = numba_type.ndim
        self.shape = cgutils.unpack_tuple(trace.builder, array_struct.shape)
        self.strides = cgutils.unpack_tuple(trace.builder, array_struct.strides)
        self.has_contiguous_columns = numba_type.layout == "F" or (numba_type.layout == "C" and numba_type.ndim == 1)
        self.is_row_major = numba_type.layout == "C" and numba_type.ndim == 2

    def get_pointer(self, *index: ir.Value | int) -> ir.Value:
        """Return an element's address, with a bounds check if NUMBA_BOUNDSCHECK is set."""
        context = self.trace.context
        builder = self.trace.builder
        indices = [cgutils.intp_t(i) if isinstance(i, int) else builder.sext(i, cgutils.intp_t) for i in index]
        return cgutils.get_item_pointer2(
            context,
            builder,
            self.data,
            self.shape,
            self.strides,
            self.numba_type.layout,
            indices,
            boundscheck=context.enable_boundscheck,
        )

    def read(self, *index: ir.Value | int, width: int = WIDTH) -> Lanes:
        """Load `width` consecutive elements, starting at `index`."""
        return Lanes(self.trace.builder, self.trace.builder.load(self.get_vector_pointer(index, width), align=4))

    def write(self, lanes: Lanes, *index: ir.Value | int) -> None:
        self.trace.builder.store(lanes.value, self.get_vector_pointer(index, lanes.value.type.count), align=4)

    def broadcast(self, *index: ir.Value | int) -> Lanes:
        return Lanes.broadcast(self.trace.builder, self.trace.builder.load(self.get_pointer(*index)))

    def gather(self, indices: Sequence[ir.Value]) -> Lanes:
        return Lanes.gather(self.trace.builder, [self.trace.builder.load(self.get_pointer(index)) for index in indices])

    def gather_rows(self, row_index: Lanes) -> list[Lanes]:
        """Return the four columns of the rows at `row_index`."""
        return to_columns([self.read(row, 0, width=GROUP_SIZE) for row in row_index.extract_elements()])

    def accumulate(self, lanes: Lanes, *index: ir.Value | int) -> None:
        """Like `Sum.add`, for totals in an array whose last axis holds `SUM_WIDTH` partial sums."""
        total: Values = self.read(*index, 0, width=SUM_WIDTH)
        self.write(total + reduce_to_width(lanes, SUM_WIDTH).to_float64(), *index, 0)

    def prefetch(self, *index: ir.Value) -> None:
        """Prefetch sixteen elements starting at `index`, which may be out of bounds."""
        builder = self.trace.builder
        byte_pointer_type = cgutils.voidptr_t
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer_type, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        layout = self.data, self.shape, self.strides, self.numba_type.layout
        address = builder.bitcast(
            cgutils.get_item_pointer2(self.trace.context, builder, *layout, index), byte_pointer_type
        )
        for offset in range(0, WIDTH * self.numba_type.dtype.bitwidth // 8, 64):
            builder.call(prefetch, [builder.gep(address, [INT32(offset)]), INT32(0), INT32(3), INT32(1)])

    def get_vector_pointer(self, index: Sequence[ir.Value | int], width: int) -> ir.Value:
        element = self.trace.context.get_data_type(self.numba_type.dtype)
        return self.trace.builder.bitcast(self.get_pointer(*index), ir.VectorType(element, width).as_pointer())


class Block:
    """Sixteen rows from `start`. A partial block, which has a `stop`, repeats its last row to stay in bounds."""

    def __init__(self, trace: Trace, start: ir.Value, stop: ir.Value | None) -> None:
        self.trace = trace
        self.start = start
        self.stop = stop
        builder = trace.builder
        self.rows = [builder.add(start, start.type(lane)) for lane in range(WIDTH)]
        if stop is not None:
            self.is_valid = [builder.icmp_signed("<", row, stop) for row in self.rows]
            last = builder.sub(stop, stop.type(1))
            self.rows = [
                builder.select(is_valid, row, last) for is_valid, row in zip(self.is_valid, self.rows, strict=True)
            ]

    def load(self, array: Array, *column: ir.Value) -> Lanes:
        if self._prepare_vector_access(array, column):
            return array.read(self.start, *column)
        builder = self.trace.builder
        return Lanes.gather(builder, [builder.load(array.get_pointer(row, *column)) for row in self.rows])

    def load_indices(self, array: Array) -> list[ir.Value]:
        """Load each row's unsigned integer as a scalar."""
        builder = self.trace.builder
        return [builder.zext(builder.load(array.get_pointer(row)), cgutils.intp_t) for row in self.rows]

    def store(self, lanes: Lanes, array: Array, *column: ir.Value) -> None:
        if self._prepare_vector_access(array, column):
            array.write(lanes, self.start, *column)
        else:
            for row, scalar in zip(self.rows, lanes.extract_elements(), strict=True):
                self.trace.builder.store(scalar, array.get_pointer(row, *column))

    def stream(self, lanes: Lanes, array: Array) -> None:
        """Emit a non-temporal store, which skips reading the old values. `array` must be 64-byte aligned."""
        if self.stop is not None:
            self.trace.builder.fence("seq_cst")
            return self.store(lanes, array)
        builder = self.trace.builder
        store = builder.store(lanes.value, array.get_vector_pointer((self.start,), WIDTH), align=64)
        return store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    def load_weight(self, array: Array | None, factor: Lanes | None = None) -> Lanes:
        """Return each row's weight times `factor`, and zero for the repeated rows of a partial block."""
        weight = self.trace.make_constant(1) if array is None else self.load(array)
        if factor is not None:
            weight = weight * factor
        if self.stop is None:
            return weight
        is_valid = Lanes.gather(self.trace.builder, self.is_valid)
        return weight.emit("select", is_valid.value, weight.value, weight.coerce(0).value)

    def get_previous(self) -> Block:
        """Return the preceding block of this call. For the first block, that is the block itself."""
        builder = self.trace.builder
        is_first = builder.icmp_signed("==", self.start, self.trace.start)
        return Block(self.trace, builder.select(is_first, self.start, self.get_row_ahead(block_count=-1)), self.stop)

    def get_row_ahead(self, block_count: int) -> ir.Value:
        return self.trace.builder.add(self.start, self.start.type(block_count * WIDTH))

    def _prepare_vector_access(self, array: Array, column: tuple[ir.Value, ...]) -> bool:
        """Return whether the block's elements are contiguous in `array`. If they are, prefetch a later block."""
        if self.trace.context.enable_boundscheck:
            array.get_pointer(self.rows[-1], *column)
        is_contiguous = self.stop is None and array.has_contiguous_columns
        if is_contiguous:
            # Hardware prefetchers track only a few streams, and stop at page boundaries.
            array.prefetch(self.get_row_ahead(block_count=2 if column else 32), *column)
        return is_contiguous


class Variable:
    """A mutable vector that is carried between the iterations of a machine loop."""

    def __init__(self, initial: Lanes) -> None:
        self.builder = initial.builder
        self.pointer = cgutils.alloca_once(self.builder, initial.value.type)
        self.set(initial)

    def get(self) -> Lanes:
        return Lanes(self.builder, self.builder.load(self.pointer))

    def set(self, lanes: Lanes) -> None:
        self.builder.store(lanes.value, self.pointer)


class Sum(Variable):
    """A float64 total over all rows."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace.make_constant(0, FLOAT64, SUM_WIDTH))

    def add(self, lanes: Lanes) -> None:
        self.set(self.get() + reduce_to_width(lanes, SUM_WIDTH).to_float64())

    def reduce(self) -> ir.Value:
        return reduce_to_width(self.get(), 1).extract_elements()[0]


class Flag(Variable):
    """Whether a condition held in any row."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace.make_constant(0).to_bits())

    def set_where(self, condition: Values) -> None:
        self.set(self.get() | condition.convert("sext", self.get().value.type.element))

    def reduce(self) -> ir.Value:
        return reduce_to_width(self.get().convert("sitofp", FLOAT64), 1).extract_elements()[0]


def reduce_to_width(lanes: Lanes, width: int) -> Lanes:
    while (count := lanes.value.type.count) > width:
        lanes = lanes.shuffle(range(count // 2)) + lanes.shuffle(range(count // 2, count))
    return lanes
