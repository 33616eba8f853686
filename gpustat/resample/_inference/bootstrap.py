"""Computes a bootstrap's replicates, intervals and statuses, one part of the batch at a time."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, fill, to_host
from gpustat._errors import InputError
from gpustat.resample._inference import intervals
from gpustat.resample._inference.distribution import Distribution
from gpustat.resample._inference.influence import by_blocks, describe_jackknives
from gpustat.resample._inference.intervals import MIN_TAIL_REPLICATES, Endpoints
from gpustat.resample._inference.nested import Nested
from gpustat.resample._inference.plan import UNDEFINED, Part, ResamplePlan
from gpustat.resample._kernels.summaries.description import Description
from gpustat.resample._schemes.base import Resampler
from gpustat.resample._schemes.lookup import bootstrap_resampler
from gpustat.resample._schemes.options import Parametric, Wild
from gpustat.resample._statistics.base import Statistic
from gpustat.resample._statistics.delta import DeltaError
from gpustat.resample._statistics.function import Function
from gpustat.resample._statistics.replicates import Replicates, serial_blas

STATUS_MESSAGES = {
    "undefined": "the statistic is not finite, so the interval is NaN",
    "constant": "all replicates are equal, so the interval has no width",
    "percentile": "BCa is undefined here, so the interval is the percentile one",
    "partial": "the statistic is NaN in some replicates, which were left out",
    "infinite": "some replicates are infinite, and so is the standard error or an endpoint",
    "extreme": "an endpoint rests on the last few replicates; raise n_resamples (or n_inner)",
}
_UNBOUNDED = np.array([-np.inf, np.inf])


class BootstrapSummary(NamedTuple):
    """Shaped by `ResamplePlan.grid`. A status is 0, or 1 and up for the `STATUS_MESSAGES`."""

    estimate: Floats
    standard_error: Floats
    bias: Floats
    ends: Floats
    errors: Floats
    status: Integers
    replicates: Array | None


@dataclass(frozen=True)
class BootstrapInference:
    """The options of a bootstrap, checked.

    Attributes:
        count: The number of replicates, of which the first are the `earlier` ones.
        error: The standard error that studentizes, or None to estimate it by `inner` resamples.
    """

    plan: ResamplePlan
    method: str
    levels: Floats
    count: int
    earlier: Floats
    key: int
    independent: bool
    error: Statistic | None
    inner: int

    def run(self, keep_replicates: bool | None) -> BootstrapSummary:
        plan = self.plan
        summary = BootstrapSummary(
            estimate=plan.nan_array(),
            standard_error=plan.nan_array(),
            bias=plan.nan_array(),
            ends=plan.nan_array(2),
            errors=plan.nan_array(2),
            status=np.full(plan.grid, UNDEFINED),
            replicates=plan.allocate_replicates(self.count, keep_replicates),
        )
        is_nested = self.method == "double" or (self.method == "studentized" and not self.error)
        calls_user = isinstance(plan.statistic, Function) or isinstance(self.error, Function)
        is_ragged = calls_user and self.independent and plan.samples.clusters is not None
        multiplies = isinstance(self.error, DeltaError) or isinstance(
            plan.scheme, Wild | Parametric
        )
        with serial_blas() if multiplies and not calls_user else nullcontext():
            plan.run_in_parts(
                self._infer,
                summary,
                self.count,
                "bootstrap",
                independent=self.independent,
                one_by_one=is_nested or is_ragged,
                calls_user=calls_user or callable(getattr(plan.scheme, "model", None)),
            )
        return summary

    def _infer(self, part: Part, *results: Any) -> None:
        plan, first_set = self.plan, part.first_set if self.independent else None
        resampler = bootstrap_resampler(part.samples, plan.scheme, plan.device, self.key, first_set)
        estimate = plan.device.put(plan.statistic.value(part.samples, plan.device)).reshape(-1)
        values = self._replicates(part, resampler, BootstrapSummary(*results).replicates)
        rounding = self._rounding(part) if self.method == "bca" else None
        used = replicates = Distribution(values, estimate, plan.device, rounding)
        if self.method == "studentized":
            used = self._pivots(part, resampler, estimate, values)
            error = self._observed_error(part) if self.error else replicates.description.std
            ends = intervals.studentized(used, self.levels, replicates.description.estimate, error)
        else:
            ends = self._ends(part, resampler, estimate, replicates)

        described, is_open = replicates.description, (self.levels == 0) | (self.levels == 1)
        status = _status(described, used.description, ends, is_open)
        interval = np.where(is_open, _UNBOUNDED, ends.values)
        numbers = described.std, described.bias, interval, np.where(is_open, 0, ends.errors)
        if (is_undefined := status == UNDEFINED).any():
            for array in numbers:
                array[is_undefined] = np.nan
        for result, array in zip(results[:-1], (described.estimate, *numbers, status), strict=True):
            result[...] = array.reshape(result.shape)

    def _replicates(self, part: Part, resampler: Resampler, out: Array | None) -> Array:
        device, done = self.plan.device, self.earlier.shape[-1]
        new = Replicates.of(self.plan.statistic.replicates, resampler).collect(
            part.rows, range(done, self.count), part.label, None if done else out
        )
        if not done:
            return new
        earlier = device.put(self.earlier[part.position]).reshape(-1, done)
        values = device.xp.concatenate([earlier, new], 1)
        if out is not None:
            fill(out, values.reshape(out.shape))
        return values

    def _ends(
        self, part: Part, resampler: Resampler, estimate: Array, replicates: Distribution
    ) -> Endpoints:
        plan = self.plan
        if self.method == "percentile":
            return intervals.percentile(replicates, self.levels)
        if self.method == "basic":
            return intervals.basic(replicates, self.levels)
        if self.method == "double":
            inner_levels = Replicates.of(
                self._nested(part, resampler, estimate).inner_levels, self._rounding(part)
            )
            collected = inner_levels.collect(part.rows, range(self.count), part.label)
            return intervals.calibrated(
                replicates, self.levels, Distribution(collected, estimate, plan.device), self.inner
            )
        samples = by_blocks(part.samples, plan.scheme)
        jackknives = describe_jackknives(
            plan.statistic, samples, estimate, plan.device, self.count, self.key
        )
        return intervals.bca(replicates, self.levels, jackknives)

    def _pivots(
        self, part: Part, resampler: Resampler, estimate: Array, values: Array
    ) -> Distribution:
        device = self.plan.device
        if self.error:
            self._observed_error(part)  # This refuses a function whose result has the wrong shape.
            errors = Replicates.of(self.error.replicates, resampler)
        else:
            errors = Replicates.of(self._nested(part, resampler, estimate).standard_errors)
        deviations = values - estimate[:, None]
        pivots = deviations / errors.collect(part.rows, range(self.count), part.label)
        return Distribution(device.xp.where(deviations == 0, 0, pivots), estimate, device)

    def _rounding(self, part: Part) -> Floats:
        samples = part.samples
        groups = zip(samples.groups, samples.units, strict=True)
        variables = [(samples.arrays[i], units.strata) for group, units in groups for i in group]
        return self.plan.tie_tolerance(part, variables)

    def _observed_error(self, part: Part) -> Floats:
        """The standard error of the data, computed in the same way as those of the resamples."""
        assert self.error
        error = to_host(self.error.value(part.samples, self.plan.device)).ravel()
        if len(error) != part.rows or (error < 0).any():
            raise InputError(
                "standard_error must give a number of at least 0 for each value of the statistic"
            )
        return error

    def _nested(self, part: Part, outer: Resampler, estimate: Array) -> Nested:
        key = (self.key + 1 + part.first_set * self.independent) % 2**63
        return Nested(
            self.plan.statistic, outer, self.plan.scheme, key, self.inner, to_host(estimate)
        )


def _status(
    replicates: Description, used: Description, ends: Endpoints, is_open: Array
) -> Integers:
    """`used` is the distribution that the ends were read from."""
    first, last = int(is_open[0]), int(not is_open[1])  # The ends that are closed.
    low, high = ends.values[:, first], ends.values[:, last]
    lowest, highest = replicates.lowest, replicates.highest
    conditions = {
        "undefined": ~np.isfinite(replicates.estimate)
        | (used.present < 2)
        | np.isnan(low)
        | np.isnan(high),
        "constant": lowest == highest,
        "percentile": ends.fell_back > 0,
        "partial": used.missing > 0,
        "infinite": np.isinf([lowest, highest, low, high]).any(axis=0),
        "extreme": np.minimum(ends.beyond[:, first], ends.beyond[:, last]) < MIN_TAIL_REPLICATES,
    }
    status = np.zeros(len(low), int)
    for code, name in reversed(list(enumerate(STATUS_MESSAGES, 1))):
        status[conditions[name]] = code
    return status
