"""One GPU: its memory, and the compilation and launch of kernels. CuPy holds the arrays, and Numba compiles."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from boostproper.simd.tiles import ceil_div

DISABLING_VARIABLE = "BOOSTPROPER_DISABLE_CUDA"
MAX_BLOCK_SIZE = 256
MIN_BLOCK_COUNT = 128  # Numba warns about a smaller grid.
BLOCKS_PER_MULTIPROCESSOR = 4
MAX_PARTIAL_SUMS = 128  # Threads add to separate copies of a sum, so that their atomic operations rarely collide.
_MAX_PARTIAL_SUM_ELEMENTS = 1 << 20  # The copies then stay in the L2 cache.


class Device:
    """`cupy` and `cuda` are the modules `cupy` and `numba_cuda_mlir.cuda`. Use the other methods inside `activate`."""

    def __init__(self, cupy: ModuleType, cuda: ModuleType, ordinal: int) -> None:
        self.cupy, self.cuda, self.ordinal = cupy, cuda, ordinal
        attributes = cupy.cuda.Device(ordinal).attributes
        self.block_size = min(attributes["MaxThreadsPerBlock"], MAX_BLOCK_SIZE)
        self._max_block_count = BLOCKS_PER_MULTIPROCESSOR * attributes["MultiProcessorCount"]
        self._dispatchers: dict[FunctionType, Any] = {}

    @property
    def name(self) -> str:
        return self.cupy.cuda.runtime.getDeviceProperties(self.ordinal)["name"].decode()

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Select this GPU and its default stream, which is ordered with XGBoost's stream and Numba's."""
        with self.cupy.cuda.Device(self.ordinal):
            self.cupy.cuda.get_current_stream().synchronize()  # The caller's arrays may be pending on another one.
            try:
                with self.cupy.cuda.Stream.null:
                    yield
            except Exception as error:
                # CuPy has its own exception type. XGBoost and Numba quote the driver's message, as does the
                # MemoryError of a nested `activate`, which must not be wrapped again.
                is_driver_error = "out of memory" in str(error) and not isinstance(error, MemoryError)
                if not (is_driver_error or isinstance(error, self.cupy.cuda.memory.OutOfMemoryError)):
                    raise
                raise MemoryError(
                    f"cuda:{self.ordinal} ran out of memory: {str(error).splitlines()[0].rstrip('.')}. Train on fewer "
                    f"rows, or set {DISABLING_VARIABLE}=1 to keep boostproper's margins and gradients on the host"
                ) from error

    def upload(self, array: Any) -> Any:
        """Return a column-major device array. One that already is such an array is not copied."""
        return self.cupy.asfortranarray(self.cupy.asarray(array))

    def allocate(self, shape: int | tuple[int, ...], dtype: type[np.generic] = np.float32) -> Any:
        return self.cupy.empty(shape, dtype, order="F")

    def allocate_sums(self, *shape: int) -> Any:
        """Return zeros for `ThreadArray.accumulate`."""
        max_copy_count = max(min(_MAX_PARTIAL_SUM_ELEMENTS // math.prod(shape), MAX_PARTIAL_SUMS), 1)
        return self.cupy.zeros((*shape, 1 << max_copy_count.bit_length() - 1))

    def get_free_bytes(self) -> int:
        return self.cupy.cuda.runtime.memGetInfo()[0] + self.cupy.get_default_memory_pool().free_bytes()

    def release_cached_memory(self) -> None:
        """XGBoost cannot allocate the memory that CuPy's pool retains."""
        self.cupy.get_default_memory_pool().free_all_blocks()

    def synchronize(self) -> None:
        self.cupy.cuda.Device(self.ordinal).synchronize()

    def count_blocks(self, row_count: int) -> int:
        """Return the grid size for a kernel whose threads loop over `row_count` rows."""
        return max(min(ceil_div(row_count, self.block_size), self._max_block_count), MIN_BLOCK_COUNT)

    def compile_kernel(self, function: Any, is_cached: bool = True) -> Any:
        """Return the dispatcher of `function`, with the globals `cuda` and `libdevice`. Its first launch compiles."""
        if (dispatcher := self._dispatchers.get(function)) is None:
            namespace = function.__globals__ | {"cuda": self.cuda, "libdevice": self.cuda.libdevice}
            kernel = FunctionType(function.__code__, namespace)
            kernel.__qualname__ = function.__qualname__
            try:
                dispatcher = self.cuda.jit(kernel, cache=is_cached)
            except RuntimeError:  # Without a writable directory, each process compiles.
                dispatcher = self.cuda.jit(kernel)
            self._dispatchers[function] = dispatcher
        return dispatcher

    def launch(self, dispatcher: Any, block_count: int, arguments: Sequence[object]) -> None:
        """Queue a kernel on the default stream. `arguments` are numbers and CuPy arrays."""
        values = [_ArrayArgument(value) if isinstance(value, self.cupy.ndarray) else value for value in arguments]
        dispatcher[block_count, self.block_size](*values)


class _ArrayArgument:
    """A CuPy array with a fixed interface, which Numba reads many times, and with no stream for Numba to wait for."""

    def __init__(self, array: Any) -> None:
        self.array, self.dtype, self.ndim, self.shape = array, array.dtype, array.ndim, array.shape
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": None}
