"""Forward and Viterbi through a profile HMM, a target to a lane. `hmm_plan` explains the sums."""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend import batch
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
from gpustat.align._kernels.hmm_plan import DD, DM, ENTRY, II, IM, MD, MI, MM, RESCALE, HmmPlan

LANES = BYTES // 4  # Two registers, so that one can work while the other waits for its deletions.


def hmm_odds(plan: HmmPlan, order: Integers, device: Device) -> Floats:
    targets, results = plan.targets, np.empty((len(order), 2))

    def work(chunk: Chunk, numbers: Integers, out: Floats) -> None:
        states = aligned(3 * len(plan.moves) * LANES, np.float64)
        targets_in_order = targets._codes, targets._starts, numbers
        run = _sweep(plan.is_viterbi)
        run(targets_in_order, plan.emissions, plan.moves, states, chunk.cancelled, out)

    cost = len(plan.moves) * targets.lengths[order].astype(float)
    batch.run(
        work,
        len(order),
        device,
        cost=cost,
        label="profile HMM",
        inputs=[order],
        outputs=[results],
        grain=LANES,
    )
    return results


@inline
def _join(x: Any, weight: Any, others: Any, is_viterbi: bool) -> Any:
    return vmax(x * weight, others) if is_viterbi else fma(x, weight, others)


@cache
def _sweep(is_viterbi: bool) -> Any:
    @kernel
    def sweep(
        targets_in_order: Any,
        emissions: Floats,
        moves: Floats,
        states: Floats,
        cancelled: Integers,
        results: Floats,
    ) -> None:
        codes, starts, order = targets_in_order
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
            outside, with_hit, rescalings = zero + 1, zero, zero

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
                    entering = _join(begin, moves[k, ENTRY], arriving, is_viterbi)
                    matched = entering * (gather(emissions, k * width, column) * per_letter)
                    match, insert = load(states, at, LANES), load(states, at + LANES, LANES)
                    arriving = load(states, at + 2 * LANES, LANES) * moves[k, DM]
                    arriving = _join(match, moves[k, MM], arriving, is_viterbi)
                    arriving = _join(insert, moves[k, IM], arriving, is_viterbi)
                    inserted = _join(match, moves[k, MI], insert * moves[k, II], is_viterbi)
                    store(states, at, matched)
                    store(states, at + LANES, inserted * per_letter)
                    store(states, at + 2 * LANES, deleted)
                    ended = vmax(ended, matched) if is_viterbi else ended + (matched + deleted)
                    deleted = _join(deleted, moves[k, DD], matched * moves[k, MD], is_viterbi)
                outside = _join(ended, 0.5, outside, is_viterbi)
                with_hit = _join(ended, 0.5, with_hit, is_viterbi)

                if any_lane(outside > RESCALE):
                    factor = select(outside > RESCALE, 1 / RESCALE, zero + 1)
                    rescalings += select(outside > RESCALE, 1.0, zero)
                    outside, with_hit = outside * factor, with_hit * factor
                    for at in range(0, len(states), LANES):
                        store(states, at, load(states, at, LANES) * factor)
            store(by_lane, 0, with_hit)
            store(by_lane, LANES, rescalings)
            for lane in range(len(members)):
                results[first + lane, 0] = by_lane[lane]
                results[first + lane, 1] = by_lane[LANES + lane]

    return sweep
