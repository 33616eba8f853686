"""The kernels of multiple alignment, and the interface that the CPU and the GPU both provide."""

from typing import Protocol

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat.align._kernels.multiple import cpu, cuda
from gpustat.align._kernels.multiple.layout import Family, Groups, PairHMM, Scores


class Kernels(Protocol):
    """`Array`s are on the device, and `Integers` on the host."""

    def link(
        self,
        family: Family,
        lengths: Integers,
        anchors: Integers,
        model: PairHMM,
        links: Array,
        device: Device,
    ) -> None:
        """Fill in each sequence's most probable links to each letter of the anchors."""

    def compare(
        self, signatures: Array, rows: Integers, columns: Integers, device: Device
    ) -> Array:
        """For each two numbered signatures, the share that differ of the entries that both have.

        If `rows` is `columns`, only the distances above the diagonal are sure to be set.
        """

    def join(
        self, family: Family, groups: Groups, sides: Integers, scores: Scores, device: Device
    ) -> Integers:
        """Align the two groups of each join, update `groups`, and return the new widths."""


KERNELS = Twins[Kernels](cpu, cuda)
