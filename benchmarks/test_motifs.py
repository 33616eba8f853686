"""The motif sampler beside a plain compiled one. Neither Debian nor conda-forge packages MEME."""

from functools import partial

import numba
import numpy as np
import pytest

from gpustat import align
from gpustat.bench._suites.motifs import WIDTH, planted

CHAINS, SWEEPS = 32, 23


@numba.njit(fastmath=True, error_model="numpy")
def plain_sampler(codes, size, seed):
    """Lawrence and others' sampler, one chain after another, without phase shifts.

    `codes` is by sequence, strand and position. It returns the starts of the best chain.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba's own generator)
    count, strands, length = codes.shape
    windows, best = length - WIDTH + 1, -np.inf
    sums, chosen = np.empty(strands * windows), np.full(count, -1)
    for _ in range(CHAINS):
        sites, counts = np.full(count, -1), np.ones((WIDTH, size))
        for step in range(SWEEPS * count):
            k = step % count
            for column in range(WIDTH if sites[k] >= 0 else 0):
                counts[column, codes[k, sites[k] // windows, sites[k] % windows + column]] -= 1
            total = 0.0
            for strand in range(strands):
                letters = codes[k, strand]
                for start in range(windows):
                    product = 1.0
                    for column in range(WIDTH):
                        product *= counts[column, letters[np.uintp(start + column)]]
                    sums[strand * windows + start] = total = total + product
            sites[k] = np.searchsorted(sums, np.random.random() * total)  # noqa: NPY002
            for column in range(WIDTH):
                counts[column, codes[k, sites[k] // windows, sites[k] % windows + column]] += 1
        score = (counts * np.log(counts)).sum()
        if score > best:
            best, chosen = score, sites
    return np.where(chosen < windows, chosen, 2 * windows - 1 - chosen)


@pytest.mark.parametrize(
    ("kind", "letters", "count", "length"),
    [
        ("DNA", "ACGT", 40, 300),
        ("DNA", "ACGT", 500, 500),
        ("protein", "ACDEFGHIKLMNPQRSTVWY", 100, 300),
    ],
)
def test_motif(race, kind, letters, count, length):
    texts, starts = planted(count, length, letters)
    codes = np.array([[letters.index(letter) for letter in text] for text in texts], np.uint8)
    codes = np.stack([codes, 3 - codes[:, ::-1]] if kind == "DNA" else [codes], axis=1)
    ours = partial(align.motif, texts, WIDTH, n_resamples=0, rng=1)
    peer = partial(plain_sampler, codes, len(letters), 1)
    assert (ours().starts == starts).mean() >= 0.85
    assert (abs(peer() - starts) < WIDTH / 2).mean() >= 0.8
    title = f"Motif of {WIDTH} in {count} {kind} sequences of {length}, {CHAINS} chains"
    race(title, ours, "a plain Numba sampler", peer, 2, simd_bound=False, peer_runs=2)
