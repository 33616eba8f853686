"""The one place that chooses between a family's CPU kernels and its CUDA kernels."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from gpustat._backend.device import Device

Kernels = TypeVar("Kernels")


@dataclass(frozen=True)
class Twins(Generic[Kernels]):
    """Declare one as `Twins[SomeProtocol](cpu, cuda)`, and mypy holds both to that protocol."""

    cpu: Kernels
    cuda: Kernels

    def on(self, device: Device) -> Kernels:
        return self.cuda if device.is_gpu else self.cpu
