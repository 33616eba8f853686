"""A pair HMM's posteriors by listing every alignment."""

from itertools import combinations, pairwise

import numpy as np


def posteriors(odds, gaps, overhangs, unaligned):
    """`odds` is by letter of the first sequence and of the second. An alignment is its matches.

    Between two matches, only one of the sequences may have a gap.
    """
    height, width = odds.shape

    def gap(k):
        return sum(opening * extension ** (k - 1) for opening, extension in gaps) if k else 1

    sums, total = np.zeros(odds.shape), unaligned
    for size in range(1, min(height, width) + 1):
        for rows in combinations(range(height), size):
            for columns in combinations(range(width), size):
                ends = [rows[0], columns[0], height - 1 - rows[-1], width - 1 - columns[-1]]
                weight = odds[rows, columns].prod() * overhangs[ends].prod()
                for (i, j), (next_i, next_j) in pairwise(zip(rows, columns, strict=True)):
                    skipped = next_i - i - 1, next_j - j - 1
                    weight *= 0 if all(skipped) else gap(sum(skipped))
                sums[rows, columns] += weight
                total += weight
    return sums / total
