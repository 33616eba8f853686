"""Observations, clusters or blocks that are drawn with replacement, or left out one by one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpustat._backend.arrays import Array, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._kernels.arguments import Draws, Tile, Urn, draws_per_word
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.base import (
    CountingResampler,
    Pool,
    Resamples,
    counting_pool,
    masked_index,
    padded,
    take,
    uniform_tile,
    with_lengths,
)
from gpustat.resample._schemes.options import Blocks


def urn_of(slots: int, choices: int, device: Device) -> Urn:
    no_table = device.xp.empty(0, np.int32)
    return Urn(slots, choices, no_table, no_table, per_word=draws_per_word(choices))


def tabled_urn(lows: Integers, sizes: Integers, device: Device) -> Urn:
    padding = np.ones(-len(lows) % 4, np.int32)
    tables = [np.concatenate([table, padding], dtype=np.int32) for table in (lows, sizes)]
    return Urn(len(lows), 0, *device.put_all(tables))


class _UnitCounting(CountingResampler):
    """A resampler whose tile counts how often each unit of each group is used."""

    def __init__(self, samples: Samples, device: Device) -> None:
        super().__init__(samples, device)
        self.first_rows = np.cumsum([0, *(units.count for units in samples.units)]).tolist()

    def pool(self) -> Pool:
        return counting_pool(self.samples)


class Cases(_UnitCounting):
    """The bootstrap of units, within each group and stratum. Each group has its own `draws`."""

    def __init__(
        self, samples: Samples, device: Device, draws: list[Draws], blocks: Blocks | None
    ) -> None:
        super().__init__(samples, device)
        self.draws, self._blocks = draws, blocks
        self._draw_sets = samples.data_sets if draws[0].stream_step else 1
        self._urns = [self._urn(units) for units in samples.units]

    @property
    def is_plain(self) -> bool:
        return self._blocks is None and all(units.are_plain for units in self.samples.units)

    @property
    def cells(self) -> int:
        return self._draw_sets * self.first_rows[-1]

    def tile(self, chunk: Chunk) -> Tile:
        tile = uniform_tile(0, self._draw_sets, self.first_rows[-1], chunk.size, self.device)
        for first_row, urn, draws in zip(self.first_rows, self._urns, self.draws, strict=False):
            self.kernels.count_draws(tile.cells, first_row, urn, draws, chunk)
        return tile

    def resamples(self, chunk: Chunk) -> Resamples:
        arrays, lengths = [], []
        for number, (group, units) in enumerate(
            zip(self.samples.groups, self.samples.units, strict=True)
        ):
            index, length = self._picks(number, chunk), np.full(chunk.size, units.count)
            if units.clusters is not None:
                observations, length = _members(units, to_host(index)[0])
                index = self.device.put(padded(observations, length))
            elif units.strata is not None:  # Each observation is replaced by one of its stratum.
                members, unit_of = self._reordering[number]
                index = members[index[..., unit_of]]
            arrays += [take(self.arrays[sample], index, self.device.xp) for sample in group]
            lengths += [length] * len(group)
        return with_lengths(arrays, lengths)

    def as_data(self, chunk: Chunk) -> Iterator[Samples]:
        samples = self.samples
        if samples.clusters is None:
            yield from super().as_data(chunk)
            return
        picks = [to_host(self._picks(group, chunk))[0] for group in range(len(self.draws))]
        for replicate in range(chunk.size):
            arrays, strata, clusters = [], [], []
            for group, units, drawn in zip(samples.groups, samples.units, picks, strict=True):
                observations, _ = _members(units, drawn[[replicate]])
                arrays += [samples.flat[sample][:, observations] for sample in group]
                # A cluster that is drawn twice becomes two clusters.
                clusters.append(np.repeat(np.arange(units.count), units.sizes[drawn[replicate]]))
                strata += [] if units.strata is None else [units.strata[observations]]
            joined_strata = np.concatenate(strata) if strata else None
            yield replace(
                samples,
                arrays=tuple(arrays),
                strata=joined_strata,
                clusters=np.concatenate(clusters),
            )

    def _picks(self, group: int, chunk: Chunk) -> Array:
        return self.kernels.list_draws(self._draw_sets, self._urns[group], self.draws[group], chunk)

    @cached_property
    def _reordering(self) -> list[tuple[Array, Array]]:
        return [(self.device.put(u.members), self.device.put(u.of)) for u in self.samples.units]

    def _urn(self, units: Units) -> Urn:
        if units.strata is not None:
            sizes = np.diff(units.bounds).astype(np.int32)
            lows = np.repeat(units.bounds[:-1].astype(np.int32), sizes)
            return tabled_urn(lows, np.repeat(sizes, sizes), self.device)
        urn = urn_of(units.count, units.count, self.device)
        if self._blocks is None or (length := self._blocks.length) == 1:
            return urn
        if length >= urn.slots:
            raise InputError(
                f"blocks of {length:g} must be shorter than the sample of {urn.slots} values"
            )
        if self._blocks.kind == "stationary":
            return urn._replace(block_length=urn.slots, restart=int(2**32 / length), per_word=1)
        starts = urn.slots if self._blocks.kind == "circular" else urn.slots - int(length) + 1
        return urn._replace(choices=starts, block_length=int(length), per_word=1)


def _members(units: Units, picks: Integers) -> tuple[Integers, Integers]:
    """The concatenated observations of the clusters in `picks`, and their number in each row."""
    sizes = units.sizes[picks].ravel()
    shifts = np.cumsum(units.sizes)[picks].ravel() - np.cumsum(sizes)
    observations = units.members[np.repeat(shifts, sizes) + np.arange(sizes.sum())]
    return observations, sizes.reshape(picks.shape).sum(axis=1)


class LeaveOut(_UnitCounting):
    """The jackknife: replicate u lacks unit u of one group, and of those that share it."""

    def __init__(self, samples: Samples, device: Device, group: int) -> None:
        super().__init__(samples, device)
        self._groups = samples.sharing(group)

    @property
    def cells(self) -> int:
        return self.first_rows[-1]

    def tile(self, chunk: Chunk) -> Tile:
        tile = uniform_tile(1, 1, self.cells, chunk.size, self.device)
        replicates, lanes = self.device.xp.arange(chunk.size), tile.cells.shape[-1]
        for group in self._groups:
            rows = self.first_rows[group] + chunk.start + replicates
            tile.cells[0, replicates // lanes, rows, replicates % lanes] = 0
        return tile

    def resamples(self, chunk: Chunk) -> Resamples:
        xp, arrays, lengths = self.device.xp, [], []
        for number, (group, units) in enumerate(
            zip(self.samples.groups, self.samples.units, strict=True)
        ):
            whole = [self.arrays[sample] for sample in group]
            if number in self._groups and units.clusters is None:
                left_out = self.device.put(units.members[chunk.rows])[:, None]
                is_before = xp.arange(units.count - 1) < left_out
                arrays += [xp.where(is_before, a[..., None, :-1], a[..., None, 1:]) for a in whole]
                length = np.full(chunk.size, units.count - 1)
            elif number in self._groups:
                remaining = self.device.put(units.of) != xp.arange(chunk.start, chunk.stop)[:, None]
                index, length = masked_index(remaining, self.device, False)
                arrays += [take(array, index, xp) for array in whole]
            else:
                length = np.full(chunk.size, units.observations)
                arrays += [array[..., None, :].repeat(chunk.size, axis=-2) for array in whole]
            lengths += [length] * len(group)
        return with_lengths(arrays, lengths)
