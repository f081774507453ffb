"""Validates the `params` argument of a comparison, and resolves it for each candidate model."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from boostproper.aliases import get_canonical_name
from boostproper.comparison.fold_trainer import BOOSTER_NAMES, get_fold_trainer
from boostproper.rules import registry
from boostproper.training.config import PACKAGE_PARAMETERS, TREE_STRATEGIES

ROUND_PARAMS = ("n_estimators", "early_stopping_rounds")
_RESERVED_PARAMS = ("objective", "num_class", "metric", "eval_metric", *PACKAGE_PARAMETERS)
_SAMPLING_SCOPE = "importance"
_BINNING_PARAMS = ("max_bin", "tree_method", "linear_tree")
_ESTIMATOR_PARAM_NAMES = {  # Maps LightGBM's canonical name to the name that both boosters' estimators accept.
    "seed": "random_state",
    "num_threads": "n_jobs",
    "num_iterations": "n_estimators",
    "early_stopping_round": "early_stopping_rounds",
}


class ScopedParams:
    """The common parameters, and those of each scope: a booster, rule, tree strategy, row sampling or model.

    A parameter that only some of `boosters` accept is passed to those. One that none accepts raises `ValueError`.
    """

    def __init__(
        self,
        params: Mapping[Any, Any],
        rule_names: Sequence[str],
        built_in_names: Sequence[str],
        boosters: Sequence[str],
    ) -> None:
        scope_names = (*BOOSTER_NAMES, *TREE_STRATEGIES, _SAMPLING_SCOPE, *built_in_names, *rule_names)
        common_params = {}
        self.by_scope: dict[str, dict[str, Any]] = {}
        for key, value in params.items():
            if not isinstance(value, Mapping) or key == "monotone_constraints":
                common_params[key] = value
                continue
            scope = key if key in scope_names else registry.rule(key).name
            if scope not in scope_names:
                raise ValueError(f"params has the key {key!r}, which is not among the rules {list(rule_names)}")
            binning_params = set(map(get_canonical_name, value)) & set(_BINNING_PARAMS)
            if binning_params and scope not in BOOSTER_NAMES:
                raise ValueError(
                    f"{binning_params.pop()} cannot differ between rules, which share each fold's binned data: "
                    f"move it out of params[{key!r}]"
                )
            self.by_scope[scope] = _normalize_names(value)
        self.common = _normalize_names(common_params)
        self.unknown_by_booster = {booster: self._find_unknown_params(booster) for booster in boosters}
        self._reject_unused_params()

    def resolve(self, booster: str, *scopes: str) -> dict[str, Any]:
        """Merge the common parameters, those of `booster` and those of `scopes`. Later ones take precedence."""
        params = dict(self.common)
        for scope in (booster, *scopes):
            params |= self.by_scope.get(scope, {})
        return {name: value for name, value in params.items() if name not in self.unknown_by_booster[booster]}

    def get_round_params(self, scope: str) -> dict[str, Any]:
        return {name: value for name, value in self.by_scope.get(scope, {}).items() if name in ROUND_PARAMS}

    def _find_unknown_params(self, booster: str) -> dict[str, list[str]]:
        """Map each name that `booster` would silently ignore to the closest valid name, if there is one."""
        params = dict(self.common)
        for scope, scope_params in self.by_scope.items():
            if scope == booster or scope not in BOOSTER_NAMES:
                params |= scope_params
        params = {name: value for name, value in params.items() if name not in ROUND_PARAMS}
        if malformed_names := [name for name in params if not re.fullmatch(r"\w+", str(name))]:
            return {name: [] for name in malformed_names}
        if not params:
            return {}
        ignored_names, valid_names = get_fold_trainer(booster).probe_params(params)
        return {
            name: difflib.get_close_matches(name.lower(), set(valid_names) - {name}, n=1, cutoff=0.75)
            for name in ignored_names
        }

    def _reject_unused_params(self) -> None:
        unknown = self.unknown_by_booster
        for booster, names in unknown.items():
            for name in names:
                recipients = [booster] if name in self.by_scope.get(booster, ()) else list(unknown)
                if all(name in unknown[recipient] for recipient in recipients):
                    suggestions = [match for recipient in recipients for match in unknown[recipient][name]]
                    hint = f": did you mean {suggestions[0]!r}?" if suggestions else ""
                    raise ValueError(f"training in {' or '.join(recipients)} takes no parameter {name!r}{hint}")


def _normalize_names(params: Mapping[str, Any]) -> dict[str, Any]:
    if reserved_names := [name for name in params if get_canonical_name(name) in _RESERVED_PARAMS]:
        hint = ", and pass it as a separate argument" if reserved_names[0] in ("trees", "row_sampling") else ""
        raise ValueError(f"a comparison sets {reserved_names[0]} itself: remove it from params{hint}")
    return {_ESTIMATOR_PARAM_NAMES.get(get_canonical_name(name), name): value for name, value in params.items()}
