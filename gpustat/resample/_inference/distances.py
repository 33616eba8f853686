"""What the tests of distance matrices share: their effort, and the way from a grid to p-values."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.prediction import Effort
from gpustat._core.streams import MAX_REPLICATES
from gpustat.resample._inference.pvalues import pvalues
from gpustat.resample._kernels.pairs import pair_kernels
from gpustat.resample._kernels.pairs.arguments import Symmetric
from gpustat.resample._schemes.grid import MAX_SIDE, Grid
from gpustat.resample._statistics.replicates import Replicates

PAIR_COST = 0.05  # Nanoseconds on one core for one pair of samples in one replicate.


class Test(NamedTuple):
    """The p-values, their statuses as `pvalues` gives them, and the replicates if they are kept."""

    pvalue: Floats
    status: Integers
    null: Array | None


def distance_effort(samples: int, matrices: int, n_resamples: float) -> Effort:
    """The effort of comparing one matrix with some others."""
    replicates = min(n_resamples, MAX_REPLICATES)
    cost = PAIR_COST * samples**2 / 2 * matrices * replicates
    return Effort(cost, replicates * samples, 8 * samples**2 * matrices, launches=80, scaling=0.9)


def on_device(matrices: Sequence[Symmetric], device: Device) -> list[Symmetric]:
    tables = device.put_all([matrix.table for matrix in matrices])
    return [matrix._replace(table=table) for matrix, table in zip(matrices, tables, strict=True)]


def inner_products(
    lefts: Sequence[Symmetric], rows: Array, right: Symmetric, columns: Array, device: Device
) -> Array:
    """Sums over the pairs of samples, as (lefts, rows, columns)."""
    multiply = pair_kernels(device).inner_products
    return device.xp.stack([multiply(left, rows, right, columns) for left in lefts])


def permute(
    grid: Grid,
    of_rows: Callable[[Array], Array],
    observed: Floats,
    tolerance: Floats,
    *,
    cost: float,
    keep: bool,
    alternative: str = "greater",
    has_observed: bool = True,
) -> Test:
    """Compare the `observed` statistics with those of the grid.

    Args:
        of_rows: As for `Grid.replicates`.
        tolerance: How far rounding can move each statistic. Within that, replicates are ties.
        cost: Nanoseconds on one core for a replicate.
        has_observed: Whether the data's own order gives the observed statistics.
    """
    device, (width, samples) = grid.device, grid.columns.shape
    xp, is_absolute = device.xp, alternative == "absolute"
    marks, tolerances = device.put_all([observed[:, None], tolerance[:, None]])

    def compute(chunk: Chunk) -> Array:
        values = grid.replicates(of_rows, chunk)
        nearest = xp.copysign(marks, values) if is_absolute else marks
        return xp.where(abs(values - nearest) <= tolerances, nearest, values)

    null = None
    if keep:
        size = 8 * len(observed) * grid.count
        device.require(size, "the null distribution", "pass keep_replicates=False")
        null = xp.empty((len(observed), grid.count))
    # A replicate has a share of a row's order, and a sum for each band of the triangle.
    scratch = 16 * samples / width + 40 * len(observed) + min(samples, 2048)
    # The kernels share a chunk among the threads, since all its rows use the same columns.
    replicates = Replicates(compute, device, cost, scratch, width * MAX_SIDE, in_order=True)
    pvalue, status = pvalues(
        replicates,
        grid.count,
        grid.exact and has_observed,
        observed,
        alternative=alternative,
        centre=0.0,
        rounding=0.0,
        out=null,
        label="permutations" if grid.count > replicates.grain else None,
    )
    return Test(pvalue, status, null)


def holm(pvalue: Floats) -> Floats:
    """Holm's adjustment for the number of tests. A NaN is not a test."""
    order, adjusted = np.argsort(pvalue)[: np.isfinite(pvalue).sum()], pvalue.copy()
    adjusted[order] = np.maximum.accumulate(pvalue[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
