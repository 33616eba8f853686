"""What each ceiling counts, the loop that reaches it, and the result that the loop must give."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpustat._backend.arrays import Array, to_host
from gpustat._backend.device import Device, use
from gpustat._backend.twins import Twins
from gpustat.bench._ceilings import _cpu, _cuda
from gpustat.bench._trial import Case

_FACTOR = 4_294_957_665
_MODULUS = _FACTOR * 2**32 - 1  # A step of multiply-with-carry multiplies by _FACTOR modulo this.
PERIOD = 128  # Of the starting values, which fit the narrowest lanes.


class Kernels(Protocol):
    """What the modules `_cpu` and `_cuda` both define."""

    GRAIN: int

    @property
    def SHORT(self) -> type[np.signedinteger[Any]]: ...

    def multiply_add(self, values: Array, rounds: int, factor: float, term: float) -> None: ...

    def multiply_with_carry(self, values: Array, rounds: int, factor: int) -> None: ...

    def add_and_max(self, values: Array, rounds: int, term: int, floor: int) -> None: ...

    def accumulate(self, totals: Array, terms: Array) -> None: ...


twin = Twins[Kernels](_cpu, _cuda).on


class Probe(NamedTuple):
    """`run(twin, rounds, *arrays)` does `work` a round for each element of the first array.

    That element then goes from x to `expected(x, rounds)`.
    """

    title: str
    unit: str
    work: int
    dtype: Any  # None for the device's narrowest lanes.
    run: Callable[..., None]
    expected: Callable[[Any, int], Any]
    streams: bool = False  # Whether it adds a second array to the first, in memory.

    def arrays(self, device: Device, length: int) -> list[Array]:
        period = device.put(np.arange(PERIOD), self.dtype or twin(device).SHORT)
        return [device.xp.tile(period, length // PERIOD) for _ in range(1 + self.streams)]

    def is_right(self, values: Array, rounds: int) -> bool:
        """Check the first and the last values against those expected after that many rounds."""
        actual = np.append(to_host(values[:PERIOD]), to_host(values[-PERIOD:]))
        start = np.tile(np.arange(PERIOD, dtype=actual.dtype), 2)
        return bool((actual == self.expected(start, rounds)).all())


def _stream(twin: Kernels, rounds: int, totals: Array, terms: Array) -> None:
    for _ in range(rounds):
        twin.accumulate(totals, terms)


PROBES = {
    "memory": Probe("Memory", "B", 24, np.float64, _stream, lambda x, n: x * (n + 1), True),
    "float64": Probe(
        "Float64",
        "flop",
        2,
        np.float64,
        lambda twin, rounds, x: twin.multiply_add(x, rounds, 1.0, 1.0),
        lambda x, n: x + n,
    ),
    "short": Probe(
        "Short integers",
        "op",
        2,
        None,
        lambda twin, rounds, x: twin.add_and_max(x, rounds, 1, 0),
        lambda x, n: (x.astype(int) + n) % (np.iinfo(x.dtype).max + 1),
    ),
    "multiply": Probe(
        "Integer products",
        "op",
        1,
        np.uint64,
        lambda twin, rounds, x: twin.multiply_with_carry(x, rounds, _FACTOR),
        lambda x, n: x.astype(object) * pow(_FACTOR, n, _MODULUS) % _MODULUS,
    ),
}


def _case(probe: Probe) -> list[Any]:
    with use(None) as device:
        arrays = probe.arrays(device, math.lcm(_cpu.GRAIN, _cuda.GRAIN))
        probe.run(twin(device), 37, *arrays)
        values = to_host(arrays[0])
    return [values.astype(int) % (PERIOD if probe.dtype is None else 2**31 - 1)]


def cases() -> Iterator[Case]:
    for probe in PROBES.values():
        yield f"ceiling of {probe.title.lower()}", partial(_case, probe)
