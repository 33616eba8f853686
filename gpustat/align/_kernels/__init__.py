"""The kernels of the CPU and the GPU, and the interface that both provide."""

from typing import Any, Protocol

from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat.align._kernels import cpu, cuda
from gpustat.align._kernels.hmm_plan import HmmPlan
from gpustat.align._kernels.plan import AlignmentPlan, Tasks, Window


class Kernels(Protocol):
    """All arrays are on the host. Callers deal with empty sequences themselves."""

    MIN_BITS: int  # The narrowest integers that `sweep_window` can use.

    def max_stored_cells(self, device: Device) -> int:
        """The most cells of one pair that a traceback may store."""

    def fill_table(
        self, plan: AlignmentPlan, table: Integers, mirrored: bool, device: Device
    ) -> None:
        """Score every query with every target where the fast kernel can, and leave the rest."""

    def sweep_pairs(
        self,
        plan: AlignmentPlan,
        tasks: Tasks,
        order: Integers,
        cigars: NDArray[Any] | None,
        device: Device,
    ) -> None:
        """Score the tasks numbered in `order`. With `cigars` to fill in, trace them too."""

    def sweep_window(
        self,
        plan: AlignmentPlan,
        tasks: Tasks,
        window: Window,
        edge: Integers,
        steps: Integers | None,
        cancelled: Integers,
        device: Device,
    ) -> None:
        """Move `edge` down a window of the one task or, given `steps`, trace the path in it."""

    def hmm_odds(self, plan: HmmPlan, order: Integers, device: Device) -> Floats:
        """For each of these targets, longest first: its odds, and how often they were rescaled."""


KERNELS = Twins[Kernels](cpu, cuda)
