"""The calibration table: statistics for all rows and for each segment."""

from collections.abc import Hashable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.diagnostics.distributions import DEFAULT_COVERAGE, DistributionSample, make_distribution_table
from boostproper.diagnostics.forecasts import ForecastSample
from boostproper.diagnostics.segment import Segment, WeightSemantics
from boostproper.distributions.forecast import Forecast
from boostproper.rules import registry
from boostproper.rules.base import Rule
from boostproper.rules.clipping import clip_probabilities
from boostproper.tasks.label_encoder import encode_forecast_labels

MAX_SEGMENTS = 10_000
type _SegmentRows = tuple[Hashable, np.ndarray | slice]  # The name and the row indices of a segment.

_COLUMNS = [
    *("rows", "events", "expected", "ratio", "ratio_low", "ratio_high", "p_value"),
    *("slope", "slope_low", "slope_high", "intercept", "intercept_low", "intercept_high", "skill"),
]


def calibration_table(
    y: ArrayLike,
    p: ArrayLike | Forecast,
    by: Any = None,
    sample_weight: ArrayLike | None = None,
    *,
    pos_label: Any = None,
    rule: registry.RuleLike | None = None,
    level: float = 0.95,
    coverage: float | None = None,
) -> pd.DataFrame:
    """Compute calibration statistics for all rows and for each segment. Multiclass forecasts are treated one-vs-rest.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, K)
        Class labels, or soft labels. With a `Forecast`, the target values.
    p : array-like of shape (n,) or (n, K), or Forecast
        Forecasts: the probability of the positive class, or of each class in sorted label order, or the distribution
        of a numeric target.
    by : array-like of shape (n,), DataFrame of n rows or int, optional
        The segment of each row, several such columns, or a number of forecast quantile bins. Dates are grouped by
        month. A `Forecast` is binned by its mean.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.
    pos_label : object, optional
        The positive class of binary labels.
    rule : str or Rule, optional
        The rule for the `skill` of class probabilities. The default is "brier".
    level : float, default=0.95
        The confidence level of the intervals, in (0, 1).
    coverage : float, optional
        The nominal coverage of a `Forecast`'s central intervals, in (0, 1). The default is 0.9.

    Returns
    -------
    DataFrame
        The row "overall" and one row per segment, under an outer index level "class" for more than two classes. The
        columns are `rows`, `events`, `expected`, their `ratio` with its `p_value`, the calibration `slope` and
        `intercept`, and `skill`, the relative decrease in loss from the segment's base rate. `ratio`, `slope` and
        `intercept` have interval bounds in `*_low` and `*_high` columns.

        For a `Forecast`, the columns are `rows`, the sums `actual` and `expected`, their `ratio` with its `p_value`,
        the mean `residual`, the fractions of outcomes inside (`coverage`), `below` and `above` the central interval,
        and the mean `crps`. `ratio` and `residual` have interval bounds. `ratio` is NaN where the expected negative
        values cancel more than a tenth of the positive ones.

    Examples
    --------
    >>> table = calibration_table([0, 1, 1, 1], [0.25, 0.25, 0.75, 0.75], by=["new", "new", "old", "old"])
    >>> table["ratio"].round(2).to_dict()
    {'overall': 1.5, 'new': 2.0, 'old': 1.33}
    >>> forecast = Forecast([[0.5, 0.5]] * 4, bin_edges=[0, 0, 100])
    >>> calibration_table([0, 0, 40, 80], forecast).loc["overall", ["actual", "expected", "ratio"]].tolist()
    [120.0, 100.0, 1.2]
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be in (0, 1), such as 0.95, got {level!r}")
    validation.check_consistent_index(labels=y, forecasts=p, segments=by, weights=sample_weight)
    if isinstance(p, Forecast):
        if pos_label is not None:
            raise ValueError(f"pos_label does not apply to a Forecast, which has no classes, got {pos_label!r}")
        if rule is not None:
            raise ValueError(f"rule does not apply to a Forecast, which is scored by its CRPS, got {rule!r}")
        distributions = DistributionSample.from_inputs(y, p, sample_weight)
        return _make_distribution_table(distributions, by, DEFAULT_COVERAGE if coverage is None else coverage, level)
    if coverage is not None:
        raise ValueError(f"coverage requires a Forecast, since class probabilities have no intervals, got {coverage!r}")
    rule = registry.rule("brier" if rule is None else rule)
    forecasts = ForecastSample.from_inputs(y, p, None, pos_label)
    weight = validation.validate_weights(sample_weight, len(forecasts.y))
    weighted_rows = np.arange(len(forecasts.y)) if weight is None else np.flatnonzero(weight)
    class_samples = list(forecasts._replace(weight=weight).iterate_one_vs_rest())
    max_segments = MAX_SEGMENTS // len(class_samples)
    shared_segments = (
        None if isinstance(by, Integral) else _make_segments(by, len(forecasts.y), weighted_rows, max_segments)
    )
    dtype = np.asarray(p).dtype

    def make_class_table(sample: ForecastSample) -> pd.DataFrame:
        clipped = clip_probabilities(rule, sample.p.astype(dtype) if dtype.kind == "f" else sample.p)
        segments = [_make_overall_segment(len(sample.y), weighted_rows)]
        segments += (
            _make_forecast_bins(sample.p, by, weighted_rows, max_segments)
            if shared_segments is None
            else shared_segments
        )
        return _make_table(sample, rule, rule.loss(sample.y, clipped), segments, level)

    if len(class_samples) == 1:
        return make_class_table(class_samples[0])
    labels = encode_forecast_labels(y, forecasts.p, ())[0].labels.tolist()
    return pd.concat(map(make_class_table, class_samples), keys=labels, names=["class"])


def _make_distribution_table(sample: DistributionSample, by: Any, coverage: float, level: float) -> pd.DataFrame:
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be in (0, 1), such as 0.9, got {coverage!r}")
    weighted_rows = np.flatnonzero(sample.weight)
    segments = [_make_overall_segment(len(sample.y), weighted_rows)]
    segments += (
        _make_forecast_bins(sample.forecast.mean(), by, weighted_rows, MAX_SEGMENTS)
        if isinstance(by, Integral)
        else _make_segments(by, len(sample.y), weighted_rows, MAX_SEGMENTS)
    )
    table = make_distribution_table(sample, [rows for _, rows in segments], coverage, level)
    return table.set_axis(_make_segment_index(segments))


def _make_table(
    forecasts: ForecastSample, rule: Rule, losses: np.ndarray, segments: list[_SegmentRows], level: float
) -> pd.DataFrame:
    """Build one table row per segment. `segments[0]` must contain all rows with nonzero weight."""
    records, rates = [], []
    weight_semantics = WeightSemantics.from_sample(forecasts.select_rows(segments[0][1]))
    for _, rows in segments:
        segment = Segment(forecasts.select_rows(rows), weight_semantics, level)
        ratio, p_value = segment.estimate_ratio()
        loss = segment.weight @ losses[rows] / segment.total_weight
        counts = len(segment.y), segment.events, segment.expected
        records.append((*counts, *ratio, p_value, *segment.slope, *segment.intercept, loss))
        rates.append(segment.rate)
    table = pd.DataFrame(records, _make_segment_index(segments), _COLUMNS)
    base_rate_loss = rule.entropy(rates)
    return table.assign(skill=1 - table["skill"] / np.where(base_rate_loss > 0, base_rate_loss, np.nan))


def _make_segment_index(segments: list[_SegmentRows]) -> pd.Index:
    return pd.Index([name for name, _ in segments], object, name="segment", tupleize_cols=False)


def _make_overall_segment(row_count: int, weighted_rows: np.ndarray) -> _SegmentRows:
    return "overall", slice(None) if len(weighted_rows) == row_count else weighted_rows


def _make_segments(by: Any, row_count: int, weighted_rows: np.ndarray, max_segments: int) -> list[_SegmentRows]:
    """Return the name and row indices of each segment, in sorted or categorical order."""
    if by is None:
        return []
    by = validation.convert_to_pandas(by)
    if not pd.api.types.is_list_like(by) or len(by) != row_count:
        description = f"{len(by)} values" if pd.api.types.is_list_like(by) else f"{by!r:.60}"
        raise ValueError(
            f"by must be a number of bins, or contain a segment for each of the {row_count} rows: got {description}"
        )
    table = pd.DataFrame(by if np.ndim(by) == 2 else {"": by}).iloc[weighted_rows]
    codes = np.zeros(len(weighted_rows), int)
    names: list[tuple[Hashable, ...]] = [()]
    for _, column in table.items():
        column_codes, values = pd.factorize(_convert_dates_to_months(column), sort=True)
        values = [*(values.astype(str) if isinstance(values, pd.PeriodIndex) else values).tolist(), "missing"]
        codes, pairs = pd.factorize(codes * len(values) + column_codes % len(values), sort=True)
        _check_segment_count(len(pairs), max_segments, ": for a numeric column, pass pandas.qcut(column, 10)")
        names = [(*names[pair // len(values)], values[pair % len(values)]) for pair in pairs]
    titles = [name[0] if len(name) == 1 else ", ".join(map(str, name)) for name in names]
    return list(zip(titles, _group_rows(weighted_rows, codes), strict=True))


def _convert_dates_to_months(column: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(column) not in ("date", "datetime", "datetime64"):
        return column
    return pd.to_datetime(column).dt.tz_localize(None).dt.to_period("M")


def _make_forecast_bins(
    p: np.ndarray, bin_count: Any, weighted_rows: np.ndarray, max_segments: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and row indices of bins with about equal row counts. Equal forecasts share a bin."""
    if bin_count < 1:
        raise ValueError(f"by must be at least 1 bin, got {bin_count!r}")
    _check_segment_count(bin_count, max_segments)
    sorted_p = np.sort(p[weighted_rows])
    starts = np.unique(sorted_p[np.arange(bin_count) * len(weighted_rows) // bin_count])
    for rows in _group_rows(weighted_rows, np.searchsorted(starts, p[weighted_rows], "right") - 1):
        low, high = p[rows].min(), p[rows].max()
        digits = next((n for n in range(3, 17) if f"{low:.{n}g}" != f"{high:.{n}g}"), 0)
        yield f"{_format_bound(low, digits)} to {_format_bound(high, digits)}" if digits else repr(float(low)), rows


def _format_bound(value: float, digits: int) -> str:
    """Format `value` with `digits` significant digits, and without an exponent if it is a large amount."""
    text = f"{value:.{digits}g}"
    return f"{float(text):.15g}" if "e+" in text else text


def _group_rows(rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    return np.split(rows[np.argsort(codes.astype(np.uint16), kind="stable")], np.bincount(codes).cumsum()[:-1])


def _check_segment_count(segment_count: int, max_segments: int, hint: str = "") -> None:
    if segment_count > max_segments:
        raise ValueError(f"by defines {segment_count:,} segments, but the maximum is {max_segments:,}{hint}")
