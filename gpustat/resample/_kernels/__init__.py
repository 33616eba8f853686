"""The kernels of the CPU and the GPU, and the interface that both provide."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.trace import Program
from gpustat._backend.twins import Twins
from gpustat.resample._kernels import cpu, cuda
from gpustat.resample._kernels.arguments import (
    Centred,
    Draws,
    RankedPairs,
    Scan,
    Sorted,
    SortedPool,
    Split,
    SplitTable,
    Target,
    Tile,
    Urn,
)


class Kernels(Protocol):
    """What the modules `cpu` and `cuda` both define. The functions in `cpu` are documented.

    Arrays are on the module's device, and a `Chunk` says which replicates to compute.
    """

    LANES: int  # The replicates that lie side by side in a tile.

    def count_draws(
        self, cells: Array, first_row: int, urn: Urn, draws: Draws, chunk: Chunk
    ) -> None: ...

    def list_draws(self, data_sets: int, urn: Urn, draws: Draws, chunk: Chunk) -> Array: ...

    def normal_draws(
        self, data_sets: int, size: int, draws: Draws, chunk: Chunk, exponential: bool = False
    ) -> Array: ...

    def split(self, rule: Split, chunk: Chunk) -> Tile: ...

    def shuffle(self, labels: Array, urn: Urn, draws: Draws, chunk: Chunk) -> Array: ...

    def enumerate_labels(self, rest: Array, steps: Array, total: int, chunk: Chunk) -> Tile: ...

    def table_chi_squares(
        self, rows: Array, columns: Array, draws: Draws, chunk: Chunk
    ) -> Array: ...

    def centre(self, values: Array, products: bool) -> Centred: ...

    def apply(self, formula: Program, items: Array | None, *constants: Array) -> Array: ...

    def drawn_moments(
        self, formula: Program, data: Centred, draws: Draws, chunk: Chunk, target: Target
    ) -> None: ...

    def split_moments(
        self, formula: Program, table: SplitTable, rule: Split, chunk: Chunk, target: Target
    ) -> None: ...

    def sort(self, values: Array) -> Sorted: ...

    def drawn_quantiles(
        self, data: Sorted, rank: int, weight: float, draws: Draws, chunk: Chunk, target: Target
    ) -> None: ...

    def weighted_sums(
        self, values: Array, products: bool, rows: Array, label: int, tile: Tile
    ) -> Array: ...

    def scan(
        self, kind: Scan, proportion: float, data: SortedPool, sample: int, tile: Tile
    ) -> Array: ...

    def concordance(self, kendall: bool, pairs: RankedPairs, tile: Tile) -> Array: ...


kernels = Twins[Kernels](cpu, cuda).on
