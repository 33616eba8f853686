"""The GPU's kernels: a series to a thread, to a team of lanes, or to a block if it is large."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array, fill, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.kalman import _system
from gpustat.kalman._system import (
    MOST_SPECIALISED,
    Inputs,
    Mode,
    Moments,
    Outputs,
    Structure,
    System,
)
from gpustat.kalman._totals import Totals

MOST_THREADS = 128
# What one thread can hold: states or observed variables, and states with the diffuse ones again.
MOST_IN_REGISTERS, MOST_SMOOTHED_IN_REGISTERS, MOST_WITH_START = 4, 2, 6
SHARED_BYTES = 48 * 1024
SIMULATE = Kernel("kalman/simulate.cu", "simulate_series")
SHRINK = Kernel("kalman/shrink.cu", "shrink_series")
_C_TYPES = {np.float64: "double", np.float32: "float"}


def record_length(structure: Structure) -> int:
    return structure.record


def scratch_bytes(structure: Structure, output_bytes: int) -> int:
    """For one series. Results are written with the series last, and then turned."""
    return 2 * output_bytes + 16 * _workspace(structure, backward=True)


def filter_series(
    structure: Structure, mode: Mode, inputs: Inputs, out: Outputs, chunk: Chunk
) -> tuple[Totals, Moments, Array]:
    xp, count, steps = gpu.cupy(), len(inputs.rows), inputs.y.shape[1]
    model = *inputs.system, *inputs.start
    team, teams, on_chip = _teams(structure, smooths=mode == Mode.TAPE)
    overflow = xp.empty(0 if on_chip else count * _workspace(structure, False), structure.real)
    tape = xp.empty(count * steps * structure.record * (mode == Mode.TAPE), structure.real)
    totals = xp.empty((len(Totals._fields), count))
    kept = count * (mode in (Mode.FILTER, Mode.TAPE))
    end = Moments._make(map(xp.empty, structure.moment_shapes(kept)))
    horizon, width = out.mean.shape[1] * (mode == Mode.FORECAST), out.spread.shape[2]
    with _series_last(out) as turned:
        filter_kernel(structure, mode).launch(
            *(blocks_for(count, teams), team * teams, *model, _strides(model)),
            *(inputs.y, inputs.rows, inputs.lengths, count, steps, horizon, width),
            *(overflow, tape, totals, *end, *turned),
        )
    return Totals(*to_host(totals)), end, tape


def smooth_series(
    structure: Structure, system: System, tape: Array, later: Moments, out: Outputs, chunk: Chunk
) -> Array:
    xp, (count, steps, width) = gpu.cupy(), out.spread.shape
    team, teams, on_chip = _teams(structure, smooths=True)
    overflow = xp.empty(0 if on_chip else count * _workspace(structure, True), structure.real)
    strains = xp.empty(count)
    with _series_last(out[:2]) as turned:
        smoother_kernel(structure).launch(
            *(blocks_for(count, teams), team * teams, system.transition, _strides(system[:1])),
            *(count, steps, width, structure.fading, overflow, tape, *later, strains, *turned),
        )
    return strains


def simulate_series(
    system: System, start: Moments, key: int, states: Array, y: Array, chunk: Chunk
) -> None:
    (count, steps, p), m, model = y.shape, start.cov.shape[3], (*system, *start[:2])
    work = gpu.cupy().empty(count * (3 * m + p + 1))
    with _series_last((states, y)) as turned:
        SIMULATE.launch(
            *(blocks_for(count, MOST_THREADS), MOST_THREADS, *model, _strides(model)),
            *(count, steps, m, states.shape[2], p, chunk.start, key, work, *turned),
        )


def shrink_series(
    arrays: tuple[Array, ...], y: Array, means: Array, plain: Array, weights: Array, chunk: Chunk
) -> None:
    (count, steps, p), m = y.shape, means.shape[2]
    work = gpu.cupy().empty(count * (2 * m + p))
    with _series_last((means, plain, weights)) as turned:
        SHRINK.launch(
            *(blocks_for(count, MOST_THREADS), MOST_THREADS, *arrays, _strides(arrays[:4])),
            *(y, count, steps, m, p, work, *turned),
        )


@cache
def filter_kernel(structure: Structure, mode: Mode) -> Kernel:
    template = *_template(structure, smooths=mode == Mode.TAPE), int(mode)
    return Kernel("kalman/filter.cu", "filter_series", template, _macros(structure, False))


@cache
def smoother_kernel(structure: Structure) -> Kernel:
    rotation = " ".join(["?" * structure.states] * structure.states)
    back = rotation if structure.square_root else structure.backward_transition
    macros = _macros(structure._replace(transition=back), backward=True)
    return Kernel("kalman/smooth.cu", "smooth_series", _template(structure, True), macros)


def _template(structure: Structure, smooths: bool) -> tuple[str | int, ...]:
    return _C_TYPES[structure.real], _C_TYPES[structure.stored], *_teams(structure, smooths)


def _macros(structure: Structure, backward: bool) -> tuple[tuple[str, int | str], ...]:
    is_general = structure.states > MOST_SPECIALISED
    macros: dict[str, int | str] = {
        "REAL": _C_TYPES[structure.real],
        "STATES": structure.states,
        "REPORTED": structure.reported,
        "OBSERVED": structure.observed,
        "UNKNOWNS": structure.unknowns,
        "DESIGN": f'"{structure.design}"',
        "DIAGONAL_NOISE": int(structure.diagonal_noise),
        "VARIES": int(structure.varies),
        "SQUARE_ROOT": int(structure.square_root),
        "GENERAL": int(is_general),
        "BACKWARD": int(backward),
        "RECORD": structure.record,
        "WORKSPACE": _workspace(structure, backward),
        "PRECISION_FLOOR": repr(structure.precision_floor),
    }
    for name in ("NEGLIGIBLE", "VANISHED", "WELL_DETERMINED", "EMPTY"):
        macros[name] = repr(getattr(_system, name))
    if not is_general:
        return *macros.items(), ("TRANSITION", f'"{structure.transition}"')
    is_link = np.array(list(map(list, structure.transition.split()))) != "0"
    starts, columns = [0, *is_link.sum(axis=1).cumsum()], [*is_link.nonzero()[1], 0]
    links = ("ROW_STARTS", ",".join(map(str, starts))), ("ROW_COLUMNS", ",".join(map(str, columns)))
    return *macros.items(), *links


def _workspace(structure: Structure, backward: bool) -> int:
    """The values in a `Workspace`; the kernels assert that they suffice."""
    m, q, pitch = structure.states, max(structure.unknowns, 1), (structure.states + 1) | 1
    more = structure.square_root * (4 * m + 2) + backward * (2 * pitch + q)
    return m * (pitch + 4 + 2 * q + more) + q * (q + 4)


def _teams(structure: Structure, smooths: bool) -> tuple[int, int, bool]:
    """Lanes to a series, series to a block, and whether their workspaces fit on the chip."""
    in_registers = MOST_SMOOTHED_IN_REGISTERS if smooths else MOST_IN_REGISTERS
    fits = max(structure.states, structure.observed) <= in_registers and not structure.square_root
    if fits and structure.states + structure.unknowns <= MOST_WITH_START:
        return 1, MOST_THREADS, True
    size = _workspace(structure, smooths) * np.dtype(structure.real).itemsize
    if structure.states > MOST_SPECIALISED:
        return MOST_THREADS, 1, size <= SHARED_BYTES
    team = min(max(1 << structure.states.bit_length(), 8), WARP)  # A lane for the mean, too.
    per_warp = WARP // team
    warps = min(SHARED_BYTES // (size * per_warp), MOST_THREADS // WARP)
    return (team, warps * per_warp, True) if warps else (team, MOST_THREADS // team, False)


def _strides(arrays: Iterable[Array]) -> Array:
    """The series and time strides of arrays of (series or 1, time or 1, ...)."""
    strides = [
        [array.size // len(array) * (len(array) > 1), array[0, 0].size * (array.shape[1] > 1)]
        for array in arrays
    ]
    return gpu.cupy().asarray(strides, np.int64)


@contextmanager
def _series_last(targets: Sequence[Array]) -> Iterator[list[Array]]:
    """Arrays for a kernel to write in the order that coalesces. They are then turned."""
    xp = gpu.cupy()
    turned = [xp.empty((*array.shape[1:], len(array)), array.dtype) for array in targets]
    yield turned
    for target, values in zip(targets, turned, strict=True):
        if target.size:
            fill(target, xp.moveaxis(values, -1, 0))
