"""Arrangements of labels on units, drawn at random or enumerated."""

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


def split(rule: Split, chunk: Chunk) -> Tile:
    cells = np.full((1, groups_for(chunk.size), rule.units, LANES), max(rule.start, 0), np.uint8)
    _split(rule, chunk, cells)
    return Tile(cells, chunk.size)


def shuffle(labels: Integers, urn: Urn, draws: Draws, chunk: Chunk) -> Integers:
    """Fisher-Yates shuffles, as (replicates, units): unit j trades with the one that it draws."""
    shuffled = np.empty((chunk.size, len(labels)), labels.dtype)
    _shuffle(labels, urn, draws, chunk, shuffled)
    return shuffled


def enumerate_labels(rest: Integers, steps: Integers, total: int, chunk: Chunk) -> Tile:
    """The arrangements that the `steps` make from the labels `rest`, as int32 cells."""
    cells = np.empty((1, groups_for(chunk.size), len(rest), LANES), np.int32)
    cells[...] = rest[:, None]
    _enumerate_labels(steps, total, chunk, cells)
    return Tile(cells, chunk.size)


@inline
def _toss_coins(cells: Any, top: int, rule: Any, replicate: Any) -> Any:
    """Unit u gets bit u of the stream. Returns the number of ones."""
    zero = replicate & 0
    ones = convert(zero, np.int64)
    for block in range(0, rule.units, 128):
        words = philox(zero + (block >> 7), replicate, zero, zero + COIN_STREAM, rule.key)
        recent = convert(zero, np.uint8)
        for done in range(0, min(128, rule.units - block), 8):
            word = replicate if rule.enumerated else words[done >> 5]
            byte = convert(word >> (done & 31), np.uint8)
            for unit in range(block + done, min(block + done + 8, rule.units)):
                store(cells, top + unit * LANES, byte & 1)
                recent += byte & 1
                byte >>= 1
        ones += convert(recent, np.int64)
    return ones


@kernel
def _split(rule: Split, chunk: Chunk, cells: Integers) -> None:
    for group in range(cells.shape[1]):
        replicate, top = iota(LANES) + (chunk.start + group * LANES), first_cell(cells, 0, group)
        ones = splat(rule.start * rule.units, LANES)
        if rule.start < 0:
            ones = _toss_coins(cells, top, rule, replicate)
        block = 0
        while rule.ones >= 0 and any_lane(ones != rule.ones):
            for unit in below(rule.units, 0, block, replicate, REPAIR_STREAM, rule.key):
                offset = unit * LANES + iota(LANES)
                old = convert(gather(cells, top, offset), np.int64)
                new = select(ones > rule.ones, 0, select(ones < rule.ones, 1, old))
                scatter(cells, top, offset, convert(new, np.uint8))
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
def _enumerate_labels(steps: Integers, total: int, chunk: Chunk, cells: Integers) -> None:
    """The arrangements in which a unit gets the label come before those in which it does not."""
    for group in range(cells.shape[1]):
        rank = convert(iota(LANES) + (chunk.start + group * LANES), np.float64)
        remaining, top = splat(np.float64(total), LANES), first_cell(cells, 0, group)
        for step in range(len(steps)):
            start, stop, label, rest, n_labelled, unlabelled = steps[step]
            needed = splat(np.float64(n_labelled), LANES)
            free = splat(np.float64(unlabelled), LANES)
            for unit in range(start, stop):
                cell = load(cells, top + unit * LANES, LANES)
                with_it = select(cell == rest, remaining * needed / free, 0.0)
                taken = rank < with_it
                store(cells, top + unit * LANES, select(taken, label, cell))
                rank = select(taken, rank, rank - with_it)
                remaining = select(taken, with_it, remaining - with_it)
                needed = select(taken, needed - 1, needed)
                free = select(cell == rest, free - 1, free)
