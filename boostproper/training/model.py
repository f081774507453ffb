"""A trained model, as the code that edits or continues it sees it."""

from typing import Any, Protocol

import numpy as np

from boostproper.calibration.transform import AffineTransform
from boostproper.distributions.bins import Bins
from boostproper.tasks import Task
from boostproper.tasks.label_encoder import LabelEncoder


class Model[BoosterT](Protocol):
    """A Booster or a fitted estimator, with the trees that its `predict` uses."""

    booster: BoosterT
    estimator: Any  # The scikit-learn estimator, or None.
    task: Task
    label_encoder: LabelEncoder | None
    bins: Bins | None  # Set for a regressor's model.
    is_finalized: bool  # Whether `train` or `finalize` has made its margins log-odds.
    checksums: list[str]  # They identify its training sets.

    @property
    def initial_margin(self) -> np.ndarray:
        """The margins before any tree, of shape (K,). Base margins replace them."""

    @property
    def signature(self) -> dict[str, object]:
        """The properties that models must share to be averaged, by name."""

    def require_probabilities(self) -> None: ...

    def select_features(self, X: Any) -> Any:
        """Return `X` with its columns in the model's order, or unchanged if the booster checks their names itself."""

    def predict_margins(self, X: Any, base_margin: np.ndarray | None = None) -> np.ndarray: ...

    def apply_transform(self, transform: AffineTransform) -> BoosterT:
        """Return a new native Booster with a logistic or softmax objective."""

    def wrap_in_estimator(self, booster: BoosterT) -> Any:
        """Return a copy of the estimator that predicts with `booster`."""
