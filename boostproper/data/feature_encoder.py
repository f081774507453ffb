"""Encodes features in a format that both boosters accept, consistently for training and prediction."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from boostproper import validation
from boostproper._migrations import migrate_column_encoder_state


@dataclass(frozen=True)
class ColumnEncoder:
    """Encodes the column `source` as the feature `name`.

    The feature is categorical if `levels` is set, the seconds since `origin` if that is set, and otherwise numeric.
    `categories` are the model's names for the `levels`.
    """

    source: Hashable
    name: str
    levels: list[Hashable] | None = None
    origin: pd.Timestamp | pd.Timedelta | None = None
    categories: list[Hashable] | None = None

    @classmethod
    def from_column(cls, column: pd.Series, name: str) -> ColumnEncoder:
        column = column.infer_objects()
        if column.dtype.kind in "mM":  # Seconds since 1970 would have a resolution of two minutes in float32.
            return cls(column.name, name, origin=column.min())
        if column.dtype.kind in "biuf":
            return cls(column.name, name)
        values = pd.Series(list(column.dropna().unique()), dtype=object)
        is_number = pd.to_numeric(values, errors="coerce").notna()
        if not isinstance(column.dtype, pd.CategoricalDtype) and is_number.mean() > 0.5:
            raise ValueError(
                f"the column {column.name!r} holds numbers as text, such as {values[is_number.argmin()]!r}: "
                'convert it with pandas.to_numeric, or with astype("category") if it names categories'
            )
        return cls(column.name, name, values.tolist(), categories=_name_categories(values.tolist()))

    @property
    def kind(self) -> str:
        return "category" if self.levels is not None else "number" if self.origin is None else "seconds"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate_column_encoder_state(state, _name_categories))

    def __call__(self, column: pd.Series) -> pd.Categorical | np.ndarray:
        if self.levels is not None:
            return pd.Categorical.from_codes(self._find_codes(column, self.levels), self.categories)
        if self.origin is None:
            return column.to_numpy(float, na_value=np.nan)
        if self.origin is pd.NaT:
            return np.full(len(column), np.nan)
        is_duration = isinstance(self.origin, pd.Timedelta)
        times = pd.to_timedelta(column) if is_duration else pd.to_datetime(column, format="ISO8601")
        return (times - self.origin).dt.total_seconds().to_numpy()

    def _find_codes(self, column: pd.Series, levels: list[Hashable]) -> np.ndarray:
        """Return -1 for missing and unseen values. A value of another type, such as "10" for 10, matches as text."""
        value_indices, values = pd.factorize(column)
        values = pd.Index(values.tolist(), dtype=object)
        codes = pd.Index(levels, dtype=object).get_indexer(values)
        codes_by_key = defaultdict(list)
        for code, level in enumerate(levels if np.any(codes < 0) else ()):
            codes_by_key[isinstance(level, str), _normalize_level(level)].append(code)
        for index in np.flatnonzero(codes < 0):
            matches = codes_by_key[not isinstance(values[index], str), _normalize_level(values[index])]
            if len(matches) > 1:
                raise ValueError(
                    f"the column {self.source!r} has {values[index]!r}, which could be any of the categories "
                    f"{[levels[code] for code in matches]}: convert it to the type that it had in training"
                )
            codes[index] = matches[0] if matches else -1
        return np.append(codes, -1)[value_indices]


@dataclass(frozen=True)
class FeatureEncoder:
    """Selects and encodes the columns of a table. A model from a comparison stores it as `coding_`."""

    features: list[ColumnEncoder]

    def __call__(self, X: Any) -> pd.DataFrame:
        X = validation.convert_to_pandas(X)
        sources = [feature.source for feature in self.features]
        table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=sources)
        if list(table.columns) != sources:
            if missing_columns := [source for source in sources if source not in table.columns]:
                raise ValueError(f"the column {missing_columns[0]!r} is missing, and the model was trained on it")
            table = table[sources]
        pairs = zip(self.features, table.items(), strict=True)
        return pd.DataFrame({feature.name: feature(column) for feature, (_, column) in pairs})


def _normalize_level(level: Hashable) -> Decimal | str:
    try:
        number = Decimal(str(level))
    except InvalidOperation:
        return str(level).casefold()
    return number if number.is_finite() else str(level)


def _name_categories(levels: list[Hashable]) -> list[Hashable]:
    """XGBoost accepts only integers or text as categories, so other levels are replaced by their indices."""
    are_integers = all(isinstance(level, Integral) and not isinstance(level, bool) for level in levels)
    are_text = all(isinstance(level, str) and level.isprintable() for level in levels)
    return levels if levels and (are_integers or are_text) else list(range(max(len(levels), 1)))


def encode_features(X: Any) -> tuple[Any, FeatureEncoder | None]:
    """Return an encoded copy of `X`, and the fitted encoder if `X` is a DataFrame."""
    X = validation.convert_to_pandas(X)
    if not isinstance(X, pd.DataFrame):
        return sparse.csr_matrix(X, copy=True) if sparse.issparse(X) else np.array(X, np.float32), None
    names = [re.sub(r"[^\w.-]+", "_", str(name)) or "_" for name in X.columns]  # Each booster rejects some characters.
    if len(set(names)) < len(names):
        names = [f"f{index}" for index in range(len(names))]
    encoder = FeatureEncoder(
        [ColumnEncoder.from_column(column, name) for name, (_, column) in zip(names, X.items(), strict=True)]
    )
    return encoder(X), encoder
