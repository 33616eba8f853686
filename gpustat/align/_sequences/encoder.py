"""Maps the symbols of sequences to the alphabet of a scoring scheme."""

from collections import Counter
from collections.abc import Hashable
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
        self.is_nucleotide = self.is_letters and is_nucleotide(alphabet)
        self._check_alphabet = check_alphabet and self.is_letters
        self.wildcard = "N" if self.is_nucleotide else "X"
        self._wildcard_counts: Counter[Hashable] = Counter()
        self._indices = {symbol: index for index, symbol in enumerate(alphabet)}
        if self.is_nucleotide:
            thymine = self._indices.get("T", self._indices.get("U", -1))
            self._indices = {"T": thymine, "U": thymine} | self._indices
        has_wildcard = self.is_letters and self.wildcard in self._indices
        ambiguous = AMBIGUOUS_BASES if self.is_nucleotide else LETTERS[:-1]
        self._ambiguous = set(ambiguous if has_wildcard else "") - set(self._indices)

    @classmethod
    def of(cls, scoring: Scoring) -> "Encoder":
        """A matrix that scores a match of any base alike suits DNA, whatever else it covers."""
        matrix = scoring.matrix
        matches = dict(zip(matrix.letters, matrix.scores.diagonal(), strict=True))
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
        for code in np.flatnonzero(texts._used).tolist():
            if (symbol := self.fold(texts.alphabet[code])) in self._ambiguous:
                self._wildcard_counts[symbol] += int(np.count_nonzero(texts._codes == code))
        return texts

    def check_molecule(self, sequences: Sequences, *, each: bool) -> None:
        """Pass `each=False` for a database: public protein ones hold a few records of DNA."""
        if self._check_alphabet and self.is_nucleotide:
            refuse_proteins(sequences, self.name, self._remedy or _FOR_PROTEINS)
        elif self._check_alphabet and is_protein(self.alphabet):
            refuse_nucleotides(sequences, self.name, self._remedy or _FOR_NUCLEOTIDES, each=each)

    def fold(self, symbol: Hashable) -> Hashable:
        return symbol.upper() if self.is_letters and isinstance(symbol, str) else symbol

    def indices(self, symbols: Alphabet) -> Integers:
        """The index in the alphabet of each symbol or of its wildcard, and -1 if it has none."""
        resolved = (self.wildcard if s in self._ambiguous else s for s in map(self.fold, symbols))
        return np.array([self._indices.get(symbol, -1) for symbol in resolved], np.int64)

    def kinds(self, symbols: Alphabet, unknown: int) -> Integers:
        """Numbers that are equal for identical symbols. An unknown base gets `unknown`."""
        if not self.is_letters:
            return self.indices(symbols)
        letters = [LETTERS.find(str(self.fold(symbol))) for symbol in symbols]
        kinds = np.array(letters, np.int64)
        if self.is_nucleotide:
            kinds[kinds == LETTERS.find("U")] = LETTERS.find("T")
            kinds[self.indices(symbols) == self._indices.get("N")] = unknown
            kinds[kinds == LETTERS.find("N")] = unknown
        return kinds

    def warn(self) -> None:
        if self._wildcard_counts:
            counts = ", ".join(
                f"{self._wildcard_counts[s]:,} {s}" for s in sorted(map(str, self._wildcard_counts))
            )
            warn(f"letters that {self.name} lacks were scored as {self.wildcard}: {counts}")
