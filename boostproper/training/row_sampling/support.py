"""The settings and data sizes to which row sampling applies."""

# On smaller data, reading each tree costs more time than a sample saves, so the booster gets all rows.
MIN_ROW_COUNT = 50_000
WIDE_FEATURE_COUNT = 40  # With fewer features, the minimum applies to the number of values instead.

_UNSUPPORTED_REASONS = {
    "dart": "which rescales earlier trees",
    "linear_tree": "whose leaves are not constants",
    "path_smooth": "which blends the booster's own leaf values",
    "num_parallel_tree": "since each tree's leaves are fitted to the whole gradient",
    "process_type": "which refits the leaves of existing trees",
    "multi_strategy": 'whose leaves are vectors that the booster solves (trees="shared" has vector leaves too)',
    "tree_method": 'unless it is "hist", the only method with fixed bins',
    "updater": 'which replaces tree_method="hist"',
    "eval_metric": "if a callback sets it, since the booster would score the samples' leaf values",
    "goss": "which samples rows by their gradients too",
    "cegb": "whose penalties depend on the rows and features of earlier trees",
}


class UnsupportedRowSamplingError(ValueError):
    pass


def get_min_row_count(feature_count: int) -> int:
    return MIN_ROW_COUNT * WIDE_FEATURE_COUNT // min(max(feature_count, 1), WIDE_FEATURE_COUNT)


def reject_unsupported_sampling(**is_used: object) -> None:
    """Raise for the first parameter of `is_used` whose value is true."""
    if name := next((name for name, value in is_used.items() if value), None):
        raise UnsupportedRowSamplingError(
            f'row_sampling="importance" cannot take {name}, {_UNSUPPORTED_REASONS[name]}: leave one of them out'
        )
