"""The smoother."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._core.types import DeviceChoice
from gpustat.kalman._gaussian import estimates as gaussian
from gpustat.kalman._gaussian.methods import Method
from gpustat.kalman._gaussian.plan import Matched
from gpustat.kalman._kernels.system import Outputs
from gpustat.kalman._kernels.totals import CANCELLATION, SINGULAR, Totals
from gpustat.kalman._linear import scan, segments
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._linear.whitening import whitened
from gpustat.kalman._models.model import Model
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._results.delivery import deliver, state_fields, var_width
from gpustat.kalman._results.filtered import SmoothResult
from gpustat.kalman._series.batch import Batch, Columns
from gpustat.kalman._series.types import ColumnNames, Observations

# A smoothed variance is the filtered one less what later data explain. Above this cancellation, as
# after a long gap, too few digits are left, and that series is smoothed again with square roots.
MAX_CANCELLATION = {np.float64: 2e3, np.float32: 30}
_MAX_REDONE_VALUES = 2**25  # Of the output, in one pass.


def smooth(
    model: Model | Nonlinear | Matched,
    y: Observations,
    *,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    method: Method = None,
    cov: str = "diag",
    square_root: bool = False,
    dtype: DTypeLike = np.float64,
    device: DeviceChoice = None,
) -> SmoothResult:
    """Estimate the state at each time from all the data.

    Where fewer than about eight digits of a variance would be left, as after a long gap or a huge
    `initial_cov`, that series is smoothed again with square roots.

    Parameters
    ----------
    model, y, series, time, values, method
        The model and the data, as in `loglik`.
    cov : {"diag", "full"}
        "full" keeps the whole covariance matrices, and not only the variances.
    square_root, dtype
        As in `loglik`.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    SmoothResult
        The states' means and variances.

    References
    ----------
    de Jong (1989), Smoothing and interpolation with the state-space model, Journal of the American
    Statistical Association 84, 1085-1088.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> kalman.smooth(level, [1120, 1160, np.nan, 1210]).mean.round().ravel()
    array([1158., 1162., 1166., 1170.])
    """
    columns = Columns(series, time, values)
    options: dict[str, Any] = {"method": method, "square_root": square_root, "dtype": dtype}
    if isinstance(model, Nonlinear | Matched):
        return gaussian.smooth(model, y, device, columns, cov, **options)
    with begin(model, y, device, columns, keeps_states=True, **options) as (plan, batch):
        states = plan.structure.reported
        out = plan.outputs(plan.steps, (states, var_width(states, cov)))
        return _run(plan, batch, out, cov, None)


def smooth_states(
    model: Model, y: Any, names: Sequence[str] | None, device: str | None
) -> SmoothResult:
    """`smooth`, keeping only the states with these names, or all."""
    with begin(model, y, device, keeps_states=True) as (plan, batch):
        states = list(plan.source.names or ())
        columns = [states.index(name) for name in names] if names else None
        width = len(names) if names else plan.structure.reported
        result = _run(plan, batch, plan.outputs(plan.steps, (width, width)), "diag", columns)
        return replace(result, _names=names or plan.source.names)


def _run(
    plan: FilterPlan, batch: Batch, out: Outputs, cov: str, columns: list[int] | None
) -> SmoothResult:
    plan, correction = whitened(plan)
    states, layout = plan.structure.reported, batch.layout
    widths = states, var_width(states, cov)
    if not scan.is_faster(plan) or (sums := _scan(plan, out, widths, columns)) is None:
        sums = _smooth(plan, out, widths, columns)
    totals = Totals(*sums.T)
    imprecise = np.flatnonzero(totals.cancellation > MAX_CANCELLATION[plan.structure.real])
    imprecise = imprecise[totals.status[imprecise] < SINGULAR]
    group = max(_MAX_REDONE_VALUES // (plan.steps * sum(widths)), 1)
    for first in range(0, len(imprecise), group):
        rows = imprecise[first : first + group]
        with_roots = plan.only(rows, plan.structure._replace(square_root=True))
        redone = with_roots.outputs(plan.steps, (out.mean.shape[2], out.var.shape[2]))
        sums[rows] = _smooth(with_roots, redone, widths, columns)
        indices = plan.output_device.put(rows)
        out.mean[indices], out.var[indices] = redone[:2]
    status = plan.finish(totals, out)
    return SmoothResult(
        **state_fields(plan.device, layout, out, cov)
        | deliver(plan.device, layout, loglik=totals.loglik + correction),
        _names=plan.source.names,
        status=layout.restore(status),
    )


def _scan(
    plan: FilterPlan, out: Outputs, widths: tuple[int, int], columns: list[int] | None
) -> Floats | None:
    """`_smooth` in parallel over time, or None if that would lose digits."""
    states = plan.outputs(plan.steps, widths) if columns else out
    sums = scan.smooth(plan, states)
    if sums is None or (sums[:, CANCELLATION] > MAX_CANCELLATION[np.float64]).any():
        return None
    if columns:
        indices = plan.output_device.put(columns)
        out.mean[...], out.var[...] = states.mean[:, :, indices], states.var[:, :, indices]
    replace(plan, device=plan.output_device).blank_past_ends(slice(None), out)
    return sums


def _smooth(
    plan: FilterPlan, out: Outputs, widths: tuple[int, int], columns: list[int] | None
) -> Floats:
    """Fill `out`, with only these `columns` of the states if any, and return the totals."""

    def work(plan: FilterPlan, chunk: Chunk, y: Array, target: Outputs, totals: Array) -> None:
        part, dtype = target, plan.structure.stored
        if columns:
            part = Outputs.empty(plan.device.xp, chunk.size, plan.steps, widths, dtype)
        segments.smooth_chunk(plan, plan.inputs(chunk.rows, y, smooths=True), totals, part, chunk)
        if columns:
            indices = plan.device.put(columns)
            target.mean[...] = part.mean[:, :, indices]
            target.var[...] = part.var[:, :, indices]
        plan.blank_past_ends(chunk.rows, target)

    totals, scratch = (
        np.empty((plan.count, CANCELLATION + 1)),
        8 * plan.steps * sum(widths) * bool(columns),
    )
    segments.run(plan, work, "Kalman smoother", out, totals, scratch=scratch)
    return totals
