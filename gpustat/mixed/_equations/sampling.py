"""Data drawn from a model."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, Device
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances


def sample(
    equations: Equations,
    variances: Variances,
    count: int,
    seed: Any,
    signs: bool = False,
    device: Device = CPU,
) -> tuple[Floats, dict[str, Floats]]:
    """Columns of standardised observations without fixed effects, and each term's effects.

    Noise of random `signs` has the same covariance as normal noise, and is quicker to draw.
    """
    rng, y, effects = np.random.default_rng(seed), np.zeros((equations.records.y.size, count)), {}
    for component in equations.components:
        shape = len(component.relation), component.k, count
        noise = (
            2.0 * rng.integers(2, size=shape, dtype=bool) - 1 if signs else rng.normal(size=shape)
        )
        effects[component.name] = component.draw(noise, variances.matrices[component.name])
        y += component.observe(effects[component.name], device)
    return y, {term.name: effects[term.name] for term in equations.terms}
