"""Validates and encodes the arguments that `compare` and `benchmark` have in common."""

import copy
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length, check_random_state

from boostproper import validation
from boostproper.comparison.candidate_grid import TreeStrategies, make_candidates, resolve_sampling_methods
from boostproper.comparison.candidates import CandidateModel
from boostproper.comparison.folds import MAX_SPLITS, make_folds
from boostproper.data.duplicates import find_copy_sources
from boostproper.data.feature_encoder import encode_features
from boostproper.data.split import DataSplit
from boostproper.data.splitting import encode_groups, limit_splits, to_splitter_labels
from boostproper.rules import registry
from boostproper.tasks import get_task_for_classes
from boostproper.tasks.label_encoder import count_soft_classes, find_classes, fit_label_encoder

DEFAULT_RULES = ("log", "exponential", "brier")
MAX_MODELS = 100
# With less work, threads gain little, and their spin-waits can slow training 100-fold on a busy machine.
_MIN_CELLS_PER_THREAD = 250_000


class ComparisonInputs:
    """The encoded data and its folds.

    `data` holds copies of the encoded features, the class indices and the normalized weights. `weight` holds the
    caller's weights, which are used for scoring. `folds` holds the first `max_folds` folds.
    """

    def __init__(
        self,
        raw_data: DataSplit,
        *,
        groups: ArrayLike | None,
        rules: Sequence[registry.RuleLike],
        trees: str | Sequence[str] | None,
        row_sampling: str | Sequence[str | None] | None,
        pos_label: Any,
        cv: Any,
        random_state: Any,
        repeats: int = 1,
        select_by: registry.RuleLike = "log",
        max_folds: int | None = None,
    ) -> None:
        X, y = raw_data.X, raw_data.y
        validation.check_consistent_index(features=X, labels=y, weights=raw_data.weight, groups=groups)
        self.rules = [registry.rule(rule) for rule in ([rules] if isinstance(rules, registry.RuleLike) else rules)]
        self.selection_rule = registry.rule(select_by)
        all_rules = [self.selection_rule, *self.rules]
        self.sampling_methods = resolve_sampling_methods(row_sampling)

        soft_class_count = count_soft_classes(y)
        classes = np.arange(soft_class_count) if soft_class_count else find_classes(y)
        self.task = get_task_for_classes(len(classes))
        self.tree_strategies = TreeStrategies.from_argument(trees, self.task)
        is_ordered = "ordered" in self.tree_strategies.required
        self.label_encoder = fit_label_encoder(y, all_rules, pos_label, classes, is_ordered)
        for rule in all_rules:
            rule.require_classes(self.task.classes)

        features, self.feature_encoder = encode_features(X)
        labels = np.array(self.label_encoder.encode_targets(y))
        self.weight = copy.copy(validation.validate_weights(raw_data.weight, len(labels)))
        self.data = DataSplit(features, labels, _normalize_weights(self.weight, are_trials=bool(soft_class_count)))
        check_consistent_length(features, labels)

        self.groups = None if groups is None else encode_groups(groups, len(labels))
        cv = limit_splits(cv, MAX_SPLITS)
        self.cv = cv if isinstance(cv, Integral) else check_cv(cv, to_splitter_labels(labels), classifier=True)
        self.seed = int(check_random_state(random_state).randint(2**30))
        self.copy_sources = find_copy_sources(features, labels) if groups is None else None
        folds, self.is_in_time_order = make_folds(
            features, labels, self.groups, self.cv, repeats, self.seed, self.copy_sources, isinstance(cv, list)
        )
        self.folds = folds[:max_folds]

    def make_candidates(
        self,
        booster: str | Sequence[str],
        params: Mapping[Any, Any] | None,
        calibrate: bool,
        *,
        worker_count: int = 1,
        include_projection: bool = False,
    ) -> list[CandidateModel]:
        cores_per_worker = joblib.cpu_count(only_physical_cores=True) // worker_count
        thread_count = max(1, min(cores_per_worker, self.data.X.size // _MIN_CELLS_PER_THREAD))
        default_params = {"random_state": self.seed, "n_jobs": thread_count}
        candidates = make_candidates(
            self.task,
            self.rules,
            self.tree_strategies,
            self.sampling_methods,
            booster,
            params,
            calibrate,
            default_params,
            include_projection,
        )
        if len(candidates) > MAX_MODELS:
            raise ValueError(
                f"rules, trees, row_sampling, booster and calibrate give {len(candidates)} models, "
                f"but a comparison takes at most {MAX_MODELS}"
            )
        return candidates


def _normalize_weights(weight: np.ndarray | None, are_trials: bool) -> np.ndarray | None:
    """Scale to a mean of 1, since the boosters regularize in units of weight. Trial counts keep their scale."""
    if weight is None or (are_trials and weight.mean() >= 1):
        return weight
    relative_weight = weight / weight.max()
    return relative_weight / relative_weight.mean()
