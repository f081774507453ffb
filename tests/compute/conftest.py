import pytest

from boostproper.compute import chunks


@pytest.fixture
def small_chunks(monkeypatch):
    """Split any pass over at least 64 rows into chunks, and run them in parallel."""
    monkeypatch.setattr(chunks, "MIN_PARALLEL_MARGINS", 0)
    monkeypatch.setattr(chunks, "MARGINS_PER_CHUNK", 1)
    monkeypatch.setattr(chunks, "MIN_ROWS_PER_CHUNK", 32)
