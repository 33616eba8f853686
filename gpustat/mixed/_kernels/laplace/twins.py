"""What the CPU's and the GPU's kernels for many GLMMs have in common."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.mixed._kernels.laplace import cpu, cuda
from gpustat.mixed._kernels.laplace.tables import Layout, Structure, Trials


class LaplaceKernels(Protocol):
    def evaluate(self, model: Structure, layout: Layout, trials: Trials, out: Array) -> None:
        """Fill a row for each point with the log-likelihood, less its constant, and its gradient.

        The log-likelihood is NaN if the mode was not found.
        """


KERNELS = Twins[LaplaceKernels](cpu, cuda)
