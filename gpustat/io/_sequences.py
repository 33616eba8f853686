"""FASTA and FASTQ."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from gpustat._errors import InputError
from gpustat.io._lines import STANDARD_INPUT, Lines, describe, read_lines
from gpustat.io._rows import File

if TYPE_CHECKING:
    from gpustat.align import Sequences

_COMMENTS = ";#"
_MOST_PART_BYTES = 2**26  # Larger parts are no faster.


class Record(NamedTuple):
    line: int
    name: str
    text: str
    qualities: str | None = None


def read_sequences(path: File = STANDARD_INPUT) -> "Sequences":
    """The records of a FASTA or FASTQ file, compressed or not; "-" is standard input.

    A record's name is its header's first word. Spaces and a final "*" are dropped.
    """
    return _pack(path, list(read_records(path, read_lines(path))))


def stream_sequences(path: File = STANDARD_INPUT) -> "SequenceStream":
    """As `read_sequences`, in parts that fit the memory budget: a database for `align.search`."""
    return SequenceStream(path)


@dataclass(frozen=True)
class SequenceStream:
    """Each loop over it reads the file afresh."""

    path: File

    def __iter__(self) -> Iterator["Sequences"]:
        from gpustat.align import _search

        limit = min(_search.part_bytes(), _MOST_PART_BYTES)
        part: list[Record] = []
        spent = 0
        for record in read_records(self.path, read_lines(self.path)):
            size = _search.BYTES_PER_LETTER * len(record.text) + _search.BYTES_PER_RECORD
            if part and spent + size > limit:
                yield _pack(self.path, part)
                part, spent = [], 0
            part.append(record)
            spent += size
        yield _pack(self.path, part)


def read_records(path: File, lines: Lines) -> Iterator[Record]:
    for number, line in lines:
        if line and line[0] not in _COMMENTS:
            if line[0] not in ">@":
                raise InputError(
                    f"{describe(path)}, line {number}: expected a header that starts with '>' "
                    f"(FASTA) or '@' (FASTQ), not {line[:20]!r}; the file must be plain UTF-8 text"
                )
            rest = chain([(number, line)], lines)
            return _fasta(rest) if line[0] == ">" else _fastq(path, rest)
    raise InputError(f"{describe(path)} holds no sequences")


def _fasta(lines: Lines) -> Iterator[Record]:
    start, header = next(lines)
    pieces: list[str] = []
    for number, line in chain(lines, [(0, ">")]):
        if line[:1] == ">":
            yield Record(start, _name(header, start), "".join("".join(pieces).split()))
            start, header, pieces = number, line, []
        elif line[:1] not in _COMMENTS:
            pieces.append(line)


def _fastq(path: File, lines: Lines) -> Iterator[Record]:
    """Qualities may start with "@" and be wrapped, so only their number tells where they end."""
    for start, header in lines:
        if not header:
            continue
        where, name = f"{describe(path)}, line {start}", _name(header, start)
        if header[0] != "@":
            raise InputError(
                f"{where}: expected a header that starts with '@', not {header[:20]!r}"
            )
        pieces, qualities = [], ""
        for _, line in lines:
            if line[:1] == "+":
                break
            pieces.append(line)
        else:
            raise InputError(f"{where}: {name} has no '+' line; is the file cut short?")
        text = "".join(pieces)
        while len(qualities) < len(text) and (following := next(lines, None)):
            qualities += following[1]
        if len(qualities) != len(text):
            raise InputError(
                f"{where}: {name} has {len(text)} letters, but not as many qualities; is the file "
                "damaged or cut short?"
            )
        if not (qualities.isascii() and qualities.isprintable()) or " " in qualities:
            raise InputError(f"{where}: the qualities of {name} must be characters from '!' to '~'")
        yield Record(start, name, text, qualities)


def _name(header: str, line: int) -> str:
    return (header[1:].split(maxsplit=1) or [f"line{line}"])[0]


def _pack(path: File, records: list[Record]) -> "Sequences":
    from gpustat.align import Sequences
    from gpustat.align._letters import LETTERS

    _, names, texts, qualities = zip(*records, strict=True)
    try:
        if qualities[0] is None:
            return Sequences([text.removesuffix("*") for text in texts], names)
        return Sequences(texts, names, qualities=qualities)
    except InputError as error:
        allowed = LETTERS + LETTERS.lower()
        for record in records:
            if stray := record.text.lstrip(allowed):
                raise InputError(
                    f"{describe(path)}: position {len(record.text) - len(stray)} of {record.name} "
                    f"(the record at line {record.line}) is {stray[0]!r}; remove it, since a "
                    "sequence may hold only letters and '*'"
                ) from None
        raise InputError(f"{describe(path)}: {error}") from None
