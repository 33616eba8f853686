import pytest

from gpustat.kalman import _system


@pytest.fixture
def specialised(monkeypatch):
    """On the CPU, give even a brief job a kernel of its own."""
    monkeypatch.setattr(_system, "BRIEF_JOB", 0)
