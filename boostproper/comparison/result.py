"""The `Comparison` result class, and `compare_forecasts`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.atomic_write import write_atomically
from boostproper.comparison import report
from boostproper.comparison.distributions import score_distributions
from boostproper.comparison.inputs import MAX_MODELS
from boostproper.comparison.refitting import Refitter
from boostproper.comparison.setup import describe_environment
from boostproper.comparison.statistics import ComparisonStatistics, HeldOutForecasts
from boostproper.data.splitting import encode_groups
from boostproper.diagnostics.distributions import DistributionSample
from boostproper.distributions.forecast import Forecast
from boostproper.rules import registry
from boostproper.rules.base import Rule
from boostproper.tasks.label_encoder import encode_forecast_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison(ComparisonStatistics):
    """The result of `compare` or `compare_forecasts`.

    Attributes
    ----------
    table : DataFrame
        One row per model. `difference` is its mean loss under `rule` minus its baseline's, with a 95% confidence
        interval from `difference_low` to `difference_high`.
    winner : str or None
        The model that is significantly better than every other one.
    contenders : list of str
        The best model, followed by those that are not significantly worse than it.
    better, worse : list of str
        The models that are significantly better, or worse, than their baseline.
    classes : ndarray of shape (n_classes,)
        The labels of the forecasts' columns. Two-class forecasts are for `classes[1]`.
    probabilities : dict of str to ndarray of shape (n_forecasts,) or (n_forecasts, n_classes)
        Each model's held-out forecasts.
    rows, folds : ndarray of shape (n_forecasts,)
        The row index and the fold index of each forecast. `folds` is None after `compare_forecasts`.
    by_round : DataFrame or None
        After `compare`, the validation log loss and the temperature, indexed by model, fold and round.
    setup : dict
        The features, folds, parameters, seed and package versions.
    """

    refit: Refitter | None = None  # Pickles from `compare_forecasts` of release 0.2.0 lack this attribute.

    def __init__(
        self,
        forecasts: HeldOutForecasts,
        *,
        rule: Rule,
        random_state: Any,
        setup: dict[str, Any],
        costs: pd.DataFrame | None = None,
        by_round: pd.DataFrame | None = None,
        refit: Refitter | None = None,
    ) -> None:
        super().__init__(forecasts, rule=rule, random_state=random_state, setup=setup, costs=costs, by_round=by_round)
        self.refit = refit

    def model(self, name: str | None = None, **params: Any) -> Any:
        """Cross-fit one of the compared models on all rows.

        Parameters
        ----------
        name : str, optional
            An index label of `table`. The default is the best model.
        **params
            Overrides of the classifier's parameters, such as `ensemble=False`.

        Returns
        -------
        ProperXGBClassifier or ProperLGBMClassifier
            A fitted classifier that accepts features in the same format as `compare` did.
        """
        if self.refit is None:
            raise ValueError("model() requires a result of compare: that of compare_forecasts has no training data")
        return self.refit(self.contenders[0] if name is None else name, params)

    def plot(self) -> Figure:
        """Return a figure of reliability, decision cost, the Brier decomposition and the curves by round."""
        from boostproper.comparison.figures import make_summary_figure

        return make_summary_figure(self)

    def plot_rounds(self) -> Figure:
        """Return a figure of each model's validation log loss and temperature by round."""
        from boostproper.comparison.figures import make_rounds_figure

        if self.by_round is None:
            raise ValueError("plot_rounds() requires a result of compare: that of compare_forecasts has no by_round")
        return make_rounds_figure(self)

    def to_html(self, path: str | os.PathLike[str] | None = None, title: str = "Comparison of forecasts") -> str | None:
        """Render the comparison as a self-contained HTML page.

        Parameters
        ----------
        path : str or path-like, optional
            The file to write.
        title : str
            The title and heading of the page.

        Returns
        -------
        str or None
            The HTML if `path` is None.
        """
        html = report.render_html(self, title)
        if path is None:
            return html
        write_atomically(path, html.encode())
        return None

    def __repr__(self) -> str:
        return report.render_text(self)


class DistributionComparison(Comparison):
    """The result of `compare_forecasts` for `Forecast` objects. It has no `rule`, `classes` or `probabilities`.

    Attributes
    ----------
    table : DataFrame
        One row per model, with its mean `crps`, its mean `residual`, the `coverage` of its central 90% intervals as in
        `calibration_table`, and the `difference` in CRPS from the baseline with its 95% confidence interval.
    distributions : dict of str to Forecast
        Each model's forecasts.
    """

    def __init__(
        self,
        samples: dict[str, DistributionSample],
        baseline: str,
        groups: ArrayLike | None,
        random_state: Any,
        setup: dict[str, Any],
    ) -> None:
        self.y, self.sample_weight = samples[baseline].y.copy(), samples[baseline].weight.copy()
        self.distributions = {name: sample.forecast for name, sample in samples.items()}
        self.baselines = dict.fromkeys(samples, baseline)
        self.rows, self.folds = np.arange(len(self.y)), None
        self.setup = setup
        clusters, self.resampled = _encode_clusters(groups, len(self.y))
        table, test = score_distributions(list(samples.values()), clusters, random_state)
        self._rank_models(table.set_axis(pd.Index(list(samples), name="model")), test)

    def plot(self) -> Figure:
        """Return a figure with each model's PIT histogram."""
        from boostproper.comparison.figures import make_pit_figure

        return make_pit_figure(self)


def compare_forecasts(
    y: ArrayLike,
    forecasts: Mapping[Any, ArrayLike | Forecast],
    baseline: Any = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    pos_label: Any = None,
    select_by: registry.RuleLike | None = None,
    random_state: Any = 0,
) -> Comparison:
    """Score existing held-out forecasts, and test their differences.

    Parameters
    ----------
    y : array-like of shape (n_rows,) or (n_rows, n_classes)
        Class labels or probabilities. With `Forecast` objects, the target values.
    forecasts : mapping of name to array-like of shape (n_rows,) or (n_rows, n_classes), or to Forecast
        Each model's probabilities, with columns sorted by label as in `predict_proba`, or each model's `Forecast`.
        Their bins may differ.
    baseline : key of `forecasts`, optional
        The model that the differences refer to. The default is the first one.
    sample_weight : array-like of shape (n_rows,), optional
    groups : array-like of shape (n_rows,), optional
        Rows of the same group, such as a customer or a month, are resampled together.
    pos_label : label, optional
        The class that one-dimensional forecasts refer to.
    select_by : str or Rule, optional
        The rule that determines the differences and the winner. The default is "log" for class probabilities.
        `Forecast` objects support only "crps".
    random_state : int, Generator or None
        Seeds the significance test.

    Returns
    -------
    Comparison
        A result without `by_round`, and without training data for `model`. For `Forecast` objects, it is a
        `DistributionComparison`.
    """
    by_description = {f"forecasts {name!r}": p for name, p in forecasts.items()}
    validation.check_consistent_index(labels=y, weights=sample_weight, groups=groups, **by_description)
    by_name = {str(name): p for name, p in forecasts.items()}
    if not 2 <= len(by_name) <= MAX_MODELS or len(by_name) != len(forecasts.keys()):
        raise ValueError(f"forecasts must have from 2 to {MAX_MODELS} distinct names, got {len(by_name)}")
    baseline = next(iter(by_name)) if baseline is None else str(baseline)
    if baseline not in by_name:
        raise ValueError(f"the baseline {baseline!r} is not among the forecasts {list(by_name)}")
    setup = {"weighted": sample_weight is not None, "select_by": "crps"} | describe_environment(random_state)

    if distributions := {name: p for name, p in by_name.items() if isinstance(p, Forecast)}:
        if other_names := [name for name in by_name if name not in distributions]:
            raise ValueError(
                "forecasts must be all Forecast objects or all class probabilities, "
                f"got a Forecast for {list(distributions)} but not for {other_names}"
            )
        if pos_label is not None:
            raise ValueError(f"pos_label does not apply to Forecast objects, which have no classes, got {pos_label!r}")
        if select_by not in (None, "crps"):
            raise ValueError(f"select_by must be 'crps' for Forecast objects, whose bins may differ, got {select_by!r}")
        samples = {
            name: DistributionSample.from_inputs(y, forecast, sample_weight, f"the Forecast {name!r}")
            for name, forecast in distributions.items()
        }
        return DistributionComparison(samples, baseline, groups, random_state, setup)

    probabilities = {name: _copy_probabilities(p, f"the forecasts {name!r}") for name, p in by_name.items()}
    if len(class_counts := {validation.count_classes(p) for p in probabilities.values()}) > 1:
        raise ValueError(f"the forecasts have different numbers of classes: {sorted(class_counts)}")

    raw_labels = np.asarray(y)
    is_numeric_binary = class_counts == {2} and raw_labels.dtype.kind in "if"
    if pos_label is None and is_numeric_binary and np.any((raw_labels < 0) | (raw_labels > 1)):
        pos_label = raw_labels.max()  # Numeric labels are ordered, so the larger one is positive.
    rule = registry.rule("log" if select_by is None else select_by)
    label_encoder, labels = encode_forecast_labels(y, min(probabilities.values(), key=np.ndim), [rule], pos_label)
    validation.check_consistent_length(labels=labels, **{f"in {name!r}": p for name, p in probabilities.items()})
    probabilities = {name: label_encoder.from_sorted(p) for name, p in probabilities.items()}
    row_count = len(labels)
    clusters, cluster_description = _encode_clusters(groups, row_count)
    held_out = HeldOutForecasts(
        y=labels.copy(),
        probabilities={name: p[:, 1] if p.shape[1:] == (2,) else p for name, p in probabilities.items()},
        baselines=dict.fromkeys(probabilities, baseline),
        label_encoder=label_encoder,
        weight=validation.validate_weights(sample_weight, row_count),
        clusters=clusters,
        cluster_description=cluster_description,
        row_indices=np.arange(row_count),
    )
    return Comparison(held_out, rule=rule, random_state=random_state, setup=setup | {"select_by": rule.name})


def _encode_clusters(groups: ArrayLike | None, row_count: int) -> tuple[np.ndarray, str]:
    """Return each row's cluster index, and the description of the clusters."""
    return (np.arange(row_count), "rows") if groups is None else (encode_groups(groups, row_count), "groups")


def _copy_probabilities(p: ArrayLike, description: str) -> np.ndarray:
    """Validate and copy `p`. The copy keeps its float dtype, which determines how values of 0 and 1 are clipped."""
    dtype = np.asarray(p).dtype
    return np.array(validation.validate_probabilities(p, description), dtype if dtype.kind == "f" else float, ndmin=1)
