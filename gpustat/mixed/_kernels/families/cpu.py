"""The records' log-likelihoods and their derivatives by the linear predictor, on the CPU."""

import math

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat.mixed._kernels.families.arguments import (
    CLOGLOG,
    FULL_MOVE,
    LOGIT,
    MAX_EXPONENT,
    MIN_WEIGHT,
    PROBIT,
    Change,
    Counts,
)

FEW_RECORDS = 50_000  # Threads would cost these more than they save.
_Derivatives = tuple[float, float, float, float]


def advance(
    counts: Counts, projected: Floats | None, eta: Floats, weights: Floats, response: Floats
) -> Change:
    changes = [(0.0, 0.0)]

    def work(chunk: Chunk, *parts: Floats) -> None:
        changes.append(_advance(Counts(counts.link, *parts[:3]), *parts[3:]))

    projected = np.empty(0) if projected is None else projected
    if len(eta) <= FEW_RECORDS:
        return Change(*_advance(counts, projected, eta, weights, response))
    inputs, outputs = (*counts[1:], projected), (eta, weights, response)
    batch.run(work, len(eta), CPU, cost=30, label=None, inputs=inputs, outputs=outputs)
    return Change(*np.max(changes, axis=0))


def derivatives(counts: Counts, eta: Floats) -> Floats:
    """Four rows like eta, (..., records): l, its derivative, the weight -l'', and the weight's."""
    values = np.empty((4, eta.size))
    _fill_derivatives(counts, eta.ravel(), values)
    return values.reshape(4, *eta.shape)


@kernel
def _advance(
    counts: Counts, projected: Floats, eta: Floats, weights: Floats, response: Floats
) -> tuple[float, float]:
    longest = weighted = 0.0
    link, successes, failures, offset = counts
    for i in range(len(eta)):
        if len(projected):
            move = response[i] - projected[i] / weights[i] - eta[i]
            size = abs(move) if move == move else np.inf
            longest = max(longest, size)
            weighted = max(weighted, size * math.sqrt(min(weights[i], 1.0)))
            if size > FULL_MOVE:
                move = math.copysign(max(math.log1p(size), FULL_MOVE), move)
            eta[i] += move
        _, score, weight, _ = of_record(link, successes[i], failures[i], eta[i] + offset[i])
        weights[i] = max(weight, MIN_WEIGHT)
        response[i] = eta[i] + score / weights[i]
    return longest, weighted


@kernel
def _fill_derivatives(counts: Counts, eta: Floats, values: Floats) -> None:
    link, successes, failures, offset = counts
    for start in range(0, len(eta), len(offset)):
        for i in range(len(offset)):
            j = start + i
            values[0, j], values[1, j], values[2, j], values[3, j] = of_record(
                link, successes[i], failures[i], eta[j] + offset[i]
            )


@inline
def of_record(link: int, successes: float, failures: float, eta: float) -> _Derivatives:
    if link == LOGIT:
        odds = math.exp(-abs(eta))
        likelier, total = 1 / (1 + odds), successes + failures
        p, q = (likelier, odds * likelier) if eta > 0 else (odds * likelier, likelier)
        loglik = successes * min(eta, 0.0) - failures * max(eta, 0.0) - total * math.log1p(odds)
        return loglik, successes * q - failures * p, total * p * q, total * p * q * (q - p)
    none = 0.0, 0.0, 0.0, 0.0
    if link == PROBIT:
        a = _log_normal_cdf(eta) if successes else none
        b = _log_normal_cdf(-eta) if failures else none
        b = b[0], -b[1], b[2], -b[3]
    else:
        rate = math.exp(min(max(eta, -MAX_EXPONENT), MAX_EXPONENT))
        a = _log_some_event(rate) if link == CLOGLOG and successes else (eta, 1.0, 0.0, 0.0)
        b = -rate, -rate, rate, rate
    return (
        successes * a[0] + failures * b[0],
        successes * a[1] + failures * b[1],
        successes * a[2] + failures * b[2],
        successes * a[3] + failures * b[3],
    )


@inline
def _log_normal_cdf(x: float) -> _Derivatives:
    log_density = -x * x / 2 - 0.9189385332046728
    if x > -30:
        probability = math.erfc(-x * 0.7071067811865476) / 2
        loglik, ratio = math.log(probability), math.exp(log_density) / probability
    else:  # Laplace's continued fraction, where the probability would underflow.
        ratio = -x - 1 / (x + 2 / (x + 3 / (x + 4 / x)))
        loglik = log_density - math.log(ratio)
    weight = ratio * (x + ratio)
    return loglik, ratio, weight, ratio - weight * (x + 2 * ratio)


@inline
def _log_some_event(rate: float) -> _Derivatives:
    """log(1 - exp(-rate)), by log(rate)."""
    probability = -math.expm1(-rate)
    ratio = rate * math.exp(-rate) / probability
    weight = ratio * (rate + ratio - 1)
    return math.log(probability), ratio, weight, ratio * rate - weight * (rate + 2 * ratio - 1)
