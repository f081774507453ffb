"""`xgboost.train` and `xgboost.cv` under a proper rule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import xgboost as xgb
from xgboost.callback import EarlyStopping, EvaluationMonitor, TrainingCallback

from boostproper.data.dataset import read_labels_and_weights
from boostproper.data.provenance import RECORDED_ROW_COUNT, contains_training_rows, record_training_rows
from boostproper.optional_imports import require_extra
from boostproper.rules.registry import RuleLike
from boostproper.tasks.targets import count_columns
from boostproper.training.config import TrainingOptions
from boostproper.training.datasets import NotHeldOutError, weight_training_targets
from boostproper.training.factory import LoadedData, load_training_data
from boostproper.training.folds import TrainingData, wrap_native_datasets
from boostproper.training.session import TrainingResult
from boostproper.xgboost.callbacks import CvAdapter, TrainAdapter
from boostproper.xgboost.config import XGBoostConfig, load_initial_model, resolve_config
from boostproper.xgboost.device import open_device_processor
from boostproper.xgboost.provenance import has_overlapping_rows, sample_matrix
from boostproper.xgboost.row_sampling import check_matrix_support
from boostproper.xgboost.single_output import convert_for_single_output
from boostproper.xgboost.stopping import StoppingRounds, resolve_direction


def train(
    params: Any,
    dtrain: xgb.DMatrix,
    num_boost_round: int = 10,
    *,
    rule: RuleLike = "log",
    trees: str = "per_class",
    row_sampling: str | None = None,
    stop_on: Any = None,
    calibrate: bool = False,
    evals: Sequence[tuple[xgb.DMatrix, str]] | None = None,
    obj: None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Any = None,
) -> xgb.Booster:
    """Train a model as `xgboost.train` does, but under a proper scoring rule.

    The parameters that are not listed here are those of `xgboost.train`.

    Parameters
    ----------
    params : dict or list of pairs
        Booster parameters. Leave out `objective`, and set `num_class` for more than two classes.
    dtrain : xgboost.DMatrix
        n rows, with labels of shape (n,), or (n, K) for class probabilities or multi-label targets.
    rule : str or Rule
        The scoring rule to train on.
    trees : {"per_class", "shared", "ordered"}
        "shared" grows one tree a round for all classes, and "ordered" does so for ordered classes.
    row_sampling : {None, "importance"}
        With "importance", the splits are found on a sample of the rows, and the leaves are fitted to all of them.
    stop_on : str, Rule or callable, optional
        The metric that early stopping monitors on the last of `evals`. The default is log loss.
    calibrate : bool
        Whether to fold in a temperature that is fitted on the last of `evals`.
    custom_metric : callable, optional
        It receives probabilities, of shape (n,) or (n, K), and the DMatrix.

    Returns
    -------
    xgboost.Booster
        A native model whose `predict` gives probabilities. After early stopping, it ends at the best round.
    """
    evals = list(evals or [])
    options = TrainingOptions(rule, trees, stop_on, calibrate, custom_metric, row_sampling=row_sampling)
    config = _resolve_config(params, dtrain, obj, options, xgb_model)
    _check_matrices(*(matrix for matrix, _ in evals))
    if config.samples_rows:
        check_matrix_support([dtrain, *(matrix for matrix, _ in evals)])
    earlier_checksums = config.initial_model.checksums if config.initial_model else []
    if calibrate and evals:
        last = evals[-1][0]
        if has_overlapping_rows(dtrain, last) or contains_training_rows(
            earlier_checksums, partial(sample_matrix, last)
        ):
            raise NotHeldOutError
    return run_training(
        config,
        wrap_native_datasets(dtrain, evals),
        num_boost_round,
        callbacks=callbacks,
        maximize=maximize,
        early_stopping_rounds=early_stopping_rounds,
        evals_result=evals_result,
        verbose_eval=verbose_eval,
        checksums=record_training_rows(sample_matrix(dtrain, RECORDED_ROW_COUNT), earlier_checksums),
    ).booster


def run_training(
    config: XGBoostConfig,
    data: TrainingData[xgb.DMatrix],
    round_count: int,
    *,
    callbacks: Sequence[TrainingCallback] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = False,
    checksums: list[str] | None = None,
) -> TrainingResult[xgb.Booster]:
    """Run a session inside `xgboost.train`. `train`, the estimators and the comparisons all end here."""
    config = replace(config, uses_booster_metrics=False) if data.plan else config
    if config.samples_rows:
        config = config.for_shape(data.row_count, data.train.native.num_col())
    with _load_data(config, data) as loaded, ExitStack() as stack:
        if loaded.calibration_set not in (None, *(entry.dataset for entry in loaded.data.evals[-1:])):
            raise NotHeldOutError  # Early stopping would monitor the training rows.
        adapter = TrainAdapter(config, loaded, callbacks, maximize, checksums)
        adapter.processor = stack.enter_context(open_device_processor(config, data.row_count, loaded.data.all_datasets))
        if config.calibrate and early_stopping_rounds:
            early_stopping_rounds = StoppingRounds(early_stopping_rounds, adapter.is_underfit)
        booster = xgb.train(
            _get_native_params(config, loaded),
            loaded.data.train.native,
            round_count,
            evals=loaded.data.native_evals,
            maximize=resolve_direction(adapter.config.metrics, None, maximize),
            early_stopping_rounds=early_stopping_rounds,
            evals_result=evals_result,
            verbose_eval=verbose_eval,
            xgb_model=config.get_initial_booster(),
            **adapter.get_train_arguments(),
        )
    return TrainingResult(booster, adapter.out_of_fold_probabilities)


def cv(
    params: Any,
    dtrain: xgb.DMatrix,
    num_boost_round: int = 10,
    *,
    rule: RuleLike = "log",
    trees: str = "per_class",
    row_sampling: str | None = None,
    stop_on: Any = None,
    metrics: Any = (),
    obj: None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[..., Any] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Any = None,
    **fold_options: Any,
) -> Any:
    """Cross-validate as `xgboost.cv` does, but under a proper scoring rule. Each fold starts at its own base rate.

    The parameters that are not listed here are those of `xgboost.cv`.

    Parameters
    ----------
    params, dtrain, rule, trees, row_sampling, stop_on, custom_metric
        As in `train`.
    **fold_options
        `nfold`, `stratified`, `folds`, `seed` and `shuffle`, as in `xgboost.cv`.

    Returns
    -------
    pandas.DataFrame or dict of lists
        One row per round, up to the best. The columns are "train-METRIC-mean", "test-METRIC-std" and so on.
    """
    options = TrainingOptions(rule, trees, stop_on, metric_functions=custom_metric, row_sampling=row_sampling)
    config = _resolve_config(params, dtrain, obj, options, metrics=metrics)
    shape = dtrain.num_row(), dtrain.num_col()
    config = config.for_shape(*shape)
    callbacks = list(callbacks or [])
    if verbose_eval:
        callbacks.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
    if early_stopping_rounds:
        callbacks.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    adapter = CvAdapter(config, callbacks)
    config.backend.create_targets(*read_labels_and_weights(dtrain), config.task)  # So that errors name the right row.

    def prepare_fold(fold_train: xgb.DMatrix, fold_test: xgb.DMatrix, _: object) -> tuple[Any, ...]:
        fold_config = config
        if fpreproc is not None:
            fold_train, fold_test, fold_params = fpreproc(fold_train, fold_test, dict(params))
            tree_options = TrainingOptions(rule, trees, row_sampling=row_sampling)
            fold_config = _resolve_config(fold_params, fold_train, None, tree_options).for_shape(*shape)
            _check_matrices(fold_test)
        data = wrap_native_datasets(fold_train, [(fold_train, "train"), (fold_test, "test")])
        loaded = stack.enter_context(_load_data(fold_config, data))
        adapter.add_fold(fold_config, loaded)
        native_params = _get_native_params(fold_config, loaded)
        del native_params["eval_metric"]
        return *(matrix for matrix, _ in loaded.data.native_evals), native_params

    native_metrics = config.metrics.native_names if config.uses_booster_metrics else []
    arguments = {"metrics": native_metrics, "fpreproc": prepare_fold, "as_pandas": False} | fold_options
    with ExitStack() as stack:
        adapter.processor = stack.enter_context(open_device_processor(config, dtrain.num_row()))
        xgb.cv({}, dtrain, num_boost_round, **adapter.get_train_arguments(), **arguments)
    table = {
        f"{dataset_name}-{metric_name}-{statistic}": [entry[index] for entry in entries[: adapter.best_round_count]]
        for dataset_name, log in adapter.history.items()
        for metric_name, entries in log.items()
        for index, statistic in enumerate(("mean", "std"))
    }
    if not as_pandas:
        return table
    with require_extra("all"):
        import pandas as pd
    return pd.DataFrame(table)


def _resolve_config(
    params: Any, dtrain: xgb.DMatrix, obj: None, options: TrainingOptions, xgb_model: Any = None, metrics: object = None
) -> XGBoostConfig:
    if obj is not None:
        raise ValueError(f"obj={obj!r} conflicts with rule=. To use a standalone objective, call xgboost.train or cv")
    if not isinstance(dtrain, xgb.DMatrix):
        raise TypeError(f"dtrain must be a DMatrix, got {type(dtrain).__name__}")
    return resolve_config(params, options, load_initial_model(xgb_model), count_columns(dtrain.get_label()), metrics)


def _check_matrices(*matrices: object) -> None:
    if invalid := [matrix for matrix in matrices if not isinstance(matrix, xgb.DMatrix)]:
        raise TypeError(f"expected a DMatrix as an evaluation set, got {type(invalid[0]).__name__}")


@contextmanager
def _load_data(config: XGBoostConfig, data: TrainingData[xgb.DMatrix]) -> Iterator[LoadedData]:
    needs_conversion = config.is_shared and not data.plan  # A cross-fit creates its datasets for a single output.
    with convert_for_single_output(data, config.params) if needs_conversion else nullcontext(data) as converted:
        for dataset in converted.booster_datasets:
            label_count = len(dataset.read_labels_and_weights()[0])
            if label_count != dataset.native.num_row() and not dataset.is_partial:
                raise ValueError(f"lengths differ: {label_count} labels, {dataset.native.num_row()} rows")
        yield load_training_data(config, converted)


def _get_native_params(config: XGBoostConfig, loaded: LoadedData) -> dict[str, Any]:
    return config.get_native_params(weight_training_targets(config, loaded.states[loaded.data.train]).prior)
