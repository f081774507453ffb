"""The standalone objective and metric, in XGBoost's calling conventions."""

from typing import Any

from numpy.typing import ArrayLike

from boostproper.cuda.backend import CudaBackend
from boostproper.data.dataset import is_native_dataset, read_labels_and_weights
from boostproper.objectives import callables
from boostproper.rules.links import logit
from boostproper.tasks.targets import count_columns
from boostproper.xgboost.backend import BACKEND
from boostproper.xgboost.config import is_maximized
from boostproper.xgboost.device import select_objective_backend
from boostproper.xgboost.model import IDENTITY_OBJECTIVE, get_initial_params


class Metric(callables.Metric):
    """A scoring rule as an evaluation metric. Lower values are better.

    Pass it as `custom_metric` of `xgboost.train` and `xgboost.cv`, or as `eval_metric` of `XGBClassifier`.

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

    @property
    def __name__(self) -> str:
        name = callables.format_metric_name(self.rule)
        return f"loss_{name}" if is_maximized(name) else name

    def __call__(self, first: Any, second: Any, sample_weight: ArrayLike | None = None) -> Any:
        value = self.value(first, second, sample_weight)
        return (self.__name__, value) if is_native_dataset(second) else value


class Objective(callables.Objective):
    """A scoring rule as a standalone objective, which returns gradients and hessians.

    Pass it as `obj` of `xgboost.train` and `xgboost.cv`, or as `objective` of `XGBClassifier`.

    Parameters
    ----------
    rule : str or Rule, default="log"
        The scoring rule to minimize.
    link : str or Link, default="logit"
        "half_logit" gives AdaBoost's margins, and `rule.link` those of a margin loss.
    normalize : bool, default=True
        Scale the rule so that regularization has the same strength as under log loss.
    scale_pos_weight : float, default=1.0
        Weight of the positive class. XGBoost does not apply its own parameter to a custom objective.
    """

    backend = BACKEND
    metric_type = Metric

    def _select_cuda_backend(self, margin: Any) -> CudaBackend | None:
        return select_objective_backend(margin)

    def params(self, y: Any, sample_weight: ArrayLike | None = None, *, num_class: int | None = None) -> dict[str, Any]:
        """Return the parameters that start the model at the base rate and make `predict` return probabilities.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_classes), or DMatrix
            The training labels.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights. By default, those of the DMatrix.
        num_class : int, optional
            The number of classes. Required if the highest class may be missing from `y`.

        Returns
        -------
        dict
            Parameters for `xgboost.train`. With a link other than the logit, `predict` returns margins, which
            `link.inverse` converts to probabilities.
        """
        if is_native_dataset(y):
            y, dataset_weight = read_labels_and_weights(y)
            sample_weight = dataset_weight if sample_weight is None else sample_weight
        targets = self._read_training_labels(y, sample_weight, num_class)
        task = targets.task
        if self.link == logit:
            return get_initial_params(targets.prior, task, has_label_rows=count_columns(y) > 1)
        initial_margin = float(self.link.from_log_odds(task.to_margins(targets.prior))[0])
        return {"objective": IDENTITY_OBJECTIVE, "base_score": initial_margin, "disable_default_eval_metric": 1}


objective = Objective
metric = Metric
