"""Profile hidden Markov models, configured for search as HMMER3 does (Eddy 2008, 2011)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import kernel
from gpustat._core.checks import choice, finite_array
from gpustat._errors import InputError
from gpustat.align._hmm import alphabets, building, calibration
from gpustat.align._hmm.alphabets import PROTEIN
from gpustat.align._kernels.hmm.tables import DD, DM, ENTRY, EXIT, IM, MD, MI, MM, Profile
from gpustat.align._sequences.encoder import Encoder
from gpustat.align._sequences.rows import ALPHABETS, Rows, encode_rows

CUTOFFS = "gathering", "trusted", "noise"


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
    """A profile hidden Markov model of a family of proteins, DNA or RNA.

    It has HMMER's Plan 7 architecture: each node has a match, an insert and a delete state. Most
    models come from `ProfileHMM.from_msa` or `io.read_hmm`. Each parameter is an attribute too.

    Parameters
    ----------
    letters : str
        "ACDEFGHIKLMNPQRSTVWY", "ACGT" or "ACGU".
    emissions : array of (nodes, letters)
        The probability of each letter in each match state.
    transitions : array of (nodes + 1, 7)
        The probabilities of MM, MI, MD, IM, II, DM and DD from each node. The first row is from
        the begin state.
    name : str
        What results and messages call the model.
    accession : str, optional
        Its identifier in a database such as Pfam.
    statistics : HMMStatistics, optional
        Without them, `hmm_search` finds them by simulation.
    cutoffs : dict, optional
        For "gathering", "trusted" or "noise": the least bits of a sequence and of a domain.
    composition : array of (letters,), optional
        The mean composition, for the bias filter. By default it is that of the model's hits.

    Attributes
    ----------
    sequences : int or None
        The number of sequences that the model was built from, if that is known.
    effective_sequences : float or None
        The total weight that they had against the priors.

    References
    ----------
    Eddy (2011). Accelerated profile HMM searches. PLoS Computational Biology 7, e1002195.

    Examples
    --------
    >>> from gpustat import align
    >>> emissions = [[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.7, 0.1]]
    >>> align.ProfileHMM("ACGT", emissions, [[0.9, 0.05, 0.05, 0.5, 0.5, 0.5, 0.5]] * 3, "AG")
    ProfileHMM(AG, 2 nodes, letters ACGT)
    """

    sequences: int | None = None
    effective_sequences: float | None = None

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
        if letters not in ALPHABETS.values():
            raise InputError(f"{name}: letters must be {PROTEIN}, ACGT or ACGU, not {letters!r}")
        self.letters, self.name, self.accession = letters, str(name), accession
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

    @classmethod
    def from_msa(
        cls,
        rows: Rows,
        name: str = "model",
        *,
        alphabet: Literal["protein", "dna", "rna"] | None = None,
    ) -> "ProfileHMM":
        """Build and calibrate the model of a multiple alignment, as hmmbuild does.

        Rows get position-based weights, so that close relatives count less. Each column that half
        of the weight fills becomes a node. The counts are scaled down until a node holds about 0.6
        bits, and are then combined with Dirichlet priors. A row that fills at most half of the
        columns is a fragment, whose missing ends are not counted as deletions. A single protein
        gets its probabilities from BLOSUM62, as in phmmer.

        Parameters
        ----------
        rows : dict or list of str
            Aligned texts in either case, with "-" or "." for gaps, such as `io.read_msa` gives.
            A stop, "*", counts as a gap, and rows that hold only gaps are ignored.
        name : str
            What results and files call the model.
        alphabet : {"protein", "dna", "rna"}, optional
            By default it is inferred from the letters.

        Returns
        -------
        ProfileHMM
            A model with its `statistics`, ready for `hmm_search` and `io.write_hmm`.

        References
        ----------
        Henikoff and Henikoff (1994). Position-based sequence weights. Journal of Molecular Biology
        243, 574-578.

        Sjölander et al. (1996). Dirichlet mixtures: a method for improved detection of weak but
        significant protein sequence homology. CABIOS 12, 327-345.

        Examples
        --------
        >>> from gpustat import align
        >>> align.ProfileHMM.from_msa(["MKWVTF-ISLL", "MKWVTFAISLL", "MRWITF-LSLF"], "signal")
        ProfileHMM(signal, 10 nodes, letters ACDEFGHIKLMNPQRSTVWY)
        """
        return cls._of(building.estimate(encode_rows(rows)[1], alphabet), name)

    @classmethod
    def _of(cls, estimate: building.Estimate, name: str) -> "ProfileHMM":
        model = cls(estimate.letters, estimate.emissions, estimate.transitions, name)
        model.sequences, model.effective_sequences = estimate[3:]
        model.statistics = model._calibrated()
        return model

    def __len__(self) -> int:
        return len(self.emissions)

    def __repr__(self) -> str:
        return f"ProfileHMM({self.name}, {len(self):,} nodes, letters {self.letters})"

    @property
    def consensus(self) -> str:
        """The most probable letter of each node."""
        return "".join(np.array(list(self.letters))[self.emissions.argmax(axis=1)])

    @property
    def _alphabet(self) -> str:
        return next(name for name, letters in ALPHABETS.items() if letters == self.letters)

    @property
    def _is_protein(self) -> bool:
        return self.letters == PROTEIN

    def _encoder(self, check_alphabet: bool) -> Encoder:
        known = "".join(alphabets.meanings(self.letters))
        remedy = "translate them first" if self._is_protein else "use a model of proteins"
        return Encoder(f"{known}*", self.name, check_alphabet, remedy)

    def _calibrated(self) -> HMMStatistics:
        return self.statistics or HMMStatistics(
            *calibration.calibrate(self.letters, self.emissions, self._profile())
        )

    def _moves(self) -> Floats:
        moves = np.zeros((len(self), EXIT + 1))
        moves[:-1, : DD + 1] = self.transitions[1:-1]
        _fill_entries_and_exits(self.transitions, moves)
        moves[:, ENTRY] /= moves[:, ENTRY] @ np.arange(len(self), 0, -1)
        return moves

    def _composition(self) -> Floats:
        if self.composition is not None:
            return self.composition
        visits = self._moves()[:, ENTRY]
        inserted = visits @ (self.transitions[1:, MI] / self.transitions[1:, IM].clip(1e-3))
        letters: Floats = visits @ self.emissions + inserted * alphabets.background(self.letters)
        return letters / (visits.sum() + inserted)

    def _profile(self) -> Profile:
        """An ambiguous letter gets the expected log odds of those that it stands for."""
        background, weights = (
            alphabets.background(self.letters),
            alphabets.shares(self.letters, False),
        )
        odds = self.emissions / background
        expected = np.exp(np.log(np.where(odds > 0, odds, 1)) @ weights) * weights.any(axis=0)
        return Profile(
            expected if odds.all() else expected * ((odds == 0) @ weights == 0),
            self._moves(),
            (odds - 1) @ alphabets.shares(self.letters, True),
            1 + (self._composition() / background - 1) @ weights,
        )


def as_models(models: ProfileHMM | Iterable[ProfileHMM]) -> tuple[ProfileHMM, ...]:
    is_several = isinstance(models, Iterable) and not isinstance(models, str)
    listed: tuple[Any, ...] = tuple(cast(Iterable[Any], models)) if is_several else (models,)
    for model in listed:
        if not isinstance(model, ProfileHMM):
            raise InputError(f"models must be ProfileHMMs, as from io.read_hmms, not {model!r}")
    if not listed:
        raise InputError("there are no models; an iterator of them can be used only once")
    return listed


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
