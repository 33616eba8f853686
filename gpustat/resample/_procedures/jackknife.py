"""The jackknife."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from gpustat._backend.arrays import Floats, fill, to_host
from gpustat._core.status import report
from gpustat.resample._inference.influence import (
    acceleration_of,
    by_blocks,
    influences,
    require_units,
)
from gpustat.resample._inference.intervals import ConfidenceInterval, nominal_levels
from gpustat.resample._inference.plan import Job, Part, open_job
from gpustat.resample._procedures.result import ResamplingResult
from gpustat.resample._schemes.options import Blocks, Clusters, Scheme, Strata, check_scheme
from gpustat.resample._statistics.catalogue import find_statistic
from gpustat.resample._statistics.quantiles import RankWindow

if TYPE_CHECKING:
    import pandas as pd

_TROUBLES = {
    "undefined": "the statistic is not finite for the data or without some unit",
    "constant": "no unit changes the statistic, so the standard error is 0",
    "rough": "the jackknife's standard error of a quantile is unreliable; use the bootstrap",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JackknifeResult(ResamplingResult):
    """An estimate and its uncertainty, with Student's interval about it.

    Attributes:
        jackknife_distribution: Along the last axis, the statistic without each observation, or
            without each cluster in order of appearance; or None if they were not kept.
    """

    estimate: Any
    standard_error: Any
    bias: Any
    acceleration: Any
    confidence_interval: ConfidenceInterval
    jackknife_distribution: Any
    confidence_level: float

    def to_frame(self) -> "pd.DataFrame":
        """A row for each value of the statistic."""
        return self._frame(
            estimate=self.estimate,
            standard_error=self.standard_error,
            bias=self.bias,
            **self.confidence_interval._asdict(),
        )

    def _heading(self) -> str:
        return (
            f"Jackknife of {self.name} over {self.unit}: {100 * self.confidence_level:g}% interval"
        )


def jackknife(
    data: Any,
    statistic: Any,
    *,
    paired: bool = False,
    confidence_level: float = 0.95,
    scheme: Scheme | None = None,
    axis: int = 0,
    nan_policy: str = "raise",
    keep_replicates: bool | None = None,
    vectorized: bool | None = None,
    batch: int | None = None,
    device: str | None = None,
) -> JackknifeResult:
    """A standard error and bias, by leaving out each observation, cluster or block in turn.

    The arguments are as in `bootstrap`. The scheme may be `Strata`, `Clusters` or `Blocks`.
    """
    upper_level = nominal_levels(confidence_level, "two-sided")[1]
    scheme = check_scheme(scheme, Strata, Clusters, Blocks)
    with open_job(
        data,
        find_statistic(statistic, vectorized, batch),
        scheme,
        paired=paired,
        by_rows=paired,
        least=2,
        axis=axis,
        nan_policy=nan_policy,
        device=device,
    ) as job:
        require_units(samples := by_blocks(job.samples, scheme))
        count = sum(units.count for units in samples.distinct_units)
        found, values = job.blank(5), job.room_for(count, keep_replicates)

        def work(part: Part, summary: Floats, room: Any) -> None:
            summary[...] = _summarise(job, part, room).reshape(summary.shape)

        job.in_parts(work, (found, values), count, "jackknife")

    estimate, error, bias, acceleration, freedom = np.moveaxis(found, -1, 0)
    reach = stdtrit(freedom, upper_level) * error
    is_quantile = isinstance(job.statistic, RankWindow) and job.statistic.is_quantile
    troubles = [~np.isfinite(estimate + error), error == 0, np.full(error.shape, is_quantile)]
    return JackknifeResult(
        estimate=job.shaped(estimate),
        standard_error=job.shaped(error),
        bias=job.shaped(bias),
        acceleration=job.shaped(acceleration),
        confidence_interval=ConfidenceInterval(
            job.shaped(estimate - reach), job.shaped(estimate + reach)
        ),
        jackknife_distribution=None if values is None else job.shaped(values),
        confidence_level=confidence_level,
        name=job.statistic.name,
        unit=job.unit,
        status=report(np.select(troubles, [1, 2, 3]).reshape(job.shape), _TROUBLES, "data sets"),
        labels=job.labels,
        device=job.device.name,
    )


def _summarise(job: Job, part: Part, room: Any) -> Floats:
    """Columns of the estimate, standard error, bias, acceleration and degrees of freedom."""
    samples = by_blocks(part.samples, job.scheme)
    estimate = to_host(job.statistic.value(samples, job.device)).ravel()
    variance, bias, groups, done, freedom = 0.0, 0.0, [], 0, 0
    for group, units in enumerate(samples.distinct_units):
        values = to_host(job.statistic.jackknife(samples, group, part.rows, job.device))
        if room is not None:
            ordered = values if units.strata is None else values[:, units.as_given]
            fill(
                room[..., done : done + units.count],
                job.device.put(ordered).reshape(*room.shape[:2], -1),
            )
        influence, means = influences(values, units)
        sizes = np.diff(units.bounds)
        squares = np.add.reduceat(influence * influence, units.bounds[:-1], axis=1)
        variance += squares @ (sizes / np.maximum(sizes - 1, 1))
        bias += (means - estimate[:, None]) @ (sizes - 1.0)
        groups.append(influence)
        done, freedom = done + units.count, freedom + units.count - len(sizes)
    summary = (
        estimate,
        np.sqrt(variance),
        bias,
        acceleration_of(groups),
        np.full(part.rows, freedom),
    )
    return np.stack(summary, axis=-1)
