"""The kernels of the CPU and the GPU, and the arguments that both take."""

from typing import Any

from gpustat._backend.device import Device
from gpustat.resample._kernels import cpu, cuda


def kernels(device: Device) -> Any:
    """The module of the device's kernels."""
    return cuda if device.is_gpu else cpu
