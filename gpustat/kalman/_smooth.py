"""The smoother."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat.kalman import _backward
from gpustat.kalman._estimates import Estimates, deliver, spread_width, state_fields
from gpustat.kalman._job import Job, begin
from gpustat.kalman._layout import Batch, Columns
from gpustat.kalman._model import Model
from gpustat.kalman._system import Outputs
from gpustat.kalman._totals import SINGULAR, Totals

# Where later data outweigh a filtered variance by more than this, as after a long gap, the
# subtraction of what they explain loses too many digits. That series is redone with square roots.
MOST_STRAIN = {np.float64: 2e3, np.float32: 30}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SmoothResult(Estimates):
    """The state given all the data. It is NaN for a diffuse state that they do not determine.

    Attributes:
        loglik: The log-likelihood of each series.
        cov: The whole covariance matrices with `cov="full"`, else None.
    """

    loglik: Any
    cov: Any

    _TITLE = "Kalman smoother"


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
    with begin(model, y, device, columns, square_root=square_root, dtype=dtype) as (job, batch):
        out = job.outputs(job.steps, (job.structure.reported, spread_width(job, cov)))
        return _run(job, batch, out, cov, None)


def smooth_states(
    model: Model, y: Any, names: Sequence[str] | None, device: str | None
) -> SmoothResult:
    """`smooth`, keeping only the states with these names, or all."""
    with begin(model, y, device) as (job, batch):
        states = list(job.source.names or ())
        columns = [states.index(name) for name in names] if names else None
        width = len(names) if names else job.structure.reported
        result = _run(job, batch, job.outputs(job.steps, (width, width)), "diag", columns)
        return replace(result, _names=names or job.source.names)


def _run(job: Job, batch: Batch, out: Outputs, cov: str, columns: list[int] | None) -> SmoothResult:
    structure = job.structure
    sums = np.empty((len(Totals._fields), len(batch.y)))
    widths = structure.reported, spread_width(job, cov)

    def work(job: Job, chunk: Chunk, target: Outputs, own_sums: Floats) -> None:
        holder = job.holder
        part = job.outputs(job.steps, widths, chunk.size) if columns else target
        inputs = job.inputs(chunk.rows, structure, smooths=True)
        totals, strains = _backward.smooth_chunk(job, structure, inputs, part, chunk)
        own_sums.T[...] = totals
        is_strained = (strains > MOST_STRAIN[structure.real]) & (totals.status < SINGULAR)
        if len(own := np.flatnonzero(is_strained)):
            careful, rows = structure._replace(square_root=True), chunk.start + own
            inputs, again = job.inputs(rows, careful), job.outputs(job.steps, widths, len(rows))
            own_sums.T[:, own], _ = _backward.smooth_chunk(job, careful, inputs, again, chunk)
            part.mean[holder.put(own)], part.spread[holder.put(own)] = again[:2]
        if columns:
            target.mean[...], target.spread[...] = (a[:, :, holder.put(columns)] for a in part[:2])

    _backward.run(job, work, "Kalman smoother", out, sums.T)
    totals, layout = Totals(*sums), batch.layout
    status = job.conclude(totals, out, batch)
    return SmoothResult(
        **state_fields(job, layout, out, cov) | deliver(job, layout, loglik=totals.loglik),
        status=layout.restore(status),
    )
