"""What `kalman.loglik`, `filter`, `smooth` and `forecast` return for a nonlinear model."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.status import report, warn_of
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError
from gpustat.kalman._gaussian.plan import GaussianPlan, Matched, begin
from gpustat.kalman._kernels import totals as linear
from gpustat.kalman._kernels.system import Mode, Moments
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._results.delivery import deliver, state_fields, var_width
from gpustat.kalman._results.filtered import FilterResult, Forecast, SmoothResult
from gpustat.kalman._results.state import State
from gpustat.kalman._series.batch import Columns
from gpustat.kalman._series.types import (
    Observations,
    PerSeries,
)

STATUS_MESSAGES = linear.STATUS_MESSAGES | {
    "singular": "an innovation variance is zero or lost to rounding, so the results are NaN",
    "not finite": (
        "y holds an infinity, or a function of the model has no finite value near the state's "
        "mean, so the results are NaN"
    ),
}


def loglik(
    model: Nonlinear | Matched,
    y: Observations,
    device: DeviceChoice,
    columns: Columns,
    **options: Any,
) -> PerSeries:
    with begin(model, y, device, columns, **options) as (plan, batch):
        _, totals, _ = plan.run(Mode.LIKELIHOOD, (), "Nonlinear likelihood")
        warn_of(totals.status, STATUS_MESSAGES, "series")
        return batch.layout.restore(plan.device.deliver(totals.loglik.copy()))


def filter(
    model: Nonlinear | Matched,
    y: Observations,
    device: DeviceChoice,
    columns: Columns,
    cov: str,
    **options: Any,
) -> FilterResult:
    with begin(model, y, device, columns, keeps_states=True, **options) as (plan, batch):
        m, p, layout = plan.model.states, plan.model.observed, batch.layout
        out, totals, end = plan.run(
            Mode.FILTER, (m, var_width(m, cov), p, p), "Nonlinear filter", True
        )
        mean, last_cov = _moments(end, m)
        no_start = np.empty((len(end), 1, m, 0)), np.empty((len(end), 1, 0, 2))
        moments = Moments(mean[:, None, None], last_cov[:, None], *no_start)
        following = replace(
            layout, timeline=layout.timeline and layout.timeline.after(plan.lengths)
        )
        arrays = {"innovations": out.innovations, "innovation_var": out.innovation_var}
        arrays |= {"loglik": totals.loglik.copy(), "diffuse_steps": np.zeros(len(end), int)}
        return FilterResult(
            **state_fields(plan.device, layout, out, cov) | deliver(plan.device, layout, **arrays),
            state=State(moments, False, totals, plan.first_steps + plan.lengths, following),
            status=layout.restore(_status(totals)),
        )


def smooth(
    model: Nonlinear | Matched,
    y: Observations,
    device: DeviceChoice,
    columns: Columns,
    cov: str,
    **options: Any,
) -> SmoothResult:
    with begin(model, y, device, columns, keeps_states=True, **options) as (plan, batch):
        states, layout = plan.model.states, batch.layout
        out, totals, _ = plan.run(
            Mode.SMOOTH, (states, var_width(states, cov)), "Nonlinear smoother"
        )
        fields = state_fields(plan.device, layout, out, cov)
        fields |= deliver(plan.device, layout, loglik=totals.loglik.copy())
        return SmoothResult(**fields, status=layout.restore(_status(totals)))


def forecast(
    model: Nonlinear | Matched,
    y: Observations,
    device: DeviceChoice,
    columns: Columns,
    steps: int,
    **options: Any,
) -> Forecast:
    """A second filter goes on from the end of the first, through steps that are all missing."""
    with begin(model, y, device, columns, horizon=steps, **options) as (plan, batch):
        inputs, layout = _future_inputs(plan, steps), batch.layout.ahead(batch.lengths)
        _, totals, end = plan.run(Mode.LIKELIHOOD, (), "Nonlinear filter", keeps_end=True)
        mean, cov = _moments(end, plan.model.states)
        ahead = replace(
            plan,
            values=plan.values._replace(inputs=inputs, initial_mean=mean, initial_cov=cov),
            y=None,
            steps=steps,
            lengths=np.full(len(end), steps),
            first_steps=plan.first_steps + plan.lengths,
            earlier=totals,
        )
        out, totals, _ = ahead.run(Mode.FORECAST, (plan.model.observed,) * 2, "Forecast")
        return Forecast(
            **deliver(plan.device, layout, mean=out.mean, var=out.var),
            status=layout.restore(_status(totals)),
            _names=layout.variables,
        )


def _future_inputs(plan: GaussianPlan, steps: int) -> Floats:
    inputs, ends = plan.values.inputs, plan.lengths
    if not inputs.shape[2] or not len(ends):
        return np.empty((1, steps, inputs.shape[2]))
    if ends.max() + steps <= inputs.shape[1]:
        ends = ends[:1] if (ends == ends[0]).all() else ends
        future = inputs[np.arange(len(inputs))[:, None], ends[:, None] + np.arange(steps)]
        if np.isfinite(future).all():
            return future
    raise InputError(
        f"a forecast needs the model's inputs for {steps:,} step(s) past the end of each series"
    )


def _moments(end: Floats, states: int) -> tuple[Floats, Floats]:
    return end[:, :states], end[:, states:].reshape(-1, states, states)


def _status(totals: Totals) -> Any:
    return report(totals.status.astype(np.int8), STATUS_MESSAGES, "series")
