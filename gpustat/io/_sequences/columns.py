"""The columns of BLAST's tabular output, under BLAST's names."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._core.checks import choice
from gpustat._errors import InputError

STANDARD = (
    *("qseqid", "sseqid", "pident", "length", "mismatch", "gapopen"),
    *("qstart", "qend", "sstart", "send", "evalue", "bitscore"),
)
# What a name cannot hold in a table; it is written as in a URL instead. Tables get opened in
# spreadsheets, which run what starts like a formula.
UNSAFE = re.compile(r"^[#=+@\"-]|[\s\x00-\x1f\x7f]")
_UNSAFE_IN_TITLE = re.compile(r"^[#=+@\"-]|[^\S ]|[\x00-\x1f\x7f]")
UNKNOWN_QUALITY = 255  # Of a mapping, in PAF and SAM.


def safe(name: Any, unsafe: re.Pattern[str] = UNSAFE) -> str:
    escaped = unsafe.sub(lambda match: "%" + match[0].encode().hex("%").upper(), str(name))
    return escaped or "unnamed"


def all_safe(names: list[str], unsafe: re.Pattern[str]) -> Any:
    if "" in names or any(map(unsafe.search, names)):
        names = [safe(name, unsafe) for name in names]
    return np.array(names, object)


def lines(form: str, *columns: Any) -> Iterator[str]:
    """The form filled in with each row of these arrays."""
    return map(form.__mod__, zip(*(column.tolist() for column in columns), strict=True))


def texts_where(is_shown: Any, form: str, values: Any) -> Any:
    """The form filled in with each value that is shown, and "" for the others."""
    texts = np.full(len(values), "", object)
    texts[is_shown] = list(map(form.__mod__, values[is_shown].tolist()))
    return texts


def oriented(text: str, is_reversed: Any, complement: dict[str, str]) -> Any:
    """The lines of the text, of which some are read backwards and complemented."""
    along = np.array(text.split("\n")[:-1], object)
    if not is_reversed.any():
        return along
    against = text.translate(str.maketrans(complement))[::-1].split("\n")[:0:-1]
    return np.where(is_reversed, np.array(against, object), along)


def spelt(alphabet: str, codes: Integers, lengths: Integers, is_reversed: Any) -> Any:
    """Consecutive sequences as texts, with the reverse complement of some."""
    from gpustat.align._sequences.letters import COMPLEMENT

    letters = np.frombuffer(alphabet.encode(), np.uint8)[codes]
    text = np.insert(letters, np.cumsum(lengths), ord("\n")).tobytes().decode()
    return oriented(text, is_reversed, COMPLEMENT)


def checked_columns(columns: str | Sequence[str] | None) -> list[str]:
    """A text is split at spaces and commas. It may start with the 6 of BLAST's -outfmt."""
    if isinstance(columns, str):
        columns = re.sub(r"^\s*6\s", "", columns).replace(",", " ").split()
    names = ["std"] if columns is None else list(columns)
    if not names:
        raise InputError("columns must name at least one column")
    names = [choice(name, "a column", ["std", *_COLUMNS]) for name in names]
    return [column for name in names for column in (STANDARD if name == "std" else [name])]


def tabular(alignments: Any, is_wanted: Any, columns: list[str]) -> Iterator[str]:
    """A line for each wanted alignment in which two letters meet."""
    table = Table(alignments)
    is_wanted = is_wanted & (table.paired > 0)
    forms, values = zip(*(_COLUMNS[name] for name in columns), strict=True)
    return lines("\t".join(forms), *(np.asarray(value(table))[is_wanted] for value in values))


def paf(alignments: Any, is_wanted: Any) -> Iterator[str]:
    """As `tabular`, in PAF."""
    of, table = alignments, Table(alignments)
    columns = (
        *(table.names(0), table.lengths(0), of.query_start, of.query_end, of.strand),
        *(table.names(1), table.lengths(1), of.target_start, of.target_end),
        *(of.matches, of.length, table.tags(), np.array(of.cigar, object)),
    )
    is_wanted = is_wanted & (table.paired > 0)
    form = "%s\t" * 11 + f"{UNKNOWN_QUALITY}%s\tcg:Z:%s"
    return lines(form, *(column[is_wanted] for column in columns))


class Table:
    """Makes a column's values for all alignments at once. Side 0 is the query, and 1 the target."""

    def __init__(self, alignments: Any) -> None:
        self.of, self.paths = alignments, alignments._aligned.records
        plan, numbers = alignments._plan, alignments._numbers
        targets = getattr(alignments, "_given_targets", (plan.targets, numbers[1]))
        self.given = (alignments.queries, alignments.query_index), targets
        self.spans = [self.paths[f"end_{name}"] - self.paths[name] for name in ("row", "column")]
        self.paired = self.spans[0] + self.spans[1] - alignments.length
        self.evalues = getattr(alignments, "evalue", np.full(len(alignments), np.nan))

    def names(
        self, side: int, unsafe: re.Pattern[str] = UNSAFE, with_description: bool = False
    ) -> Any:
        sequences, numbers = self.given[side]
        if sequences.names is None:
            return (self.of.query_index, self.of.target_index)[side]
        distinct, ranks = np.unique(numbers, return_inverse=True)
        texts = list(map(sequences.names.__getitem__, distinct.tolist()))
        if with_description and sequences.descriptions:
            descriptions = map(sequences.descriptions.__getitem__, distinct.tolist())
            texts = list(map(str.rstrip, map(" ".join, zip(texts, descriptions, strict=True))))
        return all_safe(texts, unsafe)[ranks]

    def lengths(self, side: int) -> Integers:
        sequences, numbers = self.given[side]
        return sequences.lengths[numbers]

    def frames(self, side: int) -> Integers:
        """As in BLAST, it is the target that is reversed for a hit on the minus strand."""
        if hasattr(self.of, "query_frame"):
            return (self.of.query_frame, self.of.target_frame)[side]
        return np.where((self.of.strand == "-") & (side == 1), -1, 1)

    def bounds(self, side: int) -> tuple[Integers, Integers]:
        name = ("query", "target")[side]
        return getattr(self.of, f"{name}_start"), getattr(self.of, f"{name}_end")

    def position(self, side: int, is_first: bool) -> Integers:
        start, end = self.bounds(side)
        return np.where((self.frames(side) >= 0) == is_first, start + 1, end)

    def coverage(self, side: int) -> Any:
        start, end = self.bounds(side)
        return 100 * (end - start) / np.maximum(self.lengths(side), 1)

    def joint_coverage(self) -> Any:
        """The share of the query that all its alignments with the same target span."""
        (start, end), lengths = self.bounds(0), np.maximum(self.lengths(0), 1)
        keys = (
            self.of.query_index * (self.of.target_index.max(initial=0) + 1) + self.of.target_index
        )
        pairs = np.unique(keys, return_inverse=True)[1]
        order = np.lexsort((start, pairs))
        start, end = (pairs[order] * lengths.max(initial=0) + side[order] for side in (start, end))
        reached = np.maximum.accumulate(np.append(0, end))[:-1]
        added = np.maximum(end - np.maximum(start, reached), 0)
        return 100 * np.bincount(pairs[order], added)[pairs] / lengths

    def bits(self) -> Any:
        """Without statistics, the raw score."""
        bits = getattr(self.of, "bits", np.full(len(self.paths), np.nan))
        return np.where(np.isnan(bits), self.of.score, texts_where(slice(None), "%.2f", bits))

    def tags(self) -> Any:
        """The optional fields of PAF and SAM, each after a tab."""
        score = self.of.score
        tags = texts_where(slice(None), "\tNM:i:%d", self.of.length - self.of.matches)
        tags += texts_where(np.abs(score) < 2**31, "\tAS:i:%d", score)
        return tags + texts_where(self.evalues >= 0, "\tev:f:%.4g", self.evalues)

    @cached_property
    def codes(self) -> list[Any]:
        """For each side, the code in every column of every alignment in turn. A gap is -1."""
        from gpustat.align._kernels.paths import DELETION, INSERTION, MOVE_BITS, MOVE_MASK

        plan, counts, codes = self.of._plan, self.paths["op_count"], []
        last_ops = np.repeat(self.paths["first_op"] + np.cumsum(counts) - 1, counts)
        ops = self.of._aligned.ops[last_ops - np.arange(counts.sum())]
        moves = np.repeat(ops & MOVE_MASK, ops >> MOVE_BITS)
        sides = (plan.queries, "row", DELETION), (plan.targets, "column", INSERTION)
        for (sequences, name, gap), numbers in zip(sides, self.of._numbers, strict=True):
            bounds = (self.paths[field].astype(np.int64) for field in (name, f"end_{name}"))
            codes.append(np.full(len(moves), -1, np.int32))
            codes[-1][moves != gap] = sequences._pieces(numbers, *bounds)._codes
        return codes

    def letters(self, side: int) -> Any:
        """Nucleotides on the minus strand are shown along the query, as BLAST does."""
        alphabet = (self.of._plan.queries, self.of._plan.targets)[side].alphabet
        if not isinstance(alphabet, str):
            raise InputError("the columns qseq and sseq need sequences of letters")
        is_reversed = self.of._is_stranded & (self.of.strand == "-")
        return spelt(f"{alphabet}-", self.codes[side], self.of.length, is_reversed)

    def positives(self) -> Integers:
        """The columns that score above 0. A gap's code leads to the padding, which scores 0."""
        totals = np.append(0, np.cumsum(self.of._plan.table[tuple(self.codes)] > 0))
        return np.diff(totals[np.append(0, np.cumsum(self.of.length))])

    def percent(self, counts: Integers) -> Any:
        return 100 * counts / np.maximum(self.of.length, 1)


_COLUMNS: dict[str, tuple[str, Callable[[Table], Any]]] = {
    "qseqid": ("%s", lambda table: table.names(0)),
    "sseqid": ("%s", lambda table: table.names(1)),
    "qtitle": ("%s", lambda table: table.names(0, _UNSAFE_IN_TITLE, with_description=True)),
    "stitle": ("%s", lambda table: table.names(1, _UNSAFE_IN_TITLE, with_description=True)),
    "qlen": ("%d", lambda table: table.lengths(0)),
    "slen": ("%d", lambda table: table.lengths(1)),
    "qstart": ("%d", lambda table: table.position(0, is_first=True)),
    "qend": ("%d", lambda table: table.position(0, is_first=False)),
    "sstart": ("%d", lambda table: table.position(1, is_first=True)),
    "send": ("%d", lambda table: table.position(1, is_first=False)),
    "qframe": ("%d", lambda table: table.frames(0)),
    "sframe": ("%d", lambda table: table.frames(1)),
    "sstrand": ("%s", lambda table: np.where(table.frames(1) < 0, "minus", "plus")),
    "qseq": ("%s", lambda table: table.letters(0)),
    "sseq": ("%s", lambda table: table.letters(1)),
    "cigar": ("%s", lambda table: np.array(table.of.cigar, object)),
    "evalue": ("%.4g", lambda table: table.evalues),
    "bitscore": ("%s", Table.bits),
    "score": ("%d", lambda table: table.of.score),
    "length": ("%d", lambda table: table.of.length),
    "pident": ("%.3f", lambda table: table.percent(table.of.matches)),
    "nident": ("%d", lambda table: table.of.matches),
    "mismatch": ("%d", lambda table: table.paired - table.of.matches),
    "positive": ("%d", Table.positives),
    "ppos": ("%.2f", lambda table: table.percent(table.positives())),
    "gapopen": ("%d", lambda table: table.of.gaps),
    "gaps": ("%d", lambda table: table.of.length - table.paired),
    "qcovhsp": ("%.0f", lambda table: table.coverage(0)),
    "scovhsp": ("%.0f", lambda table: table.coverage(1)),
    "qcovs": ("%.0f", Table.joint_coverage),
}
