"""What the CPU's and the GPU's saddlepoint kernels have in common. Arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.saddlepoint import cpu, cuda


class SaddlepointKernels(Protocol):
    def solve(self, columns: Array, means: Array, trials: Array, deviates: Array) -> Array:
        """Find the saddlepoints t of T = sum(x (successes - trials * mean)) for each row x.

        With K the cumulant function of T, K'(t) is the row's deviate times the SD of T, first
        upwards and then downwards. A target beyond the range of T is moved to its edge.

        Returns:
            (rows, 2 tails, 2): w^2 = 2 (t K' - K), and v^2 = t^2 K''.
        """


KERNELS = Twins[SaddlepointKernels](cpu, cuda)
