"""The specification of one model in a comparison."""

from typing import Any, NamedTuple

from boostproper.rules.base import Rule
from boostproper.training.config import TrainingOptions

BUILT_IN = "built-in"
PROJECTION = "built-in projection"  # The built-in objective with the booster's own random projection of gradients.
CALIBRATED = " + calibration"


class CandidateModel(NamedTuple):
    """`baseline` names the candidate that this one is compared with. `rule=None` selects the built-in objective.

    Pickles store the fields by position.
    """

    name: str
    baseline: str
    booster: str
    rule: Rule | None
    trees: str
    calibrate: bool
    params: dict[str, Any]
    max_rounds: int
    early_stopping_rounds: int | None
    row_sampling: str | None = None  # The pickles of earlier releases lack this field.

    def make_training_options(self) -> TrainingOptions:
        return TrainingOptions(self.rule or "log", self.trees, calibrate=self.calibrate, row_sampling=self.row_sampling)

    def limit_to_one_round(self) -> CandidateModel:
        return self._replace(max_rounds=1, early_stopping_rounds=None)

    def get_round_params(self) -> dict[str, int | None]:
        return {"n_estimators": self.max_rounds, "early_stopping_rounds": self.early_stopping_rounds}
