"""Trial forecasts for the propriety test, and their regret relative to the true probability."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

type Probability = float | np.ndarray  # A scalar for two classes, otherwise shape (K,).

_TRUTH_COUNT = 48
_RANDOM_FORECAST_COUNT = 24
_FLAT_DIRECTION_COUNT = 2  # The last forecasts of each row lie in the direction of minimum curvature.


class Trials(NamedTuple):
    """One row per true probability, which is column 0 of `forecasts`. `regret` and `rounding_error` omit column 0."""

    forecasts: np.ndarray
    truth_loss: np.ndarray
    regret: np.ndarray
    rounding_error: np.ndarray  # A bound on the rounding error of `regret`.

    @classmethod
    def from_losses(cls, truths: np.ndarray, forecasts: np.ndarray, losses: np.ndarray) -> Trials:
        """Compute the regrets from `losses` of shape (true probabilities, forecasts, classes)."""
        _check_finite_losses(losses, forecasts)
        expected, magnitude = (np.einsum("tfk,tk->tf", x, truths) for x in (losses, abs(losses)))
        magnitude += 2 * np.median(abs(losses).mean(axis=2))
        return cls(
            forecasts, expected[:, 0], expected[:, 1:] - expected[:, :1], 1e-14 * (magnitude[:, 1:] + magnitude[:, :1])
        )

    def get_pair(self, row: int | np.intp, column: int | np.intp) -> tuple[Probability, Probability]:
        truth, forecast = self.forecasts[row][[0, column + 1]]
        return (truth, forecast) if truth.ndim else (float(truth), float(forecast))


def run_multiclass_trials(function: Callable[..., ArrayLike], class_count: int) -> Trials:
    """Evaluate random true distributions, since a grid over K classes would be too large.

    Each is compared with other distributions, with tempered versions of itself, and with perturbations in the
    directions of steepest descent and minimum curvature of the expected loss.
    """
    rng = np.random.default_rng(0)
    concentrations = np.resize([0.3, 1, 10], _TRUTH_COUNT)[:, None]
    truths = _normalize_rows(rng.gamma(concentrations, size=(_TRUTH_COUNT, class_count)) + 1e-4)
    if class_count <= 10:
        # Multiples of 0.05 make readable counterexamples.
        truths[:8] = (1 + rng.multinomial(20 - class_count, truths[:8])) / 20

    def make_forecasts(truth: np.ndarray) -> np.ndarray:
        root = np.sqrt(truth)  # Scaling by √p makes the basis orthonormal in the Fisher metric.
        basis = np.linalg.qr(root[:, None], "complete")[0][:, 1:].T * root
        step = 1e-3 * root.min()
        upper_losses, lower_losses = (_evaluate_losses(function, truth + sign * step * basis) for sign in (1, -1))
        slopes = (upper_losses - lower_losses) / (2 * step)
        hessian = -basis @ slopes.T
        flattest_direction = np.linalg.eigh(hessian + hessian.T)[1][:, 0] @ basis
        descent_direction = -(slopes @ truth) @ basis
        descent_forecasts = [
            _perturb_probabilities(truth, descent_direction, relative_change) for relative_change in (0.5, 1e-2, 1e-4)
        ]
        tempered_forecasts = [_normalize_rows(truth**power) for power in (0.5, 0.99, 1.01, 2)]
        flat_forecasts = [_perturb_probabilities(truth, sign * flattest_direction, 0.5) for sign in (1, -1)]
        return np.array(
            [truth, *truths[:_RANDOM_FORECAST_COUNT], *descent_forecasts, *tempered_forecasts, *flat_forecasts]
        )

    forecasts = np.array([make_forecasts(truth) for truth in truths])
    return Trials.from_losses(truths, forecasts, np.array([_evaluate_losses(function, rows) for rows in forecasts]))


def find_flat_direction(trials: Trials) -> tuple[int, int] | None:
    """Return the (row, column) of a tie in expected loss if at least half of the rows have one, otherwise None.

    A strict rule with a peaked weight function can tie within rounding error in some rows.
    """
    is_tied = (trials.regret <= trials.rounding_error)[:, -_FLAT_DIRECTION_COUNT:]
    if is_tied.any(axis=1).mean() < 0.5:
        return None
    row, column = np.argwhere(is_tied)[0]
    return row, trials.regret.shape[1] - _FLAT_DIRECTION_COUNT + column


def _perturb_probabilities(truth: np.ndarray, direction: np.ndarray, relative_change: float) -> np.ndarray:
    """Move `truth` along `direction` until the largest relative change of a class equals `relative_change`."""
    return _normalize_rows(truth + relative_change * direction / max(abs(direction / truth).max(), 1e-300))


def _normalize_rows(values: np.ndarray) -> np.ndarray:
    return values / values.sum(axis=-1, keepdims=True)


def _evaluate_losses(function: Callable[..., ArrayLike], forecasts: np.ndarray) -> np.ndarray:
    """Return the loss of each forecast for each true class, with the shape of `forecasts`."""
    forecast_count, class_count = forecasts.shape
    with np.errstate(all="ignore"):
        try:
            losses = np.asarray(
                function(np.tile(np.arange(class_count), forecast_count), forecasts.repeat(class_count, axis=0)), float
            )
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(
                "the function must take class indices y of shape (n,) and forecasts p "
                f"of shape (n, {class_count}), but it raised: {error}"
            ) from error
    if losses.shape != (forecasts.size,):
        raise ValueError(
            f"the function must return one value per row, got shape {losses.shape} for {forecasts.size} rows"
        )
    _check_finite_losses(losses.reshape(forecast_count, class_count), forecasts)
    return losses.reshape(forecast_count, class_count)


def _check_finite_losses(losses: np.ndarray, forecasts: np.ndarray) -> None:
    if not np.all(is_finite := np.isfinite(losses).all(axis=-1)):
        p = np.array2string(forecasts[~is_finite][0], formatter={"all": "{:.3g}".format}, threshold=10)
        raise ValueError(f"the loss is not a finite number at p={p}")
