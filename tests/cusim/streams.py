"""Streams, events, graphs and page-locked memory.

Work runs as soon as it is queued. Vector clocks tell what a GPU would have been free to run at
the same time, so a missing wait is an error here, where on a GPU it would be a rare wrong answer.
"""

import threading
import weakref
from collections import Counter
from contextvars import ContextVar

import numpy as np

from . import ledger
from .ledger import off_the_clock

current_gpu = ContextVar("current_gpu", default=0)

_lock = threading.RLock()
_entered = threading.local()
_default_streams = {}
_host_clock = Counter()  # How much of each stream's work the host knows to be finished.
_allocations = weakref.WeakValueDictionary()  # By the id of their buffer.
_page_locked = weakref.WeakValueDictionary()


class StreamError(RuntimeError):
    """A request that CUDA would refuse, or whose result would depend on timing."""


class Allocation:
    """A block of device memory. It lives as long as some device array refers to it."""

    def __init__(self, buffer):
        self._buffer, stream = buffer, get_current_stream()
        # The pool may hand out a block that this stream's earlier work is still using.
        self.uses = {(stream, "write"): stream.clock[stream]}

    @classmethod
    def of(cls, data):
        buffer = data if data.base is None else data.base
        with _lock:
            if (allocation := _allocations.get(id(buffer))) is None:
                allocation = _allocations[id(buffer)] = cls(buffer)
            return allocation


class Stream:
    def __init__(self, non_blocking=False):
        self.clock, self._gpu = Counter(), current_gpu.get()
        self._pending = []  # A tick, its kind of work, and what to do once that has finished.
        self._captured, self._is_invalidated = None, False

    def __enter__(self):
        vars(_entered).setdefault(self._gpu, []).append(self)
        return self

    def __exit__(self, *_):
        vars(_entered)[self._gpu].pop()

    def enqueue(self, work, reads=(), writes=()):
        """Run a kernel's `work`, which uses these allocations, or add it to the open capture."""
        if self._captured is not None:
            self._captured.append((work, *([*map(weakref.ref, a)] for a in (reads, writes))))
            return None
        self._order("kernel", {"read": reads, "write": writes})
        return work()

    def enqueue_copy(self, direction, allocation, on_arrival=None):
        """`on_arrival` is called when the host has waited for the copy."""
        refuse_in_capture("a copy to or from the host", self)
        self._order(direction, {direction: [allocation]}, on_arrival)

    def _order(self, kind, uses, on_arrival=None):
        if self._gpu != current_gpu.get():
            raise StreamError(f"a stream of GPU {self._gpu} was used on GPU {current_gpu.get()}")
        with _lock:
            self.clock[self] += 1
            for use, allocations in uses.items():
                for allocation in allocations:
                    self._require_ordered(use, allocation)
                    allocation.uses[self, use] = self.clock[self]
            if kind == "kernel" and self._pending and self._pending[-1][1] == kind:
                self._pending.pop()
            self._pending.append((self.clock[self], kind, on_arrival))

    def _require_ordered(self, use, allocation):
        for (stream, earlier), tick in allocation.uses.items():
            # Copies in one direction are taken to be of different slices.
            may_overlap = {use, earlier} <= {"read", "down"} or use == earlier == "up"
            if not may_overlap and tick > max(self.clock[stream], _host_clock[stream]):
                raise StreamError(f"race between streams: '{use}' did not wait for '{earlier}'")

    @off_the_clock
    def synchronize(self):
        refuse_in_capture("a wait", self)
        ledger.wait(for_queued_downloads="down" in finish(self))

    @off_the_clock
    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    @off_the_clock
    def wait_event(self, event):
        refuse_in_capture("a wait for work outside the graph", self)
        with _lock:
            self.clock |= event.clock

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self):
        if self in _default_streams.values() or self.is_capturing():
            raise StreamError("the default stream cannot be captured, nor any stream twice")
        self._captured, self._is_invalidated = [], False

    def end_capture(self):
        nodes, self._captured = self._captured, None
        if nodes is None or self._is_invalidated:
            raise StreamError("the capture was not begun, or an error invalidated it")
        return Graph(nodes)


class Event:
    def __init__(self, disable_timing=False):
        self.clock = Counter()

    @off_the_clock
    def record(self, stream=None):
        with _lock:
            self.clock = (stream or get_current_stream()).clock.copy()

    @property
    def done(self):
        """Only once the host has waited, since a GPU may be arbitrarily slow."""
        refuse_in_capture("a query of an event")
        with _lock:
            return all(tick <= _host_clock[stream] for stream, tick in self.clock.items())

    @off_the_clock
    def synchronize(self):
        refuse_in_capture("a wait")
        # Waiting until an upload has left its buffer is part of the copy, and awaits no result.
        if kinds := finish(self) - {"up"}:
            ledger.wait(for_queued_downloads="down" in kinds)


class Graph:
    def __init__(self, nodes):
        self._nodes = nodes

    @off_the_clock
    def launch(self, stream=None):
        stream = stream or get_current_stream()
        refuse_in_capture("the launch of a graph", stream)
        ledger.launch()
        for work, *references in self._nodes:
            reads, writes = ([reference() for reference in group] for group in references)
            if None in reads + writes:
                raise StreamError("a graph was replayed after one of its arrays was freed")
            stream.enqueue(work, reads, writes)


def get_current_stream():
    gpu = current_gpu.get()
    if entered := vars(_entered).get(gpu):
        return entered[-1]
    with _lock:
        if gpu not in _default_streams:
            _default_streams[gpu] = Stream()
        return _default_streams[gpu]


def refuse_in_capture(what, stream=None):
    for candidate in stream, get_current_stream():
        if candidate and candidate.is_capturing():
            candidate._is_invalidated = True
            raise StreamError(f"{what} is not permitted while a stream is capturing")


def finish(marker):
    """Complete the work up to a stream's or event's clock. Returns the kinds that were pending."""
    kinds = set()
    with _lock:
        for stream, tick in marker.clock.items():
            _host_clock[stream] = max(_host_clock[stream], tick)
            while stream._pending and stream._pending[0][0] <= tick:
                _, kind, on_arrival = stream._pending.pop(0)
                kinds.add(kind)
                if on_arrival:
                    on_arrival()
    return kinds


@off_the_clock
def alloc_pinned_memory(size):
    refuse_in_capture("an allocation")
    memory = np.empty(size, np.uint8)
    with _lock:
        _page_locked[id(memory)] = memory
    return memory


def page_locked_bytes():
    return sum(memory.nbytes for memory in _page_locked.values())


def is_page_locked(array):
    with _lock:
        return any(np.may_share_memory(array, memory) for memory in _page_locked.values())
