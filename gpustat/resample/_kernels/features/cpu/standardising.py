"""Each feature's residuals from the covariates, and its fit: a feature to a lane."""

from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import load, select, splat, sqrt, store, vabs, vmax, vmin
from gpustat.resample._kernels.features.arguments import Regression, Summary
from gpustat.resample._kernels.features.cpu.scores import LANES

_SUMMARY_ROWS = len(Summary._fields)


def standardise(
    values: Floats, columns: Integers | None, regression: Regression, summary: Floats | None
) -> Floats:
    """The residuals at length 1 and perhaps their squares, as (features, powers, samples).

    Args:
        values: (samples, features).
        columns: The features to take, or None for all.
        summary: (features, fields of `Summary`), to be filled if it is given.
    """
    picks = np.arange(values.shape[1]) if columns is None else columns
    features = np.empty((len(picks), regression.powers, len(values)))

    def work(chunk: Chunk, picks: Integers, features: Floats, summary: Floats | None) -> None:
        summary = np.empty((0, _SUMMARY_ROWS)) if summary is None else summary
        _standardise(values, picks, regression, features, summary)

    cost = len(values) * (4.0 + len(regression.design))
    outputs = features, summary
    batch.run(work, len(picks), CPU, cost=cost, label=None, inputs=[picks], outputs=outputs)
    return features


@inline
def _project_out(x: Floats, direction: Floats) -> Any:
    """Remove each lane's part along a unit vector, and return its size."""
    product = splat(0.0, LANES)
    for i in range(len(x)):
        product += load(x, i * LANES, LANES) * direction[i]
    for i in range(len(x)):
        store(x, i * LANES, load(x, i * LANES, LANES) - product * direction[i])
    return product


@inline
def _centre(x: Floats) -> None:
    total = splat(0.0, LANES)
    for i in range(len(x)):
        total += load(x, i * LANES, LANES)
    for i in range(len(x)):
        store(x, i * LANES, load(x, i * LANES, LANES) - total / float(len(x)))


@inline
def _divide(x: Floats, divisor: Any) -> None:
    for i in range(len(x)):
        store(x, i * LANES, load(x, i * LANES, LANES) / divisor)


@kernel
def _standardise(
    values: Floats, columns: Integers, regression: Regression, features: Floats, summary: Floats
) -> None:
    design, weights, effects, centred, powers = regression
    samples, zero = len(values), splat(0.0, LANES)
    x, by_lane = np.zeros((samples, LANES)), np.empty((_SUMMARY_ROWS, LANES))
    for first in range(0, len(columns), LANES):
        lanes = min(LANES, len(columns) - first)
        for i in range(samples):
            for lane in range(lanes):
                x[i, lane] = values[i, columns[first + lane]]
        lowest, highest, missing = zero + np.inf, zero - np.inf, zero
        for i in range(samples):
            value = load(x, i * LANES, LANES)
            lowest, highest = vmin(value, lowest), vmax(value, highest)
            missing = select(value != value, value, missing)
        largest = vmax(vabs(lowest), vabs(highest))
        largest = select((largest == np.inf) & (lowest <= highest), largest, largest + missing)
        if centred:
            _centre(x)
        _divide(x, largest)
        if centred:  # The first mean was rounded to the digits of the values.
            _centre(x)
        for column in range(effects, len(design)):
            _project_out(x, design[column])
        squares = zero
        for i in range(samples):
            squares += load(x, i * LANES, LANES) * load(x, i * LANES, LANES)
        _divide(x, sqrt(squares))
        for lane in range(lanes):
            for i in range(samples):
                features[first + lane, powers - 1, i] = x[i, lane] * x[i, lane]
                features[first + lane, 0, i] = x[i, lane]
        if not len(summary):
            continue

        square_effect = variance = effect = explained = zero
        for i in range(samples):
            square_effect += load(x, i * LANES, LANES) * load(x, i * LANES, LANES) * design[0, i]
        for column in range(effects):
            effect = _project_out(x, design[column])
            explained += effect * effect
        for i in range(samples):
            variance += load(x, i * LANES, LANES) * load(x, i * LANES, LANES) * weights[i]
        spread = sqrt(squares / float(samples)) * largest
        store(by_lane, 0, largest)
        store(by_lane, LANES, select(lowest < highest, spread, zero))
        store(by_lane, 2 * LANES, effect if effects == 1 else sqrt(explained))
        store(by_lane, 3 * LANES, variance)
        store(by_lane, 4 * LANES, square_effect)
        for lane in range(lanes):
            for row in range(_SUMMARY_ROWS):
                summary[first + lane, row] = by_lane[row, lane]
