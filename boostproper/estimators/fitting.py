"""The fit of every estimator that runs on one machine."""

from collections.abc import Callable
from operator import is_

from sklearn.utils import check_consistent_length

from boostproper import validation
from boostproper.data.provenance import RECORDED_ROW_COUNT, RowSample, record_training_rows
from boostproper.data.split import DataSplit
from boostproper.data.splitting import (
    SplitIndices,
    compute_strata,
    get_groups,
    make_cv_splits,
    make_holdout_split,
    take_rows,
)
from boostproper.device_arrays import to_host
from boostproper.estimators.base import EstimatorMixin
from boostproper.estimators.eval_sets import exclude_seen_rows, match_features, was_trained_on
from boostproper.estimators.job import FitOptions, JobResult, TargetEncoder, TrainingJob
from boostproper.estimators.validation_plan import (
    CrossFit,
    Holdout,
    RoundSelectionHoldout,
    needs_validation_rows,
    select_validation_plan,
)


def fit_estimator[BoosterT](
    estimator: EstimatorMixin,
    raw_train: DataSplit,
    raw_eval_sets: list[DataSplit],
    options: FitOptions,
    run_training_job: Callable[[TrainingJob], JobResult[BoosterT]],
) -> None:
    """Encode the caller's data, select the validation rows, train, and set the fitted attributes of `estimator`."""
    initial_model = options.initial_model
    raw_train, raw_eval_sets = _move_targets_to_host(raw_train, raw_eval_sets)
    target_encoder, train, eval_sets = _encode_data(estimator, raw_train, raw_eval_sets, options)
    train_sample = RowSample.from_rows(train.X, train.y, RECORDED_ROW_COUNT)

    needs_unseen_rows = needs_validation_rows(estimator.calibrate, options.stopping_mode)
    seen_set_indices: list[int] = []
    if needs_unseen_rows and estimator.cv is None:  # With cv, evaluation sets are only logged.
        eval_sets, seen_set_indices = exclude_seen_rows(train, eval_sets, initial_model)
    plan = select_validation_plan(
        cv=estimator.cv,
        validation_fraction=estimator.validation_fraction,
        calibrate=estimator.calibrate,
        stopping_mode=options.stopping_mode,
        has_eval_set=len(eval_sets) > len(seen_set_indices),
        has_initial_model=initial_model is not None,
    )

    splits = None
    match plan:
        case Holdout(fraction):
            if needs_unseen_rows and was_trained_on(initial_model, train):
                raise ValueError(
                    "the model to continue was trained on rows of X, so they can neither stop training nor calibrate: "
                    "pass new rows as eval_set, or set calibrate=False and early_stopping_rounds=0"
                )
            train, eval_sets = _move_to_eval_sets(train, eval_sets, _split_once(estimator, train, fraction, options))
        case RoundSelectionHoldout(fraction):
            splits = [_split_once(estimator, train, fraction, options)]
        case CrossFit(cv):
            splitter_labels = estimator._get_splitter_labels(raw_train.y, train.y)
            splits = make_cv_splits(cv, train, splitter_labels, options.groups, estimator.random_state)

    job = TrainingJob(
        train=train,
        eval_sets=eval_sets,
        seen_set_indices=seen_set_indices,
        splits=splits,
        ensemble=estimator.ensemble,
        progress=estimator.progress if options.shows_progress_by_default else bool(estimator.progress),
        target_encoder=target_encoder,
        initial_model=initial_model,
    )
    result = run_training_job(job)

    checksums = record_training_rows(train_sample, initial_model.checksums if initial_model else ())
    estimator._backend.set_checksums(result.booster, checksums)
    estimator._set_fitted_state(result.booster, result.history, target_encoder)
    if isinstance(plan, CrossFit) and result.out_of_fold_probabilities is not None:
        estimator._set_out_of_fold_predictions(result.out_of_fold_probabilities, job)


def _move_targets_to_host(train: DataSplit, eval_sets: list[DataSplit]) -> tuple[DataSplit, list[DataSplit]]:
    """Only the features stay on a GPU. An evaluation set with the arrays of `train` becomes the returned `train`."""

    def move_targets(rows: DataSplit) -> DataSplit:
        return DataSplit(rows.X, *map(to_host, rows[1:]))

    moved = move_targets(train)
    return moved, [moved if all(map(is_, rows, train, strict=True)) else move_targets(rows) for rows in eval_sets]


def _encode_data(
    estimator: EstimatorMixin, raw_train: DataSplit, raw_eval_sets: list[DataSplit], options: FitOptions
) -> tuple[TargetEncoder, DataSplit, list[DataSplit]]:
    """Return the target encoder, and the validated training and evaluation data with encoded labels."""
    if raw_train.y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    for rows in (raw_train, *raw_eval_sets):
        validation.check_consistent_index(features=rows.X, labels=rows.y, weights=rows.weight, margins=rows.base_margin)
    validation.check_consistent_index(features=raw_train.X, labels=raw_train.y, groups=options.groups)

    target_encoder, encode_split = estimator._fit_target_encoder(raw_train, options)
    train = _validate_split(encode_split(raw_train))
    if options.initial_model:
        train = train._replace(X=options.initial_model.select_features(train.X))
    eval_sets = [
        train if rows is raw_train else match_features(_validate_split(encode_split(rows)), train.X)
        for rows in raw_eval_sets
    ]
    return target_encoder, train, eval_sets


def _validate_split(rows: DataSplit) -> DataSplit:
    check_consistent_length(rows.X, rows.y)
    return rows._replace(weight=validation.validate_weights(rows.weight, len(rows.y)))


def _split_once(estimator: EstimatorMixin, train: DataSplit, fraction: float, options: FitOptions) -> SplitIndices:
    groups = get_groups(train, options.groups)
    return make_holdout_split(compute_strata(train.y), fraction, estimator.random_state, groups)


def _move_to_eval_sets(
    train: DataSplit, eval_sets: list[DataSplit], split: SplitIndices
) -> tuple[DataSplit, list[DataSplit]]:
    """Return the training rows of `split`, and `eval_sets` with its validation rows as the last set."""
    reduced_train, holdout = (take_rows(train, indices) for indices in split)
    return reduced_train, [*(reduced_train if rows is train else rows for rows in eval_sets), holdout]
