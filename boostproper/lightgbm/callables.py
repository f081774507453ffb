"""The standalone objective and metric, in LightGBM's calling conventions."""

import traceback
from typing import Any, Self

import lightgbm as lgb
import numpy as np
from numpy.typing import ArrayLike

from boostproper.lightgbm.backend import BACKEND
from boostproper.lightgbm.config import is_distributed
from boostproper.objectives import callables
from boostproper.rules.builtin import Log


class Metric(callables.Metric):
    """A scoring rule as an evaluation metric. Lower values are better.

    Pass it as `feval` of `lightgbm.train` and `lightgbm.cv`, or as `eval_metric` of `LGBMClassifier.fit`.

    Parameters
    ----------
    rule : str or Rule
        The scoring rule.
    on : {"probability", "margin"}
        What the booster passes to it: probabilities with a built-in objective, and margins with a custom one.
    link : str or Link, default="logit"
        The link of the margins.
    start : array-like of shape (n_columns,), optional
        Intercepts to add to the margins before scoring.
    """

    backend = BACKEND

    def __call__(self, first: Any, second: Any, sample_weight: ArrayLike | None = None) -> tuple[str, float, bool]:
        return self.__name__, self.value(first, second, sample_weight), False


class Objective(callables.Objective):
    """A scoring rule as a standalone objective, which returns gradients and hessians.

    Pass it as `params["objective"]` of `lightgbm.train` and `lightgbm.cv`, or as `objective` of `LGBMClassifier`.
    The model starts at margin 0 unless the objective comes from `with_base_rate`, and predicts margins until it is
    passed to `finalize`. `boostproper.lightgbm.train` performs both steps.

    Parameters
    ----------
    rule : str or Rule, default="log"
        The scoring rule to minimize.
    link : str or Link, default="logit"
        "half_logit" gives AdaBoost's margins, and `rule.link` those of a margin loss.
    normalize : bool, default=True
        Scale the rule so that regularization has the same strength as under log loss.
    scale_pos_weight : float, default=1.0
        Weight of the positive class. LightGBM does not apply its own parameter to a custom objective.
    """

    backend = BACKEND
    metric_type = Metric

    def __call__(
        self, first: Any, second: Any, sample_weight: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if hasattr(second, "params") and is_distributed(second.params or {}):
            self._check_distributed_support()
        return super().__call__(first, second, sample_weight)

    def with_base_rate(self, y: Any, sample_weight: ArrayLike | None = None, *, num_class: int | None = None) -> Self:
        """Return a copy that starts training at the weighted base rate of `y`.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_classes), or Dataset
            The training labels.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights. By default, those of the Dataset.
        num_class : int, optional
            The number of classes. Required if the highest class may be missing from `y`.

        Returns
        -------
        Objective
            A copy with the intercepts in `start`. LightGBM cannot store them during training, so the copy's `metric`
            and `finalize` add them.
        """
        if isinstance(y, lgb.Dataset):
            dataset: Any = y if y.label is not None else y.construct()
            y = dataset.label
            sample_weight = dataset.weight if sample_weight is None else sample_weight
        targets = self._read_training_labels(y, sample_weight, num_class)
        return self._replace(start=tuple(self.link.from_log_odds(targets.task.to_margins(targets.prior)).tolist()))

    def __getstate__(self) -> dict[str, Any]:
        # A Dask worker passes only arrays to the objective, and an error there can hang the cluster. So the check runs
        # on the client, when lightgbm.dask pickles the objective.
        callers = {(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None)}
        if ("lightgbm.dask", "fit") in callers:
            self._check_distributed_support()
        return vars(self)

    def _check_distributed_support(self) -> None:
        if self.normalize and self.rule != Log():
            raise ValueError(
                f"with normalize=True, each LightGBM worker would scale {self.rule} to its own base rate: "
                "use boostproper.dask.ProperDaskLGBMClassifier, or normalize=False"
            )


objective = Objective
metric = Metric
