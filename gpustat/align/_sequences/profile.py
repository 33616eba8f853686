"""Position-specific scoring matrices."""

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.align._sequences.composition import ungapped_lambda
from gpustat.align._sequences.encoder import Encoder
from gpustat.align._sequences.letters import LETTERS, background, is_nucleotide
from gpustat.align._sequences.matrix import as_alphabet, whole_scores
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.rows import GAP, Rows, encode_rows
from gpustat.align._sequences.scoring import Scoring, check_scoring

PSEUDOCOUNTS = 10  # The weight of the matrix's prior, counted in sequences.


class Profile:
    """A position-specific scoring matrix, which can be a query of `pairs`, `scores` and `search`.

    Parameters
    ----------
    letters : str
        The letters that it scores, from A to Z and "*".
    scores : array_like of int, shape (positions, letters)
        `scores[i, j]` is for `letters[j]` at position i.
    name : str, optional
        What results call this query.
    consensus : str, optional
        The letter that stands for each position in views and identities. By default it is the one
        with the highest score.

    Examples
    --------
    >>> from gpustat import align
    >>> box = align.Profile("ACGT", [[-3, -3, -3, 2], [2, -3, 1, -3], [-3, -3, -3, 2]])
    >>> box.consensus
    'TAT'
    >>> align.pairs(box, ["CCTGTCC"], align.Scoring.dna(), mode="local").score.tolist()
    [5]
    """

    def __init__(
        self, letters: str, scores: ArrayLike, name: str = "profile", consensus: str = ""
    ) -> None:
        alphabet = as_alphabet(letters, name)
        if not isinstance(alphabet, str):
            raise InputError(f"{name}: a profile's letters must be of A to Z and '*'")
        self.letters, self.name = alphabet, name
        positions = [f"position {i}" for i in range(np.shape(scores)[0] if np.ndim(scores) else 0)]
        self.scores = whole_scores(scores, positions, alphabet, name)
        self.consensus = consensus.upper() or "".join(alphabet[j] for j in self.scores.argmax(1))
        if len(self.consensus) != len(self) or not set(self.consensus) <= set(LETTERS):
            raise InputError(f"{name}: the consensus must be {len(self)} letters")

    @classmethod
    def from_msa(
        cls,
        rows: Rows,
        scoring: Scoring | None = None,
        name: str = "profile",
    ) -> "Profile":
        """Make the profile of a multiple alignment, as PSI-BLAST does.

        The profile has a position for each column that at least half of the rows fill. Rows get
        Henikoff weights, so that near copies count as one.

        Parameters
        ----------
        rows : list or dict of str
            Aligned texts whose gaps are "-" or ".", such as `io.read_msa` gives.
        scoring : Scoring, optional
            Its matrix, by default BLOSUM62, gives the pseudocounts and the scale of the scores.
        name : str, optional
            What results call this query.

        Returns
        -------
        Profile
            Its consensus is the most frequent letter of each column, by weight.

        References
        ----------
        Altschul, S. F. et al. (1997). Gapped BLAST and PSI-BLAST: a new generation of protein
        database search programs. Nucleic Acids Research 25, 3389-3402.

        Henikoff, S. and Henikoff, J. G. (1994). Position-based sequence weights. Journal of
        Molecular Biology 243, 574-578.

        Examples
        --------
        >>> from gpustat import align
        >>> align.Profile.from_msa(["MKW-F", "MRW-F", "MKWVF"]).consensus
        'MKWF'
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


def _columns(rows: Rows, encoder: Encoder) -> Integers:
    """The letters of the columns to keep, by their index in the alphabet; -1 for a gap."""
    labels, codes = encode_rows(rows)
    letters = np.append(encoder.indices(LETTERS), [-1, -1]).astype(np.int8)[codes]
    if (is_invalid := (letters < 0) & (codes != GAP)).any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"column {column} of row {labels[row]} is {LETTERS[codes[row, column]]!r}, which is "
            f"neither a gap nor a letter of {encoder.name}"
        )
    ungapped = codes[letters >= 0]
    joined = Sequences._of_codes(ungapped, np.array([len(ungapped)]), LETTERS, None)
    encoder.check_molecule(joined, each=False)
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
