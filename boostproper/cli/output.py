"""Validates output paths, and formats text for the terminal."""

import os
import textwrap
from pathlib import Path

from boostproper.comparison.report import escape_unprintable


def check_output_paths(source: Path | None, paths: list[Path | None]) -> None:
    """Run before training, so that a wrong path neither overwrites the input nor wastes the training time."""
    used_paths = [] if source is None else [source.resolve()]
    for path in filter(None, paths):
        if path.resolve() in used_paths:
            raise ValueError(f"writing {str(path)!r} would overwrite the data or the other output")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"cannot write {str(path)!r}: it is a directory, or its parent is missing or read-only")
        used_paths.append(path.resolve())


def wrap_lines(lines: list[str]) -> str:
    wrapper = textwrap.TextWrapper(118, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(escape_unprintable(line)) for line in lines)
