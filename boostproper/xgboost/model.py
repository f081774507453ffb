"""Reads XGBoost models and builds transformed native models from them."""

import copy
import json
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import ArrayLike
from scipy.special import expit

from boostproper.calibration.transform import AffineTransform
from boostproper.data.provenance import CHECKSUMS_ATTRIBUTE
from boostproper.distributions.bins import Bins, parse_bins
from boostproper.tasks import Task, get_task
from boostproper.tasks.label_encoder import LabelEncoder
from boostproper.validation import convert_to_pandas, to_numeric_array
from boostproper.xgboost.serialization import SerializedModel, serialize_transformed, truncate_rounds

OBJECTIVES = {"logistic": "binary:logistic", "softmax": "multi:softprob"}
LOGISTIC_OBJECTIVES = ("binary:logistic", "reg:logistic")
SOFTMAX_OBJECTIVES = ("multi:softprob", "multi:softmax")
IDENTITY_OBJECTIVE = "reg:squarederror"  # Leaves the margins of a custom objective untransformed.
RULE_ATTRIBUTE = "boostproper_rule"
TEMPERATURE_ATTRIBUTE = "boostproper_temperature"
CLASSES_ATTRIBUTE = "boostproper_classes"
TREES_ATTRIBUTE = "boostproper_trees"
EDGES_ATTRIBUTE = "boostproper_bin_edges"
EXPOSURE_ATTRIBUTE = "boostproper_exposure"
_TREE_CONFIG_SECTIONS = ("gbtree_train_param", "tree_train_param", "dart_train_param", "gbtree_model_param")


class XGBoostModel:
    """A Booster with all its rounds, or a fitted estimator up to its best round, as each one's `predict` uses."""

    def __init__(self, model: Any) -> None:
        self.estimator = model if isinstance(model, xgb.XGBModel) else None
        self.booster = model if self.estimator is None else truncate_to_best_round(model.get_booster())
        if not isinstance(self.booster, xgb.Booster):
            raise TypeError(f"expected an XGBoost model, got {type(model).__name__}")
        self.config = json.loads(self.booster.save_config())["learner"]
        self.objective = self.config["objective"]["name"]
        self.model_params = self.config["learner_model_param"]
        column_count = max(int(self.model_params["num_class"]), int(self.model_params["num_target"]))
        self.task = get_task(column_count, self.objective in LOGISTIC_OBJECTIVES)
        self.is_finalized = self.booster.attr(RULE_ATTRIBUTE) is not None
        self.label_encoder = read_label_encoder(model, self.booster)
        self.bins = read_bins(self.booster)
        self.checksums = (self.booster.attr(CHECKSUMS_ATTRIBUTE) or "").split()

    @property
    def initial_margin(self) -> np.ndarray:
        base_score = json.loads(self.model_params["base_score"])
        return base_score_to_margin(base_score, self.objective in LOGISTIC_OBJECTIVES, self.task.columns)

    @property
    def signature(self) -> dict[str, Any]:
        self.require_trees()
        booster = self.booster
        encoders = [] if booster.get_categories().empty() else SerializedModel(booster).forest["cats"]["enc"]
        families = (LOGISTIC_OBJECTIVES, SOFTMAX_OBJECTIVES)
        return {
            "objectives": next((family[0] for family in families if self.objective in family), self.objective),
            "numbers of outputs": self.task.columns,
            "numbers of features": booster.num_features(),
            "feature names": booster.feature_names,
            "categorical features": [index for index, kind in enumerate(booster.feature_types or []) if kind == "c"],
            "categories": [names for encoder in encoders if (names := _read_categories(encoder))],
            "bin edges or exposure offsets": self.bins and self.bins.to_list(),
        }

    @property
    def scale_pos_weight(self) -> float:
        return float(self.config["objective"].get("reg_loss_param", {}).get("scale_pos_weight", 1))

    @property
    def has_dropout(self) -> bool:
        dart = self.config["gradient_booster"].get("dart_train_param", {})
        return any(float(dart.get(name, 0)) for name in ("rate_drop", "one_drop"))

    @cached_property
    def only_appends_trees(self) -> bool:
        """Whether a round leaves the earlier trees unchanged, and adds trees that have no deleted nodes."""
        params = get_tree_params(self)
        is_pruned = "prune" in params["updater_seq"]
        return not (self.has_dropout or is_pruned) and params["process_type"] == "default"

    def require_probabilities(self) -> None:
        if self.objective not in LOGISTIC_OBJECTIVES + SOFTMAX_OBJECTIVES:
            raise ValueError(
                f"expected a logistic or softmax model, got objective {self.objective!r}. "
                "If it was trained with a standalone boostproper objective, call finalize first"
            )

    def require_trees(self) -> None:
        if self.config["gradient_booster"]["name"] == "gblinear" or not self.booster.num_boosted_rounds():
            raise ValueError("the model has no trees to rescale: it is a gblinear model or has 0 rounds")

    def select_features(self, X: Any) -> Any:
        return X

    def create_matrix(self, X: Any, base_margin: np.ndarray | None = None) -> xgb.DMatrix:
        if isinstance(X, xgb.DMatrix):
            return X
        missing = np.nan if self.estimator is None else self.estimator.missing
        return xgb.DMatrix(convert_features(X), base_margin=base_margin, missing=missing, enable_categorical=True)

    def predict_margins(self, X: Any, base_margin: np.ndarray | None = None) -> np.ndarray:
        return self.booster.predict(self.create_matrix(X, base_margin), output_margin=True)

    def apply_transform(self, transform: AffineTransform) -> xgb.Booster:
        self.require_trees()
        native = self._with_probability_objective(float(np.mean(transform.slope)))
        shift = transform.shift + (self.initial_margin - native.initial_margin)
        result = xgb.Booster(model_file=serialize_transformed(native.booster, transform.slope, shift))
        config = json.loads(native.booster.save_config())
        if native is not self:
            config["learner"]["metrics"] = []  # They belong to the replaced objective.
            config["learner"]["learner_train_param"]["disable_default_eval_metric"] = "0"
        result.load_config(json.dumps(config, ensure_ascii=False))
        if transform.is_temperature:
            temperature = np.multiply(read_temperature(result), transform.temperature(self.task))
            result.set_attr(**{TEMPERATURE_ATTRIBUTE: json.dumps(temperature.tolist())})
        return result

    def wrap_in_estimator(self, booster: xgb.Booster) -> Any:
        shallow_copy: Any = copy.copy(self.estimator)
        callbacks = shallow_copy.callbacks
        shallow_copy.callbacks = None  # Callbacks may hold objects that cannot be deep-copied.
        estimator = copy.deepcopy(shallow_copy)
        estimator.callbacks = callbacks
        estimator.get_booster().load_model(booster.save_raw("ubj"))
        estimator.get_booster().load_config(booster.save_config())  # `load_model` resets the training parameters.
        return estimator

    def _with_probability_objective(self, slope: float) -> XGBoostModel:
        """Return a model with the same trees and a logistic or softmax objective.

        A new logistic `base_score` is close to `slope * start`, because a base margin replaces it at prediction time.
        """
        if self.objective not in (IDENTITY_OBJECTIVE, "binary:logitraw", "multi:softmax"):
            self.require_probabilities()
            return self
        booster = self.booster.copy()
        link_params: dict[str, Any] = {
            "logistic": {"base_score": float(expit(np.clip(slope * self.initial_margin[0], -13, 13)))},
            "softmax": {"num_class": self.task.columns, "num_target": 1},
        }
        booster.set_param({"objective": OBJECTIVES[self.task.link], **link_params[self.task.link]})
        return XGBoostModel(booster)


def _read_categories(encoder: dict[str, Any]) -> list[Any]:
    """Return the categories of one feature, stored as numbers or as offsets into a UTF-8 buffer."""
    if "offsets" not in encoder:
        return np.asarray(encoder["values"]).tolist()
    text = np.asarray(encoder["utf8_bytes"]).astype(np.uint8).tobytes()
    return [text[start:stop].decode(errors="backslashreplace") for start, stop in pairwise(encoder["offsets"])]


def get_tree_params(model: XGBoostModel | None) -> dict[str, Any]:
    """Return the parameters with which training continues `model`, as strings."""
    config = model.config["gradient_booster"] if model else {}
    params = {name: value for section in _TREE_CONFIG_SECTIONS for name, value in config.get(section, {}).items()}
    return params | {"booster": config.get("name")}


def has_dropout_params(params: Mapping[str, Any]) -> bool:
    return params.get("booster") == "dart" or any(float(params.get(name, 0)) for name in ("rate_drop", "one_drop"))


def base_score_to_margin(base_score: ArrayLike, is_logistic: bool, column_count: int) -> np.ndarray:
    """Convert `base_score` to one margin per column, with XGBoost's clipping and float32 rounding."""
    base = np.broadcast_to(np.array(base_score, np.float32), column_count)
    if not is_logistic:
        return base.astype(float)
    inverse_odds = 1 / np.clip(base, np.float32(1e-6), 1 - np.float32(1e-6)) - 1
    return -np.log(inverse_odds.astype(float))


def get_initial_params(prior: np.ndarray, task: Task, has_label_rows: bool = False) -> dict[str, Any]:
    """Return the parameters of a logistic or softmax model whose initial prediction is `prior`."""
    if task.link == "logistic":
        return {"objective": OBJECTIVES[task.link], "base_score": np.clip(prior[1], 1e-6, 1 - 1e-6).tolist()}
    margin = np.log(prior + 1e-6)  # The built-in objective smooths and centers the log prior in the same way.
    params: dict[str, Any] = {"objective": OBJECTIVES[task.link], "num_class": task.columns}
    if has_label_rows:  # XGBoost's softmax rejects a label matrix, so the model trains as K raw outputs.
        params = {
            "objective": IDENTITY_OBJECTIVE,
            "num_class": 0,
            "num_target": task.columns,
            "disable_default_eval_metric": 1,
        }
    return params | {"base_score": (margin - margin.mean()).tolist()}


def read_device(booster: xgb.Booster) -> str:
    return json.loads(booster.save_config())["learner"]["generic_param"]["device"]


def read_temperature(booster: xgb.Booster) -> Any:
    temperature = json.loads(booster.attr(TEMPERATURE_ATTRIBUTE) or "1.0")
    return np.array(temperature) if isinstance(temperature, list) else temperature


def read_bins(booster: xgb.Booster) -> Bins | None:
    edges, offset = (json.loads(booster.attr(name) or "[]") for name in (EDGES_ATTRIBUTE, EXPOSURE_ATTRIBUTE))
    return parse_bins(edges + offset, len(edges) - 1) if edges else None


def read_label_encoder(model: Any, booster: xgb.Booster) -> LabelEncoder | None:
    stored_labels = json.loads(booster.attr(CLASSES_ATTRIBUTE) or "null")
    labels = getattr(model, "labels_", getattr(model, "classes_", stored_labels))
    return None if labels is None else LabelEncoder(np.asarray(labels))


def has_rounds_after_best(booster: xgb.Booster) -> bool:
    best_iteration = booster.attr("best_iteration")
    return best_iteration is not None and int(best_iteration) + 1 < booster.num_boosted_rounds()


def truncate_to_best_round(booster: xgb.Booster) -> xgb.Booster:
    """Drop the trees after `best_iteration`: `Booster.predict` uses them and `XGBClassifier.predict` does not."""
    return truncate_rounds(booster, booster.best_iteration + 1) if has_rounds_after_best(booster) else booster


def convert_features(X: Any) -> Any:
    """Convert the inputs that XGBoost cannot read: array-likes without a shape, and Polars Categorical columns."""
    if hasattr(X, "__array__") and not hasattr(X, "shape"):  # QuantileDMatrix rejects such an object.
        return np.asarray(X)
    has_polars_categories = hasattr(type(X), "to_pandas") and "Categorical" in str(getattr(X, "dtypes", ""))
    return convert_to_pandas(X) if has_polars_categories else X


def read_base_margin(dataset: xgb.DMatrix) -> np.ndarray | None:
    base_margin = dataset.get_base_margin()
    return (
        to_numeric_array(base_margin.reshape(dataset.num_row(), -1), "base margins", np.float32)
        if base_margin.size
        else None
    )
