"""The memory of many fits on the CPU, in which each slot holds a number for every lane."""

from typing import Any

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline
from gpustat._backend.simd import BYTES, fma, load, splat, store

LANES = max(BYTES // 4, 8)  # Two registers, which share the reading of each step.


@inline
def get(memory: Floats, slot: int) -> Any:
    return load(memory, slot * LANES, LANES)


@inline
def put(memory: Floats, slot: int, value: Any) -> None:
    store(memory, slot * LANES, value)


@inline
def add_product(memory: Floats, slot: int, left: Any, right: Any) -> None:
    put(memory, slot, fma(left, right, get(memory, slot)))


@inline
def clear(memory: Floats, start: int, stop: int) -> None:
    for slot in range(start, stop):
        put(memory, slot, splat(0.0, LANES))
