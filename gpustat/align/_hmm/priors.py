"""The Dirichlet priors of a profile HMM's parameters, with the values that HMMER 3 uses.

The mixture for amino acids is Blocks9 (Sjölander et al. 1996), and their transitions are Graeme
Mitchison's. Those for nucleotides were trained for nhmmer (Wheeler and Eddy 2013).
"""

import math
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import kernel

# A column for each component: its weight, and then its pseudocounts in alphabetical order.
_BLOCKS9 = """
0.178091 0.056591 0.096019 0.078123 0.083498 0.090412 0.114468 0.068213 0.234585
0.270671 0.021465 0.561459 0.070143 0.041103 0.115607 0.093461 0.452171 0.005193
0.039848 0.010300 0.045448 0.011140 0.014794 0.037381 0.004737 0.114613 0.004039
0.017576 0.011741 0.438366 0.019479 0.005610 0.012414 0.387252 0.062460 0.006722
0.016415 0.010883 0.764167 0.094657 0.010216 0.018179 0.347841 0.115702 0.006121
0.014268 0.385651 0.087364 0.013162 0.153602 0.051778 0.010822 0.284246 0.003468
0.131916 0.016416 0.259114 0.048038 0.007797 0.017255 0.105877 0.140204 0.016931
0.012391 0.076196 0.214940 0.077000 0.007175 0.004911 0.049776 0.100358 0.003647
0.022599 0.035329 0.145928 0.032939 0.299635 0.796882 0.014963 0.550230 0.002184
0.020358 0.013921 0.762204 0.576639 0.010849 0.017074 0.094276 0.143995 0.005019
0.030727 0.093517 0.247320 0.072293 0.999446 0.285858 0.027761 0.700649 0.005990
0.015315 0.022034 0.118662 0.028240 0.210189 0.075811 0.010040 0.276580 0.001473
0.048298 0.028593 0.441564 0.080372 0.006127 0.014548 0.187869 0.118569 0.004158
0.053803 0.013086 0.174822 0.037661 0.013021 0.015092 0.050018 0.097470 0.009055
0.020662 0.023011 0.530840 0.185037 0.019798 0.011382 0.110039 0.126673 0.003630
0.023612 0.018866 0.465529 0.506783 0.014509 0.012696 0.038668 0.143634 0.006583
0.216147 0.029156 0.583402 0.073732 0.012049 0.027535 0.119471 0.278983 0.003172
0.147226 0.018153 0.445586 0.071587 0.035799 0.088333 0.065802 0.358482 0.003690
0.065438 0.036100 0.227050 0.042532 0.180085 0.944340 0.025430 0.661750 0.002967
0.003758 0.071770 0.029510 0.011254 0.012744 0.004373 0.003215 0.061533 0.002772
0.009621 0.419641 0.121090 0.028723 0.026466 0.016741 0.018742 0.199373 0.002686
"""
_BASES = """
0.24 0.26 0.08 0.42
0.16 0.09 1.29 1.74
0.45 0.03 0.40 1.49
0.12 0.09 6.58 1.57
0.39 0.04 0.51 1.95
"""


class Prior(NamedTuple):
    mixture: Floats  # Of the emissions, laid out as in the tables above.
    transitions: tuple[float, ...]  # Pseudocounts from MM to DD.
    bits: float  # The relative entropy that a match state should keep, on average.

    def emissions(self, counts: Floats) -> Floats:
        """The posterior mean for each row of counts."""
        weights, pseudocounts = self.mixture[0], self.mixture[1:]
        evidence = np.zeros((len(counts), len(weights)))
        _add_evidence(counts, pseudocounts, pseudocounts.sum(axis=0), evidence)
        posterior = weights * np.exp(evidence - evidence.max(axis=1, keepdims=True))
        shares = posterior / (counts.sum(axis=1)[:, None] + pseudocounts.sum(axis=0))
        means: Floats = shares @ pseudocounts.T + shares.sum(axis=1)[:, None] * counts
        return means / posterior.sum(axis=1, keepdims=True)


@kernel
def _add_evidence(counts: Floats, pseudocounts: Floats, totals: Floats, evidence: Floats) -> None:
    """The log-probability of each row of counts under each component, up to a row's constant."""
    for component in range(len(totals)):
        for letter in range(len(pseudocounts)):
            pseudocount = pseudocounts[letter, component]
            unseen = math.lgamma(pseudocount)
            for row in range(len(counts)):
                if counts[row, letter]:
                    seen = math.lgamma(counts[row, letter] + pseudocount)
                    evidence[row, component] += seen - unseen
        for row in range(len(counts)):
            total = totals[component]
            for letter in range(len(pseudocounts)):
                total += counts[row, letter]
            evidence[row, component] += math.lgamma(totals[component]) - math.lgamma(total)


PROTEIN_PRIOR = Prior(
    np.loadtxt(_BLOCKS9.split("\n")), (0.7939, 0.0278, 0.0135, 0.1551, 0.1331, 0.9002, 0.563), 0.59
)
NUCLEOTIDE_PRIOR = Prior(np.loadtxt(_BASES.split("\n")), (2, 0.1, 0.1, 0.12, 0.4, 0.5, 1), 0.62)
