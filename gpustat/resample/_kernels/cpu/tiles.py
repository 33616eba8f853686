"""How tiles lie in a CPU's memory."""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline
from gpustat._backend.simd import BYTES, convert

LANES = 16 if BYTES == 64 else 8  # Kept small, since a tile takes this many bytes a unit.
WIDE = 32 if BYTES == 64 else 8  # Several registers, to hide the latency of Philox's multiplies.
BUFFER = 128  # Draws made ahead, so that the generator and the loads each have a tight loop.


def groups_for(replicates: int, lanes: int = LANES) -> int:
    return -(-replicates // lanes)


@inline
def first_cell(cells: Any, data_set: int, group: int) -> int:
    """The flat offset of a group of lanes."""
    draw_sets, groups, units, _ = cells.shape
    return (data_set % draw_sets * groups + group) * units * LANES


@inline
def as_floats(small_integers: Any) -> Any:
    """Convert to float64 through int32, the only integer type that AVX2 converts."""
    return convert(convert(small_integers, np.int32), np.float64)
