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
    device: Device = CPU,
) -> tuple[Floats, dict[str, Floats]]:
    """Columns of standardised observations without fixed effects, and each term's effects."""
    rng, y, effects = np.random.default_rng(seed), np.zeros((equations.records.y.size, count)), {}
    if correlated := variances.autoregression:
        noise = rng.normal(size=(len(correlated.field.series), count))
        y += correlated.draw(noise, variances.of_classes(equations))
    for component in equations.terms if correlated else equations.components:
        noise = rng.normal(size=(len(component.relation), component.k, count))
        effects[component.name] = component.draw(noise, variances.matrices[component.name])
        y += component.observe(effects[component.name], device)
    return y, {term.name: effects[term.name] for term in equations.terms}
