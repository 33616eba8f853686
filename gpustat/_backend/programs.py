"""The CPU's counterpart of a graph: kernels that threads repeat in order, without the GIL.

Every task of every repeat has a ticket. A thread takes the next ticket once all tasks of the
earlier steps are done, and not before. So nothing waits for a thread that is asleep or has not
started, and any number of threads may take part.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types

from gpustat._backend import jit, settings, threads
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.batch import SHORT_JOB
from gpustat._backend.chunks import LONGEST_CHUNK
from gpustat._backend.jit import kernel
from gpustat._backend.linking import link
from gpustat._backend.simd import is_set
from gpustat._backend.simd.vector import primitive

SHORTEST_TASK = 15e3  # Nanoseconds. Less than this is done sooner than its data change cores.
TASKS_PER_THREAD = 8
MIN_SHARE = 100e3  # Nanoseconds of one repeat that a thread must have to itself.
SPINS = 2000  # After this many looks, a thread that waits offers its core to others.
_TAKEN, _DONE = 0, 16  # The two counters have a cache line each.


class Step(NamedTuple):
    """Calls of `function(start, stop, *arguments)` that cover `items`, in any order or at once.

    Attributes:
        function: Written as for `@kernel`, but not decorated.
        arguments: Arrays, integers, None and tuples of them. What changes belongs in an array.
        cost: Nanoseconds an item on one core: one figure for all, or one each.
        in_order: Whether one thread must take the items, from first to last.
    """

    function: Callable[..., None]
    items: range
    arguments: tuple[Any, ...]
    cost: float | Floats
    in_order: bool = False

    @property
    def total_cost(self) -> float:
        return float(np.sum(self.cost) if np.ndim(self.cost) else self.cost * len(self.items))

    def bounds(self, workers: int, one_each: bool = False) -> list[int]:
        """Of tasks that cost about the same."""
        total, count = self.total_cost, len(self.items)
        shares = min(total / SHORTEST_TASK, TASKS_PER_THREAD * workers) if workers > 1 else 1
        shares = workers if one_each and shares < TASKS_PER_THREAD * workers else shares
        tasks = 1 if self.in_order else int(max(shares, total / LONGEST_CHUNK, 1))
        if np.ndim(self.cost):
            cuts = np.searchsorted(np.cumsum(self.cost), np.arange(1, tasks) * total / tasks)
        else:
            cuts = np.arange(1, tasks) * count // tasks
        return [self.items.start + cut for cut in sorted({0, *cuts.tolist(), count})]


class Program:
    """Steps that each begin when the one before has ended. `cost` is of all, on one core.

    A caller that knows how many `workers` pay gets one task for each of them from a short step.
    """

    def __init__(self, steps: Sequence[Step], workers: int | None = None) -> None:
        steps = [step for step in steps if step.items]
        self.cost = sum(step.total_cost for step in steps)
        shared = sum(step.total_cost for step in steps if not step.in_order)
        # A thread spins while it waits, so no more take part than the steps in order leave busy.
        useful = shared / max(MIN_SHARE, (self.cost - shared) / 2)
        self._workers = workers or int(max(min(settings.thread_count(), useful), 1))
        # The tasks hold addresses, so the arrays behind them must live as long as they do.
        self._owners = [(step, np.array(_words(step.arguments), np.int64)) for step in steps]
        tasks: list[tuple[int, ...]] = []
        for step, words in self._owners:
            call = len(tasks), _address_of(step), words.ctypes.data
            bounds = step.bounds(self._workers, one_each=workers is not None)
            tasks += [(*call, start, stop) for start, stop in pairwise(bounds)]
        self._tasks = np.array(tasks, np.int64)

    def repeat(self, times: int) -> None:
        """Run all the steps that many times. Ctrl-C ends it between tasks."""
        counters, cancelled = np.zeros(2 * _DONE, np.int64), np.zeros(1, np.uint8)

        def work(_: int) -> None:
            try:
                _take_tickets(self._tasks, times, counters, cancelled, _yield_address())
            except BaseException:
                cancelled[0] = 1  # The others would wait for this thread's task for ever.
                raise

        is_short = times * self.cost <= SHORT_JOB * self._workers
        workers = range(self._workers)
        threads.share(work, workers, len(workers), caller_works=is_short, cancelled=cancelled)


def _words(values: tuple[Any, ...]) -> list[int]:
    """A tuple as Numba holds it in memory. Its arrays have no owner, so count no references."""
    words: list[int] = []
    for value in values:
        if isinstance(value, np.ndarray):
            words += (
                0,
                0,
                value.size,
                value.itemsize,
                value.ctypes.data,
                *value.shape,
                *value.strides,
            )
        elif isinstance(value, tuple):
            words += _words(value)
        elif type(value) is int or value is None:
            words.append(value or 0)
        else:
            raise TypeError(f"a step takes arrays, integers and tuples, not {type(value).__name__}")
    return words


def _entry(start: int, stop: int, arguments: Any) -> int:
    step_function(start, stop, *arguments[0])  # type: ignore[name-defined]  # noqa: F821
    return 0


def _address_of(step: Step) -> int:
    """Compile a copy of `_entry` in which `step_function` is this step's."""
    function: Any = step.function

    def describe() -> tuple[Any, tuple[Any, ...]]:
        scope = {"__name__": __name__, "step_function": jit.inline(function)}
        entry = FunctionType(_entry.__code__, scope, function.__name__)
        entry.__qualname__ = f"{function.__module__}.{function.__qualname__}"
        return entry, (types.int64, types.int64, types.CPointer(jit.type_of(step.arguments)))

    constants = tuple(cell.cell_contents for cell in function.__closure__ or ())
    return link(function, (constants, jit._kind(step.arguments)), describe)


@cache
def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


@primitive
def _call_step(_: Any, address: Any, arguments: Any, start: Any, stop: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention, kinds = context.call_conv, [types.int64, types.int64, types.voidptr]
        callee = builder.inttoptr(
            args[0], convention.get_function_type(types.int64, kinds).as_pointer()
        )
        values = *args[2:], builder.inttoptr(args[1], context.get_value_type(types.voidptr))
        status, _ = convention.call_function(builder, callee, types.int64, kinds, values)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    return types.none(address, arguments, start, stop), lower


@primitive
def _call_c(_: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(
            builder.inttoptr(args[0], ir.FunctionType(ir.IntType(32), []).as_pointer()), []
        )

    return types.none(address), lower


@primitive
def _count_up(_: Any, counters: Any, index: Any) -> Any:
    """Add 1 atomically, after all that this thread has written."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(counters)(context, builder, args[0]).data
        builder.atomic_rmw("add", builder.gep(data, args[1:]), args[1].type(1), "acq_rel")

    return types.none(counters, types.int64), lower


@primitive
def _claim(_: Any, counters: Any, index: Any, count: Any) -> Any:
    """Add 1 atomically if the counter is still at `count`. Returns whether it was."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counters)(context, builder, args[0]).data
        counter, following = builder.gep(data, args[1:2]), builder.add(args[2], args[2].type(1))
        return builder.extract_value(builder.cmpxchg(counter, args[2], following, "monotonic"), 1)

    return types.boolean(counters, types.int64, types.int64), lower


@primitive
def _count(_: Any, counters: Any, index: Any) -> Any:
    """The count, after which all that its counting threads had written can be read."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counters)(context, builder, args[0]).data
        return builder.load_atomic(builder.gep(data, args[1:]), "acquire", align=8)

    return types.int64(counters, types.int64), lower


@kernel
def _take_tickets(
    tasks: Integers, times: int, counters: Integers, cancelled: Any, yield_core: int
) -> None:
    """A task's row: the tasks before its step, its function and arguments, its start and stop."""
    looks = 0
    while not is_set(cancelled):
        ticket = _count(counters, _TAKEN)
        if ticket >= times * len(tasks):
            return
        task = ticket % len(tasks)
        if _count(counters, _DONE) < ticket - task + tasks[task, 0]:
            looks += 1
            if looks > SPINS:
                _call_c(yield_core)
        elif _claim(counters, _TAKEN, ticket):
            _call_step(tasks[task, 1], tasks[task, 2], tasks[task, 3], tasks[task, 4])
            _count_up(counters, _DONE)
            looks = 0
