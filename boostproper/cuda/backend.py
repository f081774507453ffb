"""The compute backend for one GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boostproper.compute.backend import ComputeBackend
from boostproper.compute.chunks import Binder, BoundKernel
from boostproper.compute.shared_trees import SharedTreeKernels, SupportsLeafBasis
from boostproper.cuda.device import Device
from boostproper.cuda.launch import BoundDeviceKernel
from boostproper.device_arrays import is_device_array, to_host
from boostproper.simd.transpose import GROUP_SIZE
from boostproper.tasks.targets import Targets


class CudaBackend(ComputeBackend):
    """Its arrays of rows are CuPy arrays. Its results are reproducible on one model of GPU."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def upload(self, array: np.ndarray) -> np.ndarray:
        return self.device.upload(array)

    def bind_margin_loader(self, targets: Targets) -> Callable[[ArrayLike], np.ndarray]:
        def load_margins(margin: Any) -> np.ndarray:
            is_valid = is_device_array(margin) and margin.shape == targets.shape and margin.dtype in ("f4", "f8")
            return self.upload(margin if is_valid else targets.validate_predictions(margin))

        return load_margins

    def allocate_margins(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.device.allocate(shape)

    def allocate_derivatives(self, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.device.allocate(margin.shape), self.device.allocate(margin.shape)

    def bind_shared_trees(self, initial_margin: np.ndarray, solver: SupportsLeafBasis) -> SharedTreeKernels:
        return _CudaSharedTreeKernels(self.device, initial_margin, solver)

    def _bind_chunks(
        self, bind_chunk: Callable[[Binder], BoundKernel], row_count: int, column_count: int
    ) -> BoundKernel:
        return bind_chunk(partial(BoundDeviceKernel, self.device, row_count, 1.0))  # The kernels compute means.

    def _allocate_sums(self, *shape: int) -> np.ndarray:
        return self.device.allocate_sums(*shape)


class _CudaSharedTreeKernels(SharedTreeKernels):
    """Holds the margins class by class, in place of tiles."""

    def __init__(self, device: Device, initial_margin: np.ndarray, solver: SupportsLeafBasis) -> None:
        self._device = device
        super().__init__(initial_margin, solver)

    def _to_tiles(self, rows: np.ndarray) -> np.ndarray:
        return self._device.upload(rows)

    def _allocate_rows(self, dtype: type[np.generic]) -> np.ndarray:
        return self._device.cupy.zeros(self.row_count, dtype)

    def _bind_chunks(self, bind_chunk: Callable[[Binder], BoundKernel], total_weight: float) -> BoundKernel:
        return bind_chunk(partial(BoundDeviceKernel, self._device, self.row_count, total_weight))

    def _bind_sums(self, kernel: BoundKernel, group_counts: list[int]) -> BoundKernel:
        return partial(_collect_sums, self._device, kernel, group_counts)


def _collect_sums(
    device: Device, kernel: BoundKernel, group_counts: list[int], leaf_count: int
) -> tuple[np.ndarray, ...]:
    sums = [device.allocate_sums(leaf_count, 2 * GROUP_SIZE * count) for count in group_counts]
    kernel(*sums)
    return tuple([to_host(array.sum(axis=2)).reshape(leaf_count, -1, 2 * GROUP_SIZE) for array in sums])
