"""Searches again and again with the model of what has been found, as jackhmmer does."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from gpustat._core.checks import whole_number
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError
from gpustat.align._hmm.building import estimate
from gpustat.align._hmm.hits import INCLUSION_EVALUE, HMMHits
from gpustat.align._hmm.model import ProfileHMM
from gpustat.align._hmm.search import Filters, hmm_search
from gpustat.align._sequences.databases import ANY_LETTERS, evalue_limit, pieces
from gpustat.align._sequences.packed import SequenceData, Sequences
from gpustat.align._sequences.rows import GAP

if TYPE_CHECKING:
    import pandas as pd

MAX_ROUNDS = 1000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IteratedHits(HMMHits):
    """The hits of the last round of `iterated_search`, and how the search went.

    Attributes
    ----------
    converged : bool
        Whether the last round found nothing new to include.

    Examples
    --------
    >>> from gpustat import align
    >>> query = "MKWVTFISLLFLFSSAYSRGVFRRDAHKSE"
    >>> hits = align.iterated_search(query, {"cow": "MKWVTFISLLLLFSSAYSRGVFRRDTHKSE"})
    >>> hits.converged, hits.rounds["new"].tolist(), hits.model.sequences
    (True, [1, 0], 2)
    """

    converged: bool
    _rounds: tuple[tuple[int, int, int], ...]

    @property
    def model(self) -> ProfileHMM:
        """The model that the last round searched with."""
        return self.models[0]

    @property
    def rounds(self) -> "pd.DataFrame":
        """A row for each round: its hits, those that it included, and the new ones among those."""
        import pandas as pd

        index = pd.RangeIndex(1, len(self._rounds) + 1, name="round")
        return pd.DataFrame(self._rounds, index, ["hits", "included", "new"])

    def _heading(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        return f"{super()._heading()}, {outcome} after {len(self._rounds)} round(s)"


def iterated_search(
    query: str | Mapping[str, str] | Sequences | ProfileHMM,
    database: SequenceData | Iterable[Sequences],
    max_evalue: float | None = 10,
    *,
    iterations: int = 5,
    inclusion_evalue: float = INCLUSION_EVALUE,
    max_domain_evalue: float | None = 10,
    filters: Filters = True,
    null2: bool = True,
    database_size: float | None = None,
    check_alphabet: bool = True,
    device: DeviceChoice = None,
) -> IteratedHits:
    """Find the remote relatives of one sequence by repeated searches, as jackhmmer does.

    The first round searches with the query alone. Each later round searches with a model built
    from the query and the significant domains of the round before. The model keeps a node for
    each letter of the query.

    Parameters
    ----------
    query : str, dict, Sequences or ProfileHMM
        One sequence. Given a model, the first round uses it, and its consensus is the query.
    database : sequences, or an iterable of Sequences
        `io.stream_sequences` is read again in each round. An iterator is kept in memory.
    max_evalue : float or None
        Leave out the targets above this E-value.
    iterations : int
        The most rounds. The search stops earlier if a round includes nothing new.
    inclusion_evalue : float
        A domain enters the next model if its conditional E-value, and its target's E-value, are at
        most this. A higher limit risks letting an unrelated family take the model over.
    max_domain_evalue, filters, null2, database_size, check_alphabet, device
        As in `hmm_search`. Without `check_alphabet`, a query is still taken as DNA if it looks so.

    Returns
    -------
    IteratedHits
        The last round's hits and model.

    References
    ----------
    Johnson, Eddy and Portugaly (2010). Hidden Markov model speed heuristic and iterative HMM
    search procedure. BMC Bioinformatics 11, 431.

    Examples
    --------
    >>> from gpustat import align
    >>> query = {"human": "MKWVTFISLLFLFSSAYSRGVFRRDAHKSE"}
    >>> database = {"cow": "MKWVTFISLLLLFSSAYSRGVFRRDTHKSE", "other": "GSHMADEEKLPPGWEKRMSRSSG"}
    >>> align.iterated_search(query, database, 1e-3).to_frame()[["model", "target"]]
       model target
    0  human    cow
    """
    iterations = whole_number(iterations, "iterations", 1, MAX_ROUNDS)
    inclusion_evalue = evalue_limit(inclusion_evalue, "inclusion_evalue")
    max_evalue = evalue_limit(max_evalue)
    model, codes = _start(query)
    alphabet = model._alphabet
    if isinstance(database, Iterator | list | tuple | Mapping):
        database = list(pieces(database, model._encoder(check_alphabet))[1])  # Packed only once.
    rounds, targets, domains = list[tuple[int, int, int]](), np.empty(0, np.int64), 0
    while True:
        hits = hmm_search(
            model,
            database,
            max(max_evalue, inclusion_evalue, 10),  # So a strict report does not change the model.
            max_domain_evalue=max_domain_evalue,
            filters=filters,
            null2=null2,
            database_size=database_size,
            check_alphabet=check_alphabet,
            device=device,
        )
        included = hits._included(0, inclusion_evalue)
        earlier, targets = targets, np.unique(hits._matches.domains["target"][included])
        new = len(np.setdiff1d(targets, earlier, assume_unique=True))
        reported = np.flatnonzero(hits.evalue <= max_evalue)
        rounds.append((len(reported), len(targets), new))
        converged, domains = not new and len(included) <= domains, len(included)
        if converged or len(rounds) == iterations:
            break
        rows, is_node = hits._aligned(included, len(model))
        first = np.full(len(is_node), GAP, np.uint8)
        first[is_node] = codes
        model = ProfileHMM._of(estimate(np.vstack([first, rows]), alphabet, is_node), model.name)
    last = {field.name: getattr(hits, field.name) for field in fields(hits)}
    last["_matches"] = hits._matches.take(reported)
    return IteratedHits(**last, converged=converged, _rounds=tuple(rounds))


def _start(query: Iterable[str] | Sequences | ProfileHMM) -> tuple[ProfileHMM, np.ndarray]:
    """The model of the first round, and the query's codes."""
    if isinstance(query, ProfileHMM):
        return query, Sequences(query.consensus)._codes
    packed = ANY_LETTERS.pack(query, "query")
    if len(packed) != 1:
        raise InputError(
            f"query must be one sequence, not {len(packed):,}; search with each in turn, or align "
            "them and pass ProfileHMM.from_msa(rows)"
        )
    if not (text := "".join(packed[0]).rstrip("*").replace("*", "X")):
        raise InputError("query is empty")
    return ProfileHMM.from_msa([text], (packed.names or ["query"])[0]), Sequences(text)._codes
