"""Profile hidden Markov models, configured for search as HMMER3 does (Eddy 2008, 2011)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import kernel
from gpustat._core.checks import choice, finite_array
from gpustat._errors import InputError
from gpustat.align._kernels.hmm.tables import DD, DM, ENTRY, EXIT, IM, MD, MI, MM, Profile
from gpustat.align._sequences.encoder import Encoder
from gpustat.align._sequences.letters import AMINO_ACIDS, LETTERS

CUTOFFS = "gathering", "trusted", "noise"

_PROTEIN = "".join(AMINO_ACIDS)
_SWISS_PROT = (  # HMMER's background, from release 50.8.
    *(0.0787945, 0.0151600, 0.0535222, 0.0668298, 0.0397062, 0.0695071, 0.0229198),
    *(0.0590092, 0.0594422, 0.0963728, 0.0237718, 0.0414386, 0.0482904, 0.0395639),
    *(0.0540978, 0.0683364, 0.0540687, 0.0673417, 0.0114135, 0.0304133),
)
_AMBIGUOUS_RESIDUES = {"B": "DN", "J": "IL", "Z": "EQ", "O": "K", "U": "C", "X": _PROTEIN}
_AMBIGUOUS_BASES = {"R": "AG", "Y": "CT", "M": "AC", "K": "GT", "S": "CG", "W": "AT", "U": "T"}
_AMBIGUOUS_BASES |= {"H": "ACT", "B": "CGT", "V": "ACG", "D": "AGT", "N": "ACGT", "X": "ACGT"}


@dataclass(frozen=True)
class HMMStatistics:
    """How a model's scores are distributed on unrelated sequences: HMMER's STATS lines.

    Parameters
    ----------
    msv, viterbi : (float, float)
        The location in bits, and the slope, of each filter's Gumbel distribution.
    forward : (float, float)
        The same for the exponential tail of Forward scores, from which E-values come.

    Examples
    --------
    >>> from gpustat import align
    >>> align.HMMStatistics((-10.3, 0.71), (-11.3, 0.71), (-3.8, 0.71)).forward
    (-3.8, 0.71)
    """

    msv: tuple[float, float]
    viterbi: tuple[float, float]
    forward: tuple[float, float]

    def __post_init__(self) -> None:
        pairs = finite_array([self.msv, self.viterbi, self.forward], "statistics")
        if pairs.shape != (3, 2) or (pairs[:, 1] <= 0).any():
            raise InputError("statistics must be three pairs of a location and a positive slope")


class ProfileHMM:
    """A Plan 7 model, such as `io.read_hmm` gives. Each parameter is an attribute too.

    Parameters
    ----------
    letters : str
        "ACDEFGHIKLMNPQRSTVWY", "ACGT" or "ACGU".
    emissions : array of (nodes, letters)
        The probability of each letter in each match state.
    transitions : array of (nodes + 1, 7)
        The probabilities of MM, MI, MD, IM, II, DM and DD from each node. The first row is from
        the begin state.
    name, accession : str
    statistics : HMMStatistics, optional
        Without them, `hmm_search` finds them by simulation.
    cutoffs : dict, optional
        For "gathering", "trusted" or "noise": the least bits of a sequence and of a domain.
    composition : array of (letters,), optional
        The mean composition, for the bias filter. By default it is that of the match states.

    Examples
    --------
    >>> from gpustat import align
    >>> emissions = [[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.7, 0.1]]
    >>> align.ProfileHMM("ACGT", emissions, [[0.9, 0.05, 0.05, 0.5, 0.5, 0.5, 0.5]] * 3, "AG")
    ProfileHMM(AG, 2 nodes, letters ACGT)
    """

    def __init__(
        self,
        letters: str,
        emissions: ArrayLike,
        transitions: ArrayLike,
        name: str = "model",
        *,
        accession: str | None = None,
        statistics: HMMStatistics | None = None,
        cutoffs: Mapping[str, tuple[float, float]] | None = None,
        composition: ArrayLike | None = None,
    ) -> None:
        if letters not in (_PROTEIN, "ACGT", "ACGU"):
            raise InputError(f"{name}: letters must be {_PROTEIN}, ACGT or ACGU, not {letters!r}")
        self.letters, self.name, self.accession = letters, name, accession
        self.emissions = finite_array(emissions, "emissions").copy()
        self.transitions = finite_array(transitions, "transitions").copy()
        nodes = max(self.emissions.size // len(letters), 1)
        if (self.emissions.shape, self.transitions.shape) != (
            (nodes, len(letters)),
            (nodes + 1, 7),
        ):
            raise InputError(
                f"{name}: emissions must be (nodes, {len(letters)}) and transitions (nodes + 1, 7)"
            )
        groups = [self.emissions, *np.split(self.transitions[1:], [IM, DM], axis=1)]
        for group in groups:
            if (is_wrong := (abs(group.sum(axis=1) - 1) > 0.01) | (group < 0).any(axis=1)).any():
                node = is_wrong.argmax() + 1
                raise InputError(f"{name}: the probabilities of node {node} do not sum to 1")
        if not isinstance(statistics, HMMStatistics | None):
            raise InputError(f"{name}: statistics must be HMMStatistics, not {statistics!r}")
        self.statistics = statistics
        self.cutoffs = {choice(k, "a cutoff", CUTOFFS): v for k, v in (cutoffs or {}).items()}
        if any(finite_array(bits, "cutoffs").shape != (2,) for bits in self.cutoffs.values()):
            raise InputError(f"{name}: a cutoff must be the bits of a sequence and of a domain")
        self.composition: Floats | None = None
        if composition is not None:
            self.composition = shares = finite_array(composition, "composition").copy()
            if shares.shape != (len(letters),) or abs(shares.sum() - 1) > 0.01 or shares.min() < 0:
                raise InputError(f"{name}: the composition must be a probability for each letter")

    def __len__(self) -> int:
        return len(self.emissions)

    def __repr__(self) -> str:
        return f"ProfileHMM({self.name}, {len(self):,} nodes, letters {self.letters})"

    @property
    def _is_protein(self) -> bool:
        return self.letters == _PROTEIN

    def _encoder(self, check_alphabet: bool) -> Encoder:
        known = "".join(_meanings(self._is_protein))
        remedy = "translate them first" if self._is_protein else "use a model of proteins"
        return Encoder(f"{known}*", self.name, check_alphabet, remedy)

    def _background(self) -> Floats:
        return np.array(_SWISS_PROT if self._is_protein else [0.25] * 4)

    def _profile(self) -> Profile:
        """An ambiguous letter gets the expected log odds of those that it stands for."""
        background, stands_for = self._background(), _stands_for(self._is_protein)
        odds, is_known = self.emissions / background, stands_for.any(axis=0)
        weights = stands_for * background[:, None]
        weights[:, is_known] /= weights[:, is_known].sum(axis=0)
        is_possible = is_known & ((odds == 0) @ stands_for == 0)
        expected = np.exp(np.log(np.where(odds > 0, odds, 1)) @ weights) * is_possible

        moves = np.zeros((len(self), EXIT + 1))
        moves[:-1, : DD + 1] = self.transitions[1:-1]
        _fill_entries_and_exits(self.transitions, moves)
        composition = self.composition
        if composition is None:
            composition = moves[:, ENTRY] @ self.emissions / moves[:, ENTRY].sum()
        moves[:, ENTRY] /= moves[:, ENTRY] @ np.arange(len(self), 0, -1)
        return Profile(
            expected,
            moves,
            (odds - 1) @ (stands_for / np.maximum(stands_for.sum(axis=0), 1)),
            1 + (composition / background - 1) @ weights,
        )


def _meanings(is_protein: bool) -> dict[str, str]:
    plain = {letter: letter for letter in (_PROTEIN if is_protein else "ACGT")}
    return plain | (_AMBIGUOUS_RESIDUES if is_protein else _AMBIGUOUS_BASES)


@cache
def _stands_for(is_protein: bool) -> Floats:
    """By a model's letter and then any letter: 1 if the second may be the first."""
    meanings, plain = _meanings(is_protein), _PROTEIN if is_protein else "ACGT"
    return np.array([[own in meanings.get(code, "") for code in LETTERS] for own in plain], float)


@kernel
def _fill_entries_and_exits(transitions: Floats, moves: Floats) -> None:
    """A hit enters a match state in proportion to its occupancy. It leaves from that state, or
    from any deletion that follows it."""
    occupancy, deletions = 1.0, 0.0
    for k in range(len(moves)):
        stays = occupancy * (transitions[k, MM] + transitions[k, MI])
        moves[k, ENTRY] = occupancy = stays + (1 - occupancy) * transitions[k, DM]
    for k in range(len(moves) - 1, -1, -1):
        moves[k, EXIT] = 1 + moves[k, MD] * deletions
        deletions = 1 + moves[k, DD] * deletions
