"""What the CPU's and the GPU's kernels have in common. All arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.twins import Twins
from gpustat._core.optimize import Search
from gpustat.kalman._kernels.gaussian import cpu, cuda
from gpustat.kalman._kernels.gaussian.model import FittedModel, GaussianModel, Series
from gpustat.kalman._kernels.system import Mode, Outputs


class Kernels(Protocol):
    def workspace_bytes(self, model: GaussianModel) -> int:
        """The most that one filter allocates, apart from the smoother's tape."""

    def filter_series(
        self,
        model: GaussianModel,
        mode: Mode,
        series: Series,
        totals: Array,
        out: Outputs,
        end: Array,
        chunk: Chunk,
    ) -> None:
        """Fill a row of `totals` for each series, and the mode's part of `out`.

        If `end` has columns, it takes the mean and the covariance one step past each series.
        """

    def maximize(self, fitted: FittedModel, search: Search, series: Series, facts: Array) -> None:
        """Run the search. The facts, and not `series.lengths`, tell where each series ends."""


KERNELS = Twins[Kernels](cpu, cuda)
