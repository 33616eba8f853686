"""Splits the text of FASTA or FASTQ into records, in one pass of a kernel."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import any_lane, load, store
from gpustat._errors import InputError
from gpustat.io._files.limits import SEQUENCES
from gpustat.io._files.lines import File, Lines, describe

_FIRST_LINE = re.compile(r"^[^\S\n]*([^\s;#].*)", re.MULTILINE)  # Neither empty nor a comment.
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")
_NEWLINE, _SPACE, _FASTA, _FASTQ, _PLUS, _STAR, _TILDE, _SEMICOLON, _HASH = b"\n >@+*~;#"
_BLOCK = 16  # Bytes that are tested together.
_NO_HEADER, _NO_PLUS, _UNEQUAL, _UNPRINTABLE = range(1, 5)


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


def read_records(path: File, runs: Lines, size: int, keeps_stop: bool = False) -> Iterator[Records]:
    """The records of about `size` characters at a time. `runs` hold one or more whole lines each.

    A FASTA record loses its final "*", unless it `keeps_stop`.
    """
    line, first = _from_first_header(path, runs)
    is_fastq, text, wanted = first[0] == "@", bytearray(), size
    for _, run in chain([(line, first)], runs):
        text += (run if run.isascii() else _WIDE_SPACE.sub(" ", run)).encode()
        text.append(_NEWLINE)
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


def _from_first_header(path: File, runs: Lines) -> tuple[int, str]:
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


def _too_long(path: File, line: int) -> InputError:
    return InputError(
        f"{describe(path)}: the sequence at line {line} is longer than the limit of "
        f"{SEQUENCES.line:,} letters"
    )


def _parse(
    path: File, text: bytearray, line: int, mode: tuple[bool, bool, bool]
) -> tuple[Records, int, int]:
    """The complete records, and the offset and line at which the rest begins."""
    is_fastq, array = mode[0], np.frombuffer(text, np.uint8)
    capacity = np.count_nonzero(array == (_FASTQ if is_fastq else _FASTA)) + 1
    buffers = tuple(np.empty(len(text) + 1, np.uint8) for _ in range(4))
    sizes, (lengths, lines) = np.zeros(4, np.int64), np.empty((2, capacity), np.int64)
    count, used, line, fault = _split(array, line, mode, buffers, sizes, lengths, lines)
    if fault:
        header = text[used : text.index(b"\n", used)].decode().strip()
        name = (header[1:].split() or [f"line{line}"])[0]
        causes = {
            _NO_HEADER: f"expected a header that starts with '@', not {header[:20]!r}",
            _NO_PLUS: f"{name} has no '+' line; is the file cut short?",
            _UNEQUAL: f"{name} has {lengths[count]} letters, but not as many qualities; is the "
            "file damaged or cut short?",
            _UNPRINTABLE: f"the qualities of {name} must be characters from '!' to '~'",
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


@inline
def _is_space(byte: int) -> bool:
    return (byte <= _SPACE) & ((byte >= 28) | ((byte >= 9) & (byte <= 13)))


@inline
def _trimmed_line(text: Any, at: int) -> tuple[int, int, int]:
    """The start and stop of the line at this offset, less its spaces, and the next's offset."""
    end = at
    while end + _BLOCK <= len(text) and not any_lane(load(text, end, _BLOCK) == _NEWLINE):
        end += _BLOCK
    while text[np.uintp(end)] != _NEWLINE:
        end += 1
    stop = end
    while at < stop and _is_space(text[at]):
        at += 1
    while at < stop and _is_space(text[stop - 1]):
        stop -= 1
    return at, stop, end + 1


@inline
def _append_line(buffer: Any, size: int, text: Any, start: int, stop: int) -> int:
    for k in range(start, stop):
        buffer[np.uintp(size + k - start)] = text[np.uintp(k)]
    buffer[size + stop - start] = _NEWLINE
    return size + stop - start + 1


@inline
def _letters_until(mark: int, text: Any, at: int, letters: Any, size: int) -> tuple[int, int, int]:
    """Append the letters before the next line that starts with the mark.

    Returns that line's offset, the lines that were passed, and the new size of `letters`.
    """
    passed = 0
    while at < len(text):
        start, stop, following = _trimmed_line(text, at)
        first = text[start]
        if first == mark:
            break
        if first not in (_SEMICOLON, _HASH):
            while start + _BLOCK <= stop and not any_lane(load(text, start, _BLOCK) <= _SPACE):
                store(letters, size, load(text, start, _BLOCK))
                start, size = start + _BLOCK, size + _BLOCK
            for k in range(start, stop):
                letters[np.uintp(size)] = byte = text[np.uintp(k)]
                size += not _is_space(byte)
        at, passed = following, passed + 1
    return at, passed, size


@kernel
def _split(
    text: Integers,
    line: int,
    mode: tuple[bool, bool, bool],
    buffers: tuple[Integers, ...],
    sizes: Integers,
    lengths: Integers,
    lines: Integers,
) -> tuple[int, int, int, int]:
    """Fill the buffers up to `sizes`. Returns the count of complete records, and the offset, line
    and fault of the next. The text ends in a line end, and `is_last` says that no more follows.
    """
    (is_fastq, keeps_stop, is_last), (letters, names, descriptions, qualities) = mode, buffers
    count, at = 0, 0
    while at < len(text):
        start, stop, body = _trimmed_line(text, at)
        if start == stop:
            at, line = body, line + 1
            continue
        if text[start] != (_FASTQ if is_fastq else _FASTA):
            return count, at, line, _NO_HEADER
        end, passed, size = _letters_until(
            _PLUS if is_fastq else _FASTA, text, body, letters, sizes[0]
        )
        if end == len(text) and (is_fastq or not is_last):
            return count, at, line, _NO_PLUS if is_last else 0
        if not (is_fastq or keeps_stop) and size > sizes[0] and letters[size - 1] == _STAR:
            size -= 1
        lengths[count], lines[count] = size - sizes[0], line

        if is_fastq:  # Qualities may start with "@" and be wrapped, so only their number ends them.
            end, passed, filled = _trimmed_line(text, end)[2], passed + 1, sizes[3]
            while filled - sizes[3] < lengths[count] and end < len(text):
                first, last, end = _trimmed_line(text, end)
                filled, passed = _append_line(qualities, filled, text, first, last) - 1, passed + 1
            if filled - sizes[3] != lengths[count]:
                return count, at, line, _UNEQUAL if is_last or end < len(text) else 0
            for quality in qualities[sizes[3] : filled]:
                if quality <= _SPACE or quality > _TILDE:
                    return count, at, line, _UNPRINTABLE
            qualities[filled], sizes[3] = _NEWLINE, filled + 1

        start = split = _trimmed_line(text, start + 1)[0]
        while split < stop and not _is_space(text[split]):
            split += 1
        sizes[0], sizes[1] = size, _append_line(names, sizes[1], text, start, split)
        start, stop, _ = _trimmed_line(text, split)
        sizes[2] = _append_line(descriptions, sizes[2], text, start, stop)
        count, at, line = count + 1, end, line + 1 + passed
    return count, at, line, 0
