"""Permutation tests."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._core.checks import choice
from gpustat._core.status import report
from gpustat._core.streams import seed_and_key
from gpustat._errors import InputError
from gpustat.resample._inference.plan import UNDEFINED, Job, Part, open_job
from gpustat.resample._inference.pvalues import ALTERNATIVES, TROUBLES, pvalues
from gpustat.resample._procedures.plot import histogram
from gpustat.resample._procedures.result import ResamplingResult, kept
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.arrangements import check_count
from gpustat.resample._schemes.options import Clusters, Scheme, Strata, check_scheme
from gpustat.resample._schemes.permutations import Permuter, permuter
from gpustat.resample._statistics.base import BuiltIn
from gpustat.resample._statistics.catalogue import find_statistic
from gpustat.resample._statistics.replicates import Replicates

if TYPE_CHECKING:
    import pandas as pd

TYPES = "independent", "samples", "pairings"
_PART_REPLICATES = 10_000  # A part of a batch is sized for this many; more go by in slabs.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PermutationResult(ResamplingResult):
    """A test.

    Attributes:
        null_distribution: The replicates along the first axis, or None if they were not kept.
        exact: Whether they are all the arrangements, each once.
        seed: Repeats the run when passed as `rng`.
    """

    statistic: Any
    pvalue: Any
    null_distribution: Any
    exact: bool
    alternative: str
    n_resamples: int
    seed: int
    test: str = "Permutation test"

    def to_frame(self) -> "pd.DataFrame":
        """A row for each value of the statistic."""
        return self._frame(statistic=self.statistic, pvalue=self.pvalue)

    def plot(self, which: Any = None, ax: Any = None) -> Any:
        """Draw the null distribution of one row of `to_frame`, and its value. Returns the axes."""
        row = self._row(which)
        observed, pvalue = self.to_frame()[["statistic", "pvalue"]].iloc[row]
        null = kept(self.null_distribution).reshape(self.n_resamples, -1)[:, row]
        marks = {f"observed {observed:.4g}, p = {pvalue:.4g}": observed}
        return histogram(null, self._title(row), marks, ax)

    def _heading(self) -> str:
        return f"{self.test} of {self.name}, {self.alternative}: {arrangements_in_words(self)}"


def arrangements_in_words(result: Any) -> str:
    count = f"{result.n_resamples:,} arrangements of {result.unit}"
    return f"all {count}" if result.exact else f"{count} at random, seed {result.seed}"


def permutation_test(
    data: Any,
    statistic: Any,
    *,
    permutation_type: str = "independent",
    n_resamples: float = 9999,
    alternative: str = "two-sided",
    scheme: Scheme | None = None,
    axis: int = 0,
    nan_policy: str = "raise",
    keep_replicates: bool | None = None,
    vectorized: bool | None = None,
    batch: int | None = None,
    rng: Any = None,
    random_state: Any = None,
    device: str | None = None,
) -> PermutationResult:
    """Test a hypothesis under which the observations could as well be arranged otherwise.

    Args:
        permutation_type: "independent": observations change samples. "samples": the values in a
            row change samples, or a lone sample changes signs. "pairings": each sample is shuffled.
        n_resamples: If there are no more arrangements than this, all are used once.
        alternative: "less", "greater", "two-sided", which doubles the smaller tail, or "absolute",
            which counts the values at least as far from the null's centre.
        scheme: `Strata` to permute within, or `Clusters` that move as one.

    The other arguments are as in `bootstrap`.
    """
    kind = choice(permutation_type, "permutation_type", TYPES)
    alternative = choice(alternative, "alternative", ALTERNATIVES)
    wanted, scheme = check_count(n_resamples), check_scheme(scheme, Strata, Clusters)
    with open_job(
        data,
        find_statistic(statistic, vectorized, batch),
        scheme,
        paired=kind != "independent",
        by_rows=kind == "pairings",
        least=1,
        axis=axis,
        nan_policy=nan_policy,
        device=device,
    ) as job:
        built_in = job.statistic if isinstance(job.statistic, BuiltIn) else None
        _check_type_suits(kind, job, built_in)
        if built_in and built_in.omnibus and alternative == "two-sided":
            alternative = "greater"
        seed, key = seed_and_key(random_state if rng is None else rng)

        def permuter_of(samples: Samples) -> Permuter:
            return permuter(kind, samples, job.device, key, wanted, built_in is not None)

        # With gaps, data sets differ in their arrangements; complete data have the most.
        count, exact = permuter_of(job.samples).arrangements.extent
        null, observed, pvalue = job.room_for(count, keep_replicates), job.blank(), job.blank()
        status = np.full(job.grid, UNDEFINED)

        def work(part: Part, room: Array | None, *results: Array) -> None:
            found = _test(job, part, permuter_of(part.samples), alternative, room)
            for result, values in zip(results, found, strict=True):
                result[...] = values.reshape(result.shape)

        results = null, observed, pvalue, status
        job.in_parts(work, results, min(count, _PART_REPLICATES), "permutation test")

    if null is not None:
        null = job.shaped(null).transpose(len(job.shape), *range(len(job.shape)))
    return PermutationResult(
        statistic=job.shaped(observed),
        pvalue=job.shaped(pvalue),
        null_distribution=null,
        exact=exact,
        alternative=alternative,
        n_resamples=count,
        seed=seed,
        name=job.statistic.name,
        unit=job.unit,
        status=report(status.reshape(job.shape), TROUBLES, "data sets"),
        labels=job.labels,
        device=job.device.name,
    )


def _test(
    job: Job, part: Part, resampler: Permuter, alternative: str, room: Array | None
) -> tuple[Floats, Floats, Integers]:
    """The statistic, p-value and status of each of the part's rows."""
    statistic, samples = job.statistic, part.samples
    observed = to_host(statistic.value(samples, job.device)).ravel()
    return observed, *pvalues(
        Replicates.of(statistic.replicates, resampler),
        *resampler.arrangements.extent,
        observed,
        alternative=alternative,
        centre=statistic.null_centre(*samples.sizes) if isinstance(statistic, BuiltIn) else 0.0,
        rounding=job.tie_tolerance(part, resampler.exchangeable()),
        room=room,
        label=part.label,
    )


def _check_type_suits(kind: str, job: Job, built_in: BuiltIn | None) -> None:
    if kind == "independent" and len(job.samples.arrays) < 2:
        raise InputError(
            "data must be at least two samples, as in (x, y); to flip the signs of one, pass "
            "permutation_type='samples'"
        )
    if kind == "pairings" and built_in and not built_in.of_rows:
        raise InputError(
            f"the statistic {built_in.name!r} is the same for all pairings; for paired differences "
            "pass permutation_type='samples'"
        )
