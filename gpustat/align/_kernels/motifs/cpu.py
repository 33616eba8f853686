"""The site sampler on the CPU, a chain to a lane. All the lanes read the same letters."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import blocks_for
from gpustat._backend.hot_loops import borrowed, keep_loop_rolled
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    aligned,
    convert,
    gather,
    iota,
    is_set,
    select,
    splat,
    store,
    vmax,
    vmin,
)
from gpustat._backend.simd.registers import get, put
from gpustat._core.streams import philox
from gpustat.align._kernels.motifs.tables import (
    MAX_DEFICIT,
    MAX_SHIFT,
    NO_SITE,
    SITE_STREAM,
    UNIT_BITS,
    UNITS,
    Settings,
    Tables,
)

LANES = BYTES // 2


def sample(tables: Tables, settings: Settings, chunk: Chunk, sites: Array, scores: Array) -> None:
    groups = blocks_for(settings.width, settings.word_length)
    cells = groups * settings.word_length * settings.letters
    scratch = (
        aligned(cells * LANES, np.int32),
        aligned(cells * LANES, np.int16),
        aligned(groups * settings.word_count * LANES, np.int16),
        aligned((settings.max_windows + 1) * LANES, np.int16),
        aligned((settings.max_windows + 1) * LANES, np.int32),
        *np.empty((2, LANES), np.int32),
    )
    sites[...] = NO_SITE
    _sample(tables, settings, scratch, chunk.start, chunk.cancelled, sites, scores)


@inline
def _fill_lookups(settings: Any, columns: Any, lookups: Any) -> None:
    """The score of each word, for each group of as many columns as a word has letters."""
    for group in range(len(lookups) // LANES // settings.word_count):
        first, size = group * settings.word_count, 1
        put(lookups, first, splat(np.int16(0), LANES))
        for column in range(group * settings.word_length, (group + 1) * settings.word_length):
            for letter in range(settings.letters - 1, -1, -1):
                score = get(columns, column * settings.letters + letter)
                for word in range(first, first + size):
                    keep_loop_rolled()
                    put(lookups, word + letter * size, get(lookups, word) + score)
            size *= settings.letters


@inline
def _score_windows(settings: Any, words: Any, windows: Any, lookups: Any, options: Any) -> Any:
    """Fill in the scores of the windows, and return the highest. It takes two at a time."""
    best, size = splat(np.int16(0), LANES), len(lookups) // LANES
    for k in range(0, len(windows), 2):
        other = min(k + 1, len(windows) - 1)
        at, other_at = windows[np.uintp(k)], windows[np.uintp(other)]
        score = other_score = splat(np.int16(0), LANES)
        first = column = 0
        while first < size:
            keep_loop_rolled()
            score += get(lookups, first + words[np.uintp(at + column)])
            other_score += get(lookups, first + words[np.uintp(other_at + column)])
            first, column = first + settings.word_count, column + settings.word_length
        put(options, k, score)
        put(options, other, other_score)
        best = vmax(best, vmax(score, other_score))
    return best


@inline
def _draw(options: Any, count: int, best: Any, random: Any, is_greedy: bool, sums: Any) -> Any:
    """One of `count` options, with odds of 2^(score / UNITS), or else one of the best."""
    total, headroom, factor = splat(np.int32(0), LANES), 0, MAX_DEFICIT if is_greedy else 1
    while count >> headroom:
        headroom += 1
    for k in range(count):
        keep_loop_rolled()
        deficit = convert(vmin(best - get(options, k), MAX_DEFICIT // factor) * factor, np.int32)
        mantissa = 2 * UNITS - (deficit & UNITS - 1) << 30 - UNIT_BITS - headroom
        total += mantissa >> (deficit >> UNIT_BITS)
        store(sums, k * LANES, total)
    target, choice = convert(convert(total, np.uint64) * random >> 32, np.int32), total & 0
    for bit in range(headroom - 1, -1, -1):  # Count the running sums that do not pass the target.
        probe = vmin(choice + (1 << bit), count)
        reached = gather(sums, 0, (probe - 1) * LANES + convert(iota(LANES), np.int32))
        choice = select(reached <= target, probe, choice)
    return choice


@inline
def _shifted(tables: Any, sequence: int, site: int, shift: int) -> int:
    """A site stays where it is if its neighbour is not a window."""
    moved = min(max(site + shift, tables.bounds[sequence]), tables.bounds[sequence + 1] - 1)
    can_move = site != NO_SITE and tables.windows[moved] - tables.windows[site] == shift
    return site + shift * (can_move and moved == site + shift)


@inline
def _count_site(tables: Any, settings: Any, words: Any, site: int, change: int, lane: Any) -> int:
    """Add a site to a lane's counts and columns, or take it out. Adding returns its score."""
    (counts, columns), start, score = lane, np.uintp(tables.windows[site]), 0
    for column in range(settings.width if site != NO_SITE else 0):
        keep_loop_rolled()
        letter = tables.initials[words[start + np.uintp(column)]]
        cell = np.uintp((column * settings.letters + letter) * LANES)
        score += columns[cell]
        counts[cell] = count = counts[cell] + change
        columns[cell] = tables.gains[letter, np.uintp(count)]
    return score


@inline
def _recount(tables: Any, settings: Any, words: Any, sites: Any, shift: int, lane: Any) -> int:
    """Count the letters of one chain's sites after a shift, and return their score."""
    score = 0
    for cell in range(0, len(lane[0]), LANES):
        lane[0][cell] = lane[1][cell] = 0
    for sequence in range(len(sites)):
        site = _shifted(tables, sequence, sites[sequence], shift)
        score += _count_site(tables, settings, words, site, 1, lane)
        score += tables.penalties[sequence] * (site != NO_SITE)
    return score


@inline
def _shift_phase(tables: Any, settings: Any, words: Any, sites: Any, reach: int, lane: Any) -> int:
    """Move all of a chain's sites left or right while that raises their score, and return it."""
    while True:
        best_shift, best_score = 0, -(2**62)
        for shift in (-reach, reach, 0):  # Staying comes last, so its counts remain.
            score = _recount(tables, settings, words, sites, shift, lane)
            if score >= best_score:
                best_shift, best_score = shift, score
        if best_shift == 0:
            return best_score
        for sequence in range(len(sites)):
            sites[sequence] = _shifted(tables, sequence, sites[sequence], best_shift)


@kernel
def _sample(
    given: Any, settings: Any, scratch: Any, first: int, cancelled: Any, sites: Any, scores: Any
) -> None:
    tables, sites = borrowed(given), borrowed(sites)
    counts, columns, lookups, options, sums, numbers, choices = borrowed(scratch)
    for row in range(0, len(sites), LANES):
        data_set, first_chain = divmod(first + row, settings.chains)
        words, chains = tables.words[data_set], iota(LANES) + first_chain
        zero, stream = chains & 0, (chains & 0) + (2 * data_set + SITE_STREAM)
        store(numbers, 0, splat(np.int32(0), LANES))
        for sweep in range(settings.sweeps + 1):
            reach = sweep % MAX_SHIFT + 1
            for lane in range(LANES):
                chain, own = sites[row + lane], (counts[lane:], columns[lane:])
                scores[row + lane] = _shift_phase(tables, settings, words, chain, reach, own)
            for sequence in range(sites.shape[1] if sweep < settings.sweeps else 0):
                if is_set(cancelled):
                    return
                start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
                for lane in range(LANES):
                    site, own = sites[row + lane, sequence], (counts[lane:], columns[lane:])
                    _count_site(tables, settings, words, site, -1, own)
                    numbers[lane] -= site != NO_SITE
                    absence = tables.absences[int(sweep >= settings.opening), numbers[lane]]
                    options[(stop - start) * LANES + lane] = absence - tables.penalties[sequence]
                _fill_lookups(settings, columns, lookups)
                best = _score_windows(settings, words, tables.windows[start:stop], lookups, options)
                best = vmax(best, get(options, stop - start))
                random = philox(zero + sequence, chains, zero + sweep, stream, settings.key)[0]
                is_greedy = sweep >= settings.sampling
                store(choices, 0, _draw(options, stop - start + 1, best, random, is_greedy, sums))
                for lane in range(LANES):
                    site = start + choices[lane] if start + choices[lane] < stop else NO_SITE
                    sites[row + lane, sequence] = site
                    _count_site(tables, settings, words, site, 1, (counts[lane:], columns[lane:]))
                    numbers[lane] += site != NO_SITE
