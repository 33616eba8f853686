"""Draws a stage's sites on the CPU, each given all others: a chain to a lane.

A site's effects have a precision, of which `lower` is the lower triangle, and the log density has a
`gradient` in them. Offsets into the state count from `lane`, the first chain of the vector.
"""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline
from gpustat._backend.simd import (
    BYTES,
    arena,
    carve,
    constant_or,
    fma,
    iota,
    load,
    prefetch,
    splat,
    sqrt,
    store,
)
from gpustat._core.normals import box_muller, uniform_pair
from gpustat.mixed._kernels.gibbs.stages import Sites
from gpustat.mixed._kernels.gibbs.state import SWEEP

WIDTH = 4  # Chains that share a vector.
WIDE = 16  # Lanes, where a loop can run across rows as well as chains.
PHILOX_LANES = min(BYTES // 4, WIDE)  # Two registers. More would not stay in them.
TILE = 256  # Sites or records.
AHEAD = 24  # Entries by which reading runs ahead, since cache misses are the limit.

_arena = inline(arena)


@inline
def _fill(
    noise: Floats, first: int, stop: int, sweep: int, key: int, lane: int, width: int
) -> None:
    """Write the pairs of normal draws numbered `first` to `stop` into the two rows of `noise`.

    Two short loops keep their values in registers, where one long one would not.
    """
    count, second, lanes = (
        -(-(stop - first) * width // WIDE) * WIDE,
        noise.shape[1],
        iota(PHILOX_LANES),
    )
    for at in range(0, count, PHILOX_LANES):
        pair = (lanes + at >> (2 if width == WIDTH else 0)) + first
        radial, angular = uniform_pair(pair, (lanes + at & width - 1) + lane, sweep, key)
        store(noise, at, radial)
        store(noise, second + at, angular)
    for at in range(0, count, WIDE):
        even, odd = box_muller(load(noise, at, WIDE), load(noise, second + at, WIDE))
        store(noise, at, even)
        store(noise, second + at, odd)


@inline
def _add_neighbours(
    sites: Sites, side: int, x: Floats, prior_sum: Any, lane: int, width: int
) -> None:
    effects, lanes, last = len(prior_sum), x.shape[2], np.uint64(len(sites.links) - 1)
    for link in range(sites.link_starts[side], sites.link_starts[side + 1]):
        prefetch(x, sites.neighbours[min(link + np.uint64(AHEAD), last)] * effects * lanes + lane)
        for a in range(effects):
            if a < sites.related:
                other = load(x, (sites.neighbours[link] * effects + a) * lanes + lane, width)
                prior_sum[a] = fma(other, sites.links[link], prior_sum[a])


@inline
def _add_records(
    sites: Sites,
    site: int,
    precisions: Floats,
    errors: Floats,
    traits: int,
    gradient: Any,
    lower: Any,
    lane: int,
    width: int,
) -> None:
    lanes, last = errors.shape[2], np.uint64(len(sites.records) - 1)
    for visit in range(sites.visit_starts[site], sites.visit_starts[site + 1]):
        prefetch(errors, sites.records[min(visit + np.uint64(AHEAD), last)] * traits * lanes + lane)
        record = sites.records[visit] * traits * lanes + lane
        for a in range(len(gradient)):
            trait, covariate = sites.traits[a] if traits > 1 else 0, sites.covariates[visit, a]
            row = (sites.patterns[visit] * traits + trait) * traits * lanes + lane
            for other in range(traits):
                weight = load(precisions, row + other * lanes, width) * covariate
                gradient[a] = fma(weight, load(errors, record + other * lanes, width), gradient[a])
            for b in range(a + 1):
                other = sites.traits[b] if traits > 1 else 0
                weight = load(precisions, row + other * lanes, width) * covariate
                lower[a, b] = fma(weight, sites.covariates[visit, b], lower[a, b])


@inline
def _solve(lower: Any, step: Any, draws: Any, is_free: Any, site: int) -> None:
    """Replace the gradient in `step` by inverse(L') (inverse(L) gradient + draws).

    The precision is L L'. L's diagonal is stored inverted, and as 0 where an effect is held.
    """
    for a in range(len(step)):
        for b in range(a + 1):
            entry = lower[a, b]
            for c in range(b):
                entry -= lower[a, c] * lower[b, c]
            if b < a:
                lower[a, b] = entry * lower[b, b]
                step[a] -= lower[a, b] * step[b]
            else:
                lower[a, a] = 1.0 / sqrt(entry) if is_free[site, a] else entry * 0.0
                step[a] *= lower[a, a]
    for back in range(len(step)):
        a = len(step) - 1 - back
        entry = step[a] + draws[a]
        for b in range(a + 1, len(step)):
            entry -= lower[b, a] * step[b]
        step[a] = entry * lower[a, a]


@cache
def sites_kernel(width: int, known_effects: int | None, known_traits: int | None) -> Any:
    def draw_sites(
        start: int,
        stop: int,
        sites: Sites,
        tiles: Integers,
        precisions: Floats,
        prior: Floats,
        key: int,
        clock: Integers,
        x: Floats,
        errors: Floats,
        sums: Floats,
    ) -> None:
        effects, lanes = constant_or(known_effects, x.shape[1]), x.shape[2]
        traits, zero = constant_or(known_traits, errors.shape[1]), splat(0.0, width)
        sweep, scratch = clock[SWEEP], _arena(100 * (effects + 2) ** 2)
        lower = carve(scratch, zero, effects, effects)
        squares = carve(scratch, zero, effects, effects)
        step, prior_sum = carve(scratch, zero, effects), carve(scratch, zero, effects)
        earlier, totals = carve(scratch, zero, effects), carve(scratch, zero, effects)
        draws = carve(scratch, zero, effects)
        noise = np.empty((2, (TILE * effects // 2 + 2) * width + WIDE))

        for task in range(start * (lanes // width), stop * (lanes // width)):
            tile, lane = task // (lanes // width), task % (lanes // width) * width
            first_pair = tiles[tile] * effects // 2
            _fill(noise, first_pair, (tiles[tile + 1] * effects + 1) // 2, sweep, key, lane, width)
            for a in range(effects):
                totals[a] = zero
                for b in range(effects):
                    squares[a, b] = zero

            for site in range(np.uint32(tiles[tile]), np.uint32(tiles[tile + 1])):
                offset, diagonal = site * effects * lanes + lane, sites.diagonal[site]
                for a in range(effects):
                    earlier[a] = zero
                _add_neighbours(sites, 2 * site, x, earlier, lane, width)
                for a in range(effects):
                    weight = diagonal if a < sites.related else 1.0
                    prior_sum[a] = fma(load(x, offset + a * lanes, width), weight, earlier[a])
                _add_neighbours(sites, 2 * site + 1, x, prior_sum, lane, width)
                for a in range(effects):
                    step[a], weight = zero, diagonal if a < sites.related else 1.0
                    for b in range(effects):
                        entry = load(prior, (a * effects + b) * lanes + lane, width)
                        step[a], lower[a, b] = step[a] - entry * prior_sum[b], entry * weight
                    draw = site * effects + a - 2 * first_pair
                    draws[a] = load(noise, (draw & 1) * noise.shape[1] + (draw >> 1) * width, width)
                _add_records(sites, site, precisions, errors, traits, step, lower, lane, width)
                _solve(lower, step, draws, sites.is_free, site)

                for visit in range(sites.visit_starts[site], sites.visit_starts[site + 1]):
                    for a in range(effects):
                        trait = sites.traits[a] if traits > 1 else 0
                        at = (sites.records[visit] * traits + trait) * lanes + lane
                        change = step[a] * sites.covariates[visit, a]
                        store(errors, at, load(errors, at, width) - change)
                # Earlier neighbours are final, so U'QU needs no pass of its own.
                for a in range(effects):
                    step[a] += load(x, offset + a * lanes, width)
                    store(x, offset + a * lanes, step[a])
                    weight = sites.row_sums[site] if a < sites.related else 1.0
                    totals[a] = fma(step[a], weight, totals[a])
                for b in range(effects):
                    entry = fma(step[b], diagonal if b < sites.related else 1.0, earlier[b] * 2.0)
                    for a in range(effects):
                        squares[a, b] = fma(step[a], entry, squares[a, b])

            for a in range(effects + 1):
                for b in range(effects):
                    at = ((tile * (effects + 1) + a) * effects + b) * lanes + lane
                    store(sums, at, squares[a, b] if a < effects else totals[b])
        scratch[0] = 0  # Numba frees an array after its last use, but what was carved lives on.

    return draw_sites
