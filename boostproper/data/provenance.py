"""Lets a model recognize its training rows without storing them.

A model stores one checksum for each training set, which identifies the whole set and no row of it. The hashes of a
sample of its rows, which also identify a subset, stay in this process's memory and are never saved.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from boostproper.data.duplicates import find_seen_rows
from boostproper.data.row_hashes import RowHashes, get_sample_indices, sample_rows

CHECKSUMS_ATTRIBUTE = "boostproper_training_checksums"  # The name of the Booster attribute that stores them.
RECORDED_ROW_COUNT = 4096  # The sample size of a training set.
QUERIED_ROW_COUNT = 1 << 16  # The sample size of a dataset that is searched for training rows.
_MAX_CHECKSUMS = 32


class RowSample(NamedTuple):
    """A deterministic sample of a dataset that has `row_count` rows."""

    X: Any
    hashes: RowHashes
    row_count: int

    @classmethod
    def from_rows(cls, X: Any, y: Any, max_rows: int) -> Self | None:
        X = np.asarray(X) if isinstance(X, list) and X and np.ndim(X[0]) == 1 else X
        if y is None or len(getattr(X, "shape", ())) != 2 or X.shape[0] != len(y):
            return None
        indices = get_sample_indices(len(y), max_rows)
        return cls.from_sample(sample_rows(X, indices), np.asarray(y)[indices], len(y))

    @classmethod
    def from_sample(cls, X: Any, y: np.ndarray, row_count: int) -> Self | None:
        hashes = RowHashes.from_rows(X, y)
        return hashes and cls(X, hashes, row_count)

    @property
    def checksum(self) -> str | None:
        """A checksum that does not depend on the order of the sample, or None if the features are constant."""
        content = np.sort(self.hashes.pairs).astype("<u8").tobytes() + str(self.row_count).encode()
        return hashlib.blake2b(content, digest_size=4).hexdigest() if np.ptp(self.hashes.features) else None

    def has_copies_in(self, other: RowSample) -> bool:
        sampled_fraction = len(self.hashes.features) / self.row_count
        return find_seen_rows(self.hashes, other.hashes, other.X, sampled_fraction) is not None


_recent_samples = deque[tuple[str, RowSample]](maxlen=64)


def record_training_rows(sample: RowSample | None, earlier_checksums: Iterable[str]) -> list[str]:
    """Cache `sample` in this process, and return `earlier_checksums` with the checksum of `sample` appended."""
    checksum = sample and sample.checksum
    if sample and checksum and checksum not in dict(_recent_samples.copy()):
        _recent_samples.append((checksum, sample._replace(X=None)))
    return join_checksums(earlier_checksums, [checksum] if checksum else [])


def join_checksums(*checksum_lists: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(checksum for checksums in checksum_lists for checksum in checksums))[-_MAX_CHECKSUMS:]


def contains_training_rows(checksums: list[str], draw_sample: Callable[[int], RowSample | None]) -> bool:
    """Return whether a model with `checksums` is known to have been trained on rows of a dataset.

    `draw_sample(max_rows)` returns a sample of that dataset.
    """
    if not checksums or (query := draw_sample(RECORDED_ROW_COUNT)) is None:
        return False
    if query.checksum in checksums:
        return True
    if query.row_count > RECORDED_ROW_COUNT:
        query = draw_sample(QUERIED_ROW_COUNT) or query
    return any(sample.has_copies_in(query) for checksum, sample in _recent_samples.copy() if checksum in checksums)
