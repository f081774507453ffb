"""An optional tqdm progress bar."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from boostproper.optional_imports import require_extra


@contextmanager
def show_progress_bar(is_shown: bool | None, total: int, unit: str, title: str = "") -> Iterator[Callable[..., None]]:
    """Yield a callback `update_progress(steps=1, **postfix)`.

    If `is_shown` is None, the bar is shown only in the main process of a terminal or notebook.
    """
    if is_shown is None:
        is_interactive = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        is_shown = is_interactive and multiprocessing.current_process().name == "MainProcess"
    if not is_shown:
        yield lambda *_, **__: None
        return
    with require_extra("all"):
        from tqdm import tqdm

    def update_progress(steps: int = 1, **postfix: object) -> None:
        bar.set_postfix(postfix, refresh=False)
        bar.update(steps)

    with tqdm(desc=title, total=total, unit=unit, leave=False) as bar:
        yield update_progress
