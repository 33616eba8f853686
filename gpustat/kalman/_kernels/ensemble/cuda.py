"""The ensemble filter on a GPU: a series to a block, and a local patch to a warp."""

from functools import lru_cache
from typing import Any

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.kalman._kernels.ensemble.model import (
    CONVERGED,
    MAX_CONDITION,
    ROUNDING,
    Draws,
    Dynamics,
    Ensembles,
    Offsets,
    Taper,
    offsets_of,
)
from gpustat.kalman._kernels.gaussian.model import ZERO_PIVOT
from gpustat.kalman._kernels.totals import LOG_TWO_PI

THREADS = 128
MAX_IN_REGISTERS = 12  # States or noises.
_MACROS = (
    ("THREADS", THREADS),
    ("CONVERGED", repr(CONVERGED)),
    ("ROUNDING", repr(ROUNDING)),
    ("MAX_CONDITION", repr(MAX_CONDITION)),
    ("ZERO_PIVOT", repr(ZERO_PIVOT)),
    ("LOG_TWO_PI", repr(LOG_TWO_PI)),
)
DRAW = Kernel("kalman/ensemble/draw.cu", "draw_normals")
ANALYSE = Kernel("kalman/ensemble/analyse.cu", "analyse_given", macros=_MACROS)


def workspace_bytes(offsets: Offsets, is_local: bool) -> int:
    patches = THREADS // WARP if is_local else 1
    return 8 * (offsets.local + patches * (offsets.end - offsets.local))


def draw(draws: Draws, first_blocks: Array, normals: Array) -> None:
    series, members, count = normals.shape
    blocks = blocks_for(series * members * ((count + 1) // 2), THREADS)
    DRAW.launch(blocks, THREADS, *draws, first_blocks, *normals.shape, normals)


def analyse_given(
    ensembles: Ensembles, taper: Taper, inflation: float, predicted: Array, t: int
) -> None:
    ANALYSE.launch(len(predicted), THREADS, *_arguments(ensembles, taper, inflation), predicted, t)


def filter_series(
    ensembles: Ensembles,
    taper: Taper,
    inflation: float,
    dynamics: Dynamics,
    params: Array,
    inputs: Array,
    draws: Draws,
    chunk: Chunk,
) -> None:
    filter_kernel(dynamics, params.shape[1]).launch(
        *(len(ensembles.y), THREADS, *_arguments(ensembles, taper, inflation)),
        *(params if params.size else None, _stride(params, 0)),
        *(inputs if inputs.size else None, _stride(inputs, 0), *draws),
    )


@lru_cache(64)
def filter_kernel(dynamics: Dynamics, params: int) -> Kernel:
    (states,), (noises,), _, (named,) = dynamics.transition.inputs
    macros: dict[str, int | str] = {
        "STATES": states,
        "NOISES": noises,
        "PARAMETERS": params,
        "INPUTS": named - params,
        "GENERAL": int(max(states, noises) > MAX_IN_REGISTERS),
        "TRANSITION": dynamics.transition.cuda("x", "noise", "time", "named", "x"),
        "OBSERVE": dynamics.observe.cuda("x", "time", "named", "seen"),
    }
    return Kernel("kalman/ensemble/filter.cu", "filter_members", (), (*_MACROS, *macros.items()))


def _stride(array: Array, axis: int) -> int:
    """In values. It is 0 along an axis of length 1."""
    return array.strides[axis] // 8 if array.shape[axis] > 1 else 0


def _arguments(ensembles: Ensembles, taper: Taper, inflation: float) -> tuple[Any, ...]:
    """The members of `Job` in ensemble/analysis.cuh."""
    offsets, cov = offsets_of(ensembles), ensembles.obs_cov
    doubles = workspace_bytes(offsets, taper.starts.size > 0) // 8
    strides = _stride(cov, 0), _stride(cov, 1), int(cov.shape[3] > 1), doubles
    sizes = *ensembles.members.shape[1:], *ensembles.y.shape[1:], *strides
    sparse = (array if array.size else None for array in taper)
    workspace = gpu.cupy().empty(len(ensembles.y) * doubles)
    return sizes, tuple(offsets), *ensembles, *sparse, inflation, workspace
