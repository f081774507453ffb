"""Prevents stale compiled code and cached values for user-defined rules, whose behavior can change between calls."""

from collections.abc import Callable
from functools import lru_cache, wraps

import numpy as np
from numpy.typing import ArrayLike

from boostproper.rules.base import Rule
from boostproper.rules.distances import Distances, KernelScore
from boostproper.simd.jit import CompileTimeConstant, is_package_code
from boostproper.tasks import Task


def is_builtin_rule(rule: Rule) -> bool:
    """Return whether all the formulas of `rule` are defined in this package."""
    return is_package_code(type(rule)) and is_package_code(type(rule.for_two_classes))


def make_kernel_argument(rule: Rule, task: Task, formula: Callable[[np.ndarray, np.ndarray], ArrayLike]) -> object:
    """Convert `rule` to a kernel argument. A user's subclass is keyed by the current output of `formula(y, margin)`."""
    if isinstance(rule, Distances):
        return KernelScore(rule.formulas.distances.astype(np.float32))
    if is_builtin_rule(rule):
        return rule
    margin = np.random.default_rng(0).logistic(scale=2, size=(256, task.columns))
    margin = task.reduce_margins(margin) if task.columns > 1 else margin[:, 0]
    return CompileTimeConstant(rule, (type(rule), np.array(formula(np.arange(256) % task.classes, margin)).tobytes()))


def cache_by_rule[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Apply `lru_cache` only to calls whose first argument is a built-in rule."""
    cached = lru_cache(64)(function)
    return wraps(function)(lambda rule, *arguments: (cached if is_builtin_rule(rule) else function)(rule, *arguments))
