"""Chooses each query's best targets in one part of a database."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat.align._kernels.paths import Paths
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._pairwise.regions import WHOLE, align_regions
from gpustat.align._search.seeding import Seeded, seeded_regions
from gpustat.align._search.shortlist import Shortlist
from gpustat.align._search.significance import Significance
from gpustat.align._sequences.packed import Sequences, Shards
from gpustat.align._sequences.queries import Queries
from gpustat.align._sequences.translation import FRAMES, six_frames

BYTES_PER_PAIR, MAX_PAIRS = 256, 2**22
UNLIMITED = 2**59

# A query and a target are as they were given. A packed query is one of its strands or frames.
HIT = np.dtype(
    [(name, np.int64) for name in ("query", "packed_query", "target", "target_frame", "score")]
    + [("bits", float), ("rate", float), ("region", np.int64, len(WHOLE))]
)


class Minima(NamedTuple):
    """The shares that an alignment must reach."""

    identity: float
    query_coverage: float
    target_coverage: float

    def are_met(
        self, paths: Paths, plan: AlignmentPlan, pairs: tuple[Integers, Integers]
    ) -> NDArray[np.bool_]:
        records, lengths = paths.records, paths.lengths_and_gaps()[0]
        rows, columns = plan.queries.lengths[pairs[0]], plan.targets.lengths[pairs[1]]
        return (
            (records["matches"] / lengths >= self.identity)
            & ((records["end_row"] - records["row"]) / rows >= self.query_coverage)
            & ((records["end_column"] - records["column"]) / columns >= self.target_coverage)
        )


class SearchOptions(NamedTuple):
    """The genetic code of a side is None if it is not translated."""

    top: int
    hits_per_target: int
    max_evalue: float
    minima: Minima
    composition: bool
    is_fast: bool
    has_words: bool  # Whether the search is fast, and the queries are sequences of nucleotides.
    query_code: int | None
    target_code: int | None

    @property
    def query_frames(self) -> int:
        return FRAMES if self.query_code else 1

    @property
    def target_frames(self) -> int:
        return FRAMES if self.target_code else 1


@dataclass(frozen=True)
class Selector:
    """Finds the hits that may be among the best, given the database so far.

    Attributes:
        letters: Those searched, with the present part's.
        rates_to_beat: For each query, that of the last of its `top` hits in the earlier parts.
    """

    query_set: Queries
    groups: list[Significance]
    options: SearchOptions
    device: Device
    rates_to_beat: Floats
    letters: int = 0

    @property
    def max_rate(self) -> float:
        """A little above the limit, so that rounding loses no hit."""
        return self.options.max_evalue / max(self.letters, 1) * (1 + 1e-9)

    @property
    def is_seeded(self) -> bool:
        return self.options.has_words and self.groups[0].statistics is not None

    def plan(self, targets: Sequences) -> AlignmentPlan:
        if code := self.options.target_code:
            frames = six_frames(targets, code, "database")
            targets = self.query_set.encoder.pack(frames, "translated database", is_database=True)
        return AlignmentPlan.of(self.query_set, targets, "local")

    def hits(self, first: int, chunk: Chunk, shard: Shards) -> Iterator[NDArray[Any]]:
        """`shard` is this chunk of a part, and the part starts at target number `first`."""
        plan = self.plan(shard.sequences)
        for hits in self._by_seeds(plan) if self.is_seeded else self._by_pairs(plan):
            hits["target"] += first + chunk.start
            yield hits

    def best(self, hits: NDArray[Any]) -> NDArray[Any]:
        """Each query's top targets, each with its best strand or frame.

        E-values only grow with the database, so a hit that is dropped never comes back.
        """
        hits = ranked(hits[self.is_significant(hits["rate"])])
        by_pair = np.lexsort((hits["target"], hits["query"]))
        steps = (np.diff(hits[name][by_pair], prepend=-1) for name in ("query", "target"))
        hits = hits[np.sort(by_pair[np.logical_or(*steps)])]
        return hits[ranks(hits["query"]) < self.options.top]

    def last_of_top(self, best: NDArray[Any]) -> NDArray[Any]:
        """Of each query that has as many hits as it may."""
        return best[ranks(best["query"]) == self.options.top - 1]

    def is_significant(self, rates: Floats) -> NDArray[np.bool_]:
        """Without statistics, any hit is."""
        return ~(rates * self.letters > self.options.max_evalue)

    def owners(self, packed: Integers) -> Integers:
        mirrored = 2 * len(self.query_set.given) - 1 - packed
        return np.minimum(packed, mirrored) // self.options.query_frames

    def _by_pairs(self, plan: AlignmentPlan) -> Iterator[NDArray[Any]]:
        pairs = min(MAX_PAIRS, min(CPU.budget(), self.device.budget()) // BYTES_PER_PAIR)
        size = max(pairs // len(plan.targets), 1)
        for group in self.groups:
            for start in group.members[::size]:
                members = slice(start, min(start + size, group.members.stop))
                for strand in self.query_set.strands:
                    yield self._of_block(plan, group, np.sort(strand[members]))

    def _of_block(self, plan: AlignmentPlan, group: Significance, packed: Integers) -> NDArray[Any]:
        block = plan._replace(queries=plan.queries._part(packed[0], packed[-1] + 1))
        shortlist = Shortlist(block, group, self.max_rate, self.options.is_fast, self.device)

        def take(limits: Floats, places: range) -> NDArray[Any]:
            rows, columns, scores = shortlist.take(limits[self.owners(packed)], places)
            return self._evaluated(plan, group, limits, (packed[rows], columns), scores, None)

        return self._best_first(take, len(shortlist))

    def _by_seeds(self, plan: AlignmentPlan) -> Iterator[NDArray[Any]]:
        def take(found: Seeded, limits: Floats, places: range) -> NDArray[Any]:
            rank = ranks(found.queries)
            some = found.picked((places.start <= rank) & (rank < places.stop))
            return self._evaluated(plan, self.groups[0], limits, some[:2], *some[2:])

        for found in seeded_regions(plan, self.groups[0], self.device):
            by_score = found.picked(np.lexsort((-found.scores, found.queries)))
            yield self._best_first(partial(take, by_score), len(found.scores))

    def _best_first(
        self, take: Callable[[Floats, range], NDArray[Any]], count: int
    ) -> NDArray[Any]:
        """Correcting a score costs much and can only lower it from its ceiling. So each query's
        highest scores are corrected first, and another only if it could beat one of the top.

        Of `count` pairs, `take` evaluates those that have these ranks by score for their query.
        """
        leaders = self.options.top * self.options.target_frames
        limits = np.fmin(self.rates_to_beat, self.max_rate)
        hits = self.best(take(limits, range(leaders)))
        if count <= leaders:
            return hits
        last = self.last_of_top(hits)
        # Without statistics this gives NaN, within which no further pair lies.
        limits[last["query"]] = np.minimum(limits[last["query"]], last["rate"])
        return self.best(np.append(hits, take(limits, range(leaders, UNLIMITED))))

    def _evaluated(
        self,
        plan: AlignmentPlan,
        group: Significance,
        limits: Floats,
        pairs: tuple[Integers, Integers],
        scores: Integers,
        regions: Integers | None,
    ) -> NDArray[Any]:
        """The hits of the pairs whose rates may be within their query's limit."""
        columns = plan.targets.lengths[pairs[1]]
        bounds = group.best_rates(scores, pairs[0], columns)
        kept = np.flatnonzero(~(bounds > limits[self.owners(pairs[0])]))

        def those_kept() -> tuple[tuple[Integers, Integers], Integers | None]:
            return (pairs[0][kept], pairs[1][kept]), None if regions is None else regions[kept]

        if any(minima := self.options.minima):
            paths = align_regions(plan, *those_kept(), self.device, traceback=True)
            kept = kept[minima.are_met(paths, plan, those_kept()[0])]
        (pairs, regions), scores, hits = those_kept(), scores[kept], np.empty(len(kept), HIT)
        hits["query"], hits["packed_query"], hits["score"] = self.owners(pairs[0]), pairs[0], scores
        hits["target"], hits["target_frame"] = np.divmod(pairs[1], self.options.target_frames)
        hits["region"] = WHOLE if regions is None else regions
        hits["bits"], hits["rate"] = group.evaluate(
            scores, pairs, columns[kept], plan, self.device, regions
        )
        return hits


def ranked(hits: NDArray[Any]) -> NDArray[Any]:
    """By query, then E-value, score, position in the database, and strand or frame."""
    ties = hits["target_frame"], hits["packed_query"], hits["target"]
    return hits[np.lexsort((*ties, -hits["score"], hits["rate"], hits["query"]))]


def ranks(owners: Integers) -> Integers:
    """The rank of each entry among those with its value. They must be sorted."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)
