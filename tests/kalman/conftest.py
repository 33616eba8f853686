import pytest

from gpustat.kalman._kernels import system


@pytest.fixture
def specialised(monkeypatch):
    """On the CPU, give even a small batch a specialised kernel."""
    monkeypatch.setattr(system, "MIN_SPECIALISED_WORK", 0)
