"""Converts the caller's labels to class indices."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from boostproper import validation
from boostproper.rules.base import Rule
from boostproper.rules.distances import Distances

_COUNTS_HINT = ". For counts by class, divide them by each row's total, and pass that as sample_weight"


@dataclass(frozen=True, eq=False)
class LabelEncoder:
    """`labels[k]` is the label of class index k. Columns that the caller passes or receives are in sorted order."""

    labels: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        return np.sort(self.labels)

    def encode(self, y: Any) -> np.ndarray:
        y = _to_label_vector(y)
        labels = self.labels
        is_identity = labels.dtype.kind in "iuf" and np.array_equal(labels, np.arange(len(labels)))
        if is_identity and y.dtype.kind in "iuf" and len(y) and 0 <= y.min() <= y.max() < len(labels):
            class_indices = y.astype(np.intp)  # On a GPU, a search would take as long as many rounds.
            if np.array_equal(class_indices, y):
                return class_indices
        order = np.argsort(labels)
        try:
            class_indices = order[np.searchsorted(labels, y, sorter=order).clip(max=len(labels) - 1)]
        except TypeError:  # The labels cannot be ordered relative to the classes.
            class_indices = (y[:, None] == labels).argmax(axis=1)
        if np.any(unknown := labels[class_indices] != y):
            raise ValueError(f"the label {y[unknown].tolist()[0]!r} is not among the classes {self.classes.tolist()}")
        return class_indices

    def encode_targets(self, y: Any) -> np.ndarray:
        """Return class indices. If the classes are the integers from 0 up, soft labels are accepted and reordered."""
        class_count = len(self.labels)
        is_matrix = has_several_columns(y)
        if not np.array_equal(self.classes, np.arange(class_count)) or not (
            is_matrix or count_soft_classes(y) == class_count
        ):
            return self.encode(y)
        probabilities = validation.validate_labels(y.toarray() if sparse.issparse(y) else y, class_count)
        return 1 - probabilities if self.labels[0] == 1 and class_count == 2 else self.from_sorted(probabilities)

    def to_sorted(self, columns: Any) -> Any:
        """Reorder columns from class index order to sorted order. A single column is returned unchanged."""
        return self._reorder_columns(columns, np.argsort)

    def from_sorted(self, columns: Any) -> Any:
        return self._reorder_columns(columns, lambda labels: np.argsort(np.argsort(labels)))

    def to_decision_scores(self, margin: Any) -> Any:
        """Negate a single margin column if needed: scikit-learn assumes that it favors the class that sorts last."""
        return -margin if len(margin.shape) == 1 and self.labels[0] > self.labels[-1] else margin

    def _reorder_columns(self, columns: Any, get_order: Callable[[np.ndarray], np.ndarray]) -> Any:
        columns = np.asarray(columns) if isinstance(columns, list) else columns
        if np.shape(columns)[1:] != self.labels.shape or np.array_equal(self.labels, self.classes):
            return columns
        return getattr(columns, "iloc", columns)[:, get_order(self.labels)]


def fit_label_encoder(
    y: Any, rules: Iterable[Rule], pos_label: Any = None, classes: np.ndarray | None = None, is_ordered: bool = False
) -> LabelEncoder:
    """Return an encoder in sorted order, unless `pos_label` is set or the trees or `rules` need the declared order."""
    classes = find_classes(y) if classes is None else np.sort(classes)
    rules = list(rules)
    class_list = classes.tolist()
    if pos_label is not None:
        if len(class_list) != 2 or pos_label not in class_list:
            raise ValueError(f"pos_label must be one of two classes, got {pos_label!r} for {class_list!s:.200}")
        return LabelEncoder(classes if pos_label == class_list[1] else classes[::-1].copy())
    declared_order = [label for label in get_declared_order(y) if label in class_list]
    if distance_order := _get_order_from_distances(rules, classes):
        if declared_order not in ([], distance_order) and _find_order_dependency(rules, len(class_list), is_ordered):
            raise ValueError(
                f"put the distances in the declared order of y, {declared_order!s:.200}: got {distance_order!s:.200}"
            )
        return LabelEncoder(classes[[class_list.index(label) for label in distance_order]])
    if declared_order == class_list or not (declared_order or is_text(classes)):
        return LabelEncoder(classes)
    if (rule := _find_order_dependency(rules, len(class_list), is_ordered)) is None:
        return LabelEncoder(classes)
    if len(declared_order) == len(class_list):
        return LabelEncoder(classes[[class_list.index(label) for label in declared_order]])
    if len(class_list) == 2:
        raise ValueError(f"{rule} treats the classes {class_list} differently: name the positive one with pos_label=")
    raise ValueError(
        f"{rule} depends on the order of the classes {class_list!s:.200}: declare it with "
        "pandas.Categorical(y, categories=[...], ordered=True), or encode the classes as integers"
    )


def encode_forecast_labels(
    y: Any, p: np.ndarray, rules: Iterable[Rule], pos_label: Any = None
) -> tuple[LabelEncoder, np.ndarray]:
    """Return the encoder and the encoded `y`, which may be soft, for the forecasts `p`.

    `p` has one column per class in sorted order, or is a vector with the probability of `pos_label`.
    """
    class_count = validation.count_classes(p)
    values = np.asarray(y)
    categories = np.array(_get_categories(y))
    if len(categories) == class_count:
        classes = np.sort(categories)
    elif not is_text(values) and _are_class_indices(values, p, pos_label):
        return LabelEncoder(np.arange(class_count)), validation.validate_labels(y, class_count)
    elif pos_label is not None and p.ndim < 2 and len(observed_classes := find_classes(y, min_class_count=1)) == 1:
        class_indices = (_to_label_vector(y) == pos_label).astype(float)
        return LabelEncoder(
            np.array([f"not {pos_label}" if class_indices[0] else observed_classes[0], pos_label], object)
        ), class_indices
    elif len(classes := find_classes(y, min_class_count=1)) != class_count:
        raise ValueError(f"y has the classes {classes.tolist()!s:.200}, but the forecasts are for {class_count}")
    if p.ndim < 2 and pos_label is None and is_text(classes) and get_declared_order(y) != classes.tolist():
        raise ValueError(f"one column of forecasts could be for either of {classes.tolist()}: name it with pos_label=")
    label_encoder = fit_label_encoder(y, rules if p.ndim == 2 else (), pos_label, classes)
    return label_encoder, label_encoder.encode(y).astype(float)


def has_several_columns(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y[:1] if isinstance(y, list) else y).shape
    return len(shape) == 2 and shape[1] > 1


def count_soft_classes(y: Any) -> int:
    """Return the number of classes if `y` holds probabilities, of class 1 or in one column per class. Otherwise 0."""
    values = np.asarray(y)
    if values.dtype.kind != "f" or values.ndim not in (1, 2) or not values.size:
        return 0
    if not (values.min() >= 0 and values.max() <= 1 and np.any((values > 0) & (values < 1))):
        return 0
    return values.shape[1] if has_several_columns(values) else 2


def to_label_matrix(y: Any, pos_label: Any = None, is_soft: bool = False) -> np.ndarray:
    """Return multi-label targets as a float32 matrix with one column per label."""
    if pos_label not in (None, 1):
        raise ValueError(f"in multi-label targets the positive class is 1, got pos_label={pos_label!r}")
    y = validation.to_numeric_array(y.toarray() if sparse.issparse(y) else y, "multi-label targets", np.float32)
    if not is_soft:
        validation.raise_if_any(
            (y != 0) & (y != 1),
            y,
            "y has several columns, so it is multi-label and must hold only 0 and 1",
            _COUNTS_HINT,
        )
    return y


def find_classes(y: Any, min_class_count: int = 2) -> np.ndarray:
    y = _to_label_vector(y)
    if y.dtype == object:
        distinct = np.fromiter(set(y), object)  # Sorting objects is slow.
    else:  # NumPy sorts if it counts, which for integers is several times faster than its hashing.
        distinct = np.unique_counts(y).values if y.dtype.kind in "iu" else np.unique(y)
    candidates = distinct if y.dtype == object else distinct[-1:] if y.dtype.kind == "f" else ()
    if any(label is None or str(label) in ("nan", "<NA>") for label in candidates):
        raise ValueError("y contains NaN or missing labels")
    if y.dtype == object and len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError(f"y mixes text with numbers: {distinct.tolist()!s:.200}")
    if np.array(distinct.tolist()).dtype.kind == "f" and not all(float(x).is_integer() for x in distinct):
        raise ValueError(
            "Unknown label type: y is continuous, and a classifier needs classes or probabilities. "
            "For numbers, see ProperXGBRegressor and ProperLGBMRegressor"
        )
    if len(distinct) < min_class_count:
        raise ValueError(f"y has {'one class' if len(distinct) else 'no rows'}, and a classifier needs two classes")
    if len(distinct) > validation.MAX_CLASSES:
        raise ValueError(f"there must be at most {validation.MAX_CLASSES} classes, got {len(distinct)}")
    return np.sort(distinct)


def get_declared_order(y: Any) -> list[Any]:
    """Return the categories of an ordered pandas Categorical, Polars Enum or ordered Arrow dictionary, or []."""
    return _get_categories(y) if getattr(_get_dtype(y), "ordered", False) else []


def is_text(labels: np.ndarray) -> bool:
    return labels.size > 0 and isinstance(labels.flat[0], str | bytes)


def _get_categories(y: Any) -> list[Any]:
    dtype = _get_dtype(y)
    return list(dtype.categories) if hasattr(dtype, "ordered") and hasattr(dtype, "categories") else []


def _get_dtype(y: Any) -> Any:
    dtype: Any = getattr(y, "dtypes", getattr(y, "dtype", getattr(y, "type", None)))
    if hasattr(type(y), "to_pandas"):
        return _get_dtype(y.to_pandas()) if re.search("Enum|ordered=1", str(dtype)) else None
    return next(iter(dtype), None) if hasattr(y, "columns") else dtype


def _get_order_from_distances(rules: list[Rule], classes: np.ndarray) -> list[str]:
    """Return the class order of the distance rules that name their classes, or [] if no reordering is needed."""
    orders = {rule.labels for rule in rules if isinstance(rule, Distances) and rule.labels}
    if not orders or len(classes) == 2 or classes.tolist() == list(range(len(classes))):
        return []
    if len(orders) > 1 or set(*orders) != set(classes.tolist()):
        raise ValueError(f"y has the classes {classes.tolist()!s:.200}, but the distances name {[*orders]!s:.400}")
    return list(*orders)


def _find_order_dependency(rules: list[Rule], class_count: int, is_ordered: bool) -> Rule | str | None:
    """Return the rule or the `trees` setting that depends on the order of the classes, or None."""
    positional_rules = [rule for rule in rules if not (isinstance(rule, Distances) and rule.labels)]
    rule = next((rule for rule in positional_rules if _depends_on_order(rule, class_count)), None)
    return 'trees="ordered"' if is_ordered and class_count > 2 else rule


def _depends_on_order(rule: Rule, class_count: int) -> bool:
    """Test numerically, so that custom rules need not declare it. One rotation and one swap generate all orders."""
    rule.require_classes(class_count)
    if class_count == 2:
        p = np.array([0.03, 0.2, 0.45])
        return not all(np.allclose(rule.loss(y, p), rule.loss(1 - y, 1 - p), rtol=1e-3, atol=0) for y in (0, 1))
    k = np.arange(class_count)
    p = np.random.default_rng(0).dirichlet(np.ones(class_count))
    orders = k, np.roll(k, 1), np.r_[1, 0, k[2:]]
    losses = [rule.loss(np.argsort(order), np.tile(p[order], (class_count, 1))) for order in orders]
    return not np.allclose(losses, losses[0], rtol=1e-9, atol=0)


def _are_class_indices(values: np.ndarray, p: np.ndarray, pos_label: Any) -> bool:
    """Return whether numeric labels are class indices or soft labels, rather than names of the columns of `p`."""
    class_count = validation.count_classes(p)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf":
        return pos_label is None
    are_in_range = not (values.min() < 0 or values.max() > class_count - 1)
    if pos_label is not None:
        return are_in_range and pos_label == 1 and class_count == 2
    return are_in_range or p.ndim < 2 or len(np.unique(values)) != class_count


def _to_label_vector(y: Any) -> np.ndarray:
    y = np.asarray(y)
    if y.ndim == 0 or y.shape[1:] not in ((), (1,)):
        raise ValueError(f"y should be a 1d array of labels, got shape {y.shape}")
    return y.ravel()
