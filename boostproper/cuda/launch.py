"""Runs the kernels of `kernels/` on a GPU, with the calling convention of `Kernel.bind`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from boostproper.cuda.codegen import GeneratedKernel, generate_kernel
from boostproper.cuda.device import Device
from boostproper.device_arrays import to_host
from boostproper.simd.jit import RESULT_COUNT, Kernel, Layout, describe_argument

_MAX_SCRATCH_ELEMENTS = 1 << 26

_generated_kernels: dict[tuple[Kernel, Layout, int], GeneratedKernel] = {}


class BoundDeviceKernel:
    """`kernel` on `row_count` rows, with its leading arguments fixed. Host arrays are uploaded, and not written to.

    `total_weight` is the sum of the rows' weights, which sets the precision of `ThreadArray.accumulate`.
    """

    def __init__(self, device: Device, row_count: int, total_weight: float, kernel: Kernel, *constants: object) -> None:
        self._device, self._kernel, self._row_count = device, kernel, row_count
        self._sum_bound = 2.0 ** math.ceil(math.log2(16 * total_weight))
        self._constant_layout, self._constant_values = self._convert_arguments(constants)

    def __call__(self, *arguments: object) -> tuple[float, ...]:
        device = self._device
        layout, values = self._convert_arguments(arguments)
        layout, values = self._constant_layout + layout, self._constant_values + values
        if (generated := _generated_kernels.get(key := (self._kernel, layout, device.block_size))) is None:
            generated = _generated_kernels[key] = generate_kernel(self._kernel, layout, values, device.block_size)
        row_count = self._row_count
        for position, slot_count in generated.scratch_slot_counts.items():
            class_count = values[position].shape[1]
            row_count = min(row_count, _MAX_SCRATCH_ELEMENTS // (slot_count * class_count))
            thread_count = device.count_blocks(row_count) * device.block_size
            values[position] = device.cupy.empty((slot_count, class_count, thread_count), np.float32)
        block_count = device.count_blocks(row_count)
        results = device.cupy.empty((block_count, generated.result_count))
        dispatcher = device.compile_kernel(generated.function, generated.is_cacheable)
        device.launch(dispatcher, block_count, (results, self._sum_bound, *values))
        totals = to_host(results).sum(axis=0).tolist() if generated.result_count else []
        return (*totals, *[0.0] * (RESULT_COUNT - len(totals)))

    def _convert_arguments(self, arguments: Sequence[object]) -> tuple[Layout, list[Any]]:
        values: list[Any] = []
        layout = tuple([describe_argument(argument, values) for argument in arguments])
        return layout, [self._convert_value(value) for value in values if value is not None]

    def _convert_value(self, value: Any) -> Any:
        if type(value) is float:
            return np.float32(value)
        if type(value) is not np.ndarray:
            return value
        # A table stays row-major, since a thread reads one row of it.
        return self._device.upload(value) if len(value) == self._row_count else self._device.cupy.asarray(value)
