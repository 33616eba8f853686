"""Searches a database of any size with profile HMMs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import batch
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._backend.progress import progress
from gpustat._core.checks import choice, proportion
from gpustat._errors import InputError
from gpustat.align._hmm import pipeline
from gpustat.align._hmm.hits import HMMHits
from gpustat.align._hmm.model import CUTOFFS, HMMStatistics, ProfileHMM
from gpustat.align._hmm.pipeline import STAGES, Matches, Options
from gpustat.align._hmm.scores import FULL_GPU
from gpustat.align._hmm.stages import FILTER_COST, FORWARD_COST, Stages, as_letters
from gpustat.align._sequences.databases import evalue_limit, parts, pieces
from gpustat.align._sequences.packed import Shards

FILTERS = {"msv": 0.02, "bias": True, "viterbi": 1e-3, "forward": 1e-5}
_LAUNCHES = 20  # For one model, with the copies and waits between them.


def hmm_search(
    models: ProfileHMM | Iterable[ProfileHMM],
    database: Any,
    max_evalue: float | None = 10,
    *,
    max_domain_evalue: float | None = 10,
    cutoff: str | None = None,
    filters: bool | Mapping[str, float | bool] = True,
    null2: bool = True,
    database_size: float | None = None,
    check_alphabet: bool = True,
    device: str | None = None,
) -> HMMHits:
    """Find the sequences that match each profile HMM, and their domains, as hmmsearch does.

    Parameters
    ----------
    models : ProfileHMM, or an iterable of them
        Such as `io.read_hmms` gives.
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

    Returns
    -------
    HMMHits

    References
    ----------
    Eddy (2008), PLoS Comput Biol 4, e1000069. Eddy (2011), PLoS Comput Biol 7, e1002195.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import align
    >>> letters, motif = "ACDEFGHIKLMNPQRSTVWY", "WHCMYFPDWNEC"
    >>> emissions = 0.01 + 0.8 * np.equal.outer(list(motif), list(letters))
    >>> model = align.ProfileHMM(letters, emissions, [[0.9, 0.05, 0.05, 0.5, 0.5, 0.5, 0.5]] * 13)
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
    if cutoff is not None:
        cutoff, max_evalue, max_domain_evalue = choice(cutoff, "cutoff", CUTOFFS), np.inf, np.inf
        if lacking := [model.name for model in models if cutoff not in model.cutoffs]:
            raise InputError(f"the model {lacking[0]} has no {cutoff} cutoff; use E-values instead")
        min_bits[:] = [model.cutoffs[cutoff] for model in models]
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
            models, tuple(map(_statistics, models)), min_bits[:, 0], options, chosen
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
        cutoff=cutoff,
        device=chosen.name,
        _matches=tally.ranked(max_evalue / size),
        _names=tally.names,
        _descriptions=tally.descriptions,
        _passed=np.column_stack([np.full(len(models), records), tally.passed]),
        _domain_limits=(max_domain_evalue, min_bits[:, 1]),
    )


def _checked(models: Any) -> tuple[ProfileHMM, ...]:
    is_several = isinstance(models, Iterable) and not isinstance(models, str)
    listed = tuple(models) if is_several else (models,)
    for model in listed:
        if not isinstance(model, ProfileHMM):
            raise InputError(f"models must be ProfileHMMs, as from io.read_hmms, not {model!r}")
        if model._is_protein != listed[0]._is_protein:
            raise InputError(
                f"one of the models {listed[0].name} and {model.name} is for proteins, and the "
                "other for nucleotides; search with them separately"
            )
    if not listed:
        raise InputError("there are no models; an iterator of them can be used only once")
    return listed


def _options(filters: Any, null2: bool) -> Options:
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


def _statistics(model: ProfileHMM) -> HMMStatistics:
    if model.statistics:
        return model.statistics
    from gpustat.align._hmm.calibration import calibrate

    return calibrate(model)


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
    min_bits: Any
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
