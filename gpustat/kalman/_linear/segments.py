"""The smoother's two passes over a chunk of series, in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat.kalman._kernels.system import Inputs, Moments, Outputs, Structure, System
from gpustat.kalman._kernels.totals import CANCELLATION, FIELDS
from gpustat.kalman._kernels.twins import Kernels
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.matrices import during

# Bytes. A series with a longer tape is cut into segments, which are filtered again on the way back.
LONGEST_TAPE = 2**22


def run(
    plan: FilterPlan, work: Callable[..., object], label: str, *arrays: Any, scratch: float = 0
) -> None:
    """`FilterPlan.run` for work that smooths, and that needs `scratch` bytes a series besides."""
    structure, length = plan.structure, _segment_length(plan.structure, plan.steps)

    def bytes_each(kernels: Kernels) -> float:
        return scratch + 12 * kernels.record_length(structure) * length

    plan.run(work, label, *arrays, effort=2, scratch=bytes_each)


def smooth_chunk(
    plan: FilterPlan, inputs: Inputs, totals: Array, out: Outputs, chunk: Chunk
) -> None:
    structure, xp = plan.structure, plan.device.xp
    if (length := _segment_length(structure, plan.steps)) == plan.steps:
        plan.kernels.smooth_series(structure, inputs, totals, out, None, None, chunk)
        return
    shapes = structure.moment_shapes(chunk.size)
    final = Moments._make(map(xp.empty, shapes))
    cumulants = Moments._make([*map(xp.zeros, shapes[:3]), final.equations])
    if structure.square_root:
        cumulants.cov[...] = xp.eye(structure.states)

    def run_segment(steps: slice, start: Moments, earlier: Array, widths: tuple[int, ...]) -> Any:
        system = System._make(map(plan.device.put, during(inputs.system, steps)))
        segment = Inputs(system, start, plan.device.put(inputs.y[:, steps]), earlier=earlier)
        is_last, sums = steps.stop >= plan.steps, xp.empty((chunk.size, FIELDS))
        end = final if is_last else Moments._make(map(xp.empty, shapes))
        part = Outputs.empty(xp, chunk.size, segment.y.shape[1], widths, structure.stored)
        plan.kernels.smooth_series(structure, segment, sums, part, end, cumulants, chunk)
        return end, sums, part

    segments = [slice(t, t + length) for t in range(0, plan.steps, length)]
    checkpoints = [(inputs.start, None)]
    for steps in segments[:-1]:
        checkpoints.append(run_segment(steps, *checkpoints[-1], ())[:2])
    for steps in reversed(segments):
        _, sums, part = run_segment(
            steps, *checkpoints.pop(), (out.mean.shape[2], out.var.shape[2])
        )
        out.mean[:, steps], out.var[:, steps] = part[:2]
        if steps is segments[-1]:
            totals[...] = sums[:, : totals.shape[1]]
        totals[:, CANCELLATION] = xp.fmax(totals[:, CANCELLATION], sums[:, CANCELLATION])


def _segment_length(structure: Structure, steps: int) -> int:
    """Below the square root of the steps, the checkpoints would take more memory than the tape."""
    return min(max(LONGEST_TAPE // (8 * structure.record_length), math.isqrt(steps)), steps)
