"""Converts LightGBM's trees and bins for the traversal kernels."""

import struct
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import lightgbm as lgb
import numpy as np

from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.forest import ZERO_TOLERANCE, Tree

_CATEGORICAL_FLAG, _DEFAULT_LEFT_FLAG = 1, 2  # The low bits of `decision_type`. The next two are the missing type.
_MISSING_NONE, _MISSING_ZERO, _MISSING_NAN = range(3)
_BELOW_ZERO = float(np.nextafter(-ZERO_TOLERANCE, -1))  # The largest value that `predict` reads as negative.

# The layout of `Dataset.save_binary`. Every field is padded to a multiple of eight bytes.
_FILE_TOKEN = b"______LightGBM_Binary_File_Token______\n\0"
_SIZE = struct.Struct("=Q")
_HEADER = struct.Struct("=8x i4x i4x 56x")  # The numbers of used features and of all features.
_GROUP = struct.Struct("=24x i4x")  # The number of features.
_FEATURE = struct.Struct("=i4x i4x 16x i4x 32x")  # The bin count, the missing type, and whether it is categorical.


def convert_tree(fields: Mapping[str, str]) -> Tree:
    def read_array(name: str, dtype: type = np.int64) -> np.ndarray:
        return np.array(fields.get(name, "").split(), dtype)

    threshold, decision_type = read_array("threshold", float), read_array("decision_type")
    children = np.column_stack([read_array("left_child"), read_array("right_child")])
    children = np.where(children < 0, len(children) + ~children, children)
    missing_type = decision_type >> 2 & 3
    # Without a missing type, NaN is read as 0.
    default_left = np.where(missing_type == _MISSING_NONE, threshold >= 0, decision_type & _DEFAULT_LEFT_FLAG > 0)
    is_categorical = decision_type & _CATEGORICAL_FLAG > 0
    categories = {}
    if is_categorical.any():
        words = read_array("cat_threshold").astype("<u4")
        bitsets = [words[start:stop].view(np.uint8) for start, stop in pairwise(read_array("cat_boundaries"))]
        for index in np.flatnonzero(is_categorical).tolist():
            categories[index] = np.unpackbits(bitsets[int(threshold[index])], bitorder="little").nonzero()[0]
        # LightGBM sends the listed categories left, and a `Tree` sends them right.
        children[is_categorical] = children[is_categorical, ::-1]
        default_left[is_categorical] = True
    zero_splits = np.flatnonzero((missing_type == _MISSING_ZERO) & ~is_categorical).tolist()
    return Tree(
        read_array("split_feature"), _align_with_zero(threshold), default_left, children, categories, zero_splits
    )


def collect_tree_bins(trees: Sequence[Tree], feature_count: int) -> FeatureBins:
    """Return the coarsest bins that serve `trees`, which must agree on which features are categorical."""
    values: dict[int, list[float]] = defaultdict(list)
    categorical_features, numeric_features, zero_features = set(), set(), set()
    for tree in trees:
        features = tree.feature.tolist()
        for index, (feature, threshold) in enumerate(zip(features, tree.threshold.tolist(), strict=True)):
            if index in tree.categories:
                values[feature] += tree.categories[index].tolist()
                categorical_features.add(feature)
            else:
                values[feature].append(threshold)
                numeric_features.add(feature)
        zero_features |= {features[index] for index in tree.zero_splits}
    if mixed_features := categorical_features & numeric_features:
        raise ValueError(f"feature {min(mixed_features)} has both numeric and categorical splits")
    return _create_bins(values, feature_count, categorical_features, zero_features)


def read_dataset_bins(dataset: lgb.Dataset) -> FeatureBins:
    """LightGBM has no getter for its bins, so they are read from the binary file of a subset with one row."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "bins")
        create_subset(dataset, [0]).save_binary(path)
        content = path.read_bytes()

    def skip_section(start: int) -> int:
        return start + _SIZE.size + _SIZE.unpack_from(content, start)[0]

    def pad_int32_array(length: int) -> int:
        return (length + 1) // 2 * 8

    header_start = len(_FILE_TOKEN)
    used_count, feature_count = _HEADER.unpack_from(content, header_start + _SIZE.size)
    if not content.startswith(_FILE_TOKEN) or feature_count != dataset.num_feature():
        raise RuntimeError(f"row sampling cannot read the binary Dataset format of LightGBM {lgb.__version__}")
    indices_start = header_start + _SIZE.size + _HEADER.size + pad_int32_array(feature_count) + 8
    used_features = iter(np.frombuffer(content, np.int32, used_count, indices_start).tolist())

    values: dict[int, np.ndarray] = {}
    categorical_features, zero_features = set(), set()
    group_start = skip_section(skip_section(header_start))  # The labels follow the header.
    while len(values) < used_count:
        offset = group_start + _SIZE.size + _GROUP.size
        for _ in range(_GROUP.unpack_from(content, group_start + _SIZE.size)[0]):
            feature = next(used_features)
            bin_count, missing_type, is_categorical = _FEATURE.unpack_from(content, offset)
            offset += _FEATURE.size
            values[feature] = np.frombuffer(content, np.int32 if is_categorical else float, bin_count, offset)
            offset += values[feature].nbytes  # A category array is not padded.
            if missing_type == _MISSING_NAN and not is_categorical:
                values[feature] = values[feature][:-1]  # The upper bound of the NaN bin is a placeholder, 2.0.
            categorical_features |= {feature} if is_categorical else set()
            zero_features |= {feature} if missing_type == _MISSING_ZERO and not is_categorical else set()
        group_start = skip_section(group_start)
    return _create_bins(values, feature_count, categorical_features, zero_features)


def create_subset(dataset: lgb.Dataset, indices: list[int]) -> lgb.Dataset:
    """It lowers LightGBM's global log level, which `LogLevel` restores."""
    subset = dataset.subset(indices, (dataset.params or {}) | {"verbosity": -1})
    subset.free_raw_data = True  # Otherwise it would copy its rows of the raw data.
    return subset.construct()


def _create_bins(
    values: Mapping[int, np.ndarray | list[float]],
    feature_count: int,
    categorical_features: Collection[int],
    zero_features: Collection[int],
) -> FeatureBins:
    """`values` holds thresholds or categories by feature. In `zero_features`, 0 needs a bin of its own."""
    edges = [np.empty(0)] * feature_count
    for feature, feature_values in values.items():
        zero_edges = [-ZERO_TOLERANCE, ZERO_TOLERANCE] * (feature in zero_features)
        unique = np.unique(_align_with_zero(np.append(feature_values, zero_edges)))
        edges[feature] = unique[unique >= 0 if feature in categorical_features else np.isfinite(unique)]
    return FeatureBins(edges, categorical_features, absent_value=0.0, category_floor=-1.0)


def _align_with_zero(thresholds: np.ndarray) -> np.ndarray:
    return np.where(thresholds == -ZERO_TOLERANCE, _BELOW_ZERO, thresholds)
