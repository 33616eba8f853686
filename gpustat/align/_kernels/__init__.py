"""The kernels of the CPU and the GPU, and the interface that both provide."""

from typing import Any, Protocol

from numpy.typing import NDArray

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat.align._kernels import cpu, cuda
from gpustat.align._kernels.paths import OpLog
from gpustat.align._kernels.plan import AlignmentPlan, PairList, Tasks, Window


class Kernels(Protocol):
    """Arrays are on the host. No task has an empty sequence. Without a `log`, nothing is traced."""

    MIN_BITS: int  # The narrowest integers that `sweep_window` can use.

    def max_stored_cells(self, device: Device) -> int:
        """The most cells of one pair that a traceback may store."""

    def stored_cells(self, rows: Any, columns: Any, diagonals: Any) -> Any:
        """The cells that a traceback stores for a window with this shape and band."""

    def fill_table(self, plan: AlignmentPlan, table: Array, mirrored: bool, device: Device) -> bool:
        """Score every query with every target where the fast kernel can, and leave `UNSCORED`.

        The table may be on the device, unless it is `mirrored`. Returns whether it is known to be
        complete.
        """

    def score_survivors(
        self, plan: AlignmentPlan, queries: Array, targets: Array, device: Device
    ) -> Array:
        """The local scores of the pairs that passed a prefilter, or `UNSCORED` where the fast
        kernel does not suit one. The pairs are in the order of their queries, and all three arrays
        are on the device.
        """

    def align_listed(
        self,
        plan: AlignmentPlan,
        pairs: PairList,
        records: NDArray[Any],
        log: OpLog | None,
        device: Device,
    ) -> Integers:
        """Fill in the records of the pairs that a fast kernel suits, and return the others."""

    def sweep_pairs(
        self, plan: AlignmentPlan, tasks: Tasks, order: Integers, log: OpLog | None, device: Device
    ) -> None:
        """Align the tasks numbered in `order`, whatever their scoring, mode and band."""

    def sweep_window(
        self,
        plan: AlignmentPlan,
        tasks: Tasks,
        window: Window,
        edge: Integers,
        ops: Integers | None,
        cancelled: Integers,
        device: Device,
    ) -> None:
        """Move `edge` down a window of the one task or, given `ops`, trace the path in it."""


KERNELS = Twins[Kernels](cpu, cuda)
