"""The two-sample permutation test."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._core.checks import choice, only, whole_number
from gpustat._core.status import report
from gpustat._core.streams import MOST_REPLICATES, seed_and_key
from gpustat._errors import InputError
from gpustat.resample._catalogue import statistic_on_device
from gpustat.resample._moments import EPS
from gpustat.resample._plans import Subsets
from gpustat.resample._result import ResamplingResult
from gpustat.resample._samples import Samples, as_sequence, check_samples
from gpustat.resample._statistic import Statistic

if TYPE_CHECKING:
    import pandas as pd

_TROUBLES = {"undefined": "the statistic is NaN for the data or a permutation, and so is p"}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PermutationResult(ResamplingResult):
    """A test. It is `exact` if the null distribution holds every arrangement once."""

    statistic: Any
    pvalue: Any
    null_distribution: Any
    exact: bool
    alternative: str

    def to_frame(self) -> "pd.DataFrame":
        """A row per data set."""
        return self._frame(statistic=self.statistic, pvalue=self.pvalue)

    def _heading(self) -> str:
        count = f"{self.null_distribution.shape[-1]:,} arrangements"
        drawn = f"all {count}" if self.exact else f"{count} at random, seed {self.seed}"
        return f"Permutation test of {self.name}, {self.alternative}: {drawn}"


def permutation_test(
    data: Any,
    statistic: Any,
    *,
    permutation_type: str = "independent",
    n_resamples: float = 9999,
    alternative: str = "two-sided",
    scheme: None = None,
    axis: int = 0,
    vectorized: bool | None = None,
    batch: int | None = None,
    rng: Any = None,
    device: str | None = None,
) -> PermutationResult:
    """Test whether two independent samples come from one distribution.

    Args:
        data: The two samples, `(x, y)`.
        statistic: "mean_difference", "welch_t", "ratio", or a function of the two samples.
        permutation_type: Must be "independent": observations change samples.
        n_resamples: If there are no more arrangements than this, all are used once.
        alternative: "less", "greater", or "two-sided", which doubles the smaller tail.

    The other arguments are as in `bootstrap`.
    """
    only("independent", permutation_type, "permutation_type")
    only(None, scheme, "scheme")
    alternative = choice(alternative, "alternative", ("two-sided", "less", "greater"))
    if len(data := as_sequence(data)) != 2:
        raise InputError(f"data must be two samples, as in (x, y), but holds {len(data)}")
    with (
        statistic_on_device(statistic, vectorized, batch, device, data) as (statistic, place),
        np.errstate(divide="ignore", invalid="ignore"),
    ):
        samples = check_samples(data, axis, paired=False, least=1)
        count, exact = _arrangements(samples.sizes, n_resamples)
        observed = statistic.value(samples)
        CPU.require(10 * observed.size * count, "the null distribution", "lower n_resamples")
        seed, key = seed_and_key(rng)
        subsets = Subsets(key, samples.sizes[0], count if exact else 0)
        replicates = statistic.permuted(samples, subsets, place)
        null = replicates.collect(observed.shape, count, place, "permutation test")
        tie = _tie_width(statistic, samples, observed)

    itself = 0 if exact else 1  # A random sample of arrangements gains the observed one.
    less = ((null <= (observed + tie)[..., None]).sum(axis=-1) + itself) / (count + itself)
    greater = ((null >= (observed - tie)[..., None]).sum(axis=-1) + itself) / (count + itself)
    tails = {"less": less, "greater": greater, "two-sided": 2 * np.minimum(less, greater)}
    undefined = np.isnan(observed) | np.isnan(null).any(axis=-1)
    return PermutationResult(
        statistic=place.deliver(observed),
        pvalue=place.deliver(np.where(undefined, np.nan, np.minimum(tails[alternative], 1))),
        null_distribution=place.deliver(null),
        exact=exact,
        alternative=alternative,
        name=statistic.name,
        seed=seed,
        status=report(np.asarray(undefined, np.intp), _TROUBLES, "data sets"),
        labels=samples.labels,
        device=place.name,
    )


def _arrangements(sizes: tuple[int, ...], n_resamples: float) -> tuple[int, bool]:
    """How many arrangements to use, and whether those are all that there are."""
    # Two samples above 20 have too many to enumerate, and large ones too many to count quickly.
    ways = math.comb(sum(sizes), min(*sizes, 20))
    if n_resamples == math.inf:
        if ways > MOST_REPLICATES:
            raise InputError(
                f"samples of {sizes[0]} and {sizes[1]} have over {MOST_REPLICATES:,} arrangements, "
                "too many to enumerate; give a finite n_resamples"
            )
        return ways, True
    count = whole_number(n_resamples, "n_resamples", 1, MOST_REPLICATES)
    return min(ways, count), ways <= count


def _tie_width(statistic: Statistic, samples: Samples, observed: Floats) -> Floats:
    """How far rounding, of the data as typed or of sums of them, can move the statistic.

    The slope is taken between two small shifts of the samples against each other. Both break the
    same ties in the data, so that a rank statistic gets a slope of 0 and not a jump.
    """
    pooled = np.concatenate(samples.arrays, axis=-1)
    summing = 2 * math.sqrt(pooled.shape[-1]) * np.ptp(pooled, axis=-1, keepdims=True)
    rounding = EPS * (np.abs(pooled).max(axis=-1, keepdims=True) + summing)
    x, y = samples.arrays
    near, far = (
        statistic.value(Samples((x + steps * rounding, y - steps * rounding)))
        for steps in (64, 128)
    )
    return np.nan_to_num(np.abs(far - near) / 64 + 100 * EPS * np.abs(observed), posinf=0)
