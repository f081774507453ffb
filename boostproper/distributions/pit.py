"""The distribution of the probability integral transform (PIT), without random numbers."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np


def iterate_pit_cdf(
    cdf: Callable[[np.ndarray], np.ndarray], y: np.ndarray, levels: Iterable[float]
) -> Iterator[np.ndarray]:
    """Yield, for each level, each row's probability that its randomized PIT is below that level.

    The PIT is uniform over the jump of `cdf` at `y`. For calibrated forecasts, each array's mean is its level.
    """
    left_limit = cdf(np.nextafter(y, -np.inf))
    jump = np.maximum(cdf(y) - left_limit, 1e-300)
    for level in levels:
        yield ((level - left_limit) / jump).clip(0, 1)
