"""The GPU's kernels: a series to a thread, to a team of lanes, or to a block if it is large."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.kalman._kernels import system as constants
from gpustat.kalman._kernels.system import (
    MAX_SPECIALISED,
    Inputs,
    Mode,
    Moments,
    Outputs,
    Structure,
    System,
    transposed,
)
from gpustat.kalman._kernels.totals import LOG_TWO_PI

MAX_THREADS = 128
# One thread can hold this many states or observed variables in registers, fewer if it smooths,
# and this many states if the diffuse ones count twice.
MAX_IN_REGISTERS, MAX_SMOOTHED_IN_REGISTERS, MAX_WITH_START = 4, 2, 6
SHARED_BYTES = 48 * 1024
SIMULATE = Kernel("kalman/simulate.cu", "simulate_series")
SHRINK = Kernel("kalman/shrink.cu", "shrink_series")
_C_TYPES = {np.float64: "double", np.float32: "float"}


def record_length(structure: Structure) -> int:
    return structure.record_length


def workspace_bytes(structure: Structure) -> int:
    return 16 * _workspace(structure, backward=True)


def filter_series(
    structure: Structure,
    mode: Mode,
    inputs: Inputs,
    totals: Array,
    out: Outputs,
    end: Moments | None,
    chunk: Chunk,
) -> None:
    _launch_filter(structure, mode, inputs, totals, out, end, None)


def smooth_series(
    structure: Structure,
    inputs: Inputs,
    totals: Array,
    out: Outputs,
    end: Moments | None,
    cumulants: Moments | None,
    chunk: Chunk,
) -> None:
    count, steps, transition = len(totals), inputs.y.shape[1], inputs.system.transition
    tape = gpu.cupy().empty(count * steps * structure.record_length, structure.real)
    if (
        end is None and structure.diffuse_states
    ):  # The backward pass needs the start's final equations.
        end = Moments._make(map(gpu.cupy().empty, structure.moment_shapes(count)))
    cumulants = cumulants or Moments(None, None, None, end and end.equations)
    _launch_filter(structure, Mode.SMOOTH, inputs, totals, out, end, tape)
    if out.mean.shape[2]:
        (team, teams, _), width = _teams(structure, smooths=True), out.var.shape[2]
        smoother_kernel(structure).launch(
            *(blocks_for(count, teams), team * teams, transition, _strides([transition])),
            *(count, steps, width, structure.error_decay),
            _global_workspace(structure, count, smooths=True, backward=True),
            *(tape, *cumulants, totals.shape[1], totals, out.mean, out.var if width else None),
        )


def segment_elements(
    structure: Structure,
    system: System,
    y: Array,
    references: Array,
    elements: Moments,
    chunk: Chunk,
) -> None:
    structure, (count, steps, _) = structure._replace(diffuse="1" * structure.states), y.shape
    team, teams, _ = _teams(structure, smooths=False)
    elements_kernel(structure).launch(
        *(blocks_for(count, teams), team * teams, *system, _strides(system), y, references),
        *(count, steps, _global_workspace(structure, count, False, False), *elements),
    )


def simulate_series(
    system: System, start: Moments, key: int, states: Array, y: Array, chunk: Chunk
) -> None:
    (count, steps, p), m, model = y.shape, start.cov.shape[3], (*system, *start[:2])
    work = gpu.cupy().empty(count * (3 * m + p + 1))
    SIMULATE.launch(
        *(blocks_for(count, MAX_THREADS), MAX_THREADS, *model, _strides(model)),
        *(count, steps, m, states.shape[2], p, chunk.start, key, work, states, y),
    )


def shrink_series(
    arrays: tuple[Array, ...],
    y: Array,
    means: Array,
    least_squares: Array,
    weights: Array,
    chunk: Chunk,
) -> None:
    (count, steps, p), m = y.shape, means.shape[2]
    work = gpu.cupy().empty(count * (2 * m + p))
    SHRINK.launch(
        *(blocks_for(count, MAX_THREADS), MAX_THREADS, *arrays, _strides(arrays[:4])),
        *(y, count, steps, m, p, work, means, least_squares, weights),
    )


def _launch_filter(
    structure: Structure,
    mode: Mode,
    inputs: Inputs,
    totals: Array,
    out: Outputs,
    end: Moments | None,
    tape: Array | None,
) -> None:
    model, count, smooths = (*inputs.system, *inputs.start), len(totals), mode == Mode.SMOOTH
    team, teams, _ = _teams(structure, smooths)
    horizon, width = out.mean.shape[1] * (mode == Mode.FORECAST), out.var.shape[2]
    filter_kernel(structure, mode).launch(
        *(blocks_for(count, teams), team * teams, *model, _strides(model), *inputs[2:]),
        *(count, inputs.y.shape[1], horizon, width),
        _global_workspace(structure, count, smooths, backward=False),
        *(tape, totals.shape[1], totals, *(end or [None] * 4)),
        *(array if array.size else None for array in out),
    )


def _global_workspace(
    structure: Structure, count: int, smooths: bool, backward: bool
) -> Array | None:
    """Global memory for workspaces that do not fit on the chip."""
    is_on_chip, size = _teams(structure, smooths)[2], count * _workspace(structure, backward)
    return None if is_on_chip else gpu.cupy().empty(size, structure.real)


@cache
def filter_kernel(structure: Structure, mode: Mode) -> Kernel:
    template = *_template(structure, smooths=mode == Mode.SMOOTH), int(mode)
    return Kernel("kalman/filter.cu", "filter_series", template, macros_for(structure, False))


@cache
def smoother_kernel(structure: Structure) -> Kernel:
    rotation = " ".join(["?" * structure.states] * structure.states)
    backward = rotation if structure.square_root else transposed(structure.transition)
    macros = macros_for(structure._replace(transition=backward), backward=True)
    return Kernel("kalman/smooth.cu", "smooth_series", _template(structure, True), macros)


@cache
def elements_kernel(structure: Structure) -> Kernel:
    template, macros = _template(structure, smooths=False), macros_for(structure, False)
    return Kernel("kalman/elements.cu", "segment_elements", template, macros)


def _template(structure: Structure, smooths: bool) -> tuple[str | int, ...]:
    return _C_TYPES[structure.real], _C_TYPES[structure.stored], *_teams(structure, smooths)


def macros_for(structure: Structure, backward: bool) -> tuple[tuple[str, int | str], ...]:
    is_general = structure.states > MAX_SPECIALISED
    macros: dict[str, int | str] = {
        "REAL": _C_TYPES[structure.real],
        "STATES": structure.states,
        "REPORTED": structure.reported,
        "OBSERVED": structure.observed,
        "DIFFUSE_STATES": structure.diffuse_states,
        "DESIGN": f'"{structure.design}"',
        "DIAGONAL_NOISE": int(structure.diagonal_noise),
        "VARIES": int(structure.varies),
        "SQUARE_ROOT": int(structure.square_root),
        "GENERAL": int(is_general),
        "BACKWARD": int(backward),
        "RECORD": structure.record_length,
        "WORKSPACE": _workspace(structure, backward),
        "LOG_TWO_PI": repr(LOG_TWO_PI),
        "PRECISION_FLOOR": repr(structure.precision_floor),
    }
    for name in ("NEGLIGIBLE", "VANISHED", "WELL_DETERMINED", "EMPTY"):
        macros[name] = repr(getattr(constants, name))
    if not is_general:
        return *macros.items(), ("TRANSITION", f'"{structure.transition}"')
    is_nonzero = np.array(list(map(list, structure.transition.split()))) != "0"
    starts, columns = [0, *is_nonzero.sum(axis=1).cumsum()], [*is_nonzero.nonzero()[1], 0]
    sparse_rows = (
        ("ROW_STARTS", ",".join(map(str, starts))),
        ("ROW_COLUMNS", ",".join(map(str, columns))),
    )
    return *macros.items(), *sparse_rows


def _workspace(structure: Structure, backward: bool) -> int:
    """The values in a `Workspace`; the kernels assert that they suffice."""
    m, q, pitch = structure.states, max(structure.diffuse_states, 1), (structure.states + 1) | 1
    extra = structure.square_root * (4 * m + 2) + backward * (2 * pitch + q)
    return m * (pitch + 4 + 2 * q + extra) + q * (q + 4)


@cache
def _teams(structure: Structure, smooths: bool) -> tuple[int, int, bool]:
    """Lanes to a series, series to a block, and whether their workspaces fit on the chip."""
    in_registers = MAX_SMOOTHED_IN_REGISTERS if smooths else MAX_IN_REGISTERS
    fits = max(structure.states, structure.observed) <= in_registers and not structure.square_root
    if fits and structure.states + structure.diffuse_states <= MAX_WITH_START:
        return 1, MAX_THREADS, True
    size = _workspace(structure, smooths) * np.dtype(structure.real).itemsize
    if structure.states > MAX_SPECIALISED:
        return MAX_THREADS, 1, size <= SHARED_BYTES
    team = min(max(1 << structure.states.bit_length(), 8), WARP)  # A lane for the mean, too.
    per_warp = WARP // team
    warps = min(SHARED_BYTES // (size * per_warp), MAX_THREADS // WARP)
    return (team, warps * per_warp, True) if warps else (team, MAX_THREADS // team, False)


def _strides(arrays: Iterable[Array]) -> tuple[int, ...]:
    """The series and time strides of arrays of (series or 1, time or 1, rows, columns)."""
    strides: list[int] = []
    for array in arrays:
        series, times, rows, columns = array.shape
        strides += times * rows * columns * (series > 1), rows * columns * (times > 1)
    return tuple(strides)
