"""LightGBM's aliases for the parameters that this package reads. LightGBM keeps its own table private."""

from collections.abc import Mapping
from typing import Any

_ALIASES = {
    "bagging_seed": "bagging_fraction_seed",
    "boosting": "boost boosting_type",
    "early_stopping_round": "early_stopping n_iter_no_change early_stopping_rounds",
    "eval_at": "map_at ndcg_at map_eval_at ndcg_eval_at",
    "header": "has_header",
    "is_unbalance": "unbalance unbalanced_sets",
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "lambda reg_lambda l2_regularization",
    "learning_rate": "eta shrinkage_rate",
    "linear_tree": "linear_trees",
    "machines": "nodes workers",
    "max_bin": "max_bins",
    "max_delta_step": "max_leaf_output max_tree_output",
    "metric": "metrics metric_types",
    "min_data_in_leaf": "min_data min_samples_leaf min_child_samples min_data_per_leaf",
    "min_sum_hessian_in_leaf": "min_hessian min_sum_hessian min_child_weight min_sum_hessian_per_leaf",
    "monotone_constraints": "mc monotonic_cst monotone_constraint",
    "neg_bagging_fraction": "neg_bagging neg_sub_row neg_subsample",
    "num_class": "num_classes",
    "num_iterations": (
        "n_iter nrounds max_iter num_tree num_round num_trees num_rounds n_estimators num_iteration num_boost_round"
    ),
    "num_machines": "num_machine",
    "num_threads": "n_jobs nthread nthreads num_thread",
    "objective": "app loss application objective_type",
    "pos_bagging_fraction": "pos_bagging pos_sub_row pos_subsample",
    "seed": "random_seed random_state",
    "verbosity": "verbose",
}
CANONICAL_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


def get_canonical_name(name: str) -> str:
    return CANONICAL_NAMES.get(name, name)


def resolve_aliases(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parameters that are not None, under their canonical names.

    As in LightGBM, the canonical name takes precedence, then the shortest alias, then the first in alphabetical order.

    >>> resolve_aliases({"boosting_type": "gbdt", "boost": "dart", "seed": None})
    {'boosting': 'dart'}
    """
    names = sorted(params, key=lambda name: (name in CANONICAL_NAMES, len(name), name), reverse=True)
    return {get_canonical_name(name): params[name] for name in names if params[name] is not None}


def get_boosting(canonical_params: Mapping[str, Any]) -> str:
    return str(canonical_params.get("boosting")).lower()


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "+", "1")


def drop_params(params: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Returns `params` without the canonical `names` and their aliases."""
    return {name: value for name, value in params.items() if get_canonical_name(name) not in names}
