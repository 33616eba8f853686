"""The smoother."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat.kalman._kernels.system import Outputs
from gpustat.kalman._kernels.totals import CANCELLATION, SINGULAR, Totals
from gpustat.kalman._linear import segments
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._linear.delivery import deliver, state_fields, var_width
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.model import Model
from gpustat.kalman._results.filtered import SmoothResult
from gpustat.kalman._series.batch import Batch, Columns

# Where later data outweigh a filtered variance by more than this, as after a long gap, the
# subtraction of what they explain loses too many digits. That series is redone with square roots.
MAX_CANCELLATION = {np.float64: 2e3, np.float32: 30}
_REDONE_AT_ONCE = 2**25  # Values of the output.


def smooth(
    model: Model,
    y: Any,
    *,
    series: Any = None,
    time: Any = None,
    values: Any = None,
    cov: str = "diag",
    square_root: bool = False,
    dtype: Any = np.float64,
    device: str | None = None,
) -> SmoothResult:
    """The distribution of the state at each time, given all the data. Arguments are `filter`'s."""
    columns = Columns(series, time, values)
    options = {"square_root": square_root, "dtype": dtype, "keeps_states": True}
    with begin(model, y, device, columns, **options) as (job, batch):
        out = job.outputs(job.steps, (job.structure.reported, var_width(job, cov)))
        return _run(job, batch, out, cov, None)


def smooth_states(
    model: Model, y: Any, names: Sequence[str] | None, device: str | None
) -> SmoothResult:
    """`smooth`, keeping only the states with these names, or all."""
    with begin(model, y, device, keeps_states=True) as (job, batch):
        states = list(job.source.names or ())
        columns = [states.index(name) for name in names] if names else None
        width = len(names) if names else job.structure.reported
        result = _run(job, batch, job.outputs(job.steps, (width, width)), "diag", columns)
        return replace(result, _names=names or job.source.names)


def _run(
    job: FilterPlan, batch: Batch, out: Outputs, cov: str, columns: list[int] | None
) -> SmoothResult:
    widths, layout = (job.structure.reported, var_width(job, cov)), batch.layout
    sums = _smooth(job, out, widths, columns)
    totals = Totals(*sums.T)
    strained = np.flatnonzero(totals.cancellation > MAX_CANCELLATION[job.structure.real])
    strained = strained[totals.status[strained] < SINGULAR]
    group = max(_REDONE_AT_ONCE // (job.steps * sum(widths)), 1)
    for first in range(0, len(strained), group):
        rows = strained[first : first + group]
        careful = job.only(rows, job.structure._replace(square_root=True))
        again = careful.outputs(job.steps, (out.mean.shape[2], out.var.shape[2]))
        sums[rows], placed = _smooth(careful, again, widths, columns), job.output_device.put(rows)
        out.mean[placed], out.var[placed] = again[:2]
    status = job.conclude(totals, out)
    return SmoothResult(
        **state_fields(job, layout, out, cov) | deliver(job, layout, loglik=totals.loglik.copy()),
        status=layout.restore(status),
    )


def _smooth(
    job: FilterPlan, out: Outputs, widths: tuple[int, int], columns: list[int] | None
) -> Floats:
    """Fill `out`, with only these `columns` of the states if any, and return the totals."""

    def work(job: FilterPlan, chunk: Chunk, y: Array, target: Outputs, totals: Array) -> None:
        part, dtype = target, job.structure.stored
        if columns:
            part = Outputs.empty(job.device.xp, chunk.size, job.steps, widths, dtype)
        segments.smooth_chunk(job, job.inputs(chunk.rows, y, smooths=True), totals, part, chunk)
        if columns:
            chosen = job.device.put(columns)
            target.mean[...], target.var[...] = (
                part.mean[:, :, chosen],
                part.var[:, :, chosen],
            )
        job.blank_past_ends(chunk.rows, target)

    totals, scratch = (
        np.empty((job.count, CANCELLATION + 1)),
        8 * job.steps * sum(widths) * bool(columns),
    )
    segments.run(job, work, "Kalman smoother", out, totals, scratch=scratch)
    return totals
