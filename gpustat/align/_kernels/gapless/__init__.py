"""The gapless prefilter of a search, and the interface that the CPU and the GPU both provide."""

from typing import Protocol

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat.align._kernels.gapless import cpu, cuda
from gpustat.align._kernels.gapless.layout import Thresholds
from gpustat.align._sequences.packed import Sequences


class Kernels(Protocol):
    def passes(
        self,
        queries: Sequences,
        targets: Sequences,
        table: Integers,
        thresholds: Thresholds,
        device: Device,
    ) -> Array:
        """By query and target, on the device, whether a segment reaches the pair's threshold.

        A segment has no gap, and is made of steps of two letters that start at even positions of
        the target. To save maxima, its last step starts at a position of the query that is 0 or 1
        modulo 4. Letters beyond a sequence's end score 0. `table` is a plan's, in bytes that stay
        within `MAX_SCORE`. Neither side is without letters.
        """


KERNELS = Twins[Kernels](cpu, cuda)
