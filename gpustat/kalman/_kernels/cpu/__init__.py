"""The CPU's kernels, behind the signatures of `twins.Kernels`."""

import threading
from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.simd import aligned, arena
from gpustat.kalman._kernels.cpu.build import arena_for, build_for, lanes_for
from gpustat.kalman._kernels.cpu.elements import elements_kernel
from gpustat.kalman._kernels.cpu.filter import filter_kernel
from gpustat.kalman._kernels.cpu.shrinkage import shrink_lanes
from gpustat.kalman._kernels.cpu.simulation import LANES, simulate_lanes
from gpustat.kalman._kernels.cpu.smoother import Backward
from gpustat.kalman._kernels.system import Inputs, Mode, Moments, Outputs, Structure, System
from gpustat.kalman._kernels.totals import FIELDS

_NO_TOTALS, _NO_INTEGERS = np.empty((0, FIELDS)), np.empty(0, np.int64)
_NO_MOMENTS = Moments(*np.empty((4, 0, 1, 0, 0)))
_MAX_REUSED_TAPE, _of_thread = 2**23, threading.local()


def record_length(structure: Structure) -> int:
    """The values of one step. Only the lower triangle of a covariance is stored."""
    upper = structure.states * (structure.states - 1) // 2
    return structure.record_length - upper * (not structure.square_root)


def workspace_bytes(structure: Structure) -> int:
    return 0


def filter_series(
    structure: Structure,
    mode: Mode,
    inputs: Inputs,
    totals: Array,
    out: Outputs,
    end: Moments | None,
    chunk: Chunk,
) -> None:
    _run(structure, mode, inputs, totals, end or _NO_MOMENTS, out, None, chunk)


def smooth_series(
    structure: Structure,
    inputs: Inputs,
    totals: Array,
    out: Outputs,
    end: Moments | None,
    cumulants: Moments | None,
    chunk: Chunk,
) -> None:
    """Each group of lanes is smoothed right after it is filtered, while its tape is in cache."""
    length = inputs.y.shape[1] * record_length(structure) * lanes_for(structure)
    tape = _tape(length * np.dtype(structure.real).itemsize).view(structure.real)
    backward = Backward(
        tape, cumulants or _NO_MOMENTS, structure.error_decay, _successors(structure)
    )
    _run(structure, Mode.SMOOTH, inputs, totals, end or _NO_MOMENTS, out, backward, chunk)


def _run(
    structure: Structure,
    mode: Mode,
    inputs: Inputs,
    totals: Array,
    end: Moments,
    out: Outputs,
    backward: Backward | None,
    chunk: Chunk,
) -> None:
    """Absent inputs become empty arrays, because Numba would compile again for each None."""
    system, start, y, rows, lengths, earlier = inputs
    complete = Inputs(
        system,
        start,
        y,
        _NO_INTEGERS if rows is None else rows,
        _NO_INTEGERS if lengths is None else lengths,
        _NO_TOTALS if earlier is None else earlier,
    )
    run = filter_kernel(build_for(structure), mode)
    run(complete, totals, end, out, backward, arena_for(structure), chunk.cancelled)


def _tape(size: int) -> Array:
    """A thread reuses its last tape, because touching new pages would slow every short chunk."""
    if size > _MAX_REUSED_TAPE:
        return aligned(size, np.uint8)
    if len(getattr(_of_thread, "tape", ())) < size:
        _of_thread.tape = aligned(size, np.uint8)
    return _of_thread.tape[:size]


@cache
def _successors(structure: Structure) -> Array | None:
    """None leaves that code out of a specialised kernel, so that its states stay in registers."""
    is_needed = any(structure.successors) or build_for(structure).states is None
    return np.array(structure.successors) if is_needed else None


def segment_elements(
    structure: Structure,
    system: System,
    y: Array,
    references: Array,
    elements: Moments,
    chunk: Chunk,
) -> None:
    run = elements_kernel(build_for(structure))
    run(system, y, references, elements, arena_for(structure), chunk.cancelled)


def simulate_series(
    system: System, start: Moments, key: int, states: Array, y: Array, chunk: Chunk
) -> None:
    """The noise and the starting covariance are square roots."""
    memory = _arena_of(start.cov.shape[3] + y.shape[2])
    simulate_lanes(system, start, chunk.start, key, states, y, memory, chunk.cancelled)


def shrink_series(
    arrays: tuple[Array, ...],
    y: Array,
    means: Array,
    least_squares: Array,
    weights: Array,
    chunk: Chunk,
) -> None:
    """`shrink_lanes` names the `arrays`."""
    shrink_lanes(
        arrays,
        y,
        means,
        least_squares,
        weights,
        _arena_of(y.shape[2]),
        chunk.cancelled,
    )


def _arena_of(size: int) -> Any:
    return arena(8 * LANES * 2 * (size + 3) ** 2)
