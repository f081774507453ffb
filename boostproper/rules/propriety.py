"""Numerical propriety test, which compares the expected losses of trial forecasts and true probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from boostproper.rules.base import Rule
from boostproper.rules.distances import Distances
from boostproper.rules.trials import Probability, Trials, find_flat_direction, run_multiclass_trials

_MAX_CLASSES = 100
_TAIL_POINTS = expit(np.arange(-11, -5.4, 0.5))
_GRID = np.concatenate([_TAIL_POINTS, np.arange(1, 200) / 200, 1 - _TAIL_POINTS[::-1]])
# Each true probability is compared with all grid points, and with small perturbations that detect a slight bias.
_PERTURBATIONS = np.outer(_GRID * (1 - _GRID), np.outer([-1, 1], [1e-3, 1e-4, 1e-5]))
_FORECASTS = np.hstack([np.tile(_GRID, (len(_GRID), 1)), _GRID[:, None] + _PERTURBATIONS])


@dataclass(frozen=True)
class Propriety:
    """The result of `check_proper`. Its truth value is `proper`.

    Attributes
    ----------
    proper, strict : bool
        Whether the loss is proper, and whether it is strictly proper.
    text : str
        A description of the result.
    truth, forecast : float, ndarray of shape (K,) or None
        A counterexample: under the true probability `truth`, the expected loss of `forecast` is at most that of
        `truth`. Both are None if the loss is strictly proper.
    """

    proper: bool
    strict: bool
    text: str
    truth: Probability | None = None
    forecast: Probability | None = None

    def __bool__(self) -> bool:
        return self.proper

    def __repr__(self) -> str:
        return self.text


def check_proper(loss: Callable[[np.ndarray, np.ndarray], ArrayLike] | Rule, classes: int | None = None) -> Propriety:
    """Test numerically whether the true probability minimizes the expected loss. The result is not a proof.

    Parameters
    ----------
    loss : callable or Rule
        `loss(y, p)` returns losses of shape (n,). For two classes, `y` (0 or 1) and `p` have shape (n,). For more, `y`
        contains class indices and `p` has shape (n, classes).
    classes : int, optional
        The number of classes, from 2 to 100. The default is 2, or the matrix size for a `from_distances` rule.

    Returns
    -------
    Propriety
        The attributes `proper` and `strict`, and any counterexample in `truth` and `forecast`.

    Examples
    --------
    >>> check_proper(lambda y, p: (y - p) ** 2)
    strictly proper: only the true probability has the lowest expected loss
    >>> check_proper(lambda y, p: 1 - p[np.arange(len(y)), y], classes=3).proper
    False
    """
    function = loss.loss if isinstance(loss, Rule) else loss
    if classes is None:
        classes = len(loss.matrix) if isinstance(loss, Distances) else 2
    if not (isinstance(classes, Integral) and 2 <= classes <= _MAX_CLASSES):
        raise ValueError(f"classes must be an integer from 2 to {_MAX_CLASSES}, got {classes!r}")
    if isinstance(loss, Rule):
        loss.require_classes(classes)
    trials = _run_binary_trials(function) if classes == 2 else run_multiclass_trials(function, classes)
    regret, rounding_error = trials.regret, trials.rounding_error

    if np.any(is_violation := regret < -100 * rounding_error):
        row, column = np.unravel_index(
            np.argmin(regret * _prefer_round_probabilities(is_violation, trials)), regret.shape
        )
        truth, forecast = trials.get_pair(row, column)
        text = (
            f"improper: when the true probability is {_format_probability(truth)}, "
            f"the forecast {_format_probability(forecast)} lowers the expected loss "
            f"by {-regret[row, column]:.3g} from {trials.truth_loss[row]:.3g}"
        )
        if np.all(regret <= 100 * rounding_error):
            text += ". The true probability maximizes this function: it is a reward, so negate it"
        return Propriety(False, False, text, truth, forecast)

    tie = _find_flat_interval(regret, rounding_error) if classes == 2 else find_flat_direction(trials)
    if tie is not None:
        truth, forecast = trials.get_pair(*tie)
        text = (
            f"when the true probability is {_format_probability(truth)}, "
            f"the forecast {_format_probability(forecast)} has the same expected loss"
        )
        return Propriety(True, False, f"proper, but not strictly: {text}", truth, forecast)
    return Propriety(True, True, "strictly proper: only the true probability has the lowest expected loss")


def _run_binary_trials(function: Callable[..., ArrayLike]) -> Trials:
    forecasts = np.column_stack([_GRID, _FORECASTS])
    outcome_losses = [
        evaluate_elementwise(function, forecasts.ravel(), label).reshape(forecasts.shape) for label in (0, 1)
    ]
    return Trials.from_losses(np.column_stack([1 - _GRID, _GRID]), forecasts, np.stack(outcome_losses, axis=-1))


def _format_probability(p: Probability) -> str:
    return f"[{', '.join(map(_format_probability, p))}]" if isinstance(p, np.ndarray) else f"{p:.6g}"


def evaluate_elementwise(function: Callable[..., ArrayLike], x: np.ndarray, *labels: int) -> np.ndarray:
    """Call a user-defined `function(*labels, x)`, with each label broadcast to the shape of `x`.

    The function receives copies. If there are no `labels`, it may return a scalar.
    """
    with np.errstate(all="ignore"):
        try:
            result = np.asarray(function(*(np.full(x.shape, float(y)) for y in labels), x.copy()), dtype=float)
        except (TypeError, ValueError) as error:
            arguments = "two arrays, y and p" if labels else "one array"
            raise ValueError(
                f"the function must take {arguments} and work elementwise, but it raised: {error}"
            ) from error
    if result.shape != x.shape and (result.ndim or labels):
        raise ValueError(f"the function must return one value per row, got shape {result.shape} for {len(x)} rows")
    return np.broadcast_to(result, x.shape)


def _prefer_round_probabilities(is_violation: np.ndarray, trials: Trials) -> np.ndarray:
    """Restrict `is_violation` to multiples of 0.05, if any qualify, since they make readable counterexamples."""
    is_round = abs(trials.forecasts * 20 - np.round(trials.forecasts * 20)) < 1e-9
    is_round = is_round.reshape(*is_round.shape[:2], -1).all(axis=2)
    is_round_violation = is_violation & is_round[:, 1:] & is_round[:, :1]
    return is_round_violation if is_round_violation.any() else is_violation


def _find_flat_interval(regret: np.ndarray, rounding_error: np.ndarray) -> tuple[int, int] | None:
    """Return the (row, column) of two adjacent forecasts with equal expected loss, or None.

    Ties are ignored if the regret decays gradually to the rounding error, as it does for a peaked weight function.
    """
    rows = np.arange(len(_TAIL_POINTS), len(_GRID) - len(_TAIL_POINTS) - 1)
    relative_regret = regret[rows, rows + 1] / np.maximum(rounding_error[rows, rows + 1], 1e-300)
    is_tied = relative_regret <= 1
    is_near_tie = np.convolve(is_tied, [1, 1, 1], "same") > 0
    if is_tied.any() and not np.any((relative_regret > 1) & (relative_regret < 1e4) & is_near_tie):
        index = rows[is_tied][is_tied.sum() // 4]
        return index, index + 1
    return None
