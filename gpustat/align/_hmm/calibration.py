"""The statistics of a model's scores, from random sequences (Eddy 2008)."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.align._hmm import alphabets
from gpustat.align._hmm.stages import Stages, null_nats
from gpustat.align._kernels.hmm.tables import Profile
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.packed import Sequences

# A filter's slope is known, so it needs fewer sequences than the tail of Forward does.
FILTER_SEQUENCES, FILTER_LENGTH = 100, 200
FORWARD_SEQUENCES, FORWARD_LENGTH, TAIL = 400, 100, 0.04
EDGE_CORRECTION = 1.44  # Short models of little information have a slope above log 2.
# The fit overstates the tail of a model that is longer than the sequences. In random proteins of
# usual lengths, models of 260 to 1,140 nodes get about 0.8 chance hits for each that their E-values
# promise. This many bits for each doubling of the nodes bring that to about 1. Models of
# nucleotides need no correction.
LONG_MODEL_CORRECTION = 0.1
_SCALE_STEPS = 8


def calibrate(letters: str, emissions: Floats, profile: Profile) -> list[tuple[float, float]]:
    """The location and slope for MSV, Viterbi and Forward.

    The sequences are always the same and are scored on the CPU, so E-values repeat.
    """
    odds = np.where(emissions > 0, emissions / alphabets.background(letters), 1)
    slope = float(np.log(2) + EDGE_CORRECTION / max((emissions * np.log2(odds)).sum(), 1))
    stages = Stages(profile, _random(letters, FILTER_SEQUENCES, FILTER_LENGTH), CPU)
    msv, viterbi = (
        _location(_bits(stages.run_filters(limit, np.inf, np.inf, False)[1][:, 2]), slope)
        for limit in (np.inf, -np.inf)  # The first stops every target at MSV, and the second none.
    )
    targets = _random(letters, FORWARD_SEQUENCES, FORWARD_LENGTH)
    stages, never = Stages(profile, targets, CPU), np.full(len(targets), np.inf)
    nats = stages.decode(stages.tasks(targets._numbers()), never)[0] - null_nats(targets.lengths)
    forward = _upper_quantile(_bits(nats)) + float(np.log(TAIL)) / slope
    if letters == alphabets.PROTEIN and len(emissions) > FORWARD_LENGTH:
        forward -= LONG_MODEL_CORRECTION * float(np.log2(len(emissions) / FORWARD_LENGTH))
    return [(msv, slope), (viterbi, slope), (forward, slope)]


@cache
def _random(letters: str, count: int, length: int) -> Sequences:
    background, codes = alphabets.background(letters), [LETTERS.index(x) for x in letters]
    drawn = np.random.default_rng(0).choice(codes, count * length, p=background / background.sum())
    return Sequences._of_codes(drawn, np.full(count, length), LETTERS, None)


def _bits(nats: NDArray[np.floating]) -> Floats:
    bits: Floats = nats[np.isfinite(nats)].astype(float) / np.log(2)
    return bits


def _location(bits: Floats, slope: float) -> float:
    """The maximum-likelihood location of a Gumbel distribution with this slope."""
    return float(np.log(len(bits)) - np.logaddexp.reduce(-slope * bits)) / slope


def _upper_quantile(bits: Floats) -> float:
    """Where the `TAIL` starts in the Gumbel distribution of the highest likelihood."""
    excess, scale = bits - bits.min(), bits.std() + 1e-9
    for _ in range(_SCALE_STEPS):  # Half steps towards the root of the likelihood equation.
        scale = (scale + excess.mean() - np.average(excess, weights=np.exp(-excess / scale))) / 2
    return float(_location(bits, 1 / scale) - scale * np.log(-np.log1p(-TAIL)))
