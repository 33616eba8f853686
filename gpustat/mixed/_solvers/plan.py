"""Which factorisation a model gets, and whether that is within reach."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.prediction import Effort
from gpustat._backend.settings import config
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._kernels.cholesky.symbolic import flops as supernode_flops
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._solvers import direct, structured
from gpustat.mixed._solvers.by_effects import ByEffects
from gpustat.mixed._solvers.by_records import ByRecords
from gpustat.mixed._solvers.effort import solve_effort, total_effort
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.iterative import WIDTH

# What an entry of a dense block costs on its way through sparse matrices.
_FLOPS_PER_ENTRY = 3000
_FLOP_COST = 0.1  # Nanoseconds of a dense factorisation, with the inverse that follows it.
_HINT = "use method='stochastic'"

# For method="auto". An exact fit takes about 30 factorisations at 20 Gflop/s, and a stochastic one
# about 20 microseconds for each entry of W on a CPU. Up to a minute, exactness is worth any ratio.
_FLOPS_IN_A_MINUTE, _FLOPS_PER_ENTRY_OF_W, _GPU_GAIN = 4e10, 1.5e4, 10
_FLOPS_WITH_DENSE_RELATIONS = 1e12  # These make every iterative solve slow too.


class _Cost(NamedTuple):
    flops: float
    size: float

    def is_within(self, max_flops: float, device: Device) -> bool:
        return self.flops <= max_flops and self.size <= device.budget()


def factorise(
    equations: Equations,
    variances: Variances,
    restricted: bool,
    device: Device,
    weights: Floats | None = None,
    random_only: bool = False,
) -> Factored:
    """The model at these variances. `weights`, one for each record, replace its own."""
    if _is_by_records(equations):
        device.require(_by_records(equations).size, "the dense covariance of these records", _HINT)
        return ByRecords(equations, variances, restricted, device, weights, random_only)
    CPU.require(_dense_blocks(equations).size, "the dense relationships in these equations", _HINT)
    return ByEffects(equations, variances, restricted, device, weights, random_only)


def within_reach(equations: Equations, max_unknowns: float, max_flops: float) -> bool:
    """Whether a factorisation stays within these limits and the memory budget."""
    with factorising_device(equations) as device:
        if _is_by_records(equations):
            return _by_records(equations).is_within(max_flops, device)
        levels = sum(len(term.levels) * term.k for term in equations.implicit)
        if levels > max_unknowns or not _dense_blocks(equations).is_within(max_flops, CPU):
            return False
        explicit = equations.explicit(device)
    # A system with more unknowns is not analysed to find out, since the ordering itself is slow.
    if explicit.iterated > max_unknowns and not explicit.analysis:
        return False
    if structured.is_structured(explicit):
        symbolic = structured.layout_for(explicit).symbolic
    else:
        symbolic = direct.structure(explicit)
    return symbolic is not None and supernode_flops(symbolic).sum() <= max_flops


def is_cheap_to_factorise(equations: Equations, max_unknowns: float, device: str | None) -> bool:
    """Whether an exact fit is to be preferred to a stochastic one on this device."""
    if equations.field or any(term.spec.factors for term in equations.terms):
        return True  # These have no stochastic fit.
    with use(device, effort=solve_effort(equations, WIDTH)) as stochastic_device:
        gain = _GPU_GAIN if stochastic_device.is_gpu else 1
    flops = _FLOPS_PER_ENTRY_OF_W * equations.design.nnz / gain
    is_dense = any(term.relation.dense_levels for term in equations.terms)
    min_flops = _FLOPS_WITH_DENSE_RELATIONS if is_dense else _FLOPS_IN_A_MINUTE
    with config(device=device):
        return within_reach(equations, max_unknowns, max(flops, min_flops))


def factorising_device(equations: Equations) -> AbstractContextManager[Device]:
    """Enter the device for `factorise`. Without a dense relation a GPU would have nothing to do."""
    return use(None if equations.dense_bytes else "cpu", effort=factorisation_effort(equations))


def factorisation_effort(equations: Equations) -> Effort:
    """A sparse factor is made on the host, so then a GPU could take only the forming of G."""
    if _is_by_records(equations):
        entries = float(equations.records.observed.sum()) ** 2
        return Effort(_FLOP_COST * _by_records(equations).flops, entries, 8 * entries, launches=300)
    return total_effort(
        term.relation.genotypes._effort(len(term.relation.genotypes))
        for term in equations.terms
        if isinstance(term.relation, Genomic)
    )


def _is_by_records(equations: Equations) -> bool:
    return bool(equations.dense_bytes) and (
        _by_records(equations).flops < _dense_blocks(equations).flops
    )


def _by_records(equations: Equations) -> _Cost:
    if equations.field or any(len(term.relation.groups) for term in equations.terms):
        return _Cost(np.inf, np.inf)
    size, traits = float(equations.records.observed.sum()), equations.trait_count
    flops, matrices = size**3 / 3 + size**2 * equations.ranks.sum(), 6.0
    for term in equations.terms:
        recorded = int(min(len(term.levels), len(equations.records) * term.k))
        flops += term.relation.flops_for(recorded, recorded) * (not term.relation.is_independent)
        matrices += term.k * (term.k + 1) / 2 / traits**2
    return _Cost(flops, 8 * size**2 * matrices)


def _dense_blocks(equations: Equations) -> _Cost:
    """The cost that the dense relations add to a sparse factorisation."""
    size, flops = 0.0, 0.0
    for term in equations.terms:
        if levels := term.relation.dense_levels:
            size += equations.dense_size(term)
            flops += term.relation.flops_for(levels, levels)
    return _Cost(flops + size**3 / 3 + _FLOPS_PER_ENTRY * size**2, equations.dense_bytes)
