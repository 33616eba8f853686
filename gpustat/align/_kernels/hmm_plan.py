"""What the kernels need to know of a profile HMM and its targets.

They work in odds against the background. For a target of L letters, the states before, between and
after the hits stay with probability L / (L + 3). Dividing every letter by that leaves two running
totals: `outside`, from which a hit can begin, and `with_hit`, the part that follows a hit.
"""

from typing import NamedTuple

from gpustat._backend.arrays import Floats
from gpustat.align._sequences.packed import Sequences

MM, MI, MD, IM, II, DM, DD, ENTRY = range(8)  # kernels/align/hmm.cu has them too.
RESCALE = 2.0**256  # Odds above this are divided by it.


class HmmPlan(NamedTuple):
    targets: Sequences
    emissions: Floats  # By node, then target code.
    moves: Floats  # By node: the probabilities of the moves from it, and of entering at it.
    is_viterbi: bool  # Viterbi keeps the best path, where Forward adds them up.
