"""Notices DNA that is scored as protein, and the reverse.

Every base and every ambiguity code is also the letter of an amino acid, so only the proportions
of the letters tell the two apart.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpustat._errors import InputError
from gpustat.align._sequences.letters import AMBIGUOUS_BASES, Alphabet
from gpustat.align._sequences.packed import Sequences

MIN_LETTERS = 20  # Fewer may be a peptide or a degenerate primer, whatever they spell.
MIN_RECORD_LETTERS = 50  # For one sequence among many to be judged by itself.
MIN_BASE_SHARE = 0.9  # Proteins have about 0.3.
MAX_AMBIGUOUS_SHARE = 0.5  # A protein that spells only IUPAC codes has about 0.6.

_HINT = "or pass check_alphabet=False (--no-check-alphabet) if that is wrong"


def refuse_nucleotides(sequences: Sequences, scheme: str, remedy: str, *, each: bool) -> None:
    """Judge the sequences together and, with `each`, the longer ones by themselves too."""
    alphabet, subject = sequences.alphabet, ""
    bases = sequences._tally(_is_among(alphabet, "ACGTUN"))
    letters, is_mask = sequences.lengths, _is_among(alphabet, "X")  # Either kind may be masked.
    if is_mask @ sequences._used:
        letters = letters - sequences._tally(is_mask)
    if (total := letters.sum()) >= MIN_LETTERS and bases.sum() >= MIN_BASE_SHARE * total:
        subject = "the letters look" if _has_every_base(sequences._used, alphabet) else ""
    elif each and (is_suspect := (letters >= MIN_RECORD_LETTERS) & (bases == letters)).any():
        suspects = np.flatnonzero(is_suspect)
        suspects = suspects[_has_every_base(sequences._counts(suspects) > 0, alphabet)]
        subject = f"{sequences._describe(suspects[0])} looks" if len(suspects) else ""
    if subject:
        raise InputError(
            f"{subject} like DNA or RNA, but {scheme} is for proteins; {remedy}, {_HINT}"
        )


def refuse_proteins(sequences: Sequences, scheme: str, remedy: str) -> None:
    """For sequences that hold only bases and ambiguity codes. Any other letter is an error."""
    is_ambiguous = _is_among(sequences.alphabet, AMBIGUOUS_BASES.replace("N", ""))
    letters = len(sequences._codes)
    if letters < MIN_LETTERS // 2 or not is_ambiguous @ sequences._used:
        return
    if (share := sequences._tally(is_ambiguous).sum() / letters) > MAX_AMBIGUOUS_SHARE:
        raise InputError(
            f"the letters look like protein, since {share:.0%} are not A, C, G, T, U or N, but "
            f"{scheme} is for nucleotides; {remedy}, {_HINT}"
        )


@lru_cache(maxsize=64)
def _is_among(alphabet: Alphabet, letters: str) -> NDArray[np.bool_]:
    return np.array([str(symbol).upper() in set(letters) for symbol in alphabet], bool)


def _has_every_base(is_used: NDArray[np.bool_], alphabet: Alphabet) -> NDArray[np.bool_]:
    """A protein such as silk can be nearly all G and A, but real DNA has all four bases."""
    kinds = [is_used[..., _is_among(alphabet, base)].any(axis=-1) for base in ("A", "C", "G", "TU")]
    return np.all(kinds, axis=0)
