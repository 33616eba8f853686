"""What the CPU's and the GPU's kernels for many fits have in common. Arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat._core.optimize import Plan, Search
from gpustat.mixed._kernels.many import cpu, cuda
from gpustat.mixed._kernels.many.tables import Elimination, Regressors, Responses, Sizes


class ManyKernels(Protocol):
    def reduce_responses(self, y: Array, design: Regressors, freedom: int, out: Responses) -> None:
        """Reduce each row of y, less its least-squares fit, to what the likelihood needs."""

    def fit_responses(
        self,
        plan: Plan,
        search: Search,
        sizes: Sizes,
        steps: Elimination,
        responses: Responses,
        table: Array,
    ) -> None:
        """Fill a row of the table for each response.

        The log-likelihood lacks the design's constant.
        """


KERNELS = Twins[ManyKernels](cpu, cuda)
