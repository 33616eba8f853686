"""What the CPU's and the GPU's fits have in common. All arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat._core.optimize import Search
from gpustat.kalman._kernels.traced import cpu, cuda
from gpustat.kalman._kernels.traced.model import TracedModel


class Kernels(Protocol):
    MAX_STATES: int  # And observed variables.

    def survey(self, y: Array, facts: Array) -> None:
        """Fill in the first facts of each series."""

    def maximize(
        self, model: TracedModel, search: Search, y: Array, design_entries: Array, facts: Array
    ) -> None:
        """Run the search. `design_entries` is (series or 1, time, the design's last entries)."""


KERNELS = Twins[Kernels](cpu, cuda)
