"""The best local alignments of each query in a database of any size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.progress import progress
from gpustat._core.checks import whole_number
from gpustat._errors import warn
from gpustat.align._kernels.plan import CELL_COST, AlignmentPlan, targets_grain
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.alignments import Alignments, result_fields
from gpustat.align._pairwise.effort import table_effort
from gpustat.align._search.rescoring import Rescorer
from gpustat.align._search.significance import Significance
from gpustat.align._sequences.databases import evalue_limit, parts, pieces
from gpustat.align._sequences.packed import Sequences, Shards
from gpustat.align._sequences.queries import Queries
from gpustat.align._sequences.scoring import Scoring

BYTES_PER_PAIR, MAX_PAIRS = 256, 2**22
MIN_EVALUE = 1e-180  # Anything less is reported as 0, as BLAST does.

_HIT = np.dtype(
    [(name, np.int64) for name in ("query", "packed_query", "target", "score")]
    + [("bits", float), ("rate", float)]
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Hits(Alignments):
    """The hits of each query in turn, best first.

    Attributes:
        bits: The score in bits, after any correction for composition.
        evalue: The hits this good that chance alone would give the query in the whole database.
        statistics: Where both come from: "tabulated", "simulated", or "none" if they are NaN.
    """

    bits: Floats
    evalue: Floats
    statistics: str
    database_size: int
    database_letters: int

    def _score_columns(self) -> tuple[str, ...]:
        return "score", "bits", "evalue"

    def _heading(self) -> str:
        return (
            f"{len(self):,} hit(s) of {len(self.queries):,} queries in {self.database_size:,} "
            f"sequences, {self.scoring}, statistics {self.statistics}"
        )


def search(
    queries: Any,
    database: Any,
    scoring: Scoring,
    *,
    top: int | None = 25,
    max_evalue: float | None = 10,
    composition: bool = True,
    strand: str | None = None,
    device: str | None = None,
) -> Hits:
    """The best local alignment of each query with each target, ranked by E-value.

    Args:
        queries: Sequences or profiles, as in `pairs`.
        database: Sequences as in `pairs`, or an iterable of `Sequences` such as
            `io.stream_sequences` gives. It is searched in parts that fit the memory budget.
        top: The most hits for one query, or None for all.
        max_evalue: Leave out hits above this, unless it is None.
        composition: Correct `bits` and `evalue` for biased letters and for regions of low
            complexity. False gives the E-values of blastp with `-comp_based_stats 0`.
        strand: As in `pairs`. The default is "both" for nucleotides.
    """
    top = 2**62 if top is None else whole_number(top, "top", 1, 2**62)
    max_evalue = evalue_limit(max_evalue)
    query_set = Queries(queries, scoring, strand)
    first, packed = pieces(database, query_set.encoder)
    effort = table_effort(query_set.packed, first)
    del first  # A stream holds one piece at a time.
    with use(device, effort=effort) as chosen, progress("letters searched", None) as advance:
        ranking = _Ranking(query_set, top, max_evalue, bool(composition), chosen)
        for part in parts(packed, chosen):
            ranking.add(part)
            advance(len(part._codes))
        query_set.encoder.warn()
        return ranking.finish()


@dataclass(frozen=True)
class _HitFilter:
    """Finds the hits that may be among the best, given the database's `letters` so far."""

    query_set: Queries
    groups: list[Significance]
    top: int
    max_evalue: float
    device: Device
    letters: int = 0

    def hits(self, first: int, chunk: Chunk, shard: Shards) -> Iterator[NDArray[Any]]:
        """`shard` is this chunk of a part, and the part starts at target number `first`."""
        plan = AlignmentPlan.of(self.query_set, shard.sequences, "local")
        pairs = min(MAX_PAIRS, CPU.budget() // BYTES_PER_PAIR)
        for group in self.groups:
            for start in group.members[:: (size := max(pairs // len(plan.targets), 1))]:
                members = range(start, min(start + size, group.members.stop))
                yield self.best(self._candidates(plan, group, members, first + chunk.start))

    def _candidates(
        self, plan: AlignmentPlan, group: Significance, members: range, first_target: int
    ) -> NDArray[Any]:
        rate, hit_arrays = self.max_evalue / max(self.letters, 1), []
        for strand in self.query_set.strands:
            first = int(strand[members].min())
            queries = plan.queries._part(first, first + len(members))
            table = solve.score_table(plan._replace(queries=queries), self.device)
            passes = group.passes_prefilter(table, queries.lengths, plan.targets.lengths, rate)
            rows, columns = np.nonzero(passes)
            hits = np.empty(len(rows), _HIT)
            hits["packed_query"], hits["target"] = first + rows, columns
            mirrored = 2 * len(self.query_set.given) - 1 - first - rows
            hits["query"] = np.minimum(first + rows, mirrored)
            hits["score"] = table[rows, columns]
            hits["rate"] = group.best_rates(hits["score"], (first + rows, columns), plan.targets)
            hit_arrays.append(hits[~(hits["rate"] * self.letters > self.max_evalue)])
        hits = _ranked(self._evaluated(_ranked(np.concatenate(hit_arrays)), plan, group))
        hits["target"] += first_target
        _, better_strand = np.unique(hits[["query", "target"]], return_index=True)
        return hits[better_strand]

    def _evaluated(
        self, hits: NDArray[Any], plan: AlignmentPlan, group: Significance
    ) -> NDArray[Any]:
        """The hits that can reach the top, with exact rates. They arrive ranked by lower bounds.

        Each query's leading hits are evaluated first, and another only if it could beat one.
        """

        def evaluate(some: NDArray[Any]) -> NDArray[Any]:
            pairs = some["packed_query"].copy(), some["target"].copy()
            some["bits"], some["rate"] = group.evaluate(some["score"], pairs, plan, self.device)
            return some

        is_leader = _ranks(hits) // len(self.query_set.strands) < self.top
        leaders, others = evaluate(hits[is_leader]), hits[~is_leader]
        worst = np.zeros(len(self.query_set.given))
        np.fmax.at(worst, leaders["query"], leaders["rate"])
        return np.append(leaders, evaluate(others[others["rate"] <= worst[others["query"]]]))

    def best(self, hits: NDArray[Any]) -> NDArray[Any]:
        """E-values only grow with the database, so a hit that is dropped never comes back."""
        hits = _ranked(hits[~(hits["rate"] * self.letters > self.max_evalue)])
        return hits[_ranks(hits) < self.top]


class _Ranking:
    """The best hits so far, and their targets."""

    def __init__(
        self, query_set: Queries, top: int, max_evalue: float, composition: bool, device: Device
    ) -> None:
        self.query_set, self.device = query_set, device
        count = len(query_set.given)
        groups = [range(count)]
        if query_set.are_profiles:  # Each has statistics of its own.
            groups = [range(k, k + 1) for k in range(count)]
        rescorer = Rescorer(query_set) if composition and query_set.encoder.is_letters else None
        self.groups = [Significance(query_set, members, rescorer) for members in groups]
        self.hit_filter = _HitFilter(query_set, self.groups, top, max_evalue, device)
        self.hits, self.records, self.letters = np.empty(0, _HIT), 0, 0
        self.targets: dict[int, tuple[Any, Any]] = {}  # The name and text, by number.

    def add(self, part: Sequences) -> None:
        self.letters += len(part._codes)
        hit_filter, hit_arrays = replace(self.hit_filter, letters=self.letters), [self.hits]
        batch.run(
            partial(hit_filter.hits, self.records),
            len(part),
            self.device,
            cost=CELL_COST * len(self.query_set.packed._codes) * part.lengths.astype(float),
            label="database shards",
            inputs=[Shards(part)],
            collect=hit_arrays.append,
            grain=targets_grain(len(part)),
            schedule="whole",
            distribute=True,
        )
        self.hits = hit_filter.best(np.concatenate(hit_arrays))
        self.targets = {
            number: self.targets.get(number)
            or (part.names and part.names[number - self.records], part[number - self.records])
            for number in np.unique(self.hits["target"]).tolist()
        }
        self.records += len(part)

    def finish(self) -> Hits:
        """Trace the hits."""
        self.hits["rate"][self.hits["rate"] * self.letters < MIN_EVALUE] = 0
        query_set, hits = self.query_set, _ranked(self.hits)
        names, texts = zip(*self.targets.values(), strict=True) if self.targets else ((), ())
        is_literal = not all(isinstance(text, str) for text in texts)
        targets = Sequences(texts, None if None in names else names, literal=is_literal)
        plan = AlignmentPlan.of(query_set, targets, "local")
        pairs = hits["packed_query"].copy(), np.searchsorted(list(self.targets), hits["target"])
        paths = solve.align_pairs(plan, plan.pairs(*pairs), self.device, traceback=True)
        known = [group.statistics for group in self.groups if group.statistics]
        if len(known) < len(self.groups):
            warn(
                "hits are ranked by score and have no E-value: that needs proteins or nucleotides, "
                "a negative expected score, and gaps that cost enough to keep chance matches short"
            )
        return Hits(
            **result_fields(query_set.given, plan, pairs, paths),
            _target_index=hits["target"].copy(),
            bits=hits["bits"].copy(),
            evalue=hits["rate"] * self.letters,
            statistics=known[0].source if known else "none",
            database_size=self.records,
            database_letters=self.letters,
            scoring=query_set.scoring,
            device=self.device.name,
        )


def _ranked(hits: NDArray[Any]) -> NDArray[Any]:
    """By query, then E-value, score, position in the database and strand."""
    keys = hits["packed_query"], hits["target"], -hits["score"], hits["rate"], hits["query"]
    return hits[np.lexsort(keys)]


def _ranks(hits: NDArray[Any]) -> Integers:
    """The rank of each hit among those of its query. The hits must be sorted."""
    return np.arange(len(hits)) - np.searchsorted(hits["query"], hits["query"])
