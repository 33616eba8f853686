"""Alignments as BLAST tabular, PAF, SAM and a readable view."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._core.checks import choice
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.endings import ending_of, require_ending
from gpustat.io._files.write import write_text
from gpustat.io._sequences.columns import Table, checked_columns, paf, tabular
from gpustat.io._sequences.sam import sam

if TYPE_CHECKING:
    from gpustat.align import Alignments

FORMATS = "blast", "paf", "sam", "view"
FORMAT_OF_ENDING = {".sam": "sam", ".paf": "paf", ".tsv": "blast", ".tab": "blast", ".m8": "blast"}
# SAM's readers take any aligned read as mapped. At this E-value one random read in 10,000 is.
MAPPED_EVALUE = 1e-4


def format_alignments(
    alignments: "Alignments",
    format: str = "blast",
    *,
    max_evalue: float | None = None,
    columns: str | Sequence[str] | None = None,
) -> str:
    """Turn alignments into the text of BLAST's table, PAF, SAM or a readable view.

    Parameters
    ----------
    alignments : gpustat.align.Alignments
        A result of `align.search`, or of `align.pairs` with a traceback.
    format : {"blast", "paf", "sam", "view"}
        The format "blast" has the twelve columns of BLAST's `-outfmt 6`.
    max_evalue : float, optional
        Hits with a larger E-value are left out. By default SAM has those up to 0.0001, so that a
        read with only chance hits is unmapped, and the other formats have them all. In SAM it also
        applies to the reads that `align.pairs` aligned with a reference.
    columns : str or sequence of str, optional
        The columns of the format "blast" under BLAST's names, as in "std qlen stitle".

    Returns
    -------
    str

    Examples
    --------
    >>> from gpustat import align, io
    >>> read, reference = {"read": "GATTACA"}, {"ref": "CCGATTACACC"}
    >>> result = align.pairs(read, reference, align.Scoring.dna(), mode="local", traceback=True)
    >>> io.format_alignments(result, columns="qseqid sseqid pident sstart send").split()
    ['read', 'ref', '100.000', '3', '9']
    """
    from gpustat.align._sequences.databases import evalue_limit

    format = choice(format, "format", FORMATS)
    if not hasattr(alignments, "_paths"):
        raise InputError(f"expected a result of align.pairs or align.search, not {alignments!r}")
    if columns is not None and format != "blast":
        raise InputError(f"columns can be chosen only in the format blast, not in {format}")
    if hasattr(alignments, "query_frame") and format in ("paf", "sam"):
        raise InputError(f"{format} cannot hold translated hits; choose the format blast or view")
    if max_evalue is None and format == "sam":
        max_evalue = MAPPED_EVALUE
    limit, traced = evalue_limit(max_evalue), alignments._paths()
    is_wanted = ~(getattr(alignments, "evalue", np.full(len(alignments), np.nan)) > limit)
    if format == "blast":
        lines = tabular(traced, is_wanted, checked_columns(columns))
    elif format == "sam":
        lines = sam(traced, is_wanted, limit)
    else:
        lines = (paf if format == "paf" else _view)(traced, is_wanted)
    return "\n".join([*lines, ""])


def write_alignments(
    alignments: "Alignments",
    path: FilePath,
    format: str | None = None,
    *,
    max_evalue: float | None = None,
    columns: str | Sequence[str] | None = None,
) -> None:
    """Save alignments in the format and the compression that the file's name says.

    The file is written whole or not at all.

    Parameters
    ----------
    alignments : gpustat.align.Alignments
        A result of `align.search`, or of `align.pairs` with a traceback.
    path : str or path
        The endings are .sam, .paf, and .tsv, .tab or .m8 for "blast". Each may be followed by .gz,
        .bz2, .xz or .zst. A name that promises another format, such as .bam, is refused.
    format : {"blast", "paf", "sam", "view"}, optional
        The format, if the name does not say it. The default is then "blast".
    max_evalue : float, optional
        Hits with a larger E-value are left out, as in `format_alignments`.
    columns : str or sequence of str, optional
        The columns of the format "blast" under BLAST's names, as in "std qlen stitle".

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import align, io
    >>> read, reference = {"read": "GATTACA"}, {"ref": "CCGATTACACC"}
    >>> result = align.pairs(read, reference, align.Scoring.dna(), mode="local", traceback=True)
    >>> io.write_alignments(result, "reads.paf")
    >>> Path("reads.paf").read_text().split()[:9]
    ['read', '7', '0', '7', '+', 'ref', '11', '2', '9']
    """
    format = format_for(path, format) or "blast"
    text = format_alignments(alignments, format, max_evalue=max_evalue, columns=columns)
    try:
        write_text(text, Path(path))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def format_for(path: FilePath, format: str | None) -> str | None:
    """The format that is asked for or that the name promises, which must not disagree."""
    require_ending(Path(path), list(FORMAT_OF_ENDING))
    promised = FORMAT_OF_ENDING.get(ending_of(Path(path)))
    if format is None:
        return promised
    format = choice(format, "format", FORMATS)
    if promised not in (None, format) and (promised != "blast" or format == "view"):
        raise InputError(
            f"the name {path} promises the format {promised}, not {format}; change the name's "
            "ending or the format"
        )
    return format  # PAF and SAM are separated by tabs, so .tsv suits them too.


def _view(alignments: Any, is_wanted: Any) -> Iterator[str]:
    table = Table(alignments)
    queries, targets = table.names(0), table.names(1)
    for k in np.flatnonzero(is_wanted).tolist():
        facts = [f"score {alignments.score[k]}"]
        if table.evalues[k] >= 0:
            facts += [f"{alignments.bits[k]:.2f} bits", f"E-value {table.evalues[k]:.4g}"]
        if length := alignments.length[k]:
            facts += [f"identity {alignments.matches[k]}/{length} ({alignments.identity[k]:.2%})"]
        facts += ["minus strand"] if alignments.strand[k] == "-" else []
        if hasattr(alignments, "query_frame"):
            frames = {"query": alignments.query_frame[k], "target": alignments.target_frame[k]}
            facts += [f"{side} frame {frame:+}" for side, frame in frames.items() if frame]
        yield f"{queries[k]} against {targets[k]}: {', '.join(facts)}\n"
        yield (alignments.view(k) or "(nothing is aligned)") + "\n"
