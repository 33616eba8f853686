"""The twins of `cpu` on a GPU. The summed axis is cut into slices, which are added in order."""

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat.mixed._kernels.packing import LINE, PER_WORD

WIDTH = 8
THREADS = 128
BUSY_BLOCKS = 2048  # Enough to fill a large GPU.
MARKERS_PER_THREAD = 2
MIN_MARKERS_PER_SLICE = 256
_FILE = "mixed/genotypes.cu"


def over_animals(words: Array, values: Array, kind: int) -> Array:
    xp, (markers, length) = gpu.cupy(), words.shape
    blocks = blocks_for(markers, THREADS * MARKERS_PER_THREAD)
    slices = min(blocks_for(BUSY_BLOCKS, blocks), length // LINE)
    out = xp.empty((markers, values.shape[1]))
    for columns, padded in _groups(values, length * PER_WORD):
        sums = xp.empty((slices, markers, padded.shape[1]))
        kernel = Kernel(_FILE, "over_animals", (padded.shape[1], MARKERS_PER_THREAD))
        kernel.launch(blocks * slices, THREADS, words, markers, length, padded, kind, slices, sums)
        out[:, columns] = sums.sum(axis=0)[:, : columns.stop - columns.start]
    return out


def over_markers(words: Array, values: Array, kind: int, first_word: int = 0) -> Array:
    xp, (markers, length) = gpu.cupy(), words.shape
    animals = (length - first_word) * PER_WORD
    out = xp.empty((animals, values.shape[1]))
    for columns, padded in _groups(values, markers):
        animals_per_thread = 16 if padded.shape[1] == 1 else 4
        blocks = blocks_for(animals, THREADS * animals_per_thread)
        slices = min(blocks_for(BUSY_BLOCKS, blocks), blocks_for(markers, MIN_MARKERS_PER_SLICE))
        sums = xp.empty((slices, animals, padded.shape[1]))
        kernel = Kernel(_FILE, "over_markers", (padded.shape[1], animals_per_thread))
        args = words, markers, length, first_word, padded, kind, slices, sums
        kernel.launch(blocks * slices, THREADS, *args)
        out[:, columns] = sums.sum(axis=0)[:, : columns.stop - columns.start]
    return out


def invert(matrix: Array) -> tuple[Array, float]:
    xp = gpu.cupy()
    try:
        with gpu.raising_linalg():
            log_determinant = 2 * float(xp.log(xp.linalg.cholesky(matrix).diagonal()).sum())
            return xp.linalg.inv(matrix), log_determinant
    except np.linalg.LinAlgError:
        return matrix, np.nan


def _groups(values: Array, rows: int) -> list[tuple[slice, Array]]:
    """The columns that go together, padded with zeros."""
    groups, count = [], values.shape[1]
    for first in range(0, count, WIDTH):
        columns = slice(first, min(first + WIDTH, count))
        padded = gpu.cupy().zeros((rows, 1 if first + 1 == count else WIDTH))
        padded[: len(values), : columns.stop - first] = values[:, columns]
        groups.append((columns, padded))
    return groups
