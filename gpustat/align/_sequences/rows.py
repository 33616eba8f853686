"""The rows of a multiple alignment as one matrix of codes."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.align._sequences.letters import AMBIGUOUS_BASES, AMINO_ACIDS, INVALID, LETTERS
from gpustat.align._sequences.molecules import MAX_AMBIGUOUS_SHARE

Rows: TypeAlias = Mapping[str, str] | Iterable[str]

ALPHABETS = {"protein": "".join(AMINO_ACIDS), "dna": "ACGT", "rna": "ACGU"}
GAP = INVALID + 1  # Letters have their codes in `LETTERS`.

_CODES = bytes(
    GAP if character in "-._~?" else LETTERS.find(character) % GAP
    for character in bytes(range(256)).upper().decode("latin-1")
)


def encode_rows(rows: Rows) -> tuple[list[Hashable], NDArray[np.uint8]]:
    """The label of each row, and the codes by row and column. Case is ignored."""
    rows = getattr(rows, "rows", rows)
    is_list = isinstance(rows, Iterable) and not isinstance(rows, str)
    items = list(rows.items() if hasattr(rows, "items") else enumerate(rows) if is_list else ())
    if not items or not all(isinstance(text, str) for _, text in items):
        raise InputError(
            "a multiple alignment must be a list or dict of aligned texts, as io.read_msa gives"
        )
    labels, texts = zip(*items, strict=True)
    for label, text in items:
        if len(text) != len(texts[0]):
            raise InputError(
                f"row {label} of the alignment has {len(text)} columns, but the first has "
                f"{len(texts[0])}; align the sequences first"
            )
    codes = bytearray("".join(texts), "ascii", "replace").translate(_CODES)
    if (offset := codes.find(INVALID)) >= 0:
        row, column = divmod(offset, len(texts[0]))
        raise InputError(
            f"column {column} of row {labels[row]} is {texts[row][column]!r}, which is neither a "
            "gap nor a letter"
        )
    return list(labels), np.frombuffer(codes, np.uint8).reshape(len(texts), len(texts[0]))


def are_nucleotides(counts: Integers | Floats) -> bool:
    """Whether letters with these counts, by their codes in `LETTERS`, are DNA or RNA."""

    def total(letters: str) -> int:
        return int(counts[[LETTERS.index(letter) for letter in letters]].sum())

    ambiguous, letters = total(AMBIGUOUS_BASES.replace("N", "")), total(LETTERS)
    is_all_bases = total("ACGTUNX*") + ambiguous == letters
    return is_all_bases and ambiguous <= MAX_AMBIGUOUS_SHARE / 2 * letters


def alphabet_of(counts: Integers | Floats, given: str | None) -> str:
    """The name in `ALPHABETS` that was given, or else the one that suits these counts of codes."""
    if given is None:
        is_rna = counts[LETTERS.index("U")] > counts[LETTERS.index("T")]
        return ("rna" if is_rna else "dna") if are_nucleotides(counts) else "protein"
    name = choice(given, "alphabet", ALPHABETS)
    for letter in "" if name == "protein" else "EFIJLOPQZ":
        if counts[LETTERS.index(letter)]:
            raise InputError(f"the sequences hold {letter}, so they are not {name.upper()}")
    return name
