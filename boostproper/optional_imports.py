"""Import errors for optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Add the name of the package extra to any ModuleNotFoundError raised in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error.name} is not installed. It comes with the extra boostproper[{extra}]"
        raise ModuleNotFoundError(message, name=error.name) from error
