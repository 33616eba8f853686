"""Kernels that combine each of some orders of the samples with each of some others."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat.resample._kernels.pairs import cpu, cuda
from gpustat.resample._kernels.pairs.arguments import Symmetric


class PairKernels(Protocol):
    """What the modules `cpu` and `cuda` both define. The functions in `cpu` are documented."""

    def inner_products(
        self, left: Symmetric, left_orders: Array, right: Symmetric, right_orders: Array
    ) -> Array: ...

    def between_groups(self, orders: Array, bounds: Array, values: Array) -> Array: ...


pair_kernels = Twins[PairKernels](cpu, cuda).on
