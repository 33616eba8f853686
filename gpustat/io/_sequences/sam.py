"""Alignments as SAM."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._errors import InputError
from gpustat.io._sequences.columns import (
    UNKNOWN_QUALITY,
    Table,
    all_safe,
    lines,
    oriented,
    spelt,
    texts_where,
)

# What a name cannot hold in each field; it is written as in a URL instead.
_UNSAFE_IN_QUERY = re.compile(r"[^!-?A-~]|^\*$")
_UNSAFE_IN_TARGET = re.compile(r"^[*=]|[^0-9A-Za-z!#$%&*+./:;=?@^_|~-]")
_LONGEST_QUERY = 254
_PAIRED, _UNMAPPED, _MATE_UNMAPPED, _REVERSED, _MATE_REVERSED = 1, 4, 8, 16, 32
_FIRST, _LAST, _SECONDARY = 64, 128, 256
_NONE = -1  # In place of the number of an alignment.


def sam(alignments: Any, is_wanted: Any, max_evalue: float) -> Iterator[str]:
    """A query's best alignment is its primary record. With none, it gets an unmapped one."""
    from gpustat.align._search.mapping import mapping_evalues

    table, owners = Table(alignments), alignments.query_index
    is_mapped = is_wanted & (table.paired > 0)
    if hasattr(alignments, "evalue"):  # The hits of a search are in order already.
        queries, mapped = np.arange(len(alignments.queries)), np.flatnonzero(is_mapped)
    else:
        queries = np.unique(owners)
        mapped = np.flatnonzero(is_mapped & ~(mapping_evalues(alignments) > max_evalue))
        mapped = mapped[np.argsort(-alignments.score[mapped], kind="stable")]
    reads = np.searchsorted(queries, owners[mapped])
    reads = np.append(reads, np.flatnonzero(np.bincount(reads, minlength=len(queries)) == 0))
    order = np.argsort(reads, kind="stable")
    numbers = np.append(mapped, np.full(len(reads) - len(mapped), _NONE))[order]
    references = table.names(1, _UNSAFE_IN_TARGET)
    header = _header(table, references, is_wanted)
    return chain(header, _records(table, references, queries, reads[order], numbers))


def _header(table: Table, references: Any, is_wanted: Any) -> list[str]:
    from gpustat import __version__

    listed = np.flatnonzero(is_wanted & (table.lengths(1) > 0))
    listed = listed[np.unique(table.of.target_index[listed], return_index=True)[1]]
    if (is_repeated := _first_namesakes(references[listed]) < np.arange(len(listed))).any():
        name = table.of.target[listed[is_repeated.argmax()]]
        raise InputError(f"SAM needs distinct names, but two targets are called {name}")
    return [
        "@HD\tVN:1.6\tSO:unsorted\tGO:query",
        *lines("@SQ\tSN:%s\tLN:%d", references[listed], table.lengths(1)[listed]),
        f"@PG\tID:gpustat-engine\tPN:gpustat-engine\tVN:{__version__}",
    ]


def _records(
    table: Table, references: Any, queries: Integers, reads: Integers, numbers: Integers
) -> Iterator[str]:
    """A line for each of `reads`, which are positions in `queries`, with its numbered alignment."""
    of, (names, is_last) = table.of, _names(table.of.queries, queries)
    is_primary, is_first = np.diff(reads, prepend=-1) > 0, np.roll(is_last, -1)
    is_paired = (is_first | is_last)[reads]
    mates = numbers[is_primary][reads + is_first[reads] - is_last[reads]]
    mates[~is_paired] = _NONE

    # Each column ends in its value for `_NONE`.
    is_minus = np.append(of.strand == "-", False)
    references, positions = np.append(references, "*"), np.append(of.target_start + 1, 0)
    ends = np.array([of.query_start, table.lengths(0) - of.query_end])
    before, after = (
        texts_where(clipped > 0, "%dS", clipped)
        for clipped in np.where(is_minus[:-1], ends[::-1], ends)
    )
    cigars = np.append(before + np.array(of.cigar, object) + after, "*")

    flags = _UNMAPPED * (numbers == _NONE) | _REVERSED * is_minus[numbers]
    flags |= _SECONDARY * ~is_primary | (_FIRST * is_first | _LAST * is_last)[reads]
    flags |= is_paired * (_PAIRED | _MATE_UNMAPPED * (mates == _NONE))
    flags |= _MATE_REVERSED * is_minus[mates]
    return lines(
        "%s\t%d\t%s\t%d\t%d\t%s\t%s\t%d\t0\t%s\t%s%s",
        *(names[reads], flags, references[numbers], positions[numbers]),
        *(UNKNOWN_QUALITY * (numbers != _NONE), cigars[numbers]),
        *(references[mates], positions[mates]),
        *_bases_and_qualities(of, queries[reads], is_minus[numbers]),
        np.append(table.tags(), "")[numbers],
    )


def _names(sequences: Any, queries: Integers) -> tuple[Any, Any]:
    """The names of these queries, and which are the second mates of an interleaved file."""
    name_of = sequences.names.__getitem__ if sequences.names else str
    names = all_safe(list(map(name_of, queries.tolist())), _UNSAFE_IN_QUERY)
    if len(longest := max(names, key=len, default="")) > _LONGEST_QUERY:
        raise InputError(f"SAM allows names of {_LONGEST_QUERY} characters; shorten {longest}")
    firsts = queries[_first_namesakes(names)]
    if (is_apart := queries > firsts + 1).any():
        k = is_apart.argmax()
        raise InputError(
            f"queries {firsts[k]} and {queries[k]} are both called {names[k]}, but in SAM only two "
            "adjacent mates may share a name; rename them, or choose another format"
        )
    return names, queries > firsts


def _first_namesakes(names: Any) -> Integers:
    """For each name, the position at which it first occurs."""
    return np.fromiter(map(dict[str, int]().setdefault, names, range(len(names))), np.int64)


def _bases_and_qualities(alignments: Any, queries: Integers, is_reversed: Any) -> Any:
    """Readers of SAM turn whatever is not a base into N, so other sequences are left out."""
    from gpustat.align._sequences.letters import is_nucleotide

    texts, alphabet = np.full((2, len(queries)), "*", object), alignments.queries.alphabet
    if is_nucleotide(alignments.scoring.matrix.letters) and isinstance(alphabet, str):
        reads = alignments.queries._picked(queries)
        bases = alphabet.replace("U", "T").replace("*", "N")
        texts[0] = spelt(bases, reads._codes, reads.lengths, is_reversed)
        if reads.qualities:
            texts[1] = oriented("\n".join([*reads.qualities, ""]), is_reversed, {})
        texts[:, reads.lengths == 0] = "*"
    return texts
