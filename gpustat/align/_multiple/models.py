"""How proteins and nucleic acids are scored, by the pair HMM and in the joins."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.align._kernels.multiple.layout import BIT, PairHMM, Scores, pack_odds
from gpustat.align._sequences.letters import AMINO_ACIDS, LETTERS
from gpustat.align._sequences.matrix import named

# Each matrix's units in a bit. Their mean suits distant relatives, and evens out their rounding.
_MATRICES = {"BLOSUM45": 3, "BLOSUM50": 3, "BLOSUM62": 2}
_SAME_BASE, _TRANSITION, _TRANSVERSION = 2.52, 0.77, 0.455  # Odds at 60% identity, slightly raised.


@dataclass(frozen=True)
class Model:
    """The code after those of the letters is the wildcard, whose odds are even.

    Attributes:
        gaps: As in `PairHMM`. The first two are close to those of ProbCons (Do and others 2005),
            and the third lets an alignment pass a whole inserted domain.
    """

    letters: str
    background: Floats
    odds: Floats
    gaps: tuple[tuple[float, float], ...]

    def encode(self, codes: Integers) -> Integers:
        """From the codes of `LETTERS`."""
        spelled = LETTERS.replace("U", "T") if self.letters == "ACGT" else LETTERS
        table = [self.letters.find(letter) % len(self.odds) for letter in spelled]
        return np.array(table, np.uint8)[codes]

    def column_odds(self, codes: Integers, weights: Floats) -> Floats:
        """The odds of each code against letters whose columns have these weights of the codes.

        They blend the letter's own odds, the mean of its column's, and the column's frequencies.
        """
        occupancy = weights.sum(axis=1, keepdims=True)
        shares, trust = weights / occupancy, 0.2 * occupancy
        odds = (1 - trust) * (shares @ self.odds) + trust * shares / np.append(self.background, 1)
        odds = odds**0.85 * self.odds[codes] ** 0.25
        by_chance = self.background @ self.odds[:-1, :-1] @ self.background
        odds *= by_chance / (odds[:, :-1] @ self.background)[:, None]
        odds[:, -1] = 1
        return odds

    def pair_hmm(self, odds: Floats, lengths: Integers, anchors: Integers) -> PairHMM:
        """An overhang's weight has a floor, so that a fragment can lie anywhere.

        An anchor may have nothing in common with a sequence if the two fit side by side in another
        anchor. That outweighs the chance alignments of unrelated sequences.
        """
        overhangs = np.append(1, 0.02 * 0.9 ** np.arange(1, lengths[-1]) + 1e-4)
        unaligned = 16.0 * (lengths[anchors] + lengths[0] <= lengths[anchors[-1]])
        weights = (np.array(values, np.float32) for values in (self.gaps, overhangs, unaligned))
        return PairHMM(pack_odds(odds), *weights)

    def scores(self, anchors: int, sequences: int) -> Scores:
        """The more of the sequences are anchors, the more their support outweighs the profiles."""
        share = anchors / sequences
        bits = {"gap_open": 4 + 2 * share, "gap_extend": 0.5, "gap_column": 1.75}
        bits["support"] = (32 + 112 * share) / max(anchors, 1)
        whole = {name: round(BIT * value) for name, value in bits.items()}
        return Scores(np.rint(BIT * self.odds).astype(np.int32), **whole)


@cache
def model_of(molecule: str) -> Model:
    if molecule == "dna":
        letters, background, opens = "ACGT", np.full(4, 0.25), (0.0072, 0.0005)
        steps = np.subtract.outer(range(4), range(4)) % 4
        odds = np.array([_SAME_BASE, _TRANSVERSION, _TRANSITION, _TRANSVERSION])[steps]
    else:
        letters, background = "".join(AMINO_ACIDS), np.array([*AMINO_ACIDS.values()])
        bits, opens = np.zeros((len(letters), len(letters))), (0.011, 0.0014)
        for name, units in _MATRICES.items():
            rows = [named(name).letters.index(letter) for letter in letters]
            bits += named(name).scores[np.ix_(rows, rows)] / units / len(_MATRICES)
        odds = 2**bits / (background @ 2**bits @ background)
    odds = np.pad(odds, (0, 1), constant_values=1)
    return Model(letters, background, odds, ((opens[0], 0.4), (opens[1], 0.85), (4e-6, 0.998)))
