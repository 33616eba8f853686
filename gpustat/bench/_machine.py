"""The hardware and software that a measurement belongs to."""

import platform
from importlib.metadata import version

import gpustat
from gpustat._backend import simd


def machine() -> dict[str, str]:
    """Versions, the vector width in use, and every device with its model or its problem."""
    return {
        "gpustat": gpustat.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in ("numpy", "scipy", "numba", "pandas", "formulaic")},
        "simd": f"{simd.ISA}, {8 * simd.BYTES} bits",
        **{info.name: repr(info).removeprefix(f"{info.name}: ") for info in gpustat.devices()},
    }
