"""Profile hidden Markov models, scored as HMMER3 does (Eddy 2008, 2011)."""

from functools import partial
from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.align._kernels import KERNELS
from gpustat.align._kernels.hmm_plan import DD, DM, ENTRY, IM, MI, MM, RESCALE, HmmPlan
from gpustat.align._sequences.encoder import Encoder
from gpustat.align._sequences.letters import AMINO_ACIDS
from gpustat.align._sequences.packed import Shards

_FULL_GPU = 5000  # The targets that keep all of a GPU's warps busy.
_PROTEIN = "".join(AMINO_ACIDS)
_SWISS_PROT = (  # HMMER's background, from release 50.8.
    *(0.0787945, 0.0151600, 0.0535222, 0.0668298, 0.0397062, 0.0695071, 0.0229198),
    *(0.0590092, 0.0594422, 0.0963728, 0.0237718, 0.0414386, 0.0482904, 0.0395639),
    *(0.0540978, 0.0683364, 0.0540687, 0.0673417, 0.0114135, 0.0304133),
)
_AMBIGUOUS_RESIDUES = {"B": "DN", "J": "IL", "Z": "EQ", "O": "K", "U": "C", "X": _PROTEIN}
_AMBIGUOUS_BASES = {"R": "AG", "Y": "CT", "M": "AC", "K": "GT", "S": "CG", "W": "AT"}
_AMBIGUOUS_BASES |= {"H": "ACT", "B": "CGT", "V": "ACG", "D": "AGT", "N": "ACGT", "X": "ACGT"}


class ProfileHMM:
    """A Plan 7 model, such as `io.read_hmm` gives.

    Args:
        letters: "ACDEFGHIKLMNPQRSTVWY", "ACGT" or "ACGU".
        emissions: The probability of each letter in each match state, as (nodes, letters).
        transitions: The probabilities of MM, MI, MD, IM, II, DM and DD from each node, as
            (nodes + 1, 7). The first row is from the begin state.
    """

    def __init__(self, letters: str, emissions: Any, transitions: Any, name: str = "model") -> None:
        if letters not in (_PROTEIN, "ACGT", "ACGU"):
            raise InputError(f"{name}: letters must be {_PROTEIN}, ACGT or ACGU, not {letters!r}")
        self.letters, self.name = letters, name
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

    def __len__(self) -> int:
        return len(self.emissions)

    def __repr__(self) -> str:
        return f"ProfileHMM({self.name}, {len(self):,} nodes, letters {self.letters})"

    def _odds(self) -> dict[str, Floats]:
        """By letter. An ambiguous one gets the expected log odds of those it stands for."""
        is_protein = self.letters == _PROTEIN
        letters = _PROTEIN if is_protein else "ACGT"
        frequencies = np.array(_SWISS_PROT if is_protein else [0.25] * 4)
        odds = dict(zip(letters, (self.emissions / frequencies).T, strict=True))
        for letter, meanings in (_AMBIGUOUS_RESIDUES if is_protein else _AMBIGUOUS_BASES).items():
            weights = frequencies * [code in meanings for code in letters]
            odds[letter] = np.prod(
                (self.emissions / frequencies) ** (weights / weights.sum()), axis=1
            )
        return odds | {"*": np.zeros(len(self))}

    def _moves(self) -> Floats:
        """The transitions, and entry probabilities in proportion to each node's occupancy."""
        occupancy, matching = np.empty(len(self)), 1.0
        for k, node in enumerate(self.transitions[:-1]):
            occupancy[k] = matching = matching * (node[MM] + node[MI]) + (1 - matching) * node[DM]
        moves = np.zeros((len(self), ENTRY + 1))
        moves[:-1, : DD + 1] = self.transitions[1:-1]
        moves[:, ENTRY] = occupancy / (occupancy @ np.arange(len(self), 0, -1))
        return moves


def forward(
    model: ProfileHMM, targets: Any, *, check_alphabet: bool = True, device: str | None = None
) -> Floats:
    """The Forward score of each target in bits: all its local paths, with any number of hits.

    The scores lack HMMER's correction for biased composition. An empty target gets -inf.

    Args:
        check_alphabet: Refuse targets that look like DNA or RNA under a protein model, and the
            reverse.
    """
    return _bits(model, targets, False, check_alphabet, device)


def viterbi(
    model: ProfileHMM, targets: Any, *, check_alphabet: bool = True, device: str | None = None
) -> Floats:
    """As `forward`, for the best path alone."""
    return _bits(model, targets, True, check_alphabet, device)


def _bits(
    model: ProfileHMM, targets: Any, is_viterbi: bool, check_alphabet: bool, device: str | None
) -> Floats:
    if not isinstance(model, ProfileHMM):
        raise InputError(f"model must be a ProfileHMM, as from io.read_hmm, not {model!r}")
    odds = model._odds()
    encoder = Encoder("".join(odds), model.name, check_alphabet)
    targets = encoder.pack(targets, "targets", is_database=True)
    emissions = np.column_stack(list(odds.values())).take(encoder.indices(targets.alphabet), axis=1)
    bits = np.empty(len(targets))
    cost = len(model) * targets.lengths.astype(float)
    effort = Effort(cost.sum(), min(len(targets), _FULL_GPU), len(targets._codes), launches=4)
    with use(device, effort=effort) as chosen:
        batch.run(
            partial(_fill_bits, emissions, model._moves(), is_viterbi, chosen),
            len(targets),
            chosen,
            cost=cost,
            label="profile HMM",
            inputs=[Shards(targets)],
            outputs=[bits],
            schedule="whole",
            distribute=True,
        )
    return bits


def _fill_bits(
    emissions: Floats,
    moves: Floats,
    is_viterbi: bool,
    device: Device,
    _: Chunk,
    shard: Shards,
    bits: Floats,
) -> None:
    targets, bits[...] = shard.sequences, -np.inf
    plan, order = HmmPlan(targets, emissions, moves, is_viterbi), targets._longest_first()
    odds, rescalings = KERNELS.on(device).hmm_odds(plan, order, device).T
    lengths = targets.lengths[order]
    flanks = np.log(3 / (lengths + 3)) - lengths * np.log1p(3 / lengths)
    null = -np.log(lengths + 1) - lengths * np.log1p(1 / lengths)
    with np.errstate(divide="ignore"):
        bits[order] = (np.log(odds) + rescalings * np.log(RESCALE) + flanks - null) / np.log(2)
