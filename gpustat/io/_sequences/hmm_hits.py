"""The hits of profile HMMs, as the tables of hmmsearch's --tblout and --domtblout."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.io._sequences.hmm import as_word

if TYPE_CHECKING:
    from gpustat.align import HMMHits

INCLUSION_EVALUE = 0.01  # For a domain to count in the column "inc".

_Column = tuple[str, str, Any]  # A heading, a format and the values.


def format_hmm_hits(hits: "HMMHits", format: str = "tblout") -> str:
    """The result of `align.hmm_search` as one of hmmsearch's tables.

    Parameters
    ----------
    hits : HMMHits
        What `align.hmm_search` or `align.iterated_search` returned.
    format : {"tblout", "domtblout"}
        A line for each hit, or for each domain. Positions count from 1, and ends are inclusive.

    Returns
    -------
    str
        Columns between spaces, under a heading that starts with "#".

    Examples
    --------
    >>> from gpustat import align, io
    >>> model = align.ProfileHMM.from_msa(["GATTACAGGCTTCAGC"] * 3, "site")
    >>> hits = align.hmm_search(model, {"read": "CCGATTACAGGCTTCAGCAA"})
    >>> io.format_hmm_hits(hits).splitlines()[1].split()[:4]
    ['read', '-', 'site', '-']
    """
    from gpustat.align import HMMHits

    if not isinstance(hits, HMMHits):
        raise InputError(f"hits must come from align.hmm_search, not be {type(hits).__name__}")
    is_by_hit = choice(format, "format", ("tblout", "domtblout")) == "tblout"
    columns = _hit_columns(hits) if is_by_hit else _domain_columns(hits)
    descriptions = np.array([" ".join(text.split()) or "-" for text in hits.description], object)
    headings, forms = [], []
    for heading, form, values in columns:
        if form == "%s":
            width = -max(map(len, [heading, *values.tolist()]))
        else:
            widest = [form % x for x in (values.min(initial=0), values.max(initial=0))]
            width = max(*map(len, [heading, *widest]), len("1.2e-100") * (form == "%.2g"))
        headings.append(f"%{width}s" % heading)
        forms.append(f"%{width}{form[1:]}")
    cells = [values.tolist() for *_, values in columns]
    cells.append(descriptions[slice(None) if is_by_hit else hits._owners[hits._reported]].tolist())
    lines = map(" ".join([*forms, "%s\n"]).__mod__, zip(*cells, strict=True))
    return " ".join([*headings, "description of target\n"]) + "".join(lines)


def _words(names: Any) -> Any:
    return np.array([as_word(str(name)) for name in names], object)


def _names(hits: "HMMHits", numbers: Any) -> tuple[list[_Column], list[_Column]]:
    """The name and accession of these hits' targets, and of their models."""
    targets, models = _words(hits._labels(hits._matches.hits)["target"]), hits.model_index[numbers]
    return [
        ("# target name", "%s", targets[numbers]),
        ("accession", "%s", np.full(len(numbers), "-")),
    ], [
        ("query name", "%s", _words(model.name for model in hits.models)[models]),
        ("accession", "%s", _words(model.accession or "" for model in hits.models)[models]),
    ]


def _scores(table: Any, size: float, heading: str = "E-value") -> list[_Column]:
    return [
        (heading, "%.2g", table["pvalue"] * size),
        ("score", "%.1f", table["bits"]),
        ("bias", "%.1f", table["bias"]),
    ]


def _hit_columns(hits: "HMMHits") -> list[_Column]:
    table, domains, _ = hits._matches
    by_score = np.lexsort((-domains["bits"], hits._owners))
    best = domains[by_score[np.cumsum(table["domains"]) - table["domains"]]]
    owners = hits._owners[hits._reported]
    evalues = np.maximum(hits._conditional_evalues[hits._reported], hits.evalue[owners])
    included = owners if hits.cutoff else owners[evalues <= INCLUSION_EVALUE]
    target, model = _names(hits, np.arange(len(hits)))
    return [
        *target,
        *model,
        *_scores(table, hits.database_size),
        *_scores(best, hits.database_size, "best-domain E-value"),
        ("exp", "%.1f", table["expected"]),
        ("reg", "%d", table["regions"]),
        ("clu", "%d", table["split_regions"]),
        ("ov", "%d", table["overlaps"]),
        ("env", "%d", table["envelopes"]),
        ("dom", "%d", table["domains"]),
        ("rep", "%d", np.bincount(owners, minlength=len(hits))),
        ("inc", "%d", np.bincount(included, minlength=len(hits))),
    ]


def _domain_columns(hits: "HMMHits") -> list[_Column]:
    domains, owners = hits._matches.domains[hits._reported], hits._owners[hits._reported]
    table, (target, model) = hits._matches.hits[owners], _names(hits, owners)
    positions: list[_Column] = []
    for heading, what in ("hmm", "model"), ("ali", "target"), ("env", "envelope"):
        positions.append((f"{heading} from", "%d", domains[f"{what}_start"] + 1))
        positions.append(("to", "%d", domains[f"{what}_end"]))
    return [
        *target,
        ("tlen", "%d", table["length"]),
        *model,
        ("qlen", "%d", np.array([len(model) for model in hits.models])[table["model"]]),
        *_scores(table, hits.database_size),
        ("#", "%d", np.arange(len(owners)) - np.searchsorted(owners, owners) + 1),
        ("of", "%d", np.bincount(owners)[owners]),
        ("c-Evalue", "%.2g", hits._conditional_evalues[hits._reported]),
        *_scores(domains, hits.database_size, "i-Evalue"),
        *positions,
        ("acc", "%.2f", domains["accuracy"]),
    ]
