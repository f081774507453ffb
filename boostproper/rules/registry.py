"""Lookup of rules by name."""

import dataclasses
import re
from collections.abc import Iterator

from boostproper.rules import builtin, families, focal
from boostproper.rules.base import Rule
from boostproper.rules.one_vs_rest import OneVsRest

RuleLike = Rule | str

_CALL_PATTERN = re.compile(r"(\w+)\s*(?:\(([^()]*)\))?")
_ONE_VS_REST_PATTERN = re.compile(r"\s*one_vs_rest\s*\((.*)\)\s*", re.IGNORECASE)


def _find_rule_classes() -> Iterator[type[Rule]]:
    for module in (builtin, families, focal):
        for rule_class in vars(module).values():
            if (
                isinstance(rule_class, type)
                and issubclass(rule_class, Rule)
                and rule_class.names
                and rule_class.__module__ == module.__name__
            ):
                yield rule_class


RULE_CLASSES = tuple(_find_rule_classes())
_CLASS_BY_NAME = {name: rule_class for rule_class in RULE_CLASSES for name in rule_class.names}


def format_usage(rule_class: type[Rule]) -> str:
    parameters = ",".join(field.name for field in dataclasses.fields(rule_class))
    return f"{rule_class.names[0]}({parameters})" if parameters else rule_class.names[0]


def get_example_rules() -> list[Rule]:
    """Return an instance of each built-in rule for each parameter tuple in its `examples`."""
    return [rule_class(*parameters) for rule_class in RULE_CLASSES for parameters in rule_class.examples]


def is_rule(name: object) -> bool:
    """Return whether `name` is a `Rule` or starts with a known rule name. Parameters are not validated."""
    return isinstance(name, Rule) or bool(_match_known_rule(name) or _match_one_vs_rest(name))


def _match_one_vs_rest(name: object) -> re.Match[str] | None:
    return _ONE_VS_REST_PATTERN.fullmatch(name) if isinstance(name, str) and len(name) < 200 else None


def _match_known_rule(name: object) -> re.Match[str] | None:
    call = _CALL_PATTERN.fullmatch(name.strip().lower()) if isinstance(name, str) else None
    return call if call and call[1] in _CLASS_BY_NAME else None


def split_names(text: str) -> list[str]:
    """Split `text` at commas outside parentheses."""
    return [name.strip() for name in re.split(r",(?![^(]*\))", text) if name.strip()]


def rule(name: RuleLike) -> Rule:
    """Look up a rule by name.

    Parameters
    ----------
    name : str or Rule
        A case-insensitive name with any parameters, such as "brier", "beta(0.5, 2)" or "one_vs_rest(focal(2))". A
        `Rule` is returned unchanged.

    Returns
    -------
    Rule

    Examples
    --------
    >>> rule("AdaBoost"), rule("beta(0.5, 2)")
    (Exponential(), Beta(a=0.5, b=2.0))
    """
    if isinstance(name, Rule):
        return name
    if match := _match_one_vs_rest(name):
        return one_vs_rest(match[1])
    if is_crps(name):
        raise ValueError(
            '"crps" is for numeric targets, in the regressors and in scorer. For ordered classes, use "rps"'
        )
    if (call := _match_known_rule(name)) is None:
        known_names = ", ".join([*map(format_usage, RULE_CLASSES), "one_vs_rest(rule)"])
        hint = ". To create a rule from a function, use boostproper.from_loss" if callable(name) else ""
        raise ValueError(f"unknown rule {name!r:.80}; the known rules are {known_names}{hint}")
    rule_class = _CLASS_BY_NAME[call[1]]
    try:
        parameters = [float(text) for text in call[2].split(",")] if (call[2] or "").strip() else []
    except ValueError:
        parameters = None
    if parameters is None or len(parameters) != len(dataclasses.fields(rule_class)):
        raise ValueError(f"cannot parse the rule {name!r:.80}: expected {format_usage(rule_class)}")
    return rule_class(*parameters)


def one_vs_rest(binary: RuleLike) -> OneVsRest:
    """Extend a binary rule to K classes by summing it over the events y = k.

    Parameters
    ----------
    binary : str or Rule
        A rule that supports two classes.

    Returns
    -------
    OneVsRest
        A proper rule for any number of classes. For two classes, it equals `binary`.

    Examples
    --------
    >>> one_vs_rest("brier").loss([0], [[0.5, 0.25, 0.25]]), one_vs_rest("focal(2)").name
    (array([0.375]), 'one_vs_rest(focal(2))')
    """
    binary_rule = rule(binary)
    binary_rule.require_classes(2)
    return binary_rule if isinstance(binary_rule, OneVsRest) else OneVsRest(binary_rule)


def is_crps(name: object) -> bool:
    """Return whether `name` is "crps". The CRPS is not a `Rule`, since its outcomes are numeric values."""
    return isinstance(name, str) and name.strip().lower() == "crps"
