"""The interface of resamplers, and the indexing that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask.payloads import Rebuilt
from gpustat._backend.device import Device
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Split, Tile
from gpustat.resample._samples.samples import Samples


class Resamples(NamedTuple):
    """Samples of shape (*batch, replicates, observations), on the device.

    Attributes:
        lengths: As (samples, replicates), if clusters make them differ. The rest is padding.
    """

    arrays: list[Array]
    lengths: Integers | None = None


class Pool(NamedTuple):
    """The observations that a tile refers to. Observation i of array a is its row `rows[a][i]`.

    Attributes:
        labelled: 0 if the tile's cells are counts. Otherwise it is the number of samples that are
            formed, and an observation of array a joins the one numbered `cell ^ a`.
        split: The rule that gives the labels, if it is a `Split` and observation i is unit i.
        sizes: The sizes of the two samples that it forms.
    """

    samples: Samples
    rows: list[Integers]
    labelled: int = 0
    split: Split | None = None
    sizes: tuple[int, ...] = ()


class Resampler(Rebuilt, ABC):
    runs_in_order = False  # It calls the user's code, which may not be safe in threads.

    def __init__(self, samples: Samples, device: Device) -> None:
        self.samples, self.device, self.kernels = samples, device, kernels(device)

    @abstractmethod
    def resamples(self, chunk: Chunk) -> Resamples:
        """The resampled values, for statistics that cannot work from counts."""

    def as_data(self, chunk: Chunk) -> Iterator[Samples]:
        """Turn the resamples of one data set into data sets, for a nested bootstrap."""
        arrays = (to_host(array).reshape(chunk.size, -1) for array in self.resamples(chunk).arrays)
        yield replace(self.samples, arrays=tuple(arrays))

    @cached_property
    def arrays(self) -> list[Array]:
        return self.device.put_all(self.samples.arrays)


class CountingResampler(Resampler):
    """A resampler that only repeats or relabels observations, so a `Tile` can describe it."""

    @abstractmethod
    def pool(self) -> Pool: ...

    @abstractmethod
    def tile(self, chunk: Chunk) -> Tile: ...

    @property
    @abstractmethod
    def cells(self) -> int:
        """The scratch bytes needed to make one replicate of the tile."""


def counting_pool(samples: Samples) -> Pool:
    """The pool of a tile that has a row for each unit of each group, group after group."""
    rows, first_row = [], 0
    for group, units in zip(samples.groups, samples.units, strict=True):
        rows += [units.of + first_row if first_row else units.of] * len(group)
        first_row += units.count
    return Pool(samples, rows)


def uniform_tile(value: int, data_sets: int, units: int, replicates: int, device: Device) -> Tile:
    lanes = kernels(device).LANES
    shape = data_sets, -(-replicates // lanes), units, lanes
    return Tile(device.xp.full(shape, value, np.uint8), replicates)


def tile_of(table: Array, device: Device) -> Tile:
    """The inverse of `Tile.table`, for labels as (replicates, units)."""
    (replicates, units), lanes = table.shape, kernels(device).LANES
    cells = device.xp.zeros((replicates + -replicates % lanes, units), np.uint8)
    cells[:replicates] = table
    cells = cells.reshape(1, -1, lanes, units).transpose(0, 1, 3, 2)
    return Tile(device.xp.ascontiguousarray(cells), replicates)


def take(array: Array, index: Array, xp: Any) -> Array:
    """Gather along the last axis by an `index` of shape (data sets or 1, replicates, picks)."""
    if len(index) == 1:
        return array.take(index[0], axis=-1)
    index = index.reshape(*array.shape[:-1], *index.shape[1:])
    return xp.take_along_axis(array[..., None, :], index, axis=-1)


def padded(picks: Integers, lengths: Integers) -> Integers:
    """Pad the concatenated picks of replicates of unequal `lengths` into an index for `take`."""
    index = np.zeros((len(lengths), max(lengths.max(), 1)), picks.dtype)
    index[np.arange(index.shape[1]) < lengths[:, None]] = picks
    return index[None]


def masked_index(masks: Array, device: Device, same_lengths: bool) -> tuple[Array, Integers]:
    """Turn each row of `masks` into an index for `take`, and return the rows' lengths too."""
    picks, lengths = masks.ravel().nonzero()[0], to_host(masks.sum(axis=1))
    if same_lengths:
        starts = device.xp.arange(0, masks.size, masks.shape[1])
        return picks.reshape(1, len(masks), -1) - starts[:, None], lengths
    return device.put(padded(to_host(picks) % masks.shape[1], lengths)), lengths


def with_lengths(arrays: list[Array], lengths: list[Integers]) -> Resamples:
    table = np.array(lengths)
    widths = np.array([array.shape[-1] for array in arrays])
    is_padded = (widths[:, None] != table).any()
    return Resamples(arrays, table if is_padded else None)
