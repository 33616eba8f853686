"""What the CPU's and the GPU's Gibbs kernels have in common. The chain is each array's last axis.

The state `x` and the `moments` are on the device, and all other arrays on the host.
"""

from typing import Protocol

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.gibbs import cpu, cuda
from gpustat.mixed._kernels.gibbs.stages import Sweep


class SweepPasses(Protocol):
    """The passes of a sweep over all chains. `cpu.Passes` describes each."""

    x: Array

    def refresh(self) -> None: ...

    def draw_liabilities(self, cuts: Floats, key: int, sweep: int) -> None: ...

    def draw_stage(
        self, number: int, precisions: Floats, prior: Floats, key: int, sweep: int
    ) -> Floats: ...

    def cross_products(self) -> Floats: ...

    def move(self, number: int, factors: Floats, shifts: Floats) -> None: ...

    def add_moments(self, chains: int, moments: Array) -> None: ...


class GibbsKernels(Protocol):
    def Passes(self, layout: Sweep, y: Floats, lanes: int) -> SweepPasses: ...


KERNELS = Twins[GibbsKernels](cpu, cuda)
