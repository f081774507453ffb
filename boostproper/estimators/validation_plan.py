"""Selects the rows that early stopping and calibration use."""

from dataclasses import dataclass
from typing import Any, Literal

from boostproper.data.splitting import DEFAULT_VALIDATION_FRACTION

# "default" means that the estimator stops early although the caller did not request it, as the regressors do.
type StoppingMode = Literal["off", "default", "requested"]


@dataclass(frozen=True)
class NoValidation:
    """One model trains on all rows, for all rounds."""


@dataclass(frozen=True)
class UseEvalSets:
    """One model trains on all rows, and the caller's evaluation sets validate it."""


@dataclass(frozen=True)
class Holdout:
    """One model is validated on `fraction` of the rows, and trains on the others."""

    fraction: float


@dataclass(frozen=True)
class RoundSelectionHoldout:
    """An auxiliary model, validated on `fraction` of the rows, selects the round count of a model on all rows."""

    fraction: float


@dataclass(frozen=True)
class CrossFit:
    """One model trains per fold of `cv`, and their pooled validation rows stop and calibrate all of them."""

    cv: Any = None  # None selects the default number of folds.


type ValidationPlan = NoValidation | UseEvalSets | Holdout | RoundSelectionHoldout | CrossFit


def needs_validation_rows(calibrate: bool, stopping_mode: StoppingMode) -> bool:
    return calibrate or stopping_mode != "off"


def select_validation_plan(
    *,
    cv: Any,
    validation_fraction: float | None,
    calibrate: bool,
    stopping_mode: StoppingMode,
    has_eval_set: bool,
    has_initial_model: bool,
) -> ValidationPlan:
    """Return the plan for a fit. `has_eval_set` must not count sets that were found to consist of training rows."""
    if cv is not None:
        if validation_fraction is not None:
            raise ValueError(
                f"validation_fraction={validation_fraction!r} and cv={cv!r:.200} are mutually exclusive: give only one"
            )
        if has_initial_model:
            raise ValueError(
                f"cv={cv!r:.200} cannot hold rows out from the model to continue: set cv=None, "
                "or cross-fit with that model's margins as base margins"
            )
        return CrossFit(cv)
    if has_eval_set:
        return UseEvalSets()
    if validation_fraction is not None:
        return Holdout(validation_fraction)
    if not needs_validation_rows(calibrate, stopping_mode):
        return NoValidation()
    if has_initial_model:
        return Holdout(DEFAULT_VALIDATION_FRACTION)
    if calibrate or stopping_mode == "requested":
        return CrossFit()
    return RoundSelectionHoldout(DEFAULT_VALIDATION_FRACTION)
