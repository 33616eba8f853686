"""The jackknife."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from gpustat._backend.arrays import Floats, fill, to_host
from gpustat._backend.device import CPU
from gpustat._core.status import report
from gpustat._core.types import Data, DeviceChoice, ResultArray
from gpustat.resample._inference.influence import (
    acceleration_of,
    by_blocks,
    influences,
    jackknife_distribution,
    require_units,
)
from gpustat.resample._inference.intervals import ConfidenceInterval, nominal_levels
from gpustat.resample._inference.plan import Part, ResamplePlan, open_plan
from gpustat.resample._procedures.result import ResamplingResult, replicates_field, when_read
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.types import Values
from gpustat.resample._schemes.options import Blocks, Clusters, Scheme, Strata, check_scheme
from gpustat.resample._statistics.base import Statistic
from gpustat.resample._statistics.catalogue import StatisticChoice, find_statistic
from gpustat.resample._statistics.quantiles import RankWindow

if TYPE_CHECKING:
    import pandas as pd

_STATUS_MESSAGES = {
    "undefined": "the statistic is not finite for the data or without some unit",
    "constant": "no unit changes the statistic, so the standard error is 0",
    "rough": "the jackknife's standard error of a quantile is unreliable; use the bootstrap",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JackknifeResult(ResamplingResult):
    """An estimate and its uncertainty, as `jackknife` returns them.

    Attributes
    ----------
    estimate : float or ndarray
        The statistic of the data.
    standard_error, bias : float or ndarray
        The jackknife's estimates of them.
    acceleration : float or ndarray
        The constant that a BCa interval uses to correct for skewness.
    confidence_interval : ConfidenceInterval
        Student's interval about the estimate.
    jackknife_distribution : ndarray or None
        Along the last axis, the statistic without each observation, or without each cluster in
        order of appearance. It is None if those values were not kept.
    confidence_level : float
        The level of the interval.

    Examples
    --------
    >>> from gpustat import resample
    >>> result = resample.jackknife(([3, 5, 4, 8, 10],), "mean")
    >>> result.jackknife_distribution.tolist()
    [6.75, 6.25, 6.5, 5.5, 5.0]
    """

    estimate: Values
    standard_error: Values
    bias: Values
    acceleration: Values
    confidence_interval: ConfidenceInterval
    jackknife_distribution: ResultArray | None = replicates_field()  # noqa: RUF009
    confidence_level: float

    def to_frame(self) -> "pd.DataFrame":
        """Return the estimates and their intervals as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each value of the statistic, with the columns `estimate`, `standard_error`,
            `bias`, `low`, `high` and `status`.

        Examples
        --------
        >>> from gpustat import resample
        >>> result = resample.jackknife(([3, 5, 4, 8, 10],), "mean")
        >>> result.to_frame()[["estimate", "low", "high"]].round(2)
              estimate   low  high
        mean       6.0  2.38  9.62
        """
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
    data: Sequence[Data] | Data,
    statistic: StatisticChoice,
    *,
    paired: bool = False,
    confidence_level: float = 0.95,
    scheme: Scheme | None = None,
    axis: int = 0,
    nan_policy: str = "raise",
    keep_replicates: bool | None = None,
    vectorized: bool | None = None,
    batch: int | None = None,
    device: DeviceChoice = None,
) -> JackknifeResult:
    """Find a standard error and a bias by leaving out each observation, cluster or block in turn.

    It takes linear time for moments, quantiles and trimmed means, and quadratic time otherwise. A
    quantile gets the status "rough", because its jackknife is unreliable.

    Parameters
    ----------
    data, statistic, paired, confidence_level
        As in `bootstrap`.
    scheme : Strata, Clusters or Blocks, optional
        What to leave out. Blocks do not overlap here.
    axis, nan_policy, keep_replicates, vectorized, batch, device
        As in `bootstrap`.

    Returns
    -------
    JackknifeResult
        The estimate, its standard error and bias, and Student's interval.

    References
    ----------
    Efron, B. and Tibshirani, R. J. (1993). An Introduction to the Bootstrap. Chapman and Hall.

    Examples
    --------
    >>> from gpustat import datasets, resample
    >>> cd4 = datasets.cd4()
    >>> result = resample.jackknife((cd4.baseline, cd4.oneyear), "pearson", paired=True)
    >>> print(f"{result.estimate:.3f} +/- {result.standard_error:.3f}")
    0.723 +/- 0.090
    """
    upper_level = nominal_levels(confidence_level, "two-sided")[1]
    scheme = check_scheme(scheme, Strata, Clusters, Blocks)
    with open_plan(
        data,
        find_statistic(statistic, vectorized, batch),
        scheme,
        replicates=_passes,
        paired=paired,
        axis=axis,
        nan_policy=nan_policy,
        device=device,
    ) as plan:
        require_units(samples := by_blocks(plan.samples, scheme))
        count = sum(units.count for units in samples.distinct_units)
        summaries, values = plan.nan_array(5), plan.allocate_replicates(count, keep_replicates)

        def work(part: Part, summary: Floats, out: Any) -> None:
            summary[...] = _summarise(plan, part, out).reshape(summary.shape)

        plan.run_in_parts(work, (summaries, values), count, "jackknife")

    estimate, error, bias, acceleration, df = np.moveaxis(summaries, -1, 0)
    margin = stdtrit(df, upper_level) * error
    is_quantile = isinstance(plan.statistic, RankWindow) and plan.statistic.is_quantile
    conditions = [~np.isfinite(estimate + error), error == 0, np.full(error.shape, is_quantile)]
    return JackknifeResult(
        estimate=plan.to_output(estimate),
        standard_error=plan.to_output(error),
        bias=plan.to_output(bias),
        acceleration=plan.to_output(acceleration),
        confidence_interval=ConfidenceInterval(
            plan.to_output(estimate - margin), plan.to_output(estimate + margin)
        ),
        jackknife_distribution=when_read(plan.in_shape(values), plan.device),
        confidence_level=confidence_level,
        name=plan.statistic.name,
        unit=plan.unit,
        status=report(
            np.select(conditions, [1, 2, 3]).reshape(plan.shape), _STATUS_MESSAGES, "data sets"
        ),
        labels=plan.labels,
        device=plan.device.name,
    )


def _passes(statistic: Statistic, samples: Samples) -> int:
    """How many times the jackknife goes over the data."""
    if statistic.has_linear_jackknife(samples):
        return 1
    return sum(units.count for units in samples.distinct_units)


def _summarise(plan: ResamplePlan, part: Part, out: Any) -> Floats:
    """Columns of the estimate, standard error, bias, acceleration and degrees of freedom."""
    samples = by_blocks(part.samples, plan.scheme)
    estimate = to_host(plan.statistic.value(samples, plan.device)).ravel()
    variance, bias, groups, done, df = 0.0, 0.0, [], 0, 0
    for group, units in enumerate(samples.distinct_units):
        values = to_host(plan.statistic.jackknife(samples, group, part.rows, plan.device))
        if out is not None:
            ordered = values if units.strata is None else values[:, units.order_of_appearance]
            fill(
                out[..., done : done + units.count],
                plan.device.put(ordered).reshape(*out.shape[:2], -1),
            )
        groups.append(jackknife_distribution(values, units, estimate, CPU).description)
        influence, means = influences(values, units)
        sizes = np.diff(units.bounds)
        squares = np.add.reduceat(influence * influence, units.bounds[:-1], axis=1)
        variance += squares @ (sizes / np.maximum(sizes - 1, 1))
        bias += (means - estimate[:, None]) @ (sizes - 1.0)
        done, df = done + units.count, df + units.count - len(sizes)
    summary = (
        estimate,
        np.sqrt(variance),
        bias,
        acceleration_of(groups),
        np.full(part.rows, df),
    )
    return np.stack(summary, axis=-1)
