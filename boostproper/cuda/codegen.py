"""Generates the `cuda.jit` source of a kernel, by tracing it with `ThreadTrace`."""

import hashlib
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from boostproper.cuda.scalar import Scalar, SourceBuilder
from boostproper.cuda.trace import ThreadArray, ThreadTrace, ThreadVariable
from boostproper.simd.jit import CompileTimeConstant, Kernel, Layout, rebuild_argument

_GLOBALS = {"__name__": __name__, "inf": np.inf, "nan": np.nan}
_GLOBALS |= {name: getattr(np, name) for name in ("float32", "float64", "int32", "int64")}


class GeneratedKernel(NamedTuple):
    """`function` takes `(results, sum_bound, *values)`, where `results` has the shape (blocks, `result_count`).

    `scratch_slot_counts` gives the slots that each scratch array needs, by its position in `values`.
    """

    function: FunctionType
    result_count: int
    scratch_slot_counts: dict[int, int]
    is_cacheable: bool


def generate_kernel(kernel: Kernel, layout: Layout, values: Sequence[Any], block_size: int) -> GeneratedKernel:
    """`layout` and `values` are from `describe_argument`, but without the values that are None."""
    trace = ThreadTrace()
    builder = trace.builder
    names = [f"a{position}" for position in range(len(values))]
    arguments = [
        ThreadArray(builder, name, value.dtype, value.ndim) if value.ndim else Scalar(builder, name, "float32")
        for name, value in zip(names, values, strict=True)
    ]
    builder.emit("thread = cuda.grid(1)")
    remaining_arguments = iter(arguments)
    totals = kernel.loop(trace, *[rebuild_argument(part, remaining_arguments) for part in layout])
    if totals:
        _emit_block_reduction(builder, totals, block_size)
    slot_counts = {
        position: argument.scratch_slot_count
        for position, argument in enumerate(arguments)
        if isinstance(argument, ThreadArray) and argument.scratch_slot_count
    }
    source = "\n".join([f"def {kernel.loop.__name__}(results, sum_bound, {', '.join(names)}):", *builder.lines])
    is_cacheable = CompileTimeConstant.__name__ not in str(layout)  # Each value of a user's rule has its own source.
    return GeneratedKernel(_create_function(source), len(totals), slot_counts, is_cacheable)


def _create_function(source: str) -> FunctionType:
    # Numba caches a function by its file and its name, so this file stands in, and the name includes a digest.
    function = FunctionType(compile(source, __file__, "exec").co_consts[0], _GLOBALS)
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    return function


def _emit_block_reduction(builder: SourceBuilder, totals: Sequence[ThreadVariable], block_size: int) -> None:
    """Add the threads' `totals` pairwise, in a fixed order."""
    builder.emit(f"totals = cuda.shared.array(({len(totals)}, {block_size}), float64)")
    builder.emit("lane = cuda.threadIdx.x")
    for index, total in enumerate(totals):
        builder.emit(f"totals[{index}, lane] = float64({total.variable})")
    builder.emit(f"stride = {block_size // 2}")
    with builder.indent("while stride > 0"):
        builder.emit("cuda.syncthreads()")
        with builder.indent("if lane < stride"), builder.indent(f"for index in range({len(totals)})"):
            builder.emit("totals[index, lane] += totals[index, lane + stride]")
        builder.emit("stride >>= 1")
    with builder.indent("if lane == 0"), builder.indent(f"for index in range({len(totals)})"):
        builder.emit("results[cuda.blockIdx.x, index] = totals[index, 0]")
