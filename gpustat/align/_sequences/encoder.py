"""Maps the symbols of sequences to the alphabet of a scoring scheme."""

from collections import Counter
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._errors import InputError, warn
from gpustat.align._sequences.letters import (
    AMBIGUOUS_BASES,
    LETTERS,
    Alphabet,
    is_nucleotide,
    is_protein,
)
from gpustat.align._sequences.molecules import refuse_nucleotides, refuse_proteins
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.scoring import Scoring

_FOR_PROTEINS = "choose another scoring, such as BLOSUM62 for proteins"
_FOR_NUCLEOTIDES = (
    "score nucleotides as such, as Scoring.dna() and --match do, or search with translate=True "
    "(--translate)"
)


class Encoder:
    """An alphabet, and a count of the letters that had to be read as its wildcard.

    Args:
        name: What messages call the matrix, profile or model.
        check_alphabet: Refuse nucleotides if the alphabet is that of proteins, and the reverse.
        remedy: What messages advise for letters that do not suit, if not another scoring.
    """

    def __init__(
        self, alphabet: Alphabet, name: str, check_alphabet: bool, remedy: str | None = None
    ) -> None:
        self.alphabet, self.name, self._remedy = alphabet, name, remedy
        self.is_letters = isinstance(alphabet, str)
        self.is_nucleotide = _wildcard(alphabet) == "N"
        self._check_alphabet = check_alphabet and self.is_letters
        self.wildcard = _wildcard(alphabet)
        self._wildcard_counts: Counter[Hashable] = Counter()

    @classmethod
    def of(cls, scoring: Scoring) -> "Encoder":
        """A matrix that scores a match of any base alike suits DNA, whatever else it covers."""
        matrix = scoring.matrix
        matches = dict(zip(matrix.letters, matrix.scores.diagonal().tolist(), strict=True))
        is_general = is_protein(matrix.letters) and len({matches[base] for base in "ACGT"}) == 1
        return cls(matrix.letters, matrix.name, scoring.check_alphabet and not is_general)

    def pack(self, texts: Any, argument: str, *, is_database: bool = False) -> Sequences:
        """Pack and check sequences. Messages start with the name of the caller's `argument`."""
        try:
            if not isinstance(texts, Sequences):
                texts = Sequences(texts, literal=not self.is_letters)
            if (unknown := texts._used & (self.indices(texts.alphabet) < 0)).any():
                offset = int(unknown[texts._codes].argmax())
                remedy = _FOR_PROTEINS if self.is_nucleotide else "choose another scoring"
                raise InputError(
                    f"{texts._locate(offset)} is {texts.alphabet[texts._codes[offset]]!r}, which "
                    f"{self.name} does not score; remove it or {self._remedy or remedy}"
                )
            self.check_molecule(texts, each=not is_database)
        except InputError as error:
            raise InputError(f"{argument}: {error}") from None
        for code, symbol in _wildcards(self.alphabet, texts.alphabet):
            if texts._used[code]:
                self._wildcard_counts[symbol] += int(np.count_nonzero(texts._codes == code))
        return texts

    def check_molecule(self, sequences: Sequences, *, each: bool) -> None:
        """Pass `each=False` for a database: public protein ones hold a few records of DNA."""
        if self._check_alphabet and self.is_nucleotide:
            refuse_proteins(sequences, self.name, self._remedy or _FOR_PROTEINS)
        elif self._check_alphabet and is_protein(self.alphabet):
            refuse_nucleotides(sequences, self.name, self._remedy or _FOR_NUCLEOTIDES, each=each)

    def fold(self, symbol: Hashable) -> Hashable:
        return _fold(self.alphabet, symbol)

    def indices(self, symbols: Alphabet) -> Integers:
        """The index in the alphabet of each symbol or of its wildcard, and -1 if it has none."""
        return _indices(self.alphabet, tuple(symbols)).copy()

    def kinds(self, symbols: Alphabet, unknown: int) -> Integers:
        """Numbers that are equal for identical symbols. An unknown base gets `unknown`."""
        return _kinds(self.alphabet, tuple(symbols), unknown).copy()

    def warn(self) -> None:
        if self._wildcard_counts:
            counts = ", ".join(
                f"{self._wildcard_counts[s]:,} {s}" for s in sorted(map(str, self._wildcard_counts))
            )
            warn(f"letters that {self.name} lacks were scored as {self.wildcard}: {counts}")


def _fold(alphabet: Alphabet, symbol: Hashable) -> Hashable:
    return symbol.upper() if isinstance(alphabet, str) and isinstance(symbol, str) else symbol


@lru_cache(maxsize=32)
def _wildcard(alphabet: Alphabet) -> str:
    return "N" if isinstance(alphabet, str) and is_nucleotide(alphabet) else "X"


def _ambiguous(alphabet: Alphabet) -> set[str]:
    """The letters that an alphabet lacks, and reads as its wildcard."""
    if not isinstance(alphabet, str) or (wildcard := _wildcard(alphabet)) not in alphabet:
        return set()
    return set(AMBIGUOUS_BASES if wildcard == "N" else LETTERS[:-1]) - set(alphabet)


@lru_cache(maxsize=32)  # These tables would otherwise take a quarter of a small call.
def _indices(alphabet: Alphabet, symbols: tuple[Hashable, ...]) -> Integers:
    index = {symbol: number for number, symbol in enumerate(alphabet)}
    if (wildcard := _wildcard(alphabet)) == "N":
        index = dict.fromkeys("TU", index.get("T", index.get("U", -1))) | index
    index |= dict.fromkeys(_ambiguous(alphabet), index.get(wildcard, -1))
    return np.array([index.get(_fold(alphabet, symbol), -1) for symbol in symbols], np.int64)


@lru_cache(maxsize=32)
def _wildcards(alphabet: Alphabet, symbols: Alphabet) -> list[tuple[int, Hashable]]:
    """The codes and the symbols of those that are read as the wildcard."""
    folded, ambiguous = (_fold(alphabet, symbol) for symbol in symbols), _ambiguous(alphabet)
    return [(code, symbol) for code, symbol in enumerate(folded) if symbol in ambiguous]


@lru_cache(maxsize=32)
def _kinds(alphabet: Alphabet, symbols: tuple[Hashable, ...], unknown: int) -> Integers:
    if not isinstance(alphabet, str):
        return _indices(alphabet, symbols)
    kinds = np.array([LETTERS.find(str(_fold(alphabet, symbol))) for symbol in symbols], np.int64)
    if _wildcard(alphabet) == "N":
        is_unknown = (_indices(alphabet, symbols) == alphabet.find("N")) & ("N" in alphabet)
        kinds[kinds == LETTERS.find("U")] = LETTERS.find("T")
        kinds[is_unknown | (kinds == LETTERS.find("N"))] = unknown
    return kinds
