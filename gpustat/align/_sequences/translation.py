"""The six reading frames of nucleotides, under NCBI's genetic codes."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU
from gpustat._backend.jit import kernel
from gpustat._errors import InputError
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.packed import Sequences

FRAMES = 6  # In BLAST's terms +1, +2, +3, -1, -2 and -3.
MIN_BASE_SHARE = 0.75  # Of the letters, from which sequences count as nucleotides.

_STANDARD = "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"  # TTT, TTC, TTA, ...
# By NCBI's number, the codons that differ from the standard code, each with its amino acid.
_CODES = {
    1: "",
    2: "AGA* AGG* ATAM TGAW",
    3: "ATAM CTTT CTCT CTAT CTGT TGAW",
    4: "TGAW",
    5: "AGAS AGGS ATAM TGAW",
    6: "TAAQ TAGQ",
    9: "AAAN AGAS AGGS TGAW",
    10: "TGAC",
    11: "",
    12: "CTGS",
    13: "AGAG AGGG ATAM TGAW",
    14: "AAAN AGAS AGGS TAAY TGAW",
    15: "TAGQ",
    16: "TAGL",
    21: "AAAN AGAS AGGS ATAM TGAW",
    22: "TCA* TAGL",
    23: "TTA*",
    24: "AGAS AGGK TGAW",
    25: "TGAG",
    26: "CTGA",
    27: "TAAQ TAGQ TGAW",
    28: "TAAQ TAGQ TGAW",
    29: "TAAY TAGY",
    30: "TAAE TAGE",
    31: "TAAE TAGE TGAW",
    32: "TAGW",
    33: "AGAS AGGK TAAY TGAW",
}
_BASES_OF = {"U": "T", "R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
_BASES_OF |= {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT", "X": "ACGT"}
_BASES_OF |= {base: base for base in "ACGT"}


def check_genetic_code(code: Any) -> int:
    if isinstance(code, bool) or not isinstance(code, int | np.integer) or code not in _CODES:
        numbers = ", ".join(map(str, _CODES))
        raise InputError(f"a genetic code must be one of NCBI's numbers {numbers}, not {code!r}")
    return int(code)


def holds_nucleotides(sequences: Sequences) -> bool:
    is_base = np.array([symbol in set("ACGTUN") for symbol in sequences.alphabet], bool)
    return bool(sequences._tally(is_base).sum() >= MIN_BASE_SHARE * len(sequences._codes))


def frame_lengths(sequences: Sequences) -> Integers:
    return np.maximum(sequences.lengths[:, None] - np.arange(FRAMES) % 3, 0).ravel() // 3


def six_frames(sequences: Sequences, code: int, argument: str) -> Sequences:
    """The proteins of each sequence's frames in turn. A stop is "*", and an unclear codon X."""
    symbols = [str(symbol).upper() for symbol in sequences.alphabet]
    ranks = np.array([[*_BASES_OF, s].index(s) for s in symbols], np.int64)
    if (is_stray := sequences._used & (ranks == len(_BASES_OF))).any():
        offset = int(is_stray[sequences._codes].argmax())
        raise InputError(
            f"{argument}: {sequences._locate(offset)} is {symbols[sequences._codes[offset]]!r}, "
            "which is not a base, so it cannot be translated"
        )

    def translate() -> Sequences:
        lengths = frame_lengths(sequences)
        proteins = np.empty(lengths.sum(), np.uint8)
        _translate(sequences._codes, sequences._starts, ranks, _codons(code), proteins)
        return Sequences._of_codes(proteins, lengths, LETTERS, None)

    return sequences._resident.get(CPU, "frames", translate, version=code)


@cache
def _codons(code: int) -> Integers:
    """By strand and by three letters along the plus strand, the code of the amino acid."""
    plain = dict(zip(map("".join, product("TCAG", repeat=3)), _STANDARD, strict=True))
    plain |= {change[:3]: change[3] for change in _CODES[code].split()}
    complement = str.maketrans("ACGT", "TGCA")
    table = np.empty((2, *[len(_BASES_OF)] * 3), np.uint8)
    for index, bases in enumerate(product(_BASES_OF.values(), repeat=3)):
        forward = list(map("".join, product(*bases)))
        for strand, codons in enumerate(
            [forward, [c[::-1].translate(complement) for c in forward]]
        ):
            amino_acid, *others = set(map(plain.__getitem__, codons))
            table[strand].flat[index] = LETTERS.index("X" if others else amino_acid)
    return table


@kernel
def _translate(
    codes: Integers, starts: Integers, ranks: Integers, codons: Integers, proteins: Integers
) -> None:
    size = 0
    for number in range(len(starts) - 1):
        text = codes[starts[number] : starts[number + 1]]
        for frame in range(FRAMES):
            strand = frame // 3
            for offset in range(frame % 3, len(text) - 2, 3):
                j = len(text) - 3 - offset if strand else offset
                first, second, third = ranks[text[j]], ranks[text[j + 1]], ranks[text[j + 2]]
                proteins[size] = codons[strand, first, second, third]
                size += 1
