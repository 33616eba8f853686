"""Kernels that summarise rows of replicates, which they neither sort nor change."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.resample._kernels.summaries import cpu, cuda


class Summaries(Protocol):
    """What the modules `cpu` and `cuda` both define. The functions in `cpu` are documented."""

    def describe(self, values: Array, estimates: Array, roundings: Array | None) -> Array: ...

    def quantiles(self, values: Array, descriptions: Array, levels: Array) -> Array: ...

    def count_tails(
        self, values: Array, centre: float | None, is_first: bool, min_tie: float, tallies: Array
    ) -> None: ...


summaries = Twins[Summaries](cpu, cuda).on
