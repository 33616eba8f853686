"""The best local alignments of each query in a database of any size."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from gpustat._backend import batch
from gpustat._backend.device import Device, use
from gpustat._backend.progress import progress
from gpustat._core.checks import choice, whole_number
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError, warn
from gpustat.align._kernels.plan import CELL_COST, targets_grain
from gpustat.align._pairwise.effort import table_effort
from gpustat.align._pairwise.regions import align_regions
from gpustat.align._search.further import with_further_hits
from gpustat.align._search.hits import Hits, TranslatedHits
from gpustat.align._search.rescoring import Rescorer
from gpustat.align._search.selection import HIT, UNLIMITED, Minima, SearchOptions, Selector, ranked
from gpustat.align._search.significance import Significance
from gpustat.align._sequences import translation
from gpustat.align._sequences.databases import ANY_LETTERS, evalue_limit, parts, pieces
from gpustat.align._sequences.letters import is_protein
from gpustat.align._sequences.packed import SequenceData, Sequences, Shards
from gpustat.align._sequences.profile import Profile
from gpustat.align._sequences.queries import Queries, QueryData, Strand
from gpustat.align._sequences.scoring import Scoring, check_scoring

MIN_EVALUE = 1e-180  # Anything less is reported as 0, as BLAST does.
FAST_SHARE, SEEDED_SHARE = 0.2, 0.005  # Of an exact search's time.
SIDES = "queries", "database", "both"


def search(
    queries: QueryData,
    database: SequenceData | Iterable[Sequences],
    scoring: Scoring,
    *,
    top: int | None = 25,
    max_evalue: float | None = 10,
    sensitivity: Literal["exact", "fast"] = "exact",
    hits_per_target: int | None = 1,
    translate: bool | Literal["queries", "database", "both"] = False,
    genetic_code: int | tuple[int, int] = 1,
    min_identity: float = 0,
    min_query_coverage: float = 0,
    min_target_coverage: float = 0,
    composition: bool = True,
    strand: Strand | None = None,
    device: DeviceChoice = None,
) -> Hits:
    """Find the best local alignments of each query in a database, and rank them by E-value.

    Parameters
    ----------
    queries : Sequences, list, dict or Profile
        As in `pairs`.
    database : Sequences, list, dict, or an iterable of Sequences
        It is searched in parts that fit the memory budget, and the parts change no result. With
        `io.stream_sequences`, only one part and the targets of the hits are in memory at a time.
    scoring : Scoring
        The matrix and the gap costs.
    top : int or None, default 25
        The most targets for one query, or None for all.
    max_evalue : float or None, default 10
        Hits with a larger E-value are left out. None keeps them.
    sensitivity : {"exact", "fast"}, default "exact"
        "fast" aligns only the pairs that share a good segment without gaps, and so misses a few
        weak hits. Those that it finds have the same scores, paths and E-values. Sequences of
        nucleotides are aligned only around the words of 11 bases that they share, as in blastn.
        That is far quicker, but can also give a shorter or a lesser alignment than a pair's best.
    hits_per_target : int or None, default 1
        The most alignments of one query with one target, or None for all.
    translate : bool or {"queries", "database", "both"}, default False
        Search the six reading frames of that side. True means each side that holds nucleotides.
    genetic_code : int or (int, int), default 1
        NCBI's number of the code, or those of the queries and of the database.
    min_identity, min_query_coverage, min_target_coverage : float, default 0
        Leave out the alignments that fall short of these shares, which run from 0 to 1. They apply
        before the `top` targets are chosen. A target is judged by its best alignment on each strand
        or frame, even if a lesser one would pass.
    composition : bool, default True
        Correct `bits` and `evalue` for biased letters and for repeats. False gives the E-values of
        blastp with `-comp_based_stats 0`.
    strand : {"plus", "minus", "both"}, optional
        As in `pairs`. The default is "both" for nucleotides.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Hits
        The hits with their paths. With `translate` they are `TranslatedHits`.

    References
    ----------
    Karlin, S. and Altschul, S. F. (1990). Methods for assessing the statistical significance of
    molecular sequence features by using general scoring schemes. Proceedings of the National
    Academy of Sciences 87, 2264-2268.

    Altschul, S. F., Gish, W., Miller, W., Myers, E. W. and Lipman, D. J. (1990). Basic local
    alignment search tool. Journal of Molecular Biology 215, 403-410.

    Yu, Y.-K. and Altschul, S. F. (2005). The construction of amino acid substitution matrices for
    the comparison of proteins with non-standard compositions. Bioinformatics 21, 902-911.

    Frith, M. C. (2011). A new repeat-masking method enables specific detection of homologous
    sequences. Nucleic Acids Research 39, e23.

    Examples
    --------
    >>> from gpustat import align, datasets
    >>> alpha, beta = datasets.haemoglobin()
    >>> database = {"HBB": beta, "other": datasets.proteins(1)[0]}
    >>> align.search([alpha], database, align.Scoring(), max_evalue=1e-3).target
    ['HBB']
    """
    options = SearchOptions(
        top=_limit(top, "top"),
        hits_per_target=_limit(hits_per_target, "hits_per_target"),
        max_evalue=evalue_limit(max_evalue),
        minima=Minima(
            _share(min_identity, "min_identity"),
            _share(min_query_coverage, "min_query_coverage"),
            _share(min_target_coverage, "min_target_coverage"),
        ),
        composition=bool(composition),
        is_fast=choice(sensitivity, "sensitivity", ("exact", "fast")) == "fast",
        has_words=False,
        query_code=None,
        target_code=None,
    )
    if isinstance(translate, str) or translate:
        if strand not in (None, "both"):
            raise InputError("a translated search reads both strands, so leave out strand")
        first, packed = pieces(database, ANY_LETTERS)
        given, options = _translation(queries, first, translate, genetic_code, options)
        query_set, packed = _proteins(given, packed, scoring, options)
        given = given if options.query_code else query_set.given
    elif set(np.ravel(genetic_code)) != {1}:
        raise InputError("a genetic code applies only with translate=True (--translate)")
    else:
        query_set = Queries(queries, scoring, strand)
        given, (first, packed) = query_set.given, pieces(database, query_set.encoder)
        has_words = query_set.encoder.is_nucleotide and not query_set.are_profiles
        options = options._replace(has_words=options.is_fast and has_words)
    effort = table_effort(query_set.packed, first)
    effort = effort._replace(cost=effort.cost * _relative_cost(options))
    del first  # A stream holds one piece at a time.
    with use(device, effort=effort) as chosen, progress("letters searched", None) as advance:
        ranking = _Ranking(query_set, options, chosen)
        for part in parts(packed, chosen):
            ranking.add(part)
            advance(len(part._codes))
        query_set.encoder.warn()
        return ranking.finish(given)


def _limit(count: Any, name: str) -> int:
    return UNLIMITED if count is None else min(whole_number(count, name, 1, 2**62), UNLIMITED)


def _share(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"{name} must be a share from 0 to 1, such as 0.9 for 90%, not {value!r}")
    return float(value)


def _relative_cost(options: SearchOptions) -> float:
    """The six frames of a target have twice its letters."""
    share = SEEDED_SHARE if options.has_words else FAST_SHARE if options.is_fast else 1
    return share * (2 if options.target_code else 1)


def _translation(
    queries: Any, targets: Sequences, translate: Any, genetic_code: Any, options: SearchOptions
) -> tuple[Any, SearchOptions]:
    """The queries, packed unless they are profiles, and the options with the sides' codes."""
    is_pair = isinstance(genetic_code, tuple | list) and len(genetic_code) == 2
    codes = list(map(translation.check_genetic_code, genetic_code if is_pair else [genetic_code]))
    head = queries[0] if isinstance(queries, list | tuple) and queries else queries
    if not (are_profiles := isinstance(head, Profile)):
        queries = ANY_LETTERS.pack(queries, "queries")
    if isinstance(translate, str):
        side = choice(translate, "translate", SIDES)
        of_queries, of_targets = side != "database", side != "queries"
    else:
        of_queries = not are_profiles and translation.holds_nucleotides(queries)
        of_targets = translation.holds_nucleotides(targets)
    if are_profiles and of_queries:
        raise InputError("profiles cannot be translated; pass translate='database'")
    if not (of_queries or of_targets):
        raise InputError(
            "neither the queries nor the database look like DNA or RNA, so there is nothing to "
            "translate; leave out translate, or name the side"
        )
    return queries, options._replace(
        query_code=codes[0] if of_queries else None, target_code=codes[-1] if of_targets else None
    )


def _proteins(
    queries: Any, packed: Iterator[Sequences], scoring: Scoring, options: SearchOptions
) -> tuple[Queries, Iterator[Sequences]]:
    """The queries of a translated search as proteins, and its database checked as it is read."""
    if not is_protein((matrix := check_scoring(scoring).matrix).letters):
        raise InputError(f"a translated search aligns proteins, which {matrix.name} does not score")
    if options.query_code:
        queries = translation.six_frames(queries, options.query_code, "queries")
    query_set = Queries(queries, scoring, "plus")
    checked = partial(query_set.encoder.pack, argument="database", is_database=True)
    return query_set, packed if options.target_code else map(checked, packed)


class _Ranking:
    """The best hits so far, and their targets."""

    def __init__(self, query_set: Queries, options: SearchOptions, device: Device) -> None:
        count = len(query_set.given)
        ranges = [range(count)]
        if query_set.are_profiles:  # Each has statistics of its own.
            ranges = [range(k, k + 1) for k in range(count)]
        is_corrected = options.composition and query_set.encoder.is_letters
        rescorer = Rescorer(query_set) if is_corrected else None
        variants = len(query_set.strands) * options.query_frames
        groups = [Significance(query_set, members, rescorer, variants) for members in ranges]
        rates_to_beat = np.full(count // options.query_frames, np.inf)
        self.selector = Selector(query_set, groups, options, device, rates_to_beat)
        self.hits, self.records, self.letters = np.empty(0, HIT), 0, 0
        self.targets, self.target_numbers = Sequences([]), np.empty(0, np.int64)

    def add(self, part: Sequences) -> None:
        options, hit_arrays = self.selector.options, [self.hits]
        lengths = translation.frame_lengths(part) if options.target_code else part.lengths
        selector = replace(self.selector, letters=self.selector.letters + int(lengths.sum()))
        cost = CELL_COST * _relative_cost(options) * len(selector.query_set.packed._codes)
        batch.run(
            partial(selector.hits, self.records),
            len(part),
            selector.device,
            cost=cost * part.lengths.astype(float),
            label="database shards",
            inputs=[Shards(part)],
            collect=hit_arrays.append,
            grain=targets_grain(len(part)),
            schedule="whole",
            distribute=True,
        )
        self.hits, self.selector = selector.best(np.concatenate(hit_arrays)), selector
        last = selector.last_of_top(self.hits)
        selector.rates_to_beat[last["query"]] = last["rate"]

        numbers = np.unique(self.hits["target"])
        earlier, fresh = np.split(numbers, [np.searchsorted(numbers, self.records)])
        still_hit = self.targets._picked(np.searchsorted(self.target_numbers, earlier))
        self.targets = Sequences._joined([still_hit, part._picked(fresh - self.records)])
        self.target_numbers = numbers
        self.records, self.letters = self.records + len(part), self.letters + len(part._codes)

    def finish(self, queries: Sequences) -> Hits:
        """Trace the hits. `queries` are as they were given."""
        selector, options, hits = self.selector, self.selector.options, self.hits

        def round_to_zero() -> None:
            hits["rate"][hits["rate"] * selector.letters < MIN_EVALUE] = 0

        def targets() -> Any:
            return np.searchsorted(self.target_numbers, hits["target"])

        round_to_zero()
        hits, plan, paths = ranked(hits), selector.plan(self.targets), None
        if options.hits_per_target > 1:
            hits, paths = with_further_hits(selector, plan, hits, targets())
            round_to_zero()
        pairs = (
            hits["packed_query"].copy(),
            options.target_frames * targets() + hits["target_frame"],
        )
        if paths is None:
            regions = hits["region"] if selector.is_seeded else None
            paths = align_regions(plan, pairs, regions, selector.device, traceback=True)
        known = [group.statistics for group in selector.groups if group.statistics]
        if len(known) < len(selector.groups):
            warn(
                "hits are ranked by score and have no E-value: that needs proteins or nucleotides, "
                "a negative expected score, and gaps that cost enough to keep chance matches short"
            )
        fields: dict[str, Any] = {
            "queries": queries,
            "_plan": plan,
            "_numbers": pairs,
            "_aligned": paths,
            "_target_index": hits["target"].copy(),
            "bits": hits["bits"].copy(),
            "evalue": hits["rate"] * selector.letters,
            "statistics": known[0].source if known else "none",
            "database_size": self.records,
            "database_letters": self.letters,
            "scoring": selector.query_set.scoring,
            "device": selector.device.name,
        }
        if max(frames := (options.query_frames, options.target_frames)) == 1:
            return Hits(**fields)
        return TranslatedHits(**fields, _targets=self.targets, _frames=frames)
