"""The registry of sections. A section measures records, and summarizes them as tables."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from bench import (
    cross_fitting,
    cuda,
    distributions,
    exposure,
    interfaces,
    kernels,
    quality,
    row_sampling,
    scaling,
    shared_trees,
    threads,
    training,
)
from bench.options import Options
from bench.tables import Records, Table


class Section(NamedTuple):
    measure: Callable[[Options], Records]
    summarize: Callable[[pd.DataFrame], list[Table]]


SECTIONS = {
    "overhead": Section(training.measure_overhead, training.summarize_overhead),
    "projection": Section(shared_trees.measure_projection, shared_trees.summarize_projection),
    "threads": Section(threads.measure_threads, threads.summarize_threads),
    "rules": Section(training.measure_rules, training.summarize_rules),
    "kernels": Section(kernels.measure_kernels, kernels.summarize_kernels),
    "constructed_rules": Section(kernels.measure_constructed_rules, kernels.summarize_constructed_rules),
    "first_use": Section(kernels.measure_first_use, kernels.summarize_first_use),
    "shared_trees": Section(shared_trees.measure_shared_trees, shared_trees.summarize_shared_trees),
    "row_sampling": Section(row_sampling.measure_row_sampling, row_sampling.summarize_row_sampling),
    "row_sampling_scaling": Section(row_sampling.measure_shapes, row_sampling.summarize_shapes),
    "cuda_rounds": Section(cuda.measure_rounds, cuda.summarize_rounds),
    "cuda_shared_trees": Section(cuda.measure_time_to_loss, cuda.summarize_time_to_loss),
    "cross_fitting": Section(cross_fitting.measure_cross_fitting, cross_fitting.summarize_cross_fitting),
    "distributions": Section(distributions.measure_distributions, distributions.summarize_distributions),
    "exposure": Section(exposure.measure_exposure, exposure.summarize_exposure),
    "quality": Section(quality.measure_quality, quality.summarize_quality),
    "calls": Section(interfaces.measure_calls, interfaces.summarize_calls),
    "scaling": Section(scaling.measure_scaling, scaling.summarize_scaling),
}
