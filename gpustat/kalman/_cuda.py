"""The Kalman filter on a GPU: a series to a thread, or to a team of lanes if it is large."""

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array, fill
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.kalman import _system
from gpustat.kalman._system import Outputs, Structure, System

MOST_THREADS = 128
MOST_IN_REGISTERS = 4  # States, and observed variables, of a series that one thread can hold.
SHARED_VALUES = 48 * 1024 // 8


def scratch_bytes(structure: Structure, output_bytes: int) -> int:
    """For one series. Results are written with the series last, and then turned."""
    return 2 * output_bytes + 8 * _workspace(structure)


def filter_series(
    structure: Structure, system: System, y: Array, chunk: Chunk, out: Outputs
) -> None:
    xp, (count, steps, _) = gpu.cupy(), y.shape
    team, teams, in_shared = _teams(structure)
    strides = [
        [array.size // len(array) * (len(array) > 1), array[0, 0].size * (array.shape[1] > 1)]
        for array in system
    ]
    overflow = xp.empty(0 if in_shared else count * _workspace(structure))
    turned = [xp.empty((*array.shape[1:], count), array.dtype) for array in out]
    filter_kernel(structure, keep=out.mean.shape[2] > 0).launch(
        blocks_for(count, teams),
        team * teams,
        *(*system, xp.asarray(strides, np.int64), y, count, steps, out.spread.shape[2]),
        *(overflow, *turned),
    )
    for target, values in zip(out, turned, strict=True):
        if target.size:
            fill(target, xp.moveaxis(values, -1, 0))


def filter_kernel(structure: Structure, keep: bool) -> Kernel:
    macros: dict[str, int | str] = {
        "STATES": structure.states,
        "REPORTED": structure.reported,
        "OBSERVED": structure.observed,
        "UNKNOWNS": structure.diffuse.count("1"),
        "DIFFUSE": f'"{structure.diffuse}"',
        "TRANSITION": f'"{structure.transition}"',
        "DESIGN": f'"{structure.design}"',
        "DIAGONAL_NOISE": int(structure.diagonal_noise),
        "VARIES": int(structure.varies),
        "WORKSPACE": _workspace(structure),
    }
    for name in ("NEGLIGIBLE", "PRECISION_FLOOR", "WELL_DETERMINED"):
        macros[name] = repr(getattr(_system, name))
    template = (*_teams(structure), keep)
    return Kernel("kalman/filter.cu", "filter_series", template, tuple(macros.items()))


def _workspace(structure: Structure) -> int:
    """The float64 values in a `Workspace`; the kernel asserts that they suffice."""
    m, q = structure.states, max(structure.diffuse.count("1"), 1)
    return m * (((m + 1) | 1) + 3 + 2 * q) + q * (q + 4)


def _teams(structure: Structure) -> tuple[int, int, bool]:
    """Lanes to a series, series to a block, and whether their workspaces fit on the chip."""
    if max(structure.states, structure.observed) <= MOST_IN_REGISTERS:
        return 1, MOST_THREADS, True
    team = min(max(1 << structure.states.bit_length(), 8), WARP)  # A lane for the mean, too.
    per_warp = WARP // team
    warps = min(SHARED_VALUES // (_workspace(structure) * per_warp), MOST_THREADS // WARP)
    return (team, warps * per_warp, True) if warps else (team, MOST_THREADS // team, False)
