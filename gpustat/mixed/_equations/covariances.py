"""Products with a component's covariance, for many columns at once."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, Device
from gpustat.mixed._equations.components import Component


def covariance_times(
    component: Component, matrix: Floats, columns: Floats, device: Device = CPU
) -> Floats:
    """(K (x) matrix) @ columns, whose rows are the columns of the component's design."""
    relation = component.relation
    gathered = relation.gather(np.ascontiguousarray(columns).reshape(len(relation), -1), device)
    related = relation.expand(relation.root(relation.root_transposed(gathered)), device)
    by_effect = related.reshape(len(relation), component.k, -1)
    return (matrix * by_effect if component.k == 1 else matrix @ by_effect).reshape(columns.shape)
