"""Profile HMMs on the CPU, with the nodes of one target's row across a register's lanes."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat._backend.simd import BYTES, aligned
from gpustat.align._kernels.hmm.cpu.envelopes import align
from gpustat.align._kernels.hmm.cpu.filters import run_filters
from gpustat.align._kernels.hmm.cpu.rows import decode, score
from gpustat.align._kernels.hmm.cpu.sampling import sample

__all__ = ["align", "decode", "lanes", "put_tables", "run_filters", "sample", "score"]


def lanes(dtype: Any) -> int:
    return BYTES // np.dtype(dtype).itemsize


def put_tables(tables: tuple[Any, ...], device: Device) -> list[Array]:
    copies = [aligned(table.size, table.dtype).reshape(table.shape) for table in tables]
    for copy, table in zip(copies, tables, strict=True):
        copy[...] = table
    return copies
