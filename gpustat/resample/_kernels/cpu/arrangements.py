"""Labels dealt out to units, at random or in every way."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    any_lane,
    convert,
    gather,
    iota,
    load,
    scatter,
    select,
    splat,
    store,
)
from gpustat._core.streams import below, philox
from gpustat.resample._kernels.arguments import COIN_STREAM, REPAIR_STREAM, Draws, Split, Tile, Urn
from gpustat.resample._kernels.cpu.draws import draw_ahead
from gpustat.resample._kernels.cpu.tiles import BUFFER, LANES, first_cell, groups_for


def split(plan: Split, chunk: Chunk) -> Tile:
    cells = np.full((1, groups_for(chunk.size), plan.units, LANES), max(plan.start, 0), np.uint8)
    _split(plan, chunk, cells)
    return Tile(cells, chunk.size)


def shuffle(labels: Integers, urn: Urn, draws: Draws, chunk: Chunk) -> Integers:
    """Fisher-Yates shuffles, as (replicates, units): unit j trades with the one that it draws."""
    shuffled = np.empty((chunk.size, len(labels)), labels.dtype)
    _shuffle(labels, urn, draws, chunk, shuffled)
    return shuffled


def enumerate_labels(rest: Integers, choices: Integers, ways: int, chunk: Chunk) -> Tile:
    """The arrangements that the rows of `choices` make of the labels `rest`, in int32 cells."""
    cells = np.empty((1, groups_for(chunk.size), len(rest), LANES), np.int32)
    cells[...] = rest[:, None]
    _enumerate_labels(choices, ways, chunk, cells)
    return Tile(cells, chunk.size)


@inline
def _toss_coins(cells: Any, top: int, plan: Any, replicate: Any) -> Any:
    """Unit u gets bit u of the stream. Returns the number of ones."""
    zero = replicate & 0
    ones = convert(zero, np.int64)
    for block in range(0, plan.units, 128):
        words = philox(zero + (block >> 7), replicate, zero, zero + COIN_STREAM, plan.key)
        recent = convert(zero, np.uint8)
        for done in range(0, min(128, plan.units - block), 8):
            word = replicate if plan.enumerated else words[done >> 5]
            byte = convert(word >> (done & 31), np.uint8)
            for unit in range(block + done, min(block + done + 8, plan.units)):
                store(cells, top + unit * LANES, byte & 1)
                recent += byte & 1
                byte >>= 1
        ones += convert(recent, np.int64)
    return ones


@kernel
def _split(plan: Split, chunk: Chunk, cells: Integers) -> None:
    for group in range(cells.shape[1]):
        replicate, top = iota(LANES) + (chunk.start + group * LANES), first_cell(cells, 0, group)
        ones = splat(plan.start * plan.units, LANES)
        if plan.start < 0:
            ones = _toss_coins(cells, top, plan, replicate)
        block = 0
        while plan.ones >= 0 and any_lane(ones != plan.ones):
            for unit in below(plan.units, 0, block, replicate, REPAIR_STREAM, plan.key):
                place = unit * LANES + iota(LANES)
                old = convert(gather(cells, top, place), np.int64)
                new = select(ones > plan.ones, 0, select(ones < plan.ones, 1, old))
                scatter(cells, top, place, convert(new, np.uint8))
                ones += new - old
            block += 1


@kernel
def _shuffle(labels: Integers, urn: Urn, draws: Draws, chunk: Chunk, shuffled: Integers) -> None:
    buffer = np.empty((BUFFER, LANES), np.uint64)
    for first in range(0, len(shuffled), LANES):
        replicate = iota(LANES) + (chunk.start + first)
        for done in range(0, urn.slots, BUFFER):
            count = draw_ahead(buffer, done, urn, replicate, draws.stream, draws.key)
            for lane in range(min(LANES, len(shuffled) - first)):
                row = shuffled[first + lane]
                for j in range(count):
                    unit, other = np.uint64(done + j), buffer[j, lane]
                    row[unit] = row[other]
                    row[other] = labels[unit]


@kernel
def _enumerate_labels(choices: Integers, all_ways: int, chunk: Chunk, cells: Integers) -> None:
    """The arrangements in which a unit gets the label come before those in which it does not."""
    for group in range(cells.shape[1]):
        rank = convert(iota(LANES) + (chunk.start + group * LANES), np.float64)
        ways, top = splat(np.float64(all_ways), LANES), first_cell(cells, 0, group)
        for step in range(len(choices)):
            start, stop, label, rest, wanted, unlabelled = choices[step]
            needed, free = splat(np.float64(wanted), LANES), splat(np.float64(unlabelled), LANES)
            for unit in range(start, stop):
                cell = load(cells, top + unit * LANES, LANES)
                with_it = select(cell == rest, ways * needed / free, 0.0)
                taken = rank < with_it
                store(cells, top + unit * LANES, select(taken, label, cell))
                rank = select(taken, rank, rank - with_it)
                ways = select(taken, with_it, ways - with_it)
                needed = select(taken, needed - 1, needed)
                free = select(cell == rest, free - 1, free)
