"""The seeds of a search of nucleotides, and the interface that the CPU and the GPU both provide."""

from typing import Protocol

from gpustat._backend.arrays import Integers
from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._kernels.seeds import cpu, cuda
from gpustat.align._kernels.seeds.words import Thresholds, Words


class Kernels(Protocol):
    def find(
        self, plan: AlignmentPlan, words: Words, thresholds: Thresholds, limit: int, device: Device
    ) -> tuple[int, Integers]:
        """The number of seeds and, unless that exceeds `limit`, their cells in any order.

        A seed is a word that a query and a target share, and that reaches their threshold when it
        is extended without gaps by up to `REACH` letters each way. Of the words in a run of
        identical bases, only the first counts, and those whose row is a multiple of `SPACING`.

        Cells are numbered by query, then by letter of all the targets, then by row.
        """


KERNELS = Twins[Kernels](cpu, cuda)
