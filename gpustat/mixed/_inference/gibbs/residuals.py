"""Records come in patterns: a residual class, and the traits that are observed.

Effects are drawn given the observed traits alone. The missing residuals are then needed only as
sums of squares, which are drawn for a whole pattern at once.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from gpustat._backend.arrays import Integers
from gpustat.mixed._equations.equations import Equations


class Patterns:
    """`codes` holds each record's pattern. Those of one class have consecutive numbers.

    Args:
        categories: Of a threshold trait's records. Each is then a pattern.

    Attributes:
        counts, classes, observed: Each pattern's number of records, class, and mask of traits.
        blocks: For each class, a label for each trait. Traits that no records link have different
            labels, and stay independent.
    """

    def __init__(self, equations: Equations, categories: Integers | None) -> None:
        observed, classes = equations.records.observed, np.zeros(len(equations.records), np.int64)
        for number, residual in enumerate(equations.classes):
            classes[residual.members] = number
        codes = classes if categories is None else categories
        for seen in observed.T:
            _, firsts, codes = np.unique(2 * codes + seen, return_index=True, return_inverse=True)
        self.codes, self.counts = codes, np.bincount(codes)
        self.classes, self.observed = classes[firsts], observed[firsts]
        of_classes = (self.observed[self.classes == c] for c in range(len(equations.classes)))
        self.blocks = [connected_components(seen.T @ seen)[1] for seen in of_classes]
