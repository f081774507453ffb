"""The tests run on a GPU if there is one, and otherwise under the simulator."""

import sys
from functools import cache
from types import FunctionType

import numpy as np
import pytest
import xgboost as xgb

from boostproper.cuda import device as device_module
from boostproper.cuda import discovery, self_check
from boostproper.cuda.traversal import traverse_trees
from boostproper.device_arrays import is_device_array
from boostproper.xgboost import device as xgboost_device

HAS_GPU = discovery._import_libraries() is not None


@cache
def create_simulated_libraries():
    from tests.cuda import simulator

    return simulator.create_cupy(), simulator.create_cuda()


def accept_simulated_arrays(monkeypatch, owner, name):
    from tests.cuda.simulator import unwrap

    def call_with_host_arrays(*arguments, **options):
        return function(*unwrap(arguments), **{name: unwrap(value) for name, value in options.items()})

    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, call_with_host_arrays)


@pytest.fixture
def cuda_backend(monkeypatch):
    """The backend that `device="cuda"` selects, here for data of any size."""
    monkeypatch.setattr(xgboost_device, "MIN_DEVICE_MARGINS", 0)
    if not HAS_GPU:
        monkeypatch.setattr(discovery, "_import_libraries", create_simulated_libraries)
        monkeypatch.setitem(sys.modules, "cupy", create_simulated_libraries()[0])
        monkeypatch.setattr(device_module, "MIN_BLOCK_COUNT", 2)
        monkeypatch.setattr(device_module, "BLOCKS_PER_MULTIPROCESSOR", 2)
        monkeypatch.setattr(self_check, "ROW_COUNT", 11)
        for owner, name in [
            *((xgb.Booster, name) for name in ("boost", "inplace_predict")),
            *((xgb.DMatrix, name) for name in ("__init__", "set_base_margin")),
            (xgb.QuantileDMatrix, "__init__"),
            (xgb.XGBClassifier, "fit"),
        ]:
            accept_simulated_arrays(monkeypatch, owner, name)
    return discovery.open_backend("cuda")


@pytest.fixture
def cupy(cuda_backend):
    return cuda_backend.device.cupy


@cache
def compile_to_ptx(function, signature):
    from numba_cuda_mlir import cuda

    namespace = function.__globals__ | {"cuda": cuda, "libdevice": cuda.libdevice}
    with pytest.MonkeyPatch.context() as patch:
        if not HAS_GPU:
            patch.setitem(sys.modules, "cupy", None)  # The compiler would register the substitute's types.
        kernel = FunctionType(function.__code__, namespace)
        # The simulator cannot show that the compiler truncates a length in a condition to one bit.
        if function.__code__ is traverse_trees.__code__:
            assert "index to i1" not in str(cuda.compile_mlir(kernel, signature, chip="sm_75"))
        return cuda.compile_ptx(kernel, signature, cc=(7, 5))[0]


@pytest.fixture
def compile_launched_kernels(cuda_backend, monkeypatch):
    """A function that returns the PTX of each kernel that the test has launched."""
    types = pytest.importorskip("numba_cuda_mlir.types")
    launches = []
    launch = cuda_backend.device.launch

    def get_type(value):
        dtype = getattr(types, (value if hasattr(value, "dtype") else np.array(value)).dtype.name)
        if not is_device_array(value):
            return dtype
        return types.Array(dtype, value.ndim, "C" if value.flags.c_contiguous else "F")

    def record_launch(dispatcher, block_count, arguments):
        launches.append((dispatcher.py_func, tuple(map(get_type, arguments))))
        launch(dispatcher, block_count, arguments)

    monkeypatch.setattr(cuda_backend.device, "launch", record_launch)
    return lambda: [compile_to_ptx(*entry) for entry in dict.fromkeys(launches)]
