"""Which kernel a model gets."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.simd import BYTES, arena
from gpustat.kalman._system import MOST_SPECIALISED, Structure

MOST_UNROLLED_UNKNOWNS = 3  # Unrolling the loops over more diffuse states is slow to compile.


class Build(NamedTuple):
    """A kernel's constants. What is None is read when it runs, so that it serves all sizes."""

    lanes: int
    real: Any
    floor: float
    square_root: bool
    varies: bool = True
    diagonal_noise: bool = False
    states: int | None = None
    observed: int | None = None
    unknowns: int | None = None
    transition: str | None = None
    design: str | None = None


def lanes_for(structure: Structure) -> int:
    """Small models take two registers, to hide a division's latency.

    Large ones take a series at a time, which stays in cache, and use the lanes along its rows.
    """
    if structure.states > MOST_SPECIALISED:
        return 1
    registers = 2 if structure.states <= 4 and not structure.square_root else 1
    return registers * BYTES // np.dtype(structure.real).itemsize


def build_for(structure: Structure) -> Build:
    s = structure
    general = Build(lanes_for(s), s.real, s.precision_floor, s.square_root)
    if s.square_root or max(s.states, s.observed) > MOST_SPECIALISED:
        return general
    unknowns = s.unknowns if s.unknowns <= MOST_UNROLLED_UNKNOWNS else None
    constants = s.varies, s.diagonal_noise, s.states, s.observed, unknowns, s.transition, s.design
    return Build(*general[:4], *constants)


def arena_for(structure: Structure) -> Any:
    """Room for the stacks of any one kernel."""
    m, p = structure.states + 4, structure.observed
    return arena(8 * lanes_for(structure) * m * (14 * m + 3 * p))
