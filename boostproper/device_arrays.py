"""Arrays in GPU memory, such as CuPy's."""

from typing import Any

import numpy as np


def is_device_array(value: object) -> bool:
    return hasattr(value, "__cuda_array_interface__")


def to_host(value: Any) -> Any:
    """Copy a device array to a NumPy array, and return any other value unchanged."""
    if not is_device_array(value):
        return value
    import cupy  # XGBoost also requires it for such input.

    return cupy.asnumpy(value, order="A")


def multiply_columns(rows: np.ndarray, factors: float | np.ndarray) -> np.ndarray:
    """Multiply a host or device array by a number, or by a host array with one factor per column."""
    return rows * (np.asarray(factors, like=rows) if isinstance(factors, np.ndarray) else factors)
