"""P-values from replicates that are counted in slabs, with a tolerance for ties."""

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.progress import progress
from gpustat.resample._kernels.summaries import summaries
from gpustat.resample._kernels.summaries.description import TIE_PILOT, Tally
from gpustat.resample._samples.ties import MIN_TOLERANCE
from gpustat.resample._statistics.replicates import Replicates

ALTERNATIVES = "two-sided", "less", "greater", "absolute"
STATUS_MESSAGES = {
    "undefined": "the statistic is NaN for the data or an arrangement, and so is p",
    "constant": "every arrangement gives the same statistic, so p is 1",
}
_SLAB = 4_000_000


def pvalues(
    replicates: Replicates,
    count: int,
    exact: bool,
    observed: Floats,
    *,
    alternative: str,
    centre: float,
    rounding: Floats | float,
    out: Array | None,
    label: str | None,
) -> tuple[Floats, Integers]:
    """The p-values, and their statuses: 0, or 1 and up for the `STATUS_MESSAGES`.

    Args:
        centre: What "absolute" measures from.
        rounding: How far rounding can move the statistic, as a share of its spread.
        out: Receives the replicates, along its last axis.
    """
    device, rows = replicates.device, len(observed)
    tallies = np.zeros((rows, len(Tally._fields)))
    tallies[:, 0], tallies[:, 1] = observed, rounding
    tallies, origin = device.put(tallies), centre if alternative == "absolute" else None
    is_kept_here = out is not None and replicates.can_fill(out)
    slab = count if is_kept_here else max(_SLAB // rows, TIE_PILOT)
    with progress(label if count > slab else None, count) as advance:
        for start in range(0, count, slab):
            numbers = range(start, min(start + slab, count))
            kept = None if out is None else out[..., start : numbers.stop]
            null = replicates.collect(rows, numbers, None if count > slab else label, kept)
            summaries(device).count_tails(null, origin, start == 0, MIN_TOLERANCE, tallies)
            del null  # Or two slabs would be held at once.
            advance(len(numbers))
    tally = Tally(*to_host(tallies).T)
    less, greater = (pvalue_of_count(n, count, exact) for n in (tally.at_most, tally.at_least))
    sides = {"less": less, "two-sided": np.minimum(2 * np.minimum(less, greater), 1)}
    undefined = np.isnan(observed) | (tally.missing > 0)
    status = np.where(undefined, 1, 2 * (tally.at_most + tally.at_least == 2 * count))
    return np.where(undefined, np.nan, sides.get(alternative, greater)), status


def pvalue_of_count(extreme: Floats | Integers, count: int, exact: bool) -> Floats:
    """b / N for an enumeration, and (b + 1) / (B + 1) for random arrangements."""
    return extreme / count if exact else (extreme + 1) / (count + 1)
