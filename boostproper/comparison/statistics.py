"""Scores held-out forecasts, and tests the differences between models."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boostproper.comparison.significance import PairedTest, compute_null_standard_errors
from boostproper.diagnostics.decomposition import decompose
from boostproper.diagnostics.forecasts import ForecastGroups, ForecastSample
from boostproper.distributions.forecast import Forecast
from boostproper.rules.base import Rule, compute_weighted_mean
from boostproper.rules.builtin import Brier, Log
from boostproper.rules.clipping import clip_probabilities
from boostproper.tasks.label_encoder import LabelEncoder


class HeldOutForecasts(NamedTuple):
    """The forecasts of several models for the same rows. Classes are in the order of `label_encoder`."""

    y: np.ndarray
    probabilities: dict[str, np.ndarray]  # By model name: shape (n,) for two classes, and otherwise (n, K).
    baselines: dict[str, str]  # By model name, the name of its baseline.
    label_encoder: LabelEncoder
    weight: np.ndarray | None
    clusters: np.ndarray  # Rows with the same cluster index are resampled together.
    cluster_description: str
    row_indices: np.ndarray  # Into the caller's data. Repeated cross-validation repeats them.
    fold_indices: np.ndarray | None = None


class ComparisonStatistics:
    """The data of a `Comparison`, which documents the attributes. The reports and plots depend only on this class."""

    by_round: pd.DataFrame | None = None  # Pickles from `compare_forecasts` of release 0.2.0 lack this attribute.
    distributions: dict[str, Forecast] | None = None  # Set only in a comparison of `Forecast` objects.

    def __init__(
        self,
        forecasts: HeldOutForecasts,
        *,
        rule: Rule,
        random_state: Any,
        setup: dict[str, Any],
        costs: pd.DataFrame | None = None,
        by_round: pd.DataFrame | None = None,
    ) -> None:
        self.rule = rule
        self.baselines = forecasts.baselines
        self.sample_weight = forecasts.weight
        self.resampled = forecasts.cluster_description
        self.rows = forecasts.row_indices
        self.folds = forecasts.fold_indices
        self.setup = setup
        self.by_round = by_round
        self.classes, self.y, self.probabilities = _sort_classes(forecasts)

        test = _run_paired_test(forecasts, rule, random_state)
        scores = [self._compute_scores(p) for p in self.probabilities.values()]
        table = pd.DataFrame(scores, pd.Index(list(self.probabilities), name="model"))
        if rule not in (Log(), Brier()):
            table.insert(2, rule.name, test.mean_losses, allow_duplicates=True)
        self._rank_models(table if costs is None else table.join(costs), test)

    def _rank_models(self, table: pd.DataFrame, test: PairedTest) -> None:
        """Set `table` with the differences from the baselines appended, and the results of `test`."""
        names = list(table.index)
        pairs = [(index, names.index(self.baselines[name])) for index, name in enumerate(names)]
        table[["difference", "difference_low", "difference_high"]] = [test.estimate_difference(*pair) for pair in pairs]
        self.table = table

        order = np.argsort(test.mean_losses, kind="stable")
        best = int(np.argmax(test.are_identical[order[0]]))  # The first of several identical models represents them.
        tied = [index for index in order if not (test.is_better[best, index] or test.are_identical[best, index])]
        self.contenders = [names[index] for index in dict.fromkeys([best, *tied])]
        self.winner = names[best] if test.is_better[best].any() and not tied else None
        self.better = [names[model] for model, baseline in pairs if test.is_better[model, baseline]]
        self.worse = [names[model] for model, baseline in pairs if test.is_better[baseline, model]]

    @property
    def summary(self) -> str:
        """The result of the significance test, as text."""
        metric = format_metric_name(self)
        if self.winner:
            lines = [f"{self.winner} wins: its {metric} is lower than every other model's, beyond chance."]
        elif len(self.contenders) == 1:
            lines = ["No winner: the models forecast alike."]
        else:
            best, *tied = self.contenders
            lines = [
                f"No winner: {best} has the lowest {metric}, "
                f"but chance could explain its lead over {format_names(tied)}."
            ]
        for relation, names in (("Better", self.better), ("Worse", self.worse)):
            if names:
                lines.append(f"{relation} than {format_baseline_name(self)}: {format_names(names)}.")
        lines.append(f"Tested at the 5% level, corrected for {len(self.table)} models, resampling {self.resampled}.")
        if note := format_row_sampling_note(self.setup):
            lines.append(note)
        return "\n".join(lines)

    def _compute_scores(self, p: np.ndarray) -> dict[str, float]:
        y = self.y
        weight = self.sample_weight
        decomposition = decompose(y, p, Brier(), weight)
        scores = {
            "log_loss": Log().score(y, clip_probabilities(Log(), p), weight),
            "brier": decomposition.score,
            "miscalibration": decomposition.miscalibration,
            "discrimination": decomposition.discrimination,
        }
        if p.ndim == 1:
            return scores | {"auc": ForecastGroups.from_ties(ForecastSample.from_inputs(y, p, weight)).compute_auc()}
        predicted_class = p.argmax(axis=1)
        accuracy_by_row = y[np.arange(len(y)), predicted_class] if y.ndim == 2 else y == predicted_class
        return scores | {"accuracy": compute_weighted_mean(accuracy_by_row, weight)}


def _sort_classes(forecasts: HeldOutForecasts) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the classes, labels and probabilities. Multiclass columns are sorted by label, as in `predict_proba`."""
    encoder = forecasts.label_encoder
    if len(encoder.labels) <= 2 or forecasts.y.ndim > 1:
        return encoder.labels, forecasts.y, forecasts.probabilities
    y = LabelEncoder(encoder.classes).encode(encoder.labels)[forecasts.y.astype(int)]
    return encoder.classes, y, {name: encoder.to_sorted(p) for name, p in forecasts.probabilities.items()}


def _run_paired_test(forecasts: HeldOutForecasts, rule: Rule, random_state: Any) -> PairedTest:
    y = forecasts.y
    probabilities = [clip_probabilities(rule, p) for p in forecasts.probabilities.values()]
    weight = np.ones(len(y)) if forecasts.weight is None else forecasts.weight / forecasts.weight.max()
    repeats = len(y) / np.count_nonzero(np.bincount(forecasts.row_indices))
    has_hard_labels = np.all(y == y.round())
    min_standard_errors = compute_null_standard_errors(rule, probabilities, weight) * repeats**0.5 * has_hard_labels
    losses = np.array([rule.loss(y, p) for p in probabilities])
    return PairedTest(losses, weight, forecasts.clusters, forecasts.fold_indices, min_standard_errors, random_state)


def format_metric_name(result: ComparisonStatistics) -> str:
    if result.distributions:
        return "CRPS"
    return {"log": "log loss", "brier": "Brier score"}.get(result.rule.name, f"{result.rule.name} loss")


def format_baseline_name(result: ComparisonStatistics) -> str:
    baselines = set(result.baselines.values())
    return baselines.pop() if len(baselines) == 1 else "the same booster's built-in"


def format_row_sampling_note(setup: dict[str, Any]) -> str | None:
    """Return a note if `row_sampling` was requested, but some folds have too few training rows for it."""
    row_sampling = setup.get("row_sampling")
    if not row_sampling or not row_sampling["unsampled_fold_count"]:
        return None
    unsampled_count, fold_count = row_sampling["unsampled_fold_count"], len(setup["folds"])
    scope = "" if unsampled_count == fold_count else f" in {unsampled_count} of {fold_count} folds"
    smallest_size = min(fold["train"] for fold in setup["folds"])
    return (
        f"Row sampling had no effect{scope}: it needs {row_sampling['min_row_count']:,} training rows, "
        f"and the smallest fold has {smallest_size:,}."
    )


def format_names(names: list[str], max_count: int = 4) -> str:
    items = names if len(names) <= max_count else [*names[: max_count - 1], f"{len(names) - max_count + 1} others"]
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
