"""Forward and Viterbi through a profile HMM, a target to a lane. `hmm_plan` explains the sums."""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    aligned,
    any_lane,
    fma,
    gather,
    is_set,
    load,
    select,
    splat,
    store,
    vmax,
)
from gpustat.align._kernels.hmm_plan import DD, DM, ENTRY, II, IM, MD, MI, MM, RESCALE, HmmJob

LANES = BYTES // 4  # Two registers, so that one can work while the other waits for its deletions.


def hmm_odds(job: HmmJob, order: Integers, device: Device) -> Floats:
    """For each of these targets, longest first: its odds, and how often they were rescaled."""
    targets, results = job.targets, np.empty((len(order), 2))

    def work(chunk: Chunk) -> None:
        states = aligned(3 * len(job.moves) * LANES, np.float64)
        side = targets._codes, targets._starts, order[chunk.rows]
        run = _sweep(job.takes_best)
        run(side, job.emissions, job.moves, states, chunk.cancelled, results[chunk.rows])

    cost = len(job.moves) * targets.lengths[order].astype(float)
    chunks.run(work, len(order), device, cost=cost, label="profile HMM", grain=LANES)
    return results


@inline
def _join(x: Any, weight: Any, others: Any, takes_best: bool) -> Any:
    return vmax(x * weight, others) if takes_best else fma(x, weight, others)


@cache
def _sweep(takes_best: bool) -> Any:
    @kernel
    def sweep(
        side: Any,
        emissions: Floats,
        moves: Floats,
        states: Floats,
        cancelled: Integers,
        results: Floats,
    ) -> None:
        codes, starts, order = side
        zero, width = splat(0.0, LANES), emissions.shape[1]
        letters, by_lane = np.empty(LANES, np.uint32), np.empty(2 * LANES)
        for first in range(0, len(order), LANES):
            members, longest = order[first : first + LANES], 0
            letters[:], by_lane[:], states[:] = 0, 1, 0
            for lane, target in enumerate(members):
                by_lane[lane] = starts[target + 1] - starts[target]
                longest = max(longest, starts[target + 1] - starts[target])
            lengths = load(by_lane, 0, LANES)
            leave, stay = 3 / (lengths + 3), lengths / (lengths + 3)
            outside, found, rescalings = zero + 1, zero, zero

            for j in range(longest):
                if is_set(cancelled):
                    return
                for lane, target in enumerate(members):
                    letters[lane] = codes[min(starts[target] + j, starts[target + 1] - 1)]
                column, begin = load(letters, 0, LANES), outside * leave
                per_letter = select(lengths > j, 1 / stay, zero)
                arriving, deleted, ended = zero, zero, zero
                for k in range(len(moves)):
                    at = 3 * k * LANES
                    entering = _join(begin, moves[k, ENTRY], arriving, takes_best)
                    matched = entering * (gather(emissions, k * width, column) * per_letter)
                    match, insert = load(states, at, LANES), load(states, at + LANES, LANES)
                    arriving = load(states, at + 2 * LANES, LANES) * moves[k, DM]
                    arriving = _join(match, moves[k, MM], arriving, takes_best)
                    arriving = _join(insert, moves[k, IM], arriving, takes_best)
                    inserted = _join(match, moves[k, MI], insert * moves[k, II], takes_best)
                    store(states, at, matched)
                    store(states, at + LANES, inserted * per_letter)
                    store(states, at + 2 * LANES, deleted)
                    ended = vmax(ended, matched) if takes_best else ended + (matched + deleted)
                    deleted = _join(deleted, moves[k, DD], matched * moves[k, MD], takes_best)
                outside = _join(ended, 0.5, outside, takes_best)
                found = _join(ended, 0.5, found, takes_best)

                if any_lane(outside > RESCALE):
                    factor = select(outside > RESCALE, 1 / RESCALE, zero + 1)
                    rescalings += select(outside > RESCALE, 1.0, zero)
                    outside, found = outside * factor, found * factor
                    for at in range(0, len(states), LANES):
                        store(states, at, load(states, at, LANES) * factor)
            store(by_lane, 0, found)
            store(by_lane, LANES, rescalings)
            for lane in range(len(members)):
                results[first + lane, 0] = by_lane[lane]
                results[first + lane, 1] = by_lane[LANES + lane]

    return sweep
