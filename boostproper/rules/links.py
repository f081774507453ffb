"""Link functions, which convert between probabilities and margins."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from boostproper import validation
from boostproper.rules.margin_loss import MarginLoss


class Link:
    """Base class of link functions. `link(p)` returns margins, and `link.inverse(margin)` returns probabilities."""

    @property
    def margin_loss(self) -> MarginLoss | None:
        """The margin loss from which this link was derived, or None."""
        return None

    def __call__(self, p: ArrayLike) -> np.ndarray:
        """Convert probabilities to margins.

        Parameters
        ----------
        p : array-like of any shape
            Probabilities in [0, 1].

        Returns
        -------
        ndarray
            Margins, with the shape of `p`.
        """
        array = np.asarray(p, dtype=float)
        log_odds = special.logit(validation.validate_probabilities(array.ravel()))
        return self.from_log_odds(log_odds).reshape(array.shape)[()]

    def inverse(self, margin: ArrayLike) -> np.ndarray:
        """Convert margins to probabilities.

        Parameters
        ----------
        margin : array-like of any shape
            Margins on the scale of this link.

        Returns
        -------
        ndarray
            Probabilities, with the shape of `margin`.
        """
        array = np.asarray(margin, dtype=float)
        with np.errstate(over="ignore"):
            return special.expit(self.to_log_odds(validation.validate_margins(array.ravel()))).reshape(array.shape)[()]

    def from_log_odds(self, log_odds: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def to_log_odds(self, margin: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class LinearLink(Link):
    """The link for which log-odds = `slope` · margin. `logit` has slope 1, and `half_logit` has slope 2.

    Examples
    --------
    >>> half_logit.inverse(half_logit([0.2, 0.9]))
    array([0.2, 0.9])
    """

    name: str
    slope: float

    def from_log_odds(self, log_odds: np.ndarray) -> np.ndarray:
        return log_odds / self.slope

    def to_log_odds(self, margin: np.ndarray) -> np.ndarray:
        return margin * self.slope


logit = LinearLink("logit", 1.0)
half_logit = LinearLink("half_logit", 2.0)


def resolve_training_link(link: str | Link) -> Link:
    """Resolve a link name or object. A link that is numerically linear is returned as a `LinearLink`."""
    link = (
        {named_link.name: named_link for named_link in (logit, half_logit)}.get(link, link)
        if isinstance(link, str)
        else link
    )
    if not isinstance(link, Link):
        raise ValueError(f'link must be "logit", "half_logit" or the link of a rule, got {link!r}')
    return link if isinstance(link, LinearLink) else _to_linear_link(link) or link


@lru_cache(64)
def _to_linear_link(link: Link) -> LinearLink | None:
    log_odds = np.array([0.5, 2.0, 5.0, 10.0])
    slopes = log_odds / link.from_log_odds(log_odds)
    if np.ptp(slopes) > 1e-5 * slopes[0]:
        return None
    slope = float(f"{slopes[0]:.6g}")
    return next(
        (named_link for named_link in (logit, half_logit) if named_link.slope == slope), LinearLink("linear", slope)
    )
