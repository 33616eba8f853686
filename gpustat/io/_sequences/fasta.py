"""FASTA and FASTQ."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.io._files.limits import SEQUENCES, STREAM
from gpustat.io._files.lines import STANDARD_INPUT, File, Lines, describe, read_lines

if TYPE_CHECKING:
    from gpustat.align import Sequences

_COMMENTS = ";#"
_MAX_PART_BYTES = 2**26  # Larger parts are no faster.
_BYTES_PER_LETTER, _BYTES_PER_RECORD = 4, 500  # At the peak of packing.


class Record(NamedTuple):
    line: int
    name: str
    text: str
    qualities: str | None = None


def read_sequences(path: File = STANDARD_INPUT) -> "Sequences":
    """The records of a FASTA or FASTQ file, compressed or not; "-" is standard input.

    A record's name is its header's first word. Spaces and a final "*" are dropped.
    """
    unread, records, size = read_records(path, read_lines(path, SEQUENCES)), [], 0
    while batch := list(islice(unread, 256)):
        records += batch
        size += sum(_BYTES_PER_LETTER * len(record.text) + _BYTES_PER_RECORD for record in batch)
        CPU.require(size, f"reading {describe(path)}", "split it or use stream_sequences")
    return _pack(path, records)


def stream_sequences(path: File = STANDARD_INPUT) -> "SequenceStream":
    """As `read_sequences`, in parts that fit the memory budget: a database for `align.search`."""
    return SequenceStream(path)


@dataclass(frozen=True)
class SequenceStream:
    """Each loop over it reads the file afresh."""

    path: File

    def __iter__(self) -> Iterator["Sequences"]:
        from gpustat.align._sequences import databases

        limit = min(databases.part_bytes(), _MAX_PART_BYTES)
        part: list[Record] = []
        spent = 0
        for record in read_records(self.path, read_lines(self.path, STREAM)):
            size = databases.BYTES_PER_LETTER * len(record.text) + databases.BYTES_PER_RECORD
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
            return _fasta(path, rest) if line[0] == ">" else _fastq(path, rest)
    raise InputError(f"{describe(path)} holds no sequences")


def _fasta(path: File, lines: Lines) -> Iterator[Record]:
    start, header = next(lines)
    while header:
        text, (following, next_header) = _letters_until(">", path, start, lines)
        yield Record(start, _name(header, start), "".join(text.split()))
        start, header = following, next_header


def _letters_until(mark: str, path: File, start: int, lines: Lines) -> tuple[str, tuple[int, str]]:
    """The lines before the next that starts with the mark, joined; and that line, if any."""
    pieces, size = list[str](), 0
    for number, line in lines:
        if line[:1] == mark:
            return "".join(pieces), (number, line)
        if line[:1] not in _COMMENTS:
            pieces.append(line)
            if (size := size + len(line)) > SEQUENCES.line:
                raise InputError(
                    f"{describe(path)}: the sequence at line {start} is longer than the limit of "
                    f"{SEQUENCES.line:,} letters"
                )
    return "".join(pieces), (0, "")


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
        (text, (_, plus)), qualities = _letters_until("+", path, start, lines), ""
        if not plus:
            raise InputError(f"{where}: {name} has no '+' line; is the file cut short?")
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
    from gpustat.align._sequences.letters import LETTERS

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
