"""Empirical influence values from the jackknife, and BCa's acceleration."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._inference.distribution import Distribution
from gpustat.resample._kernels.summaries.description import Description
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.options import Blocks, Scheme
from gpustat.resample._statistics.base import Statistic

MAX_JACKKNIFE_UNITS = 5000  # Above this, a quadratic jackknife would dominate the time of BCa.


def by_blocks(samples: Samples, scheme: Scheme) -> Samples:
    """For a block scheme, make each non-overlapping block a cluster for the jackknife."""
    if not isinstance(scheme, Blocks):
        return samples
    blocks = [np.arange(units.observations) // scheme.length for units in samples.units]
    return replace(samples, clusters=np.concatenate(blocks).astype(np.int32))


def require_units(samples: Samples) -> None:
    counts = (u.count if u.clusters is None else np.count_nonzero(u.sizes) for u in samples.units)
    if min(counts) < 2:
        raise InputError("each sample needs at least two clusters or blocks")


def influences(values: Floats, units: Units) -> tuple[Floats, Floats]:
    """Turn a group's jackknife values into influence values, in place.

    The influence is (n - 1) / n times the mean minus the value, where n and the mean are those of
    the unit's stratum. The strata's means are returned too.
    """
    starts, sizes = units.bounds[:-1], np.diff(units.bounds)

    def by_unit(of_strata: Floats) -> Floats:
        return of_strata if len(sizes) == 1 else np.repeat(of_strata, sizes, axis=-1)

    firsts = values[:, starts]
    values -= by_unit(firsts)  # Equal values then cancel exactly.
    shifts = np.add.reduceat(values, starts, axis=1) / sizes
    values -= by_unit(shifts)
    values *= by_unit((1 - sizes) / sizes)
    return values, firsts + shifts


def jackknife_distribution(
    values: Array, units: Units, estimate: Array, device: Device
) -> Distribution:
    """A group's jackknife values. In strata, they become values that have the same influences."""
    if units.strata is not None:
        values = influences(to_host(values).copy(), units)[0] / (1 / units.count - 1)
    return Distribution(values, estimate, device)


def acceleration_of(groups: list[Description]) -> Any:
    """Efron and Tibshirani's (15.36) from each group's jackknife, or 0 if no unit has influence."""
    spreads = [np.where(g.missing > 0, np.nan, g.std * (1 - 1 / g.present)) for g in groups]
    largest = reduce(np.maximum, spreads)
    shares = [(spread / largest, group) for spread, group in zip(spreads, groups, strict=True)]
    squares = sum(share**2 * (group.present - 1) for share, group in shares)
    cubes = sum(share**3 * group.cubes for share, group in shares)
    return np.where(largest == 0, 0, -cubes / (6 * squares * np.sqrt(squares)))


def describe_jackknives(
    statistic: Statistic,
    samples: Samples,
    estimate: Array,
    device: Device,
    n_resamples: int,
    key: int,
) -> Array:
    """The descriptions of each group's jackknife, side by side on the device."""
    if not statistic.has_linear_jackknife(samples):
        samples = _in_random_groups(samples, max(n_resamples // 5, 100), key)
    tables = [
        jackknife_distribution(
            statistic.jackknife(samples, group, len(estimate), device), units, estimate, device
        ).table
        for group, units in enumerate(samples.distinct_units)
    ]
    return tables[0] if len(tables) == 1 else device.xp.concatenate(tables, axis=1)


def _in_random_groups(samples: Samples, count: int, key: int) -> Samples:
    """Assign a large sample's units at random to `count` groups, which are left out as clusters.

    On average the groups' influences have the same sums of squares and cubes as the units'. The
    acceleration gains noise of 0.4 / count, which moves an endpoint by less than its Monte Carlo
    error.
    """
    if all(units.count <= max(MAX_JACKKNIFE_UNITS, count) for units in samples.units):
        return samples
    rng, strata, clusters = np.random.default_rng(key), list[Any](), []
    is_shared = samples.shares_clusters
    joined = [Units(samples.observations, samples.strata, samples.clusters)] if is_shared else []
    for units in joined or samples.units:
        if units.count <= max(MAX_JACKKNIFE_UNITS, count):
            clusters.append(units.of)
            strata.append(units.strata)
            continue
        groups = np.arange(units.count, dtype=np.int32) % count
        for stratum in units.spans:  # Each group gets its share of each stratum.
            rng.shuffle(groups[stratum])
        clusters.append(groups if units.are_plain else groups[units.of])
        strata.append(np.zeros(units.observations, np.int32))
    joined_strata = None if samples.strata is None else np.concatenate(strata)
    return replace(samples, strata=joined_strata, clusters=np.concatenate(clusters))
