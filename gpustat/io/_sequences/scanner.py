"""The kernel that splits the bytes of FASTA or FASTQ into records."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import any_lane, load, store

NO_HEADER, NO_PLUS, UNEQUAL, UNPRINTABLE = range(1, 5)
_NEWLINE, _SPACE, _FASTA, _FASTQ, _PLUS, _STAR, _TILDE, _SEMICOLON, _HASH = b"\n >@+*~;#"
_BLOCK = 16  # Bytes that are tested together.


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
def split_records(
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
            return count, at, line, NO_HEADER
        end, passed, size = _letters_until(
            _PLUS if is_fastq else _FASTA, text, body, letters, sizes[0]
        )
        if end == len(text) and (is_fastq or not is_last):
            return count, at, line, NO_PLUS if is_last else 0
        if not (is_fastq or keeps_stop) and size > sizes[0] and letters[size - 1] == _STAR:
            size -= 1
        lengths[count], lines[count] = size - sizes[0], line

        if is_fastq:  # Qualities may start with "@" and be wrapped, so only their number ends them.
            end, passed, filled = _trimmed_line(text, end)[2], passed + 1, sizes[3]
            while filled - sizes[3] < lengths[count] and end < len(text):
                first, last, end = _trimmed_line(text, end)
                filled, passed = _append_line(qualities, filled, text, first, last) - 1, passed + 1
            if filled - sizes[3] != lengths[count]:
                return count, at, line, UNEQUAL if is_last or end < len(text) else 0
            for quality in qualities[sizes[3] : filled]:
                if quality <= _SPACE or quality > _TILDE:
                    return count, at, line, UNPRINTABLE
            qualities[filled], sizes[3] = _NEWLINE, filled + 1

        start = split = _trimmed_line(text, start + 1)[0]
        while split < stop and not _is_space(text[split]):
            split += 1
        sizes[0], sizes[1] = size, _append_line(names, sizes[1], text, start, split)
        start, stop, _ = _trimmed_line(text, split)
        sizes[2] = _append_line(descriptions, sizes[2], text, start, stop)
        count, at, line = count + 1, end, line + 1 + passed
    return count, at, line, 0
