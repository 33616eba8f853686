"""A profile HMM as the kernels of both devices read it. kernels/align/hmm_rows.cuh has the twins.

The kernels work in odds against the background, a target at a time. Each lane of a register or a
warp owns `span` consecutive nodes (Farrar 2007). Deletions that run from one lane into the next
are found by a prefix scan, and reach their nodes through `PREFIX` when the next row reads them.

For a target of L letters, the states before, between and after the hits stay with probability
L / (L + 3). Two running totals stand for them: `outside`, from which a hit can begin, and
`with_hit`, the part that follows a hit. Backward is Forward through the mirrored model, from the
target's end, so one routine computes both.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.cuda import blocks_for

MM, MI, MD, IM, II, DM, DD, ENTRY, EXIT, PREFIX = range(10)  # From a node, and into and out of it.
MOVES = 10
MATCH, INSERT, DELETE = range(3)  # A row has these for each of a lane's nodes, and then the carry.
OUTSIDE, ENDED, WITH_HIT, EXPONENT = range(4)  # A row's record. Its odds are times 2^EXPONENT.
RECORD = 4
RESCALE_BITS = 30

# A task is a run of letters in a target. Results for each letter start at its OFFSET, and a
# sampled path's hits at its SLOT, with CAPACITY places for each sample.
START, LENGTH, TARGET_LENGTH, OFFSET, SLOT, CAPACITY = range(6)
TASK = 6

CODES = 32  # Room for every letter's code.
SAMPLES, SAMPLE_KEY = 200, 42  # The paths that split a region into domains, and their Philox key.
NULL2_UNIT = 2**14  # Samples add their null2 odds as integers, so that the order does not matter.

# The filters round their scores as in Eddy (2011), since models are calibrated for that.
MSV_UNITS, MSV_HEADROOM = 3 / np.log(2), 62  # In a nat; and the gain that overflows a byte.
VITERBI_UNITS, VITERBI_BASE = 500 / np.log(2), 12_000
FLANK_NATS = 3  # The filters charge this for all the letters outside hits.
IMPOSSIBLE = -(2**15)
_NEGLIGIBLE = 1e-30


class Profile(NamedTuple):
    """A model configured for local search. Letters are numbered as in `LETTERS`."""

    odds: Floats  # By node and letter.
    moves: Floats  # By node, from MM to EXIT.
    null2: Floats  # By node and letter: the odds less 1, averaged for an ambiguous letter.
    composition: Floats  # By letter: the odds under the model's mean composition.


class Striped(NamedTuple):
    moves: Array  # By a lane's node, move and lane. After the last node come the scan's weights.
    odds: Array  # By letter, a lane's node, and lane.


class FilterTables(NamedTuple):
    """`gapless` is by letter and node. Its nodes go round twice, with a wall after each turn."""

    gapless: Array
    composition: Array
    moves: Array
    odds: Array


class FilterLimits(NamedTuple):
    """The least nats that pass each filter, and what the filters need to know of the model."""

    msv: float
    msv_alone: float  # An MSV score that is as significant as the Viterbi filter asks.
    viterbi: float
    corrects_bias: bool
    nodes: int
    best_score: int  # The largest of `gapless`.


class DomainTables(NamedTuple):
    moves: Array
    odds: Array
    mirrored_moves: Array
    mirrored_odds: Array
    null2: Array  # By node, padded as the lanes are, and CODES.


def row_size(nodes: int, lanes: int) -> int:
    return (3 * blocks_for(nodes, lanes) + 1) * lanes


def striped(odds: Floats, moves: Floats, lanes: int) -> Striped:
    span = blocks_for(len(odds), lanes)
    by_lane = np.zeros((span + 1, MOVES, lanes))
    by_lane[:-1, :PREFIX] = _padded(moves, lanes).reshape(lanes, span, -1).transpose(1, 2, 0)
    by_lane[0, PREFIX], by_lane[1:, PREFIX] = 1, by_lane[:-1, DD].cumprod(axis=0)
    scan = by_lane[-1]
    scan[0] = scan[PREFIX]
    for step in range(lanes.bit_length() - 2):
        scan[step + 1, 2**step :] = scan[step, 2**step :] * scan[step, : -(2**step)]
    return Striped(by_lane, _padded(odds, lanes).reshape(lanes, span, -1).T)


def filter_tables(profile: Profile, byte_lanes: int, lanes: int) -> FilterTables:
    scores = _rounded_logs(profile.odds.T, MSV_UNITS, np.int8)
    period = max(blocks_for(len(profile.odds) + 2, byte_lanes), 2) * byte_lanes
    gapless = np.full((len(scores), 2, period), -128, np.int8)
    gapless[..., : len(profile.odds)] = scores[:, None]
    # Products of rounded moves are whole too, so every number of lanes gives the same scores.
    moves = np.exp(_rounded_logs(profile.moves, VITERBI_UNITS, np.int16) / VITERBI_UNITS)
    moves[:, EXIT] = 1
    viterbi = striped(profile.odds, moves, lanes)
    return FilterTables(
        gapless.reshape(len(scores), -1),
        profile.composition,
        *(_rounded_logs(table, VITERBI_UNITS, np.int16) for table in viterbi),
    )


def domain_tables(profile: Profile, lanes: int) -> DomainTables:
    odds, moves = _padded(profile.odds, lanes), _padded(profile.moves, lanes)
    mirrored = moves[::-1, [MM, IM, DM, MI, II, MD, DD, EXIT, ENTRY]]
    mirrored[:, :ENTRY] = np.roll(mirrored[:, :ENTRY], -1, axis=0)
    null2 = np.zeros((len(odds), CODES), np.float32)
    null2[: len(profile.null2), : profile.null2.shape[1]] = profile.null2
    tables = *striped(odds, moves, lanes), *striped(odds[::-1], mirrored, lanes)
    singles = [(table * (table > _NEGLIGIBLE)).astype(np.float32) for table in tables]
    return DomainTables._make([*singles, null2])


def _padded(of_nodes: Floats, lanes: int) -> Floats:
    return np.vstack([of_nodes, np.zeros((-len(of_nodes) % lanes, of_nodes.shape[1]))])


def _rounded_logs(values: Floats, units: float, dtype: Any) -> NDArray[Any]:
    limits = np.iinfo(dtype)
    logs = np.rint(units * np.log(np.maximum(values, _NEGLIGIBLE)))
    return logs.clip(limits.min, limits.max).astype(dtype)
