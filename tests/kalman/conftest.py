import pytest

from gpustat.kalman._kernels import system


@pytest.fixture
def specialised(monkeypatch):
    """On the CPU, give even a brief job a kernel of its own."""
    monkeypatch.setattr(system, "BRIEF_JOB", 0)
