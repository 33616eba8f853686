"""Max-T's pass over all permutations and features."""

from collections.abc import Iterator

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.progress import progress
from gpustat.resample._inference.distribution import download
from gpustat.resample._inference.features.comparison import Comparison
from gpustat.resample._kernels.features import feature_kernels
from gpustat.resample._kernels.features.arguments import Counts
from gpustat.resample._kernels.features.cpu.maxima import PERMUTATIONS_AT_ONCE
from gpustat.resample._kernels.features.cpu.scores import PRODUCT_COST
from gpustat.resample._statistics.replicates import serial_blas

DESIGN_VALUES = 8_000_000  # Of the permuted designs that are held at once.


def count_maxima(
    comparison: Comparison, ascending: Integers, thresholds: Floats, is_pooled: bool
) -> tuple[Integers, Integers, Floats]:
    """The `reached` and `pooled` of `Counts`, and each permutation's highest score.

    `ascending` lists the usable features from the lowest threshold to the highest.
    """
    features, designs, device = comparison.features, comparison.designs, comparison.device
    score, count = comparison.contrast.score, designs.arrangements.count
    at_once = max(DESIGN_VALUES // designs.regression.design.size, 1)
    grain = min(at_once, PERMUTATIONS_AT_ONCE)
    at_once -= at_once % grain
    layout = ((len(ascending), 2), np.uint32), ((len(ascending) + 1) * is_pooled, np.uint64)

    def work(piece: Chunk, piece_maxima: Floats) -> Iterator[list[Integers]]:
        xp, kernels, size = device.xp, feature_kernels(device), piece.size
        reached, pooled = (xp.zeros(*array) for array in layout)
        maxima, bars = xp.full(size, -np.inf), device.put(thresholds)
        with progress("max-T", size * len(ascending)) as advance, serial_blas():
            for start in range(0, size, at_once):
                chunk = Chunk(start, min(start + at_once, size), piece.cancelled)
                permuted = designs(chunk.after(piece.start))
                for block in features.blocks(len(ascending)):
                    picks = features.pick(ascending[block])
                    standardised = kernels.standardise(*picks, designs.regression, None)
                    counts = Counts(
                        bars[block], reached[block], bars, pooled if is_pooled else None
                    )
                    kernels.step_down(standardised, permuted, score, maxima[chunk.rows], counts)
                    advance(chunk.size * len(standardised))
        reached, pooled, piece_maxima[:] = download(device, reached, pooled, maxima)
        yield [reached, pooled]

    totals, maxima = [np.zeros(shape, np.int64) for shape, _ in layout], np.empty(count)

    def add(parts: list[Integers]) -> None:
        for total, part in zip(totals, parts, strict=True):
            total += part.astype(np.int64)

    batch.run(
        work,
        count,
        device,
        cost=PRODUCT_COST * len(ascending) * features.size * comparison.contrast.factors,
        label="max-T",
        outputs=[maxima],
        collect=add,
        grain=grain,
        schedule="whole",
        distribute=True,
    )
    return totals[0], totals[1], maxima
