"""Finds the GPU that a booster's `device` parameter names."""

import os
import re
from functools import cache
from types import ModuleType

from boostproper.cuda.backend import CudaBackend
from boostproper.cuda.device import DISABLING_VARIABLE, Device
from boostproper.cuda.self_check import check_backend


def open_backend(device_name: object) -> CudaBackend | None:
    """Return the checked backend for "cuda" or "cuda:N". None means that the kernels must run on the host."""
    match = re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?", str(device_name))
    if not match or os.environ.get(DISABLING_VARIABLE, "0") not in ("", "0") or not (libraries := _import_libraries()):
        return None
    runtime = libraries[0].cuda.runtime
    ordinal = runtime.getDevice() if match[1] is None else int(match[1])
    return _create_backend(ordinal) if ordinal < runtime.getDeviceCount() else None


@cache
def _import_libraries() -> tuple[ModuleType, ModuleType] | None:
    """Return None without the extra `cuda`, or without a GPU."""
    try:
        from numba_cuda_mlir import cuda

        if not cuda.is_available():
            return None
        import cupy
    except ModuleNotFoundError:
        return None
    return cupy, cuda


@cache
def _create_backend(ordinal: int) -> CudaBackend:
    libraries = _import_libraries()
    assert libraries
    backend = CudaBackend(Device(*libraries, ordinal))
    with backend.device.activate():
        check_backend(backend)
    return backend
