"""Counter-based random streams: Philox4x32-10 (Salmon et al. 2011), a replicate to a lane.

Draw j of a replicate is word j % 4 of the block with the counter (j // 4, replicate, attempt,
stream), so it does not depend on who computes it, or when. kernels/common/philox.cuh is the twin.
"""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import any_lane, select, view, vmin
from gpustat._errors import InputError

MAX_REPLICATES = 2**32 - 1

_LOW = 0xFFFFFFFF
_MULTIPLIER_0, _MULTIPLIER_1 = 0xD2511F53, 0xCD9E8D57
_KEY_STEP_0, _KEY_STEP_1 = 0x9E3779B9, 0xBB67AE85


def seed_and_key(rng: Any) -> tuple[int, int]:
    """An integer that repeats the run when passed as `rng`, and the Philox key that it gives."""
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(f"rng must be a seed or a NumPy Generator: {error}") from None
    seed = int(rng if isinstance(rng, int | np.integer) else generator.integers(2**63))
    return seed, int(np.random.default_rng(seed).integers(2**63))


@inline
def _round(words: Any, key: int, number: int) -> Any:
    """Each word is the low half of a uint64 lane; the masks make LLVM pick a 32x32 multiply."""
    k0, k1 = (key & _LOW) + number * _KEY_STEP_0, (key >> 32 & _LOW) + number * _KEY_STEP_1
    p0, p1 = (words[0] & _LOW) * _MULTIPLIER_0, (words[2] & _LOW) * _MULTIPLIER_1
    return p1 >> 32 ^ (words[1] ^ k0), p1, p0 >> 32 ^ (words[3] ^ k1), p0


@inline
def philox(c0: Any, c1: Any, c2: Any, c3: Any, key: int) -> tuple[Any, Any, Any, Any]:
    words = c0, c1, c2, c3
    for number in range(10):
        words = _round(words, key, number)
    return words[0] & _LOW, words[1] & _LOW, words[2] & _LOW, words[3] & _LOW


@inline
def _five_rounds(words: Any, key: int, first: int) -> Any:
    words = _round(_round(_round(words, key, first), key, first + 1), key, first + 2)
    return _round(_round(words, key, first + 3), key, first + 4)


@inline
def unrolled_philox(c0: Any, c1: Any, c2: Any, c3: Any, key: int) -> Any:
    """`philox` for a hot loop, whose lanes keep rubbish in their high halves.

    It takes longer to compile, but the keys and the parts of the first rounds that do not change
    then leave the loop, which saves a quarter of the time.
    """
    return _five_rounds(_five_rounds((c0, c1, c2, c3), key, 0), key, 5)


@inline
def _redraw(word: Any, fresh: Any, bound: int) -> tuple[Any, bool]:
    threshold = (1 << 32) % bound
    word = select(word * bound & _LOW < threshold, fresh, word)
    return word, any_lane(word * bound & _LOW < threshold)


@inline
def fair_words(bounds: Any, block: int, replicate: Any, stream: int, key: int) -> Any:
    """A block's four words, such that word i times bounds[i] has an exactly uniform high half.

    Lemire's (2019) method: a rejected word is replaced by the same word of the next attempt.
    """
    zero = replicate & 0
    n0, n1, n2, n3 = bounds[0] & _LOW, bounds[1] & _LOW, bounds[2] & _LOW, bounds[3] & _LOW
    w0, w1, w2, w3 = philox(zero + block, replicate, zero, zero + stream, key)
    lowest = vmin(
        vmin(view(w0 * n0, np.uint32), view(w1 * n1, np.uint32)),
        vmin(view(w2 * n2, np.uint32), view(w3 * n3, np.uint32)),
    )
    attempt, largest = 0, max(n0, n1, n2, n3)
    doubtful = any_lane(view(view(lowest, np.uint64) & _LOW, np.int64) < largest)
    while doubtful:
        attempt += 1
        f0, f1, f2, f3 = philox(zero + block, replicate, zero + attempt, zero + stream, key)
        (w0, again0), (w1, again1) = _redraw(w0, f0, n0), _redraw(w1, f1, n1)
        (w2, again2), (w3, again3) = _redraw(w2, f2, n2), _redraw(w3, f3, n3)
        doubtful = again0 or again1 or again2 or again3
    return w0, w1, w2, w3


@inline
def next_draw(word: Any, bound: int) -> tuple[Any, Any]:
    """A draw below `bound`, and the rest of the word.

    A word that is fair for bound^k gives k draws, the digits of one number below that.
    """
    product = (word & _LOW) * (bound & _LOW)
    return product >> 32, product


@inline
def below(bound: int, shrink: int, block: int, replicate: Any, stream: int, key: int) -> Any:
    """Draws 4 * block + i, for i from 0 to 3, each exactly uniform below bound - i * shrink."""
    n1, n2, n3 = max(bound - shrink, 1), max(bound - 2 * shrink, 1), max(bound - 3 * shrink, 1)
    w0, w1, w2, w3 = fair_words((bound, n1, n2, n3), block, replicate, stream, key)
    return next_draw(w0, bound)[0], next_draw(w1, n1)[0], next_draw(w2, n2)[0], next_draw(w3, n3)[0]
