"""Splits a pass into row chunks. Their boundaries depend only on the shape, so the thread count changes no result."""

from collections.abc import Callable
from functools import partial
from typing import Any

from boostproper.compute.executor import run_tasks
from boostproper.simd.jit import Kernel
from boostproper.simd.lanes import WIDTH
from boostproper.simd.tiles import ceil_div

# A pass over fewer margins runs on the calling thread: it ends while the booster's idle threads still spin.
MIN_PARALLEL_MARGINS = 4_000_000
# Changing either of these changes the rounding of sums on large datasets.
MARGINS_PER_CHUNK = 1 << 19
MIN_ROWS_PER_CHUNK = 1 << 14

type BoundKernel = Callable[..., tuple[Any, ...]]  # Returns sums and flags over its rows, as floats or arrays.
type Binder = Callable[..., BoundKernel]  # (kernel, *constants) -> that kernel on one chunk's rows.


def split_rows(row_count: int, column_count: int) -> list[range]:
    """Return at least one chunk. Each starts at a multiple of `WIDTH`, as tiles and streaming stores require."""
    chunk_count = row_count // max(MARGINS_PER_CHUNK // column_count, MIN_ROWS_PER_CHUNK)
    if chunk_count < 2:
        return [range(row_count)]
    chunk_size = ceil_div(row_count, chunk_count * WIDTH) * WIDTH
    return [range(start, min(start + chunk_size, row_count)) for start in range(0, row_count, chunk_size)]


def bind_chunks(
    bind_chunk: Callable[[range], BoundKernel], row_count: int, column_count: int, thread_count: int
) -> BoundKernel:
    """Return a function that calls the kernel of every chunk with its arguments, and adds the results in chunk order.

    `bind_chunk(rows)` must give each kernel separate scratch memory. A single chunk's kernel is returned unwrapped.
    """
    kernels = [bind_chunk(rows) for rows in split_rows(row_count, column_count)]
    if len(kernels) == 1:
        return kernels[0]
    if row_count * column_count < MIN_PARALLEL_MARGINS:
        thread_count = 1

    def run_chunks(*arguments: object) -> tuple[Any, ...]:
        results = run_tasks([partial(kernel, *arguments) for kernel in kernels], thread_count)
        return tuple([sum(rest, first) for first, *rest in zip(*results, strict=True)])

    return run_chunks


def make_binder(rows: range) -> Binder:
    return lambda kernel, *constants: Kernel.bind(kernel, rows, *constants)
