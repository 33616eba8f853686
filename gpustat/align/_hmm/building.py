"""From a multiple alignment to the probabilities of a profile HMM, by hmmbuild's methods."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import kernel
from gpustat._errors import InputError
from gpustat.align._hmm import alphabets
from gpustat.align._hmm.alphabets import PROTEIN
from gpustat.align._hmm.priors import NUCLEOTIDE_PRIOR, PROTEIN_PRIOR, Prior
from gpustat.align._kernels.hmm.tables import DD, DELETE, DM, IM, INSERT, MATCH, MD
from gpustat.align._sequences import matrix
from gpustat.align._sequences.composition import ungapped_lambda
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.rows import ALPHABETS, GAP, alphabet_of

MIN_MODEL_BITS = 45  # A short model keeps more information in each node, so as to reach this.
GAP_OPEN, GAP_EXTEND = 0.02, 0.4  # The probabilities in the model of a single protein.

_MISSING = GAP + 1  # The gaps beyond the ends of a fragment, which are not deletions.
_SOURCES = [MATCH, MATCH, MATCH, INSERT, INSERT, DELETE, DELETE]  # Of the moves from MM to DD.
_DESTINATIONS = [MATCH, INSERT, DELETE, MATCH, INSERT, MATCH, DELETE]
_TOLERANCE = 1e-3  # Of the logarithm of the effective number of sequences.


class Estimate(NamedTuple):
    letters: str
    emissions: Floats
    transitions: Floats
    sequences: int
    effective_sequences: float


def estimate(
    codes: NDArray[np.uint8], alphabet: str | None, is_node: NDArray[np.bool_] | None = None
) -> Estimate:
    """`codes` is by row and column. Unless `is_node` marks the nodes' columns, they are chosen."""
    codes = _with_fragments(codes)
    counts = _tally(codes, np.ones(len(codes)))
    letters = ALPHABETS[alphabet_of(counts.sum(axis=0), alphabet)]
    meanings = alphabets.stands_for(letters)
    is_used = _filled_share(counts) > 0.5 if is_node is None else is_node
    weights = _weights(codes, counts, meanings, is_used)
    if is_node is None:
        is_node = _filled_share(_tally(codes, weights)) > 0.5 - 1e-9
    if not is_node.any():
        raise InputError("no column of the alignment has letters in half of its rows")

    nodes = np.count_nonzero(is_node)
    emitted, moves = np.zeros((nodes + 2, GAP)), np.zeros((nodes + 1, 3, 3))
    _count_paths(codes, 2 * is_node.cumsum() + ~is_node, weights, emitted, moves)
    emitted = emitted[1:-1, : len(LETTERS)] @ alphabets.shares(letters, True).T
    moves = moves[:, _SOURCES, _DESTINATIONS]

    if letters == PROTEIN and len(codes) == 1:
        moves[:] = 1 - 2 * GAP_OPEN, GAP_OPEN, GAP_OPEN, *(1 - GAP_EXTEND, GAP_EXTEND) * 2
        return Estimate(letters, _substitutions(emitted), _normalised(moves), 1, 1.0)
    prior = PROTEIN_PRIOR if letters == PROTEIN else NUCLEOTIDE_PRIOR
    scale = _entropy_scale(emitted, prior, alphabets.background(letters))
    transitions = _normalised(scale * moves + prior.transitions)
    emissions = prior.emissions(scale * emitted)
    return Estimate(letters, emissions, transitions, len(codes), scale * len(codes))


def _with_fragments(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The rows that have letters. One that fills at most half of the columns is a fragment."""
    codes = np.where(codes == LETTERS.index("*"), np.uint8(GAP), codes)  # A stop is no residue.
    sizes = np.count_nonzero(codes != GAP, axis=1)
    codes = codes[sizes > 0]
    if not codes.size:
        raise InputError("the alignment has no letters")
    is_whole = (sizes[sizes > 0] > codes.shape[1] / 2)[:, None]
    for from_end in codes, codes[:, ::-1]:
        from_end += ~is_whole & (np.arange(codes.shape[1]) < (from_end < GAP).argmax(1)[:, None])
    return codes


def _tally(codes: NDArray[np.uint8], weights: Floats) -> Floats:
    """The weight of each code in each column."""
    _add_rows(codes, weights, counts := np.zeros((codes.shape[1], _MISSING + 1)))
    return counts


def _filled_share(counts: Floats) -> Floats:
    """The letters of each column, as a share of its letters and gaps."""
    shares: Floats = counts[:, :GAP].sum(axis=1) / counts[:, :_MISSING].sum(axis=1).clip(1e-300)
    return shares


def _weights(
    codes: NDArray[np.uint8], counts: Floats, meanings: Floats, is_used: NDArray[np.bool_]
) -> Floats:
    """A column's weight is split among its plain letters, and then among their rows (Henikoff and
    Henikoff 1994). A row gets the mean of its shares, and the weights average 1."""
    plain = np.zeros((len(meanings), counts.shape[1]))
    plain[:, : len(LETTERS)] = meanings * (meanings.sum(axis=0) == 1)
    counts = counts @ plain.T * (is_used | ~is_used.any())[:, None]
    shares = (counts > 0) / np.maximum(counts * (counts > 0).sum(axis=1, keepdims=True), 1)
    _mean_shares(codes, shares @ plain, weights := np.empty(len(codes)))
    return weights / weights.mean() if weights.any() else weights + 1


def _entropy_scale(counts: Floats, prior: Prior, background: Floats) -> float:
    """The factor, of at most 1, at which the counts leave the match states the wanted relative
    entropy (Johnson 2006). A model that keeps all its information finds few remote relatives."""
    nodes = len(counts)
    wanted = max(prior.bits, (MIN_MODEL_BITS + np.log2(nodes * (nodes + 1) / 2)) / nodes)

    def excess(log_scale: float) -> float:
        emissions = prior.emissions(np.exp(log_scale) * counts)
        return float((emissions * np.log2(emissions / background)).sum() / nodes - wanted)

    if excess(0) <= 0:
        return 1.0
    from scipy.optimize import brentq

    # The lower end leaves a hundredth of a sequence, and so almost no information.
    return float(np.exp(brentq(excess, -np.log(100 * counts.max()), 0, xtol=_TOLERANCE)))


def _substitutions(counts: Floats) -> Floats:
    """The letters that BLOSUM62 implies in place of those of a single protein."""
    blosum, background = matrix.named("BLOSUM62"), alphabets.background(PROTEIN)
    indices = [blosum.letters.index(letter) for letter in PROTEIN]
    scores, chance = blosum.scores[np.ix_(indices, indices)], np.outer(background, background)
    pairs = chance * np.exp(ungapped_lambda(scores, chance) * scores)
    emissions: Floats = np.where(counts.any(axis=1, keepdims=True), counts, 1) @ pairs
    return emissions / emissions.sum(axis=1, keepdims=True)


def _normalised(moves: Floats) -> Floats:
    """The first node has no deletion before it, and the last has none after it."""
    moves[-1, MD] = moves[0, DD] = moves[-1, DD] = 0
    groups = np.split(moves, [IM, DM], axis=1)
    return np.hstack([group / group.sum(axis=1, keepdims=True) for group in groups])


@kernel
def _add_rows(codes: NDArray[np.uint8], weights: Floats, counts: Floats) -> None:
    for row in range(len(codes)):
        for column in range(len(counts)):
            counts[column, codes[row, column]] += weights[row]


@kernel
def _mean_shares(codes: NDArray[np.uint8], shares: Floats, means: Floats) -> None:
    for row in range(len(codes)):
        total, count = 0.0, 0
        for column in range(len(shares)):
            share = shares[column, codes[row, column]]
            total, count = total + share, count + (share > 0)
        means[row] = total / max(count, 1)


@kernel
def _count_paths(
    codes: NDArray[np.uint8], places: Integers, weights: Floats, emitted: Floats, moves: Floats
) -> None:
    """Add each row's matches by node and code, and its moves by node and both states.

    A column's place is twice the number of its node, or one more for the insertions that follow.
    """
    path, letters = np.empty(len(places) + 1, np.int64), np.empty(len(places) + 1, np.int64)
    for row in range(len(codes)):
        first = stop = 0
        for column in range(len(places)):
            path[stop], letters[stop] = places[column], codes[row, column]
            stop += codes[row, column] < GAP
        path[stop], letters[stop] = 2 * len(moves), 0  # The end counts as one more node.
        # A fragment's path runs from its first match to its last.
        has_start, has_end = codes[row, 0] != _MISSING, codes[row, len(places) - 1] != _MISSING
        while not has_start and path[first] % 2:
            first += 1
        while not has_end and stop > first and path[stop - 1] % 2:
            stop -= 1
        node, state, weight = 0, MATCH, weights[row] * has_start
        for step in range(first, stop + has_end):
            place = path[step]
            # The model has no move between an insertion and a deletion, so they make a match.
            if place % 2 and place // 2 > node:
                place -= 1
            elif place % 2 and path[step + 1] > place + 1:
                place += 1
            while node < (place - 1) // 2:
                moves[node, state, DELETE] += weight
                node, state = node + 1, DELETE
            moves[node, state, INSERT if place % 2 else MATCH] += weight
            node, state, weight = place // 2, INSERT if place % 2 else MATCH, weights[row]
            emitted[node, letters[step]] += weight * (state == MATCH)
