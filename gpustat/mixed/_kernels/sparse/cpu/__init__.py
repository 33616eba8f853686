"""The iterative solver's steps on the CPU: a right-hand side to a lane, and a team of threads."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, groupby

import numpy as np

from gpustat._backend import programs
from gpustat._backend.arrays import Floats
from gpustat.mixed._kernels.sparse.arguments import WIDTH, Step
from gpustat.mixed._kernels.sparse.cpu.normal import Normal
from gpustat.mixed._kernels.sparse.cpu.rows import Matrix, invert, transform
from gpustat.mixed._kernels.sparse.cpu.vectors import combine, dots, draw, settle, spread

__all__ = [
    "Matrix",
    "Normal",
    "Program",
    "combine",
    "dots",
    "draw",
    "invert",
    "settle",
    "spread",
    "transform",
    "write",
    "zeros",
]


class Program:
    """A step of ours is a list of the back end's. Functions in between are called from Python."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._parts: list[programs.Program | Callable[[], object]] = []
        for is_function, group in groupby(steps, callable):
            run = list(group)
            self._parts += run if is_function else [programs.Program(list(chain(*run)))]

    def repeat(self, times: int = 1) -> None:
        at_once = max(times, 1) if len(self._parts) == 1 else 1
        for _ in range(0, times, at_once):
            for part in self._parts:
                if isinstance(part, programs.Program):
                    part.repeat(at_once)
                else:
                    part()


def zeros(*shape: int) -> Floats:
    """No row of `WIDTH` values straddles two cache lines, and pages cost nothing until used."""
    memory = np.zeros(math.prod(shape) + WIDTH)
    start = -memory.ctypes.data // 8 % WIDTH
    return memory[start : start - WIDTH].reshape(shape)


def write(target: Floats, values: Floats) -> None:
    target[...] = values
