"""Substitutes for CuPy and numba-cuda-mlir, which run the CUDA backend without a GPU.

Numba's simulator runs the kernels. `DeviceArray` is as strict as CuPy: it neither converts to NumPy implicitly nor
mixes with host arrays.
"""

import sys
from contextlib import nullcontext
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from unittest import mock
from weakref import WeakValueDictionary

import numba.cuda
import numpy as np
from numba.cuda import simulator
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray
from numba.cuda.simulator.kernelapi import FakeCUDAShared
from numpy.lib.mixins import NDArrayOperatorsMixin

MEMORY_SIZE = 1 << 30
_live_arrays = WeakValueDictionary()
_CREATION_FUNCTIONS = (np.asarray, np.ascontiguousarray, np.empty)  # With `like=`, these take host arrays.


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, data):
        self.data = np.asarray(data)
        _live_arrays[id(self)] = self

    @property
    def __cuda_array_interface__(self):
        return self.data.__array_interface__

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert set(options) <= {"out", "dtype", "casting"}
        return call_on_device(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        if function in _CREATION_FUNCTIONS:
            return DeviceArray(function(*unwrap(arguments), **options).copy(order="K"))
        return call_on_device(function, *arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.data, name)
        return (lambda *args, **options: call_on_device(value, *args, **options)) if callable(value) else wrap(value)

    def __getitem__(self, index):
        return DeviceArray(self.data[unwrap(index)])

    def __setitem__(self, index, value):
        self.data[unwrap(index)] = unwrap(value, allows_host=False)

    def __len__(self):
        return len(self.data)

    def __float__(self):
        return float(self.data)

    def __bool__(self):
        return bool(self.data)


def unwrap(value, allows_host=True):
    if type(value) in (tuple, list):
        return type(value)(unwrap(item, allows_host) for item in value)
    if isinstance(value, np.ndarray) and not allows_host:
        raise TypeError(f"a host array of shape {value.shape} was mixed with device arrays")
    return value.data if isinstance(value, DeviceArray) else value


def wrap(value):
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def call_on_device(function, *arguments, **options):
    options = {name: unwrap(value, allows_host=False) for name, value in options.items()}
    return wrap(function(*unwrap(arguments, allows_host=False), **options))


def allocate_poisoned(shape, dtype=float, order="C"):
    if (size := np.prod(shape) * np.dtype(dtype).itemsize) > MEMORY_SIZE:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    return DeviceArray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype, order))


def copy_to_device(array, dtype=None):
    is_usable = isinstance(array, DeviceArray) and dtype in (None, array.dtype)
    return array if is_usable else DeviceArray(np.array(unwrap(array), dtype))


class DeviceGenerator:
    def __init__(self, rng):
        self.rng = rng

    def __getattr__(self, name):
        return partial(call_on_device, getattr(self.rng, name))


class SimulatedGpu(nullcontext):
    attributes = {"MultiProcessorCount": 1, "MaxThreadsPerBlock": 2}  # noqa: RUF012

    def synchronize(self):
        pass


class MemoryPool:
    """Like CuPy's, it retains the memory of the arrays that were alive when it was last emptied."""

    retained_bytes = 0

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        self.retained_bytes = sum(array.nbytes for array in _live_arrays.values())

    def total_bytes(self):
        return self.retained_bytes


class OutOfMemoryError(MemoryError):
    pass


def create_cupy():
    cupy = ModuleType("cupy")
    pool = MemoryPool()
    vars(cupy).update(
        ndarray=DeviceArray,
        asarray=copy_to_device,
        asfortranarray=lambda array: DeviceArray(np.asfortranarray(array.data)),
        asnumpy=lambda array, order: array.data.copy(order),
        empty=allocate_poisoned,
        zeros=lambda *arguments: DeviceArray(np.zeros(*arguments)),
        random=SimpleNamespace(default_rng=lambda seed: DeviceGenerator(np.random.default_rng(seed))),
        get_default_memory_pool=lambda: pool,
        cuda=SimpleNamespace(
            Device=SimulatedGpu,
            Stream=SimpleNamespace(null=nullcontext()),
            get_current_stream=SimulatedGpu,
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                getDevice=lambda: 0,
                getDeviceCount=lambda: 1,
                memGetInfo=lambda: (MEMORY_SIZE, MEMORY_SIZE),
                getDeviceProperties=lambda _: {"name": b"NVIDIA simulator"},
            ),
        ),
    )
    return cupy


def get_shared_array(memory, shape, dtype):
    """Return a kernel's only shared array. The simulator's own allocation races, and can give each thread another."""
    return vars(memory).setdefault("shared_array", np.full(shape, np.nan, dtype))


class SimulatedDispatcher:
    def __init__(self, function, cache=False):
        # The simulator replaces the globals that refer to `numba.cuda`.
        self.py_func = FunctionType(function.__code__, function.__globals__ | {"cuda": numba.cuda})

    def __getitem__(self, configuration):
        return lambda *arguments: self.launch(configuration, [getattr(value, "array", value) for value in arguments])

    def launch(self, configuration, arguments):
        kernel, arguments = self.py_func, unwrap(arguments, allows_host=False)

        def run_thread(*arguments):
            kernel.__globals__["cuda"] = cuda  # noqa: F821
            with np.errstate(all="ignore"):
                kernel(*arguments)

        run_thread = FunctionType(run_thread.__code__, {"cuda": numba.cuda, "np": np}, closure=run_thread.__closure__)
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-4)  # The simulator busy-waits for its threads.
        try:
            arrays = [FakeCUDAArray(value) if isinstance(value, np.ndarray) else value for value in arguments]
            with mock.patch.object(FakeCUDAShared, "array", get_shared_array):
                simulator.jit(run_thread)[configuration](*arrays)
        finally:
            sys.setswitchinterval(interval)


def create_cuda():
    libdevice = SimpleNamespace(
        sqrtf=np.sqrt, float_as_int=lambda x: x.view(np.int32), int_as_float=lambda x: x.view(np.float32)
    )
    return SimpleNamespace(jit=SimulatedDispatcher, libdevice=libdevice)
