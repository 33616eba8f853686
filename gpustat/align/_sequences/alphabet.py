"""Finds the symbols of sequences in the alphabet of a scoring scheme."""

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


class Spelling:
    """An alphabet, and a count of the letters that had to be read as its wildcard.

    Args:
        check_alphabet: Refuse nucleotides if the alphabet is that of proteins, and the reverse.
    """

    def __init__(self, alphabet: Alphabet, owner: str, check_alphabet: bool) -> None:
        self.alphabet, self.owner = alphabet, owner
        self.is_letters = isinstance(alphabet, str)
        self.is_nucleotide = self.is_letters and is_nucleotide(alphabet)
        self._check_alphabet = check_alphabet and self.is_letters
        self.wildcard = "N" if self.is_nucleotide else "X"
        self._guessed: Counter[Hashable] = Counter()
        self._places = {symbol: place for place, symbol in enumerate(alphabet)}
        if self.is_nucleotide:
            own = self._places.get("T", self._places.get("U", -1))
            self._places = {"T": own, "U": own} | self._places
        can_guess = self.is_letters and self.wildcard in self._places
        vague = AMBIGUOUS_BASES if self.is_nucleotide else LETTERS[:-1]
        self._vague = set(vague if can_guess else "") - set(self._places)

    @classmethod
    def of(cls, scoring: Scoring) -> "Spelling":
        """A matrix that scores a match of any base alike suits DNA, whatever else it covers."""
        matrix = scoring.matrix
        matches = dict(zip(matrix.letters, matrix.scores.diagonal(), strict=True))
        is_general = is_protein(matrix.letters) and len({matches[base] for base in "ACGT"}) == 1
        return cls(matrix.letters, matrix.name, scoring.check_alphabet and not is_general)

    def pack(self, texts: Any, side: str, *, is_database: bool = False) -> Sequences:
        """The argument called `side`, packed and checked."""
        try:
            if not isinstance(texts, Sequences):
                texts = Sequences(texts, literal=not self.is_letters)
            if (unknown := texts._used & (self.places(texts.alphabet) < 0)).any():
                offset = int(unknown[texts._codes].argmax())
                raise InputError(
                    f"{texts._locate(offset)} is {texts.alphabet[texts._codes[offset]]!r}, which "
                    f"{self.owner} does not score; remove it or choose another scoring"
                    + ", such as BLOSUM62 for proteins"
                    * self.is_nucleotide
                )
            self.check_molecule(texts, each=not is_database)
        except InputError as error:
            raise InputError(f"{side}: {error}") from None
        for code in np.flatnonzero(texts._used).tolist():
            if (symbol := self.fold(texts.alphabet[code])) in self._vague:
                self._guessed[symbol] += int(np.count_nonzero(texts._codes == code))
        return texts

    def check_molecule(self, sequences: Sequences, *, each: bool) -> None:
        """Public protein databases hold a few records of DNA, so theirs are not judged `each`."""
        if self._check_alphabet and self.is_nucleotide:
            refuse_proteins(sequences, self.owner)
        elif self._check_alphabet and is_protein(self.alphabet):
            refuse_nucleotides(sequences, self.owner, each=each)

    def fold(self, symbol: Hashable) -> Hashable:
        return symbol.upper() if self.is_letters and isinstance(symbol, str) else symbol

    def places(self, symbols: Alphabet) -> Integers:
        """Where the alphabet has each symbol or its stand-in; -1 where it has neither."""
        spelled = (self.wildcard if s in self._vague else s for s in map(self.fold, symbols))
        return np.array([self._places.get(symbol, -1) for symbol in spelled], np.int64)

    def kinds(self, symbols: Alphabet, unknown: int) -> Integers:
        """Numbers that are equal for identical symbols. An unknown base gets `unknown`."""
        if not self.is_letters:
            return self.places(symbols)
        letters = [LETTERS.find(str(self.fold(symbol))) for symbol in symbols]
        kinds = np.array(letters, np.int64)
        if self.is_nucleotide:
            kinds[kinds == LETTERS.find("U")] = LETTERS.find("T")
            kinds[self.places(symbols) == self._places.get("N")] = unknown
            kinds[kinds == LETTERS.find("N")] = unknown
        return kinds

    def warn(self) -> None:
        if self._guessed:
            found = ", ".join(f"{self._guessed[s]:,} {s}" for s in sorted(map(str, self._guessed)))
            warn(f"letters that {self.owner} lacks were scored as {self.wildcard}: {found}")
