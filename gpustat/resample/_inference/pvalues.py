"""P-values from replicates that go by in slabs, with the ties that rounding would lose."""

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, fill, to_host
from gpustat._backend.chunks import progress
from gpustat.resample._samples.ties import EPS
from gpustat.resample._statistics.replicates import Replicates

ALTERNATIVES = "two-sided", "less", "greater", "absolute"
TROUBLES = {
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
    room: Array | None,
    label: str | None,
) -> tuple[Floats, Integers]:
    """The p-values, and their statuses: 0, or 1 and up for the `TROUBLES`.

    Args:
        centre: What "absolute" measures from.
        rounding: How far rounding can move the statistic, as a share of its spread.
        room: Receives the replicates, along its last axis.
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
            if room is not None:
                fill(room[..., start : numbers.stop], null.reshape(*room.shape[:-1], -1))
            if alternative == "absolute":
                null = abs(null - centre)
            if start == 0:
                tie = _tie_width(observed, to_host(null[:, :_PILOT]), rounding)
                low, high = (xp.asarray((observed + side * tie)[:, None]) for side in (-1, 1))
            tails += [to_host((null <= high).sum(axis=1)), to_host((null >= low).sum(axis=1))]
            undefined |= to_host(xp.isnan(null).any(axis=1))
            advance(len(numbers))
    less, greater = share(tails, count, exact)
    sides = {"less": less, "two-sided": np.minimum(2 * np.minimum(less, greater), 1)}
    status = np.select([undefined, (tails == count).all(axis=0)], [1, 2])
    return np.where(undefined, np.nan, sides.get(alternative, greater)), status


def share(reached: Floats | Integers, count: int, exact: bool) -> Floats:
    """A random sample of arrangements gains the observed one."""
    return reached / count if exact else (reached + 1) / (count + 1)


def _tie_width(observed: Floats, pilot: Floats, rounding: Floats | float) -> Floats:
    distances = np.nan_to_num(np.abs(pilot - observed[:, None]), posinf=0)
    # The median fails where most replicates are ties, and the maximum where some are enormous.
    scale = np.maximum(np.median(distances, axis=1), np.minimum(distances.max(axis=1), 1))
    spread = np.minimum(np.sqrt((distances * distances).mean(axis=1)), scale)
    return np.nan_to_num(100 * EPS * np.abs(observed) + 1e-11 * scale + rounding * spread, posinf=0)
