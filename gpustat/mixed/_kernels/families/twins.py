"""What the CPU's and the GPU's kernels of PIRLS have in common."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.families import cpu, cuda
from gpustat.mixed._kernels.families.arguments import Change, Counts


class FamilyKernels(Protocol):
    def advance(
        self, counts: Counts, projected: Array, eta: Array, weights: Array, response: Array
    ) -> Change:
        """Move eta towards the working model's fit, and renew that model's weights and response.

        `projected` is weights * (response - fit). Without it, eta stays.
        """


KERNELS = Twins[FamilyKernels](cpu, cuda)
