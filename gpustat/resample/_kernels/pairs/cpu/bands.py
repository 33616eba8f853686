"""How threads share the triangle of pairs."""

import math

from gpustat._backend.jit import inline
from gpustat._backend.simd import BYTES

LANES = BYTES // 8
SAMPLES_PER_BAND, MAX_BANDS = 24, 128
GATHER_COST = 0.6  # Nanoseconds to read one entry of a permuted matrix.


def count_bands(samples: int) -> int:
    """It depends on nothing else, so the rounding does not depend on the threads."""
    return min(max(samples // SAMPLES_PER_BAND, 1), MAX_BANDS)


def padded(count: int, multiple: int) -> int:
    return count + -count % multiple


@inline
def band_start(band: int, bands: int, samples: int) -> int:
    """The first row of a band. Each holds about as many pairs as the others."""
    return int(samples * math.sqrt(band / bands))
