"""Expands boosters, rules, tree strategies, row sampling and calibration into the list of candidate models."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from boostproper.comparison.candidates import BUILT_IN, CALIBRATED, PROJECTION, CandidateModel
from boostproper.comparison.fold_trainer import BOOSTER_NAMES, get_fold_trainer
from boostproper.comparison.parameters import ROUND_PARAMS, ScopedParams
from boostproper.rules.base import Rule
from boostproper.tasks import Task
from boostproper.training.config import resolve_row_sampling, resolve_tree_strategy
from boostproper.training.shared_trees.adapter import UnsupportedSharedTreesError

_PER_CLASS_ROUND_LIMITS = {"n_estimators": 1000, "early_stopping_rounds": 20}
_SHARED_ROUND_LIMITS = {"n_estimators": 3000, "early_stopping_rounds": 40}  # Each round adds only one tree.


class TreeStrategies(NamedTuple):
    """Every rule trains with each `required` strategy. The first rule also tries each `optional` one."""

    required: list[str]
    optional: list[str]

    @classmethod
    def from_argument(cls, trees: str | Sequence[str] | None, task: Task) -> TreeStrategies:
        if trees is None:
            return cls(["per_class"], ["shared"] if task.classes > 2 else [])
        strategies = [resolve_tree_strategy(name, task) for name in ([trees] if isinstance(trees, str) else trees)]
        if not strategies:
            raise ValueError(f"trees must name at least one tree strategy, got {trees!r}")
        return cls(list(dict.fromkeys(strategies)), [])


def resolve_sampling_methods(row_sampling: str | Sequence[str | None] | None) -> list[str | None]:
    """Return the distinct values of `row_sampling`. Every rule and tree strategy trains with each of them."""
    methods = (
        [row_sampling]
        if isinstance(row_sampling, str) or not isinstance(row_sampling, Iterable)
        else list(row_sampling)
    )
    if not methods:
        raise ValueError(f'row_sampling must contain None, "importance" or both, got {row_sampling!r}')
    for method in methods:
        resolve_row_sampling(method)
    return list(dict.fromkeys(methods))


def make_candidates(
    task: Task,
    rules: Sequence[Rule],
    strategies: TreeStrategies,
    sampling_methods: Sequence[str | None],
    booster: str | Sequence[str],
    params: Mapping[Any, Any] | None,
    calibrate: bool,
    default_params: dict[str, Any],
    include_projection: bool,
) -> list[CandidateModel]:
    """Return the candidates grouped by booster. Each group starts with its uncalibrated built-in objective.

    With `include_projection` and three or more classes, a group ends with the booster's own random projection, if the
    booster and its parameters support it.
    """
    boosters = _resolve_boosters(booster)
    rules = list(dict.fromkeys(rules))
    rule_names = [rule.name for rule in rules]
    built_in_names = [BUILT_IN, PROJECTION] if include_projection else [BUILT_IN]
    if not rules or len(set(rule_names) - set(built_in_names)) < len(rules):
        raise ValueError(f"rules must have at least one rule, and a unique name= for each, got {rule_names}")
    scoped_params = ScopedParams(params or {}, rule_names, built_in_names, boosters)

    grid: list[tuple[Rule | None, str, str | None]] = [(None, "per_class", None)]
    for method in sampling_methods:
        grid += [(rule, trees, method) for trees in strategies.required for rule in rules]
        grid += [(rules[0], trees, method) for trees in strategies.optional]
    candidates = []
    for booster_name in boosters:
        trainer_class = get_fold_trainer(booster_name)
        prefix = f"{booster_name} " if len(boosters) > 1 else ""
        for rule, trees, method in grid:
            scopes = [BUILT_IN] if rule is None else [rule.name, trees]
            name = scopes[0] if trees == "per_class" else f"{scopes[0]}, {trees} trees"
            if method is not None:
                scopes.append(method)
                name += f", {method} sampling"
            merged_params = default_params | scoped_params.resolve(booster_name, *scopes)
            candidate = _make_candidate(prefix, name, booster_name, rule, trees, merged_params, method)
            if trees != "per_class" or method is not None:
                try:
                    trainer_class.validate_candidate(candidate, task)
                except UnsupportedSharedTreesError:
                    if trees in strategies.optional:
                        continue
                    raise
            candidates.append(candidate)
            if calibrate:
                candidates.append(candidate._replace(name=candidate.name + CALIBRATED, calibrate=True))
        if include_projection and task.classes > 2:
            merged_params = default_params | scoped_params.resolve(booster_name, PROJECTION)
            # Its rounds add one tree each, so it has the round limits of shared trees unless its own scope sets others.
            merged_params |= scoped_params.get_round_params("shared") | scoped_params.get_round_params(PROJECTION)
            if projection_params := trainer_class.make_projection_params(merged_params, task.classes):
                candidates.append(_make_candidate(prefix, PROJECTION, booster_name, None, "shared", projection_params))
    return candidates


def _resolve_boosters(booster: str | Sequence[str]) -> list[str]:
    if booster == "both":
        return list(BOOSTER_NAMES)
    boosters = [booster] if isinstance(booster, str) else list(dict.fromkeys(booster))
    if not boosters or not set(boosters) <= set(BOOSTER_NAMES):
        raise ValueError(f'booster must be "xgboost", "lightgbm" or "both", got {booster!r}')
    return boosters


def _make_candidate(
    prefix: str,
    name: str,
    booster: str,
    rule: Rule | None,
    trees: str,
    params: dict[str, Any],
    row_sampling: str | None = None,
) -> CandidateModel:
    params = (_PER_CLASS_ROUND_LIMITS if trees == "per_class" else _SHARED_ROUND_LIMITS) | params
    max_rounds, early_stopping_rounds = (params.pop(key) for key in ROUND_PARAMS)
    if not isinstance(max_rounds, Integral) or int(max_rounds) < 1:
        raise ValueError(f"n_estimators must be a positive integer number of rounds, got {max_rounds!r}")
    if not isinstance(early_stopping_rounds or 0, Integral):
        raise ValueError(f"early_stopping_rounds must be an integer or None, got {early_stopping_rounds!r}")
    return CandidateModel(
        name=prefix + name,
        baseline=prefix + BUILT_IN,
        booster=booster,
        rule=rule,
        trees=trees,
        calibrate=False,
        params=params,
        max_rounds=int(max_rounds),
        early_stopping_rounds=early_stopping_rounds if early_stopping_rounds and early_stopping_rounds > 0 else None,
        row_sampling=row_sampling,
    )
