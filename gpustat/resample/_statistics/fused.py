"""Moment statistics as traced formulas, which kernels apply to sums as soon as they have them.

A statistic's `formula` is written once, for arrays of `Sums`. Tracing it on symbols gives the
program that both devices run.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.device import CPU, Device
from gpustat._backend.trace import Program, record
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Centred, SplitTable, term_count
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Pool
from gpustat.resample._statistics.sums import centres_of, evaluate


class Layout(NamedTuple):
    """A formula in the sums of `groups` of `width` variables each."""

    formula: Callable[..., Array]
    products: bool
    width: int
    groups: int

    @property
    def terms(self) -> int:
        return term_count(self.width, self.products)

    @property
    def constants(self) -> int:
        """The number of constants that `Centred` has for one group."""
        return self.width + 2 * self.terms

    def unpack(self, constants: Any) -> tuple[list[Any], ...]:
        """Each group's centres, totals and remainders, from the constants of all of them."""
        parts = np.split(constants.reshape(self.groups, -1), [self.width, -self.terms], axis=1)
        return tuple(map(list, parts))

    def value(self, sums: list[Any], centres: list[Any]) -> Any:
        """The statistic's values, from a vector of symbols for each group."""
        sums, centres = ([x.reshape(1, -1, 1) for x in each] for each in (sums, centres))
        return evaluate(self.formula, sums, centres, np).ravel()


def centred(samples: Samples, products: bool, device: Device) -> list[Centred]:
    """Each group's data on the device, where they stay for the rest of the call."""

    def build() -> list[Centred]:
        arrays, groups = samples.flat, []
        for group in samples.groups:
            xp = np if isinstance(arrays[0], np.ndarray) else device.xp
            columns = [arrays[sample] for sample in group]
            values = xp.stack(columns, axis=-1) if len(group) > 1 else columns[0][..., None]
            groups.append(kernels(device).centre(device.put(values, np.float64), products))
        return groups

    return samples.resident.get(device, ("centred", products), build)


def constants_of(groups: list[Centred], device: Device) -> Array:
    if len(groups) == 1:
        return groups[0].constants
    return device.xp.concatenate([group.constants for group in groups], axis=1)


def split_table(pool: Pool, both: bool, device: Device) -> SplitTable:
    """For a pool in which observation i of each array is unit i."""
    arrays = pool.samples.flat
    data_sets, units = arrays[0].shape
    centre = centres_of(arrays[:1], CPU).ravel()
    values = np.zeros((data_sets, len(arrays), units + -units % 32))
    for origin, array in enumerate(arrays):
        values[:, origin, :units] = array - centre[:, None]
    constants = np.empty((data_sets, 4))
    constants[:, 0], constants[:, 1] = centre, values.sum(axis=(1, 2))
    constants[:, 2:] = pool.sizes
    values, constants = device.put_all([values, constants])
    return SplitTable(values, constants, both)


@lru_cache(256)
def of_data(layout: Layout) -> Program:
    """The statistic, from no item and the constants."""

    def statistic(_: Any, constants: Any) -> Any:
        centres, totals, remainders = layout.unpack(constants)
        return layout.value([t + r for t, r in zip(totals, remainders, strict=True)], centres)

    return record(statistic, 0, layout.groups * layout.constants)


@lru_cache(256)
def without_one(layout: Layout, group: int) -> Program:
    """The statistic without one observation of a group, from its deviations and the constants.

    Nothing cancels if an outlier leaves a total, because the remainder holds the lost digits.
    """

    def statistic(x: Any, constants: Any) -> Any:
        centres, totals, remainders = layout.unpack(constants)
        # Adding this zero rounds a product as it was rounded in the total, even with fused adds.
        zero = remainders[group][0]
        products = [x[i] * x[j] + zero for i in range(layout.width) for j in range(i + 1)]
        totals[group] = totals[group] - np.array([1.0, *x, *products][: layout.terms], object)
        return layout.value([t + r for t, r in zip(totals, remainders, strict=True)], centres)

    return record(statistic, layout.width, layout.groups * layout.constants)


@lru_cache(256)
def of_resample(layout: Layout) -> Program:
    """From one group's sums and constants: the statistic or, with other groups, the sums."""

    def statistic(sums: Any, constants: Any) -> Any:
        return layout.value([sums], [constants[: layout.width]]) if layout.groups == 1 else sums

    return record(statistic, layout.terms, layout.constants)


@lru_cache(256)
def of_split(layout: Layout, both: bool) -> Program:
    """The statistic, from the sums and constants that `SplitTable` describes."""

    def statistic(sums: Any, constants: Any) -> Any:
        _, total, size_0, size_1 = constants
        sample_0 = [size_0, sums[2] if both else total - sums[0], sums[3]]
        samples = np.stack([np.array(terms) for terms in (sample_0, [size_1, *sums[:2]])])
        symbols = samples.view(type(sums))[: layout.groups]
        return layout.value(list(symbols), [constants[:1]] * layout.groups)

    return record(statistic, 4, 4)
