"""From the posterior probabilities of hits to the envelopes of domains, as in HMMER's user guide.

A region is a run of letters that probably lie in hits. One that seems to hold several is split by
clustering the hits of paths that are drawn through it. Both steps are light, and run on the host.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat.align._kernels.hmm.tables import CAPACITY, LENGTH, OFFSET, SAMPLES, SLOT

REGION_PEAK, REGION_EDGE = 0.25, 0.1  # The probabilities of lying in a hit that find and end one.
SECOND_HIT = 0.2  # The probability of a hit that begins after another ends, which splits a region.
MIN_OVERLAP, MAX_DIAGONAL_SHIFT = 0.8, 4  # For two sampled hits to be the same domain.
MIN_SUPPORT, MIN_END_SUPPORT = 0.25, 0.02  # Of samples for a domain, and of those for its ends.

REGION = np.dtype(
    [("task", int), ("start", int), ("end", int), ("hits", float), ("is_split", bool)], align=True
)
_MAX_CLUSTERS = round(1 / MIN_SUPPORT)  # For each hit that a sample has room for.
_LINK_COST = 2  # Nanoseconds.


def find_regions(tasks: Integers, posteriors: NDArray[np.float32]) -> tuple[NDArray[Any], Floats]:
    """The regions of all the tasks in turn, and the hits that each task expects."""
    most = posteriors.sum(dtype=float) / (REGION_PEAK - REGION_EDGE) + len(tasks)
    regions, expected = np.empty(int(most), REGION), np.zeros(len(tasks))
    return regions[: _find_regions(tasks, posteriors, regions, expected)], expected


@kernel
def _find_regions(tasks: Integers, posteriors: Any, regions: Any, expected: Floats) -> int:
    count = 0
    for number in range(len(tasks)):
        offset, start, inside, has_peak = tasks[number, OFFSET], 0, 0.0, False
        for i in range(tasks[number, LENGTH]):
            begins, ends = posteriors[offset + i, 0], posteriors[offset + i, 1]
            expected[number] += begins
            if not has_peak:
                start = i if inside < REGION_EDGE else start
                has_peak = inside + begins >= REGION_PEAK
            elif inside + begins - ends < REGION_EDGE:
                hits = ended = second_hit = 0.0
                for at in range(offset + start, offset + i + 1):
                    hits += posteriors[at, 0]
                to_begin = hits
                for at in range(offset + start, offset + i + 1):
                    ended += posteriors[at, 1]
                    second_hit = max(second_hit, min(ended, to_begin))
                    to_begin -= posteriors[at, 0]
                region = regions[count]
                region["task"], region["start"], region["end"] = number, start, i + 1
                region["hits"], region["is_split"] = hits, second_hit >= SECOND_HIT
                count, start, has_peak = count + 1, i + 1, False
            inside += begins - ends
    return count


def cluster(tasks: Integers, segments: Integers) -> tuple[Integers, Integers, Integers]:
    """The task, start and end of each envelope that the sampled hits agree on."""
    owners = np.repeat(np.arange(len(tasks)), _MAX_CLUSTERS * tasks[:, CAPACITY])
    envelopes = np.zeros((len(owners), 3), np.int64)

    def work(_: Chunk, some: Integers) -> None:
        _cluster(some, segments, envelopes)

    cost = _LINK_COST * SAMPLES**2 * tasks[:, CAPACITY] / 2
    batch.run(work, len(tasks), CPU, cost=cost, label=None, inputs=[tasks])
    is_domain = envelopes[:, 2] > 0
    return owners[is_domain], envelopes[is_domain, 0], envelopes[is_domain, 1]


@inline
def _overlap(start: int, end: int, other_start: int, other_end: int) -> bool:
    shared = min(end, other_end) - max(start, other_start)
    return shared >= MIN_OVERLAP * min(end - start, other_end - other_start)


@inline
def _are_linked(segments: Any, a: int, b: int) -> bool:
    start_shift = segments[a, 0] - segments[a, 2] - (segments[b, 0] - segments[b, 2])
    end_shift = segments[a, 1] - segments[a, 3] - (segments[b, 1] - segments[b, 3])
    return bool(
        min(abs(start_shift), abs(end_shift)) <= MAX_DIAGONAL_SHIFT
        and _overlap(segments[a, 0], segments[a, 1], segments[b, 0], segments[b, 1])
        and _overlap(segments[a, 2], segments[a, 3], segments[b, 2], segments[b, 3])
    )


@inline
def _widest_end(segments: Any, members: Any, column: int, support: int, counts: Any) -> int:
    """The earliest start or latest end that enough members share, or else the most common."""
    for slot in members:
        counts[segments[slot, column]] += 1
    enough, widest, best = np.ceil(MIN_END_SUPPORT * support), 0, (0.0, 0)
    for slot in members:
        position = segments[slot, column]
        rank = min(counts[position], enough), position if column else -position
        if rank > best:
            widest, best = position, rank
    for slot in members:
        counts[segments[slot, column]] = 0
    return widest


@kernel
def _cluster(tasks: Integers, segments: Any, envelopes: Integers) -> None:
    """Single linkage. An envelope is its start, its end and the samples that support it."""
    for task in tasks:
        capacity, size = task[CAPACITY], 0
        queue, counts = np.empty(SAMPLES * capacity, np.int64), np.zeros(task[LENGTH] + 1, np.int64)
        for slot in range(task[SLOT], task[SLOT] + SAMPLES * capacity):
            queue[size] = slot
            size += segments[slot, 1] > 0
        first = count = _MAX_CLUSTERS * task[SLOT] // SAMPLES
        last_cluster, head = np.zeros(SAMPLES, np.int64), 0
        while head < size:
            begin, tail, support = head, head + 1, 0
            while head < tail:  # The cluster grows at the front of the queue.
                slot = queue[head]
                for at in range(tail, size):
                    if _are_linked(segments, np.uintp(slot), np.uintp(queue[np.uintp(at)])):
                        queue[tail], queue[at] = queue[at], queue[tail]
                        tail += 1
                replicate = (slot - task[SLOT]) // capacity
                support += last_cluster[replicate] != begin + 1
                last_cluster[replicate], head = begin + 1, head + 1
            if support >= MIN_SUPPORT * SAMPLES:
                for column in range(2):
                    end = _widest_end(segments, queue[begin:tail], column, support, counts)
                    envelopes[count, column] = end
                envelopes[count, 2] = support if envelopes[count, 0] < envelopes[count, 1] else 0
                count += 1

        # Of two envelopes that mostly overlap, the one with less support goes.
        for a in range(first, count):
            for b in range(a + 1, count):
                if _overlap(envelopes[a, 0], envelopes[a, 1], envelopes[b, 0], envelopes[b, 1]):
                    weaker = b if abs(envelopes[a, 2]) > abs(envelopes[b, 2]) else a
                    envelopes[weaker, 2] = -abs(envelopes[weaker, 2])
