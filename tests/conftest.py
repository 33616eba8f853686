"""Fixtures that run a test on the CPU, on the simulated GPU, and on a real one."""

import gc
import importlib.util
import os
import shutil

import pytest

import gpustat
from gpustat._backend import gpu
from gpustat._backend.jit import waiting


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail where there is no real GPU")
    parser.addoption(
        "--require-simulator",
        action="store_true",
        help="fail where the simulator or NVRTC is absent",
    )


def pytest_configure():
    gc.set_threshold(50_000)  # Collecting would take a tenth of the compiler's time.
    # Idle BLAS threads would spin on the cores that the other test processes need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def unavailable(request, option, reason):
    (pytest.fail if request.config.getoption(option) else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def _cpu_by_default(monkeypatch):
    monkeypatch.setenv("GPUSTAT_DEVICE", "cpu")
    monkeypatch.delenv("GPUSTAT_THREADS", raising=False)
    monkeypatch.setattr(waiting, "PATIENCE", 1e6)  # What a test prints must not hang on the cache.


@pytest.fixture
def one_thread():
    """For dense algebra: BLAS's threads crawl while other test processes hold the cores."""
    with gpustat.config(threads=1):
        yield


@pytest.fixture
def cupy_installed(request):
    if importlib.util.find_spec("cupy") is None:
        unavailable(request, "--require-simulator", "CuPy is not installed (the extra 'simulator')")


@pytest.fixture
def simulator(request, monkeypatch, cupy_installed):
    """Put the simulator in CuPy's place, so that "cuda" runs the real host code and kernels."""
    for tool in ("g++", "readelf", "addr2line"):
        if shutil.which(tool) is None:
            unavailable(request, "--require-simulator", f"the simulator needs {tool}")
    from tests import cusim

    monkeypatch.setattr(gpu, "cupy", lambda: cusim.xp)
    gpu.probe.cache_clear()
    yield cusim
    gpu.probe.cache_clear()


def enter(request):
    if request.param == "simulated":
        request.getfixturevalue("simulator")
    elif request.param == "gpu" and gpu.probe(0).problem:
        unavailable(request, "--require-gpu", "there is no usable GPU")
    name = "cpu" if request.param == "cpu" else "cuda:0"
    with gpustat.config(device=name):
        yield name


@pytest.fixture(params=["cpu", "simulated", "gpu"])
def device(request):
    """Make each device the default in turn."""
    yield from enter(request)


@pytest.fixture(params=["cpu", "gpu"])
def real_device(request):
    """For the few cases that are too large for the simulator, beside smaller ones that it runs."""
    yield from enter(request)


@pytest.fixture(params=["simulated", "gpu"])
def cuda(request):
    """Make each kind of GPU the default in turn, and give its array module."""
    for _ in enter(request):
        yield gpu.cupy()


@pytest.fixture
def is_simulated(request):
    """The simulator is slow, so the largest cases give it a part of their data."""
    return "simulated" in request.node.callspec.params.values()
