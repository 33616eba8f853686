"""The letters of profile HMMs, their background frequencies, and what ambiguous letters mean."""

from functools import cache

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.rows import ALPHABETS

PROTEIN = ALPHABETS["protein"]

_SWISS_PROT = (  # HMMER's background, from release 50.8.
    *(0.0787945, 0.0151600, 0.0535222, 0.0668298, 0.0397062, 0.0695071, 0.0229198),
    *(0.0590092, 0.0594422, 0.0963728, 0.0237718, 0.0414386, 0.0482904, 0.0395639),
    *(0.0540978, 0.0683364, 0.0540687, 0.0673417, 0.0114135, 0.0304133),
)
_AMBIGUOUS_RESIDUES = {"B": "DN", "J": "IL", "Z": "EQ", "O": "K", "U": "C", "X": PROTEIN}
_AMBIGUOUS_BASES = {"R": "AG", "Y": "CT", "M": "AC", "K": "GT", "S": "CG", "W": "AT", "U": "T"}
_AMBIGUOUS_BASES |= {"H": "ACT", "B": "CGT", "V": "ACG", "D": "AGT", "N": "ACGT", "X": "ACGT"}


def background(letters: str) -> Floats:
    return np.array(_SWISS_PROT if letters == PROTEIN else [0.25] * 4)


def meanings(letters: str) -> dict[str, str]:
    """The plain letters that each known letter may be. U is read as T."""
    plain = {letter: letter for letter in letters.replace("U", "T")}
    return plain | (_AMBIGUOUS_RESIDUES if letters == PROTEIN else _AMBIGUOUS_BASES)


@cache
def stands_for(letters: str) -> Floats:
    """By a model's letter and then any letter: 1 if the second may be the first."""
    known, plain = meanings(letters), letters.replace("U", "T")
    return np.array(
        [[letter in known.get(code, "") for code in LETTERS] for letter in plain], float
    )


@cache
def shares(letters: str, is_even: bool) -> Floats:
    """As `stands_for`, with each letter split evenly or by the background among its meanings."""
    weights = stands_for(letters) * (1 if is_even else background(letters)[:, None])
    return np.divide(weights, weights.sum(axis=0), out=weights, where=weights > 0)
