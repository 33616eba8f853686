"""Summaries of replicates on a GPU: the twins of the functions in `cpu`."""

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.resample._kernels.summaries.description import (
    BINNED_WIDTHS,
    DESCRIPTION_SIZE,
    MAX_SPAN,
    MIN_TIE,
    TIE_PILOT,
)

SHORT_ROW = 4096  # The most replicates that a block can hold in its registers.
_VALUES_PER_BLOCK = 2**14

DESCRIBE = Kernel("resample/summaries.cu", "describe")
COUNT_TAILS = Kernel("resample/summaries.cu", "count_tails", (TIE_PILOT,))
SHORT_QUANTILES = [Kernel("resample/selection.cu", "short_quantiles", (128, n)) for n in (16, 32)]
LONG_QUANTILES = Kernel("resample/selection.cu", "long_quantiles", (512, 2048))


def describe(values: Array, estimates: Array, roundings: Array | None) -> Array:
    rows, size = values.shape
    descriptions = gpu.cupy().empty((rows, DESCRIPTION_SIZE))
    args = values, size, estimates, roundings, MIN_TIE, MAX_SPAN, descriptions
    DESCRIBE.launch(rows, WARP if size <= SHORT_ROW else 512, *args)
    return descriptions


def quantiles(values: Array, descriptions: Array, levels: Array) -> Array:
    (kinds, rows, ends), size = levels.shape, values.shape[1]
    results = gpu.cupy().empty(levels.shape)
    args = values, size, descriptions, BINNED_WIDTHS, levels
    if size <= SHORT_ROW:
        SHORT_QUANTILES[2 * size > SHORT_ROW].launch(rows, 128, *args, kinds, ends, results)
    else:
        LONG_QUANTILES.launch(levels.size, 512, *args, rows, ends, results)
    return results


def count_tails(
    values: Array, centre: float | None, is_first: bool, min_tie: float, tallies: Array
) -> None:
    rows, size = values.shape
    blocks = blocks_for(size, _VALUES_PER_BLOCK)
    args = values, size, blocks, centre is not None, centre or 0.0, is_first, min_tie, tallies
    COUNT_TAILS.launch(rows * blocks, TIE_PILOT, *args)
