"""Compares a GPU's results with the CPU's before its first use, since the compiler and the driver vary by machine."""

import numpy as np

from boostproper.compute.backend import ComputeBackend, WeightedLabels
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.cuda.backend import CudaBackend
from boostproper.cuda.device import DISABLING_VARIABLE, Device
from boostproper.cuda.traversal import DeviceFeatures, DeviceForest
from boostproper.device_arrays import to_host
from boostproper.kernels.formulas import GradientParameters
from boostproper.objectives.hessians import get_gradient_formula
from boostproper.rules.builtin import Log
from boostproper.tasks import get_task
from boostproper.traversal.forest import Tree

ROW_COUNT = 1000  # Several blocks, the last of which is partial.
_CLASS_COUNT = 3


def check_backend(backend: CudaBackend) -> None:
    expected, actual = _run_kernels(STANDALONE_BACKEND), _run_kernels(backend)
    expected["leaf index"], actual["leaf index"] = _traverse_stump(backend.device)
    for name, values in expected.items():
        if not np.allclose(actual[name], values, rtol=1e-4, atol=1e-6):
            raise RuntimeError(
                f"the {name} on cuda:{backend.device.ordinal} differs from the CPU's by "
                f"{np.max(abs(actual[name] - values)):.3g}, so training there would give a wrong model. Update the "
                f"driver and numba-cuda-mlir, or set {DISABLING_VARIABLE}=1 to compute on the host"
            )


def _traverse_stump(device: Device) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected and the actual leaves of an even number of rows, which row indices reverse."""
    X = np.random.default_rng(0).normal(size=(2 * ROW_COUNT, 2)).astype(np.float32)
    row_indices = np.arange(len(X))[::-1].copy()
    stump = Tree(np.array([1]), np.zeros(1), np.ones(1, bool), np.array([[1, 2]]), {})
    leaf_index = device.upload(np.zeros(len(X), np.uint32))
    features = DeviceFeatures(device.upload(X), device.upload(row_indices), np.nan)
    DeviceForest(device, [stump], [0]).assign_leaves(features, leaf_index)
    return (X[row_indices, 1] > 0).astype(float), to_host(leaf_index)


def _run_kernels(compute: ComputeBackend) -> dict[str, np.ndarray]:
    """Together, these two kernels use stores, exp and log, loops over classes, block reductions and atomic sums."""
    rng = np.random.default_rng(0)
    margin = rng.normal(scale=3, size=(ROW_COUNT, _CLASS_COUNT)).astype(np.float32)
    label = rng.integers(_CLASS_COUNT, size=ROW_COUNT).astype(np.float32)

    task = get_task(1)
    parameters = GradientParameters(get_gradient_formula(Log(), task), 1.0, None, 1.0, None, 1.0, None)
    log_odds, is_positive = compute.upload(margin[:, 0].copy()), compute.upload(label.clip(max=1))
    gradient, hessian = compute.allocate_derivatives(log_odds)
    compute.bind_gradients(parameters, task, ROW_COUNT)(log_odds, is_positive, None, gradient, hessian)

    kernel = compute.bind_calibration(get_task(_CLASS_COUNT), WeightedLabels(label, None, 1 / ROW_COUNT), None)
    terms = kernel(compute.upload(margin), np.zeros(_CLASS_COUNT), 0.7, np.linspace(-1, 1, _CLASS_COUNT))
    names = "gradient", "hessian", "log loss", "calibration gradient", "calibration hessian"
    return {name: np.asarray(to_host(x)) for name, x in zip(names, (gradient, hessian, *terms), strict=True)}
