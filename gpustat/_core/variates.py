"""Single draws from the random streams, for kernels. kernels/common/variates.cuh is the twin.

A `source` is one block of one replicate's stream. Each draw from it takes the next attempt, so a
rejection uses up nothing that another block would need.
"""

import math

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline
from gpustat._core.streams import philox


@inline
def source_of(block: int, replicate: int, stream: int, key: int) -> Integers:
    source = np.empty(5, np.int64)
    source[0], source[1], source[2], source[3], source[4] = block, replicate, 0, stream, key
    return source


@inline
def open_uniform(high: int, low: int) -> float:
    """The middle of one of 2^52 equal parts of (0, 1), from two words."""
    return ((high << 20 | low >> 12) + 0.5) * 2.0**-52


@inline
def _uniform_pair(source: Integers) -> tuple[float, float]:
    w0, w1, w2, w3 = philox(source[0], source[1], source[2], source[3], source[4])
    source[2] += 1
    return open_uniform(w0, w1), open_uniform(w2, w3)


@inline
def uniform(source: Integers) -> float:
    return float(_uniform_pair(source)[0])


@inline
def normal(source: Integers) -> float:
    """By Box and Muller's (1958) method."""
    radial, angular = _uniform_pair(source)
    return math.sqrt(-2 * math.log(radial)) * math.cos(math.pi * (2 * angular - 1))


@inline
def gamma(source: Integers, shape: float) -> float:
    """With a scale of 1 and any positive shape, by Marsaglia and Tsang's (2000) method."""
    centre = (shape + 1 if shape < 1 else shape) - 1 / 3
    while True:
        z = normal(source)
        root = 1 + z / math.sqrt(9 * centre)
        cube = root * root * root
        level, boost = _uniform_pair(source)
        if root > 0 and math.log(level) < z * z / 2 + centre * (1 - cube + math.log(cube)):
            return float(centre * cube * (math.exp(math.log(boost) / shape) if shape < 1 else 1.0))


@inline
def _upper_tail(z: float) -> float:
    return 0.5 * math.erfc(z * math.sqrt(0.5))


@inline
def normal_between(low: float, high: float, share: float) -> float:
    """The truncated normal draw that has this uniform `share` above it, from the nearer tail.

    The normal quantile is Abramowitz and Stegun's 26.2.23, refined by a step of Halley's method.
    """
    sign = 1.0 if low > -high else -1.0
    near, far = (low, high) if sign > 0 else (-high, -low)
    beyond = _upper_tail(far)
    above = beyond + (share if sign > 0 else 1 - share) * (_upper_tail(near) - beyond)
    tail = max(min(above, 1 - above), 1e-300)
    t = math.sqrt(-2 * math.log(tail))
    z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )
    newton = (_upper_tail(z) - tail) * math.sqrt(2 * math.pi) * math.exp(z * z / 2)
    z += newton / (1 - z * newton / 2)
    return float(sign * min(max(z if above < 0.5 else -z, near), far))
