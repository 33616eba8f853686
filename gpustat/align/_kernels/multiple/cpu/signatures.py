"""Distances between signatures, an entry to a lane of bytes."""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import kernel
from gpustat._backend.simd import BYTES, convert, load, select, splat
from gpustat._backend.simd.registers import lane_sum
from gpustat.align._kernels.multiple.layout import BLANK, ENTRY_COST, PRIOR_ENTRIES


def compare(signatures: Array, rows: Integers, columns: Integers, device: Device) -> Array:
    distances = np.zeros((len(rows), len(columns)), np.float32)

    def work(chunk: Chunk, some: Integers, filled: Array) -> None:
        _compare(signatures, some, columns, -chunk.start if rows is columns else len(some), filled)

    batch.run(
        work,
        len(rows),
        device,
        cost=ENTRY_COST * signatures.shape[1] * len(columns),
        label=None,
        inputs=[rows],
        outputs=[distances],
    )
    return distances


@kernel
def _compare(
    signatures: Array, rows: Integers, columns: Integers, height: int, distances: Array
) -> None:
    """Column j is filled in its first `height + j` rows."""
    size = signatures.shape[1]
    for j in range(len(columns)):
        for i in range(min(height + j, len(rows))):
            shared = equal = splat(np.uint8(0), BYTES)
            for at in range(0, size, BYTES):
                first = load(signatures, rows[i] * size + at, BYTES)
                second = load(signatures, columns[j] * size + at, BYTES)
                is_shared = (first != BLANK) & (second != BLANK)
                shared = select(is_shared, shared + 1, shared)
                equal = select(is_shared & (first == second), equal + 1, equal)
            count = lane_sum(convert(shared, np.int16)) + PRIOR_ENTRIES
            distances[i, j] = (count - lane_sum(convert(equal, np.int16))) / count
