"""The best local alignments of each query in a database of any size."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import pieces
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.progress import progress
from gpustat._core.checks import whole_number
from gpustat._errors import InputError, warn
from gpustat.align._kernels.plan import CELL_COST, Job, targets_grain
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.alignments import Alignments, describe
from gpustat.align._search.significance import Significance
from gpustat.align._sequences.packed import Sequences, Shards
from gpustat.align._sequences.queries import Queries
from gpustat.align._sequences.scoring import Scoring

BYTES_PER_LETTER, BYTES_PER_RECORD = 16, 256  # Of a part, with its packing and one query's scores.
MAX_PART_BYTES = 2**30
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
        composition: Correct `bits` and `evalue` for biased letters, and in proteins for low
            complexity too. False gives the E-values of blastp with `-comp_based_stats 0`.
        strand: As in `pairs`. The default is "both" for nucleotides.
    """
    top = 2**62 if top is None else whole_number(top, "top", 1, 2**62)
    max_evalue = evalue_limit(max_evalue)
    side = Queries(queries, scoring, strand)
    with use(device) as place, progress("letters searched", None) as advance:
        ranking = _Ranking(side, top, max_evalue, bool(composition), place)
        for part in _parts(database, side, place):
            ranking.add(part)
            advance(len(part._codes))
        if not ranking.letters:
            raise InputError(
                "database: it holds no sequences; an iterator can be searched only once"
                if not ranking.records
                else f"database: all its {ranking.records:,} sequences are empty"
            )
        side.spelling.warn()
        return ranking.finish()


def evalue_limit(max_evalue: Any) -> float:
    max_evalue = np.inf if max_evalue is None else max_evalue
    if not (isinstance(max_evalue, numbers.Real) and float(max_evalue) >= 0):
        raise InputError(f"max_evalue must be a number that is not negative, not {max_evalue!r}")
    return float(max_evalue)


def part_bytes(device: Device = CPU) -> int:
    """The memory that a part of a database may take."""
    return min(device.budget(), CPU.budget(), MAX_PART_BYTES)


def _parts(database: Any, side: Queries, device: Device) -> Iterator[Sequences]:
    if isinstance(database, str) and os.path.isfile(database):  # noqa: PTH113 (any text will do)
        database = Path(database)  # To be refused, rather than searched as one short sequence.
    wholes: Iterable[Any] = [database]
    is_packed = isinstance(database, Sequences | str | Mapping) or hasattr(database, "columns")
    if isinstance(database, Iterable) and not is_packed:
        items = iter(database)
        first = list(islice(items, 1))
        items = chain(first, items)
        wholes = items if first and isinstance(first[0], Sequences) else [items]
    for texts in wholes:
        whole, start = side.spelling.pack(texts, "database", is_database=True), 0
        spent = np.cumsum(BYTES_PER_LETTER * whole.lengths + BYTES_PER_RECORD)
        while start < len(whole):
            limit = (spent[start - 1] if start else 0) + part_bytes(device)
            stop = max(int(np.searchsorted(spent, limit, "right")), start + 1)
            yield whole._part(start, stop)
            start = stop


@dataclass(frozen=True)
class _Sieve:
    """Finds the hits that may be among the best, when the database has these letters so far."""

    side: Queries
    groups: list[Significance]
    top: int
    max_evalue: float
    device: Device
    letters: int = 0

    def hits(self, first: int, numbers: slice, shard: Shards) -> Iterator[NDArray[Any]]:
        """The shard holds these `numbers` of a part, which starts at target `first`."""
        job = self.side.job(shard.sequences, "local")
        pairs = min(MAX_PAIRS, CPU.budget() // BYTES_PER_PAIR)
        for group in self.groups:
            for start in group.members[:: (batch := max(pairs // len(job.targets), 1))]:
                members = range(start, min(start + batch, group.members.stop))
                yield self.best(self._candidates(job, group, members, first + numbers.start))

    def _candidates(
        self, job: Job, group: Significance, members: range, first_target: int
    ) -> NDArray[Any]:
        rate, found = self.max_evalue / max(self.letters, 1), []
        for strand in self.side.strands:
            first = int(strand[members].min())
            queries = job.queries._part(first, first + len(members))
            table = solve.score_table(job._replace(queries=queries), self.device)
            is_hopeful = group.is_hopeful(table, queries.lengths, job.targets.lengths, rate)
            rows, columns = np.nonzero(is_hopeful)
            hits = np.empty(len(rows), _HIT)
            hits["packed_query"], hits["target"] = first + rows, columns
            hits["query"] = np.minimum(first + rows, 2 * len(self.side.given) - 1 - first - rows)
            hits["score"] = table[rows, columns]
            hits["rate"] = group.best_rates(hits["score"], (first + rows, columns), job.targets)
            found.append(hits[~(hits["rate"] * self.letters > self.max_evalue)])
        hits = _ranked(self._judged(_ranked(np.concatenate(found)), job, group))
        hits["target"] += first_target
        _, better_strand = np.unique(hits[["query", "target"]], return_index=True)
        return hits[better_strand]

    def _judged(self, hits: NDArray[Any], job: Job, group: Significance) -> NDArray[Any]:
        """Of hits that are ranked by their best rates, those that matter, with their true ones.

        Each query's leaders are judged first. Another hit matters only if it could beat one.
        """

        def judge(chosen: NDArray[Any]) -> NDArray[Any]:
            pairs = chosen["packed_query"].copy(), chosen["target"].copy()
            chosen["bits"], chosen["rate"] = group.worth(chosen["score"], pairs, job, self.device)
            return chosen

        is_leader = _ranks(hits) // len(self.side.strands) < self.top
        leaders, others = judge(hits[is_leader]), hits[~is_leader]
        worst = np.zeros(len(self.side.given))
        np.fmax.at(worst, leaders["query"], leaders["rate"])
        return np.append(leaders, judge(others[others["rate"] <= worst[others["query"]]]))

    def best(self, hits: NDArray[Any]) -> NDArray[Any]:
        """E-values only grow with the database, so a hit that is dropped never comes back."""
        hits = _ranked(hits[~(hits["rate"] * self.letters > self.max_evalue)])
        return hits[_ranks(hits) < self.top]


class _Ranking:
    """The best hits so far, and their targets."""

    def __init__(
        self, side: Queries, top: int, max_evalue: float, composition: bool, device: Device
    ) -> None:
        self.side, self.device = side, device
        count = len(side.given)
        groups = [range(k, k + 1) for k in range(count)] if side.are_profiles else [range(count)]
        self.groups = [Significance(side, members, composition) for members in groups]
        self.sieve = _Sieve(side, self.groups, top, max_evalue, device)
        self.hits, self.records, self.letters = np.empty(0, _HIT), 0, 0
        self.targets: dict[int, tuple[Any, Any]] = {}  # The name and text, by number.

    def add(self, part: Sequences) -> None:
        self.letters += len(part._codes)
        sieve, found = replace(self.sieve, letters=self.letters), [self.hits]
        pieces.spread(
            partial(sieve.hits, self.records),
            len(part),
            self.device,
            cost=CELL_COST * len(self.side.packed._codes) * part.lengths.astype(float),
            label="database shards",
            reads=[Shards(part)],
            keep=found.append,
            grain=targets_grain(len(part)),
        )
        self.hits = sieve.best(np.concatenate(found))
        self.targets = {
            number: self.targets.get(number)
            or (part.names and part.names[number - self.records], part[number - self.records])
            for number in np.unique(self.hits["target"]).tolist()
        }
        self.records += len(part)

    def finish(self) -> Hits:
        """Trace the hits."""
        self.hits["rate"][self.hits["rate"] * self.letters < MIN_EVALUE] = 0
        side, hits = self.side, _ranked(self.hits)
        names, texts = zip(*self.targets.values(), strict=True) if self.targets else ((), ())
        is_literal = not all(isinstance(text, str) for text in texts)
        targets = Sequences(texts, None if None in names else names, literal=is_literal)
        job = side.job(targets, "local")
        pairs = hits["packed_query"].copy(), np.searchsorted(list(self.targets), hits["target"])
        cigars = solve.trace(job, tasks := job.tasks(*pairs), None, self.device)
        known = [group.statistics for group in self.groups if group.statistics]
        if len(known) < len(self.groups):
            warn(
                "hits are ranked by score and have no E-value: that needs proteins or nucleotides, "
                "a negative expected score, and gaps that cost enough to keep chance matches short"
            )
        return Hits(
            **describe(side.given, job, pairs[0], tasks, cigars),
            target_index=hits["target"].copy(),
            _numbers=pairs,
            bits=hits["bits"].copy(),
            evalue=hits["rate"] * self.letters,
            statistics=known[0].source if known else "none",
            database_size=self.records,
            database_letters=self.letters,
            scoring=side.scoring,
            device=self.device.name,
        )


def _ranked(hits: NDArray[Any]) -> NDArray[Any]:
    """By query, then E-value, score, place in the database and strand."""
    keys = hits["packed_query"], hits["target"], -hits["score"], hits["rate"], hits["query"]
    return hits[np.lexsort(keys)]


def _ranks(hits: NDArray[Any]) -> Integers:
    """Of ranked hits, each among those of its query."""
    return np.arange(len(hits)) - np.searchsorted(hits["query"], hits["query"])
