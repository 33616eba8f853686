"""Draws from a nonlinear model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, use
from gpustat._backend.prediction import Effort
from gpustat._backend.trace import SWEEP_LANES
from gpustat._core.checks import real_array
from gpustat._core.streams import seed_and_key
from gpustat._errors import InputError, warn
from gpustat.kalman._kernels.particles.twins import KERNELS
from gpustat.kalman._models.nonlinear.data import Values, values_for
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._particles.functions import compose
from gpustat.kalman._results.draws import Simulation


def simulate_nonlinear(
    model: Nonlinear, count: int, steps: int, seed: int, device: str | None
) -> Simulation:
    size, key = 8 * count * steps * (model.states + model.observed), seed_and_key(seed)[1]
    CPU.require(size, "the output", "simulate fewer series at a time")
    values = values_for(model, count, range(steps))
    functions, constants = compose(model, values, simulates=True)
    states, y = (np.empty((count, steps, width)) for width in (model.states, model.observed))
    cost = 4 * steps * functions.cost
    with use(device, effort=Effort(count * cost, count, traffic=size)) as selected:

        def work(chunk: Chunk, states: Array, y: Array) -> None:
            parts = [a if len(a) == 1 else a[chunk.rows] for a in (constants, values.inputs)]
            own_constants, inputs = selected.put_all(parts)
            kernels = KERNELS.on(selected)
            kernels.simulate_series(functions, own_constants, inputs, key, states, y, chunk)

        outputs = [OnDevice(states), OnDevice(y)]
        batch.run(
            work, count, selected, cost=cost, label="Simulation", outputs=outputs, grain=SWEEP_LANES
        )
    if model._sample:
        y = _sampled(model._sample, model, values, states, seed)
    elif model._observe is None:
        warn(
            "only the states were drawn, and y is NaN, since a log_density does not say how to "
            "draw from it; give the model sample=, such as "
            "lambda rng, x, t, p: rng.poisson(np.exp(x[0]))"
        )
    return Simulation(states=states, y=y, seed=seed, device=selected.name)


def _sampled(
    sample: Callable[..., Any], model: Nonlinear, values: Values, states: Floats, seed: int
) -> Floats:
    p: dict[str, Any] = dict(zip(model._param_names, values.params.T[..., None], strict=True))
    p |= dict(zip(model._inputs, np.moveaxis(values.inputs, 2, 0), strict=True))
    x, (count, steps, _) = np.moveaxis(states, 2, 0), states.shape
    y = real_array(sample(np.random.default_rng(seed), x, np.arange(steps), p), "sample")
    y = y[None] if y.ndim == 2 else y
    if y.shape != (model.observed, count, steps):
        raise InputError(
            f"sample returned the shape {y.shape}, but must return {model.observed} array(s) "
            f"shaped like x[0], which is {(count, steps)}"
        )
    return np.ascontiguousarray(np.moveaxis(y, 0, 2))
