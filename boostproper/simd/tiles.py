"""Arrays stored in tiles of sixteen rows, in the order that kernels read them, and tables indexed by leaf."""

from collections.abc import Iterator
from functools import singledispatch

import numpy as np
from llvmlite import ir

from boostproper.simd.lanes import WIDTH, Lanes
from boostproper.simd.per_class import ClassBlock, PerClass
from boostproper.simd.trace import Array, Block, Trace, allocate_aligned
from boostproper.simd.transpose import GROUP_SIZE, to_columns, to_rows


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def to_tiled_array(rows: np.ndarray) -> np.ndarray:
    """Return a float32 copy, zero-padded to a multiple of 16 rows. A matrix gets the shape (tiles, columns, 16)."""
    shape = ceil_div(len(rows), WIDTH), *rows.shape[1:], WIDTH
    result = allocate_aligned(int(np.prod(shape))).reshape(shape)
    by_row = np.moveaxis(result, -1, 1)
    full_tile_count, remainder = divmod(len(rows), WIDTH)
    by_row[:full_tile_count] = rows[: full_tile_count * WIDTH].reshape(full_tile_count, WIDTH, *rows.shape[1:])
    by_row[full_tile_count:, :remainder] = rows[full_tile_count * WIDTH :]
    by_row[full_tile_count:, remainder:] = 0
    return result if rows.ndim == 2 else result.reshape(-1)


class Tile(ClassBlock):
    """The classes of one block, in arrays from `to_tiled_array`."""

    def __init__(self, trace: Trace, index: ir.Value, scratch: Array) -> None:
        super().__init__(Block(trace, trace.builder.mul(index, index.type(WIDTH)), None), scratch)
        self.index = index

    def load(self, array: Array) -> PerClass:
        def read(k: ir.Value) -> Lanes:
            array.prefetch(self.trace.builder.add(self.index, k.type(1)), k, k.type(0))
            return array.read(self.index, k, 0)

        return PerClass(self, read)

    def add_rows(self, array: Array, table: Array, row_index: Array) -> None:
        """Compute `array += table[row_index]`. The columns of `table` are padded to a multiple of four."""
        rows = self.block.load_indices(row_index)
        slot = self.allocate_slot()
        for group in self.iterate_groups():
            columns = to_columns([table.read(index, group[0], width=GROUP_SIZE) for index in rows])
            for k, column in zip(group[::-1], columns[::-1], strict=True):  # Reversed, so that padding is overwritten.
                self.scratch.write(column, slot, k, 0)
        for k in self:
            array.write(array.read(self.index, k, 0) + self.scratch.read(slot, k, 0), self.index, k, 0)

    def add_pairs_to(self, sums: Array, row_index: Array, first: PerClass, second: PerClass) -> None:
        """`sums` has the shape (rows, groups, 8): four classes of `first`, then the same four of `second`."""
        rows = self.block.load_indices(row_index)
        builder = self.trace.builder
        for group in self.iterate_groups():
            first_columns, second_columns = zip(*[(first[k], second[k]) for k in group], strict=True)
            _accumulate_eight_columns(
                sums, rows, builder.udiv(group[0], group[0].type(GROUP_SIZE)), [*first_columns, *second_columns]
            )

    def add_terms_to(self, sums: Array, row_index: Array, terms: list[Lanes]) -> None:
        """`sums` has the shape (rows, groups, 8), and holds the terms in order."""
        rows = self.block.load_indices(row_index)
        terms = terms + terms[:1] * (-len(terms) % (2 * GROUP_SIZE))
        for group, first in enumerate(range(0, len(terms), 2 * GROUP_SIZE)):
            _accumulate_eight_columns(sums, rows, group, terms[first : first + 2 * GROUP_SIZE])


@singledispatch
def iterate_tiles(trace: Trace, array: Array, scratch: Array) -> Iterator[Tile]:
    """Yield the tiles that hold the rows of this call."""
    builder = trace.builder
    width = trace.start.type(WIDTH)
    stop = trace.clip_stop(builder.mul(array.shape[0], width))
    first_tile = builder.sdiv(trace.start, width)
    tile_stop = builder.sdiv(builder.add(stop, stop.type(WIDTH - 1)), width)
    for index in trace.range(builder.sub(tile_stop, first_tile)):
        yield Tile(trace, builder.add(first_tile, index), scratch)


def _accumulate_eight_columns(sums: Array, rows: list[ir.Value], group: ir.Value | int, columns: list[Lanes]) -> None:
    for index, low, high in zip(rows, to_rows(columns[:GROUP_SIZE]), to_rows(columns[GROUP_SIZE:]), strict=True):
        row_values = low.shuffle(range(2 * GROUP_SIZE), high).to_float64()
        sums.write(sums.read(index, group, 0, width=2 * GROUP_SIZE) + row_values, index, group, 0)
