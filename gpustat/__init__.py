"""Mixed models, Kalman filters, resampling and alignment on GPUs and SIMD CPUs."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

if (Path(__file__).parent / "nvml.py").exists():
    raise ImportError(
        "gpustat-engine and the unrelated GPU monitor 'gpustat' are installed in one folder and "
        "overwrite each other. Run 'pip uninstall gpustat gpustat-engine', then install them in "
        "separate environments."
    )

from gpustat._backend.device import devices
from gpustat._backend.settings import config
from gpustat._core.pickling import pickle_publicly
from gpustat._errors import ConvergenceWarning, DataWarning, DeviceError, InputError

__version__ = "0.1.0"
__all__ = ["ConvergenceWarning", "DataWarning", "DeviceError", "InputError", "config", "devices"]
pickle_publicly(__name__)

# Numba, pandas and formulaic take seconds to import, so each part loads on first use.
_PARTS = ("align", "bench", "datasets", "io", "kalman", "mixed", "resample", "study")


def __getattr__(name: str) -> ModuleType:
    if name in _PARTS:
        return import_module(f"gpustat.{name}")
    raise AttributeError(f"module 'gpustat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PARTS]
