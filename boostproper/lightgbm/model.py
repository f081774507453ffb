"""Reads and rewrites LightGBM models, through their text format."""

import copy
import re
from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper import validation
from boostproper.calibration.transform import AffineTransform
from boostproper.data.columns import check_category_types, get_column_names, select_columns
from boostproper.data.provenance import CHECKSUMS_ATTRIBUTE
from boostproper.distributions.bins import parse_bins
from boostproper.tasks import Task, get_task
from boostproper.tasks.label_encoder import LabelEncoder

OBJECTIVES = {"logistic": "binary", "softmax": "multiclass"}
MULTI_LABEL_OBJECTIVE = "multiclassova"  # A sigmoid on each column.
# Attributes of the Python object, because the text format cannot store them.
LABELS_ATTRIBUTE = "boostproper_labels"
TEMPERATURE_ATTRIBUTE = "boostproper_temperature"
COLUMNS_ATTRIBUTE = "boostproper_columns"  # The training table's column names, which feature_name= may override.
# The only numeric list parameter that survives saving and loading and that a softmax model ignores.
EDGES_PARAMETER = "label_gain"
_EDGES_PATTERN = re.compile(rf"^\[{EDGES_PARAMETER}: (.+)\]$", re.MULTILINE)
_NODE_VALUES_PATTERN = re.compile(r"^(leaf_value|internal_value|leaf_const|leaf_coeff)=(.+)$", re.MULTILINE)
_OBJECTIVE_PARAMS_PATTERN = re.compile(r"^\[(objective|num_class|sigmoid): .*\]$", re.MULTILINE)


class LightGBMModel:
    """The parsed text of a Booster or a fitted estimator, up to `rounds` rounds (by default, up to the best round)."""

    def __init__(self, model: Any, rounds: int | None = None) -> None:
        self.estimator = model if isinstance(model, lgb.LGBMModel) else None
        self.booster = model if self.estimator is None else model.booster_
        if not isinstance(self.booster, lgb.Booster):
            raise TypeError(f"expected a LightGBM model, got {type(model).__name__}")
        header, self.trees, self.footer = split_model_text(self.booster.model_to_string(rounds))
        self.header = header.strip("\n").split("\n")  # splitlines would also split at characters in feature names.
        self.fields = fields = dict(line.partition("=")[::2] for line in self.header)
        self.objective, _, options = fields.get("objective", "").partition(" ")
        self.task = get_task(int(fields["num_tree_per_iteration"]), self.objective == MULTI_LABEL_OBJECTIVE)
        self.initial_margin = np.zeros(self.task.columns)
        self.is_average = "average_output" in fields
        self.is_finalized = bool(self.objective)
        has_sigmoid = self.objective in ("binary", MULTI_LABEL_OBJECTIVE)
        self.log_odds_scale = float(options.rpartition("sigmoid:")[2]) if has_sigmoid else 1.0
        labels = getattr(model, "labels_", getattr(model, "classes_", getattr(model, LABELS_ATTRIBUTE, None)))
        self.label_encoder = None if labels is None else LabelEncoder(labels)
        self.checksums: list[str] = getattr(self.booster, CHECKSUMS_ATTRIBUTE, [])
        stored_values = ",".join(_EDGES_PATTERN.findall(self.footer)).split(",")
        self.bins = parse_bins(stored_values, self.task.columns) if self.task.link == "softmax" else None

    @property
    def round_count(self) -> int:
        return len(self.trees) // self.task.columns

    @property
    def signature(self) -> dict[str, Any]:
        self.require_trees()
        objective = re.sub(r" (sigmoid|num_class):\S+", "", self.fields.get("objective", "custom"))
        categories = [list(names) for names in self.booster.pandas_categorical or []]
        # LightGBM records no type for a feature that cannot be split.
        feature_types = {
            f"type of feature {index}": "numeric" if values.startswith("[") else "categorical"
            for index, values in enumerate(self.fields["feature_infos"].split())
            if values != "none"
        }
        return {
            "objectives": "binary" if objective == "cross_entropy" else objective,
            "numbers of outputs": self.task.columns,
            "numbers of features": self.booster.num_feature(),
            "feature names": self.booster.feature_name(),
            "categories": categories,
            "bin edges or exposure offsets": self.bins and self.bins.to_list(),
        } | feature_types

    def require_trees(self) -> None:
        if not self.trees:
            raise ValueError("the model has no trees to rescale: it has 0 rounds")

    def require_probabilities(self) -> None:
        if self.objective not in ("binary", "cross_entropy", "multiclass", MULTI_LABEL_OBJECTIVE):
            raise ValueError(
                f"expected a logistic or softmax model, got objective {self.objective or 'custom'!r}. "
                "If it was trained with a standalone boostproper objective, call finalize first"
            )

    def select_features(self, X: Any) -> Any:
        return select_features(X, self.booster)

    def predict_margins(self, X: Any, base_margin: np.ndarray | None = None) -> np.ndarray:
        raw_score = self.booster.predict(validation.convert_to_pandas(X), 0, self.round_count, raw_score=True)
        margin = np.asarray(raw_score) * self.log_odds_scale
        if self.is_average:
            margin /= self.round_count
        validation.check_consistent_length(predictions=margin, base_margins=base_margin)
        return margin if base_margin is None else margin + base_margin

    def apply_transform(self, transform: AffineTransform) -> lgb.Booster:
        if self.objective:
            self.require_probabilities()
        self.require_trees()
        trees = self.scale_trees(transform.slope * self.log_odds_scale, transform.shift)
        return self.create_booster(trees, self.task, transform)

    def wrap_in_estimator(self, booster: lgb.Booster) -> Any:
        estimator: Any = copy.deepcopy(self.estimator)
        swap_booster_state(estimator.booster_, booster)
        return estimator

    def scale_trees(self, slope: float | np.ndarray, shift: np.ndarray) -> list[str]:
        """Return the trees with each column's raw score mapped to `slope * score + shift`."""
        columns = self.task.columns
        slopes = np.broadcast_to(slope, columns).tolist()
        shifted_tree_count = len(self.trees) if self.is_average else columns
        return [
            _map_leaves(tree, slopes[index % columns], shift[index % columns] if index < shifted_tree_count else 0)
            for index, tree in enumerate(self.trees)
        ]

    def format_model_text(self, trees: list[str], task: Task | None) -> str:
        """Return a model text with `trees`, this model's features and parameters, and the objective of `task`."""
        header = [line for line in self.header if not line.startswith("tree_sizes=")]
        objective_params = _get_objective_params(task)
        if task:
            options = [f"num_class:{task.columns}"] * (task.columns > 1) + ["sigmoid:1"] * (task.link == "logistic")
            header = [line for line in header if not line.startswith(("objective=", "num_"))]
            index = _find_line_index("feature_names=", header)
            header[index:index] = [f"objective={objective_params['objective']} {' '.join(options)}"]
            header[2:2] = [f"num_class={task.columns}", f"num_tree_per_iteration={task.columns}"]
        # tree_sizes lets LightGBM parse the trees in parallel. An incorrect size aborts the process.
        header.append("tree_sizes=" + " ".join([str(len(tree) + len("\nTree=")) for tree in trees]))
        footer = self.footer
        if task:
            footer = _OBJECTIVE_PARAMS_PATTERN.sub(lambda line: f"[{line[1]}: {objective_params[line[1]]}]", footer)
        return "\nTree=".join(["\n".join(header) + "\n", *trees]) + f"\nend of trees\n{footer}"

    def create_booster(self, trees: list[str], task: Task | None, transform: AffineTransform | None) -> lgb.Booster:
        """Return a Booster of the already scaled `trees`. `transform` only updates the recorded temperature."""
        result = lgb.Booster(model_str=self.format_model_text(trees, task))
        result.best_iteration = self.booster.best_iteration
        result.best_score = copy.deepcopy(self.booster.best_score)
        # The model text omits parameters such as custom metrics, and refit needs the original parameters.
        result.params = copy.deepcopy(self.booster.params) | _get_objective_params(task)
        if self.label_encoder:
            setattr(result, LABELS_ATTRIBUTE, self.label_encoder.labels)
        setattr(result, CHECKSUMS_ATTRIBUTE, self.checksums)
        setattr(result, COLUMNS_ATTRIBUTE, getattr(self.booster, COLUMNS_ATTRIBUTE, None))
        temperature = 1.0
        if task and transform:
            temperature = getattr(self.booster, TEMPERATURE_ATTRIBUTE, 1.0) * transform.temperature(task)
        setattr(result, TEMPERATURE_ATTRIBUTE, temperature)
        return result


def split_model_text(text: str) -> tuple[str, list[str], str]:
    """Return the header, the trees and the footer."""
    body, footer = text.split("\nend of trees\n", 1)
    header, *trees = body.split("\nTree=")
    return header, trees, footer


def parse_tree_fields(tree: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in tree.split("\n")[1:] if line)


def select_features(X: Any, booster: lgb.Booster) -> Any:
    """Order a table's columns as in training, because LightGBM reads columns by position."""
    if (column_names := get_column_names(X)) is not None:
        if (names := getattr(booster, COLUMNS_ATTRIBUTE, None)) is None and (names := get_feature_names(booster)):
            # Without a record of the training table, names that all differ may come from feature_name=.
            names = None if {name.replace(" ", "_") for name in column_names}.isdisjoint(names) else names
        X = select_columns(X, names)
    X = validation.convert_to_pandas(X)
    check_category_types(X, booster.pandas_categorical)
    return X


def get_feature_names(booster: lgb.Booster) -> list[str] | None:
    names = booster.feature_name()
    return None if names == [f"Column_{index}" for index in range(len(names))] else names


def swap_booster_state(booster: lgb.Booster, other: lgb.Booster) -> None:
    """Swap two Boosters' state, so that existing references see the new model. `model_from_string` breaks `refit`."""
    booster.__dict__, other.__dict__ = other.__dict__, booster.__dict__


def _get_objective_params(task: Task | None) -> dict[str, Any]:
    if task is None:
        return {}
    objective = MULTI_LABEL_OBJECTIVE if task.is_multi_label else OBJECTIVES[task.link]
    return {"objective": objective, "num_class": task.columns, "sigmoid": 1}


def _find_line_index(prefix: str, lines: list[str]) -> int:
    return next(index for index, line in enumerate(lines) if line.startswith(prefix))


def _map_leaves(tree: str, slope: float, shift: float) -> str:
    def map_line(line: re.Match[str]) -> str:
        offset = 0.0 if line[1] == "leaf_coeff" else float(shift)
        return f"{line[1]}=" + " ".join([repr(slope * float(value) + offset) for value in line[2].split()])

    if shift:
        tree = re.sub(r"^shrinkage=.*$", "shrinkage=1", tree, flags=re.MULTILINE)  # As LightGBM does for its intercept.
    return _NODE_VALUES_PATTERN.sub(map_line, tree) if slope != 1 or shift else tree
