"""What the CPU's and the GPU's kernels have in common. All arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.twins import Twins
from gpustat.kalman._kernels.ensemble import cpu, cuda
from gpustat.kalman._kernels.ensemble.model import Draws, Dynamics, Ensembles, Offsets, Taper


class Kernels(Protocol):
    def workspace_bytes(self, offsets: Offsets, is_local: bool) -> int:
        """What a kernel allocates for each series."""

    def draw(self, draws: Draws, first_blocks: Array, normals: Array) -> None:
        """Fill (series, members, count) with the draws from each series' first block on."""

    def analyse_given(
        self, ensembles: Ensembles, taper: Taper, inflation: float, predicted: Array, t: int
    ) -> None:
        """Update the members by step t of y. `predicted` is (series, members, observed)."""

    def filter_series(
        self,
        ensembles: Ensembles,
        taper: Taper,
        inflation: float,
        dynamics: Dynamics,
        params: Array,
        inputs: Array,
        draws: Draws,
        chunk: Chunk,
    ) -> None:
        """Run all the steps, which leaves the members one step past each series."""


KERNELS = Twins[Kernels](cpu, cuda)
