"""Runs trees' programs on a GPU, with a block to a task and a warp to a segment of its program."""

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.transfers import Upload
from gpustat.align._kernels.trees.plan import Programs, Results, Sites, Spectra

TEAM = 4  # The lanes that share a site's rate categories, as in the kernel.
TILE = WARP // TEAM
TASKS, MAX_SUMS = 2**13, 2**24  # Enough blocks to fill any GPU, and a limit on their outputs.
MAX_WARPS, THREADS = 8, 128


def kernels(states: int) -> tuple[Kernel, Kernel]:
    file = "align/tree_likelihood.cu"
    return Kernel(file, "fill_matrices", (states,)), Kernel(file, "interpret", (states,))


def groups(programs: Programs, tiles: int) -> int:
    wanted = blocks_for(TASKS, len(programs.program_starts) - 1)
    return max(min(tiles, wanted, MAX_SUMS // programs.outputs), 1)


def scratch(programs: Programs, spectra: Spectra, groups: int) -> float:
    _, categories, states = spectra.eigenvalues.shape
    matrices = np.diff(programs.length_starts).max() * categories * states**2
    return 8 * (_block(programs, spectra)[1] + matrices / groups)


def _block(programs: Programs, spectra: Spectra) -> tuple[int, int]:
    """Its warps, and the numbers in all their slots."""
    _, categories, states = spectra.eigenvalues.shape
    warps = int(np.clip(np.diff(programs.program_starts).max() - 1, 1, MAX_WARPS))
    slots = programs.shared_slots + warps * (programs.slots - programs.shared_slots)
    return warps, slots * blocks_for(categories, TEAM) * (states + 1) * WARP


def run(
    programs: Programs,
    spectra: Spectra,
    samples: Array,
    sites: Sites,
    results: Results,
    chunk: Chunk,
) -> None:
    xp, (models, categories, states) = gpu.cupy(), spectra.eigenvalues.shape
    groups, (tiles, taxa, _) = len(results.sums), sites.letters.shape
    first, stop = chunk.start // groups, blocks_for(chunk.stop, groups)
    starts = programs.length_starts[first : stop + 1]
    arrays = [*programs[:5], *spectra, samples]
    *code, lengths, length_starts, eigenvalues, vectors, inverses, frequencies, rows = Upload(
        arrays, [None] * len(arrays)
    ).finish()
    matrices = xp.empty(int(starts[-1] - starts[0]) * categories * states**2)
    fill, interpret = kernels(states)
    fill.launch(
        (stop - first, blocks_for(int(np.diff(starts).max()) * categories * states, THREADS)),
        THREADS,
        *(lengths, length_starts, first, eigenvalues, vectors, inverses, models, categories),
        matrices,
    )
    warps, size = _block(programs, spectra)
    interpret.launch(
        chunk.size,
        warps * WARP,
        *(*code, length_starts, programs.shared_slots, programs.slots, programs.outputs),
        *(matrices, frequencies, models, categories, *sites, rows, tiles, taxa, groups),
        *(chunk.start, xp.empty(chunk.size * size), results.sums),
        results.sites if len(results.sites) else None,
    )
