"""The letters of proteins and nucleic acids, and kernels that encode and count them."""

import string
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, any_lane, load, lookup32, select, store
from gpustat._backend.text import copy_text

Alphabet: TypeAlias = Sequence[Hashable]  # A symbol's code is its index in it.

LETTERS = string.ascii_uppercase + "*"
INVALID = len(LETTERS)  # The code of any other character.
_CACHED_LETTERS = 2**13  # Short texts are encoded together, while they are still in the cache.
AMBIGUOUS_BASES = "RYSWKMBDHVN"
COMPLEMENT = dict(zip("ACGTURYKMBDHV", "TGCAAYRMKVHDB", strict=True))

# The frequencies that BLAST's statistics assume: Robinson and Robinson (1991) for proteins.
_PER_THOUSAND = (
    *(78.05, 19.25, 53.64, 62.95, 38.56, 73.77, 21.99, 51.42, 57.44, 90.19),
    *(22.43, 44.87, 52.03, 42.64, 51.29, 71.20, 58.41, 64.41, 13.30, 32.16),
)
AMINO_ACIDS = {a: n / 1000 for a, n in zip("ACDEFGHIKLMNPQRSTVWY", _PER_THOUSAND, strict=True)}


def is_nucleotide(alphabet: Alphabet) -> bool:
    symbols = set(alphabet)
    has_bases = symbols >= set("ACGT") or symbols >= set("ACGU")
    return has_bases and symbols <= set("ACGTUX*" + AMBIGUOUS_BASES)


def is_protein(alphabet: Alphabet) -> bool:
    return set(alphabet) >= set(AMINO_ACIDS)


def background(alphabet: Alphabet) -> dict[str, float]:
    """The background frequency of each unambiguous letter; empty for an alphabet that has none."""
    if is_nucleotide(alphabet):
        return dict.fromkeys("ACGT" if "T" in alphabet else "ACGU", 0.25)
    return AMINO_ACIDS if is_protein(alphabet) else {}


@inline
def _encode(characters: Any) -> Any:
    index = (characters | 32) - 97  # Counted from "a", in lower case.
    other = select(characters == 42, 26, (characters & 0) + INVALID)
    return select(index < 26, index, other)


@kernel
def encode_texts(
    addresses: Integers, starts: Integers, codes: NDArray[np.uint8], is_seen: NDArray[np.uint8]
) -> None:
    """Fill in the codes of the texts at these addresses, and mark those of the 32 that occur."""
    at = starts[0]
    for number, address in enumerate(addresses):
        copy_text(address, codes, starts[number], starts[number + 1])
        is_last = number + 1 == len(addresses)
        if starts[number + 1] - at < _CACHED_LETTERS and not is_last:
            continue
        while at + BYTES <= starts[number + 1]:
            encoded = _encode(load(codes, at, BYTES))
            store(codes, at, encoded)
            if any_lane(lookup32(is_seen, 0, encoded) == 0):
                for k in range(BYTES):
                    is_seen[codes[at + k]] = True
            at += BYTES
    for k in range(at, starts[-1]):
        store(codes, k, _encode(load(codes, k, 1)))
        is_seen[codes[k]] = True


@kernel
def count(codes: Integers, starts: Integers, numbers: Integers, counts: Integers) -> None:
    """Add the codes of each numbered sequence to its row of counts."""
    for row, number in enumerate(numbers):
        for code in codes[starts[number] : starts[number + 1]]:
            counts[row, code] += 1


@kernel
def tally(codes: Integers, starts: Integers, weights: NDArray[Any], sums: Integers) -> None:
    """Sum the weights of each sequence's codes."""
    for number in range(len(sums)):
        total = 0
        for code in codes[starts[number] : starts[number + 1]]:
            total += weights[code]
        sums[number] = total
