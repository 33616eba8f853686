"""The statistics of a model's scores, from random sequences (Eddy 2008)."""

import numpy as np
from scipy.special import logsumexp, rel_entr

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.align._hmm.model import HMMStatistics, ProfileHMM
from gpustat.align._hmm.stages import Stages, null_nats
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.packed import Sequences

SEQUENCES, LENGTH, TAIL = 1000, 200, 0.04
EDGE_CORRECTION = 1.44  # Short models of little information have a slope above log 2.


def calibrate(model: ProfileHMM) -> HMMStatistics:
    """The sequences are always the same and are scored on the CPU, so E-values repeat."""
    background = model._background()
    letters = np.array([LETTERS.index(letter) for letter in model.letters])
    codes = np.random.default_rng(0).choice(
        letters, SEQUENCES * LENGTH, p=background / background.sum()
    )
    targets = Sequences._of_codes(codes, np.full(SEQUENCES, LENGTH), LETTERS, None)
    stages = Stages(model._profile(), targets, CPU)
    numbers, filtered = stages.run_filters(np.inf, np.inf, np.inf, corrects_bias=False)
    viterbi, forward = (
        (stages.score(numbers, is_viterbi) - null_nats(targets.lengths)) / np.log(2)
        for is_viterbi in (True, False)
    )
    information = rel_entr(model.emissions, background).sum() / np.log(2)
    slope = float(np.log(2) + EDGE_CORRECTION / max(information, 1))

    def gumbel(bits: Floats) -> tuple[float, float]:
        """The maximum-likelihood location, given the slope."""
        bits = bits[bits > -np.inf]
        return float(np.log(len(bits)) - logsumexp(-slope * bits)) / slope, slope

    tail_start = float(np.quantile(forward, 1 - TAIL, method="higher") + np.log(TAIL) / slope)
    return HMMStatistics(gumbel(filtered[:, 2] / np.log(2)), gumbel(viterbi), (tail_start, slope))
