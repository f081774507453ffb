"""Atomic file writes."""

import os
import uuid
from pathlib import Path

_temporary_paths: set[Path] = set()


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write `content` to a temporary file and rename it to `path`, so that a failure leaves `path` unchanged."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        Path(path).write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    _temporary_paths.add(temporary_path)
    try:
        temporary_path.write_bytes(content)
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
        _temporary_paths.remove(temporary_path)


def remove_temporary_files() -> None:
    """Delete the temporary files of unfinished writes, before an exit that skips `finally` blocks."""
    for temporary_path in list(_temporary_paths):
        temporary_path.unlink(missing_ok=True)
