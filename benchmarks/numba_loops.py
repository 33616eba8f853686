"""The bootstrap as an expert would write it in Numba: the peer of `test_resample.py`.

The generator is xoshiro256+ (Blackman and Vigna), whose state stays in registers. Each of its
words gives two draws, by a multiplication and with no rejection. No resample is stored, sums have
independent accumulators, and the median comes from counts of the sorted data. Sizes must be even.
"""

import numba
import numpy as np

tuned = numba.njit(fastmath=True, error_model="numpy")
SEED = tuple(np.random.SeedSequence(1).generate_state(4, np.uint64))


@numba.njit(inline="always")
def two_draws(state, size):
    a, b, c, d = state
    word, shifted = a + d, b << np.uint64(17)
    c, d = c ^ a, d ^ b
    state = a ^ d, b ^ c, c ^ shifted, d << np.uint64(45) | d >> np.uint64(19)
    half, low = np.uint64(32), np.uint64(0xFFFFFFFF)
    return state, (word >> half) * size >> half, (word & low) * size >> half


@tuned
def means(x, count):
    state, size, replicates = SEED, np.uint64(len(x)), np.empty(count)
    for replicate in range(count):
        first = second = 0.0
        for _ in range(len(x) // 2):
            state, i, j = two_draws(state, size)
            first += x[i]
            second += x[j]
        replicates[replicate] = (first + second) / len(x)
    return replicates


@tuned
def medians(x, count):
    state, size, replicates = SEED, np.uint64(len(x)), np.empty(count)
    ordered, counts = np.sort(x), np.empty(len(x), np.int32)
    for replicate in range(count):
        counts[:] = 0
        for _ in range(len(x) // 2):
            state, i, j = two_draws(state, size)
            counts[i] += 1
            counts[j] += 1
        rank, seen = np.uint64(0), counts[0]
        while seen < len(x) // 2:
            rank += np.uint64(1)
            seen += counts[rank]
        low = ordered[rank]
        while seen <= len(x) // 2:
            rank += np.uint64(1)
            seen += counts[rank]
        replicates[replicate] = (low + ordered[rank]) / 2
    return replicates


@tuned
def correlations(x, y, count):
    state, size, replicates = SEED, np.uint64(len(x)), np.empty(count)
    x, y, n = x - x.mean(), y - y.mean(), len(x)
    for replicate in range(count):
        sx = sy = sxx = syy = sxy = 0.0
        for _ in range(n // 2):
            state, i, j = two_draws(state, size)
            sx += x[i] + x[j]
            sy += y[i] + y[j]
            sxx += x[i] * x[i] + x[j] * x[j]
            syy += y[i] * y[i] + y[j] * y[j]
            sxy += x[i] * y[i] + x[j] * y[j]
        spread = np.sqrt((sxx - sx * sx / n) * (syy - sy * sy / n))
        replicates[replicate] = (sxy - sx * sy / n) / spread
    return replicates


LOOPS = {"mean": means, "median": medians, "pearson": correlations}
