"""The types of target. A task defines the label format, the link and the initial margins."""

from functools import cache

from boostproper import validation
from boostproper.tasks.base import Task
from boostproper.tasks.binary import Binary, TwoColumns
from boostproper.tasks.multilabel import MultiLabel
from boostproper.tasks.softmax import Softmax


@cache
def get_task(columns: int, is_multi_label: bool = False) -> Task:
    """Return the task of a model with `columns` margins per row."""
    if is_multi_label and columns > 1:
        if columns > validation.MAX_CLASSES:
            raise ValueError(f"there must be at most {validation.MAX_CLASSES} labels per row, got {columns}")
        return MultiLabel(columns)
    if not 1 <= columns <= validation.MAX_CLASSES:
        raise ValueError(f"there must be at least two and at most {validation.MAX_CLASSES} classes, got {columns}")
    return Binary() if columns == 1 else TwoColumns() if columns == 2 else Softmax(columns)


def get_task_for_classes(classes: int) -> Task:
    return get_task(1 if classes == 2 else classes)
