"""Steps on whole vectors, the scalars of conjugate gradients, and random probes."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.linking import pointer
from gpustat._backend.programs import Step
from gpustat._backend.simd import fma, iota, load, select, splat, store
from gpustat._core.streams import philox
from gpustat.mixed._kernels.sparse.arguments import WIDTH, Scalar, Use
from gpustat.mixed._kernels.sparse.cpu.rows import NO_FLOATS, given

MIN_ROWS_PER_PART, MAX_PARTIAL_SUMS = 2048, 256
_FIRST_NORM, _GOAL, _NORM, _TRUE_NORM, _ITERATIONS, _FACTOR = map(int, Scalar)
_BEGIN, _STEP, _TURN, _CHECK = map(int, (Use.BEGIN, Use.STEP, Use.TURN, Use.CHECK))


def combine(
    out: Floats, a: Floats | None = None, factors: Floats | None = None, b: Floats | None = None
) -> list[Step]:
    arrays = tuple(given(array, NO_FLOATS).reshape(-1) for array in (out, a, factors, b))
    return [Step(_combine, range(-(-out.size // WIDTH)), arrays, 3)]


def dots(a: Floats, b: Floats, weights: Floats | None = None) -> tuple[list[Step], Floats]:
    """One column is summed as `WIDTH`, which are then further parts. It needs k = 1."""
    _, k, width = a.shape
    rows = a.size // (k * WIDTH)
    parts = max(min(rows // MIN_ROWS_PER_PART, MAX_PARTIAL_SUMS // k**2), 1)
    partials = np.zeros((parts, k, k, WIDTH))
    arguments = a.reshape(-1), b.reshape(-1), given(weights, NO_FLOATS), partials
    step = Step(_dots, range(parts), arguments, 3 * k * k * rows / parts)
    return [step], partials.reshape(-1, k, k, width)


def settle(use: Use, partials: Floats, limits: Floats, state: Floats) -> list[Step]:
    return [Step(_settle, range(state.shape[1]), (int(use), partials, limits, state), 100)]


def draw(out: Floats, roots: Floats, variances: Floats, seed: Integers, stream: int) -> list[Step]:
    return [Step(_draw, range(len(out)), (out, roots, variances, seed, stream), 8 * out.shape[1])]


def spread(out: Floats, roots: Floats, x: Floats) -> list[Step]:
    """Without a seed, the kernel reads x in place of signs."""
    return draw(out, roots, x, np.empty(0, np.int64), 0)


def _combine(
    start: int,
    stop: int,
    out: Floats,
    a: Floats,
    factors: Floats,
    b: Floats,
) -> None:
    zero = splat(0.0, WIDTH)
    first = factors[0] if len(factors) else 0.0
    factor = load(factors, 0, WIDTH) if len(factors) > 1 else zero + first
    end = min(stop * WIDTH, len(out))
    for at in range(start * WIDTH, end - WIDTH + 1, WIDTH):
        total = load(a, at, WIDTH) if len(a) else zero
        store(out, at, fma(factor, load(b, at, WIDTH), total) if len(b) else total)
    for at in range(end - end % WIDTH, end):
        out[at] = (a[at] if len(a) else 0.0) + (first * b[at] if len(b) else 0.0)


def _dots(
    start: int,
    stop: int,
    a: Floats,
    b: Floats,
    weights: Floats,
    partials: Floats,
) -> None:
    parts, k = partials.shape[:2]
    rows = len(a) // (k * WIDTH)
    for number in range(start * k * k, stop * k * k):
        total, part, e, f = splat(0.0, WIDTH), number // (k * k), number // k % k, number % k
        for i in range(part * rows // parts, (part + 1) * rows // parts):
            term = load(a, (i * k + e) * WIDTH, WIDTH)
            term = term * pointer(weights, 0)[i] if len(weights) else term
            total = fma(term, load(b, (i * k + f) * WIDTH, WIDTH), total)
        store(partials, number * WIDTH, total)
    for at in range(rows * k * WIDTH, len(a) if start == 0 else 0):
        partials[0, 0, 0, 0] += a[at] * b[at]


def _settle(
    start: int, stop: int, use: int, partials: Floats, limits: Floats, state: Floats
) -> None:
    for j in range(start, stop):
        total, norm = 0.0, state[_NORM, j]
        for part in range(len(partials)):
            total += partials[part, 0, 0, j]
        if use == _BEGIN:
            state[_FIRST_NORM, j], state[_GOAL, j] = total, limits[0] * total
            state[_NORM, j], state[_ITERATIONS, j], state[_FACTOR, j] = total, 0, total > 0
        elif use == _STEP:
            is_active = norm > state[_GOAL, j] and state[_ITERATIONS, j] < limits[1]
            state[_FACTOR, j] = norm / -total if is_active and total < 0 else 0.0
            state[_ITERATIONS, j] += is_active
        elif use == _CHECK:
            state[_TRUE_NORM, j] = total
        else:
            state[_FACTOR, j] = total / norm if use == _TURN and norm > 0 else 0.0
            state[_NORM, j] = total


def _draw(
    start: int,
    stop: int,
    out: Floats,
    roots: Floats,
    values: Floats,
    seed: Integers,
    stream: int,
) -> None:
    k, zero, block, words = out.shape[1], splat(0.0, WIDTH), -1, (0, 0, 0, 0)
    for i in range(start, stop):
        for e in range(k):
            n = i * k + e
            if len(seed):
                if block != n >> 4:
                    block = n >> 4
                    words = philox(block, seed[1], 0, stream, seed[0])
                bits = splat(np.uint64(words[n >> 2 & 3] >> (n & 3) * 8), WIDTH)
                deviation = zero + np.sqrt(values[i])
                x = select((bits >> iota(WIDTH) & 1) == 1, deviation, zero - deviation)
            else:
                x = zero + values[n]
            for a in range(k):
                at, root = (i * k + a) * WIDTH, load(roots, (a * k + e) * WIDTH, WIDTH)
                store(out, at, fma(root, x, load(out, at, WIDTH) if e else zero))
