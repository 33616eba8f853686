"""One model against one part of a database: the filters, the domains, and their scores."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._hmm.envelopes import cluster, find_regions
from gpustat.align._hmm.model import HMMStatistics
from gpustat.align._hmm.stages import Stages, null_nats
from gpustat.align._kernels.hmm.tables import CODES, LENGTH, NULL2_UNIT, OFFSET, SAMPLES, START
from gpustat.align._sequences.databases import part_bytes

STAGES = "msv", "bias", "viterbi", "forward"
LOG_NULL2_PRIOR = -np.log(256)

_SEGMENT_BYTES = 32  # A sampled hit, with its share of the clustering.
_KEYS = [("model", int), ("target", int)]
_SCORES = [("bits", float), ("bias", float), ("pvalue", float)]
_COUNTS = "length", "regions", "split_regions", "overlaps", "envelopes", "domains"
_ENDS = [f"{what}_{end}" for what in ("model", "target", "envelope") for end in ("start", "end")]
HIT = np.dtype([*_KEYS, *_SCORES, ("expected", float), *((name, int) for name in _COUNTS)])
DOMAIN = np.dtype([*_KEYS, *_SCORES, *((name, int) for name in _ENDS), ("accuracy", float)])


class Options(NamedTuple):
    """The largest P-value that passes each filter, and whether to correct for composition."""

    msv: float
    viterbi: float
    forward: float
    bias_filter: bool
    null2: bool


class Matches(NamedTuple):
    """Hits, the domains of each in turn, and the steps of each domain's alignment in turn."""

    hits: NDArray[Any]
    domains: NDArray[Any]
    steps: Integers  # Its node, as the kernel gives it, times CODES, plus its letter's code.

    @classmethod
    def none(cls) -> "Matches":
        return cls(np.empty(0, HIT), np.empty(0, DOMAIN), np.empty(0, np.int32))

    def take(self, numbers: Integers) -> "Matches":
        """These hits, in this order."""
        domains = runs(self.hits["domains"], numbers)
        steps = runs(self.domains["target_end"] - self.domains["target_start"], domains)
        return Matches(self.hits[numbers], self.domains[domains], self.steps[steps])


def runs(sizes: Integers, numbers: Integers) -> Integers:
    """The positions in the numbered ones of consecutive runs that have these sizes."""
    shifts = np.cumsum(sizes)[numbers] - np.cumsum(sizes[numbers])
    positions: Integers = np.repeat(shifts, sizes[numbers])
    return positions + np.arange(len(positions))


def run(stages: Stages, statistics: HMMStatistics, options: Options) -> tuple[Matches, list[int]]:
    """Every target that has a domain, and how many passed each of the `STAGES`."""
    numbers, filtered = stages.run_filters(
        _gumbel_limit(statistics.msv, options.msv),
        _gumbel_limit(statistics.msv, options.viterbi),
        _gumbel_limit(statistics.viterbi, options.viterbi),
        options.bias_filter,
    )
    passed = [int(np.count_nonzero(filtered[:, 0] > stage)) for stage in range(3)]
    survivors = np.flatnonzero(filtered[:, 0] == 3)
    if not len(survivors):
        return Matches.none(), [*passed, 0]
    survivors = survivors[np.argsort(-stages.targets.lengths[numbers[survivors]], kind="stable")]
    numbers, limits = numbers[survivors], filtered[survivors, 1].astype(float)
    limits += _tail_limit(statistics.forward, options.forward)
    nats, posteriors = stages.decode(tasks := stages.tasks(numbers), limits)
    passed.append(int(np.count_nonzero(nats > limits)))
    regions, expected = find_regions(tasks, posteriors)
    if not len(regions):
        return Matches.none(), passed

    hits = np.zeros(len(numbers), HIT)
    hits["target"], hits["length"], hits["expected"] = numbers, tasks[:, LENGTH], expected
    envelopes, correction = _envelopes(stages, regions, hits)
    if not len(envelopes.owners):
        return Matches.none(), passed
    matches = _scored(stages, hits, nats, envelopes, correction, options.null2)
    location, slope = statistics.forward
    for table in matches[:2]:
        table["pvalue"] = np.exp(-slope * np.maximum(table["bits"] - location, 0))
    return matches, passed


def _gumbel_limit(distribution: tuple[float, float], pvalue: float) -> float:
    """The nats at which a score has this P-value."""
    location, slope = distribution
    with np.errstate(divide="ignore"):
        return float((location - np.log(-np.log1p(-pvalue)) / slope) * np.log(2))


def _tail_limit(distribution: tuple[float, float], pvalue: float) -> float:
    location, slope = distribution
    with np.errstate(divide="ignore"):
        return float((location - np.log(pvalue) / slope) * np.log(2)) if pvalue < 1 else -np.inf


class _Envelopes(NamedTuple):
    owners: Integers  # The number of each one's hit.
    starts: Integers
    ends: Integers
    corrections: Floats  # The nats of null2 if they were sampled, and else NaN.


def _envelopes(stages: Stages, regions: NDArray[Any], hits: Any) -> tuple[_Envelopes, Floats]:
    """In order of hit and position; and for each hit, the nats of null2 in its split regions."""
    whole, split = regions[~regions["is_split"]], regions[regions["is_split"]]
    pieces = [_Envelopes(whole["task"], whole["start"], whole["end"], np.full(len(whole), np.nan))]
    correction = np.zeros(len(hits))
    groups = np.cumsum(_SEGMENT_BYTES * SAMPLES * _capacities(split)) // part_bytes(stages.device)
    for group in np.split(split, np.flatnonzero(np.diff(groups)) + 1) if len(split) else ():
        pieces.append(_sampled(stages, group, hits["target"], correction))
    envelopes = _Envelopes._make(map(np.concatenate, zip(*pieces, strict=True)))
    order = np.lexsort((envelopes.starts, envelopes.owners))
    owners, starts, ends, _ = envelopes = _Envelopes._make(column[order] for column in envelopes)
    overlaps = owners[1:][(owners[1:] == owners[:-1]) & (starts[1:] < ends[:-1])]
    counted = regions["task"], split["task"], overlaps, owners
    for name, members in zip(_COUNTS[1:-1], counted, strict=True):
        hits[name] = np.bincount(members, minlength=len(hits))
    return envelopes, correction


def _capacities(regions: NDArray[Any]) -> Integers:
    """Room for the hits of one path, whose variance is about their mean at most."""
    capacities: Integers = (regions["hits"] + 4 * np.sqrt(regions["hits"]) + 2).astype(int)
    return capacities


def _sampled(
    stages: Stages, regions: NDArray[Any], targets: Integers, correction: Floats
) -> _Envelopes:
    """It adds the nats of null2 in each region to the `correction` of its hit."""
    owners, shifts = regions["task"], regions["start"]
    tasks = stages.tasks(targets[owners], shifts, regions["end"])
    null2, segments = stages.sample(tasks, _capacities(regions))
    odds = np.maximum(SAMPLES * NULL2_UNIT + null2, 1) / (SAMPLES * NULL2_UNIT)
    # On a grid of 2^-24 the sums are exact, and so do not depend on the other targets.
    logs = np.rint(np.log(odds) * 2**24) / 2**24
    running, offsets = np.append(0, logs.cumsum()), tasks[:, OFFSET]
    np.add.at(correction, owners, running[offsets + tasks[:, LENGTH]] - running[offsets])
    region, starts, ends = cluster(tasks, segments)
    sampled = running[offsets[region] + ends] - running[offsets[region] + starts]
    return _Envelopes(owners[region], shifts[region] + starts, shifts[region] + ends, sampled)


def _scored(
    stages: Stages, hits: Any, nats: Floats, envelopes: _Envelopes, correction: Floats, null2: bool
) -> Matches:
    owners, starts, ends, corrections = envelopes
    tasks = stages.tasks(hits["target"][owners], starts, ends)
    results, paths = stages.align(tasks)
    domain_nats, sizes, is_whole = results[:, 0], ends - starts, np.isnan(corrections)
    corrections = np.where(is_whole, results[:, 1], corrections) * null2

    def total(values: Any) -> Any:
        return np.bincount(owners, values, len(hits))

    def scores(nats: Floats, letters: Any, correction: Floats, lengths: Integers) -> Floats:
        """Bits and bias, with the letters that `nats` does not cover outside all hits."""
        nats = nats - (lengths - letters) * np.log1p(3 / lengths) - null_nats(lengths)
        bias = np.logaddexp(0, LOG_NULL2_PRIOR + correction) * null2
        return np.array([nats - bias, bias]) / np.log(2)

    # Biased repeats can hide a good domain, so the sum of the good ones may replace the score.
    lengths, is_good = hits["length"], domain_nats > corrections
    overall = scores(nats, lengths, correction + total(corrections * is_whole), lengths)
    good = [total(np.where(is_good, column, 0)) for column in (domain_nats, sizes, corrections)]
    summed = scores(good[0], good[1], good[2], lengths)
    hits["bits"], hits["bias"] = np.where((good[1] > 0) & (summed[0] > overall[0]), summed, overall)

    domains, aligned = np.zeros(len(owners), DOMAIN), np.flatnonzero(paths)
    domains["target"], domains["accuracy"] = hits["target"][owners], results[:, 2]
    domains["bits"], domains["bias"] = scores(domain_nats, sizes, corrections, lengths[owners])
    domains["envelope_start"], domains["envelope_end"] = starts, ends
    bounds = np.searchsorted(aligned, np.append(tasks[:, OFFSET], len(paths)))
    first, last, shift = aligned[bounds[:-1]], aligned[bounds[1:] - 1], starts - tasks[:, OFFSET]
    domains["model_start"], domains["model_end"] = paths[first] - 1, paths[last]
    domains["target_start"], domains["target_end"] = first + shift, last + 1 + shift
    shifts = np.repeat(tasks[:, START] - tasks[:, OFFSET], np.diff(bounds))
    steps = paths[aligned] * CODES + stages.targets._codes[aligned + shifts]

    # Envelopes that overlap can lead to one alignment, which counts once.
    keys = [domains[name] for name in ("target", "target_start", "target_end")]
    order = np.lexsort((-domains["bits"], *keys))
    is_first = np.append(True, np.diff(np.array(keys)[:, order]).any(axis=0))
    distinct = np.sort(order[is_first])
    hits["domains"] = np.bincount(owners[distinct], minlength=len(hits))
    if len(distinct) < len(domains):
        steps = steps[runs(np.diff(bounds), distinct)]
    return Matches(hits[hits["domains"] > 0], domains[distinct], steps)
