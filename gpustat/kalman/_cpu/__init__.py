"""The CPU's kernels, behind the signatures that `_cuda` shares."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.simd import arena
from gpustat.kalman._cpu.build import arena_for, build_for, lanes_for
from gpustat.kalman._cpu.filter import filter_kernel
from gpustat.kalman._cpu.shrinkage import shrink_lanes
from gpustat.kalman._cpu.simulation import LANES, simulate_lanes
from gpustat.kalman._cpu.smoother import smoother_kernel
from gpustat.kalman._system import Inputs, Mode, Moments, Outputs, Structure, System
from gpustat.kalman._totals import Totals

__all__ = ["lanes_for"]


def record_length(structure: Structure) -> int:
    """The tape keeps only the lower triangle of a covariance."""
    upper = structure.states * (structure.states - 1) // 2
    return structure.record - upper * (not structure.square_root)


def scratch_bytes(structure: Structure, output_bytes: int) -> int:
    """For one series."""
    return 0


def filter_series(
    structure: Structure, mode: Mode, inputs: Inputs, out: Outputs, chunk: Chunk
) -> tuple[Totals, Moments, Array]:
    """Also returns the state after each series' last step and the tape, if the mode keeps them."""
    count, steps, lanes = len(inputs.rows), inputs.y.shape[1], lanes_for(structure)
    totals = np.empty((count, len(Totals._fields)))
    kept = count * (mode in (Mode.FILTER, Mode.TAPE))
    end = Moments._make(map(np.zeros, structure.moment_shapes(kept)))
    groups = -(-count // lanes) * (mode == Mode.TAPE)
    tape = np.empty((groups, steps * record_length(structure) * lanes), structure.real)
    run = filter_kernel(build_for(structure), mode)
    run(_read_only(inputs), totals, end, out, tape, arena_for(structure), chunk.cancelled)
    return Totals(*totals.T), end, tape


def smooth_series(
    structure: Structure, system: System, tape: Array, later: Moments, out: Outputs, chunk: Chunk
) -> Array:
    """Take `later`, which is what later steps say, back to the start of the tape.

    Returns each series' strain: the most by which later data outweigh a filtered variance.
    """
    build = build_for(structure._replace(transition=structure.backward_transition))
    strains = np.empty(len(out.mean))
    run = smoother_kernel(build._replace(varies=True, diagonal_noise=False, design=None))
    room = arena_for(structure)
    transitions = _read_only(system.transition)
    run(
        transitions,
        structure.observed,
        structure.fading,
        tape,
        later,
        strains,
        out,
        room,
        chunk.cancelled,
    )
    return strains


def simulate_series(
    system: System, start: Moments, key: int, states: Array, y: Array, chunk: Chunk
) -> None:
    """The noise and the starting covariance are square roots."""
    room = _room(start.cov.shape[3] + y.shape[2])
    simulate_lanes(*_read_only((system, start)), chunk.start, key, states, y, room, chunk.cancelled)


def shrink_series(
    arrays: tuple[Array, ...], y: Array, means: Array, plain: Array, weights: Array, chunk: Chunk
) -> None:
    """`shrink_lanes` names the `arrays`."""
    shrink_lanes(
        *_read_only((arrays, y)), means, plain, weights, _room(y.shape[2]), chunk.cancelled
    )


def _read_only(value: Any) -> Any:
    """Numba would compile again for each mix of arrays that are and are not."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_read_only, value))
    view = value.view()
    view.flags.writeable = False
    return view


def _room(size: int) -> Any:
    return arena(8 * LANES * 2 * (size + 3) ** 2)
