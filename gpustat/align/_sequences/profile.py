"""Position-specific scoring matrices."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.align._sequences.composition import ungapped_lambda
from gpustat.align._sequences.encoder import Encoder
from gpustat.align._sequences.letters import LETTERS, background, is_nucleotide
from gpustat.align._sequences.matrix import as_alphabet, whole_scores
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.scoring import Scoring, check_scoring

PSEUDOCOUNTS = 10  # The weight of the matrix's prior, counted in sequences.
_GAPS = "-.~"


class Profile:
    """A query that scores `scores[i, j]` for `letters[j]` at its position i (a PSSM).

    Args:
        consensus: The letter that stands for each position in views and identities. By default
            it is the one with the highest score.
    """

    def __init__(
        self, letters: str, scores: Any, name: str = "profile", consensus: str = ""
    ) -> None:
        alphabet = as_alphabet(letters, name)
        if not isinstance(alphabet, str):
            raise InputError(f"{name}: a profile's letters must be of A to Z and '*'")
        self.letters, self.name = alphabet, name
        positions = [f"position {i}" for i in range(len(scores) if np.ndim(scores) else 0)]
        self.scores = whole_scores(scores, positions, alphabet, name)
        self.consensus = consensus.upper() or "".join(alphabet[j] for j in self.scores.argmax(1))
        if len(self.consensus) != len(self) or not set(self.consensus) <= set(LETTERS):
            raise InputError(f"{name}: the consensus must be {len(self)} letters")

    @classmethod
    def from_msa(
        cls,
        rows: Iterable[str] | Mapping[str, str],
        scoring: Scoring | None = None,
        name: str = "profile",
    ) -> "Profile":
        """The profile of a multiple alignment, whose gaps are "-" or ".".

        It has a position for each column that at least half of the rows fill. Rows get Henikoff
        weights, and the matrix of `scoring` (by default BLOSUM62) gives pseudocounts and the
        scale, as in PSI-BLAST (Altschul et al. 1997).
        """
        scoring = check_scoring(scoring or Scoring())
        matrix, encoder = scoring.matrix, Encoder.of(scoring)
        composition = background(matrix.letters)
        indices, frequencies = (
            encoder.indices(list(composition)),
            np.array(list(composition.values())),
        )
        scores = matrix.scores[np.ix_(indices, indices)]
        if not (scale := ungapped_lambda(scores, np.outer(frequencies, frequencies))):
            raise InputError(
                f"{matrix.name} cannot give a profile its scale; use a protein or DNA scoring "
                "whose expected score is negative"
            )
        letters = _columns(rows, encoder)
        counts = np.array([np.count_nonzero(letters == index, axis=0) for index in indices]).T
        observed = _weighted_frequencies(letters, indices, counts, frequencies)
        expected = observed @ np.exp(scale * scores) * frequencies
        evidence = max(np.count_nonzero(counts, axis=1).mean() - 1, 0)
        blend = (evidence * observed + PSEUDOCOUNTS * expected) / (evidence + PSEUDOCOUNTS)
        consensus = "".join(np.array(list(composition))[observed.argmax(1)])
        return cls(
            "".join(composition), np.rint(np.log(blend / frequencies) / scale), name, consensus
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Profile({self.name}, {len(self):,} positions, letters {self.letters})"

    def _with_wildcards(self) -> tuple[str, Integers]:
        """The letters and scores, with those for an unknown letter and a stop if they lack them."""
        lowest = self.scores.min(axis=1, initial=0)
        unknown = {"N": lowest} if is_nucleotide(self.letters) else {"X": lowest.clip(-1, -1)}
        added = {k: v for k, v in (unknown | {"*": lowest}).items() if k not in self.letters}
        return self.letters + "".join(added), np.column_stack([self.scores, *added.values()])


def _columns(rows: Iterable[str] | Mapping[str, str], encoder: Encoder) -> Integers:
    """The letters of the columns to keep, by their index in the alphabet; -1 for a gap."""
    named = dict(rows.items() if isinstance(rows, Mapping) else enumerate(rows))
    if isinstance(rows, str) or not named or not all(isinstance(t, str) for t in named.values()):
        raise InputError("a multiple alignment must be a list or dict of aligned texts")
    width = len(next(iter(named.values())))
    for label, text in named.items():
        if len(text) != width:
            raise InputError(
                f"row {label} of the alignment has {len(text)} columns, but the first has {width}; "
                "align the sequences first"
            )
    characters = np.frombuffer("".join(named.values()).encode("ascii", "replace"), np.uint8)
    characters = characters.reshape(len(named), width)
    letters = encoder.indices([chr(byte) for byte in range(128)]).astype(np.int8)[characters]
    if (is_invalid := (letters < 0) & ~np.isin(characters, list(_GAPS.encode()))).any():
        row, column = np.argwhere(is_invalid)[0]
        label = list(named)[row]
        raise InputError(
            f"column {column} of row {label} is {named[label][column]!r}, which is neither a gap "
            f"nor a letter of {encoder.name}"
        )
    encoder.check_molecule(Sequences(characters[letters >= 0].tobytes().decode()), each=False)
    if not (is_position := (letters >= 0).mean(axis=0) >= 0.5).any():
        raise InputError("no column of the alignment has letters in half of its rows")
    return letters[:, is_position]


def _weighted_frequencies(
    letters: Integers, indices: Integers, counts: Integers, frequencies: Floats
) -> Floats:
    """Henikoff weights: a column's weight is split among its letters, then among their rows."""
    shares = 1 / np.maximum(counts * np.count_nonzero(counts, axis=1, keepdims=True), 1)
    weights = sum((letters == index) @ shares[:, k] for k, index in enumerate(indices))
    totals = np.array([weights @ (letters == index) for index in indices]).T
    totals[~counts.any(axis=1)] = frequencies
    return totals / totals.sum(axis=1, keepdims=True)
