"""Splits the text of FASTA or FASTQ into records."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.limits import SEQUENCES
from gpustat.io._files.lines import Lines, describe

_FIRST_LINE = re.compile(r"^[^\S\n]*([^\s;#].*)", re.MULTILINE)  # Neither empty nor a comment.
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")


class Records(NamedTuple):
    """Consecutive records. `letters` is their sequences' UTF-8, without spaces, end to end."""

    letters: Integers
    lengths: Integers
    lines: Integers
    names: list[str]
    descriptions: list[str]
    qualities: list[str] | None

    def texts(self) -> list[str]:
        return [
            part.tobytes().decode() for part in np.split(self.letters, self.lengths.cumsum())[:-1]
        ]


def read_records(
    path: FilePath, runs: Lines, size: int, keeps_stop: bool = False
) -> Iterator[Records]:
    """The records of about `size` characters at a time. `runs` hold one or more whole lines each.

    A FASTA record loses its final "*", unless it `keeps_stop`.
    """
    line, first = _from_first_header(path, runs)
    is_fastq, text, wanted = first[0] == "@", bytearray(), size
    for _, run in chain([(line, first)], runs):
        text += (run if run.isascii() else _WIDE_SPACE.sub(" ", run)).encode()
        text += b"\n"
        if len(text) < wanted:
            continue
        records, used, line = _parse(path, text, line, (is_fastq, keeps_stop, False))
        if len(text := text[used:]) > 2 * SEQUENCES.line:
            raise _too_long(path, line)
        wanted = max(size, 2 * len(text))  # A long record is not parsed over and over.
        if records.names:
            yield records
    if text and not text.isspace():
        yield _parse(path, text, line, (is_fastq, keeps_stop, True))[0]


def _from_first_header(path: FilePath, runs: Lines) -> tuple[int, str]:
    for number, run in runs:
        if match := _FIRST_LINE.search(run):
            line = number + run.count("\n", 0, match.start(1))
            if match[1].startswith("ARROW1\0"):
                raise InputError(
                    f"{describe(path)} is a packed database, which cannot be compressed or piped; "
                    "pass the path of the file as it was packed"
                )
            if match[1][0] not in ">@":
                raise InputError(
                    f"{describe(path)}, line {line}: expected a header that starts with '>' "
                    f"(FASTA) or '@' (FASTQ), not {match[1][:20]!r}; the file must be plain "
                    "UTF-8 text"
                )
            return line, run[match.start(1) :]
    raise InputError(f"{describe(path)} holds no sequences")


def _too_long(path: FilePath, line: int) -> InputError:
    return InputError(
        f"{describe(path)}: the sequence at line {line} is longer than the limit of "
        f"{SEQUENCES.line:,} letters"
    )


def _parse(
    path: FilePath, text: bytearray, line: int, mode: tuple[bool, bool, bool]
) -> tuple[Records, int, int]:
    """The complete records, and the offset and line at which the rest begins."""
    from gpustat.io._sequences import scanner

    is_fastq, array = mode[0], np.frombuffer(text, np.uint8)
    capacity = np.count_nonzero(array == ord("@" if is_fastq else ">")) + 1
    buffers = tuple(np.empty(len(text) + 1, np.uint8) for _ in range(4))
    sizes, (lengths, lines) = np.zeros(4, np.int64), np.empty((2, capacity), np.int64)
    count, used, line, fault = scanner.split_records(
        array, line, mode, buffers, sizes, lengths, lines
    )
    if fault:
        header = text[used : text.index(b"\n", used)].decode().strip()
        name = (header[1:].split() or [f"line{line}"])[0]
        causes = {
            scanner.NO_HEADER: f"expected a header that starts with '@', not {header[:20]!r}",
            scanner.NO_PLUS: f"{name} has no '+' line; is the file cut short?",
            scanner.UNEQUAL: f"{name} has {lengths[count]} letters, but not as many qualities; "
            "is the file damaged or cut short?",
            scanner.UNPRINTABLE: f"the qualities of {name} must be characters from '!' to '~'",
        }
        raise InputError(f"{describe(path)}, line {line}: {causes[fault]}")
    if (is_long := lengths[:count] > SEQUENCES.line).any():
        raise _too_long(path, lines[is_long.argmax()])
    names, descriptions, qualities = (
        str(buffers[k][: sizes[k]].data, "utf-8").split("\n")[:-1] for k in (1, 2, 3)
    )
    if "" in names:
        names = [name or f"line{number}" for name, number in zip(names, lines, strict=False)]
    texts = names, descriptions, qualities if is_fastq else None
    return (
        Records(buffers[0][: sizes[0]], lengths[:count].copy(), lines[:count], *texts),
        used,
        line,
    )
