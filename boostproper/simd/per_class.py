"""`PerClass` holds one `Lanes` for each of K classes, so that a multiclass formula is written as for a NumPy array.

Elementwise arithmetic is lazy, and is fused into the next loop over the classes, which is a reduction or a store.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from boostproper.simd import sums
from boostproper.simd.lanes import WIDTH, Lanes
from boostproper.simd.sums import Values
from boostproper.simd.trace import Array, Block, allocate_aligned
from boostproper.simd.traced import Traced, is_integer_valued, make_tracing_error
from boostproper.simd.transpose import GROUP_SIZE, to_columns, to_rows

_SCRATCH_SLOTS = 16
_EXPENSIVE_OPERATIONS = {np.exp, np.expm1, np.log, np.log1p, np.sqrt, np.power}


def allocate_scratch(class_count: int) -> np.ndarray:
    """Return aligned scratch memory for one block of rows. Concurrent kernel calls must not share it."""
    return allocate_aligned(_SCRATCH_SLOTS * class_count * WIDTH).reshape(_SCRATCH_SLOTS, class_count, WIDTH)


class ClassBlock:
    """The classes of one block of rows."""

    def __init__(self, block: Block, scratch: Array) -> None:
        self.block = block
        self.trace = block.trace
        self.scratch = scratch
        self.used_slot_count = 0
        self.prefetched_arrays: list[Array] = []

    def __iter__(self) -> Iterator[ir.Value]:
        """A row-major block spans K cache lines, so each iteration prefetches one line of the next block."""
        arrays, self.prefetched_arrays = self.prefetched_arrays, []
        for k in self.trace.range(self.scratch.shape[1]):
            for array in arrays:
                array.prefetch(self.block.get_row_ahead(block_count=1), self.trace.builder.mul(k, k.type(WIDTH)))
            yield k

    def load(self, array: Array) -> PerClass:
        if not self._is_transposed_in_groups(array):
            loaded = PerClass(self, lambda k: self.block.load(array, k).to_float32())
            return loaded if array.has_contiguous_columns else loaded.materialize()
        slot = self.allocate_slot()
        self.prefetched_arrays.append(array)
        for group in self._iterate_array_groups(array):
            columns = to_columns([array.read(row, group[0], width=GROUP_SIZE).to_float32() for row in self.block.rows])
            for k, column in zip(group[::-1], columns[::-1], strict=True):  # Reversed, so that padding is overwritten.
                self.scratch.write(column, slot, k, 0)
        return self.read_slot(slot)

    def iterate_and_store(self, outputs: dict[Array, PerClass]) -> Iterator[ir.Value]:
        """Emit one loop over the classes that computes and stores all `outputs`, sharing common subexpressions."""
        slots = {array: self.allocate_slot() for array in outputs if self._is_transposed_in_groups(array)}
        self.prefetched_arrays += slots
        for k in self:
            yield k
            for array, values in outputs.items():
                if array in slots:
                    self.scratch.write(values[k], slots[array], k, 0)
                else:
                    self.block.store(values[k], array, k)
        for array, slot in slots.items():
            for group in self._iterate_array_groups(array):
                rows = to_rows([self.scratch.read(slot, k, 0) for k in group])
                for row, values in zip(self.block.rows, rows, strict=True):
                    array.write(values, row, group[0])

    @contextmanager
    def reuse_slots(self) -> Iterator[None]:
        """On exit, release the scratch slots that were allocated inside the block."""
        used_slot_count = self.used_slot_count
        yield
        self.used_slot_count = used_slot_count

    def allocate_slot(self) -> int:
        if self.used_slot_count == _SCRATCH_SLOTS:
            raise make_tracing_error("so many roots, powers, logarithms and running sums of its classes")
        self.used_slot_count += 1
        return self.used_slot_count - 1

    def read_slot(self, slot: int) -> PerClass:
        return PerClass(self, lambda k: self.scratch.read(slot, k, 0))

    def broadcast(self, array: Array, *row: int) -> PerClass:
        return PerClass(self, lambda k: array.broadcast(*row, k).to_float32())

    def load_weights(self, array: Array | None) -> Values:
        """Load one weight per row, or one per row and class."""
        return array and (self.load if array.ndim > 1 else self.block.load)(array)

    def load_labels(self, array: Array) -> PerClass:
        """Load labels as rows of probabilities. Class indices are one-hot encoded."""
        if array.ndim > 1:
            return self.load(array)
        label = self.block.load(array)
        return PerClass(self, lambda k: np.where(label == self.trace.convert_index(k), 1, 0))

    def multiply_by_matrix(self, matrix: Array, columns: Sequence[PerClass]) -> list[PerClass]:
        """Four rows of `matrix` are processed together, since independent accumulators hide the addition latency."""
        columns = [x.store() for x in columns]
        slots = [self.allocate_slot() for _ in columns]
        for group in self.iterate_groups():
            accumulators = [[self.trace.create_variable(0) for _ in group] for _ in columns]
            for j in self.trace.range(self.scratch.shape[1]):
                entries = [matrix.broadcast(k, j) for k in group]
                for x, by_row in zip(columns, accumulators, strict=True):
                    for accumulator, entry in zip(by_row, entries, strict=True):
                        accumulator.set(accumulator.get() + entry * x[j])
            for slot, by_row in zip(slots, accumulators, strict=True):
                for k, accumulator in zip(group, by_row, strict=True):
                    self.scratch.write(accumulator.get(), slot, k, 0)
        return list(map(self.read_slot, slots))

    def clip_class_index(self, label: Values) -> Lanes:
        """Return a valid class index, which equals `label` only if `label` is valid."""
        count = self.trace.convert_index(self.scratch.shape[1])
        return np.clip(label, 0, count - 1).to_integer().from_integer()

    def _is_transposed_in_groups(self, array: Array) -> bool:
        return array.is_row_major and self.block.stop is None

    def _iterate_array_groups(self, array: Array) -> Iterator[list[ir.Value]]:
        """The last group overruns into the next row, which exists because the block is not the final one.

        That group is stored first, so that the values it writes to the next row are overwritten.
        """
        if self.trace.context.enable_boundscheck:
            array.get_pointer(self.block.get_row_ahead(block_count=1), 0)
        return self.iterate_groups()

    def iterate_groups(self) -> Iterator[list[ir.Value]]:
        return self.trace.iterate_groups(self.scratch.shape[1])


class PerClass(Traced):
    def __init__(self, classes: ClassBlock, compute: Callable[[ir.Value], Values]) -> None:
        self.classes = classes
        self.compute = compute
        self.cached_item: tuple[Values, Values] = (None, None)

    def __getitem__(self, k: ir.Value) -> Values:
        if not isinstance(k, self.classes.trace.index_type):
            return super().__getitem__(k)
        if self.cached_item[0] is not k:
            self.cached_item = k, self.compute(k)
        return self.cached_item[1]

    def map(self, function: Callable[..., Values], *operands: Values) -> PerClass:
        return PerClass(self.classes, lambda k: function(*(x[k] if isinstance(x, PerClass) else x for x in operands)))

    def materialize(self) -> PerClass:
        """Avoid evaluating the values more than once, if that is faster."""
        return self.store() if self.classes.trace.caches_class_values else self

    def materialize_lazily(self) -> tuple[Values, Values]:
        """Like `materialize`, but fused into the next loop, which must read the first result, not the second."""
        return self._store_lazily() if self.classes.trace.caches_class_values else (self, self)

    def store(self, reverse: bool = False) -> PerClass:
        """Evaluate the values once, into scratch memory."""
        write_through, stored = self._store_lazily()
        for k in self.classes.trace.range(self.classes.scratch.shape[1], reverse):
            write_through[k]
        return stored

    def _store_lazily(self) -> tuple[Values, Values]:
        """Return two views: one that the next loop evaluates and writes to scratch memory, and one that reads it."""
        slot = self.classes.allocate_slot()

        def compute(k: ir.Value) -> Lanes:
            self.classes.scratch.write(self[k], slot, k, 0)
            return self[k]

        return PerClass(self.classes, compute), self.classes.read_slot(slot)

    def apply(self, function: Callable[..., Values], operands: tuple[Values, ...]) -> PerClass:
        result = self.map(function, *operands)
        is_cheap = function not in _EXPENSIVE_OPERATIONS or (function is np.power and is_integer_valued(operands[1]))
        return result if is_cheap else result.materialize()


def _reduce_over_classes(x: PerClass, combine: np.ufunc, initial: float) -> Lanes:
    accumulator = x.classes.trace.create_variable(initial)
    for k in x.classes:
        accumulator.set(combine(accumulator.get(), x[k]))
    return accumulator.get()


def sum_terms_over_classes(*terms: Values) -> list[Values]:
    """Sum each of `terms` over the classes in one loop, sharing common subexpressions."""
    accumulators = [terms[0].classes.trace.create_variable(0) for _ in terms]
    for k in terms[0].classes:
        for accumulator, term in zip(accumulators, terms, strict=True):
            accumulator.set(accumulator.get() + term[k])
    return [accumulator.get() for accumulator in accumulators]


def _compute_exclusive_cumsum(x: PerClass, reverse: bool) -> PerClass:
    accumulator = x.classes.trace.create_variable(0)

    def accumulate(k: ir.Value) -> Lanes:
        previous_sum = accumulator.get()
        accumulator.set(previous_sum + x[k])
        return previous_sum

    return PerClass(x.classes, accumulate).store(reverse)


def _sum_excluding_self(x: PerClass) -> PerClass:
    # The largest term is accumulated separately, so that its own result is `rest`, without cancellation.
    dominant, rest = x.classes.trace.create_variable(0), x.classes.trace.create_variable(0)
    for k in x.classes:
        previous: Values = dominant.get()
        is_larger = abs(x[k]) > abs(previous)
        rest.set(rest.get() + np.where(is_larger, previous, x[k]))
        largest: Values = np.where(is_larger, x[k], previous)
        dominant.set(largest)
    previous = dominant.get()
    # With a fused multiply-add, the subtraction would give a rounding error instead of zero.
    return rest.get() + np.where(x == previous, 0, previous - x)


sums.sum_over_classes.register(PerClass, lambda x: _reduce_over_classes(x, np.add, 0))
sums.max_over_classes.register(PerClass, lambda x: _reduce_over_classes(x, np.maximum, -np.inf))
sums.exclusive_cumsum.register(PerClass, lambda x: _compute_exclusive_cumsum(x, reverse=False))
sums.reverse_exclusive_cumsum.register(PerClass, lambda x: _compute_exclusive_cumsum(x, reverse=True))
sums.sum_excluding_self.register(PerClass, _sum_excluding_self)
