"""An alignment as its distinct columns."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.resident import fingerprint
from gpustat._errors import InputError
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.molecules import MIN_LETTERS
from gpustat.align._sequences.rows import GAP, Rows, are_nucleotides, encode_rows
from gpustat.align._trees.substitution import AMINO_ACIDS, BASES, Substitution

# What the other letters stand for. An empty text is any state.
_AMBIGUOUS = {
    BASES: "U=T R=AG Y=CT S=CG W=AT K=GT M=AC B=CGT D=AGT H=ACT V=ACG N= X= *=",
    AMINO_ACIDS: "B=DN Z=EQ J=IL X= U= O= *=",
}


class Patterns:
    """The distinct columns of an alignment.

    Attributes:
        letters: By taxon and pattern, a bit for each state that the letter allows.
        weights: How many columns have each pattern.
        columns: The pattern of each column.
    """

    def __init__(self, rows: Rows, states: str) -> None:
        labels, codes = encode_rows(rows)
        self.names, self.states = tuple(map(str, labels)), states
        if len(set(self.names)) < len(self.names):
            repeated = next(name for name in self.names if self.names.count(name) > 1)
            raise InputError(f"the alignment has two rows called {repeated!r}; rename one")
        if codes.size == 0:
            raise InputError("the alignment has no columns, since its sequences are empty")
        columns = np.ascontiguousarray(codes.T).view(f"V{len(codes)}").ravel()
        distinct, self.columns, counts = np.unique(columns, return_inverse=True, return_counts=True)
        self.weights, self._codes = (
            counts.astype(float),
            distinct.view(np.uint8).reshape(-1, len(codes)),
        )
        self.letters = _bits(states)[self._codes].T
        self._check(codes)

    def _check(self, codes: NDArray[np.uint8]) -> None:
        if self.states == BASES and not self.letters.all():
            row, column = np.argwhere(_bits(BASES)[codes] == 0)[0]
            raise InputError(
                f"column {column} of row {self.names[row]} is {LETTERS[codes[row, column]]!r}, "
                "which is not a base; for proteins use the model LG or WAG"
            )
        if self.states == AMINO_ACIDS:
            counts = self._counts()
            bases = counts[[LETTERS.index(base) for base in "ACGTU"]]
            if are_nucleotides(counts) and (bases > 0).sum() >= 4 and bases.sum() >= MIN_LETTERS:
                raise InputError("the letters look like DNA or RNA; use the model JC, HKY or GTR")

    def _counts(self) -> Integers:
        """How often the alignment has each code."""
        weights = np.repeat(self.weights, len(self.names))
        return np.bincount(self._codes.ravel(), weights, GAP + 1).astype(np.int64)

    def frequencies(self) -> Floats:
        """Those of the letters that are not ambiguous. An absent one counts as half a letter."""
        is_state = _bits(self.states)[:, None] == 1 << np.arange(len(self.states))
        counts = np.maximum(self._counts() @ is_state, 0.5)
        return counts / counts.sum()

    def fingerprint(self) -> tuple[int, ...]:
        """It does not depend on the order of the rows."""
        return fingerprint(self.letters[np.argsort(self.names)].take(self.columns, axis=1))

    def counted(self, models: list[Substitution]) -> list[Substitution]:
        """The models, with numbers in place of empirical frequencies."""
        if not any(model.frequencies == "empirical" for model in models):
            return models
        counted = tuple(self.frequencies().tolist())
        return [
            replace(m, frequencies=counted) if m.frequencies == "empirical" else m for m in models
        ]

    def require_relatives(self, is_placed: bool) -> None:
        """Refuse what no tree can be inferred from. `is_placed` says that a tree was given."""
        if len(self.names) < 2:
            raise InputError("a tree needs at least two sequences, but the alignment has one")
        is_empty = (self.letters == (1 << len(self.states)) - 1).all(axis=1)
        if is_empty.any() and not is_placed:
            raise InputError(
                f"{self.names[is_empty.argmax()]} has only gaps and unknown letters, so nothing "
                f"places it in a tree; leave out such rows ({is_empty.sum():,} in all)"
            )


def usual_model(rows: Rows) -> str:
    counts = np.bincount(encode_rows(rows)[1].ravel(), minlength=GAP + 1)
    return "GTR+G" if are_nucleotides(counts) else "LG+G"


def _bits(states: str) -> NDArray[np.int32]:
    """By a letter's code, the states that it allows."""
    meanings = dict(entry.split("=") for entry in _AMBIGUOUS[states].split()) | {
        s: s for s in states
    }
    bits = np.zeros(GAP + 1, np.int32)
    for letter, allowed in (meanings | {"-": ""}).items():
        code = GAP if letter == "-" else LETTERS.index(letter)
        bits[code] = sum(1 << states.index(state) for state in allowed or states)
    return bits
