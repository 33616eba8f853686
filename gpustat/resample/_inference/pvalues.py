"""P-values from replicates that are counted in slabs, with a tolerance for ties."""

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, fill, to_host
from gpustat._backend.progress import progress
from gpustat.resample._samples.ties import EPS, MIN_TOLERANCE
from gpustat.resample._statistics.replicates import Replicates

ALTERNATIVES = "two-sided", "less", "greater", "absolute"
STATUS_MESSAGES = {
    "undefined": "the statistic is NaN for the data or an arrangement, and so is p",
    "constant": "every arrangement gives the same statistic, so p is 1",
}
_SLAB = 4_000_000
_PILOT = 256  # Replicates that show the scale of the statistic.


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
    xp, rows = replicates.device.xp, len(observed)
    if alternative == "absolute":
        observed = np.abs(observed - centre)
    tails, undefined = np.zeros((2, rows)), np.isnan(observed)
    slab = max(_SLAB // rows, _PILOT)
    with progress(label if count > slab else None, count) as advance:
        for start in range(0, count, slab):
            numbers = range(start, min(start + slab, count))
            null = replicates.collect(rows, numbers, None if count > slab else label)
            if out is not None:
                fill(out[..., start : numbers.stop], null.reshape(*out.shape[:-1], -1))
            if alternative == "absolute":
                null = abs(null - centre)
            if start == 0:
                tie = _tie_width(observed, to_host(null[:, :_PILOT]), rounding)
                low, high = (xp.asarray((observed + side * tie)[:, None]) for side in (-1, 1))
            tails += [to_host((null <= high).sum(axis=1)), to_host((null >= low).sum(axis=1))]
            undefined |= to_host(xp.isnan(null).any(axis=1))
            advance(len(numbers))
    less, greater = pvalue_of_count(tails, count, exact)
    sides = {"less": less, "two-sided": np.minimum(2 * np.minimum(less, greater), 1)}
    status = np.select([undefined, (tails == count).all(axis=0)], [1, 2])
    return np.where(undefined, np.nan, sides.get(alternative, greater)), status


def pvalue_of_count(extreme: Floats | Integers, count: int, exact: bool) -> Floats:
    """b / N for an enumeration, and (b + 1) / (B + 1) for random arrangements."""
    return extreme / count if exact else (extreme + 1) / (count + 1)


def _tie_width(observed: Floats, pilot: Floats, rounding: Floats | float) -> Floats:
    distances = np.nan_to_num(np.abs(pilot - observed[:, None]), posinf=0)
    # The median fails where most replicates are ties, and the maximum where some are enormous.
    scale = np.maximum(np.median(distances, axis=1), np.minimum(distances.max(axis=1), 1))
    spread = np.minimum(np.sqrt((distances * distances).mean(axis=1)), scale)
    width = 100 * EPS * np.abs(observed) + MIN_TOLERANCE * scale + rounding * spread
    return np.nan_to_num(width, posinf=0)
