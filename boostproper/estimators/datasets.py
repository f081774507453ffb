"""Creates the booster's datasets for a `TrainingJob`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from boostproper.data.dataset import NativeDataset, TrainingDataset
from boostproper.estimators.job import TrainingJob
from boostproper.progress import show_progress_bar
from boostproper.training.backend import Backend, DatasetFactory
from boostproper.training.datasets import EvaluationSet
from boostproper.training.folds import TrainingData, plan_cross_fit


@contextmanager
def open_training_data[NativeT: NativeDataset](
    backend: Backend,
    job: TrainingJob,
    create_train_dataset: DatasetFactory[NativeT],
    create_eval_dataset: Callable[[int, NativeT], TrainingDataset[NativeT]],
    names: Sequence[str],
    round_count: int,
    keeps_features: bool,
) -> Iterator[TrainingData[NativeT]]:
    """Yield the datasets, and show the progress of a cross-fit until the context exits.

    `create_eval_dataset(index, reference)` creates one of `job.eval_sets`. `names` has one name for each of those, and
    a last one for the out-of-fold rows. `keeps_features` is for runs that traverse trees. It may keep a copy alive.
    """
    if not keeps_features:
        create_train_dataset = _drop_features(create_train_dataset)
        create_eval_dataset = _drop_features(create_eval_dataset)
    if job.splits is None:
        train = create_train_dataset(job.train)
        evals = [
            EvaluationSet(
                names[index],
                train if rows is job.train else create_eval_dataset(index, train.native),
                index in job.seen_set_indices,
            )
            for index, rows in enumerate(job.eval_sets)
        ]
        yield TrainingData(train, evals)
        return
    if round_count < 1:
        raise ValueError(f"cross-fitting needs at least one round, got n_estimators={round_count!r}")

    def create_eval_datasets(reference: NativeT) -> list[TrainingDataset[NativeT]]:
        return [create_eval_dataset(index, reference) for index in range(len(job.eval_sets))]

    title = f"{len(job.splits)} folds" if len(job.splits) > 1 else ""
    with show_progress_bar(job.progress, round_count, "round", title) as report_progress:
        yield plan_cross_fit(
            backend,
            job.train,
            job.splits,
            job.ensemble,
            create_train_dataset,
            create_eval_datasets,
            names,
            report_progress,
        )


def _drop_features(create_dataset: Callable[..., TrainingDataset]) -> Callable[..., TrainingDataset]:
    return lambda *arguments, **options: replace(create_dataset(*arguments, **options), features=None)
