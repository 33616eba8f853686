"""What the CPU's and the GPU's Gibbs kernels have in common."""

from typing import Protocol

from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.gibbs import cpu, cuda
from gpustat.mixed._kernels.gibbs.stages import Sweep
from gpustat.mixed._kernels.gibbs.state import State


class SweepPasses(Protocol):
    """Each pass adds its kernels to a sweep, and `repeat` runs it. `cpu.Passes` describes them."""

    def update(self, step: int) -> None: ...

    def refresh(self) -> None: ...

    def draw_liabilities(self, key: int) -> None: ...

    def draw_stage(self, number: int, key: int) -> None: ...

    def cross_products(self) -> None: ...

    def move(self, number: int) -> None: ...

    def offset_shifts(self) -> None: ...

    def store_draw(self) -> None: ...

    def block_length(self) -> int: ...

    def repeat(self, sweeps: int) -> None: ...


class GibbsKernels(Protocol):
    def Passes(self, layout: Sweep, state: State, device: Device) -> SweepPasses: ...


KERNELS = Twins[GibbsKernels](cpu, cuda)
