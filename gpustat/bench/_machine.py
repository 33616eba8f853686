"""The hardware and software that a measurement belongs to.

Records are published, so they hold no host name, user name or path. The reason why a GPU is not
usable may quote a path, and so appears in `machine` alone.
"""

import platform
from importlib.metadata import distributions, version

from threadpoolctl import threadpool_info

import gpustat
from gpustat._backend import gpu, simd
from gpustat._backend.device import Device

_LIBRARIES = "numpy", "scipy", "numba", "llvmlite", "pandas", "formulaic"


def software() -> dict[str, str]:
    """Versions, the vector width in use, and CUDA's versions if a GPU is usable."""
    blas = {
        f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip()
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return {
        "gpustat": gpustat.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in _LIBRARIES},
        "blas": ", ".join(sorted(blas)) or "the system's",
        "simd": f"{simd.ISA}, {8 * simd.BYTES} bits",
        **(_cuda() if any(info.usable for info in gpustat.devices()[1:]) else {}),
    }


def _cuda() -> dict[str, str]:
    cupy = [
        package.version for package in distributions() if (package.name or "").startswith("cupy")
    ]
    major, minor = divmod(gpu.cupy().cuda.runtime.driverGetVersion() // 10, 100)
    return {"cupy": ", ".join(cupy), "driver": f"for CUDA {major}.{minor}"}


def model(device: Device) -> str:
    """A CPU with its threads in use, or a GPU with its memory."""
    name = next(info.description for info in gpustat.devices() if info.name == device.name)
    name = " ".join(name.split())
    if not device.is_gpu:
        return name
    return f"{name}, {device.xp.cuda.runtime.memGetInfo()[1] / 2**30:.0f} GiB"


def machine() -> dict[str, str]:
    """Describe this machine, as `gpustat-engine info` does.

    Returns
    -------
    dict of str to str
        The versions of the software, the vector width, and each device's model or the reason that
        it is not usable.

    Examples
    --------
    >>> from gpustat import bench
    >>> {"numpy", "simd", "cpu", "cuda:0"} <= set(bench.machine())
    True
    """
    devices = {info.name: repr(info).removeprefix(f"{info.name}: ") for info in gpustat.devices()}
    return software() | devices
