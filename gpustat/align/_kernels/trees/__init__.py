"""The kernels of trees' likelihoods, and the interface that the CPU and the GPU both provide.

The host turns every question about a tree into a program (`programs`, `moves`), so the twins only
have to run its steps over the site patterns.
"""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.twins import Twins
from gpustat.align._kernels.trees import cpu, cuda
from gpustat.align._kernels.trees.plan import Programs, Results, Sites, Spectra


class Kernels(Protocol):
    TILE: int  # The site patterns that take a step together.

    def groups(self, programs: Programs, tiles: int) -> int:
        """Into how many tasks to cut each program's tiles, so that the device is kept busy."""

    def scratch(self, programs: Programs, spectra: Spectra, groups: int) -> float:
        """The bytes that a task needs."""

    def run(
        self,
        programs: Programs,
        spectra: Spectra,
        samples: Array,
        sites: Sites,
        results: Results,
        chunk: Chunk,
    ) -> None:
        """Do a chunk's tasks. `samples` has the row of weights for each program.

        The sites and the results are on the device, and the rest on the host.
        """


KERNELS = Twins[Kernels](cpu, cuda)
