"""Alignments as BLAST tabular, PAF, SAM and a readable view."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.io._files.endings import ending_of, require_ending
from gpustat.io._files.lines import File
from gpustat.io._files.write import write_text
from gpustat.io._sequences.columns import checked_columns, safe, tabular

if TYPE_CHECKING:
    from gpustat.align import Alignments, PairsResult

# What a name cannot hold in each field; it is written as in a URL instead.
_UNSAFE_IN_SAM_QUERY = re.compile(r"[^!-?A-~]|^\*$")
_UNSAFE_IN_SAM_TARGET = re.compile(r"^[*=]|[^0-9A-Za-z!#$%&*+./:;=?@^_|~-]")
_LONGEST_SAM_QUERY = 254
_PAIRED, _UNMAPPED, _MATE_UNMAPPED, _REVERSED, _MATE_REVERSED = 1, 4, 8, 16, 32
_FIRST, _LAST, _SECONDARY = 64, 128, 256
_UNKNOWN_QUALITY = 255

FORMAT_OF_ENDING = {".sam": "sam", ".paf": "paf", ".tsv": "blast", ".tab": "blast", ".m8": "blast"}
# SAM's readers take any aligned read as mapped. At this E-value one random read in 10,000 is.
MAPPED_EVALUE = 1e-4


class _Row(NamedTuple):
    number: int
    query: Any
    target: Any
    query_index: int
    target_index: int
    score: int
    strand: str
    query_start: int
    query_end: int
    target_start: int
    target_end: int
    cigar: str
    length: int
    matches: int
    query_length: int
    target_length: int
    evalue: float | None
    bits: float | None

    @property
    def is_aligned(self) -> bool:
        return "M" in self.cigar


def format_alignments(
    alignments: "Alignments",
    format: str = "blast",
    *,
    max_evalue: float | None = None,
    columns: str | Sequence[str] | None = None,
) -> str:
    """A result of `align.search`, or of `align.pairs` with a traceback, as text.

    Args:
        format: "blast" (the twelve columns of `-outfmt 6`), "paf", "sam" or "view".
        max_evalue: Leave out the hits above it. By default SAM has those up to 0.0001, so that
            a read with only chance hits is unmapped, and the other formats have them all. In SAM
            it also applies to the reads that `pairs` aligned with a reference.
        columns: For "blast", its columns under BLAST's names, as in "std qlen stitle".
    """
    from gpustat.align._search.mapping import mapping_evalues
    from gpustat.align._sequences.databases import evalue_limit

    format = choice(format, "format", _FORMATS)
    if not hasattr(alignments, "_paths"):
        raise InputError(f"expected a result of align.pairs or align.search, not {alignments!r}")
    if columns is not None and format != "blast":
        raise InputError(f"columns can be chosen only in the format blast, not in {format}")
    if hasattr(alignments, "query_frame") and format in ("paf", "sam"):
        raise InputError(f"{format} cannot hold translated hits; choose the format blast or view")
    if max_evalue is None and format == "sam":
        max_evalue = MAPPED_EVALUE
    limit = evalue_limit(max_evalue)
    if format == "blast":
        is_wanted = ~(getattr(alignments, "evalue", np.zeros(len(alignments))) > limit)
        return "\n".join([*tabular(alignments._paths(), is_wanted, checked_columns(columns)), ""])
    rows = [row for row in _rows(alignments._paths()) if not (row.evalue or 0) > limit]
    if format == "sam" and not hasattr(alignments, "evalue"):
        is_chance = mapping_evalues(cast("PairsResult", alignments)) > limit
        rows = [row._replace(cigar="") if is_chance[row.number] else row for row in rows]
    return "".join(f"{line}\n" for line in _WRITERS[format](alignments, rows))


def write_alignments(
    alignments: "Alignments",
    path: File,
    format: str | None = None,
    *,
    max_evalue: float | None = None,
    columns: str | Sequence[str] | None = None,
) -> None:
    """Save `format_alignments`, in the format and compression that the name's ending says.

    The endings are .sam, .paf, and .tsv, .tab or .m8 for "blast", each perhaps followed by .gz,
    .bz2, .xz or .zst. A name that promises another format, such as .bam, is refused.
    """
    format = format_for(path, format) or "blast"
    text = format_alignments(alignments, format, max_evalue=max_evalue, columns=columns)
    try:
        write_text(text, Path(path))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def format_for(path: File, format: str | None) -> str | None:
    """The format that is asked for or that the name promises, which must not disagree."""
    require_ending(Path(path), list(FORMAT_OF_ENDING))
    promised = FORMAT_OF_ENDING.get(ending_of(Path(path)))
    if format is None:
        return promised
    format = choice(format, "format", _FORMATS)
    if promised not in (None, format) and (promised != "blast" or format == "view"):
        raise InputError(
            f"the name {path} promises the format {promised}, not {format}; change the name's "
            "ending or the format"
        )
    return format  # PAF and SAM are separated by tabs, so .tsv suits them too.


def _rows(alignments: Any) -> list[_Row]:
    columns = {
        "number": range(len(alignments)),
        "query_length": alignments.queries.lengths[alignments.query_index],
        "target_length": alignments._plan.targets.lengths[alignments._numbers[1]],
    }
    absent = [None] * len(alignments)
    values = (columns[k] if k in columns else getattr(alignments, k, absent) for k in _Row._fields)
    lists = (column.tolist() if hasattr(column, "tolist") else column for column in values)
    return list(map(_Row, *lists))


def _line(*fields: Any) -> str:
    return "\t".join(map(str, fields))


def _paf(_: Any, rows: list[_Row]) -> Iterator[str]:
    for row in filter(lambda row: row.is_aligned, rows):
        yield _line(
            *(safe(row.query), row.query_length, row.query_start, row.query_end, row.strand),
            *(safe(row.target), row.target_length, row.target_start, row.target_end),
            *(row.matches, row.length, _UNKNOWN_QUALITY, *_tags(row), f"cg:Z:{row.cigar}"),
        )


def _tags(row: _Row) -> list[str]:
    tags = [f"NM:i:{row.length - row.matches}"]
    tags += [f"AS:i:{row.score}"] if abs(row.score) < 2**31 else []
    return tags + ([f"ev:f:{row.evalue:.4g}"] if row.evalue is not None and row.evalue >= 0 else [])


def _sam(alignments: Any, rows: list[_Row]) -> Iterator[str]:
    """A query's best alignment is its primary record. With none, it gets an unmapped one."""
    from gpustat import __version__

    aligned = [row for row in rows if row.is_aligned]
    references: dict[str, _Row] = {}
    for row in sorted((row for row in rows if row.target_length), key=lambda row: row.target_index):
        name = safe(row.target, _UNSAFE_IN_SAM_TARGET)
        if references.setdefault(name, row).target_index != row.target_index:
            raise InputError(f"SAM needs distinct names, but two targets are called {row.target}")
    yield "@HD\tVN:1.6\tSO:unsorted\tGO:query"
    yield from (f"@SQ\tSN:{name}\tLN:{row.target_length}" for name, row in references.items())
    yield f"@PG\tID:gpustat-engine\tPN:gpustat-engine\tVN:{__version__}"

    is_search = hasattr(alignments, "evalue")
    numbers = range(len(alignments.queries)) if is_search else sorted({r.query_index for r in rows})
    by_query: dict[int, list[_Row]] = {number: [] for number in numbers}
    for row in aligned if is_search else sorted(aligned, key=lambda row: -row.score):
        by_query[row.query_index].append(row)
    for name, (first, *others) in _templates(alignments.queries, list(by_query)).items():
        if not others:
            yield from _sam_records(alignments, first, name, by_query[first], 0, None)
            continue
        for number, mate, segment in (first, first + 1, _FIRST), (first + 1, first, _LAST):
            primary = by_query[mate][0] if by_query[mate] else None
            flag = _MATE_REVERSED * (primary.strand == "-") if primary else _MATE_UNMAPPED
            flag |= _PAIRED | segment
            yield from _sam_records(alignments, number, name, by_query[number], flag, primary)


def _templates(queries: Any, numbers: list[int]) -> dict[str, list[int]]:
    """The queries of each name: one read, or the two mates of an interleaved file."""
    templates = defaultdict[str, list[int]](list)
    for number in numbers:
        name = safe(queries.names[number] if queries.names else number, _UNSAFE_IN_SAM_QUERY)
        if len(name) > _LONGEST_SAM_QUERY:
            raise InputError(f"SAM allows names of {_LONGEST_SAM_QUERY} characters; shorten {name}")
        if templates[name] not in ([], [number - 1]):
            raise InputError(
                f"queries {templates[name][0]} and {number} are both called {name}, but in SAM "
                "only two adjacent mates may share a name; rename them, or choose another format"
            )
        templates[name].append(number)
    return templates


def _sam_records(
    alignments: Any, number: int, name: str, rows: list[_Row], flag: int, mate: _Row | None
) -> Iterator[str]:
    """The lines of one query, which all have the bits of `flag`. `mate` is its mate's primary."""
    from gpustat.align._sequences.letters import COMPLEMENT, is_nucleotide

    queries = alignments.queries
    # Readers of SAM turn whatever is not a base into N, so other sequences are left out.
    has_bases = is_nucleotide(alignments.scoring.matrix.letters) and isinstance(
        queries.alphabet, str
    )
    bases = queries[number].replace("U", "T").replace("*", "N") if has_bases else ""
    qualities = queries.qualities[number] if queries.qualities and bases else ""
    of_mate = *_sam_position(mate), 0
    if not rows:
        yield _line(
            name, flag | _UNMAPPED, "*", 0, 0, "*", *of_mate, bases or "*", qualities or "*"
        )
    for rank, row in enumerate(rows):
        step = 1 if row.strand == "+" else -1
        ends = row.query_start, row.query_length - row.query_end
        before, after = (f"{clipped}S" if clipped else "" for clipped in ends[::step])
        letters = bases if step == 1 else bases[::-1].translate(str.maketrans(COMPLEMENT))
        yield _line(
            *(name, flag | _REVERSED * (step < 0) | _SECONDARY * (rank > 0)),
            *(*_sam_position(row), _UNKNOWN_QUALITY, before + row.cigar + after, *of_mate),
            *(letters or "*", qualities[::step] or "*", *_tags(row)),
        )


def _sam_position(row: _Row | None) -> tuple[str, int]:
    return (safe(row.target, _UNSAFE_IN_SAM_TARGET), row.target_start + 1) if row else ("*", 0)


def _view(alignments: Any, rows: list[_Row]) -> Iterator[str]:
    for row in rows:
        facts = [f"score {row.score}"]
        if row.evalue is not None and row.evalue >= 0:
            facts += [f"{row.bits:.2f} bits", f"E-value {row.evalue:.4g}"]
        if row.length:
            facts += [f"identity {row.matches}/{row.length} ({row.matches / row.length:.2%})"]
        facts += ["minus strand"] if row.strand == "-" else []
        if hasattr(alignments, "query_frame"):
            frames = alignments.query_frame[row.number], alignments.target_frame[row.number]
            named = zip(("query", "target"), frames, strict=True)
            facts += [f"{side} frame {frame:+}" for side, frame in named if frame]
        yield f"{safe(row.query)} against {safe(row.target)}: {', '.join(facts)}\n"
        yield (alignments.view(row.number) or "(nothing is aligned)") + "\n"


_WRITERS: dict[str, Callable[[Any, list[_Row]], Iterator[str]]] = {
    "paf": _paf,
    "sam": _sam,
    "view": _view,
}
_FORMATS = "blast", *_WRITERS
