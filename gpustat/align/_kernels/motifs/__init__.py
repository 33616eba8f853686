"""The kernel of the Gibbs site sampler, and the interface that the CPU and the GPU both provide."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.twins import Twins
from gpustat.align._kernels.motifs import cpu, cuda
from gpustat.align._kernels.motifs.tables import Settings, Tables


class Kernels(Protocol):
    LANES: int  # A data set's chains must be a multiple of this.

    def sample(
        self, tables: Tables, settings: Settings, chunk: Chunk, sites: Array, scores: Array
    ) -> None:
        """Run the chunk's chains, each from no sites at all. The arrays are on the device.

        A sweep takes each sequence's site out of the counts, and draws a new one, or none, given
        the rest. It then shifts all the sites left or right while that raises the score. `sites`
        gets each chain's last window in each sequence, and `scores` the sum of its columns' scores
        and its sites' penalties.
        """


KERNELS = Twins[Kernels](cpu, cuda)
