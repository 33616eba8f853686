"""Which kernel a model gets."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.simd import BYTES, arena
from gpustat.kalman._kernels.system import MAX_SPECIALISED, Structure

MAX_UNROLLED_DIFFUSE = 3  # Unrolling the loops over more diffuse states is slow to compile.


class Build(NamedTuple):
    """A kernel's constants. A general kernel has None for the sizes, and reads them as it runs."""

    lanes: int
    real: Any
    floor: float
    square_root: bool
    varies: bool = True
    diagonal_noise: bool = False
    states: int | None = None
    observed: int | None = None
    diffuse_states: int | None = None
    transition: str | None = None
    design: str | None = None


def _is_general(structure: Structure) -> bool:
    is_large = max(structure.states, structure.observed) > MAX_SPECIALISED
    return is_large or structure.is_small_batch or structure.square_root


@cache
def lanes_for(structure: Structure) -> int:
    """Small models take two registers, to hide a division's latency.

    Large ones take a series at a time, which stays in cache, and use the lanes along its rows.
    """
    if structure.states > MAX_SPECIALISED:
        return 1
    registers = 2 if structure.states <= 4 and not _is_general(structure) else 1
    return registers * BYTES // np.dtype(structure.real).itemsize


@cache
def build_for(structure: Structure) -> Build:
    s = structure
    general = Build(lanes_for(s), s.real, s.precision_floor, s.square_root)
    if _is_general(s):
        return general
    return general._replace(
        varies=s.varies,
        diagonal_noise=s.diagonal_noise,
        states=s.states,
        observed=s.observed,
        diffuse_states=s.diffuse_states if s.diffuse_states <= MAX_UNROLLED_DIFFUSE else None,
        transition=s.transition,
        design=s.design,
    )


def arena_for(structure: Structure) -> Any:
    """The memory for the stacks of any one kernel."""
    m, p = structure.states + 4, structure.observed
    return arena(8 * lanes_for(structure) * m * (18 * m + 3 * p))
