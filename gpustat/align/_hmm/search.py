"""Searches a database of any size with profile HMMs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._backend.progress import progress
from gpustat._core.checks import choice, proportion
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError
from gpustat.align._hmm import pipeline
from gpustat.align._hmm.hits import HMMHits
from gpustat.align._hmm.model import CUTOFFS, HMMStatistics, ProfileHMM, as_models
from gpustat.align._hmm.pipeline import STAGES, Matches, Options
from gpustat.align._hmm.scores import FULL_GPU
from gpustat.align._hmm.stages import FILTER_COST, FORWARD_COST, Stages, as_letters
from gpustat.align._sequences.databases import evalue_limit, parts, pieces
from gpustat.align._sequences.packed import SequenceData, Sequences, Shards

Filters: TypeAlias = bool | Mapping[str, float | bool]

FILTERS = {"msv": 0.02, "bias": True, "viterbi": 1e-3, "forward": 1e-5}
_LAUNCHES = 20  # For one model, with the copies and waits between them.


def hmm_search(
    models: ProfileHMM | Iterable[ProfileHMM],
    database: SequenceData | Iterable[Sequences],
    max_evalue: float | None = 10,
    *,
    max_domain_evalue: float | None = 10,
    cutoff: Literal["gathering", "trusted", "noise"] | None = None,
    filters: Filters = True,
    null2: bool = True,
    database_size: float | None = None,
    check_alphabet: bool = True,
    device: DeviceChoice = None,
) -> HMMHits:
    """Find the sequences that match each profile HMM, and their domains, as hmmsearch does.

    Parameters
    ----------
    models : ProfileHMM, or an iterable of them
        Such as `io.read_hmms` and `ProfileHMM.from_msa` give.
    database : sequences, or an iterable of Sequences
        Such as `io.stream_sequences` gives. It is read once, in parts that fit the memory budget.
    max_evalue : float or None
        Leave out the targets above this E-value.
    max_domain_evalue : float or None
        Leave out the domains above this conditional E-value.
    cutoff : {"gathering", "trusted", "noise"}, optional
        Use these thresholds of each model, in bits, in place of both E-values.
    filters : bool or dict
        False scores every target in full. A dict changes some stages: "msv", "viterbi" and
        "forward" take the largest P-value that passes (by default 0.02, 1e-3 and 1e-5), and False
        switches off one of those or "bias".
    null2 : bool
        Correct the scores for biased composition.
    database_size : float, optional
        The number of sequences that E-values refer to, if it is not the number searched.
    check_alphabet : bool
        Refuse a database that looks like DNA or RNA under protein models, and the reverse.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "auto". By default it is that of `gpustat.config`.

    Returns
    -------
    HMMHits
        The hits of each model in turn, best first, with their domains.

    References
    ----------
    Eddy (2008). A probabilistic model of local sequence alignment that simplifies statistical
    significance estimation. PLoS Computational Biology 4, e1000069.

    Eddy (2011). Accelerated profile HMM searches. PLoS Computational Biology 7, e1002195.

    Examples
    --------
    >>> from gpustat import align
    >>> motif = "WHCMYFPDWNEC"
    >>> model = align.ProfileHMM.from_msa([motif, "WHCLYFPEWNEC"])
    >>> hits = align.hmm_search(model, {"plain": "MKVLAAGIST", "twice": f"MK{motif}GSAKL{motif}"})
    >>> hits.domains[["target", "target_start", "target_end"]].values.tolist()
    [['twice', 2, 14], ['twice', 19, 31]]
    """
    models = _checked(models)
    max_evalue = evalue_limit(max_evalue)
    max_domain_evalue = evalue_limit(max_domain_evalue, "max_domain_evalue")
    if database_size is not None and not 0 < evalue_limit(database_size, "database_size") < np.inf:
        raise InputError(f"database_size must be positive and finite, not {database_size!r}")
    min_bits = np.full((len(models), 2), -np.inf)
    if kind := None if cutoff is None else choice(cutoff, "cutoff", CUTOFFS):
        max_evalue = max_domain_evalue = np.inf
        if lacking := [model.name for model in models if kind not in model.cutoffs]:
            raise InputError(f"the model {lacking[0]} has no {kind} cutoff; use E-values instead")
        min_bits[:] = [model.cutoffs[kind] for model in models]
    options = _options(filters, null2)
    first, packed = pieces(database, models[0]._encoder(check_alphabet))
    letter_cost = sum(map(len, models)) * (2 * FILTER_COST if options.msv < 1 else FORWARD_COST)
    letters = len(first._codes)
    effort = Effort(
        letter_cost * letters, min(len(first), FULL_GPU), letters, _LAUNCHES * len(models)
    )
    del first  # A stream holds one piece at a time.

    with use(device, effort=effort) as chosen, progress("letters searched", None) as advance:
        searcher = _Searcher(
            models, tuple(map(ProfileHMM._calibrated, models)), min_bits[:, 0], options, chosen
        )
        tally, records, letters = _Tally(len(models)), 0, 0
        for part in map(as_letters, parts(packed, chosen)):
            # E-values only grow with the database, so a hit that is dropped never comes back.
            max_pvalue = max_evalue / (database_size or records + len(part))
            batch.run(
                partial(searcher.search, records, max_pvalue),
                len(part),
                chosen,
                cost=letter_cost * part.lengths.astype(float),
                label="database shards",
                inputs=[Shards(part)],
                collect=lambda outcome: advance(tally.add(outcome) // len(models)),
                schedule="whole",
                distribute=True,
            )
            records, letters = records + len(part), letters + len(part._codes)

    size = database_size or records
    return HMMHits(
        models=models,
        statistics=searcher.statistics,
        database_size=size,
        database_letters=letters,
        cutoff=kind,
        device=chosen.name,
        _matches=tally.ranked(max_evalue / size),
        _names=tally.names,
        _descriptions=tally.descriptions,
        _passed=np.column_stack([np.full(len(models), records), tally.passed]),
        _domain_limits=(max_domain_evalue, min_bits[:, 1]),
    )


def _checked(models: ProfileHMM | Iterable[ProfileHMM]) -> tuple[ProfileHMM, ...]:
    listed = as_models(models)
    for model in listed:
        if model._is_protein != listed[0]._is_protein:
            raise InputError(
                f"one of the models {listed[0].name} and {model.name} is for proteins, and the "
                "other for nucleotides; search with them separately"
            )
    return listed


def _options(filters: Filters, null2: bool) -> Options:
    if isinstance(filters, bool | np.bool_):
        filters = dict.fromkeys(STAGES, bool(filters))
    if not isinstance(filters, Mapping):
        raise InputError(f"filters must be True, False or a dict by stage, not {filters!r}")
    given = {choice(stage, "a stage of filters", STAGES): value for stage, value in filters.items()}

    def pvalue(stage: str) -> float:
        if isinstance(value := given.get(stage, True), bool | np.bool_):
            return FILTERS[stage] if value else 1
        return proportion(value, f"the P-value of the {stage} filter")

    has_bias = bool(given.get("bias", True))
    return Options(pvalue("msv"), pvalue("viterbi"), pvalue("forward"), has_bias, bool(null2))


class _Outcome(NamedTuple):
    """Of one model in one shard of the database."""

    model: int
    matches: Matches
    names: dict[int, str]
    descriptions: dict[int, str]
    passed: list[int]
    letters: int


@dataclass(frozen=True)
class _Searcher:
    models: tuple[ProfileHMM, ...]
    statistics: tuple[HMMStatistics, ...]
    min_bits: Floats
    options: Options
    device: Device

    def search(
        self, first: int, max_pvalue: float, chunk: Chunk, shard: Shards
    ) -> Iterator[_Outcome]:
        """`shard` is this chunk of a part, and the part starts at target number `first`."""
        targets, first = shard.sequences, first + chunk.start
        for number, model in enumerate(self.models):
            stages = Stages(model._profile(), targets, self.device)
            matches, passed = pipeline.run(stages, self.statistics[number], self.options)
            hits = matches.hits
            is_hit = (hits["pvalue"] <= max_pvalue) & (hits["bits"] >= self.min_bits[number])
            matches = matches if is_hit.all() else matches.take(np.flatnonzero(is_hit))
            numbers = matches.hits["target"]
            names, descriptions = (
                dict(zip((first + numbers).tolist(), map(texts.__getitem__, numbers), strict=True))
                if texts
                else {}
                for texts in (targets.names, targets.descriptions)
            )
            for table in matches[:2]:
                table["model"] = number
                table["target"] += first
            yield _Outcome(number, matches, names, descriptions, passed, len(targets._codes))


class _Tally:
    def __init__(self, models: int) -> None:
        self.matches, self.names = [Matches.none()], dict[int, str]()
        self.descriptions: dict[int, str] = {}
        self.passed = np.zeros((models, len(STAGES)), np.int64)

    def add(self, outcome: _Outcome) -> int:
        """It returns the letters that were searched."""
        if len(outcome.matches.hits):
            self.matches.append(outcome.matches)
        self.names |= outcome.names
        self.descriptions |= outcome.descriptions
        self.passed[outcome.model] += outcome.passed
        return outcome.letters

    def ranked(self, max_pvalue: float) -> Matches:
        """By model, then by score, and then by position in the database."""
        matches = Matches._make(map(np.concatenate, zip(*self.matches, strict=True)))
        hits = matches.hits
        order = np.lexsort((hits["target"], -hits["bits"], hits["model"]))
        return matches.take(order[hits["pvalue"][order] <= max_pvalue])
