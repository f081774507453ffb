"""The kernels that convert feature values to bin codes. `traversal/bins.py` defines the codes."""

from typing import Any, NamedTuple

import numpy as np

from boostproper.simd.jit import Loop

_SEARCH_WIDTH = 64  # This many binary searches advance together, so that their loads overlap.
_TRANSPOSE_ROW_COUNT = 64


class BinTable(NamedTuple):
    """Feature j has the sorted edges `edges[offsets[j] : offsets[j + 1]]`. A categorical one has its categories."""

    edges: np.ndarray
    offsets: np.ndarray
    is_categorical: np.ndarray
    category_floor: float  # A categorical value above this is truncated to an integer. Any other is unknown.


@Loop
def encode_columns(bins: BinTable, values: np.ndarray, starts: np.ndarray, codes: np.ndarray) -> None:
    """Write the code of each of `values` to `codes`. Feature j has the entries from `starts[j]` to `starts[j + 1]`."""
    keys = np.empty(_SEARCH_WIDTH)
    positions = np.empty(_SEARCH_WIDTH, np.uint32)
    for feature in range(len(starts) - 1):
        edges = bins.edges[bins.offsets[feature] : bins.offsets[feature + 1]]
        edge_count = len(edges)
        is_categorical = bins.is_categorical[feature]
        for start in range(starts[feature], starts[feature + 1], _SEARCH_WIDTH):
            stop = min(start + _SEARCH_WIDTH, starts[feature + 1])
            group, group_codes = values[start:stop], codes[start:stop]
            for index in range(len(group)):
                x = np.float64(group[index])
                keys[index] = (np.trunc(x) if x > bins.category_floor else -1.0) if is_categorical else x
                positions[index] = 0
            candidate_count = edge_count + 1
            while candidate_count > 1:
                step = np.uint32(candidate_count >> 1)
                step_edges = edges[step - 1 :]
                for index in range(len(group)):
                    positions[index] += step * np.uint32(step_edges[positions[index]] < keys[index])
                candidate_count -= candidate_count >> 1
            for index in range(len(group)):
                code: Any = np.int64(positions[index])
                if is_categorical and code < edge_count and edges[code] != keys[index]:
                    code = edge_count
                group_codes[index] = edge_count + 1 if np.isnan(group[index]) else code


@Loop
def transpose_rows(rows: np.ndarray, columns: np.ndarray) -> None:
    """Copy in groups of rows that fit in the cache, which is several times faster than NumPy's strided copy."""
    for start in range(0, len(rows), _TRANSPOSE_ROW_COUNT):
        group = rows[start : start + _TRANSPOSE_ROW_COUNT]
        for feature in range(len(columns)):
            column = columns[feature, start:]
            for index in range(len(group)):
                column[index] = group[index, feature]
