"""A database of any size, as parts that fit the memory budget."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from gpustat._backend.device import CPU, Device
from gpustat._errors import InputError
from gpustat.align._sequences.encoder import Encoder
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.packed import Sequences

BYTES_PER_LETTER, BYTES_PER_RECORD = 16, 256  # Of a part, with its packing and one query's scores.
MAX_PART_BYTES = 2**30
ANY_LETTERS = Encoder(LETTERS, "the alphabet of A to Z", check_alphabet=False)


def evalue_limit(max_evalue: Any, name: str = "max_evalue") -> float:
    max_evalue = np.inf if max_evalue is None else max_evalue
    if not (isinstance(max_evalue, numbers.Real) and float(max_evalue) >= 0):
        raise InputError(f"{name} must be a number that is not negative, not {max_evalue!r}")
    return float(max_evalue)


def part_bytes(device: Device = CPU) -> int:
    """The memory that a part of a database may take."""
    return min(device.budget(), CPU.budget(), MAX_PART_BYTES)


def pieces(database: Any, encoder: Encoder) -> tuple[Sequences, Iterator[Sequences]]:
    """The first piece, and all of them: the whole database, or each piece of a streamed one.

    A stream's length is unknown, so its first piece chooses the device for all.
    """
    if isinstance(database, str) and os.path.isfile(database):  # noqa: PTH113 (any text will do)
        database = Path(database)  # To be refused, rather than searched as one short sequence.
    wholes: Iterable[Any] = [database]
    is_packed = isinstance(database, Sequences | str | Mapping) or hasattr(database, "columns")
    if isinstance(database, Iterable) and not is_packed:
        items = iter(database)
        head = list(islice(items, 1))
        items = chain(head, items)
        wholes = items if head and isinstance(head[0], Sequences) else [items]
    packed = (encoder.pack(texts, "database", is_database=True) for texts in wholes)
    first = next(packed)
    return first, chain(iter([first]), packed)


def split(whole: Sequences, device: Device) -> Iterator[Sequences]:
    """Parts that fit `part_bytes`, unless one sequence alone does not."""
    start, cumulative_bytes = 0, np.cumsum(BYTES_PER_LETTER * whole.lengths + BYTES_PER_RECORD)
    while start < len(whole):
        limit = (cumulative_bytes[start - 1] if start else 0) + part_bytes(device)
        stop = max(int(np.searchsorted(cumulative_bytes, limit, "right")), start + 1)
        yield whole._part(start, stop)
        start = stop


def parts(packed: Iterator[Sequences], device: Device) -> Iterator[Sequences]:
    """It ends by refusing a database that had no letters."""
    records = letters = 0
    for whole in packed:
        records, letters = records + len(whole), letters + len(whole._codes)
        yield from split(whole, device)
    if not letters:
        raise InputError(
            f"database: all its {records:,} sequences are empty"
            if records
            else "database: it holds no sequences; an iterator can be searched only once"
        )
