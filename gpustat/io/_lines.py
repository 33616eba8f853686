"""The lines of a text file that may be compressed, or of standard input."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from gpustat._errors import InputError
from gpustat.io._rows import File

Lines: TypeAlias = Iterator[tuple[int, str]]

STANDARD_INPUT = "-"


def read_lines(path: File) -> Lines:
    """Each line with its number, trimmed. Bytes that are not UTF-8 become U+FFFD."""
    from xopen import xopen

    try:
        with xopen(os.fspath(path), threads=0, encoding="utf-8-sig", errors="replace") as file:
            yield from enumerate(map(str.strip, file), 1)
    except Exception as error:  # Each decompressor has errors of its own.
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"cannot read {describe(path)}: {reason}") from None


def describe(path: File) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


def stem(path: File) -> str:
    """A name for the one thing that a file holds."""
    return "stdin" if path == STANDARD_INPUT else Path(path).name.partition(".")[0] or "query"
