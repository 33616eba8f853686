"""The text of a file that may be compressed, or of standard input."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from gpustat._backend.device import CPU
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.limits import Limits

Lines: TypeAlias = Iterator[tuple[int, str]]

STANDARD_INPUT = "-"
PIECE = 2**20  # Characters.
_MAX_READ_BYTES = 2**16


def read_lines(path: FilePath, limits: Limits) -> Lines:
    """The lines with their numbers, trimmed. Empty ones may be left out."""
    for first, text in read_text(path, limits):
        if not text.isspace():
            yield from enumerate(map(str.strip, text.split("\n")), first)


def read_text(path: FilePath, limits: Limits) -> Lines:
    """Runs of whole lines, each with the number of its first line and without its last line end."""
    name, size = describe(path), size_of(path)
    line, read, unended, length = 1, 0, list[str](), 0
    for piece, packed in _pieces(path):
        limits.check_size(name, max(size, read := read + len(piece)))
        limits.check_expansion(name, packed, read, line)
        whole, line_end, rest = piece.rpartition("\n")
        length += piece.index("\n") if line_end else len(piece)
        if length > limits.line:
            raise InputError(
                f"{name}: line {line} is longer than the limit of {limits.line:,} characters"
            )
        if line_end:
            text, unended, length = "".join([*unended, whole]), [], len(rest)
            yield line, text
            line += whole.count("\n") + 1
        else:
            CPU.require(4 * length, f"line {line} of {name}", "split it")
        unended.append(rest)
    if length:
        yield line, "".join(unended)


def _pieces(path: FilePath) -> Iterator[tuple[str, float]]:
    """Text, and the bytes that it has taken so far. Bytes that are not UTF-8 become U+FFFD."""
    from xopen import xopen

    with reading(path), ExitStack() as stack:
        raw = stack.enter_context(_SmallReads(path)) if size_of(path) else None
        file = stack.enter_context(xopen(raw or os.fspath(path), threads=0, errors="replace"))
        while piece := file.read(PIECE):
            # Joined files have byte-order marks inside.
            yield piece.replace("\ufeff", ""), raw.tell() if raw else math.inf


class _SmallReads(io.FileIO):
    """A file that limits each read, so its position shows what a decompressor has consumed."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, _MAX_READ_BYTES))

    def readinto(self, buffer: Any, /) -> int:
        return super().readinto(memoryview(buffer)[:_MAX_READ_BYTES])


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Each library that decodes a file has errors of its own. They all become InputError."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"cannot read {describe(path)}: {reason}") from None


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Make errors say which file they are about."""
    try:
        yield
    except InputError as error:
        if describe(path) in str(error):
            raise
        raise InputError(f"{describe(path)}: {error}") from None


def size_of(path: FilePath) -> int:
    """In bytes, or 0 for a pipe."""
    with reading(path):
        return 0 if path == STANDARD_INPUT else Path(path).stat().st_size


def describe(path: FilePath) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


def stem(path: FilePath) -> str:
    """A name for the one thing that a file holds."""
    return "stdin" if path == STANDARD_INPUT else Path(path).name.partition(".")[0] or "query"
