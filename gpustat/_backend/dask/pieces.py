"""Cuts a batch into pieces for a cluster's workers, and puts their results together."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpustat._backend import settings
from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import LONGEST_CHUNK
from gpustat._backend.dask import cluster
from gpustat._backend.device import Device
from gpustat._backend.progress import progress

SMALL_JOB = LONGEST_CHUNK  # It is done here sooner than it could be sent.
FIRST_PIECE = 5 * LONGEST_CHUNK
# Costs are rough and workers differ, so later pieces are sized by what the last one took.
SHORTEST_SECONDS, LONGEST_SECONDS, MAX_BYTES = 0.2, 2.0, 2**25


def distribute(
    work: Callable[..., Any],
    count: int,
    device: Device,
    *,
    cost: float | Floats,
    label: str | None,
    inputs: Sequence[Any],
    outputs: Sequence[Array | None],
    axis: int,
    collect: Callable[[Any], object],
    grain: int,
    max_size: int | None,
) -> None:
    """Call `work(rows, cost, *inputs, *outputs)` on the workers, with each piece's part of those.

    The arguments are as in `batch.run`. A worker puts its own device in place of `device`.
    """
    pace = _Pace(count, cost, grain, max_size or count)
    kinds = [None if array is None else (array.shape, array.dtype) for array in outputs]
    remote = partial(_work_on_piece, work, kinds, axis, np.geterr())

    def piece(rows: slice) -> tuple[Any, ...]:
        parts = (None if array is None else array[rows] for array in inputs)
        return rows, cost[rows] if isinstance(cost, np.ndarray) else cost, *parts

    connected = settings.current().cluster
    assert connected is not None
    with progress(label, count) as advance, cluster.Dispatch(connected, remote, device) as dispatch:
        for (rows, *_), moved, (arrays, items), seconds in dispatch.results(
            map(piece, pace.cut(dispatch))
        ):
            for whole, part in zip(outputs, arrays, strict=True):
                if whole is not None:
                    whole.swapaxes(0, axis)[rows] = part.swapaxes(0, axis)
                    moved += part.nbytes
            for item in items:
                collect(item)
            pace.learn(rows, seconds, moved)
            advance(rows.stop - rows.start)


def at_once() -> int:
    """How many pieces can be worked on at once."""
    chosen = settings.current().cluster
    return cluster.thread_count(chosen) if chosen else 1


def _work_on_piece(
    work: Callable[..., Any], kinds: list[Any], axis: int, errors: Any, rows: slice, *inputs: Any
) -> tuple[list[Array | None], list[Any]]:
    def allocate(shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty((*shape[:axis], rows.stop - rows.start, *shape[axis + 1 :]), dtype)

    arrays = [kind and allocate(*kind) for kind in kinds]
    with np.errstate(**errors):
        return arrays, list(work(rows, *inputs, *arrays) or ())


class _Pace:
    """Cuts pieces as they are needed. They shrink at the end, so that workers finish together."""

    def __init__(self, count: int, cost: float | Floats, grain: int, max_size: int) -> None:
        self._count, self._grain, self._max_size = count, grain, max_size
        # The cost of the problems before each of some numbers, between which it is linear.
        if np.ndim(cost):
            self._numbers, self._spent = np.arange(count + 1.0), np.append(0.0, np.cumsum(cost))
        else:
            self._numbers, self._spent = np.array([0.0, count]), np.array([0.0, count * cost])
        self._total = float(self._spent[-1])
        self._limits: tuple[float, float] | None = None

    def cut(self, dispatch: cluster.Dispatch) -> Iterator[slice]:
        start = 0
        while start < self._count:
            done, threads = self._before(start), dispatch.threads
            shortest, longest = self._limits or (0, min(self._total / (16 * threads), FIRST_PIECE))
            share = min(max((self._total - done) / (3 * threads), shortest), longest)
            size = min(
                int(np.interp(done + share, self._spent, self._numbers)) - start, self._max_size
            )
            stop = min(start + max(size // self._grain, 1) * self._grain, self._count)
            yield slice(start, stop)
            start = stop

    def learn(self, rows: slice, seconds: float, moved: int) -> None:
        cost = self._before(rows.stop) - self._before(rows.start)
        speed = cost / max(seconds, 1e-6)
        longest = min(speed * LONGEST_SECONDS, cost / moved * MAX_BYTES)
        self._limits = speed * SHORTEST_SECONDS, longest

    def _before(self, number: int) -> float:
        return float(np.interp(number, self._numbers, self._spent))
