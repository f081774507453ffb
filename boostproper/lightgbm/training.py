"""`lightgbm.train` and `lightgbm.cv` under a proper rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import lightgbm as lgb

from boostproper.data.columns import get_column_names
from boostproper.data.dataset import TrainingDataset
from boostproper.data.provenance import RECORDED_ROW_COUNT, record_training_rows
from boostproper.lightgbm.callbacks import CvAdapter, TrainAdapter
from boostproper.lightgbm.checks import check_dataset_types, check_training_data, has_seen_rows, sample_dataset
from boostproper.lightgbm.config import LightGBMConfig, load_initial_model, resolve_config
from boostproper.lightgbm.features import FeatureFinder, count_features
from boostproper.lightgbm.model import COLUMNS_ATTRIBUTE
from boostproper.lightgbm.run import NoSplittableFeatureError
from boostproper.lightgbm.single_output import SingleOutputConverter
from boostproper.lightgbm.stopping import Callback
from boostproper.rules.registry import RuleLike
from boostproper.training.config import TrainingOptions
from boostproper.training.datasets import NotHeldOutError
from boostproper.training.folds import TrainingData, wrap_native_datasets
from boostproper.training.session import TrainingResult


def train(
    params: dict[str, Any],
    train_set: lgb.Dataset,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    valid_names: Any = None,
    feval: Any = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    *,
    rule: RuleLike = "log",
    trees: str = "per_class",
    row_sampling: str | None = None,
    stop_on: Any = None,
    calibrate: bool = False,
) -> lgb.Booster:
    """Train a model as `lightgbm.train` does, but under a proper scoring rule.

    The parameters that are not listed here are those of `lightgbm.train`.

    Parameters
    ----------
    params : dict
        Booster parameters. Leave out `objective`, and set `num_class` for more than two classes.
    train_set : lightgbm.Dataset
        n rows, with labels of shape (n,): class indices, or probabilities for two classes.
    feval : callable or list of callables, optional
        Each receives probabilities, of shape (n,) or (n, K), and the Dataset.
    keep_training_booster : bool
        Ignored. The result is always detached from its data: continue it through `init_model`.
    rule : str or Rule
        The scoring rule to train on.
    trees : {"per_class", "shared", "ordered"}
        "shared" grows one tree a round for all classes, and "ordered" does so for ordered classes.
    row_sampling : {None, "importance"}
        With "importance", the splits are found on a sample of the rows, and the leaves are fitted to all of them.
    stop_on : str, Rule or callable, optional
        The metric that early stopping monitors. The default is log loss.
    calibrate : bool
        Whether to fold in a temperature that is fitted on the last validation set.

    Returns
    -------
    lightgbm.Booster
        A native model whose `predict` gives probabilities. After early stopping, it ends at the best round.
    """
    datasets = [valid_sets] if isinstance(valid_sets, lgb.Dataset) else list(valid_sets or [])
    check_dataset_types(train_set, *datasets)
    options = TrainingOptions(rule, trees, stop_on, calibrate, feval, row_sampling=row_sampling)
    config = resolve_config(params, options, load_initial_model(init_model), dataset_params=train_set.params)
    names = resolve_dataset_names(valid_names, [dataset is train_set for dataset in datasets])
    data = wrap_native_datasets(train_set, list(zip(datasets, names, strict=True)))

    columns = get_column_names(train_set.data)
    sample = sample_dataset(train_set, RECORDED_ROW_COUNT)
    earlier_checksums = config.initial_model.checksums if config.initial_model else []
    if calibrate:
        evals = [e._replace(is_seen=has_seen_rows(e.dataset.native, sample, earlier_checksums)) for e in data.evals]
        data = data._replace(evals=evals)
    checksums = record_training_rows(sample, earlier_checksums)

    booster = run_training(config, data, num_boost_round, callbacks).booster
    config.backend.set_checksums(booster, checksums)
    setattr(booster, COLUMNS_ATTRIBUTE, columns)
    return booster


def run_training(
    config: LightGBMConfig, data: TrainingData[lgb.Dataset], round_count: int, callbacks: Sequence[Callback] | None
) -> TrainingResult[lgb.Booster]:
    """Run a session inside `lightgbm.train`. `train`, the estimators and the comparisons all end here."""
    if config.calibrate and all(entry.dataset is data.train for entry in data.evals):
        raise NotHeldOutError
    if config.samples_rows:
        data = FeatureFinder().attach_to_data(data)
        config = config.for_shape(data.row_count, count_features(data.train))
    converter = SingleOutputConverter(config)

    def run_attempt(config: LightGBMConfig) -> TrainingResult[lgb.Booster]:
        converted = converter.convert_data(data) if config.is_shared else data
        adapter = TrainAdapter(config, converted, callbacks)
        train_set = converted.train.native
        # Evaluating the training set would start the next round's dropout, so `BoosterRun` adds it as a validation set.
        evals = [pair for pair in converted.native_evals if not (config.is_dart and pair[0] is train_set)]
        booster = lgb.train(
            config.get_native_params(adapter),
            train_set,
            round_count,
            [dataset for dataset, _ in evals],
            [name for _, name in evals],
            init_model=_get_initial_booster(config),
            keep_training_booster=True,
            callbacks=adapter.get_native_callbacks(),
        )
        if adapter.runs:  # Something that hooks `lightgbm.train` has ended the loop early.
            adapter.finalize_model(booster.best_iteration and booster.best_iteration + config.hidden_round_count)
        if data.plan and adapter.has_best_round:
            booster.best_iteration = booster.current_iteration()
        return TrainingResult(booster, adapter.out_of_fold_probabilities)

    return _run_with_fallback(run_attempt, config, data)


def cv(
    params: dict[str, Any],
    train_set: lgb.Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: Any = None,
    feval: Any = None,
    init_model: Any = None,
    fpreproc: Callable[..., Any] | None = None,
    seed: int = 0,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
    *,
    rule: RuleLike = "log",
    trees: str = "per_class",
    row_sampling: str | None = None,
    stop_on: Any = None,
) -> dict[str, Any]:
    """Cross-validate as `lightgbm.cv` does, but under a proper scoring rule. Each fold starts at its own base rate.

    The parameters that are not listed here are those of `lightgbm.cv`.

    Parameters
    ----------
    params, train_set, feval, rule, trees, row_sampling, stop_on
        As in `train`.

    Returns
    -------
    dict
        Lists with one value per round, up to the best, under "valid METRIC-mean" and "valid METRIC-stdv". With
        `return_cvbooster`, "cvbooster" holds the folds' native models, which predict probabilities.
    """
    check_dataset_types(train_set)
    params = params if metrics is None else {**params, "metric": metrics}
    options = TrainingOptions(rule, trees, stop_on, metric_functions=feval, row_sampling=row_sampling)
    config = resolve_config(params, options, load_initial_model(init_model), dataset_params=train_set.params)
    folds = folds if folds is None or hasattr(folds, "split") else list(folds)  # A second attempt reads them again.
    finder = FeatureFinder()
    if config.samples_rows:
        whole = finder.attach_features(TrainingDataset(train_set))
        config = config.for_shape(whole.row_count, count_features(whole))
    converter = SingleOutputConverter(config)

    def run_attempt(config: LightGBMConfig) -> dict[str, Any]:
        adapter = CvAdapter(config, callbacks)

        def prepare_fold(fold_train: lgb.Dataset, fold_valid: lgb.Dataset, native_params: Any) -> tuple[Any, ...]:
            fold_config = config
            if fpreproc is not None:  # It may change a fold's parameters, such as `scale_pos_weight`.
                fold_train, fold_valid, fold_params = fpreproc(fold_train, fold_valid, dict(config.params))
                fold_options = TrainingOptions(rule, config.trees, row_sampling=row_sampling)
                fold_config = replace(
                    resolve_config(fold_params, fold_options, config.initial_model),
                    uses_fallback_objective=config.uses_fallback_objective,
                    samples_rows=config.samples_rows,
                )
                native_params = fold_config.get_native_params("none")
            data = wrap_native_datasets(
                fold_train, [(fold_train, "train")] * eval_train_metric + [(fold_valid, "valid")]
            )
            data = finder.attach_to_data(data) if config.samples_rows else data
            adapter.add_fold(fold_config, converter.convert_fold(data) if config.is_shared else data)
            return fold_train, fold_valid, native_params

        if config.is_shared:
            converter.predict_initial_model(train_set)
        results: dict[str, Any] = lgb.cv(
            config.get_native_params(adapter),
            train_set,
            num_boost_round,
            folds,
            nfold,
            stratified,
            shuffle,
            init_model=_get_initial_booster(config),
            fpreproc=prepare_fold,
            seed=seed,
            callbacks=adapter.get_native_callbacks(),
            eval_train_metric=eval_train_metric,
            return_cvbooster=return_cvbooster,
        )
        if return_cvbooster:
            results["cvbooster"].boosters = [run.booster for run in adapter.runs]
            adapter.finalize_model(results["cvbooster"].best_iteration)
        return results

    return _run_with_fallback(run_attempt, config, wrap_native_datasets(train_set, []))


def resolve_dataset_names(names: str | Sequence[str] | None, is_training_set: Sequence[bool]) -> list[str]:
    """Return one name per validation set, with LightGBM's defaults where `names` has none."""
    explicit_names = [names] if isinstance(names, str) else list(names or [])
    defaults = ["training" if is_training else f"valid_{index}" for index, is_training in enumerate(is_training_set)]
    return explicit_names[: len(defaults)] + defaults[len(explicit_names) :]


def _run_with_fallback[Result](
    run_attempt: Callable[[LightGBMConfig], Result], config: LightGBMConfig, data: TrainingData[lgb.Dataset]
) -> Result:
    """Without a feature to split, the model is the base rate under every proper rule, as a built-in objective gives."""
    check_training_data(config, data)
    # LightGBM frees the raw data, which it needs again to continue a model.
    raw_data = [(dataset.native, dataset.native.data) for dataset in data.booster_datasets if config.initial_model]
    try:
        return run_attempt(config)
    except NoSplittableFeatureError:
        for dataset, features in raw_data:
            dataset.data = features
    trees = "shared" if config.task.is_multi_label else config.trees  # LightGBM has no multi-label objective.
    return run_attempt(replace(config, uses_fallback_objective=True, trees=trees, samples_rows=False))


def _get_initial_booster(config: LightGBMConfig) -> lgb.Booster | None:
    return config.initial_model.booster if config.initial_model and not config.is_shared else None
