"""Shared trees against the other ways to fit many classes or labels."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xgboost as xgb
from matplotlib.figure import Figure
from scipy.special import expit, softmax

import boostproper as bp
from bench.candidates import TIMEOUT_MARK, TIMEOUT_NOTE, Candidate, FittedModel, get_projection_params
from bench.data import ORDERED_DATASETS, Samples, create_native_dataset, get_builtin_params, load_datasets
from bench.options import Options
from bench.tables import Records, Table, compute_geometric_mean, format_cell, pivot
from bench.timing import IterationTimer

MAX_ROWS = 20_000
MAX_ROUNDS = 3000
PREDICTION_ROWS = 1000
CHECKPOINTS = np.unique(np.round(1.04 ** np.arange(206)).astype(int))  # Round counts, up to MAX_ROUNDS.
TOLERANCE = 1.005  # A loss within this factor of the baseline's final loss counts as reaching it.
PROJECTED_OUTPUT_COUNTS = (1, 2, 3)
PLOTTED_DATASETS = ("letter", "destination", "clarity")

XGBOOST = "XGBoost"
LIGHTGBM = "LightGBM, `lambda_l2=1`"
PROJECTION = "XGBoost, its own projection"
CATBOOST = "CatBoost"
CANDIDATES = {
    XGBOOST: Candidate("xgboost"),
    "XGBoost, shared trees": Candidate("xgboost", trees="shared"),
    "XGBoost, ordered trees": Candidate("xgboost", trees="ordered"),
    "XGBoost, vector leaves": Candidate("xgboost", {"multi_strategy": "multi_output_tree"}),
    "XGBoost, 2× rate": Candidate("xgboost", {"learning_rate": 0.6}),
    LIGHTGBM: Candidate("lightgbm", {"lambda_l2": 1}),
    "LightGBM, shared trees": Candidate("lightgbm", trees="shared"),
    "LightGBM, ordered trees": Candidate("lightgbm", trees="ordered"),
    "LightGBM, a tree per label": Candidate("lightgbm", trees="per_class"),
    "LightGBM, `lambda_l2=1`, 2× rate": Candidate("lightgbm", {"lambda_l2": 1, "learning_rate": 0.2}),
    CATBOOST: Candidate("catboost"),
}
LINE_STYLES = {
    XGBOOST: ("#0072b2", "--"),
    "XGBoost, shared trees": ("#0072b2", "-"),
    PROJECTION: ("#cc79a7", "-."),
    "XGBoost, vector leaves": ("#56b4e9", ":"),
    LIGHTGBM: ("#d55e00", "--"),
    "LightGBM, shared trees": ("#d55e00", "-"),
    "LightGBM, ordered trees": ("#009e73", "-"),
    CATBOOST: ("0.35", ":"),
}


class FitResult(NamedTuple):
    """The arrays have a value per checkpoint, and repeat their last value after early stopping."""

    test_loss: np.ndarray
    valid_loss: np.ndarray
    seconds: np.ndarray
    round_count: float
    rps: float
    size: float
    prediction_seconds: float
    has_timed_out: float


def select_candidates(name: str, samples: Samples) -> dict[str | int, Candidate]:
    """The keys are model names, and output counts for XGBoost's projection."""

    def is_applicable(candidate: Candidate) -> bool:
        if candidate.library == "lightgbm" and candidate.trees in (None, "per_class"):
            # LightGBM has no built-in multi-label objective.
            return (samples.kind == "multi-label") == (candidate.trees == "per_class")
        return candidate.trees != "ordered" or name in ORDERED_DATASETS

    projections = {
        count: Candidate("xgboost", get_projection_params(count, samples.class_count))
        for count in PROJECTED_OUTPUT_COUNTS
        if count < samples.class_count
    }
    return {model: candidate for model, candidate in CANDIDATES.items() if is_applicable(candidate)} | projections


def compute_loss_curve(model: FittedModel, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Returns the log loss at each checkpoint, and the probabilities of the whole model."""
    losses = []
    for margin in model.iterate_margins(samples.X, np.unique(CHECKPOINTS.clip(max=model.get_round_count()))):
        p = softmax(margin, axis=1) if samples.y.ndim == 1 else expit(margin)
        likelihood = p[np.arange(len(p)), samples.y] if samples.y.ndim == 1 else np.where(samples.y, p, 1 - p)
        losses.append(-np.log(likelihood.clip(1e-15)).mean())
    return np.pad(losses, (0, len(CHECKPOINTS) - len(losses)), "edge"), p


def run_candidate(candidate: Candidate, samples: Samples, seed: int, options: Options) -> FitResult:
    train, valid, test = samples.split_train_valid_test(seed)
    if candidate.trees or candidate.library == "catboost":
        candidate.fit(train, valid, IterationTimer(), 1)  # Keeps compilation and imports out of the timed fit.
    timer = IterationTimer()
    model = candidate.fit(train, valid, timer, options.limit(MAX_ROUNDS, 3))
    timer.stop()

    test_loss, p = compute_loss_curve(model, test)
    is_used_for_selection = candidate == CANDIDATES[XGBOOST] or "multi_projection_ratio" in candidate.params
    return FitResult(
        test_loss,
        compute_loss_curve(model, valid)[0] if is_used_for_selection else np.full(len(CHECKPOINTS), np.nan),
        timer.estimate_seconds(CHECKPOINTS, model.get_round_count()),
        model.get_round_count(),
        bp.RankedProbability().score(test.y, p) if test.y.ndim == 1 else np.nan,
        model.get_size(),
        options.time_function(partial(model.predict_probabilities, test.X[:PREDICTION_ROWS]), 0.1),
        model.has_timed_out,
    )


def average_results(results: list[FitResult]) -> FitResult:
    return FitResult(*(np.mean(values, axis=0) for values in zip(*results, strict=True)))


def find_seconds_to_loss(loss: np.ndarray, seconds: np.ndarray, target_loss: float) -> float:
    return float(seconds[np.argmax(loss <= target_loss)]) if loss.min() <= target_loss else np.inf


def select_output_count(projections: Mapping[int, FitResult], baseline: FitResult) -> int:
    """Returns the output count that first reaches the baseline's validation loss or, if none does, ends lowest."""

    def get_rank(count: int) -> tuple[float, float]:
        loss = projections[count].valid_loss
        return find_seconds_to_loss(loss, projections[count].seconds, TOLERANCE * baseline.valid_loss[-1]), loss[-1]

    return min(projections, key=get_rank)


def compute_ratios(result: FitResult, baseline: FitResult) -> dict[str, float]:
    target_loss = TOLERANCE * baseline.test_loss[-1]
    seconds, baseline_seconds = (find_seconds_to_loss(r.test_loss, r.seconds, target_loss) for r in (result, baseline))
    return {
        "loss_ratio": result.test_loss[-1] / baseline.test_loss[-1],
        "rps_ratio": result.rps / baseline.rps,
        "time_ratio": seconds / baseline_seconds,
        "fit_time_ratio": result.seconds[-1] / baseline.seconds[-1],
        "size_ratio": result.size / baseline.size,
        "prediction_ratio": result.prediction_seconds / baseline.prediction_seconds,
    }


def load_many_class_datasets(options: Options) -> dict[str, Samples]:
    """Numeric tables become arrays, since converting a wide DataFrame would dominate the prediction times."""
    datasets = {}
    for name, samples in load_datasets(options, "multiclass", "multi-label"):
        X, y = samples.subsample(MAX_ROWS)
        datasets[name] = Samples(X if (X.dtypes == "category").any() else X.to_numpy(np.float32), y)
    return dict(sorted(datasets.items(), key=lambda item: (item[1].y.ndim, item[1].class_count)))


def measure_shared_trees(options: Options) -> Records:
    """Test log loss against training time, as ratios to a built-in objective, with one thread a fit.

    Datasets are subsampled to 20,000 rows. Curves are means over three splits of those under 10,000 rows, and over two
    of the others. CatBoost runs on the first split only, against the baseline on that split, and has a timeout of 15 s.
    XGBoost's projection runs with 1, 2 and 3 outputs, and the record is that of the count which first reaches the
    built-in's validation loss. The baseline of LightGBM's multiclass models has `lambda_l2=1`, its better setting, and
    that of all others is XGBoost. Times include binning and finalizing the model, but not compilation.
    Prediction is timed on at most 1,000 rows.
    """
    for name, samples in load_many_class_datasets(options).items():
        candidates = select_candidates(name, samples)
        split_count = options.limit(3 if len(samples.y) < 10_000 else 2, 1)
        keys = [key for key in candidates if key != CATBOOST]
        schedule = [(key, seed) for seed in range(split_count) for key in keys[:: -1 if seed % 2 == 0 else 1]]
        results = options.run_jobs(
            {
                (key, seed): partial(run_candidate, candidates[key], samples, seed, options)
                for key, seed in [(CATBOOST, 0), *schedule]
            }
        )
        means = {key: average_results([results[key, seed] for seed in range(split_count)]) for key in keys}
        projections = {key: means.pop(key) for key in keys if isinstance(key, int)}
        output_count = select_output_count(projections, means[XGBOOST])
        means |= {PROJECTION: projections[output_count], CATBOOST: results[CATBOOST, 0]}
        for model, result in means.items():
            baseline = LIGHTGBM if model.startswith("LightGBM") and samples.kind == "multiclass" else XGBOOST
            record: dict[str, Any] = {
                "dataset": name,
                "kind": samples.kind,
                "class_count": samples.class_count,
                "model": model,
                "baseline": baseline,
                **compute_ratios(result, results[baseline, 0] if model == CATBOOST else means[baseline]),
                "round_count": result.round_count,
                "log_loss": result.test_loss[-1],
                "seconds": result.seconds[-1],
                "has_timed_out": bool(result.has_timed_out),
                "projected_output_count": output_count if model == PROJECTION else None,
            }
            if name in PLOTTED_DATASETS and model in LINE_STYLES:
                point_count = np.searchsorted(result.seconds, result.seconds[-1]) + 1
                record["curve"] = [result.seconds[:point_count].tolist(), result.test_loss[:point_count].tolist()]
            yield record


def summarize_shared_trees(records: pd.DataFrame) -> list[Table]:
    def format_result(record: Any) -> str:
        if record.has_timed_out and np.isinf(record.time_ratio):
            return f"{record.loss_ratio:.2f}{TIMEOUT_MARK}"  # It might still have reached the loss.
        text = f"{record.loss_ratio:.2f}, {format_cell(record.time_ratio)}"
        if record.model == PROJECTION:
            return f"{text} ({record.projected_output_count:.0f}/{record.class_count})"
        return text + TIMEOUT_MARK * record.has_timed_out

    records = records.assign(
        text=list(map(format_result, records.itertuples())),
        K=_format_class_counts(records),
    )
    models = ["XGBoost, shared trees", "LightGBM, shared trees", PROJECTION, "XGBoost, vector leaves", CATBOOST]
    caption = (
        "Final test log loss, and time to within 0.5% of the built-in's, both over the built-in's. The projection's "
        f"best `multi_projection_ratio` is in parentheses, and {TIMEOUT_NOTE}"
    )
    tables = [Table(caption, pivot(records, ["dataset", "K"], "model", "text")[models])]

    is_ordered = records["model"].str.endswith("ordered trees")
    is_averaged = ~is_ordered & ~records["has_timed_out"] & (records["model"] != records["baseline"])
    for kind, members in records[is_averaged].groupby("kind", sort=False):
        dataset_count = members["dataset"].nunique()
        rows = {model: _average_ratios(group, dataset_count) for model, group in members.groupby("model", sort=False)}
        order = sorted(
            rows, key=lambda model: (not model.startswith(XGBOOST), model == CATBOOST, "shared" not in model)
        )
        caption = (
            f"Geometric means over {dataset_count} {kind} datasets. A mean is over fewer where a model timed out or "
            "never reached the loss"
        )
        tables.append(Table(caption, pd.DataFrame(rows).T.loc[order].rename_axis("model")))
    if is_ordered.any():
        cells = records[is_ordered].set_index(["dataset", "model"])[["loss_ratio", "rps_ratio", "time_ratio"]]
        tables.append(Table("Ordered trees, over the built-in", cells.set_axis(["loss", "RPS", "time"], axis=1)))
    return tables


def _format_class_counts(records: pd.DataFrame) -> pd.Series:
    return records["class_count"].astype(str) + records["kind"].map({"multiclass": "", "multi-label": " labels"})


def _average_ratios(records: pd.DataFrame, dataset_count: int) -> dict[str, str]:
    columns = {
        "loss": "loss_ratio",
        "time to the loss": "time_ratio",
        "whole fit": "fit_time_ratio",
        "model size": "size_ratio",
        "prediction time": "prediction_ratio",
    }
    means = {}
    for title, column in columns.items():
        ratios = records[column][np.isfinite(records[column])]
        suffix = f" on {len(ratios)}" if len(ratios) < dataset_count else ""
        means[title] = format_cell(compute_geometric_mean(ratios)) + suffix if len(ratios) else "never"
    return means


def plot_curves(records: pd.DataFrame) -> Figure:
    """Draws test log loss against time for the records that have a curve."""
    datasets = records.dropna(subset="curve").groupby(["dataset", "class_count"], sort=False)
    figure = Figure(figsize=(10.5, 4.2), layout="constrained")
    lines = {}
    for ax, ((name, class_count), members) in zip(
        figure.subplots(1, len(datasets), squeeze=False).flat, datasets, strict=True
    ):
        curves = {record.model: np.array(record.curve) for record in members.itertuples()}
        for model, (seconds, loss) in curves.items():
            color, dashes = LINE_STYLES[model]
            style = {"color": color, "linestyle": dashes, "linewidth": 2.2 if dashes == "-" else 1.4}
            (lines[model],) = ax.plot(seconds, loss, marker="o", markersize=4, markevery=[-1], **style)
        best_loss = members["log_loss"].min()
        baseline_loss = curves[XGBOOST][1, -1]
        top = max(baseline_loss + 3 * (baseline_loss - best_loss), 1.25 * baseline_loss)
        left = min(find_seconds_to_loss(loss, seconds, top) for seconds, loss in curves.values()) / 1.5
        ax.set(xscale="log", xlim=(left, None), ylim=(best_loss - 0.06 * (top - best_loss), top))
        ax.set_xlabel("Seconds, on one thread")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
        ax.set_title(f"{name}, {class_count} classes", loc="left")
        ratio = f"projection: {members['projected_output_count'].max():.0f}/{class_count}"
        ax.set_title(ratio, loc="right", fontsize="small", color=LINE_STYLES[PROJECTION][0])
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Test log loss")
    labels = {model: model.replace("`", "") for model in LINE_STYLES if model in lines}
    labels[CATBOOST] += ", until its timeout" * bool(records.loc[records["curve"].notna(), "has_timed_out"].any())
    handles = [lines[model] for model in labels]
    figure.legend(handles, labels.values(), loc="outside lower center", ncols=4, frameon=False, handlelength=3)
    return figure


def time_rounds(samples: Samples, options: Options) -> dict[str, float]:
    train, valid, _ = samples.split_train_valid_test(0)
    params = get_builtin_params("xgboost", samples, 1)
    round_count = options.limit(100, 3)
    datasets = [create_native_dataset("xgboost", part) for part in (train, valid)]

    def fit(train_function: Any, fit_params: dict[str, Any], **arguments: Any) -> None:
        # Shared trees copy a dataset that has a label matrix, and bin the copy. So both sides bin in that case.
        dataset = create_native_dataset("xgboost", train) if samples.kind == "multi-label" else datasets[0]
        evals = [(datasets[1], "valid")]
        train_function(fit_params, dataset, round_count, evals=evals, verbose_eval=False, **arguments)

    fits = {
        "shared": partial(fit, bp.xgboost.train, params, trees="shared"),
        "projection": partial(fit, xgb.train, params | get_projection_params(1, samples.class_count)),
    }
    timer = options.time_functions(fits, 3, 2)
    milliseconds = {f"{name}_milliseconds": 1000 * timer.get_seconds(name) / round_count for name in fits}
    return milliseconds | {"ratio": timer.get_ratio("shared", "projection")}


def measure_projection(options: Options) -> Records:
    """A round of shared trees in XGBoost over a round of XGBoost's own projection onto one output, on one thread.

    A round is a hundredth of a whole `train` of 100 rounds with a validation metric, so it includes finalizing the
    model. Binning is timed on multi-label datasets only. Datasets are subsampled to 20,000 rows.
    """
    for name, samples in load_many_class_datasets(options).items():
        description = {"dataset": name, "kind": samples.kind, "class_count": samples.class_count}
        yield description | {"row_count": len(samples.y)} | time_rounds(samples, options)


def summarize_projection(records: pd.DataFrame) -> list[Table]:
    cells = pd.DataFrame(
        {
            "dataset": records["dataset"],
            "K": _format_class_counts(records),
            "shared trees, ms": records["shared_milliseconds"],
            "projection, ms": records["projection_milliseconds"],
            "ratio": records["ratio"],
        }
    ).set_index("dataset")
    cells.loc["geometric mean", "ratio"] = compute_geometric_mean(records["ratio"])
    return [Table("A round of shared trees in XGBoost, and one of its own projection onto one output", cells)]
