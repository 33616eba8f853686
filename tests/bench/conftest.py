import pytest

from gpustat.bench import _timing
from gpustat.bench._ceilings import readings


@pytest.fixture
def brief(monkeypatch):
    """Single calls, and readings too small to mean anything."""
    monkeypatch.setattr(_timing, "VISIT_SECONDS", 0)
    lengths = "CPU_STREAM", "CPU_STREAM_PER_THREAD", "GPU_STREAM", "GPU_VALUES"
    for name in ("READING_SECONDS", "SECONDS_PER_THREAD", *lengths):
        monkeypatch.setattr(readings, name, 0)
