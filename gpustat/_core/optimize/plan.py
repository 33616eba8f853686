"""What a model tells the optimiser, and the arrays of a search on either device."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import threads
from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.cuda import DEFAULT_SHARED_BYTES, WARP, blocks_for
from gpustat._backend.device import CPU, Device
from gpustat._backend.jit import kernel
from gpustat._backend.linking import address_of
from gpustat._backend.resident import Resident
from gpustat._core.optimize.requests import exchange_requests
from gpustat._core.optimize.state import FIGURES, SLOT, Exchange, Shape, advance, doubles_for

_UNLIMITED = 1e100
_CPU_SLOTS, _CPU_REQUESTS = 64, 160  # Enough to fill the vectors, and few enough to stay in cache.
_HOST_SLOTS, _HOST_REQUESTS = 4096, 16_384  # Enough to hide the cost of a call from Python.
_BLOCK, _MAX_BLOCKS = 64, 2048  # As kBlock in common/optimize.cuh; and more than a GPU holds.
_SLOT_DOUBLES = 20  # As kSlotDoubles there.
_WORKSPACE_BYTES = 2**28


class Coordinate(NamedTuple):
    """One direction of a search. Every point is allowed, so a model folds its range onto the line.

    Attributes:
        stride: The longest sensible step, which may be infinite.
        bound: Where a parameter reaches its bound, and about which its map is symmetric.
        period: The distance between such places.
        parameter: The reported quantity that has no standard error there.
    """

    stride: float = 1.0
    bound: float = math.nan
    period: float = math.inf
    parameter: int = -1


class Space(NamedTuple):
    """A kind of problem. Of each group of `starts`, (tries, size), the best point is followed."""

    coordinates: Sequence[Coordinate]
    starts: Sequence[Floats] = ()


class Optima(NamedTuple):
    """Views of one float64 `table`, which has a row for each problem."""

    status: Array
    value: Array
    iterations: Array
    evaluations: Array
    reported: Array
    se: Array
    point: Array
    table: Array


class Search(NamedTuple):
    """The optimiser's share of a kernel's arguments, and the results that the kernel will fill."""

    arguments: Any
    optima: Optima
    geometry: tuple[int, int] = (0, 0)
    shared_bytes: int = 0


class Requests(NamedTuple):
    """A row for each request. An objective on the host writes to the last three."""

    problems: Integers
    purposes: Integers
    points: Floats
    values: Floats
    reports: Floats


class Plan:
    """The kinds of problem that one kernel searches. It keeps its tables on each device.

    Args:
        reported: The number of quantities that the objective reports.
        errors: Whether to settle parameters on their bounds and find standard errors.
        tolerance: The gain that a last step may still promise.
        hopeless: A start that is this far below the best maximum so far is not followed.
    """

    def __init__(
        self,
        spaces: Sequence[Space],
        reported: int,
        errors: bool = True,
        tolerance: float = 1e-7,
        hopeless: float = 15.0,
    ) -> None:
        self.spaces = [s if len(s.coordinates) else Space((), [np.empty((1, 0))]) for s in spaces]
        self.reported, self.errors = reported, errors
        self.tolerance, self.hopeless = tolerance, hopeless
        self.width = max(len(space.coordinates) for space in spaces)
        self._groups = max(len(space.starts) for space in self.spaces)
        self._resident = Resident()

    @property
    def macros(self) -> tuple[tuple[str, int], ...]:
        """For common/optimize.cuh. Sizes are rounded up, so that few variants are compiled."""
        return (
            ("SEARCH_WIDTH", max(_power_of_two(self.width), 4)),
            ("SEARCH_REPORTED", max(_power_of_two(self.reported), 8)),
            ("SEARCH_TEAM", self._team),
        )

    def scratch(self, device: Device) -> int:
        """The bytes that a search allocates for each problem."""
        return 8 * self._columns

    def search(
        self,
        device: Device,
        count: int,
        *,
        kinds: Array | None = None,
        own_starts: Array | None = None,
        warm: Array | None = None,
        lanes: int = 1,
        cancelled: Any = None,
    ) -> Search:
        """Prepare a kernel's search of problems 0 to `count`. The arrays are on the device.

        Args:
            kinds: Each problem's space as int32, or -1 to skip it. The default is the first.
            own_starts: (count, starts, width), each a group of its own. One of NaN is ignored.
            warm: (count, width), or NaN. The other starts are tried only if this does not converge.
            lanes: On the CPU, the requests are padded to a multiple of this power of two.
            cancelled: On the CPU, a flag that ends the search.
        """
        shape, starts = self._shape(device, count, own_starts, warm)
        table = device.xp.empty((count, self._columns))
        if device.is_gpu:
            return self._on_gpu(device, shape, kinds, starts, table)
        exchange = self._exchange(shape, kinds, starts, table, _CPU_SLOTS, _CPU_REQUESTS)
        flag = exchange.cancelled if cancelled is None else cancelled
        return Search(exchange._replace(lanes=lanes, cancelled=flag), self._optima(table))

    def drive(
        self,
        evaluate: Callable[[Requests], None],
        count: int,
        *,
        kinds: Integers | None = None,
        own_starts: Floats | None = None,
        warm: Floats | None = None,
    ) -> Optima:
        """Search with an objective in Python, which answers thousands of requests at a time."""
        shape, starts = self._shape(CPU, count, own_starts, warm)
        table = np.empty((count, self._columns))
        exchange = self._exchange(shape, kinds, starts, table, _HOST_SLOTS, _HOST_REQUESTS)
        while asked := _advance(exchange):
            threads.stop_if_abandoned()
            evaluate(Requests._make(array[..., :asked].T for array in exchange[:5]))
        return self._optima(table)

    @property
    def _columns(self) -> int:
        return FIGURES + 2 * self.reported + self.width

    @property
    def _team(self) -> int:
        """Enough lanes for a step and the stencil about it."""
        return min(max(_power_of_two(1 + self.width * (self.width + 3) // 2), 8), WARP)

    @cached_property
    def _tables(self) -> Floats:
        """Two settings, a heading for each space, and then each one's coordinates and starts."""
        headings, bodies, offset = [], [], 2 + 4 * len(self.spaces)
        for coordinates, groups in self.spaces:
            fields = np.array(coordinates, float).reshape(-1, len(Coordinate._fields)).T
            fields[0] = np.minimum(fields[0], _UNLIMITED)
            tries = [np.insert(np.asarray(g, float), 0, k, axis=1) for k, g in enumerate(groups)]
            bodies.append(np.concatenate([fields, *tries], axis=None))
            headings.append([len(coordinates), sum(map(len, groups)), len(groups), offset])
            offset += len(bodies[-1])
        return np.concatenate([self.tolerance, self.hopeless, headings, *bodies], axis=None)

    def _shape(self, device: Device, count: int, starts: Any, warm: Any) -> tuple[Shape, Any]:
        """Also returns each problem's own starts, after any warm one."""
        if not self.width:
            starts = warm = None
        extra = 0 if starts is None else starts.shape[1]
        if warm is not None:
            starts = device.xp.concatenate([warm[:, None], starts], axis=1) if extra else warm
        groups, is_warm = self._groups + extra, int(warm is not None)
        doubles = doubles_for(self.width, self.reported, groups)
        sizes = count, self.width, self.reported, extra, is_warm, groups, self.errors, doubles
        return Shape._make(map(int, sizes)), starts

    def _optima(self, table: Array) -> Optima:
        errors, point = FIGURES + self.reported, FIGURES + 2 * self.reported
        figures = (table[:, column] for column in range(FIGURES))
        return Optima._make(
            [*figures, table[:, FIGURES:errors], table[:, errors:point], table[:, point:], table]
        )

    def _exchange(
        self, shape: Shape, kinds: Any, starts: Any, table: Floats, slots: int, capacity: int
    ) -> Exchange:
        slots = max(min(slots, shape.problems, _WORKSPACE_BYTES // (8 * shape.doubles)), 1)
        exchange = Exchange(
            problems=np.zeros(capacity, np.int64),
            purposes=np.zeros(capacity, np.int64),
            points=np.zeros((self.width, capacity)),
            values=np.zeros(capacity),
            reports=np.zeros((2 * self.reported, capacity)),
            shape=shape,
            tables=self._tables,
            kinds=np.require(() if kinds is None else kinds, np.int32, ["C", "W"]),
            own_starts=np.require(() if starts is None else starts, np.float64, ["C", "W"]).ravel(),
            optima=table.ravel(),
            slots=np.zeros(slots, SLOT),
            workspace=np.empty(slots * shape.doubles),
            taken=np.zeros(1, np.int64),
            cancelled=np.zeros(1, np.uint8),
            lanes=1,
            address=0,
        )
        # With `lanes` and `address` replaced, the tuple's type stays the same.
        return exchange._replace(address=address_of(exchange_requests, exchange))

    def _on_gpu(
        self, device: Device, shape: Shape, kinds: Any, starts: Any, table: Array
    ) -> Search:
        """A team's state is in shared memory where it fits, and else in a workspace."""
        tables = self._resident.get(device, "tables", lambda: device.put(self._tables))
        teams = _BLOCK // self._team
        block_bytes = 8 * teams * (_SLOT_DOUBLES + shape.doubles)
        blocks = min(
            blocks_for(shape.problems, teams), _MAX_BLOCKS, max(_WORKSPACE_BYTES // block_bytes, 1)
        )
        is_shared = block_bytes <= DEFAULT_SHARED_BYTES // 2
        workspace = None if is_shared else device.xp.empty(blocks * block_bytes // 8)
        taken = device.xp.zeros(1, np.uint32)
        arguments = tuple(shape), tables, kinds, starts, table, workspace, taken
        return Search(arguments, self._optima(table), (blocks, _BLOCK), block_bytes * is_shared)


@kernel
def _advance(exchange: Exchange) -> Any:
    return advance(exchange)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
