"""Counts what the host asks of the simulated GPU, and the time that the simulator itself takes."""

import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps

COUNTS = "launches", "waits", "copies", "bytes_up", "bytes_down"

# The kernels behind one CuPy function, where it has several. They are rough, since CuPy picks its
# algorithm by size and layout.
KERNELS_OF = {
    "sort": 12,
    "argsort": 12,
    "lexsort": 12,
    "unique": 18,
    "cumsum": 3,
    "nonzero": 5,
    "flatnonzero": 5,
    "bincount": 5,
    "take_along_axis": 2,
    "var": 2,
    "std": 2,
}
# These must read a number from the GPU before they can allocate their result.
SIZED_BY_DATA = {"nonzero", "flatnonzero", "unique", "bincount"}


@dataclass
class Ledger:
    """`lines[count]` gives the amount that each line of the product caused."""

    lines: defaultdict = field(default_factory=lambda: defaultdict(Counter))
    simulator_seconds: float = 0.0
    _thread: int = field(default_factory=threading.get_ident)
    _is_timing: bool = False
    _since_launch: set = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def totals(self):
        return {name: self.lines[name].total() for name in COUNTS}

    def _add(self, name, amount):
        self.lines[name][self._culprit()] += amount

    def _add_once(self, name, key):
        if (name, key) not in self._since_launch:
            self._since_launch.add((name, key))
            self._add(name, 1)

    def _culprit(self):
        """The calling thread's innermost line in a family, or else in the back end."""
        frame, fallback = sys._current_frames()[self._thread], "outside gpustat"
        while frame:
            module = frame.f_globals.get("__name__", "")
            if module.startswith("gpustat."):
                line = (
                    f"gpustat{frame.f_code.co_filename.rpartition('gpustat')[2]}:{frame.f_lineno}"
                )
                if not module.startswith("gpustat._backend"):
                    return line
                fallback = line
            frame = frame.f_back
        return fallback


_open = None


@contextmanager
def recording():
    global _open
    _open = Ledger()
    try:
        yield _open
    finally:
        _open = None


def launch(kernels=1):
    if ledger := _open:
        with ledger._lock:
            ledger._add("launches", kernels)
            ledger._since_launch.clear()


def copy(direction, size, array=None):
    """The slices of one `array` that travel between two launches are one copy."""
    if (ledger := _open) and size:
        with ledger._lock:
            ledger._add(f"bytes_{direction}", size)
            ledger._add_once("copies", (direction, array or object()))


def wait(for_queued_downloads=False):
    """Downloads that were queued after the same launch share one wait."""
    if ledger := _open:
        with ledger._lock:
            ledger._add_once("waits", for_queued_downloads or object())


def off_the_clock(function):
    """Marks a function whose time is the simulator's, and not the host's."""

    @wraps(function)
    def timed(*args, **kwargs):
        ledger = _open
        if not ledger or ledger._is_timing or ledger._thread != threading.get_ident():
            return function(*args, **kwargs)
        ledger._is_timing, start = True, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            ledger.simulator_seconds += time.perf_counter() - start
            ledger._is_timing = False

    return timed
